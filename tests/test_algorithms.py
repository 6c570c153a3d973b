"""Every algorithm learns, repeats and resumes; offline ones learn from each kind of dataset."""

import io
import json
import os
import pty
import statistics
import subprocess
import zipfile

import gymnasium
import numpy as np
import pytest
from conftest import TRAINER
from runs import assert_resumes, compared, curves, final, manifest, settings

# The mean return of uniformly random torques, over Gymnasium's first hundred seeds.
RANDOM_PENDULUM = -1207


@pytest.fixture
def dataset(trainer, tmp_path):
    """The episodes of a half-trained SAC, where the offline presets look for them."""
    trainer("run", "sac-pendulum-data", "--seed", 0)
    return dict(
        np.load(io.BytesIO(zipfile.ZipFile(tmp_path / "sac-pendulum-data.zip").read("runs/seed-0/episodes.npz")))
    )


@pytest.mark.parametrize("prioritized", ["false", "true"])
def test_dqn_balances_the_pole_with_either_replay(trainer, prioritized):
    trainer("run", "dqn-cartpole", "--seeds", "0..5", *settings(f"replay.prioritized={prioritized}"), "--out", "a.zip")
    assert statistics.median(map(max, curves(trainer, "a.zip"))) >= 475


def test_sac_swings_the_pendulum_up(trainer):
    trainer("run", "sac-pendulum", "--seeds", "0..5", "--out", "a.zip")
    assert final(trainer, "a.zip") >= -170


def test_a_gru_recalls_what_a_dense_network_cannot(trainer):
    trainer("run", "ppo-recall", "--seed", 0, "--out", "gru.zip")
    trainer("run", "ppo-recall", "--seed", 0, "--set", "network.gru=0", "--out", "dense.zip")
    assert final(trainer, "gru.zip") == 1 and max(curves(trainer, "dense.zip")[0]) < 0.4


def test_convolutional_dqn_catches_the_ball(trainer):
    trainer("run", "dqn-catch", "--seed", 0, "--out", "a.zip")
    assert max(curves(trainer, "a.zip", "eval/success")[0]) >= 0.95


@pytest.mark.parametrize("preset", ["cql-pendulum", "bc-pendulum"])
def test_offline_learning_gets_nine_tenths_of_the_way_to_its_datasets_return(trainer, dataset, preset):
    recorded = dataset["rewards"].sum() / dataset["timeouts"].sum()
    assert -800 < recorded < -250
    trainer("run", preset, "--seeds", "0..2", "--out", "a.zip")
    assert final(trainer, "a.zip") >= RANDOM_PENDULUM + 0.9 * (recorded - RANDOM_PENDULUM)


@pytest.mark.parametrize(
    ("preset", "steps", "changes"),
    [
        ("dqn-acrobot", 1200, ()),
        ("dqn-catch", 1200, ()),
        ("sac-pendulum", 400, ()),
        ("sac-pendulum", 300, ("engine=torch",)),
        ("sac-pendulum", 400, ("workers.count=2",)),
        ("ppo-recall", 1152, ()),
        ("cql-pendulum", 40, ("cql.cloning_steps=20", "optimizer.schedule=constant")),
        ("bc-pendulum", 40, ()),
    ],
)
def test_each_algorithm_passes_the_audit_and_resumes_exactly(trainer, tmp_path, dataset, preset, steps, changes):
    spec = (preset, *settings(*changes, "log_every=20", "eval.episodes=2"))
    trainer("audit", *spec, "--set", f"steps={steps}")
    assert_resumes(trainer, tmp_path, spec, steps * 9 // 10 if "recall" not in preset else steps // 2, steps)


def test_saved_episodes_are_what_gymnasium_gives_for_their_actions(dataset):
    env = gymnasium.make("Pendulum-v1").unwrapped
    for row in range(0, len(dataset["rewards"]) - 1, 97):
        cos, sin, spin = dataset["observations"][row]
        env.state = np.array([np.arctan2(sin, cos), spin], "f8")
        seen, reward, *_ = env.step(dataset["actions"][row])
        following = (
            dataset["final_observations"][row // 200] if dataset["timeouts"][row] else dataset["observations"][row + 1]
        )
        np.testing.assert_allclose([*seen, reward], [*following, dataset["rewards"][row]], atol=1e-4)


def test_d4rl_arrays_teach_what_the_bundle_does(trainer, tmp_path, dataset):
    following = np.roll(dataset["observations"], -1, 0)
    following[dataset["timeouts"]] = dataset.pop("final_observations")
    as_published = {name: array.astype("f8") for name, array in dataset.items()}
    np.savez_compressed(tmp_path / "d4rl.npz", **as_published, next_observations=following)
    short = ("cql-pendulum", "--seed", 0, "--set", "steps=20")
    trainer("run", *short, "--out", "a.zip")
    trainer("run", *short, "--set", "offline.dataset=d4rl.npz", "--out", "b.zip")
    assert compared(trainer, "a.zip", "b.zip")["verdict"] == "identical"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda arrays: arrays.pop("rewards"), "`rewards`"),
        (lambda arrays: arrays.update(observations=np.zeros((9, 4))), "check that the data is from this environment"),
        (lambda arrays: arrays["actions"].put(4, np.nan), "`actions` is NaN in row 4"),
        (lambda arrays: arrays.update(actions=np.array([{}] * 9)), "`actions`"),
    ],
)
def test_a_bad_dataset_is_refused_by_file_and_array(trainer, tmp_path, damage, message):
    arrays = dict(observations=np.zeros((9, 3)), actions=np.zeros((9, 1)), rewards=np.zeros(9), terminals=np.zeros(9))
    damage(arrays)
    np.savez(tmp_path / "data.npz", **arrays)
    told = trainer("run", "bc-pendulum", "--set", "offline.dataset=data.npz", code=2).stderr
    assert "data.npz" in told and message in told


@pytest.mark.parametrize("mode", ["synced", "shared"])
def test_both_worker_modes_learn_and_only_synced_claims_to_repeat(trainer, tmp_path, mode):
    spec = (
        "ppo-cartpole",
        "--seeds",
        "0..5",
        *settings("envs=4", "ppo.minibatch=128", f"workers={{count=2, mode='{mode}'}}"),
    )
    for name in ("a.zip", "b.zip"):
        trainer("run", *spec, "--jobs", 1, "--out", name)
    assert final(trainer, "a.zip") >= 475
    assert manifest(tmp_path / "a.zip").get("unrepeatable", False) == (mode == "shared")
    result = compared(trainer, "a.zip", "b.zip", code=None)
    assert result["verdict"] in (["identical"] if mode == "synced" else ["pass", "inconclusive"])
    assert not [finding for finding in result["findings"] if "seed" in finding["code"]]


class Terminal:
    def __init__(self, folder, *arguments):
        self.ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [TRAINER, *arguments], cwd=folder, stdin=theirs, stdout=theirs, start_new_session=True
        )
        os.close(theirs)
        self.seen = b""

    def await_text(self, text):
        while text.encode() not in self.seen:
            self.seen += os.read(self.ours, 1 << 16)

    def press(self, keys):
        os.write(self.ours, keys.encode())


def test_a_played_episode_is_saved_as_it_ends_and_can_be_cloned(trainer, tmp_path):
    terminal = Terminal(tmp_path, "play", "CartPole-v1", "--turns", "--seed", "0", "--out", "played")
    terminal.await_text("or d: push right")
    terminal.press("a" + "\x1b[C" * 15)
    terminal.await_text("Saved played/episode-0001.npz")
    terminal.process.kill()
    terminal.process.wait()
    episode = np.load(tmp_path / "played/episode-0001.npz")
    assert episode["actions"][0] == 0 and episode["actions"][1:].all() and episode["terminals"][-1]
    trainer("run", "bc-pendulum", *settings("env=CartPole-v1", "offline.dataset=played", "steps=200"), "--out", "a.zip")
    assert final(trainer, "a.zip", "train/policy_loss") < 0.3
    assert "needs a terminal" in trainer("play", "CartPole-v1", code=2).stderr


def test_watching_shows_the_episode_that_eval_scores(trainer, tmp_path):
    trainer("run", "ppo-cartpole", "--seed", 0, "--set", "steps=1024", "--out", "a.zip")
    length = json.loads(trainer("eval", "a.zip", "--episodes", 1, "--json").stdout)["runs"][0]["mean"]
    terminal = Terminal(tmp_path, "eval", "a.zip", "--watch", "--episodes", "1", "--fps", "1000")
    terminal.await_text(f"episode 1   step {length:.0f}   return {length:.0f}")
    assert terminal.process.wait() == 0


@pytest.mark.parametrize(
    ("step_count", "is_shuffled", "code"), [(100_000, False, 0), (6_000_000, False, 2), (3_000_000, True, 2)]
)
def test_dataset_beyond_available_memory_is_an_error_and_no_abort(tmp_path, step_count, is_shuffled, code):
    arrays = {"observations": np.zeros((step_count, 3), "u1"), "timeouts": np.arange(step_count) % 200 == 199}
    arrays |= dict.fromkeys(["actions", "rewards", "terminals"], np.zeros(step_count, "u1"))
    if is_shuffled:
        arrays["next_observations"] = arrays["observations"] + 1
    np.savez(tmp_path / "data.npz", **arrays)
    arguments = ["run", "bc-pendulum", "--seed=0", "--jobs=1", *settings("steps=2", "offline.dataset=data.npz")]
    command = ["sh", "-c", 'ulimit -v 500000; exec "$@"', "sh", TRAINER, *arguments]
    env = os.environ | {"MALLOC_ARENA_MAX": "1", "RAYON_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, "not enough memory" in done.stderr) == (code, code == 2), done.stderr
