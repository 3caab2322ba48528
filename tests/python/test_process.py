"""Signals, threads, forks, imports, exit and memory: each in an interpreter of its own."""

import contextlib
import json
import os
import signal
import sys
import textwrap

import pytest
from mri import needs_mri
from programs import MIB, REPO, Daemon, run, wait_until
from python.jobs import SAMPLES, daemons_of, has_ended, run_python, start_python


@contextlib.contextmanager
def ending(process):
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


@contextlib.contextmanager
def stopped(daemon):
    """While it lasts, a client can only wait."""
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def proceed(process):
    print(file=process.stdin, flush=True)


# The thread prints only if the wait lets go of the GIL, and the alarm ends a script that hangs.
WAITING = """
    import signal, sys, threading, time
    import patchfeed

    signal.alarm(60)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def say_when_waiting(function):
        def watch():
            seen = 0
            while seen < 5:
                time.sleep(0.01)
                frame = sys._current_frames()[threading.main_thread().ident]
                seen = seen + 1 if frame.f_code.co_name == function else 0
            print("waiting")
        threading.Thread(target=watch).start()
"""


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_ctrl_c_ends_a_wait_and_no_batch_is_lost(job, transport):
    script = f"""{WAITING}
    loader = patchfeed.Loader(sys.argv[1], address=sys.argv[2], transport="{transport}")
    signal.signal(signal.SIGUSR1, lambda *_: print(loader.state_dict()["consumed"]))
    print("open")
    input()
    loop = iter(loader)
    say_when_waiting("__next__")
    try:
        next(loop)
    except KeyboardInterrupt:
        print("interrupted")
    print([int(index) for batch in loop for index in batch["index"]] == list(range({SAMPLES})))
    """
    with Daemon(job.folder) as daemon, ending(start_python(script, job.path, daemon.address)) as trainer:
        assert trainer.stdout.readline() == "open\n"
        with stopped(daemon):
            proceed(trainer)
            assert trainer.stdout.readline() == "waiting\n"
            trainer.send_signal(signal.SIGUSR1)
            assert trainer.stdout.readline() == "0\n"
            trainer.send_signal(signal.SIGINT)
            assert trainer.stdout.readline() == "interrupted\n"
        assert trainer.stdout.readline() == "True\n"


def test_ctrl_c_ends_opening(job):
    script = f"""{WAITING}
    say_when_waiting("__init__")
    patchfeed.Loader(sys.argv[1], address=sys.argv[2])
    """
    with (
        Daemon(job.folder) as daemon,
        stopped(daemon),
        ending(start_python(script, job.path, daemon.address)) as trainer,
    ):
        assert trainer.stdout.readline() == "waiting\n"
        trainer.send_signal(signal.SIGINT)
        assert trainer.wait(60) == -signal.SIGINT
        assert trainer.stderr.read().endswith("KeyboardInterrupt\n")


def test_another_thread_may_close_the_loader(job):
    script = """
        import sys, threading
        import patchfeed

        loader = patchfeed.Loader(sys.argv[1])
        running = threading.Event()
        threading.Thread(target=lambda: running.wait() and loader.close()).start()
        try:
            while True:
                for batch in loader:
                    running.set()
        except patchfeed.UsageError as error:
            print(error)
    """
    assert "closed" in run_python(script, job.path).stdout


def test_exit_is_clean_with_batches_held_and_a_thread_still_looping(job):
    script = """
        import sys, threading
        import patchfeed

        loader = patchfeed.Loader(sys.argv[1])
        held = [next(iter(loader))]
        running = threading.Event()

        def loop():
            while True:
                try:
                    for batch in loader:
                        running.set()
                except patchfeed.UsageError:
                    pass

        threading.Thread(target=loop, daemon=True).start()
        running.wait()
    """
    for _ in range(3):
        assert run_python(script, job.path).stderr == ""


def test_a_killed_trainer_leaves_no_daemon(job):
    script = "import sys, patchfeed; loader = patchfeed.Loader(sys.argv[1]); print(); input()"
    with ending(start_python(script, job.path)) as trainer:
        trainer.stdout.readline()
        (daemon,) = daemons_of(trainer.pid)
    assert wait_until(lambda: has_ended(daemon))


def test_a_forked_child_is_refused_and_its_exit_leaves_the_stream_alone(job):
    script = """
        import os, sys
        import patchfeed

        with patchfeed.Loader(sys.argv[1]) as loader:
            loop = iter(loader)
            rows = len(next(loop)["index"])
            if os.fork() == 0:
                try:
                    next(loop)
                except patchfeed.UsageError as error:
                    print(error)
                sys.exit(0)
            print(os.wait()[1], rows + sum(len(batch["index"]) for batch in loop))
    """
    refusal, outcome = run_python(script, job.path).stdout.splitlines()
    assert "forked child" in refusal
    assert outcome == f"0 {SAMPLES}"


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_a_batch_that_a_forked_child_holds_is_its_own(job, transport):
    script = """
        import os, sys
        import patchfeed

        with patchfeed.Loader(sys.argv[1], transport=sys.argv[2]) as loader:
            loop = iter(loader)
            held, scribbled = next(loop)["image"], next(loop)["image"]
            expected = held.copy(), scribbled.copy()
            epoch_is_over, say_so = os.pipe()
            if os.fork() == 0:
                scribbled[...] = 0
                os.read(epoch_is_over, 1)
                os._exit(int((held != expected[0]).any()))
            del held
            for batch in loop:
                pass
            os.write(say_so, b".")
            print(os.wait()[1], (scribbled == expected[1]).all())
    """
    assert run_python(script, job.path, transport).stdout == "0 True\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("way", ["directly", "under a launcher", "under taskset"])
def test_the_private_daemon_is_not_bound_by_openmp_but_is_by_taskset(job, monkeypatch, way):
    # Loading GCC's OpenMP binds the thread, as importing torch does.
    script = """
        import ctypes, os, subprocess, sys
        ctypes.CDLL("libgomp.so.1")
        if sys.argv[2] == "under a launcher":
            sys.exit(subprocess.run([*sys.orig_argv[:-1], "directly"]).returncode)
        import patchfeed
        from python.jobs import daemons_of

        with patchfeed.Loader(sys.argv[1]):
            print(len(os.sched_getaffinity(0)), len(os.sched_getaffinity(daemons_of().pop())))
    """
    cpus = os.sched_getaffinity(0)
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    launcher = ["taskset", "-c", min(cpus)] if way == "under taskset" else ["env"]
    words = [*launcher[1:], sys.executable, "-c", textwrap.dedent(script), job.path, way]
    printed = run(*words, program=launcher[0], cwd=REPO / "tests").stdout
    assert printed == f"1 {1 if way == 'under taskset' else len(cpus)}\n"


@pytest.mark.parametrize("ours_first", [True, False])
def test_beside_torch_h5py_and_grpcio_in_either_order(job, ours_first):
    script = f"""
        import concurrent.futures, os, sys
        import numpy

        def use_ours(name):
            import patchfeed
            with patchfeed.Loader("job.json") as loader:
                assert sum(len(batch["image"]) for batch in loader) == {SAMPLES}
            assert (patchfeed.open(name)[...] == numpy.load("a.npy")).all()

        def use_theirs():
            import grpc, h5py, torch
            from google.protobuf import wrappers_pb2
            with h5py.File("a.h5", "w") as file:
                file.create_dataset("a", data=torch.from_numpy(numpy.load("a.npy")).numpy(), compression="gzip")
            server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
            echo = grpc.unary_unary_rpc_method_handler(lambda request, context: request)
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", dict(echo=echo))])
            server.add_insecure_port("unix:echo.sock")
            server.start()
            message = wrappers_pb2.StringValue(value="hello").SerializeToString()
            with grpc.insecure_channel("unix:echo.sock") as channel:
                assert channel.unary_unary("/test/echo")(message, timeout=60) == message
            server.stop(None).wait()

        if {ours_first}:
            use_ours("a.npy")
        use_theirs()
        use_ours("a.h5")
        use_theirs()
        print("done")
    """
    assert run_python(script, cwd=job.folder).stdout == "done\n"


def test_streaming_needs_neither_torch_nor_a_format_library(job):
    script = """
        import sys
        sys.modules["torch"] = None
        import patchfeed

        print(len(list(patchfeed.Loader(sys.argv[1]))), "hdf5" in open("/proc/self/maps").read())
        import patchfeed.torch
    """
    result = run_python(script, job.path, status=1)
    assert result.stdout == "126 False\n"
    assert "pip install torch" in result.stderr


@pytest.mark.parametrize("transport", ["shm", "grpc"])
@needs_mri
def test_trainer_plus_daemon_memory_is_flat_over_an_epoch(tmp_path, transport):
    spec = tmp_path / "job.yaml"
    spec.write_text((REPO / "examples/reference.yaml").read_text().replace("mask: seg", "mask: seg, stride: 3"))
    script = """
        import json, resource, sys
        import patchfeed

        tenths, indices = [], []
        with patchfeed.Loader(sys.argv[1], transport=sys.argv[2], memory="256MiB") as loader:
            for step, batch in enumerate(loader, start=1):
                indices.append(batch["index"])
                if step % (len(loader) // 10) == 0:
                    trainer = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
                    tenths.append(trainer + loader.daemon_memory().rss)
        print(json.dumps(tenths))
    """
    tenths = json.loads(run_python(script, spec, transport).stdout)
    # The epoch moves 1.8 GiB. Over gRPC, up to two windows of 8 MiB may be in either process at any moment.
    assert len(tenths) == 10
    assert max(tenths) - tenths[0] < (8 if transport == "shm" else 40) * MIB, tenths


def test_one_loader_after_another_receives_on_the_same_threads(job):
    """glibc would deal new threads other heaps, and each heap would keep the pages of gRPC's receive buffers."""
    script = """
    import json, os, sys
    import patchfeed

    others = set(os.listdir("/proc/self/task"))
    threads = []
    for _ in range(3):
        with patchfeed.Loader(sys.argv[1], address=sys.argv[2], transport="grpc") as loader:
            next(iter(loader))
            threads.append(set(os.listdir("/proc/self/task")) - others)
    print(json.dumps([len(threads[0]), len(threads[0] & threads[-1])]))
    """
    with Daemon(job.folder) as daemon:
        first, lasting = json.loads(run_python(script, job.path, daemon.address).stdout)
    # Each loader has a thread of its own, and gRPC ends a spare one now and then.
    assert lasting > first / 2
