import json
import os
import shutil
import warnings
import zipfile

import numcodecs
import numpy as np
import pytest
import zarr
from formats.conformance import DTYPES, assert_reads, assert_refused, conforms, describe, flip_byte, read_boxes, sample
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec
from zarr.codecs import numcodecs as wrapped

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

CHUNKS = (8, 16, 10)
V2 = {
    "raw": {"compressors": None},
    "fortran": {"order": "F"},
    "nested keys": {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "zlib": {"compressors": numcodecs.Zlib()},
    "gzip": {"compressors": numcodecs.GZip()},
    "zstd": {"compressors": numcodecs.Zstd(checksum=True)},
    "lz4": {"compressors": numcodecs.LZ4()},
    "bz2": {"compressors": numcodecs.BZ2()},
    "lzma": {"compressors": numcodecs.LZMA(preset=1)},
    **{f"blosc {name}": {"compressors": numcodecs.Blosc(name)} for name in ["blosclz", "lz4", "zlib", "zstd"]},
    "delta and shuffle": {"filters": [numcodecs.Delta(">i4"), numcodecs.Shuffle(4)]},
    "checksums": {"filters": [numcodecs.CRC32(), numcodecs.Adler32(), numcodecs.Fletcher32(), numcodecs.CRC32C()]},
}
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    V3 = {
        "raw": {"compressors": None},
        "big-endian": {"serializer": BytesCodec(endian="big")},
        "v2 keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
        "dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
        "gzip and crc32c": {"compressors": [GzipCodec(), Crc32cCodec()]},
        "blosc": {"compressors": BloscCodec(shuffle="bitshuffle")},
        "two transposes": {"filters": [TransposeCodec(order=(1, 2, 0)), TransposeCodec(order=(1, 0, 2))]},
        "numcodecs": {"filters": [wrapped.Delta(dtype="<i4")], "compressors": [wrapped.Shuffle(), wrapped.LZ4()]},
        "shards": {"shards": (16, 32, 20)},
        "raw shards": {"shards": (8, 32, 20), "compressors": None},
        "index first": {"shards": {"shape": (16, 32, 20), "index_location": "start"}},
        "transposed in shards": {"shards": (16, 32, 20), "filters": [TransposeCodec(order=(2, 0, 1))]},
        "nested shards": {
            "compressors": None,
            "serializer": ShardingCodec(
                chunk_shape=(4, 8, 10),
                index_codecs=[BytesCodec(endian="big")],
                codecs=[ShardingCodec(chunk_shape=(2, 8, 5), codecs=[BytesCodec(), ZstdCodec()])],
            ),
        },
    }


def write(path, data, **options):
    zarr.create_array(path, data=data, **{"chunks": CHUNKS, "overwrite": True, **options})
    return path


def edit_metadata(path, **changes):
    document = path / "zarr.json"
    document.write_text(json.dumps({**json.loads(document.read_text()), **changes}))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_with_unwritten_chunks(tmp_path, version, dtype):
    kind = np.dtype(dtype).kind
    fill = {"b": True, "f": -0.1}.get(kind) or np.iinfo(dtype).max - 1
    array = zarr.create_array(
        tmp_path, shape=(13, 37, 29), dtype=dtype, chunks=CHUNKS, fill_value=fill, zarr_format=version
    )
    array[9:, :20] = sample((4, 20, 29), dtype)
    conforms(tmp_path, array[...], format=f"Zarr v{version}", chunks=list(CHUNKS))


@pytest.mark.parametrize("name", V2)
def test_every_v2_layout_and_codec(tmp_path, name):
    data = sample(dtype=">i4")
    conforms(write(tmp_path, data, zarr_format=2, **V2[name]), data)


@pytest.mark.parametrize("name", V3)
def test_every_v3_layout_and_codec(tmp_path, name):
    data = sample(dtype="i4")
    data[:8, :32] = 5  # whole chunks of the fill value, which are not stored
    conforms(write(tmp_path, data, fill_value=5, **V3[name]), data)


def test_a_transpose_around_sharding(tmp_path):
    data = sample((8, 12, 8))
    sharding = ShardingCodec(chunk_shape=(2, 4, 2))
    options = {"filters": [TransposeCodec(order=(2, 0, 1))], "serializer": sharding, "compressors": None}
    conforms(write(tmp_path, data, chunks=(8, 12, 4), **options), data)


@pytest.mark.parametrize(("text", "value"), [("NaN", np.nan), ("-Infinity", -np.inf), ("0x3fc00000", 1.5)])
def test_special_fill_values_and_bare_nan_in_attributes(tmp_path, text, value):
    zarr.create_array(tmp_path, shape=(3, 4), dtype="f4")
    edit_metadata(tmp_path, fill_value=text, attributes={"mean": float("nan"), "note": 'a "NaN" \\'})
    conforms(tmp_path, np.full((3, 4), value, "f4"))


@pytest.mark.parametrize("version", [2, 3])
def test_ome_axes_scales_and_levels(tmp_path, version):
    data = sample((2, 8, 12, 16))
    image = {
        "axes": [{"name": "c", "type": "channel"}, *({"name": name, "type": "space"} for name in "zyx")],
        "coordinateTransformations": [{"type": "scale", "scale": [1, 10, 1, 1]}],
        "datasets": [
            {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [1, 0.3, n, n]}]} for n in (1, 2)
        ],
    }
    attributes = {"multiscales": [image]}
    path = tmp_path / "é m.ome.zarr"
    group = zarr.create_group(path, zarr_format=version, attributes={"ome": attributes} if version == 3 else attributes)
    group.create_array("s1", data=data)
    group.create_array("s2", data=data[..., ::2, ::2])
    group.create_group("labels").create_array("cells", data=data[0])
    assert [array["path"] for array in describe(path)] == [f"{path}:/{n}" for n in ("labels/cells", "s1", "s2")]
    assert_reads(path, data)
    conforms(f"{path}:/s1", data, spacing=[0, 3, 1, 1], channel_axis=0)
    conforms(path / "s2", data[..., ::2, ::2], spacing=[0, 3, 2, 2], channel_axis=0)
    assert_reads(path / "s1", data, root=path / "s1")
    assert_refused(f"{path}:/s3", "has no array /s3", "/s2")


@pytest.mark.parametrize("name", ["raw", "blosc", "gzip and crc32c", "v2 keys", "shards", "index first"])
def test_a_short_or_empty_chunk_is_named(tmp_path, name):
    write(tmp_path, sample(), **V3[name])
    key = "0.1.0" if name == "v2 keys" else "c/0/1/0"
    content = (tmp_path / key).read_bytes()
    for length in [len(content) - 9, 0]:
        (tmp_path / key).write_bytes(content[:length])
        assert_refused(tmp_path, str(tmp_path), key, shape=(13, 37, 29))


def test_a_wrong_checksum_is_named(tmp_path):
    write(tmp_path, sample(), compressors=[Crc32cCodec()])
    flip_byte(tmp_path / "c/1/0/2", 40)
    assert_refused(tmp_path, "chunk c/1/0/2", "crc32c checksum", shape=(13, 37, 29))


def test_what_hides_a_chunk_is_no_fill_value(tmp_path):
    path = write(tmp_path / "root/a", sample())
    shutil.move(path / "c/1", tmp_path / "moved")
    (path / "c/1").symlink_to(tmp_path / "moved")
    assert_refused(path, "outside the daemon's roots", shape=(13, 37, 29), root=tmp_path / "root")
    shutil.rmtree(tmp_path / "moved")
    assert_refused(path, "c/1", "dangling link", shape=(13, 37, 29))


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"codecs": [{"name": "bytes"}, {"name": "jpegxl"}]}, "codec 'jpegxl' is not supported; convert"),
        ({"data_type": "complex64"}, "'complex64' is not supported"),
        ({"chunk_grid": {"name": "rectilinear"}}, "'rectilinear' is not supported"),
        ({"novelty": {"name": "x"}}, "'novelty' is not supported"),
        ({"shape": [1] * 9}, "more than 8 axes"),
        ({"shape": [2**40] * 3}, "impossible shape"),
        ({"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4096] * 3}}}, "limit of 1.0 GiB"),
        ({"fill_value": 70000}, "fill_value"),
        ({"attributes": json.loads("[" * 99 + "]" * 99)}, "nests more than 64"),
    ],
)
def test_unsupported_and_lying_metadata_is_refused_at_open(tmp_path, changes, phrase):
    zarr.create_array(tmp_path, shape=(4, 4, 4), dtype="i2")
    edit_metadata(tmp_path, **changes)
    assert_refused(tmp_path, str(tmp_path), phrase)


def test_a_sparse_tebibyte_is_read_in_little_memory(tmp_path):
    shape = (8192, 8192, 8192)
    array = zarr.create_array(tmp_path, shape=shape, dtype="u2", chunks=(64,) * 3, shards=(1024,) * 3, fill_value=1)
    array[8000:8010, 1020:1030, 5:15] = sample((10, 10, 10), "u2")
    boxes = [np.s_[7990:8020, 1000:1040, 0:20], np.s_[0:9, 0:9, 8183:8192]]
    run = read_boxes([tmp_path], [(0, box) for box in boxes], memory="64MiB")
    assert run.stdout == b"".join(array[box].tobytes() for box in boxes)
    assert int(run.stderr) < 64 << 20


def edit(path, **changes):
    document = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in document.items() if value != "gone"}))


@pytest.mark.parametrize(("dtype", "text"), [("u2", "7"), ("f4", "-1.5"), ("f4", "nan"), ("u8", str(2**64 - 1))])
def test_a_fill_value_in_quotes(tmp_path, dtype, text):
    zarr.create_array(tmp_path, shape=(4, 5), dtype=dtype, zarr_format=2)
    edit(tmp_path / ".zarray", fill_value=text)
    assert_reads(tmp_path, np.full((4, 5), np.dtype(dtype).type(text)))


@pytest.mark.parametrize("separator", "./")
@pytest.mark.parametrize("sparse", [False, True])
def test_chunks_are_found_with_no_dimension_separator(tmp_path, separator, sparse):
    data = sample()
    data[: 8 * sparse] = 0
    keys = {"name": "v2", "separator": separator}
    zarr.create_array(tmp_path / "a", data=data, chunks=CHUNKS, zarr_format=2, chunk_key_encoding=keys)
    edit(tmp_path / "a/.zarray", dimension_separator="gone")
    assert_reads(tmp_path / "a", data)
    assert_reads(shutil.make_archive(tmp_path / "b", "zip", tmp_path / "a"), data)


@pytest.mark.parametrize("shards", [None, (16, 16, 20)])
def test_absent_chunks_are_counted(tmp_path, shards):
    data = sample()
    data[:8, :16, :20] = data[8:, 32:, 20:] = 0
    zarr.create_array(tmp_path, data=data, chunks=CHUNKS, shards=shards)
    assert describe(tmp_path)[0]["absent_chunks"] == 3


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    "options", [{"zarr_format": 2}, {"compressors": None}, {"shards": (16, 16, 20)}], ids=["v2", "raw", "sharded"]
)
def test_a_zip_store_with_rewritten_and_absent_chunks(tmp_path, options):
    data = sample()
    data[8:] = 0
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        array = zarr.create_array(store, name="in/a", shape=data.shape, dtype="i2", chunks=CHUNKS, **options)
        array[:8] = 1
        array[:8] = data[:8]
    conforms(tmp_path / "a.zip", data, path=f"{tmp_path}/a.zip:/in/a", absent_chunks=9)
    assert_refused(f"{tmp_path}/a.zip:/b", "has no array /b", "/in/a")
    os.truncate(tmp_path / "a.zip", 5000)
    assert_refused(tmp_path / "a.zip", "truncated")


@pytest.mark.parametrize("compressors", [None, "auto"])
def test_a_folder_that_was_zipped(tmp_path, compressors):
    data = sample()
    group = zarr.create_group(tmp_path / "a.zarr", attributes={"multiscales": [{"datasets": [{"path": "s0"}]}]})
    group.create_array("s0", data=data, chunks=CHUNKS, compressors=compressors)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number, path in enumerate(sorted((tmp_path / "a.zarr").rglob("*"))):
            archive.write(path, path.relative_to(tmp_path), zipfile.ZIP_DEFLATED if number % 3 else zipfile.ZIP_STORED)
    conforms(tmp_path / "a.zip", data, access="decoded")


def test_deflated_shards_are_refused(tmp_path):
    zarr.create_array(tmp_path / "a", data=sample(), chunks=CHUNKS, shards=(16, 16, 20))
    assert_refused(shutil.make_archive(tmp_path / "b", "zip", tmp_path / "a"), "b.zip", "zip -0")
