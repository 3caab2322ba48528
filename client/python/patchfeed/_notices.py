"""Shows what the daemon says while a stream opens."""

import sys
import threading
import warnings

# Per thread, since each may be opening a loader.
_drawn = threading.local()


def show_progress(task: str, done: int, total: int) -> None:
    if sys.stderr is None or not sys.stderr.isatty():
        return
    print(f"\r\x1b[Kpatchfeed: {task} {done}/{total or '?'}", end="", file=sys.stderr, flush=True)
    _drawn.line = True


def clear_progress() -> None:
    if getattr(_drawn, "line", False):
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        _drawn.line = False


def show_warning(message: str) -> None:
    clear_progress()
    # The level of whoever called Loader().
    warnings.warn(f"patchfeed: {message}", RuntimeWarning, stacklevel=3)
