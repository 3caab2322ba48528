import numpy as np
import pytest
from programs import dump, run, write_spec


class Recipe:
    """A folder of arrays, and specs over them."""

    def __init__(self, folder):
        self.folder = folder
        self.sources = {}

    def source(self, name, arrays, **keys):
        """One array for each subject, whose ids are 00, 01, ..."""
        (self.folder / name).mkdir(exist_ok=True)
        for subject, array in enumerate(arrays):
            np.save(self.folder / name / f"{subject:02}.npy", array)
        self.sources[name] = {"path": f"{name}/{{id}}.npy", **keys}
        return arrays

    def spec(self, sampler, fields, **keys):
        return write_spec(
            self.folder, {"sources": self.sources, "sampler": sampler, "fields": fields, "batch": 8} | keys
        )

    def dump(self, sampler, fields, *flags, **keys):
        return dump(self.spec(sampler, fields, **keys), *flags)

    def messages(self, sampler, fields, status=1, **keys):
        return run("dump", self.spec(sampler, fields, **keys), "--out", self.folder / "out", status=status).stderr

    @staticmethod
    def samples(tensors):
        return [(s, tuple(c)) for s, c in zip(tensors["subject"].tolist(), tensors["center"].tolist(), strict=True)]


@pytest.fixture
def recipe(tmp_path):
    return Recipe(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
