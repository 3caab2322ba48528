"""A minimal Debian in a folder, and commands inside it."""

import platform
import shutil
from pathlib import Path

from deploy.support import call
from programs import BUILD

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def built_deb():
    return max(BUILD.glob("patchfeed_*.deb"), key=lambda path: path.stat().st_mtime)


def new_root(folder):
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    kept = BUILD / "deploy" / f"{release}.tar"
    if kept.exists():
        folder.mkdir()
        call("tar", "--extract", "--numeric-owner", "--file", kept, "--directory", folder)
    else:
        call("debootstrap", "--variant=minbase", release, folder)
        shutil.rmtree(folder / "var/cache/apt")
        kept.parent.mkdir(exist_ok=True)
        call("tar", "--create", "--numeric-owner", "--file", kept.with_suffix(".part"), "--directory", folder, ".")
        kept.with_suffix(".part").rename(kept)
    return folder


def enter(root, mounts=(), environment=None):
    """The start of a command that runs in root, with its own processes. A mount is (source, target, is_read_only)."""
    words = ["bwrap", "--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--cap-add", "ALL", "--chdir", "/"]
    words += ["--unshare-pid", "--unshare-ipc", "--die-with-parent", "--clearenv"]
    for source, target, is_read_only in mounts:
        # bwrap would make them for root alone.
        Path(f"{root}{target}").parent.mkdir(parents=True, exist_ok=True)
        words += ["--ro-bind" if is_read_only else "--bind", source, target]
    for name, value in {"PATH": PATH, **(environment or {})}.items():
        words += ["--setenv", name, value]
    return words


def shell(root, script, mounts=(), **options):
    """Runs as root, with the host's network."""
    names = [(path, path, True) for path in ["/etc/hosts", "/etc/resolv.conf"]]
    words = enter(root, [*names, *mounts], {"DEBIAN_FRONTEND": "noninteractive"})
    return call(*words, "sh", "-ec", script, **options)


def install(root, *packages):
    """Installs the .deb and those packages, with nothing that is only recommended."""
    shutil.copy(built_deb(), root / "patchfeed.deb")
    shell(root, f"apt-get update; apt-get install -y --no-install-recommends /patchfeed.deb {' '.join(packages)}")
