"""Specs and loops that the Stitcher's tests share."""

import numpy as np
import patchfeed

SHAPE = (37, 21, 70)
WINDOW = [16, 24, 20]


def values_of(dtype, shape=SHAPE):
    return (np.random.default_rng(0).random(shape) * 100).astype(dtype)


def grid_spec(path, size=WINDOW, overlap=(5, 0, 8), sampler=None, **rest):
    return {
        "sources": {"a": {"path": str(path)}},
        "sampler": {"kind": "grid", "overlap": list(overlap), **(sampler or {})},
        "fields": {"x": {"source": "a", "size": size}},
        "batch": 3,
        **rest,
    }


def saved(folder, values, name="v.npy"):
    np.save(folder / name, values)
    return folder / name


def stitch(spec, out, predict=lambda x: x, rank=0, world=1, **options):
    with (
        patchfeed.Loader(spec, rank=rank, world=world) as loader,
        patchfeed.Stitcher(loader, out, **options) as stitcher,
    ):
        for batch in loader:
            stitcher.add(batch, predict(batch["x"]))
        return stitcher.finish()
