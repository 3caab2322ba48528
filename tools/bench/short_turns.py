"""Compares two builds to within a few percent, on a host whose speed changes from second to second.

    python tools/bench/short_turns.py --against COMMIT WORKLOAD...

Both keep a loader open, and take turns of a tenth of a second. It prints the median ratio of neighbouring turns.
"""

import argparse
import contextlib
import shutil
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path

import data
from builds import BUILD, build_of
from comparison import Side, fill_disk_cache
from measure import batches_of, import_loader, take
from runs import FORKS, warm
from workloads import WORKLOADS, Request

TURN_SECONDS = 0.1
WARM_UP_SECONDS = 1
# More than a loader has ready when its turn begins.
READY_BATCHES = 6
STEADY = [name for name, workload in WORKLOADS.items() if not (workload.cold or workload.fresh or workload.remote)]


def serve_turns(request: Request, turns: Connection) -> None:
    import_loader(request)
    with contextlib.closing(batches_of(WORKLOADS[request.workload], request, 10**9)) as batches:
        next(batches)
        take(batches, 1, WARM_UP_SECONDS)
        while turns.recv():
            take(batches, READY_BATCHES)
            timed = take(batches, 1, TURN_SECONDS)
            # The daemon goes on until its slots are full.
            time.sleep(READY_BATCHES * timed.seconds / timed.batches)
            turns.send(timed.batches / timed.seconds)


def ratios(ours: Request, before: Request, turns: int) -> list[float]:
    def rate(pipe: Connection) -> float:
        pipe.send(True)
        return float(pipe.recv())

    with contextlib.ExitStack() as stack:
        pipes = []
        for request in [ours, before]:
            stack.callback(shutil.rmtree, request.cache, ignore_errors=True)
            if WORKLOADS[request.workload].disk_cache:
                fill_disk_cache(Side(request))
            pipe, theirs = FORKS.Pipe()
            child = FORKS.Process(target=serve_turns, args=(request, theirs), daemon=True)
            child.start()
            theirs.close()
            stack.callback(child.join)
            stack.callback(pipe.send, False)
            rate(pipe)
            pipes.append(pipe)
        return [rate(pipes[0]) / rate(pipes[1]) for _ in range(turns)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=STEADY)
    parser.add_argument("--against", required=True, help="a commit or a build folder, which reads with --io pread")
    parser.add_argument("--turns", type=int, default=30)
    parser.add_argument("--data", type=Path, default=BUILD / "bench")
    flags = parser.parse_args()
    folder, other = flags.data.resolve(), build_of(flags.against)
    for name in flags.workloads:
        data.make(folder, set(WORKLOADS[name].data))
        ours = Request(name, folder, TURN_SECONDS, BUILD, BUILD / "bin")
        warm([ours])
        low, middle, high = statistics.quantiles(ratios(ours, ours._replace(build=other, before=True), flags.turns))
        print(f"{name}: {middle:.2f}; half of the turns lie from {low:.2f} to {high:.2f}", flush=True)


if __name__ == "__main__":
    main()
