"""Grid positions equal TorchIO's and MONAI's."""

import itertools

import numpy as np
import pytest
import torch
from peers import monai, torchio

SHAPES = list(itertools.product([8, 9, 13, 16, 23], [10, 11, 17], [8, 12, 15, 21]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("size", "overlap"), [([5, 5, 5], [2, 2, 2]), ([8, 7, 4], [4, 0, 2]), ([3, 10, 8], [0, 6, 6])])
def test_grid_positions(recipe, size, overlap):
    recipe.source("x", [np.zeros(shape, "u1") for shape in SHAPES])
    sampler = {"kind": "grid", "size": size, "overlap": overlap}
    tensors = recipe.dump(sampler, {"x": {"source": "x", "size": [1, 1, 1]}}, batch=1000)
    for subject, shape in enumerate(SHAPES):
        starts = (tensors["center"][tensors["subject"] == subject] - np.array(size) // 2).tolist()
        theirs = monai.data.utils.dense_patch_slices(shape, size, np.subtract(size, overlap).tolist())
        assert starts == [[axis.start for axis in window] for window in theirs]
        image = torchio.Subject(x=torchio.ScalarImage(tensor=torch.zeros(1, *shape)))
        assert starts == torchio.GridSampler(image, size, overlap).locations[:, :3].tolist()
