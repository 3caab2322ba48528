"""The kit's volumes, and the specs that read them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

SUBJECTS = 4


class Sizes(NamedTuple):
    volume: int  # the edge of each cube, at most 256
    patch: int
    steps: int  # of a check that counts them
    seconds: float  # of one measurement
    channels: int  # in the U-Net's first level


FULL = Sizes(volume=256, patch=96, steps=200, seconds=3, channels=32)
QUICK = Sizes(volume=24, patch=8, steps=12, seconds=0.05, channels=2)


def codes(subject: Any, z: Any, y: Any, x: Any) -> Any:
    """Each voxel of the source `codes` says where it lies, so any patch can be checked by arithmetic."""
    return subject << 24 | z << 16 | y << 8 | x


class Jobs:
    def __init__(self, folder: Path, sizes: Sizes) -> None:
        self.folder, self.sizes = folder, sizes
        edge = np.arange(sizes.volume, dtype=np.int32)
        for subject in range(SUBJECTS):
            image = np.random.default_rng(subject).standard_normal([sizes.volume] * 3, np.float32)
            np.save(self.path("codes", subject), codes(subject, *np.ix_(edge, edge, edge)))
            np.save(self.path("image", subject), image)
            np.save(self.path("label", subject), (image > 0).astype(np.uint8))

    def path(self, source: str, subject: object) -> str:
        return f"{self.folder}/{source}_{subject}.npy"

    def spec(self, sources: list[str], steps: int, batch: int = 2, size: list[int] | None = None) -> dict[str, Any]:
        kinds = {source: "label" if source == "label" else "image" for source in sources}
        return {
            "sources": {source: {"path": self.path(source, "{id}"), "kind": kinds[source]} for source in sources},
            "sampler": {"kind": "uniform", "samples": steps * batch},
            "fields": {source: {"source": source, "size": size or [self.sizes.patch] * 3} for source in sources},
            "batch": batch,
        }


def wrong_values(batch: dict[str, torch.Tensor], step: int) -> torch.Tensor:
    """How many of a batch of `codes` are not those of this step. It is computed where the batch is, with no wait."""
    patches = batch["codes"][:, 0]
    rows, size, device = len(patches), patches.shape[-1], patches.device
    z, y, x = (batch["center"][:, axis, None] - size // 2 + torch.arange(size, device=device) for axis in range(3))
    subject = batch["subject"].reshape(rows, 1, 1, 1)
    expected = codes(subject, z[:, :, None, None], y[:, None, :, None], x[:, None, None, :])
    return (patches != expected).sum() + (batch["index"] != step * rows + torch.arange(rows, device=device)).sum()


def synchronize(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize(device)
