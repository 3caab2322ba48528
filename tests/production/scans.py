"""A small job whose every batch is known without patchfeed."""

import functools
from pathlib import Path

import numpy as np
from oracle import order, slicer
from programs import write_spec

METRICS = ("--metrics", "127.0.0.1:0")


class Scans:
    SHAPE = (20, 24, 28)
    BATCH = 4

    def __init__(self, folder, size=(8, 9, 10), samples=200):
        self.folder, self.size, self.samples = Path(folder), list(size), samples
        self.steps = samples // self.BATCH
        self.volumes = np.random.default_rng(0).random((3, 1, *self.SHAPE), "f4")
        self.spec = {
            "sources": {"a": {"path": f"{folder}/scan-{{id}}.npy"}},
            "sampler": {"kind": "uniform", "samples": samples},
            "fields": {"x": {"source": "a", "size": self.size}},
            "batch": self.BATCH,
        }
        self._order = functools.cache(lambda epoch: order.uniform([self.SHAPE] * 3, 0, epoch, self.size, samples))

    def write(self):
        self.folder.mkdir(exist_ok=True)
        for number, volume in enumerate(self.volumes):
            np.save(self.folder / f"scan-{number}.npy", volume[0])
        self.path = write_spec(self.folder, self.spec)
        return self

    def batch(self, epoch, step):
        rows = self._order(epoch)[step * self.BATCH : (step + 1) * self.BATCH]
        return np.stack([slicer.cut(self.volumes[subject], center, self.size) for subject, center in rows])

    def check_epoch(self, loader, epoch=0, at_step=lambda step: None):
        step = -1
        for step, batch in enumerate(loader):
            np.testing.assert_array_equal(batch["x"], self.batch(epoch, step))
            at_step(step)
        assert step == self.steps - 1
