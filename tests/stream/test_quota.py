"""What --cache-size bounds, measured on the disk."""

import contextlib
import json
import os
import threading
from pathlib import Path

import nibabel
import numpy as np
import pytest
import zarr
from programs import MIB, Daemon, dump, run, wait_until, write_spec

SUBJECTS = 48
SHAPE = (32, 128, 128)  # a mebibyte of int16


def volume(subject):
    return (np.arange(np.prod(SHAPE)).reshape(SHAPE) % 251 + 256 * subject).astype("i2")


def write_scans(folder, subjects):
    folder.mkdir(exist_ok=True)
    for subject in range(subjects):
        nibabel.save(nibabel.Nifti1Image(volume(subject).T, np.eye(4)), folder / f"{subject:02}.nii.gz")


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    write_scans(folder, SUBJECTS)
    return folder


def job(folder, scans, pattern="{id}.nii.gz", samples=300, **field):
    fields = {"x": {"source": "a", "size": [3, 3, 3], **field}}
    sampler = {"kind": "uniform", "samples": samples}
    sources = {"a": {"path": f"{scans}/{pattern}"}}
    return write_spec(folder, {"sources": sources, "sampler": sampler, "fields": fields, "batch": 2})


def copies(cache):
    return [*cache.glob("v1/*.raw"), *cache.glob("v1/*.chunks")]


def sizes_on_disk(daemon, cache):
    """In the cache's folder, and in the files with no name that the daemon has open there."""
    sizes = {}
    for path in [*copies(cache), *Path(f"/proc/{daemon.process.pid}/fd").iterdir()]:
        with contextlib.suppress(FileNotFoundError):
            if not path.is_symlink() or os.readlink(path).startswith(str(cache)):
                status = path.stat()
                sizes[status.st_ino] = status.st_blocks * 512
    return sizes


def bytes_on_disk(daemon, cache):
    """A look takes time, and may see a copy and its successor. What two looks both see was there at once."""
    first, second = sizes_on_disk(daemon, cache), sizes_on_disk(daemon, cache)
    return sum(min(size, second.get(inode, 0)) for inode, size in first.items())


@contextlib.contextmanager
def watching(daemon, cache):
    """Gives a list that fills with readings of bytes_on_disk."""
    readings, done = [], threading.Event()

    def watch():
        while not done.wait(0.001):
            readings.append(bytes_on_disk(daemon, cache))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


# Two batches of two subjects are in use at a time. A file system may give a copy's successor the same inode.
@pytest.mark.parametrize(("quota", "most"), [(0, 8), (1, 8), (16, 19)])
def test_data_larger_than_the_quota_streams_within_it(tmp_path, scans, quota, most):
    cache = tmp_path / "cache"
    with Daemon(scans, "--cache-dir", cache, "--cache-size", quota * MIB, "--threads", 2) as daemon:
        with watching(daemon, cache) as readings:
            stream = dump(job(tmp_path, scans), "--address", daemon.address, "--prefetch", 2)
        assert MIB <= max(readings) <= most * MIB
        wait_until(lambda: bytes_on_disk(daemon, cache) <= (quota + 0.5) * MIB)
    expected = [
        volume(subject)[tuple(center)] for subject, center in zip(stream["subject"], stream["center"], strict=True)
    ]
    np.testing.assert_array_equal(stream["x"][:, 0, 1, 1, 1], expected)


def test_statistics_pass_over_the_data_within_the_quota(tmp_path, scans):
    spec = job(tmp_path, scans, samples=20, normalize="zscore")
    cache = tmp_path / "cache"
    with Daemon(scans, "--cache-dir", cache, "--cache-size", 0, "--threads", 2) as daemon:
        with watching(daemon, cache) as readings:
            stream = dump(spec, "--address", daemon.address, "--prefetch", 2)
        assert max(readings) <= 12 * MIB
    np.testing.assert_equal(stream, dump(spec, "--cache-dir", tmp_path / "roomy"))


def test_the_first_batch_does_not_wait_for_the_other_subjects(tmp_path, scans):
    dump(job(tmp_path, scans), "--batches", 1, "--prefetch", 1, "--cache-dir", tmp_path / "cache")
    assert 1 <= len(copies(tmp_path / "cache")) < SUBJECTS // 3


def test_a_stream_outlives_the_clearing_of_its_cache(tmp_path, scans):
    spec, cache = job(tmp_path, scans, samples=2000), tmp_path / "cache"
    expected = dump(spec, "--cache-dir", cache)
    done = threading.Event()

    def clear():
        while not done.wait(0.002):
            for path in copies(cache):
                path.unlink(missing_ok=True)

    thread = threading.Thread(target=clear)
    thread.start()
    try:
        np.testing.assert_equal(dump(spec, "--cache-dir", cache), expected)
    finally:
        done.set()
        thread.join()


def test_a_damaged_stream_fails_by_name_when_it_is_needed(tmp_path):
    write_scans(tmp_path / "data", 3)
    damaged = bytearray((tmp_path / "data/01.nii.gz").read_bytes())
    damaged[-6] ^= 1  # in the checksum
    (tmp_path / "data/01.nii.gz").write_bytes(damaged)
    spec = job(tmp_path, tmp_path / "data")
    assert "01.nii.gz: the gzip stream is damaged" in run("dump", spec, "--out", tmp_path / "out", status=1).stderr
    assert "01.nii.gz: the gzip stream is damaged" in run("check", spec, status=1).stdout


def test_copies_of_files_that_are_gone_or_rewritten_are_removed(tmp_path):
    data, cache = tmp_path / "data", tmp_path / "cache"
    write_scans(data, 4)
    zarr.create_array(data / "a.zarr", data=volume(0))
    run("cache", "warm", *data.iterdir(), "--cache-dir", cache)
    try:
        os.getxattr(copies(cache)[0], "user.patchfeed.source")
    except OSError:
        pytest.skip("this file system has no extended attributes")

    def sources():
        listing = json.loads(run("cache", "list", "--json", "--cache-dir", cache).stdout)
        return sorted(Path(entry["source"]).name for entry in listing["entries"] if entry["kind"] in ("raw", "chunks"))

    (data / "00.nii.gz").unlink()
    (data / "a.zarr").rename(data / "b.zarr")
    nibabel.save(nibabel.Nifti1Image(volume(9).T, np.eye(4)), data / "01.nii.gz")
    nibabel.save(nibabel.Nifti1Image(volume(9).T, np.eye(4)), data / "03.nii.gz")
    os.utime(data / "03.nii.gz", (1, 1))  # as `cp -p` leaves it
    (tmp_path / "other").mkdir()
    np.save(tmp_path / "other/a.npy", volume(0))
    spec = job(tmp_path, tmp_path / "other", "{id}.npy")
    with Daemon(tmp_path / "other", "--cache-dir", cache) as daemon:
        dump(spec, "--address", daemon.address)
    assert len(sources()) == 5, "they lie outside that daemon's root"
    with Daemon(tmp_path, "--cache-dir", cache) as daemon:
        dump(spec, "--address", daemon.address)
        wait_until(lambda: sources() == ["02.nii.gz"])


def test_a_large_cache_folder_is_trimmed_in_little_memory(tmp_path, scans):
    def peak(entries):
        folder = tmp_path / f"cache{entries}/v1"
        folder.mkdir(parents=True)
        for number in range(entries):
            if number % 1000 == 0:
                model = folder / f"{number:032x}.raw"
                model.write_bytes(bytes(1000))
                os.utime(model, (number, number))
            else:
                os.link(model, folder / f"{number:032x}.raw")
        with Daemon(scans, "--cache-dir", folder.parent, "--cache-size", "32MiB", "--threads", 2) as daemon:
            dump(job(tmp_path, scans, "00.nii.gz", 2), "--address", daemon.address)
            assert sum(path.stat().st_size for path in copies(folder.parent)) <= 32 * MIB
            assert entries == 0 or (folder / f"{entries - 1:032x}.raw").exists()
            return daemon.peak_rss()

    assert peak(60_000) < peak(0) + 4 * MIB
