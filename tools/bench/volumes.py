"""The benchmark's data: the demo's MRI and atlas, upsampled to 320^3, with noise of its own for each subject."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

SIDE = 320
SUBJECTS = 32
CHUNKED_SUBJECTS = 8
CHUNK = (64, 64, 64)
SHARD = (192, 192, 192)
TEMPLATES = Path("/usr/share/mricron/templates")
NNUNET_DATASET = "Dataset001_Bench"
NNUNET_PATCH = [128, 128, 128]
# nnU-Net resamples a label once for each class, so the atlas's 116 would slow it far more than a usual task does.
NIFTI_CLASSES = 3
NIFTI = f"nnUNet_raw/{NNUNET_DATASET}"


def make_arrays(folder: Path) -> None:
    """Writing NPY, HDF5 and Zarr"""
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


def make_nifti(folder: Path) -> None:
    """Writing .nii.gz pairs, in nnU-Net's layout"""
    import nibabel

    def save(values: np.ndarray, name: str) -> None:
        (folder / NIFTI / name).parent.mkdir(parents=True, exist_ok=True)
        nibabel.Nifti1Image(values.T, np.eye(4)).to_filename(folder / NIFTI / name)  # type: ignore[no-untyped-call]

    for subject in range(CHUNKED_SUBJECTS):
        regions = np.load(folder / f"{subject:02}.label.npy")
        label = np.where(regions > 0, 1 + regions % NIFTI_CLASSES, 0).astype("u1")
        save(np.rint(np.load(folder / f"{subject:02}.image.npy")).astype("i2"), f"imagesTr/{subject:02}_0000.nii.gz")
        save(label, f"labelsTr/{subject:02}.nii.gz")
    description = {
        "channel_names": {"0": "T1"},
        "labels": {"background": 0, **{f"class{value}": value for value in range(1, NIFTI_CLASSES + 1)}},
        "numTraining": CHUNKED_SUBJECTS,
        "file_ending": ".nii.gz",
    }
    (folder / NIFTI / "dataset.json").write_text(json.dumps(description))


def make_shards(folder: Path) -> None:
    """Writing sharded Zarr"""
    import zarr

    for subject in range(CHUNKED_SUBJECTS):
        values = np.rint(np.load(folder / f"{subject:02}.image.npy")).astype("i2")
        zarr.create_array(folder / f"{subject:02}.sharded", data=values, chunks=CHUNK, shards=SHARD, overwrite=True)


def nnunet_environment(folder: Path) -> dict[str, str]:
    return {name: str(folder / name) for name in ["nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"]}


def preprocess(folder: Path) -> None:
    """Running nnU-Net's planning and preprocessing"""

    def run(entry: str, *flags: str) -> None:
        code = f"from nnunetv2.experiment_planning.plan_and_preprocess_entrypoints import {entry}_entry as run; run()"
        words = [sys.executable, "-c", code, "-d", "1", *flags]
        subprocess.run(words, env=os.environ | nnunet_environment(folder), stdout=sys.stderr, check=True)

    processes = str(min(4, len(os.sched_getaffinity(0))))
    run("plan_and_preprocess", "--no_pp", "-npfp", processes)
    # Before preprocessing, which fits its chunks to the patch.
    path = folder / "nnUNet_preprocessed" / NNUNET_DATASET / "nnUNetPlans.json"
    plans = json.loads(path.read_text())
    plans["configurations"]["3d_fullres"].update(patch_size=NNUNET_PATCH, batch_size=2)
    path.write_text(json.dumps(plans))
    run("preprocess", "-c", "3d_fullres", "-np", processes)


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
