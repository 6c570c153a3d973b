use super::*;
use crate::compare::tests::run_of;
use crate::run::{Run, Status};
use crate::series::Series;
use crate::stats::Random;

fn gate(keys: &str) -> Gate {
    from_toml(&format!("gates = [{{ {keys} }}]")).unwrap().remove(0)
}

/// A run whose series `r` has the values at steps 100, 200 and so on.
fn episodes(values: &[f64]) -> Run {
    run_of("run", [Series::from_points("r", (1..).map(|i| 100 * i).zip(values.iter().copied()))])
}

fn failure(keys: &str, runs: &[Run]) -> Option<Failure> {
    let results = evaluate(&[gate(keys)], &runs.iter().collect::<Vec<_>>());
    assert_eq!(results.len(), 1);
    results[0].failure
}

#[test]
fn each_kind_survives_being_written_and_read() {
    #[derive(Serialize)]
    struct Spec {
        steps: u32,
        gates: Vec<Gate>,
    }
    let gates = [
        "series = 'r', at = 0, min = 0, max = 0, every = true",
        "series = 'r', reaches = -7.9, window = 10, within_episodes = 250, stop = true, task = 'a'",
        "series = 'loss', falls_to = 0.1, window = 1, within_steps = 5",
        "max_seconds = 60",
    ];
    let spec = Spec { steps: 1, gates: gates.map(gate).into() };
    assert_eq!(from_toml(&toml::to_string(&spec).unwrap()).unwrap(), spec.gates);
}

#[test]
fn a_bad_gate_is_refused_with_its_line() {
    let cases = [
        ("series = 'r'\nminimum = 1", "unknown field `minimum`"),
        ("series = 'r'", "needs `min`"),
        ("min = 1", "needs `series`"),
        ("series = 'r'\nmin = 2\nmax = 1", "above its `max`"),
        ("series = 'r'\nmin = nan", "finite"),
        ("series = 'r'\nmin = 1\nat = -1", "negative"),
        ("series = 'r'\nreaches = 1\nwindow = 0", "`window` of 1 or more"),
        ("series = 'r'\nreaches = 1\nfalls_to = 1\nwindow = 1", "mixes kinds"),
        ("series = 'r'\nmin = 1\nstop = true", "mixes kinds"),
        ("series = 'r'\nmax_seconds = 1", "mixes kinds"),
        ("max_seconds = 0", "above 0"),
    ];
    for (keys, want) in cases {
        let error = from_toml(&format!("[[gates]]\n{keys}")).unwrap_err().to_string();
        assert!(error.contains(want) && error.contains("line "), "{error}");
    }
}

#[test]
fn bounds_are_inclusive_and_may_be_zero_or_negative() {
    let run = [episodes(&[-20.0, -14.0, 0.0, 0.5])];
    assert_eq!(failure("series = 'r', at = 200, min = -14, max = -14", &run), None);
    assert_eq!(failure("series = 'r', at = 200, min = 0", &run), Some(Failure::TooLow));
    assert_eq!(failure("series = 'r', at = 300, min = 0, max = 0", &run), None);
    assert_eq!(failure("series = 'r', max = 0", &run), Some(Failure::TooHigh));

    let mut narrow = episodes(&[f64::from(0.95f32)]);
    narrow.series[0].precision = Precision::Single;
    assert_eq!(failure("series = 'r', min = 0.95", &[narrow]), None);
}

#[test]
fn missing_data_never_meets_a_gate() {
    let run = [episodes(&[1.0, f64::NAN, 1.0, 1.0])];
    assert_eq!(failure("series = 'r', at = 390, min = 0", &run), None);
    for keys in [
        "series = 'r', at = 420, min = 0",
        "series = 'r', at = 50, min = 0",
        "series = 'r', at = 200, max = 9",
        "series = 'other', max = 9",
        "series = 'r', reaches = 0, window = 3",
        "series = 'r', min = 0, task = 'other'",
        "max_seconds = 9",
    ] {
        assert_eq!(failure(keys, &run), Some(Failure::NoData), "{keys}");
    }
}

#[test]
fn the_median_run_is_judged_unless_every_is_set() {
    let runs = [episodes(&[1.0]), episodes(&[5.0]), episodes(&[9.0])];
    for rule in ["min = 5", "reaches = 5, window = 1"] {
        assert_eq!(failure(&format!("series = 'r', {rule}"), &runs), None);
        assert_eq!(failure(&format!("series = 'r', {rule}"), &runs[..2]), Some(Failure::TooLow));
        assert_eq!(failure(&format!("series = 'r', {rule}, every = true"), &runs), Some(Failure::TooLow));
    }
    assert_eq!(failure("series = 'r', min = 4, max = 6", &runs), None);
    let mostly_empty = [episodes(&[9.0]), episodes(&[]), episodes(&[])];
    assert_eq!(failure("series = 'r', min = 0", &mostly_empty), Some(Failure::NoData));
    assert_eq!(failure("series = 'r', max = 9", &mostly_empty), Some(Failure::NoData));
}

#[test]
fn only_a_full_window_within_the_budget_counts() {
    // A lone first score, divided by the window, would be -7.9 and pass.
    assert_eq!(failure("series = 'r', reaches = -7.9, window = 10", &[episodes(&[-79.0])]), Some(Failure::NoData));
    let run = [episodes(&[-1.0, -9.0, -9.0, -3.0, -1.0, -20.0])];
    let within = |budget: &str| failure(&format!("series = 'r', reaches = -2, window = 2, {budget}"), &run);
    assert_eq!([within("within_steps = 500"), within("within_steps = 499")], [None, Some(Failure::TooLow)]);
    assert_eq!([within("within_episodes = 5"), within("within_episodes = 4")], [None, Some(Failure::TooLow)]);
    assert_eq!(failure("series = 'r', falls_to = -11, window = 2", &run), Some(Failure::TooHigh));
    assert_eq!(failure("series = 'r', falls_to = -10.5, window = 2", &run), None);
    assert_eq!(
        failure("series = 'r', reaches = 0.1, window = 10", &[episodes(&[&[-1e300][..], &[0.1; 10]].concat())]),
        None
    );
}

#[test]
fn our_own_rows_are_weighed_by_their_episodes() {
    let series = |name, values: [f64; 3]| Series::from_points(name, [100, 200, 300].into_iter().zip(values));
    let run =
        [run_of("run", [series("train/return", [10.0, 100.0, 200.0]), series("train/episodes", [9.0, 12.0, 13.0])])];
    // The last two rows hold four episodes, with a mean of 125.
    assert_eq!(failure("series = 'train/return', reaches = 125, window = 4", &run), None);
    assert_eq!(failure("series = 'train/return', reaches = 126, window = 4", &run), Some(Failure::TooLow));
    assert_eq!(
        failure("series = 'train/return', reaches = 125, window = 4, within_episodes = 12", &run),
        Some(Failure::TooLow)
    );

    let uncounted = [run_of("run", [series("eval/return", [1.0; 3])])];
    assert_eq!(
        failure("series = 'eval/return', reaches = 0, window = 1, within_episodes = 9", &uncounted),
        Some(Failure::NoData)
    );
}

#[test]
fn a_failure_tells_a_time_limit_from_a_crash() {
    let mut run = episodes(&[1.0, 2.0]);
    run.series[0].wall_times = vec![1000.0, 1060.0].into();
    assert_eq!(failure("max_seconds = 60", &[run.clone()]), None);
    assert_eq!(failure("max_seconds = 59", &[run.clone()]), Some(Failure::TimeLimit));
    for (reason, want) in [("exit code 1", Failure::Crash), (TIME_LIMIT_REASON, Failure::TimeLimit)] {
        run.status = Status::Failed { reason: reason.to_owned() };
        assert_eq!(failure("series = 'r', min = 0", &[run.clone()]), Some(want));
    }
}

#[test]
fn watching_row_by_row_stops_where_a_plain_moving_average_does() {
    let mut random = Random(3);
    for window in 1..40 {
        let values: Vec<f64> = (0..200).map(|row| f64::from(row) + 30.0 * random.normal()).collect();
        let reached = values.windows(window).position(|values| values.iter().sum::<f64>() / window as f64 >= 120.0);
        let want = reached.map(|start| 100 * (start + window) as i64);
        let gates = [gate(&format!("series = 'r', reaches = 120, window = {window}, stop = true"))];
        let mut watch = Watch::new(&gates);
        let stopped = (1..=values.len()).find(|&rows| watch.should_stop(&episodes(&values[..rows]).series));
        assert!(want.is_some());
        assert_eq!(stopped.map(|rows| 100 * rows as i64), want);
        assert_eq!(Watch::new(&gates).stop_step(&episodes(&values).series), want);
    }
}

#[test]
fn a_run_stops_only_when_all_its_stopping_gates_are_met() {
    let reaching = |keys: &str| gate(&format!("series = 'r', window = 1, {keys}"));
    let stop_step = |gates: &[Gate]| Watch::new(gates).stop_step(&episodes(&[1.0, 2.0, 3.0]).series);
    assert_eq!(stop_step(&[reaching("reaches = 1")]), None);
    assert_eq!(stop_step(&[reaching("reaches = 2, stop = true"), reaching("reaches = 1, stop = true")]), Some(200));
    assert_eq!(stop_step(&[reaching("reaches = 2, stop = true"), reaching("reaches = 4, stop = true")]), None);
}
