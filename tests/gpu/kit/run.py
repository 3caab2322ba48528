"""Checks patchfeed on this machine's GPU. README.md says what that needs."""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

KIT = Path(__file__).resolve().parent


def unpack(wheel: Path, folder: Path) -> None:
    """As pip would, which the machine need not have."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = archive.extract(member, folder)
            if member.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.", allow_abbrev=False)
    parser.add_argument("--no-gpu", action="store_true", help="skip what needs a GPU, rather than fail")
    parser.add_argument("--quick", action="store_true", help="use tiny sizes, and judge no speed")
    parser.parse_known_args()
    wheel = next(KIT.glob("patchfeed-*.whl"), None)
    if wheel is None:
        parser.error(f"{KIT} holds no wheel; write the kit with tools/gpu-kit, and copy all of it")

    with tempfile.TemporaryDirectory(prefix="patchfeed-kit-") as scratch:
        unpack(wheel, Path(scratch, "site"))
        # The checks must meet the kit's own daemon, with its defaults.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PATCHFEED_")}
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        environment |= {
            "PYTHONPATH": os.pathsep.join([f"{scratch}/site", str(KIT), *inherited]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PATCHFEED_CACHE_DIR": f"{scratch}/cache",
        }
        options = ["-c", str(KIT / "pytest.ini"), f"--confcutdir={KIT}", f"--basetemp={scratch}/work"]
        return subprocess.call([sys.executable, "-m", "pytest", *options, str(KIT), *sys.argv[1:]], env=environment)


if __name__ == "__main__":
    sys.exit(main())
