"""An nnU-Net trainer whose batches come from patchfeed.

python -m patchfeed.nnunet
nnUNetv2_train DATASET CONFIGURATION FOLD -tr PatchfeedTrainer
"""

import argparse
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

try:
    import nnunetv2
except ModuleNotFoundError as error:
    if error.name != "nnunetv2":
        raise
    raise ModuleNotFoundError("patchfeed.nnunet needs nnU-Net; pip install nnunetv2", name="nnunetv2") from None
import numpy as np
import torch
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2, nnUNetDatasetNumpy
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from patchfeed import _nnunet_spec
from patchfeed._errors import DataError, UsageError
from patchfeed.torch import Loader

__all__ = ["PatchfeedTrainer"]

_ENDINGS = {nnUNetDatasetBlosc2: "b2nd", nnUNetDatasetNumpy: "npy"}

# nnU-Net imports every module in its trainers' folder, so this one must do no harm once patchfeed is uninstalled.
_FINDER = '''"""Written by `python -m patchfeed.nnunet`, so that nnU-Net finds PatchfeedTrainer. You may delete it."""


def __getattr__(name):
    if name != "PatchfeedTrainer":
        raise AttributeError(name)
    from patchfeed.nnunet import PatchfeedTrainer

    return PatchfeedTrainer
'''


class PatchfeedTrainer(nnUNetTrainer):  # type: ignore[misc]
    """nnUNetTrainer, with patchfeed in place of its loaders and their worker processes."""

    # Of the windows and their augmentation. With None, each start draws one from numpy.random.
    patchfeed_seed: int | None = None
    # Further arguments of patchfeed.torch.Loader, such as memory or address.
    patchfeed_options: Mapping[str, Any] = {}

    def patchfeed_spec(self, spec: dict[str, Any], training: bool) -> dict[str, Any]:
        """A subclass changes its sampling or augmentation here. `spec` does what nnU-Net would."""
        return spec

    def initialize(self) -> None:
        self._refuse_ignored_changes()
        super().initialize()

    def get_dataloaders(self) -> tuple[Iterator[dict[str, Any]], Iterator[dict[str, Any]]]:
        self._refuse_ignored_changes()
        datasets = self.get_tr_and_val_datasets()
        for dataset in datasets:
            self._check_dataset(dataset)
        if isinstance(datasets[0], nnUNetDatasetNumpy):
            self._unpack()
        seed = int(np.random.randint(2**31)) if self.patchfeed_seed is None else self.patchfeed_seed
        self.print_to_log_file(f"Batches come from patchfeed, with patchfeed_seed {seed}")
        return self._batches(datasets[0], seed, True), self._batches(datasets[1], seed, False)

    def on_train_end(self) -> None:
        super().on_train_end()
        for batches in (self.dataloader_train, self.dataloader_val):
            if isinstance(batches, _Batches):
                batches.loader.close()

    def save_checkpoint(self, filename: str) -> None:
        """nnU-Net saves the class's name, and looks it up to predict. It gets one that needs no patchfeed."""
        own = type(self)
        builder = next(one for one in own.__mro__ if "build_network_architecture" in vars(one))
        self.__class__ = type((builder if issubclass(builder, nnUNetTrainer) else own).__name__, (own,), {})
        try:
            super().save_checkpoint(filename)
        finally:
            self.__class__ = own

    def _refuse_ignored_changes(self) -> None:
        changed = [
            name
            for name in ("get_training_transforms", "get_validation_transforms")
            if inspect.getattr_static(self, name) is not vars(nnUNetTrainer)[name]
        ]
        if super().get_dataloaders.__func__ is not nnUNetTrainer.get_dataloaders:
            changed.append("get_dataloaders")
        if changed:
            raise UsageError(
                f"{type(self).__name__} changes {' and '.join(changed)}, which PatchfeedTrainer would ignore; make "
                "the change to the augmentation in patchfeed_spec(), or derive from nnUNetTrainer"
            )

    def _check_dataset(self, dataset: Any) -> None:
        if type(dataset) not in _ENDINGS:
            raise UsageError(
                f"{type(self).__name__} reads its cases with {type(dataset).__name__}, which PatchfeedTrainer would "
                "ignore; name the files in patchfeed_spec(), or derive from nnUNetTrainer"
            )
        if not self.is_cascaded:
            return
        folder = Path(dataset.folder_with_segs_from_previous_stage)
        ending = "b2nd" if isinstance(dataset, nnUNetDatasetBlosc2) else "npz"
        if missing := [name for name in dataset.identifiers if not (folder / f"{name}.{ending}").exists()]:
            raise DataError(
                f"{folder}: has no prediction for {len(missing)} of the cases, such as {missing[0]}; first train all "
                f"folds of {self.configuration_manager.previous_stage_name} with -tr {type(self).__name__}, or copy "
                "another trainer's predicted_next_stage there"
            )

    def _unpack(self) -> None:
        """nnU-Net does this too, but only once its loaders are open."""
        if self.local_rank == 0:
            nnUNetDatasetNumpy.unpack_dataset(self.preprocessed_dataset_folder)
        if self.is_ddp:
            torch.distributed.barrier()

    def _batches(self, dataset: Any, seed: int, training: bool) -> "_Batches":
        write = _nnunet_spec.training_spec if training else _nnunet_spec.validation_spec
        spec = write(self, dataset, _ENDINGS[type(dataset)])
        # As in nnU-Net, each rank draws by itself, with its own batch and share of foreground.
        spec["seed"] = int(np.random.SeedSequence([seed, self.local_rank, training]).generate_state(1)[0])
        spec = self.patchfeed_spec(spec, training)
        if training and self.local_rank == 0:
            Path(self.output_folder, "patchfeed.json").write_text(json.dumps(spec, indent=2))
        loader = Loader(spec, rank=0, world=1, **self.patchfeed_options)
        loader.set_epoch(self.current_epoch)
        is_2d = len(self.configuration_manager.patch_size) == 2
        return _Batches(loader, _nnunet_spec.target_names(self), is_2d)


class _Batches(Iterator[dict[str, Any]]):
    """A loader's epochs without end, in the form of nnU-Net's batches."""

    def __init__(self, loader: Loader, targets: list[str] | None, is_2d: bool) -> None:
        self.loader = loader
        self._epoch = iter(loader)
        self._ids = np.array(loader.subjects)
        self._targets = targets
        self._is_2d = is_2d

    def __next__(self) -> dict[str, Any]:
        while (batch := next(self._epoch, None)) is None:
            self._epoch = iter(self.loader)

        def tensor(name: str) -> torch.Tensor:
            return batch[name].squeeze(2) if self._is_2d else batch[name]

        return {
            "data": torch.cat([tensor("data"), tensor("previous")], dim=1) if "previous" in batch else tensor("data"),
            "target": tensor("target") if self._targets is None else [tensor(name) for name in self._targets],
            "keys": self._ids[batch["subject"].tolist()],
        }


def main() -> None:
    parser = argparse.ArgumentParser("python -m patchfeed.nnunet", description="Lets nnU-Net find PatchfeedTrainer.")
    trainers = Path(nnunetv2.__path__[0], "training", "nnUNetTrainer")
    parser.add_argument("folder", nargs="?", type=Path, default=trainers, help="by default, that of nnU-Net's trainers")
    folder = parser.parse_args().folder.resolve()
    path = folder / "patchfeed_trainer.py"
    try:
        if path.exists() and not path.read_text().startswith(_FINDER[:42]):
            sys.exit(f"{path}: is somebody else's file; rename it, or name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(_FINDER)
    except OSError as error:
        sys.exit(f"{path}: {error.strerror}; name a folder of your own, as in python -m patchfeed.nnunet ~/trainers")
    setting = "" if folder == trainers.resolve() else f"set nnUNet_extTrainer={folder} and "
    print(f"Wrote {path}\nNow {setting}give nnUNetv2_train -tr PatchfeedTrainer")


if __name__ == "__main__":
    main()
