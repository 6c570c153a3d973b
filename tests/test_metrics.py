"""The metrics in `trainer show`, and `--mode test`."""

import json

import pytest

STEPS = [500, 1000, 1500, 2000]
CARTPOLE_AT_RANDOM = 22.64


def show(trainer, *arguments):
    return json.loads(trainer("show", *arguments, "--json").stdout)


def test_the_worked_example_from_slm_labs_logs(trainer, tmp_path):
    (tmp_path / "spec.json").write_text('{"env": "CartPole-v1"}')
    for session, strengths in enumerate([[10, 40, 30, 80], [20, 20, 50, 60]]):
        rows = [
            f"{step},{step // 4},{CARTPOLE_AT_RANDOM + gain}\n" for step, gain in zip(STEPS, strengths, strict=True)
        ]
        table = "frame,opt_step,total_reward\n0,0,\n" + "".join(rows)
        (tmp_path / f"dqn_t0_s{session}_session_df_train.csv").write_text(table)
    shown = show(trainer, ".")
    first, [trial] = shown["runs"][0]["metrics"], shown["trials"]
    want = {"strength": 40, "sample_efficiency": 0.00075, "training_efficiency": 0.003, "stability": 0.875}
    assert {name: first[name] for name in want} == pytest.approx(want)
    assert (first["consistency"], list(first["undefined"])) == (None, ["consistency"])
    assert trial["metrics"]["consistency"] == pytest.approx(0.3613, abs=5e-5)
    lines = [" ".join(line.split()) for line in trainer("show", ".").stdout.splitlines()]
    assert "2 runs 38.75 70 70 0.0007861 0.003144 0.9375 0.3613" in lines

    weak = show(trainer, ".", "--random-return", 200)["trials"][0]["metrics"]
    assert weak["strength"] < 0 and weak["stability"] is None and "random" in weak["undefined"]["stability"]


def test_an_unknown_environment_has_no_strength_until_it_is_given_a_random_return(trainer, tmp_path):
    (tmp_path / "log.csv").write_text("step,return\n1,5\n2,6\n3,10\n")
    assert "--random-return" in trainer("show", "log.csv").stdout
    assert show(trainer, "log.csv")["runs"][0]["metrics"]["strength"] is None
    assert show(trainer, "log.csv", "--random-return", -1)["runs"][0]["metrics"]["strength"] == 8
    assert "the series are return" in trainer("show", "log.csv", "--metric", "reward", code=2).stderr


def test_a_trial_of_ours_has_every_metric(trainer):
    trainer("run", "ppo-cartpole", "--seeds", "0..2", "--set", "steps=20000", "--out", "a.zip")
    [trial] = show(trainer, "a.zip")["trials"]
    assert trial["metrics"]["undefined"] == {} and trial["metrics"]["strength"] > 0


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("ppo-cartpole", []),
        ("ppo-recall", []),
        ("dqn-acrobot", ["--set", "replay.n_step=20"]),
        ("dqn-catch", []),
        ("ppo-mirror-meta", []),
        ("sac-pendulum", ["--set", "workers.count=2"]),
        ("cql-pendulum", []),
        ("bc-pendulum", []),
    ],
)
def test_the_test_mode_updates_and_evaluates_within_a_few_steps(trainer, preset, settings):
    if preset.startswith(("cql", "bc")):
        trainer("run", "sac-pendulum", "--mode", "test", "--set", "save.replay=true", "--out", "data.zip")
        settings = ["--set", "offline.dataset=data.zip"]
    trainer("run", preset, "--seeds", "0..5", "--mode", "test", *settings, "--out", "a.zip")
    [run] = show(trainer, "a.zip")["runs"]
    assert run["status"] == "finished" and run["last_step"] <= 2048
    assert {"train/gradient_norm", "eval/return"} <= {series["name"] for series in run["series"]}
