"""The Stitcher, against MONAI, TorchIO, SciPy and each format's own library."""

import os
import sys

import h5py
import nibabel
import numpy as np
import patchfeed
import pytest
import SimpleITK as sitk
import tifffile
import torch
import zarr
from mri import needs_mri
from peers import monai, torchio
from programs import BUILD, MIB, REPO, run, sparse_npy, write_spec
from stitching import SHAPE, WINDOW, grid_spec, saved, stitch, values_of


def depends_on_the_window(x):
    """Three channels that differ from window to window, so that the blend shows."""
    ramp = torch.linspace(0, 9, x[0].numel()).reshape(x.shape[1:])
    return torch.cat([x + ramp, x * 0 + x.mean((2, 3, 4), keepdim=True), 100 - x], 1)


def in_numpy(x):
    return depends_on_the_window(torch.from_numpy(x))


READERS = {
    "o.npy": np.load,
    "o.h5": lambda path: h5py.File(path)["data"][...],
    "o.zarr": lambda path: zarr.open_array(path)[...],
    "o.nii": lambda path: np.asarray(nibabel.load(path).dataobj).T,
    "O.NII.GZ": lambda path: np.asarray(nibabel.load(path.rename(path.with_name("o.nii.gz"))).dataobj).T,
    "o.tif": tifffile.imread,
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(("dtype", "shape"), [("u1", SHAPE), ("f4", (2, 70, 66, 90)), ("i8", SHAPE)])
def test_the_identity_returns_the_input_in_every_format(tmp_path, name, dtype, shape):
    values = values_of(dtype, shape) * (2**40 + 1 if dtype == "i8" else 1)
    out = tmp_path / "new" / name
    assert stitch(grid_spec(saved(tmp_path, values), last_batch="pad"), out) == [str(out)]
    assert [path.name for path in out.parent.iterdir()] == [name]
    np.testing.assert_array_equal(patchfeed.open(out)[...], values, strict=True)
    np.testing.assert_array_equal(READERS[name](out), values, strict=True)


@pytest.mark.parametrize("blend", ["crop", "average", "hann", "gaussian"])
def test_the_identity_is_exact_under_every_blend_and_transposed_and_spilled(tmp_path, blend):
    values = values_of("f2")
    values[3, 4, 15] = np.inf
    spec = grid_spec(saved(tmp_path, values), transpose=[2, 0, 1])
    stitch(spec, f"{tmp_path}/o.h5:/a/b", blend=blend, memory="100KiB")
    np.testing.assert_array_equal(h5py.File(tmp_path / "o.h5")["a/b"][...], values, strict=True)


@pytest.mark.parametrize(("blend", "mode"), [("gaussian", "gaussian"), ("average", "constant")])
def test_blending_agrees_with_monai(tmp_path, blend, mode):
    values = values_of("f4")
    image = torch.from_numpy(values)[None, None]
    infer = monai.inferers.sliding_window_inference
    expected = infer(image, WINDOW, 2, depends_on_the_window, overlap=0.25, mode=mode)[0].numpy()
    spec = grid_spec(saved(tmp_path, values), overlap=[4, 6, 5])
    stitch(spec, tmp_path / "o.npy", in_numpy, blend=blend)
    blended = np.load(tmp_path / "o.npy")
    np.testing.assert_allclose(blended, expected, rtol=1e-5, atol=1e-4)
    stitch(spec, tmp_path / "o.npy", in_numpy, blend=blend, reduce="argmax", overwrite=True)
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), blended.argmax(0).astype("u1"), strict=True)


@pytest.mark.parametrize("blend", ["crop", "hann"])
def test_blending_agrees_with_torchio(tmp_path, blend):
    values = values_of("f4", (37, 30, 70))
    subject = torchio.Subject(x=torchio.ScalarImage(tensor=torch.from_numpy(values)[None]))
    sampler = torchio.GridSampler(subject, WINDOW, (4, 6, 8))
    aggregator = torchio.GridAggregator(sampler, blend)
    for patch in sampler:
        aggregator.add_batch(depends_on_the_window(patch["x"].data[None]), patch[torchio.LOCATION][None])
    stitch(grid_spec(saved(tmp_path, values), overlap=[4, 6, 8]), tmp_path / "o.npy", in_numpy, blend=blend)
    np.testing.assert_allclose(np.load(tmp_path / "o.npy"), aggregator.get_output_tensor(), rtol=1e-4, atol=1e-3)


def oblique_nifti(path, values, signs=(1, 1, 1)):
    affine = np.eye(4)
    turn = np.array([[np.cos(0.2), -np.sin(0.2), 0], [np.sin(0.2), np.cos(0.2), 0], [0, 0, 1]])
    affine[:3] = np.c_[(turn * [0.8, 1.1, 2.5] * signs)[[1, 0, 2]], [-90, 12.5, 7]]
    image = nibabel.Nifti1Image(values.T, affine)
    image.header.set_xyzt_units("micron")
    image.set_sform(affine, "mni")
    image.set_qform(affine, "scanner")
    nibabel.save(image, path)
    return affine


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, 1), (-1, -1, 1), (1, -1, -1)])
def test_a_nifti_overlays_its_source(tmp_path, signs):
    affine = oblique_nifti(tmp_path / "v.nii", values_of("i2"), signs)
    stitch(grid_spec(tmp_path / "v.nii"), tmp_path / "o.nii.gz")
    written = nibabel.load(tmp_path / "o.nii.gz")
    np.testing.assert_allclose(written.get_sform(), affine, atol=1e-5)
    np.testing.assert_allclose(written.get_qform(coded=True)[0], affine, atol=2e-3)
    assert (written.header.get_xyzt_units()[0], written.header["sform_code"]) == ("micron", 4)
    source, result = (sitk.ReadImage(tmp_path / name) for name in ["v.nii", "o.nii.gz"])
    assert not sitk.GetArrayFromImage(source - result).any()  # ITK refuses images that lie differently


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1)])
def test_orientation_and_spacing_are_undone(tmp_path, signs):
    values = values_of("f4")
    oblique_nifti(tmp_path / "v.nii", values, signs)
    stitch(grid_spec(tmp_path / "v.nii", orientation="RAS", transpose=[1, 2, 0]), tmp_path / "turned.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "turned.npy"), values)

    # Linear interpolation keeps a ramp, there and back, except at the border.
    ramp = np.fromfunction(lambda z, y, x: 3 * z - 2 * y + x / 2, SHAPE, dtype="f4")
    oblique_nifti(tmp_path / "ramp.nii", ramp, signs)
    stitch(grid_spec(tmp_path / "ramp.nii", orientation="RAS", spacing=[1.7, 1.5, 0.9]), tmp_path / "resampled.npy")
    inner = (slice(2, -2),) * 3
    np.testing.assert_allclose(np.load(tmp_path / "resampled.npy")[inner], ramp[inner], atol=1e-3)


def test_a_geotiff_keeps_its_tags(tmp_path):
    values = values_of("u2", (50, 60, 3))
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1026, 34737, 4, 0, 3072, 0, 1, 32633)
    tags = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (34735, "H", 16, keys)]
    tifffile.imwrite(tmp_path / "v.tif", values, extratags=[*tags, (34737, "s", 0, "UTM|")])
    stitch(grid_spec(tmp_path / "v.tif", [32, 32], [8, 8]), tmp_path / "o.tif")
    with tifffile.TiffFile(tmp_path / "v.tif") as source, tifffile.TiffFile(tmp_path / "o.tif") as result:
        assert result.geotiff_metadata == source.geotiff_metadata
        assert result.geotiff_metadata["GTCitationGeoKey"] == "UTM"
        np.testing.assert_array_equal(result.pages[0].asarray(), values.transpose(2, 0, 1))


def test_a_tiff_stack_keeps_its_spacing(tmp_path):
    oblique_nifti(tmp_path / "v.nii", values_of("u2"))
    stitch(grid_spec(tmp_path / "v.nii"), tmp_path / "o.tif")
    assert patchfeed.open(tmp_path / "o.tif").spacing == pytest.approx((2.5, 1.1, 0.8))


def test_outside_a_region_and_a_mask_is_zero(tmp_path):
    values = values_of("f4") + 1
    saved(tmp_path, values, "a.npy"), saved(tmp_path, values, "b.npy")
    mask = np.zeros(SHAPE, "u1")
    saved(tmp_path, mask, "b_mask.npy")
    mask[10, 10, 33] = 1
    saved(tmp_path, mask, "a_mask.npy")
    spec = grid_spec(
        tmp_path / "{id}.npy", overlap=[0, 0, 0], sampler={"mask": "m", "region": [[8, 20], [0, None], [30, None]]}
    )
    spec["sources"]["m"] = {"path": str(tmp_path / "{id}_mask.npy"), "kind": "label"}
    with pytest.warns(match="mask"):
        stitch(spec, tmp_path / "out" / "{id}.npy")
    expected = np.zeros_like(values)
    expected[8:20, :, 30:50] = values[8:20, :, 30:50]
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "a.npy"), expected)
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "b.npy"), 0 * values)


def test_mistakes_are_refused_and_lose_nothing(tmp_path):
    values = values_of("f4")
    spec = grid_spec(saved(tmp_path, values))
    with patchfeed.Loader(spec) as loader:
        with pytest.raises(patchfeed.UsageError, match="source data"):
            patchfeed.Stitcher(loader, tmp_path / "v.npy", overwrite=True)
        with pytest.raises(patchfeed.DataError, match="overwrite"):
            patchfeed.Stitcher(loader, saved(tmp_path, values, "taken.npy"))
        stitcher = patchfeed.Stitcher(loader, tmp_path / "o.npy")
        first, *middle, last = loader
    for batch in [last, *middle]:
        stitcher.add(batch, batch["x"])
    with pytest.raises(patchfeed.UsageError, match=r"uncovered in v \(15 of 18 windows\)"):
        stitcher.finish()
    with pytest.raises(patchfeed.UsageError, match="added before"):
        stitcher.add(last, last["x"])
    with pytest.raises(patchfeed.UsageError, match="does not fit"):
        stitcher.add(first, first["x"].swapaxes(2, 3))
    assert not (tmp_path / "o.npy").exists()
    stitcher.add(first, first["x"][:, 0])
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), values)
    with (
        patchfeed.Loader(spec | {"sampler": {"kind": "dense"}}) as loader,
        pytest.raises(patchfeed.UsageError, match="grid"),
    ):
        patchfeed.Stitcher(loader, tmp_path / "p.npy")


def test_overwrite_spares_sources_and_other_arrays(tmp_path):
    values = values_of("f2")
    zarr.open_group(tmp_path / "g.zarr").create_array("raw", data=values)
    with pytest.raises(patchfeed.UsageError, match="holds the source"):
        stitch(grid_spec(tmp_path / "g.zarr" / "raw"), tmp_path / "g.zarr", overwrite=True)
    spec = grid_spec(saved(tmp_path, values))
    with pytest.raises(patchfeed.DataError, match="not a Zarr array"):
        stitch(spec, tmp_path / "g.zarr", overwrite=True)
    for name in ["o.h5:/a", "o.h5:/a", "o.zarr", "o.zarr", "o.nii"]:
        stitch(spec, f"{tmp_path}/{name}", overwrite=True)
    assert patchfeed.open(tmp_path / "o.nii").dtype == "float32"
    with pytest.raises(patchfeed.DataError, match="other arrays"):
        stitch(spec, f"{tmp_path}/o.h5:/b", overwrite=True)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "g.zarr" / "raw")[...], values)

    saved(tmp_path, values, "v_2.npy")
    sharded = grid_spec(tmp_path / "{id}.npy", sampler={"shard": "subject"})
    with pytest.raises(patchfeed.UsageError, match="source data"):
        stitch(sharded, tmp_path / "{id}_2.npy", rank=0, world=2, overwrite=True)


@pytest.mark.filterwarnings("ignore:.*mask")
def test_a_rank_with_only_empty_masks_writes_zeros_or_says_so(tmp_path):
    saved(tmp_path, values_of("u1"), "a.npy"), saved(tmp_path, 0 * values_of("u1"), "b.npy")
    spec = grid_spec(tmp_path / "{id}.npy", sampler={"shard": "subject", "mask": "a"})
    with pytest.raises(patchfeed.DataError, match="no window"):
        stitch(spec, tmp_path / "out" / "{id}.npy", rank=1, world=2)
    (name,) = stitch(spec, tmp_path / "out" / "{id}.npy", rank=1, world=2, reduce="argmax")
    np.testing.assert_array_equal(np.load(name), np.zeros(SHAPE, "u1"), strict=True)


@needs_mri
def test_the_unet_example_writes_a_nifti_that_overlays_its_input(tmp_path):
    words = [REPO / "examples" / "pytorch" / "unet.py", "--steps", 5, "--out", tmp_path / "o.nii.gz"]
    output = run(*words, program=sys.executable, env={**os.environ, "PYTHONPATH": str(BUILD / "python")}).stdout
    assert output.count("Dice") == 2
    source, result = nibabel.load(output.split()[-1]), nibabel.load(tmp_path / "o.nii.gz")
    assert result.shape == source.shape
    np.testing.assert_array_equal(result.affine, source.affine)
    assert not np.asarray(result.dataobj)[:89].any()


def test_an_output_far_beyond_the_memory_limit(tmp_path):
    """The blended values take 500 MiB."""
    sparse_npy(tmp_path / "v.npy", (256, 512, 512), "u1")
    script = f"""
import re, patchfeed
with patchfeed.Loader("{write_spec(tmp_path, grid_spec("v.npy", [64, 64, 64], [0, 0, 0]))}") as loader:
    with patchfeed.Stitcher(loader, "{tmp_path}/o.zarr", memory="16MiB") as stitcher:
        for batch in loader:
            stitcher.add(batch, batch["x"] + batch["index"].astype("u1").reshape(-1, 1, 1, 1, 1))
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
    peak = run("-c", f"import sys; sys.path[:] = {sys.path}\n{script}", program=sys.executable).stdout
    assert int(peak) * 1024 < 160 * MIB
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "o.zarr")[63::64, ::64, 5::64].ravel(), np.arange(256))


@pytest.mark.parametrize("name", ["o.mrc", "o.tif"])
def test_a_format_that_loses_the_place_is_named_before_any_inference(tmp_path, name, recwarn):
    oblique_nifti(tmp_path / "v.nii", values_of("i2"))
    with patchfeed.Loader(grid_spec(tmp_path / "v.nii")) as loader:
        patchfeed.Stitcher(loader, tmp_path / "o.nrrd")
        with patchfeed.Loader(grid_spec(saved(tmp_path, values_of("i2")))) as unplaced:
            patchfeed.Stitcher(unplaced, tmp_path / name)
        assert not recwarn.list
        with pytest.warns(RuntimeWarning, match=f"{name}: its format cannot say in full where subject v lies"):
            patchfeed.Stitcher(loader, tmp_path / name)
