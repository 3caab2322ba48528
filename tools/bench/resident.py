"""Volumes for the peers that keep them in RAM, with all work that is the same for each sample done beforehand."""

from pathlib import Path
from typing import Any, NamedTuple

import ct
import numpy as np
from volumes import NIFTI

# Far beyond any CPU's cache. More would only take longer to load.
SUBJECTS = 4
FOREGROUND_CENTERS = 10_000


class Volume(NamedTuple):
    image: np.ndarray
    label: np.ndarray
    spacing: np.ndarray
    foreground: np.ndarray  # a row for each of some voxels that lie on a label


def save(folder: Path, image: np.ndarray, label: np.ndarray, spacing: Any = (1, 1, 1)) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    chosen = np.random.default_rng(0).choice(np.flatnonzero(label), FOREGROUND_CENTERS)
    volume = Volume(image, label, np.array(spacing, float), np.transpose(np.unravel_index(chosen, label.shape)))
    for name, values in volume._asdict().items():
        np.save(folder / f"{name}.npy", values)


def load(folder: Path) -> list[Volume]:
    return [
        Volume(*(np.asarray(np.load(folder / f"{subject}/{name}.npy", "c")) for name in Volume._fields))
        for subject in range(SUBJECTS)
    ]


def make_mri(folder: Path) -> None:
    """Preparing the MRI for peers that keep it in RAM"""
    import SimpleITK as sitk
    from scipy.ndimage import spline_filter

    for subject in range(SUBJECTS):
        image, label = (np.load(folder / f"{subject:02}.{name}.npy") for name in ["image", "label"])
        save(folder / f"resident/plain/{subject}", image, label)
        save(folder / f"resident/spline/{subject}", spline_filter(image, output=np.float32), label)
        classes = sitk.GetArrayFromImage(sitk.ReadImage(folder / NIFTI / f"labelsTr/{subject:02}.nii.gz"))
        save(folder / f"resident/zscore/{subject}", (image - image.mean()) / image.std(), classes)


def make_ct(folder: Path) -> None:
    """Normalising and resampling the CT for peers that keep it in RAM"""
    import SimpleITK as sitk

    def read(name: str, subject: int) -> np.ndarray:
        return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(folder / ct.PATHS[name].format(id=f"{subject:02}"))))

    def resampled(values: np.ndarray, spacing: Any, interpolator: int) -> np.ndarray:
        image = sitk.GetImageFromArray(values)
        image.SetSpacing(spacing[::-1])
        size = np.rint(np.multiply(values.shape, spacing) / ct.SPACING).astype(int)[::-1].tolist()
        result = sitk.Resample(image, size, interpolator=interpolator, outputSpacing=ct.SPACING[::-1])
        return np.asarray(sitk.GetArrayFromImage(result))

    pairs = [(read("image", subject), read("label", subject)) for subject in range(SUBJECTS)]
    foreground = np.concatenate([image[label > 0][::100] for image, label in pairs])
    low, high, mean, std = map(
        np.float32, [*np.percentile(foreground, [0.5, 99.5]), foreground.mean(), foreground.std()]
    )
    for subject, ((stored, label), spacing) in enumerate(zip(pairs, ct.SPACINGS, strict=True)):
        image = stored.astype("f4")
        image.clip(low, high, out=image)
        image -= mean
        image /= std
        save(folder / f"resident/ct/{subject}", image, label, spacing)
        pair = resampled(image, spacing, sitk.sitkLinear), resampled(label, spacing, sitk.sitkNearestNeighbor)
        save(folder / f"resident/ct-resampled/{subject}", *pair, ct.SPACING)
