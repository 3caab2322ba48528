"""The network that train.py and train_ddp.py fit to examples/reference.yaml."""

from pathlib import Path

import torch
from torch import nn

REFERENCE_JOB = Path(__file__).resolve().parent.parent / "reference.yaml"
CLASSES = 117  # the atlas's 116 regions, and its background


def _branch(pool: int) -> nn.Module:
    """Sees its patch at about 25 x 25, so that a wider patch gives more context at a lower resolution."""
    return nn.Sequential(
        nn.AvgPool2d(pool),
        nn.Conv2d(1, 8, kernel_size=5, stride=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, kernel_size=3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
    )


class ThreeScaleClassifier(nn.Module):
    """Names the brain region of a voxel from three axial patches around it."""

    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.ModuleDict({"patch25": _branch(1), "patch51": _branch(2), "patch75": _branch(3)})
        self.head = nn.Sequential(nn.Linear(3 * 16 * 5 * 5, 128), nn.ReLU(), nn.Linear(128, CLASSES))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        # A patch is [batch, channel, 1, y, x], and the scan's tissue lies around 80.
        features = [branch((batch[name][:, :, 0] - 80) / 40) for name, branch in self.branches.items()]
        logits: torch.Tensor = self.head(torch.cat(features, dim=1))
        return logits
