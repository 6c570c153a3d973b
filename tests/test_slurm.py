"""`--executor slurm`, against the real Slurm that cluster.py starts."""

import json
import os
import shutil
import signal
import subprocess
import zipfile
from contextlib import contextmanager

import pytest
from cluster import wait_for
from conftest import TRAINER

SLURM = "--executor=slurm"
HOSTILE = "a b %j 'c' \"$(touch d)\" `touch e`;\n#SBATCH -p none.zip"
# It crawls from step 3,000 on while the file `hold` exists, so a run is caught midway on a machine of any speed.
HELD_ENVIRONMENT = """
import os, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Held(CartPoleEnv):
    steps = 0

    def step(self, action):
        Held.steps += 1
        if Held.steps > 3000 and os.path.exists("hold"):
            open("held", "w").close()
            time.sleep(0.002)
        return super().step(action)

    def close(self):
        with open("steps.txt", "a") as counts:
            print(Held.steps, file=counts)

gymnasium.register("Held-v0", Held, max_episode_steps=200)
"""


@contextmanager
def started(folder, *arguments):
    with subprocess.Popen([TRAINER, *arguments], cwd=folder) as process:
        try:
            yield process
        finally:
            process.kill()


def runs(bundle):
    return json.loads(zipfile.ZipFile(bundle).read("manifest.json"))["runs"]


def assert_identical(trainer, folder, one, other):
    result = json.loads(trainer("diff", one, other, "--json").stdout)
    assert (result["verdict"], result["findings"]) == ("identical", [])
    one, other = zipfile.ZipFile(folder / one), zipfile.ZipFile(folder / other)
    assert sorted(one.namelist()) == sorted(other.namelist())
    same = [name for name in one.namelist() if name.endswith((".safetensors", "fingerprints.csv", ".json", ".toml"))]
    assert [one.read(name) for name in same] == [other.read(name) for name in same]


def test_arrays_are_split_and_give_the_local_bundle(trainer, cluster, tmp_path):
    spec = ("run", "ppo-cartpole", "--seeds=0..6", "--set=steps=4096")
    trainer(*spec, "--out=local.zip")
    options = ("--partition=other", "--time=7", "--memory=300M", "--sbatch=--comment=split")
    told = trainer(*spec, SLURM, *options, f"--out={HOSTILE}").stderr
    assert "with 4 tasks" in told and "with 2 tasks" in told
    assert cluster.tasks("all", "%k %P %l %m").count("split other 7:00 300M") == 6
    assert_identical(trainer, tmp_path, "local.zip", HOSTILE)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_requeued_task_continues_from_its_checkpoint(trainer, cluster, project, tmp_path):
    project.write("held_env.py", HELD_ENVIRONMENT)
    project.write("held.toml", 'algorithm = "ppo"\nenv = "held_env:Held-v0"\nsteps = 40_000\neval.every = 0\nseed = 1')
    project.write("hold", "")
    with started(tmp_path, "run", "held.toml", SLURM, "--out=requeued.zip") as process:
        wait_for((tmp_path / "held").exists)
        [task] = cluster.tasks("running")
        cluster.call("scontrol", "requeue", task)
        wait_for((tmp_path / "steps.txt").exists)
        (tmp_path / "hold").unlink()
        wait_for(lambda: cluster.tasks("pending"))
        cluster.call("scontrol", "update", f"JobId={task}", "StartTime=now", check=False)
        assert process.wait(240) == 0
    assert "Restarts=1" in cluster.call("scontrol", "show", "job", task)
    trainer("run", "held.toml", "--out=local.zip")
    assert_identical(trainer, tmp_path, "local.zip", "requeued.zip")
    before, after, straight = (int(count) for count in (tmp_path / "steps.txt").read_text().split() if count != "0")
    assert before > 3000 and after < straight - 2000


def test_a_killed_command_finds_its_tasks_again(trainer, cluster, project, tmp_path):
    project.edit("LEVEL = 100", "LEVEL = 100; open('starts', 'a').write('x')")
    project.edit("\nseed = {", "\nwhile args.seed and not Path('go').exists():\n    time.sleep(0.01)\nseed = {")
    spec = ("run", "toy.toml", "--seeds=0..3", SLURM)
    with started(tmp_path, *spec) as process:
        wait_for(lambda: list(tmp_path.glob("toy.zip.slurm/results/[!.]*")))
        process.send_signal(signal.SIGHUP)
        assert process.wait() == -signal.SIGHUP
    assert "--resume" in trainer(*spec, "--out=toy.zip", code=2).stderr
    with subprocess.Popen([TRAINER, *spec, "--resume"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        adopted = any("that Slurm has already" in line for line in process.stderr)
        project.write("go", "")
        assert adopted and "Submitted" not in process.stderr.read() and process.wait() == 0
    assert (tmp_path / "starts").read_text() == "xxx"
    trainer("run", "toy.toml", "--seeds=0..3", "--out=local.zip")
    assert_identical(trainer, tmp_path, "local.zip", "toy.zip")


def test_ctrl_c_cancels_the_tasks_and_keeps_their_work(trainer, cluster, tmp_path):
    spec = ("run", "ppo-cartpole", "--seeds=0..3", "--set=steps=1e9", "--out=long.zip")
    with started(tmp_path, *spec, SLURM, "--jobs=1") as process:
        wait_for(lambda: list(tmp_path.glob("long.zip.checkpoints/*.checkpoint")))
        assert len(cluster.tasks("running")) == 1
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    assert not cluster.tasks()
    assert [run["status"] for run in runs(tmp_path / "long.zip")] == ["interrupted"] * 3
    assert "runs/seed-0/checkpoint.bin" in zipfile.ZipFile(tmp_path / "long.zip").namelist()


def test_a_task_that_someone_cancels_is_a_failed_run(cluster, project, tmp_path):
    project.spec("--fault=hang")
    with started(tmp_path, "run", "toy.toml", "--seeds=0..2", SLURM, "--gpus=1") as process:
        wait_for((tmp_path / "toy.zip.logs/seed-0.ready").exists)
        # There is one GPU, so the second task has not begun.
        [running], [waiting] = cluster.tasks("running"), cluster.tasks("pending")
        cluster.call("scancel", waiting, running)
        assert process.wait(120) == 1
    assert all("Slurm task ended early" in run["reason"] for run in runs(tmp_path / "toy.zip"))


def test_a_task_that_pre_emption_cancels_is_submitted_again(trainer, cluster, project, tmp_path):
    # Like many training scripts, it takes SIGTERM as the wish to save and leave in good order.
    leave = "signal.signal(signal.SIGTERM, lambda *_: sys.exit()); Path('begun').touch(); time.sleep(600)"
    project.edit(
        "        print(", f"        if row == 50 and not Path('begun').exists():\n            {leave}\n        print("
    )
    with started(tmp_path, "run", "toy.toml", "--seed=0", SLURM, "--sbatch=--comment=victim") as process:
        wait_for((tmp_path / "begun").exists)
        cluster.call("sbatch", "--partition=urgent", "--cpus-per-task=4", "--output=/dev/null", "--wrap=true")
        assert process.wait(120) == 0
    assert "victim PREEMPTED" in cluster.tasks("all", "%k %T")
    trainer("run", "toy.toml", "--seed=0", "--out=local.zip")
    assert_identical(trainer, tmp_path, "local.zip", "toy.zip")


def test_a_sites_limit_on_queued_jobs_only_slows_it(trainer, cluster, project, tmp_path):
    # A real limit needs Slurm's accounting database, so a wrapper refuses as sbatch then does.
    refusal = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    checks = f'case "$*" in *--array=0-[23]*) {refusal};; esac\n[ -z "$(squeue -h)" ] || {{ {refusal}; }}'
    project.write("bin/sbatch", f'#!/bin/sh\n{checks}\nexec {shutil.which("sbatch")} "$@"')
    (tmp_path / "bin/sbatch").chmod(0o755)
    done = trainer("run", "toy.toml", "--seeds=0..4", SLURM, env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})
    assert done.stderr.count("with 2 tasks") == 2 and "trying again" in done.stderr


def test_a_killed_check_is_resumed_without_new_tasks(trainer, cluster, project, tmp_path):
    project.suite("")
    trainer("accept")
    with started(tmp_path, "check", SLURM, "--sbatch=--hold"):
        wait_for(lambda: list(tmp_path.glob("lockstep-report/slurm/job-*")))
    cluster.call("scontrol", "release", *cluster.tasks())
    done = trainer("check", SLURM, "--resume")
    assert done.stdout.startswith("identical") and "Submitted" not in done.stderr


def test_a_killed_check_of_two_revisions_is_resumed_in_the_same_copy(trainer, cluster, project, tmp_path):
    project.suite('[against]\nbuild = ["mkdir", "only-once"]')
    project.commit()
    check = ("check", "--against=HEAD", SLURM)
    with started(tmp_path, *check, "--sbatch=--hold"):
        wait_for(lambda: len(list(tmp_path.glob("lockstep-report/slurm/job-*"))) == 2)
    cluster.call("scontrol", "release", ",".join(cluster.tasks()))
    done = trainer(*check, "--resume")
    assert done.stdout.startswith("identical") and "Submitted" not in done.stderr


def test_starting_afresh_cancels_what_a_killed_command_left(trainer, cluster, project, tmp_path):
    with started(tmp_path, "run", "toy.toml", "--seed=0", SLURM, "--partition=closed"):
        wait_for(cluster.tasks)
    trainer("run", "toy.toml", "--seed=0", "--force")
    assert not cluster.tasks() and not (tmp_path / "toy.zip.slurm").exists()


def test_a_check_runs_both_revisions_on_the_cluster(trainer, cluster, project):
    project.suite('exact = true\n[[case]]\nspec = "ppo-cartpole"\nset = { steps = 2048 }')
    project.commit()
    project.edit("LEVEL = 100", "LEVEL = 60")
    done = trainer("check", "--against=HEAD", SLURM, "--json", code=1)
    assert [case["verdict"] for case in json.loads(done.stdout)["cases"]] == ["diverged", "identical"]
    assert done.stderr.count("Submitted") == 4


def test_a_refusal_is_told_and_leaves_nothing(trainer, cluster, tmp_path):
    spec = ("run", "ppo-cartpole", "--seed=0")
    assert "nvalid partition" in trainer(*spec, SLURM, "--partition=none", code=2).stderr
    assert "is it on PATH" in trainer(*spec, SLURM, code=2, env={"PATH": str(tmp_path)}).stderr
    assert "only with --gpus" in trainer(*spec, SLURM, "--device=cuda", code=2).stderr
    assert "need --executor slurm" in trainer(*spec, "--time=5", code=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_search_gives_the_same_table_on_the_cluster_and_in_shards(trainer, cluster, tmp_path):
    def table(bundle):
        return json.loads(zipfile.ZipFile(tmp_path / bundle).read("manifest.json"))["experiment"]["trials"]

    search = ("search", "ppo-cartpole", "--seed=0", "--set=steps=4096", "--set=search.space.gamma=[0.1, 0.9, 0.98]")
    trainer(*search, "--out=local.zip")
    trainer(*search, SLURM, "--out=slurm.zip")
    assert table("slurm.zip") == table("local.zip")
    for shard in (1, 2, 3):
        trainer(*search, f"--shard={shard}/3", f"--out=shards/{shard}.zip")
    for missing in ([1, 2], [1, 3]):
        assert "shard is missing" in trainer("merge", *(f"shards/{n}.zip" for n in missing), code=2).stderr
    trainer("merge", "shards")
    trainer(*search, "--resume", "--out=merged.zip")
    assert table("merged.zip") == table("local.zip")


def wrap_commands(project, **scripts):
    """Returns an environment in which each named Slurm command is a shell script, which has the real one as `$real`."""
    for name, script in scripts.items():
        project.write(f"bin/{name}", f"#!/bin/sh\nreal={shutil.which(name)}\n{script}\n")
        (project.folder / "bin" / name).chmod(0o755)
    return {"PATH": f"{project.folder}/bin:{os.environ['PATH']}"}


def fail_on_calls(call_numbers, message, before="true"):
    """A script for `wrap_commands` that fails on the calls whose numbers match a shell pattern."""
    failure = f'{before}; echo "error: {message}" >&2; exit 1'
    return f'echo >>"$0.calls"\ncase $(wc -l <"$0.calls") in {call_numbers}) {failure};; esac\nexec $real "$@"'


def test_filter_variables_do_not_hide_tasks_and_pending_reason_is_printed(cluster, project, tmp_path):
    filters = {"SQUEUE_PARTITION": "other", "SQUEUE_ACCOUNT": "none", "SCANCEL_PARTITION": "other"}
    command = [TRAINER, "run", "toy.toml", "--seed=0", SLURM, "--partition=closed"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | filters, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("1 task pending: PartitionDown" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    assert not cluster.tasks()


def test_controller_outage_and_group_limit_are_retried(trainer, cluster, project):
    outage = "Unable to contact slurm controller (connect failure)"
    env = wrap_commands(
        project,
        scontrol=fail_on_calls("1", outage),
        squeue=fail_on_calls("1|3", outage),
        sbatch=fail_on_calls("1|2", "AssocGrpSubmitJobsLimit"),
    )
    assert "as other jobs end" in trainer("run", "toy.toml", "--seeds=0..2", SLURM, env=env).stderr


@pytest.mark.parametrize("is_accepted_late", [False, True])
def test_timed_out_sbatch_runs_each_task_once(trainer, cluster, project, tmp_path, is_accepted_late):
    project.edit("LEVEL = 100", "LEVEL = 100; open('starts', 'a').write('x'); time.sleep(1)")
    timeout = "Socket timed out on send/recv operation"
    if is_accepted_late:
        # The lost request reaches the controller just before the retry.
        script = fail_on_calls("1", timeout, before='printf "%s\\0" "$@" >request')
        script = f"[ ! -e request ] || xargs -0 $real <request >/dev/null\n{script}"
    else:
        # The tasks are held, so only the queue shows that the job exists.
        script = fail_on_calls("1", timeout, before='$real --begin=now+3 "$@" >/dev/null')
    trainer("run", "toy.toml", "--seeds=0..2", SLURM, env=wrap_commands(project, sbatch=script))
    assert (tmp_path / "starts").read_text() == "xx"
    assert (tmp_path / "bin/sbatch.calls").read_text().count("\n") == 1 + is_accepted_late


def test_clusters_option_reaches_every_command_and_a_later_invocation(trainer, cluster, project, tmp_path):
    # A second cluster needs the accounting database, so the wrappers require the option and then remove it.
    script = """case " $* " in *" --clusters=far "*) ;; *) echo "wrong cluster" >&2; exit 1;; esac
for word; do shift; [ "$word" = --clusters=far ] || set -- "$@" "$word"; done
exec $real "$@"
"""
    env = wrap_commands(project, sbatch=script, squeue=script, scancel=script, scontrol=script)
    command = [TRAINER, "run", "toy.toml", "--seed=0", SLURM, "--sbatch=--clusters=far", "--partition=closed"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | env, stderr=subprocess.PIPE, text=True) as process:
        assert any("pending" in line for line in process.stderr)
        process.kill()
    trainer("run", "toy.toml", "--seed=0", "--force", env=env)
    assert not cluster.tasks()


def test_export_option_is_kept_and_secrets_reach_tasks_without_a_file(trainer, cluster, project, tmp_path):
    project.edit("\nseed = {", "\nassert args.env == 'Fake-Value' and 'PRIVATE' not in os.environ\nseed = {")
    project.spec("--env={api_key}", more='api_key = "Fake-Value"')
    search_files = 'grep -rl Fake-Value toy.zip.* >leaks\nexec $real "$@"'
    env = wrap_commands(project, sbatch=search_files) | {"PRIVATE": "1"}
    trainer("run", "toy.toml", "--seed=0", SLURM, "--sbatch=--export=PATH", env=env)
    assert (tmp_path / "leaks").read_text() == ""


@pytest.mark.parametrize("command", [("check",), ("run", "toy.toml", "--seed=0")])
def test_tasks_of_a_killed_command_survive_until_force(trainer, cluster, project, tmp_path, command):
    project.suite("")
    trainer("accept")
    with started(tmp_path, *command, SLURM, "--partition=closed"):
        tasks = wait_for(cluster.tasks)
    if command[0] == "check":
        assert "--force" in trainer("check", SLURM, code=2).stderr
        trainer("check", SLURM, "--resume", "--against=no-such-revision", code=2)
    local_options = () if command[0] == "check" else ("--resume",)
    assert "1 active Slurm task" in trainer(*command, *local_options, code=2).stderr
    assert cluster.tasks() == tasks
    trainer(*command, "--force")
    assert not cluster.tasks()


def test_local_resume_keeps_the_results_of_finished_tasks(trainer, cluster, project, tmp_path):
    with started(tmp_path, "run", "toy.toml", "--seed=0", SLURM, "--sbatch=--hold"):
        tasks = wait_for(cluster.tasks)
    cluster.call("scontrol", "release", *tasks)
    wait_for(lambda: not cluster.tasks())
    assert "1 result" in trainer("run", "toy.toml", "--seed=0", "--resume", code=2).stderr
    assert "Submitted" not in trainer("run", "toy.toml", "--seed=0", SLURM, "--resume").stderr
