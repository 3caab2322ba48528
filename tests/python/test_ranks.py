"""Where rank and world come from; test_distributed.py has torch.distributed."""

import logging

import patchfeed
import pytest

TORCHRUN = {"RANK": "1", "WORLD_SIZE": "3"}
SBATCH = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
SRUN = SBATCH | {"SLURM_PROCID": "2", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
SALLOC = SBATCH | {"SLURM_STEP_ID": "4294967290"}


@pytest.mark.parametrize(
    ("variables", "options", "rank", "world", "origin"),
    [
        ({}, {}, 0, 1, "the default"),
        (TORCHRUN, {}, 1, 3, "torchrun"),
        (SRUN, {}, 2, 4, "Slurm"),
        (SRUN | TORCHRUN, {}, 1, 3, "torchrun"),
        (SBATCH, {}, 0, 1, "the default"),
        (SALLOC, {}, 0, 1, "the default"),
        (TORCHRUN, {"rank": 4, "world": 5}, 4, 5, "the arguments"),
        (TORCHRUN, {"world": 1}, 0, 1, "the arguments"),
    ],
)
def test_the_choice_is_used_and_logged(job, monkeypatch, caplog, variables, options, rank, world, origin):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with caplog.at_level(logging.INFO, "patchfeed"), patchfeed.Loader(job.path, **options) as loader:
        loop = iter(loader)
        assert [next(loop)["index"][0] for _ in range(2)] == [rank * 16, (world + rank) * 16]
        assert (loader.rank, loader.world) == (rank, world)
    assert f"rank {rank} of {world}, from {origin}" in caplog.text


@pytest.mark.parametrize("rank", ["3", "-1", "first"])
def test_wrong_variables_are_named(job, monkeypatch, rank):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(patchfeed.UsageError, match=f"RANK='{rank}', WORLD_SIZE='3'"):
        patchfeed.Loader(job.path)
