//! Whatever the runs hold, a comparison ends, survives JSON and can be reported.

use super::*;
use crate::report;

fn pick<T: Clone>(random: &mut Random, choices: &[T]) -> T {
    choices[random.below(choices.len())].clone()
}

fn odd_series(random: &mut Random, name: &str, oddness: usize) -> Series {
    let odd_steps = [i64::MIN, -1, 0, 0, 1 << 60, i64::MAX - 1, i64::MAX];
    let odd_values = [f64::MAX, f64::MIN, 5e-324, 0.0, -0.0, 1e-200, f64::NAN, f64::INFINITY];
    let length = if random.below(100) < oddness { random.below(3) } else { 12 };
    let mut steps: Vec<i64> =
        (0..length as i64).map(|i| if random.below(100) < oddness { pick(random, &odd_steps) } else { i }).collect();
    steps.sort_unstable();
    let odd_values = &odd_values[..pick(random, &[6, 6, 6, 6, 6, 6, 6, 8])];
    let mut value = || if random.below(100) < oddness { pick(random, odd_values) } else { random.normal() };
    let mut series = Series::from_points(name, steps.into_iter().map(|step| (step, value())));
    series.wall_times = series.values.clone().into();
    series
}

fn odd_side(random: &mut Random, oddness: usize, tasks: usize) -> Vec<Run> {
    let run = |index: usize| {
        let mut run = seeded(random.below(40) as u64, [METRIC, "loss"].map(|name| odd_series(random, name, oddness)));
        run.task = Some((index % tasks).to_string());
        run.status = Status::Finished;
        if random.below(100) < oddness {
            match random.below(6) {
                0 => run = crashed(run),
                1 => run = unseeded("", run),
                2 => run = marked(run, Code::Damaged),
                3 => run.status = Status::Unknown,
                4 => (run.seeding, run.consecutive_seeds) = (Seeding::Seeded(Seeds::all(u64::MAX)), Some(u32::MAX)),
                _ => {
                    run.workers =
                        vec![Worker { name: String::new(), series: vec![odd_series(random, METRIC, oddness)] }; 2]
                }
            }
        }
        run
    };
    (0..7 * tasks).map(run).collect()
}

#[test]
fn odd_runs_never_panic_and_give_only_finite_numbers() {
    let gates = "gates = [{ series = 'loss', at = 9223372036854775807, min = 0 }, { series = 'loss', max = 0 },
                          { series = 'loss', reaches = 1, window = 2, stop = true }, { max_seconds = 1 }]";
    let mut verdicts = BTreeSet::new();
    for seed in 0..1500 {
        let random = &mut Random(seed);
        let (oddness, tasks) = (pick(random, &[0, 1, 5, 30, 100]), pick(random, &[1, 2]));
        let baseline = odd_side(random, oddness, tasks);
        let new = if seed % 5 == 0 { baseline.clone() } else { odd_side(random, oddness, tasks) };
        let options = Options {
            margin: pick(random, &[None, None, Some(0.0), Some(1e-300), Some(1e100)]),
            exact: seed % 7 == 0,
            gates: if seed % 9 == 0 { gate::from_toml(gates).unwrap() } else { Vec::new() },
            ..Options::default()
        };
        let Ok(result) = compare(&baseline, &new, &options) else { continue };
        let json = serde_json::to_string(&result).unwrap();
        assert_eq!(serde_json::from_str::<Comparison>(&json).ok().as_ref(), Some(&result), "seed {seed}");
        assert_eq!((result.baseline_runs.len(), result.new_runs.len()), (baseline.len(), new.len()));
        assert_says(&report::terminal(&result, ["a", "b"], report::Terminal::default()), result.verdict.name());
        verdicts.insert(result.verdict.name());
    }
    assert_eq!(verdicts.len(), 6);
}
