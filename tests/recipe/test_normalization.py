"""`normalize` and `patchfeed stats`, against NumPy."""

import json

import numpy as np
import pytest
from oracle.slicer import cut
from programs import run

SHAPES = [(20, 21, 22), (5, 30, 9), (11, 12, 13)]
SIZE = [8, 9, 10]
GRID = {"kind": "grid"}
# Statistics over the dataset need a training part.
TRAINING = {"parts": {"train": {}}}


def scans(recipe, rng):
    images = [
        rng.normal([[[[40]]], [[[-900]]]], 200 + 50 * s, (2, *shape)).astype("i2") for s, shape in enumerate(SHAPES)
    ]
    masks = [rng.integers(0, 3, shape, "u1") for shape in SHAPES]
    return recipe.source("x", images), recipe.source("y", masks, kind="label")


def field(normalize, **keys):
    return {"x": {"source": "x", "size": SIZE, "normalize": normalize, "fill": 99, **keys}}


def normalized(x, measured, kind, percentiles=(0.5, 99.5)):
    low, high = np.percentile(measured, percentiles)
    return {
        "clip": np.clip(x, low, high),
        "zscore": (x - measured.mean()) / measured.std(),
        "percentiles": (np.clip(x, low, high) - low) / (high - low),
        "ct": (np.clip(x, low, high) - measured.mean()) / measured.std(),
    }[kind]


@pytest.mark.parametrize("over", ["patch", "subject", "dataset"])
@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "zscore"},
        {"kind": "zscore", "mask": "y"},
        {"kind": "clip", "percentiles": [0, 70]},
        {"kind": "percentiles", "percentiles": [2.5, 100]},
        {"kind": "ct", "mask": "y"},
    ],
    ids=str,
)
def test_statistics_leave_out_padding_nodata_and_the_rest_of_the_region(recipe, rng, keys, over):
    images, masks = scans(recipe, rng)
    for image in images:
        image[rng.random(image.shape) < 0.1] = -32768
    recipe.source("x", images, nodata=-32768)
    tensors = recipe.dump(GRID | {"region": [None, [0, 20], None]}, field(keys | {"over": over}), **TRAINING)
    values = [np.where(image == -32768, np.nan, image)[:, :, :20] for image in images]
    counted = [np.where((m[:, :20] > 0) | ("mask" not in keys), v, np.nan) for v, m in zip(values, masks, strict=True)]
    assert tensors["x"].dtype == "f4"
    for (s, center), patch in zip(recipe.samples(tensors), tensors["x"], strict=True):
        pool = {"patch": [cut(counted[s], center, SIZE, fill=np.nan)], "subject": [counted[s]], "dataset": counted}[
            over
        ]
        for c, x in enumerate(cut(values[s], center, SIZE, fill=np.nan)):
            measured = np.concatenate([part[c][~np.isnan(part[c])] for part in pool])
            expected = normalized(x, measured, keys["kind"], keys.get("percentiles", (0.5, 99.5)))
            np.testing.assert_allclose(patch[c], np.nan_to_num(expected, nan=99), 1e-6, 2e-6)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"kind": "clip", "high": 5}, lambda x: np.minimum(x, 5)),
        ({"kind": "window", "low": -160, "high": 240}, lambda x: (np.clip(x, -160, 240) + 160) / 400),
        ({"kind": "zscore", "mean": [1, 2], "std": [3, 4]}, lambda x: ((x.T - [1, 2]) / [3, 4]).T),
        ({"kind": "ct", "low": -50, "high": 90, "mean": 7, "std": 2}, lambda x: (np.clip(x, -50, 90) - 7) / 2),
    ],
)
def test_fixed_numbers(recipe, rng, keys, expected):
    images, _ = scans(recipe, rng)
    tensors = recipe.dump(GRID, field(keys))
    for (s, center), patch in zip(recipe.samples(tensors), tensors["x"], strict=True):
        np.testing.assert_allclose(patch, cut(expected(images[s].astype("f8")), center, SIZE, fill=99), 1e-6)


@pytest.mark.parametrize("over", ["patch", "subject", "dataset"])
@pytest.mark.parametrize("kind", ["zscore", "percentiles"])
def test_a_constant_image_becomes_zero(recipe, kind, over):
    recipe.source("x", [np.full(SHAPES[0], 0.1, "f4")])
    assert not recipe.dump(GRID, field({"kind": kind, "over": over}, dtype="float16"), **TRAINING)["x"].any()


def test_an_empty_mask_is_reported_and_all_voxels_count(recipe, rng):
    _, masks = scans(recipe, rng)
    recipe.source("y", [0 * mask for mask in masks], kind="label")
    masked = field({"kind": "zscore", "mask": "y"})
    assert "mask is empty in these subjects, so all their voxels count: 00" in recipe.messages(GRID, masked, status=0)
    np.testing.assert_array_equal(recipe.dump(GRID, masked)["x"], recipe.dump(GRID, field("zscore"))["x"])
    assert "no subject has a voxel to measure" in recipe.messages(GRID, field({"kind": "ct", "mask": "y"}), **TRAINING)


def test_the_training_sets_file_serves_unlabelled_inference(recipe, rng):
    images, masks = scans(recipe, rng)
    from_file = field({"from": "stats.json"})
    assert "stats.json: missing; write it with patchfeed stats" in recipe.messages(GRID, from_file)
    training = recipe.spec(GRID, from_file, subjects={"exclude": "02"})
    for _ in range(2):
        run("stats", training, "--kind", "ct", "--mask", "y", "--out", recipe.folder / "stats.json")
    foreground = np.concatenate([images[s][:, masks[s] > 0] for s in range(2)], axis=1).astype("f8")
    saved = json.loads((recipe.folder / "stats.json").read_text())["fields"]["x"]["channels"]
    for channel, values in zip(saved, foreground, strict=True):
        low, high = np.percentile(values, [0.5, 99.5])
        expected = {"count": values.size, "mean": values.mean(), "std": values.std(), "low": low, "high": high}
        assert channel == pytest.approx(expected, rel=1e-12)

    del recipe.sources["y"]
    tensors = recipe.dump(GRID, {"image": from_file["x"]}, subjects={"ids": ["02"]})
    expected = np.array([normalized(images[2][c], foreground[c], "ct") for c in range(2)])
    for center, patch in zip(tensors["center"], tensors["image"], strict=True):
        np.testing.assert_allclose(patch, cut(expected, center, SIZE), 1e-6, 1e-6)


def test_stats_replaces_no_other_file(recipe, rng):
    scans(recipe, rng)
    victim = recipe.folder / "x" / "00.npy"
    before = victim.read_bytes()
    assert (
        "is not from an earlier stats"
        in run("stats", recipe.spec(GRID, field("zscore")), "--out", victim, status=1).stderr
    )
    assert victim.read_bytes() == before


def test_statistics_are_cached_until_the_data_changes(recipe, rng):
    images, _ = scans(recipe, rng)
    cache = recipe.folder / "cache"

    def entries():
        recipe.dump(GRID, field("zscore"), "--cache-dir", cache)
        return {(path.name, path.stat().st_ino) for path in cache.rglob("*.stats")}

    first = entries()
    assert len(first) == 1
    assert entries() == first
    np.save(recipe.folder / "x" / "01.npy", images[1] + 1)
    assert len(entries() - first) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (field("window"), "window needs low and high"),
        (field("ct"), "fields.x.normalize.mask: missing"),
        (field({"kind": "zscore", "mean": 1}), "mean and std for zscore"),
        (field({"kind": "zscore", "mean": [1, 2, 3], "std": 1}), "has 3 values for 2 channels"),
        (field({"kind": "window", "low": 2, "high": 1}), "low is not below high"),
        (field("zscore", dtype="int16"), "use a float dtype"),
        (field("zscore", source="y"), "labels keep their values"),
        (field({"from": "job.json"}), "job.json: is not a file that patchfeed stats wrote"),
    ],
)
def test_faults_are_named(recipe, rng, fields, message):
    scans(recipe, rng)
    assert message in recipe.messages(GRID, fields)
