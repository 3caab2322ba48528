"""One run of one loader, in a process of its own. Prints its samples a second."""

import collections
import contextlib
import itertools
import math
import os
import re
import socket
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from volumes import CHUNKED_SUBJECTS, SIDE, SUBJECTS
from workloads import CUBE, ROTATION_DEGREES, SCALES, WORKLOADS, Workload

PROGRAMS = Path(__file__).resolve().parents[2] / "build" / "bin"
BUDGET = "256MiB"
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
    # MONAI 1.6 decorates a class with this as it is imported, and torch 2.16 no longer has it.
    vars(torch.jit).setdefault("interface", lambda decorated: decorated)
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


def ours(workload: Workload, folder: Path, seed: int, stack: contextlib.ExitStack) -> Iterable[object]:
    from patchfeed.torch import Loader

    spec = workload.spec(folder, seed)
    if not workload.over_tcp:
        cache_size = "20GiB" if workload.disk_cache else 0
        return stack.enter_context(Loader(spec, memory=BUDGET, cache_dir=folder / "cache", cache_size=cache_size))
    words = [f"{PROGRAMS}/patchfeedd", "--root", str(folder), "--listen", "127.0.0.1:0", "--memory", BUDGET]
    daemon = stack.enter_context(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
    stack.callback(daemon.terminate)
    assert daemon.stderr
    address = re.findall(r"listening on (\S+)", daemon.stderr.readline())[0]
    return stack.enter_context(Loader(spec, address=address, transport="grpc"))


PEERS: dict[str, Callable[[Workload, Path, int, int], Iterable[object]]] = {
    "memmap": memmap,
    "h5py": h5py,
    "tensorstore": tensorstore,
    "monai": monai,
    "socket": bare_socket,
}


def rate(workload: Workload, batches: Iterable[object], seconds: float) -> float:
    """A cold run counts from the start; any other first runs for half as long, to fill queues and mappings."""
    iterator = iter(batches)
    for length in [math.inf] if workload.cold else [seconds / 2, seconds]:
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < length and next(iterator, None) is not None:
            count += workload.batch
    return count / (time.perf_counter() - start)


def main(name: str, folder: str, setting: str, seed: str, seconds: str) -> None:
    """`setting` is "ours", or the peer's number of workers."""
    workload = WORKLOADS[name]
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores are tried on purpose
    with contextlib.ExitStack() as stack:
        if setting == "ours":
            batches = ours(workload, Path(folder), int(seed), stack)
        else:
            batches = PEERS[workload.peer](workload, Path(folder), int(seed), int(setting))
        print(rate(workload, batches, float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
