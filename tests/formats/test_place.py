"""Where NIfTI, NRRD, MetaImage and MRC files lie, and what their axes and bytes mean."""

import struct

import mrcfile
import nibabel
import nrrd
import numpy as np
import patchfeed
import pytest
import SimpleITK
from formats.conformance import conforms, describe, sample
from programs import dump, run, write_spec
from scipy.spatial.transform import Rotation

OBLIQUE = nibabel.affines.from_matvec(Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix() * [-0.5, 2, 3], [10, -20, 30])


def names(path):
    return [axis["name"] for axis in describe(path)[0]["named_axes"]]


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("word", "unit"), [("unknown", None), ("meter", "m"), ("mm", "mm"), ("micron", "um")])
def test_nifti_has_both_forms_and_a_unit(tmp_path, kind, word, unit):
    image = kind(sample((4, 5, 6)), None)
    image.set_qform(OBLIQUE, 1)
    image.set_sform(np.diag([2, 3, 4, 1]), 2)
    image.header.set_xyzt_units(word)
    image.to_filename(tmp_path / "a.nii")
    info = describe(tmp_path / "a.nii")[0]
    np.testing.assert_allclose(info["affine"], image.get_sform()[:3])
    np.testing.assert_allclose(info["other_affine"], image.get_qform()[:3], atol=1e-5)
    assert (info["unit"], info["frame"], info["placeholder"]) == (unit, "patient", True)
    assert "differs from the sform" in run("inspect", tmp_path / "a.nii").stdout


def test_a_singular_sform_yields_to_the_qform(tmp_path):
    image = nibabel.Nifti1Image(sample((4, 5, 6)), None)
    image.set_qform(OBLIQUE, 1)
    image.header["sform_code"] = 1
    for row in "xyz":
        image.header[f"srow_{row}"] = 0
    (tmp_path / "a.nii").write_bytes(image.header.binaryblock + bytes(4 + 240))
    np.testing.assert_allclose(describe(tmp_path / "a.nii")[0]["affine"], OBLIQUE[:3], atol=1e-5)


@pytest.mark.parametrize(("unit", "step", "name"), [("sec", 2.5, "t"), ("sec", 1, None), ("unknown", 2.5, None)])
def test_a_fourth_nifti_axis_is_time_only_with_a_unit_and_a_step(tmp_path, unit, step, name):
    image = nibabel.Nifti1Image(sample((4, 5, 6, 2)), OBLIQUE)
    image.header.set_xyzt_units("mm", unit)
    image.header["pixdim"][4] = step
    image.to_filename(tmp_path / "a.nii")
    assert names(tmp_path / "a.nii") == [name, "z", "y", "x"]


@pytest.mark.parametrize("extension", ["nii", "nrrd", "mha"])
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("components", [(), (2,)])
def test_open_puts_voxels_where_itk_does(tmp_path, extension, rank, components):
    image = SimpleITK.GetImageFromArray(sample((4, 5, 6)[:rank] + components), isVector=bool(components))
    turn = Rotation.from_rotvec([0.3, -0.2, 0.5] if rank == 3 else [0, 0, 0.5]).as_matrix()[:rank, :rank]
    image.SetDirection(turn.ravel())
    image.SetSpacing((0.5, 2, 3)[:rank])
    image.SetOrigin((7, -8, 9)[:rank])
    SimpleITK.WriteImage(image, tmp_path / f"a.{extension}")
    array = patchfeed.open(tmp_path / f"a.{extension}")
    assert (array.frame, array.axis_kinds.count("channel")) == ("patient", len(components))
    # NIfTI keeps its components on the fifth axis, so a flat image of them has a z too.
    count = len(array.affine) - 1
    world = array.affine @ [*(rank - 2, 3, 2)[-count:], 1]
    lps = image.TransformIndexToPhysicalPoint((2, 3, 1)[:rank])
    np.testing.assert_allclose(world[:rank] * [-1, -1, 1][:rank], lps, atol=1e-4)


@pytest.mark.parametrize("extension", ["nii", "nrrd", "mha"])
def test_an_image_that_was_given_no_place_has_a_placeholder(tmp_path, extension):
    image = SimpleITK.GetImageFromArray(sample((4, 5, 6)))
    for origin in (0, 1):
        image.SetOrigin((0, 0, origin))
        SimpleITK.WriteImage(image, tmp_path / f"a.{extension}")
        assert describe(tmp_path / f"a.{extension}")[0]["placeholder"] == (origin == 0)


def test_nrrd_units_and_time(tmp_path):
    path = str(tmp_path / "a.nrrd")
    nrrd.write(path, sample((4, 5, 6)), {"spacings": [2, 2, 0.05], "units": ["nm", "nm", "microns"]})
    assert (patchfeed.open(path).spacing, patchfeed.open(path).unit) == (pytest.approx((50, 2, 2)), "nm")
    directions = np.vstack([OBLIQUE[:3, :3].T, [np.nan] * 3])
    header = {"space": "RAS", "space directions": directions, "space units": ["um"] * 3}
    nrrd.write(path, sample((4, 5, 6, 2)), header | {"kinds": ["space"] * 3 + ["time"]})
    info = describe(path)[0]
    assert (info["axes"], info["channel_axis"], info["unit"]) == ("tzyx", None, "um")


def test_slicer_segments(tmp_path):
    path = str(tmp_path / "a.seg.nrrd")
    header = {"Segment0_ID": "one", "Segment0_Name": "liver: left", "Segment1_ID": "two", "Segment1_Name": "tumor"}
    nrrd.write(path, sample((4, 5, 6), "u1"), header | {"Segment0_LabelValue": "1", "Segment1_LabelValue": "4"})
    assert patchfeed.open(path).class_names == {1: "liver: left", 4: "tumor"}
    nrrd.write(path, sample((2, 4, 5, 6), "u1"), header | {"kinds": ["list"] + ["domain"] * 3})
    info = describe(path)[0]
    assert [(one["layer"], one["value"]) for one in info["segments"]] == [(0, 1), (1, 1)]
    assert (info["label"], info["channel_axis"]) == (True, 3)


def test_mrc_origin_as_itk_reads_it(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", sample((4, 5, 6))) as file:
        file.voxel_size = (1.5, 2, 3)
        file.header.origin = (10, -20, 30)
    array = patchfeed.open(tmp_path / "a.mrc")
    point = SimpleITK.ReadImage(tmp_path / "a.mrc").TransformIndexToPhysicalPoint((2, 3, 1))
    np.testing.assert_allclose((array.affine @ [1, 3, 2, 1])[:3], point)
    assert (array.unit, array.frame) == ("angstrom", "plain")


def test_mrc_axis_order_and_start(tmp_path):
    data = sample((4, 5, 6))
    with mrcfile.new(tmp_path / "a.mrc", data) as file:
        file.voxel_size = (1.5, 2, 3)
        file.header.mapc, file.header.mapr, file.header.maps = 3, 1, 2
        file.nstart = (7, 8, 9)  # of the columns, rows and sections
    affine = [[0, 1.5, 0, 12], [0, 0, 2, 18], [3, 0, 0, 21]]
    conforms(tmp_path / "a.mrc", data, axes="yxz", spacing=[2, 1.5, 3], affine=affine)


def test_mrc_with_no_voxel_size_has_no_place(tmp_path):
    mrcfile.write(tmp_path / "a.mrc", sample((4, 5, 6)))
    assert (patchfeed.open(tmp_path / "a.mrc").affine, patchfeed.open(tmp_path / "a.mrc").unit) == (None, None)


def write_bytes(path, data, imod_flags):
    with mrcfile.new(path, data.view("i1")) as file:
        file.header.dmin, file.header.dmax = data.min(), data.max()
    if imod_flags is not None:
        with open(path, "r+b") as file:
            file.seek(152)
            file.write(struct.pack("<ii", 1146047817, imod_flags))
    return path


@pytest.mark.parametrize(("dtype", "imod_flags"), [("u1", 0), ("u1", None), ("i1", 1), ("i1", None)])
def test_mrc_bytes_are_signed_as_their_writer_meant(tmp_path, dtype, imod_flags):
    data = sample(dtype=dtype)
    conforms(write_bytes(tmp_path / "a.mrc", data, imod_flags), data)


@pytest.mark.parametrize("shift", [0, 128])
def test_imod_labels_start_at_zero(tmp_path, shift):
    labels = sample(dtype="u1") % 3
    stored = (labels.astype("i2") - shift).astype("i1")
    conforms(write_bytes(tmp_path / "a.mrc", stored, 1), labels if shift else stored)


def whole_volume(path, **keys):
    source = {"a": {"path": str(path), **keys}}
    return {"sources": source, "sampler": {"kind": "grid"}, "fields": {"a": {"source": "a", "size": [13, 37, 29]}}}


def test_a_label_source_in_imods_signed_bytes_may_reach_255(tmp_path):
    mask = np.where(sample() > 0, 255, 0)
    path = write_bytes(tmp_path / "a.mrc", (mask - 128).astype("i1"), 1)
    np.testing.assert_array_equal(dump(write_spec(tmp_path, whole_volume(path, kind="label")))["a"][0, 0], mask)


def test_state_outlives_a_change_in_what_the_bytes_mean(tmp_path):
    data = sample(dtype="u1")
    with patchfeed.Loader(whole_volume(write_bytes(tmp_path / "a.mrc", data, 1))) as loader:
        state = loader.state_dict()
    (tmp_path / "a.mrc").unlink()
    with patchfeed.Loader(whole_volume(write_bytes(tmp_path / "a.mrc", data, 0))) as loader:
        loader.load_state_dict(state)
        np.testing.assert_array_equal(next(iter(loader))["a"][0, 0], data)
