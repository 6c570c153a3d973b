"""Reading what a `trainer run` made."""

import io
import json
import statistics
import zipfile

import pandas as pd


def settings(*pairs):
    return [word for pair in pairs for word in ("--set", pair)]


def manifest(bundle):
    return json.loads(zipfile.ZipFile(bundle).read("manifest.json"))


def curves(trainer, bundle, series="eval/return"):
    """Each run's values of a series."""
    points = pd.read_csv(io.StringIO(trainer("export", bundle, "--series", series).stdout))
    return [list(run.value) for _, run in points.groupby("run")]


def final(trainer, bundle, series="eval/return"):
    """The median run's last value."""
    return statistics.median(curve[-1] for curve in curves(trainer, bundle, series))


def compared(trainer, baseline, new, code=0):
    return json.loads(trainer("diff", baseline, new, "--json", code=code).stdout)


def assert_same_training(trainer, tmp_path, straight, resumed):
    assert compared(trainer, straight, resumed)["verdict"] == "identical"
    one, other = (zipfile.ZipFile(tmp_path / name) for name in (straight, resumed))
    kept = sorted(name for name in one.namelist() if name.endswith(("model.safetensors", "fingerprints.csv")))
    assert kept and [one.read(name) for name in kept] == [other.read(name) for name in kept]


def assert_resumes(trainer, tmp_path, spec, stop, steps):
    """Trains to `steps` at once, and by way of a stop."""
    trainer("run", *spec, "--seed", 0, "--set", f"steps={steps}", "--out", "straight.zip")
    trainer("run", *spec, "--seed", 0, "--set", f"steps={stop}", "--out", "resumed.zip")
    trainer("run", *spec, "--seed", 0, "--set", f"steps={steps}", "--out", "resumed.zip", "--resume")
    assert_same_training(trainer, tmp_path, "straight.zip", "resumed.zip")
