"""Makes the data that workloads need, once."""

import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import ct
import images
import resident
import volumes

# A step may read what those above it wrote.
STEPS: dict[str, Callable[[Path], None]] = {
    "arrays": volumes.make_arrays,
    "nifti": volumes.make_nifti,
    "nnunet": volumes.preprocess,
    "shards": volumes.make_shards,
    "ct": ct.make_scans,
    "resident-mri": resident.make_mri,
    "resident-ct": resident.make_ct,
    "maps": images.make_maps,
    "slide": images.make_slide,
    "pngs": images.make_pngs,
}


def make(folder: Path, names: Collection[str]) -> None:
    """Takes whichever of those steps an earlier call did not finish."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, step in STEPS.items():
        marker = folder / f"{name}-complete"
        if name in names and not marker.exists():
            print(f"{folder}: {step.__doc__}", file=sys.stderr)
            step(folder)
            os.sync()
            marker.touch()
