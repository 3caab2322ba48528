"""Kills and pauses three replicas and their trainers at random, then checks every batch and looks for leftovers.

tests/production/run chaos [--faults 100] [--seed 0]
"""

import argparse
import collections
import contextlib
import gc
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import warnings
import zlib
from pathlib import Path

import patchfeed
from production.scans import METRICS, Scans
from programs import MIB, Daemon, descriptors, wait_until

BUDGET = 128 * MIB
# Batches of 2 MiB, so that a kill can come between the pieces of one.
SIZE = (50, 50, 50)
SAMPLES = 40


def held_by_this_process():
    """What a loader would leave behind. gRPC keeps some descriptors and threads of its own, which no count can pin."""
    rings = Path("/proc/self/maps").read_text().count("patchfeed-ring")
    return rings, sum(link.startswith(("socket:", "/memfd:")) for link in descriptors("self"))


def train(folder, name, addresses, transport):
    """A trainer. Each line of its journal is a batch's checksum with the state after it: a checkpoint at every step."""
    warnings.simplefilter("ignore")
    journal, stop = Path(folder) / f"{name}.journal", Path(folder) / "stop"
    before = held_by_this_process()
    spec = Scans(Path(folder) / "data", SIZE, SAMPLES).spec
    with patchfeed.Loader(spec, address=addresses, transport=transport, connect_timeout=120) as loader:
        if entries := entries_of(journal):
            loader.load_state_dict(entries[-1]["state"])
            # A kill can tear a line.
            os.truncate(journal, journal.read_bytes().rindex(b"\n") + 1)
        held = collections.deque(maxlen=3)
        with open(journal, "ab" if entries else "wb", buffering=0) as out:
            while not stop.exists():
                for batch in loader:
                    held.append((batch["x"], zlib.crc32(batch["x"])))
                    entry = {"index": batch["index"].tolist(), "crc": held[-1][1], "state": loader.state_dict()}
                    out.write(json.dumps(entry).encode() + b"\n")
                    assert zlib.crc32(held[0][0]) == held[0][1], "a held batch was overwritten"
                    time.sleep(0.02)
    held = batch = None
    gc.collect()
    wait_until(lambda: held_by_this_process() == before, 30)


def entries_of(journal):
    return [json.loads(line) for line in journal.read_bytes().split(b"\n")[:-1]] if journal.exists() else []


class Replica:
    def __init__(self, folder, number):
        self.name, self.folder = f"replica {number}", folder
        self.socket = f"unix:{folder}/sockets/{number}.sock"
        # A host of its own, so that no outgoing connection takes its port while it is down.
        self.tcp = f"127.0.0.{number + 2}:0"
        self.daemon = None
        self.start()
        self.tcp = self.daemon.address

    def start(self):
        self.stop()
        flags = ["--listen", self.socket, "--memory", BUDGET, *METRICS]
        self.daemon = Daemon(self.folder / "data", *flags, listen=self.tcp)
        self.process = self.daemon.process

    def stop(self):
        if self.daemon:
            self.daemon.__exit__()

    def check_nothing_is_held(self):
        wait_until(lambda: self.daemon.metrics()["streams"] == 0)
        metrics = self.daemon.metrics()
        assert metrics['memory_bytes{kind="slots"}'] == metrics['memory_bytes{kind="streams"}'] == 0
        assert metrics["resident_bytes"] <= metrics['memory_bytes{kind="base"}'] + metrics['memory_bytes{kind="cache"}']
        assert metrics["peak_resident_bytes"] <= BUDGET
        assert not any(value for name, value in metrics.items() if name.startswith("errors")), (
            self.daemon.log.read_text()
        )
        assert "patchfeed-ring" not in Path(f"/proc/{self.process.pid}/maps").read_text()
        # It listens on TCP, the Unix socket, two ring sockets and the metrics' port.
        kinds = ("socket:", "/memfd:", str(self.folder / "data"))
        wait_until(lambda: sum(link.startswith(kinds) for link in descriptors(self.process.pid)) == 5)


class Trainer:
    def __init__(self, folder, name, addresses, transport):
        self.name, self.journal = name, folder / f"{name}.journal"
        self.words = [sys.executable, __file__, "train", folder, name, ",".join(addresses), transport]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.words, env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)})

    def stop(self):
        self.process.kill()
        self.process.wait()

    def progress(self):
        return self.journal.stat().st_size if self.journal.exists() else 0

    def check_journal(self, scans):
        entries = entries_of(self.journal)
        for number, entry in enumerate(entries):
            epoch, step = divmod(number, scans.steps)
            assert entry["index"] == list(range(step * scans.BATCH, (step + 1) * scans.BATCH)), (self.name, number)
            assert entry["crc"] == zlib.crc32(scans.batch(epoch, step).tobytes()), (self.name, number)
        return len(entries)


class Chaos:
    def __init__(self, replicas, trainers, seed):
        self.replicas, self.trainers = replicas, trainers
        self.random = random.Random(seed)
        self.recoveries = {}  # by victim: when, and how
        self.counts = collections.Counter()

    def strike(self, spare_replicas):
        self.pass_time(self.random.uniform(0, 0.5))
        choices = [[trainer] for trainer in self.trainers]
        if not spare_replicas:
            choices += [[replica] for replica in self.replicas] * 2 + [self.replicas]
        victims, kill = self.random.choice(choices), self.random.random() < 0.6
        for victim in victims:
            # Some pauses outlast the client's patience.
            seconds = self.random.uniform(0, 0.5) if kill else self.random.choice([0.1, 0.5, 3])
            while victim in self.recoveries:
                self.pass_time(0.01)
            victim.process.send_signal(signal.SIGKILL if kill else signal.SIGSTOP)
            if kill:
                victim.process.wait()
            resume = victim.start if kill else lambda process=victim.process: process.send_signal(signal.SIGCONT)
            self.recoveries[victim] = (time.monotonic() + seconds, resume)
        whom = "all replicas" if len(victims) > 1 else f"a {type(victims[0]).__name__.lower()}"
        self.counts[f"{'killed' if kill else 'paused'} {whom}"] += 1

    def pass_time(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(0.005)
            for victim in self.replicas + self.trainers:
                if victim not in self.recoveries:
                    assert victim.process.poll() is None, f"{victim.name} ended by itself"
                elif self.recoveries[victim][0] <= time.monotonic():
                    self.recoveries.pop(victim)[1]()

    def await_progress(self):
        before = [trainer.progress() for trainer in self.trainers]
        wait_until(
            lambda: (
                self.pass_time(0.01)
                or all(trainer.progress() > size for trainer, size in zip(self.trainers, before, strict=True))
            )
        )


def run(folder, faults, seed):
    scans = Scans(folder / "data", SIZE, SAMPLES).write()
    (folder / "sockets").mkdir()
    with contextlib.ExitStack() as stack:

        def running(process):
            stack.callback(process.stop)
            return process

        replicas = [running(Replica(folder, number)) for number in range(3)]
        sockets, ports = [replica.socket for replica in replicas], [replica.tcp for replica in replicas]
        trainers = [
            running(Trainer(folder, "shm", sockets, "shm")),
            running(Trainer(folder, "grpc", ports, "grpc")),
            running(Trainer(folder, "alone", ports[:1], "auto")),
        ]
        chaos = Chaos(replicas, trainers, seed)
        for number in range(faults):
            if number % 5 == 0:
                chaos.await_progress()
            # The replicas that are searched for leftovers must have outlived some trainers.
            chaos.strike(spare_replicas=number >= 0.85 * faults)
        wait_until(lambda: chaos.pass_time(0.01) or not chaos.recoveries)
        chaos.await_progress()
        (folder / "stop").touch()
        assert [trainer.process.wait(120) for trainer in trainers] == [0, 0, 0]
        for replica in replicas:
            replica.check_nothing_is_held()
    assert [replica.process.returncode for replica in replicas] == [0, 0, 0]
    assert list((folder / "sockets").iterdir()) == []
    assert subprocess.run(["pgrep", "-f", str(folder)]).returncode == 1
    return dict(chaos.counts), {trainer.name: trainer.check_journal(scans) for trainer in trainers}


if __name__ == "__main__" and sys.argv[1:2] == ["train"]:
    train(*sys.argv[2:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        print("faults: {}\nbatches, all right: {}".format(*run(Path(scratch), **vars(parser.parse_args()))))
