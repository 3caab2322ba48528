"""NPY, NPZ, NIfTI, NRRD, MetaImage and MRC, and the formats that are refused by name."""

import gzip
import os
import zipfile

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
from formats.conformance import DTYPES, INTEGERS, assert_refused, conforms, flip_byte, sample

NUMBERS = [*INTEGERS, "f4", "f8"]
AFFINE = np.array([[0, -2, 0, 10], [0.5, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])


@pytest.mark.parametrize("dtype", [*DTYPES, ">u4"])
def test_npy(tmp_path, dtype):
    data = sample(dtype=dtype)
    for order in "CF":
        np.save(tmp_path / "a.npy", np.asarray(data, order=order))
        conforms(tmp_path / "a.npy", data, access="mapped")


@pytest.mark.parametrize(("save", "access"), [(np.savez, "mapped"), (np.savez_compressed, "unpacked")])
def test_npz(tmp_path, save, access):
    image, label = sample(dtype=">f4"), np.asfortranarray(sample(dtype="u1"))
    save(tmp_path / "a.npz", image=image, label=label)
    conforms(f"{tmp_path}/a.npz:/image", image, access=access)
    conforms(f"{tmp_path}/a.npz:/label", label, access=access)
    assert_refused(tmp_path / "a.npz", "/image, /label")
    assert_refused(f"{tmp_path}/a.npz:/mask", "has no array /mask")
    os.truncate(tmp_path / "a.npz", 9000)
    assert_refused(tmp_path / "a.npz", "truncated")


def test_npz_with_64_bit_offsets_and_a_wrong_checksum(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    data = sample()
    np.savez_compressed(tmp_path / "a.npz", first=data + 1, second=data)
    conforms(f"{tmp_path}/a.npz:/second", data)
    flip_byte(tmp_path / "a.npz", (tmp_path / "a.npz").read_bytes().rindex(b"PK\x01\x02") + 16)
    assert_refused(f"{tmp_path}/a.npz:/second", "a.npz", "wrong checksum")


@pytest.mark.parametrize("dtype", NUMBERS)
def test_nifti_dtypes(tmp_path, dtype):
    data = sample(dtype=dtype)
    nibabel.Nifti1Image(data.T, AFFINE, dtype=dtype).to_filename(tmp_path / "a.nii")
    conforms(tmp_path / "a.nii", data, spacing=[3, 2, 0.5], affine=AFFINE[:3])


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.AnalyzeImage])
@pytest.mark.parametrize("packed", ["", ".gz"])
def test_nifti_pairs_by_either_name(tmp_path, kind, packed):
    data = sample()
    data.flat[0] = -29921  # the bytes that start gzip
    kind(data.T, AFFINE).to_filename(tmp_path / f"a.hdr{packed}")
    conforms(tmp_path / f"a.hdr{packed}", data, spacing=[3, 2, 0.5])
    conforms(tmp_path / f"a.img{packed}", data)
    (tmp_path / f"a.img{packed}").unlink()
    assert_refused(tmp_path / f"a.hdr{packed}", "no image beside it")


@pytest.mark.parametrize("bands", ["RGB", "RGBA"])
def test_nifti_color(tmp_path, bands):
    data = sample((5, 6, 7, len(bands)), "u1")
    records = data.view([(band, "u1") for band in bands])[..., 0]
    nibabel.Nifti1Image(records.T, AFFINE).to_filename(tmp_path / "a.nii.gz")
    conforms(tmp_path / "a.nii.gz", data, channel_axis=3)


@pytest.mark.parametrize("name", ["SCAN.NII.GZ", "tête de l'été 1.nii", "no extension", "wrong.h5"])
def test_content_decides_the_format(tmp_path, name):
    data = sample()
    (tmp_path / name).write_bytes(gzip.compress(nibabel.Nifti2Image(data.T, AFFINE).to_bytes()))
    conforms(tmp_path / name, data, format="NIfTI-2")


def itk_image(data, **options):
    """An image at AFFINE; ITK's world is LPS."""
    image = SimpleITK.GetImageFromArray(data, **options)
    image.SetSpacing((0.5, 2, 3))
    image.SetOrigin((-10, -20, 30))
    image.SetDirection((0, 1, 0, -1, 0, 0, 0, 0, 1))
    return image


@pytest.mark.parametrize("extension", ["nrrd", "mha"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_itk_dtypes(tmp_path, extension, dtype):
    data = sample(dtype=dtype)
    SimpleITK.WriteImage(itk_image(data), tmp_path / f"a.{extension}")
    conforms(tmp_path / f"a.{extension}", data, access="mapped", spacing=[3, 2, 0.5], affine=AFFINE[:3])


@pytest.mark.parametrize("extension", ["nrrd", "nhdr", "mha", "mhd"])
@pytest.mark.parametrize("compressed", [False, True])
def test_itk_vectors_attached_and_detached(tmp_path, extension, compressed):
    data = sample((5, 6, 7, 2))
    path = tmp_path / f"a b.{extension}"
    SimpleITK.WriteImage(itk_image(data, isVector=True), path, useCompression=compressed)
    conforms(path, data, channel_axis=3, spacing=[3, 2, 0.5, 0], affine=AFFINE[:3])
    holder = max(tmp_path.iterdir(), key=lambda file: (file != path, file.name))
    os.truncate(holder, holder.stat().st_size - 20)
    assert_refused(path, "a b.", "truncated")


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize("dtype", [">i2", "f8"])
def test_nrrd_encodings(tmp_path, encoding, dtype):
    data = sample(dtype=dtype)
    nrrd.write(str(tmp_path / "a.nrrd"), data, {"encoding": encoding, "spacings": [1, 2, 3]}, index_order="C")
    conforms(tmp_path / "a.nrrd", data, spacing=[3, 2, 1], affine=None)


NRRD_START = "NRRD0005\r\ntype: short\r\ndimension: 3\r\nsizes: 29 37 13\r\nendian: little\r\nnote:=a: b\r\n"
META_START = "NDims = 3\nDimSize = 29 37 13\nElementType = MET_SHORT\n"
SLICE_LIST = "".join(f"s{z:02}.raw\n" for z in range(13))


@pytest.mark.parametrize(
    "header",
    [
        NRRD_START + "encoding: raw\nline skip: 1\nbyte skip: 3\ndata file: whole.raw\n",
        NRRD_START + "encoding: raw\nbyte skip: -1\ndatafile: ./whole.raw\n",
        NRRD_START + "encoding: gz\nbyte skip: 8\ndata file: whole.gz\n",
        NRRD_START + "encoding: gz\nbyte skip: -1\ndata file: whole.gz\n",
        NRRD_START + "encoding: hex\ndata file: whole.hex\n",
        NRRD_START + "encoding: raw\ndata file: s%02d.raw 0 12 1\n",
        NRRD_START + "encoding: raw\ndata file: LIST\n" + SLICE_LIST,
        META_START + "HeaderSize = 8\nElementDataFile = whole.raw\n",
        META_START + "HeaderSize = -1\nElementDataFile = whole.raw\n",
        META_START + "ElementByteOrderMSB = True\nElementDataFile = whole.big\n",
        META_START + "BinaryData = False\nElementDataFile = whole.txt\n",
        META_START + "ElementDataFile = s%02d.raw 0 12 1\n",
        META_START + "ElementDataFile = LIST 2D\n" + SLICE_LIST,
    ],
    ids=range(13),
)
def test_skips_and_lists_of_data_files(tmp_path, header):
    data = sample()
    (tmp_path / "whole.raw").write_bytes(b"line\nxyz" + data.tobytes())
    (tmp_path / "whole.gz").write_bytes(gzip.compress(b"line\nxyz" + data.tobytes()))
    (tmp_path / "whole.hex").write_text(data.tobytes().hex("\n", 35))
    data.astype(">i2").tofile(tmp_path / "whole.big")
    data.tofile(tmp_path / "whole.txt", " ")
    for z, plane in enumerate(data):
        plane.tofile(tmp_path / f"s{z:02}.raw")
    (tmp_path / "header").write_text(header)
    conforms(tmp_path / "header", data)


@pytest.mark.parametrize(
    ("header", "phrase"),
    [
        (NRRD_START + "encoding: zrl\n\n", "'zrl'"),
        (NRRD_START + "encoding: raw\ndata file: gone.raw\n", "gone.raw is missing"),
        (NRRD_START + "encoding: raw\ndata file: ../outside.raw\n", "outside the daemon's roots"),
        (NRRD_START + "encoding: raw\ndata file: s%d.raw 0 2000000000 1\n", "s0.raw is missing"),
        (NRRD_START + "encoding: raw\ndata file: LIST\nheader\nheader\n", "do not divide"),
        (NRRD_START + "sizes: 99999 99999 99999\nencoding: gzip\n\n\x1f", "truncated"),
        (NRRD_START + "sizes: 2 1 1\nencoding: ascii\n\n1 70000", "'70000' is not a value of int16"),
        (NRRD_START + "#" * (1 << 20), "longer than 1 MiB"),
        (META_START + "NDims = 9\nDimSize = 1 1 1 1 1 1 1 1 1\nElementDataFile = LOCAL\n", "more than 8 axes"),
        (META_START + "ElementDataFile = ../outside.raw\n", "outside the daemon's roots"),
        (META_START, "no ElementDataFile"),
    ],
    ids=range(11),
)
def test_bad_text_headers_are_refused(tmp_path, header, phrase):
    (tmp_path / "root").mkdir()
    sample().tofile(tmp_path / "outside.raw")
    (tmp_path / "root/header").write_text(header)
    assert_refused(tmp_path / "root/header", phrase, root=tmp_path / "root")


@pytest.mark.parametrize("dtype", ["i1", "i2", "u2", "f2", "f4", ">f4"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mrc_modes_behind_an_extended_header(tmp_path, dtype):
    data = sample(dtype=dtype)
    with mrcfile.new(tmp_path / "a.mrc", data) as file:
        file.voxel_size = (1, 2, 3)
        file.set_extended_header(np.ones(77, "u1"))
    conforms(tmp_path / "a.mrc", data, spacing=[3, 2, 1], access="mapped")


@pytest.mark.parametrize(("shape", "compression"), [((7, 9), None), ((2, 5, 7, 9), "gzip"), ((5, 7, 348), "bzip2")])
def test_mrc_ranks_and_packings(tmp_path, shape, compression):
    data = sample(shape)
    mrcfile.new(tmp_path / "a.mrc", data, compression).close()
    conforms(tmp_path / "a.mrc", data)


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        (b"CDF\x01" + bytes(28), ["NetCDF-3", "nccopy"]),
        (b"MATLAB 5.0 MAT-file".ljust(128), ["MATLAB", "-v7.3"]),
    ],
    ids=range(2),
)
def test_foreign_formats_are_named_with_a_way_to_convert(tmp_path, content, phrases):
    (tmp_path / "IM0001").write_bytes(content)
    assert_refused(tmp_path / "IM0001", "IM0001", *phrases)
    assert_refused(tmp_path, *phrases)
