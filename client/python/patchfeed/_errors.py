"""One exception class for each of the C++ library's error codes."""


class Error(RuntimeError):
    """The base of patchfeed's exceptions. A message names the file or key, the cause and the remedy."""


class UsageError(Error, ValueError):
    """A wrong option or call."""


class SpecError(Error, ValueError):
    """The spec is malformed or contradicts itself."""


class DataError(Error):
    """A file is missing, damaged, unsupported or does not fit the others."""


class AccessError(Error):
    """A path is outside the daemon's roots or unreadable."""


class ResourceError(Error):
    """The memory budget, the disk or the GPU is too small."""


class UnavailableError(Error):
    """The daemon cannot be started or reached."""


class DeviceError(Error):
    """CUDA is missing or failed."""


class StateError(Error, ValueError):
    """Saved state does not belong to this stream."""


class InternalError(Error):
    """A bug in patchfeed."""


# As include/patchfeed/error.h numbers them.
_CLASSES: dict[int, type[Error]] = {
    1: UsageError,
    2: SpecError,
    3: DataError,
    4: AccessError,
    5: ResourceError,
    6: UnavailableError,
    7: DeviceError,
    8: StateError,
    9: InternalError,
}


def error_of(code: int, message: bytes) -> Error:
    """Called by the extension modules. A message may quote a file's name, which need not be UTF-8."""
    return _CLASSES.get(code, Error)(message.decode(errors="backslashreplace"))
