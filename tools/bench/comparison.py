"""Runs one workload on patchfeed and on all that it is compared with."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import volumes
from builds import variables_for
from measure import Result
from runs import Failure, run, warm
from workloads import NPY, OURS, PEERS, WORKLOADS, Request

ON_ONE_CORE = ["slices", "cubes", "affine"]
ONLY_COPIED = ["slices", "cubes"]


class Plan(NamedTuple):
    runs: int
    settings: int  # how many of a peer's are tried
    without: list[str]  # peers
    before: Path | None  # the other build

    def takes(self, peer: str) -> bool:
        return peer not in self.without and "all" not in self.without


@dataclass
class Side:
    """One loader's runs of one workload."""

    request: Request
    results: list[Result] = field(default_factory=list)
    failure: str = ""
    filling: float | None = None  # the seconds that its disk cache took

    @property
    def name(self) -> str:
        request = self.request
        if request.loader != OURS:
            return f"{request.loader} {request.setting}"
        return (
            "before" if request.before else "one core" if request.one_core else OURS if request.delay_ms else "no delay"
        )

    def median(self, figure: str) -> float | None:
        return float(statistics.median(getattr(each, figure) for each in self.results)) if self.results else None

    def fail(self, cause: str) -> None:
        self.failure, self.results = cause, []
        # The other build is expected to lack some things.
        shown = cause.strip().rpartition("\n")[2] if self.request.before else cause
        print(f"{self.request.workload}: {self.name} failed: {shown}", file=sys.stderr)

    def run(self, seed: int) -> None:
        if self.failure:
            return
        try:
            self.results.append(run(self.request._replace(seed=seed)))
            print(f"{self.request.workload}: {self.name}: {self.results[-1].rate:,.1f} samples/s", file=sys.stderr)
        except Failure as failure:
            self.fail(str(failure))


class Comparison(NamedTuple):
    ours: Side
    others: list[Side]  # the peers, the other build, and patchfeed with no delay
    one_core: Side | None
    limit: float | None
    seconds: float

    def loaders(self) -> list[Side]:
        """patchfeed, and the peers that ran."""
        return [self.ours, *(side for side in self.others if side.request.loader != OURS and side.results)]


def fill_disk_cache(side: Side) -> None:
    request = side.request
    spec, dump = request.folder / "warm.json", request.folder / "dump"
    spec.write_text(json.dumps(WORKLOADS[request.workload].spec(request.folder, 0)))
    start = time.perf_counter()
    try:
        # The second makes the sampler's index and the statistics.
        for command in [["cache", "warm"], ["dump", "--batches", "1", "--out", str(dump)]]:
            words = [f"{request.build}/bin/patchfeed", *command, str(spec), "--cache-dir", str(request.cache)]
            variables = os.environ | variables_for(request.build, request.before)
            subprocess.run(words, check=True, capture_output=True, text=True, env=variables)
        side.filling = time.perf_counter() - start
    except subprocess.CalledProcessError as error:
        side.fail(error.stderr)
    shutil.rmtree(dump, ignore_errors=True)
    os.sync()


def best_setting(request: Request, plan: Plan, ours: Side) -> Side:
    """The best trial counts as the peer's first run."""
    trials = []
    for setting in PEERS[request.loader].settings[: plan.settings]:
        trials.append(Side(request._replace(setting=setting)))
        trials[-1].run(0)
    best = max(trials, key=lambda side: side.median("rate") or 0)
    # A bare socket has only bytes.
    if best.results and (theirs := best.results[0].tensors) and Counter(ours.results[0].tensors) - Counter(theirs):
        best.fail(f"its batches hold {theirs}, and patchfeed's {ours.results[0].tensors}")
    return best


def copy_limit(request: Request) -> float:
    workload = WORKLOADS[request.workload]
    words = [f"{request.tools}/copy_limit", str(request.seconds), str(workload.batch), str(volumes.SIDE)]
    for entry in workload.fields.values():
        words += [*map(str, entry["size"]), f"{request.folder}/{NPY[entry['source']].format(id='*')}"]
    return float(subprocess.check_output(words))


def compare(request: Request, plan: Plan) -> Comparison:
    """The sides take turns, so that a change in the machine's load meets them all."""
    start, workload = time.perf_counter(), WORKLOADS[request.workload]
    peers = [request._replace(loader=peer) for peer in workload.peers if plan.takes(peer)]
    ours = Side(request)
    before = [Side(request._replace(build=plan.before, before=True))] if plan.before else []
    undelayed = [Side(request._replace(delay_ms=0))] if workload.remote else []
    one_core = [Side(request._replace(one_core=True))] if request.workload in ON_ONE_CORE else []
    if not workload.cold:
        warm([request, *peers])
    for side in [ours, *before]:
        shutil.rmtree(side.request.cache, ignore_errors=True)
        if workload.disk_cache and not workload.fresh:
            fill_disk_cache(side)

    own = [ours, *before, *undelayed, *one_core]
    for side in own:
        side.run(0)
        if ours.failure:
            raise Failure(f"patchfeed failed on {request.workload}")
    best = [best_setting(peer, plan, ours) for peer in peers]
    for seed in range(1, plan.runs):
        for side in [*own, *best]:
            side.run(seed)
    limit = (
        statistics.median(copy_limit(request) for _ in range(plan.runs)) if request.workload in ONLY_COPIED else None
    )
    for side in [ours, *before]:
        shutil.rmtree(side.request.cache, ignore_errors=True)
    return Comparison(
        ours, [*best, *undelayed, *before], next(iter(one_core), None), limit, time.perf_counter() - start
    )
