"""The `whole` sampler, and companions."""

import numpy as np
import pytest
from oracle import targets

SHAPES = [(3, 9), (8, 2), (5, 5), (5, 5), (1, 1), (5, 5), (7, 8), (2, 2), (5, 5), (4, 6)]
FIELDS = {"x": {"source": "x", "fill": -1, "inside": True}}


def step(recipe, sampler, number, *flags, fields=FIELDS, **keys):
    return recipe.dump({"kind": "whole"} | sampler, fields, "--start", number, "--batches", 1, *flags, **keys)


def check_rows(tensors, name, arrays, packed, fill=-1):
    rows = [arrays[s] for s in tensors["subject"]]
    shapes = np.array([row.shape[1:] for row in rows])
    np.testing.assert_array_equal(tensors[f"{name}_shape"], shapes)
    if packed:
        expected = np.concatenate([row.ravel() for row in rows])
        np.testing.assert_array_equal(tensors[f"{name}_offsets"], np.cumsum([0] + [row.size for row in rows]))
    else:
        margins = [[(0, 0)] + [(0, n) for n in shapes.max(0) - shape] for shape in shapes]
        expected = np.array([np.pad(row, m, constant_values=fill) for row, m in zip(rows, margins, strict=True)])
    np.testing.assert_array_equal(tensors[name], expected, strict=True)
    if f"{name}_inside" in tensors:
        np.testing.assert_array_equal(tensors[f"{name}_inside"], expected != fill, strict=True)


@pytest.mark.parametrize("normalize", [None, {"kind": "clip", "high": 9}], ids=["copied", "computed"])
@pytest.mark.parametrize("collate", ["pad", "packed"])
def test_each_subject_once_with_its_companion(recipe, rng, collate, normalize):
    arrays = recipe.source("x", [rng.random((2, *shape), "f4") for shape in SHAPES], axes="cyx")
    graphs = recipe.source("a", [rng.integers(1, 9, (s + 1, 2, s + 2)) for s in range(len(SHAPES))], companion=True)
    fields = {"x": FIELDS["x"] | {"normalize": normalize}, "a": {"source": "a"}}
    batches = [step(recipe, {"collate": collate}, number, fields=fields, batch=4) for number in range(3)]
    assert [s for batch in batches for s in batch["subject"]] == targets.rows(len(SHAPES), 0, 0)
    for batch in batches:
        check_rows(batch, "x", arrays, collate == "packed")
        check_rows(batch, "a", [graph[None] for graph in graphs], collate == "packed", 0)


@pytest.mark.parametrize("collate", ["pad", "packed"])
def test_max_voxels_caps_groups_that_do_not_depend_on_the_ranks(recipe, rng, collate):
    arrays = [array[None] for array in recipe.source("x", [rng.random(shape) for shape in SHAPES])]
    groups = targets.groups(SHAPES, 0, 1, 80, collate == "packed")
    assert sorted(s for group in groups for s in group) == list(range(len(SHAPES)))
    firsts = np.cumsum([0] + [len(group) for group in groups])
    for number in range(-(-len(groups) // 3) * 3):
        flags = ["--epoch", 1, "--rank", number % 3, "--world", 3]
        batch = step(recipe, {"collate": collate, "max_voxels": 80}, number // 3, *flags)
        valid = number < len(groups)
        assert batch["subject"].tolist() == groups[number % len(groups)]
        assert batch["index"].tolist() == (
            list(range(*firsts[number : number + 2])) if valid else [-1] * len(batch["index"])
        )
        assert batch["x"].size <= 80
        check_rows(batch, "x", arrays, collate == "packed")


def test_a_companion_beside_patches_is_padded_to_the_largest(recipe, rng):
    recipe.source("x", [rng.random((9, 9))] * 2)
    lists = recipe.source("a", [np.arange(1, 4), np.arange(1, 6)], companion=True)
    fields = {"x": {"source": "x", "size": [3, 3]}, "a": {"source": "a"}}
    tensors = recipe.dump({"kind": "uniform", "samples": 6}, fields, augment="nnunet", batch=1)
    check_rows(tensors, "a", [row[None] for row in lists], False, 0)


@pytest.mark.parametrize("normalize", [None, {"kind": "clip", "high": 99}], ids=["copied", "computed"])
@pytest.mark.parametrize("collate", ["pad", "packed"])
def test_an_example_may_be_empty_or_a_scalar(recipe, rng, collate, normalize):
    nodes = recipe.source("x", [rng.random((n, 3), "f4") for n in (0, 2, 0, 4)])
    edges = recipe.source("e", [rng.integers(1, 9, (2, n)) for n in (0, 0, 0, 5)], companion=True)
    scalars = recipe.source("s", [np.float64(n) for n in range(4)], companion=True)
    fields = {"x": FIELDS["x"] | {"normalize": normalize}, "e": {"source": "e"}, "s": {"source": "s"}}
    for number in range(2):
        batch = step(recipe, {"collate": collate, "shuffle": False}, number, fields=fields, batch=2)
        check_rows(batch, "x", [row[None] for row in nodes], collate == "packed")
        check_rows(batch, "e", [row[None] for row in edges], collate == "packed", 0)
        check_rows(batch, "s", [row[None, None] for row in scalars], collate == "packed", 0)


def test_ranks_take_whole_subjects(recipe, rng):
    recipe.source("x", [rng.random(shape) for shape in SHAPES])
    assert step(recipe, {"shard": "subject"}, 0, "--rank", 1, "--world", 4)["subject"].tolist() == [1, 5, 9]


def test_faults_are_named(recipe, rng):
    recipe.source("x", [rng.random(shape) for shape in SHAPES])
    assert "subject 06 alone has 56 voxels" in recipe.messages({"kind": "whole", "max_voxels": 55}, FIELDS)
    assert "remove size" in recipe.messages({"kind": "whole"}, {"x": {"source": "x", "size": [2, 2]}})
    assert "named 'x_shape'" in recipe.messages({"kind": "whole"}, FIELDS | {"x_shape": {"source": "x"}})
    assert "dump one at a time" in recipe.messages({"kind": "whole"}, FIELDS, status=2, batch=1)
    recipe.source("y", [np.zeros((3, 3))] * len(SHAPES))
    assert "companion: true" in recipe.messages({"kind": "whole"}, FIELDS)
