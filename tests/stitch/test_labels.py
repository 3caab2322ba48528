"""Outputs in an OME-Zarr image's labels/."""

import json

import numpy as np
import patchfeed
import pytest
import zarr
from places import ome_nodes, ome_place, voted, write_ome
from programs import run
from stitching import grid_spec, saved, stitch, values_of

VALUES = values_of("f4", (2, 20, 21, 50))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_labels_join_the_image_and_change_nothing_of_it(tmp_path, version):
    image = write_ome(tmp_path / "a.zarr", VALUES, "czyx", version, levels=2)
    before = contents(image)
    spec = grid_spec(tmp_path / "{id}.zarr", sampler={"shard": "block"})
    stitch(spec, tmp_path / "{id}.zarr" / "labels" / "cells", reduce="argmax")
    for rank in (1, 0):
        stitch(spec, image / "labels" / "ranks", reduce="argmax", rank=rank, world=2)
    stitch(spec, image / "labels" / "cells", reduce="argmax", overwrite=True)
    run("convert", image / "labels" / "cells", image / "labels" / "copy")
    assert {path: data for path, data in contents(image).items() if "labels" not in path.parts[-7:]} == before
    source, group, *labels = ome_nodes(image)
    assert group.zarr.root_attrs["labels"] == ["cells", "ranks", "copy"]
    assert len(labels) == 3 and not list((image / "labels").glob(".patchfeed*"))
    for label in labels:
        assert label.zarr.version == version and "image-label" in label.zarr.root_attrs
        np.testing.assert_array_equal(label.data[0], VALUES.argmax(0))
        np.testing.assert_array_equal(label.data[1], voted(VALUES.argmax(0)))
        np.testing.assert_allclose(ome_place(label), ome_place(source))
    np.testing.assert_array_equal(patchfeed.open(image / "labels" / "ranks")[...], VALUES.argmax(0))


def test_nothing_else_in_an_image_is_touched(tmp_path):
    image = write_ome(tmp_path / "a.zarr", VALUES, "czyx")
    write_ome(image / "labels" / "drawn", VALUES[0].astype("u1"))
    spec = grid_spec(image)
    stitch(spec, image / "labels" / "first", reduce="argmax")
    spec["sources"]["b"] = {"path": f"{image}:/labels/first", "kind": "label"}
    spec["fields"]["y"] = spec["fields"]["x"] | {"source": "b"}
    before = contents(tmp_path)
    for name, phrase in [
        ("labels/first", "holds the source data"),
        ("labels/drawn", "not replaced"),
        ("0/labels/x", "is source data"),
        ("other.zarr", "is source data"),
        ("labels/x.npy", "is source data"),
        ("labels/../0", "end the name in"),
    ]:
        with pytest.raises(patchfeed.Error, match=phrase):
            stitch(spec, f"{image}/{name}", reduce="argmax", overwrite=True)
    with pytest.raises(patchfeed.UsageError, match="labels are integers"):
        stitch(spec, image / "labels" / "odds")
    with pytest.raises(patchfeed.DataError, match="not an OME-Zarr image"):
        stitch(spec, tmp_path / "labels" / "cells", reduce="argmax")
    assert contents(tmp_path) == before


def test_an_output_that_got_labels_is_not_replaced(tmp_path):
    source = write_ome(tmp_path / "a.zarr", VALUES, "czyx")
    for _ in range(2):
        run("convert", source, tmp_path / "b.zarr", "--force")
    stitch(grid_spec(tmp_path / "b.zarr"), tmp_path / "b.zarr" / "labels" / "cells", reduce="argmax")
    assert "not replaced" in run("convert", source, tmp_path / "b.zarr", "--force", status=1).stderr


def test_a_folder_of_results_may_be_called_labels(tmp_path):
    stitch(grid_spec(saved(tmp_path, VALUES)), tmp_path / "labels" / "{id}.zarr")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "labels" / "v.zarr")[...], VALUES)


def test_the_file_of_each_class_is_source_data(tmp_path):
    spec = grid_spec(saved(tmp_path, VALUES))
    for name in ("liver", "tumour"):
        saved(tmp_path, np.zeros(VALUES.shape[1:], "u1"), f"{name}.npy")
    spec["sources"]["b"] = {"path": f"{tmp_path}/{{class}}.npy", "kind": "label", "classes": {"liver": 1, "tumour": 2}}
    with pytest.raises(patchfeed.UsageError, match="source data"):
        stitch(spec, tmp_path / "tumour.npy", overwrite=True)


def test_a_label_keeps_its_images_clock(tmp_path):
    image = write_ome(tmp_path / "a.zarr", values_of("f4", (3, 2, 1, 10, 14)), "tczyx", "0.4")
    group = zarr.open_group(image)
    (source,) = group.attrs["multiscales"]
    source["axes"][0]["unit"] = "second"
    scale, translation = source["datasets"][0]["coordinateTransformations"]
    scale["scale"][0], translation["translation"][0] = 90, 180
    group.attrs["multiscales"] = [source]
    stitch(grid_spec(image, [1, 1, 8, 8], [0] * 4), image / "labels" / "cells", reduce="argmax")
    (label,) = zarr.open_group(image / "labels" / "cells").attrs["multiscales"]
    scale, translation = label["datasets"][0]["coordinateTransformations"]
    assert (label["axes"][0]["unit"], scale["scale"][0], translation["translation"][0]) == ("second", 90, 180)


@pytest.mark.parametrize(("version", "options"), [("0.4", {}), ("0.5", {"resume": True})])
def test_a_label_has_its_images_levels_and_flat_axes(tmp_path, version, options):
    values = values_of("f4", (1, 3, 1, 1100, 75))
    values[..., :600, :] = 0
    image = write_ome(tmp_path / "a.zarr", values, "tczyx", version, levels=3)
    stitch(grid_spec(image, [300, 50], [0, 0]), image / "labels" / "cells", reduce="argmax", **options)
    source, _, label = ome_nodes(image)
    assert [axis["name"] for axis in label.metadata["axes"]] == list("tzyx")
    expected = values.argmax(1)
    opened = patchfeed.open(image / "labels" / "cells")
    for number, (ours, theirs) in enumerate(zip(label.data, source.data, strict=True)):
        assert ours.shape == theirs[:, 0].shape
        np.testing.assert_array_equal(ours, expected)
        np.testing.assert_array_equal([opened, *opened.levels][number][...], expected)
        expected = voted(expected)
        for own, model in zip(
            *(one.metadata["coordinateTransformations"][number] for one in (label, source)), strict=True
        ):
            np.testing.assert_allclose(own[own["type"]], np.delete(model[model["type"]], 1))
    for ours, theirs in zip(opened.levels, patchfeed.open(image).levels, strict=True):
        np.testing.assert_allclose(ours.affine, theirs.affine)


def test_a_label_has_the_levels_that_its_image_names_by_numbers(tmp_path):
    image = write_ome(tmp_path / "a.zarr", values_of("f4", (1, 2, 1, 64, 48)), "tczyx", "0.4", levels=3)
    attributes = json.loads((image / ".zattrs").read_text())
    for number, level in enumerate(attributes["multiscales"][0]["datasets"]):
        (image / level["path"]).rename(image / str(number))
        level["path"] = number
    (image / ".zattrs").write_text(json.dumps(attributes))
    stitch(grid_spec(image, [32, 24], [0, 0]), image / "labels" / "cells", reduce="argmax")
    assert [level.shape[-2:] for level in patchfeed.open(image / "labels" / "cells").levels] == [(32, 24), (16, 12)]


def test_a_level_whose_path_has_a_nul_is_no_level_of_the_label(tmp_path):
    image = write_ome(tmp_path / "a.zarr", values_of("f4", (1, 2, 1, 64, 48)), "tczyx", "0.4", levels=3)
    attributes = json.loads((image / ".zattrs").read_text())
    attributes["multiscales"][0]["datasets"][2]["path"] += "/.zarray\0"
    (image / ".zattrs").write_text(json.dumps(attributes))
    stitch(grid_spec(image, [32, 24], [0, 0]), image / "labels" / "cells", reduce="argmax")
    assert [level.shape[-2:] for level in patchfeed.open(image / "labels" / "cells").levels] == [(32, 24)]
