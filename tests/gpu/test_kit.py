"""tools/gpu-kit, with all of the kit that needs no GPU, at tiny sizes."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from programs import BUILD, REPO, run

GPU_KIT = REPO / "tools/gpu-kit"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """This build, laid out as a wheel. It uses this machine's libraries, and so takes no second build."""
    folder = tmp_path_factory.mktemp("wheel")
    run("--install", BUILD, "--component", "wheel", "--strip", "--prefix", folder / "files", program="cmake")
    shutil.copytree(REPO / "client/python/patchfeed", folder / "files/patchfeed", dirs_exist_ok=True)
    with zipfile.ZipFile(folder / "patchfeed-0-py3-none-any.whl", "w") as archive:
        for path in (folder / "files").rglob("*"):
            archive.write(path, path.relative_to(folder / "files"))
    return archive.filename


def test_the_kit_runs_from_wherever_it_is_copied(wheel, tmp_path):
    run("--wheel", wheel, tmp_path / "written", program=GPU_KIT)
    kit = (tmp_path / "written").rename(tmp_path / "moved kit")
    before = sorted(kit.rglob("*"))
    # The kit must not be led away from its own daemon.
    environment = os.environ | {"PATCHFEED_ADDRESS": f"unix:{tmp_path}/absent.sock", "OMP_NUM_THREADS": "1"}
    # Unlike a real wheel, this one needs the C++ library of the compiler that built it.
    if "CXX" in environment:
        environment["NVCC_CCBIN"] = environment["CXX"]
    words = [sys.executable, kit / "run.py", "--no-gpu", "--quick"]
    result = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr

    passed = 8 + (4 if shutil.which("nvcc") else 0)
    assert f" {passed} passed, {17 - passed} skipped" in result.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["machine"]["GPU"] is None
    assert report["gigabytes_per_second"]["share of the bare copy"] >= 0
    assert report["samples_per_second_by_threads"]["1"] > 0
    assert len(report["a_unet_waits_for_data"]) == 3
    assert sorted(kit.rglob("*")) == before


def test_nothing_is_overwritten(wheel, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is in the way" in run("--wheel", wheel, tmp_path, program=GPU_KIT, status=1).stderr
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_only_a_wheel_is_taken(tmp_path):
    assert "not a wheel" in run("--wheel", __file__, tmp_path / "kit", program=GPU_KIT, status=1).stderr
