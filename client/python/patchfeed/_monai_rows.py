"""From the daemon's batches to MONAI's."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor, list_data_collate
from monai.transforms import Compose

from patchfeed._monai_job import INSIDE, SUBJECT, Job, Late, Row

Batch = Mapping[str, torch.Tensor]


class Rows:
    """Serves one thread at a time, since MONAI's random transforms keep their draws."""

    def __init__(self, job: Job, keys: Iterable[str], late: list[Late]) -> None:
        self._job = job
        self._volumes = {key: job.volumes[key] for key in keys}
        self._late = Compose([step.apply for step in late], lazy=False) if late else None
        self._is_random = any(step.is_random for step in late)

    def collate(self, batch: Batch, seed: Iterable[int]) -> Row:
        """`seed` and a row's index decide what the late steps draw."""
        small = {name: batch[name].tolist() for name in ("subject", "index", "valid")}
        count = len(small["subject"])
        if self._late is None and self._job.window:
            return self._without_copies(batch, small)
        rows: list[Row] = []
        for number in range(count):
            row = self.row(batch, number, small["subject"][number], small["index"][number], seed)
            mine = {name: small[name][number] for name in ("subject", "valid")}
            rows += [mine | one for one in (row if isinstance(row, list) else [row])]
        collated: Row = list_data_collate(rows)
        return collated

    def row(self, batch: Batch, number: int, subject: int, index: int = 0, seed: Iterable[int] = ()) -> Any:
        """A dict, or a list of them if a late step makes several."""
        row = self._extras(subject)
        inside = {}
        for key, volume in self._volumes.items():
            shape = self._job.window or batch[f"{volume.name}_shape"][number].tolist()
            box: tuple[Any, ...] = (number, slice(None), *map(slice, shape))
            affine = batch[f"{volume.name}_affine"][number]
            row[key] = self._described(self._laid_out(key, batch[volume.name][box], 0), key, affine, subject, index)
            if (mask := batch.get(f"{volume.name}_inside")) is not None:
                inside[key] = mask[box].to(row[key].device)
        if self._late is None:
            return row
        if self._is_random:
            self._late.set_random_state(int(np.random.SeedSequence([*seed, index + 1]).generate_state(1)[0]))
        result = self._late(row | {SUBJECT: subject, INSIDE: inside})
        for one in result if isinstance(result, list) else [result]:
            one.pop(SUBJECT, None)
            one.pop(INSIDE, None)
        return result

    def _without_copies(self, batch: Batch, small: Mapping[str, list[Any]]) -> Row:
        """MONAI collates stand-ins of one voxel, whose metadata the daemon's tensors then take."""
        rows = []
        for number, (subject, index) in enumerate(zip(small["subject"], small["index"], strict=True)):
            row = {"subject": subject, "valid": small["valid"][number]} | self._extras(subject)
            for key, volume in self._volumes.items():
                voxel = torch.zeros([1] * (self._job.rank + 1))
                row[key] = self._described(voxel, key, batch[f"{volume.name}_affine"][number], subject, index)
            rows.append(row)
        collated: Row = list_data_collate(rows)
        for key, volume in self._volumes.items():
            collated[key] = MetaTensor(self._laid_out(key, batch[volume.name], 1)).copy_meta_from(collated[key], False)
        return collated

    def _extras(self, subject: int) -> Row:
        entry = {key: value for key, value in self._job.data.entries[subject].items() if key not in self._job.volumes}
        return copy.deepcopy(entry | {key: values[subject] for key, values in self._job.extras.items()})

    def _laid_out(self, key: str, values: torch.Tensor, channel_axis: int) -> torch.Tensor:
        volume = self._volumes[key]
        if volume.is_bare:
            values = values.squeeze(channel_axis)
        elif volume.is_channel_last:
            values = values.movedim(channel_axis, -1)
        return values if volume.device is None else values.to(volume.device)

    def _described(self, values: torch.Tensor, key: str, affine: torch.Tensor, subject: int, index: int) -> Any:
        header, rank = self._job.data.header(subject, key), self._job.rank
        # MONAI's affines are 4 x 4 for pictures too.
        placed = torch.eye(4, dtype=torch.float64)
        placed[:rank, [*range(rank), 3]] = affine[:rank].cpu()
        meta = {
            "filename_or_obj": self._job.data.paths(subject, key)[0],
            "original_affine": np.eye(4) if header.affine is None else header.affine.copy(),
            "spatial_shape": np.array(header.shape),
            "original_channel_dim": -1 if header.channels else 0 if self._volumes[key].files > 1 else float("nan"),
            "space": "RAS",
            "affine": placed,
        }
        # SaveImage names a patch by it.
        return MetaTensor(values, meta=meta | ({"patch_index": index} if self._job.window else {}))
