import os
import sys

import pytest
from programs import BUILD

sys.path.insert(0, str(BUILD / "python"))
# Before anything imports Accelerate, whose hub client must stay off the network. Ranks inherit these.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", GLOO_SOCKET_IFNAME="lo")

from python.jobs import Job  # noqa: E402


@pytest.fixture(autouse=True)
def own_package_and_no_launcher(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for name in list(os.environ):
        if name in ("RANK", "WORLD_SIZE") or name.startswith(("SLURM_", "OMPI_", "PMI_", "MV2_")):
            monkeypatch.delenv(name)


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)
