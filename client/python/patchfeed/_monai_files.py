"""A MONAI datalist's files, and the files of ours that describe them to the daemon."""

import csv
import hashlib
import io
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from patchfeed import _array
from patchfeed._errors import DataError, ResourceError, UsageError
from patchfeed._options import path_of

# MONAI's readers give these with their axes in the reverse of ours, and with the same place in the world.
_VOLUMES = (".nii", ".nii.gz", ".nrrd")
_PICTURES = (".png", ".jpg", ".jpeg")


class Header(NamedTuple):
    """Of one file, in MONAI's order of axes."""

    shape: tuple[int, ...]  # spatial
    affine: NDArray[np.float64] | None  # 4 x 4
    channels: int | None  # None where it has no such axis
    axes: str  # as a spec's source names them


def read_header(path: str) -> Header:
    name = path.lower()
    if not name.endswith(_VOLUMES + _PICTURES):
        raise DataError(
            f"{path}: patchfeed.monai takes {', '.join(_VOLUMES + _PICTURES)}, whose axes it lays out as MONAI does; "
            "for other formats, write a spec and use patchfeed.torch.Loader"
        )
    array = _array.open(path)
    if name.endswith(_PICTURES):
        channels = array.shape[2] if array.ndim == 3 else None
        return Header((array.shape[1], array.shape[0]), np.eye(4), channels, "yxc"[: array.ndim])
    if array.ndim not in ((3,) if name.endswith(".nrrd") else (3, 4)):
        raise DataError(
            f"{path}: has {array.ndim} axes, where patchfeed.monai takes three, and in a NIfTI a fourth for channels; "
            "write a spec and use patchfeed.torch.Loader"
        )
    affine = None if array.affine is None else array.affine[:, [2, 1, 0, 3]]
    return Header(array.shape[:-4:-1], affine, array.shape[0] if array.ndim == 4 else None, "czyx"[-array.ndim :])


class Datalist:
    """Its subjects keep the list's order."""

    def __init__(self, entries: Sequence[Mapping[str, Any]], cache_dir: object) -> None:
        if isinstance(entries, str | Mapping) or not all(isinstance(entry, Mapping) for entry in entries):
            raise UsageError("data: give a list with a dict for each subject, as for monai.data.Dataset")
        if len(entries) == 0:
            raise UsageError("data: the list is empty; check the pattern or the section that it came from")
        self.entries = [dict(entry) for entry in entries]
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        cache = path_of(cache_dir) or os.environ.get("PATCHFEED_CACHE_DIR") or Path(home, "patchfeed")
        self._folder = Path(cache).expanduser().absolute() / "monai"
        self._headers: dict[str, Header] = {}

    def __len__(self) -> int:
        return len(self.entries)

    def paths(self, subject: int, key: str) -> list[str]:
        given = self.entries[subject].get(key)
        paths = list(given) if isinstance(given, list | tuple) else [given]
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise UsageError(f"data[{subject}][{key!r}] is {given!r}, but LoadImaged loads it; give a file's path")
        return [path if "://" in path else os.path.abspath(path) for path in map(path_of, paths)]

    def header(self, subject: int, key: str) -> Header:
        """Of the key's first file."""
        path = self.paths(subject, key)[0]
        if path not in self._headers:
            self._headers[path] = read_header(path)
        return self._headers[path]

    def manifest(self, keys: Mapping[str, str], numbers: Mapping[str, Sequence[float]]) -> str:
        """Writes one with the columns NAME_0, NAME_1 and so on for each key's paths, and returns its path."""
        counts = {key: len(self.paths(0, key)) for key in keys}
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(["id", *(f"{keys[key]}_{i}" for key in keys for i in range(counts[key])), *numbers])
        for subject in range(len(self)):
            paths = []
            for key, count in counts.items():
                if len(own := self.paths(subject, key)) != count:
                    raise UsageError(
                        f"data[{subject}][{key!r}] has {len(own)} files, but data[0] has {count}; give all the same"
                    )
                paths += own
            # The daemon sorts subjects by id.
            stem = re.sub(r"[^A-Za-z0-9_-]", "_", Path(paths[0]).name.split(".")[0])
            name = f"{subject:0{len(str(len(self) - 1))}}_{stem}"
            writer.writerow([name, *paths, *(column[subject] for column in numbers.values())])
        path = self.place_of(text.getvalue(), ".csv")
        # A daemon would take a file that is written again for a changed one.
        if not path.exists():
            self.write(path, text.getvalue())
        return str(path)

    def place_of(self, identity: str, suffix: str) -> Path:
        return self._folder / (hashlib.sha256(identity.encode()).hexdigest()[:32] + suffix)

    def write(self, path: Path, text: str) -> None:
        """Whole or not at all, since ranks write the same files."""
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self._folder, delete=False) as file:
                file.write(text)
            os.replace(file.name, path)
        except OSError as error:
            raise ResourceError(f"{path}: cannot be written ({error.strerror}); give another cache_dir") from None
