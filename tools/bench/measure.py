"""One run of one loader, in a process of its own."""

import contextlib
import importlib
import math
import os
import pkgutil
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from builds import variables_for
from volumes import SUBJECTS
from workloads import BUDGET, NIFTI_EPOCH, OURS, PEERS, WORKLOADS, Request, Workload

POINTS_IN_A_TRACE = 36
Batches = Generator[Any, None, None]


class Result(NamedTuple):
    rate: float  # samples a second
    first_batch: float  # seconds from making the loader
    trainer_cpu: float  # seconds a batch, on all threads of the trainer's process
    pss: list[int]  # of the whole process tree, at points of the run
    daemon_peak: int  # VmHWM, or 0 for a peer
    tensors: list[str]  # the dtype and shape of each in a batch


class Stretch(NamedTuple):
    batches: int
    seconds: float
    cpu: float


def tree_pss() -> int:
    """It walks the page tables of what is being measured, so never while the clock runs.

    The tree starts at the process that this one was forked from, which shares the pages of Python and torch.
    """
    total, root = 0, psutil.Process().parent()
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def daemon_peak() -> int:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name() == "patchfeedd":
                return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())[0])
    return 0


def tensors_in(batch: Any) -> list[str]:
    """Axes of length 1 are left out, as they cost nothing."""
    if isinstance(batch, Mapping | list | tuple):
        return [each for part in (batch.values() if isinstance(batch, Mapping) else batch) for each in tensors_in(part)]
    return [f"{batch.dtype} {[side for side in batch.shape if side != 1]}"] if hasattr(batch, "shape") else []


def ours(workload: Workload, request: Request, samples: int, stack: contextlib.ExitStack) -> Iterable[object]:
    from patchfeed.torch import Loader

    spec = workload.spec(request.url or request.folder, request.seed, samples)
    if not workload.over_tcp:
        cache_size = "20GiB" if workload.disk_cache else 0
        return stack.enter_context(Loader(spec, memory=BUDGET, cache_dir=request.cache, cache_size=cache_size))
    words = [f"{request.build}/bin/patchfeedd", "--root", str(request.folder), "--listen", "127.0.0.1:0"]
    daemon = stack.enter_context(subprocess.Popen([*words, "--memory", str(BUDGET)], stderr=subprocess.PIPE, text=True))
    stack.callback(daemon.terminate)
    assert daemon.stderr
    address = next(found[1] for line in daemon.stderr if (found := re.search(r"listening on (\S+)", line)))
    return stack.enter_context(Loader(spec, address=address, transport="grpc"))


def batches_of(workload: Workload, request: Request, samples: int) -> Batches:
    with contextlib.ExitStack() as stack:
        if request.loader == OURS:
            yield from ours(workload, request, samples, stack)
        else:
            yield from pkgutil.resolve_name(PEERS[request.loader].function)(workload, request)


def take(batches: Batches, step: int, seconds: float = 0) -> Stretch:
    """Takes `step` batches at a time, until the seconds are over."""
    start, cpu, taken = time.perf_counter(), time.process_time(), 0
    while not taken or time.perf_counter() - start < seconds:
        for _ in range(step):
            next(batches)
        taken += step
    return Stretch(taken, time.perf_counter() - start, time.process_time() - cpu)


def import_loader(request: Request) -> None:
    if request.loader == OURS:
        os.environ.update(variables_for(request.build, request.before))
        sys.path.insert(0, os.environ["PYTHONPATH"])
        importlib.import_module("patchfeed.torch")
        return
    # MONAI 1.6 decorates a class with this as it is imported, and torch 2.16 no longer has it.
    vars(importlib.import_module("torch.jit")).setdefault("interface", lambda decorated: decorated)
    importlib.import_module(PEERS[request.loader].module)
    pkgutil.resolve_name(PEERS[request.loader].function)


def trace_memory(workload: Workload, request: Request) -> Result:
    with contextlib.closing(batches_of(workload, request, request.epoch)) as batches:
        pss = [tree_pss()]
        for _ in range(POINTS_IN_A_TRACE):
            take(batches, math.ceil(request.epoch / workload.batch / POINTS_IN_A_TRACE))
            pss.append(tree_pss())
    return Result(0, 0, 0, pss, 0, [])


def measure(request: Request) -> Result:
    workload, peer = WORKLOADS[request.workload], PEERS.get(request.loader)
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores are tried on purpose
    if request.one_core:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    import_loader(request)
    if request.epoch:
        return trace_memory(workload, request)
    # Where a run is one burst, warming up would leave nothing to measure.
    burst = SUBJECTS if workload.cold else NIFTI_EPOCH if workload.fresh else 0
    with contextlib.closing(batches_of(workload, request, burst or 10**9)) as batches:
        start, cpu = time.perf_counter(), time.process_time()
        first = next(batches)
        first_batch = time.perf_counter() - start
        if request.loader == OURS:
            first = [first[name] for name in workload.fields]
        tensors = tensors_in(first)
        del first
        if burst:
            take(batches, burst // workload.batch - 1)
            timed = Stretch(burst // workload.batch, time.perf_counter() - start, time.process_time() - cpu)
        else:
            step = max(request.setting, 1) if peer and peer.in_rounds else 1
            take(batches, step, request.seconds * workload.stretch / 2)
            timed = take(batches, step, request.seconds * workload.stretch)
        rate = timed.batches * workload.batch / timed.seconds
        return Result(rate, first_batch, timed.cpu / timed.batches, [tree_pss()], daemon_peak(), tensors)
