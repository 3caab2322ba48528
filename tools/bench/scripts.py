"""Workloads that are programs of their own. The last line that each prints is a JSON object of figures."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from builds import variables_for
from comparison import Plan

TIME_LIMIT = 600


class Script(NamedTuple):
    title: str
    file: str
    data: tuple[str, ...] = ()  # keys of data.STEPS; with any, it is given the data's folder


class Figures(NamedTuple):
    ours: dict[str, float]
    before: dict[str, float]


SCRIPTS = {"pngs": Script("100,000 PNG pairs of 64²", "png_pairs.py", ("pngs",))}


def run_script(name: str, folder: Path, build: Path, plan: Plan) -> Figures:
    script = SCRIPTS[name]

    def figures(build: Path, before: bool) -> dict[str, float]:
        words = [sys.executable, str(Path(__file__).with_name(script.file)), *([str(folder)] if script.data else [])]
        output = subprocess.check_output(words, env=os.environ | variables_for(build, before), timeout=TIME_LIMIT)
        return dict(json.loads(output.splitlines()[-1]))

    ours = figures(build, False)
    try:
        return Figures(ours, figures(plan.before, True) if plan.before else {})
    except subprocess.SubprocessError:
        return Figures(ours, {})
