import contextlib

import h5py
import patchfeed
import pytest
from programs import MIB, Daemon, dump, run, write_spec
from scans import nnunet, nnunet_spec, pair, run_json, save


def test_steps_and_tensors_are_the_streams(tmp_path):
    spec = write_spec(nnunet(tmp_path, ["a", "b"]), nnunet_spec(batch=5))
    for world, steps in [(1, 3), (2, 2)]:
        plan = run_json("plan", spec, "--world", world)
        batches = run_json("dump", spec, "--world", world, "--out", tmp_path / "out")["batches"]
        assert (plan["subjects"], plan["samples"], plan["steps"], batches) == (2, 12, steps, steps)
    batch = dump(spec, "--batches", 1)
    assert plan["tensors"] == {
        name: {"dtype": tensor.dtype.name, "shape": list(tensor.shape), "bytes": tensor.nbytes}
        for name, tensor in batch.items()
    }
    assert 0 <= plan["batch_bytes"] - sum(tensor.nbytes for tensor in batch.values()) < 256 * len(batch)


def test_class_shares_are_those_of_the_samples(tmp_path):
    nnunet(tmp_path, ["a", "b"])
    label = pair()[1]
    save(tmp_path / "labelsTr/b.nii.gz", label * (label == 1))
    spec = nnunet_spec(batch=50)
    spec["sampler"] |= {"samples": 200, "foreground": 0.8, "classes": {"1": 1, "2": 3, "9": 4}}
    for field in spec["fields"].values():
        field["size"] = [3, 5, 5]
    path = write_spec(tmp_path, spec)
    windows = dump(path)["label"][:, 0]
    shares = run_json("plan", path)["class_shares"]

    def share(voxels, requested):
        found = {"centers": voxels[:, 1, 2, 2].mean(), "windows": voxels.any((1, 2, 3)).mean(), "voxels": voxels.mean()}
        return pytest.approx({"requested": requested, **found})

    assert shares["foreground"] == share(windows != 0, 0.8)
    wanted = {0: None, 1: 0.1, 2: 0.3, 9: 0.4}
    assert shares["classes"] == {str(value): share(windows == value, wanted[value]) for value in wanted}
    assert "9 40.0% 0.0% 0.0% 0.0%" in " ".join(run("plan", path).stdout.split())


def test_what_does_not_fit_is_refused_as_the_daemon_would(tmp_path):
    spec = write_spec(nnunet(tmp_path, ["a"]), nnunet_spec(batch=3000))
    for words in (["plan"], ["dump", "--out", tmp_path / "out"]):
        assert "lower batch" in run(*words, spec, "--memory", "96MiB", status=1).stderr
    spec = write_spec(tmp_path, nnunet_spec(batch=200))
    run("plan", spec, "--memory", "96MiB", "--world", 8, "--streams", 1)
    assert "rank " in run("plan", spec, "--memory", "96MiB", "--world", 8, status=1).stderr


@pytest.mark.parametrize(("memory", "transport", "world"), [("1GiB", "shm", 3), ("112MiB", "grpc", 1)])
def test_memory_against_a_real_run(tmp_path, memory, transport, world):
    """The data fits the first budget, and not the second."""
    label = pair(0, (100, 250, 256))[1]
    for name in "ab":
        save(tmp_path / f"labelsTr/{name}.nii.gz", label)
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset("raw", data=1 + label.astype("f4"), chunks=(26, 64, 64), compression="lzf")
    spec = nnunet_spec(sampler={"kind": "grid"}, augment=[{"rotate": {"p": 0.02}}], shard="none")
    spec["sources"]["ct"]["path"] = "{id}.h5"
    for field in spec["fields"].values():
        field["size"] = [50, 128, 128]
    path = write_spec(tmp_path, spec)
    flags = ["--memory", memory, "--threads", 2]
    plan = run_json("plan", path, *flags, "--transport", transport, "--world", world, "--cache-dir", tmp_path / "own")

    with Daemon(tmp_path, *flags, "--cache-dir", tmp_path / "cache") as daemon, contextlib.ExitStack() as stack:
        options = {"address": daemon.address, "transport": transport, "world": world}
        loaders = [stack.enter_context(patchfeed.Loader(path, rank=rank, **options)) for rank in range(world)]
        for loader in 2 * loaders:
            assert sum(1 for _ in loader) == plan["steps"]
        real = run_json("top", "--address", daemon.address, "--once", "--interval", 0.01)
        peak = daemon.peak_rss()

    planned = plan["daemon"]
    assert (planned["slots"], planned["streams"]) == (real["memory"]["slots"], real["memory"]["streams"])
    assert plan["prefetch"] == real["streams"][0]["prefetch"]
    assert abs(planned["base"] - real["memory"]["base"]) < 2 * MIB
    assert 0.5 * planned["peak"] < peak <= planned["peak"]
    on_disk = sum(file.stat().st_size for file in (tmp_path / "cache").glob("v*/[!.]*"))
    assert on_disk == pytest.approx(plan["disk_cache_bytes"], rel=0.001)
