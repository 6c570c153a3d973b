"""A small Python project around toy.py, for the tests of the harness."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-S", "toy.py", "{out}", "{seed}"]


class Project:
    def __init__(self, folder):
        self.folder = folder
        shutil.copy(Path(__file__).with_name("toy.py"), folder)
        self.spec()
        self.suite()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def spec(self, *arguments, more="", name="toy.toml"):
        self.write(name, f"command = {json.dumps([*COMMAND, *arguments])}\n{more}\n")

    def suite(self, more='seeds = "0..5"'):
        self.write("lockstep.toml", f'[[case]]\nspec = "toy.toml"\n{more}\n')

    def edit(self, old, new, name="toy.py"):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def git(self, *arguments):
        # In a git hook, inherited variables would aim this at the real repository.
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        settings = ["user.name=test", "user.email=test@example.org", "protocol.file.allow=always"]
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
        env["GIT_CONFIG_GLOBAL"] = os.devnull
        return subprocess.run(command, cwd=self.folder, env=env, check=True, capture_output=True, text=True).stdout

    def commit(self):
        for arguments in (["init"], ["add", "."], ["commit", "-m", "A step"]):
            self.git(*arguments)


def read_files(directory):
    """The content of each file below `directory`, except Python's bytecode caches."""
    paths = (path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: path.read_bytes() for path in paths}


@pytest.fixture
def against(trainer, tmp_path):
    """Runs `trainer check --against` on a suite of one case, checks its verdict and returns the case's result."""

    def run(verdict, *options, env=None, revision="HEAD", cwd=tmp_path):
        code = {"identical": 0, "pass": 0, "error": 2, "inconclusive": 3}.get(verdict, 1)
        done = trainer("check", f"--against={revision}", "--json", *options, code=code, env=env, cwd=cwd)
        assert done.stdout, done.stderr
        [case] = json.loads(done.stdout)["cases"]
        assert case["verdict"] == verdict, case["reason"]
        return case

    return run


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
