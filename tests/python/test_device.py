"""Batches on a GPU, against the CUDA double. It reports a read before the copy, early reuse, and leaks."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import BUILD, dump, run


@pytest.mark.parametrize("mode", ["dlpack", "torch"])
def test_a_slow_consumer_stream_reads_the_right_bytes(job, mode):
    environment = os.environ | {"LD_PRELOAD": str(BUILD / "tests/libpatchfeed_on_double.so")}
    script, out = Path(__file__).with_name("on_double.py"), job.folder / "read.out.npy"
    expected = job.expected(dump(job.path, "--batches", 30))
    assert run(script, mode, job.path, out, program=sys.executable, env=environment).stdout == ""
    np.testing.assert_array_equal(np.load(out), expected, strict=True)
