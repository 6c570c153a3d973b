//! What a table's columns are for, going by the names that the common tools give them.

use super::sheet::{Column, Sheet, short};
use crate::compare::usual_metric;
use crate::load::{Error, names};

/// Columns that count steps, best first: environment steps, then any steps, then coarser counters.
const STEPS: &[&str] = &[
    "timetotaltimesteps",         // Stable-Baselines3
    "totalsteps",                 // Coach
    "timestepstotal",             // RLlib
    "numenvstepssampledlifetime", // RLlib's newer stack
    "envrunnersnumenvstepssampledlifetime",
    "totalenvinteracts",  // Spinning Up
    "misctotaltimesteps", // OpenAI Baselines
    "timestepssofar",
    "totaltimesteps",
    "explorationnumstepstotal", // RLkit
    "explnumstepstotal",
    "diagnosticscumsteps", // rlpyt
    "cumsteps",
    "actorsteps", // Acme
    "totalnumsteps",
    "totalenvsteps",
    "environmentsteps",
    "environmentstep",
    "envsteps",
    "envstep",
    "globalstep",
    "globalsteps",
    "trainerglobalstep", // Lightning through W&B
    "frame",             // SLM-Lab
    "totalt",
    "frames",
    "totalframes",
    "numtimesteps",
    "timesteps",
    "timestep",
    "step",
    "steps",
    "numsteps",
    "trainingstep",
    "trainstep",
    WANDB_STEP,
    "trainingiteration",
    "iteration",
    "iter",
    "itr",
    "update",
    "epoch",
    "episode",
    "episodes",
    "epi",
];

/// W&B's count of calls to `log`, which every row of its histories has.
const WANDB_STEP: &str = "_step";

/// Columns that are nothing but the clock, and so are no series.
const CLOCKS: [&str; 4] = ["walltime", "_timestamp", "timestamp", "wallclocktime"];
/// Series of elapsed seconds, which can serve as the clock.
const ELAPSED: [&str; 5] = ["timetimeelapsed", "timetotals", "wallt", "_runtime", "time"];
const RUNS: [&str; 4] = ["run", "runid", "runname", "dirname"];
const SERIES: [&str; 5] = ["series", "tag", "metric", "key", "name"];
const SEED: &str = "seed";

/// A name without case, spaces or punctuation, except for the underscore that marks W&B's own columns.
pub fn key(name: &str) -> String {
    let mark = name.starts_with('_').then_some('_');
    mark.into_iter().chain(name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)).collect()
}

/// The key of a name such as `train/global_step` without its group.
fn last_key(name: &str) -> String {
    key(names::split(name).1)
}

pub fn counts_steps(key: &str) -> bool {
    STEPS.contains(&key)
}

pub fn may_label(key: &str) -> bool {
    RUNS.contains(&key) || SERIES.contains(&key) || key == SEED
}

/// RLlib repeats its whole config in every row.
pub fn holds_settings(name: &str) -> bool {
    name == "config" || name.starts_with("config/")
}

pub fn is_header(names: &[String], x: Option<&str>) -> bool {
    let (keys, x): (Vec<String>, _) = (names.iter().map(|name| key(name)).collect(), x.map(key));
    is_monitor(keys.iter().map(String::as_str))
        || is_chart(names.iter().map(String::as_str))
        || names.iter().any(|name| name.contains('/') && STEPS.contains(&last_key(name).as_str()))
        || keys.iter().any(|key| STEPS.contains(&key.as_str()) || (Some(key) == x.as_ref() && !key.is_empty()))
}

fn is_monitor<'a>(keys: impl Iterator<Item = &'a str> + Clone) -> bool {
    ["r", "l", "t"].iter().all(|wanted| keys.clone().any(|key| key == *wanted))
}

/// A chart of W&B's has its x axis first, under any name, and then each line with the bounds of its band.
fn is_chart<'a>(names: impl Iterator<Item = &'a str> + Clone) -> bool {
    names.clone().skip(1).all(|name| name.contains(" - ")) && names.skip(1).any(|name| name.ends_with("__MIN"))
}

/// The error for a table with these column `names`. One with a single row is a summary, and holds no curve.
pub fn no_step_column<'a>(
    names: impl ExactSizeIterator<Item = &'a str> + Clone,
    row_count: usize,
    x: Option<&str>,
) -> Error {
    let is_metric = |name: &&str| row_count > 1 && usual_metric([*name]).is_some();
    let metrics = names.clone().filter(is_metric).take(16).map(|name| short(name).into()).collect();
    let columns = Sheet::describe_columns(names);
    match x {
        Some(name) => Error::NoSuchColumn { name: name.into(), columns, metrics },
        None => Error::NoStepColumn { columns, metrics },
    }
}

/// Indices of columns.
pub struct Roles {
    /// In a monitor file this holds each episode's length, and the step is their running sum.
    pub step: usize,
    pub monitor: bool,
    /// Whether `--x` chose the step column.
    pub named: bool,
    pub clock: Option<usize>,
    pub run: Option<usize>,
    pub seed: Option<usize>,
    /// In a table with one row a point, the column that names the series.
    pub series: Option<usize>,
    /// The columns that hold curves.
    pub values: Vec<usize>,
}

pub fn assign(sheet: &Sheet, x: Option<&str>) -> Result<Roles, Error> {
    let columns = &sheet.columns;
    let find = |key: &str| columns.iter().position(|column| column.key == key);
    let named = x.and_then(|x| columns.iter().position(|column| column.name == x).or_else(|| find(&key(x))));
    let has_numbers = |&index: &usize| columns[index].is_numeric();
    let monitor = named.is_none()
        && is_monitor(columns.iter().map(|column| column.key.as_str()))
        && (sheet.comment.is_object() || !STEPS.iter().any(|key| find(key).is_some()));
    let step = named
        .or(find("l").filter(|_| monitor))
        .or(is_chart(columns.iter().map(|column| column.name.as_str())).then_some(0))
        .or_else(|| step_column(columns))
        .ok_or_else(|| no_step_column(columns.iter().map(|column| column.name.as_str()), sheet.lines.len(), x))?;

    let is_clock = |column: &Column| CLOCKS.contains(&column.key.as_str()) || (monitor && column.key == "t");
    let clocks = monitor.then_some("t").into_iter().chain(CLOCKS).chain(ELAPSED);
    let clock = clocks.filter_map(find).find(has_numbers);
    let label = |key: &&str| find(key).filter(|&index| index != step && is_label(&columns[index], sheet));
    let value = find("value");
    let series = value.and_then(|_| SERIES.iter().filter_map(|key| find(key)).find(|&at| !columns[at].is_numeric()));
    let run = RUNS.iter().find_map(|key| label(key).or(find(key).filter(|_| series.is_some())));
    let seed = label(&SEED);
    let holds_curve = |&index: &usize| {
        let column = &columns[index];
        let has_role = (index == step && !monitor) || is_clock(column) || [run, seed].contains(&Some(index));
        let is_index = column.name.starts_with("Unnamed: ");
        !has_role && !is_index && !holds_settings(&column.name) && column.is_numeric()
    };
    let values = (0..columns.len()).filter(|&index| series.is_none() || Some(index) == value).filter(holds_curve);
    Ok(Roles { step, monitor, named: named.is_some(), clock, run, seed, series, values: values.collect() })
}

fn step_column(columns: &[Column]) -> Option<usize> {
    let last_keys: Vec<String> = columns.iter().map(|column| last_key(&column.name)).collect();
    let whole = STEPS.iter().filter_map(|key| columns.iter().position(|column| column.key == *key));
    let grouped = STEPS.iter().filter_map(|key| last_keys.iter().position(|last| last == key));
    let known: Vec<usize> = whole.chain(grouped).collect();
    let numeric = || known.iter().copied().filter(|&index| columns[index].is_numeric());
    let keyed = |keys: &[&str]| numeric().map(|index| &columns[index]).find(|column| keys.contains(&&*column.key));
    let (calls, episodes) = (keyed(&[WANDB_STEP]), keyed(&["episode", "epoch"]));
    let serves = |column: &Column| {
        let (rises, falls) = turns(column);
        // `steps` beside `episode` is often each episode's length, and `step` may begin again with each.
        let moves_one_way = column.values.len() < 2 || rises.max(falls) > 4 * rises.min(falls);
        let within_episodes = falls > 1 && episodes.is_some_and(|episodes| turns(episodes) == (falls, 0));
        let too_sparse = calls.is_some_and(|calls| column.values.len() < calls.values.len() - calls.values.len() / 10);
        !too_sparse && ((moves_one_way && !within_episodes) || rises_for_each_series(column, columns))
    };
    numeric().find(|&index| serves(&columns[index])).or_else(|| numeric().next()).or(known.first().copied())
}

/// Whether the steps rise over the rows of each other column. Lightning logs validation batches under a counter of their
/// own, in the same column as the training step.
fn rises_for_each_series(step_column: &Column, columns: &[Column]) -> bool {
    let mut others = columns.iter().filter(|column| !std::ptr::eq(*column, step_column) && column.is_numeric());
    let has_every_row = step_column.rows.stretches().eq(std::iter::once(0..step_column.values.len()));
    has_every_row
        && others.all(|column| {
            let steps = column.rows.iter().filter_map(|row| step_column.values.get(row));
            steps.is_sorted_by(|earlier, later| earlier < later)
        })
}

/// How often a column rises from one row to the next, and how often it falls.
fn turns(column: &Column) -> (usize, usize) {
    let pairs = || column.values.windows(2);
    (pairs().filter(|pair| pair[1] > pair[0]).count(), pairs().filter(|pair| pair[1] < pair[0]).count())
}

/// A column with a new value in nearly every row, such as each episode's seed, does not divide the rows into runs.
fn is_label(column: &Column, sheet: &Sheet) -> bool {
    let distinct = column.labels.as_ref().map_or(0, |labels| labels.names.len());
    distinct == 1 || (distinct > 0 && (2 * distinct <= sheet.lines.len() || !column.is_numeric()))
}
