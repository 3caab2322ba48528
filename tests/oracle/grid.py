"""The `grid` section of docs/order.md, by listing every window."""

import itertools


def starts(low, high, window, overlap):
    if high - low < window:
        return [low - (window - (high - low)) // 2]
    return [*range(low, high - window, window - overlap), high - window]


def windows(shape, size, overlap, region=None, mask=None):
    """Each window's first voxel."""
    region = region or [(0, n) for n in shape]
    axes = [starts(low, high, w, o) for (low, high), w, o in zip(region, size, overlap, strict=True)]

    def touches(start):
        box = [slice(max(s, low), min(s + w, high)) for s, w, (low, high) in zip(start, size, region, strict=True)]
        return mask is None or mask[tuple(box)].any()

    return [start for start in itertools.product(*axes) if touches(start)]
