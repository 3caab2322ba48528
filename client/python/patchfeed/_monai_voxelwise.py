"""Tells whether a transform treats each voxel by itself, so that it gives the same on a patch as on the volume."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from monai import transforms

# Lengths that no channel axis is likely to have, so a result's shape shows that its spatial axes are untouched.
_SHAPE = (11, 13, 17)

_KNOWN = {
    *("AsDiscreted", "CastToTyped", "ConcatItemsd", "ConvertToMultiChannelBasedOnBratsClassesd", "CopyItemsd"),
    *("DeleteItemsd", "EnsureChannelFirstd", "EnsureTyped", "LabelToMaskd", "MapLabelValued", "RandGaussianNoised"),
    *("RandScaleIntensityd", "RandShiftIntensityd", "RepeatChanneld", "ScaleIntensityRanged", "ShiftIntensityd"),
    *("ThresholdIntensityd", "ToTensord"),
}

# Operations that work on each voxel alone, provided that the spatial axes come out as they went in.
_OPERATIONS = {
    *("abs", "add", "all", "amax", "amin", "and", "any", "argmax", "argmin", "bool", "cat", "ceil", "clamp", "clip"),
    *("clone", "concat", "contiguous", "div", "double", "eq", "exp", "float", "floor", "full_like", "ge", "getitem"),
    *("gt", "half", "iadd", "iand", "imul", "int", "invert", "ior", "isnan", "isub", "le", "log", "log1p"),
    *("logical_and", "logical_not", "logical_or", "logical_xor", "long", "lt", "masked_fill", "maximum", "mean"),
    *("minimum", "mul", "nan_to_num", "ne", "neg", "ones_like", "or", "pow", "radd", "rdiv", "rmul", "round", "rsub"),
    *("setitem", "short", "sigmoid", "sqrt", "squeeze", "stack", "sub", "sum", "tanh", "to", "truediv", "type"),
    *("unsqueeze", "where", "xor", "zeros_like"),
}


class Voxelwise:
    """Vouches that a transform computes each voxel from that voxel alone, the same way wherever it lies.

    Such a transform may stand before the crop, and then runs on the patch. If it has `keys`, it must read no others.
    """

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        self.transform = transform

    def __call__(self, data: Any) -> Any:
        return self.transform(data)


def is_monais(transform: object) -> bool:
    """Not a subclass, nor a user's class of the same name, which may do anything."""
    return type(transform) is getattr(transforms, type(transform).__name__, None)


def is_voxelwise(transform: Any, probe: Mapping[str, torch.Tensor], rank: int) -> bool:
    """`probe` has the channels of the keys that the transform is given."""
    if not is_monais(transform):
        return not isinstance(transform, transforms.Randomizable) and _traces(transform, probe, rank)
    name = type(transform).__name__
    if name == "Lambdad":
        functions = dict(zip(transform.keys, transform.func, strict=True))
        return _traces(lambda data: {key: functions[key](data[key]) for key in data}, probe, rank)
    if name == "NormalizeIntensityd":
        own = transform.normalizer
        return all(value is not None and np.ndim(value) == own.channel_wise for value in (own.subtrahend, own.divisor))
    if name == "ScaleIntensityd":
        return transform.scaler.minv is None and transform.scaler.maxv is None
    if name == "AsDiscreted":
        return bool(transform.converter.kwargs.get("dim", 0) == 0)
    if name == "EnsureChannelFirstd":
        return transform.adjuster.input_channel_dim in (None, "no_channel", 0)
    return name in _KNOWN and getattr(transform, "dim", 0) == 0


def _traces(transform: Callable[[Any], Any], probe: Mapping[str, torch.Tensor], rank: int) -> bool:
    """Runs it on tensors that allow nothing but voxelwise operations, and that show neither values nor lengths."""
    traced = _tracer(_SHAPE[:rank])
    data = {
        key: torch.zeros(*values.shape[:-rank], *_SHAPE[:rank], dtype=values.dtype).as_subclass(traced)
        for key, values in probe.items()
    }
    before = _random_states()
    try:
        result = transform(data)
    except Exception:
        return False
    # One that draws might have taken another path.
    if _random_states() != before or not isinstance(result, Mapping):
        return False
    return all(type(values) is traced for values in result.values())


def _random_states() -> object:
    state: Any = np.random.get_state()  # noqa: NPY002
    return random.getstate(), state[1].tobytes(), state[2], torch.get_rng_state().numpy().tobytes()


def _tracer(shape: tuple[int, ...]) -> type[torch.Tensor]:
    rank = len(shape)

    def require(condition: bool) -> None:
        if not condition:
            raise TypeError("not voxelwise")

    def require_plain_index(index: Any, channel_axes: int) -> None:
        items = index if isinstance(index, tuple) else (index,)
        beyond = [item for item in items if item is not None][channel_axes:]
        require(all(item is Ellipsis or (isinstance(item, slice) and item == slice(None)) for item in beyond))
        require(all(item is Ellipsis or item is None or isinstance(item, int | slice) for item in items))
        require(not any(item is Ellipsis for item in items[:-1]))

    class Traced(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
            with torch._C.DisableTorchFunctionSubclass():
                if name in ("ndim", "dim", "dtype", "device"):
                    return func(*args)
                if name == "shape":
                    return (*args[0].shape[:-rank], *[_Hidden()] * rank)
                require(name in _OPERATIONS)
                for given in (*args, *(kwargs or {}).values()):
                    for value in given if isinstance(given, list | tuple) else [given]:
                        is_array = isinstance(value, torch.Tensor | np.ndarray)
                        require(not is_array or isinstance(value, cls) or value.ndim == 0)
                if name == "getitem" or (name == "setitem" and not isinstance(args[1], cls)):
                    require_plain_index(args[1], args[0].ndim - rank)
                elif name == "setitem":
                    require(args[1].dtype == torch.bool and not isinstance(args[2], cls))
                result = func(*args, **kwargs or {})
                if name == "setitem":
                    return result
                require(isinstance(result, torch.Tensor) and result.shape[-rank:] == shape)
                return result.as_subclass(cls)

    return Traced


class _Hidden:
    """Stands for a spatial length. It can be neither compared nor computed with."""

    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        raise TypeError("not voxelwise")
