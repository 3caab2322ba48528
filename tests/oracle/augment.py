"""The augmentation of docs/order.md and docs/augmentation.md, in float64 with SciPy."""

import itertools

import numpy as np
from scipy import ndimage, special

from oracle.order import below, draw, mix
from oracle.targets import unit

NNUNET = [
    {"rotate": {"p": 0.2, "degrees": [-30, 30]}},
    {"scale": {"p": 0.2, "factor": [0.7, 1.4]}},
    {"noise": {"p": 0.1, "sigma": [0, 0.1]}},
    {"blur": {"p": 0.2, "channel_p": 0.5, "sigma": [0.5, 1]}},
    {"brightness": {"p": 0.15, "factor": [0.75, 1.25]}},
    {"contrast": {"p": 0.15, "factor": [0.75, 1.25]}},
    {"low_resolution": {"p": 0.25, "channel_p": 0.5, "factor": [0.5, 1]}},
    {"gamma": {"p": 0.1, "exponent": [0.7, 1.5], "invert": True}},
    {"gamma": {"p": 0.3, "exponent": [0.7, 1.5]}},
    {"flip": {"p": 0.5}},
]


def nth_word(key, n):
    return mix(key + (n + 1) * 0x9E3779B97F4A7C15)


def between(bounds, word):
    return bounds[0] + (bounds[1] - bounds[0]) * unit(word)


def plane(rank, a, b, degrees):
    matrix = np.eye(rank)
    cosine, sine = special.cosdg(degrees), special.sindg(degrees)
    matrix[np.ix_([a, b], [a, b])] = [[cosine, sine], [-sine, cosine]]
    return matrix


def displacement(offsets, axes, key, magnitude, spacing):
    places = np.array([offsets[a] / spacing[a] if a in axes else 0 * offsets[a] for a in range(len(offsets))])
    first = [int(np.floor(p.min())) - 2 if a in axes else 0 for a, p in enumerate(places)]
    counts = [int(p.max()) + 4 - first[a] if a in axes else 1 for a, p in enumerate(places)]
    controls = np.zeros((len(offsets), *counts))
    for point in np.ndindex(*counts):
        own = key
        for a, k in enumerate(point):
            own = nth_word(own, first[a] + k)
        for a in axes:
            controls[(a, *point)] = (2 * unit(nth_word(own, a)) - 1) * magnitude[a]
    at = [p - start for p, start in zip(places, first, strict=True)]
    return np.array([ndimage.map_coordinates(c, at, order=3, prefilter=False, mode="nearest") for c in controls])


class Draws:
    """Every range is written out as [low, high]."""

    def __init__(self, steps, seed, epoch, index):
        self.steps = [(k, *next(iter(step.items()))) for k, step in enumerate(steps)]
        self.words = lambda step, part: draw(seed, 12, epoch, index, (step << 32) + part)

    def positions(self, center, size, window, scale=1, voxel=None):
        """Where each of a field's voxels comes from. `voxel` has the lengths of the subject's."""
        rank = len(size)
        middle = [c - n // 2 + (n - 1) / 2 for c, n in zip(center, size, strict=True)]
        pivot = np.array([c - n // 2 + (n - 1) / 2 for c, n in zip(center, window, strict=True)])
        lines = [middle[a] - pivot[a] + scale * (np.arange(size[a]) - (size[a] - 1) / 2) for a in range(rank)]
        offsets = np.array(np.meshgrid(*lines, indexing="ij"))
        matrix = np.eye(rank)
        voxel = np.array(voxel or [1] * rank, "f8")
        for k, kind, keys in sorted(self.steps, key=lambda step: step[1] == "elastic"):
            axes = keys.get("axes", [a for a in range(rank) if window[a] > 1])
            own = self.words(k, 0)
            in_voxels = voxel / voxel[:, None]
            finest = voxel[axes].min() / voxel
            if kind == "flip":
                for a in axes:
                    matrix[:, a] *= -1 if unit(self.words(k, 1 + a)[0]) < keys.get("p", 0.5) else 1
            elif unit(own[0]) >= keys.get("p", 1):
                continue
            elif kind == "rot90":
                turn = plane(rank, *axes[-2:], 90 * (1 + below(own[1], 3)))
                matrix, voxel = matrix @ turn, abs(turn) @ voxel
            elif kind == "rotate":
                for n, (a, b) in enumerate(itertools.combinations(axes, 2)):
                    matrix = matrix @ (plane(rank, a, b, between(keys["degrees"], self.words(k, 1 + n)[1])) * in_voxels)
            elif kind == "shear":
                for n, pair in enumerate(itertools.permutations(axes, 2)):
                    slide = np.eye(rank)
                    slide[pair] = between(keys["slope"], self.words(k, 1 + n)[1])
                    matrix = matrix @ (slide * in_voxels)
            elif kind == "translate":
                for a in axes:
                    pivot = pivot - matrix[:, a] * round(between(keys["voxels"], self.words(k, 1 + a)[1]) * finest[a])
            elif kind == "scale":
                for a in axes:
                    matrix[:, a] *= between(keys["factor"], self.words(k, 1 + a if keys.get("per_axis") else 0)[1])
            elif kind == "elastic":
                lengths = keys["magnitude"] * finest, keys["spacing"] * finest
                offsets = offsets + displacement(offsets, axes, own[1], *lengths)
        return np.tensordot(matrix, offsets, 1) + pivot.reshape(-1, *[1] * rank)

    def intensity(self, x, source=0, channel=0):
        """For a patch with nothing outside."""
        for k, kind, keys in self.steps:
            own = self.words(k, 1 + channel)
            if kind not in CHANGES or unit(self.words(k, 0)[0]) >= keys.get("p", 1):
                continue
            if unit(own[0]) >= keys.get("channel_p", 1):
                continue
            key = nth_word(own[3], source)
            own = self.words(k, 0) if keys.get("shared") else own
            low, high = keys.get("sigma") or keys.get("factor") or keys.get("offset") or keys["exponent"]
            if kind in ("contrast", "gamma") and low < 1 < high:
                low, high = (low, 1) if unit(own[2]) < 0.5 else (1, high)
            sign = -1 if keys.get("invert") else 1
            parameter = between((low, high), own[1])
            if kind in ("blur", "low_resolution"):
                words = [nth_word(own[3], a) if keys.get("per_axis") else own[1] for a in range(x.ndim)]
                takes_part = np.isin(range(x.ndim), keys.get("axes", range(x.ndim)))
                parameter = np.where(takes_part, [between((low, high), word) for word in words], kind != "blur")
            x = sign * CHANGES[kind](sign * x, parameter, key)
        return x

    def labels(self, x, fill=0):
        """The label steps, for labels that are not negative."""
        x = x.copy()
        for k, kind, keys in self.steps:
            if kind not in ("morphology", "drop_component") or unit(self.words(k, 0)[0]) >= keys.get("p", 1):
                continue
            classes = [(self.words(k, 1 + n), label) for n, label in enumerate(np.setdiff1d(x, [0, fill]))]
            for own, label in sorted(classes, key=lambda one: one[0][3]):
                if unit(own[0]) < keys.get("class_p", 1):
                    kept = (morphology if kind == "morphology" else drop_component)(x == label, keys, own)
                    x[x == label] = 0
                    x[kept] = label
        return x


def morphology(mask, keys, words):
    radius = between(keys["radius"], words[1])
    ball = ((np.indices([2 * int(radius) + 1] * mask.ndim) - int(radius)) ** 2).sum(0) <= radius**2
    for grows in [[True], [False], [True, False], [False, True]][below(words[2], 4)]:
        mask = ndimage.binary_dilation(mask, ball) if grows else ndimage.binary_erosion(mask, ball, border_value=1)
    return mask


def drop_component(mask, keys, words):
    components, count = ndimage.label(mask, np.ones([3] * mask.ndim))
    small = [n for n in range(1, count + 1) if (components == n).sum() < keys["below"] * mask.size]
    return mask & (components != small[below(words[2], len(small))]) if small else mask


def noise(x, sigma, key):
    levels = np.array([nth_word(key, i // 5) >> 12 * (i % 5) & 4095 for i in range(x.size)])
    return x + sigma * special.ndtri((levels + 0.5) / 4096).reshape(x.shape)


def gamma(x, exponent, _):
    bent = ((x - x.min()) / np.ptp(x)) ** exponent
    return (bent - bent.mean()) / bent.std() * x.std() + x.mean()


def low_resolution(x, factor, _):
    counts = [max(1, round(n * own)) for n, own in zip(x.shape, np.broadcast_to(factor, x.ndim), strict=True)]
    coarse = x[np.ix_(*[(2 * np.arange(m) + 1) * n // (2 * m) for n, m in zip(x.shape, counts, strict=True)])]
    return ndimage.zoom(coarse, np.divide(x.shape, counts), order=1, mode="nearest", grid_mode=True)


def bias_field(x, bounds, key):
    places = np.meshgrid(*[np.linspace(-1, 1, n) if n > 1 else [0] for n in x.shape], indexing="ij")
    terms = [
        between(bounds, nth_word(key, number)) * np.prod([a**p for a, p in zip(places, powers, strict=True)], axis=0)
        for number, powers in enumerate(np.ndindex(*[4] * x.ndim))
        if sum(powers) <= 3
    ]
    return x * np.exp(sum(terms))


CHANGES = {
    "shift": lambda x, offset, _: x + offset,
    "noise": noise,
    "blur": lambda x, sigma, _: ndimage.gaussian_filter(x, sigma, mode="nearest"),
    "brightness": lambda x, factor, _: x * factor,
    "contrast": lambda x, factor, _: np.clip((x - x.mean()) * factor + x.mean(), x.min(), x.max()),
    "gamma": gamma,
    "low_resolution": low_resolution,
}


def resample(volume, positions, order, pad="constant", fill=0):
    """The values, where they are inside, and where float32's rounding could choose another voxel."""
    lengths = np.reshape(volume.shape, (-1, *[1] * volume.ndim))
    inside = np.all((positions >= -0.5) & (positions < lengths - 0.5), axis=0)
    doubtful = np.any(abs(positions % 1 - 0.5) < 1e-3, axis=0)
    mode = "mirror" if pad == "reflect" or order == 3 else "nearest"
    if order == 3 and pad != "reflect":
        positions = np.clip(positions, 0, lengths - 1)
    values = ndimage.map_coordinates(volume, positions, order=order, mode=mode, output="f8" if order else None)
    return np.where(inside | (pad != "constant"), values, fill), inside, doubtful


def elect(labels, weigh):
    """The label that `weigh` gives the most, from its mask, and where another comes too close to tell."""
    classes = np.unique(labels)
    scores = np.array([weigh((labels == one).astype("f8")) for one in classes])
    ranked = np.sort(scores, axis=0)
    return classes[scores.argmax(0)], ranked[-1] - ranked[-2] < 1e-3
