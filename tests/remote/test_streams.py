"""A stream from URLs has the bytes of the local one, and takes few requests."""

import collections
import json
import os
import random
import subprocess
import threading
import time

import h5py
import numpy as np
import patchfeed
import pytest
import tifffile
import zarr
from buckets import Server, folder_on_the_web, proxy_to
from formats.conformance import sample
from programs import MIB, PATCHFEED, Daemon, bench, dump, run, wait_until, write_spec

VOLUME = sample((40, 96, 128), "i4")
ARRAYS = ["a.npy", "a.h5:/x", "a.tif", "a.zarr", "sharded.zarr", "raw.zarr", "old.zarr"]
NO_CACHE = ("--cache-size", "0")


def write_array(folder, name, values=VOLUME):
    path = folder / name.partition(":")[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".npy"):
        np.save(path, values)
    elif name.endswith(".tif"):
        tifffile.imwrite(path, values, tile=(64, 64), compression="zlib", photometric="minisblack")
    elif name.endswith(".zarr"):
        options = {
            "sharded.zarr": {"shards": (32, 64, 128)},
            "raw.zarr": {"compressors": None},
            "old.zarr": {"zarr_format": 2},
        }
        zarr.create_array(path, data=values, chunks=(16, 64, 64), overwrite=True, **options.get(name, {}))
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=values, chunks=(16, 32, 32), compression="gzip")
    return path


def spec_for(folder, path, samples=32, **more):
    spec = {
        "sources": {"x": {"path": str(path)}},
        "sampler": {"kind": "uniform", "samples": samples},
        "fields": {"x": {"source": "x", "size": [16, 32, 32]}},
        "batch": 2,
    }
    return write_spec(folder, {**spec, **more})


def assert_same_stream(tmp_path, local, url, *flags):
    wanted = dump(spec_for(tmp_path, local), *NO_CACHE)["x"]
    np.testing.assert_array_equal(dump(spec_for(tmp_path, url), *flags)["x"], wanted)


def assert_no_byte_twice(log):
    by_path = collections.defaultdict(list)
    for exchange in log:
        if exchange.status == 206:
            by_path[exchange.path].append(exchange.sent)
    assert by_path
    for path, ranges in by_path.items():
        ranges.sort(key=lambda sent: sent.start)
        assert all(a.stop <= b.start for a, b in zip(ranges, ranges[1:], strict=False)), (path, ranges)


@pytest.mark.parametrize("name", ARRAYS)
def test_s3_and_http_give_the_local_stream(tmp_path, web, bucket, name):
    path = write_array(web.folder, name)
    bucket.upload(path, f"with space+plus/{path.name}")
    assert_same_stream(tmp_path, web.folder / name, f"{web.url}/{name}", *NO_CACHE)
    assert_same_stream(tmp_path, web.folder / name, f"{bucket.url}/with space+plus/{name}")
    np.testing.assert_array_equal(patchfeed.open(f"{web.url}/{name}")[3:30, 5:], VOLUME[3:30, 5:])


def test_files_that_a_header_names_are_found_beside_it(tmp_path, web):
    write_array(web.folder, "in/a.h5")
    with h5py.File(web.folder / "in/links.h5", "w") as file:
        file["link"] = h5py.ExternalLink("a.h5", "x")
        layout = h5py.VirtualLayout(VOLUME.shape, VOLUME.dtype)
        layout[:] = h5py.VirtualSource("a.h5", "x", VOLUME.shape)
        file.create_virtual_dataset("virtual", layout)
        file["out"] = h5py.ExternalLink("../a.h5", "x")
    with Daemon(f"{web.url}/in") as daemon:
        flags = ("--address", daemon.address)
        for inner in ("link", "virtual"):
            assert_same_stream(tmp_path, web.folder / "in/a.h5", f"{web.url}/in/links.h5:/{inner}", *flags)
        refused = run("bench", spec_for(tmp_path, f"{web.url}/in/links.h5:/out"), *flags, status=1)
    assert f"{web.url}/a.h5: outside the daemon's roots" in refused.stderr


def test_a_tenth_of_requests_may_fail(tmp_path, bucket, monkeypatch):
    for name in ("a.zarr", "a.npy"):
        url = bucket.upload(write_array(tmp_path, name), name)
        faults = random.Random(1)
        with Server(proxy_to(bucket.server.url)) as proxy:
            kinds = iter([503, "cut", "stall", 500, "drop", "hang", 429] * 100)
            proxy.fault = lambda _: next(kinds) if faults.random() < 0.1 else None  # noqa: B023
            monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
            assert_same_stream(tmp_path, tmp_path / name, url, *NO_CACHE)


@pytest.mark.parametrize("fault", [503, "drop", "cut", "stall", "hang"])
def test_each_fault_passes(web, fault):
    write_array(web.folder, "a.npy")
    web.fault = lambda _: fault if len(web.log) == 2 else None
    np.testing.assert_array_equal(patchfeed.open(f"{web.url}/a.npy")[:], VOLUME)
    assert [each.headers["Range"] for each in web.log].count(web.log[1].headers["Range"]) == 2


def test_a_stream_outlives_its_server(tmp_path, web):
    write_array(web.folder, "a.zarr")
    servers = []

    def restart():
        wait_until(lambda: any("/c/" in each.path for each in web.log))
        web.__exit__()
        time.sleep(0.5)
        servers.append(Server(folder_on_the_web(web.folder), web.port))

    web.fault = lambda exchange: "stall" if "/c/" in exchange.path else None
    restarter = threading.Thread(target=restart)
    restarter.start()
    assert_same_stream(tmp_path, web.folder / "a.zarr", f"{web.url}/a.zarr", *NO_CACHE)
    restarter.join()
    with servers[0] as second:
        assert second.log


def test_a_stream_outlives_its_s3_server(tmp_path, bucket):
    if not bucket.server.minio:
        pytest.skip("moto forgets its buckets when it ends")
    path = write_array(tmp_path, "a.zarr")
    wanted = dump(spec_for(tmp_path, path), *NO_CACHE)["x"]
    with patchfeed.Loader(spec_for(tmp_path, bucket.upload(path, "a.zarr")), cache_size=0) as loader:
        # Opening has read the metadata, and no chunk.
        bucket.server.kill()
        restarter = threading.Timer(0.5, bucket.server.start)
        restarter.start()
        try:
            found = np.concatenate([np.array(batch["x"]) for batch in loader])
        finally:
            restarter.join()
    np.testing.assert_array_equal(found, wanted.reshape(found.shape))


@pytest.mark.parametrize("name", ["a.npy", "a.h5:/x", "a.zarr", "sharded.zarr"])
@pytest.mark.parametrize("shared", [True, False], ids=["one daemon", "a daemon each"])
def test_eight_ranks_fetch_no_byte_twice(tmp_path, web, name, shared):
    write_array(web.folder, name)
    spec = spec_for(tmp_path, f"{web.url}/{name}", samples=64)
    cache = ["--cache-dir", tmp_path / "cache"]
    web.delay = 0.02
    with Daemon(web.url, *cache) as daemon:
        flags = ["--address", daemon.address] if shared else cache
        words = [[PATCHFEED, "dump", spec, "--world", 8, "--rank", n, "--out", tmp_path / str(n)] for n in range(8)]
        ranks = [subprocess.Popen(list(map(str, each + flags)), stdout=subprocess.DEVNULL) for each in words]
        assert [rank.wait(120) for rank in ranks] == [0] * 8
    assert_no_byte_twice(web.log)


def test_a_chunk_takes_one_request_and_later_epochs_none(tmp_path, web):
    write_array(web.folder, "a.zarr")
    spec = spec_for(tmp_path, f"{web.url}/a.zarr", sampler={"kind": "grid"})
    with patchfeed.Loader(spec, cache_dir=tmp_path / "cache") as loader:
        collections.deque(loader, 0)
        chunks = [each.path for each in web.log if "/c/" in each.path]
        assert len(chunks) == len(set(chunks)) == 12
        web.log.clear()
        collections.deque(loader, 0)
    assert web.log == []


def test_a_sparse_array_of_100_tb_starts_in_under_ten_round_trips(tmp_path, bucket, monkeypatch):
    array = zarr.create_array(tmp_path / "a.zarr", shape=(50000, 50000, 40000), chunks=(64, 64, 64), dtype="u1")
    array[:8, :8, :8] = 1
    spec = spec_for(tmp_path, bucket.upload(tmp_path / "a.zarr", "deep/er/a.zarr"), samples=2)
    with Server(proxy_to(bucket.server.url)) as proxy:
        proxy.delay = 0.25
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        assert not dump(spec, "--batches", 1)["x"].any()
    # The longest chain of requests of which each began after the one before had ended.
    depths = []
    for exchange in sorted(proxy.log, key=lambda each: each.began):
        before = [depth for ended, depth in depths if 0 < ended <= exchange.began]
        depths.append((exchange.ended, 1 + max(before, default=0)))
    assert max(depth for _, depth in depths) < 10, [each.target for each in proxy.log]


def test_a_new_stream_sees_a_changed_object(tmp_path, web):
    with Daemon(web.url, "--cache-dir", tmp_path / "cache") as daemon:
        for name in ("a.npy", "a.zarr"):
            for values in (VOLUME, ~VOLUME):
                write_array(web.folder, name, values)
                assert_same_stream(tmp_path, web.folder / name, f"{web.url}/{name}", "--address", daemon.address)


def test_damaged_cache_entries_are_fetched_again(tmp_path, web):
    write_array(web.folder, "a.npy")
    cache = ("--cache-dir", tmp_path / "cache")
    run("cache", "warm", f"{web.url}/a.npy", *cache)
    web.log.clear()
    assert_same_stream(tmp_path, web.folder / "a.npy", f"{web.url}/a.npy", *cache)
    assert {each.status for each in web.log} == {304}
    (entry,) = (tmp_path / "cache").rglob("*.fetched")
    entry.write_bytes(entry.read_bytes()[:4096] + b"\x55" * (entry.stat().st_size - 4096))
    assert_same_stream(tmp_path, web.folder / "a.npy", f"{web.url}/a.npy", *cache)


@pytest.mark.parametrize("pattern", ["{id}.npy", "{id}/x.npy"])
def test_subjects_are_found_by_listing(tmp_path, web, bucket, pattern):
    for number, name in enumerate(["a b", "c+d", "é"]):
        write_array(web.folder / "set", pattern.format(id=name), VOLUME[:16, :32, :40] + number)
    for top in (f"{web.url}/set", bucket.upload(web.folder / "set", "set")):
        assert_same_stream(tmp_path, web.folder / "set" / pattern, f"{top}/{pattern}")


def test_a_manifest_may_be_a_url_and_needs_no_listing(tmp_path, web):
    web.answer = folder_on_the_web(web.folder, index=False)
    write_array(web.folder, "one.zarr")
    (web.folder / "cases.csv").write_text("id\none\n")
    pattern = f"{web.url}/{{id}}.zarr"
    assert "subjects.manifest" in run("bench", spec_for(tmp_path, pattern), status=1).stderr
    found = dump(spec_for(tmp_path, pattern, subjects={"manifest": f"{web.url}/cases.csv"}))["x"]
    np.testing.assert_array_equal(found, dump(spec_for(tmp_path, web.folder / "{id}.zarr"))["x"])


def test_plan_top_and_the_metrics_tell_the_traffic(tmp_path, web):
    write_array(web.folder, "a.zarr")
    spec = spec_for(tmp_path, f"{web.url}/a.zarr", samples=1000)
    stored = sum(path.stat().st_size for path in (web.folder / "a.zarr/c").rglob("*") if path.is_file())
    planned = json.loads(run("plan", spec, "--json", *NO_CACHE).stdout)["remote"]
    assert planned["requests_with_cache"] == 12
    assert stored / 2 < planned["bytes_with_cache"] < stored * 2
    assert 1000 < planned["requests"] < 8000

    web.log.clear()
    web.fault = lambda _: 503 if len(web.log) == 1 else None
    with Daemon(web.url, "--metrics", "127.0.0.1:0", *NO_CACHE) as daemon:
        dump(spec, "--address", daemon.address)
        top = json.loads(run("top", "--once", "--json", "--interval", 0.1, "--address", daemon.address).stdout)
        metrics = daemon.metrics()
    assert top["remote"]["requests"] == metrics["remote_requests_total"] == len(web.log)
    assert metrics["remote_latency_seconds_count"] == len(web.log)
    assert top["remote"]["retries"] == metrics['remote_retries_total{cause="failure"}'] >= 1
    assert metrics['remote_bytes_total{source="network"}'] == sum(len(each.sent) for each in web.log)


def test_memory_stays_within_the_budget(tmp_path, web):
    with open(web.folder / "a.raw", "wb") as file:
        file.truncate(1024**3)
    raw = {"path": f"{web.url}/a.raw", "raw": {"shape": [1024] * 3, "dtype": "uint8"}}
    web.delay = 0.05
    spec = spec_for(tmp_path, "", samples=10000, sources={"x": raw})
    assert bench(spec, "--seconds", 2, "--memory", "96MiB", *NO_CACHE)["daemon_peak_rss"] <= 96 * MIB


def test_every_command_takes_a_bucket(tmp_path, bucket):
    for number in range(5):
        write_array(tmp_path, f"set/images/{number}.npy", VOLUME[:16, :32, :32].astype("f4") + number)
        write_array(tmp_path, f"set/labels/{number}.npy", (VOLUME[:16, :32, :32] > 0).astype("u1"))
    top = bucket.upload(tmp_path / "set", "set")
    spec = tmp_path / "job.yaml"
    run("init", top, "--out", spec)
    assert f"{top}/images/{{id}}.npy" in spec.read_text()
    assert len(json.loads(run("inspect", top, "--json").stdout)["arrays"]) == 10
    for words in (["check"], ["plan"], ["stats"], ["cache", "warm"], ["preview", "--out", tmp_path / "a.png"]):
        run(*words, spec)
    run("convert", f"{top}/images/0.npy", tmp_path / "0.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "0.npy"), np.load(tmp_path / "set/images/0.npy"))
    assert "local name" in run("dump", spec, "--out", f"{top}/out", status=2, cwd=tmp_path).stderr


def write_pyramid(web, side=256, step=8):
    """Ones in a corner, at full size and on a level that is `step` times coarser. Returns the URL."""
    group = zarr.create_group(web.folder / "a.zarr")
    levels = []
    for name, scale in (("0", 1), ("1", step)):
        level = group.create_array(name, shape=(side // scale,) * 3, chunks=(128,) * 3, dtype="u1")
        level[(slice(32 // scale),) * 3] = 1
        levels.append({"path": name, "coordinateTransformations": [{"type": "scale", "scale": [scale] * 3}]})
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": levels}]}
    return f"{web.url}/a.zarr"


def test_a_statistic_is_announced_and_may_come_from_a_coarse_level(tmp_path, web):
    url, stats = write_pyramid(web), tmp_path / "stats.json"
    for level, is_announced in (("0", True), ("1", False)):
        web.log.clear()
        said = run("stats", spec_for(tmp_path, f"{url}:/{level}"), "--out", stats, *NO_CACHE).stderr
        assert ("at most 16" in said) == is_announced
        assert any(each.path.startswith("/a.zarr/0/c/") for each in web.log) == is_announced
    fields = {"x": {"source": "x", "size": [16, 32, 32], "normalize": {"from": str(stats), "over": "dataset"}}}
    found = dump(spec_for(tmp_path, url, samples=2, fields=fields), *NO_CACHE)["x"]
    coarse = zarr.open_array(web.folder / "a.zarr/1")[:]
    stored = dump(spec_for(tmp_path, web.folder / "a.zarr", samples=2))["x"]
    np.testing.assert_allclose(found, (stored - coarse.mean()) / coarse.std(), rtol=1e-5)


def test_a_subject_of_100_tb_is_normalised_by_its_coarse_level(tmp_path, web):
    url = write_pyramid(web, side=48 * 1024, step=1024)
    zarr.open_array(web.folder / "a.zarr/1")[:12] = 8
    sources = {"x": {"path": url}, "overview": {"path": f"{url}:/1"}}
    fields = {"x": {"source": "x", "size": [2, 2, 2], "normalize": {"kind": "zscore", "from": "overview"}}}
    found = dump(spec_for(tmp_path, "", samples=2, sources=sources, fields=fields), *NO_CACHE)["x"]
    np.testing.assert_allclose(found, -2 / np.sqrt(12), rtol=1e-5)
    assert len(web.log) < 100


@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "uniform", "mask": "where"},
        {"kind": "label", "source": "where", "foreground": 1},
        {"kind": "weighted", "source": "where"},
    ],
    ids=lambda keys: keys["kind"],
)
def test_a_coarse_level_guides_a_sampler_over_100_tb(tmp_path, web, keys):
    url = write_pyramid(web, side=48 * 1024, step=1024)
    zarr.open_array(web.folder / "a.zarr/1")[20, 30, 40] = 1
    sources = {"x": {"path": url}, "where": {"path": f"{url}:/1"}}
    sampler = keys | {"samples": 4}
    centers = dump(spec_for(tmp_path, "", sources=sources, sampler=sampler), *NO_CACHE)["center"]
    assert (centers // 1024 == [20, 30, 40]).all()
    assert len(web.log) < 100


def test_a_pass_over_a_whole_volume_is_announced_and_may_take_a_coarse_level(tmp_path, web):
    url = write_pyramid(web)
    for level, is_announced in (("1", False), ("0", True)):
        sources = {"x": {"path": url}, "where": {"path": f"{url}:/{level}", "kind": "label"}}
        sampler = {"kind": "label", "source": "where", "samples": 2, "foreground": 1}
        spec = spec_for(tmp_path, url, sources=sources, sampler=sampler)
        assert ("at most 16" in run("dump", spec, "--out", tmp_path / "out").stderr) == is_announced
        assert np.load(tmp_path / "out/x.npy").any()
        assert any(each.path == "/a.zarr/0/c/1/1/1" for each in web.log) == is_announced


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_leaves_its_parents_connections_alone(web):
    write_array(web.folder, "a.npy")
    array = patchfeed.open(f"{web.url}/a.npy")
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if np.array_equal(array[10:], VOLUME[10:]) else 1)
        finally:
            os._exit(2)
    np.testing.assert_array_equal(array[5:30], VOLUME[5:30])
    assert os.waitpid(child, 0)[1] == 0
