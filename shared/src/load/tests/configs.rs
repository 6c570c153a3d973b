use prost::Message;
use serde_json::json;

use super::*;
use crate::run::Seeds;
use crate::tfevents::proto::{Hparam, Hparams, Metadata, SessionStart};

const TABLE: &str = "step,y\n10,1\n";

fn beside(name: &str, content: impl Into<Vec<u8>>) -> Run {
    only_run(&[file("progress.csv", TABLE), file(name, content)])
}

fn logged(value: Value) -> Run {
    let mut writer = tfevents::Writer::new(START);
    writer.summary(0, START, vec![value, Value::scalar("y", 1.0)]);
    only_run(&[file("a.tfevents", writer.finish())])
}

#[test]
fn every_kind_of_config_gives_the_same_settings() {
    let hparam = |number| Hparam { number: Some(number), ..Hparam::default() };
    let values = [("seed".into(), hparam(3.0)), ("ppo.gamma".into(), hparam(0.99))].into();
    let hparams = Hparams { session_start: Some(SessionStart { values, ..SessionStart::default() }) }.encode_to_vec();
    let metadata = Some(Metadata::of("hparams", &hparams));
    let zoo = "!!python/object/apply:collections.OrderedDict\n- - - seed\n    - 3\n  - - ppo\n    - gamma: 0.99\n";
    let wandb = "wandb_version: 1\nseed:\n  desc: null\n  value: 3\nppo:\n  value: {gamma: 0.99}\n";
    let cleanrl = "|param|value|\n|-|-|\n|seed|3|\n|ppo.gamma|0.99|";
    let gin = "#### Parameters for ppo:\n\n    seed = 3\n    ppo.gamma = \\\n        0.99\n";
    for (run, source) in [
        (beside("params.json", "\u{feff}{\"ppo\": {\"gamma\": 0.99}, \"seed\": 3}"), "params.json"),
        (beside(".hydra/config.yaml", "seed: 3 # a comment\r\nppo:\r\n  <<: {gamma: 0.99}\r\n"), "config.yaml"),
        (beside("args.yml", zoo), "args.yml"),
        (beside("config.yaml", wandb), "config.yaml"),
        (beside("run.toml", "seed = 3\n[ppo]\ngamma = 0.99\n"), "run.toml"),
        (beside("a.gin", "import x\nseed = 3  # a comment\nppo:\n  gamma = 0.99\n"), "a.gin"),
        (logged(Value::text("hyperparameters/text_summary", cleanrl)), "the text summary `hyperparameters`"),
        (logged(Value::text("gin/operative_config", gin)), "the text summary `gin/operative_config`"),
        (logged(Value { tag: "_hparams_/session_start_info".into(), metadata, ..Value::default() }), "hparams"),
    ] {
        assert_eq!(json!(run.config), json!({"ppo.gamma": 0.99, "seed": 3}), "{source}");
        assert_eq!((seed(&run), run.seed_source.as_deref()), (Some(3), Some(source)));
    }
}

#[test]
fn what_differs_between_equal_runs_is_no_setting() {
    let spinning_up = r#"{"env_fn": "<function <lambda> at 0x7f1cc1fd5c10>", "logger_kwargs": {"output_dir": "/a"},
        "logger": {"<EpochLogger object at 0x7f1d297deaf0>": {"first_row": true}}}"#;
    assert_eq!(json!(beside("config.json", spinning_up).config), json!({"env_fn": "<function <lambda>>"}));
    for name in ["wandb-metadata.json", "results.json", "basic-variant-state-2024.json", "pyproject.toml"] {
        assert!(beside(name, if name.ends_with("json") { r#"{"a": 1}"# } else { "a = 1" }).config.is_empty());
    }
}

#[test]
fn a_model_gives_its_plain_settings_and_its_platform() {
    let run = beside("models/final.zip", model("7", 0.0));
    let want = json!({"seed": 7, "gamma": 0.99, "n_envs": 2, "total_timesteps": 2000, "target_kl": "Infinity",
        "policy_class": "sb3.policies", "clip_range.value_schedule": "Constant(0.2)"});
    assert_eq!(json!(run.config), want);
    assert_eq!(json!(run.platform), json!({"os": "Linux-6.1-x86_64", "pytorch": "2.4.0"}));
    assert_eq!((run.code["stable-baselines3"].as_str(), run.consecutive_seeds), ("2.3.0", Some(2)));
}

#[test]
fn an_unseeded_model_outranks_its_folders_name() {
    let run = only_run(&[file("seed_0/progress.csv", TABLE), file("seed_0/model.zip", model("null", 0.0))]);
    assert_eq!((run.seeding, run.seed_source.as_deref()), (Seeding::Unseeded, Some("model.zip")));
}

#[test]
fn a_model_saved_elsewhere_is_tied_to_its_launch_by_its_start_or_its_name() {
    let seeds = |second_launch: f64| {
        let files = [
            file("tb/PPO_1/a.tfevents", event_file(0.01, &["y"], 1..3)),
            file("tb/PPO_2/a.tfevents", event_file(second_launch + 0.01, &["y"], 1..3)),
            file("models/x.zip", model("8", second_launch)),
            file("models/y.zip", model("5", 0.0)),
        ];
        runs(&files).iter().map(seed).collect::<Vec<_>>()
    };
    assert_eq!((seeds(60.0), seeds(0.002)), (vec![Some(5), Some(8)], vec![None, None]));
    let named =
        runs(&[file("a/progress.csv", TABLE), file("b/progress.csv", TABLE), file("b_final.zip", model("4", 0.0))]);
    assert_eq!(named.iter().map(seed).collect::<Vec<_>>(), [None, Some(4)]);
}

#[test]
fn seeds_are_read_from_names_but_counters_are_not() {
    let of = |folder: &str, options: &Options| {
        seed(&runs_with(&[file(&format!("{folder}/progress.csv"), TABLE)], options)[0])
    };
    for folder in ["seed_3", "Seed3", "x/ppo_s3", "Ant-v4__ppo__3__1700000000", "PPO_a1b2_0_seed=3_2024", "ppo/3"] {
        assert_eq!(of(folder, &Options::default()), Some(3), "{folder}");
    }
    for folder in ["PPO_2", "version_3", "steps3", "20240131", "seeds_10"] {
        assert_eq!(of(folder, &Options::default()), None, "{folder}");
    }
    let options = Options { seed_from: Some(r"try(\d+)".parse().unwrap()), ..Options::default() };
    assert_eq!(of("seed_3_try12", &options), Some(12));
}

#[test]
fn a_shared_config_describes_every_run_but_seeds_none() {
    let config = file("config.yaml", "seed: 0\ngamma: 0.9\n");
    let runs = runs(&[config, file("seed_1/progress.csv", TABLE), file("other/progress.csv", TABLE)]);
    assert_eq!(runs.iter().map(seed).collect::<Vec<_>>(), [None, Some(1)]);
    assert!(runs.iter().all(|run| run.config["gamma"] == 0.9));
}

#[test]
fn streams_may_have_seeds_of_their_own() {
    let maze = beside("hydra_config.yaml", "seeding:\n  env_base_seed: 1\n  agent_base_seed: 2\n");
    assert_eq!(maze.seeding, Seeding::Seeded(Seeds { run: 2, agent: 2, environment: 1, evaluation: 2 }));
    assert_eq!(seed(&beside("config.json", r#"{"SEED": 18446744073709551615}"#)), Some(u64::MAX));
    assert_eq!(beside("config.json", r#"{"seed": -1}"#).seeding, Seeding::Unseeded);
}

#[test]
fn a_config_that_cannot_be_read_is_named_and_the_log_still_loads() {
    let aliases: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (name, text, cause) in [
        ("config.json", "{\"a\": }".to_owned(), "line 1"),
        ("config.toml", "a = 1\nb = \n".to_owned(), "line 2"),
        ("config.yaml", format!("a0: &a0 x\n{aliases}"), "aliases repeat too much"),
        ("config.yaml", "a: 1\nb: [2\n".to_owned(), "line 3"),
        ("config.yaml", "seed:3\ngamma:0.9\n".to_owned(), "write each setting as `key: value`"),
        ("config.yaml", "- ".repeat(100_000), "nested over"),
    ] {
        let loaded = load(&[file("progress.csv", TABLE), file(name, text)], &Options::default());
        assert_eq!(loaded.runs.len(), 1);
        assert!(loaded.skipped[0].message.contains(cause), "{:?}", loaded.skipped);
    }
}
