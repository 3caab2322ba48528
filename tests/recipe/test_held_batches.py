"""Batches that the trainer holds stay as they were, where sources are placed on other grids."""

import sys

import numpy as np
import pytest
from grids import moved, nifti, placed
from programs import BUILD, Daemon, dump

sys.path.insert(0, str(BUILD / "python"))

import patchfeed  # noqa: E402


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_holding_every_batch_neither_blocks_nor_changes_one(recipe, rng, transport):
    arrays = {
        "t2": (rng.random((12, 40, 40), "f4"), placed((0.5, 0.5, 2))),
        "adc": (rng.random((7, 11, 9), "f4"), placed((1.7, 1.7, 3))),
        "seg": (rng.integers(0, 3, (6, 20, 25), "u1"), moved(placed((0.5, 0.5, 2)), 4, 9, 3)),
    }
    recipe.sources = {name: {"path": nifti(recipe.folder / f"{name}.nii", *both)} for name, both in arrays.items()}
    recipe.sources["seg"]["kind"] = "label"
    fields = {name: {"source": name, "size": [8, 32, 32], "fill": 9, "inside": True} for name in arrays}
    spec = recipe.spec({"kind": "label", "source": "seg", "samples": 120, "foreground": 0.5}, fields, batch=4)
    with (
        Daemon(recipe.folder, "--threads", 4) as daemon,
        patchfeed.Loader(spec, address=daemon.address, transport=transport, rank=0, world=1) as loader,
    ):
        held = list(loader)
        assert sum(1 for _ in loader) == len(held) == 30
        for name, expected in dump(spec).items():
            np.testing.assert_array_equal(np.concatenate([batch[name] for batch in held]), expected, name)
