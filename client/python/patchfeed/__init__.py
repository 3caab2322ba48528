"""Streams training patches out of volumes far larger than RAM.

`Loader` gives NumPy arrays, and `patchfeed.torch.Loader` tensors.
"""

import os as _os

from patchfeed._array import LazyArray, open
from patchfeed._client import version as _version
from patchfeed._errors import (
    AccessError,
    DataError,
    DeviceError,
    Error,
    InternalError,
    ResourceError,
    SpecError,
    StateError,
    UnavailableError,
    UsageError,
)
from patchfeed._loader import DaemonMemory, Loader
from patchfeed._split import split
from patchfeed._stitcher import Stitcher
from patchfeed._tensor import Tensor

__version__: str = _version

# Later releases of gRPC would print a notice whenever a daemon ends.
_os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

__all__ = [
    "AccessError",
    "DaemonMemory",
    "DataError",
    "DeviceError",
    "Error",
    "InternalError",
    "LazyArray",
    "Loader",
    "ResourceError",
    "SpecError",
    "StateError",
    "Stitcher",
    "Tensor",
    "UnavailableError",
    "UsageError",
    "open",
    "split",
]

# Tracebacks should name the public place.
for _error in (Error, *Error.__subclasses__()):
    _error.__module__ = __name__
