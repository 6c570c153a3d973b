"""Manners that every command shares: help, completions, colour, and pipes that close."""

import os
import pty
import re
import subprocess

import pytest
from conftest import TRAINER

SHORT = ("run", "ppo-cartpole", "--set=steps=2048", "--seeds=0..2")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@pytest.fixture
def commands(trainer):
    names = re.findall(r"^  ([a-z]+)  ", trainer("--help").stdout.split("Options:")[0], re.MULTILINE)
    assert {"run", "diff", "check"} < set(names)
    return [name for name in names if name != "help"]


def test_every_command_shows_an_example_of_itself(trainer, commands):
    assert "Examples:\n  trainer " in trainer("--help").stdout
    for name in commands:
        assert f"  trainer {name}" in trainer(name, "--help").stdout.partition("\nExample")[2], name


def test_bash_completes_commands_and_options(trainer, commands):
    script = trainer("completions", "bash").stdout

    def offered(*words):
        call = f'COMP_WORDS=("$@"); COMP_CWORD={len(words) - 1}; _trainer trainer "${{@: -1}}" "${{@: -2:1}}"'
        command = ["bash", "-s", "--", *words]
        shell = f'{script}\n{call}; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(command, input=shell, capture_output=True, text=True, check=True).stdout.split()

    assert set(offered("trainer", "")) - {"-h", "-V", "--help", "--version", "help"} == set(commands)
    assert offered("trainer", "check", "--ag") == ["--against"]
    assert offered("trainer", "run", "--executor", "") == ["local", "slurm"]


def on_a_terminal(folder, *arguments, **variables):
    ours, theirs = pty.openpty()
    env = {name: value for name, value in os.environ.items() if "COLOR" not in name} | {"TERM": "xterm"} | variables
    shown = b""
    with subprocess.Popen([TRAINER, *arguments], cwd=folder, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    return shown.decode()


def test_colour_needs_a_terminal_and_no_color_turns_it_off(trainer, project, tmp_path):
    trainer(*SHORT, "--out=a.zip")
    trainer("accept")
    for arguments in [(*SHORT, "--set=gamma=0.5", "--baseline=a.zip"), ("check",), ("show", "none"), ("--help",)]:
        assert COLOUR.search(on_a_terminal(tmp_path, *arguments))
        assert not COLOUR.search(on_a_terminal(tmp_path, *arguments, NO_COLOR="1"))
        done = trainer(*arguments, code=None)
        assert "\x1b" not in done.stdout + done.stderr and len(done.stderr.splitlines()) < 8


def test_a_closed_pipe_changes_neither_the_work_nor_the_exit_code(trainer, project, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    for arguments, code in [
        ((*SHORT, "--out=a.zip"), 0),
        ((*SHORT, "--out=b.zip", "--set=gamma=0.5"), 0),
        (("diff", "a.zip", "b.zip"), 1),
        (("export", "a.zip"), 0),
        (("show", "a.zip"), 0),
        (("show", "none"), 2),
        (("eval", "a.zip"), 0),
        (("report", "a.zip", "b.zip", "--out=site"), 0),
        (("check",), 1),
        (("accept",), 0),
        (("check",), 0),
        (("merge", "a.zip"), 0),
        (("audit", "toy.toml"), 0),
        (("search", *SHORT[1:], "--set=search={confirm=0, space.gamma=[0.9]}"), 0),
        (("presets",), 0),
        (("completions", "zsh"), 0),
        (("--help",), 0),
    ]:
        assert subprocess.run([TRAINER, *arguments], cwd=tmp_path, stdout=writer, stderr=writer).returncode == code
    os.close(writer)


def test_an_error_spells_out_what_would_steer_the_terminal(trainer, project):
    project.write("a.toml", 'algorithm = "ppo"\nenv = "CartPole-v1"\nsteps = 1\n"\\u001b[2J" = 1')
    told = trainer("run", "a.toml", code=2).stderr
    assert "[2J" in told and "\x1b" not in told


def test_a_comparison_without_a_baseline_is_refused(trainer, project):
    project.write("gates.toml", '[[gates]]\nseries = "return"\nat = 1\nmin = 1e9')
    assert "need --baseline" in trainer("run", "toy.toml", "--gates=gates.toml", code=2).stderr
