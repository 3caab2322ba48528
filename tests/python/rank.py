"""One rank of test_distributed.py's jobs: rank.py MODE SPEC FOLDER. It saves its batches in FOLDER."""

import itertools
import json
import os
import pickle
import signal
import sys
from pathlib import Path

import patchfeed

mode, spec, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])


def save(loader, batches):
    pending = folder / f"pending{loader.rank}"
    pending.write_bytes(pickle.dumps({"batches": batches, "state": loader.state_dict(), "pid": os.getpid()}))
    pending.rename(folder / f"{mode}{loader.rank}.pickle")


def epoch_in_lockstep():
    import patchfeed.torch
    import torch
    import torch.distributed as dist

    rank, world = int(os.environ.pop("RANK")), int(os.environ.pop("WORLD_SIZE"))
    too_early = patchfeed.torch.Loader(spec)
    dist.init_process_group("gloo", rank=rank, world_size=world)
    try:
        iter(too_early)
    except patchfeed.UsageError as error:
        print(f"{error}\n", end="")

    batches = []
    with patchfeed.torch.Loader(spec) as loader:
        for batch in loader:
            dist.all_reduce(torch.ones(1))  # fails unless every rank makes this step
            batches.append({name: tensor.numpy() for name, tensor in batch.items()})
        save(loader, batches)
    dist.destroy_process_group()


def part_of_an_epoch_until_killed():
    loader = patchfeed.Loader(spec, prefetch=6)
    loader.set_epoch(1)
    save(loader, list(itertools.islice(loader, 9)))
    signal.pause()


def rest_of_the_epoch():
    with patchfeed.Loader(spec) as loader:
        loader.load_state_dict(json.loads((folder / "state.json").read_text()))
        save(loader, list(loader))


{"lockstep": epoch_in_lockstep, "before": part_of_an_epoch_until_killed, "after": rest_of_the_epoch}[mode]()
