from collections.abc import Callable
from os import PathLike

version: str

def compare_ranks(ours: list[str], nth: int, theirs: list[str], their_rank: int, /) -> bool:
    """Whether another rank's terms bear out our nth. Raises UsageError if they contradict it."""

def read_capsule(capsule: object, /) -> tuple[bytes, int, list[int], list[int], int, int]:
    """A DLPack tensor copied to the host: memory, offset, shape, strides in bytes, and its type's code and bits."""

class Spec:
    @staticmethod
    def from_file(path: str | PathLike[str], /) -> Spec: ...
    @staticmethod
    def from_string(text: str, /) -> Spec: ...

class Options:
    part: str
    address: str
    transport: str
    device: str
    rank: int
    world: int
    prefetch: int
    memory: str
    cache_dir: str
    cache_size: str
    connect_timeout: float
    tls_ca: str
    tls_cert: str
    tls_key: str
    token_file: str

class Buffer:
    """A tensor that holds its batch. In host memory it offers the buffer protocol."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def bytes(self) -> int: ...
    @property
    def device(self) -> int:
        """The CUDA device's number, or -1."""
    def record_stream(self, stream: int, /) -> None: ...
    def capsule(self, first_row: int, rows: int, versioned: bool, /) -> object: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Loop: ...

class Stream:
    def __init__(
        self,
        spec: Spec,
        options: Options,
        on_progress: Callable[[str, int, int], None],
        on_warning: Callable[[str], None],
        /,
    ) -> None:
        """The callbacks are borrowed, and must outlive the stream."""
    def step(self, loop: Loop, cuda_stream: int, /) -> dict[str, Buffer] | None:
        """None if no batch came within about 50 ms. Raises StopIteration at the epoch's end."""
    def steps(self) -> int: ...
    def samples(self) -> int: ...
    def subjects(self) -> list[str]: ...
    def stitch_plans(self) -> list[str]: ...
    def rank_post(self) -> tuple[str, str]:
        """The topic and the terms."""
    def transport(self) -> str: ...
    def set_epoch(self, epoch: int, /) -> None: ...
    def seek(self, epoch: int, step: int, /) -> None: ...
    def state(self) -> str: ...
    def load_state(self, state: str, /) -> None: ...
    def daemon_memory(self) -> tuple[int, int, int]: ...
    def close(self) -> None: ...
