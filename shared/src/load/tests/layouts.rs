use super::*;
use crate::series::Precision;

const TABLE: &str = "step,y\n10,1\n20,2\n";

fn events_at(folder: &str, delay: f64, tags: &[&str]) -> Bytes {
    file(&format!("{folder}/events.out.tfevents.{delay}"), event_file(delay, tags, tens(10, 50)))
}

#[test]
fn phases_and_drawers_belong_to_the_run_above_them() {
    let run = |name: &str| {
        let (train, eval) = (format!("{name}/train"), format!("{name}/tb/eval"));
        [events_at(&train, 0.0, &["Return", "loss"]), events_at(&eval, 1.0, &["Return"])]
    };
    let runs = runs(&[run("seed_10"), run("seed_2")].concat());
    assert_eq!(names(&runs), ["seed_2", "seed_10"]);
    assert_eq!(series_names(&runs[0]), ["eval/Return", "loss", "train/Return"]);
}

#[test]
fn a_series_logged_in_several_formats_is_kept_once_at_its_best() {
    let run = only_run(&[
        file("progress.csv", "time/total_timesteps,y\n10,0.1\n20,0.2\n"),
        file(
            "progress.json",
            "{\"time/total_timesteps\": 10, \"y\": 0.1}\n{\"time/total_timesteps\": 20, \"y\": 0.2}\n",
        ),
        file("a.tfevents", event_file(0.0, &["ray/tune/y", "z"], tens(10, 20))),
        file("monitor.csv", monitor(0.0, "1.0,10,1.0\n")),
    ]);
    assert_eq!(series_names(&run), ["l", "r", "y", "z"]);
    let y = run.series("y").unwrap();
    assert_eq!((&y.values[..], y.precision, y.wall_times[0]), (&[0.1, 0.2][..], Precision::Double, START + 1.0));
}

#[test]
fn files_with_the_same_series_are_runs_and_others_are_parts_whatever_the_filter() {
    let rivals = [file("run1.csv", TABLE), file("run2.csv", TABLE), file("other.csv", TABLE), file("late.csv", "")];
    assert_eq!(names(&runs(&rivals)), ["late", "other", "run1", "run2"]);
    let parts = [file("losses.csv", "step,lr,a,b\n1,1,2,3\n"), file("rewards.csv", "step,lr,c,d\n1,1,4,5\n")];
    assert_eq!(series_names(&only_run(&parts)), ["a", "b", "c", "d", "lr"]);
    let filtered = runs_with(&parts, &Options { series: vec!["d".into()], ..Options::default() });
    assert_eq!((names(&filtered), series_names(&filtered[0])), (vec!["side"], vec!["d"]));
}

#[test]
fn launches_are_runs_and_the_monitor_is_the_last_ones() {
    let launches = [events_at("tb/PPO_1", 0.0, &["y"]), events_at("tb/PPO_2", 100.0, &["y"])];
    let apart = runs(&launches);
    assert_eq!((names(&apart), seed(&apart[1])), (vec!["tb/PPO_1", "tb/PPO_2"], None));
    let monitored = runs(&[&launches[..], &[file("monitor.csv", monitor(100.0, "1.0,10,1.0\n"))]].concat());
    assert_eq!(monitored.iter().map(series_names).collect::<Vec<_>>(), [vec!["y"], vec!["l", "r", "y"]]);
}

#[test]
fn the_lines_of_add_scalars_are_series_of_their_writers_run() {
    let files = [
        events_at("a", 0.0, &["y"]),
        events_at("a/losses_q_first", 1.0, &["losses/q"]),
        events_at("a/losses_q_second", 2.0, &["losses/q"]),
        events_at("a/cost/test", 3.0, &["cost"]),
    ];
    assert_eq!(series_names(&only_run(&files)), ["cost/test", "losses/q/first", "losses/q/second", "y"]);
    assert_eq!(runs(&[events_at("y_1", 0.0, &["y"]), events_at("y_2", 0.0, &["y"])]).len(), 2);
}

#[test]
fn slm_labs_sessions_are_runs_and_their_numbers_are_no_seeds() {
    let session = "epi,wall_t,frame,total_reward\n0,0.0,0.0,\n4,1.0,100.0,20.5\n";
    let runs = runs(&[
        file("info/ppo_t0_s0_session_df_train.csv", session),
        file("info/ppo_t0_s0_session_df_eval.csv", session),
        file("info/ppo_t1_s1_session_df_train.csv", session),
        file("info/ppo_t0_s0_session_metrics_scalar_train.json", r#"{"strength": 1}"#),
        file("info/ppo_experiment_df.csv", "trial,frame,strength\n0,100,1\n"),
        file("ppo_t0_s0_spec.json", r#"{"meta": {"random_seed": 1600000000}}"#),
        file("ppo_t0_spec.json", r#"{"gamma": 0.9}"#),
        file("ppo_t1_spec.json", r#"{"gamma": 0.5}"#),
    ]);
    assert_eq!(names(&runs), ["ppo_t0_s0", "ppo_t1_s1"]);
    assert!(runs[0].series("eval/total_reward").is_some() && runs[0].series("train/wall_t").unwrap().timing);
    assert_eq!(runs.iter().map(seed).collect::<Vec<_>>(), [Some(1_600_000_000), None]);
    assert_eq!(runs.iter().map(|run| run.config["gamma"].as_f64().unwrap()).collect::<Vec<_>>(), [0.9, 0.5]);
}

#[test]
fn tasks_come_from_names_or_from_the_layout() {
    let tasks = |folders: &[&str]| {
        let files: Vec<_> = folders.iter().map(|folder| file(&format!("{folder}/progress.csv"), TABLE)).collect();
        runs(&files).into_iter().map(|run| run.task.unwrap_or("-".into())).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(tasks(&["Hopper-v4__ppo__1__1700000000", "ppo_Ant-v4_2"]), "Hopper-v4 Ant-v4");
    assert_eq!(tasks(&["reach/0", "reach/1", "push/0"]), "push reach reach");
    assert_eq!(tasks(&["push/run_1", "push/run_2", "reach/run_1", "reach/run_2"]), "push push reach reach");
    assert_eq!(tasks(&["monday/seed_0", "tuesday/seed_1"]), "- -");
    assert_eq!(tasks(&["seed_0/PPO_1", "seed_0/PPO_2", "seed_1/PPO_1", "seed_1/PPO_2"]), "- - - -");
}

#[test]
fn a_zip_is_a_folder() {
    let members = ["logs/seed_1/progress.csv", "logs/seed_2/progress.csv", "__MACOSX/logs/._progress.csv"];
    let zip = zip_of(members.map(|name| (name, TABLE.as_bytes())));
    assert_eq!(names(&runs(&[file("all.zip", zip.clone())])), ["seed_1", "seed_2"]);
    let nested = zip_of([("logs.zip", &zip[..]), ("a/progress.csv", TABLE.as_bytes())]);
    assert_eq!(names(&runs(&[file("outer.zip", nested)])), ["a", "logs/seed_1", "logs/seed_2"]);
    assert!(refusal(&[file("all.zip", &zip[..zip.len() / 2])]).contains("is not a readable zip"));
    let deep = (0..3).fold(zip, |inner, _| zip_of([("inner.zip", &inner[..])]));
    assert!(refusal(&[file("deep.zip", deep)]).contains("zips within one another"));
}

#[test]
fn names_in_a_zip_neither_climb_nor_look_absolute() {
    let members = ["../../a/progress.csv", "/b/./progress.csv", "c\\..\\d\\progress.csv"];
    assert_eq!(names(&runs(&[file("x.zip", zip_of(members.map(|name| (name, TABLE.as_bytes()))))])), ["a", "b", "c/d"]);
}

#[test]
fn a_runs_log_never_goes_missing_quietly() {
    let good = file("seed_1/curve1.csv", TABLE);
    let loaded = load(&[good.clone(), file("prices.csv", "item,cost\ntea,3\n")], &Options::default());
    assert_eq!((loaded.runs.len(), loaded.errors.len(), loaded.skipped.len()), (1, 0, 1));
    let files = [good.clone(), file("seed_2/curve2.csv", "Traceback, most recent call last\n")];
    assert!(refusal(&files).starts_with("side/seed_2/curve2.csv has no column"));
    assert_eq!(runs_with(&files, &Options { runs: vec!["*_1".into()], ..Options::default() }).len(), 1);
    let died = runs(&[good, file("seed_2/config.json", r#"{"seed": 2}"#)]);
    assert_finds(&died[1], Code::Incomplete, "no log");
}

#[test]
fn a_thousand_runs_are_all_listed() {
    let events = event_file(0.0, &["a", "b", "c", "d", "e"], 0..100);
    let files: Vec<_> = (0..1000).map(|seed| file(&format!("seed_{seed}/a.tfevents"), events.clone())).collect();
    let runs = runs(&files);
    assert!(runs.iter().map(seed).eq((0..1000).map(Some)));
    assert!(runs.iter().all(|run| run.series.iter().map(|series| series.len()).eq([100; 5])));
}
