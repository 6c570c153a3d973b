use std::path::Path;

use toml::Value;

use super::method::{self, Point};
use crate::spec::{Document, Spec};

const COMMAND: &str = "command = ['t', '{out}', '{a}', '{b}']\na = 0.5\nb = 0\n";
const BUILT_IN: &str = "algorithm = 'ppo'\nenv = 'CartPole-v1'\nsteps = 9000\n";

fn parse(work: &str, search: &str) -> anyhow::Result<Spec> {
    Spec::parse("my", &Document::toml("my.toml", format!("{work}[search]\n{search}")), Path::new(""), &[])
}

/// The points that are tried, as numbers, when `merit` scores them.
fn tried(work: &str, search: &str, merit: impl Fn(&[f64]) -> Option<f64>) -> Vec<Vec<f64>> {
    let search = parse(work, search).unwrap().search.unwrap();
    let number = |value: Value| value.try_into::<f64>().unwrap();
    let mut all: Vec<Vec<f64>> = Vec::new();
    let start: Point = search.keys.iter().map(|_| 1e-9.into()).collect();
    let mut trying = |points: Vec<Point>| {
        let first = all.len();
        all.extend(points.into_iter().map(|point| point.into_iter().map(number).collect()));
        Ok(all[first..].iter().map(|point| merit(point)).collect())
    };
    method::explore(&search, start, &mut trying).unwrap();
    all
}

fn values(work: &str, search: &str) -> Vec<f64> {
    tried(work, search, |_| None).concat()
}

#[test]
fn a_grid_is_the_whole_product_with_the_last_key_fastest() {
    let grid = values(COMMAND, "space = { a = [7, 3], b = { integer = [-1, 1] } }");
    assert_eq!(grid, [7.0, -1.0, 7.0, 0.0, 7.0, 1.0, 3.0, -1.0, 3.0, 0.0, 3.0, 1.0]);
}

#[test]
fn grids_include_their_ends_and_suit_the_key() {
    for (work, space, want) in [
        (BUILT_IN, "optimizer.learning_rate = { geometric = [1e-5, 1e-3], count = 3 }", &[1e-5, 1e-4, 1e-3][..]),
        (BUILT_IN, "'optimizer.learning_rate' = { geometric = [1e-5, 1e-3], count = 1 }", &[1e-4]),
        (BUILT_IN, "gamma = { arithmetic = [0, 1], count = 5 }", &[0.0, 0.25, 0.5, 0.75, 1.0]),
        (BUILT_IN, "steps = { geometric = [1e3, 1e4], count = 3 }", &[1000.0, 3162.0, 10000.0]),
        (COMMAND, "b = { arithmetic = [1, 8], count = 3 }", &[1.0, 5.0, 8.0]),
        (COMMAND, "b = { arithmetic = [1.0, 8.0], count = 3 }", &[1.0, 4.5, 8.0]),
    ] {
        assert_eq!(values(work, &format!("[search.space]\n{space}")), want, "{space}");
    }
}

#[test]
fn random_draws_follow_their_distributions() {
    for (range, bounds, quartiles) in [
        ("uniform = [2, 6]", 2.0..=6.0, [3.0, 4.0, 5.0]),
        ("log_uniform = [1e-6, 1e-2]", 1e-6..=1e-2, [1e-5, 1e-4, 1e-3]),
        ("normal = [10, 2]", -10.0..=30.0, [8.651, 10.0, 11.349]),
        ("normal = [0, 1], min = 0", 0.0..=10.0, [0.3186, 0.6745, 1.1503]),
        ("integer = [1, 4000]", 1.0..=4000.0, [1000.5, 2000.5, 3000.5]),
    ] {
        let points =
            tried(COMMAND, &format!("trials = 4000\nspace.a = {{ {range} }}\nspace.b.uniform = [0, 1]"), |_| None);
        assert!(points.len() == 4000 && points.iter().all(|point| bounds.contains(&point[0])), "{range}");
        for (quartile, share) in quartiles.into_iter().zip([0.25, 0.5, 0.75]) {
            let below = points.iter().filter(|point| point[0] < quartile && point[1] < 0.5).count() as f64 / 2000.0;
            assert!((below - share).abs() < 0.04, "{range}: {below} below {quartile}");
        }
    }
}

#[test]
fn more_trials_or_keys_leave_the_earlier_draws_and_another_seed_does_not() {
    let first_key = |search: &str| Vec::from_iter(tried(COMMAND, search, |_| None).iter().map(|point| point[0]));
    let few = first_key("trials = 5\nspace.a.uniform = [0, 1]");
    assert_eq!(few, first_key("trials = 9\nspace.a.uniform = [0, 1]\nspace.b = [1, 2]")[..5]);
    assert!(first_key("trials = 5\nseed = 1\nspace.a.uniform = [0, 1]").iter().all(|draw| !few.contains(draw)));
}

#[test]
fn a_small_space_is_exhausted_without_repeats() {
    for (method, start) in [("random", &[][..]), ("climb", &[1e-9])] {
        let mut all =
            tried(COMMAND, &format!("method = '{method}'\nspace.b.integer = [1, 9]"), |b| Some(-b[0])).concat();
        all.sort_by(f64::total_cmp);
        assert_eq!(all, Vec::from_iter(start.iter().copied().chain((1..=9).map(f64::from))));
    }
}

#[test]
fn a_climb_leaves_a_start_that_fails_and_gets_nearer_than_random_draws() {
    let distance = |point: &[f64]| (libm::log10(point[0]) + 3.0).abs() / 6.0 + (point[1] - 0.8).abs();
    let nearest = |method: &str, seed: u64| {
        let space = "space.a.log_uniform = [1e-6, 1]\nspace.b.uniform = [0, 1]";
        let merit = |point: &[f64]| (point[0] > 1e-5).then(|| -distance(point));
        let points = tried(COMMAND, &format!("method = '{method}'\ntrials = 60\nseed = {seed}\n{space}"), merit);
        assert!(points[1..].iter().all(|point| (1e-6..=1.0).contains(&point[0]) && (0.0..=1.0).contains(&point[1])));
        points.iter().map(|point| distance(point)).fold(f64::MAX, f64::min)
    };
    let total = |method| (0..30).map(|seed| nearest(method, seed)).sum::<f64>();
    assert!(total("climb") < 0.75 * total("random"), "{} against {}", total("climb"), total("random"));
}

#[test]
fn coordinates_start_in_the_middle_and_stay_at_their_best() {
    let search = "method = 'coordinate'\nspace = { a = [1, 2, 3], b = [10, 20, 30, 40] }";
    let points = tried(COMMAND, search, |point| Some(point[1] - point[0]));
    assert_eq!(points, [[1.0, 30.0], [2.0, 30.0], [3.0, 30.0], [1.0, 10.0], [1.0, 20.0], [1.0, 40.0]]);
}

#[test]
fn a_faulty_search_is_told_with_its_place() {
    for (search, message) in [
        ("", "my.toml:4: `search.space`: it names no key"),
        ("trails = 3", "my.toml:5: `search.trails`: unknown key; did you mean `trials`?"),
        ("objective = 'strenght'", "did you mean `strength`?"),
        ("space.gamma = { unifrom = [0, 1] }", "did you mean `uniform`?"),
        ("space.gamma = 0.9", "my.toml:5: `search.space.gamma`: give a list of values"),
        ("space.gamma = []", "nothing to choose from"),
        ("space.gamma.uniform = [1, 0]", "the lower first"),
        ("space.gamma.uniform = [0, nan]", "finite numbers"),
        ("space.gamma.log_uniform = [0, 1]", "must lie above 0"),
        ("space.gamma.normal = [0.9, 0]", "deviation above 0"),
        ("space.gamma.arithmetic = [0, 1]", "need a `count`"),
        ("space.envs = { arithmetic = [1, 3], count = 5 }", "fewer than 5 whole numbers"),
        ("space.seed = [1, 2]", "cannot be searched"),
        ("space = { 'ppo.clip' = [1], ppo.clip = [2] }", "given twice"),
        ("method = 'grid'\nspace.gamma.uniform = [0, 1]", "this method tries every value"),
        ("space.gamma = [1]\nhalving.first_steps = 9000", "below the spec's 9000 steps"),
        ("space.steps = [1]\nhalving.first_steps = 10", "leave that unsearched"),
    ] {
        let error = format!("{:#}", parse(BUILT_IN, search).unwrap_err());
        assert!(error.contains(message), "{search}: {error}");
    }
}
