"""A real Slurm of one node, on loopback, with its own keys, ports and state. scripts/slurm.sh installs the programs."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

LARGEST_ARRAY = 4

# The node claims more than it has, so that tasks run side by side on any machine. Its GPU is only a count.
CONFIG = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0,bf_interval=1
SlurmdParameters=config_overrides
MaxArraySize={largest_array}
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr={address} CPUs=4 RealMemory=4000 Gres=gpu:1
PartitionName=main Nodes=node Default=YES
PartitionName=other Nodes=node
PartitionName=urgent Nodes=node PriorityTier=2
PartitionName=closed Nodes=node State=DOWN
"""


def wait_for(condition, seconds=120):
    """Returns the first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


class Cluster:
    def __init__(self, folder):
        # Settings that the user has for a real cluster must not reach this one.
        theirs = ("SLURM", "SBATCH", "SQUEUE", "SCANCEL", "SINFO")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        self.env = inherited | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": os.environ["PATH"] + ":/usr/sbin"}

    def call(self, *command, check=True):
        return subprocess.run(command, env=self.env, check=check, capture_output=True, text=True).stdout

    def tasks(self, states="pending,running,completing", form="%F_%K"):
        return self.call("squeue", "--noheader", "--array", f"--states={states}", f"--format={form}").splitlines()


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@pytest.fixture(scope="session")
def running_cluster():
    with ExitStack() as stack:
        # A socket's path must be short, which pytest's folders are not.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        cluster = Cluster(folder)
        assert shutil.which("slurmctld", path=cluster.env["PATH"]), "Slurm is not installed; run scripts/slurm.sh"

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command, env=cluster.env))
            stack.callback(daemon.terminate)

        folder.chmod(0o711)
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        for name in ("state", "spool"):
            (folder / name).mkdir()
        # The daemons listen only on the address of this machine's name, which is loopback on most systems.
        host = socket.gethostname()
        values = {"host": host.split(".")[0], "address": socket.gethostbyname(host)}
        values |= {"user": getpass.getuser(), "ports": free_ports()}
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, largest_array=LARGEST_ARRAY, **values))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        files = {"socket": "munge", "key-file": "key", "pid-file": "munged.pid", "seed-file": "seed"}
        start("munged", "--foreground", *(f"--{option}={folder / name}" for option, name in files.items()))
        wait_for((folder / "munge").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "node")
        wait_for(lambda: "idle" in cluster.call("sinfo", "--noheader", "--format=%T", check=False).split(), 30)
        yield cluster


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    """Points every command that the test starts at the cluster, and leaves its queue empty."""
    for name in os.environ.keys() - running_cluster.env.keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", running_cluster.env["SLURM_CONF"])
    yield running_cluster
    running_cluster.call("scancel", f"--user={os.getuid()}")
    wait_for(lambda: not running_cluster.tasks())
