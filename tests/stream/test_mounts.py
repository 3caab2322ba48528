"""Data behind a real FUSE mount, which the kernel does not treat as a disk."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import patchfeed
import pytest
from production.wire import status
from programs import Daemon, run, wait_until
from stream.test_changes import VALUES, WRITERS, epoch, spec_of


@pytest.fixture
def mount(tmp_path):
    """Shows tmp_path/data, and hangs while tmp_path/gate exists."""
    folders = [tmp_path / "data", tmp_path / "mount"]
    for folder in folders:
        folder.mkdir()
    script = Path(__file__).with_name("stalling_mount.py")
    with subprocess.Popen([sys.executable, script, *folders, tmp_path / "gate"], stderr=subprocess.PIPE) as server:
        wait_until(lambda: os.path.ismount(folders[1]) or server.poll() is not None)
        if server.poll() is not None:
            pytest.skip(f"FUSE cannot mount here: {server.stderr.read().decode()[-200:]}")
        yield folders[1]
        (tmp_path / "gate").unlink(missing_ok=True)
        server.terminate()


def test_every_format_streams_from_a_mount(tmp_path, mount):
    with Daemon(tmp_path, "--cache-size", 0) as daemon:
        for name, write in WRITERS.items():
            write(tmp_path / "data" / name)
            with patchfeed.Loader(spec_of(mount / name), address=daemon.address) as loader:
                assert np.array_equal(epoch(loader), VALUES), name


def test_a_hung_mount_stops_only_its_own_streams_and_is_named(tmp_path, mount):
    WRITERS["a.zarr"](tmp_path / "data/hung.zarr")
    WRITERS["a.zarr"](tmp_path / "sound.zarr")
    with Daemon(tmp_path, "--threads", 1, "--metrics", "127.0.0.1:0") as daemon, ThreadPoolExecutor() as pool:
        hung = patchfeed.Loader(spec_of(mount / "hung.zarr"), address=daemon.address)
        (tmp_path / "gate").touch()
        try:
            waiting = pool.submit(epoch, hung)
            wait_until(lambda: "hung.zarr/c/" in daemon.log.read_text())
            with patchfeed.Loader(spec_of(tmp_path / "sound.zarr"), address=daemon.address) as sound:
                assert np.array_equal(epoch(sound), VALUES)
            assert "hung.zarr/c/" in status(daemon.address).stuck_reads[0].path
            assert any("stuck_read_seconds" in name and "hung.zarr/c/" in name for name in daemon.metrics())
            top = ["top", "--address", daemon.address, "--once", "--interval", 0.1]
            assert "hung.zarr/c/" in run(*top).stdout
            assert json.loads(run(*top, "--json").stdout)["stuck_reads"][0]["seconds"] > 5
            assert not waiting.done()
        finally:
            (tmp_path / "gate").unlink()
        assert np.array_equal(waiting.result(), VALUES)
        hung.close()
