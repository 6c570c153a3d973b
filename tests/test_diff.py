"""`trainer diff` on logs that each test writes, many after faults that people have reported in other tools."""

import json
import random
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest
from conftest import TRAINER
from scipy import stats


def write_table(path, header, rows, first_line=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(first_line + "".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))


def write_run(folder, seed, level=100.0, **config):
    noise = random.Random(seed)
    level += noise.gauss(0, 3)
    rows = [(step, level * min(1, step / 500) + noise.random(), noise.random()) for step in range(0, 1001, 10)]
    write_table(folder / "progress.csv", ["step", "return", "loss"], rows)
    (folder / "config.json").write_text(json.dumps({"seed": seed} | config))


def write_side(folder, seeds, level=100.0, **config):
    for seed in seeds:
        write_run(folder / f"run{seed}", seed, level, **config)


def write_monitor(path, returns, clock=1.0, length=1000):
    rows = [(value, length, clock * (episode + 1)) for episode, value in enumerate(returns)]
    write_table(path, ["r", "l", "t"], rows, '#{"t_start": 1700000000.0, "env_id": "Hopper-v2"}\n')


@pytest.fixture
def diff(trainer):
    def run(verdict, *options, sides=("old", "new")):
        code = {"identical": 0, "pass": 0, "inconclusive": 3}.get(verdict, 1)
        result = json.loads(trainer("diff", *sides, "--json", *options, code=code).stdout)
        assert result["verdict"] == verdict
        result["found"] = {finding["code"]: finding["message"] for finding in result["findings"]}
        return result

    return run


@pytest.mark.parametrize(
    ("seeds", "level", "verdict"),
    [
        (range(6), 100, "identical"),
        (range(6, 12), 100, "pass"),
        (range(6), 70, "regressed"),
        (range(2), 99, "diverged"),
        (range(6, 8), 100, "inconclusive"),
    ],
)
def test_every_report_gives_the_same_verdict(diff, trainer, tmp_path, seeds, level, verdict):
    write_side(tmp_path / "old", range(6))
    write_side(tmp_path / "new", seeds, level)
    assert diff(verdict, "--markdown", "pr.md", "--junit", "junit.xml")["metric"] == "return"
    assert trainer("diff", "old", "new", code=None).stdout.split()[:2] == ["Verdict", verdict]
    assert (tmp_path / "pr.md").read_text().splitlines()[0].endswith(f"Lockstep: {verdict}")
    failures = ElementTree.parse(tmp_path / "junit.xml").findall(".//failure")
    assert [failure.get("type") for failure in failures] == ([] if verdict in ("identical", "pass") else [verdict])


def test_the_bounds_are_scipys(diff, tmp_path):
    write_side(tmp_path / "old", range(7))
    write_side(tmp_path / "new", range(10, 19), 98)
    result = diff("pass")
    old, new = ([run["score"]["last_tenth"] for run in result[side]] for side in ("baseline_runs", "new_runs"))
    bounds = stats.ttest_ind(new, old, equal_var=False).confidence_interval(0.9)
    interval = result["tasks"][0]["scores"]["test"]["intervals"]["last_tenth"]
    assert (interval["lower"], interval["upper"]) == pytest.approx(tuple(bounds))


def test_a_closed_pipe_does_not_hide_a_regression(tmp_path):
    write_side(tmp_path / "old", range(5))
    write_side(tmp_path / "new", range(5), 50)
    with subprocess.Popen([TRAINER, "diff", "old", "new"], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 1


def test_directory_without_a_log_fails_until_excluded(diff, tmp_path):
    write_side(tmp_path / "old", range(5))
    write_side(tmp_path / "new", range(5))
    for name in ("run5", "run6", "plots"):
        (tmp_path / "new" / name).mkdir()
    (tmp_path / "new/run6/stderr.log").write_text("Traceback (most recent call last):\n")
    assert [run["name"] for run in diff("failed")["new_runs"] if run["role"] == "failed"] == ["run5", "run6"]
    scope = diff("identical", "--exclude", "run5", "--exclude", "run6")["scope"]
    assert scope.endswith("1 task, steps 0 to 1,000, filtered by --exclude 'run5' --exclude 'run6'")


def test_site_within_a_log_directory_adds_no_runs(diff, tmp_path):
    write_side(tmp_path / "old", range(2))
    write_side(tmp_path / "new", range(2))
    write_run(tmp_path / "new/site/example", 7)
    (tmp_path / "new/site/viewer_bg.wasm").touch()
    assert len(diff("identical")["new_runs"]) == 2


def test_gates_apply_to_any_logs(diff, trainer, tmp_path):
    for side in ("old", "new"):
        write_table(tmp_path / side / "log.csv", ["step", "return"], [(step, -79 + step) for step in range(80)])
    gates = tmp_path / "gates.toml"
    gates.write_text('[[gates]]\nseries = "return"\nmin = 0\n[[gates]]\nseries = "return"\nreaches = -4.5\nwindow = 10')
    assert [gate["failure"] for gate in diff("identical", "--gates", gates)["gates"]] == [None, None]
    # A first score of -79 divided by the window's length would meet this one.
    gates.write_text('[[gates]]\nseries = "return"\nreaches = -7.9\nwindow = 10\nwithin_steps = 50')
    assert diff("failed", "--gates", gates)["gates"][0]["failure"] == "too-low"
    gates.write_text('[[gates]]\nseries = "return"\nminimum = 0')
    assert "minimum" in trainer("diff", "old", "new", "--gates", gates, code=2).stderr


def test_one_seed_with_two_results_is_flagged_and_no_seed_is_never_a_match(diff, tmp_path):
    write_run(tmp_path / "old", 0)
    write_run(tmp_path / "new", 1)
    (tmp_path / "new/config.json").write_text('{"seed": 0}')
    assert "step 0; no recorded config" in diff("diverged")["found"]["same-seed-diverged"]
    (tmp_path / "new/config.json").unlink()
    assert set(diff("diverged")["found"]) == {"seed-unknown"}


def test_a_coach_trace_parts_in_warm_up_or_in_the_loss_before_the_reward(diff, tmp_path):
    def write(side, long_episode=None, loss_from=99, reward_from=99):
        rows, step = [], 0
        for episode in range(1, 81):
            length = 20 + (episode == long_episode)
            step += length
            learning = ["", ""] if episode < 49 else [length + (episode >= reward_from), 0.5 + (episode >= loss_from)]
            rows.append([episode, int(episode < 49), length, step, *learning])
        header = ["Episode #", "In Heatup", "Episode Length", "Total steps", "Training Reward", "Loss/Mean"]
        write_table(tmp_path / side / "trace.csv", header, rows)

    write("old")
    write("new", long_episode=2)
    assert diff("diverged")["first_divergence"]["step"] == 2 * 20
    write("new", loss_from=49, reward_from=72)
    first = diff("diverged")["first_divergence"]
    assert (first["step"], first["series"]) == (49 * 20, ["Loss/Mean"])


def test_workers_that_repeat_each_other_are_flagged(diff, tmp_path):
    write_monitor(tmp_path / "old/0.monitor.csv", [3, 9, 4])
    write_monitor(tmp_path / "old/1.monitor.csv", [3, 9, 4], clock=1.1)
    assert "workers 0 and 1" in diff("identical", sides=["old"] * 2)["found"]["seed-overlap"]
    write_monitor(tmp_path / "old/1.monitor.csv", [3, 9, 5], clock=1.1)
    assert "seed-overlap" not in diff("identical", sides=["old"] * 2)["found"]


def test_rllib_runs_that_differ_only_in_the_machine_are_identical(diff, tmp_path):
    def write(side, machine, last_reward=30.0):
        header = ["episode_reward_mean", "timesteps_total", "training_iteration", "trial_id", "timestamp"]
        header += ["time_this_iter_s", "time_total_s", "pid", "timers/learn_time_ms", "perf/cpu_util_percent"]
        rewards = enumerate(["nan", 10.0, 20.0, last_reward], start=1)
        rows = [[reward, 4000 * row, row, f"t{machine}", *[machine * row] * 6] for row, reward in rewards]
        write_table(tmp_path / side / "progress.csv", header, rows)

    write("old", 7)
    write("new", 9)
    assert "timers/learn_time_ms" in diff("identical")["timing_series"]
    write("new", 9, last_reward=31.0)
    assert diff("diverged")["first_divergence"]["step"] == 16000


def test_a_resumed_run_whose_schedule_restarts_parts_after_the_resume(diff, tmp_path):
    def rows(steps, start):
        return [(step, step / 2, 1 - (step - start) / 400) for step in steps]

    header = ["step", "return", "learning_rate"]
    write_table(tmp_path / "old/log.csv", header, rows(range(0, 201, 10), 0))
    write_table(tmp_path / "new/log.csv", header, rows(range(0, 121, 10), 0) + rows(range(110, 201, 10), 110))
    result = diff("diverged")
    assert (result["first_divergence"]["step"], result["first_divergence"]["series"]) == (110, ["learning_rate"])
    assert "110" in result["found"]["restarted"]


def test_monitor_logs_part_at_the_episode_and_their_clock_is_ignored(diff, tmp_path):
    write_monitor(tmp_path / "old/0.monitor.csv", [-600.5, -512.25, -747.232835])
    write_monitor(tmp_path / "new/0.monitor.csv", [-600.5, -512.25, -825.713911], clock=2.5)
    first = diff("diverged")["first_divergence"]
    assert (first["step"], first["series"], first["values"][0]["new"]) == (3000, ["r"], "-825.713911")


def test_only_the_settings_that_differ_are_listed(diff, tmp_path):
    write_run(tmp_path / "old", 1, gamma=0.99, net={"width": 64, "depth": 2})
    write_run(tmp_path / "new", 2, net={"depth": 2, "width": 128}, gamma=0.99)
    assert diff("inconclusive")["config_diff"] == [
        {"key": "net.width", "baseline": 64, "new": 128},
        {"key": "seed", "baseline": 1, "new": 2},
    ]


def test_the_real_coach_pair_parts_in_the_loss_and_gradients(diff, corpus):
    sides = [corpus / "coach" / f"cartpole-dqn-2018-{month}" for month in ("09", "10")]
    first = diff("diverged", sides=sides)["first_divergence"]
    assert first["step"] == 1073
    assert {name.split("/")[0] for name in first["series"]} == {"Loss", "Grads (unclipped)"}
