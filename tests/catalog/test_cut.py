"""anchor, crop, clip and above, against SciPy. tests/python/test_monai.py holds them against MONAI."""

import nibabel as nib
import numpy as np
import patchfeed
import pytest
from programs import run, write_spec
from scans import affine, save
from scipy import ndimage

STORED = ["z0", "y0", "x0", "z1", "y1", "x1"]
VOXEL = np.array([2.0, 0.8, 0.8])


@pytest.fixture
def job(tmp_path):
    image = np.random.default_rng(0).integers(-100, 300, (9, 20, 24), "i2")
    save(tmp_path / "a.nii", image, affine(VOXEL[::-1]))
    (tmp_path / "cases.csv").write_text(f"id,{','.join(STORED)},level\na,1,3,2,8,17,40,150\n")
    spec = {
        "sources": {"x": {"path": str(tmp_path / "{id}.nii")}},
        "subjects": {"manifest": str(tmp_path / "cases.csv")},
        "sampler": {"kind": "whole"},
        "fields": {"x": {"source": "x", "dtype": "float32", "interpolation": "linear"}},
    }
    return spec, image


def served(spec):
    with patchfeed.Loader(spec) as loader:
        return next(iter(loader))["x"][0, 0]


@pytest.mark.parametrize("anchor", ["extent", "first"])
@pytest.mark.parametrize("spacing", [[1.3, 2.9, 0.55], [2.0, 0.8, 0.8]])
def test_the_clipped_crop_is_what_is_resampled(job, anchor, spacing):
    spec, image = job
    spec["sources"]["x"]["clip"] = [-20.5, 200]
    spec |= {"crop": {"stored": STORED}, "spacing": spacing, "anchor": anchor}
    kept = image[1:8, 3:17, 2:].clip(-20.5, 200)
    if anchor == "extent":
        wanted = ndimage.zoom(kept, VOXEL / spacing, order=1, mode="nearest", grid_mode=True)
    else:
        shape = np.rint((np.array(kept.shape) - 1) * VOXEL / spacing + 1).astype(int)
        wanted = ndimage.affine_transform(kept, spacing / VOXEL, output_shape=shape, order=1, mode="nearest")
    np.testing.assert_allclose(served(spec), wanted, atol=0.01)


def test_a_padded_box_holds_the_fill_beyond_the_volume(job, tmp_path):
    spec, image = job
    spec["fields"]["x"]["fill"] = 7
    spec["crop"] = {"padded": STORED}
    np.testing.assert_array_equal(
        served(spec), np.pad(image[1:8, 3:17, 2:], [(0, 0), (0, 0), (0, 16)], constant_values=7)
    )
    run("check", write_spec(tmp_path, spec))


@pytest.mark.parametrize("key", [{"above": 150}, {"above_column": "level"}])
def test_a_threshold_makes_a_mask_in_which_nodata_is_0(job, key):
    spec, image = job
    spec["sources"]["x"] |= key | {"nodata": int(image.max())}
    np.testing.assert_array_equal(served(spec), (image > 150) & (image != image.max()))


def test_an_anchored_grid_is_stitched_back_and_a_crop_is_refused(job, tmp_path):
    spec, image = job
    ramp = np.indices(image.shape).sum(0).astype("f4")
    save(tmp_path / "a.nii", ramp, affine(VOXEL[::-1] * [-1, 1, 1]))
    spec |= {"spacing": [1, 0.5, 0.6], "anchor": "first", "orientation": "RAS", "sampler": {"kind": "grid"}}
    spec["fields"]["x"]["size"] = [8, 8, 8]
    with patchfeed.Loader(spec) as loader, patchfeed.Stitcher(loader, tmp_path / "out/{id}.nii") as stitcher:
        for batch in loader:
            stitcher.add(batch, batch["x"])
    # The last voxel of an axis may lie beyond the grid's.
    np.testing.assert_allclose(nib.load(tmp_path / "out/a.nii").get_fdata().T[:, :-1, 1:], ramp[:, :-1, 1:], atol=1e-3)
    with pytest.raises(patchfeed.SpecError, match="crop: "):
        patchfeed.Loader(spec | {"crop": {"stored": STORED}})


def test_state_tells_the_keys_apart(job):
    spec, _ = job
    spec["spacing"] = VOXEL
    with patchfeed.Loader(spec) as loader:
        state = loader.state_dict()
    clipped = {"x": spec["sources"]["x"] | {"clip": [0, 1]}}
    for keys in ({"anchor": "first"}, {"sources": clipped}):
        with patchfeed.Loader(spec | keys) as loader, pytest.raises(patchfeed.StateError):
            loader.load_state_dict(state)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"crop": {"stored": STORED[:4]}}, "crop.stored: has 4 columns"),
        ({"crop": {"stored": STORED[::-1]}}, r"a\.nii: its crop.stored runs from 40 to 2"),
        ({"crop": {"resampled": ["x1", "y0", "x0", "level", "y1", "x1"]}}, r"a\.nii: its crop.resampled holds none"),
        ({"crop": {"stored": STORED}, "subjects": {}}, "add subjects.manifest"),
        ({"sources": {"x": {"path": "/{id}.nii", "clip": [2, 1]}}}, r"sources.x.clip: give \[low, high\]"),
        ({"sources": {"x": {"path": "/{id}.nii", "kind": "label", "above": 1}}}, "sources.x.above: is for images"),
    ],
)
def test_faults_are_named(job, keys, message):
    with pytest.raises(patchfeed.Error, match=message):
        served(job[0] | keys)


def test_a_mask_on_a_much_finer_grid_ends_where_its_crop_does(job, tmp_path):
    spec, _ = job
    padded = [f"p{name}" for name in STORED]
    (tmp_path / "cases.csv").write_text(f"id,{','.join(STORED + padded)}\na,1,4,4,7,11,13,0,0,0,9,14,16\n")
    spec["sources"]["x"]["above"] = 0
    spec |= {"spacing": (VOXEL / 3).tolist(), "anchor": "first", "crop": {"resampled": STORED, "padded": padded}}
    spec["fields"]["x"] = {"source": "x", "interpolation": "nearest"}
    expected = np.argwhere(served(spec))
    spec["fields"]["x"]["size"] = [1, 1, 1]
    with patchfeed.Loader(spec | {"sampler": {"kind": "dense", "mask": "x"}, "batch": 2000}) as loader:
        assert sorted(row for batch in loader for row in batch["center"].tolist()) == expected.tolist()
