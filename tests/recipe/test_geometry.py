"""Orientation, spacing, channels, remap, nodata and inside."""

import nibabel
import numpy as np
import pytest
from nibabel import orientations
from oracle import order, targets
from oracle.slicer import cut
from scipy import ndimage

WHOLE = {"kind": "whole"}
BOTH = {"x": {"source": "x"}, "y": {"source": "y"}}
UNSMOOTHED = {"x": {"source": "x", "interpolation": "linear"}, "y": {"source": "y", "interpolation": "nearest"}}


def nifti_pair(recipe, rng, affine, shape=(9, 14, 11)):
    pair = {"x": rng.random(shape, "f4"), "y": (rng.random(shape) < 0.1) * rng.integers(1, 9, shape, "u1")}
    for name, array in pair.items():
        nibabel.save(nibabel.Nifti1Image(array, affine), recipe.folder / f"{name}.nii")
    recipe.sources = {"x": {"path": "x.nii"}, "y": {"path": "y.nii", "kind": "label"}}
    return pair


def zoomed(volume, shape, spline_order):
    return ndimage.zoom(volume, np.divide(shape, volume.shape), order=spline_order, mode="nearest", grid_mode=True)


@pytest.mark.parametrize("wanted", ["RAS", "LPS", "IRA"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 0, 2)], ids=str)
def test_orientation_and_spacing_equal_nibabel_and_scipy(recipe, rng, wanted, axes):
    affine = np.eye(4)
    tilted = np.eye(3)[:, axes] + 0.1 * rng.normal(size=(3, 3))
    affine[:3, :3] = tilted / np.linalg.norm(tilted, axis=0) * [-1, 0.5, 2]
    pair = nifti_pair(recipe, rng, affine)
    change = orientations.ornt_transform(orientations.io_orientation(affine), orientations.axcodes2ornt(wanted))
    oriented = {name: orientations.apply_orientation(array, change) for name, array in pair.items()}
    tensors = recipe.dump(WHOLE, BOTH, orientation=wanted, transpose=[2, 1, 0])
    for name in pair:
        np.testing.assert_array_equal(tensors[name][0, 0], oriented[name])

    spacing = [0.6, 1.3, 0.85]
    own = np.array([1, 0.5, 2])[np.argsort(change[:, 0])]
    shape = np.rint(oriented["x"].T.shape * own[::-1] / spacing)
    tensors = recipe.dump(WHOLE, UNSMOOTHED, orientation=wanted, spacing=spacing)
    np.testing.assert_allclose(tensors["x"][0, 0], zoomed(oriented["x"].T, shape, 1), atol=1e-6)
    nearest = [
        (2 * np.arange(m) + 1) * n // (2 * m) for n, m in zip(oriented["y"].T.shape, map(int, shape), strict=True)
    ]
    np.testing.assert_array_equal(tensors["y"][0, 0], oriented["y"].T[np.ix_(*nearest)])


@pytest.mark.parametrize("pad", ["constant", "edge", "reflect"])
def test_patches_and_indexes_see_the_resampled_subject(recipe, rng, pad):
    nifti_pair(recipe, rng, np.diag([-1, 0.5, 2, 1]))
    keys = {"orientation": "RAS", "spacing": [0, 0.8, 0.6]}
    whole = {name: tensor[0] for name, tensor in recipe.dump(WHOLE, BOTH, **keys).items()}
    nearest = recipe.dump(WHOLE, UNSMOOTHED, **keys)["y"][0]
    size = [4, 12, 6]
    fields = {name: {"source": name, "size": size, "pad": pad} for name in "xy"}
    tensors = recipe.dump({"kind": "dense", "mask": "y"}, fields, **keys)
    assert recipe.samples(tensors) == order.dense([whole["y"].shape[1:]], 0, 0, masks=list(nearest))
    for name in "xy":
        np.testing.assert_array_equal(tensors[name], [cut(whole[name], c, size, pad) for c in tensors["center"]])
    tensors = recipe.dump({"kind": "label", "source": "y", "samples": 40, "foreground": 1}, fields, **keys)
    assert recipe.samples(tensors) == targets.targeted(nearest, 0, 0, size, 40)


def test_spacing_and_rotation_are_one_resample(recipe):
    z, x = np.indices((40, 90), "f4")
    recipe.source("x", [3 * z + x], spacing=[2, 0.5])
    steps = [{"rotate": {"degrees": [30, 30]}}]
    sampler = {"kind": "uniform", "samples": 4, "size": [31, 31]}
    tensors = recipe.dump(sampler, {"x": {"source": "x", "size": [9, 9]}}, spacing=[1, 1], augment=steps)
    a, b = np.indices((9, 9)) - 4
    cosine, sine = np.sqrt(0.75), 0.5
    for (first, second), patch in zip(tensors["center"], tensors["x"], strict=True):
        z, x = (first + cosine * a + sine * b + 0.5) / 2 - 0.5, (second - sine * a + cosine * b + 0.5) * 2 - 0.5
        np.testing.assert_allclose(patch[0], 3 * z + x, atol=1e-3)


def test_headers_that_lack_or_contradict_geometry_are_errors(recipe, rng):
    pair = nifti_pair(recipe, rng, np.eye(4))
    nibabel.save(nibabel.Nifti1Image(pair["y"], np.diag([-1, 1, 1, 1])), recipe.folder / "y.nii")
    assert "set sources.y.aligned: true to pair" in recipe.messages(WHOLE, BOTH, orientation="RAS")
    assert "orientation: give one each" in recipe.messages(WHOLE, BOTH, orientation="RLS")
    recipe.source("x", [pair["x"].T])
    assert "gives no usable orientation" in recipe.messages(WHOLE, BOTH, orientation="RAS")
    assert "state it in sources.x.spacing" in recipe.messages(WHOLE, BOTH, spacing=[1, 1, 1])


def test_channels_are_picked_across_stacked_files(recipe, rng):
    [first] = recipe.source("a", [rng.random((5, 6, 3))])
    [second] = recipe.source("b", [rng.random((5, 6, 2))])
    picks = [4, 1, 2, 3, 0, 0]
    recipe.sources = {"x": {"path": ["a/{id}.npy", "b/{id}.npy"], "axes": "yxc", "channels": picks}}
    expected = np.concatenate([first, second], axis=2).transpose(2, 0, 1)[picks]
    for inside in [False, True]:
        tensors = recipe.dump({"kind": "grid"}, {"x": {"source": "x", "size": [5, 6], "inside": inside}})
        np.testing.assert_array_equal(tensors["x"][0], expected)
    recipe.sources["x"]["channels"] = 5
    assert "has 5 channels, so no number 5" in recipe.messages(WHOLE, {"x": {"source": "x"}})


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "u8"])
def test_remap_is_simultaneous_and_comes_before_the_dtype(recipe, rng, dtype):
    [volume] = recipe.source("y", [rng.choice([0, 1, 2, 3, 200], (40, 50)).astype(dtype)], kind="label")
    recipe.sources["y"]["remap"] = {1: 2, 2: 1, 200: -1}
    expected = np.select([volume == 1, volume == 2, volume == 200], [2, 1, -1], volume.astype("i8"))
    np.testing.assert_array_equal(recipe.dump(WHOLE, {"y": {"source": "y", "dtype": "int8"}})["y"][0, 0], expected)
    assert "gives a label that uint8 cannot hold" in recipe.messages(WHOLE, {"y": {"source": "y", "dtype": "uint8"}})


@pytest.mark.parametrize(("dtype", "nodata"), [(">i2", -9999), ("f4", "nan"), ("f4", -3.4e38), ("f8", 0)])
@pytest.mark.parametrize("pad", ["constant", "reflect"])
def test_nodata_is_outside(recipe, rng, dtype, nodata, pad):
    missing = rng.random((9, 11)) < 0.3
    values = rng.integers(1, 99, missing.shape, "u1")
    recipe.source(
        "x", [np.where(missing, float(nodata), values.astype("f8")).astype(dtype)], nodata=nodata, kind="label"
    )
    fill = 255 if pad == "constant" else 0
    field = {"source": "x", "size": [5, 6], "dtype": "uint8", "fill": fill, "pad": pad, "inside": True}
    tensors = recipe.dump({"kind": "dense", "mask": "x"}, {"x": field})
    assert len(tensors["x"]) == (~missing).sum()
    for center, patch, inside in zip(tensors["center"], tensors["x"], tensors["x_inside"], strict=True):
        np.testing.assert_array_equal(patch, cut(np.where(missing, fill, values)[None], center, [5, 6], pad, fill))
        np.testing.assert_array_equal(inside, cut(~missing[None], center, [5, 6]))


def test_nodata_never_bleeds_into_interpolation(recipe, rng):
    recipe.source("x", [np.where(rng.random((30, 30)) < 0.2, -9999, 5).astype("i2")], nodata=-9999)
    field = {"source": "x", "size": [16, 16], "dtype": "float32", "inside": True}
    tensors = recipe.dump({"kind": "uniform", "samples": 8}, {"x": field}, augment=[{"rotate": {}}, {"blur": {}}])
    assert 0.6 < tensors["x_inside"].mean() < 0.85
    np.testing.assert_allclose(tensors["x"], 5 * tensors["x_inside"], 1e-6)
