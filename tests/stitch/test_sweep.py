"""Chunks are written as their windows come in, ranks split every axis, and a run that was killed goes on."""

import os
import signal
import sys

import numpy as np
import patchfeed
import pytest
import zarr
from places import write_itk
from programs import descriptors, run, sparse_npy, write_spec
from stitching import grid_spec, saved, stitch, values_of

VALUES = values_of("f4", (48, 24, 40)) + 1


def predict(x):
    """It differs from window to window, so a window that is left out of a blend shows."""
    return x + x.mean(tuple(range(1, x.ndim)), keepdims=True)


def chunk_files(out):
    return {path: path.stat().st_ino for path in out.glob("**/c/**/*") if path.is_file()}


def with_mask(spec, folder):
    mask = np.zeros(VALUES.shape, "u1")
    mask[::9, 2, 3] = mask[20:, 20, 35] = 1
    spec["sources"]["m"] = {"path": str(saved(folder, mask, "m.npy")), "kind": "label"}
    spec["sampler"]["mask"] = "m"
    return spec


@pytest.mark.parametrize("masked", [False, True])
def test_a_chunk_is_written_once_its_last_window_is_in(tmp_path, masked):
    spec = grid_spec(saved(tmp_path, VALUES), [8, 8, 8], [0, 0, 0], batch=1)
    with patchfeed.Loader(with_mask(spec, tmp_path) if masked else spec) as loader:
        stitcher = patchfeed.Stitcher(loader, tmp_path / "o.zarr", resume=True)
        for count, batch in enumerate(loader, 1):
            stitcher.add(batch, batch["x"])
            stitcher.flush()
            z, y, x = batch["center"][0] // 8
            assert (tmp_path / f"o.zarr/c/{z}/{y}/{x}").exists()
            assert zarr.open_array(tmp_path / "o.zarr").attrs["patchfeed_complete"] == (count == len(loader))


def test_the_temporary_file_holds_only_what_is_unfinished(tmp_path):
    sparse_npy(tmp_path / "v.npy", (1024, 64, 64), "u1")
    sizes = [0]
    with patchfeed.Loader(grid_spec(tmp_path / "v.npy", [32, 32, 32], [8, 0, 0], batch=4)) as loader:
        stitcher = patchfeed.Stitcher(loader, tmp_path / "o.zarr", memory="256KiB")
        for batch in loader:
            stitcher.add(batch, batch["x"])
            stitcher.flush()
            for number in os.listdir("/proc/self/fd"):
                link = f"/proc/self/fd/{number}"
                if os.path.exists(link) and os.readlink(link).startswith(f"{tmp_path}/#"):
                    sizes.append(os.stat(link).st_size)
    assert 0 < max(sizes) <= 4 * 1024 * 64 * 64 / 4
    assert not any(link.startswith(f"{tmp_path}/#") for link in descriptors(os.getpid()))


@pytest.mark.parametrize("seed", range(8))
def test_any_number_of_attempts_gives_the_bytes_of_one(tmp_path, seed):
    random = np.random.default_rng(seed)
    write_itk(tmp_path / "v.nii", VALUES, np.diag(random.choice([-1, 1], 3)))
    window = random.integers(8, 14, 3)
    spec = grid_spec(tmp_path / "v.nii", window.tolist(), random.integers(0, window * 0.6).tolist(), batch=7)
    spec |= [{}, {"orientation": "RAS", "transpose": [2, 0, 1]}, {"spacing": [3, 1.1, 0.7]}, {}][seed % 4]
    if seed % 4 == 3:
        spec = with_mask(spec, tmp_path) | {"augment": [{"flip": {"all": True, "axes": 1}}]}
    if seed == 4:
        spec["sampler"]["region"] = [[3, 41], [0, None], [11, 33]]
    stitch(spec, tmp_path / "one.npy", predict)
    out, files, starts = tmp_path / "o.zarr", {}, []
    with patchfeed.Loader(spec) as loader:
        for end in [*sorted(random.integers(1, len(loader), 4)), len(loader)]:
            loader.seek(0, 0)
            stitcher = patchfeed.Stitcher(loader, out, resume=True, memory="300KiB")
            steps = list(loader)
            starts.append(len(loader) - len(steps))
            for batch in steps[: max(0, end - starts[-1])]:
                stitcher.add(batch, predict(batch["x"]))
            stitcher.flush()
            assert files.items() <= chunk_files(out).items(), "a finished chunk was written again"
            files = chunk_files(out)
    assert stitcher.finish() == [str(out)]
    assert starts == sorted(starts)
    np.testing.assert_array_equal(patchfeed.open(out)[...], np.load(tmp_path / "one.npy"))


KILLED = """
import os, signal, sys, patchfeed
with patchfeed.Loader(sys.argv[1], rank=1, world=2) as loader, patchfeed.Stitcher(loader, sys.argv[2]) as stitcher:
    for step, batch in enumerate(loader):
        if step == 10:
            stitcher.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        stitcher.add(batch, batch["x"])
"""


def test_a_rank_that_was_killed_goes_on_in_another_launch(tmp_path, monkeypatch):
    spec = grid_spec(saved(tmp_path, VALUES), [8, 8, 8], [0, 0, 0], sampler={"shard": "block"})
    out = tmp_path / "o.zarr"
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "0")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    stitch(spec, out, rank=0, world=2)
    run("-c", KILLED, write_spec(tmp_path, spec), out, program=sys.executable, status=-signal.SIGKILL)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with pytest.raises(patchfeed.DataError, match="cannot be resumed"):
        stitch(spec, out, rank=1, world=2, resume=True, blend="hann")
    with pytest.raises(patchfeed.UsageError, match="another dtype"):
        stitch(spec, out, lambda x: x.astype("f8"), 1, 2, resume=True)
    for rank, steps in ((0, 1), (1, 5)):
        seen = []
        assert stitch(spec, out, lambda x, seen=seen: seen.append(1) or x, rank, 2, resume=True) == [str(out)]
        assert len(seen) == steps
    np.testing.assert_array_equal(patchfeed.open(out)[...], VALUES)
    assert {path.name for path in out.iterdir()} == {"c", "zarr.json"}


def test_finished_subjects_are_kept_in_any_format(tmp_path):
    for name in "abc":
        saved(tmp_path, VALUES[:8, :8, :16], f"{name}.npy")
    spec = grid_spec(tmp_path / "{id}.npy", [8, 8, 8], [0, 0, 0], batch=1)
    answers = iter([1, 1, 1])
    with pytest.raises(StopIteration):
        stitch(spec, tmp_path / "out" / "{id}.nii", lambda x: x * next(answers))
    answers = iter([-1] * 4)
    names = stitch(spec, tmp_path / "out" / "{id}.nii", lambda x: x * next(answers), resume=True)
    assert [np.sign(patchfeed.open(name)[...]).mean() for name in names] == [1, -1, -1]
    with pytest.raises(patchfeed.UsageError, match="only one"):
        stitch(spec, tmp_path / "out" / "{id}.nii", resume=True, overwrite=True)


@pytest.mark.parametrize(
    ("world", "keys"),
    [
        (6, {}),
        (5, {"transpose": [0, 2, 1], "sampler": {"region": [[1, 7], [3, 50], [5, 47]]}}),
        (3, {"orientation": "LAI", "spacing": [2, 1.1, 0.8]}),
    ],
)
def test_ranks_split_a_thin_volume_on_its_other_axes(tmp_path, world, keys):
    write_itk(tmp_path / "v.nii", values_of("f4", (7, 52, 60)), np.diag([-1, -1, 1]))
    spec = grid_spec(tmp_path / "v.nii", [9, 10, 12], [0, 2, 3], **keys)
    spec["sampler"]["shard"] = "block"
    rows = [0] * (world + 1)
    for rank, (out, ranks) in enumerate([("o.zarr", world)] * world + [("one.npy", 1)]):

        def count(x, rank=rank):
            rows[rank] += len(x)
            return predict(x)

        stitch(spec, tmp_path / out, count, rank % world, ranks)
    assert min(rows) > 0 and max(rows[:-1]) < 3 * rows[-1] / world
    np.testing.assert_array_equal(patchfeed.open(tmp_path / "o.zarr")[...], np.load(tmp_path / "one.npy"))
