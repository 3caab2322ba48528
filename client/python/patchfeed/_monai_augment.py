"""MONAI's random transforms, as rules like those of _monai_geometry."""

import math
from collections.abc import Sequence
from typing import Any

from monai.utils import ensure_tuple, ensure_tuple_rep

from patchfeed._monai_geometry import interpolations_of, require_all_keys
from patchfeed._monai_job import Job, Unfit
from patchfeed._monai_values import is_float32, volumes_of

Step = dict[str, Any]


def flip(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    require_all_keys(job, transform)
    axes = ensure_tuple(transform.flipper.spatial_axis)
    if len(axes) != 1 or axes[0] is None:
        raise Unfit("it flips several axes together, and the daemon each by itself; give each a RandFlipd")
    if not job.has_crop:
        job.is_cut = True
    job.augment.append({"flip": {"p": transform.prob, "axes": [axes[0] % job.rank]}})


def quarter_turns(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    require_all_keys(job, transform)
    axes = sorted(axis % job.rank for axis in transform.spatial_axes)
    if not job.window or transform.max_k != 3 or job.window[axes[0]] != job.window[axes[1]]:
        raise Unfit("the daemon turns square patches, with max_k=3; move it behind the crop")
    job.augment.append({"rot90": {"p": transform.prob, "axes": axes}})


def _change_intensity(job: Job, transform: Any, step: Step) -> None:
    volumes = volumes_of(job, transform)
    augmented = {key for key, volume in job.volumes.items() if volume.is_augmented}
    if augmented not in (set(), set(volumes)) or not volumes:
        raise Unfit("the daemon's intensity steps all change the same keys")
    for key, volume in volumes.items():
        is_padded_since = volume.is_augmented and volume.is_padded and not volume.fills_first
        if job.late_on(key) or volume.is_label or is_padded_since or volume.is_bare or volume.is_channel_last:
            raise Unfit(f"the daemon has finished with the values of {key!r}")
    if not job.is_cut:
        raise Unfit("it comes before the patch is cut")
    for volume in volumes.values():
        volume.is_augmented, volume.fills_first = True, volume.is_padded
        volume.changes += 1
    job.augment.append(step)


def brightness(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    own = transform.scaler
    if not is_float32(own.dtype) or min(own.factors) <= -1:
        raise Unfit("the daemon multiplies by positive factors, into float32")
    factors = [1 + float(factor) for factor in own.factors]
    step = {"p": transform.prob, "factor": factors, "shared": not getattr(own, "channel_wise", False)}
    _change_intensity(job, transform, {"brightness": step})


def shift(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    own = transform.shifter
    if any(transform.factor_key):
        raise Unfit("the daemon has no factor_key")
    step = {"p": transform.prob, "offset": own.offsets, "shared": not getattr(own, "channel_wise", False)}
    _change_intensity(job, transform, {"shift": step})


def noise(job: Job, transform: Any, rest: Sequence[Any]) -> str:
    own = transform.rand_gaussian_noise
    if own.mean != 0 or len(transform.keys) != 1 or not is_float32(own.dtype):
        raise Unfit("the daemon adds noise about 0, and other noise to each key")
    sigma = [0 if getattr(own, "sample_std", True) else own.std, own.std]
    _change_intensity(job, transform, {"noise": {"p": transform.prob, "sigma": sigma, "shared": True}})
    return "approximately: the tails beyond 3.7 sigma are cut off"


def smooth(job: Job, transform: Any, rest: Sequence[Any]) -> str:
    own = transform.rand_smooth
    if len({tuple(sigma) for sigma in (own.sigma_x, own.sigma_y, own.sigma_z)[: job.rank]}) > 1:
        raise Unfit("the daemon's blur has one range for all axes")
    step = {"p": transform.prob, "sigma": own.sigma_x, "shared": True, "per_axis": True}
    _change_intensity(job, transform, {"blur": step})
    return "approximately: it is SciPy's Gaussian filter, which repeats the patch's edge where MONAI pads with zeros"


def _warp(job: Job, transform: Any, modes: dict[str, str], steps: list[Step]) -> str:
    if not job.window or any(
        volume.is_augmented or (volume.normalize or {}).get("over") == "patch" for volume in job.volumes.values()
    ):
        raise Unfit("the daemon resamples as it cuts the patch, before it measures or augments its values")
    if any(volume.is_padded or volume.interpolation not in (None, modes[key]) for key, volume in job.volumes.items()):
        raise Unfit(
            "the daemon resamples once, by one mode for each key, and pads afterwards, so move padding behind it"
        )
    for key, volume in job.volumes.items():
        volume.interpolation = modes[key]
    job.augment += [{name: {"p": transform.prob, **step}} for one in steps for name, step in one.items()]
    differences = ["corners hold real voxels in place of padding"]
    if any("rotate" in step for step in steps):
        differences.append("angles go by lengths and not voxels")
    if len(steps) > 1:
        differences.append(f"each of its {len(steps)} parts applies with its probability, independently")
    return "approximately: " + ", and ".join(differences)


def _ranges(given: Sequence[Any], rank: int) -> list[tuple[float, float]]:
    """RandAffined's, for each axis."""
    if None in given and any(value is not None for value in given):
        raise Unfit("MONAI moves the ranges after a None to earlier axes")
    ranges = [ensure_tuple(value) for value in given if value is not None][:rank]
    return [(-abs(one[0]), abs(one[0])) if len(one) == 1 else (min(one), max(one)) for one in ranges]


def _on_axes(name: str, key: str, ranges: list[tuple[float, float]], add: float = 0, **more: Any) -> list[Step]:
    """One step for all the axes that have the same range."""
    return [
        {name: {key: [add + own[0], add + own[1]], "axes": [i for i, one in enumerate(ranges) if one == own], **more}}
        for own in dict.fromkeys(ranges)
        if own != (0, 0)
    ]


def _rotations(ranges: list[tuple[float, float]], rank: int) -> list[Step]:
    """Each range is about an axis, or for two axes the first is in their plane."""
    if any(low != -high for low, high in ranges):
        raise Unfit("the daemon matches ranges of angles that lie about 0")
    degrees = [math.degrees(high) for _, high in ranges[: 3 if rank == 3 else 1]]
    if len(degrees) == 3 and len(set(degrees)) == 1 and degrees[0] > 0:
        return [{"rotate": {"degrees": degrees[0], "axes": [0, 1, 2]}}]
    planes = [[1, 2], [0, 2], [0, 1]] if rank == 3 else [[0, 1]]
    return [{"rotate": {"degrees": most, "axes": axes}} for most, axes in zip(degrees, planes, strict=False) if most]


def affine(job: Job, transform: Any, rest: Sequence[Any]) -> str:
    require_all_keys(job, transform)
    own, size = transform.rand_affine.rand_affine_grid, transform.rand_affine.spatial_size
    is_resized = size is not None and list(ensure_tuple_rep(size, job.rank)) != job.window
    if is_resized or any(one != (0, 0) for one in _ranges(own.shear_range, 6)):
        raise Unfit("the daemon's steps keep the patch's size, and have another shear")
    steps = _rotations(_ranges(own.rotate_range, 3), job.rank)
    steps += _on_axes("scale", "factor", _ranges(own.scale_range, job.rank), add=1, per_axis=True)
    steps += _on_axes("translate", "voxels", _ranges(own.translate_range, job.rank))
    return _warp(job, transform, interpolations_of(job, transform), steps)


def rotate(job: Job, transform: Any, rest: Sequence[Any]) -> str:
    require_all_keys(job, transform)
    own = transform.rand_rotate
    if not own.keep_size:
        raise Unfit("the daemon's steps keep the patch's size")
    steps = _rotations([own.range_x, own.range_y, own.range_z], job.rank)
    return _warp(job, transform, interpolations_of(job, transform), steps)


def zoom(job: Job, transform: Any, rest: Sequence[Any]) -> str:
    require_all_keys(job, transform)
    own = transform.rand_zoom
    if not own.keep_size or len(own.min_zoom) != 1:
        raise Unfit("the daemon's zoom keeps the patch's size, and has one factor for all axes")
    steps = [{"scale": {"factor": [1 / own.max_zoom[0], 1 / own.min_zoom[0]], "axes": list(range(job.rank))}}]
    return _warp(job, transform, interpolations_of(job, transform), steps) + ", and the zoom's inverse is uniform"
