"""nnU-Net's loader and transforms, written as a spec.

Each function takes an initialised nnUNetTrainer. A 2-D configuration is one of slices, with a first axis of length 1.
"""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from patchfeed._errors import UsageError

Spec = dict[str, Any]


def validation_spec(trainer: Any, dataset: Any, ending: str) -> Spec:
    """Windows as they are stored. `dataset` is nnU-Net's, and `ending` that of its arrays."""
    size = _in_3d(trainer.configuration_manager.patch_size)
    labels = trainer.label_manager
    folder = os.path.abspath(dataset.source_folder)
    target: Spec = {"source": "seg", "size": size, "interpolation": "vote"}
    if labels.has_regions:
        target["regions"] = [_labels_of(region) for region in labels.foreground_regions]
        if labels.has_ignore_label:
            target["ignore"] = int(labels.ignore_label)
    else:
        target["dtype"] = "int16"
    if smaller := [factors for factors in _target_factors(trainer) or [] if max(factors) > 1]:
        target["downsample"] = smaller
    spec: Spec = {
        "sources": {
            "data": {"path": f"{folder}/{{id}}.{ending}", "axes": "czyx"},
            # -1 marks what lies outside the scan's non-zero voxels.
            "seg": {"path": f"{folder}/{{id}}_seg.{ending}", "axes": "czyx", "kind": "label", "remap": {-1: 0}},
        },
        "subjects": {"ids": [str(name) for name in dataset.identifiers]},
        "sampler": _sampler(trainer, size, trainer.num_val_iterations_per_epoch),
        "fields": {"data": {"source": "data", "size": size, "dtype": "float32"}, "target": target},
        "batch": int(trainer.batch_size),
    }
    if trainer.is_cascaded:
        previous = os.path.abspath(dataset.folder_with_segs_from_previous_stage)
        # nnU-Net unpacks its preprocessed folder, but not a stage's predictions.
        name = "{id}.b2nd" if ending == "b2nd" else "{id}.npz:/seg"
        spec["sources"]["previous"] = {"path": f"{previous}/{name}", "axes": "zyx", "kind": "label"}
        classes = _labels_of(labels.foreground_labels)
        spec["fields"]["previous"] = {"source": "previous", "size": size, "interpolation": "vote", "regions": classes}
    return spec


def training_spec(trainer: Any, dataset: Any, ending: str) -> Spec:
    spec = validation_spec(trainer, dataset, ending)
    rotation, in_plane, enlarged, mirrored = trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    rank = len(trainer.configuration_manager.patch_size)
    window = _in_3d(enlarged)
    spec["sampler"] = _sampler(trainer, window, trainer.num_iterations_per_epoch)
    spec["augment"] = _steps(_degrees_of(rotation), [1, 2] if in_plane or rank == 2 else [0, 1, 2])
    if mirrored is not None and len(mirrored) > 0:
        spec["augment"].append({"flip": {"axes": [int(axis) + 3 - rank for axis in mirrored]}})
    # nnU-Net cuts the enlarged window out, pads it, and only then augments.
    for field in spec["fields"].values():
        field["crop"] = window
    spec["fields"]["data"]["fill_first"] = True
    if masked := [c for c, is_masked in enumerate(trainer.configuration_manager.use_mask_for_norm or []) if is_masked]:
        spec["sources"]["nonzero"] = spec["sources"]["seg"] | {"remap": {-1: 0, 0: 1}}
        spec["fields"]["data"]["mask"] = {"source": "nonzero", "channels": masked}
    if trainer.is_cascaded:
        spec["fields"]["previous"]["perturb"] = True
        spec["augment"] += [
            # nnU-Net asks for 1 to 8, which scikit-image rounds down to half voxels.
            {"morphology": {"p": 0.4, "class_p": 0.5, "radius": [1, 7.5]}},
            {"drop_component": {"p": 0.2, "class_p": 0.5, "below": 0.15}},
        ]
    return spec


def target_names(trainer: Any) -> list[str] | None:
    """The tensors that make up the list `target`, or None without deep supervision."""
    every = _target_factors(trainer)
    if every is None:
        return None
    numbers = iter(range(1, len(every) + 1))
    return [f"target_{next(numbers)}" if max(factors) > 1 else "target" for factors in every]


def _sampler(trainer: Any, window: list[int], steps: int) -> Spec:
    labels, batch = trainer.label_manager, int(trainer.batch_size)
    classes = labels.foreground_regions if labels.has_regions else labels.foreground_labels
    size = _in_3d(trainer.configuration_manager.patch_size)
    sampler: Spec = {
        "kind": "label",
        "source": "seg",
        "samples": batch * max(1, int(steps)),
        "size": window,
        "overhang": [max(0, math.ceil((outer - inner) / 2)) for outer, inner in zip(window, size, strict=True)],
        "clamp": "low",
        "classes": {"+".join(map(str, sorted(set(_labels_of(one))))): 1 for one in classes},
    }
    share = float(trainer.oversample_foreground_percent)
    if trainer.probabilistic_oversampling:
        sampler["foreground"] = share
    else:
        sampler["foreground_rows"] = {"last": batch - round(batch * (1 - share))}
    if labels.has_ignore_label:
        sampler["background"] = sorted({0, *_labels_of(labels.all_labels)})
    return sampler


def _steps(degrees: list[float], axes: list[int]) -> list[Spec]:
    return [
        {"rotate": {"p": 0.2, "degrees": degrees, "axes": axes}},
        {"scale": {"p": 0.2, "factor": [0.7, 1.4], "axes": axes}},
        {"noise": {"p": 0.1, "sigma": [0, 0.1], "shared": True}},
        {"blur": {"p": 0.2, "channel_p": 0.5, "sigma": [0.5, 1], "per_axis": True}},
        {"brightness": {"p": 0.15, "factor": [0.75, 1.25]}},
        {"contrast": {"p": 0.15, "factor": [0.75, 1.25]}},
        {"low_resolution": {"p": 0.25, "channel_p": 0.5, "factor": [0.5, 1], "axes": axes}},
        {"gamma": {"p": 0.1, "exponent": [0.7, 1.5], "invert": True}},
        {"gamma": {"p": 0.3, "exponent": [0.7, 1.5]}},
    ]


def _degrees_of(rotation: Any) -> list[float]:
    bounds = [rotation] * 2 if isinstance(rotation, int | float) else rotation
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise UsageError(
            f"rotation_for_DA is {rotation!r}, which patchfeed cannot draw from; return (low, high) in radians from "
            "configure_rotation_dummyDA_mirroring_and_inital_patch_size, or derive from nnUNetTrainer"
        )
    return [round(math.degrees(bound), 9) for bound in bounds]


def _target_factors(trainer: Any) -> list[list[int]] | None:
    scales = trainer._get_deep_supervision_scales()
    if scales is None:
        return None
    rank = len(trainer.configuration_manager.patch_size)
    inverses = [[1 / one for one in (scale if isinstance(scale, Iterable) else [scale] * rank)] for scale in scales]
    if any(not math.isclose(one, round(one)) for inverse in inverses for one in inverse):
        raise UsageError(
            f"the scales of deep supervision are {scales}, and patchfeed shrinks labels by whole factors; return such "
            "scales as 1, 1/2 and 1/3 from _get_deep_supervision_scales, or derive from nnUNetTrainer"
        )
    return [_in_3d([round(one) for one in inverse]) for inverse in inverses]


def _in_3d(lengths: Sequence[int]) -> list[int]:
    return [1] * (3 - len(lengths)) + [int(length) for length in lengths]


def _labels_of(region: int | Iterable[int]) -> list[int]:
    return [int(label) for label in region] if isinstance(region, Iterable) else [int(region)]
