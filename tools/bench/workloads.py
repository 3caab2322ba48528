"""What is measured. Both sides deliver batches of the same shapes and dtypes."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import ct
import images
from volumes import CHUNKED_SUBJECTS, NIFTI, NNUNET_PATCH, SIDE

OURS = "patchfeed"
BUDGET = 2**28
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
# In voxels: the distance between control points, and the most that one moves. These are patchfeed's defaults.
ELASTIC_SPACING, ELASTIC_MAGNITUDE = 32, 8
DELAY_MS = 50
CPUS = len(os.sched_getaffinity(0))
# TorchIO's example takes 10. More is faster, and this many fill that example's queue of 300 patches.
TORCHIO_PATCHES_A_SUBJECT = 36
NIFTI_EPOCH = CHUNKED_SUBJECTS * TORCHIO_PATCHES_A_SUBJECT


class Request(NamedTuple):
    """One run of one loader."""

    workload: str
    folder: Path
    seconds: float
    build: Path
    tools: Path  # the folder with copy_limit and delayed_server, which the other build may lack
    loader: str = OURS  # or a key of PEERS
    setting: int = 0
    seed: int = 0
    epoch: int = 0  # if set, follows memory over this many samples instead
    before: bool = False  # the build is the one of --against
    one_core: bool = False
    delay_ms: int = DELAY_MS  # of the server, for a remote workload
    url: str = ""  # of the folder on that server
    cache_part: str = ""  # a folder within the cache's

    @property
    def cache(self) -> Path:
        return self.folder / ("cache-before" if self.before else "cache-ours") / self.cache_part


@dataclass(frozen=True)
class Peer:
    title: str  # with {} for its setting
    function: str  # from a Workload and a Request to an iterable of batches
    module: str = "torch"  # imported before the clock starts
    settings: tuple[int, ...] = (CPUS, 2 * CPUS, 0)  # the likeliest first; the best is kept
    files: str = ""  # a glob, if it does not read the workload's
    in_rounds: bool = True  # its batches come one from each worker, and a run takes whole rounds


def simpleitk(volumes: str, remark: str = "") -> Peer:
    """Without workers, ITK's own threads take all cores."""
    title = f"SimpleITK on resident volumes{remark}, {{}} workers"
    return Peer(title, "resampling_peers.simpleitk", "SimpleITK", (CPUS, 0), f"resident/{volumes}")


PEERS = {
    "memmap": Peer("DataLoader over np.memmap, {} workers", "peers.memmap", settings=(2 * CPUS, 0, CPUS)),
    "dali": Peer("DALI's NumPy reader on the CPU, {} threads", "peers.dali", "nvidia.dali", (CPUS, 2 * CPUS)),
    "h5py": Peer("DataLoader over h5py, {} workers", "peers.h5py", "h5py", (CPUS, 2 * CPUS)),
    "tensorstore": Peer(
        "TensorStore, 128 MiB cache, {} batches ahead", "peers.tensorstore", "tensorstore", (8 * CPUS, CPUS)
    ),
    "monai": Peer(
        "MONAI RandAffined, {} workers", "resampling_peers.monai", "monai", (2 * CPUS, CPUS), "resident/plain"
    ),
    "monai-ct": Peer(
        "MONAI on volumes resampled beforehand, {} workers",
        "resampling_peers.monai",
        "monai",
        (CPUS,),
        "resident/ct-resampled",
    ),
    "simpleitk": simpleitk("plain"),
    "simpleitk-cubic": simpleitk("spline", " prefiltered beforehand"),
    "simpleitk-nnunet": replace(simpleitk("zscore"), settings=(CPUS,)),
    "simpleitk-ct": replace(simpleitk("ct"), settings=(CPUS,)),
    "simpleitk-ct-resampled": replace(simpleitk("ct-resampled", " resampled beforehand"), settings=(CPUS,)),
    # It never starts more workers than there are cores.
    "nnunet": Peer(
        "nnU-Net's loader, {} workers",
        "peers.nnunet",
        "nnunetv2.training.nnUNetTrainer.nnUNetTrainer",
        (CPUS,),
        "nnUNet_preprocessed",
    ),
    "torchio": Peer("TorchIO Queue, {} workers", "peers.torchio", "torchio", (CPUS,)),
    "monai-cache": Peer("MONAI CacheDataset, {} workers", "peers.monai_cache", "monai", (0, CPUS)),
    "socket": Peer("a bare socket", "peers.bare_socket", settings=(0,)),
    "openslide": Peer("DataLoader over OpenSlide, {} workers", "peers.openslide", "openslide", (CPUS, 2 * CPUS)),
    "tensorstore-http": Peer(
        "TensorStore, 128 MiB cache, {} requests at once",
        "remote_peers.tensorstore",
        "tensorstore",
        (1024, 512, 256),
        in_rounds=False,
    ),
    "s3fs": Peer(
        "DataLoader over h5py and s3fs, {} workers", "remote_peers.h5py_over_s3fs", "s3fs", (8 * CPUS, 16 * CPUS)
    ),
    "rasterio": Peer(
        "DataLoader over rasterio, {} workers", "remote_peers.rasterio", "rasterio", (16 * CPUS, 8 * CPUS)
    ),
}


@dataclass(frozen=True)
class Workload:
    title: str
    peers: list[str]  # keys of PEERS
    paths: dict[str, str]
    fields: dict[str, dict[str, Any]]
    batch: int = 4
    data: tuple[str, ...] = ("arrays",)  # keys of data.STEPS
    shape: tuple[int, ...] = (SIDE, SIDE, SIDE)  # of a subject, where peers draw centres by it
    cold: bool = False  # one sample a subject, from an empty page cache
    fresh: bool = False  # a run is the first epoch, from an empty disk cache
    disk_cache: bool = False
    over_tcp: bool = False
    remote: bool = False  # read from a server that delays each answer
    foreground: float = 0  # the share of centres that lie on a label
    spacing: tuple[float, ...] = ()
    augment: list[Any] = field(default_factory=list)
    stretch: int = 1  # a run takes this many times as long, where samples differ much in cost

    @property
    def files(self) -> list[str]:
        """Globs."""
        return sorted({path.split(":")[0].format(id="*") for path in self.paths.values()})

    def spec(self, root: Path | str, seed: int, samples: int = 10**9) -> dict[str, Any]:
        used = {entry["source"] for entry in self.fields.values()}
        sources = {name: {"path": f"{root}/{self.paths[name]}", "kind": name} for name in used}
        sampler: dict[str, Any] = {"kind": "uniform", "samples": samples}
        if self.foreground:
            sampler |= {"kind": "label", "source": "label", "foreground": self.foreground}
        if "tissue" in self.paths:
            sources["tissue"] = {"path": f"{root}/{self.paths['tissue']}"}
            sampler["mask"] = "tissue"
        return {
            "sources": sources,
            "sampler": sampler,
            "fields": self.fields,
            "batch": self.batch,
            "seed": seed,
            **({"subjects": {"ids": [f"{n:02}" for n in range(CHUNKED_SUBJECTS)]}} if self.remote else {}),
            **({"spacing": self.spacing} if self.spacing else {}),
            **({"augment": self.augment} if self.augment else {}),
        }


def preset_fields(normalize: object) -> dict[str, dict[str, Any]]:
    return {
        "image": {"source": "image", "size": NNUNET_PATCH, "normalize": normalize},
        "label": {"source": "label", "size": NNUNET_PATCH, "dtype": "int16"},
    }


AFFINE = Workload(
    "96³ pair, always rotated and scaled, batch 2",
    ["simpleitk", "monai"],
    NPY,
    PAIR,
    batch=2,
    data=("arrays", "nifti", "resident-mri"),
    augment=[{"rotate": {"p": 1, "degrees": ROTATION_DEGREES}}, {"scale": {"p": 1, "factor": SCALES}}],
)
PRESET = Workload(
    "`nnunet` preset, foreground sampling, 128³, batch 2",
    ["simpleitk-nnunet", "nnunet"],
    NII_GZ,
    preset_fields("zscore"),
    batch=2,
    data=("arrays", "nifti", "nnunet", "resident-mri"),
    disk_cache=True,
    foreground=0.33,
    augment=["nnunet"],
    stretch=4,
)
NIFTI_PAIRS = Workload(
    "`.nii.gz` pairs, foreground sampling, 96³, batch 4",
    ["monai-cache"],
    NII_GZ,
    {**PAIR, "image": {**PAIR["image"], "dtype": "float32"}},
    data=("arrays", "nifti"),
    disk_cache=True,
    foreground=1,
)
DISTANT = f"{DELAY_MS} ms away"

WORKLOADS = {
    "cubes": Workload("96³ image and label, batch 4", ["memmap", "dali"], NPY, PAIR),
    "slices": Workload("25², 51² and 75² slices and a label, batch 128", ["memmap"], NPY, SLICES, batch=128),
    "affine": AFFINE,
    "elastic": replace(
        AFFINE,
        title="96³ pair, always rotated, scaled and warped",
        peers=["simpleitk"],
        augment=[*AFFINE.augment, {"elastic": {"p": 1, "spacing": ELASTIC_SPACING, "magnitude": ELASTIC_MAGNITUDE}}],
    ),
    "cubic": replace(
        AFFINE,
        title="96³ pair, always rotated and scaled, cubic",
        peers=["simpleitk-cubic"],
        fields={**PAIR, "image": {**PAIR["image"], "interpolation": "cubic"}},
    ),
    "grpc": Workload("96³ pair over gRPC on loopback TCP", ["socket"], NPY, PAIR, over_tcp=True),
    "hdf5": Workload("gzip HDF5, 96³ image and label, disk cache off", ["h5py"], HDF5, PAIR),
    "hdf5-cached": Workload("gzip HDF5, 96³ image and label, disk cache warm", ["h5py"], HDF5, PAIR, disk_cache=True),
    "zarr": Workload("zstd Zarr, 96³ image, disk cache off", ["tensorstore"], {"image": "{id}.zarr"}, IMAGE),
    "nnunet": PRESET,
    "ct": replace(
        PRESET,
        title="CT of mixed spacings, `nnunet` preset, 128³, batch 2",
        peers=["simpleitk-ct", "simpleitk-ct-resampled", "monai-ct"],
        paths=ct.PATHS,
        fields=preset_fields({"kind": "ct", "mask": "label"}),
        data=("ct", "resident-ct"),
        spacing=ct.SPACING,
    ),
    "nifti": NIFTI_PAIRS,
    "fresh": replace(
        NIFTI_PAIRS,
        title=f"the first epoch of a new folder of `.nii.gz`, {NIFTI_EPOCH} pairs of 96³",
        peers=["monai-cache", "torchio"],
        fresh=True,
    ),
    "slide": Workload(
        "256² of tissue from a JPEG slide of 50,000², batch 32",
        ["openslide"],
        {"image": images.SLIDE, "tissue": f"{images.SLIDE}:/@tissue"},
        {"image": {"source": "image", "size": [256, 256]}},
        batch=32,
        data=("slide",),
    ),
    "remote-zarr": Workload(
        f"zstd Zarr {DISTANT}, 96³ image", ["tensorstore-http"], {"image": "{id}.zarr"}, IMAGE, remote=True, stretch=2
    ),
    "remote-shards": Workload(
        f"sharded Zarr {DISTANT}, 96³ image",
        ["tensorstore-http"],
        {"image": "{id}.sharded"},
        IMAGE,
        data=("arrays", "shards"),
        remote=True,
        stretch=2,
    ),
    "remote-hdf5": Workload(f"gzip HDF5 {DISTANT}, 96³ image and label", ["s3fs"], HDF5, PAIR, remote=True, stretch=2),
    "remote-cog": Workload(
        f"Deflate GeoTIFF {DISTANT}, 512², batch 4",
        ["rasterio"],
        {"image": "{id}.cog.tif"},
        {"image": {"source": "image", "size": [512, 512]}},
        data=("arrays", "maps"),
        shape=images.MAP_SHAPE,
        remote=True,
        stretch=2,
    ),
    # Last, since it empties the page cache.
    "cold": Workload("96³ image, page cache cold, one patch a subject", ["memmap"], NPY, IMAGE, cold=True),
}
