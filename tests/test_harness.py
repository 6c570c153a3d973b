"""`trainer check` and `trainer accept` with stored baselines."""

import json
import warnings
import xml.etree.ElementTree as ElementTree

import pytest
from conftest import ROOT
from playwright.sync_api import expect


@pytest.fixture
def check(trainer):
    return lambda *options, code=0, **more: json.loads(trainer("check", "--json", *options, code=code, **more).stdout)


def verdicts(result):
    return {case["name"]: case["verdict"] for case in result["cases"]}


def test_every_preset_repeats_its_trace(check, tmp_path):
    result = check("--out", tmp_path / "report", code=None, cwd=ROOT)
    for case in result["cases"]:
        # Only the fused engine with a built-in environment must give the same bits on every platform.
        elsewhere = any("another platform" in remark for remark in case["remarks"])
        is_excused = elsewhere and case["verdict"] == "inconclusive"
        assert case["verdict"] == "identical" or is_excused, f"{case['name']}: {case['reason']}"
        if is_excused:
            warnings.warn(f"{case['name']} ran, but its trace is another platform's", stacklevel=1)
    assert verdicts(result)["ppo-cartpole"] == "identical"


def test_a_changed_setting_of_a_preset_is_named_with_the_stage(check, trainer, project):
    project.write("lockstep.toml", '[[case]]\nspec = "ppo-cartpole"\nset = { steps = 4096 }')
    trainer("accept")
    project.edit("4096", "4096, gamma = 0.5", "lockstep.toml")
    [case] = check("ppo-cartpole", code=1)["cases"]
    assert (case["verdict"], case["first_divergence"]["stage"]) == ("diverged", "weights")
    assert [row["key"] for row in case["config_diff"]] == ["gamma"]


def test_only_accept_makes_or_replaces_a_baseline(check, trainer, project, tmp_path):
    baseline = tmp_path / "traces/toy.toml"
    assert "trainer accept toy" in trainer("check", code=1).stdout
    trainer("accept", "--dry-run")
    assert not baseline.exists()
    trainer("accept")
    accepted = baseline.read_text()
    assert len(accepted) < 30_000 and str(tmp_path) not in accepted
    assert verdicts(check()) == {"toy": "identical"}

    project.edit("LEVEL = 100", "LEVEL = 99")
    assert verdicts(check()) == {"toy": "pass"}
    project.edit("LEVEL = 99", "LEVEL = 70")
    assert verdicts(check(code=1)) == {"toy": "regressed"}
    assert baseline.read_text() == accepted
    assert "regressed" in trainer("accept").stdout
    assert verdicts(check()) == {"toy": "identical"}


def test_accepting_the_same_runs_at_another_commit_changes_no_file(trainer, project):
    project.commit()
    trainer("accept")
    project.commit()
    assert "toy: unchanged" in trainer("accept").stdout
    assert project.git("status", "--porcelain") == ""


def test_a_failure_leaves_its_evidence_and_the_next_check_clears_it(trainer, project, tmp_path):
    trainer("accept")
    project.spec("--fault=crash")
    report = tmp_path / "lockstep-report"
    assert "the gradient exploded" in trainer("check", code=1).stdout
    failure = ElementTree.parse(report / "junit.xml").find(".//testcase[@name='toy']/failure")
    for text in (failure.text, (report / "summary.md").read_text()):
        assert "crash" in text and "the gradient exploded" in text and str(tmp_path) not in text
    assert (report / "report.html").exists()
    assert len(json.loads(trainer("show", report / "cases/toy/new.zip", "--json").stdout)["runs"]) == 5

    project.spec()
    assert trainer("check").stdout.endswith("1 of 1 case holds.\n")
    assert not (report / "cases/toy").exists()


def test_the_page_gives_the_verdicts_of_the_command_line(trainer, project, viewer, tmp_path):
    project.suite('name = "same"\n[[case]]\nspec = "toy.toml"\nname = "gated"')
    trainer("accept")
    project.spec(name="high.toml", more='gates = [{ series = "return", min = 1000 }]')
    project.suite('name = "same"\n[[case]]\nspec = "high.toml"\nname = "gated"\n[[case]]\nspec = "toy.toml"')
    results = json.loads(trainer("check", "--json", code=1).stdout)["cases"]
    assert [case["verdict"] for case in results] == ["identical", "failed", "failed"]
    page = viewer.open((tmp_path / "lockstep-report/report.html").as_uri()).page
    for case in results[:2]:
        page.locator(".studies").get_by_role("button", name=case["name"]).click()
        expect(viewer.verdict).to_have_attribute("data-verdict", case["verdict"])
        expect(page.locator(".reason")).to_have_text(case["reason"].replace("`", ""))
    page.locator(".studies").get_by_role("button", name="toy").click()
    expect(page.get_by_text("There is no baseline").first).to_be_visible()


def test_a_command_that_exits_early_or_a_smaller_budget_does_not_pass(check, trainer, project):
    project.suite("")
    trainer("accept")
    for argument in ("--fault=early-exit", "--rows=192"):
        project.spec(argument)
        assert verdicts(check(code=1)) == {"toy": "failed"}


def test_cases_can_be_chosen_and_the_first_failure_stops_the_rest(check, trainer, project, tmp_path):
    project.spec("--env={env}", more='env = "a"', name="by-env.toml")
    project.suite('[[case]]\nspec = "by-env.toml"\nenvironments = ["x/1", "y/22"]')
    trainer("accept")
    assert list(verdicts(check("by-env"))) == ["by-env-x_1", "by-env-y_22"]
    (tmp_path / "below").mkdir()
    assert list(verdicts(check("*y*", "--skip", "*_1", cwd=tmp_path / "below"))) == ["toy", "by-env-y_22"]
    assert "did you mean `toy`" in trainer("check", "toys", code=2).stderr

    project.edit("LEVEL = 100", "LEVEL = 99")
    assert list(verdicts(check("--fail-fast", "--jobs=1", code=1)).values()) == ["diverged", "skipped", "skipped"]
    project.spec("--fault=hang", "--env={env}", more='env = "a"', name="by-env.toml")
    assert list(verdicts(check("--fail-fast", "--jobs=2", code=1)).values()) == ["diverged", "skipped", "skipped"]


def test_a_baseline_of_another_platform_is_judged_by_gates_and_statistics(check, trainer, project):
    gate = 'gates = [{ series = "return", min = 80 }]'
    project.spec(more=gate)
    project.suite('exact = true\n[[case]]\nspec = "toy.toml"\nname = "many"\nexact = true\nseeds = "0..5"')
    trainer("accept")
    project.edit("LEVEL = 100", "LEVEL = 99")
    assert verdicts(check(code=1)) == {"toy": "diverged", "many": "diverged"}
    for name in ("toy", "many"):
        project.edit('\nplatform = "', '\nplatform = "other-', f"traces/{name}.toml")
    assert verdicts(check(code=3)) == {"toy": "inconclusive", "many": "pass"}
    assert trainer("check", "--allow-inconclusive").stdout.count("from another platform") == 2
    project.edit("LEVEL = 99", "LEVEL = 50")
    assert verdicts(check("--allow-inconclusive", code=1)) == {"toy": "failed", "many": "failed"}


@pytest.mark.parametrize(
    ("argument", "more", "words"),
    [
        ("--fault=crash", "", "the gradient exploded"),
        ("--fault=silent", "", "no data"),
        ("--fault=none", 'gates = [{ series = "return", min = 1000 }]', "too low"),
    ],
)
def test_runs_that_fail_are_not_accepted(trainer, project, tmp_path, argument, more, words):
    project.spec(argument, more=more)
    assert words in trainer("accept", code=1).stdout
    assert not (tmp_path / "traces").exists()


def test_a_spoiled_spec_or_baseline_is_its_own_cases_error(check, trainer, project):
    project.suite('[[case]]\nspec = "toy.toml"\nname = "merged"\n[[case]]\nspec = "gone.toml"')
    trainer("accept", "--skip=gone")
    project.edit("[run.series]", "<<<<<<< HEAD\n[run.series]", "traces/merged.toml")
    assert verdicts(check(code=2)) == {"toy": "identical", "merged": "error", "gone": "error"}
    trainer("accept", "merged")
    check("--skip=gone")


def test_nobody_elses_files_are_replaced(trainer, project, tmp_path):
    assert "holds other files" in trainer("check", "--out", ".", code=2).stderr
    project.write("lockstep.toml", 'baselines = "."\n[[case]]\nspec = "toy.toml"')
    assert "is not a baseline" in trainer("accept", code=2).stderr
    assert (tmp_path / "toy.toml").read_text().startswith("command")


def test_a_case_learns_from_the_dataset_that_another_makes(check, trainer, project):
    source = '[[case]]\nspec = "sac-pendulum"\nset = { steps = 1200, save.replay = true, eval.every = 0 }\n'
    pupil = '[[case]]\nspec = "bc-pendulum"\ndataset_from = "sac-pendulum"\nset = { steps = 200, eval.episodes = 1 }'
    project.write("lockstep.toml", source + pupil)
    trainer("accept", "bc-pendulum")
    [case] = check("bc-pendulum")["cases"]
    assert (case["verdict"], case["config_diff"]) == ("identical", [])
    project.edit("steps = 1200", "steps = 1400", "lockstep.toml")
    assert verdicts(check("bc-pendulum", code=1)) == {"bc-pendulum": "diverged"}


def test_a_case_that_cannot_run_here_is_an_error_that_says_why(check, trainer, project):
    project.write("lockstep.toml", '[[case]]\nspec = "ppo-cartpole"\nset = { env = "LunarLander-v3", steps = 1024 }')
    trainer("accept")
    [case] = check("--allow-inconclusive", code=2, env={"LOCKSTEP_PYTHON": "absent"})["cases"]
    assert case["verdict"] == "error" and "a Python that has Gymnasium" in case["reason"]
