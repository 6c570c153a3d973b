//! TensorBoard event files: scalars, and the text and hparams that hold configs.

use std::collections::{BTreeMap, HashMap};

use prost::Message;

use super::log::{Damage, Format, Log, Replaced};
use super::{Context, Entry, Error, limits, settings};
use crate::run::Config;
use crate::series::{Precision, Series};
use crate::tfevents::proto::{Envelope, SESSION_START, Value};
use crate::tfevents::record::{Fault, Records};
use crate::tfevents::scalar;

/// Points are counted against the limit in batches, since the counter is shared between threads.
const BATCH: usize = 4096;
/// So much of a file shows how many points of each series the rest will bring.
const SAMPLE_BYTES: u64 = 64 << 10;

pub fn read(entry: &Entry, context: &Context) -> Result<Log, Error> {
    let mut reader = Reader::new(&entry.name, context);
    let mut damage = Damage::default();
    let sound = entry.stream(|stream, size| {
        let mut records = Records::new(stream);
        let mut sound = size == 0;
        let mut has_room = false;
        loop {
            let offset = records.offset();
            if offset > SAMPLE_BYTES && !std::mem::replace(&mut has_room, true) {
                reader.reserve(size as f64 / offset as f64);
            }
            let fault = match records.next()? {
                None => return Ok(sound),
                Some(Ok(payload)) => {
                    sound = true;
                    if reader.event(payload)? {
                        continue;
                    }
                    "has a record that is no event"
                }
                Some(Err(Fault::Cut)) => {
                    sound = true;
                    damage.add_cut(format!("byte {offset}"));
                    continue;
                }
                Some(Err(Fault::Header)) => "has bytes that are no record (a length fails its checksum)",
                Some(Err(Fault::Payload)) => "has a record that fails its checksum",
                Some(Err(Fault::TooLong)) => {
                    let remedy = "log large graphs and videos to another file";
                    return Err(Error::limit(limits::RECORD_BYTES >> 20, "MiB for a record", remedy));
                }
            };
            damage.add(|| format!("{fault} at byte {offset}"));
        }
    })?;
    if !sound && entry.head(64)?.starts_with(b"version https://git-lfs") {
        return Err(Error::NotALog("it is a Git LFS pointer; fetch the file with `git lfs pull`"));
    }
    context.spend_points(reader.unspent)?;
    let mut log = reader.finish();
    log.notes.extend(damage.note(&entry.name));
    Ok(log)
}

/// TF-Agents writes every point twice. Episodes that end at one step are not all in equal pairs, and so all stay.
fn remove_doubled_points(series: &mut Series) {
    let is_doubled = |index: usize| {
        series.steps[index] == series.steps[index - 1]
            && series.values[index].to_bits() == series.values[index - 1].to_bits()
    };
    if series.len() < 6 {
        return;
    }
    // The first and the last point may stand alone.
    let first_copy = if is_doubled(1) { 1 } else { 2 };
    let is_new_step = |index: usize| series.steps[index] != series.steps[index - 1];
    let is_copy = |index: usize| index >= first_copy && (index - first_copy).is_multiple_of(2);
    if (1..series.len()).all(|index| if is_copy(index) { is_doubled(index) } else { is_new_step(index) }) {
        *series = series.select((0..series.len()).filter(|&index| !is_copy(index)));
    }
}

struct Tag {
    bytes: Vec<u8>,
    series: Series,
    /// Whether its points are kept. That is settled at the first, as other tags than scalars have none.
    kept: Option<bool>,
    plugin: Option<String>,
    /// The tag that came after this one last time. Writers log their tags in a cycle, so this spares the hashing.
    successor: usize,
}

struct Reader<'a> {
    file: &'a str,
    context: &'a Context<'a>,
    has_series: bool,
    tags: Vec<Tag>,
    by_bytes: HashMap<Vec<u8>, usize>,
    latest: usize,
    start: Option<f64>,
    replaced: Replaced,
    purge_step: Option<i64>,
    unspent: usize,
    /// By their place, in words.
    configs: BTreeMap<String, Config>,
}

impl<'a> Reader<'a> {
    fn new(file: &'a str, context: &'a Context) -> Self {
        let (tags, by_bytes, replaced, configs) = Default::default();
        Self {
            file,
            context,
            has_series: false,
            tags,
            by_bytes,
            latest: 0,
            start: None,
            replaced,
            purge_step: None,
            unspent: 0,
            configs,
        }
    }

    /// Makes room for each series to grow by a factor, since growing in steps copies it and touches twice the memory.
    fn reserve(&mut self, factor: f64) {
        for Series { steps, values, wall_times, .. } in self.tags.iter_mut().map(|tag| &mut tag.series) {
            let more = (steps.len().saturating_sub(1) as f64 * factor.min(1024.0)) as usize;
            steps.reserve_exact(more);
            values.reserve_exact(more);
            wall_times.reserve_exact(more);
        }
    }

    /// Returns whether the payload was an event.
    #[inline]
    fn event(&mut self, payload: &[u8]) -> Result<bool, Error> {
        if let Some(event) = scalar::decode(payload) {
            self.start.get_or_insert(event.wall_time);
            for scalar in event.scalars() {
                let tag = self.tag(scalar.tag)?;
                self.point(tag, event.step, scalar.value.into(), event.wall_time)?;
            }
            return Ok(true);
        }
        let Some(event) = Envelope::open(payload) else { return Ok(false) };
        self.start.get_or_insert(event.wall_time);
        if event.session_log.is_some_and(|session| session.status == SESSION_START) {
            self.purge_from(event.step);
        }
        // What is larger than a config is an image or the like, and decoding could multiply its size.
        for bytes in Envelope::values(payload).filter(|bytes| bytes.len() as u64 <= limits::SETTINGS_BYTES) {
            let Ok(value) = Value::decode(bytes) else { return Ok(false) };
            self.value(value, event.step, event.wall_time)?;
        }
        Ok(true)
    }

    /// Discards the points of every tag at or beyond `step`, as TensorBoard does.
    fn purge_from(&mut self, step: i64) {
        for tag in &mut self.tags {
            self.replaced.truncate_from_step(&mut tag.series, step);
        }
        self.purge_step = Some(self.purge_step.map_or(step, |earlier| earlier.min(step)));
    }

    fn value(&mut self, value: Value, step: i64, wall_time: f64) -> Result<(), Error> {
        let index = self.tag(&value.tag)?;
        if let Some(number) = value.simple_value {
            return self.point(index, step, number.into(), wall_time);
        }
        let tag = &mut self.tags[index];
        let plugin = value.metadata.and_then(|metadata| metadata.plugin).unwrap_or_default();
        if !plugin.name.is_empty() {
            tag.plugin = Some(plugin.name);
        }
        let tensor = value.tensor.unwrap_or_default();
        match (tag.plugin.as_deref(), tensor.number()) {
            (None | Some("scalars"), Some((number, precision))) => {
                if tag.series.is_empty() {
                    tag.series.precision = precision;
                }
                return self.point(index, step, number, wall_time);
            }
            (Some("hparams"), _) => {
                if let Some(config) = settings::from_hparams(&plugin.content) {
                    self.context.spend_recorded(limits::weight(&config))?;
                    self.configs.entry("hparams".into()).or_default().extend(config);
                }
            }
            (Some("text"), _) => {
                let name = String::from_utf8_lossy(&value.tag);
                let name = name.trim_end_matches("/text_summary");
                if let Some(config) = settings::from_summary(name, step, &tensor.strings) {
                    self.context.spend_recorded(limits::weight(&config))?;
                    self.configs.insert(format!("the text summary `{name:.256}`"), config);
                }
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn tag(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.latest = match self.tags.get(self.latest).map(|latest| latest.successor) {
            Some(guess) if self.tags[guess].bytes == bytes => guess,
            _ => self.look_up(bytes)?,
        };
        Ok(self.latest)
    }

    #[cold]
    fn look_up(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        let index = self.by_bytes.get(bytes).copied().unwrap_or(self.tags.len());
        if index == self.tags.len() {
            limits::check_series(index + 1)?;
            self.context.spend_series(bytes.len())?;
            let series = Series { precision: Precision::Single, ..Series::new(String::from_utf8_lossy(bytes)) };
            self.tags.push(Tag { bytes: bytes.into(), series, kept: None, plugin: None, successor: index });
            self.by_bytes.insert(bytes.into(), index);
        }
        self.tags[self.latest].successor = index;
        Ok(index)
    }

    #[inline(always)]
    fn point(&mut self, tag: usize, step: i64, value: f64, wall_time: f64) -> Result<(), Error> {
        let Tag { series, kept, .. } = &mut self.tags[tag];
        let mut is_first = || !std::mem::replace(&mut self.has_series, true);
        if !*kept.get_or_insert_with(|| is_first() || self.context.may_want_series(&series.name, self.file)) {
            return Ok(());
        }
        // Parallel environments log several values at one step, so only a falling step is a restart.
        if series.steps.last().is_some_and(|&last| last > step) {
            self.replaced.truncate_from_step(series, step);
        }
        series.push(step, value, wall_time);
        self.unspent += 1;
        if self.unspent == BATCH {
            self.context.spend_points(std::mem::take(&mut self.unspent))?;
        }
        Ok(())
    }

    fn finish(self) -> Log {
        let scalars = self.tags.into_iter().filter(|tag| tag.kept.is_some()).map(|tag| tag.series);
        let (left_out, mut series): (Vec<_>, Vec<_>) = scalars.partition(Series::is_empty);
        for series in &mut series {
            // Zero is what protobuf reads where a writer gave no time.
            if series.wall_times.iter().all(|&time| time == 0.0) {
                series.wall_times.clear();
            }
            remove_doubled_points(series);
            series.shrink_to_fit();
        }
        Log {
            file: self.file.into(),
            format: Format::Events,
            start: self.start,
            purge_step: self.purge_step,
            series,
            left_out: left_out.into_iter().map(|series| series.name).collect(),
            configs: self.configs.into_iter().collect(),
            notes: self.replaced.note(self.file).into_iter().collect(),
            ..Log::default()
        }
    }
}
