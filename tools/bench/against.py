"""Runs the benchmark's workloads through `patchfeed bench` on this build and on another, in turns."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import volumes
from runs import BUILD
from tables import figure, print_table
from workloads import WORKLOADS, Workload


def rate(build: Path, workload: Workload, folder: Path, seed: int, seconds: float, variables: dict[str, str]) -> float:
    # A cold run ends before it comes back to a subject.
    samples = volumes.SUBJECTS if workload.cold else 10**9
    cache = folder / f"cache-{'ours' if build == BUILD else 'theirs'}"
    (volumes.evict if workload.cold else volumes.warm)(folder, workload.files)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as spec:
        json.dump(workload.spec(folder, seed, samples), spec)
        spec.flush()
        flags = [
            "--memory",
            "256MiB",
            "--cache-dir",
            str(cache),
            "--cache-size",
            "20GiB" if workload.disk_cache else "0",
        ]
        flags += ["--seconds", str(0.1 if workload.cold else seconds * workload.stretch)]
        flags += ["--transport", "grpc" if workload.over_tcp else "shm"]
        command = [str(build / "bin/patchfeed"), "bench", spec.name, "--json", *flags]
        if workload.disk_cache and seed == 0:
            subprocess.run(
                [command[0], "cache", "warm", spec.name, "--cache-dir", cache], check=True, capture_output=True
            )
            os.sync()
        return float(json.loads(subprocess.check_output(command, env=os.environ | variables))["samples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the other build folder")
    parser.add_argument("workloads", nargs="*", help=f"by default all of: {', '.join(WORKLOADS)}")
    parser.add_argument("--io", default="auto", help="the other daemon's --io")
    parser.add_argument("--data", type=Path, default=BUILD / "bench", help="where tools/bench/run made the volumes")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5)
    arguments = parser.parse_args()
    sides: list[tuple[Path, dict[str, str]]] = [(BUILD, {}), (arguments.build, {"PATCHFEED_IO": arguments.io})]
    rows = []
    for name in arguments.workloads or WORKLOADS:
        workload, folder = WORKLOADS[name], arguments.data.resolve()
        pairs = [
            [rate(build, workload, folder, seed, arguments.seconds, variables) for build, variables in sides]
            for seed in range(arguments.runs)
        ]
        ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratio = statistics.median(one / other for one, other in pairs)
        rows.append([workload.title, figure(ours), figure(theirs), f"{ratio:.2f}"])
    print_table(["workload"], ["samples/s", "the other's", "ratio"], rows)


if __name__ == "__main__":
    main()
