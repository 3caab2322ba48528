"""A loader of torch tensors, to use in place of a DataLoader."""

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "patchfeed.torch needs PyTorch; pip install torch, or use patchfeed.Loader for NumPy arrays", name="torch"
    ) from None
from torch.utils.data import IterableDataset
from torch.utils.dlpack import from_dlpack

from patchfeed._client import Buffer
from patchfeed._loader import BaseLoader

__all__ = ["Loader"]


class Loader(BaseLoader[torch.Tensor], IterableDataset[dict[str, torch.Tensor]]):
    """As `patchfeed.Loader`, but each batch is a dict of tensors, on `device` if that is set.

    A batch on a GPU is ready on the CUDA stream that is current when it is yielded. Its memory is torch's own, so
    `wait_stream` and `record_stream` make it safe on another stream, as they do any tensor.
    """

    def _device_name(self, device: object) -> str:
        name = super()._device_name(device)
        # Fixed now, so that a later torch.cuda.set_device cannot make us ask for another device's stream.
        return f"cuda:{torch.cuda.current_device()}" if name == "cuda" and torch.cuda.is_available() else name

    def _cuda_stream(self) -> int:
        return int(torch.cuda.current_stream(self._device).cuda_stream) if self._device.startswith("cuda") else 0

    def _tensor_of(self, buffer: Buffer, copy: bool) -> torch.Tensor:
        tensor = from_dlpack(buffer.capsule(0, buffer.shape[0], False))
        # torch's record_stream ignores memory that its allocator does not own, so a batch on a GPU moves into memory
        # that it does. The copy is queued on the current stream, and the loader's slot is free once it has run.
        return tensor.clone() if copy or buffer.device >= 0 else tensor
