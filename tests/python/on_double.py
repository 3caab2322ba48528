"""A GPU consumer for test_device.py, run with the CUDA double preloaded: on_double.py MODE SPEC OUT."""

import ctypes
import itertools
import os
import sys
import types
from pathlib import Path

import numpy as np
import patchfeed

mode, spec, out = sys.argv[1:]
double = ctypes.CDLL(os.environ.pop("LD_PRELOAD"))
double.double_open_stream.restype = ctypes.c_void_p
stream = double.double_open_stream(1)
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
    """Queues a read of a float32 tensor, and returns long before it runs."""
    tensor = DLTensor.from_address(pointer_of(capsule, b"dltensor"))
    assert list(tensor.device) == [2, 1]
    results.append(result := np.empty(tensor.shape[: tensor.ndim], np.float32))
    arguments = (stream, tensor.data, result.nbytes, result.ctypes.data)
    double.double_copy_to_host(*map(ctypes.c_void_p, arguments))


def through_dlpack():
    with patchfeed.Loader(spec, device=1) as loader:
        for batch in itertools.islice(loader, 30):
            assert (batch["image"].device, batch["image"].__dlpack_device__()) == ("cuda:1", (2, 1))
            for part in patchfeed.split(batch, 3):
                launch_kernel_on(part["image"].__dlpack__(stream=stream))


def through_torch():
    """torch itself cannot run on the double, so its two CUDA calls are replaced."""
    import patchfeed.torch
    import torch

    streams = {"cuda:1": types.SimpleNamespace(cuda_stream=stream)}
    torch.cuda.current_stream = streams.__getitem__
    patchfeed.torch.from_dlpack = lambda capsule: types.SimpleNamespace(capsule=capsule, clone=lambda: None)
    with patchfeed.torch.Loader(spec, device=torch.device("cuda", 1)) as loader:
        for batch in itertools.islice(loader, 30):
            launch_kernel_on(batch["image"].capsule)


{"dlpack": through_dlpack, "torch": through_torch}[mode]()
double.double_finish(ctypes.c_void_p(stream))
np.save(Path(out), np.concatenate(results))
