"""What must hold for the build to work on every processor."""

import json
import re

import numpy as np
from programs import BUILD, run


def test_no_file_is_compiled_for_the_building_processor():
    # Such a file builds on one machine and not the next: Highway 1.0.3 refuses AVX-512 together with AVX-VNNI.
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    assert any(entry["file"].endswith("copy_ways.cc") for entry in entries)
    assert [entry["file"] for entry in entries if re.search(r"-m(arch|cpu|tune)=native", entry["command"])] == []


def test_the_benchmarks_copy_limit_runs_on_this_processor(tmp_path):
    np.save(tmp_path / "image.npy", np.ones((64, 64, 64), "f4"))
    result = run(0.3, 2, 64, 32, 32, 32, tmp_path / "*.npy", program=BUILD / "bin" / "copy_limit")
    assert float(result.stdout) > 0
