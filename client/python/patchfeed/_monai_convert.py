"""Walks a Compose, and gives each transform to the daemon, puts it off until the patch is cut, or refuses it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Randomizable

from patchfeed import _monai_augment as augment
from patchfeed import _monai_geometry as geometry
from patchfeed import _monai_values as values
from patchfeed._errors import SpecError
from patchfeed._monai_geometry import name_of
from patchfeed._monai_job import Job, Late, Repad, Unfit
from patchfeed._monai_voxelwise import Voxelwise, is_voxelwise

Rule = Callable[[Job, Any, Sequence[Any]], str | None]


class Step(NamedTuple):
    """Where one transform runs. The note says how, or why not in the daemon."""

    name: str
    place: Literal["daemon", "python"]
    note: str = ""


def _load(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    own = transform._loader
    # A reader's options arrive as its attributes.
    has_options = any(
        getattr(reader, name, usual) != usual
        for reader in own.readers
        if type(reader).__name__ in ("NibabelReader", "NrrdReader", "PILReader")
        for name, usual in _READER_DEFAULTS.items()
    )
    if (
        not own.auto_select
        or has_options
        or not own.image_only
        or own.dtype is None
        or not values.is_float32(own.dtype)
    ):
        raise Unfit("the daemon reads as its defaults do; give it only keys and ensure_channel_first")
    if job.is_cut or job.late or job.boxes or job.orientation or job.spacing or job.augment:
        raise Unfit("the daemon loads all files first; move it to the front")
    for key in transform.keys:
        if key in job.volumes:
            raise Unfit(f"{key!r} is loaded already; leave it out")
        if not transform.allow_missing_keys or any(key in entry for entry in job.data.entries):
            job.add_volume(key)
            if own.ensure_channel_first:
                _lead_with_channels(job, key)


_READER_DEFAULTS = {
    "as_closest_canonical": False,
    "squeeze_non_spatial_dims": False,
    "channel_dim": None,
    "converter": None,
    "reverse_indexing": True,
    "index_order": "F",
    "affine_lps_to_ras": True,
}


def _lead_with_channels(job: Job, key: str) -> None:
    volume = job.volumes[key]
    volume.is_bare = volume.is_channel_last = False
    job.probe[key] = torch.zeros([volume.channels] + [2] * job.rank)


def _channel_first(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    volumes = values.volumes_of(job, transform)
    for key, volume in volumes.items():
        fitting = ("no_channel",) if volume.is_bare else (-1, job.rank) if volume.is_channel_last else (0,)
        # MONAI goes by the file's channel axis each time, so a second one would move another axis.
        is_repeated = volume.files == 1 and not volume.is_bare and not volume.is_channel_last
        if job.late_on(key) or is_repeated or transform.adjuster.input_channel_dim not in (None, *fitting):
            raise Unfit(f"{key!r} is not as its file has it; put it once, just after LoadImaged, with no channel_dim")
    for key in volumes:
        _lead_with_channels(job, key)


def _ensure_type(job: Job, transform: Any, rest: Sequence[Any]) -> None:
    own = transform.converter
    dtypes = getattr(transform, "dtype", [own.dtype])
    if getattr(own, "data_type", "tensor") != "tensor" or any(dtype is not None for dtype in dtypes):
        raise Unfit("it changes the type")
    # What is no volume becomes a tensor when it is collated.
    for key in set(transform.keys) & set(job.volumes) if own.device is not None else ():
        job.volumes[key].device = own.device


_RULES: dict[str, Rule] = {
    "LoadImaged": _load,
    "EnsureChannelFirstd": _channel_first,
    "EnsureTyped": _ensure_type,
    "ToTensord": _ensure_type,
    "Identityd": lambda job, transform, rest: None,
    "ScaleIntensityRanged": values.scale_range,
    "ScaleIntensityd": values.scale_intensity,
    "ScaleIntensityRangePercentilesd": values.scale_percentiles,
    "NormalizeIntensityd": values.normalize,
    "MapLabelValued": values.map_labels,
    "ConvertToMultiChannelBasedOnBratsClassesd": values.brats_regions,
    "AsDiscreted": values.one_hot,
    "FgBgToIndicesd": geometry.list_indices,
    "RandScaleIntensityd": augment.brightness,
    "RandShiftIntensityd": augment.shift,
    "RandGaussianNoised": augment.noise,
}
# Those that MONAI can invert, if it ran them itself.
_SPATIAL_RULES: dict[str, Rule] = {
    "Orientationd": geometry.orientation,
    "Spacingd": geometry.spacing,
    "CropForegroundd": geometry.crop_foreground,
    "CenterSpatialCropd": geometry.fixed_crop,
    "SpatialCropd": geometry.fixed_crop,
    "SpatialPadd": geometry.pad,
    "BorderPadd": geometry.pad,
    "DivisiblePadd": geometry.pad,
    "ResizeWithPadOrCropd": geometry.pad,
    "RandSpatialCropd": geometry.random_crop,
    "RandSpatialCropSamplesd": geometry.random_crop,
    "RandCropByPosNegLabeld": geometry.positive_or_negative_crop,
    "RandCropByLabelClassesd": geometry.crop_by_classes,
    "RandFlipd": augment.flip,
    "RandRotate90d": augment.quarter_turns,
}
_APPROXIMATE_RULES: dict[str, Rule] = {
    "RandAffined": augment.affine,
    "RandRotated": augment.rotate,
    "RandZoomd": augment.zoom,
    "RandGaussianSmoothd": augment.smooth,
}


def flattened(transform: Any) -> Iterator[Any]:
    """Unlike Compose.flatten, it leaves the transforms' random states alone."""
    if type(transform) is Compose or isinstance(transform, list | tuple):
        if getattr(transform, "lazy", False) or getattr(transform, "map_items", True) is not True:
            raise SpecError(
                "Compose: lazy and map_items change what its transforms give; leave them out, since the daemon "
                "resamples only once anyway"
            )
        for inner in getattr(transform, "transforms", transform):
            yield from flattened(inner)
    else:
        yield transform


def convert(job: Job, transforms: Sequence[Any], *, approximate: bool, invertible: bool) -> list[Step]:
    """Fills `job`. Raises SpecError for a transform that can run in neither place."""
    rules = _RULES | _SPATIAL_RULES | (_APPROXIMATE_RULES if approximate else {})
    if invertible:
        rules = {name: _RULES[name] for name in ("LoadImaged", "EnsureChannelFirstd")}
    if not transforms or name_of(transforms[0]) != "LoadImaged":
        raise SpecError("transform: must start with MONAI's LoadImaged, which names the keys that are files")
    plan = []
    for number, transform in enumerate(transforms):
        inner = transform.transform if isinstance(transform, Voxelwise) else transform
        name, own_name = getattr(inner, "__name__", type(inner).__name__), name_of(inner)
        try:
            if job.is_sealed:
                raise Unfit("it follows one that runs in Python")
            if own_name not in rules:
                raise Unfit(_without_rule(own_name, invertible))
            late = len(job.late)
            note = rules[own_name](job, inner, transforms[number + 1 :])
            is_late = any(not isinstance(step.apply, Repad) for step in job.late[late:])
            plan.append(Step(name, "python" if is_late else "daemon", note or ""))
        except Unfit as reason:
            if not job.volumes or not _put_off(job, transform):
                raise SpecError(_refusal(number, name, own_name, str(reason), own_name in rules)) from None
            plan.append(Step(name, "python", str(reason).split(";")[0]))
    return plan


def _without_rule(name: str, invertible: bool) -> str:
    if invertible:
        return "it is left to MONAI, for Invertd"
    if name in _APPROXIMATE_RULES:
        return "the daemon's step differs; it takes approximate=True, and must come before any normalisation"
    return "the daemon has no such step"


def _refusal(number: int, name: str, own_name: str, reason: str, has_rule: bool) -> str:
    start = f"transform {number}, {name}: "
    if has_rule:
        return start + reason + ("" if ";" in reason else "; move it behind the crop")
    reason = f"{start}the daemon cannot run it on whole subjects, and on a patch it may give other values; "
    if own_name:
        return reason + "move it behind the crop, or apply it to the files beforehand"
    return reason + (
        "move it behind the crop or, if it computes each voxel from that voxel alone, wrap it in "
        "patchfeed.monai.Voxelwise"
    )


def _put_off(job: Job, transform: Any) -> bool:
    """Adds it to the steps that run on each row, if it means the same there."""
    is_vouched = isinstance(transform, Voxelwise)
    inner = transform.transform if is_vouched else transform
    # The user's own may be in use elsewhere, and ours is seeded anew for each row.
    own = copy.deepcopy(inner) if isinstance(inner, Randomizable) else inner
    named = getattr(own, "keys", None)
    has_keys = isinstance(named, tuple | list)
    keys = {key for key in (named if has_keys and named else job.probe) if key in job.probe}
    is_laid_out = not any(job.volumes[key].is_channel_last for key in keys if key in job.volumes)
    is_local = (
        not job.is_sealed
        and is_laid_out
        and (is_vouched or is_voxelwise(own, {key: job.probe[key] for key in keys}, job.rank))
    )
    if is_local:
        keys = _follow(job, own, keys)
    elif job.has_crop and not job.is_cut:
        return False
    job.late.append(Late(own, frozenset(keys), is_local, isinstance(own, Randomizable)))
    for key in keys & set(job.volumes):
        job.volumes[key].changes += 1
    return True


def _follow(job: Job, transform: Any, keys: set[str]) -> set[str]:
    """Runs it on the probe, and returns `keys` with those that it adds."""
    extras = {key: value for key, value in job.data.entries[0].items() if key not in job.volumes}
    probe = {}
    for key, values_ in job.probe.items():
        is_bare = values_.ndim == job.rank
        probe[key] = MetaTensor(values_.clone(), meta={"original_channel_dim": float("nan") if is_bare else 0})
    result = transform(copy.deepcopy(extras) | probe)
    job.probe = {
        key: torch.zeros(value.shape, dtype=torch.as_tensor(value).dtype)
        for key, value in result.items()
        if key not in extras and tuple(getattr(value, "shape", ()))[-job.rank :] == (2,) * job.rank
    }
    return keys | (set(job.probe) - set(probe))
