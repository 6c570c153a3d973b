"""`trainer run`: learning, repeatability, devices and what it leaves on disk."""

import json
import statistics
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from conftest import TRAINER
from runs import compared, curves, manifest
from safetensors.numpy import load
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SHORT = ("--set", "steps=4096")


def final_evaluations(trainer, bundle):
    return [curve[-1] for curve in curves(trainer, bundle)]


@pytest.mark.parametrize(("preset", "least"), [("ppo-cartpole", 475), ("ppo-pendulum", -200)])
def test_the_median_of_ten_seeds_learns_on_the_fused_engine(trainer, preset, least):
    trainer("run", preset, "--seeds", "0..10", "--engine", "fused", "--out", "a.zip")
    scores = final_evaluations(trainer, "a.zip")
    assert len(scores) == 10 and statistics.median(scores) >= least


@pytest.mark.parametrize(("preset", "least"), [("ppo-cartpole", 475), ("ppo-pendulum", -250)])
def test_one_seed_learns_on_the_torch_engine(trainer, tmp_path, preset, least):
    trainer("run", preset, "--seed", 0, "--engine", "torch", "--device", "cpu", "--out", "a.zip")
    assert final_evaluations(trainer, "a.zip")[0] >= least
    recorded = manifest(tmp_path / "a.zip")
    assert (recorded["engine"], recorded["runs"][0]["device"]) == ("torch", "cpu")
    assert recorded["libraries"]["libtorch"][0].isdigit()


@pytest.mark.parametrize("preset", ["ppo-cartpole", "ppo-pendulum"])
def test_a_seed_repeats_for_any_jobs_and_instruction_set(trainer, preset):
    trainer("run", preset, *SHORT, "--seeds", "0..2", "--jobs", 1, "--out", "first.zip")
    used = set()
    for level in ["scalar", "neon", "avx2", "avx512"]:
        again = ("--seeds", "0..2", "--jobs", 2, "--out", f"{level}.zip", "--baseline", "first.zip", "--json")
        done = trainer("run", preset, *SHORT, *again, env={"LOCKSTEP_SIMD": level})
        assert json.loads(done.stdout)["verdict"] == "identical"
        used.add(done.stderr.split("fused engine (")[1].split(")")[0])
    assert "scalar" in used and len(used) > 1


def test_the_torch_engine_repeats_for_any_jobs(trainer):
    for jobs in (1, 2):
        trainer("run", "ppo-pendulum", *SHORT, "--seeds", "0..2", "--engine", "torch", "-j", jobs, "-o", f"{jobs}.zip")
    assert compared(trainer, "1.zip", "2.zip", 0)["verdict"] == "identical"


def test_another_seed_is_named_and_a_changed_setting_diverges_in_the_weights(trainer):
    trainer("run", "ppo-cartpole", *SHORT, "--seed", 1, "--out", "base.zip")
    trainer("run", "ppo-cartpole", *SHORT, "--seed", 2, "--out", "seed.zip")
    trainer("run", "ppo-cartpole", *SHORT, "--seed", 1, "--set", "gamma=0.5", "--out", "gamma.zip")
    assert "seed-differs" in [finding["code"] for finding in compared(trainer, "base.zip", "seed.zip", 3)["findings"]]
    result = compared(trainer, "base.zip", "gamma.zip", 1)
    assert (result["verdict"], result["first_divergence"]["step"]) == ("diverged", 1024)
    assert result["first_divergence"]["stage"] == "weights"
    assert [(row["key"], row["baseline"], row["new"]) for row in result["config_diff"]] == [("gamma", 0.98, 0.5)]
    assert "same-seed-diverged" in [finding["code"] for finding in result["findings"]]


def test_the_resolved_spec_repeats_a_run_whose_seed_was_drawn(trainer, tmp_path):
    assert "was drawn" in trainer("run", "ppo-acrobot", *SHORT, "--out", "a.zip").stderr
    zipfile.ZipFile(tmp_path / "a.zip").extract("spec.toml", tmp_path)
    trainer("run", "spec.toml", "--out", "b.zip")
    assert compared(trainer, "a.zip", "b.zip", 0)["verdict"] == "identical"


def test_a_printed_preset_trains_as_the_preset_does_in_toml_and_json(trainer, tmp_path):
    text = trainer("presets", "ppo-mountaincar").stdout
    (tmp_path / "mine.toml").write_text(text)
    (tmp_path / "mine.json").write_text(json.dumps(tomllib.loads(text)))
    trainer("run", "ppo-mountaincar", *SHORT, "--seed", 0, "--out", "a.zip")
    for spec in ("mine.toml", "mine.json"):
        done = trainer("run", spec, *SHORT, "--seed", 0, "--baseline", "a.zip", "--json")
        assert json.loads(done.stdout)["verdict"] == "identical"


def test_tensorboard_pandas_and_safetensors_read_the_bundle(trainer, tmp_path):
    trainer("run", "ppo-pendulum", *SHORT, "--seed", 3, "--out", "a.zip")
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path / "a")
    run = tmp_path / "a/runs/seed-3"
    trace = pd.read_csv(run / "trace.csv", index_col="step")
    diagnostics = ["kl", "clip_fraction", "entropy", "explained_variance", "return"]
    assert {"eval/return", "time/steps_per_second", *(f"train/{name}" for name in diagnostics)} <= set(trace.columns)
    for phase, tag in [("train", "train/kl"), ("eval", "eval/return")]:
        events = EventAccumulator(str(run / phase)).Reload().Scalars(tag)
        assert {event.step: event.value for event in events} == trace[tag].dropna().astype("float32").to_dict()
    weights = load((run / "model.safetensors").read_bytes())
    assert weights["actor.0.weight"].shape == (64, 3) and weights["normalizer.mean"].shape == (3,)
    for file in (tmp_path / "a").rglob("*"):
        assert file.is_dir() or not any(str(path).encode() in file.read_bytes() for path in (tmp_path, TRAINER.parent))


def test_a_file_is_never_overwritten_unasked(trainer, tmp_path):
    (tmp_path / "ppo-cartpole.zip").write_text("mine")
    assert "exists already" in trainer("run", "ppo-cartpole", *SHORT, "--out", "ppo-cartpole.zip", code=2).stderr
    trainer("run", "ppo-cartpole", *SHORT, "--out", "ppo-cartpole.zip", "--resume", code=2)
    trainer("run", "ppo-cartpole", *SHORT)
    assert (tmp_path / "ppo-cartpole.zip").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ppo-cartpole-2.zip", "ppo-cartpole.zip"]
    refusal = trainer("run", "ppo-cartpole", *SHORT, "--out", "ppo-cartpole.zip", "--force", code=2).stderr
    assert "not a Lockstep bundle" in refusal and (tmp_path / "ppo-cartpole.zip").read_text() == "mine"
    trainer("run", "ppo-cartpole", *SHORT, "--seed=7", "--out", "ppo-cartpole-2.zip", "--force")
    assert "runs/seed-7/trace.csv" in zipfile.ZipFile(tmp_path / "ppo-cartpole-2.zip").namelist()


def test_a_bad_spec_or_baseline_is_refused_before_training(trainer, tmp_path):
    (tmp_path / "my.toml").write_text('algorithm = "ppo"\nenv = "CartPole-v1"\nsteps = 1e9\ngama = 0.9\n')
    assert "my.toml:4: `gama`: unknown key; did you mean `gamma`?" in trainer("run", "my.toml", code=2).stderr
    assert "none.zip" in trainer("run", "ppo-cartpole", "--set", "steps=1e9", "--baseline", "none.zip", code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["my.toml"]


def test_a_missing_device_is_an_error_alone_and_dropped_from_a_list(trainer, tmp_path):
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    assert "cannot use cuda:0" in trainer("run", "ppo-cartpole", "--device", "cuda", code=2, env=no_gpu).stderr
    assert not list(tmp_path.iterdir())
    told = trainer("run", "ppo-cartpole", *SHORT, "--device", "cuda:0,cuda:1", "--out", "a.zip", env=no_gpu).stderr
    assert "dropped cuda:0,cuda:1" in told and "using cpu" in told
    assert manifest(tmp_path / "a.zip")["runs"][0]["device"] == "cpu"
    assert "the fused engine" in trainer("run", "ppo-cartpole", *SHORT).stderr


def test_a_run_whose_gradients_explode_fails_with_its_reason_and_keeps_its_curves(trainer, tmp_path):
    wild = ("--set", "optimizer.learning_rate=1e12", "--set", "network.activation=relu")
    assert "the gradients became" in trainer("run", "ppo-pendulum", *wild, "--seed", 0, "-o", "a.zip", code=1).stdout
    assert manifest(tmp_path / "a.zip")["runs"][0]["status"] == "failed"
    assert len(final_evaluations(trainer, "a.zip")) == 1


@pytest.mark.skipif(not Path("/usr/bin/ldd").exists(), reason="needs ldd")
def test_only_the_second_binary_loads_libtorch():
    def libraries(binary):
        return subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout

    assert "libtorch" not in libraries(TRAINER) and "libtorch" in libraries(TRAINER.with_name("trainer-torch"))
