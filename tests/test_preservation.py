"""Finished work stays until its replacement is complete, and no output replaces an input or a foreign file."""

import json
import shutil
import signal
import subprocess
import zipfile

import pytest
from cluster import wait_for
from conftest import TRAINER
from project import read_files

RUN = ("run", "toy.toml", "--out=a.zip", "--jobs=1")
TINY = ("run", "ppo-cartpole", "--set=ppo.epochs=1", "--set=eval.every=0", "--jobs=1")


def read_statuses(bundle):
    return [run["status"] for run in json.loads(zipfile.ZipFile(bundle).read("manifest.json"))["runs"]]


def stop_when_present(directory, path, stop_signal, *arguments):
    with subprocess.Popen([TRAINER, *arguments], cwd=directory) as process:
        wait_for((directory / path).exists)
        process.send_signal(stop_signal)
    return process.returncode


@pytest.fixture
def scripted(project):
    """The script counts its starts, saves a model, and hangs or crashes while a file of that name exists."""
    lines = [
        "open('starts', 'a').write('x')",
        "(args.out / 'model.pt').write_text(str(LEVEL))",
        "assert not Path('crash').exists()",
        "if Path('hang').exists(): Path('hanging').touch(); time.sleep(600)",
    ]
    project.edit("\nseed = {", "\n" + "\n".join(lines) + "\nseed = {")
    return project


@pytest.mark.parametrize("edited", ["toy.py", "untracked/helper.py", "settings.yaml"])
@pytest.mark.parametrize("is_repository", [False, True])
def test_resume_refuses_edited_code(trainer, project, tmp_path, edited, is_repository):
    if is_repository:
        project.commit()
    project.edit("LEVEL = 100", "LEVEL = 99")
    project.write("untracked/helper.py", "")
    project.write("settings.yaml", "")
    trainer(*RUN, "--seed=0")
    before = (tmp_path / "a.zip").read_bytes()
    project.write(edited, (tmp_path / edited).read_text() + "# edited")
    assert "code has changed" in trainer(*RUN, "--seeds=0..2", "--resume", code=2).stderr
    assert (tmp_path / "a.zip").read_bytes() == before


def test_resume_accepts_a_fix_when_no_run_finished(trainer, project):
    project.edit("LEVEL = 100", "LEVEL = 100 / 0")
    project.commit()
    trainer(*RUN, "--seed=0", code=1)
    project.edit(" / 0", "")
    trainer(*RUN, "--resume")
    trainer(*RUN, "--seeds=0..2", "--resume")


def test_resume_after_commit_reuses_runs_without_their_logs(trainer, scripted, tmp_path):
    scripted.write(".gitignore", "a.zip*\nstarts")
    scripted.commit()
    scripted.edit("LEVEL = 100", "LEVEL = 99")
    trainer(*RUN, "--seeds=0..2")
    scripted.write("README.md", "Documentation is not code.")
    scripted.commit()
    shutil.rmtree(tmp_path / "a.zip.logs")
    scripted.write("hang", "")
    assert stop_when_present(tmp_path, "hanging", signal.SIGINT, *RUN, "--seeds=0..4", "--resume") == 130
    assert read_statuses(tmp_path / "a.zip") == ["finished"] * 2 + ["interrupted"] * 2
    (tmp_path / "hang").unlink()
    trainer(*RUN, "--seeds=0..4", "--resume")
    assert (tmp_path / "starts").read_text() == "x" * 5
    trainer("run", "toy.toml", "--seeds=0..4", "--out=b.zip", "--baseline=a.zip", "--exact")


def test_forced_resume_keeps_earlier_runs_and_records_both_versions(trainer, scripted, tmp_path):
    trainer(*RUN, "--seed=0")
    shutil.copy(tmp_path / "a.zip", tmp_path / "copy.zip")
    scripted.edit("LEVEL = 100", "LEVEL = 60")
    forced = (*RUN, "--seeds=0..2", "--resume", "--force")
    assert "cannot judge the new code" in trainer(*forced, "--baseline=copy.zip", code=2).stderr
    assert "mix runs of both" in trainer(*forced).stderr
    manifest = json.loads(zipfile.ZipFile(tmp_path / "a.zip").read("manifest.json"))
    digests = sorted(run["logged"]["code"]["sources"] for run in manifest["runs"])
    assert digests[0] != digests[1] and manifest["sources"]["project"] == " | ".join(digests)
    assert (tmp_path / "starts").read_text() == "xx"


def test_killed_run_and_search_refuse_edited_code(trainer, scripted, tmp_path):
    search = ("search", "toy.toml", "--seed=0", "--set=search.space.rows=[20, 30]", "--stop-after=1")
    scripted.spec("--rows={rows}", more="rows = 20")
    trainer(*search)
    scripted.write("hang", "")
    stop_when_present(tmp_path, "hanging", signal.SIGKILL, *RUN, "--seed=0")
    scripted.edit("LEVEL = 100", "LEVEL = 60")
    for arguments in (RUN, search):
        assert "code has changed" in trainer(*arguments, "--resume", code=2).stderr


@pytest.mark.parametrize("command", [("check", "--against=HEAD"), (*RUN, "--seed=0")])
def test_resume_on_slurm_refuses_edited_code_and_keeps_the_tasks(trainer, cluster, project, tmp_path, command):
    project.suite("")
    project.commit()
    project.edit("LEVEL = 100", "LEVEL = 100.0")
    command, task_count = (*command, "--executor=slurm"), 2 if command[0] == "check" else 1
    with subprocess.Popen([TRAINER, *command, "--sbatch=--hold"], cwd=tmp_path) as process:
        wait_for(lambda: len(list(tmp_path.glob("*/**/job-*"))) == task_count)
        process.kill()
    project.edit("100.0", "60.0")
    assert "code has changed" in trainer(*command, "--resume", code=2).stderr
    assert len(cluster.tasks()) == task_count
    project.edit("60.0", "100.0")
    cluster.call("scontrol", "release", ",".join(cluster.tasks()))
    assert "Submitted" not in trainer(*command, "--resume").stderr


@pytest.mark.parametrize("failure", ["crash", "hang", "missing-program"])
def test_force_keeps_bundle_and_logs_until_replacement_is_complete(trainer, scripted, tmp_path, failure):
    trainer(*RUN, "--seeds=0..2")
    scripted.write("a.zip.logs/notes.md", "mine")
    before = read_files(tmp_path / "a.zip.logs"), (tmp_path / "a.zip").read_bytes()
    scripted.edit("LEVEL = 100", "LEVEL = 60")
    scripted.write(failure, "")
    if failure == "hang":
        assert stop_when_present(tmp_path, "hanging", signal.SIGINT, *RUN, "--seed=0", "--force") == 130
    elif failure == "crash":
        assert "a.zip is unchanged" in trainer(*RUN, "--seed=0", "--force", code=1).stderr
    else:
        trainer(*RUN, "--seed=0", "--force", '--set=command=["./missing", "{out}"]', code=2)
    assert (read_files(tmp_path / "a.zip.logs"), (tmp_path / "a.zip").read_bytes()) == before
    (tmp_path / failure).unlink()
    trainer(*RUN, "--seed=0", "--force" if failure == "missing-program" else "--resume")
    assert (tmp_path / "a.zip.logs/seed-0/model.pt").read_text() == "60"
    assert {path.stem for path in (tmp_path / "a.zip.logs").iterdir()} == {"seed-0", "notes"}
    assert read_statuses(tmp_path / "a.zip") == ["finished"] and not (tmp_path / "a.zip.checkpoints").exists()


def test_interrupted_extension_keeps_the_finished_bundle(trainer, tmp_path):
    trainer(*TINY, "--seeds=0..2", "--set=steps=512", "--out=a.zip")
    before = (tmp_path / "a.zip").read_bytes()
    longer = (*TINY, "--seeds=0..2", "--set=steps=1e9", "--out=a.zip", "--resume")
    assert stop_when_present(tmp_path, "a.zip.checkpoints/spec.toml", signal.SIGINT, *longer) == 130
    assert (tmp_path / "a.zip").read_bytes() == before
    assert len(list(tmp_path.glob("a.zip.checkpoints/*.checkpoint"))) == 2


def test_killed_force_does_not_hide_the_bundle(trainer, tmp_path):
    trainer(*TINY, "--seed=0", "--set=steps=512", "--out=a.zip")
    forced = (*TINY, "--seed=7", "--set=steps=1e9", "--set=gamma=0.5", "--out=a.zip", "--force")
    stop_when_present(tmp_path, "a.zip.checkpoints/spec.toml", signal.SIGKILL, *forced)
    trainer(*TINY, "--set=steps=1024", "--resume-from=a.zip", "--out=b.zip", "--baseline=a.zip", "--exact")
    assert "a.zip.checkpoints" in trainer(*TINY, "--seed=0", "--out=a.zip", "--resume", code=2).stderr


def test_failed_force_restores_replay_checkpoints(trainer, project, tmp_path):
    replay = "replay = { capacity = 200_000, warmup = 199_000, collect_steps = 1000, updates = 1 }"
    project.write("dqn.toml", f'algorithm = "dqn"\nenv = "CartPole-v1"\nsteps = 200_000\neval.every = 0\n{replay}')
    trainer("run", "dqn.toml", "--seed=0", "--set=network.hidden=[4]", "--out=a.zip")
    before = read_files(tmp_path / "a.zip.checkpoints")
    assert any(path.suffix == ".checkpoint" for path in before)
    trainer(*RUN, "--force", '--set=command=["./missing", "{out}"]', code=2)
    assert read_files(tmp_path / "a.zip.checkpoints") == before


def test_incomplete_search_does_not_replace_a_complete_one(trainer, project, tmp_path):
    project.spec("--rows={rows}", more="rows = 20\nseed = 0\nsearch.space.rows = [20, 30, 40]")
    trainer("search", "toy.toml", "--out=a.zip")
    before = (tmp_path / "a.zip").read_bytes()
    best = (tmp_path / "a.best.toml").stat().st_ino
    for option in ("--resume", "--force"):
        trainer("search", "toy.toml", "--out=a.zip", "--set=search.space.rows=[25, 35]", option, "--stop-after=1")
        assert (tmp_path / "a.zip").read_bytes() == before and (tmp_path / "a.best.toml").stat().st_ino == best
    trainer("search", "toy.toml", "--out=a.zip", "--resume")
    assert (tmp_path / "a.zip").read_bytes() != before and not (tmp_path / "a.zip.checkpoints").exists()


def test_outputs_replace_no_input_and_no_foreign_file(trainer, project, tmp_path):
    trainer(*RUN, "--seed=0")
    project.write("notes.md", "# Mine")
    project.write("logo.svg", '<svg width="1"/>')
    project.write("b.zip.checkpoints/model.pt", "weights")
    (tmp_path / "link.md").symlink_to("a.zip")
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as model:
        model.writestr("data", "{}")
    before = read_files(tmp_path)
    for command in [
        "diff a.zip a.zip --markdown=a.zip",
        "diff a.zip a.zip --markdown=link.md",
        "diff a.zip a.zip --markdown=notes.md",
        "diff a.zip a.zip --plot=logo.svg",
        "diff a.zip a.zip --markdown=same --junit=./same",
        "diff a.zip.logs a.zip.logs --junit=a.zip.logs/seed-0/log.csv",
        "check --junit=toy.py",
        "run toy.toml --out=model.zip --force",
        "run toy.toml --out=toy.py --force",
        "run toy.toml --out=b.zip",
        "run toy.toml --out=a.zip --baseline=a.zip --force",
        "run toy.toml --out=c.zip --baseline=a.zip --junit=c.zip",
        "run ppo-cartpole --resume-from=a.zip --out=a.zip --force",
        "search ppo-cartpole --set=search.space.gamma=[0.5,0.9] --best=toy.toml --force",
        "merge a.zip --out=model.zip --force",
    ]:
        trainer(*command.split(), code=2)
        assert read_files(tmp_path) == before, command


def test_reports_replace_earlier_reports(trainer, project):
    trainer(*RUN, "--seed=0")
    trainer("accept")
    for _ in range(2):
        trainer("diff", "a.zip", "a.zip", "--markdown=a.md", "--junit=a.xml", "--plot=a.svg")
        trainer("check", "--markdown=a.md", "--junit=a.xml")


def test_html_reports_replace_only_their_own_files(trainer, project, tmp_path):
    trainer(*RUN, "--seed=0")
    project.write("site/viewer.html", "mine")
    assert "viewer.html is not part of" in trainer("report", "a.zip", code=2).stderr
    assert "not a Lockstep HTML" in trainer("diff", "a.zip", "a.zip", "--html=site/viewer.html", code=2).stderr
    assert (tmp_path / "site/viewer.html").read_text() == "mine"
    for _ in range(2):
        trainer("diff", "a.zip", "a.zip", "--html=a.html")
        trainer("report", "a.zip", "--out=own")
