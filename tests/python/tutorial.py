"""Follows docs/tutorial.md in the working folder, with the `python` and `patchfeed` on the PATH, and checks the result.

It needs only the standard library, so that it can also try an installed wheel: python tests/python/tutorial.py
"""

import re
import subprocess
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/tutorial.md"


def follow(folder):
    printed = ""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "sh":
            result = subprocess.run(["sh", "-ec", text], cwd=folder, capture_output=True, text=True, timeout=300)
            assert (result.returncode, result.stderr) == (0, ""), result.stderr
            printed += result.stdout
        else:
            (folder / re.match(r"# (\S+)\n", text)[1]).write_text(text)
    promised = float(re.search(r"Dice is about (0\.\d+)", PAGE.read_text())[1])
    scores = [float(score) for score in re.findall(r"Dice (\S+)", printed)]
    assert len(scores) == 2, printed
    assert all(abs(score - promised) < 0.05 for score in scores), printed
    assert (folder / "samples.png").read_bytes().startswith(b"\x89PNG")
    return printed


if __name__ == "__main__":
    print(follow(Path.cwd()), end="")
