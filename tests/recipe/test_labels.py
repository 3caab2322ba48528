"""Labels stay labels."""

import json
import struct

import nibabel
import numpy as np
import pytest
import tifffile
from oracle import targets
from oracle.slicer import cut
from programs import run

WHOLE = {"kind": "whole"}
UNIFORM = {"kind": "uniform", "samples": 8}
ROTATE = [{"rotate": {"degrees": [20, 20]}}]
FIELD = {"y": {"source": "y", "size": [8, 8]}}


def nifti(path, array, intent=0, slope=None, affine=None):
    scan = nibabel.Nifti1Image(array.T, np.eye(4) if affine is None else affine, dtype=array.dtype)
    scan.header["intent_code"] = intent
    scan.to_filename(path)
    if slope:
        with open(path, "r+b") as file:
            file.seek(112)
            file.write(struct.pack("<ff", *slope))


def problems(spec, status):
    return json.loads(run("check", spec, "--json", status=status).stdout)["problems"]


def test_the_source_of_a_label_sampler_is_a_label_in_every_part(recipe, rng):
    recipe.source("y", rng.choice([0, 100], (12, 20, 20)).astype("u1"))
    sampler = {"kind": "label", "source": "y", "samples": 8, "foreground": 1}
    keys = {"subjects": {"folds": 2, "fold": 0}, "parts": {"val": {"sampler": UNIFORM, "augment": ROTATE}}}
    for part in ["train", "val"]:
        assert set(np.unique(recipe.dump(sampler, FIELD, "--part", part, augment="nnunet", **keys)["y"])) == {0, 100}
    recipe.sources["y"]["kind"] = "image"
    assert len(np.unique(recipe.dump(sampler, FIELD, augment=ROTATE)["y"])) > 2


def test_a_file_that_calls_itself_a_label_is_one(recipe, rng):
    labels = rng.choice([0, 100], (20, 20)).astype("u1")
    nifti(recipe.folder / "b.nii", labels, intent=1002)
    recipe.sources = {"y": {"path": "{id}.nii", "remap": {100: 90}}}
    assert set(np.unique(recipe.dump(UNIFORM, FIELD, augment=ROTATE)["y"])) == {0, 90}
    recipe.sources = {"y": {"path": "{id}.nii"}}
    assert "give sources.y kind: image" in recipe.messages(UNIFORM, {"y": FIELD["y"] | {"normalize": "zscore"}})
    nifti(recipe.folder / "a.nii", labels)
    assert "b.nii: its header calls it a label" in recipe.messages(UNIFORM, FIELD)


@pytest.mark.parametrize("dtype", ["i4", ">u4", "i8", "u8"])
@pytest.mark.parametrize(
    ("field", "keys"),
    [
        ({}, {"augment": ROTATE}),
        ({}, {"augment": [{"noise": {}}]}),
        ({"dtype": "float32"}, {}),
        ({"normalize": "zscore"}, {}),
    ],
    ids=["rotated", "noise", "converted", "normalised"],
)
def test_large_integers_pass_through_floats_only_as_a_stated_image(recipe, dtype, field, keys):
    fields = {"y": FIELD["y"] | field}
    values = np.arange(64).reshape(8, 8) + 2**24 - 63
    recipe.source("y", [values.astype(dtype)])
    recipe.dump(UNIFORM, fields, **keys)
    recipe.source("y", [(values + 1).astype(dtype)])
    assert "give sources.y kind: label if they are ids" in recipe.messages(UNIFORM, fields, **keys)
    assert [one["kind"] for one in problems(recipe.spec(UNIFORM, fields, **keys), 1)] == ["kind"]
    np.testing.assert_array_equal(recipe.dump(UNIFORM, FIELD)["y"][0, 0], values + 1)
    for allowed in [{"kind": "image"}, {"nodata": 2**24 + 1}]:
        recipe.source("y", [(values + 1).astype(dtype)], **allowed)
        recipe.dump(UNIFORM, fields, **keys)


def test_ids_that_are_called_an_image_do_not_come_back_as_other_ids(recipe):
    recipe.source("y", [np.arange(64, dtype="u8").reshape(8, 8) + np.uint64(2**60)], kind="image")
    assert "kind: label if they are ids" in recipe.messages(UNIFORM, FIELD, augment=ROTATE)
    assert "kind" in [one["kind"] for one in problems(recipe.spec(UNIFORM, FIELD, augment=ROTATE), 1)]
    assert recipe.dump(UNIFORM, {"y": FIELD["y"] | {"dtype": "float32"}}, augment=ROTATE)["y"].max() == 2**60


def test_a_label_keeps_the_value_that_its_file_tags_as_nodata(recipe, rng):
    labels = rng.choice([0, 1, 255], (20, 20)).astype("u1")
    tifffile.imwrite(recipe.folder / "y.tif", labels, extratags=[(42113, "s", 0, "255")])
    [image] = recipe.source("x", [rng.random((20, 20), "f4")])
    recipe.sources["y"] = {"path": "y.tif", "kind": "label"}
    tensors = recipe.dump(WHOLE, {"y": {"source": "y", "inside": True}})
    np.testing.assert_array_equal([tensors["y"][0, 0], tensors["y_inside"][0, 0]], [labels, labels != 255])
    assert "int8 cannot hold" in recipe.messages(WHOLE, {"y": {"source": "y", "dtype": "int8"}})
    filled = recipe.dump(WHOLE, {"y": {"source": "y", "dtype": "int8", "fill": -1}})
    np.testing.assert_array_equal(filled["y"][0, 0], labels.view("i1"))

    recipe.sources["y"]["remap"] = {255: 1}
    tensors = recipe.dump(
        WHOLE, {"y": {"source": "y"}, "x": {"source": "x", "normalize": {"kind": "zscore", "mask": "y"}}}
    )
    np.testing.assert_array_equal(tensors["y"][0, 0], labels != 0)
    np.testing.assert_allclose(
        tensors["x"][0, 0], (image - image[labels == 1].mean()) / image[labels == 1].std(), 1e-4, 1e-5
    )
    voxel = {"y": {"source": "y", "size": [1, 1]}}
    for sampler in [{"kind": "dense", "mask": "y"}, {"kind": "label", "source": "y", "samples": 40, "classes": {1: 1}}]:
        assert (labels[tuple(recipe.dump(sampler, voxel)["center"].T)] == 1).all()


@pytest.mark.parametrize(("dtype", "nodata"), [("u8", 2**64 - 2), ("i8", 2**53 + 1), ("i8", -(2**63) + 1)])
@pytest.mark.parametrize("augment", [[], ROTATE], ids=["copied", "resampled"])
def test_nodata_and_fill_are_exact_in_64_bits(recipe, dtype, nodata, augment):
    recipe.source("y", [np.array([[nodata - 1, nodata, nodata + 1]] * 4, dtype)], kind="label", nodata=nodata)
    fill = nodata + (6 if nodata < 0 else -6)
    served = recipe.dump(UNIFORM, {"y": FIELD["y"] | {"fill": fill}}, augment=augment)["y"]
    assert set(served.ravel().tolist()) == {nodata - 1, nodata + 1, fill}
    del recipe.sources["y"]["nodata"]
    served = recipe.dump(UNIFORM, {"y": FIELD["y"] | {"fill": fill}}, augment=augment)["y"]
    assert set(served.ravel().tolist()) == {nodata - 1, nodata, nodata + 1, fill}


@pytest.mark.parametrize("stored", ["slope", "floats"])
def test_nearly_whole_labels_are_whole_for_samplers_and_integer_fields(recipe, rng, stored):
    labels = rng.integers(0, 3, (20, 20))
    if stored == "slope":
        nifti(recipe.folder / "y.nii", np.array([1, 21, 43], "i2")[labels], slope=(12 / 255, -0.02))
    else:
        nifti(recipe.folder / "y.nii", np.array([-0.01, 0.988, 2.04], "f4")[labels])
    recipe.sources = {"y": {"path": "y.nii", "kind": "label"}}
    for keys, classes in [({"foreground": 1}, None), ({"classes": {1: 1, 2: 3}}, {1: 1, 2: 3})]:
        sampler = {"kind": "label", "source": "y", "samples": 20} | keys
        fields = {"y": FIELD["y"] | {"dtype": "uint8"}}
        tensors = recipe.dump(sampler, fields)
        assert recipe.samples(tensors) == targets.targeted([labels], 0, 0, [8, 8], 20, classes=classes)
        np.testing.assert_array_equal(tensors["y"], [cut(labels[None], c, [8, 8]) for c in tensors["center"]])
    assert problems(recipe.spec(sampler, fields), 0) == []
    assert len(recipe.dump({"kind": "dense", "mask": "y"}, FIELD)["y"]) == np.count_nonzero(labels)
    recipe.source("y", [labels + 0.06], kind="label")
    assert "fix fractional labels" in recipe.messages(UNIFORM, fields)


def test_a_slope_rounds_no_large_label(recipe):
    labels = np.arange(64, dtype="i4").reshape(8, 8) + 2**30
    nifti(recipe.folder / "y.nii", labels, slope=(1, 1))
    recipe.sources = {"y": {"path": "y.nii", "kind": "label"}}
    np.testing.assert_array_equal(recipe.dump(WHOLE, {"y": {"source": "y", "dtype": "int64"}})["y"][0, 0], labels + 1)
    assert "float32 cannot hold" in recipe.messages(WHOLE, {"y": {"source": "y"}})


@pytest.mark.parametrize(
    "sampler", [{"kind": "dense"}, {"kind": "points", "path": "points.csv"}], ids=["dense", "points"]
)
@pytest.mark.parametrize("step", ["flip", "rot90", "rotate", "scale", "elastic"])
def test_spatial_steps_pivot_on_the_drawn_voxel(recipe, sampler, step):
    [labels] = recipe.source("y", [np.arange(144).reshape(12, 12)], kind="label")
    (recipe.folder / "points.csv").write_text("id,row,col\n" + "".join(f"00,{i},{11 - i}\n" for i in range(12)))
    tensors = recipe.dump(
        sampler, FIELD | {"target": {"source": "y", "size": [1, 1], "squeeze": True}}, augment=[{step: {}}]
    )
    drawn = labels[tuple(tensors["center"].T)]
    np.testing.assert_array_equal([tensors["target"], tensors["y"][:, 0, 4, 4]], [drawn, drawn])


@pytest.mark.parametrize("kind", ["image", "label"])
def test_an_aligned_source_never_gives_the_geometry(recipe, rng, kind):
    volume = rng.integers(0, 9, (4, 5, 6), "u1")
    nifti(recipe.folder / "a.nii", volume)
    nifti(recipe.folder / "z.nii", volume, affine=nibabel.affines.from_matvec(np.diag([-1.0, -1, 1]), [30, 20, 5]))
    recipe.sources = {"a": {"path": "a.nii", "aligned": True}, "z": {"path": "z.nii", "kind": kind}}
    tensors = recipe.dump(WHOLE, {"a": {"source": "a"}, "z": {"source": "z"}}, orientation="RAS")
    np.testing.assert_array_equal([tensors["a"][0, 0], tensors["z"][0, 0]], [volume[:, ::-1, ::-1]] * 2)
