"""Makes a run in a new process, with the caches and the server that its workload calls for."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path

import volumes
from measure import Result, measure
from workloads import OURS, PEERS, WORKLOADS, Request

# Importing torch takes longer than a run, so each run is forked from a process that has done that and nothing else.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch"])
# In seconds, beyond ten times a run's own.
PATIENCE = 180


class Failure(Exception):
    pass


def warm(requests: list[Request]) -> None:
    """Puts what those loaders read into the page cache."""
    patterns = set(WORKLOADS[requests[0].workload].files)
    patterns |= {PEERS[request.loader].files for request in requests if request.loader != OURS}
    for pattern in filter(None, patterns):
        volumes.warm(requests[0].folder, pattern)


@contextlib.contextmanager
def served(request: Request) -> Iterator[Request]:
    if not WORKLOADS[request.workload].remote:
        yield request
        return
    with tempfile.TemporaryDirectory() as root:
        Path(root, "bucket").symlink_to(request.folder)
        words = [str(request.tools / "delayed_server"), root, str(request.delay_ms)]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout
            yield request._replace(url=f"http://127.0.0.1:{int(server.stdout.readline())}/bucket")


def report(request: Request, log: str, results: Connection) -> None:
    """Runs in the new process, which leads a group so that its workers can be ended with it."""
    os.setsid()
    multiprocessing.set_start_method("fork", force=True)
    with open(log, "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    results.send(measure(request))


def run_apart(request: Request) -> Result:
    receiver, sender = FORKS.Pipe(duplex=False)
    with tempfile.NamedTemporaryFile() as log, receiver, sender:
        child = FORKS.Process(target=report, args=(request, log.name, sender))
        child.start()
        assert child.pid
        try:
            wait([receiver, child.sentinel], PATIENCE + 10 * request.seconds * WORKLOADS[request.workload].stretch)
            if not receiver.poll():
                cause = "\nIt took too long." if child.is_alive() else ""
                raise Failure(Path(log.name).read_text(errors="replace")[-4000:] + cause)
            result: Result = receiver.recv()
            return result
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.join()


def run(request: Request) -> Result:
    workload = WORKLOADS[request.workload]
    if workload.cold:
        for pattern in workload.files:
            volumes.evict(request.folder, pattern)
    if workload.fresh and request.loader == OURS:
        # Earlier runs' caches stay for now. On a virtual machine, memory that was just freed is several times as
        # quick to fill as any other, and a user's first epoch has none.
        request = request._replace(cache_part=str(request.seed))
    with served(request) as request:
        return run_apart(request)
