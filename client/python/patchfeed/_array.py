"""A whole volume, sliced lazily in this process."""

import functools
import math
import operator
import os
import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from patchfeed._errors import DataError


def open(path: str | os.PathLike[str]) -> "LazyArray":
    """The array at FILE or FILE:/inner, with the axes and values that a loader sees. Reads only headers."""
    return LazyArray(path)


class LazyArray:
    """Reads what an index of integers, slices, `...` and `None` selects, and returns it as a NumPy array."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Imported here, so that a process that only streams loads no format library.
        from patchfeed._io import ArrayFile

        self._file = ArrayFile(os.fsencode(os.path.expanduser(path)))
        # For messages, so without a URL's password and query.
        self._path = re.sub(r"^(https?://|az://)(?:[^/?]*@)?([^?]*).*", r"\1\2", os.path.expanduser(path))
        if self._file.dtype == "bfloat16":
            raise DataError(f"{self._path}: holds bfloat16, which NumPy lacks; stream it with dtype: float32")
        self.shape: tuple[int, ...] = tuple(self._file.shape)
        self.dtype: np.dtype[Any] = np.dtype(self._file.dtype)
        self.ndim: int = len(self.shape)
        self.size: int = math.prod(self.shape)
        self.nbytes: int = self.size * self.dtype.itemsize
        # A voxel's length on each axis, 0 where unknown; None if the file gives none.
        self.spacing: tuple[float, ...] | None = tuple(self._file.spacing) or None
        # Of the spatial axes and the affine, such as "mm".
        self.unit: str | None = self._file.unit or None
        # What the file calls each axis, and whether that is "space", "time" or "channel"; None where it does not say.
        axes = self._file.axes or [("", "")] * self.ndim
        self.axes: tuple[str | None, ...] = tuple(name or None for name, _ in axes)
        self.axis_kinds: tuple[str | None, ...] = tuple(kind or None for _, kind in axes)
        # From the indices on the spatial axes, in the array's order, to the world's x, y and z.
        self.affine: NDArray[np.float64] | None = _affine(self._file.affine, len(self._file.placed_axes))
        # The world's coordinates: "patient" (RAS+), "map" (in `crs`) or "plain".
        self.frame: str | None = None if self.affine is None else self._file.frame
        self.crs: str | None = self._file.crs or None
        # What a missing voxel reads as.
        self.nodata: int | float | None = self._file.nodata
        self.class_names: dict[int, str] = self._file.class_names

    @functools.cached_property
    def levels(self) -> tuple["LazyArray", ...]:
        """The coarser levels of its pyramid, finest first."""
        return tuple(LazyArray(os.fsdecode(name)) for name in self._file.levels)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"patchfeed.LazyArray({self._path!r}, shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a LazyArray is in a file, so reading it is a copy; leave copy=False out")
        return np.asarray(self[...], dtype=dtype)

    def __getitem__(self, key: Any) -> Any:
        ranges, finish = _plan(key if isinstance(key, tuple) else (key,), self.shape)
        out = np.empty([len(positions) for positions in ranges], self.dtype)
        if out.size > 0:
            steps = [positions.step if len(positions) > 1 else 1 for positions in ranges]
            self._file.read_into([positions[0] for positions in ranges], steps, out.shape, out.ravel().view(np.uint8))
        return out[finish]


def _affine(rows: list[list[float]] | None, count: int) -> NDArray[np.float64] | None:
    """A square matrix for `count` spatial axes, from three rows whose columns start with the fastest."""
    if rows is None:
        return None
    matrix = np.eye(count + 1)
    matrix[:count] = np.array(rows)[:count, [*reversed(range(count)), 3]]
    return matrix


def _plan(key: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[list[range], tuple[Any, ...]]:
    """The ascending positions to read on each axis, and the index that turns those into what `key` asks for."""
    indexed = sum(item is not None and item is not Ellipsis for item in key)
    if indexed > len(shape):
        raise IndexError(f"{indexed} indices for an array of shape {shape}; give at most {len(shape)}")
    if sum(item is Ellipsis for item in key) > 1:
        raise IndexError("an index has two '...'; keep one")
    ranges: list[range] = []
    finish: list[Any] = []
    for item in key:
        axis = len(ranges)
        if item is None:
            finish.append(None)
        elif item is Ellipsis:
            ranges += map(range, shape[axis : axis + len(shape) - indexed])
            finish.append(Ellipsis)
        elif isinstance(item, slice):
            positions = range(shape[axis])[item]
            direction = 1 if positions.step > 0 else -1
            ranges.append(positions[::direction])
            finish.append(slice(None, None, direction))
        else:
            position = _position(item, axis, shape[axis])
            ranges.append(range(position, position + 1))
            finish.append(0)
    ranges += map(range, shape[len(ranges) :])
    return ranges, tuple(finish)


def _position(item: Any, axis: int, length: int) -> int:
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise IndexError(
            f"a LazyArray takes integers, slices, ... and None, not {type(item).__name__}; "
            "slice first, then index the result"
        )
    position = operator.index(item)
    if not -length <= position < length:
        raise IndexError(f"index {position} is outside axis {axis}, of length {length}")
    return position % length
