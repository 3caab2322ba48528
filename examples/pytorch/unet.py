"""Trains a small 3-D U-Net on one half of a real MRI, and segments the other half.

python examples/pytorch/unet.py [--steps 200] [--device cuda] [--out segmentation.nii.gz]
"""

import argparse
from typing import Any

import patchfeed
import patchfeed.torch
import torch
from torch import nn
from torch.nn import functional

IMAGE = "/usr/share/mricron/templates/ch2.nii.gz"
ATLAS = "/usr/share/mricron/templates/aal.nii.gz"
CLASSES = ["background", "cerebral grey matter", "cerebellum"]
FIRST_CEREBELLAR_REGION = 91
WINDOW = [32, 32, 32]
MIDLINE = 45  # in the stream's 2 mm voxels
BATCH = 4


def spec_for(steps: int) -> dict[str, Any]:
    """The part `train` draws from one half of the scan, and `val` covers the other, with no augmentation."""
    classes = {region: 1 if region < FIRST_CEREBELLAR_REGION else 2 for region in range(1, 117)}
    # Fixed numbers, so that both halves are normalised alike.
    normalize = {"kind": "zscore", "mean": 80, "std": 40}
    return {
        "sources": {"t1": {"path": IMAGE}, "atlas": {"path": ATLAS, "kind": "label", "remap": classes}},
        "spacing": [2, 2, 2],
        "sampler": {
            "kind": "label",
            "source": "atlas",
            "samples": steps * BATCH,
            "foreground": 0.6,
            "classes": {1: 1, 2: 1},
            "region": [None, None, [None, MIDLINE]],
        },
        "fields": {
            "image": {"source": "t1", "size": WINDOW, "dtype": "float32", "normalize": normalize},
            "label": {"source": "atlas", "size": WINDOW, "dtype": "int64", "fill": -1},
        },
        "augment": "nnunet",
        "batch": BATCH,
        "parts": {"val": {"sampler": {"kind": "grid", "overlap": 16, "region": [None, None, [MIDLINE, None]]}}},
    }


def block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in [inputs, outputs]:
        layers += [nn.Conv3d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm3d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([block(1, 8), block(8, 16), block(16, 32)])
        self.up = nn.ModuleList([block(48, 16), block(24, 8)])
        self.head = nn.Conv3d(8, len(CLASSES), 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for level in self.down:
            skips.append(level(functional.max_pool3d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for level in self.up:
            x = level(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], dim=1))
        logits: torch.Tensor = self.head(x)
        return logits


def train(model: UNet, spec: dict[str, Any], device: str) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    with patchfeed.torch.Loader(spec, part="train", device=device) as loader:
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=len(loader))
        for step, batch in enumerate(loader, start=1):
            # Voxels that a rotation brings in from beyond the region have the label -1.
            loss = functional.cross_entropy(model(batch["image"]), batch["label"][:, 0], ignore_index=-1)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
            if step % 25 == 0:
                print(f"step {step}: loss {loss.item():.3f}", flush=True)


@torch.no_grad()
def segment(model: UNet, spec: dict[str, Any], out: str, device: str) -> None:
    model.eval()
    with (
        patchfeed.torch.Loader(spec, part="val", device=device) as loader,
        patchfeed.Stitcher(loader, out, reduce="argmax", overwrite=True) as stitcher,
    ):
        for batch in loader:
            stitcher.add(batch, model(batch["image"]).softmax(dim=1))


def print_dice(out: str) -> None:
    """On the scan's own 1 mm grid, which is where the stitcher writes."""
    held_out = (..., slice(2 * MIDLINE + 1, None))
    predicted, atlas = patchfeed.open(out)[held_out], patchfeed.open(ATLAS)[held_out]
    truth = (atlas > 0).astype("u1") + (atlas >= FIRST_CEREBELLAR_REGION)
    for number, name in enumerate(CLASSES[1:], start=1):
        ours, theirs = predicted == number, truth == number
        print(f"Dice, {name}: {2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a 3-D U-Net on half of an MRI, and segments the other half.")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", default="segmentation.nii.gz")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = UNet().to(arguments.device)
    spec = spec_for(arguments.steps)
    train(model, spec, arguments.device)
    segment(model, spec, arguments.out, arguments.device)
    print_dice(arguments.out)
    print(f"wrote {arguments.out}, which overlays {IMAGE}")


if __name__ == "__main__":
    main()
