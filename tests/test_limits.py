"""Small files that would swell in memory, and names that would act rather than read."""

import csv
import io
import json
import struct
import subprocess
import xml.etree.ElementTree as ElementTree
import zipfile

import pytest
from conftest import TRAINER
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

LOG = "step,y\n1,1\n"
MILLION = 1_000_000
SEEDS = dict.fromkeys(["run", "agent", "environment", "evaluation"], 0)


def bundle(runs=1, trace=LOG, spec="", **more):
    entries = [
        {"id": f"r{n}", "seeds": SEEDS, "status": "finished", "device": "", "timing_series": []} for n in range(runs)
    ]
    manifest = {"format": 1, "version": "", "numerics": 1, "git": None, "platform": "", "engine": "", "libraries": {}}
    return {
        "manifest.json": json.dumps(manifest | {"runs": entries} | more),
        "spec.toml": spec,
        "runs/r0/trace.csv": trace,
    }


def many_runs(count):
    return {f"seed_{seed}/log.csv": LOG for seed in range(count)}


def show_within(megabytes, path):
    command = ["sh", "-c", f'ulimit -d {megabytes * 1000} && exec "$@"', "sh", TRAINER, "show", path]
    done = subprocess.run(command, capture_output=True, text=True, env={"RAYON_NUM_THREADS": "2"})
    assert done.returncode in (0, 2), done.stderr
    return done.stdout + done.stderr


SWELLING = {
    "cells": (lambda: {"log.csv": "step,y\n" + "1,1\n" * 20 * MILLION}, "50000000 cells in a table"),
    "columns": (lambda: {"log.csv": "step" + ",y" * MILLION}, "100000 series in a file"),
    "row": (lambda: {"log.csv": LOG + "," * 40 * MILLION}, "16 MiB for the row at byte 11"),
    "keys": (lambda: {"log.jsonl": f'{{"{"k" * 1000}":{{' + '"a":1,' * 2 * MILLION + '"b":1}}'}, "100000 series"),
    "json": (
        lambda: {"log.csv": LOG, "config.json": '{"a":[' + '{"b":0},' * 2 * MILLION + "0]}"},
        "over 100000 values",
    ),
    "toml": (
        lambda: {"log.csv": LOG, "config.toml": "".join(f"k{n}{'.a' * 60}=1\n" for n in range(90_000))},
        "over 100000 values",
    ),
    "yaml": (
        lambda: {
            "log.csv": LOG,
            "config.yaml": "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        },
        "aliases repeat too much",
    ),
    "shared-list": (lambda: many_runs(1000) | {"config.json": json.dumps({"a": [0] * MILLION})}, "5000000 settings"),
    "shared-text": (
        lambda: many_runs(1000) | {"config.json": json.dumps({"a": "x" * 10 * MILLION})},
        "5000000 settings",
    ),
    "shared-spec": (lambda: bundle(1000, spec=f'a = "{"x" * 10 * MILLION}"'), "5000000 settings"),
    "shared-facts": (lambda: bundle(1000, libraries={"a": "x" * 10 * MILLION}), "5000000 settings"),
    "manifest": (lambda: bundle(unknown=[[]] * 2 * MILLION), "values in a manifest"),
    "trace": (lambda: bundle(trace=LOG + "," * 200 * MILLION + "\n"), "is cut or damaged at byte 11"),
    "path": (lambda: {"a/" * 30_000 + "log.csv": LOG}, "64 folders or 4096 bytes in a path"),
}


@pytest.mark.parametrize("case", SWELLING)
def test_what_would_swell_is_refused_within_a_gigabyte(tmp_path, case):
    members, message = SWELLING[case]
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, content in members().items():
            file.writestr(name, content)
    assert message in show_within(1000, tmp_path / "a.zip")


def test_sizes_that_a_file_claims_are_not_allocated(tmp_path):
    length = struct.pack("<Q", 500 << 20)
    (tmp_path / "a.tfevents").write_bytes(length + struct.pack("<I", masked_crc32c(length)) + b"short")
    with zipfile.ZipFile(tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("progress.csv", LOG)
        bomb.filelist[0].file_size = 500 << 20
    assert "is cut off" in show_within(300, tmp_path / "a.tfevents")
    assert "times the size of its zip" in show_within(300, tmp_path / "b.zip")


def test_the_columns_of_a_table_share_their_steps_and_times(tmp_path):
    # Apart, its 10 million points would take 240 MB.
    rows = (f"{step},{step}{',0.5' * 100}\n" for step in range(100_000))
    (tmp_path / "log.csv").write_text("step,wall_time" + "".join(f",y{n}" for n in range(100)) + "\n" + "".join(rows))
    assert "10,000,000 points" in show_within(150, tmp_path / "log.csv")


def test_an_event_of_countless_empty_values_is_read_one_at_a_time(tmp_path):
    # A summary of 2^20 bytes.
    payload = b"\x2a\x80\x80\x40" + b"\x0a\x00" * 2**19
    parts = [struct.pack("<Q", len(payload)), payload]
    (tmp_path / "a.tfevents").write_bytes(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))
    shown = show_within(50, tmp_path / "a.tfevents")
    assert "0 points" in shown and "damaged" not in shown


def test_names_stay_text_in_every_output(trainer, tmp_path):
    hostile = '=cmd|"/c calc"!A1 <script>alert(1)</script> \x1b[2J ]]> [a](http://b)'
    for side in (0, 1):
        with zipfile.ZipFile(tmp_path / f"{side}.zip", "w") as file:
            for run in (hostile.replace("/", ""), "../../outside", "/absolute"):
                table = io.StringIO()
                csv.writer(table).writerows([["step", hostile], *[[step, side + step] for step in range(3)]])
                file.writestr(f"{run}/log.csv", table.getvalue())
                file.writestr(f"{run}/config.json", json.dumps({hostile: f"{hostile}{side}"}))
    outputs = ["--markdown", "a.md", "--junit", "a.xml", "--plot", "a.svg"]
    printed = [trainer("diff", "0.zip", "1.zip", "--metric", hostile, *outputs, code=1), trainer("show", "0.zip")]
    assert all("calc" in done.stdout and "\x1b" not in done.stdout + done.stderr for done in printed)
    assert not any(markup in (tmp_path / "a.md").read_text() for markup in ("<script", "[a](", "\x1b"))
    for name in ("a.xml", "a.svg"):
        tree = ElementTree.parse(tmp_path / name).getroot()
        assert "<script>" in "".join(tree.itertext()) and not any("script" in node.tag for node in tree.iter())
    rows = list(csv.reader(io.StringIO(trainer("export", "0.zip").stdout)))[1:]
    assert {row[1] for row in rows} == {f"'{hostile}"}
    assert sorted({row[0][:8] for row in rows}) == ["'=cmd|\"c", "absolute", "outside"]
