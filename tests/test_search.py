"""`trainer search`, on CartPole and on an outside command whose best settings are known."""

import json
import signal
import subprocess
import sys
import time
import tomllib
import zipfile

import pytest
from conftest import TRAINER

POOR_START = """
algorithm = "ppo"
env = "CartPole-v1"
steps = 20480
envs = 8
gamma = 0.5
optimizer = { learning_rate = 1e-5, schedule = "linear" }
ppo = { rollout_steps = 128, minibatch = 256, epochs = 5 }
eval = { every = 2048, episodes = 5 }
seeds = "0..2"

[search]
trials = 9

[search.space]
optimizer.learning_rate = { log_uniform = [1e-5, 1e-2] }
gamma = [0.5, 0.9, 0.98]
"""

# Its return rises to 100 - (x - 3)^2, plus the seed over a thousand, and it notes each launch.
HILL = """
import sys, time
out, seed, x, steps = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
open("launches", "a").write(f"{x:g} {steps}\\n")
if x < 0:
    sys.exit("x must not be negative")
with open(f"{out}/log.csv", "w", buffering=1) as log:
    log.write("step,return,loss\\n")
    for step in range(1, steps + 1):
        log.write(f"{step},{(100 - (x - 3) ** 2 + seed / 1000) * min(1, step / 10)},{x + 1 / step}\\n")
        time.sleep(0.01 * (steps > 1000))
"""


@pytest.fixture
def hill(tmp_path):
    (tmp_path / "hill.py").write_text(HILL)
    command = json.dumps([sys.executable, "-S", "hill.py", "{out}", "{seed}", "{x}", "{steps}"])
    search = "[search]\nobjective = 'final'\nconfirm = 0\nspace.x = [1, -1, 3, 6]\n"
    (tmp_path / "hill.toml").write_text(f"command = {command}\nx = 9\nsteps = 90\nseeds = [0]\n{search}")

    def launches():
        """Those since the last call."""
        lines = (tmp_path / "launches").read_text().splitlines()
        (tmp_path / "launches").write_text("")
        return sorted(lines)

    return launches


@pytest.fixture
def search(trainer):
    def run(spec, *settings, out="a.zip", options=(), code=0):
        changes = [word for setting in settings for word in ("--set", setting)]
        return json.loads(trainer("search", spec, *changes, "--out", out, "--json", *options, code=code).stdout)

    return run


def ranking(result):
    return [(trial["settings"]["x"], trial["objective"]) for trial in result["trials"]]


def kill_once_it_has_done_more(tmp_path, *arguments, how=signal.SIGKILL):
    journal = tmp_path / "killed.zip.checkpoints" / "runs.checkpoint"

    def size():
        return journal.stat().st_size if journal.exists() else 0

    before = size()
    command = [TRAINER, "search", "poor.toml", "--out", "killed.zip", "--resume", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while size() < before + 20_000:
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(how)
    return process.returncode


def test_a_search_improves_on_a_poor_start_and_gives_the_same_table_when_killed(search, trainer, tmp_path):
    (tmp_path / "poor.toml").write_text(POOR_START)
    whole = search("poor.toml")
    assert (whole["verdict"], whole["improved"], len(whole["trials"])) == ("pass", True, 9)
    for spec, out in [("poor.toml", "old.zip"), ("a.best.toml", "new.zip")]:
        trainer("run", spec, "--seeds", "100..106", "--out", out)
    for new in ("new.zip", "a.zip"):
        assert json.loads(trainer("diff", "old.zip", new, "--json").stdout)["improved"]
    policies = json.loads(trainer("eval", "a.zip", "--json").stdout)["runs"]
    assert [policy["run"] for policy in policies] == [f"winner.seed-{seed}" for seed in range(2, 12)]

    assert [kill_once_it_has_done_more(tmp_path, "--jobs", "1") for _ in range(3)] == [-signal.SIGKILL] * 3
    assert kill_once_it_has_done_more(tmp_path, how=signal.SIGINT) == 130
    killed = search("poor.toml", out="killed.zip", options=["--resume", "--baseline", "a.zip"])
    assert (killed["trials"], killed["confirmation"]) == (whole["trials"], whole["confirmation"])
    assert killed["verdict"] == "identical"
    assert sorted(path.name for path in tmp_path.glob("killed*")) == ["killed.best.toml", "killed.zip"]


def test_halving_continues_the_survivors_to_what_whole_runs_give(search, trainer, tmp_path):
    (tmp_path / "poor.toml").write_text(POOR_START)
    halving = ["search.halving.first_steps=3000", "search.confirm=0"]
    assert not search("poor.toml", *halving, options=["--stop-after", 10])["complete"]
    result = search("poor.toml", *halving, options=["--resume"])
    assert [trial.get("steps") for trial in result["trials"]] == [None, 9000, 9000, *[3000] * 6]
    trainer("run", "a.best.toml", "--out", "whole.zip")
    assert json.loads(trainer("diff", "whole.zip", "a.zip", "--json").stdout)["verdict"] == "identical"


def test_a_command_is_searched_and_its_failures_rank_last(search, hill, trainer, tmp_path):
    result = search("hill.toml", "search.confirm=5", "seeds=[0, 2]")
    assert ranking(result) == [(3, 101), (1, 97), (6, 92), (-1, None)]
    assert "seed-0: crash" in result["trials"][-1]["reason"]
    # Seeds 1 and 3 to 6, where the start has x = 9.
    assert [(trial["name"], trial["objective"]) for trial in result["confirmation"]] == [
        ("winner", pytest.approx(103.8)),
        ("start", pytest.approx(67.8)),
    ]
    best = tomllib.loads((tmp_path / "a.best.toml").read_text())
    assert (best["x"], "search" in best) == (3, False)
    shown = json.loads(trainer("show", "a.zip", "--json").stdout)
    assert [trial["rank"] for trial in shown["trials"]] == [1, 2, 3, 4, None, None]
    assert {run["name"]: run["config"]["x"] for run in shown["runs"]}["trial-3.seed-2000"] == 6
    assert str(tmp_path).encode() not in zipfile.ZipFile(tmp_path / "a.zip").read("manifest.json")


@pytest.mark.parametrize(
    ("settings", "best", "value"),
    [
        (["search.series=loss"], 1, 1 + 1 / 90),
        (["search.series=loss", "search.objective=max", "search.lower_is_better=false"], 6, 7),
        (["search.objective=mean"], 3, 95),
        (["search.objective=strength", "search.random_return=20"], 3, 75),
    ],
)
def test_the_objective_is_any_measure_of_any_series(search, hill, settings, best, value):
    assert ranking(search("hill.toml", *settings))[0] == (best, pytest.approx(value))


def test_a_search_is_stopped_resumed_and_extended_without_repeating_a_finished_run(search, hill, trainer):
    stopped = search("hill.toml", options=["--stop-after", 2])
    assert (stopped["complete"], ranking(stopped), hill()) == (False, [(1, 96), (-1, None)], ["-1 90", "1 90"])
    assert "exists already" in trainer("search", "hill.toml", "--out", "a.zip", code=2).stderr
    refusal = trainer("search", "hill.toml", "--out", "a.zip", "--resume", "--set", "steps=5", code=2).stderr
    assert "`steps` was 90 and is now 5" in refusal
    whole = search("hill.toml", options=["--resume"])
    assert (whole["complete"], hill()) == (True, ["-1 90", "3 90", "6 90"])
    assert (search("hill.toml", options=["--resume"]), hill()) == (whole, ["-1 90"])
    wider = search("hill.toml", "search.space.x=[1, 2, 3]", options=["--resume"])
    assert (ranking(wider), hill()) == ([(3, 100), (2, 99), (1, 96)], ["2 90"])
    assert "is a search" in trainer("run", "hill.toml", "--out", "a.zip", "--resume", code=2).stderr


def test_halving_gives_a_command_its_budget_as_steps(search, hill):
    result = search("hill.toml", "search.halving={first_steps=30, factor=2}")
    assert [trial["status"] for trial in result["trials"]] == ["finished", "dropped", "dropped", "failed"]
    assert hill() == ["-1 30", "1 30", "1 60", "3 30", "3 60", "3 90", "6 30"]


def test_an_objective_that_cannot_be_scored_stops_the_search_early_and_keeps_its_runs(search, hill, trainer):
    wide = ["search.space.x={integer=[0, 29]}", "search.series=retrun"]
    done = trainer("search", "hill.toml", "--out", "a.zip", "--jobs", 1, "--set", wide[0], "--set", wide[1], code=2)
    assert "did you mean `return`?" in done.stderr and len(hill()) == 8
    assert ranking(search("hill.toml", wide[0], options=["--resume"]))[0] == (3, 100) and len(hill()) == 22


def test_resuming_tries_failed_runs_again_and_still_gets_on(hill, trainer, tmp_path):
    resume = ("search", "hill.toml", "--out=a.zip", "--resume", "--json")
    for _ in range(4):
        result = json.loads(trainer(*resume, "--stop-after=1").stdout)
    assert result["complete"] and hill() == ["-1 90"] * 3 + ["1 90", "3 90", "6 90"]
    (tmp_path / "hill.py").write_text(HILL.replace("x < 0", "False"))
    assert "code has changed" in trainer(*resume, code=2).stderr
    assert ranking(json.loads(trainer(*resume, "--force").stdout))[-1] == (-1, 84)
    assert hill() == ["-1 90"]


def test_settings_that_do_not_fit_fail_their_trial_and_a_wrong_key_the_command(search, trainer, tmp_path):
    small = ["steps=64", "ppo.rollout_steps=32", "seeds=[0]", "search.confirm=0"]
    result = search("ppo-cartpole", *small, "search.space.ppo.minibatch=[4096, 16]")
    assert [trial["status"] for trial in result["trials"]] == ["finished", "failed"]
    assert "`ppo.minibatch`: 4096 is more than" in result["trials"][1]["reason"]
    pendulum = "search.space.env=['Pendulum-v1', 'CartPole-v1']"
    result = search("dqn-cartpole", "steps=64", *small[2:], pendulum, out="b.zip")
    assert [(trial["settings"]["env"], trial["status"]) for trial in result["trials"]][1] == ("Pendulum-v1", "failed")
    done = trainer("search", "ppo-cartpole", "--set", "search.space.gama=[0.9]", "--out", "c.zip", code=2)
    assert "did you mean `gamma`?" in done.stderr and not list(tmp_path.glob("c.*"))


def test_with_no_finished_trial_there_is_no_winner(search, hill, tmp_path):
    assert search("hill.toml", "search.space.x=[-1, -2]", code=1)["best"] is None
    assert not (tmp_path / "a.best.toml").exists()


def test_a_baseline_is_held_against_the_winner(search, hill, trainer):
    trainer("run", "hill.toml", "--set", "x=3", "--seeds", "0..5", "--out", "good.zip")
    options = ["--baseline", "good.zip"]
    assert (
        search("hill.toml", "search.space.x=[8, 9]", "search.confirm=5", options=options, code=1)["verdict"]
        == "regressed"
    )


def test_modes_cut_a_search_and_a_command_down(search, hill, trainer):
    result = search("hill.toml", "seeds=0..5", "search.confirm=5", options=["--mode", "dev"])
    assert (len(result["trials"]), hill()) == (2, ["-1 90", "1 90"])
    trainer("run", "hill.toml", "--set", "steps=1e6", "--seeds", "0..5", "--mode", "test", "--out", "b.zip")
    [run] = json.loads(trainer("show", "b.zip", "--json").stdout)["runs"]
    assert run["status"] == "finished" and 3 <= run["last_step"] < 10_000


def test_summary_compares_winner_and_start_by_the_objective(trainer, project):
    # The winner has the higher curve, and the higher last point only on the seed that selects it.
    project.write(
        "curve.py",
        """import sys
out, seed, is_tuned = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "1"
last = (200 if seed == 0 else 40) if is_tuned else 50
values = [0] + [(100 if is_tuned else 50) + seed / 1e4] * 98 + [last + seed / 1e4]
open(out + "/log.csv", "w").write("step,return\\n" + "".join(f"{step},{value}\\n" for step, value in enumerate(values)))
""",
    )
    command = json.dumps([sys.executable, "-S", "curve.py", "{out}", "{seed}", "{tuned}"])
    search = 'search = { objective = "final", confirm = 5, space.tuned = [0, 1] }'
    project.write("curve.toml", f"command = {command}\ntuned = 0\nseed = 0\n{search}")
    summary = trainer("search", "curve.toml").stdout
    assert "final return is worse by 10 " in summary and "better by" not in summary and "improved" not in summary
    result = json.loads(trainer("search", "curve.toml", "--resume", "--json").stdout)
    assert result["objective_gain"]["value"] == pytest.approx(-10)
    assert result["comparison"]["improved"] and not result["improved"]
