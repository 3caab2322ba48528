"""Turns a loader's arguments into what the C++ client takes."""

import contextlib
import json
import operator
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from patchfeed._client import Spec
from patchfeed._errors import SpecError, UsageError

SpecLike = str | os.PathLike[str] | Mapping[str, Any]


def whole_number(name: str, value: Any, least: int = 0, most: int = 2**60) -> int:
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool) and least <= operator.index(value) <= most:
            return operator.index(value)
    raise UsageError(f"{name}={value!r}: give a whole number from {least} to {'2^60' if most == 2**60 else most}")


def seconds_of(name: str, value: object) -> float:
    if isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool) and value > 0:
        return float(value)
    raise UsageError(f"{name}={value!r}: give seconds above 0")


def path_of(value: object) -> str:
    return os.path.expanduser(text_of(value))


def text_of(value: object) -> str:
    """Empty for None. The library checks the rest."""
    if value is None:
        return ""
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    # Surrogates are how Python holds the bytes of a file name that is not UTF-8.
    if re.search(r"[\0\ud800-\udfff]", text):
        raise UsageError(f"{text!r}: holds a NUL or is not UTF-8; rename it")
    return text


def read_spec(spec: SpecLike) -> Spec:
    if isinstance(spec, str | os.PathLike):
        return Spec.from_file(os.path.expanduser(spec))
    if not isinstance(spec, Mapping):
        raise UsageError(f"the spec is a {type(spec).__name__}; give a YAML file's path, or a dict")
    try:
        return Spec.from_string(json.dumps(_plain(spec, "spec"), ensure_ascii=False))
    except SpecError as error:
        # A dict has no lines.
        raise SpecError(re.sub(r"^spec:\d+:", "spec:", str(error))) from None


def _plain(value: object, key: str) -> object:
    """`value` in JSON's types. Paths, tuples, NumPy's numbers and dtypes are all natural in a dict."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | os.PathLike):
        return text_of(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        return str(value).removeprefix("torch.")
    if isinstance(value, Mapping):
        return {text_of(name): _plain(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(item, key) for item in value]
    raise SpecError(f"{key}: holds a {type(value).__name__}; use text, numbers, lists and dicts")
