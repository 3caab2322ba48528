"""What a list of MONAI's transforms has come to so far: a spec, and the steps that follow it in Python."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from patchfeed._monai_files import Datalist

Row = dict[str, Any]
# For each subject, the low index on each axis and then the high ones: [subjects, 2, axes].
Boxes = NDArray[np.int64]

# Under these keys, a row tells our own steps its subject's number and each key's mask of real voxels.
SUBJECT, INSIDE = "patchfeed_subject", "patchfeed_inside"
_RESERVED = r"subject|center|index|valid|id|.*_(affine|shape|inside|present|mask|above|\d+)"


class Unfit(Exception):  # noqa: N818
    """The daemon cannot do a transform where it stands. The text says why, and what would change that."""


@dataclass
class Volume:
    """One key that LoadImaged loads. The daemon serves `(clip(stored, *limits) - mean) / std`, or by `normalize`."""

    name: str  # of its source and its field
    files: int
    axes: str
    channels: int
    # Whether MONAI's tensor has no channel axis, or has it last, where the daemon's part ends.
    is_bare: bool = False
    is_channel_last: bool = False
    is_label: bool = False
    remap: dict[int, int] = field(default_factory=dict)
    interpolation: str | None = None
    stored_limits: tuple[float, float] | None = None  # those that come before interpolation
    limits: tuple[float, float] | None = None
    mean: float = 0
    std: float = 1
    normalize: dict[str, Any] | None = None
    # Whether `normalize` clips, or spares zeros, so that it does not commute with interpolation.
    is_bent: bool = False
    target: dict[str, Any] = field(default_factory=dict)
    is_augmented: bool = False  # by the daemon's intensity steps
    is_padded: bool = False
    fills_first: bool = False
    # The count of steps that had changed its values when it was last padded.
    padded_after: int = 0
    changes: int = 0
    device: Any = None

    @property
    def is_raw(self) -> bool:
        return self.changes == 0


@dataclass
class Late:
    """A step that runs on each row, in Python."""

    apply: Callable[[Row], Any]
    keys: frozenset[str]  # those that it may read or write
    is_voxelwise: bool
    is_random: bool = False


@dataclass
class Rescale:
    """Changes each channel of a key by numbers that were measured on the whole of its subject."""

    key: str
    # [subjects, channels, 4]: the result is (clip(x, low, high) - mean) / std.
    numbers: list[list[list[float]]]
    spares_zeros: bool = False

    @property
    def is_linear(self) -> bool:
        return not self.spares_zeros and bool(np.isinf(np.array(self.numbers)[..., :2]).all())

    def __call__(self, row: Row) -> Row:
        values = row[self.key].float()
        numbers = torch.tensor(self.numbers[row[SUBJECT]], dtype=torch.float32, device=values.device)
        low, high, mean, std = numbers.T.reshape(4, -1, *[1] * (values.ndim - 1))
        scaled = (values.clamp(low, high) - mean) / std
        return row | {self.key: torch.where(values == 0, values, scaled) if self.spares_zeros else scaled}


@dataclass
class Repad:
    """Puts zeros back into the padding, which steps that MONAI runs before it pads have changed."""

    key: str

    def __call__(self, row: Row) -> Row:
        return row | {self.key: row[self.key].masked_fill(~row[INSIDE][self.key][:1], 0)}


class Job:
    def __init__(self, data: Datalist, options: Mapping[str, Any], *, has_crop: bool) -> None:
        self.data = data
        self.options = options  # the loader's
        self.has_crop = has_crop  # a random one, whether or not it has been reached
        self.aligned: bool | None = None
        self.rank = 0
        self.volumes: dict[str, Volume] = {}
        # A tiny sample with the keys and channels that MONAI's would have here.
        self.probe: Row = {}
        self.extras: dict[str, Sequence[Any]] = {}  # further keys, with each subject's value
        # What an FgBgToIndicesd would have listed under a pair of keys: its label, its image and its threshold.
        self.indices: dict[tuple[str, str], tuple[str, str | None, float]] = {}

        self.orientation: str | None = None
        self.spacing: list[float] | None = None
        self.spaces_first = False
        # The keys of the spec's `crop`, on the present axes, and the shape of the grid that each counts on.
        self.boxes: dict[str, Boxes] = {}
        self.grids: dict[str, NDArray[np.int64]] = {}
        # How far each subject's resampled grid lies from the anchor's, in stored voxels on the present axes.
        self.shifts: NDArray[np.float64] | None = None

        self.is_cut = False  # the grid is final
        self.window: list[int] | None = None
        self.pads_window = False
        self.samples_each = 1
        self.sampler: dict[str, Any] = {"kind": "whole"}
        self.mask: tuple[str, list[float]] | None = None  # a key, and each subject's threshold on its stored values
        self.augment: list[dict[str, Any]] = []
        self.late: list[Late] = []

    @property
    def is_sealed(self) -> bool:
        """Whether nothing more can move ahead of the late steps."""
        return not all(step.is_voxelwise for step in self.late)

    def late_on(self, key: str) -> list[Late]:
        return [step for step in self.late if key in step.keys]

    def is_final(self, key: str) -> bool:
        """Whether the daemon can change the key's values no further, other than by augmentation."""
        volume = self.volumes[key]
        return bool(self.late_on(key) or volume.normalize or volume.target or volume.is_augmented)

    def add_volume(self, key: str) -> None:
        header, files = self.data.header(0, key), len(self.data.paths(0, key))
        if self.rank not in (0, len(header.shape)):
            raise Unfit("its keys differ in their number of axes; write a spec, which may have companions")
        if files > 1 and header.channels:
            raise Unfit(f"{key!r} lists several files that have channels; write a spec, which stacks them")
        self.rank = len(header.shape)
        is_name = re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", key) and not re.fullmatch(_RESERVED + r"|key\d+", key)
        volume = Volume(key if is_name else f"key{len(self.volumes)}", files, header.axes, header.channels or files)
        volume.is_channel_last = header.channels is not None
        volume.is_bare = header.channels is None and files == 1
        self.volumes[key] = volume
        self.probe[key] = torch.zeros(([] if volume.is_bare else [volume.channels]) + [2] * self.rank)

    def spec(self) -> dict[str, Any]:
        spec = self.spec_of_volumes(self.volumes, self.late)
        spec["sampler"] = dict(self.sampler)
        if self.augment:
            spec["augment"] = self.augment
        for volume in self.volumes.values():
            if self.window:
                spec["fields"][volume.name]["size"] = self.window
            if any(other.is_augmented for other in self.volumes.values()) and not volume.is_label:
                spec["fields"][volume.name] |= {"intensity": volume.is_augmented, "fill_first": volume.fills_first}
        return spec

    def spec_of_volumes(self, keys: Iterable[str], late: Iterable[Late]) -> dict[str, Any]:
        """One that serves these keys of each subject whole, with no augmentation."""
        reference = next(iter(self.volumes))
        repadded = {step.apply.key for step in late if isinstance(step.apply, Repad)}
        numbers: dict[str, Sequence[float]] = {}
        spec: dict[str, Any] = {
            "sources": {self.volumes[key].name: self._source(key) for key in dict.fromkeys([reference, *keys])},
            "reference": self.volumes[reference].name,
            "transpose": list(reversed(range(self.rank))),
            "sampler": {"kind": "whole", "shuffle": False},
            "fields": {self.volumes[key].name: self._field(self.volumes[key], key in repadded) for key in keys},
        }
        if self.orientation:
            spec["orientation"] = self.orientation
        if self.spacing:
            spec["spacing"] = dict(zip("xyz", self.spacing, strict=False))
            spec["anchor"] = "first_stored" if self.spaces_first else "first"
        for name, boxes in self.boxes.items():
            columns = [f"{name}_{end}_{axis}" for end in ("low", "high") for axis in "ijk"[: self.rank]]
            numbers |= zip(columns, boxes.reshape(len(boxes), -1).T.tolist(), strict=True)
            spec.setdefault("crop", {})[name] = columns
        if self.shifts is not None:
            numbers |= zip(["shift_i", "shift_j", "shift_k"], self.shifts.T.tolist(), strict=True)
            spec["crop"]["stored"] += ["shift_i", "shift_j", "shift_k"]
        if self.mask:
            key, numbers["threshold_above"] = self.mask
            source = {name: value for name, value in self._source(key).items() if name != "clip"}
            spec["sources"][self.volumes[key].name + "_mask"] = source | {
                "kind": "image",
                "above_column": "threshold_above",
            }
        names = {key: volume.name for key, volume in self.volumes.items()}
        spec["subjects"] = {"manifest": self.data.manifest(names, numbers)}
        return spec

    def _source(self, key: str) -> dict[str, Any]:
        volume = self.volumes[key]
        source: dict[str, Any] = {
            "path": [f"/{{{volume.name}_{i}}}" for i in range(volume.files)],
            "kind": "label" if volume.is_label else "image",
            "axes": volume.axes,
            "nodata": "none",
        }
        # MONAI goes by headers only where it orients or resamples.
        aligned = self.aligned if self.aligned is not None or self.orientation or self.spacing else True
        if aligned is not None and (key != next(iter(self.volumes)) or volume.files > 1):
            source["aligned"] = aligned
        if volume.remap:
            source["remap"] = volume.remap
        if volume.stored_limits:
            source["clip"] = volume.stored_limits
        return source

    def _field(self, volume: Volume, is_repadded: bool) -> dict[str, Any]:
        made: dict[str, Any] = {"source": volume.name, "dtype": "float32", "geometry": True, **volume.target}
        if volume.interpolation:
            made["interpolation"] = volume.interpolation
        if is_repadded:
            made["inside"] = True
        if volume.normalize:
            made["normalize"] = volume.normalize
        elif volume.limits:
            low, high = volume.limits
            made["normalize"] = {"kind": "ct", "low": low, "high": high, "mean": volume.mean, "std": volume.std}
        elif (volume.mean, volume.std) != (0, 1):
            made["normalize"] = {"kind": "zscore", "mean": volume.mean, "std": volume.std}
        return made
