//! Label columns: those that say which task, algorithm or setting a row belongs to, and so divide a table into runs.
//!
//! A text column may also be a flag that changes within a run, and a numeric one a curve. So a column that is not known
//! by name is a label only if the table has several rows for a step and the column tells them apart.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::order::NO_STEP;
use super::placement::check_room;
use super::roles::{self, Roles};
use super::sheet::{Column, Labels, Sheet};
use crate::compare::usual_metric;
use crate::load::{Error, limits};
use crate::sorting::{CollectByInsertion, CompactSort};

#[rustfmt::skip]
const TASK_KEYS: [&str; 11] = [
    "env", "envid", "envname", "environment", "environmentname", "task", "taskname", "taskid", "game", "domain", "scenario",
];
const ALGORITHM_KEYS: [&str; 6] = ["algo", "algorithm", "alg", "agent", "method", "variant"];

/// How the names of columns that number runs, settings or tasks begin.
const INDEX_KEYS: [&str; 8] = ["trial", "run", "rep", "fold", "config", "task", "level", "exp"];

/// A column with more distinct values than this is a label only under a known name.
pub const MAX_LABEL_COUNT: usize = 1024;
/// The steps at which rows are sampled to detect interleaved labels, and the most rows in that sample.
const SAMPLED_STEP_COUNT: usize = 64;
const MAX_SAMPLED_ROWS: usize = 200_000;
/// The label index of a row with a blank cell.
const NO_LABEL: u32 = u32::MAX;

pub fn has_label_name(key: &str) -> bool {
    TASK_KEYS.contains(&key) || ALGORITHM_KEYS.contains(&key)
}

/// The values of the label columns in the rows of one run.
#[derive(Clone, Default)]
pub struct RunLabels {
    pub task: Option<String>,
    /// The values of the columns that vary in the table, joined by `/`.
    pub path: String,
    /// Each column's name and value, except for the task's.
    pub settings: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Grouping {
    pub groups: Vec<RunLabels>,
    /// An index into `groups` for each row. Empty if there are fewer than two groups.
    pub row_groups: Vec<u32>,
}

/// Finds the label columns, and removes them from `roles.values`.
pub fn group_rows(sheet: &mut Sheet, roles: &mut Roles, steps: &[i64]) -> Result<Grouping, Error> {
    let row_count = steps.len();
    let role_columns = [Some(roles.step), roles.clock, roles.run, roles.seed, roles.series];
    let mut selected: Vec<(usize, Labels)> = Vec::new();
    let mut candidates = Vec::new();
    for (index, column) in
        sheet.columns.iter_mut().enumerate().filter(|(index, _)| !role_columns.contains(&Some(*index)))
    {
        let is_text = column.values.is_empty();
        let label_count = column.text_labels.as_ref().or(column.labels.as_ref()).map_or(0, |labels| labels.names.len());
        if is_text && has_label_name(&column.key) && (label_count == 1 || (1..=row_count / 2).contains(&label_count)) {
            selected.extend(column.text_labels.take().map(|labels| (index, labels)));
        } else if !roles.monitor && (label_count > 1 || column.values.len() == row_count) {
            candidates.push(index);
        }
    }
    if !steps.iter().filter(|&&step| step != NO_STEP).is_sorted_by(|earlier, later| earlier < later) {
        select_dividing_columns(sheet, roles, steps, &candidates, &mut selected)?;
    }
    roles.values.retain(|index| selected.iter().all(|(label_index, _)| label_index != index));
    selected.compact_sort_by_key(|&(index, _)| (!TASK_KEYS.contains(&sheet.columns[index].key.as_str()), index));
    build_grouping(sheet, &selected, row_count)
}

/// Adds to `selected` each of the `candidates` that tells apart rows of one run and step.
fn select_dividing_columns(
    sheet: &Sheet,
    roles: &Roles,
    steps: &[i64],
    candidates: &[usize],
    selected: &mut Vec<(usize, Labels)>,
) -> Result<(), Error> {
    let mut partitions = None;
    let mut curve_count = roles.values.len();
    for &index in candidates {
        let column = &sheet.columns[index];
        let is_curve = roles.values.binary_search(&index).is_ok();
        if is_curve && (curve_count == 1 || usual_metric([column.name.as_str()]).is_some()) {
            continue;
        }
        let Some(labels) = collect_labels(column, steps.len()).filter(|_| !roles::counts_steps(&column.key)) else {
            continue;
        };
        check_room(sheet.cells + 2 * steps.len())?;
        let partitions = partitions.get_or_insert_with(|| {
            let role_columns = [roles.run, roles.seed, roles.series].into_iter().flatten();
            let role_labels = role_columns.filter_map(|index| sheet.columns[index].labels.as_ref());
            Partitions::new(role_labels.chain(selected.iter().map(|(_, labels)| labels)).collect(), steps)
        });
        if !partitions.has_repeated_steps {
            break;
        }
        let row_labels = expand_labels(&labels, steps.len());
        if partitions.is_divided_in_blocks(&row_labels, steps)
            || (!is_row_counter(column, &labels) && partitions.is_interleaved(&row_labels, column.is_numeric()))
        {
            partitions.divide(&row_labels, steps);
            curve_count -= usize::from(is_curve);
            selected.push((index, labels));
        }
    }
    Ok(())
}

/// None unless the column has from 2 to [`MAX_LABEL_COUNT`] distinct values, in at least two rows each on average.
fn collect_labels(column: &Column, row_count: usize) -> Option<Labels> {
    let max_count = MAX_LABEL_COUNT.min(row_count / 2);
    let labels = if column.is_numeric() {
        let mut distinct_values = BTreeSet::new();
        for run in column.values.chunk_by(|one, other| one.to_bits() == other.to_bits()) {
            distinct_values.insert(run[0].to_bits());
            if distinct_values.len() > max_count {
                return None;
            }
        }
        if distinct_values.len() < 2 {
            return None;
        }
        let texts: BTreeMap<u64, String> =
            distinct_values.into_iter().map(|bits| (bits, f64::from_bits(bits).to_string())).collect_by_insertion();
        let mut labels = Labels::default();
        for (row, value) in column.points() {
            labels.push(row as u32, &texts[&value.to_bits()]);
        }
        labels
    } else {
        column.text_labels.as_ref().or(column.labels.as_ref())?.clone()
    };
    (2..=max_count).contains(&labels.names.len()).then_some(labels)
}

/// Whether a column counts from 0 or 1, as the episodes of one evaluation or parallel environments do.
fn is_row_counter(column: &Column, labels: &Labels) -> bool {
    let first = column.values.iter().copied().fold(f64::INFINITY, f64::min);
    let is_index = |value: &f64| *value == libm::trunc(*value) && *value < first + labels.names.len() as f64;
    let is_named = has_label_name(&column.key) || INDEX_KEYS.iter().any(|key| column.key.starts_with(key));
    (first == 0.0 || first == 1.0) && column.values.iter().all(is_index) && !is_named
}

/// The label index of each row.
fn expand_labels(labels: &Labels, row_count: usize) -> Vec<u32> {
    let mut row_labels = vec![NO_LABEL; row_count];
    for (rows, label) in &labels.rows {
        row_labels[rows.start as usize..rows.end as usize].fill(*label);
    }
    row_labels
}

/// Replaces each row's index by one for its combination with `row_labels`. Returns the first row of each combination.
fn combine_labels(indices: &mut [u32], row_labels: &[u32]) -> Vec<usize> {
    let mut combinations: HashMap<(u32, u32), u32> = HashMap::new();
    let mut first_rows = Vec::new();
    let mut previous = None;
    for (row, (index, &label)) in indices.iter_mut().zip(row_labels).enumerate() {
        let key = (*index, label);
        *index = match previous {
            Some((previous_key, combined)) if previous_key == key => combined,
            _ => *combinations.entry(key).or_insert_with(|| {
                first_rows.push(row);
                first_rows.len() as u32 - 1
            }),
        };
        previous = Some((key, *index));
    }
    first_rows
}

/// The rows of a table, divided by the label columns found so far.
#[derive(Default)]
struct Partitions {
    /// The partition of each row.
    indices: Vec<u32>,
    /// The steps of some partition repeat or fall.
    has_repeated_steps: bool,
    /// For each partition and sampled step that has several rows, those rows.
    sampled_rows: Vec<Vec<usize>>,
}

impl Partitions {
    fn new(columns: Vec<&Labels>, steps: &[i64]) -> Self {
        let mut partitions = Self { indices: vec![0; steps.len()], ..Self::default() };
        for labels in columns {
            combine_labels(&mut partitions.indices, &expand_labels(labels, steps.len()));
        }
        partitions.find_repeated_steps(steps);
        partitions
    }

    fn divide(&mut self, row_labels: &[u32], steps: &[i64]) {
        combine_labels(&mut self.indices, row_labels);
        self.find_repeated_steps(steps);
    }

    fn find_repeated_steps(&mut self, steps: &[i64]) {
        let rows = || steps.iter().copied().zip(&self.indices).enumerate().filter(|(_, (step, _))| *step != NO_STEP);
        let mut last_steps = vec![NO_STEP; self.indices.iter().max().map_or(0, |&last| last as usize + 1)];
        self.has_repeated_steps =
            rows().any(|(_, (step, &index))| std::mem::replace(&mut last_steps[index as usize], step) >= step);
        if !self.has_repeated_steps {
            return;
        }
        let stride = steps.len().div_ceil(SAMPLED_STEP_COUNT).max(1);
        let sampled_steps: BTreeSet<i64> = steps.iter().copied().step_by(stride).collect();
        let mut sample: BTreeMap<(i64, u32), Vec<usize>> = BTreeMap::new();
        for (row, (step, &index)) in rows().filter(|(_, (step, _))| sampled_steps.contains(step)).take(MAX_SAMPLED_ROWS)
        {
            sample.entry((step, index)).or_default().push(row);
        }
        self.sampled_rows = sample.into_values().filter(|rows| rows.len() > 1).collect();
    }

    /// Whether the label changes only where the step falls or another partition begins, and varies within a partition.
    fn is_divided_in_blocks(&self, row_labels: &[u32], steps: &[i64]) -> bool {
        let is_boundary = |row: usize| {
            steps[row] < steps[row - 1] || steps[row - 1] == NO_STEP || self.indices[row] != self.indices[row - 1]
        };
        if !(1..steps.len()).all(|row| row_labels[row] == row_labels[row - 1] || is_boundary(row)) {
            return false;
        }
        // A label that the rows of one step never differ in, as in a table sorted by step, divides nothing.
        let mut last_rows: HashMap<u32, usize> = HashMap::new();
        let mut has_overlap = false;
        for row in (0..steps.len()).filter(|&row| steps[row] != NO_STEP) {
            let previous = last_rows.insert(self.indices[row], row);
            if let Some(previous) = previous.filter(|&previous| row_labels[previous] != row_labels[row]) {
                if steps[row] > steps[previous] {
                    return false;
                }
                has_overlap = true;
            }
        }
        has_overlap
    }

    /// Whether the rows of one step mostly differ in the label. A numeric label must take a small set of values equally
    /// often at each step, which a flag or a count that is logged for each episode does not.
    fn is_interleaved(&self, row_labels: &[u32], is_numeric: bool) -> bool {
        let (mut divided_count, mut max_label_count) = (0, 0);
        let mut all_labels = BTreeSet::new();
        for rows in &self.sampled_rows {
            let mut labels: Vec<u32> = rows.iter().map(|&row| row_labels[row]).collect();
            labels.compact_sort();
            let counts: Vec<usize> = labels.chunk_by(|one, other| one == other).map(<[u32]>::len).collect();
            let is_balanced = counts.iter().all(|&count| count == counts[0]);
            divided_count += usize::from(counts.len() > 1 && is_balanced);
            max_label_count = max_label_count.max(counts.len());
            all_labels.extend(labels);
        }
        let sample_size = self.sampled_rows.len();
        if is_numeric {
            sample_size > 2 && 10 * divided_count >= 9 * sample_size && all_labels.len() == max_label_count
        } else {
            3 * divided_count > 2 * sample_size
        }
    }
}

fn build_grouping(sheet: &mut Sheet, selected: &[(usize, Labels)], row_count: usize) -> Result<Grouping, Error> {
    let mut grouping = Grouping::default();
    let mut first_rows = vec![0; usize::from(!selected.is_empty())];
    for (_, labels) in selected.iter().filter(|(_, labels)| labels.names.len() > 1) {
        check_room(sheet.cells + row_count)?;
        grouping.row_groups.resize(row_count, 0);
        first_rows = combine_labels(&mut grouping.row_groups, &expand_labels(labels, row_count));
        limits::check_series(first_rows.len())?;
    }
    sheet.cells += grouping.row_groups.len() / 2;
    for row in first_rows {
        let mut group = RunLabels::default();
        let (mut task_parts, mut path_parts) = (Vec::new(), Vec::new());
        for (index, labels) in selected {
            let column = &sheet.columns[*index];
            let value = match &labels.names[..] {
                [only] => only,
                names => {
                    let entry = labels.rows.get(labels.rows.partition_point(|(rows, _)| rows.end as usize <= row));
                    let Some((_, label)) = entry.filter(|(rows, _)| rows.start as usize <= row) else { continue };
                    let value = &names[*label as usize];
                    // A bare number in a run's name would be read as its seed.
                    path_parts.push(if column.is_numeric() {
                        format!("{}={value}", column.name)
                    } else {
                        value.clone()
                    });
                    value
                }
            };
            if TASK_KEYS.contains(&column.key.as_str()) {
                task_parts.push(value.as_str());
            } else {
                group.settings.push((column.name.clone(), value.clone()));
            }
        }
        group.task = (!task_parts.is_empty()).then(|| task_parts.join("/"));
        group.path = path_parts.join("/");
        grouping.groups.push(group);
    }
    Ok(grouping)
}
