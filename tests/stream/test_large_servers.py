"""Many threads, ranks and streams within one budget. Threads beyond this machine's cores take turns."""

import contextlib

import numpy as np
import patchfeed
import pytest
import xxhash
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


def test_a_sample_has_the_same_bits_however_many_workers_share_it(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(130, 140, 150)).astype("f4"))
    np.save(tmp_path / "b.npy", np.random.default_rng(1).integers(0, 9, (130, 140, 150), "u1"))
    sometimes = [{step: {"p": 0.5}} for step in ["rotate", "elastic"]]
    spec = {
        "sources": {"a": {"path": tmp_path / "a.npy"}, "b": {"path": tmp_path / "b.npy", "kind": "label"}},
        "sampler": {"kind": "uniform", "samples": 8},
        "fields": {
            "a": {"source": "a", "size": [101, 127, 153], "normalize": {"kind": "zscore", "over": "patch"}},
            "b": {"source": "b", "size": [101, 127, 153], "pad": "reflect"},
        },
        "augment": sometimes
        + [{step: {}} for step in ["flip", "noise", "blur", "brightness", "contrast", "gamma", "low_resolution"]],
    }
    digests = []
    for threads in [1, 12]:
        with (
            Daemon(tmp_path, "--threads", threads) as daemon,
            patchfeed.Loader(spec, address=daemon.address, prefetch=1) as loader,
        ):
            digests.append([xxhash.xxh3_64_hexdigest(batch[name]) for batch in loader for name in "ab"])
    assert digests[0] == digests[1]


def test_500_streams_share_one_daemon(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(500))
    spec = {
        "sources": {"a": {"path": tmp_path / "a.npy"}},
        "sampler": {"kind": "grid"},
        "fields": {"a": {"source": "a", "size": [1]}},
    }
    with Daemon(tmp_path, "--memory", "1GiB") as daemon, contextlib.ExitStack() as stack:
        loaders = [
            stack.enter_context(patchfeed.Loader(spec, address=daemon.address, rank=rank, world=500))
            for rank in range(500)
        ]
        assert [next(iter(loader))["a"].item() for loader in loaders] == list(range(500))
        assert daemon.peak_rss() <= 1024 * MIB
