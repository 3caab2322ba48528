"""The `label`, `weighted` and `whole` sections of docs/order.md, by listing every voxel."""

import itertools
import math

import numpy as np

from oracle.order import below, draw, permute, window_centers


def unit(word):
    return (word >> 11) / 2**53


def first_beyond(weights, word):
    sums = np.cumsum(weights, dtype="f8")
    return int(np.searchsorted(sums, min(unit(word) * sums[-1], np.nextafter(sums[-1], 0)), side="right"))


def centers_on(n, w, overhang):
    if overhang is None:
        return window_centers(n, w)
    h = max(overhang, -((n - w) // 2))
    return range(w // 2 - h, n + h - w + w // 2 + 1)


def by_tiles(voxels):
    length = {1: 4096, 2: 64, 3: 16, 4: 8}[voxels.shape[1]]
    return np.array(sorted(voxels.tolist(), key=lambda voxel: [v // length for v in voxel]))


def full_windows(where, axes, size, min_share):
    def share(center):
        box = tuple(slice(max(0, c - w // 2), c - w // 2 + w) for c, w in zip(center, size, strict=True))
        return int(where[box].sum()) / math.prod(size)

    return np.array([center for center in itertools.product(*axes) if share(center) >= min_share])


def classes_in(volume, allowed, classes, by):
    """Where each class that the subject has lies, and its weight."""
    if by == "instance":
        kinds = [(volume == value, 1) for value in np.unique(volume) if value != 0]
    else:
        sets = {tuple(sorted(map(int, str(key).split("+")))): weight for key, weight in (classes or {}).items()}
        ranked = sorted(sets, key=lambda labels: (len(labels) > 1, labels))
        kinds = [(np.isin(volume, labels), sets[labels]) for labels in ranked] or [(volume != 0, 1)]
    return [(where & allowed, weight) for where, weight in kinds if (where & allowed).any()]


def targeted(
    volumes,
    seed,
    epoch,
    size,
    samples,
    foreground=1,
    classes=None,
    weighted=False,
    masks=None,
    foreground_rows=None,
    background=(),
    background_masks=None,
    overhang=None,
    clamp="both",
    by="voxel",
    min_share=None,
):
    allowed = [np.ones(volume.shape, bool) for volume in volumes] if masks is None else [m != 0 for m in masks]
    overhang = overhang or [None] * len(size)
    axes = [[centers_on(*axis) for axis in zip(volume.shape, size, overhang, strict=True)] for volume in volumes]
    targets, others = [], []
    for s, volume in enumerate(volumes):
        found = []
        for where, weight in classes_in(volume, allowed[s], classes, by):
            voxels = full_windows(where, axes[s], size, min_share) if min_share else np.argwhere(where)
            found += [(by_tiles(voxels) if by == "instance" else voxels, weight)] * bool(len(voxels))
        targets.append(found)
        narrowed = allowed[s] & (background_masks[s] != 0).any(0) if background_masks else allowed[s]
        others.append(np.argwhere(np.isin(volume, background) & narrowed))

    result = []
    for i in range(samples):
        words = draw(seed, 8, epoch, i)
        if foreground_rows:
            on_foreground = i % foreground_rows["of"] >= foreground_rows["of"] - foreground_rows["last"]
        else:
            on_foreground = unit(words[0]) < foreground
        visited = [s for s, mask in enumerate(allowed) if (targets[s] if min_share and on_foreground else mask.any())]
        s = visited[permute(len(visited), draw(seed, 2, epoch, i // len(visited)), i % len(visited))]
        present = targets[s]
        if present and weighted:
            voxel = np.unravel_index(first_beyond(volumes[s] * allowed[s], words[2]), volumes[s].shape)
        elif present and (on_foreground or (len(background) and not len(others[s]))):
            weights = [weight for _, weight in present]
            voxels = present[below(words[1], len(present)) if by == "instance" else first_beyond(weights, words[1])][0]
            voxel = voxels[below(words[2], len(voxels))]
        elif len(others[s]):
            voxel = others[s][below(words[2], len(others[s]))]
        elif masks is not None:
            voxel = np.argwhere(allowed[s])[below(draw(seed, 4, epoch, i)[0], int(allowed[s].sum()))]
        else:
            voxel = [axis[below(draw(seed, 3, epoch, i)[a], len(axis))] for a, axis in enumerate(axes[s])]
        if clamp != "none":
            voxel = np.maximum(voxel, [axis[0] for axis in axes[s]])
        if clamp == "both":
            voxel = np.minimum(voxel, [axis[-1] for axis in axes[s]])
        result.append((s, tuple(map(int, voxel))))
    return result


def rows(count, seed, epoch):
    return [permute(count, draw(seed, 9, epoch, 0), i) for i in range(count)]


def groups(shapes, seed, epoch, max_voxels, packed):
    """For subjects of one source."""
    ranked = sorted(range(len(shapes)), key=lambda s: (np.prod(shapes[s]), shapes[s]))
    places = [[]]
    for place in range(len(ranked)):
        members = np.array([shapes[ranked[p]] for p in [*places[-1], place]])
        voxels = members.prod(1).sum() if packed else len(members) * members.max(0).prod()
        if voxels > max_voxels:
            places.append([])
        places[-1].append(place)

    def subject_at(place):
        run = [p for p in range(len(ranked)) if shapes[ranked[p]] == shapes[ranked[place]]]
        return ranked[run[permute(len(run), draw(seed, 10, epoch, run[0], 1), place - run[0])]]

    key = draw(seed, 10, epoch, 0)
    return [[subject_at(place) for place in places[permute(len(places), key, g)]] for g in range(len(places))]
