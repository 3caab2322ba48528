"""One label from several masks, from colours, or from a segmentation's named segments."""

import json

import numpy as np
import patchfeed
import pytest
import tifffile
from programs import run, write_spec
from scans import SHAPE, affine, run_json, save, save_segments


def label_spec(path, shape=SHAPE, **keys):
    return {
        "sources": {"y": {"path": str(path), "kind": "label", **keys}},
        "sampler": {"kind": "grid"},
        "fields": {"y": {"source": "y", "size": list(shape)}},
    }


def labels(spec, **options):
    with patchfeed.Loader(spec, **options) as loader:
        return np.concatenate([batch["y"].copy() for batch in loader])[:, 0]


@pytest.mark.parametrize("ending", [".nii", ".nii.gz"])
@pytest.mark.parametrize("highest", [9, 300])
def test_masks_make_one_label_in_which_the_higher_wins(tmp_path, ending, highest):
    classes = {"liver": 2, "tumour": highest, "bone": 1}
    random = np.random.default_rng(highest)
    wanted = np.zeros((2, *SHAPE), int)
    for case in range(2):
        for (name, value), dtype in zip(classes.items(), ["u1", "f4", "i2"], strict=True):
            mask = random.random(SHAPE) < 0.3
            mask[12:] = False
            save(tmp_path / f"s{case}/{name}{ending}", (mask * 255).astype(dtype))
            wanted[case] = np.maximum(wanted[case], mask * value)
    spec = label_spec(tmp_path / ("{id}/{class}" + ending), classes=classes)
    served = labels(spec, cache_dir=tmp_path / "cache")
    assert served.dtype == (np.uint8 if highest < 256 else np.uint16)
    np.testing.assert_array_equal(served, wanted)
    if ending == ".nii.gz":
        assert len(list((tmp_path / "cache").rglob("*.raw"))) == 2, "one copy for each subject, not for each mask"

    spec["sampler"] = {"kind": "label", "source": "y", "classes": {highest: 1}, "samples": 20}
    spec["fields"]["y"]["size"] = [1, 1, 1]
    assert (labels(spec) == highest).all()


def test_masks_that_are_missing_or_elsewhere_are_named(tmp_path):
    mask = np.ones(SHAPE, "u1")
    save(tmp_path / "a/liver.nii", mask)
    spec = label_spec(tmp_path / "{id}/{class}.nii", classes={"liver": 1, "spleen": 2})
    with pytest.raises(patchfeed.DataError, match=r"a/spleen\.nii: no such file"):
        labels(spec)
    save(tmp_path / "a/spleen.nii", mask, affine(origin=(0, 0, 50)))
    with pytest.raises(patchfeed.DataError, match=r"spleen\.nii: its header puts it elsewhere"):
        labels(spec)


def test_colours_become_labels(tmp_path):
    wanted = np.random.default_rng(0).integers(0, 3, (30, 40))
    colours = np.uint8([[255, 255, 255], [0, 0, 255], [0, 255, 255]])[wanted]
    listed = {"#FFFFFF": 0, "#0000ff": 1, "#00ffff": 2}
    tifffile.imwrite(tmp_path / "a.tif", colours, photometric="rgb")
    tifffile.imwrite(tmp_path / "b.tif", np.moveaxis(colours, -1, 0), photometric="rgb", planarconfig="separate")
    spec = label_spec(tmp_path / "{id}.tif", wanted.shape, colors=listed)
    np.testing.assert_array_equal(labels(spec), [wanted, wanted])

    colours[3, 4] = [0, 9, 250]
    tifffile.imwrite(tmp_path / "a.tif", colours, photometric="rgb")
    with pytest.raises(patchfeed.DataError, match=r"a\.tif: has the colour #0009fa"):
        labels(spec)
    assert labels(label_spec(tmp_path / "a.tif", wanted.shape, colors=listed | {"*": 255}))[0, 3, 4] == 255
    assert labels(label_spec(tmp_path / "a.tif", wanted.shape, colors=listed, nearest_color=True))[0, 3, 4] == 1


@pytest.fixture
def segmented(tmp_path):
    wanted = np.zeros(SHAPE, "u1")
    wanted[2:12, 3:20], wanted[4:6, 5:9, 7:30] = 1, 2
    save_segments(tmp_path / "a.seg.nrrd", wanted, [("liver", 0, 1), ("tumor", 0, 2)])
    save_segments(tmp_path / "b.seg.nrrd", np.uint8([0, 2, 1])[wanted], [("Tumor", 0, 1), ("Liver", 0, 2)])
    return wanted


def test_segments_go_by_their_names_in_any_layer(tmp_path, segmented):
    layers = np.stack([segmented == 2, segmented > 0], -1).astype("u1")
    save_segments(tmp_path / "c.seg.nrrd", layers, [("tumor", 0, 1), ("liver", 1, 1)])
    path = tmp_path / "{id}.seg.nrrd"
    np.testing.assert_array_equal(labels(label_spec(path, classes={"liver": 1, "tumor": 2})), [segmented] * 3)
    np.testing.assert_array_equal(labels(label_spec(path, classes={"tumor": 1, "*": 0})), [segmented == 2] * 3)
    with pytest.raises(patchfeed.DataError, match=r"has the segment 'tumor', which sources\.y\.classes lacks"):
        labels(label_spec(path, classes={"liver": 1, "tumour": 2}))


def test_segments_that_are_numbered_differently_are_refused(tmp_path, segmented):
    spec = label_spec(tmp_path / "{id}.seg.nrrd")
    with pytest.raises(patchfeed.DataError, match=r"b\.seg\.nrrd: its segment 'Tumor' is 1, but in .* 'tumor' is 2"):
        labels(spec)
    problems = run_json("check", write_spec(tmp_path, spec), status=1)["problems"]
    assert [(one["subject"], one["kind"]) for one in problems] == [("b", "classes")]


def test_check_reports_labels_that_dataset_json_does_not_list(tmp_path):
    label = np.zeros(SHAPE, "u1")
    label[0], label[1] = 1, 2
    save(tmp_path / "labelsTr/a.nii", label)
    label[2] = 7
    save(tmp_path / "labelsTr/b.nii", label)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "lesion": 1, "ignore": 2}}))
    spec = label_spec(tmp_path / "labelsTr/{id}.nii")
    (problem,) = run_json("check", write_spec(tmp_path, spec))["problems"]
    assert (problem["subject"], problem["kind"]) == ("b", "classes") and "does not list: 7;" in problem["message"]
    spec["sources"]["y"]["remap"] = {7: 1}
    assert run("check", write_spec(tmp_path, spec)).stdout == "2 subjects: no problems\n"
