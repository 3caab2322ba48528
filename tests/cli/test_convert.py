import json
import resource
import signal

import h5py
import nibabel as nib
import numpy as np
import pytest
import tifffile
import zarr
from programs import run, sparse_npy
from scans import affine, flipped, measured, pair, run_json, save

IMAGE = pair()[0]


@pytest.fixture
def scan(tmp_path):
    return save(tmp_path / "scan.nii.gz", *flipped(IMAGE[..., ::-1], affine()))


@pytest.mark.parametrize(("codec", "level"), [("gzip", 6), ("none", 1)])
def test_hdf5(scan, tmp_path, codec, level):
    run("convert", scan, f"{tmp_path}/v.h5:/a/raw", "--chunks", "7x16x99", "--codec", codec, "--level", level)
    with h5py.File(tmp_path / "v.h5") as file:
        written = file["a/raw"]
        np.testing.assert_array_equal(written, IMAGE, strict=True)
        assert written.chunks == (7, 16, 40)
        assert (written.compression, written.compression_opts) == ((codec, level) if level > 1 else (None, None))
        np.testing.assert_allclose(written.attrs["affine"], nib.load(scan).affine[:3])


@pytest.mark.parametrize("codec", ["zstd", "blosc", "gzip", "none"])
def test_zarr(tmp_path, codec):
    noise = np.random.default_rng(0).integers(0, 2**16, (2, 9, 34, 40), "u2")
    noise[1] //= 4096
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", data=noise, chunks=(2, 4, 5, 40), compression="gzip")
    report = run_json("convert", tmp_path / "v.h5", tmp_path / "v.zarr", "--chunks", "3,16,16", "--codec", codec)
    written = zarr.open_array(tmp_path / "v.zarr")
    np.testing.assert_array_equal(written[:], noise, strict=True)
    assert list(written.chunks) == report["chunks"] == [1, 3, 16, 16]
    assert [one.to_dict()["name"] for one in written.compressors] == ([] if codec == "none" else [codec])
    run("convert", tmp_path / "v.zarr", tmp_path / "back.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "back.npy"), noise)


@pytest.mark.parametrize("name", ["v.nii", "v.nii.gz"])
def test_nifti_keeps_its_place_and_applies_its_scale(scan, tmp_path, name):
    scaled = nib.Nifti1Image(np.stack([IMAGE.T, -IMAGE.T], -1), nib.load(scan).affine)
    scaled.header.set_slope_inter(0.5, 3)
    scaled.to_filename(scan)
    run("convert", scan, tmp_path / name)
    written = nib.load(tmp_path / name)
    np.testing.assert_array_equal(written.get_fdata(), nib.load(scan).get_fdata())
    np.testing.assert_allclose(written.affine, scaled.affine)


def test_colours_stay_in_one_chunk(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (600, 20, 3), "u1")
    tifffile.imwrite(tmp_path / "v.tif", photo, photometric="rgb")
    run("convert", tmp_path / "v.tif", tmp_path / "v.zarr")
    assert zarr.open_array(tmp_path / "v.zarr").chunks == (512, 20, 3)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "v.zarr")[:], photo)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", ["v.h5", "v.zarr", "v.nii", "v.nii.gz", "v.tif", "v.nrrd", "v.mha", "v.mrc"])
def test_an_output_is_replaced_whole_or_not_at_all(scan, tmp_path, name):
    np.save(tmp_path / "old.npy", np.ones((3, 4), "u1"))
    run("convert", tmp_path / "old.npy", tmp_path / name)
    np.save(tmp_path / "new.npy", IMAGE)
    before = contents(tmp_path)
    assert "--force" in run("convert", scan, tmp_path / name, status=1).stderr

    def with_a_full_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    result = run("convert", tmp_path / "new.npy", tmp_path / name, "--force", status=1, preexec_fn=with_a_full_disk)
    assert "cannot write" in result.stderr
    assert contents(tmp_path) == before
    run("convert", scan, tmp_path / name, "--force")
    assert run_json("inspect", tmp_path / name)["arrays"][0]["shape"] == list(IMAGE.shape)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["v.h5", "--codec", "zstd"], "use gzip, none"),
        (["v.nii", "--codec", "gzip"], "use none"),
        (["v.zarr", "--level", "40"], "give 1 to 19"),
        (["v.nii", "--chunks", "8x8x8"], "is for .h5 and .zarr"),
        (["v.zarr", "--chunks", "1x8x8x8"], "has 4 axes"),
        (["v.png"], "end the name in"),
        (["in.zarr/a/copy.zarr"], "would change the input"),
        (["in.zarr", "--force"], "would change the input"),
    ],
)
def test_wrong_usage_writes_nothing(tmp_path, words, phrase):
    zarr.create_group(tmp_path / "in.zarr").create_array("a", data=IMAGE)
    before = contents(tmp_path)
    assert phrase in run("convert", "in.zarr/a", *words, cwd=tmp_path, status=2).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["v.h5", "v.zarr"])
def test_a_volume_far_beyond_the_budget(tmp_path, name):
    sparse_npy(tmp_path / "v.npy", (128, 512, 512), "f4")
    output, peak = measured("convert", tmp_path / "v.npy", tmp_path / name, "--memory", "64MiB", "--json")
    assert json.loads(output)["chunks"] == [64, 64, 64]
    assert peak < 64 * 2**20
