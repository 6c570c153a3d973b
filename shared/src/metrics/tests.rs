use super::Measure::*;
use super::*;

/// Returns of 22.5 more than these strengths, at steps 500, 1000 and so on.
fn run(strengths: &[f64]) -> Run {
    let steps = (500..).step_by(500);
    let returns = Series::from_points("return", steps.clone().zip(strengths.iter().map(|strength| strength + 22.5)));
    let updates = Series::from_points("train/updates", steps.zip([0.0, 10.0, 20.0, 40.0]));
    Run { series: vec![returns, updates], ..Run::default() }
}

fn measured(runs: &[Run], measure: Measure) -> Value {
    of_trial(&runs.iter().map(|run| Curve::new(run, "return", Some(22.5))).collect::<Vec<_>>(), measure)
}

#[test]
fn the_worked_example() {
    let runs = [run(&[10.0, 40.0, 30.0, 80.0]), run(&[20.0, 20.0, 50.0, 60.0])];
    for (count, measure, want) in [
        (1, Strength, 40.0),
        (1, MaxStrength, 80.0),
        (1, FinalStrength, 80.0),
        (1, SampleEfficiency, 0.00075),
        (1, TrainingEfficiency, (4.0 + 1.5 + 2.0) / 160.0),
        (1, Stability, 0.875),
        (1, Min, 32.5),
        (2, Strength, 38.75),
        (2, Stability, 0.9375),
        (2, Final, 92.5),
        (2, Consistency, 0.3613),
    ] {
        let got = measured(&runs[..count], measure).unwrap();
        assert!((got / want - 1.0).abs() < 1e-4, "{measure} of {count} is {got}");
    }
}

#[test]
fn what_has_no_meaning_is_undefined() {
    let (good, weak) = (run(&[10.0, 40.0, 30.0]), run(&[-10.0, 4.0, -3.0]));
    let crashed = Run { status: Status::Failed { reason: "crash".into() }, ..good.clone() };
    let uncounted = Run { series: good.series[..1].to_vec(), ..Run::default() };
    for (runs, measure, why) in [
        (vec![good.clone()], Consistency, Undefined::OneRun),
        (vec![weak.clone(), weak.clone()], Consistency, Undefined::NoStrength),
        (vec![good.clone(), weak.clone()], Stability, Undefined::NoStrength),
        (vec![weak.clone()], SampleEfficiency, Undefined::NoStrength),
        (vec![run(&[1.0, f64::NAN, 2.0])], Strength, Undefined::TooFewPoints),
        (vec![run(&[1.0, 2.0, 3.0, f64::NAN])], Max, Undefined::NotFinite),
        (vec![good.clone(), crashed], Mean, Undefined::Unfinished),
        (vec![good.clone(), Run::default()], Final, Undefined::NoPoints),
        (vec![uncounted], TrainingEfficiency, Undefined::NoUpdates),
    ] {
        assert_eq!(measured(&runs, measure), Err(why), "{measure}");
    }
    assert_eq!(measured(&[weak], Strength), Ok(-3.0));
    assert_eq!(Curve::new(&good, "return", None).measure(Strength), Err(Undefined::NoRandomReturn));
}

#[test]
fn a_known_random_return_serves_only_returns_in_the_unchanged_environment() {
    let mut run = Run { task: Some("MountainCar-v0".into()), ..Run::default() };
    assert_eq!(Curve::new(&run, "eval/return", None).random_return(), Some(-200.0));
    assert_eq!(Curve::new(&run, "eval/success", None).random_return(), None);
    run.config.insert("gymnasium.kwargs.max_episode_steps".into(), 50.into());
    assert_eq!(Curve::new(&run, "eval/return", None).random_return(), None);
}

#[test]
fn a_cost_gains_strength_by_falling() {
    let run = Run { series: vec![Series::from_points("regret", [(1, 9.0), (2, 5.0), (3, 1.0)])], ..Run::default() };
    assert_eq!(Curve::new(&run, "regret", Some(10.0)).measure(FinalStrength), Ok(9.0));
}
