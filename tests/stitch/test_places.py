"""What the Stitcher and `convert` write lies where its source does, as each format's own library sees both."""

import io

import h5py
import mrcfile
import nibabel
import nrrd
import numpy as np
import patchfeed
import pytest
import rasterio
import SimpleITK as sitk
import tifffile
import xarray
import zarr
from dicoms import OBLIQUE, save_series, slices
from places import itk_matrix, ome_nodes, place_of, write_geotiff, write_itk, write_mrc, write_ome
from programs import run
from stitching import grid_spec, stitch, values_of

VOLUME = values_of("i2", (6, 10, 14))
IMAGE = values_of("i2", (40, 300))
TURN = np.array([[np.cos(0.2), -np.sin(0.2), 0], [np.sin(0.2), np.cos(0.2), 0], [0, 0, 1]])
SWAP = np.array([[0, 0, -1], [1, 0, 0], [0, -1, 0]])
ROTATING = [".nii", ".nii.gz", ".nrrd", ".mha", ".h5"]

# The source's name, how it is written, and the formats that can hold its place.
SOURCES = {
    "oblique.nii.gz": (lambda path: write_itk(path, VOLUME, TURN), ROTATING),
    "oblique.nrrd": (lambda path: write_itk(path, VOLUME, TURN @ SWAP), ROTATING),
    "swapped.mha": (lambda path: write_itk(path, VOLUME, SWAP), [*ROTATING, ".zarr"]),
    "ras.nii": (lambda path: write_itk(path, VOLUME, np.diag([-1, -1, 1])), [*ROTATING, ".zarr", ".mrc"]),
    "flat.nrrd": (lambda path: write_itk(path, IMAGE, TURN[:2, :2]), ROTATING),
    "plain.mrc": (lambda path: write_mrc(path, VOLUME), [*ROTATING, ".zarr", ".mrc"]),
    "swapped.mrc": (lambda path: write_mrc(path, VOLUME, (2, 3, 1)), [*ROTATING, ".zarr", ".mrc"]),
    "new.zarr": (lambda path: write_ome(path, VOLUME), [*ROTATING, ".zarr", ".mrc"]),
    "old.zarr": (lambda path: write_ome(path, IMAGE, "yx", "0.4"), [*ROTATING, ".zarr", ".mrc"]),
    "map.tif": (lambda path: write_geotiff(path, IMAGE), [*ROTATING, ".zarr", ".tif"]),
    "turned.tif": (
        lambda path: write_geotiff(path, IMAGE, rasterio.Affine(28, 7, 500000, 10.5, -18.5, 4100000)),
        [".h5", ".tif"],
    ),
}


def write_with(how, source, out, rank=3, predict=lambda x: x, **options):
    if how == "convert":
        return run("convert", source, out).stderr
    stitch(grid_spec(source, [4, 8, 64][-rank:], [0, 2, 0][-rank:], batch=16), out, predict, **options)
    return ""


both_ways = pytest.mark.parametrize("how", ["convert", "stitch"])


@both_ways
@pytest.mark.parametrize("name", SOURCES)
def test_every_format_lies_where_every_source_does(tmp_path, name, how):
    write, extensions = SOURCES[name]
    write(tmp_path / name)
    rank = len(patchfeed.open(tmp_path / name).shape)
    is_patient = name.endswith((".nii", ".gz", ".nrrd", ".mha"))
    values, matrix = place_of(tmp_path / name, rank, is_patient)
    with patchfeed.Loader(grid_spec(tmp_path / name, [8, 8, 64][-rank:], [0] * rank, batch=64)) as loader:
        batches = list(loader)
        for extension in extensions:
            out = tmp_path / f"out{extension}"
            if how == "convert":
                run("convert", tmp_path / name, out)
            else:
                with patchfeed.Stitcher(loader, out) as stitcher:
                    for batch in batches:
                        stitcher.add(batch, batch["x"])
            # ITK takes no notice of an NRRD's units, and a map keeps its own.
            unit = 1 if name.endswith(".tif") else 1e-3
            if extension == ".nrrd" and not is_patient:
                unit = {"m": 1, "um": 1e-6, "angstrom": 1e-10}[nrrd.read_header(str(out))["space units"][0]]
            written, written_matrix = place_of(out, rank, is_patient, unit)
            np.testing.assert_array_equal(written, values, extension)
            np.testing.assert_allclose(
                written_matrix, matrix, 1e-6, 1e-6 * abs(matrix[:, :-1]).max(), err_msg=extension
            )


def test_a_place_that_the_format_cannot_hold_is_named_and_the_spacing_stays(tmp_path):
    write_itk(tmp_path / "v.nrrd", VOLUME, TURN)
    for name in ("o.mrc", "o.tif"):
        assert "cannot say in full where" in run("convert", tmp_path / "v.nrrd", tmp_path / name).stderr
    with mrcfile.open(tmp_path / "o.mrc") as file:
        assert file.voxel_size.item() == pytest.approx((8e6, 11e6, 25e6))
    assert mrcfile.validate(tmp_path / "o.mrc", io.StringIO())
    with tifffile.TiffFile(tmp_path / "o.tif") as file:
        assert file.pages[0].resolution == pytest.approx((1 / 0.8, 1 / 1.1))
        assert (file.imagej_metadata["spacing"], file.imagej_metadata["unit"]) == (2.5, "mm")
    # OME's transforms cannot rotate, so the rest is in an attribute.
    assert run("convert", tmp_path / "v.nrrd", tmp_path / "o.zarr").stderr == ""
    run("convert", tmp_path / "o.zarr", tmp_path / "back.nrrd")
    np.testing.assert_allclose(itk_matrix(tmp_path / "back.nrrd"), itk_matrix(tmp_path / "v.nrrd"), atol=1e-9)


@both_ways
@pytest.mark.parametrize(("qform_code", "sform_code"), [(1, 2), (1, 1), (1, 0), (0, 4), (0, 0), (2, "sheared")])
def test_nifti_forms_stay_as_they_are(tmp_path, how, qform_code, sform_code):
    qform = nibabel.affines.from_matvec(TURN * [-1.3, 1.3, 10], [-12, -10, 7])
    sform = nibabel.affines.from_matvec(np.eye(3), [30, -15, 3]) @ qform
    if sform_code == "sheared":
        sform[0, 2], sform_code = 3, 2
    image = nibabel.Nifti1Image(VOLUME.T, None)
    image.header.set_qform(qform, qform_code)
    image.header.set_sform(sform, sform_code)
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4] = 2000
    image.to_filename(tmp_path / "v.nii")
    for name in ("o.nii.gz", "o.nrrd", "o.mha"):
        write_with(how if name == "o.nii.gz" else "convert", tmp_path / "v.nii", tmp_path / name)
        np.testing.assert_allclose(itk_matrix(tmp_path / name), itk_matrix(tmp_path / "v.nii"), atol=1e-4, err_msg=name)
    source, written = (nibabel.load(tmp_path / name).header for name in ("v.nii", "o.nii.gz"))
    for key in source:
        if key.startswith(("qform", "sform", "quatern", "qoffset", "srow", "pixdim", "xyzt")):
            np.testing.assert_array_equal(written[key], source[key], key)


@pytest.mark.parametrize("name", ["o.nii", "o.nrrd", "o.mha", "o.mrc", "o.zarr", "o.h5"])
def test_channels_go_where_the_format_has_them(tmp_path, name):
    write_itk(tmp_path / "v.nii", VOLUME, np.diag([-1, -1, 1]))
    write_with("stitch", tmp_path / "v.nii", tmp_path / name, predict=lambda x: np.concatenate([x, -x], 1))
    values, matrix = place_of(tmp_path / name, 3, True)
    values = np.moveaxis(values, -1, 0) if name in ("o.nrrd", "o.mha") else values
    np.testing.assert_array_equal(values, [VOLUME, -VOLUME])
    np.testing.assert_allclose(matrix, place_of(tmp_path / "v.nii", 3, True)[1], atol=1e-8)


def test_time_and_channels_keep_their_names(tmp_path):
    values = values_of("u1", (3, 2, 4, 6, 8))
    write_ome(tmp_path / "v.zarr", values, "tczyx")
    for name in ("o.zarr", "o.h5", "o.nii", "o.mha"):
        run("convert", tmp_path / "v.zarr", tmp_path / name)
    source, written = (ome_nodes(tmp_path / name)[0] for name in ("v.zarr", "o.zarr"))
    for key in ("axes", "coordinateTransformations"):
        assert written.metadata[key] == source.metadata[key]
    assert zarr.open_array(tmp_path / "o.zarr" / "0").metadata.dimension_names == tuple("tczyx")
    assert [axis.label for axis in h5py.File(tmp_path / "o.h5")["data"].dims] == list("tczyx")
    np.testing.assert_array_equal(nibabel.load(tmp_path / "o.nii").dataobj, values.transpose(4, 3, 2, 0, 1))
    np.testing.assert_array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "o.mha")), np.moveaxis(values, 1, -1)
    )


def test_colours_keep_their_stored_order_unless_ome_is_asked_for(tmp_path):
    photo = values_of("u1", (30, 20, 3))
    write_geotiff(tmp_path / "v.tif", np.moveaxis(photo, -1, 0), photometric="rgb", interleave="pixel")
    for name in ("o.zarr", "o.h5", "o.tif", "o.nii", "o.nrrd", "o.mha"):
        run("convert", tmp_path / "v.tif", tmp_path / name)
        np.testing.assert_array_equal(patchfeed.open(tmp_path / name)[...], photo, name)
    run("convert", tmp_path / "v.tif", tmp_path / "o.ome.zarr")
    values, matrix = place_of(tmp_path / "o.ome.zarr", 2, False)
    np.testing.assert_array_equal(values, np.moveaxis(photo, -1, 0))
    np.testing.assert_allclose(matrix, place_of(tmp_path / "v.tif", 2, False)[1])


@both_ways
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tags": {"AREA_OR_POINT": "Point"}},
        {"crs": "EPSG:4326", "transform": rasterio.Affine(0.1, 0, -20, 0, 0.1, 40)},
        {"crs": "+proj=laea +lat_0=52 +lon_0=11 +ellps=GRS80 +units=ft"},
    ],
)
def test_a_geotiff_is_tiled_and_keeps_its_crs_from_an_overview_too(tmp_path, how, options):
    path = write_geotiff(tmp_path / "v.tif", values_of("u2", (2, 45, 601)), **options)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2])
    for name, level in ((path, None), (f"{path}:/1", 0)):
        out = tmp_path / f"{level}.tif"
        write_with(how, name, out, 2)
        with rasterio.open(path, overview_level=level) as source, rasterio.open(out) as written:
            assert written.crs == source.crs
            assert written.transform.almost_equals(source.transform, 1e-8)
            assert written.block_shapes == [(256, 256)] * 2
            np.testing.assert_array_equal(written.read(), source.read())


@both_ways
def test_netcdf_becomes_a_geotiff_with_its_missing_values(tmp_path, how):
    values = values_of("f4", (9, 12)).round()
    values[2, 3:7] = np.nan
    coordinates = {
        "lat": ("lat", np.linspace(50, 46, 9), {"units": "degrees_north"}),
        "lon": ("lon", np.linspace(3, 14, 12), {"units": "degrees_east"}),
    }
    data = xarray.Dataset({"v": (("lat", "lon"), values)}, coordinates)
    packing = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -999}
    data.to_netcdf(tmp_path / "v.nc", encoding={"v": packing})
    for name in ("o.tif", "o.zarr", "o.h5"):
        write_with(how, f"{tmp_path}/v.nc:/v", tmp_path / name, 2)
        np.testing.assert_array_equal(patchfeed.open(tmp_path / name)[...], values)
    with rasterio.open(tmp_path / "o.tif") as file:
        assert (file.xy(0, 0), file.xy(8, 11)) == ((3, 50), (14, 46))
        np.testing.assert_array_equal(file.read_masks(1) == 0, np.isnan(values))
    np.testing.assert_array_equal(xarray.open_zarr(tmp_path / "o.zarr", consolidated=False)["0"], values)


@both_ways
@pytest.mark.parametrize(("dtype", "nodata"), [("i2", -9999), ("f4", -3.4028234663852886e38), ("u1", 255)])
def test_nodata_stays_nodata(tmp_path, how, dtype, nodata):
    values = values_of(dtype, (600, 530))
    values[:520, :520] = nodata
    write_geotiff(tmp_path / "v.tif", values, nodata=nodata)
    for name in ("o.tif", "o.zarr", "o.h5"):
        if how == "convert":
            run("convert", tmp_path / "v.tif", tmp_path / name)
        else:
            stitch(grid_spec(tmp_path / "v.tif", [320, 320], [0, 0]), tmp_path / name)
    with rasterio.open(tmp_path / "o.tif") as file:
        assert file.nodata == nodata
        np.testing.assert_array_equal(file.read(1), values)
    masked = xarray.open_zarr(tmp_path / "o.zarr", consolidated=False)["0"]
    np.testing.assert_array_equal(masked, np.where(values == nodata, np.nan, values))
    assert h5py.File(tmp_path / "o.h5")["data"].attrs["_FillValue"] == nodata


def test_nodata_never_hides_a_prediction(tmp_path):
    values = values_of("u2", (2, 40, 50)) + 1
    values[:, :9] = values[0, 20] = 0
    source = write_geotiff(tmp_path / "v.tif", values, nodata=0)
    write_with("stitch", source, tmp_path / "classes.tif", 2, reduce="argmax")
    write_with("stitch", source, tmp_path / "odds.tif", 2, lambda x: np.zeros_like(x[:, 0], "f4"))
    for name, expected in (("classes.tif", values.argmax(0)), ("odds.tif", 0 * values[0])):
        with rasterio.open(tmp_path / name) as file:
            np.testing.assert_array_equal(file.dataset_mask() > 0, values.any(0))
            np.testing.assert_array_equal(file.read(1)[9:], expected[9:])


@both_ways
def test_a_mask_stays_and_so_do_the_values_under_it(tmp_path, how):
    mask = values_of("u1", IMAGE.shape) % 3 > 0
    write_with(how, write_geotiff(tmp_path / "v.tif", IMAGE, mask=mask), tmp_path / "o.tif", 2)
    with rasterio.open(tmp_path / "o.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, mask)
        np.testing.assert_array_equal(file.read(1), IMAGE if how == "convert" else IMAGE * mask)


def test_mrc_widens_bytes_and_refuses_what_it_cannot_hold(tmp_path):
    np.save(tmp_path / "v.npy", VOLUME.astype("u1") + 150)
    run("convert", tmp_path / "v.npy", tmp_path / "o.mrc")
    np.testing.assert_array_equal(mrcfile.read(tmp_path / "o.mrc"), VOLUME + 150)
    np.save(tmp_path / "v.npy", VOLUME.astype("i4"))
    assert "MRC has no int32" in run("convert", tmp_path / "v.npy", tmp_path / "p.mrc", status=2).stderr


@both_ways
def test_a_dicom_series_lies_where_itk_puts_it(tmp_path, how):
    save_series(tmp_path / "series", slices(VOLUME, OBLIQUE))
    source = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "series")))
    for name in ("o.nii.gz", "o.nrrd", "o.mha"):
        write_with(how, tmp_path / "series", tmp_path / name)
        # ITK refuses images that lie differently.
        assert not sitk.GetArrayFromImage(
            source - sitk.Cast(sitk.ReadImage(tmp_path / name), source.GetPixelID())
        ).any()


@both_ways
@pytest.mark.parametrize("name", ["v.ome.tif", "v.h5"])
def test_a_microscopes_volume_becomes_an_ome_zarr_in_its_place(tmp_path, how, name):
    if name == "v.h5":
        with h5py.File(tmp_path / name, "w") as file:
            # The offset is that of the first voxel's corner.
            attributes = {"resolution": [2000, 250, 500], "offset": [-1000, -125, 750], "units": ["nm"] * 3}
            file.create_dataset("raw", data=VOLUME).attrs.update(attributes)
    else:
        sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2}
        planes = {"PositionX": [1] * 6, "PositionY": [0] * 6, "PositionZ": list(range(0, 12, 2))}
        planes |= {f"{key}Unit": ["µm"] * 6 for key in planes}
        tifffile.imwrite(tmp_path / name, VOLUME, metadata={"axes": "ZYX", **sizes, "Plane": planes})
    write_with(how, tmp_path / name, tmp_path / "o.zarr")
    values, matrix = place_of(tmp_path / "o.zarr", 3, False)
    np.testing.assert_array_equal(values, VOLUME)
    np.testing.assert_allclose(matrix * 1e6, np.c_[np.diag([0.5, 0.25, 2]), [1, 0, 0]], atol=1e-9)


def test_a_place_that_the_spec_states_is_written(tmp_path):
    np.save(tmp_path / "v.npy", VOLUME)
    spec = grid_spec(tmp_path / "v.npy", [6, 10, 14], [0, 0, 0], unit="um")
    spec["sources"]["a"] |= {"spacing": [2, 0.25, 0.5], "offset": [-8, 100, 12.5]}
    spec["fields"]["x"]["geometry"] = True
    stitch(spec, tmp_path / "o.zarr")
    with patchfeed.Loader(spec) as loader:
        affine = next(iter(loader))["x_affine"][0]
    np.testing.assert_allclose(place_of(tmp_path / "o.zarr", 3, False)[1] * 1e6, affine[:3, [2, 1, 0, 3]])
    np.testing.assert_allclose(np.diag(affine[:3, 2::-1]), [0.5, 0.25, 2])


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "+proj=laea +lat_0=52 +lon_0=11 +ellps=GRS80 +units=m"])
def test_a_netcdfs_crs_reaches_a_geotiff(tmp_path, crs):
    crs = rasterio.CRS.from_string(crs)
    coordinates = {"y": 50.0 - np.arange(10), "x": 3.0 + np.arange(14), "map": ((), 0, {"crs_wkt": crs.to_wkt()})}
    data = xarray.Dataset({"v": (("time", "y", "x"), VOLUME, {"grid_mapping": "map"})}, coordinates)
    data.to_netcdf(tmp_path / "v.nc")
    assert run("convert", f"{tmp_path}/v.nc:/v", tmp_path / "o.tif").stderr == ""
    with rasterio.open(tmp_path / "o.tif") as file:
        assert (file.crs, file.xy(0, 0)) == (crs, (3, 50))
        np.testing.assert_array_equal(file.read(), VOLUME)


def test_the_frames_of_a_time_lapse_are_stitched_into_one(tmp_path):
    values = values_of("u1", (3, 2, 1, 10, 14))
    source = write_ome(tmp_path / "v.zarr", values, "tczyx")
    stitch(grid_spec(source, [1, 1, 8, 8], [0] * 4), tmp_path / "o.zarr")
    np.testing.assert_equal(place_of(tmp_path / "o.zarr", 3, False), place_of(source, 3, False))


@pytest.mark.parametrize(("axes", "shape"), [("TYX", (5, 9, 8)), ("TCYX", (5, 2, 9, 8)), ("TYXS", (5, 9, 8, 3))])
def test_a_time_lapse_keeps_time_apart_from_colour(tmp_path, axes, shape):
    values = values_of("u1", shape)
    tifffile.imwrite(tmp_path / "v.tif", values, imagej=True, metadata={"axes": axes})
    run("convert", tmp_path / "v.tif", tmp_path / "o.tif")
    with tifffile.TiffFile(tmp_path / "o.tif") as written:
        assert written.series[0].axes == axes
        np.testing.assert_array_equal(written.asarray(), values)
    assert patchfeed.open(tmp_path / "o.tif").axis_kinds == patchfeed.open(tmp_path / "v.tif").axis_kinds
    if axes == "TCYX":
        run("convert", tmp_path / "v.tif", tmp_path / "o.nii")
        assert patchfeed.open(tmp_path / "o.nii").axis_kinds[:2] == ("channel", "time")
