"""Writes each fuzz target's first inputs, with the reference libraries. usage: make_seeds.py FOLDER"""

import gzip
import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import blosc2
import mrcfile
import nibabel
import nrrd
import numcodecs
import numpy as np
import segyio
import SimpleITK
import tensorstore
import tifffile
import zarr
from PIL import Image
from pydicom import uid
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, TransposeCodec

sys.path.insert(0, str(Path(__file__).parent.parent))
import dicoms  # noqa: E402

SEPARATOR = b"<NEXT FILE>"
DATA = np.arange(24, dtype="u2").reshape(2, 3, 4)
ZARR_FILES = ["zarr.json", ".zgroup", ".zattrs", "0/zarr.json", "0/.zarray", "0/0.0", "0/c.0.0", "0/.zattrs"]
ZARR_FILES += ["x/zarr.json", "x/c.0", "crs/zarr.json"]


def b2nd(folder):
    data = np.tile(DATA, (2, 3, 8))
    where = {"urlpath": str(folder / "a.b2nd"), "mode": "w", "chunks": (2, 5, 32), "blocks": (2, 3, 32)}
    for codec, filters in [("ZSTD", ["SHUFFLE"]), ("LZ4HC", ["DELTA", "BITSHUFFLE"])]:
        cparams = {"codec": blosc2.Codec[codec], "filters": [blosc2.Filter[name] for name in filters]}
        blosc2.asarray(data, cparams=cparams, **where)
        yield ["a.b2nd"]
    blosc2.full(data.shape, 7, "u2", **where)
    yield ["a.b2nd"]


def npy(folder):
    for data in [DATA, np.asfortranarray(DATA.astype(">f4"))]:
        np.save(folder / "a.npy", data)
        yield ["a.npy"]


def npz(folder):
    for save in [np.savez, np.savez_compressed]:
        save(folder / "a.npz", a=DATA, b=DATA[0])
        yield ["a.npz"]


def nifti(folder):
    for kind in [nibabel.Nifti1Image, nibabel.Nifti2Image]:
        for name in ["a.nii", "a.nii.gz", "a.nii.bz2"]:
            kind(DATA, np.eye(4)).to_filename(folder / name)
            yield [name]
    for kind in [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.AnalyzeImage]:
        kind(DATA.astype("i2"), np.eye(4)).to_filename(folder / "a.hdr")
        yield ["a.hdr", "a.img"]


def nrrd_files(folder):
    geometry = {"space": "LPS", "space directions": np.eye(3), "space origin": [1, 2, 3], "kinds": ["domain"] * 3}
    for encoding in ["raw", "gzip", "bzip2", "ascii"]:
        nrrd.write(str(folder / "a.nrrd"), DATA, {"encoding": encoding, **geometry})
        yield ["a.nrrd"]
    (folder / "a.raw").write_bytes(b"line\n" + b"0123456789abcdef" * 8)
    start = "NRRD0004\ntype: short\ndimension: 2\nsizes: 3 2\nendian: big\nspacings: 1 2\nline skip: 1\n"
    for rest in ["raw\nbyte skip: -1\ndata file: LIST\na.raw\na.raw\n", "hex\ndata file: a%02d.raw 1 2 1\n"]:
        (folder / "a.nhdr").write_text(f"{start}encoding: {rest}")
        yield ["a.nhdr", "a.raw"]


def metaimage(folder):
    for vector in [False, True]:
        image = SimpleITK.GetImageFromArray(DATA, isVector=vector)
        SimpleITK.WriteImage(image, folder / "a.mha", useCompression=vector)
        yield ["a.mha"]
        SimpleITK.WriteImage(image, folder / "a.mhd")
        yield ["a.mhd", "a.raw"]
    start = "NDims = 2\nDimSize = 3 2\nElementType = MET_FLOAT\nHeaderSize = -1\n"
    for rest in [
        "ElementDataFile = LIST 1D\na.raw\na.raw\n",
        "BinaryData = False\nElementDataFile = LOCAL\n1 2 3 4 5 6",
    ]:
        (folder / "a.mhd").write_text(start + rest)
        yield ["a.mhd", "a.raw"]


def mrc(folder):
    for data in [DATA, DATA[0].astype(">f4"), DATA.reshape(2, 3, 2, 2)]:
        mrcfile.write(folder / "a.mrc", data, overwrite=True)
        yield ["a.mrc"]
    (folder / "a.gz").write_bytes(gzip.compress((folder / "a.mrc").read_bytes()))
    yield ["a.gz"]


def mgh(folder):
    for name in ["a.mgh", "a.mgz"]:
        nibabel.save(nibabel.MGHImage(DATA.astype("i2"), np.diag([2, 3, 4, 1])), folder / name)
        yield [name]


def picture(folder):
    image = Image.fromarray(np.resize(DATA, (9, 17, 3)).astype("u1"))
    for mode, name in [("RGB", "a.png"), ("P", "a.png"), ("1", "a.png"), ("L", "a.jpg"), ("CMYK", "a.jpg")]:
        image.convert(mode).save(folder / name, progressive=mode == "L")
        yield [name]


def segy(folder):
    for code in [1, 5]:
        segyio.tools.from_array3D(str(folder / "a.sgy"), DATA.astype("f4"), format=code)
        yield ["a.sgy"]
    (folder / "a.sgy").write_bytes((folder / "a.sgy").read_bytes()[: -240 - 16])
    yield ["a.sgy"]


def tiff(folder):
    geo = [(33550, "d", 3, (1, 2, 0)), (42113, "s", 0, "7")]
    for options in [
        {},
        {"imagej": True, "truncate": True},
        {"imagej": True, "compression": "lzw", "metadata": {"axes": "ZYX", "unit": "um"}},
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 2}},
        {"tile": (16, 16), "compression": "zlib", "bigtiff": True, "metadata": None, "extratags": geo},
        {"bitspersample": 12, "rowsperstrip": 1, "byteorder": ">"},
        {"planarconfig": "separate", "compression": "packbits"},
    ]:
        tifffile.imwrite(folder / "a.tif", DATA, photometric="minisblack", **options)
        yield ["a.tif"]
    scales = '<a><Item sample="0" role="scale">2</Item><Item sample="1" role="offset">3</Item></a>'
    keys = (1, 1, 0, 3, 1025, 0, 1, 2, 3072, 0, 1, 32767, 3080, 34736, 1, 0)
    geo += [(33922, "d", 6, (0, 0, 0, 5, 6, 0)), (34735, "H", 16, keys), (34736, "d", 1, 9), (42112, "s", 0, scales)]
    picture = np.resize(DATA, (18, 20, 3)).astype("u1")
    for options in [
        {"compression": "jpeg", "description": "Aperio|MPP = 0.5", "metadata": None},
        {"compression": "jpeg2000", "resolution": (4e4, 4e4), "resolutionunit": "CENTIMETER"},
        {"compression": "zstd", "predictor": True, "extratags": geo},
        {"compression": "zlib", "subifds": 1, "metadata": {"Plane": {"PositionX": 1}}},
    ]:
        with tifffile.TiffWriter(folder / "a.tif", ome="subifds" in options) as file:
            file.write(picture, tile=(16, 16), **options)
            file.write(picture[::2, ::2], tile=(16, 16), subfiletype=1, compression=options["compression"])
            if "extratags" in options:
                file.write(picture[..., 0] > 9, subfiletype=4, metadata=None)
        yield ["a.tif"]
    curve = {"cf": 7, "c0": 1, "c1": 2, "c2": 3, "c3": 4, "unit": "um", "zunit": "nm", "xorigin": 2}
    tifffile.imwrite(folder / "a.tif", DATA, imagej=True, metadata=curve)
    yield ["a.tif"]


def zarr_files(folder):
    scale = [{"type": "scale", "scale": [1, 2]}]
    image = {"axes": [{"type": "channel"}, {}], "datasets": [{"path": "0", "coordinateTransformations": scale}]}
    v3 = {"chunk_key_encoding": {"name": "default", "separator": "."}}
    checked = [numcodecs.Delta("u2"), numcodecs.Shuffle(2), numcodecs.Fletcher32()]
    for version, options in [
        (2, {"filters": checked, "compressors": numcodecs.LZ4(), "order": "F"}),
        (2, {"compressors": None, "fill_value": 3}),
        (3, {**v3, "filters": [TransposeCodec(order=(1, 0))], "compressors": [GzipCodec(), Crc32cCodec()]}),
        (3, {**v3, "shards": (6, 4), "compressors": BloscCodec()}),
        (3, {**v3, "shards": (6, 4)}),
    ]:
        group = zarr.create_group(folder, overwrite=True, zarr_format=version, attributes={"multiscales": [image]})
        group.create_array("0", data=DATA.reshape(6, 4), chunks=(3, 4), **options)
        yield ZARR_FILES
    packed = {"scale_factor": 2, "_FillValue": 3, "missing_value": [4, 5], "_Unsigned": "false", "grid_mapping": "crs"}
    placed = {"resolution": [4, 2], "offset": [8, 8], "axistags": '{"axes": [{"key": "y"}, {"key": "x"}]}'}
    for attributes in [packed, placed, {"frame": "map", "affine": np.eye(3, 4).tolist(), "spacing": [1, 1]}]:
        group = zarr.create_group(folder, overwrite=True)
        group.create_array("0", data=DATA[0], dimension_names=["y", "x"], attributes=attributes, **v3)
        group.create_array("x", data=np.arange(4.0), compressors=None, attributes={"units": "m", "axis": "X"}, **v3)
        mapping = {"crs_wkt": 'PROJCS[UNIT["metre"],ID["EPSG",1]]', "GeoTransform": "1 2 0 3 0 -2"}
        group.create_array("crs", shape=(), dtype="i4", attributes=mapping)
        yield ZARR_FILES


def zipped_zarr(folder):
    for version, method in [(2, zipfile.ZIP_DEFLATED), (3, zipfile.ZIP_STORED)]:
        zarr.create_array(folder / "a", data=DATA, chunks=(1, 3, 4), zarr_format=version, overwrite=True)
        with zipfile.ZipFile(folder / "a.zip", "w", method) as archive:
            for path in (folder / "a").rglob("*"):
                archive.write(path, path.relative_to(folder))
        yield ["a.zip"]


def n5(folder):
    (folder / "attributes.json").write_text('{"n5": "2.0.0", "resolution": [1, 2]}')
    for compression in ["raw", "gzip", "xz"]:
        for number in range(2):
            data = DATA[0, :: number + 1, :: number + 1].T
            metadata = {"dimensions": data.shape, "blockSize": [5, 3], "dataType": "uint16"}
            metadata |= {"compression": {"type": compression}, "downsamplingFactors": [number + 1] * 2}
            spec = {"driver": "n5", "kvstore": f"file://{folder}/s{number}/", "metadata": metadata}
            tensorstore.open(spec, create=True, delete_existing=True).result().write(data).result()
        yield ["attributes.json", "s0/attributes.json", "s0/0/0", "s1/attributes.json"]


def precomputed(folder):
    bits = {"@type": "neuroglancer_uint64_sharded_v1", "preshift_bits": 0, "minishard_bits": 1, "shard_bits": 0}
    packed = {"hash": "murmurhash3_x86_128", "minishard_index_encoding": "gzip", "data_encoding": "gzip"}
    blocks = {"encoding": "compressed_segmentation", "compressed_segmentation_block_size": [2, 2, 2]}
    for dtype, encoding in [("uint16", {"encoding": "raw"}), ("uint8", {"encoding": "jpeg"}), ("uint64", blocks)]:
        for sharding in [None, bits | {"hash": "identity"}, bits | packed]:
            shutil.rmtree(folder)
            scale = {"key": "s", "size": [4, 3, 2], "chunk_size": [4, 4, 2], "resolution": [4, 4, 8], **encoding}
            spec = {
                "driver": "neuroglancer_precomputed",
                "kvstore": f"file://{folder}/",
                "multiscale_metadata": {"type": "image", "data_type": dtype, "num_channels": 1},
                "scale_metadata": scale | {"sharding": sharding},
            }
            tensorstore.open(spec, create=True).result()[..., 0].write(DATA.T.astype(dtype)).result()
            yield ["info", "s/0-4_0-3_0-2", "s/0.shard"]


def dicom(folder):
    planes = DATA.astype("i2").repeat(2, 1).repeat(4, 2)
    for syntax in [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless]:
        for name, dataset in zip("ab", dicoms.slices(planes, bits=16, RescaleSlope=2, RescaleIntercept=1), strict=True):
            if syntax.is_compressed:
                dataset.compress(syntax)
            dataset.file_meta.TransferSyntaxUID = syntax
            dicoms.save(folder / f"{name}.dcm", dataset)
        yield ["a.dcm", "b.dcm"]
    film = dicoms.enhanced(planes, dicoms.positions(2), slopes=[1, 2])
    film.compress(uid.RLELossless)
    masks = np.stack([planes > 3, planes > 9], -1)
    triangle = np.array([[1, 1], [30, 4], [9, 33.5]])
    for dataset in [
        film,
        dicoms.image(np.resize(DATA, (2, 4, 3)).astype("u1"), "YBR_FULL"),
        dicoms.segmentation(dicoms.slices(planes), masks, ["a", "b"]),
        dicoms.structure_set({"a": [(0, triangle), (1, triangle)], "b": [(2, triangle)]}, np.diag([-1, -1, 2.5, 1]), 3),
    ]:
        dicoms.save(folder / "a.dcm", dataset)
        yield ["a.dcm"]


def geojson(folder):
    rings = [[[1, 1], [30, 4], [9, 33.5], [1, 1]], [[8, 8], [12, 8], [9, 14]]]
    polygon = {"type": "Polygon", "coordinates": rings, "plane": {"z": 1}}
    several = {"type": "GeometryCollection", "geometries": [{"coordinates": [rings], "type": "MultiPolygon"}]}
    qupath = {"objectType": "cell", "classification": {"names": ["a", "b"]}, "area": float("nan")}
    for content in [
        [{"type": "Feature", "geometry": polygon, "properties": qupath}, polygon],
        {"type": "FeatureCollection", "features": [{"geometry": several, "properties": {"class": 300}}]},
        {"crs": {"properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}, **polygon},
    ]:
        (folder / "a.geojson").write_text(json.dumps(content))
        yield ["a.geojson"]


def mirax(folder):
    (folder / "a.mrxs").write_text("[Virtual Microscope Specimen]\r\nImageFile(0,1)=a.jpg\r\nMapFile = map.jpg\r\n")
    (folder / "keys").write_text("[HIERARCHICAL]\nINDEXFILE=Index.dat\n[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0.dat\n")
    (folder / "index").write_text("01.02")
    yield ["a.mrxs", "keys", "index"]


def paths_files(folder):
    for lines in [
        ["{id}/ses-{session}/{id}_*.nii", "a/ses-1/a_T1.nii", "a/ses-2/a_T2.nii", "b/ses-1/.b_T1.nii"],
        ["*/{id}/masks/{class}.npy", "x/a/masks/liver.npy", "y/b/masks/tumour.npy"],
        ["study*/*:/CT", "study1/a", "study2/b"],
        ["all.h5:/{id}/image", "all.h5"],
    ]:
        (folder / "lines").write_text("\n".join(lines))
        yield ["lines"]


def main():
    for writer in [
        b2nd,
        dicom,
        geojson,
        metaimage,
        mgh,
        mirax,
        mrc,
        n5,
        nifti,
        npy,
        npz,
        nrrd_files,
        paths_files,
        picture,
        precomputed,
        segy,
        tiff,
        zarr_files,
        zipped_zarr,
    ]:
        corpus = Path(sys.argv[1]) / writer.__name__.removesuffix("_files")
        corpus.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            for number, names in enumerate(writer(Path(scratch))):
                paths = [Path(scratch) / name for name in names]
                contents = [path.read_bytes() if path.exists() else b"" for path in paths]
                (corpus / f"seed-{number}").write_bytes(SEPARATOR.join(contents))


if __name__ == "__main__":
    main()
