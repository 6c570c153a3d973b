//! Whether two runs are equal, and where they part.

use std::cmp::Ordering;

use super::member::{Member, Named, compared, last_step};
use super::{DifferingValue, Divergence, Options};
use crate::finding::Code;
use crate::fingerprint::{Fingerprint, Stage};
use crate::run::Status;
use crate::series::{Precision, Series};
use crate::sorting::CompactSort;

pub struct Equality<'a> {
    /// The earlier of the two ends.
    pub last_step: i64,
    pub equal_points: u64,
    /// Where the new run ends, against the baseline run. `Less` if any of its workers ends earlier.
    pub length: Ordering,
    /// Each series that differs, with the step where it first does.
    pub differing: Vec<(&'a str, i64)>,
    pub divergence: Option<Divergence>,
}

/// None when either run has nothing to compare.
pub fn check<'a>(baseline: &Member<'a>, new: &Member<'a>, options: &Options) -> Option<Equality<'a>> {
    let (baseline_end, new_end) = (baseline.last_step()?, new.last_step()?);
    let last = baseline_end.min(new_end);
    let mut scan = Scan { options, equal_points: 0, mismatches: Vec::new() };
    let mut length = new_end.cmp(&baseline_end);

    let by_worker = !baseline.workers.is_empty() && !new.workers.is_empty();
    // A damaged file may be cut between two series of one step, and a run that finishes logs a closing evaluation that
    // a longer one has no cause to.
    let may_lack = |member: &Member, end: i64, other: &Member| {
        if end == last { member.has_finding(Code::Damaged) } else { other.run.status == Status::Finished }
    };
    let limit = Limit { last, may_lack: [may_lack(baseline, baseline_end, new), may_lack(new, new_end, baseline)] };
    for (name, series) in compared(&baseline.series).filter(|(name, _)| !(by_worker && baseline.is_by_worker(name))) {
        scan.series(name, Some(series), new.series.get(name).copied(), limit);
    }
    if by_worker {
        let lengths = scan.workers(baseline, new);
        length = if lengths.contains(&Ordering::Less) { Ordering::Less } else { length };
    }

    let parting = fingerprints_part(&baseline.run.fingerprints, &new.run.fingerprints);
    // A hash knows no tolerance, so with one the fingerprints only explain what the series show.
    let is_strict = options.rtol == 0.0 && options.atol == 0.0;
    let step = scan.mismatches.iter().map(|mismatch| mismatch.step).min();
    let differing = scan.mismatches.iter().map(|mismatch| (mismatch.name, mismatch.step)).collect();
    let divergence = step.or(parting.filter(|_| is_strict).map(|parting| parting.step)).map(|step| {
        let mut first: Vec<Mismatch> = scan.mismatches.into_iter().filter(|mismatch| mismatch.step == step).collect();
        first.compact_sort_by_key(|mismatch| mismatch.name);
        first.dedup_by_key(|mismatch| mismatch.name);
        let parting = parting.filter(|parting| parting.last_equal_step.is_none_or(|equal| equal < step));
        Divergence {
            step,
            series: first.iter().map(|mismatch| mismatch.name.to_owned()).collect(),
            stage: parting.map(|parting| parting.stage),
            stage_step: parting.map(|parting| parting.step),
            values: first.into_iter().map(Mismatch::into_value).collect(),
            baseline_run: baseline.name().to_owned(),
            new_run: new.name().to_owned(),
        }
    });
    Some(Equality { last_step: last, equal_points: scan.equal_points, length, differing, divergence })
}

#[derive(Clone, Copy)]
struct Limit {
    last: i64,
    /// Whether it is no difference that the baseline, or the new run, lacks a point at the last step.
    may_lack: [bool; 2],
}

struct Mismatch<'a> {
    name: &'a str,
    step: i64,
    baseline: Option<f64>,
    new: Option<f64>,
    is_single: bool,
    worker: Option<(&'a str, i64)>,
}

impl Mismatch<'_> {
    fn into_value(self) -> DifferingValue {
        let text = |value: f64| if self.is_single { format!("{:?}", value as f32) } else { format!("{value:?}") };
        DifferingValue {
            series: self.name.to_owned(),
            baseline: self.baseline.map(text),
            new: self.new.map(text),
            worker: self.worker.map(|(name, step)| (name.to_owned(), step)),
        }
    }
}

struct Scan<'a, 'o> {
    options: &'o Options,
    equal_points: u64,
    mismatches: Vec<Mismatch<'a>>,
}

impl<'a> Scan<'a, '_> {
    /// Notes the first point at which the two differ, if there is one.
    fn series(&mut self, name: &'a str, baseline: Option<&Series>, new: Option<&Series>, limit: Limit) {
        if new.is_some_and(|series| series.timing) {
            return;
        }
        let is_single = [baseline, new].into_iter().flatten().any(|series| series.precision == Precision::Single);
        let empty = Series::default();
        let [mut before, mut after] =
            [baseline, new].map(|series| series.unwrap_or(&empty).points().take_while(|&(step, _)| step <= limit.last));
        let (step, baseline, new) = loop {
            match (before.next(), after.next()) {
                (None, None) => return,
                (Some((step, a)), Some((other, b))) if step == other => {
                    if !self.equal(a, b, is_single) {
                        break (step, Some(a), Some(b));
                    }
                    self.equal_points += 1;
                }
                (Some((step, a)), Some((other, _))) if step < other => break (step, Some(a), None),
                (Some((step, a)), None) => break (step, Some(a), None),
                (_, Some((step, b))) => break (step, None, Some(b)),
            }
        };
        let is_excused = (baseline.is_none() && limit.may_lack[0]) || (new.is_none() && limit.may_lack[1]);
        if !(is_excused && step == limit.last) {
            self.mismatches.push(Mismatch { name, step, baseline, new, is_single, worker: None });
        }
    }

    fn equal(&self, baseline: f64, new: f64, is_single: bool) -> bool {
        let narrow = |value: f64| if is_single { f64::from(value as f32) } else { value };
        let (baseline, new) = (narrow(baseline), narrow(new));
        let gap = (new - baseline).abs();
        baseline == new
            || (baseline.is_nan() && new.is_nan())
            || (gap.is_finite() && gap <= self.options.atol + self.options.rtol * baseline.abs())
    }

    /// Compares the workers in the order of their names, and says how each new one ends against its partner.
    fn workers(&mut self, baseline: &Member<'a>, new: &Member<'a>) -> Vec<Ordering> {
        let (none, mut lengths) = (Named::new(), Vec::new());
        for place in 0..baseline.workers.len().max(new.workers.len()) {
            let (before, after) = (baseline.workers.get(place), new.workers.get(place));
            let Some((worker, series)) = before.or(after) else { continue };
            let [before, after] = [before, after].map(|worker| worker.map_or(&none, |(_, series)| series));
            let ends = last_step(before).zip(last_step(after));
            lengths.extend(ends.map(|(before, after)| after.cmp(&before)));
            let limit =
                Limit { last: ends.map_or(i64::MAX, |(before, after)| before.min(after)), may_lack: [false; 2] };
            let known = self.mismatches.len();
            for (name, _) in compared(series) {
                self.series(name, before.get(name).copied(), after.get(name).copied(), limit);
            }
            for mismatch in &mut self.mismatches[known..] {
                mismatch.worker = Some((worker, mismatch.step));
                mismatch.step = steps_of_all_workers(baseline, mismatch.name, mismatch.step);
            }
        }
        lengths
    }
}

/// The run's step when one of its workers is at `own_step`, had they all advanced together.
fn steps_of_all_workers(member: &Member, name: &str, own_step: i64) -> i64 {
    let ended =
        |series: &Series| series.steps[..series.steps.partition_point(|&step| step <= own_step)].last().copied();
    let ends = member.workers.iter().filter_map(|(_, series)| ended(series.get(name)?));
    ends.fold(0, i64::saturating_add).max(own_step)
}

#[derive(Clone, Copy)]
struct Parting {
    step: i64,
    stage: Stage,
    last_equal_step: Option<i64>,
}

/// The first row that both runs have and whose hashes differ.
fn fingerprints_part(baseline: &[Fingerprint], new: &[Fingerprint]) -> Option<Parting> {
    let mut last_equal_step = None;
    let mut others = new.iter().peekable();
    for row in baseline {
        while others.next_if(|other| other.step < row.step).is_some() {}
        let Some(other) = others.next_if(|other| other.step == row.step) else { continue };
        match row.hashes.iter().zip(&other.hashes).position(|(a, b)| a != b) {
            Some(stage) => return Some(Parting { step: row.step, stage: Stage::ALL[stage], last_equal_step }),
            None => last_equal_step = Some(row.step),
        }
    }
    None
}
