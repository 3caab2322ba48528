"""Debian's Slurm, as tests/deploy/run unpacks it: a controller and two nodes, each a host of its own."""

import os
import subprocess
import sys
from pathlib import Path

from deploy.support import call
from programs import BUILD, REPO, wait_until

UNPACKED = REPO / "build/deploy/slurm/usr"
NODES = ["node1", "node2"]

# The nodes claim what train.sbatch asks for, so that its #SBATCH lines are used as they stand. Their GPUs are device
# files that lead nowhere. Jobs in the partition `urgent` preempt the others.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=control
SlurmUser=root
PluginDir={plugins}
AuthInfo=socket=/run/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=60
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
JobRequeue=0
GresTypes=gpu
NodeName=node[1-2] Sockets=1 CoresPerSocket=16 ThreadsPerCore=1 RealMemory=128000 Gres=gpu:4
PartitionName=batch Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class Slurm:
    def __init__(self, hosts):
        self.hosts, folder = hosts, hosts.folder
        plugins = next(UNPACKED.glob("lib/*/slurm-wlm"))
        (folder / "slurm.conf").write_text(SLURM_CONF.format(plugins=plugins, folder=folder))
        (folder / "gres.conf").write_text("Name=gpu File=/run/gpu[0-3]\n")
        # The hosts have no cgroups mounted. slurmd fails to detect a version, but does not use one that is named.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self.environment = {
            "PATH": f"{UNPACKED}/bin:{UNPACKED}/sbin:{BUILD}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PYTHONPATH": str(BUILD / "python"),
            "OMP_NUM_THREADS": "1",
            "HOME": str(folder),
            "TMPDIR": str(folder),
        }
        for number in range(4):
            self.call("mknod", f"/run/gpu{number}", "c", 1, 3)
        self.call("mungekey", "--create", "--keyfile=/run/munge.key")
        files = [f"--{name}-file=/run/munge.{name}" for name in ["key", "pid", "seed"]]
        self._serve("control", "munged", "--foreground", "--force", "--socket=/run/munge.socket", *files)
        self._wait_for("", "munge", "--no-input", "--socket=/run/munge.socket")
        self._serve("control", "slurmctld", "-D")
        for node in NODES:
            (folder / f"spool-{node}").mkdir()
            self._serve(node, "slurmd", "-D", "-N", node, "-d", UNPACKED / "sbin/slurmstepd")
        self._wait_for("2 idle\n", "sinfo", "--noheader", "--partition=batch", "--format=%D %t")

    def _serve(self, host, *words):
        self.hosts.start(host, *words, log=f"{host}.log", env=self.environment)

    def _wait_for(self, text, *words):
        def answers():
            assert all(each.poll() is None for each in self.hosts.processes), f"see the logs in {self.hosts.folder}"
            command = self.hosts.command("control", *words)
            result = subprocess.run(command, env=self.environment, capture_output=True, text=True)
            return result.returncode == 0 and text in result.stdout

        wait_until(answers, 120, pause=0.5)

    def call(self, *words, **options):
        return call(*self.hosts.command("control", *words), env=self.environment, **options)

    def submit(self, *words):
        return self.call("sbatch", "--parsable", *words).strip()

    def job(self, number):
        """What scontrol says of it, by key."""
        words = self.call("scontrol", "--oneliner", "show", "job", number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)
