"""The daemon's descriptors, and connections that open no stream."""

import contextlib
import resource
import socket
import ssl

import patchfeed
import pytest
from programs import MIB, Daemon, status_bytes

# HTTP/2's preface and an empty SETTINGS frame.
GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
FLOOD = 600


def test_the_daemon_raises_its_descriptor_limit(scans):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with Daemon(scans.folder, launcher=["prlimit", f"--nofile=64:{hard}"]) as daemon:
        assert resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)


def connect(address, ca):
    if address.startswith("unix:"):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(address.removeprefix("unix:"))
        return connection
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)), timeout=60)
    if ca is None:
        return connection
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca)
    context.set_alpn_protocols(["h2"])
    return context.wrap_socket(connection, server_hostname=host)


@pytest.mark.parametrize("kind", ["unix", "tcp", "tls"])
def test_idle_connections_take_little_memory_and_end_no_stream(scans, keys, kind):
    ca = keys / "ca.pem" if kind == "tls" else None
    flags = ["--tls-cert", keys / "daemon.pem", "--tls-key", keys / "daemon.key"] if ca else []
    with (
        Daemon(scans.folder, *flags, listen=None if kind == "unix" else "127.0.0.1:0") as daemon,
        patchfeed.Loader(scans.path, address=daemon.address, tls_ca=ca) as early,
        contextlib.ExitStack() as idle,
    ):
        scans.check_epoch(early)
        before = status_bytes(daemon.process.pid, "VmRSS")
        for _ in range(FLOOD):
            # The daemon may hang up on any of them at any time.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                idle.enter_context(connect(daemon.address, ca)).sendall(GREETING)
        with patchfeed.Loader(scans.path, address=daemon.address, tls_ca=ca) as late:
            scans.check_epoch(late)
        scans.check_epoch(early, epoch=1)
        # With no limit they take 21 KiB each, and several times that with TLS.
        assert daemon.peak_rss() - before < (12 if ca else 8) * MIB
        assert daemon.log.read_text().count("opened a stream") == 2


def test_silent_connections_to_the_ring_hold_nobody_up(scans):
    with Daemon(scans.folder) as daemon, contextlib.ExitStack() as silent:
        for _ in range(200):
            silent.enter_context(connect(daemon.address + ".ring", None))
        with patchfeed.Loader(scans.path, address=daemon.address, transport="shm") as loader:
            scans.check_epoch(loader)
