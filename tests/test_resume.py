"""Checkpoints: a run that was stopped in any way and resumed is the run that never stopped."""

import json
import random
import signal
import subprocess
import time
import zipfile

import pytest
from conftest import TRAINER
from runs import assert_same_training

SHORT = ("ppo-pendulum", "--set", "steps=8192")


def start(tmp_path, *arguments):
    """Returns once training has begun."""
    process = subprocess.Popen([TRAINER, "run", *map(str, arguments)], cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    assert any(line.startswith("Training") for line in process.stderr)
    return process


def await_checkpoint(process, folder):
    """Returns once a checkpoint is newer than those that are there now."""

    def newest():
        return max((path.stat().st_mtime_ns for path in folder.glob("*.checkpoint")), default=0)

    before = newest()
    while newest() == before:
        assert process.poll() is None
        time.sleep(0.002)


@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_a_run_killed_twenty_times_is_the_run_never_stopped(trainer, tmp_path, engine):
    # The budget is open while the kills go on, so that all twenty hit a run in training on a machine of any speed.
    spec = ("ppo-pendulum", "--seeds", "0..2", "--engine", engine, "--set", "ppo.epochs=2", "--set", "log_every=5000")
    resume = (*spec, "--out", "killed.zip", "--resume")
    moments = random.Random(0)
    for kill in range(20):
        with start(tmp_path, *resume, "--set", "steps=1e9") as process:
            if kill % 3 == 1:
                await_checkpoint(process, tmp_path / "killed.zip.checkpoints")
            time.sleep(moments.uniform(0, 0.1) ** moments.choice([1, 2]))
            process.kill()
        assert process.returncode == -signal.SIGKILL and not (tmp_path / "killed.zip").exists()
    with start(tmp_path, *resume, "--set", "steps=1e9") as process:
        await_checkpoint(process, tmp_path / "killed.zip.checkpoints")
        process.terminate()
    shown = json.loads(trainer("show", "killed.zip", "--json").stdout)
    budget = ("--set", f"steps={max(run['last_step'] for run in shown['runs']) + 4096}")
    trainer("run", *resume, *budget)
    trainer("run", *spec, *budget, "--out", "straight.zip")
    assert_same_training(trainer, tmp_path, "straight.zip", "killed.zip")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["killed.zip", "straight.zip"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_bundle_that_is_no_pass_and_resumes(trainer, tmp_path, stop):
    spec = ("ppo-cartpole", "--seeds", "0..3", "--jobs", 1)
    with start(tmp_path, *spec, "--out", "stopped.zip") as process:
        await_checkpoint(process, tmp_path / "stopped.zip.checkpoints")
        process.send_signal(stop)
    assert process.returncode == 130
    trainer("run", *spec, "--out", "straight.zip")
    assert json.loads(trainer("diff", "straight.zip", "stopped.zip", "--json", code=1).stdout)["verdict"] == "failed"
    trainer("run", *spec, "--out", "stopped.zip", "--resume")
    assert_same_training(trainer, tmp_path, "straight.zip", "stopped.zip")


def test_a_finished_trial_is_extended_under_a_new_name_and_its_source_left_alone(trainer, tmp_path):
    trainer("run", "ppo-pendulum", "--set", "steps=3000", "--seed", 0, "--out", "short.zip")
    source = (tmp_path / "short.zip").read_bytes()
    trainer("run", *SHORT, "--seeds", "0..2", "--resume-from", "short.zip", "--out", "long.zip")
    trainer("run", *SHORT, "--seeds", "0..2", "--out", "straight.zip")
    assert_same_training(trainer, tmp_path, "straight.zip", "long.zip")
    assert (tmp_path / "short.zip").read_bytes() == source


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("--set", "ppo.clip=0.3"), "`ppo.clip` was 0.2 and is now 0.3"),
        (("--seed", 1), "`seeds` leaves out 0"),
        (("--set", "steps=100"), "`steps`"),
        (("--engine", "torch"), "`engine`"),
    ],
)
def test_resuming_refuses_a_change_that_matters_by_name(trainer, tmp_path, change, named):
    trainer("run", *SHORT, "--seed", 0, "--out", "a.zip")
    before = (tmp_path / "a.zip").read_bytes()
    assert named in trainer("run", *SHORT, *change, "--out", "a.zip", "--resume", code=2).stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_second_command_cannot_write_the_same_bundle(trainer, tmp_path):
    with start(tmp_path, "ppo-cartpole", "--set", "steps=1e9", "--out", "a.zip") as process:
        refusal = trainer("run", *SHORT, "--out", "a.zip", "--force", code=None)
        process.terminate()
    assert refusal.returncode == 2 and "another command is writing a.zip" in refusal.stderr
    assert zipfile.is_zipfile(tmp_path / "a.zip")


def test_eval_scores_the_last_and_the_best_policy_as_training_did(trainer):
    trainer("run", "ppo-pendulum", "--set", "steps=20480", "--set", "eval.every=2048", "--seed", 4, "--out", "a.zip")
    rows = trainer("export", "a.zip", "--series", "eval/return").stdout.splitlines()[1:]
    curve = [float(row.split(",")[3]) for row in rows]
    for options, wanted in [((), curve[-1]), (("--best",), max(curve))]:
        assert json.loads(trainer("eval", "a.zip", "--json", *options).stdout)["runs"][0]["mean"] == wanted
