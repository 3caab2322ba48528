"""Workloads that are programs of their own. The last line that each prints is a JSON object of figures."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from builds import variables_for
from comparison import Plan

TIME_LIMIT = 1200


class Script(NamedTuple):
    title: str
    file: str
    arguments: tuple[str, ...]  # with {folder} for the data's, and {runs}
    data: tuple[str, ...] = ()  # keys of data.STEPS
    peer: str = ""  # which --no-peer leaves out
    against: bool = False  # whether the other build runs it too


class Figures(NamedTuple):
    ours: dict[str, float]
    before: dict[str, float]


SCRIPTS = {
    "stitching": Script(
        "stitching 14 x 128³ windows, ms each", "stitching.py", ("--runs", "{runs}"), peer="monai", against=True
    ),
    "pngs": Script("100,000 PNG pairs of 64²", "png_pairs.py", ("{folder}",), ("pngs",)),
}


def run_script(name: str, folder: Path, build: Path, plan: Plan) -> Figures:
    script = SCRIPTS[name]

    def figures(build: Path, before: bool) -> dict[str, float]:
        words = [sys.executable, str(Path(__file__).with_name(script.file))]
        words += [word.format(folder=folder, runs=plan.runs) for word in script.arguments]
        if script.peer and (before or not plan.takes(script.peer)):
            words.append("--no-peer")
        output = subprocess.check_output(words, env=os.environ | variables_for(build, before), timeout=TIME_LIMIT)
        return dict(json.loads(output.splitlines()[-1]))

    ours = figures(build, False)
    try:
        return Figures(ours, figures(plan.before, True) if plan.before and script.against else {})
    except subprocess.SubprocessError:
        return Figures(ours, {})
