"""A GPU consumer for test_device.py, on the double of the driver: on_double.py LIBRARY MODE SPEC OUT."""

import ctypes
import itertools
import sys
import types
from pathlib import Path

import numpy as np
import patchfeed

library, mode, spec, out = sys.argv[1:]
double = ctypes.CDLL(library)
double.double_new_stream.restype = ctypes.c_void_p
double.double_start(mode != "staged")
stream = double.double_new_stream(1)
pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
results = []


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    ]


def launch_kernel_on(capsule):
    """Queues a read of a tensor, and returns the array that it fills, long before it runs."""
    tensor = DLTensor.from_address(pointer_of(capsule, b"dltensor"))
    assert list(tensor.device) == [2, 1]
    results.append(
        result := np.empty(tensor.shape[: tensor.ndim], f"{'iuf___b'[tensor.dtype[0]]}{tensor.dtype[1] // 8}")
    )
    arguments = (stream, tensor.data, result.nbytes, result.ctypes.data)
    double.double_copy_to_host(*map(ctypes.c_void_p, arguments))
    return result


def through_dlpack():
    with patchfeed.Loader(spec, device=1) as loader:
        for batch in itertools.islice(loader, 30):
            assert (batch["image"].device, batch["image"].__dlpack_device__()) == ("cuda:1", (2, 1))
            for part in patchfeed.split(batch, 3):
                yield launch_kernel_on(part["image"].__dlpack__(stream=stream))


def through_torch():
    """torch itself cannot run on the double, so its calls are replaced: clone() is a kernel on the stream."""
    import patchfeed.torch
    import torch

    streams = {"cuda:1": types.SimpleNamespace(cuda_stream=stream)}
    torch.cuda.current_stream = streams.__getitem__
    patchfeed.torch.from_dlpack = lambda capsule: types.SimpleNamespace(clone=lambda: launch_kernel_on(capsule))
    with patchfeed.torch.Loader(spec, device=torch.device("cuda", 1)) as loader:
        return [batch["image"] for batch in itertools.islice(loader, 30)]


images = through_torch() if mode == "torch" else list(through_dlpack())
double.double_finish()
np.save(Path(out), np.concatenate(images))
