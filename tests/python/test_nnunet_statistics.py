"""PatchfeedTrainer's samples against those of nnU-Net's own loader, as two distributions."""

import numpy as np
import pytest
import torch
from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTansform
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from patchfeed.nnunet import PatchfeedTrainer
from python.nnunet_sets import CHANNELS, PhantomSet
from scipy import stats

pytestmark = pytest.mark.filterwarnings("ignore:.*has no foreground in these subjects")

SAMPLES = 2000
BATCH = 100
# For each of some 30 measures, so that two equal loaders would differ in about one run of 300 of a set.
LEAST_P = 1e-4


def measures_of(data, target, padding):
    """A number for each row, under each name."""
    rows, spatial = len(data), tuple(range(1, data.ndim - 1))
    masks = target if target.dtype == bool else np.concatenate([target == label for label in (1, 2, 3, 4)], axis=1)
    found = {"padding share": padding, "foreground share": masks[:, :3].any(1).mean(spatial)}
    for number in range(masks.shape[1]):
        found[f"volume of class {number}"] = masks[:, number].mean(spatial)
    for number in range(CHANNELS, data.shape[1]):
        found[f"volume of previous class {number - CHANNELS}"] = data[:, number].mean(spatial)
        found[f"misses of previous class {number - CHANNELS}"] = (masks[:, number - CHANNELS] > data[:, number]).mean(
            spatial
        )
    for channel in (0, 2):
        values = data[:, channel].reshape(rows, -1)
        centred = values - values.mean(1, keepdims=True)
        squares = centred * centred
        found[f"mean of channel {channel}"] = values.mean(1)
        found[f"deviation of channel {channel}"] = np.sqrt(squares.mean(1))
        found[f"skewness of channel {channel}"] = (squares * centred).mean(1) / (squares.mean(1) + 1e-4) ** 1.5
        found[f"kurtosis of channel {channel}"] = (squares * squares).mean(1) / (squares.mean(1) + 1e-4) ** 2
    return found | traces_of_steps(data)


def traces_of_steps(data):
    """A step that changes one sample in ten hardly moves a moment, so each gets a measure that it alone disturbs."""
    rows, spatial = len(data), tuple(range(1, data.ndim - 1))
    found = {}
    for axis in spatial:
        found[f"slope on axis {axis}"] = np.median(np.diff(data[:, 2], axis=axis).reshape(rows, -1), axis=1)
    ordered = np.sort(data[:, 0].reshape(rows, -1), axis=1)
    low, high = ordered[:, :1], ordered[:, -1:]
    levels = 1 + (np.diff(ordered, axis=1) > 1e-5).sum(1)
    second = np.where(ordered < high - 1e-5, ordered, low).max(1)
    span = (high - low)[:, 0] + 1e-6
    found["least"], found["most"], found["levels"] = low[:, 0], high[:, 0], np.minimum(levels, 6)
    found["top step"] = np.where(levels == 4, 10 * (high[:, 0] - second) / span, 0.3)
    edges = [np.abs(np.diff(data[:, c], axis=-1)).max(spatial) / (np.ptp(data[:, c], spatial) + 1e-6) for c in (0, 1)]
    found["sharpness between channels"] = np.round(np.abs(edges[0] - edges[1]), 1)
    found["zeros"] = (data[:, 2] == 0).mean(spatial)
    return found


def gather(batches):
    found = [measures_of(*next(batches)) for _ in range(SAMPLES // BATCH)]
    return {name: np.concatenate([one[name] for one in found]).astype("f8").round(3) for name in found[0]}


def measure_stock(phantoms, patch):
    shares = []
    remove_label = RemoveLabelTansform._apply_to_segmentation

    def note_padding(self, segmentation, **parameters):
        shares.append(float((segmentation[0] == -1).float().mean()))
        return remove_label(self, segmentation, **parameters)

    patch.setattr(RemoveLabelTansform, "_apply_to_segmentation", note_padding)
    # It times two ways to the same blur.
    patch.setattr("batchgeneratorsv2.transforms.noise.gaussian_blur.time", lambda: 0)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    np.random.seed(0)
    loader, _ = phantoms.trainer(nnUNetTrainer, enable_deep_supervision=False).get_dataloaders()
    return gather((batch["data"].numpy(), batch["target"].numpy(), np.array(shares[-BATCH:])) for batch in loader)


def measure_ours(phantoms, change=None):
    class Measured(PatchfeedTrainer):
        patchfeed_seed = 0

        def patchfeed_spec(self, spec, training):
            spec["sources"]["stored"] = spec["sources"]["seg"] | {"remap": {}}
            kept = {key: value for key, value in spec["fields"]["target"].items() if key in ("size", "crop")}
            spec["fields"]["stored"] = kept | {
                "source": "stored",
                "dtype": "int16",
                "fill": -1,
                "interpolation": "vote",
            }
            if training and change:
                change(spec)
            return spec

    def with_padding(batches):
        # A second pass over the same epoch has the field that nnU-Net's batches lack.
        shares = [(batch["stored"] == -1).flatten(1).float().mean(1).numpy() for batch in batches.loader]
        batches.loader.set_epoch(0)
        for share, batch in zip(shares, batches, strict=False):
            yield batch["data"].numpy(), batch["target"].numpy(), share

    trainer = phantoms.trainer(Measured, enable_deep_supervision=False, num_iterations_per_epoch=SAMPLES // BATCH)
    training, validation = trainer.get_dataloaders()
    with training.loader, validation.loader:
        return gather(with_padding(training))


def p_value(ours, theirs):
    """Chi-squared over quantiles, which unlike Kolmogorov and Smirnov's test notices a thin tail."""
    edges = np.unique(np.quantile(np.concatenate([ours, theirs]), np.arange(1, 60) / 60, method="nearest"))
    # A value that many samples share gets a bin of its own.
    bins = [np.searchsorted(edges, one, "left") + np.searchsorted(edges, one, "right") for one in (ours, theirs)]
    table = np.array([np.bincount(one, minlength=2 * len(edges) + 1) for one in bins])
    is_rare = table.sum(0) < 20
    table = np.column_stack([table[:, ~is_rare], table[:, is_rare].sum(1)])
    return stats.chi2_contingency(table[:, table.any(0)]).pvalue


def differences(ours, theirs):
    return {name: p for name in theirs if (p := p_value(ours[name], theirs[name])) < LEAST_P}


def without_step(number):
    return lambda spec: spec["augment"].pop(number)


def without_field_key(key):
    return lambda spec: [field.pop(key, None) for field in spec["fields"].values()]


STEPS = ["rotate", "scale", "noise", "blur", "brightness", "contrast", "low_resolution", "inverted", "gamma", "flip"]
OMISSIONS = {
    "2d": {
        "crop": without_field_key("crop"),
        "oversampling": lambda spec: spec["sampler"].update(foreground_rows={"last": 0}),
    },
    "3d_fullres": {name: without_step(number) for number, name in enumerate(STEPS)},
    "thick_slices": {"in plane": lambda spec: spec["augment"][0]["rotate"].pop("axes")},
    "regions": {"mask": without_field_key("mask"), "clamp": lambda spec: spec["sampler"].pop("clamp")},
    "ignore": {"background": lambda spec: spec["sampler"].pop("background")},
    "cascade": {"morphology": without_step(-2)},
}


@pytest.mark.parametrize("kind", OMISSIONS)
def test_the_samples_are_distributed_as_nnunets_unless_something_is_left_out(tmp_path, monkeypatch, kind):
    phantoms = PhantomSet(tmp_path, monkeypatch, kind, batch=BATCH)
    theirs = measure_stock(phantoms, monkeypatch)
    assert differences(measure_ours(phantoms), theirs) == {}
    unnoticed = [
        name for name, omit in OMISSIONS[kind].items() if not differences(measure_ours(phantoms, omit), theirs)
    ]
    assert unnoticed == []
