"""What `label` aims at: rows, sets of labels, a background, overhang, instances and a least share."""

import numpy as np
import pytest
from oracle import targets
from scipy import stats

# The first has several blocks and tiles, the second is thinner than the window, the last has no foreground.
SHAPES = [(19, 18, 21), (3, 12, 4), (9, 9, 9)]
SIZE = [4, 5, 7]
FIELDS = {"y": {"source": "y", "size": SIZE}}
VOXEL = {"y": {"source": "y", "size": [1, 1, 1], "squeeze": True}}
LABEL = {"kind": "label", "source": "y", "samples": 120}


def labels(rng):
    shares = [0.1, 0.7, 0.1, 0.07, 0.03]
    return [rng.choice([-1, 0, 1, 2, 3], shape, p=shares).astype("i1") * (s < 2) for s, shape in enumerate(SHAPES)]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {"classes": {"1+2+3": 1, "2+3": 2, "3": 1, "-1+7": 1}, "foreground_rows": {"last": 2, "of": 5}},
        {
            "classes": {1: 1, 2: 1},
            "foreground": 0.3,
            "background": [-1, 0, 1, 2],
            "overhang": [1, 0, 3],
            "clamp": "low",
        },
        {"foreground": 0.5, "background": [2], "clamp": "none"},
        {"foreground": 0.2, "background": [9]},
        {"foreground": 0.4, "overhang": [0, 0, 0]},
        {"by": "instance", "foreground": 0.8},
        {"min_share": 0.1, "foreground": 0.7},
        {"min_share": 0.04, "classes": {"1+2": 1}, "overhang": [3, 2, 6]},
    ],
    ids=str,
)
def test_the_order_is_the_documented_one(recipe, rng, keys, masked):
    volumes = recipe.source("y", labels(rng), kind="label")
    masks = recipe.source("m", [rng.random(shape) < 0.4 for shape in SHAPES], kind="label")
    sampler = LABEL | {"mask": "m" if masked else None, **keys}
    expected = targets.targeted(volumes, 5, 2, SIZE, 120, masks=masks if masked else None, **keys)
    assert recipe.samples(recipe.dump(sampler, FIELDS, "--epoch", 2, seed=5)) == expected


def test_a_background_mask_counts_any_channel(recipe, rng):
    volumes = recipe.source("y", labels(rng), kind="label")
    images = recipe.source("x", [(rng.random((2, *shape)) < 0.1) * 1.5 for shape in SHAPES], axes="czyx")
    keys = {"foreground": 0.5, "background": [0]}
    expected = targets.targeted(volumes, 0, 0, SIZE, 120, background_masks=images, **keys)
    assert recipe.samples(recipe.dump(LABEL | keys | {"background_mask": "x"}, FIELDS)) == expected


def test_the_last_rows_of_every_batch_are_on_foreground(recipe):
    volume = np.zeros((40, 40, 40), "u1")
    volume[7, 8, 9] = 1
    recipe.source("y", [volume], kind="label")
    drawn = recipe.dump(LABEL | {"foreground_rows": {"last": 2}}, VOXEL, batch=6)["y"]
    assert drawn.reshape(-1, 6).tolist() == [[0, 0, 0, 0, 1, 1]] * 20


@pytest.mark.parametrize("masked", [False, True])
def test_uniform_windows_overhang(recipe, masked):
    recipe.source("y", [np.ones((9, 2, 8), "u1")], kind="label")
    sampler = {"kind": "uniform", "samples": 400, "overhang": [3, 0, 1], "region": [[1, 7], None, None]}
    centers = recipe.dump(sampler | {"mask": "y" if masked else None}, FIELDS)["center"]
    starts = [sorted(set(axis.tolist())) for axis in (centers - np.array(SIZE) // 2).T]
    assert starts == [list(range(-1, 5) if masked else range(-2, 7)), [-2, -1], [-1, 0, 1, 2]]


def test_instances_are_as_likely_whatever_their_size(recipe):
    volume = np.zeros((20, 40, 40), "u8")
    volume[:15] = 2**64 - 1
    volume[17, 30:, 5] = 5
    volume[19, 39, 39] = 2**40
    recipe.source("y", [volume], kind="label")
    drawn = recipe.dump(LABEL | {"by": "instance", "samples": 3000}, VOXEL, batch=1000)["y"]
    values, counts = np.unique(drawn, return_counts=True)
    assert values.tolist() == [5, 2**40, 2**64 - 1]
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(("shape", "dtype"), [((9000,), "i4"), ((70, 1100), "f4"), ((9, 3, 10, 17), "u2")])
def test_instances_on_any_number_of_axes(recipe, rng, shape, dtype):
    volume = rng.integers(0, 30, shape).astype(dtype)
    recipe.source("y", [volume], kind="label", remap={3: 0, 4: 50}, axes="tzyx"[-len(shape) :])
    size = [1] * len(shape)
    tensors = recipe.dump(LABEL | {"by": "instance"}, {"y": {"source": "y", "size": size}})
    served = np.where(volume == 3, 0, np.where(volume == 4, 50, volume))
    assert recipe.samples(tensors) == targets.targeted([served], 0, 0, size, 120, by="instance")


@pytest.mark.parametrize("seed", range(8))
def test_just_the_windows_with_their_share_are_drawn(recipe, seed):
    rng = np.random.default_rng(seed)
    rank = seed % 4 + 1
    shape = rng.integers(3, [0, 200, 24, 9, 6][rank], rank)
    size = rng.integers(1, shape + 2).tolist()
    [volume] = recipe.source("y", [rng.random(shape) < 0.5], kind="label", axes="tzyx"[-rank:])
    overhang = rng.integers(0, size).tolist() if seed >= 4 else None
    keys = {"min_share": 0.25, "overhang": overhang}
    tensors = recipe.dump(LABEL | keys, {"y": {"source": "y", "size": size}})
    assert tensors["y"].reshape(120, -1).mean(1).min() >= 0.25
    assert recipe.samples(tensors) == targets.targeted([volume], 0, 0, size, 120, **keys)


def test_a_share_is_met_exactly_within_the_region_and_outside_a_box(recipe):
    volume = np.zeros((1, 1, 200), "u1")
    volume[..., [2, 3, 4, 50, 60, 79, 150, 151, 152]] = 1
    recipe.source("y", [volume], kind="label")
    sampler = LABEL | {"min_share": 0.1, "region": [None, None, [3, None]], "outside": [None, None, [153, 154]]}
    centers = recipe.dump(sampler, {"y": {"source": "y", "size": [1, 1, 30]}})["center"]
    assert set((centers[:, 2] - 15).tolist()) == {50, 123}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"min_share": 0.9}, "no window of 4x5x7 in any subject has 0.9"),
        ({"min_share": 0}, "above 0 and up to 1"),
        ({"min_share": 0.1, "classes": {1: 1, 2: 1}}, "goes with one class"),
        ({"by": "instance", "classes": {1: 1}}, "remove it or classes"),
        ({"classes": {"1+2": 1, "2+1": 1}}, "twice"),
        ({"classes": {"1+": 1}}, "is no label"),
        ({"foreground_rows": {"last": 9}}, "from 0 to 8"),
        ({"foreground_rows": {"last": 1}, "foreground": 1}, "takes the place of foreground"),
        ({"foreground": 1, "overhang": 4}, "from 0 to 3, less than the window"),
        ({"foreground": 1, "clamp": "low", "within": "y"}, "within and outside forbid"),
        ({"foreground": 1, "background_mask": "y"}, "narrows background"),
    ],
    ids=str,
)
def test_refusals(recipe, rng, keys, message):
    recipe.source("y", labels(rng), kind="label")
    assert message in recipe.messages(LABEL | keys, FIELDS)
