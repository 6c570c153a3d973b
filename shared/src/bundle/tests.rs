use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use super::*;
use crate::finding::Code;
use crate::load::Bytes;
use crate::load::tests::{START, assert_finds, file, only_run, points, refusal, seed, zip_of};
use crate::run::{Seeds, Status};
use crate::stats::Random;

const SPEC_TEXT: &str = "env = \"CartPole-v1\"\nseeds = [3]\n[ppo]\ngamma = 0.99\n";
const TRACE_FILE: &str = "runs/seed-3/trace.csv";

type Members = BTreeMap<String, Vec<u8>>;

fn series(name: &str, points: impl IntoIterator<Item = (i64, f64)>) -> Series {
    let series = Series::from_points(name, points);
    Series { wall_times: series.steps.iter().map(|&step| START + step as f64 / 7.0).collect(), ..series }
}

fn bundle_of(files: &RunFiles) -> Result<Vec<u8>, WriteError> {
    let manifest = serde_json::json!({
        "format": FORMAT, "version": "0.1.0", "numerics": 1, "git": null, "platform": "linux-x86_64",
        "engine": "fused", "libraries": {},
        "runs": [{"id": "seed-3", "seeds": Seeds::all(3), "status": "finished", "device": "cpu", "timing_series": ["t"]}],
    });
    let mut writer = Writer::new(Cursor::new(Vec::new()));
    writer.add_run("seed-3", files, SPEC_TEXT)?;
    Ok(writer.finish(&serde_json::from_value(manifest).unwrap(), SPEC_TEXT)?.into_inner())
}

pub fn sample() -> Vec<u8> {
    let series = vec![series("train/return", [(10, 1.5), (20, 2.5)]), series("eval/return", [(20, 9.0)])];
    let fingerprints = vec![Fingerprint { step: 10, hashes: [0, 1, 2, 3, u64::MAX] }];
    bundle_of(&RunFiles { series, fingerprints, ..RunFiles::default() }).unwrap()
}

pub fn members(zip: &[u8]) -> Members {
    let mut zip = zip::ZipArchive::new(Cursor::new(zip)).unwrap();
    let indices = 0..zip.len();
    let member = |index| {
        let (mut member, mut content) = (zip.by_index(index).unwrap(), Vec::new());
        member.read_to_end(&mut content).unwrap();
        (member.name().unwrap().to_string(), content)
    };
    indices.map(member).collect()
}

fn edited(bundle: &[u8], edit: impl FnOnce(&mut Members)) -> [Bytes; 1] {
    let mut members = members(bundle);
    edit(&mut members);
    [file("a.zip", zip_of(members.iter().map(|(name, content)| (name.as_str(), &content[..]))))]
}

fn replace(members: &mut Members, name: &str, old: &str, new: &str) {
    let text = String::from_utf8(members[name].clone()).unwrap();
    assert!(text.contains(old), "{text}");
    members.insert(name.into(), text.replace(old, new).into());
}

/// The sample's run as the one trial of a search.
pub fn experiment() -> Members {
    let mut members = members(&sample());
    let experiment = r#""experiment": {
        "objective": {"series": "train/return", "measure": "final", "lower_is_better": false, "random_return": 1},
        "trials": [{"name": "trial-0", "rank": 1, "settings": {"lr": 0.5}, "objective": 2.5, "status": "dropped",
            "steps": 20, "changes": {"lr": 0.5, "env": null}, "runs": ["seed-3"]}]}, "runs""#;
    replace(&mut members, MANIFEST, "\"runs\"", experiment);
    members
}

#[test]
fn a_trials_runs_have_its_settings_and_its_place() {
    let runs = [only_run(&edited(&sample(), |members| *members = experiment()))];
    assert_eq!(serde_json::json!(runs[0].config), serde_json::json!({"lr": 0.5, "ppo.gamma": 0.99}));
    let board = crate::experiment::Leaderboard::of(&runs).unwrap();
    assert_eq!((board.objective.to_string(), &board.keys[..]), ("final train/return".into(), &["lr"][..]));
    assert_eq!(board.champion().trial.outcome, crate::experiment::Outcome::Dropped { steps: 20 });
}

#[test]
fn a_run_reads_back_with_all_that_was_recorded() {
    let run = only_run(&[file("a.zip", sample())]);
    assert_eq!((run.name.as_str(), seed(&run), &run.status), ("seed-3", Some(3), &Status::Finished));
    assert_eq!(serde_json::json!(run.config), serde_json::json!({"env": "CartPole-v1", "ppo.gamma": 0.99}));
    assert_eq!(run.fingerprints, [Fingerprint { step: 10, hashes: [0, 1, 2, 3, u64::MAX] }]);
    assert_eq!((run.platform["engine"].as_str(), run.findings.len()), ("fused", 0));
}

#[test]
fn numbers_read_back_to_the_same_bits_from_the_cache_the_trace_and_a_folder() {
    let mut random = Random(3);
    let edges = [0.0, -0.0, f64::MIN_POSITIVE, 5e-324, f64::MAX, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let any = (0..5000).map(|_| f64::from_bits(random.bits())).filter(|value| !value.is_nan());
    let mut all = vec![
        series("=odd, \"name\"\n", (-3..).zip(edges)),
        series("eval/any", (0..).step_by(3).zip(any)),
        Series::from_points("step", [(5, 1.0), (5, 2.0), (i64::MAX, 3.0)]),
        series("t", [(1, 1.0)]),
    ];
    all[3].timing = true;
    let bundle = bundle_of(&RunFiles { series: all.clone(), ..RunFiles::default() }).unwrap();
    let unzipped: Vec<_> = members(&bundle).into_iter().map(|(name, content)| file(&name, content)).collect();
    let uncached = edited(&bundle, |members| drop(members.remove("runs/seed-3/series.bin").unwrap()));
    for run in [only_run(&[file("a.zip", bundle)]), only_run(&uncached), only_run(&unzipped)] {
        // Debug output tells all floats apart, -0 from 0 included.
        assert!(format!("{:?}", run.series) == format!("{all:?}"));
        assert_eq!(run.findings, []);
    }
}

#[test]
fn the_cache_is_used_only_while_it_is_current_and_sound() {
    let last = |files: [Bytes; 1]| points(&only_run(&files), "train/return")[1].1;
    let edit_cache = |members: &mut Members, old: &[u8], new: &[u8]| {
        let cache = members.get_mut("runs/seed-3/series.bin").unwrap();
        let at = cache.windows(old.len()).position(|window| window == old).unwrap();
        cache.splice(at..at + old.len(), new.iter().copied());
    };
    let plant = |members: &mut Members| edit_cache(members, &2.5f64.to_le_bytes(), &7f64.to_le_bytes());
    assert_eq!(last(edited(&sample(), plant)), 7.0);
    assert_eq!(last(edited(&sample(), |members| replace(members, TRACE_FILE, "2.5", "3.5"))), 3.5);
    for (old, new) in [(&b"series 1"[..], &b"series 2"[..]), (b"train/return", b"")] {
        let spoil = |members: &mut Members| {
            plant(members);
            edit_cache(members, old, new);
        };
        assert_eq!(last(edited(&sample(), spoil)), 2.5);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let future = r#"{"format": 2, "version": "3.1.0", "runs": "in another shape"}"#;
    let message = refusal(&edited(&sample(), |members| drop(members.insert(MANIFEST.into(), future.into()))));
    assert!(message.starts_with("side/a.zip is a bundle of format 2, written by Lockstep 3.1.0"), "{message}");
}

#[test]
fn a_cut_or_absent_trace_is_never_a_finished_run() {
    let cut = only_run(&edited(&sample(), |members| replace(members, TRACE_FILE, "2.5\n", "2.")));
    assert_eq!(points(&cut, "train/return"), [(10, 1.5)]);
    assert_finds(&cut, Code::Damaged, "trace.csv is cut or damaged at byte 38");
    let absent = only_run(&edited(&sample(), |members| drop(members.remove(TRACE_FILE))));
    assert!(matches!(absent.status, Status::Failed { .. }) && absent.series.is_empty());
}

#[test]
fn workers_and_attachments_read_back() {
    let workers = vec![Worker { name: "train/0".into(), series: vec![Series::from_points("r", [(5, 1.0)])] }];
    let attachments = vec![("model.safetensors".into(), vec![1, 2, 3])];
    let zip = file("a.zip", bundle_of(&RunFiles { workers, attachments, ..RunFiles::default() }).unwrap());
    assert_eq!(Reader::open(&zip).unwrap().attachment("seed-3", "model.safetensors").unwrap(), [1, 2, 3]);
    let worker = only_run(&[zip]).workers.remove(0);
    assert_eq!((worker.name.as_str(), &worker.series[0].steps[..]), ("train/0", &[5][..]));
}

#[test]
fn unsafe_names_and_unsound_series_are_not_written() {
    for name in ["..", "../x", "/x", "a\\b", "C:x", ""] {
        let files = RunFiles { attachments: vec![(name.into(), Vec::new())], ..RunFiles::default() };
        assert!(matches!(bundle_of(&files), Err(WriteError::Name(_))), "{name}");
    }
    for series in [vec![series("a", [(2, 0.0), (1, 0.0)])], vec![series("a", [(1, 0.0)]); 2]] {
        assert!(matches!(bundle_of(&RunFiles { series, ..RunFiles::default() }), Err(WriteError::Series(_))));
    }
}

#[test]
fn a_manifest_that_names_a_run_outside_the_bundle_is_refused() {
    let climbing = edited(&sample(), |members| replace(members, MANIFEST, "seed-3", "../../x"));
    assert!(refusal(&climbing).contains("`../../x` cannot name a run"));
}

#[test]
fn a_run_that_is_listed_twice_is_not_read_twice() {
    let twice = edited(&sample(), |members| {
        let mut manifest: Manifest = serde_json::from_slice(&members[MANIFEST]).unwrap();
        manifest.runs.extend_from_within(..);
        members.insert(MANIFEST.into(), serde_json::to_vec(&manifest).unwrap());
    });
    assert!(refusal(&twice).contains("it lists `seed-3` twice"));
}
