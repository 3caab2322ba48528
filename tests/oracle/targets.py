"""The `label`, `weighted` and `whole` sections of docs/order.md, by listing every voxel."""

import numpy as np

from oracle.order import below, draw, permute, window_centers


def unit(word):
    return (word >> 11) / 2**53


def first_beyond(weights, word):
    sums = np.cumsum(weights, dtype="f8")
    return int(np.searchsorted(sums, min(unit(word) * sums[-1], np.nextafter(sums[-1], 0)), side="right"))


def targeted(volumes, seed, epoch, size, samples, foreground=1, classes=None, weighted=False, masks=None):
    allowed = [np.ones(volume.shape, bool) for volume in volumes] if masks is None else [m != 0 for m in masks]
    visited = [s for s, mask in enumerate(allowed) if mask.any()]
    result = []
    for i in range(samples):
        s = visited[permute(len(visited), draw(seed, 2, epoch, i // len(visited)), i % len(visited))]
        volume = volumes[s]
        axes = [window_centers(n, w) for n, w in zip(volume.shape, size, strict=True)]
        kinds = [(volume == value, weight) for value, weight in sorted((classes or {}).items())] or [(volume != 0, 1)]
        present = [(np.argwhere(where & allowed[s]), weight) for where, weight in kinds if (where & allowed[s]).any()]
        words = draw(seed, 8, epoch, i)
        if present and weighted:
            voxel = np.unravel_index(first_beyond(volume * allowed[s], words[2]), volume.shape)
        elif present and unit(words[0]) < foreground:
            voxels = present[first_beyond([weight for _, weight in present], words[1])][0]
            voxel = voxels[below(words[2], len(voxels))]
        elif masks is not None:
            voxel = np.argwhere(allowed[s])[below(draw(seed, 4, epoch, i)[0], int(allowed[s].sum()))]
        else:
            voxel = [axis[below(draw(seed, 3, epoch, i)[a], len(axis))] for a, axis in enumerate(axes)]
        result.append((s, tuple(int(np.clip(v, axis[0], axis[-1])) for v, axis in zip(voxel, axes, strict=True))))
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
