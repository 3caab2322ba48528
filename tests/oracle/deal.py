"""The section on folds and splits of docs/order.md."""

import math

from oracle.augment import nth_word
from oracle.order import below, draw, permute
from oracle.targets import first_beyond


def word_of(key, seed):
    """`key` is an id's bytes, or a group's plain text."""
    hashed = 0
    for code in key if isinstance(key, bytes) else map(ord, key):
        hashed = nth_word(hashed, code)
    return draw(seed, 11, 0, hashed, 1)[0]


def fold_by_key(key, folds, seed=0):
    return below(word_of(key, seed), folds)


def part_by_key(key, split, seed=0):
    names = sorted(split)
    return names[first_beyond([split[name] for name in names], word_of(key, seed))]


def turns(names, seed):
    return {name: permute(len(names), draw(seed, 11, 0, 0), g) for g, name in enumerate(sorted(names))}


def balanced_folds(names, folds, seed=0):
    return {name: turn % folds for name, turn in turns(names, seed).items()}


def balanced_parts(names, split, seed=0):
    ends, so_far = {}, 0
    for part in sorted(split):
        so_far += split[part]
        ends[part] = math.floor(len(names) * so_far / sum(split.values()) + 0.5)
    return {name: next(part for part in ends if turn < ends[part]) for name, turn in turns(names, seed).items()}
