from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class ArrayFile:
    def __init__(self, name: bytes, /) -> None: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def spacing(self) -> list[float]: ...
    @property
    def axes(self) -> list[tuple[str, str]]: ...
    @property
    def unit(self) -> str: ...
    @property
    def affine(self) -> list[list[float]] | None: ...
    @property
    def placed_axes(self) -> list[int]: ...
    @property
    def frame(self) -> str: ...
    @property
    def crs(self) -> str: ...
    @property
    def nodata(self) -> int | float | None: ...
    @property
    def levels(self) -> list[bytes]: ...
    @property
    def class_names(self) -> dict[int, str]: ...
    def read_into(
        self, start: Sequence[int], step: Sequence[int], count: Sequence[int], out: NDArray[np.uint8], /
    ) -> None: ...

class GridStitcher:
    def __init__(
        self,
        plans: Sequence[str],
        out: str,
        blend: str,
        reduce: str,
        dtype: str,
        overwrite: bool,
        memory: str,
        run: str,
        resume: bool,
        /,
    ) -> None: ...
    @property
    def undoes_turns(self) -> bool: ...
    @property
    def first_step(self) -> int: ...
    def abandon(self) -> None: ...
    def add(
        self,
        subject: NDArray[np.int64],
        center: NDArray[np.int64],
        valid: NDArray[np.bool_],
        index: NDArray[np.int64],
        window_axes: NDArray[np.int64],
        values: NDArray[np.uint8],
        dtype: str,
        shape: Sequence[int],
        /,
    ) -> None: ...
    def finish(self) -> list[str]: ...
