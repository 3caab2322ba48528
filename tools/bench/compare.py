"""Measures patchfeed and a peer in turn on each workload, and prints a Markdown table."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import volumes
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
PEER_NAMES = {
    "memmap": "DataLoader over np.memmap",
    "h5py": "DataLoader over h5py",
    "tensorstore": "TensorStore, 128 MiB cache",
    "monai": "MONAI RandAffined",
    "socket": "a bare socket",
}


class Run(NamedTuple):
    samples_per_second: float
    peak_pss: int


def tree_pss(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            total += process.memory_full_info().pss
    return total


def run_once(name: str, folder: Path, setting: str, seed: int, seconds: float) -> Run:
    workload = WORKLOADS[name]
    (volumes.evict if workload.cold else volumes.warm)(folder, workload.files)
    if workload.disk_cache:
        volumes.warm(folder, "cache")
    words = [sys.executable, HERE / "contenders.py", name, folder, setting, seed, seconds]
    peak = 0
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE) as child:
        # Seldom, since reading PSS walks the page tables of what is being measured.
        while child.poll() is None:
            peak = max(peak, tree_pss(psutil.Process(child.pid)))
            time.sleep(0.1 if workload.cold else 1)
        output = child.communicate()[0]
    if child.returncode != 0:
        sys.exit(f"{name} failed with {setting}; see above")
    return Run(float(output), peak)


def compare(name: str, folder: Path, runs: int, seconds: float) -> str:
    workload = WORKLOADS[name]
    if workload.disk_cache:
        (folder / "warm.json").write_text(json.dumps(workload.spec(folder, 0)))
        words = [BUILD / "bin" / "patchfeed", "cache", "warm", folder / "warm.json", "--cache-dir", folder / "cache"]
        subprocess.run(list(map(str, words)), check=True, stdout=sys.stderr)
    cpus = len(os.sched_getaffinity(0))
    settings = ["0"] if workload.peer == "socket" else ["0", str(cpus), str(2 * cpus)]
    trials = {setting: run_once(name, folder, setting, 0, seconds) for setting in settings}
    best = max(trials, key=trials.__getitem__)
    theirs = [trials[best]]
    ours = [run_once(name, folder, "ours", 0, seconds)]
    for seed in range(1, runs):
        theirs.append(run_once(name, folder, best, seed, seconds))
        ours.append(run_once(name, folder, "ours", seed, seconds))

    rates = [statistics.median(run.samples_per_second for run in side) for side in [ours, theirs]]
    mebibytes = [max(run.peak_pss for run in side) / 2**20 for side in [ours, theirs]]
    detail = {"socket": "", "tensorstore": f", {best} batches ahead"}.get(workload.peer, f", {best} workers")
    return (
        f"| {workload.title} | {PEER_NAMES[workload.peer]}{detail} | {rates[0]:,.0f} | {rates[1]:,.0f} "
        f"| {rates[0] / rates[1]:.2f} | {mebibytes[0]:,.0f} | {mebibytes[1]:,.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all of: {', '.join(WORKLOADS)}")
    parser.add_argument("--data", type=Path, default=BUILD / "bench", help="where the volumes are made and kept")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is reported")
    parser.add_argument("--seconds", type=float, default=4, help="of each run")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")

    folder = arguments.data.resolve()
    volumes.make(folder)
    print("| workload | peer | samples/s | the peer's | ratio | PSS, MiB | the peer's |\n|---|---|--:|--:|--:|--:|--:|")
    for name in arguments.workloads or WORKLOADS:
        print(compare(name, folder, arguments.runs, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
