"""Streams one epoch of the 100,000 PNG pairs in 256 MiB, checks each pixel, and prints the figures as JSON."""

import json
import sys
import tempfile
import time

import numpy as np
import patchfeed
from images import PNG_KINDS, png_kinds
from measure import daemon_peak
from workloads import BUDGET


def main(folder: str) -> None:
    images, masks = map(np.array, zip(*png_kinds(), strict=True))
    spec = {
        "sources": {
            "image": {"path": f"{folder}/png/images/{{id}}.png"},
            "mask": {"path": f"{folder}/png/masks/{{id}}.png", "kind": "label"},
        },
        "sampler": {"kind": "whole"},
        "fields": {"image": {"source": "image"}, "mask": {"source": "mask"}},
        "batch": 64,
    }
    start, seen = time.perf_counter(), set()
    with tempfile.TemporaryDirectory() as cache, patchfeed.Loader(spec, memory=BUDGET, cache_dir=cache) as loader:
        opened = time.perf_counter()
        for batch in loader:
            kinds = batch["subject"] % PNG_KINDS
            assert np.array_equal(batch["image"], images[kinds].transpose(0, 3, 1, 2))
            assert np.array_equal(batch["mask"][:, 0], masks[kinds])
            seen.update(batch["subject"].tolist())
        figures = {
            "pairs": len(seen),
            "seconds to open": opened - start,
            "pairs a second": len(seen) / (time.perf_counter() - opened),
            "the daemon's peak, MiB": daemon_peak() / 2**20,
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
