import ctypes
import fcntl
import os
import shutil

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
from formats.conformance import DTYPES, assert_reads, assert_refused, conforms, describe, flip_byte, sample
from programs import dump, run, write_spec

# netCDF4 brings filters for its own copy of HDF5, which h5py takes if that was imported first.
hdf5plugin.register(force=True)

CHUNKS = (4, 16, 10)
FILTERS = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "shuffle+gzip": {"compression": "gzip", "shuffle": True},
    "shuffle+lzf": {"compression": "lzf", "shuffle": True},
    "shuffle": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    "shuffle+gzip+fletcher32": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "zstd": dict(hdf5plugin.Zstd()),
    "blosc": dict(hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE)),
    "bzip2": dict(hdf5plugin.BZip2()),
    "szip": {"compression": "szip"},
    "scaleoffset+lzf": {"scaleoffset": 0, "compression": "lzf"},
}


def write(path, data, file_options=None, **options):
    with h5py.File(path, "w", **(file_options or {})) as file:
        file.create_dataset("a", data=data, **options)
    return path


def create_low_level(file, name, stored_type, shape, configure):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    configure(creation)
    return h5py.Dataset(h5py.h5d.create(file.id, name, stored_type, h5py.h5s.create_simple(shape), creation))


@pytest.mark.parametrize("dtype", [*DTYPES, ">i2", ">f2", ">f8"])
def test_every_dtype_contiguous_and_chunked(tmp_path, dtype):
    data = sample(dtype=dtype)
    conforms(write(tmp_path / "a.h5", data), data, access="mapped", chunks=None)
    conforms(write(tmp_path / "b.h5", data, chunks=CHUNKS, **FILTERS["shuffle+gzip"]), data, chunks=list(CHUNKS))


@pytest.mark.parametrize("name", FILTERS)
def test_every_filter_behind_a_user_block(tmp_path, name):
    data = sample(dtype="i4") // 1000
    path = write(tmp_path / "a.mat", data, {"userblock_size": 2048}, chunks=CHUNKS, **FILTERS[name])
    conforms(path, data, codec=None if name == "none" else name)


@pytest.mark.parametrize("maxshape", [None, (None, 37, 29), (13, None, 29), (None, None, 29)])
@pytest.mark.parametrize("filters", ["none", "gzip"])
def test_every_chunk_index_with_unwritten_chunks(tmp_path, maxshape, filters):
    for libver in ["earliest", ("v110", "v110")]:
        with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
            options = {"chunks": CHUNKS, "maxshape": maxshape, "fillvalue": -7, **FILTERS[filters]}
            dataset = file.create_dataset("a", (13, 37, 29), ">i2", **options)
            dataset[5:9, 10:, 3:12] = sample((4, 27, 9))
            expected = dataset[...]
        conforms(tmp_path / "a.h5", expected)


@pytest.mark.parametrize("chunks", [None, CHUNKS])
def test_unwritten_data_behind_a_user_block_is_the_fill_value(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("a", (13, 37, 29), "f4", chunks=chunks, fillvalue=2.5)
    conforms(tmp_path / "a.h5", np.full((13, 37, 29), 2.5, "f4"))


@pytest.mark.parametrize("filters", ["gzip", "szip"])
def test_fill_time_never_gives_zeros(tmp_path, filters):
    expected = np.zeros((13, 37, 29), "i2")
    expected[:4] = sample((4, 37, 29))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": CHUNKS, "fill_time": "never", **FILTERS[filters]}
        file.create_dataset("a", expected.shape, "i2", **options)[:4] = expected[:4]
    conforms(tmp_path / "a.h5", expected)


def test_a_chunk_that_skips_a_filter(tmp_path):
    data = sample()
    with h5py.File(write(tmp_path / "a.h5", data, chunks=CHUNKS, **FILTERS["shuffle+gzip"]), "a") as file:
        shuffled = data[:4, :16, :10].copy().view("u1").reshape(-1, 2).T.tobytes()
        file["a"].id.write_direct_chunk((0, 0, 0), shuffled, filter_mask=2)
    conforms(tmp_path / "a.h5", data)


def test_compact_enum_and_odd_precision(tmp_path):
    data = sample((5, 6, 7)) // 32
    twelve_bits = h5py.h5t.STD_I16BE.copy()
    twelve_bits.set_precision(12)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        compact = create_low_level(file, b"compact", h5py.h5t.STD_I16LE, data.shape, lambda p: p.set_layout(0))
        compact[...] = data
        create_low_level(file, b"twelve", twelve_bits, data.shape, lambda _: None)[...] = data
        file.create_dataset("enum", data=data % 2, dtype=h5py.enum_dtype({"air": 0, "bone": 1}, "i2"))
    conforms(f"{tmp_path}/a.h5:/compact", data)
    conforms(f"{tmp_path}/a.h5:/twelve", data)
    conforms(f"{tmp_path}/a.h5:/enum", data % 2)


def test_other_filters_come_from_plugins(tmp_path, monkeypatch):
    monkeypatch.setenv("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    data = sample()
    path = write(tmp_path / "a.h5", data, chunks=CHUNKS, **hdf5plugin.LZ4())
    conforms(path, data)
    without_plugins = {**os.environ, "HDF5_PLUGIN_PATH": str(tmp_path)}
    assert_refused(path, "a.h5", "filter 32004", "HDF5_PLUGIN_PATH", env=without_plugins)


def test_a_file_that_is_locked_or_read_only_opens(tmp_path):
    data = sample()
    path = write(tmp_path / "a.h5", data, chunks=CHUNKS)
    path.chmod(0o444)
    with path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        conforms(path, data)


@pytest.mark.parametrize("filters", ["gzip", "fletcher32"])
def test_a_damaged_chunk_is_named(tmp_path, filters):
    data = sample()
    with h5py.File(write(tmp_path / "a.h5", data, chunks=CHUNKS, **FILTERS[filters])) as file:
        chunk = file["a"].id.get_chunk_info_by_coord((4, 16, 0))
    flip_byte(tmp_path / "a.h5", chunk.byte_offset + chunk.size // 2)
    assert_refused(tmp_path / "a.h5", "a.h5:/a", "chunk at [4, 16, 0]", "checksum", shape=data.shape)


def test_a_damaged_chunk_index_is_no_fill_value(tmp_path):
    path = write(tmp_path / "a.h5", sample(), chunks=CHUNKS, compression="gzip")
    flip_byte(path, path.read_bytes().index(b"TREE\x01"))
    assert_refused(path, "a.h5:/a", "chunk at [0, 0, 0]", shape=(13, 37, 29))


def test_what_cannot_be_read_is_named(tmp_path):
    path = write(tmp_path / "a.h5", sample())
    with h5py.File(path, "a") as file:
        file["text"] = [b"x"]
        file["nine"] = np.zeros((1,) * 9)
        file["dangling"] = h5py.ExternalLink("gone.h5", "/a")
        file.create_dataset("huge", (2048, 1024, 1024), "u1", chunks=(2048, 1024, 1024))
    assert_refused(f"{path}:/b", "has no array /b", "/a")
    assert_refused(f"{path}:/text", "strings")
    assert_refused(f"{path}:/nine", "more than 8 axes")
    assert_refused(f"{path}:/dangling", "link")
    assert_refused(f"{path}:/huge", "limit of 1.0 GiB")
    os.truncate(path, 5000)
    assert_refused(f"{path}:/a", "a.h5", "truncated")


def write_referrer(path, kind, target):
    """A file whose /a gets the sample's elements from `target`, an HDF5 file."""
    with h5py.File(path, "w") as file:
        if kind == "link":
            file["a"] = h5py.ExternalLink(str(target), "/a")
        elif kind == "storage":
            with h5py.File(path.parent / target) as source:
                offset, size = source["a"].id.get_offset(), source["a"].nbytes
            parts = [(str(target), offset, 1000), (str(target), offset + 1000, size - 1000)]
            file.create_dataset("a", (13, 37, 29), "i2", external=parts)
        else:
            layout = h5py.VirtualLayout((13, 37, 29), "i2")
            layout[...] = h5py.VirtualSource(str(target), "a", (13, 37, 29))
            file.create_virtual_dataset("a", layout)
    return f"{path}:/a"


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_other_files_are_followed_only_within_the_roots(tmp_path, kind):
    root = tmp_path / "root"
    root.mkdir()
    data = sample()
    outside = write(tmp_path / "outside.h5", data)
    (root / "symlink.h5").symlink_to(outside)
    for target in [outside, "../outside.h5", "symlink.h5"]:
        array = write_referrer(root / "a.h5", kind, target)
        assert_reads(array, data, root=tmp_path)
        assert_refused(array, "outside the daemon's roots", root=root)
    shutil.copy(outside, root / "inside.h5")
    array = write_referrer(root / "a.h5", kind, "inside.h5")
    cache = {"root": root, "cache": tmp_path / "cache", "cache_size": "1GiB"}
    assert_reads(array, data, **cache)
    write(root / "inside.h5", data + 1)
    assert_reads(array, data + 1, **cache)
    (root / "inside.h5").unlink()
    assert_refused(array, "a.h5" if kind == "link" else "inside.h5", shape=data.shape, **cache)


def test_a_virtual_dataset_of_many_compressed_sources_with_a_gap(tmp_path):
    data = sample()
    layout = h5py.VirtualLayout(data.shape, "i2")
    for z in range(12):
        write(tmp_path / f"{z}.h5", data[z], **FILTERS[["zstd", "blosc", "shuffle+lzf"][z % 3]])
        layout[z] = h5py.VirtualSource(f"{z}.h5", "a", data.shape[1:])
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("a", layout, fillvalue=9)
    data[12] = 9
    conforms(tmp_path / "all.h5", data)


def test_subjects_behind_links_are_found_and_never_skipped(tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file["0/a"] = sample()
        file["0/loop"] = file["/"]
        file["1"] = file["0"]
        file["2"] = h5py.SoftLink("/0")
        file["3"] = h5py.ExternalLink(write(tmp_path / "3.h5", sample()).name, "/")
    fields = {"x": {"source": "a", "size": [1, 1, 1]}}
    sampler = {"kind": "uniform", "samples": 8}
    spec = write_spec(tmp_path, {"sources": {"a": {"path": "all.h5:/{id}/a"}}, "sampler": sampler, "fields": fields})
    assert set(dump(spec)["subject"]) == {0, 1, 2, 3}
    (tmp_path / "3.h5").unlink()
    assert "/3/a" in run("dump", spec, "--out", tmp_path / "out", status=1).stderr
    assert len(describe(tmp_path / "all.h5")) == 3


def test_a_virtual_dataset_over_a_numbered_series(tmp_path):
    data = sample()
    for z, plane in enumerate(data):
        write(tmp_path / f"{z}.h5", plane)
    space = h5py.h5s.create_simple((0, 37, 29), (h5py.h5s.UNLIMITED, 37, 29))
    space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), block=(1, 37, 29))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(space, b"%b.h5", b"a", h5py.h5s.create_simple((37, 29)))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"a", h5py.h5t.STD_I16LE, space, creation)
    conforms(tmp_path / "all.h5", data)


def test_edge_chunks_that_are_not_filtered(tmp_path):
    def configure(creation):
        creation.set_chunk(CHUNKS)
        creation.set_deflate(4)
        # h5py has no call for this; its module leads to the library that it was built with.
        assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(creation.id), 2) == 0

    data = sample()
    with h5py.File(tmp_path / "a.h5", "w", libver=("v110", "v110")) as file:
        dataset = create_low_level(file, b"a", h5py.h5t.STD_I16LE, data.shape, configure)
        dataset[...] = data
        assert dataset.id.get_chunk_info_by_coord((12, 0, 0)).size == 2 * np.prod(CHUNKS)
    conforms(tmp_path / "a.h5", data)


def test_netcdf4(tmp_path):
    data = sample(dtype="f4")
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for axis, length in zip("tyx", (None, 37, 29), strict=True):
            file.createDimension(axis, length)
        file.createVariable("x", "f8", ("x",))[:] = np.arange(29)
        file.createVariable("rain", "f4", tuple("tyx"), zlib=True, fletcher32=True, chunksizes=CHUNKS)[:] = data
    conforms(tmp_path / "a.nc", data, path=f"{tmp_path}/a.nc:/rain")


def test_spacing_and_channels_from_fiji_and_imaris(tmp_path):
    data = sample((4, 2, 6, 8))
    with h5py.File(write(tmp_path / "a.h5", data), "a") as file:
        file["a"].attrs["element_size_um"] = [2, 0.5, 0.25]
        file["a"].dims[1].label = "c"
    conforms(tmp_path / "a.h5", data, spacing=[2, 0, 0.5, 0.25], channel_axis=1)

    with h5py.File(tmp_path / "a.ims", "w") as file:
        channel = file.create_group("DataSet/ResolutionLevel 0/TimePoint 0/Channel 0")
        channel["Data"] = data[:, 0]
        image = file.create_group("DataSetInfo/Image")
        for axis, (letter, length) in enumerate(zip("XYZ", (8, 6, 4), strict=True)):
            channel.attrs[f"ImageSize{letter}"] = np.frombuffer(b"%d" % length, "S1")
            image.attrs[f"ExtMin{axis}"] = np.frombuffer(b"-2.0", "S1")
            image.attrs[f"ExtMax{axis}"] = np.frombuffer(b"10.0", "S1")
    assert describe(tmp_path / "a.ims")[0]["spacing"] == [3, 2, 1.5]
