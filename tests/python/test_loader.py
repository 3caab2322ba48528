"""patchfeed.Loader: what it yields, and what users do to it."""

import copy
import gc
import itertools
import os
import pickle
from pathlib import Path

import numpy as np
import patchfeed
import pytest
from programs import MIB, Daemon, dump, run
from python.jobs import SAMPLES, assert_same, daemons_of, mapping_of, valid_rows

BOTH_TRANSPORTS = pytest.mark.parametrize("transport", ["shm", "grpc"])


@BOTH_TRANSPORTS
def test_every_batch_can_be_kept_and_outlives_the_loader(job, transport):
    with patchfeed.Loader(job.path, transport=transport, prefetch=2) as loader:
        batches = list(loader)
        assert (len(loader), loader.samples, loader.subjects) == (126, SAMPLES, ["a", "b"])
        assert (loader.transport, loader.rank, loader.world) == (transport, 0, 1)
    del loader
    gc.collect()
    assert [len(batch["image"]) for batch in batches] == [16] * 125 + [2]
    job.check_epoch(batches)


def test_a_dict_is_the_same_spec_as_a_file(job, monkeypatch):
    monkeypatch.chdir(job.folder)
    spec = job.spec(np.float32, sources={"scan": {"path": Path("{id}.npy")}}, batch=np.int64(16))
    spec["fields"]["image"]["size"] = np.array([3, 9, 9])
    with patchfeed.Loader(spec) as loader:
        assert_same(valid_rows(loader), dump(job.path))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint64", "float16", "float64"])
def test_dtypes(job, dtype):
    with patchfeed.Loader(job.spec(dtype)) as loader:
        batch = next(iter(loader))
    expected = job.expected(batch)
    if not dtype.startswith("float"):
        expected = np.clip(np.rint(expected), np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(batch["image"], expected.astype(dtype), strict=True)
    assert batch["valid"].dtype == bool


def test_arrays_are_writable_views_of_the_ring_and_small_ones_do_not_hold_it(job):
    indices = []
    with patchfeed.Loader(job.path) as loader:
        for batch in loader:
            assert "patchfeed-ring" in mapping_of(batch["image"].ctypes.data)
            job.check(batch)
            batch["image"] *= 2
            indices.append(batch["index"])
    assert np.concatenate(indices).tolist() == list(range(SAMPLES))


@BOTH_TRANSPORTS
def test_a_view_of_a_view_holds_the_batch(job, transport):
    with patchfeed.Loader(job.path, transport=transport) as loader:
        first = next(iter(loader))
        row, expected = np.from_dlpack(first["image"][3]), job.expected(first)[3]
        del first
        assert sum(1 for _ in loader) == 126
    np.testing.assert_array_equal(row, expected)


def test_each_loop_is_the_next_epoch_even_after_a_break(job):
    with patchfeed.Loader(job.path) as loader:
        for epoch in range(3):
            iter(loader)  # as frameworks do, to see that they can
            for batch in loader:
                assert loader.epoch == epoch
                assert_same(batch, dump(job.path, "--epoch", epoch, "--batches", 1))
                break
        job.check_epoch(loader)
        assert loader.epoch == 4
        loader.set_epoch(1)
        assert_same(valid_rows(loader), dump(job.path, "--epoch", 1))
        loader.seek(7, 120)
        assert_same(valid_rows(loader), dump(job.path, "--epoch", 7, "--start", 120))


def test_a_replaced_loop_says_so_and_an_ended_one_stays_ended(job):
    with patchfeed.Loader(job.path) as loader:
        old, new = iter(loader), iter(loader)
        next(old)
        assert sum(1 for _ in new) == 126
        assert next(new, "ended") == "ended"
        with pytest.raises(patchfeed.UsageError, match="another loop"):
            next(old)


def test_validation_in_the_middle_of_training(job):
    with (
        Daemon(job.folder) as daemon,
        patchfeed.Loader(job.path, address=daemon.address) as train,
        patchfeed.Loader(job.spec(batch=500, seed=1), address=daemon.address) as validation,
    ):
        batches = []
        for step, batch in enumerate(train):
            batches.append(batch)
            if step % 50 == 0:
                job.check_epoch(validation)
        job.check_epoch(batches)


def test_the_private_daemon_ends_with_the_loader_and_takes_its_options(job):
    before = daemons_of()
    loader = patchfeed.Loader(job.path, memory=96 * MIB)
    assert len(daemons_of() - before) == 1
    memory = loader.daemon_memory()
    assert 0 < memory.rss <= memory.peak_rss <= memory.budget == 96 * MIB
    loop = iter(loader)
    del loader
    job.check(next(loop))
    del loop
    assert daemons_of() <= before


def test_a_closed_loader_keeps_its_state_and_refuses_the_rest(job):
    with patchfeed.Loader(job.path) as loader:
        loop = iter(loader)
        list(itertools.islice(loop, 3))
    loader.close()
    assert loader.state_dict()["consumed"] == 48
    with pytest.raises(patchfeed.UsageError, match="closed"):
        next(loop)


def test_daemon_options_with_an_address_warn_at_the_callers_line(job):
    with Daemon(job.folder) as daemon, pytest.warns(RuntimeWarning, match="ignored") as caught:
        patchfeed.Loader(job.path, address=daemon.address, memory="1GiB").close()
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("changes", "options", "kind", "words"),
    [
        ({"bacth": 2}, {}, patchfeed.SpecError, "^spec: bacth: unknown key; the nearest is 'batch'"),
        ({"seed": {1, 2}}, {}, patchfeed.SpecError, "spec.seed: holds a set"),
        ({"sources": {"scan": {"path": "absent.npy"}}}, {}, patchfeed.DataError, "absent.npy"),
        ({"batch": 10**6}, {"memory": "96MiB"}, patchfeed.ResourceError, "memory"),
        ({}, {"memory": "lots"}, patchfeed.UsageError, "lots"),
        ({}, {"cache_dir": os.fsdecode(b"caf\xe9")}, patchfeed.UsageError, "not UTF-8"),
        ({}, {"transport": "pigeon"}, patchfeed.UsageError, "pigeon"),
        ({}, {"prefetch": -1}, patchfeed.UsageError, "prefetch=-1"),
        ({}, {"rank": 1}, patchfeed.UsageError, "give both"),
        ({}, {"rank": 2, "world": 2}, patchfeed.UsageError, "rank 2 of world 2"),
        ({}, {"rank": "0", "world": 2}, patchfeed.UsageError, "whole number"),
        ({}, {"device": "tpu"}, patchfeed.UsageError, "tpu"),
        ({}, {"device": 999}, patchfeed.DeviceError, "device"),
    ],
)
def test_faults_have_a_type_and_name_their_cause(job, changes, options, kind, words):
    before = daemons_of()
    with pytest.raises(kind, match=words) as caught:
        patchfeed.Loader(job.spec(**changes), **options)
    assert isinstance(caught.value, patchfeed.Error)
    assert type(pickle.loads(pickle.dumps(caught.value))) is kind
    assert daemons_of() <= before


def test_faults_of_a_spec_file_and_of_a_daemon(job, tmp_path_factory):
    with pytest.raises(patchfeed.SpecError, match="absent.yaml"):
        patchfeed.Loader(job.folder / "absent.yaml")
    with pytest.raises(patchfeed.UsageError, match="is a list"):
        patchfeed.Loader([])
    with Daemon(tmp_path_factory.mktemp("elsewhere")) as daemon, pytest.raises(patchfeed.AccessError):
        patchfeed.Loader(job.path, address=daemon.address)
    with (
        Daemon(job.folder) as daemon,
        patchfeed.Loader(job.path, address=daemon.address, connect_timeout=0.3) as loader,
    ):
        os.kill(daemon.process.pid, 9)
        daemon.process.wait()
        with pytest.raises(patchfeed.UnavailableError, match="state_dict"), pytest.warns(match="lost the daemon"):
            list(loader)


def test_a_loader_is_not_copied_or_indexed(job):
    with patchfeed.Loader(job.path) as loader:
        for misuse in (pickle.dumps, copy.deepcopy, lambda loader: loader[0]):
            with pytest.raises(patchfeed.UsageError, match="num_workers=0"):
                misuse(loader)


def test_the_version_is_the_programs():
    assert run("--version").stdout == f"patchfeed {patchfeed.__version__}\n"
