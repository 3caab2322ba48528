"""The CT workload's data: scans of a real CT's size, dtype, range and noise, drawn from the demo's MRI and atlas."""

from pathlib import Path

import numpy as np
from volumes import NIFTI_CLASSES, TEMPLATES

SHAPE = (300, 512, 512)
# In millimetres on z, y and x. The stream's spacing is near their median, as nnU-Net would choose it.
SPACINGS = [(1.0, 0.68, 0.68), (1.25, 0.76, 0.76), (1.5, 0.84, 0.84), (2.0, 0.94, 0.94)]
SPACING = (1.5, 0.8, 0.8)
PATHS = {"image": "ct/images/{id}.nii.gz", "label": "ct/labels/{id}.nii.gz"}


def make_scans(folder: Path) -> None:
    """Writing CT scans as .nii.gz"""
    import nibabel

    def stretched(name: str) -> np.ndarray:
        values = np.asarray(nibabel.Nifti1Image.from_filename(TEMPLATES / name).dataobj).T
        for axis in reversed(range(3)):
            values = values.take(np.arange(SHAPE[axis]) * values.shape[axis] // SHAPE[axis], axis)
        return values

    tissue, regions = stretched("ch2.nii.gz"), stretched("aal.nii.gz")
    clean = np.where(tissue > 8, 3 * tissue.astype("i2") - 200, -1000)
    label = np.where(regions > 0, 1 + regions % NIFTI_CLASSES, 0).astype("u1")
    y, x = np.ogrid[-1 : 1 : SHAPE[1] * 1j, -1 : 1 : SHAPE[2] * 1j]
    for subject, spacing in enumerate(SPACINGS):
        image = clean + (15 * np.random.default_rng(subject).standard_normal(SHAPE, "f4")).astype("i2")
        # A scanner reconstructs only a circle.
        image[:, y**2 + x**2 > 1] = -1024
        for name, values in [("image", image), ("label", label)]:
            path = folder / PATHS[name].format(id=f"{subject:02}")
            path.parent.mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(values.T, np.diag([*spacing[::-1], 1])).to_filename(path)  # type: ignore[no-untyped-call]
