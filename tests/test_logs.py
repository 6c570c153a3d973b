"""`trainer show` and `trainer export` on other tools' logs. Events are encoded by TensorBoard's own classes."""

import io
import json
import random
import subprocess
import sys
import time
import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import TRAINER
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_events(folder, summaries):
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "events.out.tfevents.1700000000.host", "wb") as file:
        for step, summary in summaries:
            event = Event(wall_time=time.time(), step=step)
            event.summary.ParseFromString(summary.SerializeToString())
            RecordWriter(file).write(event.SerializeToString())


def simple(tag, value):
    return Summary(value=[Summary.Value(tag=tag, simple_value=value)])


def write_sb3(folder, seed, workers=1, gamma=0.99):
    """The files that Stable-Baselines3 leaves. Its curves follow the seed and the discount, its clocks do not."""
    clock, start = random.Random(folder.name), time.time()
    stream = folder.name if seed is None else seed
    for worker in range(workers):
        lengths, ends = random.Random(f"{stream} {worker}"), np.cumsum([clock.random() for _ in range(20)])
        rows = [f"{length}.0,{length},{end:.6f}\r\n" for end in ends for length in [lengths.randrange(10, 40)]]
        header = json.dumps({"t_start": start + worker / 100, "env_id": "CartPole-v1"})
        write(folder / f"{worker}.monitor.csv", f"#{header}\nr,l,t\r\n{''.join(rows)}")
    noise = random.Random(stream)
    rows = {
        step: {"rollout/ep_rew_mean": step / 10 + noise.random(), "time/fps": clock.randrange(900, 999)}
        | ({"train/value_loss": gamma * noise.random()} if step > 128 else {})
        for step in range(128, 512 * workers + 1, 128)
    }
    pd.DataFrame(rows).T.rename_axis("time/total_timesteps").to_csv(folder / "progress.csv")
    write_events(folder, [(step, simple(*point)) for step, row in rows.items() for point in row.items()])
    data = {"seed": seed, "gamma": gamma, "n_envs": workers, "start_time": time.time_ns(), "num_timesteps": 512}
    data |= {"tensorboard_log": str(folder), "_last_obs": {":serialized:": str(clock.random())}}
    with zipfile.ZipFile(folder / "model.zip", "w") as model:
        model.writestr("data", json.dumps(data))
        model.writestr("system_info.txt", "- Stable-Baselines3: 2.9.2\n- PyTorch: 2.6.0\n")


def show(trainer, *arguments):
    return json.loads(trainer("show", *arguments, "--json").stdout)["runs"]


def export(trainer, *arguments):
    return pd.read_csv(io.StringIO(trainer("export", *arguments).stdout))


def test_real_logs_agree_with_tensorboard_and_pandas(corpus):
    done = subprocess.run([sys.executable, corpus / "check.py", TRAINER, corpus], capture_output=True, text=True)
    assert done.returncode == 0 and " 0 failed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("old", "new", "verdict", "finding", "changed"),
    [
        ((0,), (0,), "identical", None, []),
        ((0, 4), (0, 4), "identical", None, []),
        ((0,), (1,), "inconclusive", "seed-differs", ["seed"]),
        ((None,), (None,), "diverged", "seed-unknown", []),
        ((0,), (0, 1, 0.9), "diverged", "config-differs", ["gamma"]),
    ],
)
def test_stable_baselines3_runs_are_judged_as_they_lie(trainer, tmp_path, old, new, verdict, finding, changed):
    write_sb3(tmp_path / "old", *old)
    write_sb3(tmp_path / "new", *new)
    result = json.loads(trainer("diff", "old", "new", "--json", code=None).stdout)
    assert (result["verdict"], result["metric"]) == (verdict, "rollout/ep_rew_mean")
    assert [row["key"] for row in result["config_diff"]] == changed
    found = {finding["code"]: finding["message"] for finding in result["findings"]}
    assert finding in found if finding else not found
    assert ("unseeded" in found.get("seed-unknown", "")) == (old == (None,))


def test_what_tensorboard_encodes_is_read(trainer, tmp_path):
    histogram = Summary(value=[Summary.Value(tag="weights", histo=HistogramProto(min=0, max=1, num=2))])
    settings = [hparams_pb({"lr": 3e-4, "net": "mlp", "norm": True}), text_pb("args", "|a|b|\n|-|-|\n|seed|4|")]
    scalars = [(step, summary) for step in (0, 2**40) for summary in (simple("old", 0.1), scalar_pb("new", 0.2))]
    write_events(tmp_path / "run", [(0, summary) for summary in [*settings, histogram]] + scalars)
    points = export(trainer, "run")[["series", "step", "value"]].values.tolist()
    want = [("new", float(np.float32(0.2))), ("old", float(np.float32(0.1)))]
    assert points == [[name, step, value] for name, value in want for step in (0, 2**40)]
    [run] = show(trainer, "run")
    assert (run["seed"], run["config"]) == (4, {"lr": 3e-4, "net": "mlp", "norm": True, "seed": 4})


def test_show_lists_runs_series_seeds_config_and_wall_time(trainer, tmp_path):
    write(tmp_path / "logs/a/log.csv", "step,return,wall_time\n0,1,1700000000\n500,2,1700000060\n1000,9,1700000200\n")
    write(tmp_path / "logs/a/config.yaml", 'seed: 7\ngamma: 0.9\nnote: "\\e[2J"\n')
    lines = [" ".join(line.split()) for line in trainer("show", "logs").stdout.splitlines()]
    assert {"a 7 config.yaml 0 to 1,000 3 min 20 s", "return 3 0 to 1,000 1 9 1 9", "gamma 0.9"} <= set(lines)
    assert "\x1b" not in "".join(lines)
    [run] = show(trainer, "logs", "--from", 500, "--to", 1000)
    assert (run["wall_seconds"], run["series"][0]["points"]) == (140, 2)
    assert show(trainer, "logs/a/log.csv")[0]["seed"] == 7


def test_the_summary_is_that_of_pandas_and_filters_apply(trainer, tmp_path):
    noise = random.Random(0)
    for seed in range(5):
        rows = "".join(f"{step},{noise.random()},0\n" for step in range(10 + seed))
        write(tmp_path / f"logs/seed_{seed}/log.csv", f"step,eval/return,loss\n{rows}")
    filters = ["logs", "--series", "eval/*", "--runs", "seed_?", "--from", 2]
    points, summary = export(trainer, *filters), export(trainer, *filters, "--summary").set_index("step")
    assert (set(points.series), points.step.min()) == ({"eval/return"}, 2)
    want = points.groupby("step").value.agg(["mean", "median", "std", "count"])
    np.testing.assert_allclose(summary[["mean", "median", "std", "n"]], want, rtol=1e-12)
    np.testing.assert_array_equal(summary.filter(like="seed_"), points.pivot(index="step", columns="run")["value"])
    assert set(export(trainer, "logs", "--runs", "*_1", "--runs", "*_3").run) == {"seed_1", "seed_3"}


def test_links_and_litter_add_no_runs(trainer, tmp_path):
    write_events(tmp_path / "logs/run", [(1, simple("y", 1))])
    write(tmp_path / "logs/node_modules/x/progress.csv", "step,y\n1,1\n")
    (tmp_path / "logs/latest").symlink_to("run")
    (tmp_path / "logs/wandb").mkdir()
    (tmp_path / "logs/wandb/events.out.tfevents").symlink_to(next((tmp_path / "logs/run").iterdir()))
    write(tmp_path / "elsewhere/progress.csv", "step,y\n1,1\n")
    (tmp_path / "logs/linked").symlink_to(tmp_path / "elsewhere")
    assert [run["name"] for run in show(trainer, "logs")] == ["linked", "run"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "cannot read absent"),
        (["logs/a/notes.csv"], "logs/a/notes.csv has no column that is known to count steps; name one with --x"),
        (["empty"], "empty holds no points"),
        (["logs", "--runs", "b"], "no run in logs matches --runs b"),
        (["logs", "--series", "z"], "no series in logs matches --series z"),
        (["logs", "--from", 2, "--to", 1], "--from 2 is after --to 1"),
    ],
)
def test_bad_input_is_explained(trainer, tmp_path, arguments, message):
    write(tmp_path / "logs/a/progress.csv", "step,y\n1,1\n")
    write(tmp_path / "logs/a/notes.csv", "tick,y\n1,1\n")
    write(tmp_path / "empty/progress.csv", "step,y\n")
    done = trainer("export", *arguments, code=2)
    assert message in done.stderr and not done.stdout
