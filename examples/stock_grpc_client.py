"""Reads one epoch with nothing but grpcio and the .proto files, as docs/protocol.md describes.

    python -m grpc_tools.protoc -I proto --python_out=stubs --grpc_python_out=stubs proto/patchfeed/v1/*.proto
    PYTHONPATH=stubs python examples/stock_grpc_client.py ADDRESS SPEC.json OUT.npz

The spec's paths must be absolute. The generated package is named patchfeed too, so keep ours off the path.
"""

import importlib
import json
import queue
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf import json_format

feed = importlib.import_module("patchfeed.v1.feed_pb2")
feed_grpc = importlib.import_module("patchfeed.v1.feed_pb2_grpc")


def epoch(address: str, spec: dict[str, Any]) -> Iterator[dict[str, np.ndarray]]:
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    requests.put(json_format.ParseDict({"open": {"spec": spec}}, feed.StreamRequest()))
    with grpc.insecure_channel(address) as channel:
        responses = feed_grpc.FeedStub(channel).Stream(iter(requests.get, None))
        opened = next(response.opened for response in responses if response.HasField("opened"))
        fetched = 0
        for step in range(opened.steps):
            while fetched < min(opened.steps, step + opened.prefetch):
                requests.put(feed.StreamRequest(fetch=feed.Fetch(epoch=0, step=fetched)))
                fetched += 1
            answer = next(responses)
            if answer.HasField("failure"):
                raise RuntimeError(answer.failure.message)
            data = bytearray()
            while len(data) < answer.batch.bytes:
                data += next(responses).data
            yield {t.name: np.ndarray(t.shape, t.dtype, data, t.offset) for t in answer.batch.tensors}
        requests.put(None)


if __name__ == "__main__":
    batches = list(epoch(sys.argv[1], json.loads(Path(sys.argv[2]).read_text())))
    joined: dict[str, Any] = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    np.savez(sys.argv[3], **joined)
