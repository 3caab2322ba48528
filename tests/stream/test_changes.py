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


def plain_hdf5(**options):
    def write(path, values):
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=values, **options)

    return write


# Other values take the same room in these, so that only the mtime shows a rewrite.
SAME_SIZE_WRITERS = {
    "a.npy": np.save,
    "a.nii": lambda path, values: nibabel.Nifti1Image(values.T, np.eye(4)).to_filename(path),
    "whole.h5": plain_hdf5(),
    "chunks.h5": plain_hdf5(chunks=(1, 48, 48)),
    "gzip.h5": plain_hdf5(chunks=(1, 48, 48), compression="gzip", compression_opts=0),
    "a.tif": lambda path, values: tifffile.imwrite(path, values, tile=(16, 16), photometric="minisblack"),
    "shard.zarr": lambda path, values: zarr.create_array(
        path, data=values, chunks=(1, 48, 48), shards=values.shape, compressors=None
    ),
}


@pytest.mark.parametrize("name", SAME_SIZE_WRITERS)
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_no_value_of_a_file_that_is_rewritten_in_place_reaches_a_batch(tmp_path, name, io):
    old, new = tmp_path / name, tmp_path / f"new-{name}"
    SAME_SIZE_WRITERS[name](old, VALUES)
    SAME_SIZE_WRITERS[name](new, VALUES + 1)
    spec = spec_of(old) | {"fields": {"x": {"source": "a", "size": [1, 48, 48]}}}
    with (
        Daemon(tmp_path, "--io", io, "--cache-size", "0") as daemon,
        patchfeed.Loader(spec, address=daemon.address, prefetch=1) as loader,
    ):
        batches = iter(loader)
        next(batches)
        for target in files_of(old):
            if target.name != "zarr.json":
                with target.open("r+b") as file:
                    file.write((new / target.relative_to(old)).read_bytes())
        with pytest.raises(patchfeed.DataError, match=f"{name}.*changed"):
            for plane, batch in enumerate(batches, 1):
                assert np.array_equal(batch["x"][0, 0, 0], VALUES[plane])
