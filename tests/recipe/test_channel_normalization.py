"""A `normalize` for each channel, and `nonzero`."""

import numpy as np
import pytest
from programs import run

UNIFORM = {"kind": "uniform", "samples": 8}
SIZE = {"size": [5, 6, 7]}
RECIPES = [
    {"kind": "ct", "mask": "y"},
    "zscore",
    {"kind": "window", "low": 10, "high": 90},
    {"kind": "percentiles", "over": "patch"},
    {"kind": "zscore", "over": "patch", "mask": "y"},
    {"kind": "zscore", "nonzero": True},
    "none",
]


@pytest.fixture
def images(recipe, rng):
    recipe.source("y", [rng.integers(0, 2, (8, 9, 10), "u1") for _ in range(2)], kind="label")
    shape = (len(RECIPES), 8, 9, 10)
    return recipe.source("x", [rng.integers(-20, 100, shape, "i2") * (rng.random(shape) < 0.7) for _ in range(2)])


def test_each_channel_has_what_its_recipe_alone_gives(recipe, images):
    alone = {f"c{i}": {"source": "x", "normalize": one} | SIZE for i, one in enumerate(RECIPES)}
    alone["c6"] = {"source": "x", "dtype": "float32"} | SIZE
    listed = {"x": {"source": "x", "normalize": RECIPES} | SIZE}
    tensors = recipe.dump(UNIFORM, alone | listed)
    for channel in range(len(RECIPES)):
        np.testing.assert_array_equal(tensors["x"][:, channel], tensors[f"c{channel}"][:, channel])

    # The file keeps each channel's recipe, also when it is written again from a spec that reads it.
    saved = recipe.folder / "stats.json"
    for fields in [listed, {"x": {"source": "x", "normalize": {"from": "stats.json"}} | SIZE}]:
        run("stats", recipe.spec(UNIFORM, fields), "--out", saved)
        again = recipe.dump(UNIFORM, {"x": {"source": "x", "normalize": {"from": "stats.json"}} | SIZE})
        np.testing.assert_array_equal(again["x"], tensors["x"])


@pytest.mark.parametrize("over", ["patch", "subject"])
def test_nonzero_leaves_zeros_out_and_alone(recipe, images, over):
    images[0][1] = 0
    recipe.source("x", images)
    fields = {"raw": {"source": "x"} | SIZE}
    fields["x"] = fields["raw"] | {"normalize": {"kind": "zscore", "over": over, "nonzero": True}}
    tensors = recipe.dump(UNIFORM, fields)
    for row, channel in np.ndindex(*tensors["x"].shape[:2]):
        raw = tensors["raw"][row, channel]
        measured = raw if over == "patch" else images[tensors["subject"][row]][channel]
        values = measured[measured != 0] if measured.any() else np.array([-1, 1])
        expected = np.where(raw == 0, 0, (raw - values.mean()) / values.std())
        np.testing.assert_allclose(tensors["x"][row, channel], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("normalize", "message"),
    [
        (["zscore", "none"], "lists 2 for 7 channels"),
        ("none", "none is for an entry in a list"),
        ([["zscore"]], "has a list within its list"),
        ([{"kind": "clip", "low": [1, 2]}], "normalize[0]: is for one channel"),
        ({"kind": "percentiles", "nonzero": True}, "nonzero: is for zscore"),
    ],
    ids=str,
)
def test_faults_are_named(recipe, images, normalize, message):
    assert message in recipe.messages(UNIFORM, {"x": {"source": "x", "normalize": normalize} | SIZE})


@pytest.mark.parametrize("normalize", ["&a [*a]", "&a {channels: [*a]}"])
def test_a_list_that_holds_itself_is_refused(tmp_path, normalize):
    (tmp_path / "job.yaml").write_text(f"fields: {{x: {{normalize: {normalize}}}}}")
    assert "a list within its list" in run("plan", tmp_path / "job.yaml", status=1).stderr
