"""`trainer run` on an outside command: gates while it runs, its end, and what its bundle holds."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import pytest
from cluster import wait_for
from conftest import TRAINER


def manifest(path):
    return json.loads(zipfile.ZipFile(path).read("manifest.json"))


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] in ("", "Z")


def wait_for_the_end_of_its_processes(logs):
    pids = (logs / "seed-0.pids").read_text().split()
    wait_for(lambda: all(map(is_gone, pids)))


def script(project, *lines, more=""):
    project.write("toy.py", "\n".join(["import os, sys, time", "os.chdir(sys.argv[1])", *lines]))
    project.spec(more=more)


def test_placeholders_are_filled_without_a_shell_and_seeds_are_spaced(trainer, project, tmp_path):
    script(project, "print(sys.argv[2:])", "open('log.csv', 'w').write('step,return\\n1,2\\n')")
    project.spec("{agent_seed}", "{env_seed}", "{net.name}", '{"a": 1}', more='net.name = "$HOME; touch *"')
    trainer("run", "toy.toml", "--seeds=1,2", "--set=seeding.environment=5")
    printed = (tmp_path / "toy.zip.logs/seed-2000.out").read_text()
    assert printed == """['2000', '2000', '5000', '$HOME; touch *', '{"a": 1}']\n"""
    assert [run["seeds"]["agent"] for run in manifest(tmp_path / "toy.zip")["runs"]] == [1000, 2000]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ('command = ["train", "{out}", "{sed}"]', "did you mean `seed`"),
        ('command = ["train", "{seed}"]', "no {out}"),
        ('command = ["train", "{out}"]\nsteps = 5', "takes no {steps}"),
        ('command = ["train", "{out}", "{seed}"]\nseeding.agent = 1', "no {agent_seed}"),
        ('command = ["./no-such-program", "{out}"]', "cannot start `./no-such-program`"),
    ],
)
def test_a_bad_command_is_refused_and_leaves_nothing(trainer, project, tmp_path, spec, words):
    project.write("toy.toml", spec)
    assert words in trainer("run", "toy.toml", code=2).stderr
    assert not list(tmp_path.glob("toy.zip*"))


def test_a_crash_is_seen_though_a_worker_lives_on(trainer, project, tmp_path):
    project.spec("--fault=crash", more='gates = [{ series = "return", min = 0 }]')
    text = trainer("run", "toy.toml", "--seed=0", code=1).stdout
    assert "at the end: crash" in text and "| RuntimeError: the gradient exploded" in text
    wait_for_the_end_of_its_processes(tmp_path / "toy.zip.logs")


@pytest.mark.parametrize("fault", ["hang", "deaf"])
def test_a_time_limit_ends_the_whole_group(trainer, project, tmp_path, fault):
    project.spec(f"--fault={fault}", more="gates = [{ max_seconds = 2 }]")
    text = trainer("run", "toy.toml", "--seed=0", code=1).stdout
    assert "time limit" in text and "| row 200" in text
    wait_for_the_end_of_its_processes(tmp_path / "toy.zip.logs")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_whole_group_and_keeps_the_logs(project, tmp_path, stop):
    project.spec("--fault=hang")
    with subprocess.Popen([TRAINER, "run", "toy.toml", "--seeds=0..3", "--jobs=1"], cwd=tmp_path) as process:
        wait_for((tmp_path / "toy.zip.logs/seed-0.ready").exists)
        process.send_signal(stop)
    assert process.returncode == 130
    assert [run["status"] for run in manifest(tmp_path / "toy.zip")["runs"]] == ["interrupted"] * 3
    wait_for_the_end_of_its_processes(tmp_path / "toy.zip.logs")


def test_a_time_limit_is_met_by_logs_that_have_no_clock(trainer, project):
    project.spec(more="gates = [{ max_seconds = 600 }]")
    assert "Gate met" in trainer("run", "toy.toml").stdout


def test_a_stopping_gate_ends_an_endless_command_at_the_same_step_every_time(trainer, project):
    gate = 'gates = [{ series = "return", reaches = 50, window = 3, within_steps = 1000, stop = true }]'
    project.spec("--fault=endless", "--rows=1000000", more=gate)
    trainer("run", "toy.toml", "--seed=0")
    result = json.loads(trainer("run", "toy.toml", "--seed=0", "--baseline=toy.zip", "--json").stdout)
    met_at = result["gates"][0]["runs"][0]["step"]
    assert (result["verdict"], result["findings"], result["new_runs"][0]["last_step"]) == ("identical", [], met_at)
    project.edit("LEVEL = 100", "LEVEL = 20")
    assert "too low" in trainer("run", "toy.toml", "--seed=0", code=1).stdout


def test_half_a_number_does_not_meet_a_gate(trainer, project):
    lines = ["log = open('log.csv', 'w')", "log.write('step,return\\n1,-1')", "log.flush()", "time.sleep(1)"]
    gate = 'gates = [{ series = "return", reaches = -10, window = 1, stop = true }]'
    script(project, *lines, "log.write('50\\n2,-150\\n')", "log.close()", more=gate)
    assert "has at best -150" in trainer("run", "toy.toml", code=1).stdout


def test_the_order_in_which_workers_finish_plays_no_part(trainer, project):
    lines = [
        "import random",
        "for worker in range(3):",
        "    rows = [f'{worker + 5 * row},{10 + worker},{row + random.random()}\\n' for row in range(40)]",
        """    open(f'{worker}.monitor.csv', 'w').write('#{"t_start": 1}\\nr,l,t\\n' + ''.join(rows))""",
    ]
    script(project, *lines, more='gates = [{ series = "r", reaches = 150, window = 4, stop = true }]')
    for name in ("a.zip", "b.zip"):
        trainer("run", "toy.toml", "--seed=0", "--out", name)
    trainer("diff", "a.zip", "b.zip")
    trainer("accept")
    assert trainer("check").stdout.startswith("identical")


def test_a_bundle_names_no_path_host_or_user(trainer, project, tmp_path):
    project.spec("--env", str(tmp_path / "data"), "--env", "by-lovelace")
    trainer("run", "toy.toml", env={"USER": "lovelace"})
    with zipfile.ZipFile(tmp_path / "toy.zip") as bundle:
        content = b"".join(name.encode() + bundle.read(name) for name in bundle.namelist())
    host = os.uname().nodename
    assert b'"data"' in content and (host == "localhost" or f'"{host}"'.encode() not in content)
    for private in (tmp_path.parent, os.path.dirname(sys.executable), "lovelace"):
        assert str(private).encode() not in content


def test_the_command_in_a_bundle_is_never_run(trainer, project, tmp_path):
    project.edit("LEVEL = 100", "LEVEL = 100; Path('ran').touch()")
    project.edit(sys.executable, "python3", "toy.toml")
    trainer("run", "toy.toml", "--seed=0")
    (tmp_path / "ran").unlink()
    project.suite()
    project.edit("toy.toml", "toy.zip", "lockstep.toml")
    for arguments in (["show", "toy.zip"], ["export", "toy.zip"], ["diff", "toy.zip", "toy.zip"]):
        trainer(*arguments)
    for arguments in (["run", "toy.zip"], ["audit", "toy.zip"], ["eval", "toy.zip"], ["check"], ["accept"]):
        trainer(*arguments, code=2)
    trainer("run", "ppo-cartpole", "--resume-from=toy.zip", code=2)
    assert not (tmp_path / "ran").exists()


def test_workers_of_one_name_in_two_folders_are_both_kept(trainer, project, tmp_path):
    monitor = '#{"t_start": 1.0}\nr,l,t\n1,5,0.1\n2,5,0.2\n'
    script(
        project,
        "for folder in 'ab':",
        f"    os.mkdir(folder); open(f'{{folder}}/0.monitor.csv', 'w').write({monitor!r})",
    )
    trainer("run", "toy.toml", "--seed=0")
    assert json.loads(trainer("show", "toy.zip", "--json").stdout)["runs"][0]["workers"] == 2
