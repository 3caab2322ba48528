"""Each verdict is provoked by a job that is far slower in that one way than in any other."""

import collections
import contextlib
import json
import os
import resource
import socket
import subprocess
import threading
import time
import zlib

import h5py
import numpy as np
import patchfeed
import pytest
from programs import PATCHFEED, Daemon, run, sparse_npy, wait_until, write_spec
from scans import run_json

SHAPE = (64, 256, 256)


def job(path, size=(48, 96, 96), **keys):
    return {
        "sources": {"v": {"path": str(path)}},
        "sampler": {"kind": "uniform", "samples": 10**9},
        "fields": {"x": {"source": "v", "size": list(size)}},
        **keys,
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("top")
    array = np.random.default_rng(0).integers(0, 50, SHAPE, "i2")
    np.save(folder / "v.npy", array)
    with h5py.File(folder / "v.h5", "w") as file:
        for number in range(12):
            file.create_dataset(str(number), SHAPE, "i2", chunks=(32, 128, 128), compression="gzip")
        chunk = zlib.compress(array[:32, :128, :128].tobytes(), 1)
        for dataset in file.values():
            for part in dataset.iter_chunks():
                dataset.id.write_direct_chunk([axis.start for axis in part], chunk)
    return folder


@contextlib.contextmanager
def training(spec, address, step_seconds=0.0, **options):
    stop = threading.Event()

    def train(loader):
        for _ in loader:
            if stop.wait(step_seconds):
                return

    with patchfeed.Loader(spec, address=address, **options) as loader:
        thread = threading.Thread(target=train, args=[loader])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def usual_reading(daemon, interval=0.12):
    """Of five readings of the one stream, the last that has their commonest verdict."""
    words = [PATCHFEED, "top", "--json", "--interval", str(interval), "--address", daemon.address]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as top:
        streams = [json.loads(top.stdout.readline())["streams"][0] for _ in range(5)]
        top.terminate()
    [(verdict, _)] = collections.Counter(stream["bottleneck"] for stream in streams).most_common(1)
    return [stream for stream in streams if stream["bottleneck"] == verdict][-1]


def test_a_slow_trainer(data):
    with Daemon(data) as daemon, training(job(data / "v.npy", (8, 8, 8), batch=5), daemon.address, 0.02):
        stream = usual_reading(daemon)
        text = run("top", "--once", "--interval", 0.2, env=os.environ | {"PATCHFEED_ADDRESS": daemon.address}).stdout
        memory = run_json("top", "--once", "--interval", 0.01, "--address", daemon.address)["memory"]
    assert (stream["bottleneck"], stream["cache_hits"]) == ("trainer", None)
    assert 0 < stream["samples_per_second"] < 2 * 5 / 0.02
    assert stream["bytes_per_second"] > stream["samples_per_second"] * 2 * 8**3
    assert "stream 1 is held up by the trainer" in text and "\x1b" not in text
    assert sum(memory[part] for part in ("base", "slots", "streams", "cache", "free")) == memory["budget"]


@pytest.mark.parametrize(
    ("verdict", "name", "keys", "flags"),
    [
        ("transforms", "v.npy", {"augment": [{"rotate": {}}, {"blur": {}}]}, []),
        ("copying", "v.npy", {"transpose": [2, 1, 0], "batch": 4}, []),
        ("decoding", "v.h5:/{id}", {}, ["--cache-size", 0, "--memory", "72MiB"]),
    ],
)
def test_a_busy_daemon(data, verdict, name, keys, flags):
    with Daemon(data, "--threads", 1, *flags) as daemon, training(job(data / name, **keys), daemon.address):
        stream = usual_reading(daemon)
    assert stream["bottleneck"] == verdict
    assert stream["cache_hits"] < 0.8 if verdict == "decoding" else stream["cache_hits"] is None


def test_a_slow_disk(tmp_path):
    path = tmp_path / "v.npy"
    np.save(path, np.ones((64, 512, 2048), "u1"))
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        file.read(1)
        if resource.getrusage(resource.RUSAGE_SELF).ru_inblock == before:
            pytest.skip("the temporary folder is not on a disk")
    # Single voxels, each from a page of its own that is dropped after use.
    spec = job(path, (64, 1, 1), batch=8)
    with Daemon(tmp_path, "--threads", 1, "--page-cache", "drop") as daemon, training(spec, daemon.address):
        stream = usual_reading(daemon)
    if stream["time"]["disk"] <= stream["time"]["copying"]:
        pytest.skip("this disk answers faster than the daemon asks")
    assert stream["bottleneck"] == "disk"


def test_a_slow_connection(data):
    def relay(source, target, pause):
        with contextlib.suppress(OSError):
            while piece := source.recv(65536):
                target.sendall(piece)
                time.sleep(pause)

    def serve():
        client = stack.enter_context(narrow.accept()[0])
        threading.Thread(target=relay, args=[client, upstream, 0], daemon=True).start()
        relay(upstream, client, 0.002)

    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(Daemon(data))
        upstream = stack.enter_context(socket.socket(socket.AF_UNIX))
        upstream.connect(daemon.address.removeprefix("unix:"))
        narrow = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=serve, daemon=True).start()
        with training(job(data / "v.npy"), f"127.0.0.1:{narrow.getsockname()[1]}", transport="grpc", prefetch=2):
            assert usual_reading(daemon)["bottleneck"] == "network"
        daemon.process.kill()  # a stop would wait for the relayed connection


def test_a_stream_that_is_still_indexing(tmp_path):
    sparse_npy(tmp_path / "v.npy", (2**14,) * 2 + (2**10,), "u1")
    spec = write_spec(tmp_path, job("v.npy", sampler={"kind": "dense", "mask": "v"}))
    with Daemon(tmp_path) as daemon, subprocess.Popen([PATCHFEED, "bench", spec, "--address", daemon.address]) as bench:
        try:
            top = ["top", "--once", "--interval", 0.01, "--address", daemon.address]
            assert wait_until(lambda: run_json(*top)["streams"])[0]["bottleneck"] == "opening"
            assert "stream 1 is opening" in run(*top).stdout
        finally:
            bench.kill()


def test_batches_that_outlast_the_interval(data):
    spec = job(data / "v.npy", augment=[{"rotate": {}}, {"blur": {}}], batch=16)
    with Daemon(data, "--threads", 1) as daemon, training(spec, daemon.address, prefetch=2):
        assert usual_reading(daemon, 0.01)["bottleneck"] == "unknown"


def test_each_daemon_that_answers_is_shown_once(tmp_path):
    absent = f"unix:{tmp_path}/absent.sock"
    with Daemon(tmp_path) as one, Daemon(tmp_path) as other:
        addresses = ",".join([one.address, absent, other.address, one.address])
        result = run("top", "--once", "--json", "--interval", 0.01, "--address", addresses)
    assert [json.loads(line)["address"] for line in result.stdout.splitlines()] == [one.address, other.address]
    assert absent in result.stderr
    assert "check the address" in run("top", "--address", absent, status=1).stderr
    assert "--address" in run("top", "--once", status=2).stderr
