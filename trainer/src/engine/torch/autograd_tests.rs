//! Engines and optimisers against libtorch's own autograd, modules and optimisers.

use tch::nn::{self, OptimizerConfig, RNN};
use tch::{Device, Kind, Tensor};

use super::download;
use crate::engine::tests::{ADAM, Case, RMS_PROP, assert_close, engines, torch_engines};
use crate::model::{
    Activation, Architecture, Batch, Convolutions, Dense, Group, Model, Purpose, Rows, Sequences, Stage, Toward, Wiring,
};
use crate::numerics::random::normals;

pub fn matrix(values: &[f32], rows: usize) -> Tensor {
    Tensor::from_slice(values).view([rows as i64, -1])
}

pub fn variable(values: &[f32], rows: usize) -> Tensor {
    matrix(values, rows).detach().set_requires_grad(true)
}

/// A group's tensors, as variables of `store`.
fn mirror(store: &nn::VarStore, model: &Model, group: Group) -> Vec<Tensor> {
    let (flat, shapes) = (Tensor::from_slice(&model.weights(group)), model.tensors(group));
    let pieces = flat.split_with_sizes(shapes.iter().map(|shape| shape.size() as i64).collect::<Vec<_>>(), 0);
    let copy = |(piece, shape): (&Tensor, &crate::model::TensorShape)| {
        let dimensions: Vec<i64> = shape.dimensions.iter().map(|&length| length as i64).collect();
        store.root().var_copy(&shape.name.replace('.', "_"), &piece.reshape(dimensions))
    };
    pieces.iter().zip(&shapes).map(copy).collect()
}

fn apply(dense: &Dense, tensors: &[Tensor], input: &Tensor) -> Tensor {
    let activate = |x: Tensor| if dense.activation == Activation::Tanh { x.tanh() } else { x.relu() };
    let mut x = input.matmul(&tensors[0].tr()) + &tensors[1];
    for layer in tensors[2..].chunks(2) {
        x = activate(x).matmul(&layer[0].tr()) + &layer[1];
    }
    if dense.activate_output { activate(x) } else { x }
}

pub fn joined(tensors: &[Tensor], part: fn(&Tensor) -> Tensor) -> Vec<f32> {
    tensors.iter().flat_map(|tensor| download(&part(tensor))).collect()
}

fn case_loss(case: &Case, tensors: &[Vec<Tensor>; 2], input: &Tensor) -> Tensor {
    let term = |at: usize| apply(&case.networks[at], &tensors[at], input) * matrix(&case.head_gradients[at], case.rows);
    term(0).sum(Kind::Float) + term(1).sum(Kind::Float)
}

#[test]
fn outputs_gradients_and_a_clip_over_two_groups_match_autograd() {
    for (make, seed) in engines().iter().flat_map(|make| (0..40).map(move |seed| (make, seed))) {
        let case = Case::draw(seed);
        let (mut model, groups) = case.model(make());
        // First weights have zero biases, which would hide a fault in adding them.
        case.train(&mut model, &groups, ADAM, 2);
        model.zero_gradients(&groups);
        let store = nn::VarStore::new(Device::Cpu);
        let tensors = groups.map(|group| mirror(&store, &model, group));
        let input = variable(&case.inputs, case.rows);
        case_loss(&case, &tensors, &input).backward();

        let pass = model.forward(&Wiring::side_by_side(&groups), &case.batch(), Purpose::Acting);
        for (at, (network, tensors)) in case.networks.iter().zip(&tensors).enumerate() {
            assert_close(model.head(&pass, at), &download(&apply(network, tensors, &input)), 1e-5);
        }
        model.close(pass);
        assert_close(&case.backward(&mut model, &groups), &download(&input.grad()), 1e-5);
        let ours = |model: &Model| groups.map(|group| model.gradients(group)).concat();
        let theirs = || tensors.each_ref().map(|tensors| joined(tensors, Tensor::grad)).concat();
        assert_close(&ours(&model), &theirs(), 1e-5);

        let norm = Tensor::from_slice(&theirs()).norm().double_value(&[]);
        nn::Sgd::default().build(&store, 0.0).unwrap().clip_grad_norm(norm / 3.0);
        assert_close(&[model.clip_gradients(&groups, norm as f32 / 3.0)], &[norm as f32], 1e-5);
        assert_close(&ours(&model), &theirs(), 1e-5);
    }
}

#[test]
fn adam_and_rms_prop_match_libtorchs() {
    for (make, optimizer) in engines().iter().flat_map(|make| [(make, ADAM), (make, RMS_PROP)]) {
        let case = Case::draw(8);
        let (mut model, groups) = case.model(make());
        let store = nn::VarStore::new(Device::Cpu);
        let tensors = groups.map(|group| mirror(&store, &model, group));
        let built = match optimizer {
            ADAM => nn::Adam::default().eps(1e-5).build(&store, 1e-3),
            _ => nn::RmsProp { alpha: 0.95, eps: 0.01, wd: 0.0, momentum: 0.9, centered: true }.build(&store, 1e-3),
        };
        let mut theirs = built.unwrap();
        let first = model.weights(groups[0]);
        for _ in 0..10 {
            theirs.backward_step_clip_norm(&case_loss(&case, &tensors, &matrix(&case.inputs, case.rows)), 0.5);
        }
        case.train(&mut model, &groups, optimizer, 10);
        let moved = |now: Vec<f32>| now.iter().zip(&first).map(|(now, first)| now - first).collect::<Vec<_>>();
        assert_close(&moved(model.weights(groups[0])), &moved(joined(&tensors[0], Tensor::detach)), 1e-3);
    }
}

#[test]
fn a_gru_feeds_two_heads_and_forgets_at_episode_starts() {
    let (times, count, inputs, width) = (5, 2, 3, 4);
    for make in torch_engines() {
        let mut model = Model::new(make(), 1);
        let gru = model.add("gru", Architecture::Gru { inputs, width });
        model.set_weights(gru, &normals(1, model.weights(gru).len()));
        let dense = Dense::new(width, &[6], 2, Activation::Tanh, 1.0);
        let heads = ["actor", "critic"].map(|name| model.add(name, Architecture::Dense(dense.clone())));
        let (rows, first_state, weights) =
            (normals(2, times * count * inputs), normals(3, count * width), normals(4, 20));
        // The second sequence starts an episode at time 2.
        let starts: Vec<bool> = (0..times * count).map(|row| row == 5).collect();
        let sequences = Some(Sequences { first_state: &first_state, episode_starts: &starts });
        let wiring = Wiring { trunk: vec![Stage::Shared(gru)], ..Wiring::side_by_side(&heads) };
        let pass =
            model.forward(&wiring, &Batch { sequences, ..Batch::new(Rows::Host(&rows), inputs) }, Purpose::Learning);
        model.backward(&pass, &[&weights, &weights], Toward::Parameters);

        let store = nn::VarStore::new(Device::Cpu);
        let module = nn::gru(
            store.root(),
            inputs as i64,
            width as i64,
            nn::RNNConfig { batch_first: false, ..Default::default() },
        );
        let own = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
            .map(|name| store.variables()[name].shallow_clone());
        for (to, from) in own.iter().zip(mirror(&store, &model, gru)) {
            tch::no_grad(|| to.shallow_clone().copy_(&from));
        }
        let x = Tensor::from_slice(&rows).view([5, 2, 3]);
        let (early, state) =
            module.seq_init(&x.narrow(0, 0, 2), &nn::GRUState(Tensor::from_slice(&first_state).view([1, 2, 4])));
        let kept = state.0 * Tensor::from_slice(&[1f32, 0.0]).view([1, 2, 1]);
        let (late, state) = module.seq_init(&x.narrow(0, 2, 3), &nn::GRUState(kept));
        let features = Tensor::cat(&[early, late], 0).view([10, 4]);
        let outputs = heads.map(|head| apply(&dense, &mirror(&store, &model, head), &features));
        ((&outputs[0] + &outputs[1]) * matrix(&weights, 10)).sum(Kind::Float).backward();

        assert_close(model.head(&pass, 1), &download(&outputs[1]), 1e-5);
        assert_close(model.last_state(&pass), &download(&state.0), 1e-5);
        assert_close(&model.gradients(gru), &joined(&own, Tensor::grad), 1e-4);
    }
}

#[test]
fn rows_reach_their_own_tasks_head_through_a_shared_trunk() {
    for make in torch_engines() {
        let mut model = Model::new(make(), 1);
        let trunk_shape = Dense { activate_output: true, ..Dense::new(3, &[], 5, Activation::Tanh, 1.0) };
        let head_shape = Dense::new(5, &[], 1, Activation::Tanh, 1.0);
        let trunk = model.add("trunk", Architecture::Dense(trunk_shape.clone()));
        let [a, b, absent] = ["a", "b", "absent"].map(|name| model.add(name, Architecture::Dense(head_shape.clone())));
        let wiring =
            Wiring { trunk: vec![Stage::Shared(trunk)], heads: vec![vec![Stage::ByTask(vec![b, a, b, absent])]] };
        let (rows, weights) = (normals(1, 12), normals(2, 4));
        let batch = Batch { tasks: &[2, 1, 0, 1], ..Batch::new(Rows::Host(&rows), 3) };
        let pass = model.forward(&wiring, &batch, Purpose::Learning);
        model.backward(&pass, &[&weights], Toward::Parameters);

        let store = nn::VarStore::new(Device::Cpu);
        let tensors = [trunk, a, b].map(|group| mirror(&store, &model, group));
        let features = apply(&trunk_shape, &tensors[0], &matrix(&rows, 4));
        let on_a = matrix(&[0.0, 1.0, 0.0, 1.0], 4);
        let output: Tensor = apply(&head_shape, &tensors[1], &features) * &on_a
            + apply(&head_shape, &tensors[2], &features) * (1 - on_a);
        (&output * matrix(&weights, 4)).sum(Kind::Float).backward();
        assert_close(model.head(&pass, 0), &download(&output), 1e-5);
        for (group, tensors) in [trunk, a, b].into_iter().zip(&tensors) {
            assert_close(&model.gradients(group), &joined(tensors, Tensor::grad), 1e-5);
        }
        assert!(model.gradients(absent).iter().all(|&gradient| gradient == 0.0));
    }
}

#[test]
fn convolutions_match_libtorchs_modules() {
    for make in torch_engines() {
        let mut model = Model::new(make(), 1);
        let shape = Convolutions { input: [2, 9, 12], layers: vec![[4, 3, 2], [3, 2, 1]], scale: 0.5 };
        assert_eq!(shape.outputs(), Some(3 * 3 * 4));
        let encoder = model.add("encoder", Architecture::Convolutions(shape));
        model.set_weights(encoder, &normals(1, model.weights(encoder).len()));
        let (images, weights) = (normals(2, 5 * 216), normals(3, 5 * 36));
        let pass =
            model.forward(&Wiring::side_by_side(&[encoder]), &Batch::new(Rows::Host(&images), 216), Purpose::Learning);
        model.backward(&pass, &[&weights], Toward::Parameters);

        let store = nn::VarStore::new(Device::Cpu);
        let tensors = mirror(&store, &model, encoder);
        let mut maps = Tensor::from_slice(&images).view([5, 2, 9, 12]) / 2.0;
        for (at, (inputs, filters, kernel, stride)) in [(2, 4, 3, 2), (4, 3, 2, 1)].into_iter().enumerate() {
            let mut layer =
                nn::conv2d(store.root(), inputs, filters, kernel, nn::ConvConfig { stride, ..Default::default() });
            (layer.ws, layer.bs) = (tensors[2 * at].shallow_clone(), Some(tensors[2 * at + 1].shallow_clone()));
            maps = maps.apply(&layer).relu();
        }
        (maps.reshape([5, -1]) * matrix(&weights, 5)).sum(Kind::Float).backward();
        assert_close(model.head(&pass, 0), &download(&maps), 1e-5);
        assert_close(&model.gradients(encoder), &joined(&tensors, Tensor::grad), 1e-5);
    }
}
