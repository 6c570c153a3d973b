//! Runs as CSV, for pandas and spreadsheets. Numbers read back to the same bits.

use std::collections::BTreeSet;
use std::io::{self, Write};

use crate::cells::{push_number, push_step, push_text};
use crate::run::Run;
use crate::series::{Rows, Series};
use crate::stats;

/// Lines are gathered to about this size before they are written.
const CHUNK: usize = 64 << 10;

/// Every point, as `run,series,step,value,wall_time`. The time is blank where the log has no clock.
pub fn points(runs: &[Run], out: impl Write) -> io::Result<()> {
    points_of(runs.iter().flat_map(|run| run.series.iter().map(|series| (run.name.as_str(), series))), out)
}

/// The same for some series, each with the name of its run.
pub fn points_of<'a>(all: impl Iterator<Item = (&'a str, &'a Series)>, mut out: impl Write) -> io::Result<()> {
    let mut lines = b"run,series,step,value,wall_time\n".to_vec();
    for (run, series) in all {
        let mut names = Vec::new();
        for name in [run, &series.name] {
            push_text(&mut names, name);
            names.push(b',');
        }
        for (index, (step, value)) in series.points().enumerate() {
            lines.extend_from_slice(&names);
            push_step(&mut lines, step);
            push_cell(&mut lines, Some(value));
            push_cell(&mut lines, series.wall_times.get(index).copied());
            end_line(&mut lines, &mut out)?;
        }
    }
    out.write_all(&lines)
}

/// For each series and step, the value of each run, then the mean, median, sample deviation and number of the runs
/// that have one there. Nothing is padded or interpolated.
pub fn summary(runs: &[Run], mut out: impl Write) -> io::Result<()> {
    let mut lines = b"series,step".to_vec();
    for run in runs {
        lines.push(b',');
        push_text(&mut lines, &run.name);
    }
    lines.extend_from_slice(b",mean,median,std,n\n");
    let names: BTreeSet<&str> = runs.iter().flat_map(|run| &run.series).map(|series| series.name.as_str()).collect();
    let (absent, mut present) = (Series::default(), Vec::new());
    for name in names {
        let columns: Vec<&Series> = runs.iter().map(|run| run.series(name).unwrap_or(&absent)).collect();
        let mut rows = Rows::new(&columns);
        while let Some((step, points)) = rows.next_row() {
            push_text(&mut lines, name);
            lines.push(b',');
            push_step(&mut lines, step);
            present.clear();
            for (series, point) in columns.iter().zip(points) {
                let value = point.map(|point| series.values[point]);
                push_cell(&mut lines, value);
                present.extend(value);
            }
            let (mean, deviation) = (stats::mean(&present), (present.len() > 1).then(|| stats::deviation(&present)));
            let has_nan = present.iter().any(|value| value.is_nan());
            let median = if has_nan { f64::NAN } else { stats::median(&mut present) };
            [Some(mean), Some(median), deviation].into_iter().for_each(|value| push_cell(&mut lines, value));
            lines.push(b',');
            push_step(&mut lines, present.len() as i64);
            end_line(&mut lines, &mut out)?;
        }
    }
    out.write_all(&lines)
}

fn push_cell(lines: &mut Vec<u8>, value: Option<f64>) {
    lines.push(b',');
    if let Some(value) = value {
        push_number(lines, value);
    }
}

fn end_line(lines: &mut Vec<u8>, out: &mut impl Write) -> io::Result<()> {
    lines.push(b'\n');
    if lines.len() >= CHUNK {
        out.write_all(lines)?;
        lines.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(name: &str, series: &str, points: &[(i64, f64)]) -> Run {
        Run { name: name.into(), series: vec![Series::from_points(series, points.iter().copied())], ..Run::default() }
    }

    #[test]
    fn a_run_that_has_ended_is_not_padded() {
        let runs = [
            run("a", "r", &[(10, 1.0), (20, 4.0)]),
            run("b", "r", &[(10, 2.0), (20, 8.0), (30, 9.0)]),
            run("c", "r", &[(10, 6.0)]),
        ];
        let mut out = Vec::new();
        summary(&runs, &mut out).unwrap();
        let want = "series,step,a,b,c,mean,median,std,n\n\
                    r,10,1.0,2.0,6.0,3.0,2.0,2.6457513110645907,3\n\
                    r,20,4.0,8.0,,6.0,6.0,2.8284271247461903,2\n\
                    r,30,,9.0,,9.0,9.0,,1\n";
        assert_eq!(String::from_utf8(out).unwrap(), want);
    }

    #[test]
    fn names_stay_text_in_a_spreadsheet() {
        let mut out = Vec::new();
        points(&[run("=1+1", "a,\"b\"", &[(-1, -0.5)])], &mut out).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "run,series,step,value,wall_time\n'=1+1,\"a,\"\"b\"\"\",-1,-0.5,\n"
        );
    }
}
