"""Each fault names its file or key and a remedy, and leaves the daemon serving."""

import os

import nibabel
import numpy as np
import pytest
from programs import Daemon, dump, run, write_spec


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.getbasetemp(), "--memory", "128MiB") as running:
        yield running


def good_job(folder):
    for kind in ["scans", "labels"]:
        (folder / kind).mkdir(parents=True)
    for name in ["01", "02"]:
        values = np.random.default_rng(0).integers(0, 3, (20, 30, 40), "u1")
        nibabel.save(nibabel.Nifti1Image(values.T, np.eye(4)), folder / "scans" / f"{name}.nii.gz")
        np.save(folder / "labels" / f"{name}.npy", values)
    return {
        "sources": {"t1": {"path": "scans/{id}.nii.gz"}, "seg": {"path": "labels/{id}.npy", "kind": "label"}},
        "sampler": {"kind": "dense", "mask": "seg"},
        "fields": {"x": {"source": "t1", "size": [1, 5, 5]}, "y": {"source": "seg", "size": [1, 1, 1]}},
        "batch": 4,
    }


def assert_refused(daemon, folder, spec, phrases):
    flags = ["--address", daemon.address, "--batches", 1]
    message = run("dump", write_spec(folder, spec), "--out", folder / "out", *flags, status=1).stderr
    assert [phrase for phrase in phrases if phrase not in message] == [], message
    assert not (folder / "out").exists()
    assert len(dump(write_spec(folder / "again", good_job(folder / "again")), *flags)["x"]) == 4


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_checksum(path):
    data = bytearray(path.read_bytes())
    data[-6] ^= 1
    path.write_bytes(data)


def dangle(path):
    path.unlink()
    path.symlink_to("gone")


def lead_outside(path):
    path.unlink()
    path.symlink_to(__file__)


def make_fifo(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    ("name", "damage", "phrases"),
    [
        ("labels/02.npy", os.remove, ["missing", "scans/02.nii.gz", "add it"]),
        ("labels/02.npy", cut_short, ["truncated", "again"]),
        ("scans/02.nii.gz", cut_short, ["truncated", "again"]),
        ("scans/02.nii.gz", flip_checksum, ["checksum", "again"]),
        ("scans/02.nii.gz", lambda path: path.write_text(""), ["empty", "again"]),
        ("labels/02.npy", lambda path: path.write_text("hello"), ["convert"]),
        ("labels/02.npy", dangle, ["dangling", "restore"]),
        ("labels/02.npy", lead_outside, ["outside", "--root"]),
        ("labels/02.npy", make_fifo, ["not a regular file"]),
        ("labels/02.npy", lambda path: np.save(path, np.ones((19, 30, 40), "u1")), ["19x30x40", "20x30x40", "fix"]),
        ("labels/02.npy", lambda path: np.save(path, np.ones((2, 20, 30, 40), "u1")), ["2 channels", "axes"]),
        ("labels/02.npy", lambda path: np.save(path, np.ones((30, 40), "u1")), ["3 spatial axes", "size"]),
        ("labels/02.npy", lambda path: np.save(path, np.ones((20, 30, 40), "i4")), ["int32", "fields.y.dtype"]),
    ],
)
def test_bad_file(daemon, tmp_path, name, damage, phrases):
    spec = good_job(tmp_path)
    damage(tmp_path / name)
    assert_refused(daemon, tmp_path, spec, [str(tmp_path / name), *phrases])


@pytest.mark.parametrize(
    ("key", "value", "phrases"),
    [
        ("sources.t1.path", "scans/{id}.nii", ["nothing matches", "sources.t1.path"]),
        ("sources.t1.path", "scans/03.nii.gz", ["scans/03.nii.gz", "check the path"]),
        ("sources.t1.path", "/usr/{id}", ["outside", "--root /usr"]),
        ("sources.t1.axes", "zyxc", ["sources.t1.axes", "one letter"]),
        ("sampler.kind", None, ["sampler.kind", "missing"]),
        ("sampler.mask", "sag", ["sampler.mask", "seg, t1"]),
        ("sampler.samples", 5, ["sampler.samples", "remove"]),
        ("sampler", {"kind": "uniform"}, ["sampler.samples", "missing"]),
        ("fields.x.size", [5, 5], ["size", "axes"]),
        ("fields.x.size", [0, 5, 5], ["fields.x.size", "from 1"]),
        ("fields.x.size", [2**40] * 3, ["fields.x.size", "lower"]),
        ("fields.x.fill", -1, ["fields.x.fill", "uint8"]),
        ("fields.x.sqeeze", True, ["job.json:1", "nearest is 'squeeze'"]),
        ("fields.index", {"source": "t1", "size": [1, 1, 1]}, ["fields.index", "rename"]),
        ("transpose", [0, 1, 1], ["transpose", "once"]),
        ("batch", 0, ["batch", "from 1"]),
        ("batch", 4_000_000, ["batch", "bytes), but", "128.0 MiB", "--memory"]),
    ],
)
def test_bad_spec(daemon, tmp_path, key, value, phrases):
    spec = target = good_job(tmp_path)
    *parents, last = key.split(".")
    for parent in parents:
        target = target[parent]
    target[last] = value
    assert_refused(daemon, tmp_path, spec, phrases)


def test_usage_exits_2(tmp_path):
    spec = write_spec(tmp_path, good_job(tmp_path))
    for flags in [["--rank", 1], ["--memory", "lots"], ["--transport", "udp"], ["--start", 10**9], ["--nonsense"]]:
        run("dump", spec, "--out", tmp_path / "out", *flags, status=2)


def test_an_unwritable_cache_falls_back_to_temporary_files(tmp_path):
    spec = write_spec(tmp_path, good_job(tmp_path))
    expected = dump(spec, "--batches", 3)
    np.testing.assert_equal(dump(spec, "--batches", 3, "--cache-dir", spec / "not a folder"), expected)
    np.testing.assert_equal(dump(spec, "--batches", 3, "--cache-dir", tmp_path / "off", "--cache-size", 0), expected)
    assert list((tmp_path / "off").iterdir()) == []
    small = ["--cache-dir", tmp_path / "small", "--cache-size", "30KiB"]
    assert "--cache-size" in run("dump", spec, "--out", tmp_path / "out", "--batches", 1, *small).stderr
