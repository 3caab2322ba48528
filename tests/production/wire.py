"""A client and a stand-in daemon made from the protos alone, to say what our own programs never would."""

import contextlib
import functools
import queue
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from programs import REPO, run


@functools.cache
def _pool():
    pool = descriptor_pool.DescriptorPool()
    with tempfile.NamedTemporaryFile() as out:
        # In a process of its own: its Protobuf would share static members with a conda environment's, and hang.
        words = [f"-I{REPO / 'proto'}", "--include_imports", f"-o{out.name}", "patchfeed/v1/feed.proto"]
        run("-m", "grpc_tools.protoc", *words, program=sys.executable)
        for file in descriptor_pb2.FileDescriptorSet.FromString(out.read()).file:
            pool.Add(file)
    return pool


def message(name, **fields):
    kind = message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"patchfeed.v1.{name}"))
    return json_format.ParseDict(fields, kind())


def status(address):
    with grpc.insecure_channel(address) as channel:
        request = message("StatusRequest", details=True).SerializeToString()
        return message("Status").FromString(channel.unary_unary("/patchfeed.v1.Feed/GetStatus")(request, timeout=60))


class RawStream(contextlib.AbstractContextManager):
    def __init__(self, address, spec, **options):
        self.address = address
        self._channel = grpc.insecure_channel(address)
        self._requests = queue.Queue()
        self._responses = self._channel.stream_stream("/patchfeed.v1.Feed/Stream")(
            iter(self._requests.get, None), timeout=120
        )
        sources = {name: {**source, "path": [source["path"]]} for name, source in spec["sources"].items()}
        self.send(open={"spec": {**spec, "sources": sources}, **options})

    def send(self, **request):
        self._requests.put(message("StreamRequest", **request).SerializeToString())

    def receive(self, kind):
        """The next response of that kind."""
        while not (response := message("StreamResponse").FromString(next(self._responses))).HasField(kind):
            pass
        return getattr(response, kind)

    def ask_for_ring(self, token):
        """The descriptors that the token gets."""
        with socket.socket(socket.AF_UNIX) as ring:
            ring.settimeout(60)
            ring.connect(self.address.removeprefix("unix:") + ".ring")
            ring.sendall(token)
            return socket.recv_fds(ring, 1, 1)[1]

    def __exit__(self, *exception):
        self._requests.put(None)
        self._channel.close()


@contextlib.contextmanager
def as_release(release, daemon_address, listen):
    """Passes calls on to a daemon, and its answers back as if they came from another release."""

    def stream(requests, _context):
        with contextlib.suppress(grpc.RpcError):
            for raw in channel.stream_stream("/patchfeed.v1.Feed/Stream")(requests):
                response = message("StreamResponse").FromString(raw)
                if response.HasField("opened"):
                    response.opened.release = release
                yield response.SerializeToString()

    handlers = {
        "Stream": grpc.stream_stream_rpc_method_handler(stream),
        "GetStatus": grpc.unary_unary_rpc_method_handler(lambda *_: message("Status").SerializeToString()),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("patchfeed.v1.Feed", handlers)])
    server.add_insecure_port(listen)
    with grpc.insecure_channel(daemon_address) as channel:
        server.start()
        try:
            yield listen
        finally:
            server.stop(0).wait()
