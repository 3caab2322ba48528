"""Lightning, Accelerate and a plain process group, on two real ranks under torchrun."""

import json
import os
from pathlib import Path

import patchfeed
import pytest
from programs import BUILD, run, write_spec
from python.jobs import Job, torchrun
from python.lightning_model import centers


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """The specs, which have three steps in an epoch, and what each rank saw."""
    job = Job(tmp_path_factory.mktemp("two_ranks"))
    train = job.spec(sampler={"kind": "uniform", "samples": 24}, batch=4, subjects={"ids": ["a"]})
    specs = {"train": train, "val": train | {"subjects": {"ids": ["b"]}, "seed": 5}}
    for name, spec in specs.items():
        write_spec(job.folder, spec, f"{name}.json")
    program, *words = torchrun(2)
    variables = os.environ | {"PYTHONPATH": str(BUILD / "python"), "OMP_NUM_THREADS": "1"}
    run(*words, Path(__file__).with_name("two_ranks.py"), job.folder, program=program, env=variables)
    return specs, [json.loads((job.folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def two_epochs_alone(spec):
    with patchfeed.Loader(spec) as loader:
        return [centers(batch) for _ in range(2) for batch in loader]


@pytest.mark.parametrize(
    ("framework", "way"), [("lightning", "bare"), ("lightning", "wrapped"), ("accelerate", "bare")]
)
def test_the_ranks_share_training_and_validation_and_resume_at_the_next_step(launch, framework, way):
    specs, ranks = launch
    train, val = two_epochs_alone(specs["train"]), two_epochs_alone(specs["val"])
    for rank, seen in enumerate(results[framework] for results in ranks):
        assert seen[way]["train"] == train[rank::2]
        assert seen[way]["val"] == val[rank::2]
        assert seen[f"{way} resumed"]["train"] == train[rank::2][4:]
        assert seen[f"{way} resumed"]["val"] == val[rank::2][3:]


def test_accelerate_gathers_both_ranks_rows_and_a_dataloader_is_refused_on_both(launch):
    for results in launch[1]:
        assert results["accelerate"]["bare"]["gathered"] == list(range(16, 24))
        for dispatch in (True, False):
            assert "use the bare patchfeed.torch.Loader" in results["accelerate"][f"dispatch={dispatch}"]


def test_ranks_of_a_process_group_that_disagree_are_told_in_what(launch):
    for rank, results in enumerate(launch[1]):
        assert results["disagreements"]["false alarms"] == []
        for name in ("seed", "batch size", "subjects"):
            assert (
                f"rank {1 - rank} shares this loader's epoch but differs in: {name}." in results["disagreements"][name]
            )
