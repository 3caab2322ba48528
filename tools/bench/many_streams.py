"""Runs many equal streams on one daemon, and reports how evenly they are served and the daemon's peak memory.

python tools/bench/many_streams.py [--streams 500] [--memory 1GiB] [--seconds 20]
"""

import argparse
import contextlib
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import patchfeed
from builds import BUILD


def batches_between(loader: patchfeed.Loader, start: float, end: float) -> int:
    count = 0
    for _ in loader:
        if (now := time.monotonic()) >= end:
            break
        count += now >= start
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--memory", default="1GiB")
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        np.save(f"{folder}/image.npy", np.random.default_rng(0).standard_normal((128, 128, 128), np.float32))
        address = f"unix:{folder}/feed.sock"
        command = [str(BUILD / "bin/patchfeedd"), "--root", folder, "--listen", address, "--memory", arguments.memory]
        daemon = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        stack.callback(daemon.terminate)
        # Samples are costly and small, so that the daemon is the bottleneck and not this process.
        spec = {
            "sources": {"image": {"path": f"{folder}/image.npy"}},
            "sampler": {"kind": "uniform", "samples": 10**9},
            "fields": {"image": {"source": "image", "size": [24, 24, 24], "scale": 2}},
            "augment": [{"rotate": {"p": 1}}, {"elastic": {"p": 1}}],
        }
        loaders = [
            stack.enter_context(patchfeed.Loader(spec | {"seed": seed}, address=address))
            for seed in range(arguments.streams)
        ]
        start = time.monotonic() + 3
        with ThreadPoolExecutor(len(loaders)) as pool:
            counts = list(pool.map(lambda loader: batches_between(loader, start, start + arguments.seconds), loaders))
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[0]
    print(f"{len(counts)} streams got {min(counts)} to {max(counts)} batches each; VmHWM {int(peak) // 1024} MiB")


if __name__ == "__main__":
    main()
