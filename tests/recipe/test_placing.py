"""The rules of docs/grids.md: the reference, placing, units, and axes as files name them."""

import json
import sys

import h5py
import netCDF4
import nibabel as nib
import numpy as np
import pytest
import tifffile
import zarr
from grids import geotiff, moved, nifti, ome, placed
from programs import BUILD, run, write_spec

sys.path.insert(0, str(BUILD / "python"))

import patchfeed  # noqa: E402

SHAPE = (6, 8, 10)
IMAGE = np.arange(480, dtype="i2").reshape(SHAPE)
LABEL = (IMAGE % 7).astype("u1")
GRID = {"kind": "grid"}
WHOLE = {"kind": "whole", "shuffle": False}


def fields(*names, size=SHAPE, **keys):
    return {name: {"source": name, "size": list(size), **keys} for name in names}


def pair(recipe, label, affine, image_affine=None, **keys):
    image = nifti(recipe.folder / "x.nii", IMAGE, placed() if image_affine is None else image_affine)
    recipe.sources = {
        "x": {"path": image},
        "y": {"path": nifti(recipe.folder / "y.nii", label, affine), "kind": "label", **keys},
    }


def problems(spec, status=0):
    return json.loads(run("check", spec, "--json", status=status).stdout)["problems"]


@pytest.mark.parametrize("image_affine", [placed(), np.eye(4)], ids=["placed", "at the origin"])
def test_a_label_in_another_orientation_lines_up(recipe, image_affine):
    turned = nib.Nifti1Image(LABEL.T, image_affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    pair(recipe, np.asarray(turned.dataobj).T, turned.affine, image_affine)
    tensors = recipe.dump(GRID, fields("x", "y"), orientation="RAS")
    np.testing.assert_array_equal([tensors["x"][0, 0], tensors["y"][0, 0]], [IMAGE, LABEL])


def test_equal_shapes_in_different_places_are_ambiguous(recipe):
    pair(recipe, LABEL, moved(placed(), x=3))
    assert "sources.y.aligned: true to pair the voxels, or aligned: false" in recipe.messages(GRID, fields("x", "y"))
    recipe.sources["y"]["aligned"] = True
    np.testing.assert_array_equal(recipe.dump(GRID, fields("x", "y"))["y"][0, 0], LABEL)
    recipe.sources["y"]["aligned"] = False
    np.testing.assert_array_equal(
        recipe.dump(GRID, fields("x", "y"))["y"][0, 0], np.pad(LABEL, [(0, 0), (0, 0), (3, 0)])[..., :10]
    )


def test_a_label_that_covers_a_part_needs_a_word(recipe):
    pair(recipe, LABEL[2:5], moved(placed(), z=2))
    assert "covers only 50.0% of" in recipe.messages(GRID, fields("x", "y"))
    for fill in [0, 255]:
        served = recipe.dump(GRID, fields("x", "y", fill=fill))["y"][0, 0]
        np.testing.assert_array_equal(served, np.pad(LABEL[2:5], [(2, 1), (0, 0), (0, 0)], constant_values=fill))
    [problem] = problems(recipe.spec(GRID, fields("x", "y", fill=0)))
    assert (problem["kind"], "covers 50.0%" in problem["message"]) == ("coverage", True)
    for keys in [{"within": "y"}, {"region": [[2, 5], None, None]}]:
        np.testing.assert_array_equal(
            recipe.dump(GRID | keys, fields("x", "y", size=(3, 8, 10)))["y"][0, 0], LABEL[2:5]
        )


def test_a_coarser_label_may_round_its_edge_away(recipe):
    pair(recipe, LABEL[:2, :2, :3], moved(placed(), 1, 1, 1) @ np.diag([3, 3, 3, 1]))
    expected = np.pad(np.kron(LABEL[:2, :2, :3], np.ones((3, 3, 3))), [(0, 0), (0, 2), (0, 1)])
    np.testing.assert_array_equal(recipe.dump(GRID, fields("x", "y"))["y"][0, 0], expected)


def test_what_cannot_be_placed_is_refused(recipe):
    pair(recipe, LABEL[:3], moved(placed(), z=6))
    assert "does not overlap" in recipe.messages(GRID, fields("x", "y", fill=0))
    pair(recipe, LABEL[:3], np.eye(4))
    assert "shape 3x8x10 differs" in recipe.messages(GRID, fields("x", "y", fill=0))
    bands = [geotiff(recipe.folder / f"{epsg}.tif", IMAGE[0], epsg=epsg) for epsg in (32633, 32634)]
    recipe.sources = {"x": {"path": bands}}
    assert "EPSG:32634, differs" in recipe.messages(GRID, fields("x", size=SHAPE[1:]))


def test_headers_at_the_origin_can_be_trusted(recipe):
    pair(recipe, LABEL[2:5], moved(np.eye(4), z=2), np.eye(4))
    assert "sources.y.aligned: false" in recipe.messages(GRID, fields("x", "y", fill=9))
    recipe.sources["y"]["aligned"] = False
    np.testing.assert_array_equal(recipe.dump(GRID, fields("x", "y", fill=9))["y"][0, 0, 2:5], LABEL[2:5])


@pytest.mark.parametrize("first", [0, 2], ids=["whole", "cropped"])
@pytest.mark.parametrize("form", ["sform", "qform"])
def test_a_label_may_agree_with_either_form(recipe, form, first):
    forms = {"sform": moved(placed(), 2.3, -1.4, 0.5), "qform": placed()}
    pair(recipe, LABEL[first:], moved(forms[form], z=first))
    nifti(recipe.folder / "x.nii", IMAGE, forms["sform"], qform=forms["qform"])
    np.testing.assert_array_equal(recipe.dump(GRID, fields("x", "y", fill=0))["y"][0, 0, first:], LABEL[first:])


def test_the_reference_is_the_finest_image_that_is_served(recipe):
    for name, step in [("a", 2), ("b", 1), ("c", 0.5)]:
        array = np.zeros(np.divide(SHAPE, step).astype(int), "u1")
        recipe.sources[name] = {"path": ome(recipe.folder / f"{name}.zarr", array, "zyx", [step] * 3, [step / 2] * 3)}

    def shape(*names, **keys):
        return tuple(recipe.dump(WHOLE, {name: {"source": name} for name in names}, **keys)["a_shape"][0])

    assert [shape("a", "b"), shape("a", "b", reference="a"), shape("a", "c")] == [SHAPE, (3, 4, 5), (12, 16, 20)]
    assert "reference: there is no source 'd'" in recipe.messages(WHOLE, {"a": {"source": "a"}}, reference="d")


def test_all_parts_have_one_reference(recipe):
    for subject, steps in [("train", (1, 2)), ("val", (2, 1))]:
        for name, step in zip("ab", steps, strict=True):
            nifti(recipe.folder / f"{name}/{subject}.nii", IMAGE[::step, ::step, ::step], placed([step] * 3))
    (recipe.folder / "cases.csv").write_text("id,part\ntrain,train\nval,val\n")
    recipe.sources = {name: {"path": name + "/{id}.nii"} for name in "ab"}
    subjects = {"manifest": "cases.csv", "deal": "part"}
    tensors = recipe.dump(WHOLE, {name: {"source": name} for name in "ab"}, "--part", "val", subjects=subjects)
    np.testing.assert_array_equal(tensors["a"][0, 0], IMAGE[::2, ::2, ::2])


def test_an_offset_places_an_array_that_has_no_header(recipe):
    np.save(recipe.folder / "y.npy", LABEL[0, :2, :3])
    recipe.sources = {
        "x": {"path": geotiff(recipe.folder / "x.tif", IMAGE[0])},
        "y": {"path": "y.npy", "kind": "label", "spacing": [20, 20], "offset": [4100000 - 30, 500000 + 50]},
    }
    expected = np.pad(np.kron(LABEL[0, :2, :3], np.ones((2, 2))), [(2, 2), (4, 0)], constant_values=9)
    np.testing.assert_array_equal(recipe.dump(GRID, fields("x", "y", size=(8, 10), fill=9))["y"][0, 0], expected)
    np.save(recipe.folder / "x.npy", IMAGE[0])
    recipe.sources["x"] = {"path": "x.npy"}
    assert "state it in sources.x.spacing" in recipe.messages(GRID, fields("x", "y", size=(8, 10)))
    del recipe.sources["y"]["spacing"]
    assert "sources.y.offset: goes with spacing" in recipe.messages(GRID, fields("x", "y", size=(8, 10)))


def test_a_mask_with_only_a_pixel_size_shares_the_corners(recipe):
    for name, array, step in [("x", IMAGE[0], 0.5), ("y", LABEL[0, :4, :5], 1)]:
        tifffile.imwrite(
            recipe.folder / f"{name}.tif", array, imagej=True, resolution=(1 / step,) * 2, metadata={"unit": "um"}
        )
    recipe.sources = {"x": {"path": "x.tif"}, "y": {"path": "y.tif", "kind": "label"}}
    served = recipe.dump(GRID, fields("x", "y", size=(8, 10)))["y"][0, 0]
    np.testing.assert_array_equal(served, np.kron(LABEL[0, :4, :5], np.ones((2, 2))))


def test_subjects_in_different_units(recipe):
    ome(recipe.folder / "a.zarr", IMAGE, "zyx", [8] * 3, unit="nanometer")
    ome(recipe.folder / "b.zarr", IMAGE, "zyx", [0.008] * 3)
    recipe.sources = {"x": {"path": "{id}.zarr"}}
    assert "differ" not in recipe.messages(GRID, fields("x"), status=0)
    assert "is in um, but" in recipe.messages(GRID, fields("x"), spacing=[8] * 3)
    np.testing.assert_allclose(recipe.dump(GRID, fields("x"), spacing=[8] * 3, unit="nm")["x"][:, 0], [IMAGE] * 2)


@pytest.mark.parametrize(("spacing", "keys"), [(800, {}), (0.001, {}), (1, {"unit": "um"}), (1, {"unit": "m"})])
def test_a_spacing_in_the_wrong_unit_is_refused(recipe, spacing, keys):
    pair(recipe, LABEL, placed())
    assert "is in another unit" in recipe.messages(GRID, fields("x"), spacing=[spacing] * 3, **keys)


def test_spacing_names_its_axes_and_must_beside_transpose(recipe):
    pair(recipe, LABEL, placed())
    served = {"x": {"source": "x"}}
    assert "spacing: {z: 4, y: 0.8, x: 0.4}" in recipe.messages(
        WHOLE, served, spacing=[4, 0.8, 0.4], transpose=[2, 1, 0]
    )
    assert recipe.dump(WHOLE, served, spacing={"x": 0.4, "z": 4}, transpose=[2, 1, 0])["x"].shape[2:] == (20, 8, 3)
    assert recipe.dump(WHOLE, served, spacing=[2, 0.4, 0.4], transpose=[0, 2, 1])["x"].shape[2:] == (6, 20, 16)
    parts = {"train": {"spacing": [4, 0, 0]}, "other": {"spacing": None}}
    for part, shape in [("train", (3, 8, 10)), ("other", SHAPE)]:
        assert recipe.dump(WHOLE, served, "--part", part, spacing={"x": 0.4}, parts=parts)["x"].shape[2:] == shape
    assert "so no t" in recipe.messages(WHOLE, served, spacing={"t": 2})
    recipe.sources = {"x": {"path": ome(recipe.folder / "x.zarr", IMAGE, "xyz")}}
    assert recipe.dump(WHOLE, served, spacing={"x": 2})["x"].shape[2:] == (3, 8, 10)


def test_the_loader_says_when_subjects_are_uneven(recipe):
    nifti(recipe.folder / "a.nii", IMAGE, placed())
    nifti(recipe.folder / "b.nii", IMAGE, placed((-0.8, 0.8, 5)))
    recipe.sources = {"x": {"path": "{id}.nii"}}
    for _ in ["from the headers", "from the catalog"]:
        said = recipe.messages(GRID, fields("x"), status=0)
        assert "differ in spacing, on axis 0 from 2 mm" in said and "orientation: RAS" in said
    assert "differ" not in recipe.messages(GRID, fields("x"), status=0, spacing={"z": 2}, orientation="RAS")
    assert sorted(one["kind"] for one in problems(recipe.spec(GRID, fields("x")))) == ["orientation", "spacing"]


@pytest.mark.parametrize(("axes", "word"), [("tyx", "frames"), ("zyx", "slices")])
def test_time_and_depth_are_channels_only_on_request(recipe, axes, word):
    recipe.sources = {"x": {"path": ome(recipe.folder / "x.zarr", IMAGE, axes)}}
    assert f"single {word}, or make it the channels with sources.x.axes: cyx" in recipe.messages(
        GRID, fields("x", size=(8, 10))
    )
    np.testing.assert_array_equal(recipe.dump(GRID, fields("x", size=(1, 8, 10), squeeze=True))["x"], IMAGE)
    recipe.sources["x"]["axes"] = "cyx"
    np.testing.assert_array_equal(recipe.dump(GRID, fields("x", size=(8, 10)))["x"][0], IMAGE)


def test_a_still_serves_every_frame_and_time_is_not_flipped(recipe):
    np.save(recipe.folder / "y.npy", LABEL[0])
    movie = ome(recipe.folder / "x.zarr", IMAGE[:, None, None], "tczyx")
    recipe.sources = {"x": {"path": movie}, "y": {"path": "y.npy", "kind": "label"}}
    tensors = recipe.dump(GRID, fields("x", "y"), augment=[{"flip": {"p": 1}}])
    np.testing.assert_array_equal(tensors["x"][0, 0], IMAGE[:, ::-1, ::-1])
    np.testing.assert_array_equal(tensors["y"][0, 0], [LABEL[0, ::-1, ::-1]] * 6)


def test_whole_leaves_colours_alone(recipe):
    photo = IMAGE.reshape(16, 10, 3).astype("u1")
    tifffile.imwrite(recipe.folder / "x.tif", photo, photometric="rgb")
    recipe.sources = {"x": {"path": "x.tif"}}
    served = recipe.dump(WHOLE, {"x": {"source": "x"}}, augment=[{"flip": {"p": 1}}])["x"][0]
    np.testing.assert_array_equal(served, photo[::-1, ::-1].transpose(2, 0, 1))


def test_arrays_with_no_place_pair_by_the_names_of_their_axes(recipe):
    with h5py.File(recipe.folder / "a.h5", "w") as file:
        for name, array, axes in [("x", IMAGE, "zyx"), ("y", LABEL.T, "xyz")]:
            file[name] = array
            file[name].attrs["axistags"] = json.dumps({"axes": [{"key": key, "typeFlags": 2} for key in axes]})
    recipe.sources = {"x": {"path": "a.h5:/x"}, "y": {"path": "a.h5:/y", "kind": "label"}}
    np.testing.assert_array_equal(recipe.dump(GRID, fields("x", "y"))["y"][0, 0], LABEL)


def test_a_wide_field_reads_a_level(recipe):
    levels = [np.full((32 >> n, 32 >> n), n, "f4") for n in range(3)]
    recipe.sources = {"x": {"path": ome(recipe.folder / "x.zarr", levels[0], "yx", levels=levels[1:])}}
    wide = {f"by{scale}": {"source": "x", "size": [4, 4], "scale": scale} for scale in (1, 2, 3, 8)}
    tensors = recipe.dump(GRID | {"size": [32, 32]}, wide)
    assert [np.unique(tensors[name].round(4)).tolist() for name in wide] == [[0], [1], [1], [2]]


def test_check_counts_the_absent_chunks_of_an_image(recipe):
    for name in "xy":
        zarr.create_array(recipe.folder / f"{name}.zarr", data=IMAGE + 1, chunks=(3, 4, 5))
        (recipe.folder / f"{name}.zarr/c/1/0/1").unlink()
    recipe.sources = {"x": {"path": "x.zarr"}, "y": {"path": "y.zarr", "kind": "label"}}
    [problem] = problems(recipe.spec(GRID, fields("x", "y")))
    assert (problem["kind"], "x.zarr: 1 of its 8 chunks" in problem["message"]) == ("absent", True)


@pytest.mark.parametrize("corrected", ["colours", "packing", "names"])
def test_state_outlives_a_corrected_reading(recipe, corrected):
    """A file that says nothing reads as every file once did, so its state stands for one that was saved then."""
    photo = IMAGE.reshape(16, 10, 3)
    np.save(recipe.folder / "x.npy", photo)
    before = {"sources": {"x": {"path": "x.npy"}}, "sampler": WHOLE, "fields": {"x": {"source": "x"}}}
    if corrected == "colours":
        tifffile.imwrite(recipe.folder / "x.tif", photo, photometric="rgb")
        after = before | {"sources": {"x": {"path": "x.tif"}}}
    elif corrected == "packing":
        with netCDF4.Dataset(recipe.folder / "x.nc", "w") as file:
            axes = [file.createDimension(name, length) for name, length in zip("zyx", photo.shape, strict=True)]
            file.createVariable("v", "i2", axes).scale_factor = 0.5
        after = before | {"sources": {"x": {"path": "x.nc:/v"}}}
    else:
        before |= {"sources": {"x": {"path": "x.npy", "spacing": [1, 1, 1]}}, "spacing": [2, 0, 1]}
        before |= {"sampler": GRID, "fields": fields("x")}
        after = before | {"spacing": {"z": 2, "x": 1}, "unit": "mm"}
    states = []
    for spec in [before, after]:
        with patchfeed.Loader(write_spec(recipe.folder, spec)) as loader:
            states.append(loader.state_dict())
    assert states[0] == states[1]
