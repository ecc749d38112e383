"""A real Slurm of two nodes on loopback, each with two pretend GPUs.

A job in partition `high` preempts one in `low`.
"""

import getpass
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import ROOT, free_port, wait_for

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
NODES = ("127.0.0.1", "127.0.0.2")
"""Named by address, so that a rank can reach the first node by its name."""


def why_not():
    if missing := [tool for tool in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(tool, path=PATH)]:
        return f"Slurm is not installed ({missing[0]}): apt-get install slurmctld slurmd slurm-client munge"
    if os.geteuid():
        return "the local Slurm runs as root"
    if socket.gethostbyname(socket.gethostname()) != NODES[0]:
        return "the local Slurm needs the host's name to resolve to 127.0.0.1"
    return None


def _configuration(folder):
    host, user = socket.gethostname().split(".")[0], getpass.getuser()
    nodes = "\n".join(f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()}" for node in NODES)
    return f"""
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
# A requeued job is held until its credential expires.
AuthInfo=socket={folder}/munge.sock,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,bf_interval=2,batch_sched_delay=0
ReturnToService=2
MinJobAge=3600
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
NodeName=DEFAULT CPUs=8 RealMemory=1000000 Gres=gpu:2
{nodes}
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 PreemptMode=REQUEUE GraceTime=10
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=REQUEUE
"""


class Slurm:
    def __init__(self, folder):
        self.env = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": PATH, "ETHIO_HOME": str(ROOT)}
        self.env["ETHIO_SITE_ENV"] = os.devnull

    def call(self, *command, check=True, **options):
        done = subprocess.run([*map(str, command)], env=self.env, capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def submit(self, folder, *arguments):
        return self.call("sbatch", "--parsable", *arguments, cwd=folder)

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self.call("scontrol", "--oneliner", "show", "job", job))[1]

    def ending(self, job):
        states = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"}
        return wait_for(lambda: (state := self.field(job, "JobState")) in states and state, pause=0.3)

    def drain(self, seconds=400):
        wait_for(lambda: not self.call("squeue", "-h"), seconds, pause=0.5)

    def cancel_all(self):
        self.call("scancel", "--me", check=False)
        self.drain(60)


@contextmanager
def local_slurm():
    # Not under pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as name, ExitStack() as daemons:
        folder, slurm = Path(name), Slurm(name)
        (folder / "slurm.conf").write_text(_configuration(folder))
        for gpu in range(2):
            (folder / f"gpu{gpu}").symlink_to(os.devnull)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "munge.key").chmod(0o600)
        log = daemons.enter_context((folder / "daemons.log").open("w"))

        def start(*command):
            process = daemons.enter_context(subprocess.Popen(command, env=slurm.env, stdout=log, stderr=log))
            daemons.callback(process.terminate)

        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        start(
            "munged",
            "--foreground",
            "--force",
            "--origin=127.0.0.1",
            *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items()),
        )
        wait_for((folder / "munge.sock").exists, 20)
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        wait_for(
            lambda: slurm.call("sinfo", "-hN", "-p", "low", "-o", "%t", check=False).split() == ["idle"] * 2, 60, 0.3
        )
        daemons.callback(slurm.cancel_all)
        yield slurm
