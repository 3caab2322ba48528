"""train.py on several ranks that share one daemon, with a checkpoint that resumes on any number of them.

patchfeed run --memory 512MiB -- torchrun --standalone --nproc-per-node 2 examples/pytorch/train_ddp.py
"""

import argparse
import itertools
import os
from pathlib import Path

import patchfeed.torch
import torch
import torch.distributed as dist
from model import REFERENCE_JOB, ThreeScaleClassifier
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

REPORT_EVERY = 25


def join_group(cuda: bool) -> torch.device:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if cuda else torch.device("cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    return device


def loss_of(logits: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The epoch's last step is padded so that every rank makes it, and the padding must not count."""
    return (cross_entropy(logits, batch["target"].flatten(), reduction="none") * batch["valid"]).mean()


def train(steps: int, checkpoint: Path | None, device: torch.device) -> None:
    torch.manual_seed(0)
    model = DistributedDataParallel(ThreeScaleClassifier().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    recent_loss = torch.zeros((), device=device)
    # The loader takes its rank from the process group.
    with patchfeed.torch.Loader(REFERENCE_JOB, device=device) as loader:
        if checkpoint and checkpoint.exists():
            saved = torch.load(checkpoint, map_location="cpu")
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
            loader.load_state_dict(saved["loader"])

        for step, batch in enumerate(itertools.islice(loader, steps), start=1):
            loss = loss_of(model(batch), batch)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()

            recent_loss += loss.detach()
            if step % REPORT_EVERY == 0:
                dist.all_reduce(recent_loss)
                if loader.rank == 0:
                    print(f"step {step} loss {recent_loss.item() / REPORT_EVERY / loader.world:.3f}", flush=True)
                recent_loss.zero_()

        # Every rank has the same state, so one saves it.
        if checkpoint and loader.rank == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": loader.state_dict()}
            torch.save(state, checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the three-scale voxel classifier under torchrun.")
    parser.add_argument("--steps", type=int, default=500, help="at most")
    parser.add_argument("--checkpoint", type=Path, help="resumed from if it exists, and written at the end")
    parser.add_argument("--cuda", action="store_true", help="one GPU for each rank")
    arguments = parser.parse_args()
    train(arguments.steps, arguments.checkpoint, join_group(arguments.cuda))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
