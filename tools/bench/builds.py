"""Finds or makes the build that --against names."""

import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = REPOSITORY / "build"


def build_of(name: str) -> Path:
    """`name` is a build folder, or else a commit, which is built once under build/against."""
    if (Path(name) / "bin/patchfeedd").exists():
        return Path(name).resolve()
    words = ["git", "rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}"]
    commit = subprocess.run(words, cwd=REPOSITORY, capture_output=True, text=True).stdout.strip()
    if not commit:
        sys.exit(f"--against {name}: is neither a commit nor a folder with bin/patchfeedd")
    tree = BUILD / "against" / commit
    # The link comes last, so it shows that the tree is whole. CMake finds Python through it.
    venv = tree / "build/venv"
    if not venv.is_symlink():
        venv.parent.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        venv.symlink_to(BUILD / "venv")
    # It may need libraries that this commit does not.
    install = "source tools/setup.sh && install_packages build python"
    subprocess.run(["bash", "-c", install], cwd=tree, stdout=sys.stderr, check=True)
    for step in [[], ["--build"]]:
        targets = ["--target", "python_package"] if step else []
        subprocess.run(["cmake", *step, "--preset", "release", *targets], cwd=tree, stdout=sys.stderr, check=True)
    return tree / "build"


def variables_for(build: Path, before: bool) -> dict[str, str]:
    """The environment in which Python runs that build. The other build reads with pread, which needs no huge pages."""
    variables = {"PYTHONPATH": str(build / "python"), "PATCHFEED_DAEMON": str(build / "bin/patchfeedd")}
    return variables | ({"PATCHFEED_IO": "pread"} if before else {})
