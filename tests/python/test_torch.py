"""patchfeed.torch.Loader in host memory, DLPack, and life beside a DataLoader."""

import io

import numpy as np
import patchfeed
import patchfeed.torch
import pytest
import torch
from programs import dump
from python.jobs import assert_same, mapping_of, valid_rows
from torch.utils.data import DataLoader, TensorDataset

BOTH_LOADERS = pytest.mark.parametrize("loader_class", [patchfeed.Loader, patchfeed.torch.Loader])
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork.*:DeprecationWarning")


def test_tensors_lie_in_the_ring_and_can_be_kept(job):
    with patchfeed.torch.Loader(job.spec(torch.float32), device=torch.device("cpu")) as loader:
        batches = list(loader)
    assert "patchfeed-ring" in mapping_of(batches[0]["image"].data_ptr())
    assert {name: tensor.dtype for name, tensor in batches[0].items()} == {
        "image": torch.float32,
        "subject": torch.int64,
        "center": torch.int64,
        "index": torch.int64,
        "valid": torch.bool,
    }
    job.check_epoch(batches)
    pieces = patchfeed.split(batches[0], 3)
    assert [piece["image"].data_ptr() for piece in pieces] == [batches[0]["image"][i].data_ptr() for i in (0, 6, 11)]


def test_bfloat16(job):
    with patchfeed.torch.Loader(job.spec("bfloat16")) as loader:
        batch = next(iter(loader))
    assert torch.equal(batch["image"], torch.from_numpy(job.expected(batch)).bfloat16())


def test_what_numpy_cannot_hold_goes_through_dlpack(job):
    with patchfeed.Loader(job.spec("bfloat16")) as loader:
        batch = next(iter(loader))
        image, expected = batch["image"], torch.from_numpy(job.expected(batch)).bfloat16()
        assert (image.shape, image.dtype, image.device) == ((16, 1, 3, 9, 9), "bfloat16", "cpu")
        with pytest.raises(patchfeed.UsageError, match="from_dlpack"):
            np.asarray(image)
        with pytest.raises(BufferError, match="in place"):
            image.__dlpack__(copy=True)

        legacy, versioned = image.__dlpack__(), image[2:][:5].__dlpack__(max_version=(1, 0))
        assert '"dltensor"' in repr(legacy) and '"dltensor_versioned"' in repr(versioned)
        pieces = [torch.from_dlpack(piece["image"]) for piece in patchfeed.split(batch, 3)]
        del batch, image
        assert sum(1 for _ in loader) == 126
    assert torch.equal(torch.from_dlpack(legacy), expected)
    assert torch.equal(torch.from_dlpack(versioned), expected[2:7])
    assert torch.equal(torch.cat(pieces), expected)


def test_a_capsule_that_nobody_takes_frees_its_slot(job):
    with patchfeed.Loader(job.spec("bfloat16")) as loader:
        for batch in loader:
            batch["image"].__dlpack__()
            batch["image"].__dlpack__(max_version=(1, 0))
            assert "patchfeed-ring" in mapping_of(torch.from_dlpack(batch["image"]).data_ptr())


def test_state_goes_through_a_checkpoint_and_the_sampler_sets_the_epoch(job):
    checkpoint = io.BytesIO()
    with patchfeed.torch.Loader(job.path) as loader:
        loader.sampler.set_epoch(3)
        next(iter(loader))
        torch.save({"loader": loader.state_dict()}, checkpoint)
    checkpoint.seek(0)
    with patchfeed.torch.Loader(job.path) as loader:
        # Lightning makes its iterator before it sets the epoch.
        loader.load_state_dict(torch.load(checkpoint, weights_only=True)["loader"])
        loop = iter(loader)
        loader.sampler.set_epoch(3)
        assert_same(valid_rows(loop), dump(job.path, "--epoch", 3, "--start", 1))


@BOTH_LOADERS
def test_inside_a_dataloader_without_workers(job, loader_class):
    with loader_class(job.path) as loader:
        wrapped = DataLoader(loader, batch_size=None)
        assert len(wrapped) == 126
        job.check_epoch(wrapped)


@BOTH_LOADERS
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_inside_a_dataloader_with_workers_it_raises_and_stays_usable(job, loader_class, start_method):
    with loader_class(job.path) as loader:
        wrapped = DataLoader(loader, batch_size=None, num_workers=2, multiprocessing_context=start_method, timeout=60)
        loop = None
        with pytest.raises(patchfeed.UsageError, match="num_workers=0"):
            next(loop := iter(wrapped))
        if loop is not None:
            loop._shutdown_workers()  # left to the garbage collector, this waits 5 s for each
        job.check_epoch(loader)


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_an_unrelated_dataloader_forks_while_a_stream_is_open(job, transport):
    other = DataLoader(TensorDataset(torch.arange(20)), 4, num_workers=2, multiprocessing_context="fork", timeout=60)
    batches = []
    with patchfeed.torch.Loader(job.path, transport=transport) as loader:
        for step, batch in enumerate(loader):
            batches.append(batch)
            if step % 50 == 0:
                assert torch.cat([numbers for (numbers,) in other]).tolist() == list(range(20))
    job.check_epoch(batches)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_on_a_gpu_batches_are_ready_on_the_current_stream(job):
    with patchfeed.torch.Loader(job.path, device="cuda") as loader, torch.cuda.stream(torch.cuda.Stream()):
        copies = [{name: tensor.clone() for name, tensor in batch.items()} for batch in loader]
        assert all(tensor.is_cuda for tensor in copies[0].values())
        job.check_epoch({name: tensor.cpu() for name, tensor in batch.items()} for batch in copies)
    with patchfeed.Loader(job.path, device="cuda") as loader:
        job.check_epoch({name: torch.from_dlpack(tensor).cpu() for name, tensor in batch.items()} for batch in loader)
