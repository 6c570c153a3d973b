//! The series that measure the clock or the machine, known by each tool's names and by rule. A single word never decides,
//! since `time` is also in `timesteps` and `time_to_goal`.

use super::layout::PHASES;
use super::names;
use crate::compare::usual_metric;
use crate::run::Run;
use crate::series::Series;
use crate::text::split_words;

#[rustfmt::skip]
const NAMES: &[&str] = &[
    // Stable-Baselines3 and OpenAI Baselines
    "time/fps", "time/time_elapsed", "fps", "time_elapsed", "misc/time_elapsed",
    // CleanRL
    "charts/sps", "charts/sps_update", "sps",
    // RLlib, whose ids can read as numbers
    "time_this_iter_s", "time_total_s", "time_since_restore", "timestamp", "pid", "warmup_time", "trial_id",
    "experiment_id", "experiment_tag", "hostname", "node_ip", "time_between_sampling",
    "env_runners/sample", "evaluation/env_runners/sample",
    "episode_duration_sec_mean", "num_env_steps_sampled_per_second", "perf/cpu_util_percent", "perf/ram_util_percent",
    // RSL-RL
    "perf/total_fps", "perf/collection time", "perf/learning_time",
    // Lockstep, where its logs are read without their manifest
    "time/steps_per_second",
    // Spinning Up and TF-Agents
    "time", "steps_per_sec", "global_steps_per_sec", "global_step/sec",
    // Coach, SLM-Lab, Maze, W&B, Acme and DrQ
    "wall-clock time", "wall_t", "time_rollout", "time_epoch", "time_update", "_runtime", "_timestamp",
    "steps_per_second", "walltime", "total_time",
    // Plain tables
    "wall_time", "elapsed", "elapsed_time", "elapsed_seconds", "runtime",
];

/// Groups that hold nothing else, at any depth of a name: RLlib's, and W&B's own.
const GROUPS: &[&str] = &["timers", "sampler_perf", "connector_metrics", "timing_breakdown", "_wandb"];
/// RLlib's groups of results, and how it ends the names of its timers there and outside any group.
const RLLIB_GROUPS: &[&str] = &["info", "env_runners", "evaluation", "learners", "sampler_results", "replay_buffer"];
const RLLIB_ENDINGS: &[&str] = &["_timer", "_time_ms", "_throughput", "_throughput_per_sec"];
/// RLlib's and W&B's gauges, which have a name for each device.
#[rustfmt::skip]
const GAUGES: &[&str] = &[
    "perf/gpu_util_percent", "perf/vram_util_percent",
    "system/cpu", "system/gpu", "system/memory", "system/disk", "system/network", "system/proc",
];

/// Groups in which one word of a quantity marks a timing series.
#[rustfmt::skip]
const PERFORMANCE_GROUPS: &[&str] = &[
    "perf", "performance", "speed", "system", "sys", "time", "times", "usage", "resources", "hardware", "gpu", "cpu",
];
/// The first word of the groups that hold nothing but timing series.
#[rustfmt::skip]
const TIMING_GROUPS: &[&str] = &[
    "timing", "timings", "timer", "timers", "profile", "profiler", "fps", "sps", "throughput", "psutil", "nvsmi", "mfu",
];
const RATE_WORDS: &[&str] = &["fps", "sps", "throughput"];
#[rustfmt::skip]
const DURATION_WORDS: &[&str] = &[
    "time", "timer", "duration", "elapsed", "runtime", "walltime", "wallclock", "latency", "eta", "seconds", "second",
    "secs", "sec", "ms",
];
const MEMORY_WORDS: &[&str] = &["memory", "mem", "ram", "vram", "rss"];
const UTILISATION_WORDS: &[&str] = &["util", "utilization", "utilisation", "usage", "percent", "mfu", "temp", "power"];
#[rustfmt::skip]
const MACHINE_WORDS: &[&str] = &[
    "cpu", "gpu", "cuda", "process", "proc", "allocated", "reserved", "mb", "gb", "mib", "gib", "bytes", "ram", "vram", "rss",
];
/// The parts of a training loop. `episode` is none, since an episode's duration is often the result.
#[rustfmt::skip]
const OPERATION_WORDS: &[&str] = &[
    "step", "steps", "sample", "samples", "sampling", "sampled", "collect", "collection", "collector", "learn", "learning",
    "learner", "update", "updates", "inference", "rollout", "train", "training", "trained", "eval", "evaluation", "epoch",
    "iter", "iteration", "iterations", "batch", "forward", "backward", "optim", "optimizer", "gen", "generation", "data",
    "load", "loading", "wall", "clock", "elapsed", "frames", "tokens", "token", "compile", "sync", "cpu", "gpu",
    "since", "timesteps",
];
#[rustfmt::skip]
const QUALIFIER_WORDS: &[&str] = &[
    "total", "mean", "avg", "max", "min", "peak", "per", "s", "env", "rl", "num", "last", "reduce", "restore", "this",
    "master", "used", "policy", "actor", "critic", "test", "overall", "lifetime", "in",
];

/// Sets [`Series::timing`] on each series of `run`, which must be sorted by name.
pub fn mark_timing_series(run: &mut Run) {
    let by_seconds: Vec<bool> = run.series.iter().map(|series| has_seconds_as_steps(series, run)).collect();
    run.all_series_mut().flatten().for_each(|series| series.timing = is_timing(&series.name));
    run.series.iter_mut().zip(by_seconds).for_each(|(series, by_seconds)| series.timing |= by_seconds);
}

/// rl_games and rsl_rl log each result a second time as `<name>/time`, with elapsed seconds as the step.
fn has_seconds_as_steps(series: &Series, run: &Run) -> bool {
    let Some((stem, axis)) = series.name.rsplit_once(['/', '_']) else { return false };
    if !["time", "walltime", "seconds"].iter().any(|name| axis.eq_ignore_ascii_case(name)) {
        return false;
    }
    let get_bits = |value: &f64| value.to_bits();
    let mut originals =
        ["", "/step", "/iter", "_step"].into_iter().filter_map(|axis| run.series(&format!("{stem}{axis}")));
    originals.any(|original| original.values.iter().map(get_bits).eq(series.values.iter().map(get_bits)))
}

pub fn is_timing(name: &str) -> bool {
    is_listed(name) || (matches_rule(name) && usual_metric([name]).is_none())
}

/// Whether a timing series measures time or memory, of which less is better, rather than a rate or a utilisation.
pub fn is_resource_cost(name: &str) -> bool {
    let words = split_words(name);
    let has_word = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let is_per_second = words.windows(2).any(|pair| pair[0] == "per" && pair[1].starts_with('s') && pair[1] != "step")
        || name.ends_with("/sec");
    let measures_cost = has_word(DURATION_WORDS) || has_word(MEMORY_WORDS) || has_word(&["timers", "timing"]);
    measures_cost && !has_word(RATE_WORDS) && !is_per_second
}

/// A throughput, duration, memory or utilisation name under any prefix. Outside a performance group, every word of the
/// last component must belong to the vocabulary above.
fn matches_rule(name: &str) -> bool {
    let (prefix, last_component) = names::split(name);
    let groups: Vec<Vec<String>> = prefix.split('/').map(split_words).collect();
    if groups.iter().filter_map(|words| words.first()).any(|word| TIMING_GROUPS.contains(&word.as_str())) {
        return true;
    }
    let words = split_words(last_component);
    let words: Vec<&str> = words.iter().map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit())).collect();
    let has_word = |list: &[&str]| words.iter().any(|word| list.contains(word));
    if has_word(&["fps", "sps"]) {
        return true;
    }
    // `time_steps` is a count, and `time_to_goal` a result.
    if words.windows(2).any(|pair| matches!(pair, ["time", "step" | "steps" | "to" | "limit"])) {
        return false;
    }
    let lists =
        [RATE_WORDS, DURATION_WORDS, MEMORY_WORDS, UTILISATION_WORDS, MACHINE_WORDS, OPERATION_WORDS, QUALIFIER_WORDS];
    if !words.iter().all(|word| word.is_empty() || lists.iter().any(|list| list.contains(word))) {
        return false;
    }
    let in_performance_group =
        groups.iter().any(|words| matches!(&words[..], [word] if PERFORMANCE_GROUPS.contains(&word.as_str())));
    let is_rate = has_word(RATE_WORDS) && (has_word(OPERATION_WORDS) || in_performance_group);
    let is_duration = has_word(DURATION_WORDS)
        && (has_word(OPERATION_WORDS) || has_word(&["runtime", "walltime"]) || in_performance_group);
    let is_resource =
        (has_word(MEMORY_WORDS) || has_word(UTILISATION_WORDS)) && (has_word(MACHINE_WORDS) || in_performance_group);
    is_rate || is_duration || is_resource
}

fn is_listed(name: &str) -> bool {
    let name = name.to_lowercase().replacen("system.", "system/", 1);
    let name = name.strip_prefix("ray/tune/").unwrap_or(&name);
    let (group, within) = name.split_once('/').unwrap_or(("", name));
    let of_rllib = RLLIB_GROUPS.contains(&group) || name.starts_with("num_");
    let unscoped = within.strip_prefix("env_runners/").unwrap_or(within);
    let repeats_names = PHASES.contains(&group) || group == "env_runners";
    NAMES.contains(&name)
        || (repeats_names && NAMES.contains(&unscoped))
        || (of_rllib && RLLIB_ENDINGS.iter().any(|ending| name.ends_with(ending)))
        || name.rsplit('/').skip(1).any(|group| GROUPS.contains(&group))
        || GAUGES.iter().any(|gauge| name.starts_with(gauge))
}
