"""Hue, saturation and stains, against scikit-image."""

import numpy as np
import pytest
from oracle import augment
from skimage import color

SAMPLER = {"kind": "uniform", "samples": 4}
SIZE = [9, 21]


def hue(rgb, draws):
    hsv = color.rgb2hsv(rgb)
    hsv[..., 0] = (hsv[..., 0] + augment.between([-0.5, 0.5], draws.words(0, 0)[1])) % 1
    return color.hsv2rgb(hsv)


def saturation(rgb, draws):
    hsv = color.rgb2hsv(rgb)
    hsv[..., 1] = np.minimum(1, hsv[..., 1] * augment.between([0.2, 2], draws.words(0, 0)[1]))
    return color.hsv2rgb(hsv)


def stain(rgb, draws):
    factors, offsets = np.array(
        [[augment.between([-0.1, 0.1], draws.words(0, 1 + s)[k]) for s in range(3)] for k in (1, 2)]
    )
    densities = -np.log(rgb) @ color.hed_from_rgb
    return np.minimum(1, np.exp(-(densities * (1 + factors) + offsets) @ color.rgb_from_hed))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("change", "keys"), [(hue, {"turns": 0.5}), (saturation, {"factor": [0.2, 2]}), (stain, {"jitter": 0.1})]
)
def test_colours_change_before_they_are_normalised(recipe, rng, change, keys, dtype):
    rgba = rng.integers(1, 256, (*SIZE, 4), "u1")
    rgba[0, :, :3] = rgba[0, :, :1]
    recipe.source("x", [rgba], axes="yxc")
    recipe.source("grey", [rgba[..., 0]])
    steps = [{change.__name__: keys}]
    window = {"kind": "window", "low": 0, "high": 255}
    fields = {
        "x": {"source": "x", "size": SIZE, "dtype": dtype, "normalize": window},
        "grey": {"source": "grey", "size": SIZE},
    }
    tensors = recipe.dump(SAMPLER, fields, augment=steps)
    for row, patch in enumerate(tensors["x"].transpose(0, 2, 3, 1)):
        expected = change(rgba[..., :3] / 255, augment.Draws(steps, 0, 0, row))
        np.testing.assert_allclose(patch, np.dstack([expected, rgba[..., 3] / 255]), atol=2e-5)
    assert (tensors["grey"] == rgba[..., 0]).all()


def test_black_and_padding_stay(recipe):
    recipe.source("x", [np.zeros((3, 4, 4), "u1")])
    field = {"source": "x", "size": [6, 6], "fill": 7, "inside": True}
    tensors = recipe.dump(SAMPLER, {"x": field}, augment=[{"stain": {}}, {"hue": {}}, {"saturation": {}}])
    assert tensors["x_inside"].sum() == 4 * 3 * 16
    np.testing.assert_array_equal(tensors["x"], 7 * ~tensors["x_inside"])


def test_stains_need_the_white_of_other_dtypes(recipe, rng):
    [image] = recipe.source("x", [rng.integers(1, 256, (3, *SIZE), "u1")])
    field = {"x": {"source": "x", "size": SIZE, "dtype": "float32"}}
    expected = recipe.dump(SAMPLER, field, augment=[{"stain": {}}])["x"] / 255
    recipe.source("x", [image / 255])
    assert "augment.stain.white: sources.x is not all uint8" in recipe.messages(SAMPLER, field, augment=[{"stain": {}}])
    np.testing.assert_allclose(recipe.dump(SAMPLER, field, augment=[{"stain": {"white": 1}}])["x"], expected, atol=1e-5)
