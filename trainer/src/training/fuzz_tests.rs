//! Whatever is done to a checkpoint, a dataset or a worker's replies, a run goes on from it or says why it cannot.

use std::io::{Cursor, Read, Write};

use anyhow::Result;
use fuzz::Sample;
use rmpv::Value;
use shared::run::Seeds;
use zip::write::SimpleFileOptions;

use super::{Learner, checkpoint};
use crate::dataset::{self, Episode};
use crate::engine::tests::fused;
use crate::env::gymnasium::Bridge;
use crate::env::{ActionSpace, Environments, Image, Spaces};
use crate::numerics::random::Stream;
use crate::spec::Training;
use crate::spec::tests::training_of;

const ROLLOUTS: [&str; 4] = ["envs=2", "ppo.rollout_steps=4", "ppo.minibatch=8", "ppo.epochs=1"];
const REPLAY: [&str; 2] = ["envs=2", "replay={capacity=24, warmup=4, collect_steps=4, updates=1, batch=4, n_step=2}"];

fn tiny(preset: &str, source: &[&str], settings: &[&str]) -> Training {
    training_of(preset, &[&["network.hidden=[2]", "log_every=8", "eval.every=0"], source, settings].concat())
}

fn trains(learner: Result<Learner>) -> bool {
    let train = |mut learner: Learner| {
        (0..2).try_for_each(|_| learner.advance())?;
        learner.finish()?;
        learner.close()
    };
    learner.and_then(train).is_ok()
}

/// The spec or the like that an input's first part names by its last byte.
fn chosen<'a, T>(choices: &'a [T], part: &[u8]) -> &'a T {
    &choices[usize::from(part.last().copied().unwrap_or(0)) % choices.len()]
}

/// Changes one value of a MessagePack tree, as changes to its own bytes seldom leave it whole.
fn edit(tree: &mut Value, seed: u64) {
    fn visit(tree: &mut Value, each: &mut dyn FnMut(&mut Value)) {
        match tree {
            Value::Array(items) => items.iter_mut().for_each(|item| visit(item, each)),
            Value::Map(fields) => fields.iter_mut().for_each(|(_, value)| visit(value, each)),
            _ => {}
        }
        each(tree);
    }
    let (mut random, mut count) = (Stream::from_seed(seed), 0);
    visit(tree, &mut |_| count += 1);
    let (chosen, how, amount) = (random.below(count), random.below(4), random.below(64));
    visit(tree, &mut |value| {
        count -= 1;
        match (value, how) {
            _ if count != chosen => {}
            (Value::Array(items), 0) => items.extend(items.last().cloned()),
            (Value::Array(items), 1 | 2) => drop(items.pop()),
            (Value::Binary(bytes), 0) => bytes.resize(20 * amount, 0),
            (Value::Binary(bytes), 1) => bytes.truncate(bytes.len().saturating_sub(4)),
            (Value::Binary(bytes), _) if !bytes.is_empty() => {
                let at = random.below(bytes.len());
                bytes[at] = [0, 0x7f, 0xff, amount as u8][random.below(4)];
            }
            (Value::Boolean(flag), _) => *flag = !*flag,
            (Value::F64(number), _) => *number = [f64::NAN, f64::INFINITY, -1.0, 0.0][how],
            (value @ Value::Integer(_), _) => *value = [u64::MAX, u32::MAX.into(), u64::MAX >> amount, 0][how].into(),
            (value, _) => *value = Value::Nil,
        }
    });
}

#[test]
fn fuzz_checkpoints() {
    let specs = [
        tiny("ppo-pendulum", &ROLLOUTS, &["normalize={observations=true, rewards=true}"]),
        tiny("ppo-mirror-shared", &ROLLOUTS, &["tasks.index=true", "frames=2"]),
        tiny("ppo-acrobot", &ROLLOUTS, &["workers.count=2"]),
        tiny("dqn-cartpole", &REPLAY, &["replay.prioritized=true", "frames=2", "save.replay=true"]),
        tiny("sac-pendulum", &REPLAY, &[]),
        tiny("dqn-cartpole", &REPLAY, &["env=Recall-v0"]),
    ];
    let sample = |(index, spec)| -> Sample {
        let (mut learner, mut file) = (Learner::start(spec, Seeds::all(0), fused()).unwrap(), Vec::new());
        (0..3).try_for_each(|_| learner.advance()).and_then(|()| learner.checkpoint(&mut file)).unwrap();
        let mut blocks = &file[checkpoint::HEADING.len()..];
        // Any change to the dots of the first part seeds an edit.
        let head = [vec![b'.'; file.len() / 2], vec![index as u8]].concat();
        [head].into_iter().chain(std::iter::from_fn(|| checkpoint::read_block(&mut blocks).ok())).collect()
    };
    fuzz::search(&Vec::from_iter(specs.iter().enumerate().map(sample)), 3000, &|parts| {
        let [head, state, frames @ ..] = parts else { return false };
        let (mut file, mut state) = (checkpoint::HEADING.to_vec(), state.to_vec());
        if head.iter().rev().skip(1).any(|&byte| byte != b'.') {
            let Ok(mut tree) = rmpv::decode::read_value_with_max_depth(&mut &state[..], 64) else { return false };
            edit(&mut tree, xxhash_rust::xxh3::xxh3_64(head));
            state.clear();
            rmpv::encode::write_value(&mut state, &tree).unwrap();
        }
        [&state[..]].iter().chain(frames).for_each(|block| checkpoint::write_block(&mut file, block).unwrap());
        trains(Learner::resume(chosen(&specs, head), Seeds::all(0), fused(), &mut &file[..]))
    });
}

#[test]
fn fuzz_datasets() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let dataset = format!("offline.dataset={}", file.path().display());
    let offline = |preset, settings: &[&str]| tiny(preset, &["replay.batch=4", &dataset], settings);
    let specs =
        [Some(offline("cql-pendulum", &["frames=2"])), Some(offline("bc-pendulum", &["env=CartPole-v1"])), None];
    // Only the torch engine trains on pixels, so these are just read.
    let pixels = Spaces::image(Image { channels: 2, height: 3, width: 3, bytes: true }, ActionSpace::Discrete(2));
    let seen = Episode { frames: vec![7.0; 36], actions: vec![1.0], rewards: vec![0.5], terminated: true };
    let recorded = |preset| {
        let spec = tiny(preset, &REPLAY, &["save.replay=true"]);
        let mut learner = Learner::start(&spec, Seeds::all(0), fused()).unwrap();
        learner.advance().and_then(|()| learner.finish()).unwrap();
        learner.saved.remove(0).1
    };
    let files = [recorded("sac-pendulum"), recorded("dqn-cartpole"), dataset::encode(&[seen], &pixels).unwrap()];
    // After the spec's number, each part is an array's name, a space and its file.
    let sample = |(index, file)| -> Sample {
        let mut zip = zip::ZipArchive::new(Cursor::new(file)).unwrap();
        let arrays = (0..zip.len()).map(|index| {
            let mut member = zip.by_index(index).unwrap();
            let mut part = format!("{} ", member.name().unwrap()).into_bytes();
            member.read_to_end(&mut part).unwrap();
            part
        });
        [vec![index as u8]].into_iter().chain(arrays).collect()
    };
    let mut samples = Vec::from_iter(files.iter().enumerate().map(sample));
    let mut with_successors = samples[0].clone();
    with_successors.push([b"next_", &with_successors[1][..]].concat());
    samples.push(with_successors);
    fuzz::search(&samples, 1500, &|parts| {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for part in &parts[1..] {
            let mut halves = part.splitn(2, |&byte| byte == b' ');
            let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
            if zip.start_file(String::from_utf8_lossy(halves.next().unwrap()), stored).is_ok() {
                zip.write_all(halves.next().unwrap_or_default()).unwrap();
            }
        }
        let bytes = zip.finish().unwrap().into_inner();
        file.reopen().and_then(|mut file| file.write_all(&bytes).and(file.set_len(bytes.len() as u64))).unwrap();
        match chosen(&specs, parts[0]) {
            Some(spec) => trains(Learner::start(spec, Seeds::all(0), fused())),
            None => dataset::load(file.path(), &pixels).is_ok(),
        }
    });
}

#[test]
fn fuzz_workers() {
    let specs = [
        tiny("ppo-cartpole", &ROLLOUTS, &["normalize.observations=true"]),
        tiny("dqn-cartpole", &REPLAY, &["save.replay=true"]),
        tiny("sac-pendulum", &REPLAY, &[]),
        tiny("ppo-mirror-shared", &ROLLOUTS, &[]),
    ];
    let greetings = [
        (r#"{"length": 2, "bounds": [[-1, 1], [0, 2.5]], "versions": {"numpy": "2"}}"#, 8),
        (r#"{"length": 6, "image": [1, 2, 3], "bytes": true, "choices": 3}"#, 6),
        (r#"{"length": 2, "image": [1, 2, 1], "bounds": [[-2, 2]]}"#, 8),
        (r#"{"length": 1, "choices": 2, "tasks": ["a", "b", "c"], "held_out": 1}"#, 4),
    ];
    // After the spec's number, each part is a reply's kind and content. The third step ends both copies' episodes.
    let sample = |(index, (greeting, observation)): (usize, (&str, usize))| -> Sample {
        let outcome = |ending| [&1.5_f64.to_le_bytes()[..], &[ending, 1], &vec![0x3e; observation]].concat();
        let (resets, step) = (vec![outcome(0); 2], |ending| outcome(ending).repeat(2));
        let replies =
            [vec![greeting.into()], resets.clone(), vec![step(0), step(0), step(1)], resets, vec![step(0); 6]];
        [vec![index as u8]]
            .into_iter()
            .chain(replies.concat().iter().map(|reply| [&[0], &reply[..]].concat()))
            .collect()
    };
    fuzz::search(&Vec::from_iter(greetings.into_iter().enumerate().map(sample)), 3000, &|parts| {
        // A reply of the last kind goes without a header, so that headers are mutated too.
        let framed = |part: &&[u8]| match part {
            [] | [u8::MAX, ..] => part.get(1..).unwrap_or_default().to_vec(),
            [kind, content @ ..] => [&[*kind][..], &(content.len() as u32).to_le_bytes(), content].concat(),
        };
        let replies: Vec<u8> = parts[1..].iter().flat_map(framed).collect();
        let environments = |count| {
            let bridge = Bridge::replying(&replies, count)?;
            anyhow::ensure!(bridge.spaces().observations < 1000, "training would rightly be slow and large");
            Ok(Box::new(bridge) as _)
        };
        trains(Learner::assemble(chosen(&specs, parts[0]), Seeds::all(0), fused(), &environments))
    });
}
