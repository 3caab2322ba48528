"""Which rank of how many this process is."""

import logging
import os
import sys
from typing import NamedTuple

from patchfeed._errors import UsageError
from patchfeed._options import whole_number

_log = logging.getLogger("patchfeed")

# Slurm numbers its own steps, such as salloc's shell, from here.
_SLURM_SPECIAL_STEPS = 0xFFFFFFF0


class Ranks(NamedTuple):
    rank: int
    world: int
    origin: str


def choose_ranks(rank: int | None, world: int | None) -> Ranks:
    """From the first place that has them, and logged."""
    chosen = _from_arguments(rank, world) or _from_torch() or _from_torchrun() or _from_slurm()
    chosen = chosen or Ranks(0, 1, "the default, since no launcher was found")
    message = f"rank {chosen.rank} of {chosen.world}, from {chosen.origin}"
    _log.info(message)
    # A rank that sees only a share of the data should say so even where logging was never set up.
    if world is None and chosen.world > 1 and not _log.hasHandlers():
        print(f"patchfeed: {message}\n", end="", file=sys.stderr)
    return chosen


def check_ranks(inferred: Ranks) -> None:
    """A loader opened before the process group may have guessed wrong, and would repeat other ranks' samples."""
    actual = _from_torch()
    if actual and (actual.rank, actual.world) != (inferred.rank, inferred.world):
        raise UsageError(
            f"this loader opened as rank {inferred.rank} of {inferred.world}, but torch.distributed now says "
            f"{actual.rank} of {actual.world}; open it after init_process_group (in Lightning, in train_dataloader), "
            "or give rank and world"
        )


def _from_arguments(rank: int | None, world: int | None) -> Ranks | None:
    if rank is None and world is None:
        return None
    if world is None or (rank is None and world != 1):
        raise UsageError(f"rank={rank}, world={world}: give both, or neither to take them from the launcher")
    return Ranks(whole_number("rank", rank or 0), whole_number("world", world, least=1), "the arguments")


def _from_torch() -> Ranks | None:
    # Never imported here: if the program has not, there is no process group.
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return Ranks(distributed.get_rank(), distributed.get_world_size(), "torch.distributed")


def _from_torchrun() -> Ranks | None:
    if not os.environ.get("RANK") or not os.environ.get("WORLD_SIZE"):
        return None
    return _from_variables("RANK", "WORLD_SIZE", "torchrun")


def _from_slurm() -> Ranks | None:
    # sbatch sets SLURM_PROCID and SLURM_NTASKS too, for a script that runs once. Only srun makes a step.
    step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID", "")
    in_step = int(step) < _SLURM_SPECIAL_STEPS if step.isdecimal() else "SLURM_STEP_NUM_TASKS" in os.environ
    if not in_step or "SLURM_PROCID" not in os.environ:
        return None
    tasks = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS"
    return _from_variables("SLURM_PROCID", tasks, "Slurm")


def _from_variables(rank_name: str, world_name: str, launcher: str) -> Ranks:
    rank, world = os.environ[rank_name], os.environ.get(world_name, "")
    if not (rank.isdecimal() and world.isdecimal() and int(rank) < int(world) <= 2**60):
        raise UsageError(
            f"{rank_name}={rank!r}, {world_name}={world!r}: not a rank and a larger count; "
            "correct the variables, or give rank and world"
        )
    return Ranks(int(rank), int(world), f"{launcher}'s {rank_name} and {world_name}")
