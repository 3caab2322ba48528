"""The order is what docs/order.md says, and never changes."""

import numpy as np
import pytest
from oracle import order
from programs import dump, write_spec

SHAPES = [(5, 7, 6), (2, 9, 4), (6, 6, 11), (4, 5, 5)]
SIZE = [3, 4, 1]
# The last subject's mask is empty.
MASKS = [
    (np.arange(np.prod(shape)).reshape(shape) * 7 % 5 < 2 * (s < 3)).astype("u1") for s, shape in enumerate(SHAPES)
]


def stream(folder, sampler, seed, epoch):
    for s, mask in enumerate(MASKS):
        np.save(folder / f"{s}.npy", mask)
    spec = {
        "sources": {"m": {"path": "{id}.npy"}},
        "sampler": sampler,
        "fields": {"x": {"source": "m", "size": SIZE}},
        "batch": 50,
        "seed": seed,
    }
    tensors = dump(write_spec(folder, spec), "--epoch", epoch)
    assert tensors["index"].tolist() == list(range(len(tensors["index"])))
    return [(s, tuple(c)) for s, c in zip(tensors["subject"].tolist(), tensors["center"].tolist(), strict=True)]


SAMPLERS = [
    {"kind": "dense"},
    {"kind": "dense", "shuffle": False, "stride": 2},
    {"kind": "dense", "mask": "m"},
    {"kind": "dense", "mask": "m", "stride": [1, 3, 2]},
    {"kind": "dense", "mask": "m", "locality": {"window": 2}},
    {"kind": "dense", "stride": [1, 1, 2], "locality": {"window": 3, "block": [2, 4, 3]}},
    {"kind": "uniform", "samples": 203},
    {"kind": "uniform", "samples": 203, "mask": "m"},
    {"kind": "uniform", "samples": 203, "mask": "m", "locality": {"window": 2}},
    {"kind": "uniform", "samples": 3, "locality": {"window": 5}},
    {"kind": "uniform", "samples": 203, "locality": {"window": 3, "block": [2, 2, 4]}},
]


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (2**64 - 3, 5)])
def test_order_is_the_documented_one(tmp_path, sampler, seed, epoch):
    keys = {key: value for key, value in sampler.items() if key not in ("kind", "mask")}
    keys["masks"] = MASKS if "mask" in sampler else None
    if sampler["kind"] == "dense":
        expected = order.dense(SHAPES, seed, epoch, **keys)
        assert len(set(expected)) == len(expected)
    else:
        expected = order.uniform(SHAPES, seed, epoch, SIZE, **keys)
    assert stream(tmp_path, sampler, seed, epoch) == expected


# Released. A change here gives users other samples for the same spec and seed.
GOLDEN = {
    0: [(1, (0, 1, 3)), (0, (3, 3, 5)), (0, (1, 2, 4)), (2, (0, 0, 7))],
    3: [(2, (3, 0, 2)), (0, (0, 6, 4)), (0, (3, 0, 4)), (0, (3, 0, 2))],
    4: [(2, (4, 2, 2)), (2, (1, 2, 2)), (2, (3, 0, 2)), (2, (4, 1, 10))],
    5: [(2, (1, 0, 6)), (2, (4, 2, 4)), (0, (1, 5, 4)), (2, (1, 1, 6))],
    6: [(1, (1, 2, 1)), (0, (2, 5, 0)), (3, (2, 3, 2)), (2, (4, 2, 5))],
    7: [(1, (1, 4, 1)), (0, (2, 3, 1)), (2, (2, 3, 8)), (0, (3, 3, 4))],
    10: [(2, (1, 2, 5)), (1, (1, 3, 0)), (0, (3, 3, 4)), (2, (2, 2, 6))],
}


@pytest.mark.parametrize("number", GOLDEN)
def test_order_is_frozen(tmp_path, number):
    assert stream(tmp_path, SAMPLERS[number], 7, 1)[:4] == GOLDEN[number]


def test_locality_keeps_few_subjects_in_play(tmp_path):
    subjects = [s for s, _ in stream(tmp_path, {"kind": "uniform", "samples": 400, "locality": {"window": 2}}, 1, 0)]
    assert [len(set(subjects[i : i + 20])) for i in range(0, 400, 20)] == [2] * 20
    assert np.bincount(subjects).tolist() == [100] * 4
