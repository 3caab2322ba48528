"""The other loaders, each as its documentation recommends. Each returns an iterable of batches."""

import collections
import contextlib
import itertools
import json
import math
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from volumes import CHUNKED_SUBJECTS, NIFTI, NNUNET_DATASET, SIDE, SUBJECTS, nnunet_environment
from workloads import CPUS, CUBE, ROTATION_DEGREES, SCALES, TORCHIO_PATCHES_A_SUBJECT, Workload

# MONAI 1.6 decorates a class with this as it is imported, and torch 2.16 no longer has it.
vars(torch.jit).setdefault("interface", lambda decorated: decorated)

Arrays = dict[str, Any]


def box_around(center: Iterable[int], size: list[int]) -> tuple[slice, ...]:
    return tuple(slice(c - n // 2, c - n // 2 + n) for c, n in zip(center, size, strict=True))


def draw_center(workload: Workload, key: list[int]) -> list[int]:
    window = np.max([entry["size"] for entry in workload.fields.values()], axis=0)
    return list(map(int, np.random.default_rng(key).integers(0, SIDE - window + 1) + window // 2))


class Patches(Dataset[Arrays]):
    """The usual Dataset: each worker opens a subject on first use and keeps it open."""

    def __init__(self, workload: Workload, seed: int, subjects: int, open_subject: Callable[[int], Arrays]) -> None:
        self.workload, self.seed, self.subjects, self.open_subject = workload, seed, subjects, open_subject
        self.opened: dict[int, Arrays] = {}

    def __len__(self) -> int:
        return SUBJECTS if self.workload.cold else 10**9

    def subject(self, index: int) -> Arrays:
        number = index % self.subjects
        if number not in self.opened:
            self.opened[number] = self.open_subject(number)
        return self.opened[number]

    def __getitem__(self, index: int) -> Arrays:
        arrays, center = self.subject(index), draw_center(self.workload, [self.seed, index])
        # Views, where the source allows: collating then makes the only copy.
        return {
            name: np.asarray(arrays[entry["source"]][box_around(center, entry["size"])], entry.get("dtype"))[None]
            for name, entry in self.workload.fields.items()
        }


def npy_opener(folder: Path) -> Callable[[int], Arrays]:
    return lambda n: {name: np.asarray(np.load(folder / f"{n:02}.{name}.npy", "c")) for name in ["image", "label"]}


def memmap(workload: Workload, folder: Path, seed: int, workers: int) -> Iterable[object]:
    return DataLoader(Patches(workload, seed, SUBJECTS, npy_opener(folder)), workload.batch, num_workers=workers)


def h5py(workload: Workload, folder: Path, seed: int, workers: int) -> Iterable[object]:
    from h5py import File

    # The chunk caches add up to about patchfeed's budget.
    cache = 2**28 // (2 * CHUNKED_SUBJECTS * max(workers, 1))
    patches = Patches(workload, seed, CHUNKED_SUBJECTS, lambda n: dict(File(folder / f"{n:02}.h5", rdcc_nbytes=cache)))
    return DataLoader(patches, workload.batch, num_workers=workers)


def tensorstore(workload: Workload, folder: Path, seed: int, batches_ahead: int) -> Iterator[object]:
    import tensorstore as ts

    context = ts.Context({"cache_pool": {"total_bytes_limit": 2**27}})
    common = {"driver": "zarr3", "recheck_cached_data": False}
    stores = [
        ts.open({**common, "kvstore": f"file://{folder}/{n:02}.zarr/"}, context=context).result()
        for n in range(CHUNKED_SUBJECTS)
    ]
    pending: collections.deque[Any] = collections.deque()
    for index in itertools.count():
        pending.append(stores[index % len(stores)][box_around(draw_center(workload, [seed, index]), CUBE)].read())
        if len(pending) == (batches_ahead + 1) * workload.batch:
            yield torch.from_numpy(np.stack([pending.popleft().result() for _ in range(workload.batch)]))


def monai(workload: Workload, folder: Path, seed: int, workers: int) -> Iterable[object]:
    from monai.transforms.spatial.dictionary import RandAffined

    transform = RandAffined(
        ["image", "label"],
        CUBE,
        prob=1,
        rotate_range=[math.radians(ROTATION_DEGREES)] * 3,
        scale_range=[(SCALES[0] - 1, SCALES[1] - 1)] * 3,
        mode=["bilinear", "nearest"],
        padding_mode="zeros",
        cache_grid=True,
    )

    class Warped(Patches):
        def __getitem__(self, index: int) -> Arrays:
            # A margin, so that most corners hold real data.
            box = box_around(np.clip(draw_center(workload, [seed, index]), 72, SIDE - 72), [144] * 3)
            warped = transform(
                {name: torch.from_numpy(array[box][None]) for name, array in self.subject(index).items()}
            )
            return {"image": torch.Tensor(warped["image"]), "label": torch.Tensor(warped["label"]).byte()}

    return DataLoader(Warped(workload, seed, SUBJECTS, npy_opener(folder)), workload.batch, num_workers=workers)


def bare_socket(workload: Workload, folder: Path, seed: int, unused: int) -> Iterator[object]:
    """As many bytes from one process to another, with no reading of volumes at all."""
    batch = bytearray(b"\1" * (workload.batch * math.prod(CUBE) * 5))
    with socket.create_server(("127.0.0.1", 0)) as server:
        if os.fork() == 0:
            with contextlib.suppress(OSError), socket.create_connection(server.getsockname()) as sender:
                while True:
                    sender.sendall(batch)
            os._exit(0)
        with server.accept()[0] as receiver:
            while receiver.recv_into(batch, 0, socket.MSG_WAITALL):
                yield batch


def dali(workload: Workload, folder: Path, seed: int, threads: int) -> Iterator[object]:
    from nvidia.dali import fn, pipeline_def, types

    def graph() -> tuple[object, ...]:
        start = fn.random.uniform(range=[0, SIDE - CUBE[0]], shape=[3], dtype=types.INT32)
        # Both readers go through the subjects in the same order.
        return tuple(
            fn.readers.numpy(
                file_root=str(folder),
                files=[f"{n:02}.{name}.npy" for n in range(SUBJECTS)],
                roi_start=start,
                roi_shape=CUBE,
                cache_header_information=True,
            )
            for name in workload.fields
        )

    pipeline = pipeline_def(graph)(batch_size=workload.batch, num_threads=threads, device_id=None, seed=seed)
    while True:
        yield [torch.from_numpy(np.asarray(output.as_tensor()))[:, None] for output in pipeline.run()]


def nnunet(workload: Workload, folder: Path, seed: int, workers: int) -> Iterator[object]:
    """Its trainer's own loader. Without deep supervision, whose further targets patchfeed would not be making."""
    os.environ.update(nnunet_environment(folder), nnUNet_n_proc_DA=str(workers))
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    plans, dataset = (
        json.loads((folder / "nnUNet_preprocessed" / NNUNET_DATASET / f"{name}.json").read_text())
        for name in ["nnUNetPlans", "dataset"]
    )
    trainer = nnUNetTrainer(plans | {"continue_training": False}, "3d_fullres", "all", dataset, torch.device("cpu"))
    trainer.enable_deep_supervision = False
    trainer.batch_size = workload.batch
    training, validation = trainer.get_dataloaders()
    if workers:
        validation._finish()
    try:
        yield from training
    finally:
        if workers:
            training._finish()


def nifti_pairs(folder: Path) -> list[dict[str, Path]]:
    return [
        {"image": folder / NIFTI / f"imagesTr/{n:02}_0000.nii.gz", "label": folder / NIFTI / f"labelsTr/{n:02}.nii.gz"}
        for n in range(CHUNKED_SUBJECTS)
    ]


def torchio(workload: Workload, folder: Path, seed: int, workers: int) -> Iterator[object]:
    import torchio as tio

    subjects = tio.SubjectsDataset(
        [tio.Subject(image=tio.ScalarImage(p["image"]), label=tio.LabelMap(p["label"])) for p in nifti_pairs(folder)]
    )
    sampler = tio.LabelSampler(CUBE[0], "label")
    queue = tio.Queue(subjects, 300, TORCHIO_PATCHES_A_SUBJECT, sampler, num_workers=workers)
    loader: Any = tio.SubjectsLoader(queue, batch_size=workload.batch)
    while True:
        for batch in loader:
            yield batch["image"][tio.DATA].float(), batch["label"][tio.DATA]


def monai_cache(workload: Workload, folder: Path, seed: int, workers: int) -> Iterable[object]:
    """With the steps of MONAI's guide to fast training that need no GPU."""
    from monai import data, transforms

    keys = ["image", "label"]
    steps = [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.EnsureTyped(keys, dtype=[torch.float32, torch.uint8], track_meta=False),
        transforms.FgBgToIndicesd("label"),
        transforms.RandCropByPosNegLabeld(
            keys,
            "label",
            CUBE,
            pos=1,
            neg=0,
            num_samples=workload.batch,
            fg_indices_key="label_fg_indices",
            bg_indices_key="label_bg_indices",
        ),
        transforms.SelectItemsd(keys),
    ]
    cached = data.CacheDataset(nifti_pairs(folder), transforms.Compose(steps), num_workers=CPUS, copy_cache=False)
    data.set_track_meta(False)
    endless = (index % len(cached) for index in itertools.count())
    loader: Iterable[object] = data.DataLoader(cached, sampler=endless, num_workers=workers)
    return loader


LOADERS: dict[str, Callable[[Workload, Path, int, int], Iterable[object]]] = {
    "memmap": memmap,
    "dali": dali,
    "h5py": h5py,
    "tensorstore": tensorstore,
    "monai": monai,
    "nnunet": nnunet,
    "torchio": torchio,
    "monai-cache": monai_cache,
    "socket": bare_socket,
}
