"""Targets of one patch of labels, a voxel at a time or by plain NumPy."""

import itertools

import numpy as np


def pairs(shape, offset):
    for voxel in np.ndindex(*shape):
        other = tuple(np.add(voxel, offset).tolist())
        if all(0 <= place < length for place, length in zip(other, shape, strict=True)):
            yield voxel, other


def boundaries(labels, inner=False, unlabelled=()):
    found = np.zeros(labels.shape, bool)
    for axis, sign in itertools.product(np.eye(labels.ndim, dtype=int), [-1, 1]):
        for voxel, other in pairs(labels.shape, sign * axis):
            own, next_to = labels[voxel], labels[other]
            if own != next_to and own not in unlabelled and next_to not in unlabelled and (own != 0 or not inner):
                found[voxel] = True
    return found


def affinities(labels, offsets, unlabelled=()):
    """The affinities and their mask."""
    same, known = np.zeros((2, len(offsets), *labels.shape), bool)
    for channel, offset in enumerate(offsets):
        for voxel, other in pairs(labels.shape, offset):
            if labels[voxel] not in unlabelled and labels[other] not in unlabelled:
                known[channel][voxel] = True
                same[channel][voxel] = labels[voxel] == labels[other] != 0
    return same, known


def instances(labels, unlabelled=()):
    return [label for label in np.unique(labels).tolist() if label != 0 and label not in unlabelled]


def renumbered(labels, unlabelled=()):
    numbers = -np.isin(labels, unlabelled).astype("i4")
    for number, label in enumerate(instances(labels, unlabelled), 1):
        numbers[labels == label] = number
    return numbers


def box_around(mask):
    voxels = np.argwhere(mask)
    return np.concatenate([voxels.min(0), voxels.max(0) + 1])
