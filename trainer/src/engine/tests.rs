//! What must hold of the model interface on every engine.

use super::fused::{Fused, Isa};
use crate::model::{
    Activation, Architecture, Batch, Dense, Engine, Group, Model, Optimizer, Purpose, Rows, Store, Toward, Wiring,
};
use crate::numerics::random::{Stream, normals};

pub const ADAM: Optimizer = Optimizer::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-5 };
pub const RMS_PROP: Optimizer = Optimizer::RmsProp { decay: 0.95, momentum: 0.9, epsilon: 0.01, centered: true };

pub type MakeEngine = Box<dyn Fn() -> Box<dyn Engine>>;

pub fn fused() -> Box<dyn Engine> {
    Box::new(Fused::new(Isa::detect().unwrap()))
}

/// The torch engine on the CPU without and with graphs, and on CUDA where there is a device.
/// `LOCKSTEP_REQUIRE_CUDA` insists on one.
pub fn torch_engines() -> Vec<MakeEngine> {
    #[cfg(feature = "torch")]
    {
        use super::device::Device;
        use super::torch::TORCH;
        let cuda = ((TORCH.cuda_devices)() > 0).then_some(Device::Cuda(0));
        assert!(cuda.is_some() || std::env::var_os("LOCKSTEP_REQUIRE_CUDA").is_none(), "libtorch finds no CUDA device");
        let on_device = |device| Box::new(move || (TORCH.engine)(device)) as MakeEngine;
        let mut engines = vec![on_device(Device::Cpu), Box::new(super::torch::create_graph_engine_on_cpu)];
        engines.extend(cuda.map(on_device));
        engines
    }
    #[cfg(not(feature = "torch"))]
    Vec::new()
}

pub fn engines() -> Vec<MakeEngine> {
    std::iter::once(Box::new(fused) as MakeEngine).chain(torch_engines()).collect()
}

#[track_caller]
pub fn assert_close(got: &[f32], wanted: &[f32], tolerance: f32) {
    assert_eq!(got.len(), wanted.len());
    let scale = wanted.iter().fold(1e-3f32, |largest, value| largest.max(value.abs()));
    for (at, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        assert!((got - wanted).abs() <= tolerance * scale, "{got} for {wanted} at {at}, on a scale of {scale}");
    }
}

/// Two networks on one input, of awkward shapes drawn from a seed.
pub struct Case {
    pub networks: [Dense; 2],
    pub rows: usize,
    pub inputs: Vec<f32>,
    pub head_gradients: [Vec<f32>; 2],
}

impl Case {
    pub fn draw(seed: u64) -> Self {
        let mut stream = Stream::from_seed(seed);
        let (rows, width) = (1 + stream.below(40), 1 + stream.below(20));
        let networks = [Activation::Tanh, Activation::Relu].map(|activation| {
            let hidden: Vec<usize> = (0..stream.below(4)).map(|_| 1 + stream.below(130)).collect();
            Dense::new(width, &hidden, 1 + stream.below(20), activation, 1.0)
        });
        let head_gradients = networks.each_ref().map(|dense| normals(seed + 1, rows * dense.widths.last().unwrap()));
        Self { networks, rows, inputs: normals(seed + 2, rows * width), head_gradients }
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch::new(Rows::Host(&self.inputs), self.inputs.len() / self.rows)
    }

    pub fn model(&self, engine: Box<dyn Engine>) -> (Model, [Group; 2]) {
        let mut model = Model::new(engine, 7);
        let groups =
            [0, 1].map(|at| model.add(["first", "second"][at], Architecture::Dense(self.networks[at].clone())));
        (model, groups)
    }

    /// Returns the gradient of the inputs.
    pub fn backward(&self, model: &mut Model, groups: &[Group]) -> Vec<f32> {
        let mut inputs = vec![f32::NAN; self.inputs.len()];
        let pass = model.forward(&Wiring::side_by_side(groups), &self.batch(), Purpose::Learning);
        for toward in [Toward::Parameters, Toward::Inputs(&mut inputs)] {
            model.backward(&pass, &[&self.head_gradients[0], &self.head_gradients[1]], toward);
        }
        model.close(pass);
        inputs
    }

    pub fn train(&self, model: &mut Model, groups: &[Group], optimizer: Optimizer, updates: usize) {
        for _ in 0..updates {
            model.zero_gradients(groups);
            self.backward(model, groups);
            model.clip_gradients(groups, 0.5);
            model.step(groups, optimizer, 1e-3);
        }
    }
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn every_instruction_set_gives_the_same_bits() {
    for seed in 0..30 {
        let case = Case::draw(seed);
        let on = |isa| {
            let (mut model, groups) = case.model(Box::new(Fused::new(isa)));
            case.train(&mut model, &groups, [ADAM, RMS_PROP][seed as usize % 2], 3);
            bits(&[case.backward(&mut model, &groups), model.weights(groups[0]), model.weights(groups[1])].concat())
        };
        let results: Vec<_> = Isa::available().into_iter().map(on).collect();
        assert!(results.iter().all(|result| *result == results[0]), "case {seed}");
    }
}

#[test]
fn export_import_and_continue_gives_the_same_bits() {
    for (make, optimizer) in engines().iter().flat_map(|make| [(make, ADAM), (make, RMS_PROP)]) {
        let case = Case::draw(3);
        let (mut straight, groups) = case.model(make());
        case.train(&mut straight, &groups, optimizer, 3);
        let mut resumed = Model::new(make(), 99);
        resumed.import(&straight.export()).unwrap();
        case.train(&mut straight, &groups, optimizer, 3);
        case.train(&mut resumed, &groups, optimizer, 3);
        assert_eq!(straight.export(), resumed.export());
    }
}

#[test]
fn an_export_of_another_shape_is_refused() {
    let (mut model, _) = Case::draw(1).model(fused());
    assert!(model.import(&Case::draw(2).model(fused()).0.export()).is_err());
}

#[test]
fn a_duplicate_learns_as_its_source_would_and_a_frozen_group_not_at_all() {
    for make in engines() {
        let case = Case::draw(4);
        let (mut model, groups) = case.model(make());
        case.train(&mut model, &groups, ADAM, 2);
        let copies = [model.duplicate(groups[0], "third"), model.duplicate(groups[1], "fourth")];
        case.train(&mut model, &groups, ADAM, 2);
        assert_ne!(model.weights(copies[0]), model.weights(groups[0]));
        case.train(&mut model, &copies, ADAM, 2);
        assert_eq!(model.weights(copies[0]), model.weights(groups[0]));

        let inputs = case.backward(&mut model, &groups);
        model.set_frozen(groups[0], true);
        assert_eq!(case.backward(&mut model, &groups), inputs);
        assert!(model.gradients(groups[0]).iter().all(|&gradient| gradient == 0.0));
        case.train(&mut model, &groups, ADAM, 1);
        assert_eq!(model.weights(groups[0]), model.weights(copies[0]));
        assert_ne!(model.weights(groups[1]), model.weights(copies[1]));
    }
}

#[test]
fn blending_moves_a_share_of_the_way_and_a_whole_share_copies() {
    for make in engines() {
        let mut model = Model::new(make(), 0);
        let [target, source] =
            ["a", "b"].map(|name| model.add(name, Architecture::Vector { length: 19, initial: 1.0 }));
        model.set_weights(source, &[0.3; 19]);
        model.blend(target, source, 0.25);
        assert_close(&model.weights(target), &[0.825; 19], 1e-6);
        model.blend(target, source, 1.0);
        assert_eq!(model.weights(target), model.weights(source));
    }
}

#[test]
fn passes_stay_open_side_by_side_and_gradients_accumulate() {
    for make in engines() {
        let case = Case::draw(5);
        let (mut model, groups) = case.model(make());
        case.backward(&mut model, &groups);
        let once = model.gradients(groups[0]);
        model.zero_gradients(&groups);

        let wiring = Wiring::side_by_side(&groups[..1]);
        let pass = model.forward(&wiring, &case.batch(), Purpose::Learning);
        let other_rows = normals(9, 3 * case.batch().width);
        let other = model.forward(&wiring, &Batch::new(Rows::Host(&other_rows), case.batch().width), Purpose::Learning);
        model.backward(&pass, &[&case.head_gradients[0]], Toward::Inputs(&mut case.inputs.clone()));
        model.backward(&pass, &[&case.head_gradients[0]], Toward::Parameters);
        model.close(other);
        model.backward(&pass, &[&case.head_gradients[0]], Toward::Parameters);
        model.close(pass);
        assert_close(
            &model.gradients(groups[0]),
            &once.iter().map(|gradient| 2.0 * gradient).collect::<Vec<_>>(),
            1e-5,
        );
        model.set_gradients(groups[0], &once);
        assert_eq!(model.gradients(groups[0]), once);
    }
}

#[test]
fn stored_rows_give_what_host_rows_give() {
    for make in engines() {
        let case = Case::draw(6);
        let (mut model, groups) = case.model(make());
        let width = case.batch().width;
        model.open_store(Store { places: case.rows + 2, width, bytes: false });
        for (row, values) in case.inputs.chunks(width).rev().enumerate() {
            model.store(row + 2, values);
        }
        let places: Vec<u32> = (2..case.rows as u32 + 2).rev().collect();
        let wiring = Wiring::side_by_side(&groups);
        let stored = model.forward(&wiring, &Batch::new(Rows::Stored(&places), width), Purpose::Acting);
        let host = model.forward(&wiring, &case.batch(), Purpose::Acting);
        assert_eq!(model.head(&stored, 1), model.head(&host, 1));
    }
}

#[test]
fn a_row_may_be_several_stored_frames_with_columns_appended() {
    for make in engines() {
        let mut model = Model::new(make(), 0);
        let group = model.add("q", Architecture::Dense(Dense::new(5, &[7], 2, Activation::Tanh, 1.0)));
        model.open_store(Store { places: 4, width: 2, bytes: true });
        model.store(1, &[1.0, 2.0, 0.0, 3.0, 255.0, 5.0]);
        assert_eq!(model.stored(2..4), [0.0, 3.0, 255.0, 5.0]);
        let joined = Batch { frames: 2, appended: &[0.5, -0.5], ..Batch::new(Rows::Stored(&[2, 1, 1, 1]), 4) };
        let plain = Batch::new(Rows::Host(&[0.0, 3.0, 1.0, 2.0, 0.5, 1.0, 2.0, 1.0, 2.0, -0.5]), 5);
        let [joined, plain] = [joined, plain].map(|batch| {
            let (pass, mut inputs) =
                (model.forward(&Wiring::side_by_side(&[group]), &batch, Purpose::Learning), [0.0; 10]);
            model.backward(&pass, &[&[1.0, 2.0, 3.0, 4.0]], Toward::Inputs(&mut inputs));
            let mut last = [0.0; 2];
            model.backward(&pass, &[&[1.0, 2.0, 3.0, 4.0]], Toward::Inputs(&mut last));
            assert_eq!(last, [inputs[4], inputs[9]]);
            (model.head(&pass, 0).to_vec(), inputs)
        });
        assert_eq!(joined, plain);
    }
}
