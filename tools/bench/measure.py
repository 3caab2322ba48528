"""One run of one loader, in a process of its own. It takes a Request as JSON and prints a Result."""

import contextlib
import importlib
import json
import math
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Generator, Iterable
from pathlib import Path

import psutil
from peers import LOADERS
from runs import OURS, PROGRAMS, Request, Result
from volumes import SUBJECTS
from workloads import PEERS, WORKLOADS, Workload

BUDGET = "256MiB"
POINTS_IN_A_TRACE = 36


def tree_pss() -> int:
    """It walks the page tables of what is being measured, so never while the clock runs."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def ours(workload: Workload, request: Request, samples: int, stack: contextlib.ExitStack) -> Iterable[object]:
    from patchfeed.torch import Loader

    folder = Path(request.folder)
    spec = workload.spec(folder, request.seed, samples)
    if not workload.over_tcp:
        cache_size = "20GiB" if workload.disk_cache else 0
        return stack.enter_context(Loader(spec, memory=BUDGET, cache_dir=folder / "cache", cache_size=cache_size))
    words = [f"{PROGRAMS}/patchfeedd", "--root", str(folder), "--listen", "127.0.0.1:0", "--memory", BUDGET]
    daemon = stack.enter_context(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
    stack.callback(daemon.terminate)
    assert daemon.stderr
    address = re.findall(r"listening on (\S+)", daemon.stderr.readline())[0]
    return stack.enter_context(Loader(spec, address=address, transport="grpc"))


def batches_of(workload: Workload, request: Request, samples: int) -> Generator[object, None, None]:
    """Yields None once the loader is made, and then its batches."""
    with contextlib.ExitStack() as stack:
        if request.loader == OURS:
            loader = ours(workload, request, samples, stack)
        else:
            loader = LOADERS[request.loader](workload, Path(request.folder), request.seed, request.setting)
        yield None
        yield from loader


def take(batches: Generator[object, None, None], count: float = math.inf, seconds: float = math.inf) -> Result:
    """The rates here are of batches."""
    start, cpu, taken, first = time.perf_counter(), time.process_time(), 0, 0.0
    while taken < count and time.perf_counter() - start < seconds:
        next(batches)
        taken += 1
        first = first or time.perf_counter() - start
    return Result(taken / (time.perf_counter() - start), first, (time.process_time() - cpu) / taken, [tree_pss()])


def measure(request: Request) -> Result:
    workload = WORKLOADS[request.workload]
    peer = PEERS.get(request.loader)
    importlib.import_module(peer.module if peer else "patchfeed.torch")
    # Where a run is one burst, warming up would leave nothing to measure.
    burst = SUBJECTS if workload.cold else peer.burst if peer else 0
    with contextlib.closing(batches_of(workload, request, request.epoch or burst or 10**9)) as batches:
        before, start = tree_pss(), time.perf_counter()
        next(batches)
        making = time.perf_counter() - start
        if request.epoch:
            parts = [
                take(batches, request.epoch / workload.batch / POINTS_IN_A_TRACE) for _ in range(POINTS_IN_A_TRACE)
            ]
            return parts[0]._replace(pss=[before, *(part.pss[0] for part in parts)])
        if burst:
            parts = [take(batches, burst // workload.batch)]
        else:
            seconds = request.seconds * workload.stretch
            parts = [take(batches, 1), take(batches, seconds=seconds / 2), take(batches, seconds=seconds)]
    pss = [part.pss[0] for part in parts]
    return Result(parts[-1].rate * workload.batch, making + parts[0].first_batch, parts[-1].trainer_cpu, pss)


def main() -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores are tried on purpose
    # Some peers print.
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        json.dump(measure(Request(*json.loads(sys.argv[1]))), output)


if __name__ == "__main__":
    main()
