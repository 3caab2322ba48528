"""The naive slicer: pad the whole volume, then cut."""

import numpy as np


def cut(volume, center, size, pad="constant", fill=0):
    """`volume` has its channel axis first, and the field's dtype."""
    margin = max(size) + 1
    widths = [(0, 0)] + [(margin, margin)] * len(size)
    padded = np.pad(volume, widths, mode=pad, **({"constant_values": fill} if pad == "constant" else {}))
    starts = [c - n // 2 + margin for c, n in zip(center, size, strict=True)]
    return padded[(slice(None), *(slice(start, start + n) for start, n in zip(starts, size, strict=True)))]


def convert(values, dtype):
    """Rounds to nearest even and saturates."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return values != 0
    wide = values.astype(np.longdouble)
    if dtype.kind == "f":
        largest = np.finfo(dtype).max
        clipped = np.where(np.isinf(wide), wide, np.clip(wide, -largest, largest))
        return clipped.astype("f8" if dtype.itemsize == 2 else dtype).astype(dtype)
    limits = np.iinfo(dtype)
    return np.clip(np.rint(np.where(np.isnan(wide), 0, wide)), limits.min, limits.max).astype(dtype)
