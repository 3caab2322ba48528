"""What happens to a stream, and to the disk cache, when its files are touched."""

import os

import h5py
import nibabel
import numpy as np
import patchfeed
import pytest
import tifffile
import zarr
from production.wire import status
from programs import Daemon

VALUES = np.random.default_rng(0).integers(1, 200, (32, 48, 48), "i2")


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=VALUES, chunks=(8, 16, 16), compression="gzip")


WRITERS = {
    "a.h5": write_hdf5,
    "a.zarr": lambda path: zarr.create_array(path, data=VALUES, chunks=(8, 16, 16)),
    "shards.zarr": lambda path: zarr.create_array(path, data=VALUES, chunks=(8, 16, 16), shards=(16, 48, 48)),
    "a.tif": lambda path: tifffile.imwrite(path, VALUES, compression="zlib", photometric="minisblack"),
    "a.nii.gz": lambda path: nibabel.Nifti1Image(VALUES.T, np.eye(4)).to_filename(path),
    "a.npy": lambda path: np.save(path, VALUES),
}


def spec_of(path):
    fields = {"x": {"source": "a", "size": [8, 48, 48]}}
    return {"sources": {"a": {"path": path}}, "sampler": {"kind": "grid"}, "fields": fields}


def files_of(path):
    return [file for file in [path, *path.rglob("*")] if file.is_file()]


def epoch(loader):
    return np.concatenate([batch["x"][0, 0].copy() for batch in loader])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("cache_size", ["0", "1GiB"])
def test_chmod_and_hard_links_end_no_stream_and_void_no_cache(tmp_path, name, cache_size):
    path, cache = tmp_path / name, tmp_path / "cache"
    WRITERS[name](path)
    flags = ["--cache-dir", cache, "--cache-size", cache_size]
    with Daemon(tmp_path, *flags) as daemon, patchfeed.Loader(spec_of(path), address=daemon.address) as loader:
        for file in files_of(path):
            file.chmod(0o400)
        assert np.array_equal(epoch(loader), VALUES)
    entries = sorted(cache.glob("v*/[!.]*"))
    for number, file in enumerate(files_of(path)):
        os.link(file, tmp_path / f"backup{number}")
    with Daemon(tmp_path, *flags) as daemon, patchfeed.Loader(spec_of(path), address=daemon.address) as loader:
        assert np.array_equal(epoch(loader), VALUES)
        assert cache_size == "0" or status(daemon.address).totals.chunks_decoded == 0
    assert sorted(cache.glob("v*/[!.]*")) == entries


@pytest.mark.parametrize("options", [{}, {"compressors": None}, {"shards": (16, 48, 48)}])
@pytest.mark.parametrize("value", [0, 7], ids=["deleted", "rewritten"])
def test_a_zarr_chunk_that_was_seen_is_served_as_it_was_or_refused(tmp_path, options, value):
    array = zarr.create_array(tmp_path / "a.zarr", data=VALUES, chunks=(8, 16, 16), **options)
    with patchfeed.Loader(spec_of(tmp_path / "a.zarr"), cache_size=0) as loader:
        assert np.array_equal(epoch(loader), VALUES)
        array[...] = value
        for _ in range(4):  # beyond what was prefetched
            try:
                assert np.array_equal(epoch(loader), VALUES)
            except patchfeed.DataError as error:
                assert "a.zarr/c/" in str(error)
    with patchfeed.Loader(spec_of(tmp_path / "a.zarr")) as loader:
        assert (epoch(loader) == value).all()
