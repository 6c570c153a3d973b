//! Whatever is done to a file, loading it gives a message, or sound runs that can be compared, shown and exported.

use std::collections::BTreeMap;

use fuzz::Sample;
use prost::Message;

use super::*;
use crate::bundle::tests::{experiment, members, sample};
use crate::experiment::Leaderboard;
use crate::overview::Overview;
use crate::report::{self, Terminal};
use crate::tfevents::proto::{DT_DOUBLE, DT_FLOAT, DT_INT64, Event, Metadata, Summary, Tensor};
use crate::tfevents::record;
use crate::{compare, export};

/// A file's name, and below it bytes to add to that file. Checksums are made afterwards: for a member of a zip if the
/// name has `.zip/` in it, and for a record of an event file if it ends with `+`.
fn part(name: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    [name.as_bytes(), b"\n", content.as_ref()].concat()
}

fn files(parts: &[&[u8]]) -> Vec<Bytes> {
    let mut contents: BTreeMap<String, Vec<u8>> = BTreeMap::new();
    for part in parts {
        let mut halves = part.splitn(2, |&byte| byte == b'\n');
        let (name, content) = (String::from_utf8_lossy(halves.next().unwrap()), halves.next().unwrap_or_default());
        match name.strip_suffix('+') {
            Some(name) => record::append(contents.entry(name.into()).or_default(), content),
            None => contents.entry(name.into()).or_default().extend(content),
        }
    }
    let (mut files, mut zips) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (name, content) in &contents {
        match name.split_once(".zip/") {
            Some((zip, member)) => zips.entry(zip).or_default().push((member, &content[..])),
            None => files.push(file(name, &content[..])),
        }
    }
    files.extend(zips.into_iter().map(|(name, members)| file(&format!("{name}.zip"), zip_of(members))));
    files
}

/// Returns whether any series was read.
fn loads_soundly(files: &[Bytes]) -> bool {
    let runs = load(files, &Options::default()).runs;
    let series = || runs.iter().flat_map(|run| &run.series);
    series().for_each(|series| assert!(series.is_sound() && !series.is_empty(), "{series:?}"));
    assert!(runs.iter().all(|run| run.series.is_sorted_by(|one, other| one.name < other.name)));
    let room: usize = series().map(|series| series.values.capacity()).sum();
    assert!(room <= files.iter().map(|file| file.bytes.len()).sum());

    let terminal = Terminal { colour: false, width: Some(80) };
    report::listing("side", &Overview::new(&runs, None, Some(0.0)), terminal);
    export::summary(&runs, std::io::sink()).and(export::points(&runs, std::io::sink())).unwrap();
    Leaderboard::of(&runs).inspect(|board| _ = board.champion());
    let half = runs.len().div_ceil(2);
    if let Ok(comparison) = compare::compare(&runs[..half], &runs[runs.len() - half..], &Default::default()) {
        report::terminal(&comparison, ["a", "b"], terminal);
    }
    series().next().is_some()
}

/// Handing each small file to another thread would take longer than reading it.
fn search(samples: &[Sample], rounds: usize, files: impl Fn(&[&[u8]]) -> Vec<Bytes> + Sync) {
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    one_thread.install(|| fuzz::search(samples, rounds, &|parts| loads_soundly(&files(parts))));
}

#[test]
fn fuzz_tables() {
    let worker = monitor(0.0, "1.0,10,1.0\r\n2.0,20,2.0\r\n-3.5,5,2.5\r\n");
    let long = String::from_iter((0..200).map(|step| format!("{step},0.{step},{}\n", ["", "-1e3", "n/a"][step % 3])));
    let long = format!("step,y,z\n{long}");
    let lone = [
        ("long.csv", long.as_str()),
        ("log.tsv", "\u{feff}step\ty\r1\ttensor(2)\r2\tn/a\r"),
        ("progress.csv", "step,y,wall_time,z\n1,0.5,1,\n2,nan,2,\"[1, 2]\"\n3,4,3,7\n1,5,4,8\n2,6,5,9\n3,6,6,9\n"),
        ("progress.csv", "Title\nEpisode;Steps;y\n1;1.000;0,5\n2;2.000;(12%)\n"),
        ("points.csv", "run,seed,series,step,value\na,1,return,1,2\na,1,z,1,3\nb,2,return,1,4\nb,2,return,2,4\n"),
        ("wandb.csv", "\"Step\",\"a - y\",\"a - y__MIN\",\"b - y\"\n\"1\",\"2\",\"2\",\"\"\n\"2\",\"\",\"\",\"3\""),
        ("log.jsonl", "{\"step\": 1, \"a\": {\"y\": NaN}, \"run\": 4}\n{\"step\": 2, \"y\": [1], \"seed\": 3}\n"),
        ("run-a-tag-y.json", "[[1.5, 1, 2], [2.5, 2, Infinity], {\"Step\": 3, \"Value\": 1}]"),
    ];
    let folders = [
        &["0.monitor.csv", "1.monitor.csv", "eval/monitor.csv"][..],
        &["Hopper-v5/seed_1/monitor.csv", "Hopper-v5/seed_2/monitor.csv", "Ant-v5_1/monitor.csv"],
        &["a.zip/a/x_t0_s1_session_df_train.csv", "a.zip/a/x_t0_s1_session_df_eval.csv"],
    ];
    let samples = (lone.iter().map(|(name, content)| vec![part(name, content)]))
        .chain(folders.map(|names| names.iter().map(|name| part(name, &worker)).collect()));
    search(&Vec::from_iter(samples), 8000, files);
}

#[test]
fn fuzz_events() {
    let record = |name: &str, step, values| {
        let event =
            Event { wall_time: START + step as f64, step, summary: Some(Summary { values }), file_version: None };
        part(&format!("{name}+"), event.encode_to_vec())
    };
    let tensor = |tag: &str, tensor| Value {
        tag: tag.into(),
        tensor: Some(tensor),
        metadata: Some(Metadata::of("scalars", &[])),
        simple_value: None,
    };
    let values = [
        vec![Value::scalar("return", 1.0), Value::text("hyperparameters", "|a|b|\n|-|-|\n|seed|3|")],
        vec![Value::hparams(&[("seed".into(), 3.into()), ("net".into(), "[1, 2]".into())].into())],
        vec![tensor("a", Tensor { dtype: DT_FLOAT, floats: vec![2.0], ..Tensor::default() })],
        vec![tensor("b", Tensor { dtype: DT_DOUBLE, content: vec![1; 8], ..Tensor::default() })],
        vec![tensor("c", Tensor { dtype: DT_INT64, longs: vec![-1], ..Tensor::default() })],
        vec![Value::text("config", "```\nlr: 0.1\n```"), Value::text("gin/operative", "a.b = 1")],
    ];
    let scalars = |files: &[(&str, i64)]| -> Sample {
        files.iter().map(|&(name, step)| record(name, step, vec![Value::scalar("return", step as f32)])).collect()
    };
    let samples = [
        vec![part("a.tfevents", event_file(0.0, &["a", "b"], [1, 2, 3, 2, 4]))],
        values.into_iter().map(|values| record("a.tfevents", 0, values)).collect(),
        scalars(&[("a.tfevents", 1), ("a.tfevents", 5), ("b.tfevents", 3), ("b.tfevents", 9), ("b.tfevents", 4)]),
        scalars(&[
            ("s1/train/tfevents", 1),
            ("s1/eval/tfevents", 2),
            ("s2/PPO_1/tfevents", 1),
            ("s2/PPO_2/tfevents", 2),
        ]),
    ];
    search(&samples, 4000, files);
}

/// With the other files that describe runs: a bundle's spec and tables, other tools' configs, and their saved models.
#[test]
fn fuzz_manifests() {
    let bundle = |members: BTreeMap<String, Vec<u8>>| -> Sample {
        let texts = members.into_iter().filter(|(name, _)| !name.contains("tfevents") && !name.ends_with(".bin"));
        texts.map(|(name, content)| part(&format!("a.zip/{name}"), content)).collect()
    };
    let log = part("progress.csv", "step,y\n1,2\n");
    let configs = [
        ("config.json", r#"{"seed": 3, "a": {"b": [1, NaN, "x\"y"]}, "_wandb": {"value": 1}, "c": {"value": 2}}"#),
        ("config.yaml", "a: &x {b: 1, c: [2, .inf]}\nd:\n  <<: *x\n  e: !!python/name:f ''\nseed: |\n  3\n"),
        ("args.yml", "!!python/object/apply:collections.OrderedDict\n- - - seed\n    - 3\n  - [env, Ant-v5]\n"),
        ("config.toml", "seed = 3\n[a]\nb = [1, nan]\nc = 2020-01-01\n[[d]]\ne = 'x'\n"),
        ("a.gin", "import x\na.seed = 3\nb:\n  c = [1,\n 2]  # d\ne.f = \\\n '#'\n"),
    ];
    let mut samples = vec![
        bundle(members(&sample())),
        bundle(experiment()),
        vec![part("a.zip", sample())],
        [bundle(members(&model("3", 0.0))), vec![log.clone()]].concat(),
    ];
    samples.extend(configs.map(|(name, content)| vec![part(name, content), log.clone()]));
    search(&samples, 6000, files);
}

#[test]
fn fuzz_caches() {
    const CACHE: &str = "runs/seed-3/series.bin";
    let mut members = members(&sample());
    let cache = members.remove(CACHE).unwrap();
    search(&[vec![cache]], 1000, |parts| {
        let members = members.iter().map(|(name, content)| (name.as_str(), &content[..]));
        vec![file("a.zip", zip_of(members.chain([(CACHE, parts[0])])))]
    });
}
