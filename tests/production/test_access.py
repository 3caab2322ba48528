"""Each rule of access refuses whom it should, and lets the others in."""

import json
import mmap
import os
import pwd
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import grpc
import h5py
import numpy as np
import patchfeed
import pytest
from production.scans import METRICS
from production.wire import RawStream, status
from programs import BUILD, PATCHFEEDD, Daemon, run, wait_until, write_spec

USER, GROUP = 64001, 64002
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a client as another user")


@pytest.fixture
def shared_folder(scans):
    """A folder that every user may enter, with the CLI and the spec in it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o755)
        for path in [BUILD / "bin" / "patchfeed", scans.path]:
            os.chmod(shutil.copy(path, name), 0o755)
        yield Path(name)


def bench_as_another_user(folder, status, transport="shm", **identity):
    words = ["bench", folder / "job.json", "--address", f"unix:{folder}/feed.sock", "--transport", transport]
    options = {"user": USER, "group": USER, "extra_groups": [], "env": {"PATCHFEED_CONNECT_TIMEOUT": "2"}, **identity}
    return run(*words, "--seconds", 0.01, program=folder / "patchfeed", status=status, cwd=folder, **options).stderr


def modes(folder):
    return [(stat.S_IMODE(path.stat().st_mode), path.stat().st_gid) for path in folder.glob("feed.sock*")]


@needs_root
def test_the_socket_refuses_another_user_by_mode_and_by_credentials(scans, shared_folder):
    with Daemon(scans.folder, listen=f"unix:{shared_folder}/feed.sock") as daemon:
        assert modes(shared_folder) == [(0o600, 0)] * 2
        assert "--socket-group" in bench_as_another_user(shared_folder, 1)
        for path in shared_folder.glob("feed.sock*"):
            path.chmod(0o666)
        assert "the right user" in bench_as_another_user(shared_folder, 1, "grpc")
        assert f"refused user {USER}" in daemon.log.read_text()
        assert "opened a stream" not in daemon.log.read_text()


@needs_root
def test_a_socket_group_lets_its_members_in_and_no_others(scans, shared_folder):
    with Daemon(scans.folder, "--socket-group", GROUP, listen=f"unix:{shared_folder}/feed.sock"):
        assert modes(shared_folder) == [(0o660, GROUP)] * 2
        bench_as_another_user(shared_folder, 0, group=GROUP)
        bench_as_another_user(shared_folder, 0, extra_groups=[GROUP + 1, GROUP])
        for path in shared_folder.glob("feed.sock*"):
            path.chmod(0o666)
        bench_as_another_user(shared_folder, 1, extra_groups=[GROUP + 1])


def bench_over_tcp(folder, daemon, status, user=USER):
    words = ["bench", folder / "job.json", "--address", daemon.address, "--seconds", 0.01]
    options = {"user": user, "group": user, "extra_groups": [], "env": {}, "cwd": folder}
    return run(*words, program=folder / "patchfeed", status=status, **options).stderr


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@needs_root
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_loopback_without_a_token_refuses_another_user(scans, shared_folder, host):
    if host == "[::1]" and not has_ipv6():
        pytest.skip("this host has no IPv6 loopback")
    with Daemon(scans.folder, listen=f"{host}:0") as daemon:
        assert f"user {USER} may not use this daemon" in bench_over_tcp(shared_folder, daemon, 1)
        assert "opened a stream" not in daemon.log.read_text()
        bench_over_tcp(shared_folder, daemon, 0, user=0)
        run("--probe", "--listen", daemon.address, program=shutil.copy(PATCHFEEDD, shared_folder), user=USER)


@needs_root
def test_loopback_lets_in_the_daemons_user_the_sockets_group_and_with_insecure_anyone(scans, shared_folder):
    nobody = pwd.getpwnam("nobody")
    flags = ["--listen", f"unix:{shared_folder}/feed.sock", "--socket-group", nobody.pw_gid]
    with Daemon(scans.folder, *flags, listen="127.0.0.1:0") as daemon:
        bench_over_tcp(shared_folder, daemon, 0, user=nobody.pw_uid)
        bench_over_tcp(shared_folder, daemon, 1)
    with Daemon(scans.folder, "--insecure", listen="127.0.0.1:0") as daemon:
        bench_over_tcp(shared_folder, daemon, 0)

    home = shared_folder / "home"
    shutil.copytree(scans.folder, home)
    os.chown(home, USER, USER)
    write_spec(shared_folder, {**scans.spec, "sources": {"a": {"path": f"{home}/scan-{{id}}.npy"}}})
    # The launcher runs a copy of the daemon that this user can reach.
    launcher = ["sh", "-c", f'shift; exec {shutil.copy(PATCHFEEDD, shared_folder)} "$@"', "sh"]
    identity = {"user": USER, "group": USER, "extra_groups": []}
    with Daemon(home, "--cache-dir", home / "cache", listen="127.0.0.1:0", launcher=launcher, **identity) as daemon:
        bench_over_tcp(shared_folder, daemon, 0)
        bench_over_tcp(shared_folder, daemon, 1, user=USER + 1)


def tls(keys):
    return ["--tls-cert", keys / "daemon.pem", "--tls-key", keys / "daemon.key"]


def test_the_network_needs_tls_and_authentication_together(scans, keys):
    # Refused before anything is bound.
    for flags in [[], tls(keys), ["--token-file", keys / "token"]]:
        for host in ["0.0.0.0", "[::]", "feed.example"]:
            result = run("--root", scans.folder, "--listen", f"{host}:0", *flags, program=PATCHFEEDD, status=2)
            assert "--insecure" in result.stderr


def test_credentials_that_cannot_work_stop_the_start(scans, keys, tmp_path):
    (tmp_path / "short").write_text("secret\n")
    for flags, code, phrase in [
        (tls(keys)[:2], 2, "--tls-key"),
        (["--tls-client-ca", keys / "ca.pem"], 2, "--tls-cert"),
        (["--token-file", tmp_path / "short"], 2, "openssl rand"),
        (["--token-file", tmp_path / "absent"], 2, "absent: cannot read"),
        ([*tls(keys)[:3], keys / "token"], 2, "not PEM"),
        ([*tls(keys)[:3], keys / "client.key"], 1, "--tls-key is --tls-cert's"),
        (["--listen", "127.0.0.2:0"], 2, "a second one"),
    ]:
        result = run("--root", scans.folder, "--listen", "127.0.0.1:0", *flags, program=PATCHFEEDD, status=code)
        assert phrase in result.stderr
        assert "secret" not in result.stderr


def test_a_token_over_tls(scans, keys, monkeypatch):
    flags = [*tls(keys), "--token-file", keys / "token", "--listen", f"unix:{scans.folder}/feed.sock", *METRICS]
    with Daemon(scans.folder, *flags, listen="127.0.0.1:0") as daemon:
        for options, error, phrase in [
            ({"tls_ca": keys / "ca.pem"}, patchfeed.AccessError, "no token"),
            ({"tls_ca": keys / "ca.pem", "token_file": keys / "wrong"}, patchfeed.AccessError, "wrong token"),
            ({"tls_ca": keys / "stranger.pem", "token_file": keys / "token"}, patchfeed.AccessError, "not trusted"),
            ({"token_file": keys / "token", "connect_timeout": 0.3}, patchfeed.UnavailableError, "lacks TLS"),
        ]:
            with pytest.raises(error, match=phrase):
                patchfeed.Loader(scans.path, address=daemon.address, **options)
        assert "opened a stream" not in daemon.log.read_text()
        assert daemon.metrics()['errors_total{kind="access"}'] == 2
        with patchfeed.Loader(scans.path, address=f"unix:{scans.folder}/feed.sock", transport="shm") as loader:
            scans.check_epoch(loader)
        monkeypatch.setenv("PATCHFEED_TLS_CA", str(keys / "ca.pem"))
        monkeypatch.setenv("PATCHFEED_TOKEN_FILE", str(keys / "token"))
        for transport in ["grpc", "shm"]:
            with patchfeed.Loader(scans.path, address=daemon.address, transport=transport) as loader:
                scans.check_epoch(loader)
        assert "0123456789" not in daemon.log.read_text()


def test_a_stream_needs_the_token_even_without_asking_for_status_first(scans, keys):
    with Daemon(scans.folder, "--token-file", keys / "token", listen="127.0.0.1:0") as daemon:
        with RawStream(daemon.address, scans.spec) as stream, pytest.raises(grpc.RpcError) as refusal:
            stream.receive("opened")
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
        with pytest.raises(patchfeed.AccessError, match="does not speak TLS"):
            patchfeed.Loader(scans.path, address=daemon.address, tls_ca=keys / "ca.pem")


def test_a_client_certificate(scans, keys):
    def identity(name):
        return {"tls_cert": keys / f"{name}.pem", "tls_key": keys / f"{name}.key"}

    with Daemon(scans.folder, *tls(keys), "--tls-client-ca", keys / "ca.pem", listen="127.0.0.1:0") as daemon:
        common = {"address": daemon.address, "tls_ca": keys / "ca.pem", "transport": "grpc"}
        for options in [{}, identity("stranger")]:
            with pytest.raises(patchfeed.UnavailableError, match="client certificate"):
                patchfeed.Loader(scans.path, **common, **options, connect_timeout=0.3)
        assert "opened a stream" not in daemon.log.read_text()
        with patchfeed.Loader(scans.path, **common, **identity("client")) as loader:
            scans.check_epoch(loader)


def test_a_certificate_for_another_name_is_refused(scans, keys):
    with (
        Daemon(scans.folder, *tls(keys), listen="127.0.0.2:0") as daemon,
        pytest.raises(patchfeed.AccessError, match="not trusted"),
    ):
        patchfeed.Loader(scans.path, address=daemon.address, tls_ca=keys / "ca.pem")


def escapes(root, outside):
    """Paths under `root` that lead to the files in `outside`."""
    (root / "link.npy").symlink_to(outside / "a.npy")
    (root / "folder").symlink_to(outside)
    with h5py.File(root / "link.h5", "w") as file:
        file["a"] = h5py.ExternalLink(str(outside / "a.h5"), "a")
    with h5py.File(root / "storage.h5", "w") as file:
        file.create_dataset("a", (4, 4, 4), "u1", external=[(str(outside / "a.raw"), 0, 64)])
    with h5py.File(root / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((4, 4, 4), "u1")
        layout[:] = h5py.VirtualSource(str(outside / "a.h5"), "a", (4, 4, 4))
        file.create_virtual_dataset("a", layout)
    raw = outside / "a.raw"
    (root / "a.nhdr").write_text(
        f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 4 4 4\nencoding: raw\ndata file: {raw}\n"
    )
    (root / "a.mhd").write_text(f"NDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\nElementDataFile = {raw}\n")
    inside = ["link.npy", "folder/a.npy", "link.h5:/a", "storage.h5:/a", "virtual.h5:/a", "a.nhdr", "a.mhd"]
    return [f"{root}/{name}" for name in [*inside, "../outside/a.npy", "../outside/{id}.npy"]] + [
        "root://data/../outside/a.npy"
    ]


def refusal_of(daemon, spec):
    with pytest.raises(patchfeed.AccessError) as refusal:
        patchfeed.Loader(spec, address=daemon.address)
    return str(refusal.value)


def reading(path):
    return {
        "sources": {"a": {"path": path}},
        "sampler": {"kind": "whole"},
        "fields": {"x": {"source": "a"}},
        "batch": 1,
    }


def test_nothing_outside_the_roots_is_read_or_revealed(scans, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    values = np.full((4, 4, 4), 7, "u1")
    np.save(outside / "a.npy", values)
    values.tofile(outside / "a.raw")
    with h5py.File(outside / "a.h5", "w") as file:
        file["a"] = values
    (outside / "hint.npy").symlink_to(tmp_path / "hidden" / "b.npy")
    (outside / "loop.npy").symlink_to("loop.npy")
    specs = [reading(path) for path in escapes(scans.folder, outside)]

    with Daemon(f"data={scans.folder}", "--root", outside) as daemon:
        for spec in specs[:-2] + specs[-1:]:
            with patchfeed.Loader(spec, address=daemon.address) as loader:
                np.testing.assert_array_equal(next(iter(loader))["x"][0, 0], values)
    specs += [reading(f"{outside}/{name}") for name in ["hint.npy", "loop.npy"]]
    specs += [
        {**scans.spec, "subjects": {"manifest": f"{outside}/a.raw"}},
        {**scans.spec, "sampler": {"kind": "points", "path": f"{outside}/a.raw"}},
        {**scans.spec, "fields": {"x": {"source": "a", "size": [1, 1, 1], "normalize": {"from": f"{outside}/a.raw"}}}},
    ]
    with Daemon(f"data={scans.folder}") as daemon:
        refusals = [refusal_of(daemon, spec) for spec in specs]
        assert [text for text in refusals if f"--root {outside}" not in text] == []
        shutil.rmtree(outside)
        assert [refusal_of(daemon, spec) for spec in specs] == refusals


def test_different_mounts_meet_in_a_named_root(scans, tmp_path):
    mount = tmp_path / "mount"
    mount.mkdir()
    # In the daemon's namespace the data is at `mount` alone, and in ours `mount` is empty.
    script = f'mount --bind {scans.folder} {mount} && mount -t tmpfs none {scans.folder} && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*launcher, "true"]).returncode != 0:
        pytest.skip("this user may not make a mount namespace")
    spec = json.loads(json.dumps(scans.spec).replace(str(scans.folder), "root://scans"))
    with Daemon(f"scans={mount}", launcher=launcher) as daemon:
        assert list(mount.iterdir()) == []
        assert "outside" in refusal_of(daemon, scans.spec)
        with patchfeed.Loader(spec, address=daemon.address, transport="shm") as loader:
            scans.check_epoch(loader)
        with (
            patchfeed.Loader({**spec, "sampler": {"kind": "grid"}}, address=daemon.address) as loader,
            pytest.raises(patchfeed.UsageError, match="is source data"),
        ):
            patchfeed.Stitcher(loader, scans.folder / "scan-{id}.npy", overwrite=True)


def test_limits_are_refused_with_their_figures(scans, tmp_path):
    with Daemon(scans.folder, "--max-streams", 2, "--memory", "128MiB") as daemon:
        for text, phrase in [
            ("#" * 2**20 + "\nbatch: 1", "1 MiB"),
            ("sources: " + "[" * 100_000, "nested"),
            (
                "sources: {a: &a {path: [" + "x," * 50_000 + "]}" + "".join(f", s{i}: *a" for i in range(20_000)) + "}",
                "anchors",
            ),
            (json.dumps({**scans.spec, "batch": 2**24 + 1}), str(2**24)),
            (json.dumps({**scans.spec, "batch": 2**20}), "128.0 MiB"),
        ]:
            (tmp_path / "job.yaml").write_text(text)
            with pytest.raises(patchfeed.Error, match=phrase):
                patchfeed.Loader(tmp_path / "job.yaml", address=daemon.address)
        with (
            RawStream(daemon.address, {**scans.spec, "orientation": "x" * 2**21}) as stream,
            pytest.raises(grpc.RpcError, match="larger than max"),
        ):
            stream.receive("opened")
        wait_until(lambda: status(daemon.address).streams == 0)
        with patchfeed.Loader(scans.path, address=daemon.address) as first:
            with (
                patchfeed.Loader(scans.path, address=daemon.address),
                pytest.raises(patchfeed.ResourceError, match="2 streams.*--max-streams"),
            ):
                patchfeed.Loader(scans.path, address=daemon.address)
            patchfeed.Loader(scans.path, address=daemon.address).close()
            scans.check_epoch(first)


def test_the_daemon_trusts_nothing_in_the_ring(scans):
    with Daemon(scans.folder) as daemon, RawStream(daemon.address, scans.spec, shared_memory=True) as stream:
        opened = stream.receive("opened")
        assert stream.ask_for_ring(bytes(16)) == []
        (descriptor,) = stream.ask_for_ring(opened.ring.token)
        assert stream.ask_for_ring(opened.ring.token) == []
        with pytest.raises(PermissionError):
            os.ftruncate(descriptor, 0)
        scribble = "import mmap, os; m = mmap.mmap(0, 0)\nwhile True: m[:] = os.urandom(len(m))"
        with subprocess.Popen([sys.executable, "-c", scribble], stdin=descriptor) as scribbler:
            try:
                wait_until(lambda: any(os.pread(descriptor, 64, 0)))
                for step in range(scans.steps):
                    stream.send(fetch={"step": step, "slot": step % opened.ring.slots, "waited_seconds": 1e300})
                    stream.receive("batch")
            finally:
                scribbler.kill()
        stream.send(fetch={"step": 3})
        x = stream.receive("batch").tensors[0]
        got = np.frombuffer(mmap.mmap(descriptor, 0), "f4", np.prod(x.shape), x.offset)
        np.testing.assert_array_equal(got.reshape(x.shape), scans.batch(0, 3))
        os.close(descriptor)
        assert status(daemon.address).totals.trainer_wait_seconds < 1000
        stream.send(fetch={"slot": opened.ring.slots})
        with pytest.raises(grpc.RpcError, match="fetch.slot"):
            stream.receive("batch")


def test_calls_that_need_no_token_cannot_pile_up(scans, keys):
    release = threading.Event()
    with (
        Daemon(scans.folder, "--token-file", keys / "token", listen="127.0.0.1:0") as daemon,
        grpc.insecure_channel(daemon.address) as channel,
    ):
        reflect = channel.stream_stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
        try:
            calls = [reflect(iter(release.wait, True)) for _ in range(80)]
            wait_until(lambda: sum(not call.done() for call in calls) <= 32)
            with patchfeed.Loader(scans.path, address=daemon.address, token_file=keys / "token") as loader:
                scans.check_epoch(loader)
        finally:
            release.set()
