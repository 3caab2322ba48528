"""Blosc2 arrays, against python-blosc2."""

import struct

import blosc2
import numpy as np
import pytest
from formats.conformance import DTYPES, assert_reads, assert_refused, conforms, read_boxes, sample

SHAPE = (2, 21, 37, 29)
LAYOUT = {"chunks": (1, 12, 16, 29), "blocks": (1, 4, 8, 16)}


def save(path, data, codec="ZSTD", filters=("SHUFFLE",), layout=LAYOUT, **cparams):
    cparams |= {"codec": blosc2.Codec[codec], "filters": [blosc2.Filter[name] for name in filters]}
    blosc2.asarray(data, urlpath=str(path), mode="w", cparams=cparams, **layout)
    return path


def held(path):
    return blosc2.open(str(path), mode="r")[...]


@pytest.mark.parametrize(
    ("codec", "filters", "dtype"),
    [("ZSTD", ["SHUFFLE"], "f4"), ("LZ4HC", ["NOFILTER"], "f4"), ("LZ4HC", ["SHUFFLE"], "i2")],
)
def test_as_nnunet_writes_it(tmp_path, codec, filters, dtype):
    data = sample(SHAPE, dtype)
    path = save(tmp_path / "a.b2nd", data, codec, filters, nthreads=4)
    conforms(path, data, format="Blosc2", access="decoded", chunks=[1, 4, 8, 16], codec=codec.lower())


@pytest.mark.parametrize("dtype", [*DTYPES, ">i4"])
def test_dtypes(tmp_path, dtype):
    path = save(tmp_path / "a.b2nd", sample(SHAPE, dtype))
    assert_reads(path, held(path))


@pytest.mark.parametrize(
    "options",
    [
        {"codec": "BLOSCLZ"},
        {"codec": "LZ4", "filters": ["BITSHUFFLE"]},
        {"codec": "ZLIB", "splitmode": blosc2.SplitMode.ALWAYS_SPLIT},
        {"filters": ["DELTA", "SHUFFLE"], "nthreads": 1},
        {"filters": ["TRUNC_PREC", "SHUFFLE"], "filters_meta": [8, 0]},
        {"clevel": 0},
        {"use_dict": True, "layout": {"chunks": SHAPE, "blocks": (1, 4, 8, 16)}},
    ],
    ids=str,
)
def test_codecs_and_filters(tmp_path, options):
    path = save(tmp_path / "a.b2nd", sample(SHAPE, "f4").round(), **options)
    assert_reads(path, held(path))
    assert_reads(path, held(path), store="remote")


@pytest.mark.parametrize("seed", range(12))
def test_any_chunks_and_blocks(tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 30, random.integers(1, 5))
    chunks = random.integers(1, shape + 4)
    layout = {"chunks": tuple(chunks.tolist()), "blocks": tuple(random.integers(1, chunks + 1).tolist())}
    data = sample(tuple(shape), "i2") // 1000
    assert_reads(save(tmp_path / "a.b2nd", data, layout=layout), data, store=["local", "remote"][seed % 2])


def test_the_library_s_own_layout(tmp_path):
    data = sample((70, 130, 90), "u2") // 999
    assert_reads(save(tmp_path / "a.b2nd", data, layout={}), data)


@pytest.mark.parametrize("make", [blosc2.zeros, blosc2.nans, lambda shape, **rest: blosc2.full(shape, 2.5, **rest)])
def test_chunks_of_one_value_beside_rewritten_ones(tmp_path, make):
    path = tmp_path / "a.b2nd"
    array = make(SHAPE, dtype="f4", urlpath=str(path), meta={"note": "x" * 3000}, **LAYOUT)
    assert_reads(path, held(path))
    for value in (0, sample((9, 20, 29), "f4"), 1):
        array[1, 3:12, 10:30] = value
    array.vlmeta["more"] = [1, 2, 3]
    assert_reads(path, held(path))


def test_a_block_is_decoded_without_the_rest_of_its_chunk(tmp_path):
    data = sample((8, 32, 32), "u1") // 64
    path = save(tmp_path / "a.b2nd", data, layout={"chunks": data.shape, "blocks": (1, 32, 32)}, nthreads=1)
    content = bytearray(path.read_bytes())
    chunk = struct.unpack_from(">i", content, 11)[0]
    last = chunk + struct.unpack_from("<i", content, chunk + 32 + 4 * 7)[0]
    content[last + 4 : last + 12] = bytes(8)
    path.write_bytes(content)
    assert_reads(path, data, [np.s_[0:7, 0:32, 0:32]])
    result = read_boxes([path], [(0, np.s_[7:8, 0:32, 0:32])])
    assert b"the chunk at [7, 0, 0]: its Blosc2 data is damaged" in result.stderr


def test_refusals(tmp_path):
    path = tmp_path / "a.b2nd"
    data = sample(SHAPE, "f4")
    content = save(path, data).read_bytes()
    for length in (12, 60, len(content) // 2):
        path.write_bytes(content[:length])
        assert_refused(path, "a.b2nd", "cut off")
    assert_refused(save(path, data, filters=["SHUFFLE", "BYTEDELTA"], filters_meta=[0, 4]), "plugin")
    assert_refused(save(path, data[0], "ZFP_ACC", ["NOFILTER"], {"blocks": (4, 8, 16)}), "plugin")
    assert_refused(save(path, data.astype("c8")), "dtype '<c8'")
    blosc2.uninit(SHAPE, "f4", urlpath=str(path), mode="w")
    assert_refused(path, "never written", shape=SHAPE)
    blosc2.SChunk(data=data.tobytes(), urlpath=str(path), mode="w", contiguous=True)
    assert_refused(path, "no array in it")
    blosc2.zeros((300, 300), "u1", chunks=(300, 300), blocks=(1, 1), urlpath=str(path), mode="w")
    assert_refused(path, "over 65536 blocks in a chunk")
    blosc2.zeros((2100, 2100), "u1", chunks=(1, 1), blocks=(1, 1), urlpath=str(path), mode="w")
    assert_refused(path, "over 4194304 chunks")
