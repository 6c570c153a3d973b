//! The judge's own error rates, measured through [`compare`] on seeded runs of known quality.
//!
//! Every kind of score has a mean of 100, so the default margin is about 10.

use super::*;

/// The runs a side at each look. The last is the plan of `trainer check --against`.
const PLANS: [&[u64]; 4] = [&[5], &[10], &[20], &[5, 10, 20]];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Normal,
    /// With a long lower tail.
    Skewed,
    /// Three runs in ten find a worse policy.
    TwoPeaked,
    /// Nine runs in ten reach the task's ceiling.
    Saturated,
    /// Half the runs solve the task, and the rest earn nothing.
    AllOrNothing,
}

impl Shape {
    const ALL: [Self; 4] = [Self::Normal, Self::Skewed, Self::TwoPeaked, Self::Saturated];

    fn draw(self, random: &mut Random) -> f64 {
        match self {
            Self::Normal => 100.0 + 10.0 * random.normal(),
            Self::Skewed => 110.0 + 10.0 * libm::log(random.uniform()),
            Self::TwoPeaked => (if random.uniform() < 0.3 { 79.0 } else { 109.0 }) + 3.0 * random.normal(),
            Self::Saturated => 102.5 - if random.uniform() < 0.1 { 50.0 * random.uniform() } else { 0.0 },
            Self::AllOrNothing => 200.0 * random.below(2) as f64,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    None,
    /// Every run ends this much lower.
    Drop(f64),
    /// One run in ten ends at zero, which lowers the mean by one margin.
    Collapses,
}

/// The early and the final level are drawn apart, which gives a false alarm two chances. A change spares the early
/// level, which leaves a false pass only one of the two numbers to get by. Both are the worse case for the judge.
fn run(shape: Shape, change: Change, seed: u64, random: &mut Random) -> Run {
    let (early, end) = (shape.draw(random), shape.draw(random));
    let end = match change {
        Change::Drop(size) => end - size,
        Change::Collapses if random.uniform() < 0.1 => 0.0,
        _ => end,
    };
    let returns = Series::from_points(METRIC, [(0, 0.0), (40, early), (80, early), (90, end), (100, end)]);
    seeded(seed, [returns, Series::from_points("loss", [(100, random.uniform())])])
}

/// Both sides of one comparison, with `size` runs of each task. Only the first task changes.
fn sides(shape: Shape, change: Change, (size, tasks): (u64, usize), random: &mut Random) -> [Vec<Run>; 2] {
    [(0, Change::None), (size, change)].map(|(first, change)| {
        let seeds = (first..first + size).flat_map(|seed| (0..tasks).map(move |task| (task, seed)));
        let run = |(task, seed): (usize, u64)| Run {
            task: Some(task.to_string()),
            ..run(shape, if task == 0 { change } else { Change::None }, seed, random)
        };
        seeds.map(run).collect()
    })
}

/// The percentages of comparisons that give `pass` and `regressed`, looking at each of `sizes` until one decides.
fn rates(shape: Shape, change: Change, (sizes, tasks): (&[u64], usize), trials: u32) -> (f64, f64) {
    let largest = sizes[sizes.len() - 1];
    let random = &mut Random(largest);
    let options = Options { levels: Levels::default().split(sizes.len()), verdict_only: true, ..Options::default() };
    let (mut passes, mut alarms) = (0, 0);
    for _ in 0..trials {
        let [baseline, new] = sides(shape, change, (largest, tasks), random);
        let look = |runs: usize| compare(&baseline[..runs], &new[..runs], &options).unwrap().verdict;
        let verdict =
            sizes.iter().map(|&size| look(size as usize * tasks)).find(|&verdict| verdict != Verdict::Inconclusive);
        passes += u32::from(verdict == Some(Verdict::Pass));
        alarms += u32::from(verdict == Some(Verdict::Regressed));
    }
    (100.0 * f64::from(passes) / f64::from(trials), 100.0 * f64::from(alarms) / f64::from(trials))
}

/// A run that trains `tasks` tasks, of which only the first changes, and logs their mean as the metric. Each task has
/// its own luck, which gives a false alarm the most chances.
fn joint_run(shape: Shape, change: Change, (seed, tasks): (u64, usize), random: &mut Random) -> Run {
    let task = |task: usize| Series {
        name: format!("{METRIC}/{task}"),
        ..run(shape, if task == 0 { change } else { Change::None }, seed, random).series.remove(0)
    };
    let mut series: Vec<Series> = (0..tasks).map(task).collect();
    let mean_at = |row: usize| series.iter().map(|task| task.values[row]).sum::<f64>() / tasks as f64;
    series
        .push(Series::from_points(METRIC, series[0].steps.iter().enumerate().map(|(row, &step)| (step, mean_at(row)))));
    seeded(seed, series.into_iter().chain([Series::from_points("loss", [(100, random.uniform())])]))
}

/// The percentage of comparisons of such runs that give `regressed`.
fn joint_alarms(shape: Shape, change: Change, (size, tasks): (u64, usize), trials: u32) -> f64 {
    let random = &mut Random(size);
    let is_alarm = |_: &u32| {
        let [baseline, new] = [(0, Change::None), (size, change)].map(|(first, change)| {
            (first..first + size).map(|seed| joint_run(shape, change, (seed, tasks), random)).collect::<Vec<_>>()
        });
        compare(&baseline, &new, &Options { verdict_only: true, ..Options::default() }).unwrap().verdict
            == Verdict::Regressed
    };
    100.0 * (0..trials).filter(is_alarm).count() as f64 / f64::from(trials)
}

#[test]
fn tasks_within_a_run_share_the_rate_of_false_alarms() {
    assert!(joint_alarms(Shape::Normal, Change::None, (5, 8), 200) <= 6.0);
    assert!(joint_alarms(Shape::Normal, Change::Drop(25.0), (10, 8), 30) > 85.0);
}

#[test]
fn many_all_or_nothing_tasks_keep_the_rate_of_false_alarms() {
    assert!(joint_alarms(Shape::AllOrNothing, Change::None, (5, 50), 200) <= 5.0);
}

#[test]
#[ignore = "takes minutes; prints the table of docs/verdicts.md for tasks within a run"]
fn print_joint_table() {
    for shape in [Shape::Normal, Shape::TwoPeaked, Shape::AllOrNothing] {
        let alarms = [(5, 10), (10, 10), (5, 50), (10, 50)].map(|size| joint_alarms(shape, Change::None, size, 1000));
        println!("| {shape:?} | {} |", alarms.map(|share| format!("{share:.1}%")).join(" | "));
    }
}

#[test]
fn error_rates_stay_near_five_percent() {
    // 5%, and two and a half standard errors of 250 trials.
    let allowed = 8.5;
    for shape in Shape::ALL {
        for sizes in PLANS {
            // A few saturated runs often all sit at the ceiling. The margin is then 10.25, and a drop of 10 is within it.
            let drop = if shape == Shape::Saturated && sizes != [20] { 11.0 } else { 10.0 };
            let (passes, alarms) = rates(shape, Change::None, (sizes, 1), 250);
            let (false_passes, _) = rates(shape, Change::Drop(drop), (sizes, 1), 250);
            assert!(alarms <= allowed && false_passes <= allowed, "{shape:?} at {sizes:?}: {alarms}, {false_passes}");
            assert!(sizes != [20] || passes > 60.0, "{shape:?}: {passes}");
        }
        assert!(rates(shape, Change::Drop(25.0), (&[10], 1), 50).1 > 85.0, "{shape:?}");
    }
}

#[test]
#[ignore = "takes a minute; prints the table of docs/verdicts.md"]
fn print_table() {
    let cells = Shape::ALL.into_iter().flat_map(|shape| PLANS.map(|sizes| (shape, sizes, 1)));
    for (shape, sizes, tasks) in cells.chain([(Shape::Normal, &[10][..], 5)]) {
        let rates = |change| rates(shape, change, (sizes, tasks), 2000);
        let (passes, alarms) = rates(Change::None);
        let [one, more, collapsing] =
            [Change::Drop(10.0), Change::Drop(11.0), Change::Collapses].map(|change| rates(change).0);
        let caught = rates(Change::Drop(25.0)).1;
        println!(
            "| {shape:?}, {tasks} | {sizes:?} | {alarms:.1}% | {passes:.0}% | {one:.1}% | {more:.1}% | {collapsing:.0}% | {caught:.0}% |"
        );
    }
}
