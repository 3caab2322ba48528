"""The unit as systemd reads it. check_boot.py runs it."""

import subprocess

from deploy.support import DEPLOY, call
from programs import PATCHFEEDD

UNIT = DEPLOY / "systemd/patchfeed.service"


def complaints(folder, text):
    """verify wants the program to exist, and only warns of what it cannot read."""
    unit = folder / UNIT.name
    unit.write_text(text.replace("/usr/bin/patchfeedd", str(PATCHFEEDD)))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return [line for line in result.stderr.splitlines() if UNIT.name in line]


def test_it_verifies(tmp_path):
    assert complaints(tmp_path, UNIT.read_text()) == []


def test_a_misspelt_setting_would_be_noticed(tmp_path):
    assert complaints(tmp_path, UNIT.read_text().replace("ProtectSystem", "ProtectSistem"))


def test_its_exposure_is_low(capsys):
    report = call("systemd-analyze", "security", "--offline=true", "--threshold=20", UNIT)
    with capsys.disabled():
        print("\n" + report.splitlines()[-1])
