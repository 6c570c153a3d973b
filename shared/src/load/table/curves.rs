//! Cutting a sheet into runs and series.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::exports::Export;
use super::labels::{self, Grouping};
use super::order::{self, NO_STEP};
use super::placement::{Placement, check_room};
use super::roles::{self, Roles};
use super::sheet::{Column, Sheet, short};
use crate::compare::usual_metric;
use crate::finding::Code;
use crate::load::log::{CALENDAR_TIME, Format, Log, Note, Replaced};
use crate::load::{Context, Error, limits, names};
use crate::run::{Config, UnreadInput};
use crate::series::{self, Series};
use crate::text;

/// A run within a file: its name and seed, as far as the file gives them, its group and the number of its training.
type RunKey = (Option<String>, Option<u64>, u32, u32);

/// As in a [`Log`].
#[derive(Default)]
struct Curves {
    series: Vec<Series>,
    left_out: Vec<String>,
    replaced: Replaced,
}

pub fn cut(mut sheet: Sheet, file: &str, format: Format, context: &Context) -> Result<Vec<Log>, Error> {
    let empty = || Log { file: file.into(), format, ..Log::default() };
    if sheet.columns.is_empty() {
        return Ok(vec![Log { notes: sheet.damage.note(file).into_iter().collect(), ..empty() }]);
    }
    let mut roles = roles::assign(&sheet, context.options.x.as_deref())?;
    context.found_x.fetch_or(roles.named, Ordering::Relaxed);
    sheet.cells += sheet.lines.len();
    check_room(sheet.cells)?;
    let mut steps = steps(&sheet, &roles)?;
    let has_cut_row = drop_cut_row(&mut sheet, &roles, &mut steps);
    let Grouping { groups, row_groups } = labels::group_rows(&mut sheet, &mut roles, &steps)?;
    let checked_steps = &steps[..steps.len() - usize::from(has_cut_row)];
    let unread = find_unplaced_metrics(&sheet, &roles, checked_steps, file);
    let mut notes = check_cells(&mut sheet, &roles, &steps, file);
    notes.extend(sheet.damage.note(file));

    let placement = Placement::new(&mut sheet, &roles, steps, row_groups)?;
    let mut runs = collect(&mut sheet, &roles, placement, file, context)?;
    if runs.is_empty() {
        runs.insert((None, None, 0, 0), Curves::default());
    }
    let log = |((label, seed, group, _), Curves { series, left_out, replaced }): (RunKey, Curves)| {
        let group = groups.get(group as usize).cloned().unwrap_or_default();
        let label = label.or(seed.map(|seed| format!("seed_{seed}"))).unwrap_or_default();
        let settings: Config = group.settings.into_iter().map(|(key, value)| (key, value.into())).collect();
        let monitor_task = sheet.comment["env_id"].as_str().filter(|id| !matches!(*id, "" | "None"));
        let mut notes = notes.clone();
        notes.extend(replaced.note(file));
        let first_time = series.iter().filter_map(|series| series.wall_times.first().copied()).reduce(f64::min);
        Log {
            format: if roles.monitor { Format::Monitor } else { format },
            label: Some(names::join(&group.path, &label)).filter(|label| !label.is_empty()),
            seed,
            task: group.task.or(monitor_task.map(|id| short(id).into())),
            configs: Vec::from_iter((!settings.is_empty()).then(|| ("the label columns".to_owned(), settings))),
            step_column: (!roles.monitor).then(|| sheet.columns[roles.step].name.clone()),
            unread: Vec::from_iter(unread.clone()),
            start: sheet.comment["t_start"].as_f64().or(first_time.filter(|&time| time > CALENDAR_TIME)),
            series,
            left_out,
            notes,
            ..empty()
        }
    };
    Ok(runs.into_iter().map(log).collect())
}

/// Each row's step.
fn steps(sheet: &Sheet, roles: &Roles) -> Result<Vec<i64>, Error> {
    let column = &sheet.columns[roles.step];
    let mut steps = vec![NO_STEP; sheet.lines.len()];
    let mut sum = 0;
    for (row, value) in column.points().filter(|(_, value)| !value.is_nan()) {
        if value != libm::trunc(value) || value.abs() > 2e18 || (roles.monitor && value < 0.0) {
            let fault = format!("{value} in `{}` is no count of steps; name another column with --x", column.name);
            return Err(Error::Line { line: sheet.lines[row].into(), fault });
        }
        sum = if roles.monitor { i64::saturating_add(sum, value as i64) } else { value as i64 };
        steps[row] = sum;
    }
    if let Some(row) = column.text_rows.iter().next().filter(|_| column.values.is_empty()) {
        let fault = format!("`{}` holds text rather than steps; name another column with --x", column.name);
        return Err(Error::Line { line: sheet.lines[row].into(), fault });
    }
    Ok(steps)
}

/// Drops an unterminated last row whose last cell is a step that falls or a label that changes. Read as it stands, the
/// cut cell would replace earlier points or begin another run. Returns whether the row was dropped.
fn drop_cut_row(sheet: &mut Sheet, roles: &Roles, steps: &mut [i64]) -> bool {
    let (Some(location), Some(column)) = (sheet.unterminated_row.clone(), sheet.columns.last()) else { return false };
    let [.., previous_step, last_step] = steps else { return false };
    let is_cut = if roles.step == sheet.columns.len() - 1 && !roles.monitor {
        let digits = last_step.to_string();
        *last_step < *previous_step
            && previous_step.to_string().len() > digits.len()
            && column.values[0] < *previous_step as f64
    } else {
        let labels = column.labels.as_ref().or(column.text_labels.as_ref());
        labels.is_some_and(|labels| match labels.rows[..] {
            [.., (_, previous), (ref rows, last)] => {
                rows.len() == 1
                    && labels.names[previous as usize].starts_with(&labels.names[last as usize])
                    && last as usize == labels.names.len() - 1
            }
            _ => false,
        })
    };
    if is_cut {
        *last_step = NO_STEP;
        sheet.damage.add_cut(location);
    }
    is_cut
}

/// The ledger entry for values of a known metric in rows that have no step. A single last row is a footer.
fn find_unplaced_metrics(sheet: &Sheet, roles: &Roles, steps: &[i64], file: &str) -> Option<UnreadInput> {
    let body_steps = steps.split_last().map(|(_, body)| body).filter(|body| body.contains(&NO_STEP))?;
    let is_unplaced = |column: &&Column| {
        usual_metric([column.name.as_str()]).is_some()
            && column.rows.iter().any(|row| body_steps.get(row) == Some(&NO_STEP))
    };
    let columns = roles.values.iter().map(|&index| &sheet.columns[index]).filter(is_unplaced);
    let names: Vec<String> = columns.map(|column| column.name.clone()).collect();
    let step_column = &sheet.columns[roles.step].name;
    let reason = format!("has {} in rows with no `{step_column}`; name another column with --x", text::list(&names));
    (!names.is_empty()).then(|| UnreadInput { file: file.into(), reason, series: Some(names) })
}

/// Notes the cells that give no point although they are not blank.
fn check_cells(sheet: &mut Sheet, roles: &Roles, steps: &[i64], file: &str) -> Vec<Note> {
    let mut unplaced = vec![false; steps.len()];
    if steps.contains(&NO_STEP) {
        let rows = roles.values.iter().flat_map(|&index| sheet.columns[index].points());
        rows.for_each(|(row, _)| unplaced[row] = steps[row] == NO_STEP);
    }
    // Text in place of a step is damage, except in a footer such as `Total`.
    let end = steps.iter().rposition(|&step| step != NO_STEP).unwrap_or(0);
    for index in roles.values.iter().copied().filter(|&index| index != roles.step).chain([roles.step]) {
        let Column { name, text_rows, .. } = &sheet.columns[index];
        for row in text_rows.iter() {
            if if index == roles.step { unplaced[row] && row < end } else { steps[row] != NO_STEP } {
                sheet.damage.add(|| format!("has text in place of a number in `{name}` on line {}", sheet.lines[row]));
            }
        }
    }
    let mut notes = Vec::new();
    let with_units = || sheet.columns.iter().filter(|column| column.has_units && !column.is_numeric());
    if with_units().next().is_some() {
        let names = text::list(with_units().map(|column| format!("`{}`", column.name)));
        let message = format!("{file} has numbers with units in {names}; they were left out");
        notes.push(Note::new(Code::Incomplete, message, "Put the unit in the column's name."));
    }
    let Some(first) = unplaced.iter().position(|&unplaced| unplaced) else { return notes };
    let message = format!(
        "{file} has no `{}` in {} of its rows, first on line {}; their values were left out",
        sheet.columns[roles.step].name,
        unplaced.iter().filter(|&&unplaced| unplaced).count(),
        sheet.lines[first],
    );
    notes.push(Note::new(Code::Incomplete, message, "Log the step in every row, or name another column with --x."));
    notes
}

/// The series of each run.
fn collect(
    sheet: &mut Sheet,
    roles: &Roles,
    mut placement: Placement,
    file: &str,
    context: &Context,
) -> Result<BTreeMap<RunKey, Curves>, Error> {
    let uncertain_row = placement.locate_last_row().filter(|_| sheet.unterminated_row.is_some());
    let last_column = sheet.columns.len() - 1;
    let export = Export::recognise(sheet, roles, file);
    let [runs, seeds, names] = [roles.run, roles.seed, roles.series]
        .map(|column| column.and_then(|index| sheet.columns[index].labels.take()).unwrap_or_default().names);
    let mut all: BTreeMap<RunKey, Curves> = BTreeMap::new();
    let mut count = 0;
    for &index in &roles.values {
        let column = &mut sheet.columns[index];
        let Some((column_run, column_name)) = export.names(column) else { continue };
        let (column_run, column_name) = (column_run.map(String::from), column_name.to_owned());
        let freed = column.values.len();
        let by_place = placement.split(column, sheet.cells)?;
        count += by_place.len();
        limits::check_series(count)?;
        sheet.cells = sheet.cells + by_place.values().map(cells_of).sum::<usize>() - freed;
        for (place @ [run, seed, name, group, training], points) in by_place {
            let uncertain_step =
                uncertain_row.filter(|row| index == last_column && row.0 == place).map(|(_, step)| step);
            let (run, seed) = (column_run.as_ref().or(runs.get(run as usize)), seeds.get(seed as usize));
            let number = seed.and_then(|seed| seed.trim_end_matches(".0").parse().ok());
            let run = match (run, seed) {
                (Some(run), Some(seed)) if seeds.len() > runs.len() => Some(format!("{run}/seed_{seed}")),
                _ => run.or(seed.filter(|_| number.is_none())).cloned(),
            };
            let name = names.get(name as usize).unwrap_or(&column_name).clone();
            context.spend_series(name.len() + run.as_ref().map_or(0, String::len))?;
            let curves = all.entry((run, number, group, training)).or_default();
            let before = sheet.cells;
            sheet.cells -= cells_of(&points);
            // Workers' episodes are merged by their lengths, so a monitor file is filtered only after that.
            if !(roles.monitor || curves.series.is_empty() || context.may_want_series(&name, file)) {
                curves.left_out.push(name);
                continue;
            }
            context.spend_points(points.len())?;
            let mut series = Series { name, precision: export.precision(), uncertain_step, ..points };
            // Shared steps are in order already.
            if series.steps.unshared() > 0 && !series.steps.is_sorted() {
                check_room(before + order::CELLS_A_ROW * series.len())?;
                order::settle(&mut series, &mut curves.replaced);
            }
            curves.series.push(series);
            series::share_last(&mut curves.series);
            sheet.cells += curves.series.last().map_or(0, cells_of);
        }
    }
    Ok(all)
}

fn cells_of(series: &Series) -> usize {
    series.steps.unshared() + series.values.len() + series.wall_times.unshared()
}
