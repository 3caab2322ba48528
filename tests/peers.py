"""Other tools, imported as oracles."""

import torch

# MONAI 1.6 decorates a class with this as it is imported, and torch 2.16 no longer has it.
if not hasattr(torch.jit, "interface"):
    torch.jit.interface = lambda decorated: decorated

import monai  # noqa: E402
import torchio  # noqa: E402

__all__ = ["monai", "torchio"]
