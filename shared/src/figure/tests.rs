//! Charts from runs to SVG.

use super::*;
use crate::run::Run;
use crate::series::Series;
use crate::stats::Band;

fn runs(curves: &[&[(i64, f64)]]) -> Vec<Run> {
    let run = |(index, points): (usize, &&[(i64, f64)])| Run {
        name: format!("run-{index}"),
        series: vec![Series::from_points("return", points.iter().copied())],
        ..Run::default()
    };
    curves.iter().enumerate().map(run).collect()
}

fn chart(sides: &[&[Run]], mode: Mode) -> Chart {
    let sides: Vec<_> = sides.iter().map(|runs| Side { name: "side", runs, renamed: &[] }).collect();
    Chart::new(&sides, None, &Spec { series: "return".into(), mode, ..Spec::default() })
}

#[test]
fn a_run_that_has_ended_is_not_padded() {
    let runs = runs(&[&[(0, 1.0)], &[(0, 2.0), (10, 4.0)], &[(0, 6.0), (10, 8.0)]]);
    let mean = chart(&[&runs], Mode::Mean);
    let (start, end) = (&mean.read(0.0)[0], &mean.read(10.0)[0]);
    assert_eq!((start.value, start.runs, end.value, end.runs), (3.0, Some(3), 6.0, Some(2)));
    assert!((start.band.unwrap().1 - 3.0 - 2.6458).abs() < 1e-4);
    assert_eq!(chart(&[&runs], Mode::Median).read(0.0)[0].value, 2.0);
    assert_eq!(chart(&[&runs], Mode::Runs).read(10.0).len(), 2);
}

#[test]
fn a_mean_marks_the_nans_that_it_leaves_out() {
    let mean = chart(&[&runs(&[&[(0, 1.0), (5, f64::NAN)], &[(0, 2.0), (5, 4.0)]])], Mode::Mean);
    assert_eq!(mean.read(5.0).iter().map(|at| (at.value, at.runs)).collect::<Vec<_>>(), [(4.0, Some(1))]);
    assert!(mean.lines.iter().any(|line| *line.xs == [5.0] && line.ys[0].is_nan()));
}

#[test]
fn a_difference_covers_only_the_steps_that_both_sides_reach() {
    let (baseline, new) = (runs(&[&[(0, 1.0), (10, 3.0)]]), runs(&[&[(0, 1.0), (5, 7.0), (10, 2.0), (20, 9.0)]]));
    let line = &chart(&[&baseline, &new], Mode::Difference).lines[0];
    assert_eq!((&line.xs[..], &line.ys[..]), (&[0.0, 5.0, 10.0][..], &[0.0, 5.0, -1.0][..]));
}

#[test]
fn extreme_values_and_windows_give_finite_figures() {
    let values = [0.0, -0.0, 1.0, 1.0 + f64::EPSILON, f64::MAX, f64::MIN, 5e-324, f64::NAN, f64::INFINITY];
    let windows = [None, Some((3.0, 3.0)), Some((9.0, 2.0)), Some((-1e300, 1e300)), Some((1.0, 1.0 + 1e-15))];
    for (index, (a, b)) in values.iter().flat_map(|&a| values.map(|b| (a, b))).enumerate() {
        let runs = runs(&[&[(0, a), (5, b)], &[(i64::MAX, b)], &[]]);
        for mode in [Mode::Runs, Mode::Mean, Mode::Iqm, Mode::Difference] {
            let window = windows[index % windows.len()].map(|(from, to)| Span { from, to });
            let canvas = Canvas { window, log: index % 2 == 0, ..Canvas::PAPER };
            let svg = Scene::new(&chart(&[&runs, &runs[..1]], mode), canvas).to_svg();
            assert!(!svg.contains("NaN") && !svg.contains("21474836"), "{a} {b} {mode:?} {window:?}\n{svg}");
        }
    }
}

#[test]
fn the_band_can_be_chosen_and_the_runs_filtered() {
    let runs = runs(&[&[(0, 1.0)], &[(0, 2.0)], &[(0, 6.0)]]);
    let read = |band, filter: &str| {
        let spec = Spec { series: "return".into(), mode: Mode::Mean, band, runs: filter.into(), ..Spec::default() };
        let reading = &Chart::new(&[Side { name: "side", runs: &runs, renamed: &[] }], None, &spec).read(0.0)[0];
        (reading.value, reading.band)
    };
    assert_eq!(read(Some(Band::Range), ""), (3.0, Some((1.0, 6.0))));
    assert_eq!(read(Some(Band::None), ""), (3.0, None));
    assert_eq!(read(Some(Band::Range), "RUN-0, run -2"), (3.5, Some((1.0, 6.0))));
}

#[test]
fn runs_have_colours_of_their_own_only_while_there_is_one_side() {
    let runs = runs(&[&[(0, 3.0)], &[(0, 2.0)]]);
    let colors = |sides: &[&[Run]]| chart(sides, Mode::Runs).read(0.0).iter().map(|at| at.color).collect::<Vec<_>>();
    assert_eq!(colors(&[&[], &runs]), [0, 1]);
    assert_eq!(colors(&[&runs, &runs[..1]]), [0, 1, 0]);
}

#[test]
fn the_run_that_failed_is_drawn_beside_the_mean_and_its_end_marked() {
    use crate::compare::tests::{METRIC, cut, judge, learners};
    let (baseline, mut new) = (learners(0..6, 100.0), learners(6..12, 100.0));
    new[2] = cut(new[2].clone(), 2800);
    let sides = [&baseline, &new].map(|runs| Side { name: "side", runs, renamed: &[] });
    let spec = Spec { series: METRIC.into(), mode: Mode::Mean, ..Spec::default() };
    let chart = Chart::new(&sides, Some(&judge(&baseline, &new)), &spec);
    assert_eq!(chart.mark, Some((2800.0, "seed-8 has no value after step 2,800".into())));
    assert!(chart.read(1000.0).iter().any(|reading| reading.label == "seed-8"));
}
