"""An unzipped bundle opens in the tools that people already use, and they see what Lockstep sees."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client


@pytest.fixture
def unzipped(trainer, tmp_path):
    trainer("run", "ppo-cartpole", "--seed", 3, "--set", "steps=20000", "--out", "a.zip", code=None)
    with zipfile.ZipFile(tmp_path / "a.zip") as bundle:
        bundle.extractall(tmp_path / "a")
    return tmp_path / "a"


@pytest.fixture
def curves(trainer, unzipped):
    points = pd.read_csv(io.StringIO(trainer("export", "a.zip").stdout))
    curves = dict(list(points.groupby("series")))
    assert {"train/return", "eval/return"} <= curves.keys()
    return curves


def test_tensorboard_reads_every_point_and_the_spec(unzipped, curves):
    [run] = (unzipped / "runs").iterdir()
    train, evaluation = (EventAccumulator(str(run / phase), {"scalars": 0}).Reload() for phase in ("train", "eval"))
    scalars = {tag: events.Scalars(tag) for events in (train, evaluation) for tag in events.Tags()["scalars"]}
    assert scalars.keys() == curves.keys()
    for name, curve in curves.items():
        want = zip(curve.step, curve.value.astype(np.float32), curve.wall_time, strict=True)
        np.testing.assert_array_equal([(at.step, at.value, at.wall_time) for at in scalars[name]], list(want))
    assert train.SummaryMetadata("spec").plugin_data.plugin_name == "text"
    spec = train.Tensors("spec")[0].tensor_proto.string_val[0]
    assert b'env = "CartPole-v1"' in spec and b"seeds = [3]" in spec


def test_pandas_reads_the_same_bits(unzipped, curves):
    [run] = (unzipped / "runs").iterdir()
    trace = pd.read_csv(run / "trace.csv", index_col="step")
    assert set(trace) == curves.keys()
    exact = pd.read_csv(run / "trace.csv", dtype=str, index_col=0).astype(object).map(float)
    np.testing.assert_array_equal(trace, exact)
    for name, curve in curves.items():
        assert list(trace[name].dropna().items()) == list(curve.set_index("step").value.dropna().items())
    assert pd.read_csv(run / "fingerprints.csv").weights.str.fullmatch("0x[0-9a-f]{16}").all()


def test_the_folder_and_the_export_are_identical_to_the_zip(trainer, unzipped, tmp_path):
    (tmp_path / "points.csv").write_text(trainer("export", "a.zip").stdout)
    assert trainer("export", "a").stdout == (tmp_path / "points.csv").read_text()
    for sides in [("a.zip", "a"), ("points.csv", "a.zip"), ("a.zip", "points.csv")]:
        assert json.loads(trainer("diff", *sides, "--json").stdout)["verdict"] == "identical"


def test_tensorboards_hparams_plugin_shows_each_trial_with_its_metrics(trainer, tmp_path):
    settings = ["steps=2048", "search.space.gamma=[0.5, 0.9]", "search.confirm=0", "search.objective=final"]
    changes = [word for setting in settings for word in ("--set", setting)]
    trials = json.loads(trainer("search", "ppo-cartpole", *changes, "--out", "a.zip", "--json").stdout)["trials"]
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path / "a")
    events = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "a")).Reload()
    routes = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(events, "a"))).get_plugin_apps()

    columns = Client(routes["/experiment"]).post(json={}).json["hparamInfos"]
    assert {"gamma", "env", "network.hidden", "normalize.rewards"} <= {column["name"] for column in columns}
    request = {"sliceSize": 10, "allowedStatuses": ["STATUS_UNKNOWN"], "aggregationType": "AGGREGATION_AVG"}
    groups = Client(routes["/session_groups"]).post(json=request).json["sessionGroups"]
    assert [len(group["sessions"]) for group in groups] == [3, 3]
    shown = {
        group["hparams"]["gamma"]: metric["value"]
        for group in groups
        for metric in group["metricValues"]
        if metric["name"]["tag"] == "eval/return"
    }
    assert shown == pytest.approx({trial["settings"]["gamma"]: trial["objective"] for trial in trials})
