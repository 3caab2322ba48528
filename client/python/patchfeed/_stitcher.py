"""Predictions on a grid of windows, back into volumes."""

import os
import threading
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from patchfeed._loader import BaseLoader
from patchfeed._notices import show_warning
from patchfeed._options import text_of
from patchfeed._tensor import on_host

if TYPE_CHECKING:
    from patchfeed._io import GridStitcher


class Stitcher:
    """Turns predictions on one epoch of a `grid` stream into volumes, each on its source's own grid.

        with patchfeed.Stitcher(loader, "out/{id}.nii.gz", reduce="argmax") as stitcher:
            for batch in loader:
                stitcher.add(batch, model(batch["image"]))

    Leaving the block calls finish(), unless an exception is leaving it.
    """

    def __init__(
        self,
        loader: BaseLoader[Any],
        out: str | os.PathLike[str],
        *,
        blend: Literal["crop", "average", "hann", "gaussian"] | None = None,
        reduce: Literal["argmax"] | None = None,
        dtype: object = None,
        overwrite: bool = False,
        memory: str | int = "256MiB",
        run: str | None = None,
        resume: bool = False,
    ) -> None:
        """Checks the stream and the outputs, so that no inference is spent in vain.

        Args:
            out: Ends in .npy, .h5, .zarr, .nii, .nii.gz, .tif, .nrrd, .mha or .mrc, or is IMAGE.zarr/labels/NAME.
                {id} is the subject's. A Zarr may be in a bucket.
            blend: By default gaussian for floats, and crop for whole numbers.
            reduce: "argmax" writes the number of the highest channel.
            dtype: The output's. By default the prediction's; under argmax, uint8 if that holds the classes.
            overwrite: Whether an existing output may be replaced. Source data never is.
            memory: For the blended values. What does not fit goes to a temporary file beside the output.
            run: Under `shard: block`, a name that the ranks of this run share with no other. By default the launcher's.
            resume: Keeps the outputs that are there, goes on with a Zarr that an earlier attempt left unfinished, and
                seeks the loader to the first window that is still needed.
        """
        # Imported here, so that a process that only streams loads no format library.
        from patchfeed._io import GridStitcher

        dtype_name = dtype.__name__ if isinstance(dtype, type) else text_of(dtype).removeprefix("torch.")
        plans = loader._stream.stitch_plans()
        options = (text_of(blend), text_of(reduce), dtype_name, bool(overwrite), text_of(memory), text_of(run))
        self._stitcher = GridStitcher(plans, os.path.expanduser(out), *options, bool(resume))
        if self._stitcher.warning:
            show_warning(self._stitcher.warning)
        if self._stitcher.first_step > 0:
            loader.seek(loader.epoch, self._stitcher.first_step)
        # The work is done without the GIL.
        self._lock = threading.Lock()
        self._process = os.getpid()
        # Its thread must be done before the interpreter is.
        weakref.finalize(self, _abandon, self._stitcher, self._lock, self._process)

    def add(self, batch: Mapping[str, Any], prediction: Any) -> None:
        """Copies the prediction. Other threads then undo its flips and turns, blend it, and write complete chunks.

        `prediction` is [rows, channels, *window], on the host or a GPU. A NaN raises DataError, and no row is added.
        What fails on those threads is raised by a later call, once that has added its own batch.
        """
        values = on_host(prediction)
        subject, center, valid = (on_host(batch[name]) for name in ("subject", "center", "valid"))
        index, axes = (
            on_host(batch[name]) if is_used and name in batch else np.empty(0, np.int64)
            for name, is_used in (("index", True), ("window_axes", self._stitcher.undoes_turns))
        )
        data = values.ravel().view(np.uint8)
        with self._lock:
            self._stitcher.add(subject, center, valid, index, axes, data, values.dtype.name, values.shape)

    def flush(self) -> None:
        """Waits until every subject whose windows have all been added is written. So does the epoch's last add()."""
        with self._lock:
            self._stitcher.flush()

    def finish(self) -> list[str]:
        """The outputs' names. Raises UsageError if any subject has voxels uncovered."""
        with self._lock:
            return self._stitcher.finish()

    def __enter__(self) -> "Stitcher":
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.finish()
            return
        # A traceback may keep this object alive, and with it the unfinished files.
        _abandon(self._stitcher, self._lock, self._process)


def _abandon(stitcher: "GridStitcher", lock: threading.Lock, process: int) -> None:
    # A forked child may have got the lock while it was held.
    if os.getpid() == process:
        with lock:
            stitcher.abandon()
