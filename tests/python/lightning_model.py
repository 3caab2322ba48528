"""A Lightning module that records the batches it is given."""

import collections

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


def centers(batch):
    """A batch's samples, as a value that can be compared."""
    return torch.column_stack([torch.as_tensor(batch["subject"]), torch.as_tensor(batch["center"])]).tolist()


class Recorder(lightning.LightningModule):
    """`train` and `val` make the loaders. Of a list of training loaders, the first is recorded."""

    def __init__(self, train=None, val=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.make_train, self.make_val = train, val
        self.seen = collections.defaultdict(list)

    def train_dataloader(self):
        return self.make_train()

    def val_dataloader(self):
        return self.make_val() if self.make_val else []

    test_dataloader = predict_dataloader = val_dataloader

    def training_step(self, batch):
        self.seen["train"].append(centers(batch[0] if isinstance(batch, list) else batch))
        return self.weight**2

    def validation_step(self, batch):
        self.seen["val"].append(centers(batch))

    def test_step(self, batch):
        self.seen["test"].append(centers(batch))

    def predict_step(self, batch):
        return centers(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(folder, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": 3, "num_sanity_val_steps": 0, "enable_checkpointing": "callbacks" in options} | options
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **options)


def checkpoints(folder):
    """Callbacks that save step-step=N.ckpt after every step, and end-step=N.ckpt after every epoch."""
    return [
        ModelCheckpoint(folder, "step-{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "end-{step}", every_n_epochs=1, save_top_k=-1),
    ]


def fit(folder, train, val=None, checkpoint=None, **options):
    model = Recorder(train, val)
    trainer(folder, **options).fit(model, ckpt_path=checkpoint and folder / checkpoint)
    return dict(model.seen)
