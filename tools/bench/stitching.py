"""Stitches windows of 14 x 128^3 logits into a label, beside MONAI's sliding window. The model takes no time.

It measures whichever patchfeed is importable. The last line is JSON, with milliseconds for each window.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import patchfeed
from numpy.typing import NDArray
from tables import figure, print_table

CLASSES = 14
WINDOW = 128
OVERLAP = 32
Logits = NDArray[np.float32]


def timed(work: Callable[[], object], windows: int) -> dict[str, float]:
    clocks = {"wall": time.perf_counter, "cpu": time.process_time, "caller_cpu": time.thread_time}
    began = {name: clock() for name, clock in clocks.items()}
    work()
    return {name: 1000 * (clock() - began[name]) / windows for name, clock in clocks.items()}


def with_patchfeed(folder: Path, logits: Logits, batches: int, memory: str) -> dict[str, float]:
    spec = {
        "sources": {"image": {"path": str(folder / "{id}.npy")}},
        "sampler": {"kind": "grid", "overlap": OVERLAP},
        "fields": {"image": {"source": "image", "size": [WINDOW] * 3}},
        "batch": 1,
    }
    with patchfeed.Loader(spec) as loader:
        # The daemon has done its part before the clock starts.
        rows = [{name: batch[name].copy() for name in ("subject", "center", "valid", "index")} for batch in loader]
        stitcher = patchfeed.Stitcher(loader, folder / "ours/{id}.npy", reduce="argmax", memory=memory)
    assert len(rows) == batches

    def stitch() -> None:
        for batch in rows:
            stitcher.add(batch, logits)
        stitcher.finish()

    return timed(stitch, batches)


def with_monai(folder: Path, logits: Logits, batches: int, subjects: int) -> dict[str, float]:
    import torch

    # MONAI 1.6 decorates a class with this as it is imported, and torch 2.16 no longer has it.
    vars(torch.jit).setdefault("interface", lambda decorated: decorated)
    from monai.inferers.utils import sliding_window_inference

    image = torch.from_numpy(np.load(folder / "0.npy"))[None, None]
    # MONAI weighs a prediction in place, so each is a copy, which is not counted.
    copying = {"wall": 0.0, "cpu": 0.0, "caller_cpu": 0.0}
    prediction = torch.from_numpy(logits.copy())

    def predict(_: torch.Tensor) -> torch.Tensor:
        for name, spent in timed(lambda: prediction.copy_(torch.from_numpy(logits)), batches).items():
            copying[name] += spent
        return prediction

    def stitch() -> None:
        for subject in range(subjects):
            blended = sliding_window_inference(image, WINDOW, 1, predict, overlap=OVERLAP / WINDOW, mode="gaussian")
            assert isinstance(blended, torch.Tensor)
            np.save(folder / f"monai-{subject}.npy", blended[0].max(0).indices.to(torch.uint8).numpy())

    with torch.inference_mode():
        return {name: spent - copying[name] for name, spent in timed(stitch, batches).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--windows", type=int, nargs=3, default=[3, 3, 3], help="on each axis")
    parser.add_argument("--memory", default="256MiB", help="the Stitcher's; MONAI holds all the blended values")
    parser.add_argument("--runs", dest="subjects", type=int, default=3, help="subjects, stitched in one epoch")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--folder", default="/var/tmp", help="on a disk, for the files")
    arguments = parser.parse_args()
    logits = np.random.default_rng(0).standard_normal((1, CLASSES, WINDOW, WINDOW, WINDOW), np.float32)
    batches = arguments.subjects * int(np.prod(arguments.windows))
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name)
        shape = [OVERLAP + count * (WINDOW - OVERLAP) for count in arguments.windows]
        for subject in range(arguments.subjects):
            np.save(folder / f"{subject}.npy", np.zeros(shape, "f4"))
        times = {"patchfeed": with_patchfeed(folder, logits, batches, arguments.memory)}
        if not arguments.no_peer:
            times["monai"] = with_monai(folder, logits, batches, arguments.subjects)
            agreement = np.mean(np.load(folder / "ours/0.npy") == np.load(folder / "monai-0.npy"))
            assert agreement > 0.9999, f"the two labels agree in only {agreement:.2%} of their voxels"
    rows = [[who, *map(figure, own.values())] for who, own in times.items()]
    print_table(["ms a window"], ["wall", "CPU", "CPU of the trainer's thread"], rows)
    print(json.dumps({f"{who}_{key}_ms": value for who, own in times.items() for key, value in own.items()}))


if __name__ == "__main__":
    main()
