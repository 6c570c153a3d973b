"""`trainer audit`, and the Stable-Baselines3 example."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from conftest import ROOT
from project import COMMAND

BOTH_SEEDS = [*COMMAND[:-1], "{agent_seed}", "--env-seed={env_seed}"]


@pytest.fixture
def audit(trainer):
    def run(*arguments, code=0, env=None):
        result = json.loads(trainer("audit", "--json", *arguments, code=code, env=env).stdout)
        result["states"] = {check["name"]: check["status"] for check in result["checks"]}
        result["codes"] = [finding["code"] for finding in result["findings"]]
        return result

    return run


def test_a_preset_and_a_well_seeded_command_pass_every_check(audit, project):
    everything = dict.fromkeys(["repeat", "replay", "unseeded", "agent-seed", "environment-seed"], "passed")
    assert audit("ppo-cartpole", "--set=steps=2048")["states"] == everything
    assert audit("--", *BOTH_SEEDS)["states"] == everything


def test_checks_that_cannot_be_run_are_listed(trainer, project):
    text = trainer("audit", "--", *COMMAND).stdout
    assert text.count("not run") == 2 and "the command has no {env_seed}" in text


@pytest.mark.parametrize(
    ("fault", "check", "code", "stream"),
    [
        ("unseeded", "repeat", "same-seed-diverged", "agent"),
        ("unseeded-evaluation", "repeat", "same-seed-diverged", "evaluation"),
        ("fixed-world", "environment-seed", "seed-ignored", "environment"),
        ("fixed-seed", "agent-seed", "seed-ignored", "agent"),
        ("crash", "training", "incomplete", None),
    ],
)
def test_a_fault_is_named_with_its_stream(audit, project, tmp_path, fault, check, code, stream):
    result = audit("--", *BOTH_SEEDS, f"--fault={fault}", code=1, env={"TMPDIR": str(tmp_path)})
    assert [name for name, state in result["states"].items() if state == "failed"] == [check]
    assert (result["codes"], result["stream"]) == ([code], stream)
    assert (result["first_divergence"] or {}).get("step") == (10 if check == "repeat" else None)


def test_a_fixed_seed_fails_and_flat_curves_cannot_tell(audit, project, tmp_path):
    env = {"TMPDIR": str(tmp_path)}
    assert audit("--", *COMMAND, "--fault=fixed-seed", code=1, env=env)["codes"] == ["seed-ignored"]
    assert audit("--", *COMMAND, "--fault=flat", code=3, env=env)["states"]["unseeded"] == "inconclusive"


def test_shared_workers_raise_no_false_finding(audit, trainer, project):
    result = audit("ppo-cartpole", "--set=workers.count=2", "--set=workers.mode=shared", code=3)
    assert (set(result["states"].values()), result["codes"]) == ({"not-run"}, [])
    shared = 'set = { steps = 4096, workers = { count = 2, mode = "shared" } }'
    project.write("lockstep.toml", f'[[case]]\nspec = "ppo-cartpole"\n{shared}')
    trainer("accept")
    [case] = json.loads(trainer("check", "--json", "--allow-inconclusive").stdout)["cases"]
    assert "same-seed-diverged" not in [finding["code"] for finding in case["findings"]]


@pytest.fixture
def example(project, tmp_path):
    """The variables under which `python` has Stable-Baselines3, with the example in the test's folder."""
    shutil.copytree(ROOT / "examples/stable-baselines3", tmp_path, dirs_exist_ok=True)
    return {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "TMPDIR": str(tmp_path)}


def test_the_example_passes_the_audit_only_while_it_is_seeded(audit, project, example):
    arguments = ["ppo.toml", "--set=steps=1024"]
    audit(*arguments, env=example)
    project.edit("        seed=args.seed,\n", "        # no seed\n", "train.py")
    result = audit(*arguments, code=1, env=example)
    assert (result["codes"], result["stream"]) == (["same-seed-diverged"], "agent")
    project.edit("# no seed", "seed=1,", "train.py")
    assert audit(*arguments, code=1, env=example)["codes"] == ["seed-ignored"]


def test_the_example_passes_the_check_until_its_discount_is_spoiled(trainer, project, example):
    trainer("accept", env=example)
    assert trainer("check", env=example).stdout.startswith("identical")
    project.edit("default=0.98", "default=0.1", "train.py")
    [case] = json.loads(trainer("check", "--json", code=1, env=example).stdout)["cases"]
    assert case["verdict"] in ("failed", "regressed")
    assert {"key": "gamma", "baseline": 0.98, "new": 0.1} in case["config_diff"]
