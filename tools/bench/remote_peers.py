"""The peers that read from a server. None has credentials, so none looks for a cloud's metadata service."""

import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

from peers import Arrays, Patches, cache_share, data_loader, tensorstore_batches
from volumes import CHUNK, CHUNKED_SUBJECTS
from workloads import CUBE, Request, Workload

# It holds a layer of the chunks under a patch. Less takes more round trips, and more saves no CPU time. s3fs's default
# of 50 MiB would copy these small files whole into each worker.
S3FS_READ_AHEAD = 2**21


def tensorstore(workload: Workload, request: Request) -> Iterator[object]:
    chunks_a_batch = workload.batch * math.prod(1 + side / chunk for side, chunk in zip(CUBE, CHUNK, strict=True))
    # Twice as many chunks are wanted as may be in flight, so that decoding never leaves the link idle.
    ahead = math.ceil(2 * request.setting / chunks_a_batch)
    resources = {"http_request_concurrency": {"limit": request.setting}}
    return tensorstore_batches(workload, request.seed, request.url, ahead, resources)


def h5py_over_s3fs(workload: Workload, request: Request) -> Iterable[object]:
    import h5py
    import s3fs

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    endpoint, _, bucket = request.url.rpartition("/")

    def open_subject(number: int) -> Arrays:
        files = s3fs.S3FileSystem(anon=True, endpoint_url=endpoint, client_kwargs={"region_name": "us-east-1"})

        # A file for each dataset, so that neither loses its read-ahead to the other.
        def dataset(name: str) -> Any:
            file = files.open(f"{bucket}/{number:02}.h5", block_size=S3FS_READ_AHEAD, cache_type="readahead")
            return h5py.File(file, rdcc_nbytes=cache_share(request, 2 * CHUNKED_SUBJECTS))[name]

        return {name: dataset(name) for name in workload.paths}

    return data_loader(Patches(workload, request.seed, CHUNKED_SUBJECTS, open_subject), workload, request)


def rasterio(workload: Workload, request: Request) -> Iterable[object]:
    """With GDAL's usual settings for such files: no listing, and a window's tiles fetched at once."""
    from rasterio import open as open_raster

    os.environ.update(
        GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR",
        GDAL_HTTP_MULTIRANGE="YES",
        GDAL_HTTP_MERGE_CONSECUTIVE_RANGES="YES",
        GDAL_CACHEMAX=str(cache_share(request)),
    )

    class Band:
        def __init__(self, number: int) -> None:
            self.file = open_raster(f"/vsicurl/{request.url}/{workload.paths['image'].format(id=f'{number:02}')}")

        def __getitem__(self, box: tuple[slice, ...]) -> Any:
            return self.file.read(1, window=tuple((side.start, side.stop) for side in box))

    patches = Patches(workload, request.seed, CHUNKED_SUBJECTS, lambda number: {"image": Band(number)})
    return data_loader(patches, workload, request)
