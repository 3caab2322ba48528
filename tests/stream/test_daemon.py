"""The daemon as a process: its sockets, its health service and a stock gRPC client."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
from programs import PATCHFEED, PATCHFEEDD, REPO, Daemon, dump, run, wait_until, write_spec


@pytest.fixture
def spec(tmp_path):
    np.save(tmp_path / "v.npy", np.random.default_rng(0).random((140, 130, 135), "f4"))
    job = {
        "sources": {"a": {"path": [str(tmp_path / "v.npy")]}},
        "sampler": {"kind": "uniform", "samples": 5},
        "fields": {"x": {"source": "a", "size": [128, 128, 128]}},
        "batch": 2,
    }
    return write_spec(tmp_path, job)


def test_a_stock_client_with_default_limits_reads_16_mib_batches(tmp_path, spec):
    protos = (REPO / "proto" / "patchfeed" / "v1").glob("*.proto")
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    run("-m", "grpc_tools.protoc", "-I", REPO / "proto", *outputs, *protos, program=sys.executable)
    (tmp_path / "patchfeed" / "__init__.py").touch()
    with Daemon(tmp_path, listen="127.0.0.1:0") as daemon:
        words = [REPO / "examples" / "stock_grpc_client.py", daemon.address, spec, tmp_path / "out.npz"]
        run(*words, program=sys.executable, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    np.testing.assert_equal(dict(np.load(tmp_path / "out.npz")), dump(spec))


def test_health_and_malformed_requests(tmp_path, spec):
    with Daemon(tmp_path) as daemon, grpc.insecure_channel(daemon.address) as channel:
        stream = channel.stream_stream("/patchfeed.v1.Feed/Stream")
        for request in [b"", b"\xff\xff", b"\x0a\x00", b"\x12\x00"]:
            with pytest.raises(grpc.RpcError):
                list(stream(iter([request]), timeout=60))
        serving = b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == serving
        assert len(dump(spec, "--address", daemon.address, "--batches", 1)["x"]) == 2


def test_the_default_socket_is_private_and_goes_with_the_daemon(tmp_path, spec):
    runtime = tmp_path / "run"
    runtime.mkdir()
    with subprocess.Popen([PATCHFEEDD, "--root", tmp_path], env={**os.environ, "XDG_RUNTIME_DIR": runtime}) as daemon:
        try:
            dump(spec, "--address", f"unix:{runtime}/patchfeed.sock", "--transport", "shm", "--batches", 1)
            assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in runtime.iterdir()] == [0, 0]
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    assert list(runtime.iterdir()) == []


def test_a_live_socket_is_kept_and_a_stale_one_replaced(tmp_path, spec):
    address = f"unix:{tmp_path}/feed.sock"
    with Daemon(tmp_path, listen=address) as first:
        assert "another daemon" in run("--root", tmp_path, "--listen", address, program=PATCHFEEDD, status=1).stderr
        dump(spec, "--address", address, "--transport", "shm", "--batches", 1)
        first.process.kill()
    with Daemon(tmp_path, listen=address):
        dump(spec, "--address", address, "--transport", "shm", "--batches", 1)
    assert "exists" in run("--root", tmp_path, "--listen", f"unix:{spec}", program=PATCHFEEDD, status=1).stderr


def test_the_network_needs_an_explicit_flag(tmp_path):
    assert "--insecure" in run("--root", tmp_path, "--listen", "0.0.0.0:0", program=PATCHFEEDD, status=2).stderr


def test_a_named_root_hides_where_the_data_is_mounted(tmp_path, spec):
    expected = dump(spec, "--batches", 1)
    spec.write_text(spec.read_text().replace(str(tmp_path), "root://scans"))
    with Daemon(f"scans={tmp_path}") as daemon:
        np.testing.assert_equal(dump(spec, "--address", daemon.address, "--batches", 1), expected)


def test_a_private_daemon_ends_with_a_killed_parent(spec):
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False

    with subprocess.Popen([PATCHFEED, "bench", spec, "--seconds", "100"]) as client:
        try:
            child = wait_until(lambda: subprocess.run(["pgrep", "-P", str(client.pid)], capture_output=True).stdout)
            wait_until(lambda: "patchfeed-ring" in Path(f"/proc/{client.pid}/maps").read_text())
        finally:
            client.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_running(int(child)))
