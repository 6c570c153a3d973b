"""Bad days: each ends in a clear message, with finished work kept and no half-written bundle under its name."""

import base64
import gzip
import json
import os
import re
import resource
import signal
import subprocess
import zipfile

import pytest
from cluster import wait_for
from conftest import TRAINER
from test_harness_command import is_gone
from test_slurm import assert_identical, runs, started


def with_full_disk(folder, room, *arguments):
    """No file may grow past `room` bytes. Python ignores SIGXFSZ and so does the child, whose writes then fail."""
    done = subprocess.run(
        [TRAINER, *arguments],
        cwd=folder,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        restore_signals=False,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and done.stderr.count("free space") == 1, done.stderr
    assert done.stderr.splitlines()[-1].startswith("error: ") and "ZipWriter" not in done.stderr
    assert not list(folder.rglob(".lockstep-*"))
    return done.stderr


def test_a_full_disk_keeps_the_finished_runs_for_resuming(trainer, project, tmp_path):
    project.edit("LEVEL = 100", "LEVEL = 100; open('starts', 'a').write('x')")
    spec = ("run", "toy.toml", "--seeds=0..6", "--jobs=1", "--out=full.zip")
    assert "--resume" in with_full_disk(tmp_path, 70_000, *spec)
    assert not (tmp_path / "full.zip").exists() and 1 < len((tmp_path / "starts").read_text()) < 6
    trainer(*spec, "--resume")
    assert (tmp_path / "starts").read_text() == "x" * 6
    trainer("run", "toy.toml", "--seeds=0..6", "--out=roomy.zip")
    assert_identical(trainer, tmp_path, "roomy.zip", "full.zip")


@pytest.mark.parametrize("room", [0, 20_000, 500_000])
def test_a_full_disk_leaves_the_earlier_bundle_whole(trainer, tmp_path, room):
    spec = ("run", "ppo-cartpole", "--set=steps=2048", "--out=a.zip")
    trainer(*spec, "--seed=0")
    before = (tmp_path / "a.zip").read_bytes()
    with_full_disk(tmp_path, room, *spec, "--seeds=0..8", "--resume")
    assert (tmp_path / "a.zip").read_bytes() == before
    trainer(*spec, "--seeds=0..8", "--resume")
    assert [run["status"] for run in runs(tmp_path / "a.zip")] == ["finished"] * 8


def test_a_full_disk_leaves_no_part_of_a_report_or_baseline(trainer, project, tmp_path):
    trainer("run", "toy.toml", "--seed=0")
    for arguments in (["diff", "toy.zip", "toy.zip", "--html=part.html"], ["merge", "toy.zip", "--out=part.zip"]):
        with_full_disk(tmp_path, 10_000, *arguments)
    assert not list(tmp_path.glob("part*"))


def test_a_full_disk_leaves_an_earlier_site_as_it_was(trainer, project, tmp_path):
    trainer("run", "toy.toml", "--seed=0")
    trainer("report", "toy.zip", "toy.zip")
    files = lambda: {path: path.stat().st_ino for path in (tmp_path / "site").rglob("*")}  # noqa: E731
    before = files()
    with_full_disk(tmp_path, 200_000, "report", "toy.zip")
    assert files() == before


def test_a_report_goes_through_a_pipe_or_link_and_leaves_it_in_place(trainer, project, tmp_path):
    trainer("run", "toy.toml", "--seed=0")
    os.mkfifo(tmp_path / "pipe")
    project.write("real.xml", "")
    (tmp_path / "link.xml").symlink_to("real.xml")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        trainer("diff", "toy.zip", "toy.zip", "--markdown=pipe", "--junit=link.xml")
        assert "identical" in pipe.read().lower()
    assert "name a file" in trainer("merge", "toy.zip", "--out=pipe", "--force", code=2).stderr
    assert (tmp_path / "pipe").is_fifo() and (tmp_path / "link.xml").is_symlink()
    assert "<testsuite" in (tmp_path / "real.xml").read_text()


def test_an_unwritable_place_is_found_before_any_training(trainer, project, tmp_path):
    project.edit("LEVEL = 100", "LEVEL = 100; Path('ran').touch()")
    # Permissions would not stop root, but a file in place of a folder does.
    project.spec("--rows={rows}", more="rows = 9\nsearch.space.rows = [9, 10]")
    project.write("elsewhere.toml", 'baselines = "toy.py/traces"\n[[case]]\nspec = "toy.toml"')
    for command in [
        "run toy.toml --out=toy.py/a.zip",
        "run toy.toml --baseline=old.zip --junit=toy.py/a.xml",
        "search toy.toml --out=toy.py/a.zip",
        "search toy.toml --best=toy.py/a.toml",
        "search toy.toml --html=toy.py/a.html",
        "check --out=toy.py/report",
        "check --markdown=toy.py/a.md",
        "accept --suite=elsewhere.toml",
    ]:
        assert "cannot write toy.py/" in trainer(*command.split(), code=2).stderr
    assert not (tmp_path / "ran").exists() and not list(tmp_path.glob("*.zip*"))


KILLED_ENVIRONMENT = """
import os, signal
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Doomed(CartPoleEnv):
    steps = 0

    def step(self, action):
        Doomed.steps += 1
        if Doomed.steps == 3000 and os.path.exists("doom"):
            os.remove("doom")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)

gymnasium.register("Doomed-v0", Doomed, max_episode_steps=200)
"""


def test_a_killed_worker_fails_its_own_run_alone(trainer, project, tmp_path):
    project.write("doomed.py", KILLED_ENVIRONMENT)
    project.write("doom", "")
    project.write("a.toml", 'algorithm = "ppo"\nenv = "doomed:Doomed-v0"\nsteps = 4096\neval.every = 0')
    spec = ("run", "a.toml", "--seeds=0..2", "--jobs=1")
    assert "worker ended with signal: 9" in trainer(*spec, code=1).stdout
    assert sorted(run["status"] for run in runs(tmp_path / "a.zip")) == ["failed", "finished"]
    trainer(*spec, "--resume")
    trainer(*spec, "--out=whole.zip")
    assert_identical(trainer, tmp_path, "whole.zip", "a.zip")


HUNG_ENVIRONMENT = """
import os, time
open("hung.pids", "w").write(f"{os.getpid()}\\n")
time.sleep(600)
"""


@pytest.mark.parametrize("spec", ["toy.toml", "hung.toml"])
def test_nothing_outlives_a_killed_trainer(project, tmp_path, spec):
    project.spec("--fault=deaf")
    project.write("hung.py", HUNG_ENVIRONMENT)
    project.write("hung.toml", 'algorithm = "ppo"\nenv = "hung:Hung-v0"\nsteps = 4096\neval.every = 0')
    with started(tmp_path, "run", spec):
        pids = wait_for(lambda: [pid for file in tmp_path.rglob("*.pids") for pid in file.read_text().split()])
        assert not any(map(is_gone, pids))
    wait_for(lambda: all(map(is_gone, pids)), 30)


def test_resuming_a_command_repeats_only_what_did_not_finish(trainer, project, tmp_path):
    project.edit("\nseed = {", "\nopen('starts', 'a').write(f'{args.seed} ')\nseed = {")
    project.edit("\nseed = {", "\nif args.seed == 1000 and not Path('safe').exists():\n    os.abort()\nseed = {")
    spec = ("run", "toy.toml", "--jobs=1")
    assert "signal: 6" in trainer(*spec, "--seeds=0..2", code=1).stdout
    project.write("safe", "")
    trainer(*spec, "--seeds=0..3", "--resume")
    assert sorted((tmp_path / "starts").read_text().split()) == ["0", "1000", "1000", "2000"]
    assert "would be lost" in trainer(*spec, "--seed=0", "--resume", code=2).stderr
    project.spec("--rows=50")
    assert "`command` was" in trainer(*spec, "--resume", code=2).stderr


def test_a_second_command_cannot_write_the_same_output(trainer, project, tmp_path):
    trainer("accept")
    trainer("run", "toy.toml", "--out=old.zip")
    project.spec("--fault=hang")
    with started(tmp_path, "check") as first:
        wait_for(lambda: list(tmp_path.glob("lockstep-report/cases/toy/logs/*.ready")))
        for command in (["check"], ["report", "old.zip", "--out=lockstep-report"]):
            assert "another command is writing lockstep-report" in trainer(*command, code=2).stderr
        first.terminate()
        assert first.wait() == 130
    with started(tmp_path, "run", "toy.toml"):
        wait_for(lambda: list(tmp_path.glob("toy.zip.logs/*.ready")))
        assert "another command is writing toy.zip" in trainer("merge", "old.zip", "--out=toy.zip", code=2).stderr


def test_a_hang_up_stops_a_run_except_under_nohup(project, tmp_path):
    project.edit(
        "\nseed = {", "\nPath('begun').touch()\nwhile not Path('go').exists():\n    time.sleep(0.01)\nseed = {"
    )
    for wrapper, code in ([], 130), (["nohup"], 0):
        (tmp_path / "begun").unlink(missing_ok=True)
        command = [*wrapper, TRAINER, "run", "toy.toml", "--seeds=0..2", "--jobs=1"]
        heeding = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731
        with subprocess.Popen(command, cwd=tmp_path, preexec_fn=heeding) as process:
            wait_for((tmp_path / "begun").exists)
            process.send_signal(signal.SIGHUP)
            if wrapper:
                project.write("go", "")
        assert process.returncode == code


def test_a_bundle_of_a_newer_format_is_refused_by_name(trainer, tmp_path):
    trainer("run", "ppo-cartpole", "--set=steps=1024", "--seed=0", "--out=now.zip")
    with zipfile.ZipFile(tmp_path / "now.zip") as now, zipfile.ZipFile(tmp_path / "later.zip", "w") as later:
        changed = json.dumps(json.loads(now.read("manifest.json")) | {"format": 2, "version": "9.1.0"})
        for name in now.namelist():
            later.writestr(name, changed if name == "manifest.json" else now.read(name))
    readers = ["show", "export", "eval", "merge", "report", "diff now.zip", "run ppo-cartpole --resume --out"]
    for reader in readers:
        told = trainer(*reader.split(), "later.zip", code=2).stderr
        assert "later.zip" in told and "format 2" in told and "9.1.0" in told, told


def published_text(path):
    """All that a file holds, with a page's packed runs and a zip's members unpacked."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as bundle:
            return b"".join(name.encode() + bundle.read(name) for name in bundle.namelist())
    content = path.read_bytes()
    if path.suffix == ".bin":
        return gzip.decompress(content)
    packed = [
        gzip.decompress(base64.b64decode(block)) for block in re.findall(rb"H4sI[A-Za-z0-9+/=]{40,}(?=<)", content)
    ]
    assert packed or path.suffix != ".html" or path.name == "index.html"
    # The viewer's own code is the same in every page.
    return b"".join([content, *(block for block in packed if not block.startswith(b"\0asm"))])


def test_no_report_or_bundle_names_a_path_or_user(trainer, project, tmp_path):
    user = {"USER": "lovelace"}
    project.edit('"seed": seed,', '"seed": seed, "by": "{0}@{0}".format(os.environ["USER"]),')
    project.edit('"data":', '"env_id": __file__, "sizes": {__file__: 1}, "data":')
    project.suite('seeds = "0..2"\n[[case]]\nspec = "toy.toml"\nname = "new"\n[[case]]\nspec = "gone.toml"')
    trainer("accept", "toy", f"--suite={tmp_path}/lockstep.toml", env=user)
    trainer("run", tmp_path / "toy.toml", "--seed=0", f"--out={tmp_path}/toy.zip", env=user)
    trainer("run", "ppo-cartpole", "--set=steps=1024", f"--out={tmp_path}/own.zip", env=user)
    project.spec("--fault=crash")
    trainer("check", f"--suite={tmp_path}/lockstep.toml", code=1, env=user)
    sides = (tmp_path / "toy.zip.logs", tmp_path / "lockstep-report/cases/toy/logs")
    trainer("diff", *sides, "--html=diff.html", "--markdown=diff.md", "--junit=diff.xml", code=None, env=user)
    patterns = ["*.zip", "diff.*", "traces/*", "lockstep-report/[!.]*.*", "lockstep-report/cases/*/*.*"]
    files = [path for pattern in patterns for path in tmp_path.glob(pattern)]
    assert len(files) == 11
    for path in files:
        text = published_text(path)
        assert [word for word in (os.fsencode(tmp_path.parent), b"lovelace") if word in text] == [], path


def test_folders_named_after_the_machine_are_renamed_in_what_is_published(trainer, project, tmp_path):
    # TensorBoard's writer names its folder after the host, which is hidden as the user is.
    user = {"USER": "lovelace"}
    for side, level in [("lovelace", 1), ("new", 2)]:
        for day in (1, 2):
            project.write(f"{side}/Jan0{day}_lovelace/log.csv", f"step,return\n1,{day}\n2,{level}\n")
    reports = ["--html=diff.html", "--markdown=diff.md", "--junit=diff.xml", "--plot=diff.svg"]
    trainer("diff", "lovelace", "new", *reports, code=1, env=user)
    trainer("report", "lovelace", "new", env=user)
    for path in [*tmp_path.glob("diff.*"), tmp_path / "site/index.html", tmp_path / "site/runs.bin"]:
        assert b"lovelace" not in published_text(path), path
    assert "diverged" in (tmp_path / "diff.md").read_text().lower()
