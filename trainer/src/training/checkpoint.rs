//! A run between two rounds, as one file that is written and read as a stream.
//!
//! The file is a signature, a format number, and blocks. The first block is MessagePack with named fields, and the rest
//! are each worker's replay frames. A block is a length, that many bytes and their XXH3 checksum. The file holds no
//! generator: each random stream is named by a step or an episode number that is here.

use std::borrow::Cow;
use std::io::{Read, Write};

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shared::series::Series;
use xxhash_rust::xxh3::xxh3_64;

use super::crew::Worker;
use crate::algorithm::Context;
use crate::env::Spaces;
use crate::experience::{CollectorState, Journal};
use crate::model::{GroupState, Model};
use crate::replay::ReplayState;

/// The signature, and the format number.
pub const HEADING: [u8; 9] = *b"LOCKSTEP\x01";
/// Frames are moved in blocks of about this many numbers.
const BLOCK: usize = 1 << 18;

/// The best evaluation so far, and the policy that earned it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Best {
    pub score: f64,
    pub weights: ByteBuf,
}

/// The step and the time of the last log row.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mark {
    pub step: u64,
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct WorkerState<'a> {
    groups: Vec<GroupState>,
    collector: Cow<'a, CollectorState>,
    environments: ByteBuf,
    /// None for an offline algorithm, which reads its dataset again.
    replay: Option<Cow<'a, ReplayState>>,
    pub journal: Cow<'a, Journal>,
}

impl<'a> WorkerState<'a> {
    pub fn of(Context { model, collector, replay, journal }: &'a Context, offline: bool) -> Result<Self> {
        let (collector, environments) = collector.save()?;
        Ok(Self {
            groups: model.export(),
            collector: Cow::Borrowed(collector),
            environments: environments.into(),
            replay: (!offline).then(|| Cow::Borrowed(replay.state())),
            journal: Cow::Borrowed(journal),
        })
    }

    /// `from` is at this worker's frames.
    pub fn restore(self, worker: &mut Worker, from: &mut dyn Read, spaces: &Spaces) -> Result<()> {
        let Context { model, collector, replay, journal } = &mut worker.context;
        model.import(&self.groups)?;
        worker.algorithm.reload(model)?;
        collector.restore(self.collector.into_owned(), &self.environments)?;
        *journal = self.journal.into_owned();
        let Some(state) = self.replay else { return Ok(()) };
        replay.restore(state.into_owned())?;
        read_frames(from, model, replay.frames(), spaces)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Checkpoint<'a> {
    pub numerics: u32,
    pub workers: Vec<WorkerState<'a>>,
    /// Empty with one worker.
    pub hub: Vec<GroupState>,
    /// The digest of an offline algorithm's dataset.
    pub dataset: Option<u64>,
    pub updates: u64,
    pub last_row: Mark,
    pub best: Cow<'a, Option<Best>>,
}

impl Checkpoint<'_> {
    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        out.write_all(&HEADING)?;
        write_block(out, &rmp_serde::to_vec_named(self)?)
    }

    pub fn read(from: &mut dyn Read) -> Result<Self> {
        let [signature @ .., format]: [u8; 9] = read_array(from)?;
        ensure!(HEADING.starts_with(&signature), "it is no checkpoint");
        ensure!(format <= HEADING[signature.len()], "it has format {format}, from a newer Lockstep");
        let checkpoint: Self = rmp_serde::from_slice(&read_block(from)?)?;
        ensure!(checkpoint.is_coherent(), "it is damaged: its parts contradict each other");
        Ok(checkpoint)
    }

    /// What holds under any spec. Each part checks the rest as it is restored.
    fn is_coherent(&self) -> bool {
        let Some(steps) = self.workers.first().map(|first| first.collector.steps) else { return false };
        let is_behind = |series: &Series| series.is_sound() && series.steps.last() <= Some(&(steps as i64));
        let is_in_step = |worker: &WorkerState| {
            let [own, hubs] = [&worker.groups, &self.hub].map(|groups| groups.iter().map(GroupState::outline));
            worker.collector.steps == steps
                && (self.workers.len() == 1 || own.eq(hubs))
                && worker.replay.is_some() != self.dataset.is_some()
                && worker.journal.series.iter().all(is_behind)
        };
        self.last_row.step <= steps && self.updates < 1 << 62 && self.workers.iter().all(is_in_step)
    }
}

/// Writes the first `count` frames of the model's store.
pub fn write_frames(out: &mut dyn Write, model: &Model, count: usize, spaces: &Spaces) -> Result<()> {
    let at_once = BLOCK.div_ceil(spaces.frame());
    (0..count).step_by(at_once).try_for_each(|first| {
        let frames = model.stored(first..count.min(first + at_once));
        match spaces.has_bytes() {
            true => write_block(out, &Vec::from_iter(frames.iter().map(|&pixel| pixel as u8))),
            false => write_block(out, bytemuck::cast_slice(&frames)),
        }
    })
}

fn read_frames(from: &mut dyn Read, model: &mut Model, count: usize, spaces: &Spaces) -> Result<()> {
    let mut done = 0;
    while done < count {
        let block = read_block(from)?;
        let frames: Vec<f32> = match spaces.has_bytes() {
            true => block.into_iter().map(f32::from).collect(),
            false => bytemuck::pod_collect_to_vec(&block),
        };
        let whole = frames.len().is_multiple_of(spaces.frame()) && frames.len() / spaces.frame() <= count - done;
        ensure!(whole, "its frames have another shape");
        model.store(done, &frames);
        done += frames.len() / spaces.frame();
    }
    Ok(())
}

pub fn write_block(out: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    let [length, checksum] = [bytes.len() as u64, xxh3_64(bytes)].map(u64::to_le_bytes);
    Ok([&length, bytes, &checksum].into_iter().try_for_each(|part| out.write_all(part))?)
}

pub fn read_block(from: &mut dyn Read) -> Result<Vec<u8>> {
    let (length, mut bytes) = (u64::from_le_bytes(read_array(from)?), Vec::new());
    from.take(length).read_to_end(&mut bytes)?;
    ensure!(xxh3_64(&bytes).to_le_bytes() == read_array(from)?, "it is damaged: a checksum is wrong");
    Ok(bytes)
}

fn read_array<const N: usize>(from: &mut dyn Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).context("it is cut short")?;
    Ok(bytes)
}
