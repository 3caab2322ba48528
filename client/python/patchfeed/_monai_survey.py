"""What transforms need to know of whole subjects before any patch is cut: shapes, boxes and statistics."""

import json
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import patchfeed.torch
from patchfeed import _client, _notices
from patchfeed._errors import DataError
from patchfeed._monai_job import Job, Late, Repad, Rescale, Unfit
from patchfeed._monai_rows import Rows

_VERSION = 1


def shapes_of(job: Job) -> NDArray[np.int64]:
    """Each subject's at this point, [subjects, axes]. It reads only headers."""
    if (boxes := job.boxes.get("padded", job.boxes.get("resampled"))) is not None:
        return np.array(boxes[:, 1] - boxes[:, 0])
    return np.array([_shape_of(job, subject) for subject in range(len(job.data))])


def turns_of(job: Job, subject: int, orientation: str) -> NDArray[np.int64]:
    """For each of the file's axes, the axis that it becomes, and -1 if it is reversed or else 1."""
    from nibabel import orientations

    own = orientations.io_orientation(affine_of(job, subject))  # type: ignore[no-untyped-call]
    wanted = orientations.axcodes2ornt(orientation)  # type: ignore[no-untyped-call]
    return np.array(orientations.ornt_transform(own, wanted), np.int64)  # type: ignore[no-untyped-call]


def affine_of(job: Job, subject: int) -> NDArray[np.float64]:
    key = next(iter(job.volumes))
    if (affine := job.data.header(subject, key).affine) is None:
        raise DataError(
            f"{job.data.paths(subject, key)[0]}: its header gives no place, which Orientationd and Spacingd go by; "
            "save it with an affine"
        )
    return affine


def _shape_of(job: Job, subject: int) -> NDArray[np.int64]:
    """The same rule as the daemon's for `anchor`."""
    shape = np.array(job.data.header(subject, next(iter(job.volumes))).shape)
    order = np.argsort(turns_of(job, subject, job.orientation)[:, 0]) if job.orientation else np.arange(job.rank)
    stored = job.boxes.get("stored")
    shape = shape[order] if stored is None else stored[subject, 1] - stored[subject, 0]
    if not job.spacing:
        return shape
    own = np.linalg.norm(affine_of(job, subject)[:3, : job.rank], axis=0)[order]
    wanted = np.array(job.spacing)[order if job.spaces_first else slice(None)]
    is_kept = (wanted == 0) | (np.abs(wanted - own) <= np.minimum(0.001, 0.01 * wanted))
    return np.array(np.rint((shape - 1) * (own / np.where(is_kept, own, wanted)) + 1), np.int64)


def survey(job: Job, key: str, task: str, measure: Callable[[torch.Tensor], Any], identity: object) -> list[Any]:
    """What `measure` gives, in JSON's types, for each subject's `key` as MONAI would have it at this point.

    The result is kept on disk unless it depends on the user's own code. `identity` tells one `measure` from another,
    and is None for such code.
    """
    keys, late = _needs_of(job, key)
    if job.augment or any(step.is_random for step in late):
        raise Unfit("it measures whole subjects after a random transform; move that one behind the crop")
    spec = job.spec_of_volumes(keys, late)
    place = None
    files = [path for name in job.volumes for subject in range(len(job.data)) for path in job.data.paths(subject, name)]
    is_ours = all(isinstance(step.apply, Rescale | Repad) for step in late)
    if identity is not None and is_ours and all(map(os.path.exists, files)):
        stamps = [(info.st_size, info.st_mtime_ns, info.st_ctime_ns) for info in map(os.stat, files)]
        steps = [step.apply for step in late]
        place = job.data.place_of(repr((_VERSION, _client.version, key, identity, spec, steps, stamps)), ".json")
        try:
            return list(json.loads(place.read_text()))
        except (OSError, ValueError):
            pass

    options = {name: value for name, value in job.options.items() if name not in ("device", "rank")}
    options.update(world=1, prefetch=1)
    rows, results = Rows(job, keys, late), []
    with warnings.catch_warnings():
        # Later transforms may even the subjects out, and the stream itself warns if they do not.
        warnings.filterwarnings("ignore", "patchfeed: subjects differ")
        loader = patchfeed.torch.Loader(spec, **options)
    try:
        with loader:
            # Else it would try to follow the epoch of a Lightning fit that is running.
            loader.seek(0, 0)
            for subject, batch in enumerate(loader):
                _notices.show_progress(task, subject, len(job.data))
                results.append(measure(torch.as_tensor(rows.row(batch, 0, subject)[key]).as_subclass(torch.Tensor)))
    finally:
        _notices.clear_progress()
    if place:
        job.data.write(place, json.dumps(results))
    return results


def _needs_of(job: Job, key: str) -> tuple[list[str], list[Late]]:
    late = job.late_on(key)
    if key in job.volumes and all(step.keys == {key} for step in late):
        return [key], late
    return list(job.volumes), job.late
