"""One Zarr that several ranks write under `shard: block`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import patchfeed
import pytest
import zarr
from programs import run
from stitching import grid_spec, saved, stitch, values_of

VALUES = values_of("f4", (90, 21, 70))


@pytest.fixture
def spec(tmp_path):
    return grid_spec(saved(tmp_path, VALUES), sampler={"shard": "block"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "o.zarr"


def assert_incomplete(out):
    with pytest.raises(patchfeed.DataError, match="not complete"):
        patchfeed.open(out)


def assert_holds(out, values):
    np.testing.assert_array_equal(patchfeed.open(out)[...], values)
    np.testing.assert_array_equal(zarr.open_array(out)[...], values)
    assert zarr.open_array(out).attrs["patchfeed_complete"] is True
    assert {path.name for path in out.iterdir()} <= {"c", "zarr.json"}


def test_it_is_complete_once_every_rank_has_finished(tmp_path, spec, out):
    def predict(x):
        return np.concatenate([x.cumsum(2), x * 0 + x.mean((2, 3, 4), keepdims=True)], 1)

    spec["augment"] = [{"flip": {"all": True, "axes": 0}}]
    stitch(spec, tmp_path / "one.npy", predict)
    for rank in [2, 0]:
        stitch(spec, out, predict, rank, 3)
        assert_incomplete(out)
        assert zarr.open_array(out).attrs["patchfeed_complete"] is False
    assert "not complete" in run("convert", out, tmp_path / "copy.npy", status=1).stderr
    stitch(spec, out, predict, 1, 3)
    assert_holds(out, np.load(tmp_path / "one.npy"))
    with pytest.raises(patchfeed.DataError, match="overwrite"):
        stitch(spec, out, predict, 0, 3)
    assert_holds(out, np.load(tmp_path / "one.npy"))


def test_it_needs_a_zarr_and_slabs(tmp_path, spec):
    with pytest.raises(patchfeed.UsageError, match=r"\.zarr"):
        stitch(spec, tmp_path / "o.h5", rank=0, world=3)
    with pytest.raises(patchfeed.UsageError, match="sampler.shard"):
        stitch(grid_spec(tmp_path / "v.npy"), tmp_path / "o.h5", rank=0, world=3)


def test_ranks_that_run_at_once(spec, out):
    with ThreadPoolExecutor(4) as pool:
        for overwrite in [False, True]:
            runs = [pool.submit(stitch, spec, out, rank=r, world=4, overwrite=overwrite) for r in range(4)]
            assert [one.result() for one in runs] == [[str(out)]] * 4
            assert_holds(out, VALUES)


def test_a_second_run_leaves_nothing_of_the_first(spec, out):
    for rank in [0, 1]:
        stitch(spec, out, rank=rank, world=2, overwrite=True)
    stitch(spec, out, lambda x: np.zeros_like(x, "u1"), 1, 2, overwrite=True)
    assert_incomplete(out)
    stitch(spec, out, lambda x: np.zeros_like(x, "u1"), 0, 2, overwrite=True)
    assert_holds(out, 0 * VALUES)


def test_a_rank_that_failed_is_not_completed_by_the_next_run(spec, out):
    stitch(spec, out, rank=0, world=2, overwrite=True)
    with pytest.raises(ZeroDivisionError):
        stitch(spec, out, lambda x: 1 / 0, 1, 2, overwrite=True)
    with pytest.raises(patchfeed.DataError, match="another run"):
        stitch(spec, out, np.negative, 1, 2)
    stitch(spec, out, np.negative, 1, 2, overwrite=True)
    assert_incomplete(out)
    stitch(spec, out, np.negative, 0, 2, overwrite=True)
    assert_holds(out, -VALUES)


@pytest.mark.parametrize("told_by", ["run", "MASTER_PORT", "SLURM_STEP_ID", "blend"])
def test_a_rank_that_never_started_is_not_either(spec, out, monkeypatch, told_by):
    def launch(rank, predict, name):
        options = {"run": {"run": name}, "blend": {"blend": {"1": "hann", "2": "crop"}[name]}}.get(told_by, {})
        if not options:
            monkeypatch.setenv("WORLD_SIZE" if told_by == "MASTER_PORT" else "SLURM_STEP_NUM_TASKS", "2")
            monkeypatch.setenv(told_by, name)
        stitch(spec, out, predict, rank, 2, overwrite=True, **options)

    launch(0, np.positive, "1")
    launch(1, np.negative, "2")
    assert_incomplete(out)
    launch(0, np.negative, "2")
    assert_holds(out, -VALUES)


def test_a_straggler_cannot_write_into_the_next_run(spec, out):
    with patchfeed.Loader(spec, rank=0, world=2) as loader:
        straggler = patchfeed.Stitcher(loader, out)
        batches = list(loader)
    assert_incomplete(out)
    for rank in [0, 1]:
        stitch(spec, out, np.negative, rank, 2, overwrite=True)
    with pytest.raises(patchfeed.DataError, match="never mixed"):
        straggler.add(batches[0], batches[0]["x"])
        straggler.flush()
    assert_holds(out, -VALUES)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_rank_with_an_empty_mask_counts_as_finished(tmp_path, spec, out, order):
    mask = np.zeros(VALUES.shape, "u1")
    mask[0] = 1
    spec["sources"]["m"] = {"path": str(saved(tmp_path, mask, "m.npy")), "kind": "label"}
    spec["sampler"]["mask"] = "m"
    for rank in order:
        stitch(spec, out, rank=rank, world=2)
    assert_holds(out, np.concatenate([VALUES[:16], 0 * VALUES[16:]]))
