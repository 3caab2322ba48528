"""`add` copies, and other threads do the rest."""

import os
import sys
import threading

import numpy as np
import patchfeed
import pytest
from buckets import Server, bucket, proxy_to, s3_server  # noqa: F401
from programs import run, wait_until, write_spec
from stitching import grid_spec, saved, stitch, values_of

# ruff: noqa: F811

VALUES = values_of("i2", (48, 16, 20)) + 1


def slabs(path):
    return grid_spec(path, [8, 16, 20], [0, 0, 0], batch=1)


def running_mean(shape, window, starts, predictions):
    """The documented blend, in NumPy's float32."""
    weights = [np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / (n / 8)) ** 2) for n in window]
    weight = np.maximum(weights[0][:, None, None] * (weights[1][:, None] * weights[2]), 1e-3).astype("f4")
    means, sums = np.zeros((len(predictions[0]), *shape), "f4"), np.zeros(shape, "f4")
    for start, values in zip(starts, predictions, strict=True):
        part = (..., *(slice(first, first + n) for first, n in zip(start, window, strict=True)))
        sums[part] += weight
        share = weight / sums[part]
        means[part] = np.where(share == 1, values, means[part] + (values - means[part]) * share)
    return means


@pytest.mark.parametrize(("dtype", "memory"), [("f4", "256MiB"), ("f2", "1MiB")])
def test_threads_and_spilling_change_no_bit(tmp_path, dtype, memory):
    """The windows are large enough to be shared, and their rows end in every width of vector."""
    shape, window = (70, 75, 101), [48, 52, 71]
    random = np.random.default_rng(0)
    starts, predictions = [], []
    with patchfeed.Loader(grid_spec(saved(tmp_path, np.zeros(shape, "u1")), window, [20, 9, 30])) as loader:
        blended = patchfeed.Stitcher(loader, tmp_path / "o.zarr", dtype="float32", memory=memory)
        classes = patchfeed.Stitcher(loader, tmp_path / "o.npy", reduce="argmax", memory=memory)
        for batch in loader:
            prediction = random.standard_normal((len(batch["center"]), 14, *window), "f4").astype(dtype)
            starts += list(batch["center"] - np.array(window) // 2)
            predictions += list(prediction.astype("f4"))
            blended.add(batch, prediction)
            classes.add(batch, prediction)
            # The caller's array is its own again.
            prediction[...] = np.nan
    expected = running_mean(shape, window, starts, predictions)
    np.testing.assert_array_equal(patchfeed.open(tmp_path / "o.zarr")[...], expected, strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), expected.argmax(0))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_nan_is_found_anywhere_and_infinity_is_none(tmp_path, dtype):
    with patchfeed.Loader(grid_spec(saved(tmp_path, np.zeros(77, "u1")), [77], [0])) as loader:
        stitcher = patchfeed.Stitcher(loader, tmp_path / "o.npy")
        (batch,) = loader
    values = np.resize(np.array([np.inf, -np.inf, np.finfo(dtype).max], dtype), (1, 1, 77))
    for position in range(77):
        spoilt = values.copy()
        # The NaN that is nearest to an infinity.
        spoilt[0, 0, position] = np.inf * (-1) ** position
        spoilt.view(f"u{dtype[1]}")[0, 0, position] += 1
        with pytest.raises(patchfeed.DataError, match="holds NaN"):
            stitcher.add(batch, spoilt)
    stitcher.add(batch, values)
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), values[0, 0])


def test_add_runs_ahead_of_uploads_but_not_far(tmp_path, bucket, monkeypatch):
    with Server(proxy_to(bucket.server.url)) as proxy, patchfeed.Loader(slabs(saved(tmp_path, VALUES))) as loader:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        may_upload, added = threading.Event(), []
        proxy.fault = lambda exchange: None if exchange.method != "PUT" or may_upload.wait(60) else 500
        stitcher = patchfeed.Stitcher(loader, f"{bucket.url}/o.zarr", memory="32KiB")

        def add_all():
            for batch in loader:
                stitcher.add(batch, batch["x"].astype("i2"))
                added.append(batch["index"][0])

        trainer = threading.Thread(target=add_all)
        trainer.start()
        wait_until(lambda: len(added) == 2 and any(exchange.method == "PUT" for exchange in proxy.log))
        trainer.join(0.2)
        held_at = len(added)
        may_upload.set()
        trainer.join()
        assert held_at == 2
        np.testing.assert_array_equal(patchfeed.open(stitcher.finish()[0])[...], VALUES)


def test_a_failure_reaches_the_caller_and_spares_other_subjects(tmp_path):
    for name, values in {"a": VALUES, "b": VALUES + 300, "c": VALUES}.items():
        saved(tmp_path, values, f"{name}.npy")
    failures = []
    with patchfeed.Loader(slabs(tmp_path / "{id}.npy")) as loader:
        stitcher = patchfeed.Stitcher(loader, tmp_path / "out" / "{id}.npy", dtype="uint8")
        for batch in loader:
            try:
                stitcher.add(batch, batch["x"])
            except patchfeed.DataError as error:
                failures.append(str(error))
    assert failures and all("subject b: has a label" in text for text in failures)
    with pytest.raises(patchfeed.DataError, match="subject b: has a label"):
        stitcher.finish()
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.npy", "c.npy"]


def test_a_window_that_was_lost_is_never_passed_over(tmp_path):
    with patchfeed.Loader(slabs(saved(tmp_path, VALUES))) as loader:
        stitcher = patchfeed.Stitcher(loader, tmp_path / "o.npy")
        first, *rest = loader
    (tmp_path / "o.npy").mkdir()
    with pytest.raises(patchfeed.DataError, match="exists"):
        stitcher.add(first, first["x"])
        stitcher.flush()
    (tmp_path / "o.npy").rmdir()
    with pytest.raises(patchfeed.DataError, match="exists"):
        stitcher.add(rest[0], rest[0]["x"])
        stitcher.flush()
    with pytest.raises(patchfeed.DataError, match="exists"):
        stitcher.finish()
    assert not (tmp_path / "o.npy").exists()


def test_subjects_that_are_whole_are_written_whatever_ends_the_loop(tmp_path):
    for name in "abc":
        saved(tmp_path, VALUES, f"{name}.npy")
    spec = slabs(tmp_path / "{id}.npy")
    with patchfeed.Loader(spec) as loader:
        batches = list(loader)
        with pytest.raises(KeyError), patchfeed.Stitcher(loader, tmp_path / "raised" / "{id}.nii.gz") as stitcher:
            for batch in batches[:7]:
                stitcher.add(batch, batch["x"])
            raise KeyError
        stitcher = patchfeed.Stitcher(loader, tmp_path / "flushed" / "{id}.nii.gz")
        for batch in batches[:7]:
            stitcher.add(batch, batch["x"])
        stitcher.flush()
    script = """
import itertools, sys, patchfeed
loader = patchfeed.Loader(sys.argv[1])
stitcher = patchfeed.Stitcher(loader, sys.argv[2])
for batch in itertools.islice(loader, 7):
    stitcher.add(batch, batch["x"])
"""
    python(script, write_spec(tmp_path, spec), tmp_path / "exited" / "{id}.nii.gz")
    for folder in ("raised", "flushed", "exited"):
        (path,) = (tmp_path / folder).iterdir()
        np.testing.assert_array_equal(patchfeed.open(path)[...], VALUES)


def python(script, *words):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return run("-c", script, *words, program=sys.executable, env=environment).stdout


@pytest.mark.parametrize("name", ["o.zarr", "o.h5"])
def test_a_forked_child_is_refused_and_harms_nothing(tmp_path, name):
    script = """
import os, sys, patchfeed
with patchfeed.Loader(sys.argv[1]) as loader:
    batches = [{name: values.copy() for name, values in batch.items()} for batch in loader]
    stitcher = patchfeed.Stitcher(loader, sys.argv[2], memory="64KiB")
with stitcher:
    for batch in batches:
        stitcher.add(batch, batch["x"])
        if (child := os.fork()) == 0:
            try:
                stitcher.add(batch, batch["x"])
            except patchfeed.UsageError as error:
                print(error, patchfeed.open(sys.argv[3])[0, 0, 0])
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
"""
    values = values_of("i2", (256, 64, 70)) + 1
    spec = grid_spec(saved(tmp_path, values), [64, 64, 70], [0, 0, 0], batch=1)
    stitch(spec, tmp_path / "other.h5")
    said = python(script, write_spec(tmp_path, spec), tmp_path / name, tmp_path / "other.h5")
    assert said.count(f"after a fork; make a new one in the child {values[0, 0, 0]}\n") == 4
    np.testing.assert_array_equal(patchfeed.open(tmp_path / name)[...], values)
