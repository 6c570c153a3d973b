"""The viewer in a browser that gives it little memory: what is too large gets a message, and the page lives on."""

import struct
import zipfile

import pytest
from browser import BASELINE_COLOR, places_of, write_run
from playwright.sync_api import expect
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

LOG = "step,return\n1,2\n"


@pytest.fixture
def memory_mib():
    return 128


def assert_still_works(viewer, tmp_path):
    for side in ("baseline", "new"):
        viewer.pick(side, write_run(tmp_path / side, {"return": [1, 3, 2]}))
    expect(viewer.verdict).to_have_text("identical")
    expect(viewer.page.get_by_role("alert")).to_have_count(0)
    assert places_of(viewer.pixels(), BASELINE_COLOR, tolerance=90)


def test_input_past_a_limit_is_refused_as_on_the_command_line(viewer, trainer, tmp_path):
    with zipfile.ZipFile(tmp_path / "unpacked.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("trace.csv", LOG)
        # The directory claims 400 MiB.
        archive.filelist[0].file_size = 400 << 20
    inner = LOG
    for name in ("trace.csv", "a.zip", "b.zip", "c.zip"):
        with zipfile.ZipFile(tmp_path / "nested.zip", "w") as archive:
            archive.writestr(name, inner)
        inner = (tmp_path / "nested.zip").read_bytes()
    length = struct.pack("<Q", 600 << 20)
    (tmp_path / "record.tfevents").write_bytes(length + struct.pack("<I", masked_crc32c(length)) + b"short")
    write_run(tmp_path / "wide", {f"series_{index}": [0] for index in range(100_001)})
    viewer.open()
    for name in ("unpacked.zip", "nested.zip", "record.tfevents", "wide"):
        _, limit = trainer("show", name, code=2).stderr.strip().split("is past the limit")
        viewer.pick("baseline", tmp_path / name)
        expect(viewer.page.get_by_role("alert")).to_contain_text(limit)
    assert_still_works(viewer, tmp_path)


def test_running_out_of_memory_gets_a_message(viewer, tmp_path):
    # The values of twenty million points alone take 160 MB.
    header = ",".join(["step", *"abcdefghijklmnopqrst"])
    (tmp_path / "long.csv").write_text(f"{header}\n" + f"1{',1' * 20}\n" * 1_000_000)
    viewer.open().pick("baseline", write_run(tmp_path / "small", {"return": [1, 2]}))
    viewer.chart()
    viewer.pick("new", tmp_path / "long.csv")
    expect(viewer.page.get_by_role("alert")).to_contain_text("ran out of memory")
    expect(viewer.page.locator("progress, .chart")).to_have_count(0)
    assert_still_works(viewer, tmp_path)
