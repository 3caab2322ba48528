"""The wheel's commands. Outside the package, so that starting one does not import NumPy and gRPC."""

import os
import signal
import sys
from typing import NoReturn


def _become(name: str) -> NoReturn:
    # Python ignores these, and exec would pass that on.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "patchfeed", "bin", name)
    os.execv(program, [program, *sys.argv[1:]])


def cli() -> NoReturn:
    _become("patchfeed")


def daemon() -> NoReturn:
    _become("patchfeedd")
