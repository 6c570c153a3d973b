"""Task sets: the architectures on the built-in family, meta-tests, and the real Meta-World."""

import importlib.metadata

import pytest
from runs import assert_resumes, compared, curves, final, manifest, settings

TRAINED = ["follow-far", "follow-near", "mirror-far", "mirror-near"]


@pytest.mark.parametrize("architecture", ["trunk", "splitting-v1", "splitting-v2"])
def test_each_architecture_improves_on_one_shared_network(trainer, architecture):
    trainer("run", "ppo-mirror-shared", "--seeds", "0..10", "--out", "shared.zip")
    trainer("run", f"ppo-mirror-{architecture}", "--seeds", "0..10", "--out", "new.zip")
    assert compared(trainer, "shared.zip", "new.zip")["improved"]
    if architecture == "trunk":
        assert 0 < final(trainer, "new.zip", "conflicts/actor/layer0") < 1
        return
    for run in zip(*(curves(trainer, "new.zip", f"sharing/actor/layer2/{task}") for task in TRAINED), strict=True):
        first, last = ([copies[at] for copies in run] for at in (0, -1))
        assert first == [0, 0, 0, 0] and not set(last[:2]) & set(last[2:])


def test_the_index_lets_one_network_tell_the_tasks_apart(trainer):
    trainer("run", "ppo-mirror-shared", "--seed", 0, *settings("tasks.index=true", "steps=65536"), "--out", "a.zip")
    assert final(trainer, "a.zip") > -4


def test_a_meta_test_improves_on_its_start_in_each_held_out_task(trainer):
    trainer("run", "ppo-mirror-meta", "--seeds", "0..10", "--out", "a.zip")
    for task in ("follow-mid", "mirror-mid"):
        assert all(
            len(curve) == 9 and curve[-1] > curve[0] for curve in curves(trainer, "a.zip", f"eval/return/{task}")
        )
    assert all(len(curve) == 17 for curve in curves(trainer, "a.zip", "eval/return/follow-far"))


@pytest.mark.parametrize(
    ("preset", "changes", "stop"),
    [
        ("shared", (), 2048),
        ("trunk", ("network.gru=8", "ppo.sequence=16"), 2048),
        ("splitting-v1", (), 3072),
        ("splitting-v2", ("network.gru=8", "ppo.sequence=16"), 3072),
        ("meta", ("meta.test_from=3072",), 3072),
        ("meta", ("meta.test_from=2048",), 3072),
    ],
)
def test_each_passes_the_audit_and_resumes_exactly(trainer, tmp_path, preset, changes, stop):
    spec = (f"ppo-mirror-{preset}", *settings(*changes))
    trainer("audit", *spec, "--set", "steps=3072")
    assert_resumes(trainer, tmp_path, spec, stop, 4096)
    assert preset in ("shared", "trunk") or final(trainer, "resumed.zip", "sharing/actor/splits") > 0


def test_real_mt10_gives_the_same_curves_when_it_saves_memory_and_resumes(trainer, tmp_path):
    small = ("envs=3", "ppo.rollout_steps=275", "ppo.minibatch=275", "ppo.epochs=1", "eval.every=0", "network.gru=8")
    spec = ("ppo-mt10", "--seed", 0, *settings(*small, "tasks.architecture=trunk"))
    trainer("run", *spec, "--set", "steps=3300", "--out", "kept.zip")
    saving = (*spec, "--set", "gymnasium.save_memory=true", "--out", "saved.zip", "--resume")
    for steps in (1650, 3300):
        trainer("run", *saving, "--set", f"steps={steps}")
    assert compared(trainer, "kept.zip", "saved.zip")["verdict"] == "identical"
    assert curves(trainer, "kept.zip", "train/success/push-v3") == [[0, 0]]
    libraries = manifest(tmp_path / "kept.zip")["libraries"]
    assert (libraries["metaworld"], libraries["metaworld reward"]) == (importlib.metadata.version("metaworld"), "v2")


def test_real_ml10_runs_both_phases(trainer):
    small = ("ppo.rollout_steps=25", "ppo.epochs=2", "splitting={least_samples=1, every=1}", "meta.test_from=500")
    trainer(
        "run", "ppo-ml10", "--seed", 0, *settings(*small, "steps=750", "eval={episodes=1, max_steps=5}"), "-o", "a.zip"
    )
    assert final(trainer, "a.zip", "sharing/actor/splits") > 0
    for task in ("reach-v3", "drawer-open-v3"):
        (curve,) = curves(trainer, "a.zip", f"eval/return/{task}")
        assert len(curve) == 2 and curve[0] != curve[1]


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ("envs=3", 2, "raise `envs` to 4"),
        ("gates=[{series='eval/return', reaches=-4, window=1, stop=true}]", 2, "before its meta-test"),
        ("meta.test_from=1100", 0, "there will be no meta-test"),
    ],
)
def test_a_spec_that_would_not_do_what_it_says_is_told_so(trainer, change, code, message):
    small = settings("steps=2048", "ppo.minibatch=48", change)
    assert message in trainer("run", "ppo-mirror-meta", *small, code=code).stderr
