"""Batches on a GPU, against the double of the driver. It reports a read before the copy, early reuse, and leaks."""

import sys
from pathlib import Path

import numpy as np
import pytest
from programs import BUILD, dump, run

DOUBLE = BUILD / "tests/double/libcuda.so.1"


@pytest.mark.parametrize("mode", ["dlpack", "staged", "torch"])
def test_a_slow_consumer_stream_reads_the_right_bytes(job, mode):
    script, out = Path(__file__).with_name("on_double.py"), job.folder / "read.out.npy"
    expected = job.expected(dump(job.path, "--batches", 30))
    result = run(script, DOUBLE, mode, job.path, out, program=sys.executable)
    assert result.stdout == "a context on GPU 1\n"
    assert result.stderr.count("through a staging buffer") == (mode == "staged")
    np.testing.assert_array_equal(np.load(out), expected, strict=True)
