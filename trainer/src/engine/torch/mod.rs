//! The torch engine: every architecture, on the CPU or CUDA, bitwise reproducible on one platform.
//!
//! Engine calls become commands in a queue, which runs when the host needs a result: the heads of a forward pass, an
//! input gradient, or the gradient norm. On CUDA each distinct list of commands replays as one graph. See `docs/gpu.md`.

#[cfg(test)]
mod autograd_tests;
mod backend;
mod cache;
#[cfg(test)]
mod cache_tests;
mod cuda;
mod groups;
mod gru;
mod layers;
#[cfg(test)]
mod loss_tests;
mod observations;
mod panics;
mod parameters;
mod pass;
mod plan;
mod program;
mod queue;
mod shim;
mod staging;
mod tape;
mod warm_up;

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Once};

use backend::{Backend, CpuBackend};
use cuda::CudaBackend;
use groups::{GroupLocation, GroupTable};
use parameters::compute_step_scalars;
use plan::{PassPlan, PassPlanner};
use program::Command;
use queue::CommandQueue;
use tape::SharedTape;
use tch::{Cuda, Tensor};
use warm_up::WarmUp;

use crate::engine::choice::Torch;
use crate::engine::device::Device;
use crate::model::{Architecture, Batch, Engine, Group, Part, Purpose, Reservation, Stage, Store, Update, Wiring};

/// What `trainer-torch` brings to the shared `main`.
pub const TORCH: Torch = Torch {
    is_on_cluster: false,
    version: env!("LOCKSTEP_LIBTORCH_VERSION"),
    cuda_devices: || Cuda::device_count() as usize,
    describe_cuda_device: cuda::describe_device,
    engine: |device| Box::new(TorchEngine::from_device(device)),
};

/// The CPU, with the graph cache and the fixed shapes of CUDA.
#[cfg(test)]
pub fn create_graph_engine_on_cpu() -> Box<dyn Engine> {
    Box::new(TorchEngine::new(Arc::new(|| Box::new(CpuBackend { uses_graphs: true })), None))
}

type BackendFactory = Arc<dyn Fn() -> Box<dyn Backend> + Send + Sync>;

struct OpenPass {
    plan: Arc<PassPlan>,
    tape: Option<SharedTape>,
    /// Each head's outputs, then any last hidden state.
    results: Vec<f32>,
    /// The end of each head in `results`.
    head_ends: Vec<usize>,
    /// The task of each row, if the plan has mixing tables.
    tasks: Vec<u32>,
}

/// The device is first used by the first computation. Until then the engine can be built while CUDA loads, and it holds
/// no device memory before its run has reserved some.
#[derive(Default)]
struct DeviceState {
    queue: Option<CommandQueue>,
    /// The networks that the arena does not have yet, by index. An empty part is all zeros.
    pending_networks: BTreeMap<usize, [Vec<f32>; Part::COUNT]>,
    pending_observations: Option<Store>,
}

struct TorchEngine {
    groups: GroupTable,
    /// By slot.
    passes: Vec<Option<OpenPass>>,
    /// Reading through `&self` runs the deferred commands.
    device: RefCell<DeviceState>,
    create_backend: BackendFactory,
    warm_up: Option<WarmUp>,
}

impl TorchEngine {
    fn from_device(device: Device) -> Self {
        match device {
            Device::Cpu => Self::new(Arc::new(|| Box::new(CpuBackend { uses_graphs: false })), None),
            Device::Cuda(index) => Self::new(Arc::new(move || Box::new(CudaBackend::new(index))), Some(index)),
        }
    }

    fn new(create_backend: BackendFactory, cuda_index: Option<usize>) -> Self {
        static CONFIGURATION: Once = Once::new();
        CONFIGURATION.call_once(|| {
            panics::install_hook();
            shim::lockstep_enable_determinism().assert_ok();
        });
        Self {
            groups: GroupTable::new(),
            passes: Vec::new(),
            device: RefCell::default(),
            create_backend,
            warm_up: cuda_index.map(WarmUp::start),
        }
    }

    /// Returns the queue, bound to this thread, with all that was pending on the device.
    fn get_queue(&self) -> RefMut<'_, CommandQueue> {
        // A sum that is split over threads depends on their number. OpenMP and MKL keep that number per thread.
        thread_local!(static SINGLE_THREADED: () = tch::set_num_threads(1));
        SINGLE_THREADED.with(|()| ());
        RefMut::map(self.device.borrow_mut(), |device| {
            let queue = device.queue.get_or_insert_with(|| CommandQueue::new((self.create_backend)()));
            queue.backend.bind_thread();
            if !device.pending_networks.is_empty() {
                queue.grow_arena(&self.groups.layouts);
            }
            for (index, parts) in std::mem::take(&mut device.pending_networks) {
                for (part, values) in Part::ALL.into_iter().zip(parts).filter(|(_, values)| !values.is_empty()) {
                    queue.arena.view_network(part, index).copy_(&Tensor::from_slice(&values));
                }
            }
            if let Some(layout) = device.pending_observations.take() {
                queue.open_observations(layout);
            }
            queue
        })
    }

    /// Returns `part` of network `index` once all deferred commands have run.
    fn view_current(&self, index: usize, part: Part) -> Tensor {
        let mut queue = self.get_queue();
        queue.flush();
        queue.arena.view_network(part, index)
    }

    fn get_range(&self, index: usize) -> Range<usize> {
        self.groups.layouts[index].range.clone()
    }

    fn get_pass(&self, slot: usize) -> &OpenPass {
        self.passes[slot].as_ref().expect("the pass is open")
    }

    fn get_head_width(&self, stages: &[Stage]) -> usize {
        let group = match stages.last().expect("a head has a stage") {
            Stage::Shared(group) => *group,
            Stage::ByTask(groups) | Stage::Mixed { copies: groups, .. } => groups[0],
        };
        self.groups.layouts[self.groups.get_network_index(group)].get_output_width()
    }
}

fn download(tensor: &Tensor) -> Vec<f32> {
    let length = tensor.numel();
    let mut values = vec![0.0; length];
    tensor.copy_data(&mut values, length);
    values
}

impl Engine for TorchEngine {
    fn sibling(&self) -> Box<dyn Engine> {
        Box::new(Self::new(self.create_backend.clone(), self.warm_up.as_ref().map(WarmUp::device_index)))
    }

    fn reserve_memory(&self, byte_count: usize) -> Option<Reservation> {
        Some(cuda::reserve_memory(self.warm_up.as_ref()?.device_index(), byte_count))
    }

    fn add_group(&mut self, architecture: &Architecture) {
        if let GroupLocation::Device(index) = self.groups.add_group(architecture) {
            self.device.get_mut().pending_networks.insert(index, Default::default());
        }
        if let (Architecture::Convolutions(_), Some(warm_up)) = (architecture, &mut self.warm_up) {
            warm_up.load_convolutions();
        }
    }

    fn read(&self, group: Group, part: Part) -> Vec<f32> {
        let index = match self.groups.locations[group.0] {
            GroupLocation::Host(vector) => return self.groups.vectors.read(vector, part),
            GroupLocation::Device(index) => index,
        };
        if let Some(parts) = self.device.borrow().pending_networks.get(&index) {
            let mut values = parts[part as usize].clone();
            values.resize(self.groups.layouts[index].parameter_count, 0.0);
            return values;
        }
        download(&self.view_current(index, part))
    }

    fn write(&mut self, group: Group, part: Part, values: &[f32]) {
        let index = match self.groups.locations[group.0] {
            GroupLocation::Host(vector) => return self.groups.vectors.write(vector, part, values),
            GroupLocation::Device(index) => index,
        };
        assert_eq!(values.len(), self.groups.layouts[index].parameter_count);
        if let Some(parts) = self.device.get_mut().pending_networks.get_mut(&index) {
            let is_zero = values.iter().all(|value| value.to_bits() == 0);
            parts[part as usize] = if is_zero { Vec::new() } else { values.to_vec() };
            return;
        }
        self.view_current(index, part).copy_(&Tensor::from_slice(values));
    }

    fn blend(&mut self, target: Group, source: Group, tau: f32) {
        match self.groups.locations[target.0] {
            GroupLocation::Host(vector) => self.groups.vectors.blend(vector, self.groups.get_vector(source), tau),
            GroupLocation::Device(index) => {
                let source = self.get_range(self.groups.get_network_index(source));
                self.get_queue().push_polyak_update(self.get_range(index), source, tau);
            }
        }
    }

    fn open_store(&mut self, layout: Store) {
        self.device.get_mut().pending_observations = Some(layout);
    }

    fn store(&mut self, first_index: usize, frames: &[f32]) {
        self.get_queue().write_frames(first_index, frames);
    }

    fn stored(&self, indices: Range<usize>) -> Vec<f32> {
        self.get_queue().read_frames(indices)
    }

    fn forward(&mut self, slot: usize, wiring: &Wiring, batch: &Batch, purpose: Purpose) {
        let mut head_ends = Vec::with_capacity(wiring.heads.len());
        let mut result_length = 0;
        for stages in &wiring.heads {
            result_length += batch.count() * self.get_head_width(stages);
            head_ends.push(result_length);
        }
        result_length += batch.sequences.map_or(0, |sequences| sequences.first_state.len());

        let mut queue = self.get_queue();
        let byte_offset = queue.get_staged_byte_count();
        let planner = PassPlanner { groups: &self.groups, queue: &mut queue, batch, byte_offset };
        let plan = Arc::new(planner.plan_pass(slot, wiring, purpose));
        let tape = plan.is_training.then(|| queue.get_tape(&plan));
        let results = queue.allocate_output(result_length);
        queue.push(Command::Forward { plan: plan.clone(), tape: tape.clone(), byte_offset, results });
        queue.flush();
        let results = queue.get_output(results).to_vec();
        drop(queue);

        let tasks = if plan.list_mixing_tables().next().is_some() { batch.tasks.to_vec() } else { Vec::new() };
        self.passes.resize_with(self.passes.len().max(slot + 1), || None);
        self.passes[slot] = Some(OpenPass { plan, tape, results, head_ends, tasks });
    }

    fn head(&self, slot: usize, index: usize) -> &[f32] {
        let OpenPass { results, head_ends, .. } = self.get_pass(slot);
        &results[index.checked_sub(1).map_or(0, |previous| head_ends[previous])..head_ends[index]]
    }

    fn last_state(&self, slot: usize) -> &[f32] {
        let OpenPass { results, head_ends, .. } = self.get_pass(slot);
        &results[head_ends.last().copied().unwrap_or(0)..]
    }

    fn backward(&mut self, slot: usize, heads: &[&[f32]], learns: &dyn Fn(Group) -> bool, inputs: Option<&mut [f32]>) {
        let pass = self.get_pass(slot);
        assert_eq!(heads.len(), pass.head_ends.len(), "one gradient for each head");
        for (index, gradient) in heads.iter().enumerate() {
            assert_eq!(gradient.len(), self.head(slot, index).len(), "the gradient of head {index}");
        }
        let is_trainable = (self.groups.locations.iter().enumerate())
            .filter(|(_, location)| matches!(location, GroupLocation::Device(_)))
            .map(|(group, _)| learns(Group(group)));
        let tables = Vec::from_iter(pass.plan.list_mixing_tables().filter(|(table, _)| learns(table.group)));

        let mut queue = self.get_queue();
        let input_gradient = inputs.as_ref().map(|inputs| queue.allocate_output(inputs.len()));
        let coefficient_gradients = Vec::from_iter(
            tables.iter().map(|&(table, width)| (table.group, queue.allocate_output(pass.plan.row_count * width))),
        );
        let head_gradients = queue.stage(&heads.concat());
        queue.push(Command::Backward {
            plan: pass.plan.clone(),
            tape: pass.tape.clone().expect("the pass was opened for training"),
            head_gradients,
            is_trainable: is_trainable.collect(),
            input_gradient,
            coefficient_gradients: coefficient_gradients.clone(),
        });
        if input_gradient.is_none() && tables.is_empty() {
            return;
        }
        queue.flush();
        if let Some((inputs, span)) = inputs.zip(input_gradient) {
            inputs.copy_from_slice(queue.get_output(span));
        }
        let mut table_gradients = Vec::new();
        for (&(table, width), &(_, span)) in tables.iter().zip(&coefficient_gradients) {
            let mut sums = self.read(table.group, Part::Gradients);
            for (row, &task) in queue.get_output(span).chunks_exact(width).zip(&pass.tasks) {
                let task_sums = &mut sums[(task as usize - table.first_task) * width..][..width];
                task_sums.iter_mut().zip(row).for_each(|(sum, gradient)| *sum += gradient);
            }
            table_gradients.push((table.group, sums));
        }
        drop(queue);
        for (group, sums) in table_gradients {
            self.write(group, Part::Gradients, &sums);
        }
    }

    fn release(&mut self, slot: usize) {
        self.passes[slot] = None;
    }

    fn zero_gradients(&mut self, group: Group) {
        match self.groups.locations[group.0] {
            GroupLocation::Host(vector) => self.groups.vectors.zero_gradients(vector),
            GroupLocation::Device(index) => match self.device.get_mut().pending_networks.get_mut(&index) {
                Some(parts) => parts[Part::Gradients as usize].clear(),
                None => self.get_queue().push_zero_gradients(self.get_range(index)),
            },
        }
    }

    fn gradient_norm(&self, groups: &[Group]) -> f32 {
        let mut vectors = Vec::new();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for group in groups {
            match self.groups.locations[group.0] {
                GroupLocation::Host(vector) => vectors.push(vector),
                GroupLocation::Device(index) => match ranges.last_mut() {
                    Some(last) if last.end == self.get_range(index).start => last.end = self.get_range(index).end,
                    _ => ranges.push(self.get_range(index)),
                },
            }
        }
        let mut queue = self.get_queue();
        let mut results = Vec::new();
        for range in ranges {
            let result = queue.allocate_output(1);
            queue.push(Command::SumSquaredGradients { range, result });
            results.push(result);
        }
        queue.flush();
        let vector_norm = self.groups.vectors.gradient_norm(&vectors);
        let network_sum: f32 = results.into_iter().map(|result| queue.get_output(result)[0]).sum();
        (network_sum + vector_norm * vector_norm).sqrt()
    }

    fn scale_gradients(&mut self, group: Group, factor: f32) {
        match self.groups.locations[group.0] {
            GroupLocation::Host(vector) => self.groups.vectors.scale_gradients(vector, factor),
            GroupLocation::Device(index) => self.get_queue().push_scale_gradients(self.get_range(index), factor),
        }
    }

    fn step(&mut self, group: Group, update: &Update) {
        match self.groups.locations[group.0] {
            GroupLocation::Host(vector) => self.groups.vectors.step(vector, update),
            GroupLocation::Device(index) => {
                self.get_queue().push_step(self.get_range(index), update.optimizer, compute_step_scalars(update));
            }
        }
    }
}
