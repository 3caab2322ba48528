"""The Stitcher takes batches and predictions on a GPU from any library, against the double of the driver."""

import sys
from pathlib import Path

import numpy as np
from programs import BUILD, run


def test_each_kind_of_array_gives_the_volume_back(tmp_path):
    # Whole numbers below 256 are exact in bfloat16.
    volume = np.random.default_rng(0).integers(0, 256, (8, 10, 12)).astype(np.float32)
    np.save(tmp_path / "in.npy", volume)
    script, double = Path(__file__).with_name("on_double.py"), BUILD / "tests/double/libcuda.so.1"
    assert run(script, double, program=sys.executable, cwd=tmp_path).stdout == "a context on GPU 1\n"
    for name in ["batch", "bfloat16", "bfloat16_on_host", "strided"]:
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), volume, strict=True)
