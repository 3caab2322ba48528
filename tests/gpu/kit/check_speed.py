"""The copy's speed, the workers' scaling, and the memory that an epoch takes."""

import itertools
import math
import os
import re
import time
from pathlib import Path

import patchfeed
import patchfeed.torch
import torch
from jobs import synchronize

ENDLESS = 10**7
MIB = 2**20


def per_second(work, seconds, device="cpu"):
    """How often work() runs. Before that, it runs for a third as long, to fill the caches."""
    for length in [seconds / 3, seconds]:
        start, count = time.perf_counter(), 0
        while count == 0 or time.perf_counter() - start < length:
            work()
            count += 1
        synchronize(device)
    return count / (time.perf_counter() - start)


def bare_copies_per_second(size, seconds, device):
    source = torch.zeros(size, dtype=torch.uint8, pin_memory=device != "cpu")
    target = torch.empty_like(source, device=device)
    queued = itertools.count(1)

    def copy():
        target.copy_(source, non_blocking=True)
        # Else the host would queue minutes of copies.
        if next(queued) % 32 == 0:
            synchronize(device)

    return per_second(copy, seconds, device)


def test_gigabytes_per_second(jobs, device, figures, judged):
    """Slabs of whole planes, which cost the daemon least, so that the copy is what is measured."""
    edge, seconds, rows = jobs.sizes.volume, jobs.sizes.seconds, 16
    spec = jobs.spec(["codes"], ENDLESS, rows, [edge // 16, edge, edge])
    size = rows * (edge // 16) * edge * edge * 4

    def through(kind, where):
        with kind(spec, device=where, memory="4GiB", prefetch=6) as loader:
            return per_second(iter(loader).__next__, seconds, where)

    rates = {
        "a bare pinned copy": bare_copies_per_second(size, seconds, device),
        "patchfeed into host memory": through(patchfeed.Loader, "cpu"),
        "patchfeed": through(patchfeed.Loader, device),
        "patchfeed.torch": through(patchfeed.torch.Loader, device),
    }
    figures |= {name: round(rate * size / 1e9, 2) for name, rate in rates.items()}
    share = min(rates["patchfeed"], rates["patchfeed.torch"]) / rates["a bare pinned copy"]
    figures["share of the bare copy"] = round(share, 3)
    assert share >= (0.95 if judged else 0), "if host memory's figure is no higher, the CPUs are the limit"


def usable_cores():
    """Whole cores, since a second hardware thread is no second worker's worth, within the container's quota."""
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    paths = [Path(topology.format(cpu)) for cpu in os.sched_getaffinity(0)]
    cores = len({path.read_text() if path.exists() else path for path in paths})
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ["max", ""]
    return cores if quota == "max" else min(cores, max(1, int(quota) // int(period)))


def test_samples_per_second_by_threads(jobs, figures, monkeypatch, request):
    cores = usable_cores()
    rates = {}
    for threads in sorted({2**power for power in range(int(math.log2(cores)) + 1)} | {cores}):
        rows = max(2, threads // 2)
        spec = jobs.spec(["image", "label"], ENDLESS, rows) | {"augment": [{"rotate": {"p": 1}}, {"scale": {"p": 1}}]}
        monkeypatch.setenv("PATCHFEED_THREADS", str(threads))
        with patchfeed.Loader(spec, memory="8GiB", prefetch=6) as loader:
            rates[threads] = rows * per_second(iter(loader).__next__, jobs.sizes.seconds)
        figures[str(threads)] = round(rates[threads], 1)
    share = rates[cores] / (cores * rates[1])
    figures["share of linear"] = round(share, 3)
    assert share >= (0 if request.config.option.quick else 0.8)


def memory_in_use(loader, device):
    resident = re.search(r"VmRSS:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]
    used = {"trainer": int(resident) * 1024, "daemon": loader.daemon_memory().rss}
    if device != "cpu":
        free, total = torch.cuda.mem_get_info(device)
        used["GPU"] = total - free
    return used


def test_memory_is_flat_over_an_epoch(jobs, device, figures):
    steps, samples = 10 * jobs.sizes.steps, []
    with patchfeed.torch.Loader(jobs.spec(["image", "label"], steps), device=device) as loader:
        for step, batch in enumerate(loader, start=1):
            batch["image"].sum()
            if step % (steps // 20) == 0:
                samples.append(memory_in_use(loader, device))
        daemon = loader.daemon_memory()
    # The first quarter fills the caches and the allocators' pools.
    for name in samples[0]:
        settled, later = (max(each[name] for each in part) / MIB for part in [samples[:5], samples[5:]])
        figures[f"{name}, MiB"] = {"first quarter": round(settled), "the rest": round(later)}
    assert all(each["the rest"] - each["first quarter"] <= 16 for each in figures.values())
    assert daemon.peak_rss <= daemon.budget
