use super::*;
use crate::series::Precision;

fn table(text: &str) -> Run {
    only_run(&[file("progress.csv", text)])
}

#[test]
fn each_tools_step_column_is_found() {
    for header in [
        "Episode #,Total steps,y",
        "\"Episode #\",\"Total steps\",\"y\"",
        "time/iterations,time/total_timesteps,y",
        "training_iteration,timesteps_total,y",
        "training_iteration,num_env_steps_sampled_lifetime,y",
        "Epoch,TotalEnvInteracts,y",
        "epi,frame,y",
        "_step,global_step,y",
        "other,train/global_step,y",
        ",step,y",
    ] {
        assert_eq!(points(&table(&format!("{header}\n1,100.0,5\n2,200.0,6\n")), "y"), [(100, 5.0), (200, 6.0)]);
    }
}

#[test]
fn a_column_that_does_not_count_the_whole_training_is_not_the_step() {
    let lengths = table("episode,steps,y\n1,30,5\n2,12,6\n3,40,7\n4,22,8\n");
    assert_eq!(lengths.series("y").unwrap().steps, [1, 2, 3, 4]);
    let rows: String = (0..30).map(|row| format!("{},{},{row}\n", row / 10, row % 10)).collect();
    assert_eq!(points(&table(&format!("episode,step,y\n{rows}")), "y")[29], (2, 29.0));
    let sparse = table("_step,global_step,y\n0,,5\n1,,6\n2,100,7\n");
    assert_eq!(sparse.series("y").unwrap().steps, [0, 1, 2]);
}

#[test]
fn x_names_the_step_column_and_its_absence_is_explained() {
    let files = [file("progress.csv", "tick,y\n5,1\n6,2\n")];
    assert!(refusal(&files).ends_with("name one with --x (its columns are tick, y)"));
    let with = |x: &str| Options { x: Some(x.into()), ..Options::default() };
    assert_eq!(points(&runs_with(&files, &with("tick"))[0], "y"), [(5, 1.0), (6, 2.0)]);
    assert!(load(&[file("progress.csv", "step,y\n5,1\n")], &with("tock")).errors[0].message.contains("`tock`"));
    assert!(refusal(&[file("progress.csv", "step,y\n1,1\n1.5,1\n")]).contains("line 3: 1.5 in `step`"));
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    for text in [
        "step,y\n1000,-0.5\n2000,1250.75\n",
        "\u{feff}step,y\r\n1000,-0.5\r\n2000,1250.75",
        "step,y\r1000,-0.5\r2000,1250.75\r",
        "step\ty\t\n1e3\t-5e-1\t\n2e+03\t1250.75\t\n",
        "sep=;\nstep;y\n1000;-0,5\n2000;1.250,75\n",
        "My results\n\n Step , y \n\"1,000\",(0.5)\n\n\"2,000\",\"1,250.75\"\n,\nTotal,1250.25\n",
        "step,y\n2000,1250.75\n1000,-50%\n",
        "step,y\n1000,0.5-\nstep,y\n2000,１２５０.７５\n",
        "step,y\n1000,np.float64(-0.5)\n2000,\"tensor(1250.75, device='cuda:0')\"\n",
    ] {
        let run = table(text);
        assert_eq!(points(&run, "y"), [(1000, -0.5), (2000, 1250.75)], "{text}");
        assert!(run.findings.iter().all(|finding| finding.code != Code::Damaged), "{text}");
    }
    assert!(refusal(&[file("progress.csv", "step;y\n1;1,250\n")]).contains("comma in `1,250`"));
    assert_eq!(series_names(&table("step,0,1\n10,1.5,2.5\n")), ["0", "1"]);
}

#[test]
fn a_blank_is_no_point_and_nan_is_one() {
    let run =
        table("step,y,done,list,took\n1,,False,\"[1, 2]\",5 ms\n2,nan,True,[],6 ms\n3,n/a,True,[],7 ms\n4,-inf,,,\n");
    assert_eq!(series_names(&run), ["y"]);
    assert_eq!(format!("{:?}", points(&run, "y")), "[(2, NaN), (4, -inf)]");
    assert_finds(&run, Code::Incomplete, "units in `took`");
}

#[test]
fn damage_costs_its_rows_and_is_placed() {
    for (tail, message) in [
        ("3,7", "is cut off inside the record at byte 21 (line 4)"),
        ("\0\0\0\0", "NUL bytes in the row at byte 21 (line 4)"),
        ("3,73,7,1\n", "more cells than its header in the row at byte 21"),
        ("3,\"7,1\n", "never closed"),
        ("3,#DIV/0!,1\n", "text in place of a number in `y` on line 4"),
    ] {
        let run = table(&format!("step,y,z\n1,5,1\n2,6,1\n{tail}"));
        assert_eq!(points(&run, "y"), [(1, 5.0), (2, 6.0)]);
        assert_finds(&run, Code::Damaged, message);
    }
}

#[test]
fn rows_that_go_back_resume_the_run_or_begin_another() {
    let rows = |first, last, value| tens(first, last).map(|step| format!("{step},{value}\n")).collect::<String>();
    let resumed = table(&format!("step,y\n{}{}", rows(10, 150, 1), rows(110, 200, 2)));
    assert!(points(&resumed, "y").into_iter().eq(tens(10, 200).map(|step| (step, if step > 100 { 2.0 } else { 1.0 }))));
    assert_finds(&resumed, Code::Restarted, "replaced 5");

    let appended = format!("step,y\n{}{}{}", rows(10, 100, 1), rows(10, 80, 2), rows(60, 90, 3));
    let runs = runs(&[file("progress.csv", appended)]);
    assert_eq!(names(&runs), ["side#1", "side#2"]);
    assert_eq!(runs[0].series[0].values, [1.0; 10]);
    assert_eq!(runs[1].series[0].values, [2.0, 2.0, 2.0, 2.0, 2.0, 3.0, 3.0, 3.0, 3.0]);

    let shuffled = table("step,y\n30,3\n40,4\n50,5\n10,1\n20,2\n25,2.5\n");
    assert_eq!(shuffled.series[0].values, [1.0, 2.0, 2.5, 3.0, 4.0, 5.0]);
    assert_eq!(points(&table("step,y\n1,5\n1,6\n"), "y"), [(1, 5.0), (1, 6.0)]);
}

#[test]
fn workers_episodes_are_merged_by_their_clocks_and_also_kept_apart() {
    let run = only_run(&[
        file("0.monitor.csv", monitor(0.0, "1.0,10,1.0\r\n3.0,30,5.0\r\n")),
        file("1.monitor.csv", monitor(1.0, "2.0,20,1.5\r\n")),
        file("2.monitor.csv", monitor(1.0, "")),
    ]);
    assert_eq!(points(&run, "r"), [(10, 1.0), (30, 2.0), (60, 3.0)]);
    assert_eq!(run.series("r").unwrap().wall_times, [START + 1.0, START + 2.5, START + 5.0]);
    assert_eq!((run.workers.len(), &run.workers[0].series[1].steps[..]), (3, &[10, 40][..]));
    assert_eq!(run.task.as_deref(), Some("CartPole-v1"));
}

#[test]
fn the_files_of_an_earlier_training_with_more_workers_are_another_run() {
    let worker = |name, delay| file(name, monitor(delay, "1.0,10,1.0\r\n"));
    let runs = runs(&[worker("0.monitor.csv", 900.0), worker("1.monitor.csv", 900.0), worker("2.monitor.csv", 0.0)]);
    assert_eq!(runs.iter().map(|run| points(run, "r").len()).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn tensorboards_downloads_are_named_by_their_files() {
    let runs = runs(&[
        file("run-PPO_1-tag-rollout_ep_rew_mean (2).csv", "Wall time,Step,Value\n1700000000.5,64,21.5\n"),
        file("run-PPO_1-tag-train_loss.json", "[[1700000000.5, 64, 0.25], [1700000001.5, 128, NaN]]"),
        file("run-PPO_2-tag-train_loss.csv", "Wall time,Step,Value\n1700000009.5,64,0.5\n"),
    ]);
    assert_eq!(names(&runs), ["PPO_1", "PPO_2"]);
    assert_eq!(series_names(&runs[0]), ["rollout_ep_rew_mean", "train_loss"]);
    assert_eq!((runs[0].series[1].len(), runs[0].series[1].precision), (2, Precision::Single));
}

#[test]
fn a_wandb_chart_has_a_run_for_each_line_under_any_axis() {
    let chart = "\"evaluations\",\"a - 1 - y\",\"a - 1 - y__MIN\",\"a - 1 - y__MAX\",\"b - y\",\"b - y__MIN\"\n\
                 \"1\",\"5\",\"0\",\"9\",\"\",\"\"\n\"2\",\"\",\"\",\"\",\"6\",\"0\"";
    let runs = runs(&[file("export.csv", chart)]);
    assert_eq!((names(&runs), series_names(&runs[0])), (vec!["a - 1", "b"], vec!["y"]));
    assert_eq!([points(&runs[0], "y"), points(&runs[1], "y")], [[(1, 5.0)], [(2, 6.0)]]);
}

#[test]
fn a_seed_column_divides_a_table_into_runs() {
    let runs = runs(&[file("all.csv", "seed,step,y\n4,1,5\n7,1,6\n4,2,7\n7,2,8\n")]);
    assert_eq!(runs.iter().map(seed).collect::<Vec<_>>(), [Some(4), Some(7)]);
    assert_eq!(points(&runs[1], "y"), [(1, 6.0), (2, 8.0)]);
}

#[test]
fn an_export_loads_as_the_runs_it_came_from() {
    let before = runs(&[
        file("seed_1/progress.csv", "step,\"=a,\"\"b\",step2,wall_time\n1,0.1,-0.0,5.5\n1,5e-324,nan,6\n9,,inf,7\n"),
        file("seed_2/a.tfevents", event_file(0.1, &["Epoch", "名前"], 0..3)),
    ]);
    let export = |runs: &[Run]| {
        let mut csv = Vec::new();
        crate::export::points(runs, &mut csv).unwrap();
        String::from_utf8(csv).unwrap()
    };
    let after = runs(&[file("points.csv", export(&before) + "Total,,99,99,\n")]);
    assert_eq!(export(&after), export(&before));
    assert_eq!((series_names(&after[0]), seed(&after[1])), (vec!["=a,\"b", "step2"], Some(2)));
}

#[test]
fn json_rows_read_the_same_in_lines_or_in_an_array() {
    let rows = [
        r#"{"step": 1, "a": {"y": 0.1}, "ok": true, "list": [1], "config": {"lr": 1}}"#,
        r#"{"a": {"y": NaN}, "step": 2, "note": "NaN?"}"#,
        r#"{"step": 3, "a": {"y": null}}"#,
    ];
    for (name, text) in [
        ("log.jsonl", rows.join("\n")),
        ("log.jsonl", rows.join("\r")),
        ("result.json", rows.join(",\r\n")),
        ("metrics.json", format!("[\n{}\n]", rows.join(",\n"))),
    ] {
        let run = only_run(&[file(name, text)]);
        assert_eq!((series_names(&run), &run.findings), (vec!["a/y"], &vec![]));
        assert_eq!(format!("{:?}", points(&run, "a/y")), "[(1, 0.1), (2, NaN)]");
    }
    let repeated = only_run(&[file("log.jsonl", "{\"step\": 1, \"y\": 5, \"y\": 6}\n{\"step\": 2}\n")]);
    assert_eq!(points(&repeated, "y"), [(1, 5.0), (1, 6.0)]);
    let cut = only_run(&[file("log.jsonl", "{\"step\": 1, \"y\": 1}\n{\"step\": 2, \"y\": 12")]);
    assert_eq!(points(&cut, "y"), [(1, 1.0)]);
    assert_finds(&cut, Code::Damaged, "byte 20 (line 2)");
}

#[test]
fn timing_series_are_known_by_name_and_not_by_a_word() {
    use crate::load::timing::is_timing;
    let timing = "time/fps|charts/SPS|Time|ray/tune/timers/learn_time_ms|perf/gpu_util_percent1|info/grad_time_ms|\
                  env_runners/env_step_timer|evaluation/env_runners/episode_duration_sec_mean|trial_id|eval/wall_t|\
                  num_env_steps_trained_throughput_per_sec|system.gpu.0.temp|time/steps_per_second";
    let learning = "time/episodes|lifetime|timeout_rate|time_to_goal|perf/success|network_throughput|info/time|sample";
    assert_eq!(timing.split('|').find(|name| !is_timing(name)), None);
    assert_eq!(learning.split('|').find(|name| is_timing(name)), None);
}

#[test]
fn rows_and_damage_are_placed_alike_wherever_a_block_ends() {
    type Row = fn(usize) -> String;
    let csv: Row = |step| format!("{step},\"a\nb\",{step}.5\r\n");
    let json: Row = |step| format!("{{\"step\":{step},\"y\":{step}.5}}\r\n");
    for (name, header, row) in [("log.csv", "step,note,y\r\n", csv), ("log.jsonl", "", json)] {
        let rows = crate::load::table::BLOCK / 16;
        let body: String = (10_000..10_000 + rows).map(row).collect();
        for shift in 0..row(10_000).len() {
            let sound = format!("{}{header}{body}", "\n".repeat(shift));
            let run = only_run(&[file(name, format!("{sound}{}", &row(99_999)[..4]))]);
            assert!(points(&run, "y").into_iter().eq((10_000..).take(rows).map(|step| (step, step as f64 + 0.5))));
            let place = format!("byte {} (line {})", sound.len(), sound.matches('\n').count() + 1);
            assert_finds(&run, Code::Damaged, &format!("is cut off inside the record at {place};"));
        }
    }
}

#[test]
fn a_clock_is_read_in_seconds_whatever_its_unit() {
    for zeros in ["", "000", "000000", "000000000"] {
        let run = only_run(&[file("log.csv", format!("step,y,timestamp\n1,2,1700000060{zeros}\n"))]);
        assert_eq!(run.series[0].wall_times, [START + 60.0]);
    }
}

/// A table of several blocks in which about one row in `rarity` is odd.
fn long_table(rarity: usize, random: &mut crate::stats::Random) -> Vec<Vec<String>> {
    let odd = ["", " 7 ", "nan", "-inf", "1e", "+.5", "5.", "1e400", "n/a", "tensor(2)", "#DIV/0!", "é", "\0", "1,2"];
    let row = |step: usize| {
        let mut row = vec![step.to_string(), (step % 2).to_string(), f64::from_bits(random.bits()).to_string()];
        row[2].truncate(24);
        row.push(format!("{:.*}", random.below(20), random.normal()));
        match random.below(4 * rarity) {
            0 => row = ["step", "seed", "a", "b"].map(String::from).into(),
            1 => row.truncate(1 + random.below(3)),
            2 | 3 => row[2 + random.below(2)] = odd[random.below(odd.len())].into(),
            _ => {}
        }
        row
    };
    (0..16_000).map(row).collect()
}

#[test]
fn quotes_round_every_step_change_nothing() {
    for (rarity, end) in [(20, "\n"), (500, "\r\n"), (500, "\r"), (3000, "\n\n")] {
        let rows = long_table(rarity, &mut crate::stats::Random(rarity as u64));
        // Zeros stand in for the quotes, so that the bytes that findings name are the same.
        let read = |[before, after]: [&str; 2]| {
            let line = |row: &Vec<String>| match &row[..] {
                [step, rest @ ..] if step != "step" && !rest.is_empty() => {
                    format!("{before}{step}{after},{}{end}", rest.join(","))
                }
                _ => row.join(",") + end,
            };
            runs(&[file("log.csv", format!("step,seed,a,b{end}{}", String::from_iter(rows.iter().map(line))))])
        };
        let (plain, quoted) = (read(["00", ""]), read(["\"", "\""]));
        assert!(plain.len() == 2 && format!("{plain:?}") == format!("{quoted:?}"), "{:?}", plain[0].findings);
    }
}

#[test]
fn series_with_the_same_rows_hold_their_steps_and_times_once() {
    let sound = "step,wall_time,a,b,c,d\n1,1,1,1,1,1\n2,2,2,,2,\n3,3,3,3,3,3\n4,4,4,4,4,4\n";
    for text in [sound.to_owned(), format!("{sound}4,5,5,5,5,5\n3,6,6,6,6,6\n")] {
        let mut run = table(&text);
        for first in [1, 2] {
            run.keep_steps(first..=9);
            let held = Vec::from_iter(run.series.iter().map(|it| (it.steps.as_ptr(), it.wall_times.as_ptr())));
            assert!(held[0] == held[2] && held[1] == held[3] && held[0] != held[1], "{text}");
        }
        run.series[0].push(9, 9.0, 9.0);
        assert_eq!(run.series[0].len(), run.series[2].steps.len() + 1);
    }
}
