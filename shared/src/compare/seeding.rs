//! Findings about how the runs were seeded.

use std::collections::BTreeSet;

use super::SeedMatch;
use super::member::{Member, STREAMS, kept};
use super::notes::Notes;
use super::repeats::{report_ignored_seeds, twin_workers};
use super::settings::Settings;
use super::task::Task;
use crate::finding::Code;
use crate::run::Seeding;
use crate::sorting::{CollectByInsertion, CompactSort};
use crate::text::{count, list, ranges, steps};

/// How other tools' configs end the key of the evaluation's seed.
const EVALUATION_SEEDS: [&str; 5] =
    ["eval_seed", "eval_env_seed", "evaluation_seed", "evaluation_config_seed", "test_seed"];

/// How other tools' configs name the number of parallel environments.
const ENV_COUNT_KEYS: [&str; 6] = ["n_envs", "num_envs", "nenvs", "num_env", "num_processes", "training_num"];

pub fn report(task: &Task, notes: &mut Notes) {
    different_seeds(task, notes);
    same_seed_diverged(task, notes);
    report_ignored_seeds(&task.baseline, &task.new, notes);
    for members in [&task.baseline, &task.new] {
        let members: Vec<&Member> = kept(members).filter(|member| !member.series.is_empty()).collect();
        let Some(side) = members.first().map(|member| member.side.name()) else { continue };
        neighbouring_seeds(&members, side, notes);
        shared_episodes(&members, side, notes);
        reused_for_evaluation(&members, side, notes);
    }
    unknown_seeds(task, notes);
}

fn different_seeds(task: &Task, notes: &mut Notes) {
    // Runs that were left out count too: a crash does not change which seeds were asked for.
    let seeds = |members: &[Member]| members.iter().filter_map(Member::streams).collect_by_insertion::<BTreeSet<_>>();
    let (before, after) = (seeds(&task.baseline), seeds(&task.new));
    if before.is_empty() || after.is_empty() || before == after {
        return;
    }
    let of_stream =
        |seeds: &BTreeSet<[u64; 3]>, stream: usize| seeds.iter().map(|all| all[stream]).collect::<BTreeSet<_>>();
    let mut changes: Vec<(Vec<&str>, String)> = Vec::new();
    for (stream, (_, name)) in STREAMS.iter().enumerate() {
        let (before, after) = (of_stream(&before, stream), of_stream(&after, stream));
        let change = format!("the baseline has {}, the new side {}", ranges(&before), ranges(&after));
        match changes.iter_mut().find(|(_, known)| *known == change) {
            _ if before == after => {}
            Some((names, _)) => names.push(name),
            None => changes.push((vec![name], change)),
        }
    }
    let parts: Vec<_> =
        changes.iter().map(|(names, change)| format!("the {} seeds differ: {change}", list(names))).collect();
    let message = if parts.is_empty() {
        "the agent, environment and evaluation seeds are combined differently on the two sides".to_owned()
    } else {
        parts.join("; ")
    };
    let is_unshared = |member: &&Member| member.streams().is_some_and(|s| !before.contains(&s) || !after.contains(&s));
    let remedy = "Runs of different seeds differ by chance. Use the same seeds, or five or more runs a side.";
    notes.add(Code::SeedDiffers, task.baseline.iter().chain(&task.new).filter(is_unshared), message, remedy);
}

/// What may explain two results of one seed, and what to do.
pub fn suspects(settings: &Settings) -> (String, &'static str) {
    match settings.in_words() {
        Some(words) => (
            format!("what else differs: {words}"),
            "If that difference is meant to change results, judge it over five or more seeds a side.",
        ),
        None => (
            "no recorded config, code or platform differs".to_owned(),
            "Unless the code changed, some randomness escapes the seed: check the model, the environments, their \
             action spaces and any threads.",
        ),
    }
}

fn same_seed_diverged(task: &Task, notes: &mut Notes) {
    let diverged: Vec<_> = task.divergences().filter(|(pair, _)| pair.seeds == SeedMatch::Same).collect();
    let Some(first) = diverged.iter().map(|(_, divergence)| divergence).min_by_key(|divergence| divergence.step) else {
        return;
    };
    let (baseline, new): (Vec<_>, Vec<_>) = diverged.iter().map(|(pair, _)| (pair.baseline, pair.new)).unzip();
    let (cause, remedy) = suspects(&Settings::differences(&baseline, &new));
    let place = format!("step {}", steps(first.step));
    let message = match new.as_slice() {
        [only] => format!(
            "{} has the seed of the baseline's {}, and parts from it at {place}",
            only.name(),
            first.baseline_run
        ),
        _ => format!(
            "{} part from baseline runs of the same seed, first {} at {place}",
            count(new.len(), "new run"),
            first.new_run
        ),
    };
    notes.add(Code::SameSeedDiverged, new.into_iter().chain(baseline), format!("{message}; {cause}"), remedy);
}

/// How many environments a run has, and whether its tool is known to give them the seeds `seed + i`.
fn count_environments(member: &Member) -> Option<(u64, bool)> {
    if let Some(env_count) = member.run.consecutive_seeds {
        return Some((env_count.into(), true));
    }
    let is_env_count =
        |key: &str| ENV_COUNT_KEYS.contains(&key.rsplit(['.', '/']).next().unwrap_or(key).to_lowercase().as_str());
    let recorded = member.run.config.iter().find_map(|(key, value)| value.as_u64().filter(|_| is_env_count(key)));
    // A run with fingerprints is Lockstep's, which derives each stream by hashing.
    member.run.fingerprints.is_empty().then(|| (recorded.unwrap_or(member.workers.len() as u64), false))
}

fn neighbouring_seeds(members: &[&Member], side: &str, notes: &mut Notes) {
    let mut spans: Vec<(u64, (u64, bool), &Member)> = members
        .iter()
        .filter_map(|&member| Some((member.seeds()?.environment, count_environments(member)?, member)))
        .collect();
    spans.compact_sort_by_key(|&(seed, ..)| seed);
    let overlaps: Vec<_> =
        spans.windows(2).filter(|pair| (1..pair[0].1.0).contains(&(pair[1].0 - pair[0].0))).collect();
    let Some(&[(first, (width, is_known), _), (second, ..)]) = overlaps.first().copied() else { return };
    let shared = format!("seeds {first} and {second} have {} in common", width - (second - first));
    let message = match is_known {
        true => format!("{side} runs share environment streams: {width} workers take seed + i, so {shared}"),
        false => {
            format!("{side} runs may share environment streams: if their {width} environments take seed + i, {shared}")
        }
    };
    let remedy = format!("Space the seeds at least {width} apart, such as 0, 1000 and 2000.");
    notes.add(Code::SeedOverlap, overlaps.into_iter().flatten().map(|&(.., member)| member), message, &remedy);
}

fn shared_episodes(members: &[&Member], side: &str, notes: &mut Notes) {
    let twins: Vec<_> = members.iter().map(|&m| (m, twin_workers(m))).filter(|(_, twins)| !twins.is_empty()).collect();
    let details = list(twins.iter().map(|(member, twins)| format!("workers {} of {}", list(twins), member.name())));
    let message = format!("on the {side} side, the same episodes are logged by {details}");
    let remedy = "Give each worker a seed of its own, after its process has started.";
    notes.add(Code::SeedOverlap, twins.iter().map(|&(member, _)| member), message, remedy);
}

fn reused_for_evaluation(members: &[&Member], side: &str, notes: &mut Notes) {
    let reuses = |member: &&Member| {
        // A run with fingerprints is Lockstep's, whose streams differ by role even under one seed.
        let Some(seeds) = member.seeds().filter(|_| member.run.fingerprints.is_empty()) else { return false };
        let width = member.run.consecutive_seeds.map_or(1, u64::from);
        let recorded = member.run.config.iter().filter_map(|(key, value)| Some((key, value.as_u64()?)));
        recorded.filter(|(_, seed)| seed.checked_sub(seeds.environment).is_some_and(|offset| offset < width)).any(
            |(key, _)| {
                let key = key.to_ascii_lowercase().replace(['.', '-'], "_");
                EVALUATION_SEEDS.iter().any(|ending| key.ends_with(ending))
            },
        )
    };
    let reusing: Vec<&Member> = members.iter().copied().filter(reuses).collect();
    let message =
        format!("on the {side} side, evaluation reuses a training seed in {}", list(reusing.iter().map(|m| m.name())));
    notes.add(Code::SeedOverlap, reusing, message, "Evaluate on seeds that training never sees.");
}

fn unknown_seeds(task: &Task, notes: &mut Notes) {
    let kinds = [
        (Seeding::Unseeded, "the record says unseeded", "Pass a seed to the model and to its environments."),
        (
            Seeding::Unknown,
            "no seed is recorded",
            "Save the seed in a config file beside the logs or in the folder's name (seed_3), or use --seed-from.",
        ),
    ];
    for (seeding, words, remedy) in kinds {
        let sides = [&task.baseline, &task.new].map(|members| {
            kept(members).filter(|m| m.run.seeding == seeding && !m.series.is_empty()).collect::<Vec<_>>()
        });
        let parts = sides.iter().filter_map(|members| {
            let names = list(members.iter().map(|member| member.name()));
            let noun = format!("{} run", members.first()?.side.name());
            Some(format!("{} ({names})", count(members.len(), &noun)))
        });
        let message = format!("{words} for {}, so the seeds cannot be checked", list(parts));
        notes.add(Code::SeedUnknown, sides.concat(), message, remedy);
    }
}
