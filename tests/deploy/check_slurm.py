"""The Slurm script, with a stand-in for srun that makes each node a process, and the real torchrun."""

import json
import os
import sys
from pathlib import Path

from deploy.support import DEPLOY, REFERENCE_JOB, call
from programs import BUILD

SCRIPT = DEPLOY / "slurm/train.sbatch"

SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for ((node = 0; node < SLURM_JOB_NUM_NODES; ++node)); do
  SLURM_STEP_ID=0 SLURM_PROCID=$node SLURM_STEP_NUM_TASKS=$SLURM_JOB_NUM_NODES "$@" &
  nodes+=($!)
done
for node in "${nodes[@]}"; do wait "$node" || status=$?; done
exit "${status:-0}"
"""

TRAINER = """
import json, os, sys, patchfeed
with patchfeed.Loader(sys.argv[1]) as loader, open(f"{loader.rank}.json", "w") as out:
    json.dump([os.environ["PATCHFEED_ADDRESS"], next(iter(loader))["index"].tolist()], out)
"""


def test_four_ranks_on_two_nodes_share_the_epoch_and_two_daemons(tmp_path):
    for name, text in {"srun": SRUN, "hostname": "#!/bin/sh\necho 127.0.0.1\n", "train.py": TRAINER}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    environment = {
        "PATH": f"{tmp_path}:{BUILD}/bin:{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTHONPATH": str(BUILD / "python"),
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURM_GPUS_ON_NODE": "2",
        "SLURM_TMPDIR": str(tmp_path),
    }
    # torchrun otherwise looks up the host's own name for the ranks' meeting place.
    environment["PET_LOCAL_ADDR"] = "127.0.0.1"
    call(SCRIPT, "train.py", REFERENCE_JOB, env=environment, cwd=tmp_path)

    addresses, indices = zip(*(json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(4)), strict=True)
    assert sum(indices, []) == list(range(4 * 128))
    assert addresses[0] == addresses[1] != addresses[2] == addresses[3]
    assert not any(Path(address.removeprefix("unix:")).exists() for address in addresses)
    assert list(tmp_path.glob("patchfeed-cache-*/v1/*.raw"))


def test_it_asks_for_a_script():
    assert "usage" in call(SCRIPT, status=2)
