"""Small preprocessed folders, written by nnU-Net's own code, and trainers over them."""

import json

import numpy as np
import torch
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.utilities.label_handling.label_handling import LabelManager

NAME = "Dataset001_Phantoms"
CLASSES = {"background": 0, "a": 1, "b": 2, "c": 3}
REGIONS = {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "c": 3}
# Two levels lie close to the ends of the range, where the two kinds of gamma differ most.
LEVELS = np.array([0, 0.03, 0.97, 1], "f4")
CHANNELS = 3

# The patch, the strides below the first stage, and what departs from the default.
SETS = {
    "2d": {"patch": [20, 24], "strides": [[2, 2], [2, 2]], "shape": [6, 40, 44]},
    "3d_fullres": {"patch": [12, 12, 16], "strides": [[2, 2, 2], [2, 2, 2]]},
    "thick_slices": {"patch": [4, 20, 20], "strides": [[1, 2, 2], [2, 2, 2]], "shape": [8, 36, 40]},
    "regions": {"patch": [12, 12, 12], "strides": [[2, 2, 2], [2, 2, 2]], "labels": REGIONS, "masked": True},
    "ignore": {"patch": [8, 8, 12], "strides": [[2, 2, 2], [2, 2, 2]], "labels": CLASSES | {"ignore": 4}},
    "ignored_regions": {"patch": [8, 8, 12], "strides": [[2, 2, 2], [2, 2, 2]], "labels": REGIONS | {"ignore": 4}},
    "cascade": {"patch": [12, 12, 12], "strides": [[2, 2, 2], [2, 2, 2]], "cascade": True},
}


def phantom(rng, shape, number, labels, masked):
    """Three balls in a row along the diagonal, in two channels of tiles and a smooth one."""
    places = np.indices(shape)
    unit = (places + 0.5) / np.reshape(shape, (3, 1, 1, 1))
    seg = np.zeros(shape, "i1")
    # The first case has no foreground, and the second lacks a class.
    for label, at, radius in [(1, 0.45, 0.25), (2, 0.62, 0.17), (3, 0.85, 0.14)][: 2 * number]:
        seg[((unit - at) ** 2).sum(0) < radius**2] = label
    tiles = LEVELS[(places[0] // 5 + places[1] // 4 + 2 * (places[2] // 5)) % 4]
    data = np.stack([tiles, tiles, seg + unit.sum(0) - 1 + rng.normal(0, 0.1, shape)]).astype("f4")
    if "ignore" in labels:
        seg[unit[1] < 0.4] = labels["ignore"]
    if masked:
        outside = (((unit - 0.5) ** 2).sum(0) > 0.55**2) & (seg == 0)
        seg[outside], data[:, outside] = -1, 0
    return data, seg[None]


def configuration(patch, strides, masked, batch):
    rank = len(patch)
    return {
        "data_identifier": "arrays",
        "batch_size": batch,
        "patch_size": patch,
        "spacing": [1] * rank,
        "use_mask_for_norm": [masked, False, masked],
        "batch_dice": False,
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": {
                "n_stages": 3,
                "features_per_stage": [2, 2, 2],
                "conv_op": f"torch.nn.Conv{rank}d",
                "kernel_sizes": [[3] * rank] * 3,
                "strides": [[1] * rank, *strides],
                "n_conv_per_stage": 1,
                "n_conv_per_stage_decoder": 1,
            },
            "_kw_requires_import": ["conv_op"],
        },
    }


class PhantomSet:
    def __init__(self, folder, patch_environment, kind, batch=4, dataset_class=nnUNetDatasetBlosc2):
        keys = {"shape": [22, 24, 28], "labels": CLASSES, "masked": False, "cascade": False} | SETS[kind]
        labels = keys["labels"]
        self.base = folder / "preprocessed" / NAME
        self.previous = folder / "previous"
        for made in (self.base / "arrays", self.previous):
            made.mkdir(parents=True)
        patch_environment.setenv("nnUNet_preprocessed", str(folder / "preprocessed"))
        patch_environment.setenv("nnUNet_results", str(folder / "results"))
        patch_environment.setenv("nnUNet_n_proc_DA", "0")

        order = [1, 2, 3] if "whole" in labels else None
        self.description = {"channel_names": dict.fromkeys("012", "MR"), "labels": labels, "regions_class_order": order}
        own = configuration(keys["patch"], keys["strides"], keys["masked"], batch)
        configurations = {"own": own | {"previous_stage": "low"}, "low": own} if keys["cascade"] else {"own": own}
        self.plans = {"dataset_name": NAME, "plans_name": "plans", "configurations": configurations}

        manager = LabelManager(labels, order)
        classes = list(manager.foreground_regions if manager.has_regions else manager.foreground_labels)
        classes += [[-1, *manager.all_labels]] if manager.has_ignore_label else []
        rng = np.random.default_rng(0)
        for number in range(6):
            shape = np.add(keys["shape"], rng.integers(-2, 3, 3))
            # One case is thinner than the patch.
            shape[1] = keys["patch"][-2] - 3 if number == 2 else shape[1]
            data, seg = phantom(rng, tuple(shape), number, labels, keys["masked"])
            properties = {"class_locations": DefaultPreprocessor._sample_foreground_locations(seg, classes)}
            layout = {"chunks": (1, 8, 16, 16), "blocks": (1, 4, 8, 8)} if dataset_class is nnUNetDatasetBlosc2 else {}
            stored = seg.astype("i2" if number == 3 else "i1")
            dataset_class.save_case(data, stored, properties, str(self.base / "arrays" / f"case_{number}"), **layout)
            dataset_class.save_seg(np.roll(seg[0], 1, 2).clip(0).astype("u1"), str(self.previous / f"case_{number}"))
        names = [f"case_{number}" for number in range(6)]
        (self.base / "splits_final.json").write_text(json.dumps([{"train": names[:4], "val": names[4:]}]))
        (self.base / "dataset_fingerprint.json").write_text("{}")

    def trainer(self, trainer_class, fold="all", resumes=False, **attributes):
        plans = json.loads(json.dumps(self.plans)) | {"continue_training": resumes}
        trainer = trainer_class(plans, "own", fold, self.description, torch.device("cpu"))
        if trainer.is_cascaded:
            trainer.folder_with_segs_from_previous_stage = str(self.previous)
        vars(trainer).update(attributes)
        trainer._set_batch_size_and_oversample()
        return trainer
