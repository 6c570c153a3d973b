//! The graph cache, its keys and its buffer lifetimes against eager execution: on the CPU, and on CUDA if there is one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail};
use tch::{Cuda, Device, Kind, Tensor};

use super::TorchEngine;
use super::backend::{Backend, CpuBackend, Graph};
use super::cache::{MAX_GRAPH_COUNT, WARM_UP_COUNT};
use super::cuda::CudaBackend;
use super::panics::catch_libtorch_error;
use super::program::Program;
use super::queue::MAX_TAPE_COUNT;
use crate::engine::device::explain_memory_error;
use crate::engine::tests::{ADAM, RMS_PROP};
use crate::model::{
    Activation, Architecture, Batch, Convolutions, Dense, Group, Model, Purpose, Rows, Sequences, Stage, Store, Toward,
    Wiring,
};
use crate::numerics::random::{Stream, normals};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// Every capture fails, so this is eager execution with the shapes of graphs.
    CaptureFails,
    /// The captured program lacks its first command.
    DropsCommand,
    /// The captured program throws an error from libtorch during the capture.
    ThrowsDuringCapture,
}

#[derive(Default)]
struct Counters {
    captures: AtomicUsize,
    replays: AtomicUsize,
    live_graphs: AtomicUsize,
    waits: AtomicUsize,
}

fn get_count(counter: &AtomicUsize) -> usize {
    counter.load(Ordering::Relaxed)
}

struct InstrumentedBackend {
    inner: Box<dyn Backend>,
    fault: Fault,
    counters: Arc<Counters>,
}

struct InstrumentedGraph {
    inner: Box<dyn Graph>,
    counters: Arc<Counters>,
}

impl Backend for InstrumentedBackend {
    fn device(&self) -> Device {
        self.inner.device()
    }

    fn uses_graphs(&self) -> bool {
        true
    }

    fn bind_thread(&self) {
        self.inner.bind_thread();
    }

    fn synchronize(&self) {
        self.counters.waits.fetch_add(1, Ordering::Relaxed);
        self.inner.synchronize();
    }

    fn allocate_host_buffer(&self, byte_count: usize) -> Tensor {
        self.inner.allocate_host_buffer(byte_count)
    }

    fn capture(&mut self, mut program: Program) -> Result<Box<dyn Graph>> {
        self.counters.captures.fetch_add(1, Ordering::Relaxed);
        match self.fault {
            Fault::None => {}
            Fault::CaptureFails => bail!("injected fault"),
            Fault::DropsCommand => drop(program.commands.remove(0)),
            Fault::ThrowsDuringCapture => program.outputs = program.outputs.narrow(0, 0, 0),
        }
        let inner = self.inner.capture(program)?;
        self.counters.live_graphs.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(InstrumentedGraph { inner, counters: self.counters.clone() }))
    }
}

impl Graph for InstrumentedGraph {
    fn replay(&self) {
        self.counters.replays.fetch_add(1, Ordering::Relaxed);
        self.inner.replay();
    }
}

impl Drop for InstrumentedGraph {
    fn drop(&mut self) {
        self.counters.live_graphs.fetch_sub(1, Ordering::Relaxed);
    }
}

fn list_devices() -> Vec<Device> {
    [Device::Cpu].into_iter().chain(Cuda::is_available().then_some(Device::Cuda(0))).collect()
}

fn create_model(device: Device, fault: Fault) -> (Model, Arc<Counters>) {
    let counters = Arc::new(Counters::default());
    let backend_counters = counters.clone();
    let create_backend = move || -> Box<dyn Backend> {
        let inner: Box<dyn Backend> = match device {
            Device::Cuda(index) => Box::new(CudaBackend::new(index)),
            _ => Box::new(CpuBackend { uses_graphs: true }),
        };
        Box::new(InstrumentedBackend { inner, fault, counters: backend_counters.clone() })
    };
    (Model::new(Box::new(TorchEngine::new(Arc::new(create_backend), None)), 1), counters)
}

fn add_mlp(model: &mut Model, name: &str, input_width: usize) -> Group {
    model.add(name, Architecture::Dense(Dense::new(input_width, &[9], 2, Activation::Relu, 1.0)))
}

const FRAME_SIZE: usize = 36;
const FRAME_COUNT: usize = 16;
const HIDDEN_SIZE: usize = 5;

/// Makes a random sequence of engine calls, and returns the bits of every value that the host reads.
///
/// Few shapes are drawn, so that programs repeat with other data. Rare events move the arena and the staging buffers.
fn run_random_calls(model: &mut Model, seed: u64, call_count: usize) -> Vec<u32> {
    let convolutions = Convolutions { input: [1, 6, 6], layers: vec![[2, 3, 2]], scale: 1.0 / 255.0 };
    let encoder = model.add("encoder", Architecture::Convolutions(convolutions));
    let gru = model.add("gru", Architecture::Gru { inputs: 8, width: HIDDEN_SIZE });
    let heads = ["a", "b"].map(|name| add_mlp(model, name, HIDDEN_SIZE));
    let critics = ["q1", "q2"].map(|name| add_mlp(model, name, FRAME_SIZE + 1));
    let mixing = model.add("mixing", Architecture::Vector { length: 4, initial: 0.5 });
    let trunk = vec![Stage::Shared(encoder), Stage::Shared(gru)];
    let mixed = Stage::Mixed { copies: heads.into(), weights: mixing, first_task: 0 };
    let wirings = [
        Wiring::side_by_side(&critics),
        Wiring { trunk: trunk.clone(), ..Wiring::side_by_side(&heads) },
        Wiring { trunk, heads: vec![vec![Stage::ByTask(heads.into())], vec![mixed]] },
    ];
    model.open_store(Store { places: FRAME_COUNT, width: FRAME_SIZE, bytes: true });
    let mut rng = Stream::from_seed(seed);
    let sample_pixels = |rng: &mut Stream, count| Vec::from_iter((0..count).map(|_| rng.below(256) as f32));
    model.store(0, &sample_pixels(&mut rng, FRAME_COUNT * FRAME_SIZE));

    let mut observed = Vec::new();
    for call_index in 0..call_count {
        let wiring_index = rng.below(wirings.len());
        let row_count = if rng.below(150) == 0 { 40_000 } else { 4 };
        let indices = Vec::from_iter((0..row_count).map(|_| rng.below(FRAME_COUNT) as u32));
        let tasks = Vec::from_iter((0..row_count).map(|_| rng.below(2) as u32));
        let episode_starts = Vec::from_iter((0..row_count).map(|_| rng.below(3) == 0));
        let first_state = rng.normals(row_count / 2 * HIDDEN_SIZE);
        let actions = rng.normals(row_count);
        let mut batch = Batch { tasks: &tasks, ..Batch::new(Rows::Stored(&indices), FRAME_SIZE) };
        match wiring_index {
            0 => batch.appended = &actions,
            _ => batch.sequences = Some(Sequences { first_state: &first_state, episode_starts: &episode_starts }),
        }
        let pass = model.forward(&wirings[wiring_index], &batch, Purpose::Learning);
        observed.extend([model.head(&pass, 0), model.head(&pass, 1), model.last_state(&pass)].concat());

        // A pass between the forward and the backward one must leave the tape alone.
        let mut pixels = sample_pixels(&mut rng, FRAME_SIZE);
        model.store(rng.below(FRAME_COUNT), &pixels);
        pixels[0] += [0.0, 0.5][rng.below(2)];
        let other_batch = Batch { appended: &[0.5], ..Batch::new(Rows::Host(&pixels), FRAME_SIZE) };
        let other_pass = model.forward(&wirings[0], &other_batch, Purpose::Acting);
        observed.extend(model.head(&other_pass, 1));
        model.close(other_pass);

        // Two backward passes or steps in a row have no wait between them, and must not share their staged inputs.
        for _ in 0..1 + rng.below(2) {
            let gradients = [0, 1].map(|_| rng.normals(2 * row_count));
            let mut input_gradient = vec![0.0; row_count];
            let target = match rng.below(8) {
                0 => Toward::Inputs(&mut input_gradient),
                1 => Toward::Groups(&[critics[1], heads[0]]),
                _ => Toward::Parameters,
            };
            model.backward(&pass, &[&gradients[0], &gradients[1]], target);
            observed.extend(input_gradient);
        }
        model.close(pass);
        let groups = model.learning_groups();
        observed.push(model.clip_gradients(&groups, rng.unit() as f32));
        for _ in 0..1 + rng.below(2) {
            model.step(&groups, [ADAM, RMS_PROP][seed as usize % 2], 1e-3 * rng.unit() as f32);
        }
        model.zero_gradients(&groups);
        model.blend(critics[1], critics[0], 0.25);
        observed.push(model.clip_gradients(&groups, 1.0));
        if rng.below(150) == 0 {
            model.duplicate(heads[0], &format!("copy{call_index}"));
        }
    }
    observed.extend(model.groups().flat_map(|group| model.weights(group)));
    assert!(observed.iter().all(|value| value.is_finite()));
    observed.into_iter().map(f32::to_bits).collect()
}

#[test]
fn replayed_programs_match_eager_execution_bit_for_bit() {
    for device in list_devices() {
        for seed in 0..4 {
            let expected = run_random_calls(&mut create_model(device, Fault::CaptureFails).0, seed, 300);
            let (mut model, counters) = create_model(device, Fault::None);
            assert!(run_random_calls(&mut model, seed, 300) == expected, "seed {seed} on {device:?}");
            assert!(get_count(&counters.replays) > 600, "{} replays", get_count(&counters.replays));
            drop(model);
            assert_eq!(get_count(&counters.live_graphs), 0);
        }
    }
}

#[test]
fn faulty_capture_disables_graphs_and_changes_no_result() {
    for device in list_devices() {
        let expected = run_random_calls(&mut create_model(device, Fault::None).0, 0, 30);
        let cuda_fault = device.is_cuda().then_some(Fault::ThrowsDuringCapture);
        for fault in [Fault::CaptureFails, Fault::DropsCommand].into_iter().chain(cuda_fault) {
            let (mut model, counters) = create_model(device, fault);
            assert!(run_random_calls(&mut model, 0, 30) == expected);
            assert_eq!((get_count(&counters.captures), get_count(&counters.live_graphs)), (1, 0));
        }
    }
}

#[test]
fn concurrent_engines_match_a_single_one() {
    for device in list_devices() {
        let run = || {
            let (mut model, counters) = create_model(device, Fault::None);
            let bits = run_random_calls(&mut model, 1, 20);
            assert!(get_count(&counters.live_graphs) > 0);
            bits
        };
        let expected = run();
        // More than the 32 streams of libtorch's pool.
        std::thread::scope(|scope| (0..34).for_each(|_| drop(scope.spawn(|| assert!(run() == expected)))));
    }
}

fn run_forward(model: &mut Model, network: Group, row_count: usize, purpose: Purpose) {
    let rows = normals(0, 3 * row_count);
    let pass = model.forward(&Wiring::side_by_side(&[network]), &Batch::new(Rows::Host(&rows), 3), purpose);
    model.close(pass);
}

#[test]
fn varying_batch_sizes_keep_the_cache_bounded() {
    for (purpose, max_count) in [(Purpose::Acting, MAX_GRAPH_COUNT), (Purpose::Learning, MAX_TAPE_COUNT)] {
        let (mut model, counters) = create_model(Device::Cpu, Fault::None);
        let network = add_mlp(&mut model, "network", 3);
        for row_count in 1..=2 * MAX_GRAPH_COUNT {
            (0..=WARM_UP_COUNT).for_each(|_| run_forward(&mut model, network, row_count, purpose));
            assert!((1..=max_count).contains(&get_count(&counters.live_graphs)));
        }
        assert_eq!(get_count(&counters.captures), 2 * MAX_GRAPH_COUNT);
    }
}

#[test]
fn steady_update_waits_only_for_its_heads_and_its_gradient_norm() {
    for device in list_devices() {
        let (mut model, counters) = create_model(device, Fault::None);
        let network = add_mlp(&mut model, "network", 3);
        let log_std = model.add("log_std", Architecture::Vector { length: 2, initial: 0.0 });
        let mut update = || {
            let batch = Batch::new(Rows::Host(&[1.0, 2.0, 3.0]), 3);
            let pass = model.forward(&Wiring::side_by_side(&[network]), &batch, Purpose::Learning);
            let gradient = Vec::from_iter(model.weights(log_std).iter().map(|value| value + 1.0));
            model.backward(&pass, &[&gradient], Toward::Parameters);
            model.close(pass);
            model.set_gradients(log_std, &gradient);
            model.clip_gradients(&[network, log_std], 0.1);
            model.step(&[network, log_std], ADAM, 1e-3);
            model.zero_gradients(&[network, log_std]);
            [&counters.captures, &counters.replays, &counters.waits].map(get_count)
        };
        let [captures, replays, waits] = (0..5).map(|_| update()).last().unwrap();
        assert_eq!(update(), [captures, replays + 2, waits + 2]);
    }
}

#[test]
fn exhausted_device_memory_is_recognised() {
    assert_eq!(explain_memory_error("CUDA error: an illegal memory access was encountered"), None);
    for device in list_devices().into_iter().filter(|device| device.is_cuda()) {
        let error = catch_libtorch_error(|| Tensor::empty([1 << 42], (Kind::Uint8, device))).unwrap_err();
        assert!(explain_memory_error(&error.to_string()).is_some(), "{error}");
    }
}
