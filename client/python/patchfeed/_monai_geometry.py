"""MONAI's transforms that decide where a patch lies. Each rule adds one to the job, or raises Unfit and adds nothing.

A rule returns what the plan should say of it, if anything.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.data.utils import compute_shape_offset, zoom_affine
from monai.transforms.utils import is_positive
from monai.utils import ensure_tuple, ensure_tuple_rep

from patchfeed._errors import DataError
from patchfeed._monai_job import Boxes, Job, Late, Repad, Rescale, Unfit
from patchfeed._monai_survey import affine_of, shapes_of, survey, turns_of
from patchfeed._monai_voxelwise import is_monais

CROPS = ("RandCropByLabelClassesd", "RandCropByPosNegLabeld", "RandSpatialCropSamplesd", "RandSpatialCropd")
_INTERPOLATIONS = {"bilinear": "linear", "trilinear": "linear", "linear": "linear", "nearest": "nearest"}


def name_of(transform: object) -> str:
    """Empty unless it is MONAI's own."""
    return type(transform).__name__ if is_monais(transform) else ""


def require_all_keys(job: Job, transform: Any) -> None:
    given = {key for key in transform.keys if key in job.probe or not transform.allow_missing_keys}
    if given != set(job.probe):
        raise Unfit(f"the daemon keeps all keys on one grid; give it keys={list(job.probe)}")
    for key, values in job.probe.items():
        if values.ndim != job.rank + 1 or (key in job.volumes and job.volumes[key].is_channel_last):
            raise Unfit(f"{key!r} has no leading channel axis; put EnsureChannelFirstd after LoadImaged")


def _require_whole_volumes(job: Job, transform: Any) -> None:
    if job.is_cut:
        raise Unfit("it comes after a random crop, or after a normalisation of the whole image")
    if any(next(iter(step)) == "flip" for step in job.augment):
        raise Unfit("it comes after a random flip; move the flip behind it")
    require_all_keys(job, transform)


def interpolations_of(job: Job, transform: Any) -> dict[str, str]:
    """For each volume, once it is certain that the steps which are put off commute with it."""
    modes = {key: _INTERPOLATIONS.get(mode, "") for key, mode in zip(transform.keys, transform.mode, strict=True)}
    if not all(modes[key] for key in job.probe):
        raise Unfit('the daemon matches only the modes "bilinear" and "nearest"; use those')
    chosen = {}
    for key in job.volumes:
        own = {modes[other] for step in job.late_on(key) for other in step.keys if other in job.probe}
        own |= {modes[key]} if key in job.probe else set()
        volume = job.volumes[key]
        is_linear = all(isinstance(step.apply, Rescale) and step.apply.is_linear for step in job.late_on(key))
        if "linear" in own and (not is_linear or volume.is_bent or volume.is_label):
            raise Unfit(
                f"it interpolates {key!r} after a transform that the daemon cannot apply first; move that one behind "
                'it, or use mode="nearest"'
            )
        chosen[key] = "linear" if "linear" in own else "nearest"
    return chosen


def orientation(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    _require_whole_volumes(job, transform)
    own = transform.ornt_transform
    code = "RAS" if own.as_closest_canonical else "".join(own.axcodes)
    usual = (("L", "R"), ("P", "A"), ("I", "S"))
    if job.rank != 3 or job.orientation or tuple(map(tuple, own.labels or usual)) != usual:
        raise Unfit("the daemon orients volumes of three axes, once, by the usual letters; leave it out")
    turns = np.array([turns_of(job, subject, code) for subject in range(len(job.data))])
    order = np.argsort(turns[:, :, 0])
    for name, boxes in job.boxes.items():
        mirrored = job.grids[name][:, None] - boxes[:, ::-1]
        turned = np.where(turns[:, None, :, 1] < 0, mirrored, boxes)
        job.boxes[name] = np.take_along_axis(turned, order[:, None], 2)
        job.grids[name] = np.take_along_axis(job.grids[name], order, 1)
    if job.shifts is not None:
        job.shifts = np.take_along_axis(job.shifts * turns[:, :, 1], order, 1)
    job.orientation, job.spaces_first = code, job.spacing is not None


def _shift_of(job: Job, subject: int, shape: Any, lengths: list[float]) -> Any:
    """MONAI starts at the first voxel, but centres the grid of a tilted volume if its header's rounding so decides."""
    affine = affine_of(job, subject).copy()
    if job.orientation:
        turns = turns_of(job, subject, job.orientation)
        affine[:3, :3] = (affine[:3, :3] * turns[:, 1])[:, np.argsort(turns[:, 0])]
    own = np.linalg.norm(affine[:3, :3], axis=0)
    zoomed = zoom_affine(affine, np.where(np.abs(own - lengths) <= 0.001, own, lengths), diagonal=False)
    start = compute_shape_offset(shape, affine, zoomed)[1]
    return np.linalg.solve(affine[:3, :3], start - affine[:3, 3]).round(6)


def spacing(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    _require_whole_volumes(job, transform)
    own = transform.spacing_transform
    has_bounds = not np.isnan([*own.min_pixdim, *own.max_pixdim]).all()
    if own.diagonal or own.recompute_affine or has_bounds or any(transform.scale_extent):
        raise Unfit("the daemon has no diagonal, recompute_affine, scale_extent, min_pixdim or max_pixdim; drop them")
    if any(mode != "border" for mode in transform.padding_mode):
        raise Unfit('the daemon matches only padding_mode="border"; use that')
    if job.spacing or job.rank != 3:
        raise Unfit("the daemon resamples volumes of three axes, once; leave it out")
    if "padded" in job.boxes or job.augment:
        raise Unfit("it comes after padding or a random transform; move it ahead of those")
    interpolations = interpolations_of(job, transform)
    for subject in range(len(job.data)):
        steps = affine_of(job, subject)[:3, :3]
        steps = steps / np.linalg.norm(steps, axis=0)
        if np.abs(steps.T @ steps - np.eye(3)).max() > 1e-4:
            path = job.data.paths(subject, next(iter(job.volumes)))[0]
            raise Unfit(f"it would undo the shear of {path}, which the daemon keeps; resample that file beforehand")

    lengths = [max(float(length), 0) for length in own.pixdim[:3]]
    lengths += lengths[-1:] * (3 - len(lengths))
    shapes = shapes_of(job)
    shifts = np.array([_shift_of(job, subject, shape, lengths) for subject, shape in enumerate(shapes)])
    if shifts.any():
        job.shifts = shifts
        job.boxes.setdefault("resampled", np.stack([np.zeros_like(shapes), shapes], 1))
        job.grids.setdefault("resampled", shapes)
    job.spacing = lengths
    if "resampled" in job.boxes:
        job.boxes, job.grids = {"stored": job.boxes["resampled"]}, {"stored": job.grids["resampled"]}
    for key, volume in job.volumes.items():
        volume.interpolation = interpolations[key]
        if volume.interpolation == "linear" and volume.limits:
            # Interpolation rounds. With this margin the field's own clip makes the background exact again, as
            # thresholds and nonzero=True need it.
            margin = 2e-6 * max(map(abs, volume.limits))
            volume.stored_limits = (volume.limits[0] - margin, volume.limits[1] + margin)


def _reframe(job: Job, transform: Any, boxes: Boxes, padding: dict[str, Any] | None = None) -> None:
    """Makes each subject its box, which counts on the present voxels and is padded where it passes their ends."""
    shapes = shapes_of(job)
    whole = np.stack([np.zeros_like(shapes), shapes], 1)
    if ((boxes[:, 0] < 0) | (boxes[:, 1] > shapes)).any():
        _add_padding(job, transform, padding or {})
    visible = job.boxes.get("resampled", whole)
    boxes = boxes + job.boxes.get("padded", visible)[:, :1]
    visible = np.stack([np.maximum(visible[:, 0], boxes[:, 0]), np.minimum(visible[:, 1], boxes[:, 1])], 1)
    for subject in np.flatnonzero((visible[:, 0] >= visible[:, 1]).any(1)):
        raise DataError(
            f"{job.data.paths(int(subject), next(iter(job.volumes)))[0]}: {type(transform).__name__} leaves none of "
            "its voxels; take it out of the datalist, or crop less"
        )
    grid = job.grids.setdefault("resampled", shapes)
    job.boxes["resampled"] = visible
    job.boxes.pop("padded", None)
    if (boxes != visible).any():
        job.boxes["padded"], job.grids["padded"] = boxes, grid


def _add_padding(job: Job, transform: Any, options: dict[str, Any]) -> None:
    if any(mode != "constant" for mode in transform.mode) or any(np.any(value) for value in options.values()):
        raise Unfit('the daemon matches only padding with zeros; use mode="constant" with no value')
    if set(job.probe) != set(job.volumes):
        raise Unfit("it pads keys that other transforms have added or removed; move those behind it")
    if any(volume.is_padded and volume.padded_after != volume.changes for volume in job.volumes.values()):
        raise Unfit("values change between two paddings; move the transforms that change them ahead of both")
    for key, volume in job.volumes.items():
        if job.late_on(key) or "one_hot" in volume.target:
            job.late.append(Late(Repad(key), frozenset([key]), is_voxelwise=True))
        volume.is_padded, volume.padded_after = True, volume.changes


def _require_crop(job: Job) -> None:
    if not job.has_crop:
        raise Unfit("it needs no help on a whole subject")


def crop_foreground(job: Job, transform: Any, rest: Sequence[Any]) -> str:
    _require_whole_volumes(job, transform)
    if not any(name_of(later) == "Spacingd" for later in rest):
        _require_crop(job)
    own = transform.cropper
    settings = (own.channel_indices, own.margin, own.allow_smaller, own.k_divisible)
    found = survey(
        job,
        transform.source_key,
        "finding the foreground",
        lambda values: np.array(own.compute_bounding_box(values)).tolist(),
        ("foreground", settings) if own.select_fn is is_positive else None,
    )
    boxes = np.array(found, np.int64)
    _reframe(job, transform, boxes, own.padder.kwargs)
    for key, end in ((transform.start_coord_key, 0), (transform.end_coord_key, 1)):
        if key is not None:
            job.extras[key] = list(boxes[:, end].astype(np.int16))
    return "by boxes that are measured once"


def _sliced(shape: Sequence[int], slices: Sequence[slice]) -> list[list[int]]:
    ranges = [range(length)[own] for length, own in zip(shape, [*slices, *[slice(None)] * len(shape)], strict=False)]
    return [[one.start for one in ranges], [one.stop for one in ranges]]


def _padded(box: Any, padder: Any) -> Any:
    widths = np.array(padder.compute_pad_width(np.subtract(box[1], box[0]).tolist())[1:])
    return [box[0] - widths[:, 0], box[1] + widths[:, 1]]


def fixed_crop(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    _require_whole_volumes(job, transform)
    _require_crop(job)
    own = transform.cropper
    slices_for = own.compute_slices if name_of(transform) == "CenterSpatialCropd" else lambda shape: own.slices
    _reframe(job, transform, np.array([_sliced(shape, slices_for(shape)) for shape in shapes_of(job).tolist()]))


def pad(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    resizes = name_of(transform) == "ResizeWithPadOrCropd"
    padder = transform.padder.padder if resizes else transform.padder
    if job.is_cut:
        # The crop has padded already; see pads_to_window().
        if job.pads_window and pads_to_window(job, transform, job.window) and not job.is_sealed:
            return
        raise Unfit("it comes after a random crop, or after a normalisation of the whole image")
    _require_whole_volumes(job, transform)
    _require_crop(job)
    boxes = []
    for shape in shapes_of(job).tolist():
        slices = transform.padder.cropper.compute_slices(shape) if resizes else []
        boxes.append(_padded(_sliced(shape, slices), padder))
    _reframe(job, transform, np.array(boxes), padder.kwargs)


def pads_to_window(job: Job, transform: Any, window: Sequence[int] | None) -> bool:
    """Whether it pads a smaller patch as the daemon does."""
    if name_of(transform) not in ("SpatialPadd", "ResizeWithPadOrCropd") or set(transform.keys) != set(job.probe):
        return False
    padder = getattr(transform.padder, "padder", transform.padder)
    is_plain = padder.method == "symmetric" and not padder.kwargs and set(transform.mode) == {"constant"}
    return is_plain and list(ensure_tuple_rep(padder.spatial_size, job.rank)) == window


def _cut(job: Job, transform: Any, size: Any, count: int, rest: Sequence[Any], may_be_smaller: bool) -> None:
    shapes = shapes_of(job)
    window = [int(length or 0) for length in ensure_tuple_rep(size, job.rank)]
    for axis in np.flatnonzero(np.array(window) <= 0):
        if len(set(shapes[:, axis])) > 1:
            raise Unfit(f"it keeps all of axis {axis}, on which subjects differ; give a length there")
        window[axis] = int(shapes[0, axis])
    job.pads_window = may_be_smaller and bool(rest) and pads_to_window(job, rest[0], window)
    for subject in np.flatnonzero((shapes < window).any(1))[:1]:
        if not job.pads_window:
            raise DataError(
                f"{job.data.paths(int(subject), next(iter(job.volumes)))[0]}: at {type(transform).__name__} its shape "
                f"is {shapes[subject].tolist()}, smaller than the patch; put SpatialPadd(keys, {window}) before that"
            )
        _add_padding(job, rest[0], {})
    job.is_cut, job.window, job.samples_each = True, window, count


def _require_uncut(job: Job, transform: Any) -> None:
    if job.is_cut:
        raise Unfit("it comes after a random crop, or after a normalisation of the whole image")
    require_all_keys(job, transform)


def random_crop(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    _require_uncut(job, transform)
    own = getattr(transform.cropper, "cropper", transform.cropper)
    if own.random_size or not own.random_center:
        raise Unfit("the daemon cuts patches of one size at random places; use random_size=False, random_center=True")
    _cut(job, transform, own.roi_size, getattr(transform.cropper, "num_samples", 1), rest, may_be_smaller=True)
    job.sampler = {"kind": "uniform"}


def _require_sampled_label(job: Job, key: str) -> None:
    volume = job.volumes.get(key)
    late = [step for step in job.late_on(key) if not isinstance(step.apply, Repad)]
    if not volume or late or "regions" in volume.target or not (volume.is_raw or volume.is_label):
        raise Unfit(f"it draws from {key!r} after transforms that the daemon cannot apply first; move those behind it")
    if volume.channels > 1 or volume.interpolation == "linear":
        raise Unfit(
            f'the daemon draws from a label of one channel, resampled with mode="nearest", which {key!r} is not'
        )
    if any(next(iter(step)) == "flip" for step in job.augment):
        raise Unfit("it comes after a random flip, which moves its patches by a voxel; move the flip behind it")


def _stored_thresholds(job: Job, key: str, threshold: float) -> list[float]:
    """For each subject, the stored value above which the key's present one is above `threshold`."""
    volume = job.volumes.get(key)
    late: list[Any] = [step.apply for step in job.late_on(key) if not isinstance(step.apply, Repad)]
    is_known = all(isinstance(step, Rescale) and len(step.numbers[0]) == 1 for step in late)
    if not volume or not is_known or volume.normalize or volume.is_label or volume.is_augmented:
        raise Unfit(f"it thresholds {key!r} after transforms that the daemon cannot undo; use image_key=None")
    # Rescale's numbers, for the daemon's own part. The limits there count in stored values.
    own = [[*limits, 0, 1] for limits in (volume.limits, volume.stored_limits) if limits]
    own.insert(0, [-np.inf, np.inf, volume.mean, volume.std])
    thresholds = []
    for subject in range(len(job.data)):
        value = threshold
        for low, high, mean, std in [*(step.numbers[subject][0] for step in reversed(late)), *own]:
            value = mean + value * std
            # A threshold at the low end of a range must not be rounded to below it.
            value = low if math.isclose(value, low, abs_tol=1e-9 * std) else value
            value = np.inf if value >= high else -np.inf if value < low else value
        thresholds.append(float(np.clip(value, -3e38, 3e38)))
    # Zeros that were spared are no higher than such a threshold, and so must not be above the stored one.
    if any(step.spares_zeros for step in late) and (
        threshold < 0 or len(late) > 1 or volume.changes > 1 or min(thresholds) < 0
    ):
        raise Unfit(f"it thresholds {key!r} after nonzero=True has changed the order of its values; use image_key=None")
    return thresholds


def list_indices(job: Job, transform: Any, rest: Sequence[Any]) -> str:
    if job.is_cut or len(transform.keys) != 1 or transform.converter.output_shape is not None:
        raise Unfit("the daemon indexes one label, for the crop; leave it out")
    between = itertools.takewhile(lambda later: name_of(later) not in CROPS, rest)
    if not job.has_crop or any(name_of(later) not in ("EnsureTyped", "ToTensord") for later in between):
        raise Unfit("the daemon indexes the label where it is cropped; put it just before the crop")
    key = transform.keys[0]
    names = (key + transform.fg_postfix, key + transform.bg_postfix)
    job.indices[names] = (key, transform.image_key, transform.converter.image_threshold)
    return "as the sampler's index"


def positive_or_negative_crop(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    _require_uncut(job, transform)
    own = transform.cropper
    names = (transform.fg_indices_key, transform.bg_indices_key)
    if names not in job.indices and any(name in job.data.entries[0] for name in names):
        raise Unfit("the daemon makes its own indices; leave fg_indices_key and bg_indices_key out")
    key, image, threshold = job.indices.get(names, (transform.label_key, transform.image_key, own.image_threshold))
    _require_sampled_label(job, key)
    sampler = {"kind": "label", "source": job.volumes[key].name, "foreground": own.pos_ratio, "background": [0]}
    mask = (image, _stored_thresholds(job, image, threshold)) if image and own.pos_ratio < 1 else None
    _cut(job, transform, own.spatial_size, own.num_samples, rest, own.allow_smaller)
    job.volumes[key].is_label, job.mask = True, mask
    job.sampler = sampler | ({"background_mask": job.volumes[mask[0]].name + "_mask"} if mask else {})


def crop_by_classes(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    _require_uncut(job, transform)
    own, key = transform.cropper, transform.label_key
    _require_sampled_label(job, key)
    if own.max_samples_per_class or transform.indices_key in job.data.entries[0]:
        raise Unfit("the daemon draws from all voxels of a class; leave max_samples_per_class and indices_key out")
    count = job.volumes[key].target.get("one_hot", own.num_classes)
    if not count or len(ratios := ensure_tuple([1] * count if own.ratios is None else own.ratios)) != count:
        raise Unfit("it needs num_classes, and as many ratios; give them")
    image = transform.image_key
    if image in job.volumes and job.volumes[image].channels > 1:
        raise Unfit(f"the daemon masks classes by one channel, and {image!r} has several; use image_key=None")
    mask = (image, _stored_thresholds(job, image, own.image_threshold)) if image else None
    _cut(job, transform, own.spatial_size, own.num_samples, rest, own.allow_smaller)
    job.volumes[key].is_label, job.mask = True, mask
    classes = {label: float(ratio) for label, ratio in enumerate(ratios) if ratio > 0}
    job.sampler = {"kind": "label", "source": job.volumes[key].name, "classes": classes}
    if mask:
        job.sampler["mask"] = job.volumes[mask[0]].name + "_mask"
