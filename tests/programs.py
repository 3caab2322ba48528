"""Runs the built programs as a user would."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np

REPO = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("PATCHFEED_BUILD", REPO / "build"))
PATCHFEED = BUILD / "bin" / "patchfeed"
PATCHFEEDD = BUILD / "bin" / "patchfeedd"
MIB = 2**20


def run(*words, status=0, program=PATCHFEED, **options):
    result = subprocess.run([program, *map(str, words)], capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == status, result.stderr
    return result


def write_spec(folder, spec, name="job.json"):
    path = Path(folder) / name
    path.write_text(json.dumps(spec))
    return path


def dump(spec_path, *flags):
    """The stream's tensors by name."""
    with tempfile.TemporaryDirectory() as out:
        run("dump", spec_path, "--out", out, *flags)
        return {path.stem: np.load(path) for path in Path(out).glob("*.npy")}


def bench(spec_path, *flags):
    return json.loads(run("bench", spec_path, "--json", *flags).stdout)


def wait_until(condition, seconds=60, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


def status_bytes(pid, key):
    """A size from /proc/PID/status, such as VmHWM."""
    return int(re.search(rf"{key}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def descriptors(pid):
    """What each open descriptor leads to."""
    links = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(path))
    return links


def sparse_npy(path, shape, dtype):
    """A file of zeros that takes no disk space."""
    with open(path, "wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(shape)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + int(np.prod(shape)) * np.dtype(dtype).itemsize)


class Daemon(contextlib.AbstractContextManager):
    """A patchfeedd on a socket of its own, unless `listen` says otherwise."""

    def __init__(self, root, *flags, listen=None, launcher=(), **options):
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name) / "log"
        words = [
            *launcher,
            PATCHFEEDD,
            "--root",
            root,
            "--listen",
            listen or f"unix:{self.folder.name}/feed.sock",
            *flags,
        ]
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(list(map(str, words)), stderr=log, **options)
        self.address = wait_until(self._announced_address)

    def _announced_address(self):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r"listening on (\S+) ", self.log.read_text())
        return found and found[1]

    def metrics(self):
        """By name with labels. It needs --metrics."""
        url = re.search(r"http://\S+/metrics", self.log.read_text())[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
            lines = [line.rsplit(" ", 1) for line in response.read().decode().splitlines() if line[0] != "#"]
        return {name.removeprefix("patchfeed_"): float(value) for name, value in lines}

    def peak_rss(self):
        return status_bytes(self.process.pid, "VmHWM")

    def __exit__(self, *exception):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
            self.folder.cleanup()
