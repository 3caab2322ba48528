"""Zarr that the Stitcher and `convert` write to a bucket."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import patchfeed
import pytest
from buckets import bucket, s3_server  # noqa: F401
from places import ome_nodes, place_of, voted, write_ome
from programs import run
from stitching import grid_spec, saved, stitch, values_of

# ruff: noqa: F811

VALUES = values_of("i2", (32, 16, 20)) + 1


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def spec_for(folder, **keys):
    return grid_spec(saved(folder, VALUES), [8, 16, 20], [0, 0, 0], batch=1, **keys)


def test_convert_writes_what_it_writes_to_a_disk(tmp_path, bucket):
    source = write_ome(tmp_path / "v.zarr", VALUES)
    out = f"{bucket.url}/a b/o.zarr"
    run("convert", saved(tmp_path, VALUES[:9]), out, "--chunks", "4x8x8")
    assert "--force" in run("convert", source, out, status=1).stderr
    run("convert", source, out, "--force")
    run("convert", source, tmp_path / "o.zarr")
    assert contents(bucket.download("a b/o.zarr", tmp_path / "got.zarr")) == contents(tmp_path / "o.zarr")
    np.testing.assert_equal(place_of(tmp_path / "got.zarr", 3, False), place_of(source, 3, False))


def test_other_data_in_a_bucket_is_spared(tmp_path, bucket):
    image = bucket.upload(write_ome(tmp_path / "v.zarr", VALUES, version="0.4", levels=2), "v.zarr")
    keys = bucket.keys()
    assert "not replaced" in run("convert", tmp_path / "v.zarr", image, "--force", status=1).stderr
    assert "only be a .zarr" in run("convert", tmp_path / "v.zarr", f"{bucket.url}/o.nii", status=2).stderr
    assert "would change the input" in run("convert", image, f"{image}/o.zarr", status=2).stderr
    spec = grid_spec(image, [16, 16, 20], [0, 0, 0])
    with pytest.raises(patchfeed.UsageError, match="source data"):
        stitch(spec, image, overwrite=True)
    assert bucket.keys() == keys
    stitch(spec, f"{image}/labels/cells")
    *_, label = ome_nodes(bucket.download("v.zarr", tmp_path / "got.zarr"))
    assert "image-label" in label.zarr.root_attrs
    np.testing.assert_array_equal(label.data[0], VALUES)
    np.testing.assert_array_equal(label.data[1], voted(VALUES))


def test_ranks_at_once_replace_all_of_an_old_array(tmp_path, bucket):
    spec = spec_for(tmp_path, sampler={"shard": "block"})
    out = f"{bucket.url}/o.zarr"
    with ThreadPoolExecutor(3) as pool:
        for predict, overwrite in [(np.positive, False), (np.zeros_like, True)]:
            for one in [pool.submit(stitch, spec, out, predict, rank, 3, overwrite=overwrite) for rank in range(3)]:
                assert one.result() == [out]
            np.testing.assert_array_equal(patchfeed.open(out)[...], predict(VALUES))
    assert bucket.keys() == ["o.zarr/zarr.json"]


def test_runs_are_not_mixed_and_one_that_failed_goes_on(tmp_path, bucket):
    spec = spec_for(tmp_path, sampler={"shard": "block"})
    out = f"{bucket.url}/o.zarr"
    stitch(spec, out, np.negative, 0, 2)
    with patchfeed.Loader(spec, rank=1, world=2) as loader:
        straggler = patchfeed.Stitcher(loader, out)
        first, _ = loader
    with pytest.raises(patchfeed.DataError, match="another run"):
        stitch(spec, out, rank=1, world=2)
    signs = iter([1])
    with pytest.raises(StopIteration):
        stitch(spec, out, lambda x: x * next(signs), 1, 2, overwrite=True)
    with pytest.raises(patchfeed.DataError, match="never mixed"):
        straggler.add(first, -first["x"])
        straggler.flush()
    signs = iter([1])
    stitch(spec, out, lambda x: x * next(signs), 1, 2, resume=True)
    with pytest.raises(patchfeed.DataError, match="not complete"):
        patchfeed.open(out)
    stitch(spec, out, rank=0, world=2, resume=True)
    np.testing.assert_array_equal(patchfeed.open(out)[...], VALUES)
    assert not bucket.keys("o.zarr/patchfeed-run")
