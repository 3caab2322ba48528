"""state_dict and load_state_dict in one process; test_distributed.py has them over ranks."""

import itertools
import json

import numpy as np
import patchfeed
import pytest
from programs import dump
from python.jobs import SAMPLES, assert_same, valid_rows


def state_after(job, epoch, steps):
    with patchfeed.Loader(job.path, prefetch=8) as loader:
        loader.set_epoch(epoch)
        list(itertools.islice(loader, steps))
        return json.loads(json.dumps(loader.state_dict()))


def test_resumes_after_the_last_batch_yielded_with_another_batch_size(job):
    with patchfeed.Loader(job.spec(batch=37)) as loader:
        loader.load_state_dict(state_after(job, 2, 5))
        loader.set_epoch(2)
        assert_same(valid_rows(loader), dump(job.path, "--epoch", 2, "--start", 5))
        assert_same(valid_rows(loader), dump(job.path, "--epoch", 3))


def test_saved_after_the_last_batch_the_epoch_has_nothing_left(job):
    state = state_after(job, 0, 126)
    assert (state["epoch"], state["consumed"]) == (0, SAMPLES)
    with patchfeed.Loader(job.path) as loader:
        loader.load_state_dict(state)
        assert list(loader) == []
        loader.load_state_dict(state)
        loader.set_epoch(1)
        assert_same(valid_rows(loader), dump(job.path, "--epoch", 1))


@pytest.mark.parametrize(
    ("changes", "differs"),
    [({"seed": 1}, "seed"), ({"sampler": {"kind": "dense", "stride": 2}}, "sampler"), ({"dtype": "int16"}, "fields")],
)
def test_state_of_another_spec_is_refused(job, changes, differs):
    state = state_after(job, 0, 1)
    with patchfeed.Loader(job.spec(**changes)) as loader:
        with pytest.raises(patchfeed.StateError, match=f"other .*{differs}"):
            loader.load_state_dict(state)
        assert next(iter(loader))["index"][0] == 0


def test_state_of_other_data_is_refused(job):
    state = state_after(job, 0, 1)
    np.save(job.folder / "b.npy", job.volumes[1].T)
    with patchfeed.Loader(job.path) as loader, pytest.raises(patchfeed.StateError, match="other subjects;"):
        loader.load_state_dict(state)


@pytest.mark.parametrize("state", [None, {}, "text", {"epoch": object()}, {"version": 1, "epoch": -1, "consumed": 0}])
def test_what_is_no_state_is_refused(job, state):
    with patchfeed.Loader(job.path) as loader, pytest.raises(patchfeed.StateError, match="what state_dict"):
        loader.load_state_dict(state)
