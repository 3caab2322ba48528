"""The disk cache as a user meets it, and compressed data through the daemon."""

import json
import os
import resource
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from formats.conformance import assert_reads, read_boxes, sample
from programs import MIB, PATCHFEED, Daemon, dump, run, wait_until, write_spec


def write_hdf5(path, data):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=data, chunks=tuple(min(n, 16) for n in data.shape), compression="gzip")


def write_zarr(path, data, **options):
    """Keeps the metadata of an array that exists, so that only chunk files change."""
    exists = (path / "zarr.json").exists()
    options = {"shape": data.shape, "dtype": data.dtype, "chunks": (8, 16, 16), **options}
    (zarr.open_array(path) if exists else zarr.create_array(path, **options))[...] = data


def write_slices(path, data):
    path.mkdir(exist_ok=True)
    for z, page in enumerate(data):
        tifffile.imwrite(path / f"{z}.tif", page, compression="zlib")


def write_npz(path, data):
    with path.open("wb") as file:
        np.savez_compressed(file, data)


WRITERS = {
    "hdf5": write_hdf5,
    "zarr": write_zarr,
    "shards": lambda path, data: write_zarr(path, data, shards=(16, 32, 32)),
    "slices": write_slices,
    "npz": write_npz,
}


def listing(cache):
    return json.loads(run("cache", "list", "--json", "--cache-dir", cache).stdout)


def copies(cache):
    """The entries that the quota bounds."""
    return [entry for entry in listing(cache)["entries"] if entry["kind"] in ("raw", "chunks")]


def patches(path, size, **keys):
    fields = {"x": {"source": "a", "size": size}}
    return {"sources": {"a": {"path": path}}, "fields": fields, "batch": 50, **keys}


@pytest.mark.parametrize("name", WRITERS)
def test_a_changed_source_is_never_served_stale(tmp_path, name):
    for edition in range(4):
        data = sample() + edition
        data[:8] *= edition % 2  # Zarr deletes and creates these chunks
        WRITERS[name](tmp_path / "a", data)
        for file in [tmp_path / "a", *tmp_path.glob("a/c/*/*/*"), *tmp_path.glob("a/*.tif")]:
            os.utime(file, (0, 0))
        assert_reads(tmp_path / "a", data, cache=tmp_path / "cache", cache_size="1GiB")
        assert listing(tmp_path / "cache")["bytes"] > data.nbytes // 3


def test_a_mask_index_follows_a_changed_zarr_chunk(tmp_path):
    spec = write_spec(tmp_path, patches("a", [1, 1, 1], sampler={"kind": "dense", "mask": "a"}))
    for center in [(1, 2, 3), (2, 3, 4)]:
        mask = np.zeros((13, 37, 29), "u1")
        mask[center] = 1
        write_zarr(tmp_path / "a", mask)
        assert dump(spec)["center"].tolist() == [list(center)]


def test_warm_list_and_clear(tmp_path):
    data = sample()
    (tmp_path / "data").mkdir()
    for name, writer in WRITERS.items():
        writer(tmp_path / "data" / name, data)
    np.save(tmp_path / "data/plain.npy", data)
    spec = write_spec(tmp_path, patches("data/{id}", [5, 9, 9], sampler={"kind": "uniform", "samples": 100}))
    cache = ["--cache-dir", tmp_path / "cache"]
    assert "cached: 5" in run("cache", "warm", spec, *cache).stdout
    warmed = listing(tmp_path / "cache")
    assert sorted(entry["kind"] for entry in warmed["entries"]) == ["chunks"] * 4 + ["raw"]
    assert all(entry["bytes"] >= data.nbytes for entry in warmed["entries"])

    np.testing.assert_array_equal(dump(spec, *cache)["x"], dump(spec, "--cache-size", 0)["x"])
    run("cache", "warm", tmp_path / "data/hdf5", f"{tmp_path}/data/npz:/arr_0", *cache)
    assert copies(tmp_path / "cache") == warmed["entries"]
    assert listing(tmp_path / "cache")["bytes"] > warmed["bytes"], "the catalog is listed too"
    assert "chunks" in run("cache", "list", *cache).stdout

    run("cache", "clear", *cache)
    assert list(tmp_path.glob("cache/*/[0-9a-f]*")) == []
    assert "raise --cache-size" in run("cache", "warm", spec, *cache, "--cache-size", "50KiB", status=1).stderr
    outgrown = run("dump", spec, "--out", tmp_path / "small", *cache, "--cache-size", "20KiB")
    assert "will be unpacked again and again" in outgrown.stderr
    run("dump", spec, "--out", tmp_path / "out", *cache, "--cache-size", "90KiB")
    assert sum(entry["bytes"] for entry in copies(tmp_path / "cache")) <= 90 * 1024


def test_a_kill_while_warming_leaves_nothing_wrong(tmp_path):
    data = sample((128, 256, 256))
    write_hdf5(tmp_path / "a.h5", data)
    for size in [MIB, 4 * MIB]:
        warming = subprocess.Popen([PATCHFEED, "cache", "warm", tmp_path / "a.h5", "--cache-dir", tmp_path / "cache"])
        wait_until(lambda size=size: sum(file.stat().st_size for file in tmp_path.glob("cache/v1/*")) > size)
        warming.kill()
        warming.wait()
    assert_reads(tmp_path / "a.h5", data, cache=tmp_path / "cache", cache_size="1GiB")


def test_a_cache_disk_that_fills_up_only_costs_time(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    write_hdf5(tmp_path / "a.h5", sample())
    write_npz(tmp_path / "a.npz", sample())
    full = {"cache": tmp_path / "cache", "cache_size": "1GiB", "preexec_fn": limit_file_size}
    assert_reads(tmp_path / "a.h5", sample(), **full)
    assert b"(27898 bytes) of disk space" in read_boxes([tmp_path / "a.npz"], [], **full).stderr


@pytest.mark.parametrize("name", ["hdf5", "zarr"])
def test_ten_thousand_subjects_stream_with_256_descriptors_in_the_budget(tmp_path, name):
    data = [sample((8, 16, 16), seed=seed) for seed in range(7)]
    (tmp_path / "data").mkdir()
    for number in range(10_000):
        path = tmp_path / f"data/{number:05}"
        if number < 7:
            {"hdf5": write_hdf5, "zarr": lambda p, d: write_zarr(p, d, chunk_key_encoding={"name": "v2"})}[name](
                path, data[number]
            )
        elif name == "hdf5":
            os.link(tmp_path / f"data/{number % 7:05}", path)
        else:
            shutil.copytree(tmp_path / f"data/{number % 7:05}", path, copy_function=os.link)
    spec = write_spec(tmp_path, patches("data/{id}", [2, 2, 2], sampler={"kind": "uniform", "samples": 20_000}))
    few_descriptors = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))}
    with Daemon(tmp_path, "--memory", "128MiB", "--cache-dir", tmp_path / "cache", **few_descriptors) as daemon:
        stream = dump(spec, "--address", daemon.address)
        assert daemon.peak_rss() < 128 * MIB
    assert len(set(stream["subject"])) == 10_000
    centers = np.stack(data)[(stream["subject"] % 7, *stream["center"].T)]
    np.testing.assert_array_equal(stream["x"][:, 0, 1, 1, 1], centers)
