"""`within` and `outside` confine a sampler's windows, while larger fields still see real data."""

import itertools

import numpy as np
import pytest

SHAPE = (16, 20)
IMAGE = np.arange(1, 321).reshape(SHAPE)
FIELDS = {"x": {"source": "x", "size": [4, 3]}, "context": {"source": "x", "size": [8, 7]}}
SAMPLERS = {
    "uniform": {"kind": "uniform", "samples": 3000},
    "label": {"kind": "label", "source": "y", "foreground": 0.5, "samples": 6000},
    "weighted": {"kind": "weighted", "source": "y", "samples": 6000},
}


def windows(rows, columns):
    """The centres of all windows of 4 by 3 within these ranges."""
    return set(itertools.product(range(rows[0] + 2, rows[1] - 1), range(columns[0] + 1, columns[1] - 1)))


def centers(tensors):
    return set(map(tuple, tensors["center"].tolist()))


@pytest.mark.parametrize("kind", [*SAMPLERS, "grid"])
def test_windows_keep_within_a_source(recipe, kind):
    recipe.source("x", [IMAGE], spacing=[1, 1])
    recipe.source("y", [np.ones((8, 6), "u1")], kind="label", spacing=[1, 1], offset=[3, 10])
    sampler = SAMPLERS.get(kind, {"kind": kind}) | {"within": "y", "size": [4, 3]}
    tensors = recipe.dump(sampler, FIELDS | {"y": {"source": "y", "size": [4, 3]}}, batch=1000)
    assert centers(tensors) == ({(5, 11), (5, 14), (9, 11), (9, 14)} if kind == "grid" else windows((3, 11), (10, 16)))
    assert tensors["y"].all() and tensors["context"].all()


@pytest.mark.parametrize("mask", [None, 1, 4], ids=["no mask", "mask", "coarse mask"])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_windows_keep_out_of_a_box(recipe, kind, mask):
    recipe.source("x", [IMAGE], spacing=[1, 1])
    recipe.source("y", [np.ones(SHAPE, "u1")], kind="label")
    sampler = SAMPLERS[kind] | {"outside": [[3, 9], [12, 17]], "size": [4, 3]}
    if mask:
        recipe.source(
            "z",
            [np.ones((16 // mask, 20 // mask), "u1")],
            kind="label",
            spacing=[mask] * 2,
            offset=[(mask - 1) / 2] * 2,
        )
        sampler["mask"] = "z"
    tensors = recipe.dump(sampler, FIELDS, batch=1000)
    assert centers(tensors) == windows((0, 16), (0, 20)) - windows((0, 12), (10, 19))
    held_out = IMAGE[3:9, 12:17]
    assert not np.isin(tensors["x"], held_out).any() and np.isin(tensors["context"], held_out).any()


@pytest.mark.parametrize("mask", [None, "y"])
def test_dense_has_each_centre_outside_once(recipe, rng, mask):
    recipe.source("x", [IMAGE], spacing=[1, 1])
    [coarse] = recipe.source("y", [rng.random((4, 4)) < 0.6], kind="label", spacing=[4, 5], offset=[1.5, 2])
    kept = np.kron(coarse, np.ones((4, 5))) if mask else np.ones(SHAPE)
    kept[5:, 3:9] = kept[1::2] = 0
    tensors = recipe.dump({"kind": "dense", "stride": [2, 1], "mask": mask, "outside": [[5, None], [3, 9]]}, FIELDS)
    assert sorted(tensors["center"].tolist()) == np.argwhere(kept).tolist()


def test_a_grid_keeps_the_windows_that_touch_a_coarse_mask(recipe):
    recipe.source("x", [IMAGE], spacing=[1, 1])
    recipe.source("y", [np.eye(4, dtype=bool)[[0, 0, 3, 3]]], kind="label", spacing=[4, 5], offset=[1.5, 2])
    tensors = recipe.dump({"kind": "grid", "mask": "y"}, {"x": {"source": "x", "size": [8, 4]}})
    assert tensors["center"].tolist() == [[4, 2], [4, 6], [12, 14], [12, 18]]


def test_a_box_that_leaves_no_room_is_refused(recipe):
    recipe.source("x", [IMAGE])
    assert "sampler.outside: leaves no room" in recipe.messages(
        SAMPLERS["uniform"] | {"outside": [[2, 14], None]}, FIELDS
    )
    assert "sampler.outside: is for kind" in recipe.messages({"kind": "grid", "outside": [[2, 14], None]}, FIELDS)


def test_a_part_outside_the_held_out_region_does_not_leak(recipe):
    recipe.source("x", [IMAGE])
    parts = {"val": {"sampler": {"kind": "grid", "size": [4, 3], "region": [[12, None], None]}}}
    tensors = recipe.dump(SAMPLERS["uniform"] | {"outside": [[12, None], None]}, FIELDS, "--part", "val", parts=parts)
    assert set(tensors["center"][:, 0]) == {14}
