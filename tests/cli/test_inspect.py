import itertools
import json
import mmap

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from programs import run, sparse_npy
from scans import measured, nnunet, pair, run_json


def describe(*words):
    return run_json("inspect", *words)["arrays"]


def test_a_folder_lists_its_arrays_and_goes_on_after_a_bad_one(tmp_path):
    nnunet(tmp_path, ["a"])
    with h5py.File(tmp_path / "two.h5", "w") as file:
        file["raw"], file["label"] = pair()
    zarr.create_array(tmp_path / "v.zarr", data=np.ones((2, 3, 4, 5), "f4"))
    (tmp_path / "broken.npy").write_text("hello")
    (tmp_path / "imagesTr/loop").symlink_to(tmp_path)
    listing = run_json("inspect", ".", cwd=tmp_path, status=1)
    assert {array["path"]: array["axes"] for array in listing["arrays"]} == {
        "./two.h5:/label": "zyx",
        "./two.h5:/raw": "zyx",
        "./v.zarr": "czyx",
        "./imagesTr/a_0000.nii.gz": "zyx",
        "./labelsTr/a.nii.gz": "zyx",
    }
    assert [problem["path"] for problem in listing["problems"]] == ["./broken.npy"]
    lines = run("inspect", "labelsTr", cwd=tmp_path).stdout.splitlines()
    assert " ".join(lines[1].split()) == "labelsTr/a.nii.gz 20x34x40 uint8 2 x 0.8 x 0.8 RAS - gzip unpacked"


def test_a_folder_of_slices_is_one_array_unless_they_differ(tmp_path):
    for number in range(3):
        tifffile.imwrite(tmp_path / f"{number}.tif", np.zeros((8, 9), "u1"))
    assert [array["shape"] for array in describe(tmp_path)] == [[3, 8, 9]]
    tifffile.imwrite(tmp_path / "2.tif", np.zeros((7, 9), "u1"))
    assert [array["shape"] for array in describe(tmp_path)] == [[8, 9], [8, 9], [7, 9]]


def test_only_stats_reads_values(tmp_path):
    path = nnunet(tmp_path, ["a"]) / "imagesTr/a_0000.nii.gz"
    path.write_bytes(path.read_bytes()[:-200])
    assert describe(path, "--patch", "8,8,8")[0]["shape"] == [20, 34, 40]
    assert "truncated" in run("inspect", path, "--stats", status=1).stderr


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "f8"])
def test_stats_equal_numpy(tmp_path, dtype):
    array = np.random.default_rng(0).gamma(2, 9, (11, 40, 50)).astype(dtype)
    if array.dtype.kind == "f":
        array[0, 0, :3] = [np.nan, np.nan, -np.inf]
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", data=array, chunks=(4, 16, 16), compression="gzip")
    stats = describe(tmp_path / "v.h5", "--stats")[0]["stats"]
    finite = array[np.isfinite(array)].astype("f8")
    counts = (stats["finite"], stats["nans"], stats["infinities"])
    assert counts == (finite.size, np.isnan(array).sum(), np.isinf(array).sum())
    assert (stats["min"], stats["max"]) == (finite.min(), finite.max())
    np.testing.assert_allclose([stats["mean"], stats["std"]], [finite.mean(), finite.std()], rtol=1e-6)
    percents = [float(percent) for percent in stats["percentiles"]]
    np.testing.assert_allclose(list(stats["percentiles"].values()), np.percentile(finite, percents), rtol=1e-6)
    histogram, edges = np.histogram(finite, 16)
    assert stats["histogram"]["counts"] == histogram.tolist()
    np.testing.assert_allclose(stats["histogram"]["edges"], edges)
    classes = {str(value): count for value, count in zip(*np.unique(array, return_counts=True), strict=True)}
    assert stats["classes"] == (None if array.dtype.kind == "f" else classes)


def test_stats_of_nothing_finite_and_of_nodata(tmp_path):
    np.save(tmp_path / "nan.npy", np.full(5, np.nan))
    stats = describe(tmp_path / "nan.npy", "--stats")[0]["stats"]
    assert (stats["nans"], stats["min"]) == (5, None)
    tifffile.imwrite(tmp_path / "v.tif", np.array([[-9999, 3], [5, -9999]], "i2"), extratags=[(42113, "s", 0, "-9999")])
    stats = describe(tmp_path / "v.tif", "--stats")[0]["stats"]
    assert (stats["nodata"], stats["classes"]) == (2, {"3": 1, "5": 1})


def test_stats_of_a_volume_far_beyond_the_budget(tmp_path):
    sparse_npy(tmp_path / "v.npy", (64, 512, 512), "f8")
    output, peak = measured("inspect", tmp_path / "v.npy", "--stats", "--memory", "64MiB", "--json")
    assert json.loads(output)["arrays"][0]["stats"]["classes"] == {"0": 2**24}
    assert peak < 64 * 2**20


def amplification(shape, chunks, patch):
    """By trying every place."""
    places = itertools.product(*(range(n - p + 1) for n, p in zip(shape, patch, strict=True)))
    first = np.array(list(places))
    touched = np.prod((first + patch - 1) // chunks - first // chunks + 1, axis=1)
    return touched.mean() * np.prod(chunks) / np.prod(patch)


def test_patch_gives_the_cost_of_chunks_and_better_ones(tmp_path):
    shape, patch = (40, 200, 210), (16, 32, 32)
    zarr.create_array(tmp_path / "v.zarr", shape=shape, chunks=(1, 200, 150), dtype="f4")
    cost = describe(tmp_path / "v.zarr", "--patch", "16x32x32")[0]["patch"]
    assert cost["amplification"] == pytest.approx(amplification(shape, (1, 200, 150), patch))
    assert cost["best_amplification"] == pytest.approx(amplification(shape, cost["best_chunks"], patch))
    assert cost["best_amplification"] < cost["amplification"] / 4

    chunks = "x".join(map(str, cost["best_chunks"]))
    assert f"--chunks {chunks}" in run("inspect", tmp_path / "v.zarr", "--patch", "16x32x32").stdout
    run("convert", tmp_path / "v.zarr", tmp_path / "better.zarr", "--chunks", chunks)
    assert "leave it as it is" in run("inspect", tmp_path / "better.zarr", "--patch", "16x32x32").stdout


@pytest.mark.parametrize("shape", [(30, 100, 120), (20, 30, 3000)])
def test_patch_counts_the_pages_of_a_mapped_file(tmp_path, shape):
    sparse_npy(tmp_path / "v.npy", shape, "f4")
    pages = np.arange(np.prod(shape)).reshape(shape) * 4 // mmap.PAGESIZE
    starts = np.random.default_rng(0).integers(np.subtract(shape, 15), size=(300, 3))
    mean = np.mean([len(np.unique(pages[z : z + 16, y : y + 16, x : x + 16])) for z, y, x in starts])
    cost = describe(tmp_path / "v.npy", "--patch", "16x16x16")[0]["patch"]
    assert cost["amplification"] == pytest.approx(mean * mmap.PAGESIZE / (4 * 16**3), rel=0.03)
    assert "not a shape" in run("inspect", tmp_path / "v.npy", "--patch", "16x0", status=2).stderr
