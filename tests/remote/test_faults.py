"""What a server does wrong is an error that names the URL, never a value; and secrets stay secret."""

import json
import shutil
import ssl
import subprocess

import numpy as np
import patchfeed
import pytest
import zarr
from buckets import Server, closed_port, folder_on_the_web
from programs import Daemon, dump, run
from remote.test_streams import NO_CACHE, VOLUME, assert_same_stream, spec_for, write_array


def refusal(url):
    with pytest.raises(patchfeed.Error) as caught:
        patchfeed.open(url)[:]
    return str(caught.value)


def change_answers(server, change):
    """`change(exchange, status, headers, body)` gives the answer, or None to leave it."""
    plain = server.answer

    def answer(exchange):
        given = plain(exchange)
        return change(exchange, *given) or given

    server.answer = answer


@pytest.mark.parametrize(("fault", "cause"), [(503, "503"), ("cut", "cut short"), ("stall", "no answer")])
def test_a_lasting_fault_meets_a_deadline(tmp_path, web, monkeypatch, fault, cause):
    write_array(web.folder, "a.zarr")
    web.fault = lambda exchange: fault if "/c/" in exchange.path else None
    monkeypatch.setenv("PATCHFEED_REMOTE_TIMEOUT", "0.5")
    message = run("bench", spec_for(tmp_path, f"{web.url}/a.zarr"), *NO_CACHE, status=1).stderr
    assert f"{web.url}/a.zarr/c/" in message and cause in message


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("s3:/", "write s3://"),
        ("https:/", "write https://"),
        ("root:/", "write root://"),
        ("gcs://", "gs://"),
        ("S3://", "s3://"),
    ],
)
def test_a_mistyped_url_is_not_taken_for_a_file(tmp_path, start, cause):
    np.save(tmp_path / "a.npy", VOLUME)
    assert cause in refusal(f"{start}scans/a.zarr")
    assert (
        cause in run("dump", spec_for(tmp_path, f"{start}scans/{{id}}.zarr"), "--out", tmp_path / "o", status=1).stderr
    )
    assert cause in run("convert", "a.npy", f"{start}scans/a.zarr", cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize("name", ["root", "s3", "file"])
def test_a_real_store_may_have_the_name_of_a_scheme(tmp_path, monkeypatch, name):
    zarr.open_group(tmp_path / name).create_array("a", data=VOLUME)
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(patchfeed.open(f"{name}:/a")[:], VOLUME)


def test_a_server_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setenv("PATCHFEED_REMOTE_TIMEOUT", "0.3")
    with closed_port() as url:
        assert f"{url}/a.npy" in refusal(f"{url}/a.npy")


def test_a_server_that_is_not_there_is_not_tried_for_each_file(tmp_path):
    with closed_port() as url:
        (tmp_path / "cases.csv").write_text("id\n" + "".join(f"{number}\n" for number in range(200)))
        spec = spec_for(tmp_path, url + "/{id}.npy", subjects={"manifest": str(tmp_path / "cases.csv")})
        result = run("check", spec, status=1)
    assert "cannot reach" in result.stdout + result.stderr


def test_a_server_that_ignores_range_is_refused(web):
    path = write_array(web.folder, "a.npy")
    change_answers(web, lambda *_: (200, {}, path.read_bytes()))
    assert "ignores Range" in refusal(f"{web.url}/a.npy")


def test_a_range_that_comes_in_parts_is_completed(web):
    write_array(web.folder, "a.npy")
    change_answers(web, lambda _, status, headers, body: (status, headers, body[:50000]))
    np.testing.assert_array_equal(patchfeed.open(f"{web.url}/a.npy")[:], VOLUME)
    change_answers(web, lambda _, status, headers, body: (status, headers, b""))
    assert "short body" in refusal(f"{web.url}/a.npy")


def test_an_object_that_changes_is_an_error(web):
    write_array(web.folder, "a.npy")
    array = patchfeed.open(f"{web.url}/a.npy")
    write_array(web.folder, "a.npy", ~VOLUME)
    with pytest.raises(patchfeed.DataError, match="a.npy: .*changed"):
        array[:]


def test_a_removed_array_is_not_fill(web):
    path = write_array(web.folder, "a.zarr")
    array = patchfeed.open(f"{web.url}/a.zarr")
    shutil.rmtree(path)
    with pytest.raises(patchfeed.DataError, match="removed"):
        array[:]


@pytest.mark.parametrize("name", ["a.zarr", "old.zarr"])
def test_403_is_absence_only_where_allowed(tmp_path, web, monkeypatch, name):
    values = VOLUME.copy()
    values[:16] = 0
    write_array(web.folder, name, values)
    web.answer = folder_on_the_web(web.folder, index=False)
    code = ["AccessDenied"]
    change_answers(
        web, lambda _, status, *rest: status == 404 and (403, {}, f"<Error><Code>{code[0]}</Code></Error>".encode())
    )
    assert f"PATCHFEED_FORBIDDEN_IS_ABSENT={web.url}" in refusal(f"{web.url}/{name}")
    monkeypatch.setenv("PATCHFEED_FORBIDDEN_IS_ABSENT", web.url)
    assert_same_stream(tmp_path, web.folder / name, f"{web.url}/{name}")
    code[0] = "InvalidAccessKeyId"
    assert "InvalidAccessKeyId" in refusal(f"{web.url}/{name}")


def test_a_missing_bucket_or_key_is_named(bucket):
    assert "NoSuchBucket" in refusal("s3://no-such-bucket/a.npy")
    assert f"{bucket.url}/a.npy: no such file" in refusal(f"{bucket.url}/a.npy")


def test_a_shared_daemon_keeps_to_its_roots(tmp_path, web):
    write_array(web.folder, "closed/a.npy")
    write_array(web.folder, "open/a.npy")
    moves = {"/open/in.npy": "a.npy?sig=hush", "/open/out.npy": "/closed/a.npy?sig=hush"}
    change_answers(web, lambda each, *_: each.path in moves and (302, {"Location": moves[each.path]}, b""))
    with Daemon("/", "--root", f"pub={web.url}/open") as daemon:
        flags = ("--address", daemon.address)
        assert_same_stream(tmp_path, web.folder / "open/a.npy", "root://pub/in.npy", *flags)
        for path in ("closed/a.npy", "open/../closed/a.npy", "open/%2e%2e/closed/a.npy", "open/out.npy"):
            message = run("bench", spec_for(tmp_path, f"{web.url}/{path}"), *flags, status=1).stderr
            assert "outside the daemon's roots" in message and "hush" not in message
    assert not [each for each in web.log if "closed" in each.path]


@pytest.mark.parametrize("name", ["a.h5", "a.zarr"])
def test_a_signed_query_is_used_and_never_shown(tmp_path, web, name):
    write_array(web.folder, name)
    web.fault = lambda exchange: None if exchange.query.get("sig", "").startswith("hush-good") else 403
    url = f"{web.url}/{name}?sv=1&sig="
    cache = tmp_path / "cache"
    with Daemon(web.url, "--cache-dir", cache, "--metrics", "127.0.0.1:0") as daemon:
        flags = ("--address", daemon.address)
        assert_same_stream(tmp_path, web.folder / name, url + "hush-good", *flags)
        with patchfeed.Loader(spec_for(tmp_path, url + "hush-good"), address=daemon.address) as loader:
            state = loader.state_dict()
        # A renewed signature names the same data.
        web.log.clear()
        with patchfeed.Loader(spec_for(tmp_path, url + "hush-good-2"), address=daemon.address) as loader:
            loader.load_state_dict(state)
        dump(spec_for(tmp_path, url + "hush-good-2"), *flags)
        assert not [each for each in web.log if each.sent]
        shown = [
            json.dumps(state),
            repr(patchfeed.open(url + "hush-good")),
            run("inspect", url + "hush-good").stdout,
            refusal(url + "hush-bad"),
        ]
        for path in (url + "hush-bad", f"{web.url}/{name}", f"{web.url}/gone.npy?sig=hush-good"):
            shown.append(run("bench", spec_for(tmp_path, path), *flags, status=1).stderr)
        checked = run("check", spec_for(tmp_path, url + "hush-bad"), "--json", status=1)
        shown += [checked.stdout, checked.stderr, daemon.log.read_text(), str(daemon.metrics())]
    shown.append(run("cache", "list", "--json", "--cache-dir", cache).stdout)
    assert not [text for text in shown if "hush" in text]
    assert not [path for path in cache.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


def test_tls_is_verified(tmp_path, web, monkeypatch):
    write_array(web.folder, "a.npy")
    pem, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1", "-out", pem, "-keyout", key], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)
    for name in ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    with Server(web.answer, tls=context) as server:
        assert "certificate" in run("inspect", f"{server.url}/a.npy", status=1).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert_same_stream(tmp_path, web.folder / "a.npy", f"{server.url}/a.npy")
        assert "certificate" in run("inspect", f"https://localhost:{server.port}/a.npy", status=1).stderr
        server.answer = lambda _: (302, {"Location": f"{web.url}/a.npy"}, b"")
        assert "from HTTPS to HTTP" in run("inspect", f"{server.url}/a.npy", status=1).stderr
