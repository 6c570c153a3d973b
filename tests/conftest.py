"""Fixtures for the end-to-end tests, which drive the binary that `./x build` leaves."""

import os
import subprocess
from pathlib import Path

import pytest

pytest_plugins = ["browser", "cluster", "project"]

ROOT = Path(__file__).resolve().parent.parent
TRAINER = ROOT / "target" / "release" / "trainer"


@pytest.fixture
def trainer(tmp_path):
    """Runs `trainer` in the test's own folder and checks its exit code (None accepts any)."""

    def run(*arguments, code=0, env=None, cwd=tmp_path):
        command = [str(TRAINER), *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)
        assert code in (None, done.returncode), f"{command} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    return run


@pytest.fixture
def corpus():
    """Real logs of other tools. They are not part of the project, so tests that read them may be skipped."""
    folder = Path(os.environ.get("LOCKSTEP_CORPUS", ROOT.parent / "shared" / "corpus"))
    if not folder.is_dir():
        pytest.skip("no corpus of real logs; LOCKSTEP_CORPUS names one")
    return folder
