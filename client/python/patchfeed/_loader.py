"""The loader, apart from the kind of tensor that it yields."""

import json
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Literal, NamedTuple, NoReturn, TypeVar

from patchfeed import _client, _frameworks, _notices
from patchfeed._agreement import GroupAgreement
from patchfeed._errors import StateError, UsageError
from patchfeed._options import SpecLike, path_of, read_spec, seconds_of, text_of, whole_number
from patchfeed._place import Place
from patchfeed._ranks import check_ranks, choose_ranks
from patchfeed._tensor import array_of

T = TypeVar("T")
AnyLoader = TypeVar("AnyLoader", bound="BaseLoader[Any]")

# A view holds its whole batch, so a list of each step's `index` would hold the epoch. Tensors under this share of
# the batch are copied instead.
_COPIED_SHARE = 0.01


class DaemonMemory(NamedTuple):
    """The daemon's resident set, in bytes."""

    rss: int
    peak_rss: int
    budget: int


class BaseLoader(Generic[T]):
    # As in a DataLoader whose dataset yields whole batches. Lightning reads it.
    batch_sampler = None

    def __init__(
        self,
        spec: SpecLike,
        *,
        part: str | None = None,
        address: str | list[str] | tuple[str, ...] | None = None,
        transport: Literal["auto", "shm", "grpc"] = "auto",
        device: object = None,
        rank: int | None = None,
        world: int | None = None,
        prefetch: int | None = None,
        memory: str | int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: str | int | None = None,
        connect_timeout: float | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        tls_cert: str | os.PathLike[str] | None = None,
        tls_key: str | os.PathLike[str] | None = None,
        token_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """Returns once the data is checked, unpacked and indexed.

        Args:
            spec: A YAML file's path, or a dict with the same keys.
            part: The part of the spec to stream, such as "val". By default "train", where the spec has `parts`.
            address: "unix:PATH" or "HOST:PORT"; several, or a name with several addresses, are replicas. By default
                PATCHFEED_ADDRESS; failing that, a private daemon starts.
            transport: "auto" is shared memory if the daemon is on this host, else gRPC.
            device: "cuda", "cuda:N" or N, for batches on a GPU.
            rank, world: By default from torch.distributed, else torchrun, mpirun or srun, else 0 and 1.
            prefetch: Batches in flight. By default the daemon chooses.
            memory, cache_dir, cache_size: The private daemon's. Sizes are bytes, or text such as "256MiB".
            connect_timeout: Seconds to wait for a daemon that is starting, or starting again. By default
                PATCHFEED_CONNECT_TIMEOUT, else 30.
            tls_ca, tls_cert, tls_key, token_file: Credentials for TCP. By default PATCHFEED_TLS_CA and so on.
        """
        _refuse_in_worker()
        ranks = choose_ranks(rank, world)
        options = _client.Options()
        options.part = text_of(part)
        options.address = ",".join(map(text_of, address)) if isinstance(address, list | tuple) else text_of(address)
        options.transport = text_of(transport)
        options.device = self._device_name(device)
        options.rank, options.world = ranks.rank, ranks.world
        options.prefetch = whole_number("prefetch", prefetch or 0, most=2**31 - 1)
        options.memory = text_of(memory)
        options.cache_dir = path_of(cache_dir)
        options.cache_size = text_of(cache_size)
        options.connect_timeout = 0 if connect_timeout is None else seconds_of("connect_timeout", connect_timeout)
        options.tls_ca, options.tls_cert, options.tls_key = path_of(tls_ca), path_of(tls_cert), path_of(tls_key)
        options.token_file = path_of(token_file)
        try:
            self._stream = _client.Stream(read_spec(spec), options, _notices.show_progress, _notices.show_warning)
        finally:
            _notices.clear_progress()
        # Also runs at exit, while gRPC can still end the stream in order.
        weakref.finalize(self, self._stream.close)

        self._ranks = ranks
        self._ranks_inferred = world is None
        self._device = options.device
        self._steps = self._stream.steps()
        self._samples = self._stream.samples()
        self._subjects = self._stream.subjects()
        self._transport = self._stream.transport()
        self._place = Place(self._stream, self._steps, ranks.world)
        self._agreement = GroupAgreement(*self._stream.rank_post(), ranks)
        # Lets a DataLoader see a stream in a loader that does not derive from torch's class.
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(type(self))

    def __iter__(self) -> Iterator[dict[str, T]]:
        """One epoch: the next, but after opening, set_epoch, seek or load_state_dict, the one that they chose."""
        _refuse_in_worker()
        _frameworks.accelerate_wrapper(self.world)
        if self._ranks_inferred:
            check_ranks(self._ranks)
        return _Epoch(self)

    def __len__(self) -> int:
        """Steps in a full epoch."""
        _frameworks.accelerate_wrapper(self.world)
        return self._steps

    @property
    def samples(self) -> int:
        """Samples in an epoch, over all ranks."""
        return self._samples

    @property
    def subjects(self) -> list[str]:
        """The ids; a batch's `subject` indexes them."""
        return self._subjects

    @property
    def rank(self) -> int:
        return self._ranks.rank

    @property
    def world(self) -> int:
        return self._ranks.world

    @property
    def transport(self) -> str:
        """The one in use: "shm" or "grpc"."""
        return self._transport

    @property
    def epoch(self) -> int:
        """The running loop's epoch, or else the next loop's."""
        return int(self.state_dict()["epoch"])

    @property
    def sampler(self: AnyLoader) -> AnyLoader:
        """The loader itself, since DDP scripts and Lightning call `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """The next loop is this epoch from its start; but a restored epoch keeps its place."""
        self._place.set_epoch(whole_number("epoch", epoch), _frameworks.called_by_lightning())

    def seek(self, epoch: int, step: int) -> None:
        """The next loop starts at this step of this epoch."""
        self._place.seek(whole_number("epoch", epoch), whole_number("step", step))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch yielded, in JSON's types. It loads under any rank count and batch size."""
        return self._place.state()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next loop goes on from there. Raises StateError, naming what differs, for another stream's state."""
        try:
            text = json.dumps(state_dict, default=dict)
        except (TypeError, ValueError) as error:
            raise StateError(f"not a loader's state ({error}); pass what state_dict() returned") from None
        self._place.load_state(text)

    def daemon_memory(self) -> DaemonMemory:
        return DaemonMemory(*self._stream.daemon_memory())

    def close(self) -> None:
        """Ends the stream, and a private daemon. Batches stay valid, and state_dict() still answers."""
        self._stream.close()

    def __enter__(self: AnyLoader) -> AnyLoader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, index: object) -> NoReturn:
        _refuse_in_worker()
        raise UsageError(
            "a loader is a stream of batches and has no index; loop over it, or wrap a patchfeed.torch.Loader in "
            "DataLoader(loader, batch_size=None, num_workers=0)"
        )

    def __reduce__(self) -> NoReturn:
        raise UsageError(
            "a loader cannot be pickled or copied; save its state_dict(), open one in each process, and give a "
            "DataLoader around it num_workers=0"
        )

    def _device_name(self, device: object) -> str:
        return f"cuda:{device}" if isinstance(device, int) else text_of(device)

    def _cuda_stream(self) -> int:
        """The stream on which the batch about to be yielded will be used."""
        return 0

    def _tensor_of(self, buffer: _client.Buffer, copy: bool) -> T:
        raise NotImplementedError


class Loader(BaseLoader[Any]):
    """One rank's stream of batches, each a dict of NumPy arrays. Each loop over it is one epoch.

        with patchfeed.Loader("job.yaml", memory="256MiB") as loader:
            for batch in loader:
                train(batch["image"], batch["label"])

    What NumPy cannot hold, on a GPU or in bfloat16, comes as a `Tensor`. A batch that you hold never changes.
    """

    def _tensor_of(self, buffer: _client.Buffer, copy: bool) -> Any:
        return array_of(buffer, copy)


class _Epoch(Iterator[dict[str, T]]):
    """Not a generator, which an exception would end: after Ctrl-C or a fault, next() tries the same batch again."""

    def __init__(self, loader: BaseLoader[T]) -> None:
        self._loader = loader
        self._loop = _client.Loop()
        self._begun = False

    def __next__(self) -> dict[str, T]:
        loader = self._loader
        if not self._begun:
            loader._place.begin_loop(loader)
            self._begun = True
        loader._agreement.check()
        loader._place.before_batch()
        try:
            # Signal handlers run between the turns.
            while (buffers := loader._stream.step(self._loop, loader._cuda_stream())) is None:
                pass
        except StopIteration:
            loader._place.end_loop()
            raise
        small = _COPIED_SHARE * sum(buffer.bytes for buffer in buffers.values())
        return {name: loader._tensor_of(buffer, buffer.bytes < small) for name, buffer in buffers.items()}


def _refuse_in_worker() -> None:
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info() is not None:
        raise UsageError(
            "a loader cannot run in a DataLoader's workers, each of which would yield the same batches; set "
            "num_workers=0, since the daemon already works in parallel"
        )
