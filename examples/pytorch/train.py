"""Trains the three-scale voxel classifier on a real MRI.

python examples/pytorch/train.py [--steps 500] [--device cuda]
"""

import argparse
import itertools

import patchfeed.torch
import torch
from model import REFERENCE_JOB, ThreeScaleClassifier
from torch.nn.functional import cross_entropy

REPORT_EVERY = 25


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the three-scale voxel classifier on a real MRI.")
    parser.add_argument("--steps", type=int, default=500, help="at most; an epoch has 11,563")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = ThreeScaleClassifier().to(arguments.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    recent_loss = torch.zeros((), device=arguments.device)
    with patchfeed.torch.Loader(REFERENCE_JOB, device=arguments.device, memory="256MiB") as loader:
        for step, batch in enumerate(itertools.islice(loader, arguments.steps), start=1):
            loss = cross_entropy(model(batch), batch["target"].flatten())
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()

            recent_loss += loss.detach()
            if step % REPORT_EVERY == 0:
                print(f"step {step} loss {recent_loss.item() / REPORT_EVERY:.3f}", flush=True)
                recent_loss.zero_()


if __name__ == "__main__":
    main()
