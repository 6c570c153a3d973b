//! Layouts and records of particular tools that are easy to misread.

use base64::Engine;
use prost::Message;

use super::*;
use crate::compare::usual_metric;
use crate::load::timing::is_timing;
use crate::tfevents::proto::{self, Envelope, SessionLog, Tensor};
use crate::tfevents::record;

/// An event file begun `delay` seconds after [`START`], with these tags, steps and values.
fn write_scalars(delay: f64, scalars: impl IntoIterator<Item = (&'static str, i64, f32)>) -> Vec<u8> {
    let mut writer = tfevents::Writer::new(START + delay);
    for (tag, step, value) in scalars {
        writer.summary(step, START + delay, vec![Value::scalar(tag, value)]);
    }
    writer.finish()
}

#[test]
fn values_that_share_a_step_are_all_kept() {
    let run = only_run(&[file("a.tfevents", write_scalars(0.0, [("r", 1, 5.0), ("r", 1, 6.0), ("r", 2, 7.0)]))]);
    assert_eq!((points(&run, "r"), run.findings), (vec![(1, 5.0), (1, 6.0), (2, 7.0)], vec![]));
}

#[test]
fn only_a_series_that_is_doubled_throughout_loses_its_copies() {
    let count_points = |last_value: f32| {
        let scalars = [(0, 1.0), (1, 2.0), (1, 2.0), (2, 3.0), (2, 3.0), (3, 4.0), (3, last_value)];
        points(
            &only_run(&[file("a.tfevents", write_scalars(0.0, scalars.map(|(step, value)| ("r", step, value))))]),
            "r",
        )
        .len()
    };
    assert_eq!([count_points(4.0), count_points(9.0)], [4, 7]);
}

#[test]
fn purge_step_discards_later_points_of_every_tag() {
    let first = event_file(0.0, &["loss", "r"], tens(10, 150));
    let mut second = tfevents::Writer::new(START + 500.0).finish();
    let session_log = Some(SessionLog { status: proto::SESSION_START });
    record::append(&mut second, &Envelope { wall_time: START + 500.0, step: 100, session_log }.encode_to_vec());
    second.extend(event_file(500.0, &["loss"], [120, 130]));
    let in_one = only_run(&[file("a.tfevents", [&first[..], &second].concat())]);
    for run in [in_one, only_run(&[file("a.tfevents", first), file("b.tfevents", second)])] {
        assert_eq!(run.series("r").unwrap().steps, Vec::from_iter(tens(10, 90)));
        assert_eq!(run.series("loss").unwrap().steps, Vec::from_iter(tens(10, 90).chain([120, 130])));
        assert_finds(&run, Code::Restarted, "step 100");
    }
}

#[test]
fn hparams_file_beside_the_log_is_not_a_run() {
    let mut writer = tfevents::Writer::new(START + 900.0);
    writer.summary(
        0,
        START + 900.0,
        vec![Value::hparams(&[("gamma".into(), 0.9.into())].into()), Value::scalar("r", 7.0)],
    );
    let run =
        only_run(&[file("a.tfevents", event_file(0.0, &["r"], tens(0, 50))), file("b.tfevents", writer.finish())]);
    assert_eq!((points(&run, "r").len(), points(&run, "hparams/r")), (6, vec![(0, 7.0)]));
    assert_eq!((run.config["gamma"].as_f64(), run.findings), (Some(0.9), vec![]));
}

#[test]
fn add_scalars_key_may_hold_a_slash() {
    let write_file = |directory: &str, tag| file(&format!("{directory}/a.tfevents"), event_file(0.0, &[tag], 0..3));
    let files =
        [write_file("run", "y"), write_file("run/loss_actor/train", "loss"), write_file("run/cost/a/b", "cost")];
    assert_eq!(series_names(&only_run(&files)), ["cost/a/b", "loss/actor/train", "y"]);
}

#[test]
fn scalars_of_every_numeric_type_are_read() {
    let packed = |dtype, content: &[u8]| Tensor { dtype, content: content.into(), ..Tensor::default() };
    for (tensor, expected) in [
        (packed(proto::DT_HALF, &[0x00, 0xc1]), -2.5),
        (Tensor { dtype: proto::DT_HALF, halves: vec![1], ..Tensor::default() }, 1.0 / 16_777_216.0),
        (packed(proto::DT_HALF, &[0x00, 0x7c]), f64::INFINITY),
        (packed(proto::DT_BFLOAT16, &[0xc0, 0x3f]), 1.5),
        (Tensor { dtype: proto::DT_BOOL, bools: vec![true], ..Tensor::default() }, 1.0),
        (packed(proto::DT_INT8, &[0xfe]), -2.0),
        (packed(proto::DT_UINT8, &[0xfe]), 254.0),
        (Tensor { dtype: proto::DT_INT16, ints: vec![-300], ..Tensor::default() }, -300.0),
        (packed(proto::DT_UINT16, &[0xff, 0xff]), 65_535.0),
        (packed(proto::DT_UINT32, &[0xff; 4]), 4_294_967_295.0),
        (Tensor { dtype: proto::DT_UINT64, unsigned_longs: vec![9], ..Tensor::default() }, 9.0),
    ] {
        let mut writer = tfevents::Writer::new(START);
        writer.summary(1, START, vec![Value { tag: "x".into(), tensor: Some(tensor), ..Value::default() }]);
        assert_eq!(points(&only_run(&[file("a.tfevents", writer.finish())]), "x"), [(1, expected)]);
    }
}

fn encode_array(dtype: &str, shape: &str, data: impl IntoIterator<Item = [u8; 8]>) -> Vec<u8> {
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}, }}\n");
    let prefix = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    prefix.into_iter().chain(data.into_iter().flatten()).collect()
}

#[test]
fn evaluations_npz_gives_the_mean_of_each_evaluation() {
    let write_file = |shape: &str| {
        let steps = encode_array("<i8", "(2,)", [100, 200].map(i64::to_le_bytes));
        let results = encode_array("<f8", shape, [1.0, 3.0, 10.0, 20.0].map(f64::to_le_bytes));
        [file("evaluations.npz", zip_of([("timesteps.npy", &steps[..]), ("results.npy", &results[..])]))]
    };
    assert_eq!(points(&only_run(&write_file("(2, 2)")), "eval/mean_reward"), [(100, 2.0), (200, 15.0)]);
    for shape in ["(4, 1)", "(2, 3)", "(2, 0)", "(2, 18446744073709551615)", "()"] {
        assert!(refusal(&write_file(shape)).contains("has no array `results.npy`"), "{shape}");
    }
}

#[test]
fn label_columns_divide_a_table_and_flags_do_not() {
    let load_table = |header: &str, format_row: fn(usize, usize) -> String| {
        let rows: String = (0..12).map(|row| format_row(row / 6, row % 6) + "\n").collect();
        runs(&[file("all.csv", format!("{header}\n{rows}"))])
    };
    let by_task = load_table("step,env,seed,y", |block, row| format!("{row},{},3,{row}", ["reach", "walk"][block]));
    assert_eq!((names(&by_task), by_task[1].task.as_deref()), (vec!["reach/seed_3", "walk/seed_3"], Some("walk")));
    let by_setting = load_table("step,lr,y", |block, row| format!("{row},0.{},{row}", block + 1));
    assert_eq!((names(&by_setting), series_names(&by_setting[0])), (vec!["lr=0.1", "lr=0.2"], vec!["y"]));
    let interleaved =
        load_table("step,kind,y", |block, row| format!("{},{},1", 3 * block + row / 2, ["a", "b"][row % 2]));
    assert_eq!(names(&interleaved), ["a", "b"]);
    let flagged = load_table("episode,done,phase,y", |block, row| format!("{block},{},p{block},{row}", row == 5));
    let by_episode =
        load_table("step,eval_episode,y", |block, row| format!("{},{},{row}", 3 * block + row / 2, row % 2));
    assert_eq!([names(&flagged), names(&by_episode)], [["all"]; 2]);
}

#[test]
fn relaunch_within_a_divided_table_is_another_run() {
    let rows: String = (0..12).map(|row| format!("{},{},{}\n", row % 6 / 3, row % 3, row / 6)).collect();
    let runs = runs(&[file("all.csv", format!("seed,step,return\n{rows}"))]);
    assert_eq!(names(&runs), ["seed_0#1", "seed_0#2", "seed_1#1", "seed_1#2"]);
}

#[test]
fn step_cut_in_the_last_cell_replaces_no_points() {
    let run = only_run(&[file("log.csv", "y,step\n1,1000\n2,2000\n3,30")]);
    assert_eq!(points(&run, "y"), [(1000, 1.0), (2000, 2.0)]);
    assert_finds(&run, Code::Damaged, "line 4");
}

#[test]
fn lightning_validation_counter_is_no_restart() {
    let table = "epoch,step,train,val\n0,49,6,\n0,99,5,\n,0,,9\n,1,,8\n1,149,4,\n1,199,3,\n,2,,7\n,3,,6\n";
    let run = only_run(&[file("version_0/metrics.csv", table)]);
    assert_eq!(run.series("train").unwrap().steps, [49, 99, 149, 199]);
    assert_eq!(run.series("val").unwrap().steps, [0, 1, 2, 3]);
}

#[test]
fn zoo_run_holds_its_nested_events_and_its_continuation() {
    let run = only_run(&[
        file("ppo/CartPole-v1_1/0.monitor.csv", monitor(0.0, "1,10,1\n2,10,2\n3,10,3\n")),
        file("ppo/CartPole-v1_1/CartPole-v1/args.yml", "seed: 4\ntrained_agent: ''\n"),
        file("ppo/CartPole-v1_1/CartPole-v1/PPO_1/a.tfevents", event_file(0.0, &["y"], [10, 20])),
        file("ppo/CartPole-v1_2/0.monitor.csv", monitor(900.0, "7,10,1\n8,10,2\n")),
        file("ppo/CartPole-v1_2/CartPole-v1/args.yml", "seed: 4\ntrained_agent: x/CartPole-v1_1/rl_20_steps.zip\n"),
    ]);
    assert_eq!((points(&run, "r"), points(&run, "y").len()), (vec![(10, 1.0), (20, 2.0), (30, 7.0), (40, 8.0)], 2));
}

#[test]
fn policy_index_is_no_seed_and_wrapper_is_no_task() {
    let config = "task:\n  name: Walk\ntask_name: ${task.name}\ntrain:\n  env_name: rlgpu\n";
    let run = only_run(&[
        file("trial/.summary/0/a.tfevents", event_file(0.0, &["y"], 0..3)),
        file("trial/config.yaml", config),
    ]);
    assert_eq!((run.name.as_str(), seed(&run), run.task.as_deref()), ("trial", None, Some("Walk")));
}

#[test]
fn hydra_multirun_file_is_no_config() {
    let run = only_run(&[file("0/progress.csv", "step,y\n1,1\n"), file("multirun.yaml", "hydra:\n  sweep: 10-00\n")]);
    assert!(run.config.is_empty());
}

#[test]
fn learning_rate_function_is_described_without_its_path() {
    let load_rate = |path: &str, rate: f64| {
        let encode_text = |text: &str| [&[0x8c, text.len() as u8], text.as_bytes()].concat();
        let texts = ["cloudpickle", path, "linear.<locals>.rate"].map(encode_text).concat();
        let pickle = [b"\x80\x05", &texts[..], b"KGG", &rate.to_be_bytes(), b"."].concat();
        let serialized = base64::engine::general_purpose::STANDARD.encode(pickle);
        let data =
            format!(r#"{{"learning_rate": {{":type:": "<class 'function'>", ":serialized:": "{serialized}"}}}}"#);
        let model = zip_of([("data", data.as_bytes()), ("policy.pth", b"weights")]);
        only_run(&[file("progress.csv", "step,y\n1,1\n"), file("model.zip", model)]).config["learning_rate"].clone()
    };
    assert_eq!(load_rate("/a/train.py", 3e-4), "linear.<locals>.rate [0.0003]");
    assert_eq!(load_rate("/copy/train.py", 1e-3), "linear.<locals>.rate [0.001]");
}

#[test]
fn timing_series_are_recognised_by_rule() {
    let timing = "Perf/collection_time|env_runners/sampled/throughput_since_last_reduce|performance/step_fps|perf/_fps|\
                  stats/master_process_memory_mb|usage/nvsmi/compute_avg/gpu0|fps/policy|data/timing_s/gen|perf/throughput|\
                  perf/time_per_step|my_tool/rolloutTime|train/samples_per_second|x/gpu_utilization|train_runtime";
    let results = "time_to_goal|perf/time_to_goal|episode_duration|eval/survival_time|time_steps|replay/memory_size|\
                   reward_per_second|env/network_throughput|policy/temp|time/iterations|timing_task/return";
    assert_eq!(timing.split('|').find(|name| !is_timing(name)), None);
    assert_eq!(results.split('|').find(|name| is_timing(name)), None);

    let scalars =
        [("rewards/step", 900, 5.0), ("rewards/time", 2, 5.0), ("lap/step", 900, 1.0), ("lap/time", 900, 7.0)];
    let run = only_run(&[file("a.tfevents", write_scalars(0.0, scalars))]);
    assert_eq!(
        Vec::from_iter(run.series.iter().filter(|series| series.timing).map(|series| &series.name)),
        ["rewards/time"]
    );
}

#[test]
fn each_tools_return_is_a_known_metric() {
    for (expected, other) in [
        ("rewards/step", "rewards/iter"),
        ("Environment/Cumulative Reward", "Policy/Extrinsic Reward"),
        ("test_return_mean", "return_mean"),
        ("data/critic/score/mean", "data/actor/pg_loss"),
        ("success", "loss"),
        ("reward", "eval/success"),
    ] {
        assert_eq!(usual_metric([other, expected]), Some(expected));
    }
}
