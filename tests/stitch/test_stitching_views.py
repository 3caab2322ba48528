"""Flips and quarter turns undone, what a Stitcher refuses, and ids in 64 bits."""

import itertools

import h5py
import numpy as np
import patchfeed
import pytest
import zarr
from stitching import SHAPE, grid_spec, saved, stitch, values_of

BLENDS = ["crop", "average", "hann", "gaussian"]
ALL_FLIPS = [{"flip": {"all": True}}]


@pytest.mark.parametrize("size", [[8, 24, 24], [7, 9, 9], [1, 12, 12]])
@pytest.mark.parametrize(
    "augment",
    [
        [{"flip": {}}],
        [{"rot90": {}}, {"flip": {}}, {"rot90": {"p": 0.5}}],
        [{"flip": {"all": True, "axes": [1]}}, {"rot90": {"all": True}}],
    ],
)
def test_flips_and_turns_are_undone(tmp_path, size, augment):
    values = values_of("f4", (2, 11, 21, 30))
    spec = grid_spec(saved(tmp_path, values), size, [0, 3, 2], augment=augment, transpose=[0, 2, 1], last_batch="pad")
    stitch(spec, tmp_path / "o.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), values, strict=True)


def test_a_batch_of_any_epoch_says_how_its_windows_lie(tmp_path):
    values = values_of("i2", (8, 8, 24))
    augment = [{"rot90": {"axes": [0, 1]}}, {"flip": {}}, {"rot90": {}}]
    with patchfeed.Loader(grid_spec(saved(tmp_path, values), [8] * 3, [0] * 3, augment=augment)) as loader:
        stitcher = patchfeed.Stitcher(loader, tmp_path / "o.npy")
        loader.set_epoch(5)
        (batch,) = loader
        loader.set_epoch(9)
    for row, axes in enumerate(batch["window_axes"]):
        window = values[..., 8 * row : 8 * row + 8].transpose(np.where(axes < 0, ~axes, axes))
        np.testing.assert_array_equal(batch["x"][row, 0], np.flip(window, np.flatnonzero(axes < 0).tolist()))
    with pytest.raises(patchfeed.UsageError, match="lacks window_axes"):
        stitcher.add({name: batch[name] for name in ["subject", "center", "valid"]}, batch["x"])
    stitcher.add(batch, batch["x"])
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), values)


@pytest.mark.parametrize("blend", ["crop", "gaussian"])
def test_all_flips_give_the_mean_of_mirrored_predictions(tmp_path, blend):
    def model(x):
        return x.cumsum(2).cumsum(3).cumsum(4) / 100

    def mirroring(x):
        flips = [axes for count in range(4) for axes in itertools.combinations([2, 3, 4], count)]
        return np.mean([np.flip(model(np.flip(x, axes)), axes) for axes in flips], 0)

    spec = grid_spec(saved(tmp_path, values_of("f4")))
    stitch(spec, tmp_path / "by_hand.npy", mirroring, blend=blend)
    stitch(spec | {"augment": ALL_FLIPS}, tmp_path / "o.npy", model, blend=blend)
    np.testing.assert_allclose(np.load(tmp_path / "o.npy"), np.load(tmp_path / "by_hand.npy"), rtol=1e-4)


def test_views_of_labels_vote(tmp_path):
    def wrong_in_one_corner(x):
        x = x.copy()
        x[..., :4, :4, :4] = 200
        return x

    values = values_of("u1")
    stitch(grid_spec(saved(tmp_path, values), augment=ALL_FLIPS), tmp_path / "o.npy", wrong_in_one_corner)
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), values, strict=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"augment": [{"flip": {"all": True, "p": 1}}]}, "nothing is drawn"),
        ({"augment": ALL_FLIPS * 5}, "over 4,096 times"),
        ({"augment": ALL_FLIPS, "sampler": {"kind": "dense"}}, "kind: grid"),
    ],
)
def test_faults_of_all_are_named(tmp_path, keys, message):
    with pytest.raises(patchfeed.SpecError, match=message):
        patchfeed.Loader(grid_spec(saved(tmp_path, values_of("u1"))) | keys)


def test_streams_that_cannot_be_put_back_are_refused_at_once(tmp_path):
    spec = grid_spec(saved(tmp_path, values_of("f4")))
    wide = {"wide": spec["fields"]["x"] | {"scale": [1, 2, 1]}}
    for keys, message in [
        ({"augment": "nnunet"}, "not rotate"),
        ({"augment": [{"flip": {}}, {"scale": {"p": 0.01}}]}, "not scale"),
        ({"augment": [{"elastic": {}}]}, "not elastic"),
        ({"fields": wide}, "every field has a scale"),
        ({"last_batch": "drop", "batch": 4}, "drop"),
    ]:
        with patchfeed.Loader(spec | keys) as loader, pytest.raises(patchfeed.UsageError, match=message):
            patchfeed.Stitcher(loader, tmp_path / "o.npy")
    harmless = {"fields": spec["fields"] | wide, "augment": [{"rotate": {"p": 0}}, {"flip": {}}], "last_batch": "drop"}
    stitch(spec | harmless, tmp_path / "o.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), values_of("f4"))


def test_outputs_that_cannot_be_written_are_refused_at_once(tmp_path):
    spec = grid_spec(saved(tmp_path, values_of("f4")))
    zarr.open_group(tmp_path / "group.zarr").create_array("raw", data=np.ones(3))
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["raw"] = [1]
    (tmp_path / "folder.nii").mkdir()
    before = sorted(tmp_path.rglob("*"))
    with patchfeed.Loader(spec) as loader:
        for name, options, message in [
            ("group.zarr", {}, "not a Zarr array"),
            ("other.h5", {}, "other arrays"),
            ("folder.nii", {}, "is a folder"),
            ("other.h5/a/o.npy", {}, "cannot write"),
            ("o.nii", {"dtype": "float16"}, "has no float16"),
            ("o.tif", {"dtype": "bool"}, "has no bool"),
            ("o.npy", {"dtype": "float32", "reduce": "argmax"}, "choose an integer"),
        ]:
            with pytest.raises(patchfeed.Error, match=message):
                patchfeed.Stitcher(loader, tmp_path / name, overwrite=True, **options)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_nan_is_an_error_that_adds_nothing(tmp_path, dtype):
    values = values_of(dtype)
    with patchfeed.Loader(grid_spec(saved(tmp_path, values), last_batch="pad", batch=4)) as loader:
        stitcher = patchfeed.Stitcher(loader, tmp_path / "o.npy")
        for batch in loader:
            prediction = batch["x"].copy()
            prediction[1, 0, 5, 5, 5] = np.nan
            with pytest.raises(patchfeed.DataError, match="subject v: .* NaN"):
                stitcher.add(batch, prediction)
            # Padding, of rows or around the volume, is no part of the output.
            prediction = batch["x"].copy()
            prediction[~batch["valid"]] = prediction[:, :, :, 0] = np.nan
            stitcher.add(batch, prediction)
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), values)


def test_masked_logits_stay_out_of_the_argmax(tmp_path):
    def logits(x):
        return np.concatenate([np.full_like(x, -np.inf), x, x - 1], 1)

    spec = grid_spec(saved(tmp_path, values_of("f4")), spacing=[1.5] * 3)
    spec["sources"]["a"]["spacing"] = [1, 1, 1]
    stitch(spec, tmp_path / "o.npy", logits, reduce="argmax")
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), np.ones(SHAPE))


@pytest.mark.parametrize("blend", BLENDS)
@pytest.mark.parametrize(("dtype", "first"), [("u8", 2**64 - 100), ("i8", -(2**63)), ("i8", 864691135000000000)])
def test_ids_are_exact_in_64_bits(tmp_path, blend, dtype, first):
    ids = values_of(dtype) + np.array(first, dtype)
    spec = grid_spec(saved(tmp_path, ids), augment=[{"flip": {"all": True, "axes": 2}}], spacing=[1, 1, 0.5])
    spec["sources"]["a"] |= {"kind": "label", "spacing": [1, 1, 1]}
    stitch(spec, tmp_path / "o.npy", blend=blend, memory="2MiB")
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), ids, strict=True)


@pytest.mark.parametrize(("dtype", "label"), [("uint8", 256), ("float32", 2**24 + 1), ("float64", 2**53 + 1)])
def test_a_dtype_that_would_change_a_label_is_an_error(tmp_path, dtype, label):
    ids = values_of("i8")
    stitch(grid_spec(saved(tmp_path, ids)), tmp_path / "fits.npy", dtype=dtype)
    np.testing.assert_array_equal(np.load(tmp_path / "fits.npy"), ids.astype(dtype), strict=True)
    ids[3, 4, 5] = label
    with pytest.raises(patchfeed.DataError, match=f"a label that {dtype} cannot hold"):
        stitch(grid_spec(saved(tmp_path, ids)), tmp_path / "o.npy", dtype=dtype)
    assert not (tmp_path / "o.npy").exists()
