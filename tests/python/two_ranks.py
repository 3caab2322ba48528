"""One rank of test_two_ranks.py: two_ranks.py FOLDER. One launch does it all, since the imports take longest."""

import json
import sys
from pathlib import Path

import patchfeed.torch
import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning_model import centers, checkpoints, fit
from torch.utils.data import DataLoader

folder = Path(sys.argv[1])
spec, validation_spec = (json.loads((folder / f"{name}.json").read_text()) for name in ("train", "val"))


def train():
    return patchfeed.torch.Loader(spec)


def val():
    return patchfeed.torch.Loader(validation_spec)


def refusal(loader):
    try:
        next(iter(loader))
    except patchfeed.UsageError as error:
        return str(error)
    return None


def under_lightning():
    results = {}
    for name, make in [("bare", train), ("wrapped", lambda: DataLoader(train(), batch_size=None))]:
        ddp = {"strategy": "ddp", "devices": 2, "max_epochs": 2}
        results[name] = fit(folder / name, make, val, callbacks=checkpoints(folder / name), **ddp)
        results[f"{name} resumed"] = fit(folder / name, make, val, "step-step=4.ckpt", **ddp)
    return results


def accelerate_run(resume):
    accelerator = Accelerator(cpu=True)
    model = torch.nn.Linear(1, 1)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), train())
    validation = val()
    accelerator.register_for_checkpointing(loader, validation)
    if resume:
        accelerator.load_state(folder / "accelerate")
    seen = {"train": [], "val": []}
    for _ in range(loader.epoch, 2):
        for batch in loader:
            accelerator.backward(model(batch["image"].mean().reshape(1)).sum())
            optimizer.step()
            seen["train"].append(centers(batch))
            if len(seen["train"]) == 4 and not resume:
                accelerator.save_state(folder / "accelerate")
        for batch in validation:
            seen["val"].append(centers(batch))
            seen["gathered"] = accelerator.gather_for_metrics(batch["index"]).tolist()
    return seen


def under_accelerate():
    results = {"bare": accelerate_run(resume=False), "bare resumed": accelerate_run(resume=True)}
    for dispatch in (True, False):
        accelerator = Accelerator(cpu=True)
        accelerator.dataloader_config.dispatch_batches = dispatch
        results[f"dispatch={dispatch}"] = refusal(accelerator.prepare(DataLoader(train(), batch_size=None)))
    return results


def disagreements():
    rank = dist.get_rank()
    changes = {
        "seed": {"seed": rank},
        "batch size": {"batch": 2 + rank},
        "subjects": {"subjects": {"ids": ["ab"[rank]]}},
    }
    plain = {key: value for key, value in spec.items() if key != "subjects"}
    results = {}
    for name, change in changes.items():
        with patchfeed.Loader(plain | change) as loader:
            dist.barrier()
            results[name] = refusal(loader)

    # Training and validation that differ in nothing else, opened in opposite orders, beside a loader of rank 0's alone.
    pair = [plain | {"sampler": {"kind": "dense"}, "seed": n, "batch": 1 + n} for n in (rank, 1 - rank)]
    loaders = [patchfeed.Loader(each) for each in pair + [pair[0] | {"seed": 9}] * (rank == 0)]
    dist.barrier()
    results["false alarms"] = [text for loader in loaders if (text := refusal(loader))]
    dist.barrier()
    return results


everything = {"lightning": under_lightning(), "accelerate": under_accelerate(), "disagreements": disagreements()}
(folder / f"rank{dist.get_rank()}.json").write_text(json.dumps(everything))
dist.destroy_process_group()
