//! Whole runs, on every engine.

use shared::series::Series;

use super::*;
use crate::engine::tests::{MakeEngine, assert_close, engines, fused, torch_engines};
use crate::env::{ActionSpace, Ending, Outcome, Start};
use crate::model::{Batch, Purpose, Rows, Wiring};
use crate::spec::tests::training_of;

/// A preset made small: a round is 450 steps of PPO, 60 of DQN or SAC, or one offline update.
fn spec(preset: &str, settings: &[&str]) -> Training {
    let small: &[&str] = match training_of(preset, &[]).algorithm.source() {
        Source::Rollouts => &[
            "envs=3",
            "ppo.rollout_steps=150",
            "ppo.minibatch=100",
            "ppo.epochs=2",
            "ppo.sequence=10",
            "eval.every=900",
        ],
        Source::Replay => {
            &["envs=3", "replay={capacity=200, warmup=50, collect_steps=20, updates=5, batch=16}", "eval.every=120"]
        }
        Source::Dataset => &["eval.every=2", "replay.batch=16"],
    };
    training_of(preset, &[small, &["eval.episodes=3"], settings].concat())
}

/// Every algorithm with most of its options, on each engine that can hold it.
fn each_kind_of_run(check: impl Fn(&Training, &MakeEngine)) {
    let dataset = tempfile::NamedTempFile::new().unwrap();
    let recorded = train(&spec("sac-pendulum", &["save.replay=true"]), Seeds::all(0), fused(), 5);
    std::fs::write(&dataset, &recorded.attachments.last().unwrap().1).unwrap();
    let dataset = format!("offline.dataset={}", dataset.path().display());
    let ppo = [
        "normalize.observations=true",
        "log_every=1000",
        "optimizer.schedule=cosine",
        "ppo.entropy_weight=0.01",
        "ppo.value_clip=0.2",
    ];
    let replay = ["replay.prioritized=true", "replay.n_step=3", "frames=2", "log_every=100"];
    for spec in [
        spec("ppo-cartpole", &ppo),
        spec("ppo-pendulum", &ppo),
        spec("ppo-pendulum", &["network.gru=5"]),
        spec("ppo-catch", &["network.gru=5"]),
        spec("dqn-cartpole", &["dqn.target_every=100", "optimizer.kind=rmsprop"]),
        spec("dqn-cartpole", &[&replay[..], &["dqn={double=true, dueling=true, target_every=100}"]].concat()),
        spec("dqn-catch", &replay),
        spec("sac-pendulum", &replay),
        spec("sac-pendulum", &["workers.count=2"]),
        spec("ppo-cartpole", &["workers.count=3"]),
        spec("ppo-mirror-shared", &["tasks.index=true", "frames=2", "normalize={observations=true, first=2}"]),
        spec("ppo-mirror-trunk", &["network.gru=5"]),
        spec("ppo-mirror-splitting-v1", &["splitting.least_samples=15", "envs=4"]),
        spec(
            "ppo-mirror-meta",
            &["splitting={least_samples=5, every=7}", "meta.test_from=1400", "envs=4", "network.gru=5"],
        ),
        spec("cql-pendulum", &[&dataset, "cql.cloning_steps=2", "frames=2"]),
        spec("bc-pendulum", &[&dataset]),
    ] {
        let engines = if spec.needs_torch().is_some() { torch_engines() } else { engines() };
        engines.iter().for_each(|make| check(&spec, make));
    }
}

fn saved(learner: &Learner) -> Vec<u8> {
    let mut bytes = Vec::new();
    learner.checkpoint(&mut bytes).unwrap();
    bytes
}

fn closed(mut learner: Learner) -> RunFiles {
    learner.finish().unwrap();
    learner.close().unwrap()
}

fn advanced<'a>(mut learner: Learner<'a>, rounds: usize) -> Learner<'a> {
    (0..rounds).for_each(|_| learner.advance().unwrap());
    learner
}

fn train(spec: &Training, seeds: Seeds, engine: Box<dyn Engine>, rounds: usize) -> RunFiles {
    closed(advanced(Learner::start(spec, seeds, engine).unwrap(), rounds))
}

fn curves(files: &RunFiles, prefix: &str) -> Vec<(String, Vec<(i64, f64)>)> {
    let wanted = files.series.iter().filter(|series| !series.timing && series.name.starts_with(prefix));
    wanted.map(|series: &Series| (series.name.clone(), series.points().collect())).collect()
}

#[test]
fn the_engines_start_alike_and_agree_within_rounding_on_the_first_updates() {
    each_kind_of_run(|spec, make| {
        if spec.needs_torch().is_some() {
            return;
        }
        let weights = |learner: &Learner| -> Vec<f32> {
            learner.workers[0]
                .context
                .model
                .groups()
                .flat_map(|group| learner.workers[0].context.model.weights(group))
                .collect()
        };
        // With a tiny epsilon, Adam would blow the rounding error of a gradient near zero up to a whole step.
        let mut spec = spec.clone();
        spec.optimizer.epsilon = 1e-4;
        let learners = [fused(), make()].map(|engine| Learner::start(&spec, Seeds::all(1), engine).unwrap());
        let first = weights(&learners[0]);
        assert_eq!(first, weights(&learners[1]));
        let rounds = if spec.algorithm.source() == Source::Dataset { 5 } else { 1 };
        let moved =
            |learner| weights(&advanced(learner, rounds)).iter().zip(&first).map(|(now, first)| now - first).collect();
        let [ours, theirs]: [Vec<f32>; 2] = learners.map(moved);
        assert!(ours.iter().any(|change| change.abs() > 3e-3));
        assert_close(&ours, &theirs, 1e-3);
    });
}

#[test]
fn a_run_resumed_after_every_round_is_the_run_never_stopped() {
    each_kind_of_run(|spec, make| {
        let mut learner = Learner::start(spec, Seeds::all(2), make()).unwrap();
        for _ in 0..6 {
            learner = Learner::resume(spec, Seeds::all(2), make(), &mut &saved(&advanced(learner, 1))[..]).unwrap();
        }
        let (resumed, straight) = (closed(learner), train(spec, Seeds::all(2), make(), 6));
        assert_eq!(curves(&resumed, ""), curves(&straight, ""));
        assert_eq!((resumed.fingerprints, resumed.attachments), (straight.fingerprints, straight.attachments));
    });
}

#[test]
fn every_group_that_is_not_a_target_learns() {
    each_kind_of_run(|spec, make| {
        let learner = Learner::start(spec, Seeds::all(7), make()).unwrap();
        let groups = learner.workers[0].context.model.learning_groups();
        let before: Vec<_> = groups.iter().map(|&group| learner.workers[0].context.model.weights(group)).collect();
        let model = &advanced(learner, 1).workers[0].context.model;
        assert!(groups.iter().zip(before).all(|(&group, before)| model.weights(group) != before));
    });
}

#[test]
fn a_damaged_checkpoint_is_refused() {
    let spec = spec("dqn-cartpole", &["network.hidden=[2]", "replay.collect_steps=2", "eval.every=0"]);
    let saved = saved(&advanced(Learner::start(&spec, Seeds::all(0), fused()).unwrap(), 1));
    let opens = |mut bytes: &[u8]| Learner::resume(&spec, Seeds::all(0), fused(), &mut bytes).is_ok();
    assert!(opens(&saved));
    for at in 0..saved.len() {
        let mut flipped = saved.clone();
        flipped[at] ^= 0x10;
        assert!(!opens(&flipped) && !opens(&saved[..at]));
    }
}

/// The first minibatch meets the policy that acted, so it must find the probabilities that it acted with.
#[test]
fn a_recurrent_minibatch_replays_the_memories_of_its_rollout() {
    for make in torch_engines() {
        let spec = spec(
            "ppo-cartpole",
            &["network.gru=6", "ppo.minibatch=450", "ppo.epochs=1", "optimizer.learning_rate=0.02"],
        );
        let files = train(&spec, Seeds::all(8), make(), 5);
        assert!(curves(&files, "train/kl")[0].1.iter().all(|(_, kl)| kl.abs() < 1e-7));
    }
}

#[test]
fn evaluation_does_not_change_training() {
    let with = train(&spec("ppo-pendulum", &["eval.every=450"]), Seeds::all(3), fused(), 4);
    let without = train(&spec("ppo-pendulum", &["eval.every=0"]), Seeds::all(3), fused(), 4);
    assert!(curves(&without, "eval/").is_empty() && curves(&with, EVAL_RETURN)[0].1.len() == 5);
    assert_eq!((curves(&with, "train/"), &with.fingerprints), (curves(&without, "train/"), &without.fingerprints));
}

#[test]
fn the_first_stage_to_differ_is_the_one_that_was_changed() {
    let base = train(&spec("ppo-cartpole", &["log_every=900"]), Seeds::all(4), fused(), 2);
    let stage = |settings: &[&str], seeds| {
        let changed = train(&spec("ppo-cartpole", &[&["log_every=900"], settings].concat()), seeds, fused(), 2);
        let mut rows = base.fingerprints.iter().zip(&changed.fingerprints);
        rows.find_map(|(a, b)| {
            Stage::ALL.into_iter().find(|&stage| a.hashes[stage as usize] != b.hashes[stage as usize])
        })
    };
    let same = Seeds::all(4);
    assert_eq!(stage(&[], Seeds { evaluation: 5, ..same }), None);
    assert_eq!(stage(&[], Seeds { agent: 5, ..same }), Some(Stage::InitialWeights));
    assert_eq!(stage(&[], Seeds { environment: 5, ..same }), Some(Stage::Observations));
    assert_eq!(stage(&["normalize.observations=true"], same), Some(Stage::Actions));
    assert_eq!(stage(&["ppo.epochs=3"], same), Some(Stage::Batches));
    assert_eq!(stage(&["gamma=0.5"], same), Some(Stage::Weights));
}

#[test]
fn a_saved_policy_scores_what_its_last_evaluation_did() {
    each_kind_of_run(|spec, make| {
        let files = train(spec, Seeds::all(5), make(), 5);
        let mut evaluator =
            Evaluator::new(spec, 5, 3 * spec.recipe().make(1).unwrap().spaces().tasks.trained().len()).unwrap();
        let scores = evaluator.play_saved(spec, make(), &files.attachments[0].1, 3, &mut |_| Ok(())).unwrap();
        let mean = shared::stats::mean(&Vec::from_iter(scores.iter().map(|score| score.total_reward)));
        let logged = files.series.iter().find(|series| series.name == EVAL_RETURN).unwrap();
        assert_eq!(logged.points().next_back().unwrap().1, mean);
    });
}

#[test]
fn workers_play_their_own_episodes_and_all_end_a_round_on_the_hubs_new_weights() {
    for (mode, updates) in [("workers.mode=synced", 10), ("workers.mode=shared", 30)] {
        let spec = spec("ppo-cartpole", &["workers.count=3", mode]);
        let learner = Learner::start(&spec, Seeds::all(9), fused()).unwrap();
        let actor = learner.context().model.find("actor").unwrap();
        let first = learner.context().model.weights(actor);
        let learner = advanced(learner, 1);
        let hub = learner.crew.as_ref().unwrap().hub.weights(actor);
        assert!(hub != first && learner.workers.iter().all(|worker| worker.context.model.weights(actor) == hub));
        let seen = |worker: usize| learner.workers[worker].context.collector.observations();
        assert!(seen(0) != seen(1) && seen(1) != seen(2));
        assert_eq!((learner.steps(), learner.updates), (1350, updates));
    }
}

/// An episode opens in state 0, which pays nothing, then stays in state 1, which pays 1, until it ends at step 4.
struct Annuity {
    age: u32,
    ending: Ending,
    actions: ActionSpace,
}

impl Environments for Annuity {
    fn spaces(&self) -> Spaces {
        Spaces::vector(1, self.actions.clone())
    }

    fn reset(&mut self, _: usize, _: Start, observation: &mut [f32]) -> Result<()> {
        (self.age, observation[0]) = (0, 0.0);
        Ok(())
    }

    fn step(&mut self, _: &[f32], observations: &mut [f32], outcomes: &mut [Outcome]) -> Result<()> {
        self.age += 1;
        observations[0] = 1.0;
        outcomes[0] = Outcome {
            reward: (self.age > 1).into(),
            ending: if self.age == 4 { self.ending } else { Ending::Continues },
            ..Outcome::default()
        };
        Ok(())
    }

    fn save(&self) -> Result<Vec<u8>> {
        unreachable!("the test takes no checkpoint")
    }

    fn restore(&mut self, _: &[u8]) -> Result<()> {
        unreachable!("the test takes no checkpoint")
    }
}

#[test]
fn values_bootstrap_through_a_time_limit_from_the_final_state() {
    // Cut by a limit, state 1 is worth 1 / (1 - 0.8). From the state after the reset it would come out near 3.8.
    // Terminated, it is worth the mean of the returns 2.44, 1.8 and 1.
    for (ending, value) in [(Ending::Truncated, 5.0), (Ending::Terminated, 1.747)] {
        let spec = spec(
            "ppo-cartpole",
            &["envs=1", "gamma=0.8", "ppo.gae_lambda=1", "normalize.rewards=false", "eval.every=0"],
        );
        let learner = Learner::assemble(&spec, Seeds::all(6), fused(), &|_| {
            Ok(Box::new(Annuity { age: 0, ending, actions: ActionSpace::Discrete(2) }))
        })
        .unwrap();
        let model = &mut advanced(learner, 200).workers[0].context.model;
        let critic = Wiring::side_by_side(&[model.find("critic").unwrap()]);
        let pass = model.forward(&critic, &Batch::new(Rows::Host(&[1.0]), 1), Purpose::Acting);
        assert_close(model.head(&pass, 0), &[value], 0.03);
    }
}

#[test]
fn action_values_bootstrap_through_a_time_limit_and_stop_at_the_tasks_end() {
    // Cut by a limit, state 1 is worth 5. Terminated, a third of its steps are the last: v = 1 + 0.8 · ⅔ v.
    let dqn = ("dqn-cartpole", "dqn.target_every=20", "q", ActionSpace::Discrete(2));
    let sac =
        ("sac-pendulum", "sac={temperature=1e-9, target_share=0.1}", "q1", ActionSpace::Continuous(vec![(0.0, 1.0)]));
    for (preset, target, critic, actions) in [dqn, sac] {
        // Huber's loss finds the mean only of errors within 1, so the rewards are scaled down.
        for (ending, value) in [(Ending::Truncated, 0.5), (Ending::Terminated, 0.2143)] {
            let rate = "optimizer={schedule='linear', schedule_steps=8000}";
            let settings =
                ["envs=1", "gamma=0.8", "network.hidden=[16]", "replay={batch=256, reward_scale=0.1, updates=1}"];
            let spec = spec(
                preset,
                &[
                    &settings[..],
                    &[
                        "replay.collect_steps=1",
                        // Random steps cover the actions, which a learnt policy would not.
                        "replay.warmup=4000",
                        "eval.every=0",
                        target,
                        rate,
                        "optimizer.learning_rate=3e-3",
                    ],
                ]
                .concat(),
            );
            let annuity: Maker = &|_| Ok(Box::new(Annuity { age: 0, ending, actions: actions.clone() }));
            let model = &mut advanced(Learner::assemble(&spec, Seeds::all(6), fused(), annuity).unwrap(), 8000).workers
                [0]
            .context
            .model;
            let wiring = Wiring::side_by_side(&[model.find(critic).unwrap()]);
            let appended: &[f32] = if critic == "q1" { &[0.0] } else { &[] };
            let pass =
                model.forward(&wiring, &Batch { appended, ..Batch::new(Rows::Host(&[1.0]), 1) }, Purpose::Acting);
            assert_close(&model.head(&pass, 0)[..1], &[value], 0.04);
        }
    }
}
