"""`label` and `weighted` over a coarse source, which is indexed on its own grid."""

import numpy as np
import pytest
from oracle.order import below, draw

SAMPLES = 200


class Case:
    """A coarse source on a random grid, which overhangs the image on some sides and falls short on others."""

    def __init__(self, recipe, seed):
        rng = np.random.default_rng(seed)
        shape, steps = [((3000,), [20]), ((330, 300), [4.5, 4]), ((40, 50, 60), [0.5, 7, 6.25])][seed % 3]
        offset = rng.uniform(-9, 9, len(shape)).round(3) + 1e-4
        cells = [int(n / step) + 1 for n, step in zip(shape, steps, strict=True)]
        labels = rng.choice(np.array([0, 0, 1, 2, 7], "u1"), cells)
        mask = rng.random(cells) < 0.7
        recipe.source("x", [np.zeros(shape, "u1")], spacing=[1] * len(shape))
        recipe.source("y", [labels], kind="label", spacing=steps, offset=offset.tolist())
        recipe.source("z", [mask], kind="label", spacing=steps, offset=offset.tolist())
        self.fields = {"x": {"source": "x", "size": [1] * len(shape)}}
        self.keys = {"source": "y", "samples": SAMPLES, "region": [[3, n - 2] for n in shape]}

        voxels = np.argwhere(np.ones(shape))
        nearest = np.floor((voxels - offset) / steps + 0.5).astype(int)
        kept = ((voxels >= 3) & (voxels < np.subtract(shape, 2)) & (nearest >= 0) & (nearest < cells)).all(1)
        ranks = np.ravel_multi_index(nearest[kept].T, cells)
        order = np.argsort(ranks, kind="stable")
        self.voxels, self.labels, self.mask = voxels[kept][order], labels.flat[ranks[order]], mask.flat[ranks[order]]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("classes", [None, [2, 7]])
def test_label_draws_each_voxel_alike(recipe, seed, classes):
    case = Case(recipe, seed)
    keys = {"classes": {"2+7": 1}, "mask": "z"} if classes else {}
    found = recipe.dump({"kind": "label", "foreground": 1} | case.keys | keys, case.fields)["center"]
    voxels = case.voxels[np.isin(case.labels, classes) & case.mask if classes else case.labels > 0]
    np.testing.assert_array_equal(found, voxels[[below(draw(0, 8, 0, i)[2], len(voxels)) for i in range(SAMPLES)]])


@pytest.mark.parametrize("seed", range(3))
def test_weighted_draws_each_voxel_by_its_weight(recipe, seed):
    case = Case(recipe, seed)
    found = recipe.dump({"kind": "weighted"} | case.keys, case.fields)["center"]
    totals = np.cumsum(case.labels, dtype=float)
    targets = [(draw(0, 8, 0, i)[2] >> 11) / 2**53 * totals[-1] for i in range(SAMPLES)]
    np.testing.assert_array_equal(found, case.voxels[np.searchsorted(totals, targets, side="right")])


@pytest.fixture
def ones(recipe):
    """Labels of 4 by 5 voxels over the first 12 of 16 rows. Gives the centres that a sampler with more keys draws."""
    recipe.source("x", [np.zeros((16, 20), "u1")], spacing=[1, 1])
    recipe.source("y", [np.ones((3, 4), "u1")], kind="label", spacing=[4, 5], offset=[1.5, 2])

    def drawn(**keys):
        sampler = {"kind": "label", "source": "y", "foreground": 1, "samples": 5000} | keys
        found = np.zeros((16, 20), bool)
        found[tuple(recipe.dump(sampler, {"x": {"source": "x", "size": [1, 1]}}, batch=1000)["center"].T)] = True
        return found

    return drawn


def test_a_box_is_left_out_to_the_voxel(ones):
    expected = np.indices((16, 20))[0] < 12
    expected[2:9, 3:17] = False
    np.testing.assert_array_equal(ones(outside=[[2, 9], [3, 17]]), expected)


def test_a_finer_mask_counts_to_the_voxel(recipe, rng, ones):
    [mask] = recipe.source("z", [rng.random((16, 20)) < 0.5], kind="label")
    np.testing.assert_array_equal(ones(mask="z"), mask & (np.indices((16, 20))[0] < 12))


def test_a_region_beyond_the_labels_is_drawn_uniformly(ones):
    np.testing.assert_array_equal(ones(region=[[13, None], None]), np.indices((16, 20))[0] >= 13)


def test_a_negative_weight_is_refused(recipe):
    recipe.source("x", [np.zeros((16, 20), "u1")], spacing=[1, 1])
    recipe.source("y", [-np.eye(4)], spacing=[4, 5], offset=[1.5, 2])
    sampler = {"kind": "weighted", "source": "y", "samples": 1}
    assert "holds the weight -1" in recipe.messages(sampler, {"x": {"source": "x", "size": [1, 1]}})
