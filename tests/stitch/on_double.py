"""Stitches predictions that lie on the double's GPU, for test_gpu_predictions.py: on_double.py LIBRARY."""

import ctypes
import sys

import numpy as np
import patchfeed

double = ctypes.CDLL(sys.argv[1])
double.double_new_array.restype = ctypes.c_void_p
double.double_start(True)
pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Head(ctypes.Structure):
    """The first members of a DLTensor."""

    _fields_ = [("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32)]


class GpuArray:
    """As CuPy's is: DLPack alone, with strides of its own, and a kernel that has yet to write it."""

    def __init__(self, values):
        # In memory, the axes are in reverse order and the rows run backwards.
        stored = np.ascontiguousarray(values[::-1].T)
        self.view = stored.T[::-1]
        memory = double.double_new_array(1, stored.tobytes(), ctypes.c_size_t(stored.nbytes))
        self.first = memory + self.view.ctypes.data - stored.ctypes.data

    def __dlpack_device__(self):
        return 2, 1

    def __dlpack__(self, *, stream):
        assert stream == 1  # the default stream, on which the kernel runs
        capsule = self.view.__dlpack__()
        head = Head.from_address(pointer_of(capsule, b"dltensor"))
        head.data, head.device_type, head.device_id = self.first, 2, 1
        return capsule


def stitch(out, dtype, device, predict):
    field = {"source": "a", "size": [4, 5, 6], "dtype": dtype}
    spec = {"sources": {"a": {"path": "in.npy"}}, "sampler": {"kind": "grid"}, "fields": {"x": field}, "batch": 3}
    with patchfeed.Loader(spec, device=device) as loader, patchfeed.Stitcher(loader, out, blend="crop") as stitcher:
        for batch in loader:
            stitcher.add(batch, predict(batch["x"]))


stitch("batch.npy", "float32", 1, lambda x: x)
stitch("bfloat16.npy", "bfloat16", 1, lambda x: x)
stitch("bfloat16_on_host.npy", "bfloat16", None, lambda x: x)
stitch("strided.npy", "float32", None, GpuArray)
double.double_finish()
