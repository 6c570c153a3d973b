use super::evidence::{Candidate, Evidence};
use super::*;
use crate::engine::tests::{ADAM, assert_close, torch_engines};
use crate::model::{Batch, Purpose, Rows};
use crate::numerics::random::normals;
use crate::spec::SplittingSettings;
use crate::spec::tests::training_of;

/// Tasks 0 and 1 pull one way, and 2 and 3 the other.
const TASKS: [u32; 8] = [0, 1, 2, 3, 0, 0, 2, 3];

fn networks(model: &mut Model, preset: &str, settings: &[&str]) -> ActorCritic {
    let spec = training_of(preset, &[&["network.hidden=[5, 7]"], settings].concat());
    ActorCritic::add(model, &spec, &spec.recipe().make(1).unwrap().spaces()).unwrap()
}

fn open(model: &mut Model, wiring: &Wiring, tasks: &[u32]) -> Pass {
    let rows = [0.3, -0.8].repeat(tasks.len());
    model.forward(wiring, &Batch { tasks, ..Batch::new(Rows::Host(&rows), 2) }, Purpose::Learning)
}

fn outputs(model: &mut Model, wiring: &Wiring, tasks: &[u32]) -> Vec<f32> {
    let pass = open(model, wiring, tasks);
    let outputs = [model.head(&pass, 0), model.head(&pass, 1)].concat();
    model.close(pass);
    outputs
}

/// One update, without the splits that follow it.
fn update(model: &mut Model, networks: &mut ActorCritic, tasks: &[u32]) {
    let pass = open(model, &networks.both, tasks);
    let pull: Vec<f32> = tasks.iter().map(|&task| [1.0, 0.9, -0.7, -0.6, 1.0, -1.0][task as usize]).collect();
    networks.watch(model, &pass, [&pull, &pull], tasks);
    model.backward(&pass, &[&pull, &pull], Toward::Parameters);
    model.close(pass);
    let groups = model.learning_groups();
    model.step(&groups, ADAM, 0.01);
    model.zero_gradients(&groups);
}

#[test]
fn a_split_parts_the_conflicting_tasks_changes_no_output_and_its_copy_goes_on_learning() {
    for (make, preset) in torch_engines().iter().flat_map(|make| ["v1", "v2"].map(|version| (make, version))) {
        let mut model = Model::new(make(), 0);
        let settings = ["splitting={least_samples=3, least_sharing=0.99}"];
        let mut networks = networks(&mut model, &format!("ppo-mirror-splitting-{preset}"), &settings);
        let (groups, mut before) = (model.groups().count(), Vec::new());
        for _ in 0..3 {
            assert_eq!(model.groups().count(), groups);
            update(&mut model, &mut networks, &TASKS);
            before = outputs(&mut model, &networks.both, &TASKS);
            networks.split(&mut model);
        }
        assert_close(&outputs(&mut model, &networks.both, &TASKS), &before, 1e-6);
        assert_eq!(model.weights(model.find("actor.routes").unwrap()), [[0.0; 4], [0.0; 4], [0., 0., 1., 1.]].concat());

        // With the same gradients the two move alike only if the copy has the optimiser's state too.
        let copies = ["actor.layer2.copy0", "actor.layer2.copy1"].map(|name| model.find(name).unwrap());
        copies.iter().for_each(|&copy| model.set_gradients(copy, &normals(1, 8)));
        model.step(&copies, ADAM, 0.01);
        assert_eq!(model.weights(copies[0]), model.weights(copies[1]));
        model.zero_gradients(&copies);
        (0..20).for_each(|_| update(&mut model, &mut networks, &TASKS));
        let after = outputs(&mut model, &networks.both, &[0, 2]);
        assert!(after[0] < after[1] - 0.1, "{after:?}");
    }
}

#[test]
fn a_meta_test_starts_from_the_mean_of_the_copies_and_moves_only_its_mix() {
    for make in torch_engines() {
        let mut model = Model::new(make(), 0);
        let mut networks =
            networks(&mut model, "ppo-mirror-meta", &["splitting={least_samples=1, least_sharing=0.99}"]);
        for _ in 0..10 {
            update(&mut model, &mut networks, &TASKS);
            networks.split(&mut model);
        }
        let trained = outputs(&mut model, &networks.both, &[0, 2]);
        assert_ne!(trained[0], trained[1]);
        let learnt: Vec<_> = model.learning_groups().into_iter().map(|group| (group, model.weights(group))).collect();
        networks.end_meta_training(&mut model);
        networks.reload(&mut model).unwrap();
        assert_close(&outputs(&mut model, &networks.both, &[4, 5])[..2], &[0.5 * (trained[0] + trained[1]); 2], 1e-4);
        (0..10).for_each(|_| update(&mut model, &mut networks, &[4, 5, 5]));
        let adapted = outputs(&mut model, &networks.both, &[4, 5]);
        assert!(adapted[0] < adapted[1], "{adapted:?}");
        assert!(learnt.iter().all(|(group, weights)| model.weights(*group) == *weights));
    }
}

#[test]
fn a_trunk_counts_the_pairs_whose_gradients_oppose() {
    for make in torch_engines() {
        let mut model = Model::new(make(), 0);
        let mut networks = networks(&mut model, "ppo-mirror-trunk", &[]);
        // With equal heads, two tasks' gradients for the trunk are multiples of one vector.
        let heads: Vec<Group> = model.groups().filter(|&group| model.name(group).starts_with("actor.head")).collect();
        heads[1..].iter().for_each(|&head| model.blend(head, heads[0], 1.0));
        update(&mut model, &mut networks, &[0, 1, 2]);
        let mut journal = Journal::begin();
        networks.report(&model, &mut journal, 1);
        assert_eq!(journal.latest("conflicts/actor/layer0"), Some((1, 2.0 / 3.0)));
    }
}

/// Evidence from four tasks whose gradients are unit noise, plus `shift` in the second layer of the last task.
fn evidence_due(seed: u64, shift: f32, settings: &SplittingSettings, version: Sharing) -> Vec<Candidate> {
    let (sizes, mut flat) = ([40, 60], vec![0.0; Evidence::length(2, 4)]);
    let mut evidence = Evidence::of(&mut flat, settings, &sizes, 4);
    for sample in 0..30 {
        let task = |task: u64| {
            let noise = normals((seed * 30 + sample) * 4 + task, 100);
            let moved = noise[40..].iter().map(|number| number + if task == 3 { shift } else { 0.0 });
            Some(vec![noise[..40].to_vec(), moved.collect()])
        };
        evidence.add(&[0, 1, 2, 3].map(task));
    }
    evidence.due(version, |_| true)
}

#[test]
fn the_z_test_keeps_its_error_rate_on_noise_and_finds_a_shifted_task() {
    let settings = SplittingSettings::default();
    let alarms = (0..400).filter(|&seed| !evidence_due(seed, 0.0, &settings, Sharing::SplittingV1).is_empty()).count();
    assert!((1..=28).contains(&alarms), "{alarms} of 400");
    let found = evidence_due(0, 1.5, &settings, Sharing::SplittingV1);
    assert!(found.len() == 3 && found.iter().all(|split| split.tasks[1] == 3 && split.layer == 1), "{found:?}");
}

#[test]
fn the_second_version_takes_the_largest_distances_when_their_turn_comes() {
    let due = |settings| evidence_due(0, 1.5, &settings, Sharing::SplittingV2);
    let found = due(SplittingSettings { at_once: 2, ..SplittingSettings::default() });
    assert!(found.len() == 2 && found.iter().all(|split| split.tasks[1] == 3 && split.layer == 1), "{found:?}");
    assert_eq!(due(SplittingSettings { every: 2, ..SplittingSettings::default() }), []);
    assert_eq!(due(SplittingSettings { least_samples: 31, ..SplittingSettings::default() }), []);
}

#[test]
fn z_follows_its_formula_and_the_mean_forgets_after_its_memory() {
    let settings = SplittingSettings { variance: 0.25, decay: 0.5, ..SplittingSettings::default() };
    let mut flat = vec![0.0; Evidence::length(1, 2)];
    let mut evidence = Evidence::of(&mut flat, &settings, &[2], 2);
    for gap in [1.0, 3.0, 1.0, 2.0] {
        evidence.add(&[Some(vec![vec![gap, 0.0]]), Some(vec![vec![0.0, 0.0]])]);
        evidence.add(&[Some(vec![vec![99.0, 0.0]]), None]);
    }
    // The squares 1, 9, 1, 4 give the means 1, 5, 3, 3.5; and z = √4 (3.5 − 2 · 2 · ¼) / (2 · ¼ · √4).
    assert_eq!((evidence.distance([1, 0], 0), evidence.z(Candidate { tasks: [0, 1], layer: 0 })), (3.5, 5.0));
}
