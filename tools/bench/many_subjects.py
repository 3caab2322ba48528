"""Streams very many tiny subjects on several ranks, and reports opening times and the daemon's peak memory.

    python tools/bench/many_subjects.py FOLDER [--subjects 1000000] [--ranks 8] [--memory 256MiB]

FOLDER gets two hard links for each subject, and the daemon's cache.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import patchfeed

# File systems limit the links to one file.
KINDS = 101
SHAPE = (4, 4, 4)


def image_of(kind: int) -> Any:
    return np.random.default_rng(kind).normal(100, 20, SHAPE).astype("f4")


def label_of(kind: int) -> Any:
    return (np.arange(np.prod(SHAPE)) == kind % np.prod(SHAPE)).astype("u1").reshape(SHAPE)


def write_subjects(folder: Path, subjects: int) -> None:
    for name, values_of in {"images": image_of, "labels": label_of}.items():
        if (folder / name).exists():
            continue
        (folder / name).mkdir(parents=True)
        for number in range(subjects):
            path = f"{folder}/{name}/{number:07}.npy"
            if number < KINDS:
                np.save(path, values_of(number))
            else:
                os.link(f"{folder}/{name}/{number % KINDS:07}.npy", path)


def stream(loader: Any, steps: int) -> int:
    """Checks each row against NumPy, and returns how many there were."""
    expected = np.array([(values - values.mean()) / values.std() for values in map(image_of, range(KINDS))])
    rows = 0
    for batch in itertools.islice(loader, steps):
        np.testing.assert_allclose(batch["image"][:, 0], expected[batch["subject"] % KINDS], atol=1e-4)
        rows += len(batch["subject"])
    return rows


def measure(folder: Path, flags: argparse.Namespace, address: str, pid: int) -> dict[str, Any]:
    spec = {
        "sources": {"image": {"path": f"{folder}/images/{{id}}.npy"}, "label": {"path": f"{folder}/labels/{{id}}.npy"}},
        "sampler": {"kind": "label", "source": "label", "foreground": 0.33, "samples": flags.subjects},
        "fields": {
            "image": {"source": "image", "size": list(SHAPE), "normalize": "zscore"},
            "label": {"source": "label", "size": list(SHAPE)},
        },
        "batch": 32,
    }
    with contextlib.ExitStack() as stack:
        loaders, seconds = [], []
        for rank in range(flags.ranks):
            began = time.monotonic()
            loaders.append(stack.enter_context(patchfeed.Loader(spec, address=address, rank=rank, world=flags.ranks)))
            seconds.append(round(time.monotonic() - began, 2))
            print(f"rank {rank} opened in {seconds[-1]} s", file=sys.stderr)
        began = time.monotonic()
        rows = sum(stream(loader, flags.steps) for loader in loaders)
        (peak,) = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
        return {
            "subjects": len(loaders[0].subjects),
            "opening_seconds": seconds,
            "rows_checked": rows,
            "rows_per_second": round(rows / (time.monotonic() - began)),
            "peak_mib": round(int(peak) / 1024),
            "tables_mib": round(sum(path.stat().st_size for path in folder.glob("cache/tables-*/*")) / 2**20),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--subjects", type=int, default=1_000_000)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--memory", default="256MiB")
    parser.add_argument("--steps", type=int, default=100, help="for each rank")
    flags = parser.parse_args()
    folder = flags.folder.resolve() / f"{flags.subjects}-subjects"
    write_subjects(folder, flags.subjects)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    with tempfile.TemporaryDirectory() as sockets:
        address = f"unix:{sockets}/feed.sock"
        words = ["--root", str(folder), "--listen", address, "--memory", flags.memory, "--cache-dir", f"{folder}/cache"]
        with subprocess.Popen(
            [Path(sys.executable).with_name("patchfeedd"), *words], stderr=subprocess.DEVNULL
        ) as daemon:
            try:
                print(json.dumps(measure(folder, flags, address, daemon.pid)))
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
