"""Ranks under patchfeed run that open different epochs; test_two_ranks.py has a process group's."""

import json
import shlex
import sys
import textwrap

import patchfeed
import pytest
from patchfeed._client import compare_ranks
from programs import PATCHFEED, Daemon, run, write_spec

# Opens the loaders that its argument lists by rank, spec and perhaps part. Prints what each first batch raised.
OPEN_ALL = textwrap.dedent("""
    import json, sys, patchfeed
    listed = json.loads(sys.argv[1])
    for loader in [patchfeed.Loader(spec, rank=rank, world=2, part="".join(part)) for rank, spec, *part in listed]:
        try:
            next(iter(loader))
            print("fine")
        except patchfeed.UsageError as error:
            print(error)
""")


def outcomes(*loaders):
    return run("run", "--", sys.executable, "-c", OPEN_ALL, json.dumps(loaders)).stdout.splitlines()


@pytest.mark.parametrize(
    ("change", "name"),
    [({"seed": 1}, "seed"), ({"batch": 3}, "batch size"), ({"subjects": {"ids": ["a"]}}, "subjects")],
)
def test_both_ranks_are_told_what_differs(job, change, name):
    for rank, text in enumerate(outcomes((0, job.spec()), (1, job.spec(**change)))):
        assert text.startswith(f"rank {1 - rank} shares this loader's epoch but differs in: {name}.")


def test_training_and_validation_raise_no_alarm(job):
    train, val = job.spec(subjects={"ids": ["a"]}), job.spec(subjects={"ids": ["b"]}, seed=1, batch=1)
    assert outcomes((0, train), (1, val), (0, val), (1, train)) == ["fine"] * 4
    assert outcomes((0, train), (1, val | {"sampler": {"kind": "grid"}})) == ["fine"] * 2


def test_sharded_ranks_may_differ_in_batch_size(job):
    assert outcomes(*[(rank, job.spec(shard="subject", batch=1 + rank)) for rank in range(2)]) == ["fine"] * 2


def test_one_job_after_another_may_differ_but_a_late_rank_may_not(job):
    def script(*ranks_and_seeds):
        lines = ["set -e"]
        for number, (rank, seed) in enumerate(ranks_and_seeds):
            path = write_spec(job.folder, job.spec(seed=seed), f"{number}.json")
            words = [PATCHFEED, "dump", path, "--rank", rank, "--world", 2, "--out", job.folder / f"{number}-{seed}"]
            lines.append(shlex.join(map(str, words)))
        return "\n".join([*lines, "true"])

    run("run", "--", "sh", "-c", script((0, 0), (1, 0), (1, 1), (0, 1)))
    assert "differs in: seed" in run("run", "--", "sh", "-c", script((0, 2), (1, 3)), status=2).stderr


def test_jobs_that_share_a_daemon_of_their_own_are_not_compared(job):
    with Daemon(job.folder) as daemon:
        loaders = [patchfeed.Loader(job.spec(seed=n), address=daemon.address, rank=n, world=2) for n in range(2)]
        assert [next(iter(loader))["index"][0] for loader in loaders] == [0, 16]
        for loader in loaders:
            loader.close()


@pytest.mark.parametrize(
    ("ours", "nth", "theirs", "verdict"),
    [
        ("a", 0, "", False),
        ("ab", 1, "ba", True),
        ("ab", 1, "a", False),
        ("ab", 1, "xa", False),  # they opened one more before, and have yet to open ours
        ("ab", 1, "ac", None),
        ("av", 0, "bv", None),
        ("aa", 1, "ab", None),
    ],
)
def test_a_post_without_a_pair_is_a_fault_only_opposite_another(ours, nth, theirs, verdict):
    if verdict is None:
        with pytest.raises(patchfeed.UsageError, match="rank 3"):
            compare_ranks(list(ours), nth, list(theirs), 3)
    else:
        assert compare_ranks(list(ours), nth, list(theirs), 3) is verdict


def test_parts_are_compared_each_with_its_own(job):
    def spec(batch):
        return job.spec(
            parts={"train": {"subjects": {"ids": ["a"]}}, "val": {"subjects": {"ids": ["b"]}, "batch": batch}}
        )

    lines = outcomes((0, spec(1), "train"), (1, spec(2), "val"), (0, spec(1), "val"), (1, spec(2), "train"))
    assert [line == "fine" for line in lines] == [True, False, False, True]
    assert "differs in: batch size." in lines[1]
