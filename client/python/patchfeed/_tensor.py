"""A batch's memory, as a NumPy array or for any library that speaks DLPack."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from patchfeed._client import Buffer, read_capsule
from patchfeed._errors import UsageError

_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_DLPACK_CUDA_MANAGED = 13
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_DLPACK_BFLOAT = 4
_LEGACY_DEFAULT_STREAM = 1
_NO_STREAM = -1


class Tensor:
    """What NumPy cannot hold: a tensor on a GPU, or of bfloat16. Pass it to your library's `from_dlpack`."""

    def __init__(self, buffer: Buffer, rows: range | None = None) -> None:
        self._buffer = buffer
        self._rows = range(buffer.shape[0]) if rows is None else rows

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._rows), *self._buffer.shape[1:])

    @property
    def dtype(self) -> str:
        """As a spec writes it."""
        return self._buffer.dtype

    @property
    def device(self) -> str:
        return "cpu" if self._buffer.device < 0 else f"cuda:{self._buffer.device}"

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"patchfeed.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __getitem__(self, rows: slice) -> "Tensor":
        """A view of consecutive rows."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise UsageError("a patchfeed.Tensor takes only [start:stop]; pass it to from_dlpack for more")
        return Tensor(self._buffer, self._rows[rows])

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        raise UsageError(
            f"NumPy cannot hold {self.dtype} on {self.device}; pass the tensor to another library's from_dlpack, "
            "or stream another dtype with device unset"
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._buffer.device < 0 else (_DLPACK_CUDA, self._buffer.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"a patchfeed.Tensor is exported only in place, on {self.device}; copy it afterwards")
        if stream != _NO_STREAM:
            # To the library, 0 is the legacy default stream.
            self._buffer.record_stream(0 if stream is None or stream == _LEGACY_DEFAULT_STREAM else stream)
        versioned = max_version is not None and max_version[0] >= 1
        return self._buffer.capsule(self._rows.start, len(self._rows), versioned)


def array_of(buffer: Buffer, copy: bool) -> NDArray[Any] | Tensor:
    """`copy` frees an array from its batch."""
    if buffer.device >= 0 or buffer.dtype == "bfloat16":
        return Tensor(buffer)
    array: NDArray[Any] = np.ndarray(buffer.shape, buffer.dtype, memoryview(buffer))
    return array.copy() if copy else array


def on_host(values: Any) -> NDArray[Any]:
    """Any library's array, from a GPU if need be, as a dense NumPy array. bfloat16 becomes float32."""
    torch = sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    elif hasattr(values, "__dlpack_device__") and not isinstance(values, np.ndarray):
        on_gpu = values.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
        if on_gpu or isinstance(values, Tensor):
            # The producer makes the stream that we name wait for whatever still writes the array.
            values = _from_capsule(values.__dlpack__(stream=_LEGACY_DEFAULT_STREAM if on_gpu else None))
    array = np.asarray(values)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _from_capsule(capsule: object) -> NDArray[Any]:
    memory, offset, shape, strides, code, bits = read_capsule(capsule)
    if (code, bits) == (_DLPACK_BFLOAT, 16):
        halves: NDArray[Any] = np.ndarray(shape, np.uint16, memory, offset, strides)
        return (halves.astype(np.uint32) << 16).view(np.float32)
    if code not in _DLPACK_KINDS or bits % 8 != 0:
        raise UsageError(f"an array on the GPU has DLPack's type {code} of {bits} bits; convert it to float32")
    return np.ndarray(shape, f"{_DLPACK_KINDS[code]}{bits // 8}", memory, offset, strides)
