"""Runs clang-tidy on the given files in parallel, and passes over those that it has found clean before.

A file counts as the same if its preprocessed text with comments, its flags, the configuration and clang-tidy are.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
# Earlier versions spend most of their time in system headers.
CLANG_TIDY = "clang-tidy-22"
CLEAN = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "patchfeed-tidy"


def compile_commands() -> dict[Path, dict[str, str]]:
    """By source file."""
    commands: dict[Path, dict[str, str]] = {}
    for entry in json.loads((REPOSITORY / "build" / "compile_commands.json").read_text()):
        commands.setdefault(Path(entry["file"]).resolve(), entry)
    return commands


def fingerprint(entry: dict[str, str], setup: bytes) -> str:
    words = shlex.split(entry["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    text = subprocess.run([*words, "-E", "-C", "-P", "-dD"], cwd=entry["directory"], capture_output=True).stdout
    whole = setup + entry["command"].encode() + Path(entry["file"]).read_bytes() + text
    return hashlib.sha256(whole.replace(os.fsencode(REPOSITORY), b"")).hexdigest()


def is_clean(entry: dict[str, str], setup: bytes) -> bool:
    marker = CLEAN / fingerprint(entry, setup)
    if marker.exists():
        return True
    words = [CLANG_TIDY, "--quiet", "-p", entry["directory"], entry["file"]]
    result = subprocess.run(words, capture_output=True, text=True)
    if result.returncode == 0:
        marker.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main(files: list[str]) -> int:
    CLEAN.mkdir(parents=True, exist_ok=True)
    setup = subprocess.check_output([CLANG_TIDY, "--version"]) + (REPOSITORY / ".clang-tidy").read_bytes()
    commands = compile_commands()
    entries = []
    for file in files:
        if entry := commands.get(Path(file).resolve()):
            entries.append(entry)
        else:
            print(f"not compiled in this configuration, so not tidied: {file}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faulty = list(pool.map(lambda entry: is_clean(entry, setup), entries)).count(False)
    print(f"clang-tidy: {faulty} of {len(entries)} files have findings")
    return int(faulty > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
