"""A field's interpolation, against SciPy and plain sums."""

import numpy as np
import pytest
from oracle import augment
from oracle.slicer import cut
from scipy import ndimage

WHOLE = {"kind": "whole"}
WARPS = [{"rotate": {"degrees": [-40, 40]}}, {"scale": {"factor": [0.6, 1.7]}}]
ELASTIC = {"elastic": {"magnitude": 3, "spacing": 5}}
SHAPES = [
    ((14, 9, 25), [7, 18, 18]),
    ((5, 40, 300), [1, 20, 280]),
    ((30, 30, 3), [20, 21, 1]),
    ((6, 7, 8, 9), [4, 5, 6, 7]),
]


def warped_samples(recipe, field, steps):
    tensors = recipe.dump({"kind": "uniform", "samples": 3}, {"x": {"source": "x", **field}}, augment=steps)
    for row, center in enumerate(tensors["center"]):
        size = field["size"]
        yield tensors["x"][row, 0], augment.Draws(steps, 0, 0, row).positions(center, size, size, field.get("scale", 1))


def shrunk(volume, shape, limit):
    """By overlap on the axes that shrink by more than `limit`, and linearly on the others."""
    for axis, (old, new) in enumerate(zip(volume.shape, shape, strict=True)):
        if old > limit * new:
            weights = np.repeat(np.eye(old), new, axis=0).reshape(new, old, old).mean(1)
        else:
            weights = ndimage.zoom(np.eye(old), (new / old, 1), order=1, mode="nearest", grid_mode=True)
        volume = np.moveaxis(np.tensordot(weights, volume, (1, axis)), 0, axis)
    return volume


@pytest.mark.parametrize("pad", ["constant", "reflect"])
@pytest.mark.parametrize(("shape", "size"), SHAPES, ids=str)
def test_cubic_is_scipys_spline(recipe, rng, shape, size, pad):
    [image] = recipe.source("x", [rng.random(shape, "f4")])
    field = {"size": size, "pad": pad, "interpolation": "cubic"}
    for patch, positions in warped_samples(recipe, field, [*WARPS, ELASTIC]):
        expected, _, doubtful = augment.resample(image, positions, 3, pad)
        np.testing.assert_allclose(patch[~doubtful], expected[~doubtful], atol=3e-4)


def test_cubic_takes_nothing_from_nodata(recipe, rng):
    recipe.source("x", [np.where(rng.random((30, 30)) < 0.05, -9999, 5).astype("i2")], nodata=-9999)
    field = {"source": "x", "size": [16, 16], "dtype": "float32", "inside": True, "interpolation": "cubic"}
    tensors = recipe.dump({"kind": "uniform", "samples": 8}, {"x": field}, augment=WARPS)
    assert 0.7 < tensors["x_inside"].mean() < 0.97
    np.testing.assert_allclose(tensors["x"], 5 * tensors["x_inside"], 1e-5)


@pytest.mark.parametrize(("dtype", "shapes"), list(zip(["u1", "i2", "f4", "u8"], SHAPES, strict=True)), ids=str)
def test_a_vote_is_the_argmax_of_each_class_interpolated(recipe, rng, dtype, shapes):
    classes = np.array([0, 2**40, 2**41 + 1, 1] if dtype == "u8" else [0, 1, 2, 200], dtype)
    [labels] = recipe.source("x", [rng.choice(classes, shapes[0])], kind="label")
    for patch, positions in warped_samples(recipe, {"size": shapes[1], "fill": 9, "interpolation": "vote"}, WARPS):
        _, inside, doubtful = augment.resample(labels, positions, 0)
        expected, close = augment.elect(labels, lambda mask, at=positions: augment.resample(mask, at, 1, "edge")[0])
        np.testing.assert_array_equal(patch[~close & ~doubtful], np.where(inside, expected, 9)[~close & ~doubtful])


def test_nearest_moves_an_images_exact_values(recipe, rng):
    [image] = recipe.source("x", [rng.integers(0, 2**62, (20, 20))])
    for patch, positions in warped_samples(recipe, {"size": [9, 9], "interpolation": "nearest"}, WARPS):
        expected, _, doubtful = augment.resample(np.arange(400).reshape(20, 20), positions, 0, fill=400)
        np.testing.assert_array_equal(patch[~doubtful], np.append(image, 0)[expected][~doubtful])


@pytest.mark.parametrize("shape", [(10, 11, 12), (5, 7, 9), (20, 4, 40), (3, 20, 7), (1, 1, 1)], ids=str)
def test_spacing_averages_images_and_votes_labels(recipe, rng, shape):
    stored = (20, 21, 23)
    [image] = recipe.source("x", [rng.random(stored, "f4")], spacing=[1, 1, 1])
    [labels] = recipe.source("y", [rng.integers(0, 3, stored, "u1")], kind="label")
    tensors = recipe.dump(WHOLE, {name: {"source": name} for name in "xy"}, spacing=list(np.divide(stored, shape)))
    np.testing.assert_allclose(tensors["x"][0, 0], shrunk(image, shape, 2), atol=2e-6)
    if shape[2] < stored[2]:
        limit = 1 if max(np.divide(stored, shape)) > 2 else 2
        expected, close = augment.elect(labels, lambda mask: shrunk(mask, shape, limit))
        assert close.mean() < 0.3
        np.testing.assert_array_equal(tensors["y"][0, 0][~close], expected[~close])


@pytest.mark.parametrize("scale", [[8, 8], [3, 1], [4, 5]], ids=str)
def test_scale_takes_the_mean_and_the_mode_of_whole_blocks(recipe, rng, scale):
    missing = rng.random((70, 2100)) < 0.1
    [image] = recipe.source("x", [np.where(missing, np.nan, rng.random(missing.shape, "f4"))])
    [labels] = recipe.source("y", [np.repeat(rng.integers(0, 3, (70, 350), "i2"), 6, axis=1)], kind="label")
    # An odd field's middle is a voxel, which only a block of odd length shares.
    size = [n + (1 - step % 2) for n, step in zip([5, 259], scale, strict=True)]
    window = np.multiply(size, scale).tolist()
    fields = {name: {"source": name, "size": size, "scale": scale, "fill": -1} for name in "xy"}
    steps = [{"flip": {"p": 1, "axes": 0}}]
    tensors = recipe.dump({"kind": "uniform", "samples": 3, "size": window}, fields, augment=steps)
    for row, center in enumerate(tensors["center"]):
        x, y = (cut(a[None], center, window)[0, ::-1].reshape(size[0], scale[0], size[1], -1) for a in (image, labels))
        expected = np.ma.masked_invalid(x).mean((1, 3)).filled(-1)
        np.testing.assert_allclose(tensors["x"][row, 0], expected, atol=1e-6)
        counts = np.array([(y == one).sum((1, 3)) for one in (2, 1, 0)])
        np.testing.assert_array_equal(tensors["y"][row, 0], 2 - counts.argmax(0))


def test_a_voxel_may_stand_for_more_than_a_block_and_for_many_labels(recipe, rng):
    labels = rng.integers(10, 2**40, (300, 2400))
    labels[::97, :1200:89], labels[::97, 1200::89] = 3, 4
    recipe.source("y", [labels], kind="label")
    [image] = recipe.source("x", [rng.random(labels.shape, "f4")], spacing=[1, 1])
    fields = {name: {"source": name, "size": [2, 2], "scale": [150, 600]} for name in "xy"}
    tensors = recipe.dump({"kind": "uniform", "samples": 1, "size": [300, 1200]}, fields, spacing=[1, 2])
    assert tensors["y"].ravel().tolist() == [3, 4, 3, 4]
    np.testing.assert_allclose(tensors["x"][0, 0], image.reshape(2, 150, 2, 1200).mean((1, 3), "f8"), 1e-6)


@pytest.mark.parametrize("pad", ["constant", "edge", "reflect"])
def test_a_warped_wide_view_is_smooth_and_in_its_place(recipe, rng, pad):
    y, x = np.indices((400, 500))
    recipe.source("x", [(y / 7 + x / 9 + rng.standard_normal(y.shape)).astype("f4")])
    field = {"size": [30, 30], "scale": 8, "pad": pad}
    for patch, positions in warped_samples(recipe, field, [*WARPS, ELASTIC]):
        expected, inside, doubtful = augment.resample(y / 7 + x / 9, positions, 1, pad)
        assert np.median(abs(patch - expected)[inside]) < 0.2
        assert abs(patch - expected)[~doubtful].max() < 1.5


@pytest.mark.parametrize("factor", [2, 4])
def test_a_shrunk_label_stays_on_its_image(recipe, factor):
    ball = np.linalg.norm(np.indices((48,) * 3).T - [22.3, 24.1, 23.6], axis=-1) < 17
    recipe.source("x", [ball.astype("f4")], spacing=[1, 1, 1])
    recipe.source("y", [ball], kind="label")
    tensors = recipe.dump(WHOLE, {name: {"source": name} for name in "xy"}, spacing=[factor] * 3)
    shift = np.subtract(*[ndimage.center_of_mass(tensors[name][0, 0]) for name in "xy"])
    assert abs(shift).max() < 0.07


@pytest.mark.parametrize(
    ("keys", "field", "message"),
    [
        ({"kind": "label"}, {"interpolation": "cubic"}, "fields.x.interpolation: would make up labels"),
        ({}, {"interpolation": "vote"}, "fields.x.interpolation: vote is for labels"),
        ({}, {"swap": {1: 2}}, "fields.x.swap: is for labels"),
        ({"kind": "label"}, {"swap": {1: 2, 3: 2}}, "give each label one partner"),
    ],
)
def test_faults_are_named(recipe, keys, field, message):
    recipe.source("x", [np.zeros((4, 4), "u1")], **keys)
    assert message in recipe.messages(WHOLE, {"x": {"source": "x", **field}})
