"""What is measured. Both sides deliver batches of the same shapes."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from volumes import CHUNKED_SUBJECTS, NIFTI, NNUNET_PATCH

CUBE = [96, 96, 96]
NPY = {"image": "{id}.image.npy", "label": "{id}.label.npy"}
HDF5 = {"image": "{id}.h5:/image", "label": "{id}.h5:/label"}
NII_GZ = {"image": NIFTI + "/imagesTr/{id}_0000.nii.gz", "label": NIFTI + "/labelsTr/{id}.nii.gz"}
IMAGE = {"image": {"source": "image", "size": CUBE}}
PAIR = {**IMAGE, "label": {"source": "label", "size": CUBE}}
SLICES = {
    **{f"patch{side}": {"source": "image", "size": [1, side, side]} for side in [25, 51, 75]},
    "target": {"source": "label", "size": [1, 1, 1], "dtype": "int64"},
}
ROTATION_DEGREES = 30
SCALES = (0.7, 1.4)
CPUS = len(os.sched_getaffinity(0))
# TorchIO's example takes 10. More is faster, and this many fill that example's queue of 300 patches.
TORCHIO_PATCHES_A_SUBJECT = 36


@dataclass(frozen=True)
class Peer:
    """How one of peers.LOADERS is run."""

    title: str  # with {} for its setting
    module: str = "torch"  # imported before the clock starts
    settings: tuple[int, ...] = (0, CPUS, 2 * CPUS)  # the best is kept
    files: str = ""  # a glob, if it does not read the workload's
    burst: int = 0  # if it makes this many samples and then hands them out, a run is one such burst


PEERS = {
    "memmap": Peer("DataLoader over np.memmap, {} workers"),
    "dali": Peer("DALI's NumPy reader on the CPU, {} threads", "nvidia.dali", (CPUS, 2 * CPUS)),
    "h5py": Peer("DataLoader over h5py, {} workers", "h5py"),
    "tensorstore": Peer("TensorStore, 128 MiB cache, {} batches ahead", "tensorstore"),
    "monai": Peer("MONAI RandAffined, {} workers", "monai"),
    # It never starts more workers than there are cores.
    "nnunet": Peer(
        "nnU-Net's loader, {} workers",
        "nnunetv2.training.nnUNetTrainer.nnUNetTrainer",
        (0, CPUS),
        "nnUNet_preprocessed",
    ),
    "torchio": Peer("TorchIO Queue, {} workers", "torchio", burst=CHUNKED_SUBJECTS * TORCHIO_PATCHES_A_SUBJECT),
    "monai-cache": Peer("MONAI CacheDataset, {} workers", "monai"),
    "socket": Peer("a bare socket", settings=(0,)),
}


@dataclass(frozen=True)
class Workload:
    title: str
    peers: list[str]  # keys of PEERS
    paths: dict[str, str]
    fields: dict[str, dict[str, Any]]
    batch: int = 4
    cold: bool = False  # one sample a subject, from an empty page cache
    disk_cache: bool = False
    over_tcp: bool = False
    foreground: float = 0  # the share of centres that lie on a label
    augment: list[Any] = field(default_factory=list)
    stretch: int = 1  # a run takes this many times as long, where samples differ much in cost

    @property
    def files(self) -> str:
        """A glob."""
        return NIFTI if self.paths is NII_GZ else "*" + Path(self.paths["image"].split(":")[0]).suffix

    def spec(self, folder: Path, seed: int, samples: int = 10**9) -> dict[str, Any]:
        used = {entry["source"] for entry in self.fields.values()}
        targeted = {"kind": "label", "source": "label", "foreground": self.foreground}
        return {
            "sources": {name: {"path": f"{folder}/{self.paths[name]}", "kind": name} for name in used},
            "sampler": {**(targeted if self.foreground else {"kind": "uniform"}), "samples": samples},
            "fields": self.fields,
            "batch": self.batch,
            "seed": seed,
            **({"augment": self.augment} if self.augment else {}),
        }


WORKLOADS = {
    "cubes": Workload("96³ image and label, batch 4", ["memmap", "dali"], NPY, PAIR),
    "slices": Workload("25², 51² and 75² slices and a label, batch 128", ["memmap"], NPY, SLICES, batch=128),
    "affine": Workload(
        "96³ pair, always rotated and scaled, batch 2",
        ["monai"],
        NPY,
        PAIR,
        batch=2,
        augment=[{"rotate": {"p": 1, "degrees": ROTATION_DEGREES}}, {"scale": {"p": 1, "factor": SCALES}}],
    ),
    "grpc": Workload("96³ pair over gRPC on loopback TCP", ["socket"], NPY, PAIR, over_tcp=True),
    "hdf5": Workload("gzip HDF5, 96³ image and label, disk cache off", ["h5py"], HDF5, PAIR),
    "hdf5-cached": Workload("the same, disk cache warm", ["h5py"], HDF5, PAIR, disk_cache=True),
    "zarr": Workload("zstd Zarr, 96³ image, disk cache off", ["tensorstore"], {"image": "{id}.zarr"}, IMAGE),
    "nnunet": Workload(
        "`nnunet` preset, foreground sampling, 128³, batch 2",
        ["nnunet"],
        NII_GZ,
        {
            "image": {"source": "image", "size": NNUNET_PATCH, "normalize": "zscore"},
            "label": {"source": "label", "size": NNUNET_PATCH, "dtype": "int16"},
        },
        batch=2,
        disk_cache=True,
        foreground=0.33,
        augment=["nnunet"],
        stretch=5,
    ),
    "nifti": Workload(
        "`.nii.gz` pairs, foreground sampling, 96³, batch 4",
        ["monai-cache", "torchio"],
        NII_GZ,
        {**PAIR, "image": {**PAIR["image"], "dtype": "float32"}},
        disk_cache=True,
        foreground=1,
    ),
    # Last, since it empties the page cache.
    "cold": Workload("96³ image, page cache cold, one patch a subject", ["memmap"], NPY, IMAGE, cold=True),
}
