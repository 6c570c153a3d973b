"""`trainer check --against`, in a repository that each test makes."""

import json
import os
import subprocess
import sys

import pytest
from conftest import TRAINER


def test_seeds_are_added_only_until_there_is_a_verdict(against, trainer, project, tmp_path):
    project.suite("")
    project.commit()
    assert len(against("identical")["new_runs"]) == 1
    project.edit("LEVEL = 100", "LEVEL = 99")
    passed = against("pass")
    assert len(passed["new_runs"]) == len(passed["baseline_runs"]) == 5
    assert passed["tasks"][0]["scores"]["test"]["confidence"] == pytest.approx(1 - 0.05 / 3)
    project.edit("LEVEL = 99", "LEVEL = 60")
    kept = tmp_path / against("regressed")["evidence"]
    assert "regressed" in trainer("diff", kept / "baseline", kept / "new", code=1).stdout
    project.edit("LEVEL = 60", "LEVEL = 91")
    assert len(against("inconclusive", "--max-seeds=7")["new_runs"]) == 7
    trainer("check", "--against=HEAD", "--max-seeds=5", "--allow-inconclusive")
    project.suite("exact = true")
    assert len(against("diverged")["new_runs"]) == 1


def test_success_needs_every_listed_seed(against, project):
    project.suite('seeds = "0..7"')
    project.commit()
    assert len(against("identical", "--max-seeds=2")["new_runs"]) == 7
    project.edit("LEVEL = 100", "LEVEL = 100 if sys.argv[2] == '0' else 10")
    against("regressed")


def test_gate_applies_to_listed_seeds_after_an_early_pass(against, project):
    project.spec(more='gates = [{ series = "return", min = 50, every = true }]')
    project.suite('seeds = "0..7"')
    project.commit()
    project.edit("LEVEL = 100", "LEVEL = 10 if sys.argv[2] == '6000' else 101")
    against("failed")


def test_flat_metric_adds_seeds_and_is_no_success(against, project):
    project.edit('args.fault == "flat"', "args.seed == 0 or args.fault == 'flat'")
    project.suite("")
    project.commit()
    project.edit("LEVEL = 100", "LEVEL = 10")
    against("regressed")
    project.spec("--fault=flat")
    project.commit()
    assert "is constant in all 10 runs" in against("inconclusive", "--max-seeds=5")["reason"]
    project.suite("exact = true")
    against("identical")


def test_edit_during_the_check_is_an_error(against, project, tmp_path):
    project.write("helper.py", "")
    project.edit("LEVEL = 100", "LEVEL = 100; open('helper.py', 'a').write('#')")
    project.commit()
    assert "helper.py was edited during the check" in against("error")["reason"]


def test_the_repository_is_only_read_even_from_a_git_hook(against, project, tmp_path):
    project.commit()
    project.edit("LEVEL = 100", "LEVEL = 60")
    project.git("add", "toy.py")

    def files():
        paths = [tmp_path / "toy.py", *(tmp_path / ".git").rglob("*")]
        return {path: path.read_bytes() for path in paths if path.is_file()}

    before = files()
    (tmp_path / "tmp").mkdir()
    hook = {"GIT_DIR": ".git", "GIT_INDEX_FILE": ".git/index", "TMPDIR": "tmp"}
    against("regressed", env={name: str(tmp_path / path) for name, path in hook.items()})
    assert files() == before and not any((tmp_path / "tmp").iterdir())
    assert project.git("status", "--porcelain") == "M  toy.py\n"


def test_the_revisions_own_spec_and_case_are_its_side(against, project):
    project.spec("--env={env}", more='env = "long"')
    project.commit()
    project.suite('set = { env = "a" }')
    assert {"key": "env", "baseline": "long", "new": "a"} in against("regressed")["config_diff"]


def test_the_change_that_adds_the_suite_can_be_checked(against, project, tmp_path):
    for name in ("lockstep.toml", "toy.toml"):
        (tmp_path / name).unlink()
    project.commit()
    project.spec()
    project.suite()
    project.edit("LEVEL = 100", "LEVEL = 60")
    against("regressed")


@pytest.mark.parametrize("route", ["editable", "installed", "pythonpath", "absolute", "submodule"])
def test_each_side_runs_its_own_code_however_it_is_found(against, project, tmp_path, route):
    project.edit("LEVEL = 100", "from knobs import LEVEL")
    project.write("src/knobs.py", "LEVEL = 100")
    project.write(".gitignore", ".venv\n__pycache__")
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    if route in ("editable", "installed"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
        [packages] = (tmp_path / ".venv").glob("lib/*/site-packages")
        file, text = ("project.pth", tmp_path / "src") if route == "editable" else ("knobs.py", "LEVEL = 100")
        (packages / file).write_text(str(text))
        project.write("pyproject.toml", "")
        project.edit(f'"{sys.executable}", "-S"', '".venv/bin/python"', "toy.toml")
    elif route == "absolute":
        (tmp_path / "toy.py").rename(tmp_path / "src/toy.py")
        project.edit('"toy.py"', json.dumps(str(tmp_path / "src/toy.py")), "toy.toml")
    else:
        env["PYTHONPATH"] = str(tmp_path / "src")
    if route == "submodule":
        for arguments in (["init"], ["add", "."], ["commit", "-m", "A step"]):
            project.git("-C", "src", *arguments)
    project.commit()
    project.write("src/knobs.py", "LEVEL = 60")
    against("regressed", env=env)


def test_a_built_in_algorithm_runs_on_the_revisions_own_trainer(against, project):
    build = json.dumps(["sh", "-c", 'printf "#!/bin/sh\\n%s\\n" "$(cat data/line)" > old && chmod +x old'])
    suite = f'against = {{ build = {build}, trainer = "old", link = ["data"] }}\n[[case]]\nspec = "ppo-cartpole"\n'
    project.write("lockstep.toml", suite + "set = { steps = 2048 }\nexact = true")
    project.commit()
    project.write("data/line", f'exec "{TRAINER}" "$@"')
    against("identical")
    project.write("data/line", f'exec "{TRAINER}" "$@" --set gamma=0.5')
    assert [row["key"] for row in against("diverged")["config_diff"]] == ["gamma"]


def test_a_revision_that_cannot_run_is_an_error_and_a_crash_now_is_a_failure(against, trainer, project):
    assert "git repository" in trainer("check", "--against=HEAD", code=2, env={"GIT_DIR": os.devnull}).stderr
    project.commit()
    assert "no commit `nowhere`" in trainer("check", "--against=nowhere", code=2).stderr
    project.spec("--fault=crash")
    assert len(against("failed")["new_runs"]) == 1
    project.commit()
    project.spec()
    assert "the gradient exploded" in against("error")["reason"]
