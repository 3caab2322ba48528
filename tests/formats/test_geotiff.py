"""GeoTIFF's values, masks and places, against rasterio."""

import sqlite3
from pathlib import Path

import numpy as np
import patchfeed
import pytest
import rasterio
import tifffile
from formats.conformance import assert_reads, assert_refused, conforms, describe, sample
from formats.streamed import streamed
from rasterio.transform import Affine

NORTH_UP = Affine(10, 0, 500000, 0, -20, 4100000)
TURNED = Affine.translation(300, 7000) @ Affine.rotation(25) @ Affine.scale(2, -3)
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
FILL = -7


def write(path, bands, *, mask=None, overviews=(), tags=None, attributes=None, **profile):
    count, height, width = bands.shape
    profile = {"crs": "EPSG:32633", "transform": NORTH_UP, **profile}
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile) as file:
        file.write(bands)
        file.update_tags(**tags or {})
        for name, value in (attributes or {}).items():
            setattr(file, name, value)
        if mask is not None:
            file.write_mask(mask)
        if overviews:
            file.build_overviews(overviews)
    return path


def real_values(file):
    values = file.read()
    if set(file.scales) == {1} and set(file.offsets) == {0}:
        return values
    return (values * np.reshape(file.scales, (-1, 1, 1)) + np.reshape(file.offsets, (-1, 1, 1))).astype("f4")


def as_stored(file, bands):
    if file.count == 1:
        return bands[0]
    return np.moveaxis(bands, 0, -1) if file.interleaving.name == "pixel" else bands


def assert_placed(info, file):
    middles = file.transform @ Affine.translation(0.5, 0.5)
    np.testing.assert_allclose(np.array(info["affine"])[:2, [0, 1, 3]], np.reshape(middles[:6], (2, 3)), atol=1e-7)


def assert_streams(array, file):
    wanted = np.where(file.read_masks() > 0, real_values(file), np.float64(FILL))
    np.testing.assert_allclose(streamed(array, file.shape, dtype="float64", fill=FILL), wanted, rtol=1e-6)


@pytest.mark.parametrize("transform", [NORTH_UP, TURNED, Affine(0.5, 0, -180, 0, 0.5, -90)])
@pytest.mark.parametrize("anchor", ["Area", "Point"])
def test_every_level_lies_where_rasterio_puts_it(tmp_path, transform, anchor):
    options = {"transform": transform, "tags": {"AREA_OR_POINT": anchor}, "overviews": [2, 4], **TILES}
    path = write(tmp_path / "a.tif", sample((2, 45, 67)), **options)
    arrays = describe(path)
    assert [level["shape"] for level in arrays[0]["levels"]] == [[23, 34, 2], [12, 17, 2]]
    for number, info in enumerate(arrays):
        with rasterio.open(path, **{"overview_level": number - 1} if number else {}) as file:
            assert_placed(info, file)
            assert (info["crs"], info["unit"]) == ("EPSG:32633", "m")
            assert_reads(f"{path}:/{number}", as_stored(file, file.read()))


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_systems_and_their_units(tmp_path, version):
    for code, unit in {4326: None, 3857: "m", 2263: "us-ft", 2222: "ft"}.items():
        info = describe(write(tmp_path / "a.tif", sample((1, 4, 4)), crs=f"EPSG:{code}", geotiff_version=version))[0]
        assert (info["crs"], info["unit"]) == (f"EPSG:{code}", unit)


def test_the_units_of_the_registry(tmp_path):
    registry = sqlite3.connect(f"file:{Path(rasterio.__file__).parent}/proj_data/proj.db?mode=ro", uri=True)
    rows = registry.execute(
        "select distinct p.code, uom_code from projected_crs p join axis using (coordinate_system_auth_name, "
        "coordinate_system_code) where p.auth_name = 'EPSG' and uom_code <= 9003 and p.code not between 10000 and 19999"
    ).fetchall()
    registry.close()
    picked = [rows[number] for number in np.random.default_rng(0).choice(len(rows), 200, replace=False)]
    for code, _ in picked:
        keys = (1, 1, 1, 2, 1024, 0, 1, 1, 3072, 0, 1, int(code))
        tags = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0,) * 6), (34735, "H", 12, keys)]
        tifffile.imwrite(tmp_path / f"{code}.tif", np.zeros((2, 2), "u1"), extratags=tags)
    units = [patchfeed.open(tmp_path / f"{code}.tif").unit for code, _ in picked]
    assert units == [{9001: "m", 9002: "ft", 9003: "us-ft"}[unit] for _, unit in picked]


def test_systems_with_no_code_are_equal_only_if_their_parameters_are(tmp_path):
    def crs(meridian):
        text = f"+proj=laea +lat_0=50 +lon_0={meridian} +datum=WGS84 +units=m"
        return describe(write(tmp_path / "a.tif", sample((1, 4, 4)), crs=text))[0]["crs"]

    assert crs(10) == crs(10) != crs(11)


def test_control_points_are_no_place(tmp_path):
    points = [rasterio.control.GroundControlPoint(row, col, 10 + col, 50 - row) for row in (0, 4) for col in (0, 4)]
    info = describe(write(tmp_path / "a.tif", sample((1, 4, 4)), gcps=points, transform=None, crs="EPSG:4326"))[0]
    assert (info["affine"], info["crs"]) == (None, None)


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("scales", [(0.25, 0.25), (0.25, 4)])
def test_scales_and_offsets(tmp_path, scales, interleave):
    bands = sample((2, 45, 67))
    bands[0, 3:9] = bands[1, :, 60:] = 12
    attributes = {"scales": scales, "offsets": (100, 100)}
    options = {"attributes": attributes, "nodata": 12, "interleave": interleave, "overviews": [2], **TILES}
    path = write(tmp_path / "a.tif", bands, **options)
    with rasterio.open(path) as file:
        conforms(path, as_stored(file, real_values(file)))
        assert_streams(path, file)
        wanted = np.where(bands == bands[0, 0, 0], FILL, real_values(file))
    np.testing.assert_array_equal(streamed(path, (45, 67), {"nodata": int(bands[0, 0, 0])}, fill=FILL), wanted)
    with rasterio.open(path, overview_level=0) as file:
        overview = file.read() * np.reshape(scales, (2, 1, 1)) + 100
        assert_reads(f"{path}:/1", as_stored(file, overview.astype("f4")))


@pytest.mark.parametrize(
    ("dtype", "count", "options"),
    [("u1", 3, TILES), ("i2", 2, {"interleave": "band", "endianness": "big"}), ("u4", 1, {}), ("f4", 1, TILES)],
)
def test_a_mask_is_outside_in_streams_only(tmp_path, dtype, count, options):
    bands = sample((count, 45, 67), dtype)
    if dtype != "f4":
        bands[:, 0, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    mask = sample((45, 67), "?", seed=1) | (np.arange(45) < 16)[:, None]
    path = write(tmp_path / "a.tif", bands, mask=mask, **options)
    with rasterio.open(path) as file:
        conforms(path, as_stored(file, bands))
        assert_streams(path, file)
    np.testing.assert_array_equal(streamed(path, (45, 67), dtype=bands.dtype.name, fill=1), np.where(mask, bands, 1))
    np.testing.assert_array_equal(streamed(path, (45, 67), {"nodata": "none"}, dtype="float64"), bands)


def test_a_masked_label_is_filled_and_keeps_its_tagged_class(tmp_path):
    labels = sample((1, 20, 24), "u1") % 3
    mask = sample((20, 24), "?", seed=1)
    path = write(tmp_path / "a.tif", labels, mask=mask, nodata=0)
    served = streamed(path, (20, 24), {"kind": "label"}, dtype="int64", fill=255)
    np.testing.assert_array_equal(served, np.where(mask, labels, 255))


def test_overviews_have_masks_and_both_may_lie_beside_the_file(tmp_path):
    bands, mask = sample((3, 64, 48), "u1"), np.tri(64, 48, dtype=bool)
    inside = write(tmp_path / "a.tif", bands, mask=mask, overviews=[2], **TILES)
    with rasterio.open(inside, overview_level=0) as file:
        assert_streams(describe(inside)[0]["levels"][0]["path"], file)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True):
        masked = write(tmp_path / "b.tif", bands, mask=mask)
        reduced = write(tmp_path / "c.tif", bands, overviews=[2, 4])
    assert (tmp_path / "b.tif.msk").exists()
    assert (tmp_path / "c.tif.ovr").exists()
    with rasterio.open(masked) as file:
        assert_streams(masked, file)
    with rasterio.open(reduced, overview_level=1) as file:
        conforms(f"{reduced}:/0/2", np.moveaxis(file.read(), 0, -1))
        assert_placed(describe(f"{reduced}:/0/2")[0], file)


@pytest.mark.parametrize(("dtype", "count", "interleave"), [("u1", 4, "pixel"), ("u2", 2, "band")])
def test_alpha_is_a_mask(tmp_path, dtype, count, interleave):
    bands = sample((count, 45, 67), dtype)
    bands[-1, 20:] *= sample((25, 67), "?", seed=1)
    bands[-1, 0, 0] = np.iinfo(dtype).max // 2 + 1
    path = write(tmp_path / "a.tif", bands, alpha="yes", interleave=interleave, compress="deflate", **TILES)
    with rasterio.open(path) as file:
        conforms(path, as_stored(file, bands))
        assert_streams(path, file)
    first = streamed(path, (45, 67), {"channels": [0]}, dtype="float32", fill=FILL)
    np.testing.assert_array_equal(first[0], np.where(bands[-1] > 0, bands[0], np.float32(FILL)))


def test_a_fourth_channel_is_data_outside_geotiff(tmp_path):
    data = sample((20, 24, 4), "u1") % 3
    tifffile.imwrite(tmp_path / "a.tif", data)
    np.testing.assert_array_equal(streamed(tmp_path / "a.tif", (20, 24), fill=9), np.moveaxis(data, -1, 0))


@pytest.mark.parametrize(
    ("dtype", "tag", "stored"),
    [
        ("f4", "-3.40282e+38", [np.finfo("f4").min, -3.40282e38]),
        ("f4", "-3.4e+38", [np.finfo("f4").min, -3.4e38]),
        ("f4", "3.4028235e+38", [np.finfo("f4").max]),
        ("f4", "-1.79769e+308", [np.finfo("f4").min, -np.inf]),
        ("f8", "-1.79769e+308", [np.finfo("f8").min]),
        ("f8", "9.96921e+36", [np.float32(9.96921e36)]),
        ("f8", "-9999.9", [-9999.9, np.float32(-9999.9)]),
        ("i4", "-2.14748e+09", [-(2**31)]),
    ],
)
def test_nodata_with_few_digits(tmp_path, dtype, tag, stored):
    data = sample((8, 8), "i2").astype(dtype)
    wanted = data.copy()
    data[0, : len(stored)], wanted[0, : len(stored)] = stored, FILL
    tifffile.imwrite(tmp_path / "a.tif", data, extratags=[(42113, "s", 0, tag)])
    np.testing.assert_array_equal(streamed(tmp_path / "a.tif", (8, 8), fill=FILL)[0], wanted)
    assert_reads(tmp_path / "a.tif", data)


def test_a_folder_of_dates_is_a_stack_and_one_of_tiles_is_not(tmp_path):
    bands, masks = sample((3, 20, 24)), sample((3, 20, 24), "?", seed=1)
    for day in range(3):
        write(tmp_path / f"day{day}.tif", bands[day : day + 1], mask=masks[day])
    np.testing.assert_array_equal(streamed(tmp_path, bands.shape, fill=FILL)[0], np.where(masks, bands, FILL))
    write(tmp_path / "day2.tif", bands[:1], mask=masks[0], transform=NORTH_UP @ Affine.translation(24, 0))
    assert_refused(tmp_path, "day2.tif", "place")
    write(tmp_path / "day2.tif", bands[:1], mask=masks[0], attributes={"scales": [2]})
    assert_refused(tmp_path, "day2.tif", "scale")
