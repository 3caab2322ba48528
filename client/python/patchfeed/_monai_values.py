"""MONAI's transforms that change values, as rules like those of _monai_geometry."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from monai.transforms.utils_pytorch_numpy_unification import percentile
from monai.utils import get_equivalent_dtype

from patchfeed._monai_geometry import name_of
from patchfeed._monai_job import Job, Late, Rescale, Unfit, Volume
from patchfeed._monai_survey import survey

# With these between statistics and the crop, the daemon's subject is still the one that MONAI measured.
_KEEP_VOXELS = ("EnsureChannelFirstd", "EnsureTyped", "Orientationd", "RandFlipd", "Spacingd", "ToTensord")


def is_float32(dtype: Any) -> bool:
    return dtype is None or get_equivalent_dtype(dtype, torch.Tensor) == torch.float32


def volumes_of(job: Job, transform: Any) -> dict[str, Volume]:
    keys = [key for key in transform.keys if key in job.probe or not transform.allow_missing_keys]
    for key in keys:
        if key not in job.volumes or key not in job.probe:
            raise Unfit(f"{key!r} is no key that LoadImaged loads")
    return {key: job.volumes[key] for key in keys}


def _open_volumes(job: Job, transform: Any, *, may_be_padded: bool = False) -> dict[str, Volume]:
    volumes = volumes_of(job, transform)
    for key, volume in volumes.items():
        if job.is_final(key) or (volume.is_padded and not may_be_padded):
            raise Unfit(f"the daemon has finished with the values of {key!r}")
    return volumes


def _images(job: Job, transform: Any, dtype: Any, *, may_be_padded: bool = False) -> dict[str, Volume]:
    volumes = _open_volumes(job, transform, may_be_padded=may_be_padded)
    if not is_float32(dtype) or any(volume.is_label for volume in volumes.values()):
        raise Unfit("the daemon scales images, into float32")
    return volumes


def _scale(job: Job, transform: Any, dtype: Any, numbers: Sequence[float]) -> None:
    """Adds (clip(x, low, high) - mean) / std."""
    low, high, mean, std = map(float, numbers)
    volumes = _images(job, transform, dtype).values()
    if not 0 < std < inf or (np.isfinite(low) and any(volume.limits for volume in volumes)):
        raise Unfit("the daemon clips once, and scales by a positive factor")
    for volume in volumes:
        if np.isfinite(low):
            volume.limits = (volume.mean + low * volume.std, volume.mean + high * volume.std)
        volume.mean, volume.std = volume.mean + mean * volume.std, volume.std * std
        volume.changes += 1


def _range_numbers(a_min: float, a_max: float, b_min: float, b_max: float, clips: bool) -> list[float]:
    if a_min == a_max:
        return [-inf, inf, a_min - b_min, 1]
    std = (a_max - a_min) / (b_max - b_min)
    return [a_min if clips else -inf, a_max if clips else inf, a_min - b_min * std, std]


def _require_range(low: float | None, high: float | None) -> None:
    if low is None or high is None or low >= high:
        raise Unfit("the daemon scales into a range with two ends, the lower first; give both")


def scale_range(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    own = transform.scaler
    _require_range(own.b_min, own.b_max)
    _scale(job, transform, own.dtype, _range_numbers(own.a_min, own.a_max, own.b_min, own.b_max, own.clip))


def _daemon_measures_subject(job: Job, key: str, rest: Sequence[Any]) -> bool:
    if job.spacing or job.boxes:
        return False
    for later in rest:
        if name_of(later).startswith(("RandCropBy", "RandSpatialCrop", "FgBg")):
            return getattr(later, "image_key", None) != key
        if name_of(later) not in _KEEP_VOXELS and not name_of(later).startswith(("Normalize", "ScaleIntensity")):
            return False
    return False


def _measured(
    job: Job,
    transform: Any,
    rest: Sequence[Any],
    own: Any,
    normalize: dict[str, Any] | None,
    measure: Callable[[torch.Tensor], list[float]],
) -> str | None:
    """`normalize` is the daemon's way, if it has one. `measure` gives Rescale's numbers for values that share them."""
    volumes = volumes_of(job, transform)
    spares_zeros = getattr(own, "nonzero", False)
    if not is_float32(own.dtype):
        raise Unfit("its statistics give float32 here; leave dtype out")
    if any(job.probe[key].ndim != job.rank + 1 or volume.is_channel_last for key, volume in volumes.items()):
        raise Unfit("its keys have no leading channel axis; put EnsureChannelFirstd after LoadImaged")
    is_native = normalize is not None and all(
        (own.channel_wise or volume.channels == 1)
        and not (job.is_final(key) or volume.is_label or volume.limits or (volume.mean, volume.std) != (0, 1))
        and (spares_zeros or not volume.is_padded)
        for key, volume in volumes.items()
    )
    on_patch = job.is_cut or not job.has_crop
    if normalize and is_native and (on_patch or all(_daemon_measures_subject(job, key, rest) for key in volumes)):
        for volume in volumes.values():
            volume.normalize = normalize | {"over": "patch" if on_patch else "subject"}
            volume.is_bent = spares_zeros or getattr(own, "clip", False)
            volume.changes += 1
        job.is_cut = on_patch
        return None
    if on_patch:
        raise Unfit("the daemon measures each channel apart, once, and leaves padding out")

    def measure_all(values: torch.Tensor) -> list[list[float]]:
        return [measure(one) for one in (values.float() if own.channel_wise else [values.float()])]

    identity = (type(own).__name__, {name: value for name, value in vars(own).items() if not name.startswith("_")})
    found = {key: survey(job, key, "measuring intensities", measure_all, identity) for key in volumes}
    for key, volume in volumes.items():
        job.late.append(Late(Rescale(key, found[key], spares_zeros), frozenset([key]), is_voxelwise=True))
        volume.changes += 1
    return "by statistics of whole subjects that are measured once"


def normalize(job: Job, transform: Any, rest: Sequence[Any]) -> str | None:
    own = transform.normalizer
    fixed = [value for value in (own.subtrahend, own.divisor) if value is not None]
    if len(fixed) == 2 and not own.nonzero and not own.channel_wise and all(map(np.isscalar, fixed)):
        _scale(job, transform, own.dtype, [-inf, inf, own.subtrahend, own.divisor or 1])
        return None
    if len(fixed) == 2 and not own.nonzero and own.channel_wise and all(np.ndim(value) == 1 for value in fixed):
        means, stds = ([float(number) for number in value] for value in fixed)
        volumes = _images(job, transform, own.dtype).values()
        has_channels = all(not volume.is_bare and not volume.is_channel_last for volume in volumes)
        if has_channels and min(stds) > 0 and all(volume.is_raw for volume in volumes):
            for volume in volumes:
                volume.normalize = {"kind": "zscore", "mean": means, "std": stds}
                volume.changes += 1
            return None
    if fixed:
        raise Unfit("the daemon takes both subtrahend and divisor, on stored values, or neither")

    def measure(values: torch.Tensor) -> list[float]:
        values = values[values != 0] if own.nonzero else values
        if values.numel() == 0:
            return [-inf, inf, 0, 1]
        return [-inf, inf, values.mean().item(), values.std(unbiased=False).item() or 1]

    return _measured(
        job, transform, rest, own, {"kind": "zscore"} | ({"nonzero": True} if own.nonzero else {}), measure
    )


def scale_intensity(job: Job, transform: Any, rest: Sequence[Any]) -> str | None:
    own = transform.scaler
    if own.minv is None and own.maxv is None:
        _scale(job, transform, own.dtype, [-inf, inf, 0, 1 / ((1 + (own.factor or 0)) or np.nan)])
        return None
    _require_range(own.minv, own.maxv)

    def measure(values: torch.Tensor) -> list[float]:
        low, high = values.min().item(), values.max().item()
        # MONAI multiplies a constant image by minv.
        if low == high:
            return [-inf, inf, low - low * own.minv, 1]
        return _range_numbers(low, high, own.minv, own.maxv, clips=False)

    native = {"kind": "percentiles", "percentiles": [0, 100]} if (own.minv, own.maxv) == (0, 1) else None
    return _measured(job, transform, rest, own, native, measure)


def scale_percentiles(job: Job, transform: Any, rest: Sequence[Any]) -> str | None:
    own = transform.scaler
    _require_range(own.b_min, own.b_max)
    _require_range(own.lower, own.upper)
    low, high = own.b_min, own.b_max
    if own.relative:
        low, high = (low + (high - low) * share / 100 for share in (own.lower, own.upper))

    def measure(values: torch.Tensor) -> list[float]:
        a_min, a_max = (float(percentile(values, share)) for share in (own.lower, own.upper))
        return _range_numbers(a_min, a_max, low, high, own.clip)

    # Where the two percentiles are equal, the daemon's way would clip and MONAI's does not.
    return _measured(job, transform, rest, own, None, measure)


def _labels(job: Job, transform: Any) -> dict[str, Volume]:
    volumes = _open_volumes(job, transform, may_be_padded=True)
    for key, volume in volumes.items():
        if not (volume.is_raw or volume.is_label) or volume.interpolation == "linear" or volume.channels > 1:
            raise Unfit(f"{key!r} is no longer a label of one channel")
    return volumes


def map_labels(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    own, volumes = transform.mapper, _labels(job, transform).values()
    is_whole = all(isinstance(label, int | np.integer) for pair in own.pair for label in pair)
    # A remap would change what the sampler draws from, though it comes after the crop.
    if not is_whole or not is_float32(own.dtype) or any(volume.remap or volume.is_padded for volume in volumes):
        raise Unfit("the daemon maps whole numbers, once, before any padding")
    if job.sampler["kind"] == "label":
        raise Unfit("the sampler would draw from the new labels")
    for volume in volumes:
        volume.is_label, volume.remap = True, {int(old): int(new) for old, new in own.pair}
        volume.changes += 1


def _add_target(job: Job, transform: Any, channels: int, target: dict[str, Any]) -> None:
    for key, volume in _labels(job, transform).items():
        volume.is_label, volume.target = True, target
        volume.is_bare = volume.is_channel_last = False
        volume.changes += 1
        job.probe[key] = torch.zeros([channels] + [2] * job.rank, dtype=getattr(torch, target["dtype"]))


def brats_regions(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    enhancing = getattr(transform.converter, "et_label", 4)
    if job.rank != 3 or any(volume.is_channel_last for volume in volumes_of(job, transform).values()):
        raise Unfit("the daemon makes regions from a label of three axes")
    _add_target(job, transform, 3, {"regions": [[1, enhancing], [1, 2, enhancing], [enhancing]], "dtype": "bool"})


def one_hot(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    others = (*transform.threshold, *transform.rounding)
    count = transform.to_onehot[0]
    is_plain = not any(transform.argmax) and all(value is None for value in others) and not transform.converter.kwargs
    has_channel = all(not one.is_bare and not one.is_channel_last for one in volumes_of(job, transform).values())
    if not is_plain or not has_channel or count is None or set(transform.to_onehot) != {count}:
        raise Unfit("the daemon has only to_onehot")
    _add_target(job, transform, count, {"one_hot": count, "dtype": "float32"})
