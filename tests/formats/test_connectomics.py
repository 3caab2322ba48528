"""N5 and Neuroglancer's precomputed volumes, with TensorStore as the oracle."""

import gzip
import json
import os

import numpy as np
import patchfeed
import pytest
import tensorstore
import zarr
from buckets import Server, folder_on_the_web
from formats.conformance import assert_reads, assert_refused, conforms, describe, sample
from programs import dump, write_spec

CHUNK = [10, 16, 8]  # x first, as both formats list axes


def n5(path, data, compression, **attributes):
    metadata = {"dimensions": data.shape[::-1], "blockSize": CHUNK, "dataType": data.dtype.name}
    metadata |= {"compression": compression, **attributes}
    spec = {"driver": "n5", "kvstore": f"file://{path}/", "metadata": metadata}
    tensorstore.open(spec, create=True).result().write(data.T).result()
    return path


@pytest.mark.parametrize(
    ("dtype", "compression"),
    [
        ("u1", {"type": "raw"}),
        ("f8", {"type": "raw"}),
        ("i2", {"type": "gzip"}),
        ("u2", {"type": "gzip", "useZlib": True}),
        ("f4", {"type": "bzip2"}),
        ("i4", {"type": "xz"}),
        ("u8", {"type": "zstd"}),
        ("u4", {"type": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}),
    ],
    ids=range(8),
)
def test_n5_dtypes_and_compressions(tmp_path, dtype, compression):
    data = sample(dtype=dtype)
    data[:8, :16, :10] = 0
    conforms(n5(tmp_path, data, compression), data, format="N5", absent_chunks=1)


def test_an_n5_block_may_be_cut_short_at_the_edge_only(tmp_path):
    data = sample()
    n5(tmp_path, data, {"type": "raw"})
    block = np.array([0, 3], ">u2").tobytes() + np.array([9, 5, 5], ">u4").tobytes()
    block += data[8:, 32:, 20:].astype(">i2").tobytes()
    (tmp_path / "2/2/1").write_bytes(block)
    assert_reads(tmp_path, data)
    (tmp_path / "0/0/0").write_bytes(block)
    assert_refused(tmp_path, "block 0/0/0", "another shape", shape=data.shape)


def cosem(step):
    scale, translate = [8, 4 * step, 4 * step], [0, 2 * step - 2, 2 * step - 2]
    return {"transform": {"axes": list("zyx"), "scale": scale, "translate": translate, "units": ["nm"] * 3}}


def viewer(step):
    return {"pixelResolution": {"dimensions": [4, 4, 8], "unit": "nm"}, "downsamplingFactors": [step, step, 1]}


@pytest.mark.parametrize("attributes", [cosem, viewer, lambda step: {"downsamplingFactors": [step, step, 1]}])
def test_n5_pyramids(tmp_path, attributes):
    data = sample()
    for number in range(2):
        n5(tmp_path / f"em/s{number}", data[:, :: 1 + number, :: 1 + number], {"type": "raw"}, **attributes(1 + number))
    (tmp_path / "attributes.json").write_text('{"n5": "2.0.0"}')
    (tmp_path / "em/attributes.json").write_text(json.dumps({"pixelResolution": viewer(1)["pixelResolution"]}))
    for name in (f"{tmp_path}:/em", tmp_path / "em"):
        array = patchfeed.open(name)
        assert (array.spacing, array.unit) == ((8, 4, 4), "nm")
        np.testing.assert_array_equal(array.levels[0], data[:, ::2, ::2])
        np.testing.assert_allclose(array.levels[0].affine @ [1, 0, 0, 1], [2, 2, 8, 1])
    (level,) = describe(f"{tmp_path}:/em")[0]["levels"]
    assert (level["scale"], level["offset"]) == ([1, 2, 2], [0, 0.5, 0.5])
    assert_refused(tmp_path, "/em/s0, /em/s1")


def test_what_n5_cannot_read_is_named(tmp_path):
    path = n5(tmp_path, sample(), {"type": "raw"}) / "attributes.json"
    good = json.loads(path.read_text())
    for change, phrase in [
        ({"compression": {"type": "lz4"}}, "'lz4'"),
        ({"isLabelMultiset": True}, "multisets"),
        ({"blockSize": [1, 1]}, "do not fit"),
        ({"dimensions": [2**40] * 3}, "impossible shape"),
    ]:
        path.write_text(json.dumps(good | change))
        assert_refused(tmp_path, phrase)


def precomputed(path, data, kind="image", **scale):
    """Takes c, z, y and x. Returns what TensorStore reads back, with no channel axis if there is one channel."""
    layout = {"size": data.shape[:0:-1], "chunk_size": CHUNK, "resolution": [4, 4, 40], "voxel_offset": [-6, 0, 100]}
    spec = {
        "driver": "neuroglancer_precomputed",
        "kvstore": f"file://{path}/",
        "multiscale_metadata": {"type": kind, "data_type": data.dtype.name, "num_channels": len(data)},
        "scale_metadata": {"encoding": "raw"} | layout | scale,
    }
    store = tensorstore.open(spec, create=True).result()
    store.write(data.T).result()
    stored = store.read().result().T
    return stored[0] if len(data) == 1 else stored


def sharding(hashed, encoding):
    return {
        "@type": "neuroglancer_uint64_sharded_v1",
        "hash": "murmurhash3_x86_128" if hashed else "identity",
        "preshift_bits": 1,
        "minishard_bits": 1,
        "shard_bits": 5 if hashed else 1,
        "minishard_index_encoding": encoding,
        "data_encoding": encoding,
    }


SEGMENTATION = {"encoding": "compressed_segmentation", "compressed_segmentation_block_size": [8, 4, 16]}


@pytest.mark.parametrize(
    "shards", [None, sharding(False, "raw"), sharding(True, "gzip")], ids=["files", "raw", "hashed"]
)
@pytest.mark.parametrize(
    ("dtype", "channels", "encoding"),
    [
        ("u2", 1, {}),
        ("f4", 2, {}),
        ("u1", 1, {"encoding": "jpeg"}),
        ("u1", 3, {"encoding": "jpeg"}),
        ("u8", 1, SEGMENTATION),
        ("u4", 2, SEGMENTATION),
    ],
    ids=range(6),
)
def test_precomputed_encodings_and_shardings(tmp_path, shards, dtype, channels, encoding):
    data = sample((channels, 13, 37, 29), dtype)
    # These give blocks of one label, and of a few.
    data[:, :8, :16, :10] = 0
    data[:, 8:, :20] %= 3
    stored = precomputed(tmp_path, data, sharding=shards, **encoding)
    conforms(tmp_path, stored, format="precomputed", absent_chunks=1, channel_axis=0 if channels > 1 else None)


def test_precomputed_scales_are_one_image(tmp_path):
    data = sample((1, 12, 36, 28), "u4")
    precomputed(tmp_path, data, "segmentation")
    coarse = precomputed(
        tmp_path, data[..., ::2, ::2], "segmentation", resolution=[8, 8, 40], voxel_offset=[-3, 0, 100]
    )
    array = patchfeed.open(tmp_path)
    np.testing.assert_array_equal(array.levels[0], coarse)
    for one in (array, *array.levels):
        np.testing.assert_allclose(one.affine @ [-0.5, -0.5, -0.5, 1], [-24, 0, 4000, 1])
    info = describe(f"{tmp_path}:/4_4_40")[0]
    assert (info["unit"], info["label"], info["levels"][0]["offset"]) == ("nm", True, [0, 0.5, 0.5])
    assert_refused(f"{tmp_path}:/0", "has no scale /0", "/4_4_40, /8_8_40")


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("encoding", [{}, SEGMENTATION], ids=["raw", "segmentation"])
def test_precomputed_files_that_are_gzipped(tmp_path, ending, encoding):
    stored = precomputed(tmp_path, sample((1, 13, 37, 29), "u4"), **encoding)
    for path in list((tmp_path / "4_4_40").iterdir()):
        content = gzip.compress(path.read_bytes())
        path.unlink()
        path.with_name(path.name + ending).write_bytes(content)
    (tmp_path / "info").write_bytes(gzip.compress((tmp_path / "info").read_bytes()))
    assert_reads(tmp_path, stored)


@pytest.mark.parametrize("scale", [{}, SEGMENTATION, {"sharding": sharding(False, "gzip")}], ids=range(3))
def test_a_truncated_precomputed_file_is_named(tmp_path, scale):
    stored = precomputed(tmp_path, sample((1, 13, 37, 29), "u4"), **scale)
    path = min((tmp_path / "4_4_40").iterdir())
    os.truncate(path, path.stat().st_size // 2)
    assert_refused(tmp_path, path.name, "restore the file", shape=stored.shape)


def test_a_web_server_that_lists_nothing(tmp_path):
    data = sample((1, 13, 37, 29), "u8")
    data[:, :8, :16, :10] = 0
    n5(tmp_path / "a.n5/em/s0", data[0], {"type": "gzip"})
    (tmp_path / "a.n5/attributes.json").write_text('{"n5": "2.0.0"}')
    precomputed(tmp_path / "files", data, **SEGMENTATION)
    precomputed(tmp_path / "shards", data, sharding=sharding(True, "gzip"), **SEGMENTATION)
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        zarr.create_array(store, data=data[0], chunks=CHUNK[::-1])
    with Server(folder_on_the_web(tmp_path, index=False)) as server:
        for name in ("a.n5:/em", "a.n5/em/s0", "files", "shards", "a.zip"):
            np.testing.assert_array_equal(patchfeed.open(f"{server.url}/{name}"), data[0])
            field = {"source": "a", "size": data.shape[1:]}
            sources = {"a": {"path": f"{server.url}/{name}", "kind": "label"}}
            spec = write_spec(tmp_path, {"sources": sources, "sampler": {"kind": "grid"}, "fields": {"a": field}})
            np.testing.assert_array_equal(dump(spec)["a"][0], data)
