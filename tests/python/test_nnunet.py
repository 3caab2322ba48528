"""PatchfeedTrainer inside nnU-Net."""

import json
import sys
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import patchfeed
import pytest
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2, nnUNetDatasetNumpy
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDAOrd0 import nnUNetTrainer_DASegOrd0
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoDA import nnUNetTrainerNoDA
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoMirroring import (
    nnUNetTrainerNoMirroring,
)
from nnunetv2.utilities.find_class_by_name import recursive_find_python_class
from patchfeed import nnunet
from patchfeed.nnunet import PatchfeedTrainer
from python.nnunet_sets import SETS, PhantomSet

pytestmark = pytest.mark.filterwarnings("ignore:.*has no foreground in these subjects")


class Unaugmented(PatchfeedTrainer):
    def patchfeed_spec(self, spec, training):
        spec["augment"] = [{name: keys | {"p": 0}} for step in spec.get("augment", []) for name, keys in step.items()]
        return spec


def assert_same_windows(ours, stock, size):
    """Has nnU-Net's validation loader cut out each window that ours drew."""
    drawn = list(ours.loader)
    ours.loader.set_epoch(0)
    for raw, batch in zip(drawn, ours, strict=False):
        starts = iter((raw["center"] - torch.tensor(size) // 2).tolist())
        stock.get_indices = lambda batch=batch: batch["keys"]
        stock.get_bbox = lambda *_, starts=starts: (start := next(starts), np.add(start, size).tolist())
        expected = stock.generate_train_batch()
        assert len(batch["target"]) == 2
        for own, theirs in zip([batch["data"], *batch["target"]], [expected["data"], *expected["target"]], strict=True):
            assert (own.dtype, own.shape, own.is_contiguous()) == (theirs.dtype, theirs.shape, True)
            assert own.numpy().tobytes() == theirs.numpy().tobytes()


@pytest.mark.parametrize(
    ("kind", "dataset_class"), [*((kind, nnUNetDatasetBlosc2) for kind in SETS), ("cascade", nnUNetDatasetNumpy)]
)
def test_without_augmentation_a_window_has_nnunets_bytes(tmp_path, monkeypatch, kind, dataset_class):
    # nnU-Net unpacks in a pool of processes, each of which would import torch.
    monkeypatch.setattr("multiprocessing.context.SpawnContext.Pool", lambda _, count: ThreadPool(1))
    phantoms = PhantomSet(tmp_path, monkeypatch, kind, batch=6, dataset_class=dataset_class)
    ours = phantoms.trainer(Unaugmented, num_iterations_per_epoch=5, num_val_iterations_per_epoch=5, patchfeed_seed=1)
    loaders = ours.get_dataloaders()
    # nnU-Net draws one training batch at once. It may augment a read-only mapping of a .npy in place, and crash.
    monkeypatch.setattr(nnUNetTrainer, "get_training_transforms", lambda *_, **__: None)
    stock = phantoms.trainer(nnUNetTrainer).get_dataloaders()[1].data_loader
    for batches in loaders:
        with batches.loader:
            assert_same_windows(batches, stock, [1, *SETS[kind]["patch"]][-3:])


def short_run(phantoms, epochs, resumes=False):
    seen = []

    class Recording(PatchfeedTrainer):
        def train_step(self, batch):
            seen.append(batch["data"].clone())
            return super().train_step(batch)

    steps = {"num_iterations_per_epoch": 2, "num_val_iterations_per_epoch": 1}
    trainer = phantoms.trainer(Recording, 0, resumes, num_epochs=epochs, patchfeed_seed=5, **steps)
    trainer.logger.plot_progress_png = lambda folder: None
    if resumes:
        trainer.load_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    trainer.run_training()
    return trainer, torch.stack(seen)


@pytest.mark.parametrize("kind", ["2d", "ignore", "ignored_regions", "cascade"])
def test_it_trains_and_stock_nnunet_predicts_from_its_checkpoint(tmp_path, monkeypatch, kind):
    trainer, seen = short_run(PhantomSet(tmp_path, monkeypatch, kind), 1)
    assert np.isfinite(trainer.logger.get_value("train_losses", step=-1))
    assert type(trainer).__name__ == "Recording"
    with pytest.raises(patchfeed.UsageError, match="closed"):
        next(trainer.dataloader_train)

    predictor = nnUNetPredictor(device=torch.device("cpu"))
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, [0])
    assert predictor.trainer_name == "nnUNetTrainer"
    assert predictor.allowed_mirroring_axes == tuple(range(len(SETS[kind]["patch"])))
    assert torch.equal(predictor.network(seen[0]), trainer.network(seen[0])[0])


def test_a_continued_run_goes_on_with_the_next_epoch(tmp_path, monkeypatch):
    phantoms = PhantomSet(tmp_path, monkeypatch, "3d_fullres")
    _, whole = short_run(phantoms, 2)
    _, first = short_run(phantoms, 1)
    _, rest = short_run(phantoms, 2, resumes=True)
    assert torch.equal(torch.cat([first, rest]), whole)
    assert not torch.equal(first, rest)


def test_the_folds_are_nnunets(tmp_path, monkeypatch):
    trainer = PhantomSet(tmp_path, monkeypatch, "3d_fullres", batch=60).trainer(PatchfeedTrainer, 0, patchfeed_seed=0)
    for batches, numbers in zip(trainer.get_dataloaders(), [range(4), range(4, 6)], strict=True):
        with batches.loader:
            assert set(next(batches)["keys"]) == {f"case_{number}" for number in numbers}


def test_ranks_get_nnunets_uneven_shares_and_draws_of_their_own(tmp_path, monkeypatch):
    phantoms = PhantomSet(tmp_path, monkeypatch, "3d_fullres", batch=8)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 3)
    monkeypatch.setenv("WORLD_SIZE", "3")
    firsts = []
    for rank, (rows, forced) in enumerate([(3, 0), (3, 1), (2, 2)]):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        monkeypatch.setenv("RANK", str(rank))
        trainer = phantoms.trainer(PatchfeedTrainer, 0, is_ddp=True, local_rank=rank, patchfeed_seed=0)
        training, validation = trainer.get_dataloaders()
        with training.loader, validation.loader:
            firsts.append(next(training)["data"][0].numpy().tobytes())
            middles = torch.stack([next(validation)["target"][0][:, 0, 6, 6, 8] > 0 for _ in range(100)])
        assert (middles.float().mean(0) > 0.9).tolist() == [False] * (rows - forced) + [True] * forced
    assert len(set(firsts)) == 3


@pytest.mark.parametrize(
    ("other", "method"), [(nnUNetTrainerNoDA, "get_training_transforms"), (nnUNetTrainer_DASegOrd0, "get_")]
)
@pytest.mark.parametrize("entry", ["initialize", "get_dataloaders"])
def test_a_change_that_would_be_ignored_is_refused(tmp_path, monkeypatch, other, method, entry):
    trainer = PhantomSet(tmp_path, monkeypatch, "2d").trainer(type("Mixed", (PatchfeedTrainer, other), {}))
    with pytest.raises(patchfeed.UsageError, match=f"Mixed changes {method}.* would ignore.*patchfeed_spec"):
        getattr(trainer, entry)()


def test_other_changes_are_honoured(tmp_path, monkeypatch):
    class Changed(PatchfeedTrainer, nnUNetTrainerNoMirroring):
        @staticmethod
        def build_network_architecture(plans_manager, *arguments, **keys):
            return nnUNetTrainer.build_network_architecture(plans_manager, *arguments, **keys)

    class Further(Changed):
        pass

    phantoms = PhantomSet(tmp_path, monkeypatch, "2d")
    trainer = phantoms.trainer(Further, probabilistic_oversampling=True, oversample_foreground_percent=0.4)
    trainer.on_train_start()
    trainer.on_train_end()
    spec = json.loads(Path(trainer.output_folder, "patchfeed.json").read_text())
    assert spec["sampler"]["foreground"] == 0.4
    assert not any("flip" in step for step in spec["augment"])
    checkpoint = torch.load(f"{trainer.output_folder}/checkpoint_final.pth", weights_only=False)
    assert (checkpoint["trainer_name"], checkpoint["inference_allowed_mirroring_axes"]) == ("Changed", None)


def test_a_cascade_without_its_first_stage_says_what_to_train(tmp_path, monkeypatch):
    phantoms = PhantomSet(tmp_path, monkeypatch, "cascade")
    (phantoms.previous / "case_3.b2nd").unlink()
    with pytest.raises(
        patchfeed.DataError, match="previous: has no prediction .* case_3; first train all folds of low"
    ):
        phantoms.trainer(PatchfeedTrainer).get_dataloaders()


def test_one_command_lets_nnunet_find_the_trainer(tmp_path, monkeypatch):
    trainers = tmp_path / "training" / "nnUNetTrainer"
    monkeypatch.setattr("nnunetv2.__path__", [str(tmp_path)])
    monkeypatch.setattr(sys, "argv", ["nnunet.py"])
    nnunet.main()
    nnunet.main()
    assert recursive_find_python_class(str(trainers), "PatchfeedTrainer", None) is PatchfeedTrainer
    monkeypatch.setitem(sys.modules, "patchfeed.nnunet", None)
    assert recursive_find_python_class(str(trainers), "AnotherTrainer", None) is None

    (trainers / "patchfeed_trainer.py").write_text("# Mine.\n")
    with pytest.raises(SystemExit, match="somebody else's file"):
        nnunet.main()
