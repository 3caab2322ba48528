"""patchfeed.open, against NumPy's own indexing."""

import random

import h5py
import nibabel
import numpy as np
import patchfeed
import pytest
from programs import MIB, sparse_npy
from python.jobs import run_python

VALUES = np.random.default_rng(0).integers(-999, 999, (23, 130, 141)).astype(np.int16)


def big_endian_fortran_npy(folder):
    np.save(folder / "a.npy", np.asfortranarray(VALUES.astype(">i2")))
    return folder / "a.npy", VALUES


def chunked_hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("group/a", data=VALUES, chunks=(4, 16, 9), compression="gzip")
        file["other"] = [1]
    return f"{folder}/a.h5:/group/a", VALUES


def scaled_nifti(folder):
    image = nibabel.Nifti1Image(VALUES.T, np.diag([1, 2, 3, 1]))
    image.header.set_slope_inter(0.5, 3)
    nibabel.save(image, folder / "a.nii.gz")
    return folder / "a.nii.gz", nibabel.load(folder / "a.nii.gz").get_fdata(dtype=np.float32).T


def random_key(draw):
    def end(length):
        return draw.choice([None, draw.randint(-length - 5, length + 5)])

    def item(length):
        steps = [None, 1, 2, 3, 17, 10**30, -1, -5]
        return (
            draw.randrange(-length, length)
            if draw.random() < 0.3
            else slice(end(length), end(length), draw.choice(steps))
        )

    key = [item(length) for length in VALUES.shape]
    first = draw.randint(0, 3)
    key[first : draw.randint(first, 3)] = [...]
    if draw.random() < 0.3:
        key.insert(draw.randint(0, len(key)), None)
    return tuple(key)


@pytest.mark.parametrize("write", [big_endian_fortran_npy, chunked_hdf5, scaled_nifti])
def test_slices_are_numpys(tmp_path, write):
    path, expected = write(tmp_path)
    array = patchfeed.open(path)
    assert (array.shape, array.dtype, array.ndim, array.size, array.nbytes, len(array)) == (
        (expected.shape, expected.dtype, expected.ndim, expected.size, expected.nbytes, len(expected))
    )
    np.testing.assert_array_equal(np.asarray(array), expected, strict=True)
    draw = random.Random(0)
    for key in [5, np.int64(-1), (), (1, 2, 3), *(random_key(draw) for _ in range(200))]:
        np.testing.assert_array_equal(array[key], expected[key], strict=True, err_msg=str(key))


def test_spacing_and_description(tmp_path):
    array = patchfeed.open(scaled_nifti(tmp_path)[0])
    assert array.spacing == (3, 2, 1)
    assert "a.nii.gz', shape=(23, 130, 141), dtype=float32" in repr(array)


@pytest.mark.parametrize("chunks", [None, (50, 64, 64)])
def test_a_slice_of_many_tiles(tmp_path, chunks):
    values = np.resize(np.arange(251, dtype=np.uint8), (150, 500, 501))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=values, chunks=chunks)
    array = patchfeed.open(tmp_path / "a.h5")
    for key in [..., np.s_[1:, ::3, 2::2]]:
        assert np.array_equal(array[key], values[key])


def test_a_huge_array_is_sampled_in_little_memory(tmp_path):
    sparse_npy(tmp_path / "huge.npy", (4096, 4096, 4096), np.uint16)
    written = np.load(tmp_path / "huge.npy", mmap_mode="r+")
    written[3072, 2048, 1024] = 7
    written.flush()
    script = r"""
        import re, sys, patchfeed
        coarse = patchfeed.open(sys.argv[1])[::1024, ::1024, ::1024]
        print(coarse.sum(), coarse[3, 2, 1], re.search(r"VmHWM:\s+(\d+)", open("/proc/self/status").read())[1])
    """
    total, marked, peak_kib = map(int, run_python(script, tmp_path / "huge.npy").stdout.split())
    assert (total, marked) == (7, 7)
    assert peak_kib * 1024 < 128 * MIB


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (23, "outside axis 0"),
        ((0, 0, 0, 0), "4 indices"),
        ([1, 2], "not list"),
        (True, "not bool"),
        ((..., ...), "two"),
    ],
)
def test_wrong_indices(tmp_path, key, words):
    with pytest.raises(IndexError, match=words):
        patchfeed.open(big_endian_fortran_npy(tmp_path)[0])[key]


def test_wrong_files(tmp_path):
    with pytest.raises(patchfeed.DataError, match="absent.npy"):
        patchfeed.open(tmp_path / "absent.npy")
    chunked_hdf5(tmp_path)
    with pytest.raises(patchfeed.DataError, match="/group/a"):
        patchfeed.open(tmp_path / "a.h5")
