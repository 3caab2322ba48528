"""PNG and JPEG against Pillow and SimpleITK, and MGH against nibabel."""

import nibabel
import numpy as np
import pytest
import SimpleITK
from formats.conformance import assert_refused, conforms, describe, flip_byte, sample
from PIL import Image


def photo(shape, seed=0):
    ramp = np.indices(shape).sum(axis=0) * 3
    return (ramp + np.random.default_rng(seed).integers(0, 20, shape)).astype("u1")


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGB", "RGBA", "I;16"])
def test_png(tmp_path, mode):
    picture = Image.fromarray(sample((37, 29), "u2") if mode == "I;16" else sample((37, 29, 4), "u1"))
    picture.convert(mode).save(tmp_path / "a.png", dpi=(300, 300))
    expected = np.asarray(Image.open(tmp_path / "a.png"))
    conforms(tmp_path / "a.png", expected, channel_axis=2 if expected.ndim == 3 else None, spacing=None)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_a_palette_gives_indices(tmp_path, bits):
    indices = sample((37, 29), "u1") >> (8 - bits)
    picture = Image.fromarray(indices)
    picture.putpalette(sample((3 << bits,), "u1", 1).tobytes())
    picture.save(tmp_path / "a.png", bits=bits, transparency=0)
    conforms(tmp_path / "a.png", indices)


def test_png_from_itk_with_16_bit_colour_and_a_spacing(tmp_path):
    values = sample((20, 30, 3), "u2")
    image = SimpleITK.GetImageFromArray(values, isVector=True)
    image.SetSpacing((0.5, 2))
    SimpleITK.WriteImage(image, tmp_path / "a.png")
    conforms(tmp_path / "a.png", values, spacing=[2, 0.5, 0])


@pytest.mark.parametrize(
    ("mode", "options"),
    [("L", {}), ("RGB", {}), ("RGB", {"progressive": True}), ("RGB", {"icc_profile": bytes(200_000)}), ("CMYK", {})],
)
def test_jpeg(tmp_path, mode, options):
    Image.fromarray(photo((37, 61, 3))).convert(mode).save(tmp_path / "a.jpg", **options)
    conforms(tmp_path / "a.jpg", np.asarray(Image.open(tmp_path / "a.jpg")))


def test_a_large_picture_is_unpacked_to_the_disk(tmp_path):
    values = np.tile(sample((30, 100), "u1"), (100, 30))
    Image.fromarray(values).save(tmp_path / "a.png", compress_level=1)
    conforms(tmp_path / "a.png", values, access="unpacked")


@pytest.mark.parametrize("suffix", ["png", "JPG"])
def test_a_folder_of_slices(tmp_path, suffix):
    paths = [tmp_path / f"z{z}.{suffix}" for z in range(8, 14)]
    for z, path in enumerate(paths):
        Image.fromarray(photo((20, 24), z)).save(path)
    conforms(tmp_path, np.stack([np.asarray(Image.open(path)) for path in paths]))
    Image.fromarray(photo((20, 25))).save(paths[2])
    assert_refused(tmp_path, paths[2].name, "20x25", shape=(6, 20, 24))
    paths[2].unlink()
    assert_refused(tmp_path, str(tmp_path))


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_picture_that_is_cut_off_is_an_error(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(photo((64, 64))).save(path)
    whole = path.read_bytes()
    for length in 20, len(whole) * 2 // 3:
        path.write_bytes(whole[:length])
        assert_refused(path, name, shape=(64, 64))


@pytest.mark.parametrize("offset", [200, -14], ids=["pixels", "checksum"])
def test_a_damaged_png_is_an_error(tmp_path, offset):
    Image.fromarray(photo((64, 64))).save(tmp_path / "a.png")
    flip_byte(tmp_path / "a.png", offset)
    assert_refused(tmp_path / "a.png", "a.png", shape=(64, 64))


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("a.mgz", "u1", (7, 8, 9)),
        ("a.mgh", "i2", (7, 8, 9)),
        ("a.mgz", "i4", (7, 8, 9)),
        ("a.mgz", "f4", (7, 8, 9, 2)),
    ],
)
def test_mgh(tmp_path, name, dtype, shape):
    rotation = nibabel.eulerangles.euler2mat(0.3, -1.2, 2)
    affine = nibabel.affines.from_matvec(rotation * [0.7, -1, 2.5], [10, -20, 5])
    nibabel.save(nibabel.MGHImage(sample(shape, dtype), affine), tmp_path / name)
    image = nibabel.load(tmp_path / name)
    conforms(tmp_path / name, np.asarray(image.dataobj).T)
    info = describe(tmp_path / name)[0]
    np.testing.assert_allclose(info["affine"][:3], image.affine[:3], atol=1e-4)
    np.testing.assert_allclose(info["spacing"][-3:], [2.5, 1, 0.7], rtol=1e-6)
