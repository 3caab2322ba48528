"""The installed service under a real systemd, in an emulated machine with no network."""

import platform
import shutil

import pytest
from deploy.support import TEMPLATES, assert_reference_dump, call, write_rooted_job
from programs import REPO

from deploy.debian import install, shell

# This kernel has NVMe and ext4 built in, so it needs no initramfs.
FETCH_KERNEL = """
cd /tmp
apt-get download $(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
dpkg-deb --fsys-tarfile linux-image-*.deb | tar --extract --to-stdout --wildcards './boot/vmlinuz-*' >/vmlinuz
rm linux-image-*.deb
"""

CHECK_UNIT = """
[Unit]
SuccessAction=poweroff
FailureAction=poweroff
[Service]
Type=oneshot
ExecStart=/guest
StandardOutput=journal+console
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the emulated machine is an x86-64")
def test_the_service_from_install_to_purge(root, credentials, tmp_path):
    install(root, "systemd")
    shell(root, FETCH_KERNEL)
    shutil.copy(REPO / "tests/deploy/guest", root)
    shutil.copytree(credentials, root / "etc/patchfeed")
    (root / "home/data").mkdir()
    for name in ["ch2.nii.gz", "aal.nii.gz"]:
        shutil.copy(TEMPLATES / name, root / "home/data")
    write_rooted_job(root / "job.yaml")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "etc/systemd/system/check.service").write_text(CHECK_UNIT)

    disk = root.parent / "disk"
    call("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "4G")
    machine = ["qemu-system-x86_64", "-accel", "tcg", "-m", "1G", "-nic", "none", "-nographic", "-no-reboot"]
    machine += ["-drive", f"file={disk},format=raw,if=none,id=disk", "-device", "nvme,drive=disk,serial=0"]
    boot = "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1 init=/lib/systemd/systemd"
    console = call(*machine, "-kernel", root / "vmlinuz", "-append", f"{boot} systemd.unit=check.service", input="")
    assert "the guest's checks passed" in console, console

    call("debugfs", "-R", f"rdump /out {tmp_path}", disk)
    for way in ["shm", "restarted", "tls"]:
        assert_reference_dump(tmp_path / "out" / way, 2)
