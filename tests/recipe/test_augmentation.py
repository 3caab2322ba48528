"""Augmentation and a field's scale, against SciPy."""

import numpy as np
import pytest
from oracle import augment
from oracle.slicer import convert, cut

ROTATE = {"rotate": {"degrees": [-40, 40]}}
SCALE = {"scale": {"factor": [0.6, 1.7]}}
ELASTIC = {"elastic": {"magnitude": 3, "spacing": 5}}
FLIP = {"flip": {}}
SHEAR = {"shear": {"slope": [-0.2, 0.3]}}
TRANSLATE = {"translate": {"voxels": [-5, 5]}}


def pair(recipe, rng, shape, **keys):
    [image] = recipe.source("x", [rng.random(shape, "f4")], **keys)
    [label] = recipe.source("y", [rng.integers(1, 2**15, shape, "i2")], kind="label")
    return image, label


def check_spatial(recipe, rng, shape, size, steps, pad="constant", scale=1, samples=8, voxel=None):
    image, label = pair(recipe, rng, shape, spacing=voxel or [])
    fill = -3 if pad == "constant" else 0
    common = {"size": size, "pad": pad, "fill": fill, "scale": scale, "inside": True}
    fields = {"x": {"source": "x", **common}, "y": {"source": "y", **common}}
    if scale > 1:
        fields["x"]["interpolation"], fields["y"]["interpolation"] = "linear", "nearest"
    tensors = recipe.dump({"kind": "uniform", "samples": samples}, fields, augment=steps, seed=3)
    for row, center in enumerate(tensors["center"]):
        positions = augment.Draws(steps, 3, 0, row).positions(center, size, size, scale, voxel)
        expected, inside, doubtful = augment.resample(image, positions, 1, pad, fill)
        assert doubtful.mean() < 0.05
        np.testing.assert_allclose(tensors["x"][row, 0][~doubtful], expected[~doubtful], atol=2e-4)
        expected, _, _ = augment.resample(label, positions, 0, pad, fill)
        np.testing.assert_array_equal(tensors["y"][row, 0][~doubtful], expected[~doubtful])
        for name in ["x_inside", "y_inside"]:
            np.testing.assert_array_equal(tensors[name][row, 0][~doubtful], inside[~doubtful])


@pytest.mark.parametrize("pad", ["constant", "edge", "reflect"])
@pytest.mark.parametrize(
    "steps",
    [[ROTATE], [SCALE], [ELASTIC], [{"rot90": {}}, FLIP], [FLIP, ROTATE, ELASTIC, {"rot90": {}}, SCALE]],
    ids=lambda steps: "+".join(next(iter(step)) for step in steps),
)
def test_spatial_steps_are_one_resample_of_the_volume(recipe, rng, steps, pad):
    check_spatial(recipe, rng, (14, 9, 25), [7, 18, 18], steps, pad)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((700,), [600]),
        ((50, 400), [20, 300]),
        ((9, 30, 30), [1, 20, 21]),
        ((30, 9, 30), [20, 1, 21]),
        ((30, 30, 9), [20, 21, 1]),
        ((8, 9, 10, 11), [4, 5, 6, 7]),
    ],
    ids=str,
)
def test_any_number_of_axes(recipe, rng, shape, size):
    check_spatial(recipe, rng, shape, size, [ROTATE, SCALE, ELASTIC, FLIP], samples=3)


@pytest.mark.parametrize("pad", ["constant", "reflect"])
def test_a_wide_view_is_made_from_many_blocks(recipe, rng, pad):
    check_spatial(recipe, rng, (120, 130, 140), [12, 13, 14], [ROTATE, ELASTIC], pad, scale=9, samples=3)


@pytest.mark.parametrize("voxel", [[1, 1, 1], [5, 0.8, 0.8], [1, 0.7, 6]], ids=str)
def test_spatial_steps_go_by_the_voxels_lengths(recipe, rng, voxel):
    steps = [ELASTIC, {"rot90": {}}, ROTATE, SHEAR, FLIP, TRANSLATE]
    check_spatial(recipe, rng, (24, 30, 35), [17, 18, 18], steps, voxel=voxel, samples=4)


def test_rotation_keeps_a_ball_round_in_thick_slices(recipe):
    z, y = np.indices((25, 151)) - np.reshape([12, 75], (2, 1, 1))
    [ball] = recipe.source("y", [np.hypot(5 * z, 0.8 * y) < 20], kind="label", spacing=[5, 0.8])
    field = {"y": {"source": "y", "size": [25, 151]}}
    [[turned]] = recipe.dump({"kind": "grid"}, field, augment=[{"rotate": {"degrees": [30, 30]}}])["y"]
    assert 2 * (turned & ball).sum() / (turned.sum() + ball.sum()) > 0.85


def test_scale_averages_about_the_same_middle(recipe, rng):
    image, _ = pair(recipe, rng, (20, 20))
    fields = {"x": {"source": "x", "size": [4, 4], "scale": 2}}
    tensors = recipe.dump({"kind": "uniform", "samples": 8, "size": [8, 8]}, fields)
    for center, patch in zip(tensors["center"], tensors["x"], strict=True):
        np.testing.assert_allclose(patch[0], cut(image[None], center, [8, 8]).reshape(4, 2, 4, 2).mean((1, 3)), 1e-6)


def test_flips_and_turns_move_exact_values(recipe, rng):
    [image] = recipe.source("x", [rng.integers(0, 2**62, (9, 9, 9))])
    steps = [{"rot90": {}}, {"flip": {"p": 1, "axes": 0}}]
    tensors = recipe.dump({"kind": "uniform", "samples": 16}, {"x": {"source": "x", "size": [3, 4, 4]}}, augment=steps)
    turns = set()
    for center, patch in zip(tensors["center"], tensors["x"], strict=True):
        plain = cut(image[None], center, [3, 4, 4])[0]
        [k] = [k for k in range(4) if np.array_equal(patch[0], np.rot90(plain, k, (1, 2))[::-1])]
        turns.add(k)
    assert turns == {1, 2, 3}


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_rows_of_every_element_size_are_reversed(recipe, rng, dtype):
    [image] = recipe.source("x", [rng.integers(0, 256, (3, 43)).astype(dtype)])
    fields = {name: {"source": "x", "size": [3, 43], "dtype": name} for name in [image.dtype.name, "int32"]}
    tensors = recipe.dump({"kind": "grid"}, fields, augment=[{"flip": {"p": 1, "axes": 1}}])
    for name in fields:
        np.testing.assert_array_equal(tensors[name][0, 0], image[:, ::-1])


def test_fields_of_other_sizes_share_the_draw(recipe, rng):
    pair(recipe, rng, (40, 40))
    fields = {"large": {"source": "x", "size": [16, 16]}, "small": {"source": "x", "size": [5, 8]}}
    tensors = recipe.dump({"kind": "uniform", "samples": 8}, fields, augment=[ROTATE, ELASTIC, FLIP])
    np.testing.assert_allclose(tensors["small"], tensors["large"][..., 6:11, 4:12], atol=1e-4)


@pytest.mark.parametrize("step", [*augment.NNUNET[2:9], {"shift": {"offset": [-1, 2]}}], ids=str)
@pytest.mark.parametrize("size", [[6, 11, 19], [1, 3, 600]], ids=str)
def test_intensity_steps(recipe, rng, step, size):
    [image] = recipe.source("x", [rng.normal(2, 3, (2, 8, 12, 610)).astype("f4")])
    steps = [{kind: keys | {"p": 0.8} for kind, keys in step.items()}]
    fields = {"x": {"source": "x", "size": size}, "target": {"source": "x", "size": size, "intensity": False}}
    tensors = recipe.dump({"kind": "uniform", "samples": 8}, fields, augment=steps)
    assert (tensors["x"] != tensors["target"]).any()
    for row, center in enumerate(tensors["center"]):
        box = tuple(slice(c - n // 2, c - n // 2 + n) for c, n in zip(center, size, strict=True))
        plain = image[(slice(None), *box)]
        np.testing.assert_array_equal(tensors["target"][row], plain)
        expected = [augment.Draws(steps, 0, 0, row).intensity(plain[c].astype("f8"), 0, c) for c in range(2)]
        np.testing.assert_allclose(tensors["x"][row], expected, atol=2e-5)


def test_the_nnunet_preset(recipe, rng):
    image, _ = pair(recipe, rng, (40, 40, 40))
    size = [8, 9, 10]
    sampler = {"kind": "uniform", "samples": 120, "size": [30, 31, 30]}
    tensors = recipe.dump(sampler, {"x": {"source": "x", "size": size}}, "--epoch", 1, augment="nnunet")
    for row, center in enumerate(tensors["center"]):
        draws = augment.Draws(augment.NNUNET, 0, 1, row)
        moved, _, _ = augment.resample(image, draws.positions(center, size, sampler["size"]), 1)
        np.testing.assert_allclose(tensors["x"][row, 0], draws.intensity(moved), atol=2e-4)


@pytest.mark.parametrize(
    ("window", "voxel", "degrees", "axes"),
    [
        ([20, 30], [1, 1], 180, [0, 1]),
        ([31, 20], [1, 1], 15, [0, 1]),
        ([1, 20, 20], [4, 1, 1], 180, [1, 2]),
        ([8, 24, 24], [3, 1, 1], 30, [0, 1, 2]),
        ([8, 25, 24], [3, 1, 1], 180, [1, 2]),
        ([25, 24, 8], [1, 1, 3], 180, [0, 1]),
        ([25, 24, 8], [1, 1, 1], 30, [0, 1, 2]),
    ],
    ids=str,
)
def test_the_preset_suits_its_turns_to_the_window(recipe, rng, window, voxel, degrees, axes):
    pair(recipe, rng, [33] * len(window), spacing=voxel)
    sampler = {"kind": "uniform", "samples": 40}
    field = {"y": {"source": "y", "size": window}}
    steps = [
        {"rotate": {"p": 0.2, "degrees": degrees, "axes": axes}},
        {"scale": {"p": 0.2, "axes": axes}},
        *augment.NNUNET[2:],
    ]
    written_out = recipe.dump(sampler, field, augment=steps)["y"]
    np.testing.assert_array_equal(recipe.dump(sampler, field, augment="nnunet")["y"], written_out)


def test_the_preset_lowers_the_resolution_of_thick_slices_in_plane_only(recipe):
    recipe.source("x", [np.broadcast_to(np.arange(6, dtype="f4")[:, None, None] % 2, (6, 20, 20))])
    patches = recipe.dump(
        {"kind": "uniform", "samples": 200}, {"x": {"source": "x", "size": [6, 20, 20]}}, augment="nnunet"
    )
    lowered = 0
    for row, patch in enumerate(patches["x"]):
        draws = augment.Draws(augment.NNUNET, 0, 0, row)
        applied = [k for k, _, keys in draws.steps[:9] if augment.unit(draws.words(k, 0)[0]) < keys["p"]]
        if applied == [6]:
            lowered += 1
            np.testing.assert_allclose(abs(np.diff(patch[0], axis=0)), 1, atol=1e-5)
    assert lowered > 3


@pytest.mark.parametrize("size", [[6, 11, 19], [1, 3, 60]], ids=str)
def test_bias_field(recipe, rng, size):
    [image] = recipe.source("x", [rng.random((2, *size), "f4")])
    steps = [{"bias_field": {"coefficient": [-0.3, 0.4]}}]
    [patch] = recipe.dump({"kind": "grid"}, {"x": {"source": "x", "size": size}}, augment=steps)["x"]
    keys = [augment.Draws(steps, 0, 0, 0).words(0, 1 + c)[3] for c in range(2)]
    np.testing.assert_allclose(patch, [augment.bias_field(image[c], [-0.3, 0.4], keys[c]) for c in range(2)], 1e-5)


@pytest.mark.parametrize("transpose", [[0, 1], [1, 0]], ids=str)
def test_classes_swap_where_left_and_right_are_mirrored(recipe, transpose):
    stored = np.array([[9, 0, 2], [3, 0, 0], [0, 0, 0]], "u1")
    recipe.source("y", [stored], kind="label", remap={9: 1})
    field = {"source": "y", "size": [3, 3]}
    fields = {"plain": field, "sided": field | {"swap": {1: 2}}}
    tensors = recipe.dump({"kind": "uniform", "samples": 16}, fields, augment=[FLIP], transpose=transpose)
    seen = set()
    for plain, sided in zip(tensors["plain"][:, 0], tensors["sided"][:, 0], strict=True):
        mirrored = 3 in plain.transpose(transpose)[:, 2]
        np.testing.assert_array_equal(sided, np.array([0, 2, 1, 3])[plain] if mirrored else plain)
        seen.add(mirrored)
    assert seen == {False, True}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16"])
def test_padding_takes_no_part_in_intensity_changes(recipe, dtype):
    recipe.source("x", [np.full((5, 6, 7), 100, "i2")])
    steps = [{"blur": {}}, {"contrast": {}}, {"gamma": {}}, {"low_resolution": {}}, {"brightness": {"factor": 2}}]
    field = {"source": "x", "size": [9, 9, 9], "fill": -7, "inside": True, "dtype": dtype}
    tensors = recipe.dump({"kind": "uniform", "samples": 4}, {"x": field}, augment=steps)
    assert tensors["x_inside"].sum() == 4 * 5 * 6 * 7
    np.testing.assert_allclose(tensors["x"], convert(np.where(tensors["x_inside"], 200, -7), dtype), 1e-6)


def test_a_region_hides_the_rest_from_augmentation(recipe):
    volume = np.full((30, 30), 1e6, "f4")
    volume[10:20, 5:25] = 1
    recipe.source("x", [volume])
    sampler = {"kind": "uniform", "samples": 16, "region": [[10, 20], [5, 25]]}
    for pad in ["constant", "reflect"]:
        fields = {"x": {"source": "x", "size": [10, 10], "pad": pad}}
        assert recipe.dump(sampler, fields, augment=[ROTATE, SCALE, ELASTIC])["x"].max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("nnunett", "the nearest is 'nnunet'"),
        ([{"flip": {}, "noise": {}}], "one step in each entry"),
        ([{"flip": {"p": 2}}], "augment.flip.p: is 2"),
        ([{"flip": {"axes": [2]}}], "has axis 2; give axes from 0 to 1"),
        ([{"rot90": {}}], "augment.rot90.axes: give two axes on which the window, 4x5, has the same length"),
        ([{"scale": {"factor": [2, 1]}}], "augment.scale.factor: give [low, high]"),
        ([{"hue": {}}], "augment.hue: no image field has 3 or 4 channels"),
        ([{"noise": {"sigmas": 1}}], "the nearest is 'sigma'"),
    ],
)
def test_faults_are_named(recipe, rng, steps, message):
    pair(recipe, rng, (9, 9))
    assert message in recipe.messages({"kind": "dense"}, {"x": {"source": "x", "size": [4, 5]}}, augment=steps)
