import os
import struct

import numpy as np
import pytest
import tifffile
from formats.conformance import DTYPES, assert_reads, assert_refused, conforms, describe, flip_byte, sample

GRAY = {"photometric": "minisblack"}
LAYOUTS = {
    "strips": {"rowsperstrip": 5},
    "tiles": {"tile": (16, 32)},
    "tiles of a deep image": {"tile": (1, 16, 16), "volumetric": True},
    "big-endian BigTIFF": {"bigtiff": True, "byteorder": ">", "rowsperstrip": 8},
}


def write(path, data, **options):
    tifffile.imwrite(path, data, **options)
    return path


def matches_tifffile(path, **facts):
    conforms(path, tifffile.imread(path), **facts)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(tmp_path, dtype):
    data = sample(dtype=dtype)
    conforms(write(tmp_path / "a.tif", data, **GRAY), data, access="decoded" if dtype == "?" else "mapped")
    conforms(write(tmp_path / "b.tif", data, **GRAY, compression="zlib", byteorder=">"), data, codec="deflate")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("compression", [None, "lzw", "zstd", "packbits", "lzma"])
def test_every_layout_and_codec(tmp_path, layout, compression):
    data = sample()
    level = {"compressionargs": {"level": 0}} if compression == "lzma" else {}
    conforms(write(tmp_path / "a.tif", data, **GRAY, **LAYOUTS[layout], compression=compression, **level), data)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_predictors_in_pages_of_several_chunks(tmp_path, dtype):
    data = sample((2, 301, 333), dtype)
    conforms(write(tmp_path / "a.tif", data, compression="zlib", predictor=True, rowsperstrip=7), data)


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">u2", ">i4", "f4"])
def test_predictors_in_tiles(tmp_path, dtype):
    data = sample((37, 45, 3), dtype)
    options = {"compression": "zstd", "predictor": True, "tile": (16, 32), "photometric": "rgb"}
    assert_reads(write(tmp_path / "a.tif", data, byteorder=">" if ">" in dtype else "<", **options), data)


@pytest.mark.parametrize("bits", [2, 4, 10, 12])
def test_packed_samples(tmp_path, bits):
    data = sample(dtype="u1" if bits < 8 else "u2") % (1 << bits)
    conforms(write(tmp_path / "a.tif", data, **GRAY, bitspersample=bits, tile=(16, 16)), data)


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"tile": (16, 16)}])
def test_color_together_and_apart(tmp_path, options):
    options = {"photometric": "rgb", "metadata": None, **options}
    matches_tifffile(write(tmp_path / "a.tif", sample((2, 37, 29, 3), "u1"), **options), channel_axis=3)
    apart = write(tmp_path / "b.tif", sample((2, 3, 37, 29), "u1"), planarconfig="separate", **options)
    matches_tifffile(apart, channel_axis=1)


def test_jpeg_in_ycbcr(tmp_path):
    data = np.fromfunction(lambda y, x, c: y + x + 40 * c, (48, 40, 3)).astype("u1")
    matches_tifffile(write(tmp_path / "a.tif", data, compression="jpeg", tile=(16, 16)))


@pytest.mark.parametrize("shape", [(2, 3, 5, 7, 9), (1, 5, 1, 7, 9), (5, 7, 9, 1), (1, 9)])
@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"compression": "zlib"}])
def test_shapes_that_tifffile_records(tmp_path, shape, options):
    matches_tifffile(write(tmp_path / "a.tif", sample(shape), **GRAY, **options))


def test_pages_written_one_at_a_time_and_several_series(tmp_path):
    data = sample()
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in data:
            file.write(page, metadata=None)
            file.write(page[::2, ::2], metadata=None)
    assert [array["shape"] for array in describe(tmp_path / "a.tif")] == [[13, 37, 29], [13, 19, 15]]
    assert_reads(tmp_path / "a.tif", data)
    conforms(f"{tmp_path}/a.tif:/1", data[:, ::2, ::2])
    assert_refused(f"{tmp_path}/a.tif:/2", "/0 to /1")


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"compression": "zlib"}])
def test_imagej_hyperstacks(tmp_path, options):
    data = sample((2, 5, 3, 7, 9), "u2")
    metadata = {"axes": "TZCYX", "spacing": 3, "unit": "um"}
    path = write(tmp_path / "a.tif", data, imagej=True, resolution=(4, 2), metadata=metadata, **options)
    conforms(path, data, spacing=[0, 3, 0, 0.5, 0.25], channel_axis=2)
    rgb = write(tmp_path / "b.tif", sample((4, 7, 9, 3), "u1"), imagej=True, metadata={"axes": "ZYXS"}, **options)
    matches_tifffile(rgb, channel_axis=3)


def test_an_imagej_stack_over_four_gigabytes_has_one_directory(tmp_path):
    options = {"imagej": True, "truncate": True, "byteorder": ">", "metadata": {"axes": "ZYX"}}
    stack = tifffile.memmap(tmp_path / "a.tif", shape=(2500, 1024, 1024), dtype=">u2", **options)
    stack[2499, 1000:1010, :10] = sample((10, 10), "u2")
    stack.flush()
    assert_reads(tmp_path / "a.tif", stack, [np.s_[2498:2500, 990:1024, 0:20]])
    os.truncate(tmp_path / "a.tif", 1 << 32)
    assert_refused(tmp_path / "a.tif", "truncated")


def test_a_metamorph_stack_has_one_directory(tmp_path):
    data = sample()
    planes = (33629, "2I", 13, (1,) * 26)
    path = write(tmp_path / "a.stk", data[0], metadata=None, extratags=[planes])
    assert_refused(path, "MetaMorph", "truncated")
    with path.open("ab") as file:
        data[1:].tofile(file)
    conforms(path, data, access="mapped")


@pytest.mark.parametrize("axes", ["TCZYX", "ZTCYX", "CZYXS"])
def test_ome(tmp_path, axes):
    data = sample((2, 4, 5, 7, 3), "u1")
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3}
    photometric = "rgb" if "S" in axes else "minisblack"
    path = write(tmp_path / "a.ome.tif", data, photometric=photometric, metadata={"axes": axes, **sizes})
    spacing = [{"X": 0.25, "Y": 0.5, "Z": 3}.get(letter, 0) for letter in axes]
    conforms(path, data, format="OME-TIFF", spacing=spacing, channel_axis=axes.index("C"))


def test_ome_over_several_files_in_any_order(tmp_path):
    data = sample((2, 3, 7, 9))
    runs = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{2 - z}"><UUID FileName="c{c}.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
        for z in range(3)
    )
    pixels = 'DimensionOrder="XYZCT" Type="int16" SizeX="9" SizeY="7" SizeZ="3" SizeC="2" SizeT="1"'
    for c in range(2):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels {pixels}>{runs}</Pixels></Image></OME>'
        write(tmp_path / f"c{c}.tif", data[c, ::-1], **GRAY, description=xml, metadata=None)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "c0.tif"), data)
    conforms((tmp_path / "c0.tif").rename(tmp_path / "renamed.tif"), data)
    (tmp_path / "c1.tif").unlink()
    assert_refused(tmp_path / "renamed.tif", "c1.tif is missing")


def test_geotiff_with_unwritten_tiles(tmp_path):
    data = np.full((32, 32), -9999, "f4")
    data[:16, :16] = sample((16, 16), "f4")
    tags = [(33550, "d", 3, (30, 20, 0)), (42113, "s", 0, "-9999")]
    options = {"shape": data.shape, "dtype": "f4", "tile": (16, 16), "compression": "zlib", "metadata": None}
    write(tmp_path / "a.tif", iter([data[:16, :16], None, None, None]), extratags=tags, **options)
    conforms(tmp_path / "a.tif", data, spacing=[20, 30])


def test_a_folder_of_slices_in_natural_order(tmp_path):
    data = sample()
    for z, page in enumerate(data):
        write(tmp_path / f"z{z}.TIF", page, **[{}, {"compression": "lzw", "byteorder": ">"}, {"tile": (16, 16)}][z % 3])
    (tmp_path / "notes.txt").write_text("not a slice")
    (tmp_path / "._z1.TIF").write_text("nor this")
    conforms(tmp_path, data)
    write(tmp_path / "z4.TIF", data[0, 1:])
    assert_refused(tmp_path, "z4.TIF", "36x29", "37x29")
    (tmp_path / "z4.TIF").write_bytes(b"")
    assert_refused(tmp_path, "z4.TIF", "damaged")


@pytest.mark.parametrize(
    ("names", "phrase"),
    [
        (["z1", "z2", "z4", "z5"], "missing between z2.tif and z4.tif"),
        (["s_0.5", "s_1.0", "s_2.0", "s_2.5"], "s_"),
        (["z1", "z01", "z2"], "the same slice"),
        (["z0_c0", "z0_c1", "z1_c0", "z1_c1"], "slices and channels"),
        (["0_z0_c0", "1_z0_c1", "2_z1_c0", "3_z1_c1"], "slices and channels"),
        (["dapi_0", "dapi_1", "gfp_0", "gfp_1"], "dapi_1.tif and gfp_0.tif"),
        (["blue", "green", "red"], "not slices of one stack"),
    ],
)
def test_a_folder_that_is_not_one_stack(tmp_path, names, phrase):
    for name in names:
        write(tmp_path / f"{name}.tif", sample((4, 4)))
    assert_refused(tmp_path, phrase)


@pytest.mark.parametrize(
    "names", [["s7_z0", "s7_z5", "s7_z10"], ["z0.5", "z1", "z1.5", "z2.0"], ["z1_0907ms", "z2_1544ms", "z3_9001ms"]]
)
def test_folders_that_are_one_stack(tmp_path, names):
    data = sample((len(names), 4, 4))
    for name, page in zip(names, data, strict=True):
        write(tmp_path / f"{name}.tif", page)
    assert_reads(tmp_path, data)


@pytest.mark.parametrize("shape", [(5, 7, 9), (2, 7, 9, 3), (3, 2, 7, 9)])
def test_a_stack_that_was_appended_to(tmp_path, shape):
    data = sample(shape, "u1")
    for part in data:
        write(tmp_path / "a.tif", part, append=True)
    conforms(tmp_path / "a.tif", data)
    assert_reads(f"{tmp_path}/a.tif:/1", data[1])


def test_appended_planes_keep_imagejs_spacing(tmp_path):
    data = sample((5, 7, 9), "u1")
    write(tmp_path / "a.tif", data[0], imagej=True, resolution=(2, 2), metadata={"spacing": 3, "unit": "um"})
    write(tmp_path / "a.tif", data[1:], append="force", metadata=None, **GRAY)
    conforms(tmp_path / "a.tif", data, spacing=[3, 0.5, 0.5])


def test_two_volumes_or_named_planes_stay_apart(tmp_path):
    for number in range(2):
        write(tmp_path / "a.tif", sample(seed=number), append=True)
        write(tmp_path / "b.tif", sample((7, 9)), append=True, metadata={"name": f"part {number}"})
    assert [len(describe(tmp_path / name)) for name in ("a.tif", "b.tif")] == [2, 2]


def axes_of(path):
    return [(axis["name"], axis["kind"]) for axis in describe(path)[0]["named_axes"]]


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}])
def test_axes_have_the_files_names(tmp_path, kind):
    path = write(tmp_path / "a.tif", sample((2, 5, 3, 7, 9), "u1"), metadata={"axes": "TZCYX"}, **GRAY, **kind)
    assert axes_of(path) == [("t", "time"), ("z", "space"), ("c", "channel"), ("y", "space"), ("x", "space")]


@pytest.mark.parametrize("unit", ["micron", "\\u00B5m", "um"])
def test_imagejs_units_and_origin(tmp_path, unit):
    metadata = {"axes": "ZYX", "unit": unit, "zunit": "nm", "spacing": 300, "xorigin": -6, "zorigin": 2}
    path = write(tmp_path / "a.tif", sample(dtype="u1"), imagej=True, resolution=(4, 2), metadata=metadata)
    info = describe(path)[0]
    assert info["unit"] == "um"
    np.testing.assert_allclose(info["affine"][:3], [[0.25, 0, 0, 1.5], [0, 0.5, 0, 0], [0, 0, 0.3, -0.6]])


@pytest.mark.parametrize(
    ("dtype", "calibration", "real"),
    [
        ("u2", {"cf": 0, "c0": -32768, "c1": 1}, lambda x: x - 32768),
        ("i2", {"cf": 0, "c0": -16384, "c1": 0.5}, lambda x: x / 2),
        ("u1", {"cf": 0, "c0": -8, "c1": 2, "zeroclip": "true"}, lambda x: np.maximum(2 * x - 8, 0)),
        ("u2", {"cf": 1, "c0": 1, "c1": 2, "c2": 0.25}, lambda x: 1 + 2 * x + x**2 / 4),
        ("u1", {"cf": 4, "c0": 2, "c1": 0.01}, lambda x: 2 * np.exp(x / 100)),
        ("u1", {"cf": 21}, lambda x: np.log10(255 / np.maximum(x, 0.5))),
        ("f4", {"cf": 0, "c0": 5, "c1": 2}, lambda x: x),
    ],
)
def test_imagejs_calibration(tmp_path, dtype, calibration, real):
    data = sample(dtype=dtype)
    metadata = {"axes": "ZYX", "vunit": "Gray Value", **calibration}
    path = write(tmp_path / "a.tif", data, imagej=True, byteorder=">", metadata=metadata)
    conforms(path, real(data.astype("f8")).astype("f4"))


def test_omes_place_and_pyramid(tmp_path):
    data = sample((2, 3, 45, 67), "u2")
    plane = {"PositionX": [0.1] * 6, "PositionXUnit": ["mm"] * 6, "PositionY": [-7] * 6, "PositionZ": [5, 8, 11] * 2}
    metadata = {"axes": "CZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3, "Plane": plane}
    path = tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(path) as file:
        file.write(data, subifds=2, tile=(16, 16), metadata=metadata, **GRAY)
        file.write(data[..., ::2, ::2], subfiletype=1, tile=(16, 16), compression="zlib", **GRAY)
        file.write(data[..., ::4, ::4], subfiletype=1, **GRAY)
    info = describe(path)[0]
    assert (info["unit"], [level["shape"][2:] for level in info["levels"]]) == ("um", [[23, 34], [12, 17]])
    for level in range(3):
        conforms(f"{path}:/0" + f"/{level}" * (level > 0), tifffile.imread(path, level=level))
        step, shift = 2**level, (2**level - 1) / 2
        affine = [[step / 4, 0, 0, 100 + shift / 4], [0, step / 2, 0, shift / 2 - 7], [0, 0, 3, 5]]
        np.testing.assert_allclose(describe(f"{path}:/0" + f"/{level}" * (level > 0))[0]["affine"][:3], affine)
    assert_refused(f"{path}:/0/3", "no level /0/3")


def test_a_resolution_for_printing_is_no_spacing(tmp_path):
    conforms(write(tmp_path / "a.tif", sample((7, 9)), resolution=(300, 300)), sample((7, 9)), spacing=None)


def test_damage_that_a_decoder_only_warns_of(tmp_path):
    path = write(tmp_path / "a.tif", np.zeros((4, 100), "u1"), compression="packbits")
    with tifffile.TiffFile(path) as file:
        last_run = file.pages[0].dataoffsets[0] + file.pages[0].databytecounts[0] - 2
    with path.open("r+b") as file:
        file.seek(last_run)
        file.write(struct.pack("b", -127))
    assert_refused(path, "strip 0", "damaged", shape=(4, 100))


def test_damage_is_named(tmp_path):
    path = write(tmp_path / "a.tif", sample(), **GRAY, compression="zlib", tile=(16, 16), metadata=None)
    with tifffile.TiffFile(path) as file:
        page = file.pages[3]
        tile_end, later_page = page.dataoffsets[2] + page.databytecounts[2], file.pages[9].offset
    flip_byte(path, tile_end - 2)
    assert_refused(path, "a.tif", "chunk at [3, 16, 0]", "tile 2", shape=(13, 37, 29))
    os.truncate(path, later_page)
    assert_refused(path, "a.tif", "truncated or damaged")


def test_unsupported_and_lying_files_are_refused_at_open(tmp_path):
    assert_refused(write(tmp_path / "a.tif", sample((8, 8), "u1"), compression="jpegxl"), "JPEG XL", "convert")
    assert_refused(write(tmp_path / "a.tif", np.zeros((8, 8), "c8")), "64 bits in format 6")
    assert_refused(write(tmp_path / "a.tif", sample(), tile=(4, 16, 16), volumetric=True), "with a depth", "convert")
    path = write(tmp_path / "a.tif", sample((16, 16)), tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(path) as file:
        places = [file.pages[0].tags[name].valueoffset for name in ("TileWidth", "TileLength")]
    with path.open("r+b") as file:
        for place in places:
            file.seek(place)
            file.write(struct.pack("<I", 1 << 15))
    assert_refused(path, "limit of 1.0 GiB")
