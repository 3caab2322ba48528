"""Measures patchfeed and its peers in turn on each workload, and prints Markdown tables. Progress goes to stderr."""

import argparse
import json
import sys
import traceback
from pathlib import Path

import data
from builds import BUILD, build_of
from comparison import Plan, compare
from report import Report
from scripts import SCRIPTS, run_script
from workloads import WORKLOADS, Request

NAMES = [*WORKLOADS, *SCRIPTS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"by default all of: {', '.join(NAMES)}")
    add("--against", metavar="COMMIT", help="also runs this commit, or an existing build folder, with --io pread")
    add("--runs", type=int, default=3, help="the median of this many is reported")
    add("--seconds", type=float, default=4, help="of each run")
    add("--settings", type=int, default=3, help="how many of a peer's settings are tried, the likeliest first")
    add("--without", nargs="+", default=[], metavar="PEER", help="peers to leave out, or `all`")
    add("--build", type=Path, default=BUILD, help="the build that is measured")
    add("--data", type=Path, default=BUILD / "bench", help="where the data is made and kept")
    add("--data-only", action="store_true", help="makes the data, and measures nothing")
    add("--json", type=Path, default=BUILD / "bench.json", help="gets every run's figures, after each workload")
    add("--plot", type=Path, help="a PNG of memory over an epoch, for the workloads cubes and fresh")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(NAMES):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    if min(arguments.runs, arguments.seconds, arguments.settings) <= 0:
        parser.error("--runs, --seconds and --settings must be above 0")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # Scripts print tables of their own, so they come after the rows of the others.
    names = sorted(arguments.workloads or NAMES, key=lambda name: name in SCRIPTS)
    folder, build = arguments.data.resolve(), arguments.build.resolve()
    before = build_of(arguments.against) if arguments.against else None
    data.make(folder, {step for name in names for step in (WORKLOADS.get(name) or SCRIPTS[name]).data})
    if arguments.data_only:
        return
    plan = Plan(arguments.runs, arguments.settings, arguments.without, before)
    report = Report(arguments.against)
    for name in names:
        try:
            if name in SCRIPTS:
                report.add_script(name, run_script(name, folder, build, plan))
            else:
                report.add(compare(Request(name, folder, arguments.seconds, build, build / "bin"), plan))
        except Exception:
            traceback.print_exc()
            report.failures.append(name)
        arguments.json.write_text(json.dumps({"arguments": sys.argv[1:], **report.figures()}, indent=1))
    report.finish()
    if arguments.plot:
        from memory_plot import plot_memory

        plot_memory([side.request for each in report.comparisons for side in each.loaders()], arguments.plot)
    if report.failures:
        sys.exit(f"Failed: {', '.join(report.failures)}")


if __name__ == "__main__":
    main()
