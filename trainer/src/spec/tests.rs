use super::document::flatten;
use super::*;

const SMALLEST: &str = "algorithm = \"ppo\"\nenv = \"CartPole-v1\"\nsteps = 1000\n";

fn parse(text: &str, settings: &[&str]) -> Result<Spec> {
    let overrides: Vec<Override> = settings.iter().map(|setting| setting.parse().unwrap()).collect();
    Spec::parse("test", &Document::toml("my.toml", text), Path::new(""), &overrides)
}

fn training(settings: &[&str]) -> Training {
    let Work::Training(training) = parse(SMALLEST, settings).unwrap().work else { unreachable!("it has no command") };
    *training
}

pub fn training_of(preset: &str, settings: &[&str]) -> Training {
    let Work::Training(training) = preset_with(preset, settings).work else { unreachable!("presets train") };
    *training
}

fn preset_with(name: &str, settings: &[&str]) -> Spec {
    let overrides: Vec<Override> = settings.iter().map(|setting| setting.parse().unwrap()).collect();
    Spec::load(name, Path::new(""), &overrides).unwrap()
}

#[track_caller]
fn assert_refused(text: &str, settings: &[&str], message: &str) {
    let error = format!("{:#}", parse(text, settings).unwrap_err());
    assert!(error.contains(message), "{error}");
}

#[test]
fn a_fault_is_told_with_its_place_and_the_nearest_valid_name() {
    for (addition, message) in [
        ("[ppo]\nclip = 0.1\nepohcs = 3", "my.toml:6: `ppo.epohcs`: unknown key; did you mean `epochs`?"),
        ("learning_rate = 0.1", "my.toml:4: `learning_rate`: unknown key; did you mean `optimizer.learning_rate`?"),
        ("[ppo]\nn_steps = 8", "did you mean `ppo.rollout_steps`?"),
        ("sedes = [1]", "did you mean `seeds`?"),
        (
            "[network]\nactivation = \"ReLU\"",
            "my.toml:5: `network.activation`: `ReLU` is not one of tanh, relu; did you mean `relu`?",
        ),
        ("\ngamma = 1.5", "my.toml:5: `gamma`: 1.5 is out of range; use 0 to 1"),
        ("gamma = nan", "`gamma`: NaN is out of range"),
        ("envs = -1", "expected a whole number from 0"),
        ("envs = 2.5", "my.toml:4: `envs`"),
        ("[ppo]\nrollout_steps = 8", "`ppo.minibatch`: 64 is more than a rollout's 8 rows"),
        ("optimizer.schedule = \"exponential\"", "never reaches 0"),
        ("seeds = 10", "could be a seed or a count"),
        ("seeds = [1, 1]", "seed 1 is listed twice"),
        ("seeds = \"0..1000000000000\"", "at most 100000 seeds"),
        ("seeds = [1, 2]\nseeding = { agent = 0, environment = 0 }", "every seed is the same run"),
        ("steps = 5", "duplicate key"),
        ("[replay]\nbatch = 8", "my.toml:5: `replay.batch`: it has no effect on ppo"),
        ("tasks.architecture = \"trunk\"", "CartPole-v1 is one task"),
        ("normalize.first = 2", "no effect without normalize.observations"),
        ("meta.test_from = 5", "`meta`: it needs tasks.architecture"),
        ("network.gru = 8\nppo.sequence = 5", "my.toml:5: `ppo.sequence`: 5 must divide"),
    ] {
        assert_refused(&format!("{SMALLEST}{addition}"), &[], message);
    }
    assert_refused(
        SMALLEST,
        &["env=cartpole"],
        "setting env=\"cartpole\": `env`: there is no `cartpole`; did you mean `CartPole-v1`?",
    );
    assert_refused(SMALLEST, &["optimiser.epsilon=1"], "did you mean `optimizer`?");
    assert_refused("env = \"CartPole-v1\"\nsteps = 1", &[], "my.toml: `algorithm` is missing");
}

#[test]
fn values_are_read_as_people_type_them() {
    let spec = training(&["steps=2e5", "gamma = .5", "network.hidden=[8, 3]", "env=Acrobot-v1", "ppo.clip=1"]);
    assert_eq!((spec.steps, spec.gamma, &spec.network.hidden[..], spec.ppo.clip), (200_000, 0.5, &[8, 3][..], 1.0));
    assert_eq!(parse(&format!("{SMALLEST}seed = 9"), &["seeds=7,0..2,4..=5"]).unwrap().seeds, [7, 0, 1, 4, 5]);
}

#[test]
fn schedules_run_from_the_first_rate_to_the_last_and_stay_there() {
    for (schedule, at_a_quarter) in [("linear", 0.1225), ("cosine", 0.138_033), ("exponential", 0.08)] {
        let schedule = format!("optimizer.schedule={schedule}");
        let spec = training(&[&schedule, "optimizer.learning_rate=0.16", "optimizer.final_learning_rate=0.01"]);
        for (step, rate) in [(0, 0.16), (250, at_a_quarter), (1000, 0.01), (5000, 0.01)] {
            assert!((spec.learning_rate_at(step) - rate).abs() < 1e-6, "{schedule} at {step}");
        }
    }
    assert_eq!(training(&[]).learning_rate_at(900), 3e-4);
}

#[test]
fn a_presets_resolved_and_commented_forms_are_the_preset() {
    for preset in presets::ALL {
        let spec = Spec::load(preset.name, Path::new(""), &[]).unwrap();
        assert_eq!(parse(&spec.to_toml(), &[]).unwrap().changes_since(&spec), [], "{}", preset.name);
        let ungated = Spec { gates: Vec::new(), ..spec.clone() };
        assert_eq!(parse(&commented(&spec), &[]).unwrap().changes_since(&ungated), [], "{}", preset.name);
    }
}

#[test]
fn a_presets_gates_hold_for_its_own_settings_and_within_the_budget() {
    let steps = |settings: &[&str]| {
        Vec::from_iter(preset_with("sac-halfcheetah", settings).gates.iter().filter_map(Gate::last_step))
    };
    assert_eq!(steps(&["seeds=0..3", "engine=torch", "save.replay=true"]), [200_000, 1_000_000, 3_000_000]);
    assert_eq!(steps(&["steps=1e6"]), [200_000, 1_000_000]);
    assert!(steps(&["gamma=0.5"]).is_empty() && steps(&["env=Hopper-v5"]).is_empty());
    assert_eq!(steps(&["gamma=0.5", "steps=1", "gates=[{series='eval/return', at=7, min=0}]"]), [7]);
}

#[test]
fn keyword_arguments_keep_their_types_and_choose_gymnasium() {
    let settings = training(&["gymnasium.kwargs={g=10.0, n=3}"]).gymnasium.unwrap();
    assert_eq!(serde_json::to_string(&settings.kwargs).unwrap(), r#"{"g":10.0,"n":3}"#);
    assert!(training(&[]).gymnasium.is_none() && training(&["env=mine:Env-v0"]).gymnasium.is_some());
}

#[test]
fn every_key_is_explained_in_starting_specs_and_in_the_manual() {
    let optional = ["seeds=[1]", "optimizer.schedule_steps=1", "seeding={agent=1,environment=1,evaluation=1}"];
    let tasks =
        preset_with("ppo-pendulum", &["gymnasium={channels='last', kwargs.k=1, tasks.k={k=1}, held_out.k={k=1}}"]);
    let specs = presets::ALL.iter().map(|preset| preset_with(preset.name, &optional)).chain([tasks]);
    let tables = specs.map(|spec| spec.to_table());
    let real: std::collections::BTreeSet<String> = tables.flat_map(|table| flatten(&table).into_keys()).collect();
    let mut real: Vec<&str> = real.iter().map(|key| key.trim_end_matches(".k")).collect();
    real.dedup();
    let mut explained: Vec<&str> = keys::names().collect();
    explained.sort_unstable();
    assert_eq!(real, explained);
    let manual = include_str!("../../../docs/specs.md");
    assert!(explained.iter().all(|key| manual.contains(&format!("| `{key}` |"))));
}

#[test]
fn a_command_gets_spaced_seeds_and_the_specs_values_and_keeps_other_braces() {
    let text = r#"command = ["t", "{seed}", "-a={agent_seed},{env_seed}", "{out}/tb", "{opt.lr}", '{"n": {steps}}', "{{seed}}"]
        steps = 1e3
        opt.lr = 0.5
        seeding.agent = 7"#;
    let spec = parse(text, &[]).unwrap();
    let Work::Command(command) = &spec.work else { unreachable!("it has a command") };
    let words = command.words(&Launch { seeds: spec.streams(2), out: Path::new("a {seed}"), turn: 0 });
    assert_eq!(words, ["t", "2000", "-a=7000,2000", "a {seed}/tb", "0.5", r#"{"n": 1000}"#, "{seed}"]);
    assert_refused(r#"command = ["t", "{out}", "{sed}"]"#, &[], "{sed} has no value in the spec; did you mean `seed`?");
    assert_refused(r#"command = ["t", "{out}"]"#, &["gamma=0.5"], "the command takes no {gamma}");
    assert_refused(r#"command = ["t"]"#, &[], "it has no {out}");
    assert_refused(r#"command = ["t", "{out}"]"#, &["seed=5000000"], "over 2^32");
}

#[test]
fn importance_exponent_reaches_one_at_the_end_of_the_budget() {
    for steps in [20_000, 1_000_000] {
        let replay = training(&["algorithm=dqn", "replay.prioritized=true", &format!("steps={steps}")]).replay;
        assert!((replay.importance_at(steps / 2) - 0.7).abs() < 1e-12);
        assert_eq!(replay.importance_at(steps), 1.0);
    }
    assert_eq!(training_of("dqn-acrobot", &["steps=7000"]).replay.importance_steps, 50_000);
    let mut longer = parse(SMALLEST, &["algorithm=dqn", "replay.prioritized=true", "steps=9000"]).unwrap();
    let shorter = parse(SMALLEST, &["algorithm=dqn", "replay.prioritized=true", "steps=3000"]).unwrap();
    longer.inherit_importance_steps(&shorter);
    assert_eq!(longer.changes_since(&shorter), [("steps".into(), "3000".into(), "9000".into())]);
}

#[test]
fn pong_rmsprop_step_is_close_to_keras_and_never_larger() {
    let epsilon = training_of("dqn-pong", &[]).optimizer.epsilon;
    for mean_square in [0.0f64, 1e-6, 1e-4, 1e-2, 1.0, 100.0] {
        let step_ratio = (mean_square + 0.01).sqrt() / (mean_square.sqrt() + epsilon);
        assert!((0.707..1.000_001).contains(&step_ratio), "{step_ratio} at {mean_square}");
    }
}
