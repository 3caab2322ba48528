"""The grid sampler, regions and shards."""

import numpy as np
import pytest
from oracle import grid, order
from oracle.slicer import cut
from programs import dump, run, write_spec

SHAPES = [(13, 9, 10), (3, 12, 7), (21, 6, 6)]
SIZE = [4, 5, 3]
OVERLAP = [1, 2, 0]


def write(folder, sampler, **field):
    rng = np.random.default_rng(0)
    images = [rng.integers(1, 999, shape, "i2") for shape in SHAPES]
    masks = [rng.random(shape) < 0.01 for shape in SHAPES]
    for s in range(len(SHAPES)):
        np.save(folder / f"{s}_x.npy", images[s])
        np.save(folder / f"{s}_m.npy", masks[s])
    spec = {
        "sources": {"x": {"path": "{id}_x.npy"}, "m": {"path": "{id}_m.npy", "kind": "label"}},
        "sampler": sampler,
        "fields": {"x": {"source": "x", "size": SIZE, **field}},
        "batch": 7,
    }
    return write_spec(folder, spec), images, masks


def placed(tensors):
    starts = tensors["center"] - np.array(SIZE) // 2
    return [(s, tuple(start)) for s, start in zip(tensors["subject"].tolist(), starts.tolist(), strict=True)]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("region", [None, [[2, None], None, [1, 6]]])
def test_windows_are_the_documented_ones(tmp_path, masked, region):
    sampler = {"kind": "grid", "overlap": OVERLAP, "region": region, "mask": "m" if masked else None}
    spec, _, masks = write(tmp_path, sampler)
    expected = []
    for s, shape in enumerate(SHAPES):
        box = region and [(2, shape[0]), (0, shape[1]), (1, 6)]
        expected += [(s, start) for start in grid.windows(shape, SIZE, OVERLAP, box, masks[s] if masked else None)]
    assert placed(dump(spec)) == expected


@pytest.mark.parametrize("pad", ["constant", "edge", "reflect"])
def test_a_region_is_a_crop_with_absolute_coordinates(tmp_path, pad):
    low = np.array([1, 2, 3])
    sampler = {"kind": "dense", "stride": 2, "region": [[1, 9], [2, 5], [3, None]]}
    spec, images, _ = write(tmp_path, sampler, pad=pad)
    crops = [image[1:9, 2:5, 3:] for image in images]
    tensors = dump(spec)
    samples = list(zip(tensors["subject"].tolist(), map(tuple, (tensors["center"] - low).tolist()), strict=True))
    assert samples == order.dense([crop.shape for crop in crops], 0, 0, stride=2)
    for (s, center), patch in zip(samples, tensors["x"], strict=True):
        np.testing.assert_array_equal(patch, cut(crops[s][None], center, SIZE, pad))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("shard", ["subject", "block", "none"])
def test_a_rank_gets_the_windows_that_touch_its_share(tmp_path, shard, masked):
    spec, _, _ = write(tmp_path, {"kind": "grid", "overlap": OVERLAP, "shard": shard, "mask": "m" if masked else None})
    everything = dump(spec)
    slabs = [(s, z) for s, shape in enumerate(SHAPES) for z in range(0, shape[0], SIZE[0])]
    for rank in range(2):
        own = {
            "subject": [(s, z) for s, z in slabs if s % 2 == rank],
            "block": slabs[len(slabs) * rank // 2 : len(slabs) * (rank + 1) // 2],
            "none": slabs,
        }[shard]
        expected = [
            index
            for index, (subject, start) in enumerate(placed(everything))
            if any(s == subject and abs(z - start[0]) < SIZE[0] for s, z in own)
        ]
        tensors = dump(spec, "--rank", rank, "--world", 2)
        assert tensors["index"].tolist() == expected
        np.testing.assert_array_equal(tensors["x"], everything["x"][expected])


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        ({"kind": "grid", "overlap": 3}, "sampler.overlap: is 3 on axis 2"),
        ({"kind": "grid", "region": [[0, 4]]}, "sampler.region: has 1 axes"),
        ({"kind": "grid", "region": [[4, 4], None, None]}, "axis 0 has no voxels"),
        ({"kind": "grid", "region": [[5, None], None, None]}, "1_x.npy: shape 3x12x7 has no voxel in sampler.region"),
        ({"kind": "uniform", "samples": 4, "shard": "block"}, "block does not go with sampler kind uniform"),
    ],
)
def test_faults_are_named(tmp_path, sampler, message):
    spec, _, _ = write(tmp_path, sampler)
    assert message in run("dump", spec, "--out", tmp_path / "out", status=1).stderr
