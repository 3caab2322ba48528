"""A loader made from a MONAI datalist and its Compose, to use in place of a Dataset and its DataLoader."""

import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

try:
    # MONAI 1.6 decorates a class with this as it is imported, and torch 2.16 no longer has it.
    vars(importlib.import_module("torch.jit")).setdefault("interface", lambda decorated: decorated)
    importlib.import_module("monai")
except ModuleNotFoundError as error:
    if error.name not in ("monai", "torch", "torch.jit"):
        raise
    raise ModuleNotFoundError(
        "patchfeed.monai needs MONAI; pip install 'monai[nibabel]', or write a spec for patchfeed.Loader", name="monai"
    ) from None

import patchfeed.torch
from patchfeed._errors import UsageError
from patchfeed._monai_convert import Step, convert, flattened
from patchfeed._monai_files import Datalist
from patchfeed._monai_geometry import CROPS, name_of
from patchfeed._monai_job import Job
from patchfeed._monai_rows import Rows
from patchfeed._monai_voxelwise import Voxelwise
from patchfeed._options import whole_number

__all__ = ["Loader", "Step", "Voxelwise"]


class Loader(patchfeed.torch.Loader):
    """As `patchfeed.torch.Loader`, but each batch is what MONAI's DataLoader would collate: a dict of MetaTensors.

        loader = patchfeed.monai.Loader(train_files, train_transforms, batch_size=2)

    Attributes:
        plan: For each transform, whether it runs in the daemon or in this process, and how.
        spec: What the daemon streams.
    """

    def __init__(
        self,
        data: Sequence[Mapping[str, Any]],
        transform: Any,
        batch_size: int = 1,
        *,
        shuffle: bool | None = None,
        drop_last: bool = False,
        seed: int = 0,
        approximate: bool = False,
        invertible: bool = False,
        aligned: bool | None = None,
        **options: Any,
    ) -> None:
        """Raises SpecError, naming the transform, where one would not keep its meaning.

        Args:
            data: A dict for each subject, as for monai.data.Dataset.
            transform: A Compose of dictionary transforms that starts with LoadImaged.
            batch_size: As in MONAI, a batch has this many times the crop's num_samples rows.
            shuffle: Whole subjects come in the list's order unless it is True. Random crops are always shuffled.
            drop_last: Leaves out a last batch that is not full.
            seed: Of the order of samples and of all random transforms. Give every rank the same.
            approximate: Lets the daemon run RandAffined, RandRotated, RandZoomd and RandGaussianSmoothd in its own way.
            invertible: Leaves all but loading to MONAI, so that Invertd can undo it. For whole subjects.
            aligned: Where a subject's headers disagree, True pairs the voxels and False trusts the headers.
            options: Those of patchfeed.Loader, such as memory and device.
        """
        for name in set(options) & {"num_workers", "pin_memory", "collate_fn", "persistent_workers", "sampler", "part"}:
            raise UsageError(f"{name}: the daemon has its own threads, order and batches; leave it out")
        self.batch_size = whole_number("batch_size", batch_size, least=1, most=2**24)
        self._seed = whole_number("seed", seed, most=2**64 - 1)
        transforms = list(flattened(transform))
        has_crop = any(name_of(one) in CROPS for one in transforms)
        if has_crop and invertible:
            raise UsageError("invertible=True is for whole subjects; take the random crop out of the transforms")
        if has_crop and shuffle is False:
            raise UsageError("shuffle=False: random crops come in a random order; leave it out, or fix the seed")

        job = Job(Datalist(data, options.get("cache_dir")), options, has_crop=has_crop)
        job.aligned = aligned
        self.plan: list[Step] = convert(job, transforms, approximate=approximate, invertible=invertible)
        self.spec: dict[str, Any] = job.spec() | {"batch": self.batch_size * job.samples_each, "seed": self._seed}
        self.spec["sampler"] |= {"samples": len(data) * job.samples_each} if has_crop else {"shuffle": bool(shuffle)}
        if drop_last:
            self.spec["last_batch"] = "drop"
        self._rows = Rows(job, job.volumes, job.late)
        super().__init__(self.spec, **options)
        if self.rank == 0 and not invertible:
            _announce(self.plan, has_crop)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # Unlike a generator, a map goes on after an exception, as the loader's own iterator does.
        return map(self._collate, super().__iter__())

    def _collate(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self._rows.collate(batch, (self._seed, self.epoch))


def _announce(plan: Sequence[Step], has_crop: bool) -> None:
    """However logging is set up, since these steps take the trainer's own time or are not quite MONAI's."""
    if sys.stderr is None:
        return
    for step in plan:
        if step.place == "python":
            unit = "patch" if has_crop else "subject"
            print(f"patchfeed: {step.name} runs on each {unit} in this process: {step.note}", file=sys.stderr)
        elif step.note.startswith("approximately"):
            print(f"patchfeed: {step.name} runs in the daemon, {step.note}", file=sys.stderr)
