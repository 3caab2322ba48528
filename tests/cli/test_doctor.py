"""patchfeed doctor."""

import json
import os
import resource
import shutil

import pytest
from programs import PATCHFEED, run


def doctor(*flags, **options):
    return json.loads(run("doctor", "--json", *flags, **options).stdout)


def test_it_names_the_build_and_makes_no_cache_folder(tmp_path):
    report = doctor("--cache-dir", tmp_path / "new/cache", "--memory", "64MiB")
    assert {"NIfTI", "HDF5", "Zarr", "DICOM"} < set(report["formats"]["value"].split(", "))
    assert os.path.samefile(report["daemon"]["value"], PATCHFEED.with_name("patchfeedd"))
    assert [report[name]["advice"] for name in ("daemon", "dicom", "slides", "memory")] == [None] * 4
    assert report["cache"]["value"].startswith(f"{tmp_path}/new/cache, with a quota of 20")
    assert list(tmp_path.iterdir()) == []
    assert [line.split()[0] for line in run("doctor").stdout.splitlines() if line[0] != " "] == list(report)


@pytest.mark.parametrize(
    ("name", "limit", "amount", "shown", "remedy"),
    [
        ("open_files", resource.RLIMIT_NOFILE, 256, "256", "ulimit -Hn"),
        ("processes", resource.RLIMIT_NPROC, 1000, "1000", "ulimit -u"),
        ("address_space", resource.RLIMIT_AS, 2**33, "8", "ulimit -v"),
        ("file_size", resource.RLIMIT_FSIZE, 2**30, "1", "ulimit -f"),
    ],
)
def test_a_low_limit_gets_its_remedy(name, limit, amount, shown, remedy):
    found = doctor(preexec_fn=lambda: resource.setrlimit(limit, (amount, amount)))[name]
    assert found["value"].startswith(shown)
    assert remedy in found["advice"]


def test_settings_that_do_not_fit_the_machine(tmp_path):
    (tmp_path / "file").touch()
    settings = {
        "PATCHFEED_CACHE_DIR": str(tmp_path / "file/cache"),
        "PATCHFEED_MEMORY": "100000GiB",
        "AWS_CA_BUNDLE": str(tmp_path / "absent.pem"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    report = doctor(
        env=os.environ | settings, preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    )
    assert "cannot be written" in report["cache"]["advice"]
    assert "PATCHFEED_MEMORY" in report["memory"]["advice"]
    assert "cannot be read" in report["authorities"]["advice"]
    assert "--cpus-per-task" in report["cpus"]["advice"]
    assert report["gpu"]["advice"]
    assert "in memory" in doctor("--cache-dir", "/dev/shm/cache")["cache"]["advice"]


def test_an_install_with_no_daemon_is_a_fault(tmp_path):
    report = doctor(program=shutil.copy(PATCHFEED, tmp_path), status=1)
    assert report["daemon"]["value"] == report["dicom"]["value"] == "absent"
    assert str(tmp_path / "patchfeedd") in report["daemon"]["advice"]
