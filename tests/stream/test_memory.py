"""The daemon's peak resident set, as the kernel reports it. Sparse files map and read like any others."""

import contextlib
import ctypes
import mmap
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import zarr
from programs import MIB, PATCHFEED, Daemon, bench, dump, run, sparse_npy, status_bytes, wait_until, write_spec

BUDGET = ["--memory", "256MiB"]


def job(folder, subjects, sampler=None, **rest):
    """164 MB for each subject."""
    folder.mkdir(exist_ok=True)
    for subject in range(subjects):
        sparse_npy(folder / f"{subject}.image.npy", (320, 320, 320), "f4")
        sparse_npy(folder / f"{subject}.label.npy", (320, 320, 320), "u1")
    spec = {
        "sources": {"image": {"path": "{id}.image.npy"}, "label": {"path": "{id}.label.npy", "kind": "label"}},
        "sampler": sampler or {"kind": "uniform", "samples": 100_000},
        "fields": {name: {"source": name, "size": [96, 96, 96]} for name in ["image", "label"]},
        "batch": 4,
    }
    return write_spec(folder, spec | rest)


@pytest.mark.parametrize("io", ["auto", "mmap"])
def test_5_gb_stream_within_the_budget_while_other_clients_stall(tmp_path, io):
    spec = job(tmp_path, 32)
    with Daemon(tmp_path, *BUDGET, "--io", io) as daemon, contextlib.ExitStack() as stack:
        for number, transport in enumerate(["shm", "grpc"], 1):
            flags = ["--address", daemon.address, "--transport", transport, "--prefetch", "1", "--seconds", "500"]
            stalled = stack.enter_context(subprocess.Popen([PATCHFEED, "bench", spec, *flags]))
            stack.callback(stalled.kill)
            wait_until(lambda number=number: daemon.log.read_text().count("opened a stream") == number)
            wait_until(lambda stalled=stalled: status_bytes(stalled.pid, "VmRSS") > 40 * MIB)
            stalled.send_signal(signal.SIGSTOP)
        assert bench(spec, "--address", daemon.address, "--seconds", 2)["samples_per_second"] > 0
        assert daemon.peak_rss() < 256 * MIB
        if io == "mmap":
            assert daemon.peak_rss() > 160 * MIB, "the mappings were not exercised"


def test_a_killed_clients_memory_comes_back(tmp_path):
    spec = job(tmp_path, 1, batch=12)
    with Daemon(tmp_path, *BUDGET) as daemon:
        flags = ["--address", daemon.address, "--prefetch", "1"]
        with subprocess.Popen([PATCHFEED, "bench", spec, "--seconds", "500", *flags]) as client:
            try:
                wait_until(lambda: "opened a stream" in daemon.log.read_text())
                assert "is free" in run("bench", spec, *flags, status=1).stderr
            finally:
                client.kill()
        wait_until(lambda: "closed a stream" in daemon.log.read_text())
        assert bench(spec, *flags, "--seconds", 0.1)["daemon_peak_rss"] < 256 * MIB


def test_ten_times_the_data_or_the_positions_leaves_the_peak_alone(tmp_path):
    def peak(name, subjects, sampler, io="pread"):
        spec = job(tmp_path / name, subjects, sampler)
        with Daemon(spec.parent, *BUDGET, "--io", io, "--threads", 2) as daemon:
            return bench(spec, "--address", daemon.address, "--seconds", 1)["daemon_peak_rss"]

    base = peak("base", 32, {"kind": "dense", "stride": [1, 1, 10]})
    assert peak("data", 320, {"kind": "dense", "stride": [10, 1, 10]}) == pytest.approx(base, rel=0.1)
    assert peak("positions", 32, {"kind": "dense"}) == pytest.approx(base, rel=0.1)
    # Whether the two workers map in passing depends on the kernel and on what it has cached.
    assert peak("passing", 4, {"kind": "dense"}, "auto") < 1.1 * base + 2 * 20 * MIB


def test_indexing_a_large_mask_stays_within_a_small_budget(tmp_path):
    mask = np.lib.format.open_memmap(tmp_path / "mask.npy", "w+", "u1", (600, 512, 512))
    mask[::2] = np.random.default_rng(0).integers(0, 2, (512, 512), "u1")
    mask.flush()
    spec = {
        "sources": {"m": {"path": "mask.npy"}},
        "sampler": {"kind": "dense", "mask": "m"},
        "fields": {"x": {"source": "m", "size": [1, 1, 1]}},
        "batch": 1000,
    }
    with Daemon(tmp_path, "--memory", "64MiB", "--threads", 2) as daemon:
        assert dump(write_spec(tmp_path, spec), "--address", daemon.address, "--batches", 20)["x"].all()
        assert daemon.peak_rss() < 64 * MIB


def test_any_step_of_a_sparse_tebibyte_costs_only_its_own_reads(tmp_path):
    sparse_npy(tmp_path / "huge.npy", (16384, 8192, 8192), "u1")
    with open(tmp_path / "huge.npy", "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\x07")
    spec = {"sources": {"a": {"path": "huge.npy"}}, "fields": {"x": {"source": "a", "size": [1, 25, 25]}}, "batch": 128}
    last_step = 2**40 // 128 - 1
    with Daemon(tmp_path, *BUDGET) as daemon:
        flags = ["--address", daemon.address, "--start", last_step]
        shuffled = dump(write_spec(tmp_path, spec | {"sampler": {"kind": "dense"}}), *flags)
        ordered = dump(write_spec(tmp_path, spec | {"sampler": {"kind": "dense", "shuffle": False}}), *flags)
        assert int(re.search(r"rchar: (\d+)", Path(f"/proc/{daemon.process.pid}/io").read_text())[1]) < 64 * MIB
        assert daemon.peak_rss() < 100 * MIB
    assert shuffled["index"][-1] == 2**40 - 1
    assert shuffled["center"][:, 0].max() > 8192
    assert ordered["center"][-1].tolist() == [16383, 8191, 8191]
    assert ordered["x"][-1, 0, 0, 12, 12] == 7


def test_page_cache_drop_leaves_little_of_the_file_cached(tmp_path):
    def cached_bytes():
        mapped = np.memmap(tmp_path / "v.npy", mode="r")
        pages = np.zeros(-(-len(mapped) // mmap.PAGESIZE), "u1")
        assert ctypes.CDLL(None).mincore(mapped.ctypes, ctypes.c_size_t(len(mapped)), pages.ctypes) == 0
        return np.count_nonzero(pages & 1) * mmap.PAGESIZE

    np.save(tmp_path / "v.npy", np.random.default_rng(0).integers(0, 255, (64, 512, 512), "u1"))
    with open(tmp_path / "v.npy") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes() > MIB:
        pytest.skip("this file system keeps its files in memory")
    # What was fetched for the steps after the last stays cached, so each step is small.
    fields = {"x": {"source": "a", "size": [1, 128, 256]}}
    job = {"sources": {"a": {"path": "v.npy"}}, "sampler": {"kind": "uniform", "samples": 600}, "fields": fields}
    spec = write_spec(tmp_path, job)
    with Daemon(tmp_path, "--page-cache", "drop") as daemon:
        dropped = dump(spec, "--address", daemon.address)
    assert cached_bytes() < 5 * MIB
    np.testing.assert_equal(dump(spec), dropped)
    assert cached_bytes() > 10 * MIB


def test_blosc_chunks_and_their_cutouts_stay_within_the_budget(tmp_path):
    """Blosc takes an aligned buffer for each chunk, which glibc does not reuse by itself."""
    values = np.random.default_rng(0).integers(0, 9, (64, 64, 64), "u2")
    compressor = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
    zarr.create_array(
        tmp_path / "a.zarr", shape=[640] * 3, dtype="u2", chunks=values.shape, zarr_format=2, compressors=compressor
    )[:64, :64, :64] = values
    for cell in list(np.ndindex(10, 10, 10))[1:]:
        os.link(tmp_path / "a.zarr/0.0.0", tmp_path / "a.zarr" / ".".join(map(str, cell)))
    spec = {
        "sources": {"x": {"path": "a.zarr"}},
        "sampler": {"kind": "uniform", "samples": 100_000},
        "fields": {"x": {"source": "x", "size": [64, 64, 64]}},
        "batch": 2,
    }
    result = bench(write_spec(tmp_path, spec), "--seconds", 2, "--memory", "128MiB", "--cache-size", 0)
    assert result["daemon_peak_rss"] <= 128 * MIB
