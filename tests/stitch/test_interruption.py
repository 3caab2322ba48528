"""A `convert` or stitch that is ended while it writes leaves the old output, and nothing else."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import patchfeed
import pytest
from programs import PATCHFEED, descriptors, run, sparse_npy, wait_until, write_spec
from stitching import grid_spec, saved

STITCH = """
import sys, patchfeed
with patchfeed.Loader(sys.argv[1]) as loader, patchfeed.Stitcher(loader, sys.argv[2], overwrite=True) as stitcher:
    for batch in loader:
        stitcher.add(batch, batch["x"])
"""


@pytest.fixture
def start_writing(tmp_path):
    """Starts to replace a small output by one that takes many seconds, and returns once that is under way."""
    processes = []

    def start(how, name):
        out = tmp_path / "out" / name
        out.parent.mkdir()
        run("convert", saved(tmp_path, np.ones((3, 4), "u1"), "old.npy"), out)
        sparse_npy(tmp_path / "v.npy", (4096, 1024, 1024), "u1")
        words = [PATCHFEED, "convert", tmp_path / "v.npy", out, "--force"]
        if how == "stitch":
            spec = grid_spec("v.npy", [64] * 3, [0] * 3)
            words = [sys.executable, "-c", STITCH, write_spec(tmp_path, spec), out]
        process = subprocess.Popen(
            words,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)

        def has_unnamed_file():
            return any(link.startswith(f"{out.parent}/#") for link in descriptors(process.pid))

        wait_until(lambda: any(out.parent.glob(".*.partial")) or has_unnamed_file())
        return process, out

    yield start
    for process in processes:
        process.kill()
        process.wait()


def assert_untouched(out):
    assert list(out.parent.iterdir()) == [out]
    np.testing.assert_array_equal(patchfeed.open(out)[...], np.ones((3, 4)))


@pytest.mark.parametrize(
    ("how", "name", "number"),
    [
        *[("convert", name, signal.SIGKILL) for name in ["o.npy", "o.h5", "o.nii.gz", "o.tif", "o.zarr"]],
        *[("convert", "o.zarr", number) for number in [signal.SIGINT, signal.SIGTERM]],
        *[("stitch", "o.zarr", number) for number in [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]],
        ("stitch", "o.h5", signal.SIGTERM),
    ],
)
def test_a_signal_leaves_no_litter(start_writing, how, name, number):
    process, out = start_writing(how, name)
    os.killpg(process.pid, number)
    # The child that cleans up has the same stderr, so this waits for it too.
    process.communicate()
    assert process.returncode == -number
    assert_untouched(out)


def test_the_next_writer_clears_what_a_crash_of_the_machine_left(tmp_path, start_writing):
    process, out = start_writing("convert", "o.zarr")
    process.send_signal(signal.SIGSTOP)
    (staged,) = out.parent.glob(".*.partial")
    run("convert", tmp_path / "old.npy", out, "--force")
    assert staged.exists(), "a living writer's folder must be spared"
    (cleaner,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(cleaner), signal.SIGKILL)
    process.kill()
    process.communicate()
    assert staged.exists()
    run("convert", tmp_path / "old.npy", out, "--force")
    assert_untouched(out)


@pytest.mark.parametrize("name", ["o.zarr", "o.h5"])
def test_an_exception_leaves_no_litter(tmp_path, name):
    out = tmp_path / "out" / name
    spec = grid_spec(saved(tmp_path, np.ones((128, 64, 64), "u1")), [64] * 3, [0] * 3, batch=1)
    with patchfeed.Loader(spec) as loader, pytest.raises(KeyError), patchfeed.Stitcher(loader, out) as stitcher:
        for batch in loader:
            stitcher.add(batch, batch["x"])
            raise KeyError
    assert not list(out.parent.iterdir())
    assert not any(link.startswith(str(out.parent)) for link in descriptors(os.getpid()))
