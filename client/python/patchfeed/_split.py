"""Micro-batches."""

import itertools
from collections.abc import Mapping
from typing import Any, TypeVar

from patchfeed._errors import UsageError
from patchfeed._options import whole_number
from patchfeed._tensor import Tensor

T = TypeVar("T")


def split(batch: Mapping[str, T], parts: int | None = None, *, rows: int | None = None) -> list[dict[str, T]]:
    """Cuts a batch into views that hold each row once, in order.

    With `parts` there are exactly that many, their sizes within one of each other, and empty ones if rows run out.
    With `rows` each has that many, but the last may have fewer. A packed field's offsets start at 0 in each part.
    """
    tensors: Mapping[str, Any] = batch
    total = len(tensors["valid"]) if "valid" in tensors else min(map(len, tensors.values()), default=0)
    edges = _packed_edges(tensors, total)
    for name, tensor in tensors.items():
        if len(tensor) != total and name not in edges and name.removesuffix("_offsets") not in edges:
            raise UsageError(f"{name}: has {len(tensor)} rows in a batch of {total}; leave it out of what you split")

    def cut(name: str, start: int, stop: int) -> Any:
        if name in edges:
            return tensors[name][edges[name][start] : edges[name][stop]]
        if (field := name.removesuffix("_offsets")) in edges:
            return tensors[name][start : stop + 1] - edges[field][start]
        return tensors[name][start:stop]

    return [{name: cut(name, *ends) for name in tensors} for ends in itertools.pairwise(_bounds(total, parts, rows))]


def _packed_edges(tensors: Mapping[str, Any], total: int) -> dict[str, list[int]]:
    """For each packed tensor, where each row's values start, and where the last's end."""
    edges = {}
    for name in tensors:
        offsets = tensors.get(f"{name}_offsets")
        if offsets is None or len(offsets) != total + 1:
            continue
        if isinstance(offsets, Tensor):
            raise UsageError(f"{name}_offsets: is on the GPU; pass the batch's tensors to from_dlpack, then split")
        edges[name] = offsets.tolist()
        if f"{name}_inside" in tensors:
            edges[f"{name}_inside"] = edges[name]
    return edges


def _bounds(total: int, parts: int | None, rows: int | None) -> list[int]:
    if parts is not None and rows is None:
        each, spare = divmod(total, whole_number("parts", parts, least=1))
        return [part * each + min(part, spare) for part in range(parts + 1)]
    if rows is not None and parts is None:
        return [*range(0, total, whole_number("rows", rows, least=1)), total]
    raise UsageError("split takes either parts or rows; give one")
