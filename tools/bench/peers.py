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
from workloads import BUDGET, CPUS, CUBE, TORCHIO_PATCHES_A_SUBJECT, Request, Workload

Arrays = dict[str, Any]


def box_around(center: Iterable[int], size: list[int]) -> tuple[slice, ...]:
    return tuple(slice(c - n // 2, c - n // 2 + n) for c, n in zip(center, size, strict=True))


def draw_center(workload: Workload, key: list[int]) -> list[int]:
    window = np.max([entry["size"] for entry in workload.fields.values()], axis=0)
    return list(map(int, np.random.default_rng(key).integers(0, workload.shape - window + 1) + window // 2))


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


def data_loader(patches: Dataset[Any], workload: Workload, request: Request) -> Iterable[object]:
    return DataLoader(patches, workload.batch, num_workers=request.setting)


def memmap(workload: Workload, request: Request) -> Iterable[object]:
    return data_loader(Patches(workload, request.seed, SUBJECTS, npy_opener(request.folder)), workload, request)


def cache_share(request: Request, caches_a_worker: int = 1) -> int:
    """The bytes for each cache, if those of all workers are to add up to patchfeed's budget."""
    return BUDGET // (caches_a_worker * max(request.setting, 1))


def h5py(workload: Workload, request: Request) -> Iterable[object]:
    from h5py import File

    def open_subject(number: int) -> Arrays:
        return dict(File(request.folder / f"{number:02}.h5", rdcc_nbytes=cache_share(request, 2 * CHUNKED_SUBJECTS)))

    return data_loader(Patches(workload, request.seed, CHUNKED_SUBJECTS, open_subject), workload, request)


def tensorstore_batches(
    workload: Workload, seed: int, root: str, batches_ahead: int, resources: dict[str, Any]
) -> Iterator[object]:
    import tensorstore as ts

    context = ts.Context({"cache_pool": {"total_bytes_limit": 2**27}, **resources})
    common = {"driver": "zarr3", "recheck_cached_data": False}
    paths = [workload.paths["image"].format(id=f"{number:02}") for number in range(CHUNKED_SUBJECTS)]
    opening = [ts.open({**common, "kvstore": f"{root}/{path}/"}, context=context) for path in paths]
    stores = [store.result() for store in opening]
    pending: collections.deque[Any] = collections.deque()
    for index in itertools.count():
        pending.append(stores[index % len(stores)][box_around(draw_center(workload, [seed, index]), CUBE)].read())
        if len(pending) == (batches_ahead + 1) * workload.batch:
            yield torch.from_numpy(np.stack([pending.popleft().result() for _ in range(workload.batch)]))


def tensorstore(workload: Workload, request: Request) -> Iterator[object]:
    return tensorstore_batches(workload, request.seed, f"file://{request.folder}", request.setting, {})


def openslide(workload: Workload, request: Request) -> Iterable[object]:
    """Centres come from a thumbnail's saturation, by patchfeed's own rule."""
    from openslide import OpenSlide

    path, size = request.folder / workload.paths["image"], workload.fields["image"]["size"]
    with OpenSlide(path) as slide:
        level = slide.level_count - 1
        colors = np.asarray(
            slide.read_region((0, 0), level, slide.level_dimensions[level]).convert("RGB").convert("HSV")
        )
        step = slide.level_downsamples[level]
    tissue = np.argwhere(colors[..., 1] > 20)

    class Regions(Patches):
        def __getitem__(self, index: int) -> Arrays:
            random = np.random.default_rng([request.seed, index])
            y, x = (tissue[random.integers(len(tissue))] + random.random(2)) * step - np.divide(size, 2)
            region = self.subject(index)["image"].read_region((int(x), int(y)), 0, size)
            return {"image": np.asarray(region)[..., :3].transpose(2, 0, 1)}

    return data_loader(Regions(workload, request.seed, 1, lambda _: {"image": OpenSlide(path)}), workload, request)


def bare_socket(workload: Workload, request: Request) -> Iterator[object]:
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


def dali(workload: Workload, request: Request) -> Iterator[object]:
    from nvidia.dali import fn, pipeline_def, types

    def graph() -> tuple[object, ...]:
        start = fn.random.uniform(range=[0, SIDE - CUBE[0]], shape=[3], dtype=types.INT32)
        # Both readers go through the subjects in the same order.
        return tuple(
            fn.readers.numpy(
                file_root=str(request.folder),
                files=[f"{n:02}.{name}.npy" for n in range(SUBJECTS)],
                roi_start=start,
                roi_shape=CUBE,
                cache_header_information=True,
            )
            for name in workload.fields
        )

    pipeline = pipeline_def(graph)(
        batch_size=workload.batch, num_threads=request.setting, device_id=None, seed=request.seed
    )
    while True:
        yield [torch.from_numpy(np.asarray(output.as_tensor()))[:, None] for output in pipeline.run()]


def nnunet(workload: Workload, request: Request) -> Iterator[object]:
    """Its trainer's own loader. Without deep supervision, whose further targets patchfeed would not be making."""
    folder, workers = request.folder, request.setting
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


def torchio(workload: Workload, request: Request) -> Iterator[object]:
    import torchio as tio

    subjects = tio.SubjectsDataset(
        [
            tio.Subject(image=tio.ScalarImage(p["image"]), label=tio.LabelMap(p["label"]))
            for p in nifti_pairs(request.folder)
        ]
    )
    sampler = tio.LabelSampler(CUBE[0], "label")
    queue = tio.Queue(subjects, 300, TORCHIO_PATCHES_A_SUBJECT, sampler, num_workers=request.setting)
    loader: Any = tio.SubjectsLoader(queue, batch_size=workload.batch)
    while True:
        for batch in loader:
            yield batch["image"][tio.DATA].float(), batch["label"][tio.DATA]


def monai_cache(workload: Workload, request: Request) -> Iterable[object]:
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
    cached = data.CacheDataset(
        nifti_pairs(request.folder), transforms.Compose(steps), num_workers=CPUS, copy_cache=False
    )
    data.set_track_meta(False)
    endless = (index % len(cached) for index in itertools.count())
    loader: Iterable[object] = data.DataLoader(cached, sampler=endless, num_workers=request.setting)
    return loader
