//! Input that has several plausible readings. A verdict is given only if all of them agree.
//!
//! - A seed with several launches on a side may mean any one launch, the latest, or all of them.
//! - A table that ends in a number with no line terminator may have been cut inside that number.

use std::collections::{BTreeMap, BTreeSet};

use super::member::RunInput;
use super::verdict::Ruling;
use super::{Comparison, Error, FEWEST_RUNS, Options, Verdict, compare_inputs};
use crate::run::{Seeding, Seeds};
use crate::text::{list, steps};

/// With more launches of one seed than this, no verdict covers each of them.
const MAX_LAUNCH_COUNT: usize = 100;

const LAUNCH_REMEDY: &str = "Select one launch of each seed with --runs or --exclude, or remove the stale logs.";

/// Compares the other readings of `sides`. Returns the ruling that replaces that of `primary`, which uses all input.
pub fn reconcile_readings(sides: &[Vec<RunInput>; 2], primary: &Comparison, options: &Options) -> Option<Ruling> {
    let launches = sides.each_ref().map(|side| group_launches(side));
    let launch_count = launches.iter().flatten().map(Vec::len).max().unwrap_or(0);
    let options = &Options { verdict_only: true, ..options.clone() };
    let mut weaker = None;
    let mut check_reading = |result: Result<Comparison, Error>| {
        let Ok(other) = result else { return Some(Verdict::Inconclusive) };
        if other.verdict.exit_code() != primary.verdict.exit_code() {
            return Some(other.verdict);
        }
        if other.verdict == Verdict::Pass
            && (primary.verdict == Verdict::Identical || primary.improved && !other.improved)
        {
            weaker = Some(Ruling::new(other.verdict, other.reason, other.next_step));
        }
        None
    };

    if launch_count > 1 {
        let repeated =
            || sides.iter().zip(&launches).flat_map(|(side, groups)| groups.iter().map(move |group| (side, group)));
        let (side, group) = repeated().find(|(_, group)| group.len() == launch_count)?;
        let example = list(group.iter().map(|&index| &side[index].run.name));
        let subject = format!("A seed has several launches on one side, such as {example}");
        if launch_count > MAX_LAUNCH_COUNT {
            let reason = format!("{subject}. At most {MAX_LAUNCH_COUNT} launches of a seed are compared.");
            return Some(Ruling::new(Verdict::Inconclusive, reason, LAUNCH_REMEDY));
        }
        // A seed with fewer launches keeps its last, so the last reading has the latest launch of every seed.
        for launch_index in 0..launch_count {
            let selected = [0, 1].map(|side| {
                let indices = launches[side].iter().map(|group| group[launch_index.min(group.len() - 1)]);
                indices.map(|index| &sides[side][index]).collect()
            });
            if let Some(verdict) = check_reading(compare_inputs(selected, options)) {
                let reason = format!(
                    "{subject}. All launches together give `{}`, but launch {} of {launch_count} gives `{}`.",
                    primary.verdict.name(),
                    launch_index + 1,
                    verdict.name()
                );
                return Some(Ruling::new(Verdict::Inconclusive, reason, LAUNCH_REMEDY));
            }
        }
    }

    let all_series =
        sides.iter().flatten().flat_map(|input| input.run.series.iter().map(move |series| (input.run, series)));
    let uncertain: Vec<_> =
        all_series.filter_map(|(run, series)| Some((run, series, series.uncertain_step?))).collect();
    if !uncertain.is_empty() && primary.verdict != Verdict::Inconclusive {
        let points = uncertain.iter().map(|&(_, series, step)| (series.name.as_str(), step)).collect();
        let trimmed =
            sides.each_ref().map(|side| side.iter().map(|input| remove_points(input, &points)).collect::<Vec<_>>());
        if let Some(verdict) = check_reading(compare_inputs(trimmed.each_ref().map(Vec::from_iter), options)) {
            let values = uncertain
                .iter()
                .map(|(run, series, step)| format!("{} of {} at step {}", series.name, run.name, steps(*step)));
            let reason = format!(
                "A table ends with no line terminator, so its last value may be cut: {}. With it the verdict is `{}`, \
                 and without it `{}`.",
                list(values),
                primary.verdict.name(),
                verdict.name()
            );
            let remedy = "Copy the file again if it is cut. If its last row is complete, add a newline.";
            return Some(Ruling::new(Verdict::Inconclusive, reason, remedy));
        }
    }
    weaker
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LaunchKey<'a> {
    Directory(&'a str),
    Seed(Seeds),
    Single(usize),
}

/// The indices of the runs of one side, grouped by task and seed, each group in order of name.
fn group_launches(side: &[RunInput]) -> Vec<Vec<usize>> {
    fn get_directory<'a>(input: &RunInput<'a>) -> &'a str {
        input.run.name.rsplit_once('#').map_or(&input.run.name, |(directory, _)| directory)
    }
    // `a#1` and `a#2` are replicates where a few directories hold all runs, and relaunches where each run has its own.
    let has_run_directories = side.iter().map(get_directory).collect::<BTreeSet<_>>().len() >= FEWEST_RUNS;
    let is_relaunch =
        |input: &&RunInput| input.run.name.contains('#') && !matches!(input.run.seeding, Seeding::Seeded(_));
    let relaunched: BTreeSet<&str> = side.iter().filter(is_relaunch).map(get_directory).collect();
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    let has_several_tasks = side.iter().filter_map(|input| input.task.as_ref()).collect::<BTreeSet<_>>().len() > 1;
    for (index, input) in side.iter().enumerate() {
        let key = match input.run.seeding {
            _ if has_run_directories && relaunched.contains(get_directory(input)) => {
                LaunchKey::Directory(get_directory(input))
            }
            Seeding::Seeded(seeds) if !input.run.unrepeatable => LaunchKey::Seed(seeds),
            _ => LaunchKey::Single(index),
        };
        groups.entry((input.task.as_deref().filter(|_| has_several_tasks), key)).or_default().push(index);
    }
    groups.into_values().collect()
}

/// `input` without the last point at each of the series names and steps in `points`, so that partners stay comparable.
fn remove_points<'a>(input: &RunInput<'a>, points: &BTreeSet<(&str, i64)>) -> RunInput<'a> {
    let mut trimmed = input.clone();
    for original in &input.run.series {
        let series = input.get_series(original);
        let name = series.name.as_str();
        // Any other run's point at that step is removed only if it ends the series or the series is uncertain too.
        let uncertain_steps = points.range((name, i64::MIN)..=(name, i64::MAX)).map(|&(_, step)| step);
        let is_affected = |step: &i64| series.uncertain_step == Some(*step) || series.steps.last() == Some(step);
        let find_index = |step: i64| series.steps.iter().rposition(|&other| other == step);
        if let Some(removed_index) =
            uncertain_steps.filter(is_affected).find_map(find_index).filter(|_| series.len() > 1)
        {
            trimmed.replace_series(series.select((0..series.len()).filter(|&index| index != removed_index)));
        }
    }
    trimmed
}
