"""Servers on loopback that stand in for buckets and the web, with delays and faults on request."""

import atexit
import contextlib
import functools
import http.client
import http.server
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from programs import BUILD, wait_until

ACCESS_KEY = "patchfeed-tests"
SECRET_KEY = "secret-of-the-tests"
CLOUD_VARIABLES = re.compile(r"AWS_|AZURE_|GOOGLE_|CLOUDSDK_|GCE_|GS_|STORAGE_EMULATOR_HOST|(?i:(https?|all)_proxy)")


def keep_away_from_clouds(patch, closed):
    """Hides the user's credentials, and points every cloud and metadata address at `closed`, a URL of our own."""
    for name in list(os.environ):
        if CLOUD_VARIABLES.match(name):
            patch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG"):
        patch.setenv(name, os.devnull)
    for name in (
        "AWS_ENDPOINT_URL",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        "STORAGE_EMULATOR_HOST",
        "GCE_METADATA_HOST",
        "AZURE_STORAGE_SERVICE_ENDPOINT",
        "AZURE_POD_IDENTITY_AUTHORITY_HOST",
    ):
        patch.setenv(name, closed)
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@contextlib.contextmanager
def closed_port():
    """A URL on loopback that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@dataclass
class Exchange:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes
    began: float
    ended: float = 0
    status: int = 0
    sent: range = range(0)  # the bytes of the object

    @property
    def path(self):
        return urllib.parse.unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2]))


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        server = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        exchange = Exchange(self.command, self.path, self.headers, body, time.monotonic())
        server.log.append(exchange)
        fault = server.fault(exchange)
        time.sleep(server.delay)
        if fault == "stall":
            server.stopped.wait(60)
        if fault in ("stall", "drop") or server.stopped.is_set():
            self.close_connection = True
            return
        status, headers, body = (fault, {}, b"") if isinstance(fault, int) else server.answer(exchange)
        start = re.match(r"bytes (\d+)", headers.get("Content-Range", ""))
        first = int(start[1]) if start else 0
        exchange.status, exchange.ended = status, time.monotonic()
        exchange.sent = range(first, first + len(body) if status in (200, 206) else first)
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "hang") else body)
        if fault == "hang":
            server.stopped.wait(60)
        self.close_connection = fault in ("cut", "hang")

    do_GET = do_PUT = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


class Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        # A client hangs up on the loser of a race.
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class Server(contextlib.AbstractContextManager):
    """Answers with `answer(exchange) -> (status, headers, body)`, after `delay` seconds.

    `fault(exchange)` may give a status, or "drop", "stall", "cut" or "hang": the last two send half of the body.
    """

    def __init__(self, answer, port=0, tls=None):
        self.answer, self.delay, self.fault, self.log = answer, 0, lambda _: None, []
        self.stopped = threading.Event()
        self.listener = Listener(("127.0.0.1", port), Handler)
        self.listener.owner = self
        if tls:
            self.listener.socket = tls.wrap_socket(self.listener.socket, server_side=True)
        self.port = self.listener.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self.listener.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        if not self.stopped.is_set():
            self.stopped.set()
            self.listener.shutdown()
            self.listener.server_close()


def answer_file(path, exchange):
    """As a web server that heeds Range and If-None-Match."""
    if not path.is_file():
        return 404, {}, b""
    status = path.stat()
    headers = {"ETag": f'"{status.st_mtime_ns}-{status.st_size}"'}
    if exchange.headers["If-None-Match"] == headers["ETag"]:
        return 304, headers, b""
    wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", exchange.headers["Range"] or exchange.headers["x-ms-range"] or "")
    if not wanted:
        return 200, headers, path.read_bytes()
    first, end = int(wanted[1]), min(int(wanted[2]) + 1, status.st_size)
    if first >= end:
        return 416, {}, b""
    with open(path, "rb") as file:
        body = os.pread(file.fileno(), end - first, first)
    return 206, {**headers, "Content-Range": f"bytes {first}-{end - 1}/{status.st_size}"}, body


def folder_on_the_web(folder, index=True):
    def answer(exchange):
        path = Path(folder) / exchange.path.lstrip("/")
        if ".." in path.parts:
            return 404, {}, b""
        if not (index and path.is_dir()):
            return answer_file(path, exchange)
        if not exchange.path.endswith("/"):
            return 301, {"Location": urllib.parse.quote(exchange.path) + "/"}, b""
        names = ["../", *(child.name + "/" * child.is_dir() for child in path.iterdir())]
        page = "".join(f'<a href="{urllib.parse.quote(name)}">x</a>\n' for name in names)
        return 200, {"Content-Type": "text/html"}, page.encode()

    return answer


def proxy_to(url):
    """The Host header stays, since it is signed."""

    def answer(exchange):
        with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)) as upstream:
            upstream.request(exchange.method, exchange.target, exchange.body or None, dict(exchange.headers))
            response = upstream.getresponse()
            kept = {"etag": "ETag", "content-range": "Content-Range", "content-type": "Content-Type"}
            headers = {kept[name.lower()]: value for name, value in response.getheaders() if name.lower() in kept}
            return response.status, headers, response.read()

    return answer


class S3Server(contextlib.AbstractContextManager):
    """MinIO, which checks signatures, where it is on PATH or .ci/run has installed it. Else moto."""

    def __init__(self):
        import boto3
        import botocore.config

        self.minio = shutil.which("minio", path=f"{BUILD / 'tools/minio/bin'}:{os.environ['PATH']}")
        self.folder = tempfile.TemporaryDirectory()
        with closed_port() as self.url:
            pass
        self.start()
        self.client = boto3.session.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=botocore.config.Config(retries={"max_attempts": 10})
        )

    def start(self):
        address = self.url.removeprefix("http://")
        moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", address.partition(":")[2]]
        settings = {"ROOT_USER": ACCESS_KEY, "ROOT_PASSWORD": SECRET_KEY, "BROWSER": "off", "UPDATE": "off"}
        self.process = subprocess.Popen(
            [self.minio, "server", "--quiet", "--address", address, self.folder.name + "/data"] if self.minio else moto,
            env={**os.environ, "HOME": self.folder.name, **{f"MINIO_{key}": text for key, text in settings.items()}},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

        def is_ready():
            assert self.process.poll() is None, "the S3 server ended"
            with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection(address)) as connection:
                connection.request("GET", "/minio/health/cluster" if self.minio else "/")
                return connection.getresponse().status == 200
            time.sleep(0.1)

        wait_until(is_ready, 120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *exception):
        self.kill()
        self.folder.cleanup()


class Bucket:
    def __init__(self, server):
        self.server, self.client = server, server.client
        self.name = f"b-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)
        self.variables = {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }

    def upload(self, path, key):
        """A file, or a folder with all that is in it. Returns its URL."""
        path = Path(path)
        for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
            self.client.put_object(Bucket=self.name, Key=str(key / file.relative_to(path)), Body=file.read_bytes())
        return f"{self.url}/{key}"

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def download(self, prefix, folder):
        for key in self.keys(prefix.rstrip("/") + "/"):
            path = Path(folder) / Path(key).relative_to(prefix)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())
        return folder


@functools.cache
def shared_s3_server():
    server = S3Server()
    atexit.register(server.__exit__)
    return server


@pytest.fixture(scope="session")
def s3_server():
    return shared_s3_server()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """An empty one, with AWS's variables set for it."""
    made = Bucket(s3_server)
    for name, value in made.variables.items():
        monkeypatch.setenv(name, value)
    return made


@pytest.fixture
def web(tmp_path):
    """Serves `web.folder`."""
    folder = tmp_path / "served"
    folder.mkdir()
    with Server(folder_on_the_web(folder)) as server:
        server.folder = folder
        yield server
