//! Each outside run's name, config, seed and task.

use std::collections::BTreeSet;

use serde_json::Value;

use super::layout::{self, Draft};
use super::limits::{text_weight, weight};
use super::log::{Format, Note};
use super::records::{Files, Record};
use super::settings::{self, Settings};
use super::{Context, Error, merge, names};
use crate::finding::Code;
use crate::run::{Config, Run, Seeding, Seeds};

const SEED_KEYS: [&str; 5] = ["seed", "random_seed", "rng_seed", "manual_seed", "seed_everything"];
#[rustfmt::skip]
const TASK_KEYS: [&str; 11] = [
    "env_id", "env_name", "env", "gym_id", "environment", "environment_name", "env.id", "env.name", "task", "task_name",
    "task.name",
];

pub fn describe(
    mut drafts: Vec<Draft>,
    settings: &[Settings],
    directories: &BTreeSet<String>,
    root: &str,
    context: &Context,
) -> Result<Vec<Run>, Error> {
    drafts.extend(find_runs_without_logs(&drafts, settings, directories));
    let files = Files::new(&drafts, settings);
    let alone = drafts.len() == 1;
    let folder_tasks = tasks_by_layout(&drafts);
    let mut runs = Vec::new();
    for mut draft in drafts {
        let mut run = Run { name: name(&draft, root), ..Run::default() };
        let records = files.records(&mut draft);
        for record in &records {
            run.config_sources.push(record.place.clone());
            for (key, value) in record.config.iter().filter_map(settings::comparable) {
                run.config.entry(key).or_insert(value);
            }
        }
        let model = files.model(&draft);
        if let Some(model) = model {
            (run.code, run.platform) = (model.code.clone(), model.platform.clone());
        }
        let facts =
            run.code.iter().chain(&run.platform).map(|(name, value)| 1 + text_weight(name) + text_weight(value));
        context.spend_runs(1, weight(&run.config) + facts.sum::<usize>())?;

        let path = path(&draft, root, alone);
        if let Some((seeding, source)) = seed(&draft, &records, &path, root, context) {
            (run.seeding, run.seed_source) = (seeding, Some(source));
        }
        run.consecutive_seeds = consecutive_seeds(&run.config, model.is_some());
        let in_config = || find_task(&run.config);
        let in_path = || path.rsplit('/').find_map(names::task_in).map(String::from);
        let in_layout = || folder_tasks.then(|| names::split(&names::join(&draft.folder, &draft.label)).0.to_owned());
        run.task = draft
            .parts
            .iter()
            .find_map(|part| part.log.task.clone())
            .or_else(in_config)
            .or_else(in_path)
            .or_else(in_layout);
        if draft.parts.is_empty() {
            let message = format!("{} is named like the runs beside it, but holds no log", draft.folder);
            run.findings.push(
                Note::new(Code::Incomplete, message, "See why this run stopped, and train it again.").into_finding(),
            );
        }
        merge::merge(&mut draft.parts, &mut run);
        runs.push(run);
    }
    Ok(runs)
}

fn name(draft: &Draft, root: &str) -> String {
    let mut name = names::join(&draft.folder, &draft.label);
    if name.is_empty() {
        let own_stem = |part: &layout::Part| !names::is_conventional(&part.stem) && !part.stem.contains("-tag-");
        name = match &draft.parts[..] {
            [part] if own_stem(part) => names::stem(&part.log.file).into(),
            _ if root.is_empty() => "run".into(),
            _ => names::split(root).1.into(),
        };
    }
    match draft.training {
        (number, 2..) => format!("{name}#{number}"),
        _ => name,
    }
}

/// The names that may say something of this run. The root's says nothing of one among several.
fn path(draft: &Draft, root: &str, alone: bool) -> String {
    let label = draft.parts.iter().find_map(|part| part.log.label.as_deref()).filter(|_| draft.label.is_empty());
    let root = if alone || draft.folder.is_empty() && draft.label.is_empty() { root } else { "" };
    [root, &draft.folder, label.unwrap_or(&draft.label)]
        .iter()
        .fold(String::new(), |path, part| names::join(&path, part))
}

/// The seed in the last part of a path, where `<experiment>/3` counts too, unless the number looks like a date.
fn seed_in_leaf(path: &str) -> Option<u64> {
    let leaf = names::split(path).1;
    let is_number =
        !names::is_policy_directory(path) && leaf.len() <= 5 && leaf.bytes().all(|byte| byte.is_ascii_digit());
    names::seed_in(leaf).map(|(seed, _)| seed).or_else(|| leaf.parse().ok().filter(|_| is_number))
}

/// Whether the runs lie as `<task>/<run>`, under several tasks that have a seed or a name such as `run_1` in common.
fn tasks_by_layout(drafts: &[Draft]) -> bool {
    let paths: BTreeSet<String> = drafts.iter().map(|draft| names::join(&draft.folder, &draft.label)).collect();
    let member = |path: &String| {
        let (parent, leaf) = names::split(path);
        let counts_runs = || names::is_launch(leaf) && seed_in_leaf(parent).is_none();
        seed_in_leaf(path).map(|seed| seed.to_string()).or_else(|| counts_runs().then(|| leaf.into()))
    };
    let Some(members) = paths.iter().map(member).collect::<Option<BTreeSet<String>>>() else { return false };
    let parents: BTreeSet<&str> = paths.iter().map(|path| names::split(path).0).collect();
    parents.len() > 1 && !parents.contains("") && members.len() < paths.len()
}

/// Trainings that crashed before their first log row: directories with no log, which are named like a sibling that is a
/// run, or which hold a config and are named for a seed as a sibling is.
fn find_runs_without_logs(drafts: &[Draft], settings: &[Settings], directories: &BTreeSet<String>) -> Vec<Draft> {
    let logs = drafts.iter().flat_map(|draft| &draft.parts).map(|part| names::split(&part.log.file).0);
    let used: BTreeSet<&str> =
        logs.chain(drafts.iter().map(|draft| &*draft.folder)).flat_map(names::ancestors).collect();
    let has_seed = |directory: &str| names::seed_in(names::split(directory).1).is_some();
    let get_pattern = |directory: &str| {
        let (parent, name) = names::split(directory);
        names::join(parent, &names::mask_digits(name))
    };
    let patterns: BTreeSet<String> = used.iter().copied().map(get_pattern).collect();
    let seeded_parents: BTreeSet<&str> =
        used.iter().filter(|directory| has_seed(directory)).map(|directory| names::split(directory).0).collect();

    let with_config = settings.iter().map(|settings| names::split(&settings.file).0);
    let with_config =
        with_config.filter(|directory| has_seed(directory) && seeded_parents.contains(names::split(directory).0));
    let all = directories.iter().flat_map(|directory| names::ancestors(directory));
    let named_alike = all.filter(|directory| !used.contains(directory) && patterns.contains(&get_pattern(directory)));
    let absent: BTreeSet<&str> =
        with_config.chain(named_alike).filter(|directory| !directory.is_empty() && !used.contains(directory)).collect();
    let create_draft =
        |folder: &str| Draft { folder: folder.into(), label: String::new(), training: (1, 1), parts: Vec::new() };
    absent.into_iter().map(create_draft).collect()
}

/// A top-level key comes before a nested one, which may name a wrapper that all tasks share.
fn find_task(config: &Config) -> Option<String> {
    let top_level = TASK_KEYS.iter().filter_map(|key| config.get(*key));
    let nested = TASK_KEYS.iter().filter_map(|key| setting(config, key));
    // Hydra saves interpolations unresolved.
    top_level.chain(nested).filter_map(Value::as_str).find(|task| !task.contains("${")).map(String::from)
}

/// The value under `key`, or else the least deeply nested one that ends in it.
fn setting<'a>(config: &'a Config, key: &str) -> Option<&'a Value> {
    let ends_in_key = |name: &str| {
        let parts = name.len().checked_sub(key.len()).and_then(|length| name.split_at_checked(length));
        parts
            .is_some_and(|(rest, end)| end.eq_ignore_ascii_case(key) && (rest.is_empty() || rest.ends_with(['.', '/'])))
    };
    let found =
        config.iter().filter(|(name, value)| ends_in_key(name) && (!value.is_null() || name.len() == key.len()));
    found.min_by_key(|(name, _)| name.matches(['.', '/']).count()).map(|(_, value)| value)
}

fn whole_number(value: &Value) -> Option<u64> {
    let from_float = || value.as_f64().filter(|&number| number >= 0.0 && number == libm::trunc(number));
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).or_else(|| from_float().map(|number| number as u64))
}

fn recorded_seed(config: &Config) -> Option<Seeding> {
    let stream = |keys: &[&str]| keys.iter().find_map(|key| whole_number(setting(config, key)?));
    let agent = stream(&["agent_seed", "agent_base_seed", "model_seed"]);
    let environment = stream(&["env_seed", "env_base_seed", "environment_seed"]);
    let recorded = SEED_KEYS.iter().find_map(|key| setting(config, key));
    let Some(run) = recorded.and_then(whole_number).or(agent) else {
        // Tools take a negative seed to mean "draw one".
        return recorded.filter(|value| value.is_null() || value.is_i64()).map(|_| Seeding::Unseeded);
    };
    let evaluation = stream(&["eval_seed", "evaluation_seed"]).unwrap_or(run);
    Some(Seeding::Seeded(Seeds {
        run,
        agent: agent.unwrap_or(run),
        environment: environment.unwrap_or(run),
        evaluation,
    }))
}

fn seed(draft: &Draft, records: &[Record], path: &str, root: &str, context: &Context) -> Option<(Seeding, String)> {
    let seeded = |seed, source: &str| (Seeding::Seeded(Seeds::all(seed)), source.to_owned());
    if let Some(pattern) = &context.options.seed_from {
        let in_files = || {
            draft
                .parts
                .iter()
                .find_map(|part| pattern.seed_in(&part.log.file).filter(|_| part.log.format != Format::Events))
        };
        if let Some(seed) =
            pattern.seed_in(path).or_else(in_files).or_else(|| pattern.seed_in(&names::join(root, path)))
        {
            return Some(seeded(seed, "--seed-from"));
        }
    }
    let in_column = || Some(seeded(draft.parts.iter().find_map(|part| part.log.seed)?, "the seed column"));
    let in_record = |record: &Record| Some((recorded_seed(&record.config)?, record.place.clone()));
    let in_name = || {
        if names::is_session(names::split(path).1) {
            return None;
        }
        let in_leaf = seed_in_leaf(&names::join(&draft.folder, &draft.label));
        let seed = in_leaf.or_else(|| path.rsplit('/').find_map(|name| Some(names::seed_in(name)?.0)))?;
        let of_file = draft
            .parts
            .iter()
            .filter_map(|part| part.log.label.as_deref())
            .any(|label| seed_in_leaf(label) == Some(seed));
        Some(seeded(seed, if of_file { "the run's name" } else { "the folder name" }))
    };
    in_column().or_else(|| records.iter().filter(|record| record.own).find_map(in_record)).or_else(in_name)
}

/// Stable-Baselines3 and CleanRL seed environment `i` with `seed + i`.
fn consecutive_seeds(config: &Config, has_model: bool) -> Option<u32> {
    let is_cleanrl = ["exp_name", "torch_deterministic"].iter().all(|key| config.contains_key(*key));
    let count = config.get("n_envs").filter(|_| has_model).or(config.get("num_envs").filter(|_| is_cleanrl))?;
    whole_number(count)?.try_into().ok()
}
