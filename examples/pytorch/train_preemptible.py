"""train_ddp.py for a job that may be ended at any moment. Started again, it goes on from its last checkpoint.

sbatch --nodes 2 deploy/slurm/train.sbatch examples/pytorch/train_preemptible.py --checkpoint run.pt --cuda
"""

import argparse
import itertools
import os
from pathlib import Path
from typing import Any

import patchfeed.torch
import torch
import torch.distributed as dist
from model import REFERENCE_JOB, ThreeScaleClassifier
from torch.nn.parallel import DistributedDataParallel
from train_ddp import join_group, loss_of


def save(state: dict[str, Any], path: Path) -> None:
    """Under another name first, so that an end in mid-write leaves the previous checkpoint whole."""
    unfinished = path.with_name(f"{path.name}.tmp")
    with open(unfinished, "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def train(steps: int, checkpoint: Path, save_every: int, device: torch.device) -> None:
    torch.manual_seed(0)
    model = DistributedDataParallel(ThreeScaleClassifier().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    with patchfeed.torch.Loader(REFERENCE_JOB, device=device) as loader:
        # The loader's place is saved with the weights, so the two always belong to the same step.
        parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
        done = 0
        if checkpoint.exists():
            saved = torch.load(checkpoint, map_location="cpu")
            done = saved["step"]
            for name, part in parts.items():
                part.load_state_dict(saved[name])

        epochs = itertools.chain.from_iterable(itertools.repeat(loader))
        for step, batch in zip(range(done + 1, steps + 1), epochs, strict=False):
            loss = loss_of(model(batch), batch)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            if loader.rank == 0 and (step % save_every == 0 or step == steps):
                save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, checkpoint)
                print(f"saved step {step}, loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains under torchrun, with a checkpoint every few steps.")
    parser.add_argument("--checkpoint", type=Path, required=True, help="on a disk that every node sees")
    parser.add_argument("--steps", type=int, default=5000, help="in all, over every start")
    parser.add_argument("--save-every", type=int, default=250, help="steps")
    parser.add_argument("--cuda", action="store_true", help="one GPU for each rank")
    arguments = parser.parse_args()
    train(arguments.steps, arguments.checkpoint, arguments.save_every, join_group(arguments.cuda))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
