"""Starts measure.py, with the page cache in the state that the workload calls for."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import volumes
from workloads import PEERS, WORKLOADS

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
PROGRAMS = BUILD / "bin"
OURS = "patchfeed"


class Request(NamedTuple):
    workload: str
    folder: str
    seconds: float
    loader: str = OURS  # or a key of PEERS
    setting: int = 0
    seed: int = 0
    epoch: int = 0  # if set, follows memory over this many samples instead


class Result(NamedTuple):
    rate: float  # samples a second
    first_batch: float  # seconds from making the loader
    trainer_cpu: float  # seconds a batch, on all threads of the trainer's process
    pss: list[int]  # of the whole process tree, at points of the run


def run(request: Request, one_core: bool = False) -> Result:
    workload, folder = WORKLOADS[request.workload], Path(request.folder)
    if workload.cold:
        volumes.evict(folder, workload.files)
    elif request.loader == OURS:
        volumes.warm(folder, "cache" if workload.disk_cache else workload.files)
    else:
        volumes.warm(folder, PEERS[request.loader].files or workload.files)
    pinning = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))] if one_core else []
    child = subprocess.run(
        [*pinning, sys.executable, str(HERE / "measure.py"), json.dumps(request)], capture_output=True, text=True
    )
    if child.returncode != 0:
        sys.exit(f"{child.stderr}\n{request.loader} failed on {request.workload}")
    result = Result(*json.loads(child.stdout))
    if not request.epoch:
        setting = ", one core" if one_core else "" if request.loader == OURS else f" {request.setting}"
        print(f"{request.workload}: {request.loader}{setting}: {result.rate:,.1f} samples/s", file=sys.stderr)
    return result
