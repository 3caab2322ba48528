"""Real Accelerate around a DataLoader, in one process; test_two_ranks.py has several."""

import itertools

import patchfeed.torch
import pytest
from accelerate import Accelerator
from programs import dump
from python.jobs import assert_same, valid_rows
from torch.utils.data import DataLoader


@pytest.mark.parametrize("dispatch", [None, False])
def test_state_counts_what_the_loop_has_had_and_a_resume_keeps_it(job, dispatch):
    accelerator = Accelerator(cpu=True)
    accelerator.dataloader_config.dispatch_batches = dispatch
    with patchfeed.torch.Loader(job.path) as loader:
        prepared = accelerator.prepare(DataLoader(loader, batch_size=None))
        job.check_epoch(prepared)
        list(itertools.islice(prepared, 5))
        state = loader.state_dict()
    with patchfeed.torch.Loader(job.path) as loader:
        prepared = accelerator.prepare(DataLoader(loader, batch_size=None))
        loader.load_state_dict(state)
        assert_same(valid_rows(prepared), dump(job.path, "--epoch", 1, "--start", 5))
        assert_same(valid_rows(prepared), dump(job.path, "--epoch", 2))
        prepared.set_epoch(7)
        assert_same(valid_rows(prepared), dump(job.path, "--epoch", 7))
