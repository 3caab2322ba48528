"""Measures patchfeed and its peers in turn on each workload, prints Markdown tables, and plots their memory."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import volumes
from memory_plot import plot_memory
from runs import BUILD, OURS, PROGRAMS, Request, Result, run
from tables import figure, print_table
from workloads import CPUS, NPY, PEERS, WORKLOADS

ON_ONE_CORE = ["slices", "cubes", "affine"]
ONLY_COPIED = ["slices", "cubes"]


class Side(NamedTuple):
    """One loader's runs of one workload."""

    request: Request
    results: list[Result]

    def median(self, figure: str) -> float:
        return float(statistics.median(getattr(result, figure) for result in self.results))

    def peak_mebibytes(self) -> float:
        return max(max(result.pss) for result in self.results) / 2**20


def fill_disk_cache(request: Request) -> float:
    """From empty. Returns the seconds it took."""
    folder = Path(request.folder)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    workload = WORKLOADS[request.workload]
    volumes.warm(folder, workload.files)
    (folder / "warm.json").write_text(json.dumps(workload.spec(folder, 0)))
    start = time.perf_counter()
    # The second makes the sampler's index and the statistics.
    for command in [["cache", "warm"], ["dump", "--batches", "1", "--out", f"{folder}/dump"]]:
        words = [f"{PROGRAMS}/patchfeed", *command, f"{folder}/warm.json", "--cache-dir", f"{folder}/cache"]
        subprocess.run(words, check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - start
    shutil.rmtree(folder / "dump")
    os.sync()
    return seconds


def best_setting(request: Request) -> Side:
    trials = [request._replace(setting=setting) for setting in PEERS[request.loader].settings]
    return max((Side(trial, [run(trial)]) for trial in trials), key=lambda side: side.median("rate"))


def compare(request: Request, runs: int) -> list[Side]:
    """patchfeed and then the peers. They take turns, so that a change in the machine's load meets them all."""
    peers = [best_setting(request._replace(loader=peer)) for peer in WORKLOADS[request.workload].peers]
    sides = [Side(request, [run(request)]), *peers]
    for seed in range(1, runs):
        for side in reversed(sides):
            side.results.append(run(side.request._replace(seed=seed)))
    return sides


def copy_limit(request: Request) -> float:
    workload = WORKLOADS[request.workload]
    volumes.warm(Path(request.folder), workload.files)
    words = [f"{PROGRAMS}/copy_limit", str(request.seconds), str(workload.batch), str(volumes.SIDE)]
    for field in workload.fields.values():
        words += [*map(str, field["size"]), f"{request.folder}/{NPY[field['source']].format(id='*')}"]
    return float(subprocess.check_output(words))


def print_comparisons(comparisons: list[list[Side]]) -> None:
    pairs = [(ours, theirs) for ours, *peers in comparisons for theirs in peers]

    def names(peer: Side) -> list[str]:
        return [WORKLOADS[peer.request.workload].title, PEERS[peer.request.loader].title.format(peer.request.setting)]

    def speed(ours: Side, peer: Side) -> list[float]:
        rates = [ours.median("rate"), peer.median("rate")]
        return [*rates, rates[0] / rates[1], ours.peak_mebibytes(), peer.peak_mebibytes()]

    def waits(ours: Side, peer: Side) -> list[float]:
        return [1000 * side.median(name) for name in ["first_batch", "trainer_cpu"] for side in [ours, peer]]

    for headings, numbers in [
        (["samples/s", "the peer's", "ratio", "PSS, MiB", "the peer's"], speed),
        (["first batch, ms", "the peer's", "trainer's CPU a batch, ms", "the peer's"], waits),
    ]:
        print_table(["workload", "peer"], headings, ([*names(p[1]), *map(figure, numbers(*p))] for p in pairs))


def scaling_row(ours: Side, runs: int) -> list[str]:
    request, rate = ours.request, ours.median("rate")
    one = statistics.median(run(request._replace(seed=seed), one_core=True).rate for seed in range(runs))
    row = [WORKLOADS[request.workload].title, figure(one), figure(rate), f"{rate / one:.2f}"]
    if request.workload not in ONLY_COPIED:
        return [*row, "", ""]
    limit = statistics.median(copy_limit(request) for _ in range(runs))
    return [*row, figure(limit), f"{rate / limit:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all of: {', '.join(WORKLOADS)}")
    parser.add_argument("--data", type=Path, default=BUILD / "bench", help="where the volumes are made and kept")
    parser.add_argument("--plot", type=Path, default=BUILD / "memory.png", help="of the workloads cubes and nifti")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is reported")
    parser.add_argument("--seconds", type=float, default=4, help="of each run")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    if arguments.runs < 1 or arguments.seconds <= 0:
        parser.error("--runs and --seconds must be above 0")

    folder = arguments.data.resolve()
    volumes.make(folder)
    comparisons, scaling, filling = [], [], []
    for name in arguments.workloads or WORKLOADS:
        request = Request(name, str(folder), arguments.seconds)
        if WORKLOADS[name].disk_cache:
            filling.append([name, figure(fill_disk_cache(request))])
        comparisons.append(compare(request, arguments.runs))
        if name in ON_ONE_CORE:
            scaling.append(scaling_row(comparisons[-1][0], arguments.runs))

    print_comparisons(comparisons)
    print_table(["workload"], ["1 core", f"{CPUS} cores", "gain", "the limit", "our share"], scaling)
    print_table(["workload"], ["filling the disk cache, s"], filling)
    requests = [side.request for sides in comparisons for side in sides if side.request.loader != OURS]
    plot_memory(folder, {(each.workload, each.loader): each.setting for each in requests}, arguments.plot)


if __name__ == "__main__":
    main()
