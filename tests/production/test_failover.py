"""Daemons that stop, data that changes, and replicas. tests/client/failover_test.cc has the plain reconnection."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import warnings

import grpc
import numpy as np
import patchfeed
import pytest
import zarr
from production import chaos
from production.scans import METRICS, Scans
from production.wire import RawStream, as_release, status
from programs import BUILD, MIB, PATCHFEEDD, Daemon, run, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:patchfeed. lost")


def test_a_short_chaos_run(tmp_path):
    chaos.run(tmp_path, faults=14, seed=1)


def test_a_killed_private_daemon_is_started_again(scans):
    def kill_daemon(step):
        if step == 3:
            assert (
                subprocess.run(["pkill", "-KILL", "-P", str(os.getpid()), "-f", "patchfeedd --private"]).returncode == 0
            )

    with patchfeed.Loader(scans.path) as loader, pytest.warns(match="lost the private daemon"):
        scans.check_epoch(loader, at_step=kill_daemon)


def test_no_daemon_is_an_error_at_the_deadline(scans, monkeypatch):
    monkeypatch.setenv("PATCHFEED_CONNECT_TIMEOUT", "0.2")
    with pytest.raises(patchfeed.UnavailableError, match="none.sock: no daemon answers within 0.2 s .*No such file"):
        patchfeed.Loader(scans.path, address=f"unix:{scans.folder}/none.sock")
    monkeypatch.setenv("PATCHFEED_CONNECT_TIMEOUT", "5m")
    with pytest.raises(patchfeed.UsageError, match="PATCHFEED_CONNECT_TIMEOUT=5m"):
        patchfeed.Loader(scans.path)


def rewrite(path):
    np.save(path, np.load(path) + 1)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (rewrite, "modification time.* subjects 1;"),
        (os.remove, "lacks the subjects 1;"),
        (lambda path: shutil.copy(path, path.with_name("scan-9.npy")), "further subjects 9;"),
        (lambda path: os.truncate(path, 200), "scan-1.npy.*truncated"),
    ],
)
def test_data_that_changed_while_the_daemon_was_down(scans, change, phrase):
    address = f"unix:{scans.folder}/feed.sock"
    with Daemon(scans.folder, listen=address) as first, patchfeed.Loader(scans.path, address=address) as loader:
        first.process.kill()
        change(scans.folder / "scan-1.npy")
        with Daemon(scans.folder, listen=address), pytest.raises(patchfeed.DataError, match=phrase):
            scans.check_epoch(loader)
        assert loader.state_dict()["consumed"] == 0


@pytest.mark.parametrize("change", ["swapped", "one of few chunks", "many chunks"])
def test_changes_that_leave_headers_as_they_were(scans, change):
    folder, address = scans.folder, f"unix:{scans.folder}/feed.sock"
    array = zarr.create_array(
        folder / "a.zarr", data=scans.volumes[0, 0], chunks=(4, 4, 7) if "many" in change else (10, 12, 14)
    )
    os.utime(folder / "scan-0.npy", (0, 0))
    spec = {
        **scans.spec,
        "sources": {"a": {"path": [folder / name for name in ["scan-0.npy", "scan-1.npy", "a.zarr"]]}},
    }
    with Daemon(folder, listen=address) as first, patchfeed.Loader(spec, address=address) as loader:
        first.process.kill()
        if change == "swapped":
            for old, new in [(0, 9), (1, 0), (9, 1)]:
                os.rename(folder / f"scan-{old}.npy", folder / f"scan-{new}.npy")
        else:
            array[np.s_[:] if "many" in change else np.s_[-1, -1, -1]] = 2
        with Daemon(folder, listen=address), pytest.raises(patchfeed.DataError, match="has changed"):
            next(iter(loader))


def test_a_stream_takes_no_more_of_a_restarted_daemon_than_it_had(scans, tmp_path):
    large, address = Scans(tmp_path / "large", size=(50, 50, 50)).write(), f"unix:{tmp_path}/feed.sock"
    with (
        Daemon(tmp_path, "--memory", 64 * MIB, listen=address) as first,
        patchfeed.Loader(large.path, address=address) as loader,
    ):
        slots = status(address).stream_details[0].slots
        first.process.kill()
        first.process.wait()
        with Daemon(tmp_path, listen=address), patchfeed.Loader(large.path, address=address):
            next(iter(loader))
            smaller, larger = sorted(stream.slots for stream in status(address).stream_details)
            assert slots == smaller < larger


LEAVE_AN_ORPHAN = """
import os, sys, patchfeed
loader = patchfeed.Loader(sys.argv[1], address=sys.argv[2], transport=sys.argv[3])
next(iter(loader))
if os.fork() == 0:
    sys.stdin.read()
os._exit(0)
"""


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_a_dead_trainers_slots_come_back_though_its_child_holds_the_socket(tmp_path, transport):
    large = Scans(tmp_path / "large", size=(50, 50, 50)).write()
    with Daemon(tmp_path) as daemon:
        words = [sys.executable, "-c", LEAVE_AN_ORPHAN, large.path, daemon.address, transport]
        with subprocess.Popen(words, stdin=subprocess.PIPE, env={"PYTHONPATH": BUILD / "python"}) as trainer:
            assert trainer.wait(60) == 0
            wait_until(lambda: (now := status(daemon.address)).streams == now.memory.slots == now.memory.streams == 0)


def test_a_silent_daemon_is_named_and_waited_for(scans):
    with (
        Daemon(scans.folder) as daemon,
        patchfeed.Loader(scans.path, address=daemon.address, connect_timeout=1) as loader,
    ):
        daemon.process.send_signal(signal.SIGSTOP)
        with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="feed.sock has been silent"):
            warnings.simplefilter("error")
            next(iter(loader))
        daemon.process.send_signal(signal.SIGCONT)
        scans.check_epoch(loader)


def replace(path):
    np.save(path.with_name("new.npy"), np.load(path) + 1)
    os.replace(path.with_name("new.npy"), path)


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 0), replace], ids=["truncated", "replaced"])
def test_a_file_that_changes_fails_its_streams_and_no_others(scans, tmp_path, io, change):
    others = Scans(tmp_path / "others").write()
    with (
        Daemon(tmp_path, "--io", io, *METRICS) as daemon,
        patchfeed.Loader(scans.path, address=daemon.address) as loader,
        patchfeed.Loader(others.path, address=daemon.address) as other,
    ):
        scans.check_epoch(loader)
        change(scans.folder / "scan-2.npy")
        with pytest.raises(patchfeed.DataError, match="data/scan-2.npy"):
            for epoch in range(1, 1000):
                scans.check_epoch(loader, epoch)
        others.check_epoch(other)
        assert daemon.metrics()['errors_total{kind="data"}'] > 0


def test_sigterm_answers_what_was_asked_and_exits(scans):
    slow = {**scans.spec, "fields": {"x": {"source": "a", "size": [100, 100, 100]}}, "augment": [{"rotate": {"p": 1}}]}
    with Daemon(scans.folder, "--threads", 1) as daemon, RawStream(daemon.address, slow, shared_memory=True) as stream:
        stream.receive("opened")
        for step in range(3):
            stream.send(fetch={"step": step, "slot": step})
        wait_until(lambda: status(daemon.address).stream_details[0].step == 2)
        daemon.process.terminate()
        for _ in range(3):
            stream.receive("batch")
        with pytest.raises(grpc.RpcError):
            stream.receive("batch")
        assert daemon.process.wait(60) == 0
        assert list(daemon.log.parent.glob("*.sock*")) == []
        assert "stuck" not in daemon.log.read_text()


def test_a_stopped_client_holds_up_neither_others_nor_the_exit(scans, tmp_path):
    large = Scans(tmp_path / "large", size=(90, 90, 90)).write()
    with Daemon(tmp_path, "--threads", 1) as daemon:
        words = ["bench", large.path, "--address", daemon.address, "--transport", "grpc", "--prefetch", "8"]
        with subprocess.Popen([BUILD / "bin" / "patchfeed", *words, "--seconds", "100"]) as stopped:
            try:
                wait_until(lambda: status(daemon.address).totals.batches > 0)
                stopped.send_signal(signal.SIGSTOP)
                with patchfeed.Loader(scans.path, address=daemon.address) as loader:
                    scans.check_epoch(loader)
                # gRPC would wait for ever for its write to that client.
                daemon.process.terminate()
                assert daemon.process.wait(60) == 0
            finally:
                stopped.kill()


def test_a_shutdown_that_is_stuck_exits_with_1(scans):
    reading, writing = os.pipe()
    words = [PATCHFEEDD, "--root", scans.folder, "--listen", f"unix:{scans.folder}/feed.sock"]
    with open(reading) as log, open(writing, "wb", 0) as pipe, subprocess.Popen(words, stderr=pipe) as daemon:
        try:
            assert "listening" in log.readline()
            # With the pipe full, the daemon's next line never returns.
            pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
            daemon.terminate()
            assert daemon.wait(60) == 1
        finally:
            daemon.kill()


def test_a_paused_daemons_socket_is_not_taken_and_of_two_starters_one_wins(scans):
    words = [PATCHFEEDD, "--root", scans.folder, "--listen", f"unix:{scans.folder}/feed.sock"]
    with Daemon(scans.folder, listen=words[-1]) as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        assert "another daemon" in run(*words[1:], program=PATCHFEEDD, status=1).stderr
        daemon.process.kill()
    starters = [subprocess.Popen(words, stderr=subprocess.DEVNULL) for _ in range(4)]
    try:
        wait_until(lambda: [starter.poll() for starter in starters].count(1) == 3)
        with patchfeed.Loader(scans.path, address=words[-1], transport="shm") as loader:
            scans.check_epoch(loader)
    finally:
        for starter in starters:
            starter.kill()
            starter.wait()


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_replicas_share_the_steps(scans, transport):
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(Daemon(scans.folder, listen="127.0.0.1:0")).address for _ in range(3)]
        # One that is absent, and one that is named twice.
        given = [*addresses, f"unix:{scans.folder}/absent.sock", addresses[0].replace("127.0.0.1", "localhost")]
        with warnings.catch_warnings(), patchfeed.Loader(scans.path, address=given, transport=transport) as loader:
            warnings.simplefilter("error")
            wait_until(lambda: all(status(address).streams for address in addresses))
            for epoch in range(3):
                scans.check_epoch(loader, epoch)
            assert [status(address).streams for address in addresses] == [1, 1, 1]
        served = [status(address).totals.batches for address in addresses]
        assert min(served) > 0
        # None is made twice, but for those fetched ahead into a fourth epoch.
        assert sum(served) <= 3 * scans.steps + 3 * 8


def test_replicas_with_other_data_or_of_another_release_are_refused(scans, tmp_path):
    copy = shutil.copytree(scans.folder, tmp_path / "copy")
    spec = {**scans.spec, "sources": {"a": {"path": "root://d/scan-{id}.npy"}}}
    with Daemon(f"d={scans.folder}") as first, Daemon(f"d={copy}") as second:
        with patchfeed.Loader(spec, address=[first.address, second.address]) as loader:
            scans.check_epoch(loader)
        with (
            as_release("9.9.9", second.address, f"unix:{tmp_path}/newer.sock") as newer,
            pytest.raises(patchfeed.UnavailableError, match="9.9.9.*run one release"),
        ):
            patchfeed.Loader(spec, address=[first.address, newer], transport="grpc")
        rewrite(copy / "scan-0.npy")
        with pytest.raises(patchfeed.DataError, match="differs between replicas.*subjects 0;"):
            patchfeed.Loader(spec, address=[first.address, second.address])

        late = f"unix:{tmp_path}/late.sock"
        with (
            patchfeed.Loader(spec, address=[first.address, late]) as loader,
            Daemon(f"d={copy}", listen=late),
            pytest.warns(match="left out.*late.sock.*subjects 0;") as caught,
        ):
            wait_until(lambda: loader.set_epoch(0) or scans.check_epoch(loader) or len(caught))
            scans.check_epoch(loader, 1)
            # The one that is left out is no reason not to wait for the other.
            first.process.kill()
            first.process.wait()
            words = ["sh", "-c", 'sleep 1; exec "$@"', "sh", PATCHFEEDD, "--root", f"d={scans.folder}"]
            with subprocess.Popen([*words, "--listen", first.address]) as successor:
                try:
                    scans.check_epoch(loader, 2)
                finally:
                    successor.terminate()


FOLLOW_A_NAME = """
import sys, patchfeed
from production.scans import Scans
scans = Scans(sys.argv[1])
with patchfeed.Loader(scans.spec, transport="grpc") as loader:
    while True:
        loader.set_epoch(0)
        scans.check_epoch(loader)
"""


def test_one_name_is_followed_as_its_records_change(scans, keys, tmp_path):
    def publish(*hosts):
        (tmp_path / "hosts.new").write_text("".join(f"127.0.0.{host} pool.test\n" for host in hosts))
        # The library reads the file again when its mtime, in seconds, differs.
        os.utime(tmp_path / "hosts.new", (0, sum(hosts)))
        os.replace(tmp_path / "hosts.new", tmp_path / "hosts")

    def replica(host, port):
        flags = ["--tls-cert", keys / "daemon.pem", "--tls-key", keys / "daemon.key", "--token-file", keys / "token"]
        return stack.enter_context(Daemon(scans.folder, *flags, *METRICS, listen=f"127.0.0.{host}:{port}"))

    def serves(daemon):
        before = daemon.metrics()["batches_total"]
        wait_until(lambda: client.poll() is not None or daemon.metrics()["batches_total"] > before + scans.steps)
        return client.poll() is None

    with contextlib.ExitStack() as stack:
        first = replica(2, 0)
        port = first.address.rsplit(":", 1)[1]
        second, third = replica(3, port), replica(4, port)
        publish(2, 3)
        environment = {
            **os.environ,
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_HOSTS": tmp_path / "hosts",
            "PYTHONPATH": os.pathsep.join(sys.path),
            "PATCHFEED_ADDRESS": f"pool.test:{port}",
            "PATCHFEED_TLS_CA": keys / "ca.pem",
            "PATCHFEED_TOKEN_FILE": keys / "token",
        }
        client = stack.enter_context(
            subprocess.Popen([sys.executable, "-c", FOLLOW_A_NAME, scans.folder], env=environment)
        )
        stack.callback(client.kill)
        assert serves(first) and serves(second)
        assert third.metrics()["batches_total"] == 0
        publish(4)
        first.process.terminate()
        second.process.kill()
        assert serves(third)
