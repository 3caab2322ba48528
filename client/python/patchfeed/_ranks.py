"""Which rank of how many this process is."""

import logging
import os
import sys
from pathlib import Path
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
    chosen = _from_arguments(rank, world) or process_group_ranks() or _from_torchrun() or _from_mpi() or _from_slurm()
    chosen = chosen or Ranks(0, 1, "the default, since no launcher was found")
    message = f"rank {chosen.rank} of {chosen.world}, from {chosen.origin}"
    _log.info(message)
    # A rank that sees only a share of the data should say so, however logging is set up.
    if world is None and chosen.world > 1 and sys.stderr is not None:
        print(f"patchfeed: {message}\n", end="", file=sys.stderr)
    return chosen


def check_ranks(inferred: Ranks) -> None:
    """A loader opened before the process group may have guessed wrong, and would repeat other ranks' samples."""
    actual = process_group_ranks()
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


def process_group_ranks() -> Ranks | None:
    # Never imported here: if the program has not, there is no process group.
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return Ranks(distributed.get_rank(), distributed.get_world_size(), "torch.distributed")


def _from_torchrun() -> Ranks | None:
    if not os.environ.get("RANK") or not os.environ.get("WORLD_SIZE"):
        return None
    return _from_variables("RANK", "WORLD_SIZE", "torchrun")


def _from_mpi() -> Ranks | None:
    """Before Slurm, whose variables under mpirun describe its helper on each node."""
    for prefix in ("OMPI_COMM_WORLD", "MV2_COMM_WORLD", "PMI"):
        rank, size = os.environ.get(f"{prefix}_RANK"), os.environ.get(f"{prefix}_SIZE")
        # srun can set PMI's variables too, and then Slurm's rules apply. MPICH's own launcher adds MPI_LOCALNRANKS.
        of_step = (rank, size) == (os.environ.get("SLURM_PROCID"), os.environ.get(_slurm_task_count()))
        if rank and size and not (prefix == "PMI" and of_step and "MPI_LOCALNRANKS" not in os.environ):
            return _from_variables(f"{prefix}_RANK", f"{prefix}_SIZE", "mpirun")
    return None


def _from_slurm() -> Ranks | None:
    # sbatch sets SLURM_PROCID and SLURM_NTASKS too, for a script that runs once. Only srun makes a step.
    step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID", "")
    in_step = int(step) < _SLURM_SPECIAL_STEPS if step.isdecimal() else "SLURM_STEP_NUM_TASKS" in os.environ
    if not in_step or "SLURM_PROCID" not in os.environ or _typed_at_slurms_terminal():
        return None
    return _from_variables("SLURM_PROCID", _slurm_task_count(), "Slurm")


def _slurm_task_count() -> str:
    return "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS"


def _typed_at_slurms_terminal() -> bool:
    """Whether this runs in the shell of `srun --pty`, where no other task does the same."""
    if "SLURM_PTY_PORT" not in os.environ or os.environ["SLURM_PROCID"] != "0":
        return False
    # The variable is also set in `srun --pty python train.py`, and in a step that is started from such a shell.
    task = os.environ.get("SLURM_TASK_PID", "")
    if task == str(os.getpid()):
        return hasattr(sys, "ps1")
    try:
        _, parent, group, _, terminal, *_ = Path(f"/proc/{int(task)}/stat").read_text().rpartition(") ")[2].split()
        # In a container, the number may be another process's.
        if Path(f"/proc/{parent}/comm").read_text() != "slurmstepd\n":
            return True
    except (OSError, ValueError):
        return True
    # An interactive shell gives each command a process group of its own, and a script does not.
    return terminal != "0" and int(group) != os.getpgrp()


def _from_variables(rank_name: str, world_name: str, launcher: str) -> Ranks:
    rank, world = os.environ[rank_name], os.environ.get(world_name, "")
    if not (rank.isdecimal() and world.isdecimal() and int(rank) < int(world) <= 2**60):
        raise UsageError(
            f"{rank_name}={rank!r}, {world_name}={world!r}: not a rank and a larger count; "
            "correct the variables, or give rank and world"
        )
    return Ranks(int(rank), int(world), f"{launcher}'s {rank_name} and {world_name}")
