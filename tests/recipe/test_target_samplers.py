"""The samplers `label` and `weighted`."""

import numpy as np
import pytest
from oracle import targets
from scipy import stats

# The first has several blocks of the index, the second is thinner than the window, the last has no foreground.
SHAPES = [(21, 23, 29), (3, 12, 7), (9, 9, 9)]
SIZE = [4, 5, 3]
FIELDS = {"y": {"source": "y", "size": SIZE}}
VOXEL = {"y": {"source": "y", "size": [1, 1, 1], "squeeze": True}}


def labels(rng):
    return [rng.choice(4, shape, p=[0.9, 0.07, 0.03, 0]).astype("u1") * (s < 2) for s, shape in enumerate(SHAPES)]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "keys",
    [{"foreground": 0.6}, {"classes": {0: 1, 2: 3, 3: 5}}, {"classes": {1: 1, 2: 1}, "foreground": 0.33}],
    ids=str,
)
def test_label_order_is_the_documented_one(recipe, rng, keys, masked):
    volumes = recipe.source("y", labels(rng), kind="label")
    masks = recipe.source("m", [rng.random(shape) < 0.4 for shape in SHAPES], kind="label")
    sampler = {"kind": "label", "source": "y", "samples": 150, "mask": "m" if masked else None, **keys}
    expected = targets.targeted(volumes, 5, 2, SIZE, 150, masks=masks if masked else None, **keys)
    assert recipe.samples(recipe.dump(sampler, FIELDS, "--epoch", 2, seed=5)) == expected


@pytest.mark.parametrize("masked", [False, True])
def test_weighted_order_is_the_documented_one(recipe, rng, masked):
    maps = recipe.source("y", [rng.random(volume.shape, "f4") * volume for volume in labels(rng)])
    masks = recipe.source("m", [rng.random(shape) < 0.4 for shape in SHAPES], kind="label")
    sampler = {"kind": "weighted", "source": "y", "samples": 150, "mask": "m" if masked else None}
    expected = targets.targeted(maps, 0, 0, SIZE, 150, weighted=True, masks=masks if masked else None)
    assert recipe.samples(recipe.dump(sampler, FIELDS)) == expected


def test_indexes_see_the_region_and_the_remapped_labels(recipe, rng):
    volumes = recipe.source("y", labels(rng), kind="label", remap={1: 2, 2: 0})
    sampler = {"kind": "label", "source": "y", "samples": 90, "region": [[1, 20], [2, None], None]}
    crops = [np.choose(volume, [0, 2, 0])[1:20, 2:] for volume in volumes]
    for keys in [{"foreground": 1}, {"classes": {0: 1, 2: 1}}]:
        tensors = recipe.dump(sampler | keys, FIELDS)
        tensors["center"] -= [1, 2, 0]
        assert recipe.samples(tensors) == targets.targeted(crops, 0, 0, SIZE, 90, **keys)


def test_class_shares_follow_the_weights(recipe, rng):
    [volume] = recipe.source("y", labels(rng)[:1], kind="label")
    sampler = {"kind": "label", "source": "y", "samples": 30000, "foreground": 0.4, "classes": {1: 1, 2: 3, 3: 9}}
    drawn = np.bincount(recipe.dump(sampler, VOXEL, batch=1000)["y"])
    shares = 0.6 * np.bincount(volume.ravel()) / volume.size + 0.4 * np.array([0, 0.25, 0.75])
    assert stats.chisquare(drawn, 30000 * shares).pvalue > 0.01


def test_every_voxel_is_drawn_in_proportion_to_its_weight(recipe, rng):
    [weights] = recipe.source("y", [rng.integers(1, 9, SHAPES[0], "u1") * (rng.random(SHAPES[0]) < 0.02)])
    centers = recipe.dump({"kind": "weighted", "source": "y", "samples": 30000}, VOXEL, batch=1000)["center"]
    drawn = np.zeros(SHAPES[0])
    np.add.at(drawn, tuple(centers.T), 1)
    assert not drawn[weights == 0].any()
    assert stats.chisquare(drawn[weights > 0], 30000 * weights[weights > 0].astype("f8") / weights.sum()).pvalue > 0.01


def test_a_lesion_in_a_corner_is_reached(recipe):
    volume = np.zeros(SHAPES[0], "u1")
    volume[-1, 0, -1] = 1
    recipe.source("y", [volume], kind="label")
    patches = recipe.dump({"kind": "label", "source": "y", "samples": 8, "foreground": 1}, FIELDS)["y"]
    np.testing.assert_array_equal(patches, np.broadcast_to(volume[-4:, :5, -3:], patches.shape))


def test_millions_of_uint64_instances(recipe):
    volume = (np.arange(2**21, dtype="u8") + np.uint64(2**64 - 2**21)).reshape(128, 128, 128)
    volume[::2] = 0
    recipe.source("y", [volume], kind="label")
    sampler = {"kind": "label", "source": "y", "samples": 200}
    tensors = recipe.dump(sampler | {"foreground": 1}, VOXEL, "--memory", "64MiB")
    assert tensors["y"].all()
    np.testing.assert_array_equal(tensors["y"], volume[tuple(tensors["center"].T)])
    assert set(recipe.dump(sampler | {"classes": {2**64 - 2: 1}}, VOXEL)["y"].tolist()) == {2**64 - 2}


def test_gaps_are_reported(recipe, rng):
    recipe.source("y", labels(rng), kind="label")
    messages = recipe.messages(
        {"kind": "label", "source": "y", "samples": 3, "classes": {1: 1, 7: 1}}, FIELDS, status=0
    )
    assert "no foreground in these subjects, which are drawn uniformly: 02" in messages
    assert "no subject has a voxel of 7" in messages


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_a_bad_weight_is_an_error(recipe, weight):
    recipe.source("y", [np.array([[[1, weight, 2]]], "f4")])
    assert "00.npy: holds the weight" in recipe.messages({"kind": "weighted", "source": "y", "samples": 3}, VOXEL)
