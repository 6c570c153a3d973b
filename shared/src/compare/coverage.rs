//! Whether the metric covers the steps that a task is tested on, and whether both sides count those steps alike.

use super::curve::Range;
use super::ledger::Blocks;
use super::member::{Member, counted, kept};
use super::notes::Notes;
use super::standing::starts_late;
use super::task::Task;
use super::{Error, metric};
use crate::finding::Code;
use crate::stats::median;
use crate::text::{list, split_words, steps};

/// Records the steps at which the new side has no value of the metric, since a loss there would not be seen.
pub fn record_metric_gaps(task: &Task, notes: &mut Notes) {
    let Some((range, metric)) = task.range.zip(task.metric) else { return };
    let remedy = "Log the metric over the whole run, name another with --metric, or leave the run out with --runs.";
    for member in kept(&task.new).filter(|member| starts_late(member, range)) {
        notes.exclude(Blocks::Pass, format!("the new run {} lacks the first half of {metric}", member.name()), remedy);
    }
    let mut baseline_gaps: Vec<f64> =
        counted(&task.baseline).filter_map(|member| find_longest_gap(member, range)).map(|gap| gap.length).collect();
    let allowed_length = range.tenth().max(2.0 * median(&mut baseline_gaps));
    let gaps: Vec<(&Member, Gap)> = counted(&task.new)
        .filter_map(|member| Some((member, find_longest_gap(member, range)?)))
        .filter(|(_, gap)| gap.length > allowed_length.max(3.0 * gap.mean_interval))
        .collect();
    // One long episode leaves a gap in one run. A gap in many runs, or over a third of the range, is missing data.
    let is_common = 4 * gaps.len() > counted(&task.new).count();
    for (member, gap) in gaps.into_iter().filter(|(_, gap)| is_common || 3.0 * gap.length > range.last - range.first) {
        let (from, to) = (steps(gap.first_step as i64), steps((gap.first_step + gap.length) as i64));
        let reason = format!("the new run {} has no {metric} from step {from} to {to}", member.name());
        notes.add(Code::Incomplete, [member], reason.clone(), remedy);
        notes.exclude(Blocks::Pass, reason, remedy);
    }
}

/// Records an automatic metric that ends long before the runs do.
pub fn record_partial_metric(task: &Task, notes: &mut Notes) {
    let Some((range, name)) = task.range.zip(task.metric) else { return };
    if !metric::measure_coverage(name, &task.baseline, &task.new).reaches_end {
        let reason = format!("{name} ends at step {}, long before the runs do", steps(range.last as i64));
        notes.exclude(
            Blocks::Pass,
            reason,
            "Name a series that spans the run with --metric, or this one to accept it.",
        );
    }
}

/// The steps between two finite points of a run's metric, or after its last one.
struct Gap {
    first_step: f64,
    length: f64,
    /// Between the run's other points.
    mean_interval: f64,
}

fn find_longest_gap(member: &Member, range: Range) -> Option<Gap> {
    let finite = member.metric.as_ref()?.points().filter(|(_, value)| value.is_finite());
    let mut finite_steps = finite.map(|(step, _)| (step as f64).min(range.last));
    let start = finite_steps.next()?;
    // Whether a run may end early is for `standing` to decide.
    let end = range.last.min(member.last_step()? as f64);
    let (mut previous, mut interval_count) = (start, 0.0);
    let mut gap = Gap { first_step: start, length: 0.0, mean_interval: f64::INFINITY };
    for step in finite_steps.chain([end]) {
        if step - previous > gap.length {
            (gap.first_step, gap.length) = (previous, step - previous);
        }
        if step > previous {
            (previous, interval_count) = (step, interval_count + 1.0);
        }
    }
    if interval_count > 1.0 {
        gap.mean_interval = (previous - start - gap.length) / (interval_count - 1.0);
    }
    Some(gap)
}

/// Refuses sides whose step columns count different things, such as `iteration` and `timesteps`.
pub fn check_step_units(task: &Task) -> Result<(), Error> {
    let [Some(baseline), Some(new)] = [&task.baseline, &task.new].map(|members| StepAxis::new(members)) else {
        return Ok(());
    };
    let length_ratio = baseline.last_step.max(new.last_step) / baseline.last_step.min(new.last_step);
    if baseline.columns.iter().any(|column| new.columns.contains(column)) || length_ratio < 1.25 {
        return Ok(());
    }
    let (baseline_units, new_units) = (baseline.get_units(), new.get_units());
    let are_known = !baseline_units.is_empty() && !new_units.is_empty();
    let have_other_names = are_known && baseline_units.iter().all(|unit| !new_units.contains(unit));
    // A column named `step`, or an event file, may count anything. Equally many points over other steps then show it.
    let have_same_points = (baseline.point_count - new.point_count).abs() <= 0.1 * baseline.point_count;
    let has_table = !baseline.columns.is_empty() || !new.columns.is_empty();
    let counts_coarsely = baseline_units.iter().chain(&new_units).any(|&unit| unit != "step") && length_ratio > 10.0;
    if have_other_names || (has_table && have_same_points) || (!are_known && counts_coarsely) {
        return Err(Error::DifferentStepUnits { baseline: baseline.format(), new: new.format() });
    }
    Ok(())
}

/// The x axis of one side, by its median run.
struct StepAxis<'a> {
    /// Empty for event files, monitor files and built-in runs.
    columns: Vec<&'a str>,
    last_step: f64,
    point_count: f64,
}

impl<'a> StepAxis<'a> {
    fn new(members: &[Member<'a>]) -> Option<Self> {
        let scored = || kept(members).filter(|member| member.crash().is_none() && member.metric.is_some());
        let columns = scored().next()?.run.input.step_columns.iter().map(String::as_str).collect();
        let mut ends: Vec<f64> =
            scored().filter_map(|member| Some(*member.metric.as_ref()?.steps.last()? as f64)).collect();
        let mut counts: Vec<f64> =
            scored().filter_map(|member| Some(member.metric_summary?.point_count as f64)).collect();
        Some(Self { columns, last_step: median(&mut ends).max(1.0), point_count: median(&mut counts) })
    }

    /// What the columns count, as far as their names say.
    fn get_units(&self) -> Vec<&'static str> {
        let get_unit = |column: &&str| {
            let words = split_words(column);
            let has_word =
                |prefixes: &[&str]| words.iter().any(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)));
            let units: [(_, &[&str]); 4] = [
                ("episode", &["epi"]),
                ("epoch", &["epoch"]),
                ("iteration", &["iter", "itr", "update"]),
                ("step", &["timestep", "frame", "env", "total"]),
            ];
            units.into_iter().find(|(_, prefixes)| has_word(prefixes)).map(|(unit, _)| unit)
        };
        self.columns.iter().map(get_unit).collect::<Option<_>>().unwrap_or_default()
    }

    fn format(&self) -> String {
        let columns = list(self.columns.iter().map(|column| format!("`{column}`")));
        let name = if columns.is_empty() { "the step of its logs" } else { &columns };
        format!("{name} (up to {})", steps(self.last_step as i64))
    }
}
