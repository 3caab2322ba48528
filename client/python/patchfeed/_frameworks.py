"""What Lightning or Accelerate is doing with a loader.

Neither tells a loader that it is there, and a DataLoader between them passes nothing on, so they are looked for among
the callers. Neither is ever imported here.
"""

import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from patchfeed._errors import UsageError

_LIGHTNING = ("lightning.", "lightning_fabric.", "pytorch_lightning.")
_ACCELERATE = ("accelerate.data_loader",)


class Fit(NamedTuple):
    """The training loop of a Lightning Trainer."""

    trainer: Any
    # What it is fetching from at this moment, if it is.
    iterables: list[Any]

    @property
    def epoch(self) -> int:
        return 0 if self.trainer.overfit_batches else int(self.trainer.current_epoch)

    @property
    def steps_done(self) -> int:
        """In this epoch."""
        return int(self.trainer.fit_loop.epoch_loop.batch_progress.current.ready)

    def skipped_state(self, loader: object) -> dict[str, Any] | None:
        """The loader's state in a checkpoint from an epoch's end, which Lightning keeps and does not load."""
        # Loaders that are made anew for later epochs may differ on purpose.
        if self.trainer.reload_dataloaders_every_n_epochs:
            return None
        states = getattr(self.trainer.fit_loop, "_combined_loader_states_to_load", [])
        stateful = [iterable for iterable in self.iterables if hasattr(iterable, "load_state_dict")]
        return next((state for iterable, state in zip(stateful, states, strict=False) if iterable is loader), None)

    def rounds(self, steps: int) -> int | None:
        """How often a loader of so many steps is begun in one epoch. None if the trainer does not know its length."""
        length = self.trainer.num_training_batches
        return None if math.isinf(length) else max(1, math.ceil(length / max(1, steps)))


def lightning_fit() -> Fit | None:
    """The training loop that this call comes from, whether directly or through a user's code."""
    iterables = []
    for frame in _frames_of(_LIGHTNING):
        caller: Any = frame.f_locals.get("self")
        if _is_a(caller, "CombinedLoader"):
            iterables = caller.flattened
        elif _is_a(caller, "Trainer"):
            return Fit(caller, iterables) if caller.training else None
    return None


def called_by_lightning() -> bool:
    """Whether Lightning itself, and not a user's hook, called the function that asks."""
    return _module_of(sys._getframe(2)).startswith(_LIGHTNING)


class Prepared(NamedTuple):
    """A DataLoader that has been through Accelerate's prepare()."""

    # Its loop is asking, rather than the user through one of its methods.
    looping: bool
    # The batches that it fetches before the user's loop has them.
    ahead: int


def accelerate_wrapper(world: int) -> Prepared | None:
    """The wrapper that this call comes through. Raises UsageError for one that would lose a share of the data."""
    if "accelerate" not in sys.modules:
        return None
    found = None
    for frame in _frames_of(_ACCELERATE):
        caller: Any = frame.f_locals.get("self")
        dispatches, shards = _is_a(caller, "DataLoaderDispatcher"), _is_a(caller, "IterableDatasetShard")
        processes = caller.state.num_processes if dispatches else caller.num_processes if shards else 1
        # Its shards need a batch size, which a DataLoader around whole batches does not have.
        if shards or (processes > 1 and world > 1):
            raise UsageError(
                f"Accelerate would divide a DataLoader's batches among {processes} processes, but the loader inside "
                "gives each rank its own share already, so most samples would be lost; use the bare "
                "patchfeed.torch.Loader, with no DataLoader around it, and device=accelerator.device"
            )
        found = Prepared(frame.f_code.co_name == "__iter__" or bool(found and found.looping), processes)
    return found


def _frames_of(modules: tuple[str, ...]) -> Iterator[FrameType]:
    """From the nearest caller outward."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if _module_of(frame).startswith(modules):
            yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_a(value: Any, class_name: str) -> bool:
    return any(base.__name__ == class_name for base in type(value).__mro__)
