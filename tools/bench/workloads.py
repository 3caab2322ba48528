"""What is measured. Centres are uniform, and both sides deliver batches of the same shapes and dtypes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from volumes import SUBJECTS

CUBE = [96, 96, 96]
NPY = {"image": "{id}.image.npy", "label": "{id}.label.npy"}
HDF5 = {"image": "{id}.h5:/image", "label": "{id}.h5:/label"}
IMAGE = {"image": {"source": "image", "size": CUBE}}
PAIR = {**IMAGE, "label": {"source": "label", "size": CUBE}}
SLICES = {
    **{f"patch{side}": {"source": "image", "size": [1, side, side]} for side in [25, 51, 75]},
    "target": {"source": "label", "size": [1, 1, 1], "dtype": "int64"},
}
ROTATION_DEGREES = 30
SCALES = (0.7, 1.4)


@dataclass(frozen=True)
class Workload:
    title: str
    peer: str  # a key of contenders.PEERS
    paths: dict[str, str]
    fields: dict[str, dict[str, Any]]
    batch: int = 4
    cold: bool = False  # one sample a subject, from an empty page cache
    disk_cache: bool = False
    over_tcp: bool = False
    augment: list[dict[str, Any]] = field(default_factory=list)

    @property
    def files(self) -> str:
        """A glob."""
        return "*" + Path(self.paths["image"].split(":")[0]).suffix

    def spec(self, folder: Path, seed: int) -> dict[str, Any]:
        used = {entry["source"] for entry in self.fields.values()}
        return {
            "sources": {name: {"path": f"{folder}/{self.paths[name]}", "kind": name} for name in used},
            "sampler": {"kind": "uniform", "samples": SUBJECTS if self.cold else 10**9},
            "fields": self.fields,
            "batch": self.batch,
            "seed": seed,
            **({"augment": self.augment} if self.augment else {}),
        }


WORKLOADS = {
    "slices": Workload("25², 51² and 75² slices and a label, batch 128", "memmap", NPY, SLICES, batch=128),
    "cubes": Workload("96³ image and label, batch 4", "memmap", NPY, PAIR),
    "cold": Workload("96³ image, page cache cold, one patch a subject", "memmap", NPY, IMAGE, cold=True),
    "hdf5": Workload("gzip HDF5, 96³ image and label, disk cache off", "h5py", HDF5, PAIR),
    "hdf5-cached": Workload("the same, disk cache warm", "h5py", HDF5, PAIR, disk_cache=True),
    "zarr": Workload("zstd Zarr, 96³ image, disk cache off", "tensorstore", {"image": "{id}.zarr"}, IMAGE),
    "affine": Workload(
        "96³ pair, always rotated and scaled, batch 2",
        "monai",
        NPY,
        PAIR,
        batch=2,
        augment=[{"rotate": {"p": 1, "degrees": ROTATION_DEGREES}}, {"scale": {"p": 1, "factor": SCALES}}],
    ),
    "grpc": Workload("96³ pair over gRPC on loopback TCP", "socket", NPY, PAIR, over_tcp=True),
}
