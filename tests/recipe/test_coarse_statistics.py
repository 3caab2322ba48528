"""`normalize.from` measures another source in place of the field's own."""

import numpy as np
import patchfeed
import pytest
from programs import run

UNIFORM = {"kind": "uniform", "samples": 2}
COARSE = {"kind": "zscore", "from": "y"}


def field(normalize):
    return {"x": {"source": "x", "size": [8, 12], "normalize": normalize}}


@pytest.fixture
def arrays(recipe, rng):
    images = recipe.source("x", rng.normal(5, 3, (2, 2, 8, 12)) * [[[[1]]], [[[4]]]], spacing=[1, 1])
    means = images.reshape(2, 2, 2, 4, 3, 4).mean((3, 5))
    return images, recipe.source("y", means, spacing=[4, 4], offset=[1.5, 1.5])


def in_order(tensors):
    return tensors["x"][np.argsort(tensors["subject"])]


@pytest.mark.parametrize(("over", "axes"), [("subject", (2, 3)), ("dataset", (0, 2, 3))])
def test_the_numbers_are_the_other_sources_also_through_a_file(recipe, arrays, over, axes):
    images, coarse = arrays
    expected = (images - coarse.mean(axes, keepdims=True)) / coarse.std(axes, keepdims=True)
    fields = field(COARSE | {"over": over})
    np.testing.assert_allclose(in_order(recipe.dump(UNIFORM, fields)), expected, atol=1e-4)
    run("stats", recipe.spec(UNIFORM, fields), "--out", recipe.folder / "stats.json")
    saved = field({"from": "stats.json"})
    np.testing.assert_allclose(in_order(recipe.dump(UNIFORM, saved)), expected, atol=1e-4)
    del recipe.sources["y"]
    if over == "dataset":
        np.testing.assert_allclose(in_order(recipe.dump(UNIFORM, saved)), expected, atol=1e-4)
    else:
        assert "measures 'y', which is no source" in recipe.messages(UNIFORM, saved)


def test_each_channel_has_its_own_choice_also_in_a_part(recipe, arrays):
    images, coarse = arrays
    parts = {"train": {"fields": field([COARSE, "zscore"])}}
    found = in_order(recipe.dump(UNIFORM, field("zscore"), parts=parts))
    for channel, measured in enumerate([coarse[:, 0], images[:, 1]]):
        mean, deviation = measured.mean((1, 2), keepdims=True), measured.std((1, 2), keepdims=True)
        np.testing.assert_allclose(found[:, channel], (images[:, channel] - mean) / deviation, atol=1e-4)


def test_a_file_may_be_named_as_the_fields_source(recipe, arrays):
    recipe.sources["image"] = recipe.sources.pop("x")
    fields = {"x": {"source": "image", "size": [8, 12], "normalize": "zscore"}}
    expected = recipe.dump(UNIFORM, fields)["x"]
    run("stats", recipe.spec(UNIFORM, fields), "--out", recipe.folder / "image")
    fields["x"]["normalize"] = {"from": "image"}
    np.testing.assert_array_equal(recipe.dump(UNIFORM, fields)["x"], expected)


def test_what_cannot_stand_in_is_refused(recipe, arrays):
    assert "normalize.from: a patch" in recipe.messages(UNIFORM, field(COARSE | {"over": "patch"}))
    recipe.sources["y"]["channels"] = [0]
    for over in ["subject", "dataset"]:
        assert "sources.y: has 1 channels" in recipe.messages(UNIFORM, field(COARSE | {"over": over}))
    recipe.sources["y"] |= {"channels": [0, 1], "optional": True}
    assert "every subject has" in recipe.messages(UNIFORM, field(COARSE))


def test_state_knows_what_was_measured(recipe, arrays):
    with patchfeed.Loader(recipe.spec(UNIFORM, field("zscore"))) as loader:
        state = loader.state_dict()
    with patchfeed.Loader(recipe.spec(UNIFORM, field(COARSE))) as loader:
        loader.load_state_dict(loader.state_dict())
        with pytest.raises(patchfeed.StateError, match="other transforms"):
            loader.load_state_dict(state)
