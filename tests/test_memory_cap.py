"""Under a memory limit, input that does not fit is refused with a message and never ends in an abort."""

import os
import subprocess

import pytest
from conftest import TRAINER


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """Two sides of 2 million points, which take about 25 MB each once loaded and 40 MB more to compare."""
    directory = tmp_path_factory.mktemp("sides")
    (directory / "log").write_text("step,return,loss\n" + "".join(f"{step},1,1\n" for step in range(100_000)))
    for side in "ab":
        for seed in range(10):
            (directory / side / f"seed_{seed}").mkdir(parents=True)
            os.link(directory / "log", directory / side / f"seed_{seed}" / "progress.csv")
    return directory


def run_diff(directory, limit_megabytes):
    command = ["sh", "-c", f'ulimit -c 0; ulimit -d {limit_megabytes * 1000} && exec "$@"', "sh", TRAINER]
    env = {"RAYON_NUM_THREADS": "2"}
    return subprocess.run([*command, "diff", "a", "b"], cwd=directory, capture_output=True, text=True, env=env)


@pytest.mark.parametrize(
    ("limit_megabytes", "expected"),
    [(20, "stopped under a memory limit of 20 MB"), (60, "points on a side"), (100, "comparing these runs needs")],
)
def test_diff_refuses_what_does_not_fit(sides, limit_megabytes, expected):
    done = run_diff(sides, limit_megabytes)
    assert done.returncode == 2 and expected in done.stderr and "--series" in done.stderr, done.stderr


def test_diff_gives_a_verdict_when_it_fits(sides):
    assert "identical" in run_diff(sides, 250).stdout.lower()
