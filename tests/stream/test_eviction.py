"""Chunks that outgrow the budget are kept by when they are needed next."""

import collections
import itertools

import h5py
import numpy as np
import patchfeed
import pytest
import zarr
from production.wire import status
from programs import MIB, Daemon

CHUNK, SIZE, SHAPE = 32, 40, (256, 256, 256)


def decodes_by_recency(centers, room):
    cached, decodes = collections.OrderedDict(), 0
    for start in centers - SIZE // 2:
        for cell in itertools.product(*(range(at // CHUNK, (at + SIZE - 1) // CHUNK + 1) for at in start)):
            decodes += cached.pop(cell, None) is None
            cached[cell] = True
            if len(cached) > room:
                cached.popitem(last=False)
    return decodes


@pytest.mark.parametrize(("name", "batch", "augment"), [("a.h5", 4, []), ("a.zarr", 7, [{"flip": {"p": 0}}])])
def test_fewer_chunks_are_decoded_than_by_recency_and_no_value_changes(tmp_path, name, batch, augment):
    values = np.random.default_rng(0).integers(0, 16, SHAPE, "i4")
    if name.endswith(".h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("a", data=values, chunks=(CHUNK,) * 3, compression=1, shuffle=True)
    else:
        zarr.create_array(tmp_path / name, data=values, chunks=(CHUNK,) * 3)
    spec = {
        "sources": {"a": {"path": tmp_path / name}},
        "sampler": {"kind": "uniform", "samples": 50},
        "fields": {"x": {"source": "a", "size": [SIZE] * 3}},
        "augment": augment,
        "batch": batch,
    }
    centers = []
    with Daemon(tmp_path, "--memory", "64MiB", "--cache-size", 0, "--threads", 2) as daemon:
        with patchfeed.Loader(spec, address=daemon.address, prefetch=2) as loader:
            # Short epochs with a short last batch, which the view has to cross; and a jump that it cannot foresee.
            for epoch in [*range(12), *range(40, 52)]:
                loader.set_epoch(epoch)
                for step in loader:
                    centers += step["center"].tolist()
                    for (z, y, x), patch in zip(step["center"] - SIZE // 2, step["x"], strict=True):
                        assert np.array_equal(patch[0], values[z : z + SIZE, y : y + SIZE, x : x + SIZE])
            report = status(daemon.address)
        assert daemon.peak_rss() < 64 * MIB
    room = report.memory.cache // (4 * CHUNK**3)
    assert 50 < room < 256, "the cache should hold a part of the 512 chunks"
    assert report.totals.chunks_decoded < 0.85 * decodes_by_recency(np.array(centers), room)
