"""deploy/slurm under Debian's Slurm, on two nodes, with the real torchrun."""

import json
import re

import pytest
from deploy.hosts import Hosts
from deploy.support import DEPLOY, REFERENCE_JOB, call
from programs import REPO, dump, wait_until

from deploy.slurm import NODES, Slurm

SCRIPT = DEPLOY / "slurm/train.sbatch"
STEPS, SAVE_EVERY, HELD_AT = 30, 10, 15

# Runs the example as it is, and notes the batches that it gets. In the job's first life it stands still between two
# checkpoints, so that the preemption finds it there however fast the machine is.
WATCHER = f"""
import json, os, runpy, socket, sys, time, patchfeed.torch
life, batches = int(os.environ.get("SLURM_RESTART_COUNT", 0)), patchfeed.torch.Loader.__iter__

def watched(loader):
    with open(f"life{{life}}-rank{{loader.rank}}", "w", buffering=1) as out:
        for step, batch in enumerate(batches(loader)):
            if life == 0 and step == {HELD_AT}:
                open(f"held{{loader.rank}}", "w").close()
                time.sleep(1200)
            rows = {{name: batch[name].tolist() for name in ["index", "center"]}}
            rows |= {{"host": socket.gethostname(), "daemon": os.environ["PATCHFEED_ADDRESS"]}}
            print(json.dumps(rows), file=out)
            yield batch

patchfeed.torch.Loader.__iter__ = watched
sys.path.insert(0, "{REPO}/examples/pytorch")
runpy.run_module("train_preemptible", run_name="__main__")
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Hosts(tmp_path_factory.mktemp("slurm"), ["control", *NODES]) as hosts:
        yield Slurm(hosts)


def test_each_node_starts_a_rank_for_each_gpu_and_one_daemon(slurm):
    """With the script's own #SBATCH lines. A rank is a shell here, since eight of torch would take long to start."""
    rank = 'echo "rank $RANK of $WORLD_SIZE $(hostname) $CUDA_VISIBLE_DEVICES $PATCHFEED_ADDRESS"'
    slurm.submit("--wait", "--nodes=2", "--output=ranks.out", SCRIPT, "--no-python", "sh", "-c", rank)
    output = (slurm.hosts.folder / "ranks.out").read_text()
    ranks = re.findall(r"^rank (\d) of 8 (node\d) 0,1,2,3 (unix:\S+)$", output, re.MULTILINE)
    assert sorted(int(number) for number, _, _ in ranks) == list(range(8)), output
    assert len({(node, daemon) for _, node, daemon in ranks}) == len({daemon for _, _, daemon in ranks}) == 2


def test_a_preempted_job_is_requeued_and_resumes_at_the_exact_sample(slurm):
    folder = slurm.hosts.folder
    (folder / "watcher.py").write_text(WATCHER)
    arguments = ["watcher.py", "--checkpoint=run.pt", f"--steps={STEPS}", f"--save-every={SAVE_EVERY}"]
    job = slurm.submit("--nodes=2", "--gpus-per-node=1", "--output=train.out", SCRIPT, *arguments)

    def wait_for(condition):
        def holds():
            facts = slurm.job(job)
            assert facts["JobState"] not in ["FAILED", "PREEMPTED"], (folder / "train.out").read_text()
            return condition(facts)

        wait_until(holds, 600, pause=2)

    wait_for(lambda _: len(list(folder.glob("held*"))) == 2)
    slurm.submit("--wait", "--partition=urgent", "--nodes=2", "--exclusive", "--mem=1G", "--wrap=true")
    wait_for(lambda facts: (facts["JobState"], facts["Restarts"]) == ("PENDING", "1"))
    # Slurm would hold a requeued job back for two minutes.
    slurm.call("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(lambda facts: facts["JobState"] == "COMPLETED")

    centers = dump(REFERENCE_JOB, "--batches", 2 * STEPS)["center"].tolist()
    for life, steps in enumerate([range(HELD_AT), range(SAVE_EVERY, STEPS)]):
        ranks = [list(map(json.loads, (folder / f"life{life}-rank{rank}").read_text().splitlines())) for rank in [0, 1]]
        batches = [batch for step in zip(*ranks, strict=True) for batch in step]
        first, end = 256 * steps.start, 256 * steps.stop
        assert [index for batch in batches for index in batch["index"]] == list(range(first, end))
        assert [center for batch in batches for center in batch["center"]] == centers[first:end]
        assert {batch["host"] for batch in batches} == set(NODES)
        assert len({batch["daemon"] for batch in batches}) == 2

    output = (folder / "train.out").read_text()
    assert "DUE TO PREEMPTION" in output
    losses = {int(step): float(loss) for step, loss in re.findall(r"saved step (\d+), loss (\S+)", output)}
    assert list(losses) == [10, 20, 30]
    assert losses[30] < losses[10]
    assert list(folder.glob("patchfeed-cache-*/v*/*"))
    assert list(folder.glob("patchfeed-*.sock*")) == []


def test_it_asks_for_a_script():
    assert "usage" in call(SCRIPT, status=2)
