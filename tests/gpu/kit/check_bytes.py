"""The right values arrive, through the real daemon, however the consumer uses its streams."""

import itertools
import json
import subprocess
import sys
import warnings

import numpy as np
import patchfeed
import patchfeed.torch
import pytest
import torch
from jobs import SUBJECTS, wrong_values

# Cycles of the GPU's clock.
ABOUT_20_MS = 30_000_000
ABOUT_5_S = 250 * ABOUT_20_MS


def lag(device, step):
    """At every other step, so that both a late kernel and an early one would show."""
    if device != "cpu":
        torch.cuda._sleep(step % 2 * ABOUT_20_MS)


@pytest.mark.parametrize("mode", ["lagging", "side", "held", "mistaken"])
def test_cpp(consumer, jobs, device, mode, tmp_path):
    steps = jobs.sizes.steps // 4
    (spec := tmp_path / "job.yaml").write_text(json.dumps(jobs.spec(["codes"], steps)))
    result = subprocess.run([consumer, spec, device, mode], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    wrong = steps * 2 * jobs.sizes.patch**3 if mode == "mistaken" else 0
    assert json.loads(result.stdout) == {"batches": steps, "wrong": wrong}


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_torch_behind_a_lagging_consumer(jobs, device, transport):
    counts = []
    with patchfeed.torch.Loader(jobs.spec(["codes"], jobs.sizes.steps), device=device, transport=transport) as loader:
        for step, batch in enumerate(loader):
            assert {str(tensor.device) for tensor in batch.values()} == {device}
            lag(device, step)
            counts.append(wrong_values(batch, step))
    assert torch.stack(counts).tolist() == [0] * jobs.sizes.steps
    assert wrong_values(batch, step + 1) == 2
    batch["codes"][1, 0, 2, 3, 4] += 1
    assert wrong_values(batch, step) == 1


def test_torch_on_a_side_stream(jobs, gpu):
    """By the recipe in torch's documentation of record_stream."""
    side, counts = torch.cuda.Stream(gpu), []
    with patchfeed.torch.Loader(jobs.spec(["codes"], jobs.sizes.steps), device=gpu) as loader:
        for step, batch in enumerate(loader):
            side.wait_stream(torch.cuda.current_stream(gpu))
            with torch.cuda.stream(side):
                lag(gpu, step)
                counts.append(wrong_values(batch, step))
            for tensor in batch.values():
                tensor.record_stream(side)
    side.synchronize()
    assert torch.stack(counts).tolist() == [0] * jobs.sizes.steps


def test_dlpack_on_a_side_stream(jobs, gpu):
    side, counts = torch.cuda.Stream(gpu), []
    with patchfeed.Loader(jobs.spec(["codes"], jobs.sizes.steps), device=gpu) as loader, torch.cuda.stream(side):
        for step, batch in enumerate(loader):
            tensors = {name: torch.from_dlpack(tensor) for name, tensor in batch.items()}
            lag(gpu, step)
            counts.append(wrong_values(tensors, step))
    side.synchronize()
    assert torch.stack(counts).tolist() == [0] * jobs.sizes.steps


def test_holding_many_batches_does_not_wait_for_a_kernel(jobs, gpu):
    busy = torch.cuda.Stream(gpu)
    with patchfeed.Loader(jobs.spec(["codes"], 100), device=gpu, prefetch=2) as loader:
        with torch.cuda.stream(busy):
            torch.cuda._sleep(ABOUT_5_S)
        held = list(itertools.islice(loader, 24))
        assert not busy.query(), "taking the batches waited for the whole device"
        held.clear()
        assert not busy.query(), "dropping the batches waited for the whole device"
    busy.synchronize()


def test_the_ring_is_pinned_in_place(jobs, gpu):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        patchfeed.Loader(jobs.spec(["codes"], 1), device=gpu).close()
    assert [str(each.message) for each in seen if "staging" in str(each.message)] == []


ON_THE_SECOND_GPU = """
import ctypes, json, sys, patchfeed.torch
with patchfeed.torch.Loader(json.loads(sys.argv[1]), device="cuda:1") as loader:
    held = list(loader)
    held.clear()
    for device in range(2):
        flags, active = ctypes.c_uint(), ctypes.c_int()
        state = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState
        assert state(device, ctypes.byref(flags), ctypes.byref(active)) == 0
        print(active.value)
"""


def test_a_rank_on_another_gpu_makes_no_context_on_the_first(jobs, gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    words = [sys.executable, "-c", ON_THE_SECOND_GPU, json.dumps(jobs.spec(["codes"], 12))]
    assert subprocess.check_output(words, text=True, timeout=120).split() == ["0", "1"]


@pytest.mark.parametrize("kind", [patchfeed.torch.Loader, patchfeed.Loader], ids=["torch", "dlpack"])
def test_the_stitcher_takes_predictions_where_they_are(jobs, device, kind, tmp_path):
    spec = jobs.spec(["codes"], 1) | {"sampler": {"kind": "grid"}}
    with kind(spec, device=device) as loader, patchfeed.Stitcher(loader, tmp_path / "{id}.npy") as stitcher:
        for batch in loader:
            stitcher.add(batch, batch["codes"])
    for subject in range(SUBJECTS):
        assert np.array_equal(np.load(out := tmp_path / f"{subject}.npy"), np.load(jobs.path("codes", subject)))
        out.unlink()
