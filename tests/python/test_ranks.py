"""Where rank and world come from; test_distributed.py has torch.distributed."""

import logging
import os
import pty
import shutil
import subprocess
import sys

import patchfeed
import pytest

TORCHRUN = {"RANK": "1", "WORLD_SIZE": "3"}
SBATCH = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
SRUN = SBATCH | {"SLURM_PROCID": "2", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
SALLOC = SBATCH | {"SLURM_STEP_ID": "4294967290"}
PTY = SRUN | {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "40001"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "5"}
MPICH = {"PMI_RANK": "0", "PMI_SIZE": "4", "MPI_LOCALNRANKS": "4"}


@pytest.mark.parametrize(
    ("variables", "options", "rank", "world", "origin"),
    [
        ({}, {}, 0, 1, "the default"),
        (TORCHRUN, {}, 1, 3, "torchrun"),
        (SRUN, {}, 2, 4, "Slurm"),
        (SRUN | TORCHRUN, {}, 1, 3, "torchrun"),
        (SBATCH, {}, 0, 1, "the default"),
        (SALLOC, {}, 0, 1, "the default"),
        (PTY, {}, 0, 1, "the default"),
        (PTY | {"PMI_RANK": "0", "PMI_SIZE": "4"}, {}, 0, 1, "the default"),
        (PTY | {"SLURM_PROCID": "2"}, {}, 2, 4, "Slurm"),
        (PTY | {"SLURM_TASK_PID": str(os.getpid())}, {}, 0, 4, "Slurm"),
        (PTY | TORCHRUN, {}, 1, 3, "torchrun"),
        (PTY | MPICH, {}, 0, 4, "mpirun"),
        (OPEN_MPI, {}, 1, 5, "mpirun"),
        (SRUN | OPEN_MPI, {}, 1, 5, "mpirun"),
        (OPEN_MPI | TORCHRUN, {}, 1, 3, "torchrun"),
        (TORCHRUN, {"rank": 4, "world": 5}, 4, 5, "the arguments"),
        (TORCHRUN, {"world": 1}, 0, 1, "the arguments"),
    ],
)
def test_the_choice_is_used_and_logged(job, monkeypatch, caplog, capsys, variables, options, rank, world, origin):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with caplog.at_level(logging.INFO, "patchfeed"), patchfeed.Loader(job.path, **options) as loader:
        loop = iter(loader)
        assert [next(loop)["index"][0] for _ in range(2)] == [rank * 16, (world + rank) * 16]
        assert (loader.rank, loader.world) == (rank, world)
    assert f"rank {rank} of {world}, from {origin}" in caplog.text
    assert (f"patchfeed: rank {rank} of {world}" in capsys.readouterr().err) == (world > 1 and not options)


@pytest.mark.parametrize(("shell", "world"), [("bash --norc -i", 1), ("bash", 4)])
def test_at_slurms_terminal_a_typed_command_is_alone_and_a_script_is_a_rank(job, shell, world):
    (job.folder / "train.py").write_text("import patchfeed; print(patchfeed.Loader('job.json').world)")
    (job.folder / "task.sh").write_text(f"export SLURM_TASK_PID=$$; {sys.executable} train.py; true")
    stand_in = shutil.copy(shutil.which("sh"), job.folder / "slurmstepd")
    keyboard, terminal = pty.openpty()
    with open(keyboard), open(terminal) as stdin:
        words = [stand_in, "-c", f"setsid --wait --ctty {shell} task.sh; true"]
        options = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": stdin, "cwd": job.folder, "timeout": 60}
        assert int(subprocess.run(words, env=os.environ | PTY | {"HISTFILE": ""}, **options).stdout) == world


@pytest.mark.parametrize("rank", ["3", "-1", "first"])
def test_wrong_variables_are_named(job, monkeypatch, rank):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(patchfeed.UsageError, match=f"RANK='{rank}', WORLD_SIZE='3'"):
        patchfeed.Loader(job.path)
