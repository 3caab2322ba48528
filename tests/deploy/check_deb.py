"""The .deb in a minimal Debian, which has only what the package depends on."""

import nibabel
import numpy as np
import pytest
from deploy.support import TEMPLATES, assert_reference_dump, call
from programs import REPO

from deploy.debian import install, shell

JOB = "/usr/share/doc/patchfeed/examples/reference.yaml"
DATA = (TEMPLATES, TEMPLATES, True)
AS_ITS_USER = "setpriv --reuid patchfeed --regid patchfeed --clear-groups"


@pytest.fixture(autouse=True)
def installed(root):
    if not (root / "usr/bin/patchfeedd").exists():
        install(root)


def test_the_command_line_gives_the_reference_jobs_values(root):
    shell(root, f"{AS_ITS_USER} patchfeed dump {JOB} --batches 3 --out /tmp/dump", [DATA])
    assert_reference_dump(root / "tmp/dump", 3)


def test_a_trainer_built_on_it_runs_the_whole_reference_job(root, tmp_path):
    call(
        "cmake",
        "-S",
        REPO / "examples/trainer",
        "-B",
        tmp_path,
        f"-Dpatchfeed_ROOT={root}/usr",
        "-DCMAKE_BUILD_TYPE=Release",
    )
    call("cmake", "--build", tmp_path)
    trainer = (tmp_path / "example_trainer", "/usr/local/bin/trainer", True)
    output = shell(root, f"{AS_ITS_USER} trainer {JOB}", [DATA, trainer])
    assert f"trained on {np.count_nonzero(nibabel.load(TEMPLATES / 'aal.nii.gz').dataobj)} samples" in output


def test_it_brings_a_system_user_a_unit_that_verifies_and_its_licence(root):
    assert 0 < int(shell(root, "id -u patchfeed")) < 1000
    call("systemd-analyze", "verify", f"--root={root}", "--recursive-errors=no", "patchfeed.service")
    assert (root / "usr/share/doc/patchfeed/LICENSE").read_text() == (REPO / "LICENSE").read_text()
    assert shell(root, "dpkg --verify patchfeed") == ""


def test_an_upgrade_keeps_the_settings_and_a_purge_leaves_nothing(root):
    settings = root / "etc/default/patchfeed"
    settings.write_text("PATCHFEED_ROOT=/srv\n")
    shell(root, "dpkg --install /patchfeed.deb")
    assert settings.read_text() == "PATCHFEED_ROOT=/srv\n"
    (root / "var/cache/patchfeed/v1").mkdir(parents=True)
    shell(root, "dpkg --purge patchfeed")
    assert shell(root, "find /etc /usr /var/cache /var/lib -name '*patchfeed*'") == ""
