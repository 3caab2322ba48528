"""The benchmark's data: the demo's MRI and atlas, upsampled to 320^3, with noise of its own for each subject."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

SIDE = 320
SUBJECTS = 32
CHUNKED_SUBJECTS = 8
CHUNK = (64, 64, 64)
TEMPLATES = Path("/usr/share/mricron/templates")


def make(folder: Path) -> None:
    if (folder / "complete").exists():
        return
    import h5py
    import nibabel
    import zarr
    from scipy.ndimage import zoom

    def upsampled(name: str, order: int, dtype: str) -> np.ndarray:
        values = np.asarray(nibabel.Nifti1Image.from_filename(TEMPLATES / name).dataobj, dtype).T
        return np.ascontiguousarray(zoom(values, [SIDE / length for length in values.shape], order=order))

    folder.mkdir(parents=True, exist_ok=True)
    clean, label = upsampled("ch2.nii.gz", 1, "f4"), upsampled("aal.nii.gz", 0, "u1")
    for subject in range(SUBJECTS):
        image = clean + 4 * np.random.default_rng(subject).standard_normal(clean.shape, "f4")
        np.save(folder / f"{subject:02}.image.npy", image)
        np.save(folder / f"{subject:02}.label.npy", label)
        if subject >= CHUNKED_SUBJECTS:
            continue
        whole = np.rint(image).astype("i2")
        with h5py.File(folder / f"{subject:02}.h5", "w") as file:
            for name, values in [("image", whole), ("label", label)]:
                file.create_dataset(name, data=values, chunks=CHUNK, compression="gzip", shuffle=True)
        zarr.create_array(folder / f"{subject:02}.zarr", data=whole, chunks=CHUNK, overwrite=True)
    (folder / "complete").touch()
    os.sync()


def files_of(folder: Path, pattern: str) -> Iterable[Path]:
    return [file for path in folder.glob(pattern) for file in [path, *path.rglob("*")] if file.is_file()]


def warm(folder: Path, pattern: str) -> None:
    buffer = bytearray(2**22)
    for path in files_of(folder, pattern):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def evict(folder: Path, pattern: str) -> None:
    for path in files_of(folder, pattern):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
