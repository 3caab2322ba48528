"""Saved state resumes an augmented stream, and notices every key that changes its samples."""

import sys

import numpy as np
import pytest
from programs import BUILD, Daemon

sys.path.insert(0, str(BUILD / "python"))

import patchfeed  # noqa: E402

SAMPLER = {"kind": "label", "source": "y", "samples": 20, "foreground": 0.5}
FIELD = {"source": "x", "size": [6, 6], "normalize": "zscore"}


@pytest.fixture
def open_loader(recipe, rng):
    recipe.source("x", [rng.random((20, 20), "f4")], spacing=[1, 1])
    recipe.source("y", [rng.integers(0, 3, (20, 20))], kind="label")
    with Daemon(recipe.folder) as daemon:

        def open_with(sampler=(), field=(), **keys):
            spec = recipe.spec(SAMPLER | dict(sampler), {"x": FIELD | dict(field)}, **{"augment": "nnunet"} | keys)
            return patchfeed.Loader(spec, address=daemon.address, rank=0, world=1)

        yield open_with


@pytest.mark.parametrize(
    "sampler",
    [
        {},
        {"foreground": None, "foreground_rows": {"last": 1, "of": 4}, "classes": {"1+2": 1}, "background": 0},
        {"by": "instance", "overhang": 2, "clamp": "low"},
        {"min_share": 0.7},
    ],
    ids=str,
)
def test_state_resumes_under_another_batch_size(open_loader, sampler):
    with open_loader(sampler, batch=5) as loader:
        seen = [(np.array(batch["x"]), loader.state_dict()) for batch in loader]
    with open_loader(sampler, batch=3) as loader:
        loader.load_state_dict(seen[0][1])
        rest = np.concatenate([np.array(batch["x"]) for batch in loader])
    np.testing.assert_array_equal(rest, np.concatenate([x for x, _ in seen[1:]]))


def test_state_is_refused_after_a_change(open_loader):
    with open_loader() as loader:
        state = loader.state_dict()
    for change, part in [
        ({"sampler": {"foreground": 0.6}}, "sampler"),
        ({"sampler": {"foreground": None, "foreground_rows": {"last": 1, "of": 2}}}, "sampler"),
        ({"sampler": {"classes": {"1+2": 1}}}, "sampler"),
        ({"sampler": {"background": 0}}, "sampler"),
        ({"sampler": {"overhang": 0}}, "sampler"),
        ({"sampler": {"clamp": "low"}}, "sampler"),
        ({"sampler": {"by": "instance"}}, "sampler"),
        ({"sampler": {"min_share": 0.5}}, "sampler"),
        ({"sampler": {"region": [[1, None], None]}}, "subjects"),
        ({"field": {"scale": 2}}, "fields"),
        ({"field": {"normalize": "percentiles"}}, "transforms"),
        ({"field": {"intensity": False}}, "transforms"),
        ({"field": {"interpolation": "cubic"}}, "transforms"),
        ({"field": {"crop": [6, 6]}}, "transforms"),
        ({"field": {"fill_first": True}}, "transforms"),
        ({"field": {"mask": "y"}}, "transforms"),
        ({"field": {"geometry": True}}, "fields"),
        ({"field": {"view": 1}}, "fields"),
        ({"field": {"normalize": {"kind": "zscore", "nonzero": True}}}, "transforms"),
        ({"augment": [{"flip": {}}]}, "transforms"),
        ({"spacing": [2, 1]}, "transforms"),
    ]:
        with open_loader(**change) as loader, pytest.raises(Exception, match=f"saved with other .*{part}"):
            loader.load_state_dict(state)


def test_state_knows_the_targets_and_the_tables_rows_but_not_their_room(open_loader, recipe):
    table = recipe.folder / "points.csv"
    table.write_text("id,x,y\n00,3,4")
    field = {"source": "y", "normalize": None, "regions": [1, 2], "landmarks": "points.csv"}
    with open_loader(field=field) as loader:
        state = loader.state_dict()
    with open_loader(field=field | {"landmarks": {"path": "points.csv", "max": 9}}) as loader:
        loader.load_state_dict(state)
    for change in [{"regions": [2, 1]}, {"ignore": 3}, {"downsample": 2}, {}]:
        if not change:
            table.write_text("id,x,y\n00,3,14")
        with open_loader(field=field | change) as loader, pytest.raises(Exception, match="saved with other fields"):
            loader.load_state_dict(state)
