"""Released draws. A change here gives users other samples for the same spec and seed."""

import zlib

import numpy as np
import pytest
from programs import run

LABELS = [(np.arange(20 * 24 * 22).reshape(20, 24, 22) * (7 + subject) % 41 // 10).astype("u1") for subject in range(3)]
LABEL = {"kind": "label", "source": "y", "samples": 64}
FIELD = {"y": {"source": "y", "size": [8, 8, 8]}}
# Computed floats may change between releases, so augmentation is pinned by the labels that it moves.
STREAMS = {
    "foreground": (LABEL | {"foreground": 0.33}, FIELD, {}),
    "classes": (LABEL | {"classes": {"1": 1, "4": 3}}, FIELD, {}),
    "weighted": (LABEL | {"kind": "weighted"}, FIELD, {}),
    "whole": ({"kind": "whole"}, {"y": {"source": "y"}}, {}),
    "fold": (
        LABEL | {"foreground": 1},
        FIELD,
        {"subjects": {"folds": 3, "fold": 1, "part": "train", "manifest": "deal.csv", "deal": "fold"}},
    ),
    "augmented": (LABEL | {"foreground": 1}, FIELD, {"augment": ["nnunet", {"rot90": {}}, {"elastic": {"p": 0.5}}]}),
}
GOLDEN = {
    "foreground": 91878167,
    "classes": 2535382211,
    "weighted": 1991394760,
    "whole": 3880651536,
    "fold": 2650509667,
    "augmented": 430125624,
}


@pytest.mark.parametrize("name", STREAMS)
def test_draws_are_frozen(recipe, name):
    recipe.source("y", LABELS, kind="label")
    sampler, fields, keys = STREAMS[name]
    if "subjects" in keys:
        run("split", recipe.spec(sampler, fields, **keys), "--out", recipe.folder / "deal.csv")
    tensors = recipe.dump(sampler, fields, "--epoch", 2, seed=7, **keys)
    assert zlib.crc32(b"".join(tensors[key].tobytes() for key in ["subject", "center", "y"])) == GOLDEN[name]
