"""Real Lightning and torchdata, on one rank; test_two_ranks.py has several."""

import itertools
import json

import patchfeed.torch
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from programs import dump
from python import released
from python.jobs import assert_same, valid_rows
from python.lightning_model import Recorder, centers, checkpoints, fit, trainer
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore")

WRAPPERS = {
    "bare": lambda loader: loader,
    "DataLoader": lambda loader: DataLoader(loader, batch_size=None),
    "StatefulDataLoader": lambda loader: StatefulDataLoader(loader, batch_size=None),
}


@pytest.fixture
def spec(job):
    """Three steps in an epoch."""
    return job.spec(sampler={"kind": "uniform", "samples": 12}, batch=4)


def epochs(spec, count):
    with patchfeed.Loader(spec) as loader:
        return [centers(batch) for _ in range(count) for batch in loader]


@pytest.mark.parametrize("wrapper", ["bare", "DataLoader"])
def test_fit_with_validation_validate_test_and_predict(job, spec, wrapper):
    def make():
        return WRAPPERS[wrapper](patchfeed.torch.Loader(spec))

    seen = fit(job.folder, make, make)
    assert seen["train"] == seen["val"] == epochs(spec, 3)
    model, runner = Recorder(val=make), trainer(job.folder)
    runner.validate(model)
    runner.test(model)
    assert runner.predict(model) == model.seen["val"] == model.seen["test"] == epochs(spec, 1)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_resume_goes_on_at_the_next_batch(job, spec, wrapper):
    def make():
        return WRAPPERS[wrapper](patchfeed.torch.Loader(spec))

    expected = epochs(spec, 3)
    assert fit(job.folder, make, make, callbacks=checkpoints(job.folder))["train"] == expected
    for kind, step in [("step", 1), ("step", 3), ("step", 5), ("end", 3), ("end", 6)]:
        assert fit(job.folder, make, make, f"{kind}-step={step}.ckpt")["train"] == expected[step:], (kind, step)


@pytest.mark.parametrize("checkpoint", ["step-step=1.ckpt", "end-step=3.ckpt"])
def test_a_resume_on_other_subjects_is_refused(job, spec, checkpoint):
    fit(job.folder, lambda: patchfeed.torch.Loader(spec), callbacks=checkpoints(job.folder))
    with patchfeed.Loader(spec) as loader:
        fewer = job.spec(sampler={"kind": "uniform", "samples": 12}, batch=4, subjects={"ids": loader.subjects[1:]})
    with pytest.raises(patchfeed.StateError, match="subjects"):
        fit(job.folder, lambda: patchfeed.torch.Loader(fewer), checkpoint=checkpoint)


@pytest.mark.parametrize("name", ["uniform", "label"])
def test_the_first_release_s_checkpoint_over_padded_files_resumes(tmp_path, name):
    released.write_data(tmp_path)
    spec, _ = released.streams(tmp_path)[name]
    fit(tmp_path, lambda: patchfeed.torch.Loader(spec), callbacks=checkpoints(tmp_path))
    (path,) = tmp_path.rglob("end-step=4.ckpt")
    saved = torch.load(path, weights_only=False)
    (state,) = saved["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    state["digests"] = json.loads(released.STATES.read_text())[name]["state"]["digests"]
    torch.save(saved, path)
    assert fit(tmp_path, lambda: patchfeed.torch.Loader(spec), checkpoint=path.name)["train"] == epochs(spec, 3)[4:]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_cycled_beside_a_longer_loader_every_round_is_new_also_after_a_resume(job, spec, wrapper):
    def make():
        return [WRAPPERS[wrapper](patchfeed.torch.Loader(spec)), range(7)]

    # Each of the trainer's epochs has two whole rounds, and one step of a third.
    rounds = epochs(spec, 9)
    expected = rounds[0:7] + rounds[9:16] + rounds[18:25]
    assert fit(job.folder, make, callbacks=checkpoints(job.folder))["train"] == expected
    for kind, step in [("step", 10), ("step", 11), ("end", 7)]:
        resumed = fit(job.folder, make, checkpoint=f"{kind}-step={step}.ckpt")["train"]
        assert resumed == expected[step:], (kind, step)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_resume_from_a_checkpoint_that_validation_saved_with_epochs_cut_short(job, spec, wrapper):
    def make():
        return WRAPPERS[wrapper](patchfeed.torch.Loader(spec))

    options = {"limit_train_batches": 2, "val_check_interval": 1, "limit_val_batches": 1}
    saver = ModelCheckpoint(job.folder, "val-{step}", save_on_train_epoch_end=False, save_top_k=-1)
    expected = [batch for step, batch in enumerate(epochs(spec, 3)) if step % 3 < 2]
    assert fit(job.folder, make, make, callbacks=[saver], **options)["train"] == expected
    for step in (2, 3):
        assert fit(job.folder, make, make, f"val-step={step}.ckpt", **options)["train"] == expected[step:], step


class Endless(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        while True:
            yield from self.loader


def test_beside_an_iterable_with_no_length(job, spec):
    def make():
        return [patchfeed.torch.Loader(spec), Endless([0])]

    assert fit(job.folder, make, max_steps=7)["train"] == epochs(spec, 3)[:7]


def test_a_wrapper_that_hides_the_place_is_refused_at_a_resume(job, spec):
    def make():
        return DataLoader(Endless(patchfeed.torch.Loader(spec)), batch_size=None)

    assert fit(job.folder, make, max_steps=6, callbacks=checkpoints(job.folder))["train"] == epochs(spec, 2)
    with pytest.raises(patchfeed.UsageError, match="the bare patchfeed.torch.Loader"):
        fit(job.folder, make, checkpoint="step-step=4.ckpt", max_steps=6)


@pytest.mark.parametrize("wrapper", ["bare", "DataLoader"])
def test_loaders_that_are_made_anew_for_each_epoch_go_on(job, spec, wrapper):
    seen = fit(job.folder, lambda: WRAPPERS[wrapper](patchfeed.torch.Loader(spec)), reload_dataloaders_every_n_epochs=1)
    assert seen["train"] == epochs(spec, 3)


def test_overfitting_repeats_its_batches_and_numpy_batches_work(job, spec):
    assert fit(job.folder, lambda: patchfeed.Loader(spec), overfit_batches=2)["train"] == epochs(spec, 1)[:2] * 3


def test_torchdata_resumes_within_an_epoch(job):
    with patchfeed.torch.Loader(job.path) as loader:
        wrapped = StatefulDataLoader(loader, batch_size=None)
        job.check_epoch(wrapped)
        list(itertools.islice(wrapped, 5))
        state = wrapped.state_dict()
    with patchfeed.torch.Loader(job.path) as loader:
        wrapped = StatefulDataLoader(loader, batch_size=None)
        wrapped.load_state_dict(state)
        assert_same(valid_rows(wrapped), dump(job.path, "--epoch", 1, "--start", 5))
        assert_same(valid_rows(wrapped), dump(job.path, "--epoch", 2))
