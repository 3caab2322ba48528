import pytest
from programs import dump, run, write_spec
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
