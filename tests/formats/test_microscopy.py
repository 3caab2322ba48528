"""The axes, places and pyramids of OME-Zarr, Imaris, BigDataViewer, ilastik and their like."""

import json

import h5py
import numpy as np
import ome_zarr.format
import ome_zarr.writer
import patchfeed
import pytest
import zarr
from formats.conformance import conforms, describe, sample


def write_image(group, arrays, axes, transforms, version="0.4"):
    datasets = []
    for number, array in enumerate(arrays):
        group.create_array(str(number), data=array)
        datasets.append({"path": str(number)})
        if transforms:
            datasets[-1]["coordinateTransformations"] = [{"type": k, k: v} for k, v in transforms[number].items()]
    group.attrs["multiscales"] = [{"version": version, "datasets": datasets} | ({"axes": axes} if axes else {})]
    return group


def space(letters, unit="micrometer"):
    return [{"name": letter, "type": "space", "unit": unit} for letter in letters]


def group_at(path):
    return zarr.open_group(path, mode="w", zarr_format=2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [4, 5])
def test_what_ome_zarr_py_writes(tmp_path, version):
    image, label = sample((2, 3, 4, 16, 24)), sample((4, 16, 24), "u1")
    options = {"fmt": getattr(ome_zarr.format, f"FormatV0{version}")()}
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version - 2)
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}, *space("zyx")]
    transforms = [
        [{"type": "scale", "scale": [9, 1, 2, s, s]}, {"type": "translation", "translation": [0, 0, 5, t, t]}]
        for s, t in [(0.5, 7), (1, 7.25)]
    ]
    levels = [image, image[..., ::2, ::2]]
    ome_zarr.writer.write_multiscale(levels, group, axes=axes, coordinate_transformations=transforms, **options)
    names = {"properties": [{"label-value": 3, "name": "nucleus"}]}
    pyramid = [label, label[:, ::2, ::2]]
    ome_zarr.writer.write_multiscale_labels(pyramid, group, "cells", axes="zyx", label_metadata=names, **options)

    affine = [[0.5, 0, 0, 7], [0, 0.5, 0, 7], [0, 0, 2, 5]]
    conforms(
        f"{tmp_path}:/s0", image, axes="tczyx", unit="um", spacing=[9, 0, 2, 0.5, 0.5], affine=affine, frame="plain"
    )
    array = patchfeed.open(tmp_path)
    np.testing.assert_array_equal(array.levels[0], levels[1])
    np.testing.assert_allclose(array.levels[0].affine[:3, 3], [7.25, 7.25, 5])
    cells = patchfeed.open(f"{tmp_path}:/labels/cells")
    assert (cells.class_names, cells.unit) == ({3: "nucleus"}, "um")
    np.testing.assert_allclose(cells.affine, array.affine)
    np.testing.assert_allclose(cells.levels[0].affine, array.levels[0].affine)


@pytest.mark.parametrize(("version", "axes"), [("0.1", None), ("0.2", None), ("0.3", list("tczyx"))])
def test_early_versions_have_levels_and_no_place(tmp_path, version, axes):
    data = sample((1, 2, 3, 8, 12))
    group = write_image(group_at(tmp_path), [data, data[..., ::2, ::2]], axes, None, version)
    group["0"].attrs["_ARRAY_DIMENSIONS"] = list("tczyx")
    info = describe(tmp_path)[0]
    assert (info["axes"], info["affine"], info["nodata"]) == ("tczyx", None, None)
    assert [(one["scale"], one["offset"]) for one in info["levels"]] == [([1, 1, 1, 2, 2], [0, 0, 0, 0.5, 0.5])]


def test_levels_with_no_translation_share_a_corner_and_wrong_ones_are_left_out(tmp_path):
    data = sample((16, 24))
    arrays = [data, data[::2, ::2], data[::4, ::4], data[:2, :2]]
    write_image(group_at(tmp_path), arrays, space("yx"), [{"scale": [s, s]} for s in (1, 2, 4, 5)])
    (tmp_path / "1/.zarray").unlink()
    (level,) = describe(tmp_path)[0]["levels"]
    assert (level["shape"], level["scale"], level["offset"]) == ([4, 6], [4, 4], [1.5, 1.5])
    np.testing.assert_allclose(patchfeed.open(level["path"]).affine[:2, 2], [1.5, 1.5])


def test_axes_in_any_order_and_unit_under_a_shared_transform(tmp_path):
    axes = [*space("x"), *space("yz", "nanometer")]
    group = write_image(
        group_at(tmp_path), [sample((4, 5, 6))], axes, [{"scale": [2, -3, 4], "translation": [1, 1, 1]}]
    )
    shared = [{"type": "scale", "scale": [1, 1, 10]}, {"type": "translation", "translation": [0, 0, 5]}]
    group.attrs["multiscales"] = [group.attrs["multiscales"][0] | {"coordinateTransformations": shared}]
    array = patchfeed.open(tmp_path)
    assert (array.axes, array.unit) == (("x", "y", "z"), "nm")
    np.testing.assert_allclose(array.affine @ [1, 2, 3, 1], [3000, -5, 135, 1])


def test_a_coarse_label_covers_its_image(tmp_path):
    group = write_image(group_at(tmp_path), [sample((16, 24))], space("yx"), [{"scale": [1, 1], "translation": [8, 8]}])
    write_image(group.create_group("labels/a"), [sample((4, 6), "u1")], space("yx"), [{"scale": [4, 4]}])
    info = describe(tmp_path / "labels/a")[0]
    assert (info["label"], info["affine"][0]) == (True, [4, 0, 0, 9.5])


def test_a_path_that_is_a_number_and_the_one_image_of_bioformats2raw(tmp_path):
    data = sample((8, 12))
    root = group_at(tmp_path)
    root.attrs["bioformats2raw.layout"] = 3
    image = write_image(root.create_group("0"), [data, data[::2, ::2]], space("yx"), None)
    image.attrs["multiscales"] = [{"axes": space("yx"), "datasets": [{"path": 0}, {"path": 1}]}]
    array = patchfeed.open(tmp_path)
    assert (array.shape, array.levels[0].shape) == ((8, 12), (4, 6))


def with_attributes(folder, container, data, **attributes):
    if container == "zarr":
        zarr.create_array(folder / "a.zarr", data=data, attributes=attributes)
        return folder / "a.zarr"
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("a", data=data).attrs.update(attributes)
    return folder / "a.h5"


@pytest.mark.parametrize("container", ["hdf5", "zarr"])
def test_ilastik_axistags(tmp_path, container):
    tags = json.dumps({"axes": [{"key": key, "typeFlags": 2, "resolution": 0} for key in "txyc"]})
    array = patchfeed.open(with_attributes(tmp_path, container, sample((2, 5, 6, 3)), axistags=tags))
    assert (array.axes, array.axis_kinds) == (tuple("txyc"), ("time", "space", "space", "channel"))


@pytest.mark.parametrize("container", ["hdf5", "zarr"])
@pytest.mark.parametrize("key", ["resolution", "voxel_size"])
def test_an_offset_is_the_first_corner(tmp_path, container, key):
    attributes = {key: [40, 4, 4], "offset": [400, 80, 120], "units": ["nm"] * 3}
    array = patchfeed.open(with_attributes(tmp_path, container, sample((2, 4, 5, 6)), **attributes))
    assert (array.spacing, array.unit) == ((0, 40, 4, 4), "nm")
    np.testing.assert_allclose(array.affine @ [-0.5, -0.5, -0.5, 1], [120, 80, 400, 1])


@pytest.mark.parametrize("container", ["hdf5", "zarr"])
def test_attributes_that_only_share_a_name_are_passed_over(tmp_path, container):
    attributes = {"resolution": 10, "offset": 100, "axes": "any", "frame": 3, "transform": "log", "axistags": "{"}
    array = patchfeed.open(with_attributes(tmp_path, container, sample((4, 5, 6)), **attributes))
    assert (array.spacing, array.affine, array.axes) == (None, None, (None,) * 3)


@pytest.mark.parametrize("storage", [{}, {"chunks": (4, 8, 8), "compression": "gzip"}], ids=["contiguous", "chunked"])
def test_imaris_without_its_padding(tmp_path, storage):
    def text(value):
        return np.frombuffer(str(value).encode(), "S1")

    data = sample((5, 12, 20), "u2")
    with h5py.File(tmp_path / "a.ims", "w") as file:
        for number, level in enumerate([data, data[:, ::2, ::2]]):
            channel = file.create_group(f"DataSet/ResolutionLevel {number}/TimePoint 0/Channel 0")
            channel.create_dataset("Data", data=np.pad(level, [(0, -n % 16) for n in level.shape]), **storage)
            channel["Histogram"] = np.arange(256)
            channel.attrs.update({f"ImageSize{k}": text(n) for k, n in zip("ZYX", level.shape, strict=True)})
        extents = {"ExtMin0": 1, "ExtMax0": 11, "ExtMin1": 0, "ExtMax1": 6, "ExtMin2": -5, "ExtMax2": 5, "Unit": "um"}
        file.create_group("DataSetInfo/Image").attrs.update({key: text(value) for key, value in extents.items()})
    conforms(tmp_path / "a.ims", data, unit="um", affine=[[0.5, 0, 0, 1.25], [0, 0.5, 0, 0.25], [0, 0, 2, -4]])
    (level,) = patchfeed.open(tmp_path / "a.ims").levels
    np.testing.assert_array_equal(level, data[:, ::2, ::2])
    assert level.spacing == (2, 1, 1)


def test_big_data_viewer_is_unsigned_and_has_levels(tmp_path):
    data = sample((6, 12, 21), "u2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["s00/resolutions"] = [[1.0, 1, 1], [4, 2, 1]]
        file["t00000/s00/0/cells"] = data.view("i2")
        file["t00000/s00/1/cells"] = data[:, ::2, :20:4].view("i2")
    conforms(f"{tmp_path}/a.h5:/t00000/s00/0/cells", data)
    (level,) = describe(f"{tmp_path}/a.h5:/t00000/s00/0/cells")[0]["levels"]
    assert (level["scale"], level["offset"]) == ([1, 2, 4], [0, 0.5, 1.5])
