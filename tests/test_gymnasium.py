"""The Gymnasium bridge, on the real simulators and on a user's own environment."""

import io
import shutil
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from runs import assert_resumes, assert_same_training, compared, curves, final, manifest, settings

WALK = """algorithm = "ppo"
env = "custom_envs:Walk-v0"
steps = 1024
envs = 4
optimizer = { learning_rate = 3e-3 }
ppo = { rollout_steps = 32, epochs = 4 }
eval = { every = 512, episodes = 2 }
"""
SHORT_PPO = ("envs=2", "ppo.rollout_steps=70", "ppo.minibatch=70", "ppo.epochs=1", "optimizer.schedule=constant")
SHORT_REPLAY = ("replay.warmup=40", "replay.batch=4", "replay.capacity=500", "log_every=20")


@pytest.fixture
def walk(tmp_path):
    """A spec with the user's module beside it, in a folder other than the command's."""
    (tmp_path / "project").mkdir()
    shutil.copy(Path(__file__).with_name("custom_envs.py"), tmp_path / "project")
    (tmp_path / "project/walk.toml").write_text(WALK)
    return "project/walk.toml"


@pytest.mark.parametrize("sees", ["box", "discrete", "dict"])
def test_a_users_environment_is_learnt_with_its_keyword_arguments(trainer, walk, sees):
    trainer("run", walk, "--seed", 0, *settings(f"gymnasium.kwargs={{sees='{sees}', pay=2.5}}"), "--out", "a.zip")
    assert final(trainer, "a.zip") == 12.5


def test_neither_workers_nor_printing_change_a_result(trainer, tmp_path, walk):
    trainer("run", walk, "--seed", 0, "--out", "a.zip")
    noisy = settings("gymnasium.workers=3", "gymnasium.kwargs.chatty=true")
    done = trainer("run", walk, "--seed", 0, *noisy, "--out", "b.zip")
    assert "from a C library" in done.stderr and "stepping" not in done.stdout
    assert_same_training(trainer, tmp_path, "a.zip", "b.zip")


@pytest.mark.parametrize(("fault", "shown"), [("raise", 'raise ValueError("the cable came loose")'), ("exit", "7")])
def test_a_broken_worker_fails_its_run_alone(trainer, tmp_path, walk, fault, shown):
    broken = settings(f"gymnasium.kwargs.fault={fault}")
    done = trainer("run", walk, "--seeds", "0..2", "--jobs", 1, *broken, "--out", "a.zip", code=1)
    assert shown in done.stdout + done.stderr
    runs = manifest(tmp_path / "a.zip")["runs"]
    assert sorted(run["status"] for run in runs) == ["failed", "finished"] and str(tmp_path) not in str(runs)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("gymnasium.kwargs.sees=text", "wrap it to give a Box, a Discrete or a Dict"),
        ("gymnasium.kwargs.speed=3", "unexpected keyword argument 'speed'; check gymnasium.kwargs"),
        ("env=absent_package:Env-v0", "No module named 'absent_package'"),
        ("env=LunarLandr-v3", "Did you mean: `LunarLander`"),
        ("gymnasium.tasks={alone={}}", "two tasks or more"),
    ],
)
def test_what_cannot_run_is_refused_with_its_remedy(trainer, tmp_path, walk, setting, message):
    assert message in trainer("run", walk, "--set", setting, "--out", "a.zip", code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["project"]


def test_a_missing_package_says_what_to_install(trainer, tmp_path):
    (tmp_path / "ale_py.py").write_text("raise ModuleNotFoundError(\"No module named 'ale_py'\", name='ale_py')")
    assert "pip install ale-py" in trainer("run", "dqn-pong", code=2).stderr
    assert "LOCKSTEP_PYTHON" in trainer("run", "ppo-lunarlander", code=2, env={"LOCKSTEP_PYTHON": "absent"}).stderr


def test_eval_imports_a_bundles_module_only_when_told_to(trainer, tmp_path, walk):
    trainer("run", walk, "--seed", 0, "--out", "project/a.zip")
    assert "--trust" in trainer("eval", "a.zip", cwd=tmp_path / "project", code=2).stderr
    assert "seed-0" in trainer("eval", "a.zip", "--trust", cwd=tmp_path / "project").stdout


def test_audit_finds_an_environment_that_ignores_its_seed(trainer, walk):
    trainer("audit", walk, "--set", "steps=128")
    trainer("audit", walk, *settings("steps=128", "gymnasium.kwargs.unseeded=true"), code=1)


@pytest.mark.parametrize(
    ("preset", "short"),
    [
        ("ppo-lunarlander", SHORT_PPO),
        ("ppo-lunarlander-continuous", SHORT_PPO),
        ("ppo-halfcheetah", SHORT_PPO),
        ("sac-invertedpendulum", SHORT_REPLAY),
        ("dqn-pong", (*SHORT_REPLAY, "replay.collect_steps=20")),
    ],
)
def test_a_real_simulator_resumes_exactly_in_the_middle_of_an_episode(trainer, tmp_path, preset, short):
    assert_resumes(trainer, tmp_path, (preset, *settings(*short, "eval.every=0")), 140, 280)
    assert manifest(tmp_path / "resumed.zip")["libraries"]["gymnasium"] == gymnasium.__version__


def test_pongs_frames_are_those_of_gymnasiums_own_preprocessing(trainer, tmp_path):
    import ale_py

    gymnasium.register_envs(ale_py)
    # Without sticky actions or no-ops to tell apart, only the number of no-ops at the start is unknown.
    short = settings(*SHORT_REPLAY, "steps=40", "eval.every=0", "save.replay=true")
    trainer(
        "run", "dqn-pong", "--seed", 0, *short, "--set", "gymnasium.kwargs.repeat_action_probability=0.0", "-o", "a.zip"
    )
    data = np.load(io.BytesIO(zipfile.ZipFile(tmp_path / "a.zip").read("runs/seed-0/replay.npz")))
    assert data["observations"].shape == (40, 1, 84, 84) and data["observations"].dtype == np.uint8
    raw = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0)
    env = gymnasium.wrappers.AtariPreprocessing(raw, noop_max=0)

    def last_frame(noops):
        env.reset()
        for _ in range(noops):
            raw.step(0)
        return [env.step(action)[0] for action in data["actions"]][-1]

    assert any((last_frame(noops) == data["final_observations"][0, 0]).all() for noops in range(1, 31))


def test_a_users_task_set_is_learnt_task_by_task_and_saving_memory_changes_nothing(trainer, tmp_path, walk):
    tasks = settings("gymnasium.tasks={right={direction=1}, left={direction=-1, pay=2.0}}", "steps=2048")
    trainer("run", walk, "--seed", 0, *tasks, "--out", "a.zip")
    assert [curves(trainer, "a.zip", f"eval/return/{task}")[0][-1] for task in ("right", "left")] == [5, 10]
    trainer("run", walk, "--seed", 0, *tasks, "--set", "gymnasium.save_memory=true", "--out", "b.zip")
    assert compared(trainer, "a.zip", "b.zip")["verdict"] == "identical"


def test_tasks_get_their_arguments_as_written_and_their_numbers_by_name(trainer, tmp_path, walk):
    tasks = ["b={direction=-1, tell=[1.0, 2, -inf]}", "a={}"]
    for name, order in [("one.zip", tasks), ("other.zip", tasks[::-1])]:
        written = settings(f"gymnasium.tasks={{{', '.join(order)}}}", "steps=128")
        assert "told [1.0, 2, -inf]" in trainer("run", walk, "--seed", 0, *written, "--out", name).stderr
    assert_same_training(trainer, tmp_path, "one.zip", "other.zip")
    renamed = settings(f"gymnasium.tasks={{{tasks[0]}, c={{}}}}")
    assert "gymnasium.tasks.c" in trainer("run", walk, *renamed, "--out", "one.zip", "--resume", code=2).stderr


@pytest.fixture
def run_probe(trainer, walk):
    def run(*pairs, out="a.zip", code=0):
        changes = settings("env=custom_envs:Probe-v0", "steps=128", *pairs)
        return trainer("run", walk, "--seed", 0, *changes, "--out", out, code=code)

    return run


@pytest.mark.parametrize("child", ["exec", "fork"])
def test_worker_survives_sigterm_and_its_subprocesses_do_not(trainer, run_probe, child):
    run_probe(f"gymnasium.kwargs.child={child}")
    assert final(trainer, "a.zip") == 4


def test_reward_array_needs_exactly_one_element(trainer, run_probe):
    run_probe("gymnasium.kwargs.reward_shape=[1]")
    assert final(trainer, "a.zip") == 4
    assert "has 2 elements" in run_probe("gymnasium.kwargs.reward_shape=[2]", out="b.zip", code=1).stdout


@pytest.mark.parametrize(
    ("key", "step", "expected"),
    [("success", 2, [1, 1]), ("is_success", 2, [0, 0]), ("is_success", 3, [0, 1]), ("is_success", 4, [1, 0])],
)
def test_is_success_counts_only_at_the_last_step(trainer, run_probe, key, step, expected):
    run_probe(f"gymnasium.kwargs.success={{key='{key}', step={step}}}", "eval.max_steps=3")
    assert [final(trainer, "a.zip", series) for series in ("train/success", "eval/success")] == expected


@pytest.mark.parametrize("seeds_in", ["reset", "constructor"])
def test_workers_do_not_change_an_environment_that_seeds_global_generators(trainer, tmp_path, run_probe, seeds_in):
    for worker_count in (1, 3):
        run_probe(
            f"gymnasium.kwargs.seeds_in={seeds_in}", f"gymnasium.workers={worker_count}", out=f"{worker_count}.zip"
        )
    assert_same_training(trainer, tmp_path, "1.zip", "3.zip")
    assert final(trainer, "1.zip") != 4


@pytest.mark.parametrize(
    ("shape", "override", "expected"),
    [([3, 3, 3], None, "last"), ([2, 2, 5], None, "last"), ([5, 2, 2], None, "first"), ([3, 3, 3], "first", "first")],
)
def test_channel_axis_is_inferred_from_the_shape(tmp_path, run_probe, shape, override, expected):
    overrides = [f"gymnasium.channels={override}"] if override else []
    run_probe(f"gymnasium.kwargs.shape={shape}", *overrides)
    fingerprints = zipfile.ZipFile(tmp_path / "a.zip").read("runs/seed-0/fingerprints.csv")
    for axis in ("first", "last"):
        run_probe(f"gymnasium.kwargs.shape={shape}", f"gymnasium.channels={axis}", out=f"{axis}.zip")
        actual = zipfile.ZipFile(tmp_path / f"{axis}.zip").read("runs/seed-0/fingerprints.csv")
        assert (actual == fingerprints) == (axis == expected)
