"""docs/order.md, by listing every centre. A sample is (subject, centre)."""

import itertools

import numpy as np

WORD = 2**64


def draw(seed, stream, epoch, index, block=0):
    # NumPy's Philox is Philox4x64-10, and steps its counter before each block.
    counter = (index + (epoch << 64) + (block << 128) - 1) % 2**256
    return [int(word) for word in np.random.Philox(counter=counter, key=seed + (stream << 64)).random_raw(4)]


def below(word, n):
    return word * n >> 64


def mix(z):
    z %= WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB % WORD
    return z ^ z >> 31


def permute(n, key, x):
    bits = max(6, (n - 1).bit_length())
    while True:
        right_bits = bits // 2
        left_bits = bits - right_bits
        left, right = x >> right_bits, x % 2**right_bits
        for r in range(12):
            left ^= mix(key[r % 4] + r * 0x9E3779B97F4A7C15 + right) % 2**left_bits
            left, right, left_bits, right_bits = right, left, right_bits, left_bits
        x = left << right_bits | right
        if x < n:
            return x


def centers_of(axes, mask):
    def allowed(center):
        return mask is None or (all(c < n for c, n in zip(center, mask.shape, strict=True)) and mask[center] != 0)

    return [center for center in itertools.product(*axes) if allowed(center)]


def by_lanes(tour, window):
    lanes = np.array_split(np.arange(len(tour)), window)
    return [tour[lane[turn]] for turn in range(len(lanes[0])) for lane in lanes if turn < len(lane)]


def block_positions(axes, block):
    """For each position of a subject's blocks laid end to end: its block's axes, and where that block starts."""
    runs = []
    for axis, voxels in zip(axes, block, strict=True):
        length = -(-voxels // axis.step)
        runs.append([axis[start : start + length] for start in range(0, len(axis), length)])
    positions = []
    for block_axes in itertools.product(*runs):
        positions += [(block_axes, len(positions))] * len(centers_of(block_axes, None))
    return positions


def dense(shapes, seed, epoch, stride=1, masks=None, shuffle=True, locality=None):
    strides = np.broadcast_to(stride, len(shapes[0])).tolist()
    axes = [[range(0, n, step) for n, step in zip(shape, strides, strict=True)] for shape in shapes]
    centers = [centers_of(axes[s], masks[s] if masks else None) for s in range(len(shapes))]
    if not locality:
        ranked = [(s, center) for s in range(len(shapes)) for center in centers[s]]
        key = draw(seed, 1, epoch, 0)
        return [ranked[permute(len(ranked), key, i)] for i in range(len(ranked))] if shuffle else ranked
    tour = []
    for stop in range(len(shapes)):
        s = permute(len(shapes), draw(seed, 5, epoch, 0), stop)
        c = len(centers[s])
        if "block" not in locality:
            tour += [(s, centers[s][permute(c, draw(seed, 7, epoch, s), j)]) for j in range(c)]
            continue
        positions = block_positions(axes[s], locality["block"])
        for j in range(c):
            p = (j + below(draw(seed, 6, epoch, s)[0], c)) % c
            block_axes, first = positions[p]
            inside = centers_of(block_axes, None)
            tour.append((s, inside[permute(len(inside), draw(seed, 7, epoch, s, first), p - first)]))
    return by_lanes(tour, locality["window"])


def window_centers(n, w):
    start, count = (0, n - w + 1) if n >= w else (-((w - n) // 2), 1)
    return range(start + w // 2, start + w // 2 + count)


def weighted_visits(weights, seed, epoch, samples):
    """The subject of each sample under subject_weights."""
    count, sums = len(weights), np.cumsum(weights)
    visits = []
    for i in range(samples):
        turn = permute(count, draw(seed, 2, epoch, i // count), i % count)
        shift = (draw(seed, 2, epoch, i // count, 1)[0] >> 11) / 2**53
        visits.append(int(np.searchsorted(sums, (turn + shift) / count * sums[-1], "right")))
    return visits


def uniform(shapes, seed, epoch, size, samples, masks=None, locality=None):
    axes = [[window_centers(n, w) for n, w in zip(shape, size, strict=True)] for shape in shapes]
    centers = [centers_of(axes[s], masks[s] if masks else None) for s in range(len(shapes))]
    visited = [s for s in range(len(shapes)) if centers[s]]
    count = len(visited)
    if locality:
        tour = []
        for stop in range(count):
            m = samples // count + (stop < samples % count)
            tour += [(visited[permute(count, draw(seed, 5, epoch, 0), stop)], j, m) for j in range(m)]
        visits = by_lanes(tour, locality["window"])
    else:
        visits = [(visited[permute(count, draw(seed, 2, epoch, i // count), i % count)], 0, 0) for i in range(samples)]

    result = []
    for i, (s, j, m) in enumerate(visits):
        c = len(centers[s])
        if masks:
            result.append((s, centers[s][below(draw(seed, 4, epoch, i)[0], c)]))
            continue
        choices = axes[s]
        if locality and "block" in locality:
            p = (j * c // m + below(draw(seed, 6, epoch, s)[0], c)) % c
            choices = block_positions(axes[s], locality["block"])[p][0]
        words = draw(seed, 3, epoch, i)
        result.append((s, tuple(axis[below(words[a], len(axis))] for a, axis in enumerate(choices))))
    return result
