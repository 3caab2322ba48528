"""Real ranks, under torchrun and patchfeed run."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import torch
from mri import needs_mri
from programs import PATCHFEED, REPO, dump, run, wait_until, write_spec
from python.jobs import assert_same, torchrun, valid_rows

RANK = Path(__file__).with_name("rank.py")


def saved(folder, mode):
    return [pickle.loads(path.read_bytes()) for path in sorted(folder.glob(f"{mode}*.pickle"))]


def batches_of(ranks):
    return [batch for rank in ranks for batch in rank["batches"]]


def test_three_ranks_make_equal_steps_and_cover_the_epoch_once(job):
    result = run("run", "--memory", "256MiB", "--", *torchrun(3), RANK, "lockstep", job.path, job.folder)
    ranks = saved(job.folder, "lockstep")
    assert [len(rank["batches"]) for rank in ranks] == [42, 42, 42]
    assert sum((~batch["valid"]).sum() for batch in batches_of(ranks)) == 3 * 42 * 16 - 2002
    job.check_epoch(batches_of(ranks))
    assert "patchfeed: rank 2 of 3, from torch.distributed" in result.stderr
    assert result.stdout.count("open it after init_process_group") == 3


def test_killed_on_four_ranks_and_resumed_on_two_with_another_batch_size(job):
    command = [PATCHFEED, "run", "--", *torchrun(4), RANK, "before", job.path, job.folder]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as launcher:
        try:
            wait_until(lambda: len(saved(job.folder, "before")) == 4 or launcher.poll() is not None, 120)
            before = saved(job.folder, "before")
            os.kill(before[2]["pid"], signal.SIGKILL)
            assert launcher.wait(120) == 1
        finally:
            launcher.terminate()
    assert [rank["state"] for rank in before] == [before[0]["state"]] * 4
    (job.folder / "state.json").write_text(json.dumps(before[0]["state"]))

    other_batch = write_spec(job.folder, job.spec(batch=23), "other.json")
    run("run", "--", *torchrun(2), RANK, "after", other_batch, job.folder)
    after = saved(job.folder, "after")
    assert [len(rank["batches"]) for rank in after] == [31, 31]
    assert_same(valid_rows(batches_of(after)), dump(job.path, "--epoch", 1, "--start", 4 * 9))
    job.check_epoch(batches_of(before + after))


def assert_loss_falls(output):
    first, second = map(float, re.findall(r"loss (\S+)", output))
    assert second < 0.85 * first


@needs_mri
def test_the_example_learns():
    assert_loss_falls(run(REPO / "examples/pytorch/train.py", "--steps", 50, program=sys.executable).stdout)


@needs_mri
def test_the_ddp_example_learns(tmp_path):
    example = [REPO / "examples/pytorch/train_ddp.py", "--steps", 50, "--checkpoint", tmp_path / "saved.pt"]
    assert_loss_falls(run("run", "--", *torchrun(2), *example).stdout)

    assert torch.load(tmp_path / "saved.pt")["loader"]["consumed"] == 50 * 2 * 128
