"""Many threads, ranks and streams within one budget. Threads beyond this machine's cores take turns."""

import contextlib

import numpy as np
import patchfeed
import pytest
from programs import MIB, Daemon, sparse_npy


def nnunet_job(folder):
    sparse_npy(folder / "image.npy", (200, 200, 200), "i2")
    np.save(folder / "label.npy", np.indices((200, 1, 1), "u1")[0] // 70 * np.ones((200, 200), "u1"))
    return {
        "sources": {"image": {"path": folder / "image.npy"}, "label": {"path": folder / "label.npy", "kind": "label"}},
        "sampler": {"kind": "label", "source": "label", "foreground": 0.33, "samples": 1000},
        "fields": {
            "image": {"source": "image", "size": [128] * 3, "normalize": "zscore"},
            "label": {"source": "label", "size": [128] * 3, "dtype": "int16"},
        },
        "augment": "nnunet",
        "batch": 2,
    }


@pytest.mark.parametrize(
    ("memory", "threads", "world"), [(256, 1, 1), (256, 16, 1), (256, 256, 1), (2048, 64, 8), (2048, 128, 8)]
)
def test_nnunet_patches_stream_within_the_budget_on_any_number_of_threads(tmp_path, memory, threads, world):
    spec = nnunet_job(tmp_path)
    with Daemon(tmp_path, "--memory", f"{memory}MiB", "--threads", threads) as daemon, contextlib.ExitStack() as stack:
        loaders = [
            stack.enter_context(patchfeed.Loader(spec, address=daemon.address, rank=rank, world=world))
            for rank in range(world)
        ]
        for _, batches in zip(range(24 // world), zip(*loaders, strict=True), strict=False):
            assert all(batch["label"].any() for batch in batches)
        assert daemon.peak_rss() <= memory * MIB
