"""Micro-batches."""

import itertools
from collections.abc import Mapping
from typing import Any, TypeVar

from patchfeed._errors import UsageError
from patchfeed._options import whole_number

T = TypeVar("T")


def split(batch: Mapping[str, T], parts: int | None = None, *, rows: int | None = None) -> list[dict[str, T]]:
    """Cuts a batch into views that hold each row once, in order.

    With `parts` there are exactly that many, their sizes within one of each other, and empty ones if rows run out.
    With `rows` each has that many, but the last may have fewer.
    """
    tensors: Mapping[str, Any] = batch
    lengths = {name: len(tensor) for name, tensor in tensors.items()}
    if len(set(lengths.values())) != 1:
        raise UsageError(f"split needs tensors with one row for each sample, but their lengths are {lengths}")
    bounds = _bounds(next(iter(lengths.values())), parts, rows)
    return [
        {name: tensor[start:stop] for name, tensor in tensors.items()} for start, stop in itertools.pairwise(bounds)
    ]


def _bounds(total: int, parts: int | None, rows: int | None) -> list[int]:
    if parts is not None and rows is None:
        each, spare = divmod(total, whole_number("parts", parts, least=1))
        return [part * each + min(part, spare) for part in range(parts + 1)]
    if rows is not None and parts is None:
        return [*range(0, total, whole_number("rows", rows, least=1)), total]
    raise UsageError("split takes either parts or rows; give one")
