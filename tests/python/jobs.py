"""A small job whose batches NumPy can check, and ways to run a user's script."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from programs import run, write_spec

SHAPE = (7, 11, 13)
SIZE = (3, 9, 9)
SAMPLES = 2 * 7 * 11 * 13  # 2002, which neither 3, 4 nor any batch size here divides


class Job:
    """Every voxel of two random volumes, as a centre."""

    def __init__(self, folder):
        self.folder = folder
        self.volumes = np.random.default_rng(0).normal(0, 50, (2, *SHAPE)).astype(np.float32)
        for name, volume in zip("ab", self.volumes, strict=True):
            np.save(folder / f"{name}.npy", volume)
        self.path = write_spec(folder, self.spec())

    def spec(self, dtype="float32", **changes):
        return {
            "sources": {"scan": {"path": f"{self.folder}/{{id}}.npy"}},
            "sampler": {"kind": "dense"},
            "fields": {"image": {"source": "scan", "size": SIZE, "dtype": dtype}},
            "batch": 16,
        } | changes

    def expected(self, batch):
        padded = np.pad(self.volumes, [(0, 0)] + [(size // 2, size // 2) for size in SIZE])
        windows = np.lib.stride_tricks.sliding_window_view(padded, SIZE, axis=(1, 2, 3))
        return windows[(np.asarray(batch["subject"]), *np.asarray(batch["center"]).T)][:, None]

    def check(self, batch):
        np.testing.assert_array_equal(np.asarray(batch["image"]), self.expected(batch), strict=True)

    def check_epoch(self, batches):
        """Every voxel once, each with its own patch."""
        rows = valid_rows(batches)
        self.check(rows)
        assert rows["index"].tolist() == list(range(SAMPLES))
        assert len(np.unique(np.column_stack([rows["subject"], rows["center"]]), axis=0)) == SAMPLES


def valid_rows(batches):
    """All the batches' valid rows, in the epoch's order."""
    batches = list(batches)
    rows = {name: np.concatenate([np.asarray(batch[name]) for batch in batches]) for name in batches[0]}
    kept = np.flatnonzero(rows["valid"])
    kept = kept[np.argsort(rows["index"][kept])]
    return {name: values[kept] for name, values in rows.items()}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert np.asarray(actual[name]).tobytes() == np.asarray(expected[name]).tobytes(), name


def run_python(script, *words, **options):
    return run("-c", textwrap.dedent(script), *words, program=sys.executable, **options)


def start_python(script, *words):
    command = [sys.executable, "-u", "-c", textwrap.dedent(script), *map(str, words)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def torchrun(ranks):
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]


def daemons_of(parent=None):
    """The process ids of the daemons that `parent`, or this process, started."""
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, _, tail = stat.read_text().rpartition(") ")
        except OSError:
            continue
        if head.endswith("(patchfeedd") and int(tail.split()[1]) == (parent or os.getpid()):
            found.add(int(stat.parent.name))
    return found


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def mapping_of(address):
    """The name of the mapping that holds an address."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *rest = line.split(maxsplit=5)
        low, high = (int(end, 16) for end in span.split("-"))
        if low <= address < high:
            return rest[4] if len(rest) > 4 else ""
    raise AssertionError(f"{address:x} is not mapped")
