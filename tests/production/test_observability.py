"""Metrics, the log, reflection, the probe, and flags from the environment."""

import json
import os
import signal
import subprocess
import time

import grpc
import h5py
import patchfeed
import pytest
from production.scans import METRICS
from production.wire import status
from programs import MIB, PATCHFEEDD, Daemon, run, wait_until


def test_metrics_count_what_was_served_and_memory_adds_up(scans):
    with Daemon(scans.folder, "--memory", "200MiB", *METRICS) as daemon:
        with patchfeed.Loader(scans.path, address=daemon.address, prefetch=1) as loader:
            scans.check_epoch(loader)
            during = daemon.metrics()
            (stream,) = status(daemon.address).stream_details
        with pytest.raises(patchfeed.AccessError):
            patchfeed.Loader({**scans.spec, "sources": {"a": {"path": "/outside.npy"}}}, address=daemon.address)
        wait_until(lambda: daemon.metrics()["streams"] == 0)
        after = daemon.metrics()

    memory = {name.split('"')[1]: value for name, value in during.items() if name.startswith("memory_bytes")}
    assert sum(memory.values()) == 200 * MIB
    assert min(memory.values()) > 0
    assert (stream.subjects, stream.transport, stream.slots, stream.peer) == (3, "shm", 3, "unix")
    assert memory["slots"] == 3 * stream.slot_bytes
    assert after['memory_bytes{kind="slots"}'] == after['memory_bytes{kind="streams"}'] == 0
    # One more was fetched ahead.
    assert after["batches_total"] == scans.steps + 1
    assert after["samples_total"] == (scans.steps + 1) * scans.BATCH
    assert 1 <= after["served_bytes_total"] / (after["batches_total"] * scans.batch(0, 0).nbytes) < 1.1
    assert after['worker_seconds_total{activity="copy"}'] > after['worker_seconds_total{activity="transform"}'] == 0
    assert {name: value for name, value in after.items() if name.startswith("errors") and value} == {
        'errors_total{kind="access"}': 1
    }


def test_waits_are_counted_on_the_side_that_waits(scans):
    with Daemon(scans.folder) as daemon, patchfeed.Loader(scans.path, address=daemon.address) as loader:
        time.sleep(0.5)
        totals = status(daemon.address).totals
        assert totals.idle_seconds >= 0.5 and totals.trainer_wait_seconds == 0
        daemon.process.send_signal(signal.SIGSTOP)
        with subprocess.Popen(["sh", "-c", f"sleep 1; kill -CONT {daemon.process.pid}"]):
            scans.check_epoch(loader)
        assert status(daemon.address).totals.trainer_wait_seconds > 0.2


def test_chunks_are_counted_by_what_served_them(scans, tmp_path):
    with h5py.File(scans.folder / "a.h5", "w") as file:
        file.create_dataset("a", data=scans.volumes[0, 0], chunks=(10, 12, 14), compression="gzip")
    spec = {**scans.spec, "sources": {"a": {"path": scans.folder / "a.h5"}}}

    def chunks(*flags):
        with Daemon(scans.folder, "--cache-dir", tmp_path / "cache", *flags) as daemon:
            with patchfeed.Loader(spec, address=daemon.address) as loader:
                list(loader)
            totals = status(daemon.address).totals
        assert (totals.decode_seconds > 0) == (totals.chunks_decoded > 0)
        return totals.chunks_decoded, totals.chunks_from_memory > 0, totals.chunks_from_disk_cache > 0

    assert chunks("--cache-size", 0) == (8, True, False)
    assert chunks()[0] == 8
    assert chunks() == (0, False, True)


def test_every_line_of_the_json_log_is_json(scans):
    with Daemon(scans.folder, "--log-format", "json") as daemon:
        patchfeed.Loader(scans.path, address=daemon.address, rank=1, world=2).close()
        with pytest.raises(patchfeed.DataError):
            patchfeed.Loader(
                {**scans.spec, "sources": {"a": {"path": scans.folder / 'a"\\.npy'}}}, address=daemon.address
            )
        daemon.process.terminate()
        daemon.process.wait(60)
        lines = {line["event"]: line for line in map(json.loads, daemon.log.read_text().splitlines())}
    assert list(lines) == ["listening", "stream_opened", "stream_closed", "stream_failed", "stopping"]
    assert {key: lines["stream_opened"][key] for key in ["stream", "rank", "level"]} == {
        "stream": 1,
        "rank": 1,
        "level": "info",
    }
    assert (lines["stream_failed"]["kind"], lines["stream_failed"]["level"]) == ("data", "warning")
    failure = run(
        "--root",
        scans.folder / "absent",
        "--log-format",
        "json",
        "--listen",
        daemon.address,
        program=PATCHFEEDD,
        status=2,
    )
    assert json.loads(failure.stderr)["event"] == "start_failed"


def test_reflection_describes_the_service(scans):
    with Daemon(scans.folder) as daemon, grpc.insecure_channel(daemon.address) as channel:
        ask = channel.stream_stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
        list_services, file_with_symbol = b"\x3a\x00", b"\x22\x11patchfeed.v1.Feed"
        services, files = ask(iter([list_services, file_with_symbol]), timeout=60)
    assert b"patchfeed.v1.Feed" in services
    assert b"GetStatus" in files and b"StreamSpec" in files


@pytest.mark.parametrize("listen", [None, "127.0.0.1:0"])
def test_the_probe(scans, listen):
    with Daemon(scans.folder, listen=listen) as daemon:
        run("--probe", program=PATCHFEEDD, env={"PATCHFEED_LISTEN": daemon.address})
    assert "no daemon is serving" in run("--probe", "--listen", daemon.address, program=PATCHFEEDD, status=1).stderr


def test_flags_come_from_the_environment_unless_given(scans, tmp_path):
    address = f"unix:{tmp_path}/feed.sock"
    environment = {
        **os.environ,
        "PATCHFEED_ROOT": f"{tmp_path / 'other'},d={scans.folder}",
        "PATCHFEED_LISTEN": f"{address},127.0.0.1:0",
        "PATCHFEED_MEMORY": "300MiB",
        "PATCHFEED_THREADS": "7",
    }
    (tmp_path / "other").mkdir()
    with subprocess.Popen([PATCHFEEDD, "--threads", "3"], env=environment) as daemon:
        try:
            spec = {**scans.spec, "sources": {"a": {"path": "root://d/scan-{id}.npy"}}}
            with patchfeed.Loader(spec, address=address) as loader:
                scans.check_epoch(loader)
            assert (status(address).memory_budget, status(address).threads) == (300 * MIB, 3)
        finally:
            daemon.terminate()
    for name, value in [("PATCHFEED_IO", "fast"), ("PATCHFEED_INSECURE", "perhaps"), ("PATCHFEED_MAX_STREAMS", "0")]:
        assert f"{name}={value}" in run(program=PATCHFEEDD, env={**environment, name: value}, status=2).stderr
    closed = {**environment, "PATCHFEED_LISTEN": "0.0.0.0:0", "PATCHFEED_INSECURE": "false"}
    assert "--insecure" in run(program=PATCHFEEDD, env=closed, status=2).stderr


def test_a_private_daemon_takes_resources_from_the_environment_and_opens_no_port(scans, monkeypatch):
    monkeypatch.setenv("PATCHFEED_MEMORY", "300MiB")
    monkeypatch.setenv("PATCHFEED_LISTEN", "nonsense")
    monkeypatch.setenv("PATCHFEED_METRICS", "nonsense")
    with patchfeed.Loader(scans.path) as loader:
        assert loader.daemon_memory().budget == 300 * MIB
