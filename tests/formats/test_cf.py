"""NetCDF and xarray's Zarr, with xarray and netCDF4 as the oracles."""

import h5py
import netCDF4
import numpy as np
import patchfeed
import pytest
import rasterio.crs
import xarray
from formats.conformance import assert_reads, describe
from programs import dump, write_spec

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::xarray.SerializationWarning")
each_store = pytest.mark.parametrize("store", ["netcdf", "zarr2", "zarr3"])


def save(dataset, folder, store, **encoding):
    """The array's name, and the dataset as xarray reads it back."""
    path = folder / "a"
    if store == "netcdf":
        dataset.to_netcdf(path, encoding={"v": encoding})
    else:
        dataset.to_zarr(path, zarr_format=int(store[-1]), encoding={"v": encoding}, consolidated=False)
    options = {"engine": "netcdf4"} if store == "netcdf" else {"engine": "zarr", "consolidated": False}
    return f"{path}:/v", xarray.load_dataset(path, **options)


def kelvins(shape=(6, 8)):
    values = np.random.default_rng(0).uniform(270, 300, shape)
    values[..., 1, 2:4] = np.nan
    return values


def streamed(folder, name, shape):
    field = {"source": "v", "size": shape, "dtype": "float32", "fill": -1}
    spec = {"sources": {"v": {"path": name}}, "sampler": {"kind": "grid"}, "fields": {"v": field}}
    return dump(write_spec(folder, spec))["v"].reshape(shape)


@each_store
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.002, "add_offset": 290.0, "_FillValue": -32767},
        {"dtype": "u1", "add_offset": 200.0, "missing_value": 255, "_FillValue": 255},
        {"dtype": "f4", "_FillValue": -9999.0},
        {"dtype": "f8"},
    ],
    ids=range(4),
)
def test_values_are_xarrays(tmp_path, store, encoding):
    name, dataset = save(xarray.Dataset({"v": (("y", "x"), kelvins())}), tmp_path, store, **encoding)
    array = patchfeed.open(name)
    np.testing.assert_allclose(array[...], dataset.v, rtol=1e-6)
    assert np.isnan(array.nodata)
    np.testing.assert_allclose(streamed(tmp_path, name, [6, 8]), dataset.v.fillna(-1), rtol=1e-6)


def netcdf_with(path, values, dtype, fill=None, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("y", values.shape[0])
        file.createDimension("x", values.shape[1])
        variable = file.createVariable("v", dtype, ("y", "x"), fill_value=fill)
        variable[:] = values
        variable.setncatts(attributes)
    with netCDF4.Dataset(path) as file:
        return file["v"][:]


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes"),
    [
        ("i2", -3, {"missing_value": np.int16([-2, 5]), "scale_factor": 0.5}),
        ("f4", np.nan, {"missing_value": np.float32(4)}),
        ("i1", -1, {"_Unsigned": "true"}),
        ("f4", None, {}),
    ],
    ids=["several", "beside NaN", "unsigned", "default fill"],
)
def test_what_netcdf4_masks_is_missing(tmp_path, dtype, fill, attributes):
    values = np.ma.masked_equal(np.arange(-10, 38).reshape(6, 8), 20)
    shown = netcdf_with(tmp_path / "a.nc", values, dtype, fill, **attributes)
    assert shown.mask.any()
    np.testing.assert_array_equal(streamed(tmp_path, str(tmp_path / "a.nc"), [6, 8]), shown.astype("f4").filled(-1))


def test_integers_keep_their_fill_value_and_classes(tmp_path):
    values = np.arange(48, dtype="u1").reshape(6, 8) % 3
    netcdf_with(tmp_path / "a.nc", values, "u1", 2, flag_values=np.uint8([0, 1]), flag_meanings="sea land")
    array = patchfeed.open(tmp_path / "a.nc")
    assert (array.nodata, array.class_names, array.axes) == (2, {0: "sea", 1: "land"}, ("y", "x"))
    assert_reads(tmp_path / "a.nc", values)


def test_plain_hdf5_is_not_unpacked(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["v"] = np.ones((4, 4), "u1")
        file["v"].attrs["scale_factor"] = 4
    info = describe(tmp_path / "a.h5")[0]
    assert (info["dtype"], info["notes"]) == ("uint8", ["scale_factor is not applied, since the file is not NetCDF"])


@each_store
@pytest.mark.parametrize("order", [("time", "y", "x"), ("time", "x", "y")])
@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT2_2019"])
def test_projected_coordinates_and_their_crs(tmp_path, store, order, version):
    coordinates = {
        "time": np.array(["2020-01-01", "2020-02-01"], "M8[ns]"),
        "y": 4100000 - 10.0 * np.arange(6),
        "x": 500000 + 20 * np.arange(8),
        "crs": ((), 0, {"crs_wkt": rasterio.crs.CRS.from_epsg(32633).to_wkt(version=version)}),
    }
    variable = (("time", "y", "x"), kelvins((2, 6, 8)), {"grid_mapping": "crs"})
    _, dataset = save(xarray.Dataset({"v": variable}, coordinates).transpose(*order), tmp_path, store)
    array = patchfeed.open(tmp_path / "a")  # the coordinates do not count as arrays
    assert (array.axes, array.axis_kinds) == (order, ("time", "space", "space"))
    assert (array.crs, array.frame, array.unit) == ("EPSG:32633", "map", "m")
    point = dataset.v[0, 3, 2]
    np.testing.assert_allclose(array.affine @ [3, 2, 1], [point.x, point.y, 1])


@each_store
def test_degrees_in_float32_under_uneven_levels(tmp_path, store):
    coordinates = {
        "plev": ("plev", [1000.0, 850, 500], {"units": "hPa", "positive": "down"}),
        "j": ("j", np.float32(60 - 0.1 * np.arange(6)), {"units": "degrees_north"}),
        "i": ("i", np.float32(170 + 0.1 * np.arange(3000)), {"standard_name": "longitude"}),
    }
    dataset = xarray.Dataset({"v": (("plev", "j", "i"), kelvins((3, 6, 3000)))}, coordinates)
    array = patchfeed.open(save(dataset, tmp_path, store)[0])
    assert (array.frame, array.unit, array.axis_kinds) == ("map", None, ("space",) * 3)
    np.testing.assert_allclose(array.spacing, [0, 0.1, 0.1], atol=1e-6)
    np.testing.assert_allclose((array.affine @ [0, 5, 2999, 1])[:2], [469.9, 59.5], atol=1e-4)


@each_store
def test_a_gap_in_the_coordinates_is_not_closed_up(tmp_path, store):
    dataset = xarray.Dataset({"v": (("y", "x"), kelvins())}, {"y": np.arange(6.0), "x": [0.0, 1, 2, 3, 5, 6, 7, 8]})
    info = describe(save(dataset, tmp_path, store)[0])[0]
    assert (info["affine"], info["spacing"]) == (None, [1, 0])
    assert "x are uneven" in info["notes"][0]


def test_a_rotated_raster_is_placed_by_its_geotransform(tmp_path):
    transform = rasterio.Affine(8, 6, 500000, 6, -8, 4100000)
    mapping = {"epsg_code": "EPSG:32633", "GeoTransform": " ".join(map(str, transform.to_gdal()))}
    dataset = xarray.Dataset({"v": (("y", "x"), kelvins(), {"grid_mapping": "crs"}), "crs": ((), 0, mapping)})
    array = patchfeed.open(save(dataset, tmp_path, "netcdf")[0])
    np.testing.assert_allclose((array.affine @ [3, 2, 1])[:2], rasterio.transform.xy(transform, 3, 2))
    assert (array.crs, array.spacing) == ("EPSG:32633", (10, 10))


@each_store
def test_bands_with_names_are_channels(tmp_path, store):
    dataset = xarray.Dataset({"v": (("y", "x", "band"), kelvins((6, 8, 3)))}, {"band": ["red", "green", "blue"]})
    assert describe(save(dataset, tmp_path, store)[0])[0]["channel_axis"] == 2
