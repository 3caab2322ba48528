"""Real Lightning and torchdata save and restore the loader. slow_checks installs them and runs this."""

import itertools

import lightning
import patchfeed.torch
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from programs import dump
from python.jobs import assert_same, valid_rows
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(lightning.LightningModule):
    def __init__(self, spec_path):
        super().__init__()
        self.spec_path = spec_path
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.centers = []

    def train_dataloader(self):
        return patchfeed.torch.Loader(self.spec_path)

    def training_step(self, batch):
        self.centers.append(batch["center"])
        return self.weight * batch["image"].mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(job, checkpoint=None, **options):
    model = Recorder(job.path)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, default_root_dir=job.folder, **quiet, **options)
    trainer.fit(model, ckpt_path=checkpoint)
    return torch.cat(model.centers)


def test_lightning_resumes_within_an_epoch_and_at_its_end(job):
    expected = torch.cat([torch.from_numpy(dump(job.path, "--epoch", epoch)["center"]) for epoch in range(3)])
    within = ModelCheckpoint(job.folder, "within-{step}", every_n_train_steps=150, save_top_k=-1)
    at_end = ModelCheckpoint(job.folder, "end-{step}", every_n_epochs=1, save_top_k=-1)
    assert torch.equal(fit(job, callbacks=[within, at_end]), expected)
    assert torch.equal(fit(job, job.folder / "within-step=150.ckpt"), expected[2002 + (150 - 126) * 16 :])
    assert torch.equal(fit(job, job.folder / "end-step=126.ckpt"), expected[2002:])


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
