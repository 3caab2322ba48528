"""Tries an installed patchfeed, in the folder that tests/install/run has filled. With --bare, it is a wheel's."""

import ctypes
import http.server
import json
import os
import platform
import re
import socket
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import nibabel
import numpy as np

BARE = "--bare" in sys.argv
# As torch does. A wheel's own libstdc++ must not mix with it.
if Path("/etc/debian_version").exists():
    ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)

import patchfeed  # noqa: E402

T1, ATLAS = (np.asarray(nibabel.load(f"mri/{name}.nii.gz").dataobj).T for name in ("ch2", "aal"))


def cli(*words, status=0):
    result = subprocess.run(["patchfeed", *words], capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stderr
    return result


def reference_job():
    job = Path("job.yaml")
    job.write_text(Path("examples/reference.yaml").read_text().replace("/usr/share/mricron/templates", "mri"))
    seen = np.zeros_like(ATLAS)
    with patchfeed.Loader(job, memory="256MiB") as loader:
        for batch in loader:
            centers = tuple(batch["center"].T)
            seen[centers] = batch["target"].ravel()
            assert np.array_equal(batch["patch75"][:, 0, 0, 37, 37], T1[centers])
    assert np.array_equal(seen, ATLAS)
    with patchfeed.Loader(job, memory="256MiB", transport="grpc") as loader:
        batch = next(iter(loader))
        assert np.array_equal(batch["patch75"][:, 0, 0, 37, 37], T1[tuple(batch["center"].T)])


def tcp():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with subprocess.Popen(["patchfeedd", "--root", "mri", "--listen", address], stderr=subprocess.DEVNULL) as daemon:
        try:
            with patchfeed.Loader("job.yaml", address=address, transport="grpc") as loader:
                batch = next(iter(loader))
                assert np.array_equal(batch["patch75"][:, 0, 0, 37, 37], T1[tuple(batch["center"].T)])
        finally:
            daemon.terminate()


def formats():
    data = T1[60:80, 80:120, 70:110]
    np.save("small.npy", data)
    for name in ("a.h5", "a.zarr", "a.nii.gz", "a.tif", "a.nrrd", "a.mha"):
        cli("convert", "small.npy", name)
        assert np.array_equal(patchfeed.open(name)[...], data), name
    Path("cut.h5").write_bytes(Path("a.h5").read_bytes()[:900])
    try:
        patchfeed.open("cut.h5")[...]
    except patchfeed.Error as error:
        assert "cut.h5" in str(error)
    else:
        raise AssertionError("a truncated file was read")


def programs():
    report = json.loads(cli("doctor", "--json").stdout)
    for name in ("daemon", "dicom", "slides"):
        # The loader only lists and binds what the program needs.
        tracing = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}
        listed = subprocess.run(report[name]["value"], env=tracing, capture_output=True, text=True, check=True)
        assert not re.search("not found|undefined", listed.stdout + listed.stderr), listed
        outside = {soname for soname, path in re.findall(r"(\S+) => (\S+)", listed.stdout) if "patchfeed" not in path}
        assert not BARE or all(re.match(r"lib(c|m|dl|rt|pthread|resolv|util|gcc_s)\.", name) for name in outside), (
            outside
        )


class Ranges(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        content = Path("small.npy").read_bytes()
        first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
        part = content[int(first) : int(last or len(content)) + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(part)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(part)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def system_authorities():
    for name, status in [("trusted", 0), ("unknown", 1)]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"{name}.pem", f"{name}.key")
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.handle_error = lambda *_: None  # the client hangs up without a word
            threading.Thread(target=server.serve_forever, daemon=True).start()
            result = cli("inspect", f"https://127.0.0.1:{server.server_port}/small.npy", status=status)
            assert "20x40x40" in result.stdout if status == 0 else "certificate" in result.stderr, result
            server.shutdown()


def tutorial():
    os.mkdir("tutorial")
    subprocess.run([sys.executable, "../tests/python/tutorial.py"], cwd="tutorial", check=True)


print(f"Python {platform.python_version()} on {os.confstr('CS_GNU_LIBC_VERSION')}, as user {os.getuid()}", flush=True)
for check in [formats, programs, *([system_authorities] if BARE else []), tutorial, reference_job, tcp]:
    check()
    print(f"  ok: {check.__name__}", flush=True)
