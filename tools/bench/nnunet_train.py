"""One training and validation by nnU-Net, on a schedule that one core can finish. nnunet_dice.py starts it.

Arguments: the plans' file, the configuration, the loader (nnunet or patchfeed) and the seed.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.run.run_training import maybe_load_checkpoint
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer


def trainer_of(plans: Path, configuration: str, loader: str) -> Any:
    """As nnUNetv2_train makes it, for fold 0 on the CPU."""
    trainer_class = nnUNetTrainer
    if loader == "patchfeed":
        from patchfeed.nnunet import PatchfeedTrainer

        trainer_class = PatchfeedTrainer
    description = json.loads(plans.with_name("dataset.json").read_text())
    settings = json.loads(plans.read_text()) | {"continue_training": False}
    return trainer_class(settings, configuration, 0, description, torch.device("cpu"))


def main(plans: str, configuration: str, loader: str, seed: str) -> None:
    torch.manual_seed(int(seed))
    np.random.seed(int(seed))
    trainer = trainer_of(Path(plans), configuration, loader)
    trainer.num_epochs = 10
    trainer.num_val_iterations_per_epoch = 5
    trainer.initialize()
    # A CPU's convolutions are a fifth faster in this layout.
    trainer.network.to(memory_format=torch.channels_last_3d)
    # As with --c. A run that was stopped goes on from its last checkpoint.
    maybe_load_checkpoint(trainer, continue_training=True, validation_only=False)
    if trainer.current_epoch < trainer.num_epochs:
        trainer.run_training()
    # As with --disable_tta. Eight mirrored passes would take longer than the training.
    trainer.inference_allowed_mirroring_axes = None
    trainer.perform_actual_validation()


if __name__ == "__main__":
    main(*sys.argv[1:])
