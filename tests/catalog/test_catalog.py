"""Catalogs on disk: many subjects in little memory, and never an answer that a changed file has outdated."""

import contextlib
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import patchfeed
import pytest
import zarr
from programs import MIB, Daemon, dump, run, write_spec

KINDS = 7


def image_of(number):
    return np.random.default_rng(number % KINDS).normal(5, 2, (4, 4)).astype("f4")


def label_of(number):
    return (np.arange(16) == number % KINDS).astype("u1").reshape(4, 4)


def zscore(values):
    return (values - values.mean()) / values.std()


def dataset(folder, count, linked=False):
    for name, values_of in {"x": image_of, "y": label_of}.items():
        (folder / name).mkdir()
        for number in range(count):
            path = folder / name / f"{number:05}.npy"
            if linked and number >= KINDS:
                os.link(folder / name / f"{number % KINDS:05}.npy", path)
            else:
                np.save(path, values_of(number))
    return {
        "sources": {"x": {"path": f"{folder}/x/{{id}}.npy"}, "y": {"path": f"{folder}/y/{{id}}.npy"}},
        "sampler": {"kind": "label", "source": "y", "foreground": 1, "samples": count},
        "fields": {"x": {"source": "x", "size": [1, 1], "normalize": "zscore"}, "y": {"source": "y", "size": [1, 1]}},
        "batch": 8,
    }


def tables(cache):
    return {(path.name, path.stat().st_ino) for path in cache.glob("tables-*/[!.]*")}


def by_id(loader):
    return {
        loader.subjects[subject]: (float(x), tuple(center))
        for batch in loader
        for subject, x, center in zip(batch["subject"], batch["x"].ravel(), batch["center"].tolist(), strict=True)
    }


def by_numpy(folder):
    found = {}
    for path in (folder / "x").glob("*.npy"):
        center = tuple(np.argwhere(np.load(folder / "y" / path.name))[0].tolist())
        found[path.stem] = (pytest.approx(zscore(np.load(path))[center], abs=1e-5), center)
    return found


def test_ranks_share_one_catalog_of_more_subjects_than_they_could_hold_open(tmp_path):
    spec, cache = dataset(tmp_path, 6000, linked=True), tmp_path / "cache"
    flags = ["--memory", "80MiB", "--threads", 2, "--cache-dir", cache]
    with Daemon(tmp_path, *flags) as daemon, contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        opened = pool.map(lambda rank: patchfeed.Loader(spec, address=daemon.address, rank=rank, world=8), range(8))
        seen = []
        for loader in [stack.enter_context(loader) for loader in opened]:
            for batch in itertools.islice(loader, 40):
                seen += batch["subject"].tolist()
                expected = [zscore(image_of(number)).flat[number % KINDS] for number in batch["subject"]]
                assert batch["x"].ravel() == pytest.approx(expected, abs=1e-5)
                assert batch["y"].all()
        assert len(set(seen)) == 8 * 40 * 8
        assert daemon.peak_rss() <= 80 * MIB
    assert sorted(name.split(".")[1] for name, _ in tables(cache)) == ["catalog", "stats", "tally"]


def rewrite_and_restore_mtime(folder):
    path = folder / "y" / "00001.npy"
    before = path.stat()
    time.sleep(0.02)  # beyond a tick of the kernel's clock
    np.save(path, label_of(5))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap_names(folder):
    for old, new in [("00000", "spare"), ("00001", "00000"), ("spare", "00001")]:
        os.rename(folder / "x" / f"{old}.npy", folder / "x" / f"{new}.npy")


def link_elsewhere(folder):
    (folder / "other").mkdir()
    for number in range(4):
        np.save(folder / "other" / f"{number:05}.npy", image_of(number + 1))
    os.rename(folder / "x", folder / "old")
    os.symlink("other", folder / "x")


def reshape(folder):
    for name, values in {"x": image_of(3), "y": label_of(6)}.items():
        np.save(folder / name / "00002.npy", values.reshape(8, 2))


CHANGES = {
    "image": lambda folder: np.save(folder / "x" / "00001.npy", image_of(1) ** 2),
    "label": lambda folder: np.save(folder / "y" / "00001.npy", label_of(4)),
    "restored mtime": rewrite_and_restore_mtime,
    "swapped": swap_names,
    "linked": link_elsewhere,
    "reshaped": reshape,
    "added": lambda folder: [np.save(folder / n / "0.npy", f(5)) for n, f in {"x": image_of, "y": label_of}.items()],
    "removed": lambda folder: [(folder / name / "00000.npy").unlink() for name in "xy"],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("cache_size", ["0", "1GiB"])
def test_a_new_stream_sees_a_change_while_an_old_one_holds_the_tables(tmp_path, change, cache_size):
    spec = dataset(tmp_path, 4)
    spec["sampler"]["samples"] = 16
    with (
        Daemon(tmp_path, "--cache-dir", tmp_path / "cache", "--cache-size", cache_size) as daemon,
        patchfeed.Loader(spec, address=daemon.address) as old,
    ):
        assert by_id(old) == by_numpy(tmp_path)
        CHANGES[change](tmp_path)
        with patchfeed.Loader(spec, address=daemon.address) as new:
            assert by_id(new) == by_numpy(tmp_path)


def test_later_runs_use_the_tables_and_replace_damaged_ones(tmp_path):
    spec, cache = write_spec(tmp_path, dataset(tmp_path, 4)), tmp_path / "cache"
    first = dump(spec, "--cache-dir", cache)
    kept = tables(cache)
    assert len(kept) == 3
    dump(spec, "--cache-dir", cache)
    assert tables(cache) == kept
    for path in cache.glob("tables-*/[!.]*"):
        data = path.read_bytes()
        path.write_bytes(bytes(64) + data[64:] if path.suffix != ".tally" else data[:-9])
    again = dump(spec, "--cache-dir", cache)
    assert all(np.array_equal(first[name], again[name]) for name in first)


def test_tables_that_lie_unused_are_removed_and_other_files_are_not(tmp_path):
    spec, folder = write_spec(tmp_path, dataset(tmp_path, 2)), tmp_path / "cache" / "tables-v1"
    folder.mkdir(parents=True)
    old, foreign = folder / ("0" * 48 + ".catalog"), folder / "notes.txt"
    for path in (old, foreign):
        path.write_text("x")
        os.utime(path, (0, 0))
    dump(spec, "--cache-dir", tmp_path / "cache")
    assert foreign.exists() and not old.exists()


def test_a_manifests_subject_with_no_file_is_called_so(tmp_path):
    (tmp_path / "cases.csv").write_text("id\n00000\nann\n")
    spec = write_spec(tmp_path, dataset(tmp_path, 2) | {"subjects": {"manifest": "cases.csv"}})
    message = run("dump", spec, "--out", tmp_path / "out", status=1).stderr
    assert "cases.csv lists subject ann" in message and "subjects.exclude" in message


@contextlib.contextmanager
def few_open(folder, spec):
    """A loader that holds some hundreds of subjects open."""
    with (
        Daemon(folder, "--memory", "64MiB", "--threads", 1) as daemon,
        patchfeed.Loader(spec | {"shard": "none"}, address=daemon.address, rank=0, world=8) as loader,
    ):
        yield loader


def test_a_closed_subject_survives_a_chmod_and_fails_by_name_once_changed(tmp_path):
    spec = dataset(tmp_path, 1000)
    with few_open(tmp_path, spec) as loader:
        for path in tmp_path.glob("x/*"):
            path.chmod(0o600)
        assert by_id(loader) == by_numpy(tmp_path)
        np.save(tmp_path / "x" / "00500.npy", image_of(0))
        with pytest.raises(patchfeed.DataError, match=r"x/00500.npy: .*changed"):
            for _ in range(3):
                by_id(loader)


@pytest.mark.parametrize("change", ["removed", "rewritten"])
def test_a_chunk_that_was_seen_outlives_its_subjects_closing(tmp_path, change):
    zarr.create_array(tmp_path / "0000.zarr", data=np.full((2, 2), 7, "u1"), zarr_format=2, compressors=None)
    for number in range(1, 1500):
        (tmp_path / f"{number:04}.zarr").mkdir()
        for name in (".zarray", "0.0"):
            (tmp_path / f"{number:04}.zarr" / name).write_bytes((tmp_path / "0000.zarr" / name).read_bytes())
    spec = {
        "sources": {"x": {"path": f"{tmp_path}/{{id}}.zarr"}},
        "sampler": {"kind": "grid"},
        "fields": {"x": {"source": "x", "size": [2, 2]}},
        "batch": 8,
    }

    def values(loader):
        return {int(value) for batch in loader for value in np.unique(batch["x"])}

    chunk = tmp_path / "0700.zarr" / "0.0"
    with few_open(tmp_path, spec) as loader:
        assert values(loader) == {7}
        chunk.unlink() if change == "removed" else chunk.write_bytes(bytes([9] * 4))
        try:
            assert values(loader) == {7}
        except patchfeed.DataError as error:
            assert "0700.zarr/0.0" in str(error)
    with few_open(tmp_path, spec) as loader:
        assert values(loader) == {7, 0 if change == "removed" else 9}
