"""Shared and per-axis parameters, a field's crop, fill_first and mask, and the label steps, against SciPy."""

import numpy as np
import pytest
from oracle import augment
from scipy import ndimage

UNIFORM = {"kind": "uniform", "samples": 16}
ROTATE = {"rotate": {"degrees": [-40, 40]}}
CHANGES = [{"noise": {"sigma": [0.1, 0.2]}}, {"gamma": {"exponent": [0.5, 2]}}, {"blur": {"sigma": [0.5, 1]}}]


@pytest.mark.parametrize(
    "step",
    [
        {"noise": {"sigma": [0, 1], "shared": True}},
        {"brightness": {"factor": [0.5, 2], "shared": True, "channel_p": 0.6}},
        {"gamma": {"exponent": [0.5, 2], "shared": True}},
        {"shift": {"offset": [-1, 1], "shared": True}},
        {"blur": {"sigma": [0, 2], "per_axis": True}},
        {"blur": {"sigma": [0.5, 2], "per_axis": True, "shared": True, "axes": [0, 2]}},
        {"low_resolution": {"factor": [0.3, 1], "axes": [1, 2]}},
    ],
    ids=str,
)
def test_parameters_for_all_channels_or_for_each_axis(recipe, rng, step):
    [image] = recipe.source("x", [rng.random((3, 6, 7, 9), "f4")], axes="czyx")
    patches = recipe.dump(UNIFORM, {"x": {"source": "x", "size": [6, 7, 9]}}, augment=[step])["x"]
    for row, channel in np.ndindex(patches.shape[:2]):
        expected = augment.Draws([step], 0, 0, row).intensity(image[channel].astype("f8"), channel=channel)
        np.testing.assert_allclose(patches[row, channel], expected, atol=1e-4)


def test_a_shared_bias_field_is_the_same_in_every_channel(recipe):
    recipe.source("x", [np.ones((2, 6, 7), "f4")], axes="cyx")
    patches = recipe.dump(UNIFORM, {"x": {"source": "x", "size": [6, 7]}}, augment=[{"bias_field": {"shared": True}}])
    np.testing.assert_array_equal(patches["x"][:, 0], patches["x"][:, 1])
    assert patches["x"].std() > 0.01


@pytest.mark.parametrize("steps", [[], [ROTATE, {"scale": {"factor": [0.6, 1.7], "per_axis": True}}]], ids=len)
def test_all_beyond_a_crop_is_outside(recipe, rng, steps):
    [image] = recipe.source("x", [rng.random((20, 21, 22), "f4")])
    size, crop = [8, 9, 10], np.array([6, 11, 12])
    field = {"source": "x", "size": size, "crop": crop.tolist(), "fill": -1, "inside": True}
    tensors = recipe.dump(UNIFORM, {"x": field}, augment=steps)
    for row, center in enumerate(tensors["center"]):
        start = np.maximum(center - crop // 2, 0)
        cropped = image[tuple(map(slice, start, center - crop // 2 + crop))]
        positions = augment.Draws(steps, 0, 0, row).positions(center - start, size, size)
        expected, inside, doubtful = augment.resample(cropped, positions, 1, fill=-1)
        np.testing.assert_allclose(tensors["x"][row, 0][~doubtful], expected[~doubtful], atol=2e-4)
        np.testing.assert_array_equal(tensors["x_inside"][row, 0][~doubtful], inside[~doubtful])


def test_a_field_lies_in_the_middle_of_an_uneven_crop(recipe):
    recipe.source("x", [np.arange(40, dtype="f4")])
    sampler, field = UNIFORM | {"size": [9]}, {"source": "x", "size": [4], "crop": [9]}
    flipped = recipe.dump(sampler, {"x": field}, augment=[{"flip": {"p": 1}}])
    np.testing.assert_array_equal(flipped["x"][:, 0], flipped["center"] + [1, 0, -1, -2])
    scaled = recipe.dump(sampler, {"x": field}, augment=[{"scale": {"factor": 1.5}}])
    np.testing.assert_allclose(scaled["x"][:, 0], scaled["center"] + [-2.25, -0.75, 0.75, 2.25], atol=1e-4)
    assert "half a voxel apart" in recipe.messages(sampler, {"x": field, "y": {"source": "x", "size": [4]}})


def test_a_fill_that_comes_first_is_augmented(recipe, rng):
    image = rng.random((6, 7), "f4")
    image[2, 3] = 0.5
    recipe.source("x", [image], nodata=0.5)
    field = {"source": "x", "size": [10, 11], "fill": -1, "fill_first": True, "inside": True}
    tensors = recipe.dump(UNIFORM | {"size": [6, 7]}, {"x": field}, augment=CHANGES)
    padded = np.pad(np.where(image == 0.5, -1, image).astype("f8"), 2, constant_values=-1)
    for row, patch in enumerate(tensors["x"]):
        np.testing.assert_allclose(patch[0], augment.Draws(CHANGES, 0, 0, row).intensity(padded), atol=1e-4)
        np.testing.assert_array_equal(tensors["x_inside"][row, 0], padded != -1)


@pytest.mark.parametrize("steps", [[], [ROTATE, *CHANGES]], ids=len)
@pytest.mark.parametrize("normalize", [{}, {"normalize": {"kind": "zscore", "over": "patch", "mask": "n"}}], ids=len)
def test_a_mask_moves_with_the_image_and_comes_last(recipe, rng, steps, normalize):
    recipe.source("x", [rng.random((3, 20, 21), "f4")], axes="cyx")
    recipe.source("m", [(ndimage.gaussian_filter(rng.normal(size=(20, 21)), 2) > 0).astype("u1")], kind="label")
    recipe.source("n", [rng.integers(0, 3, (20, 21), "u1")], kind="label")
    plain = {"source": "x", "size": [16, 18], "fill": 9, "inside": True} | normalize
    fields = {
        "plain": plain,
        "masked": plain | {"mask": {"source": "m", "channels": [2, 0]}},
        "all": plain | {"mask": "m"},
        "m": {"source": "m", "size": [16, 18], "interpolation": "vote"},
    }
    tensors = recipe.dump(UNIFORM, fields, augment=steps)
    expected = np.where(tensors["m"] != 0, tensors["plain"], 9)
    assert 0.1 < (tensors["m"] != 0).mean() < 0.9
    np.testing.assert_array_equal(tensors["all"], expected)
    np.testing.assert_array_equal(tensors["all_inside"], tensors["plain_inside"])
    expected[:, 1] = tensors["plain"][:, 1]
    np.testing.assert_array_equal(tensors["masked"], expected)


@pytest.mark.parametrize(
    ("shape", "dtype"), [([40], "i8"), ([26, 30], "u1"), ([12, 15, 18], "i2"), ([1, 20, 22], "u4")]
)
def test_label_steps_change_the_perturbed_fields_alone(recipe, rng, shape, dtype):
    smooth = ndimage.gaussian_filter(rng.normal(size=(5, *shape)), [0] + [1.3] * len(shape))
    recipe.source("y", [np.array([0, 0, 1, 2, 100], dtype)[smooth.argmax(0)]], kind="label")
    [image] = recipe.source("x", [rng.integers(0, 2**60, shape)], kind="image")
    steps = [
        {"morphology": {"p": 0.8, "class_p": 0.7, "radius": [1, 3.5]}},
        {"drop_component": {"p": 0.8, "class_p": 0.7, "below": 0.06}},
    ]
    plain = {"source": "y", "size": [*shape[:-1], shape[-1] + 2], "fill": 7}
    fields = {
        "plain": plain,
        "y": plain | {"perturb": True},
        "regions": plain | {"perturb": True, "regions": [1, 2]},
        "x": {"source": "x", "size": shape},
    }
    tensors = recipe.dump(UNIFORM | {"samples": 40, "size": shape}, fields, augment=steps)
    assert (tensors["x"] == image).all()
    assert (tensors["y"] != tensors["plain"]).reshape(40, -1).any(1).mean() > 0.5
    for row, [labels] in enumerate(tensors["plain"]):
        expected = augment.Draws(steps, 0, 0, row).labels(labels, fill=7)
        np.testing.assert_array_equal(tensors["y"][row, 0], expected)
        np.testing.assert_array_equal(tensors["regions"][row], [expected == 1, expected == 2])


@pytest.mark.parametrize(
    ("field", "steps", "message"),
    [
        ({"source": "y"}, [{"morphology": {}}], "augment.morphology: has no field to change"),
        ({"source": "x", "perturb": True}, [], "perturb: is for labels"),
        ({"source": "y", "perturb": True}, [{"drop_component": {}}], "over 1024 classes"),
        ({"source": "y", "mask": "y"}, [], "mask: is for images"),
        ({"source": "y", "fill_first": True}, [], "fill_first: is for images"),
        ({"source": "x", "mask": "z"}, [], "there is no source 'z'"),
        ({"source": "x", "mask": {"source": "y", "channels": 1}}, [], "give channels from 0 to 0"),
        ({"source": "x", "crop": [4]}, [], "crop: has 1 axes"),
    ],
)
def test_refusals(recipe, field, steps, message):
    recipe.source("x", [np.zeros((40, 40), "f4")])
    recipe.source("y", [np.arange(1600, dtype="i2").reshape(40, 40)], kind="label")
    assert message in recipe.messages(UNIFORM, {"f": field | {"size": [40, 40]}}, augment=steps)
