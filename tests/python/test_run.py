"""patchfeed run."""

import contextlib
import json
import os
import pty
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from programs import MIB, PATCHFEED, PATCHFEEDD, run, wait_until
from python.jobs import daemons_of, has_ended

REPORT_SIGNALS = """
import os, signal
watched = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
signal.alarm(60)
print(os.getpid(), flush=True)
while True:
    received = signal.sigwaitinfo(watched)
    print(received.si_signo, received.si_pid, flush=True)
    if received.si_signo == signal.SIGTERM:
        raise SystemExit(5)
"""


@pytest.fixture(autouse=True)
def sockets(monkeypatch):
    """The socket's folder, which every test must leave empty. Not tmp_path, which may be too long."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        yield Path(folder)
        assert os.listdir(folder) == []


@contextlib.contextmanager
def running(launcher=(), **options):
    """patchfeed run, and its command's and its daemon's process ids."""
    command = [*launcher, PATCHFEED, "run", "--", sys.executable, "-c", REPORT_SIGNALS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, int(process.stdout.readline()), daemons_of(process.pid).pop()
        finally:
            process.terminate()


def test_all_processes_share_one_daemon_and_its_budget(job):
    script = """
import json, subprocess, sys, patchfeed
with patchfeed.Loader(sys.argv[1]) as loader:
    next(iter(loader))
    if len(sys.argv) > 2:
        subprocess.run([sys.executable, "-c", sys.argv[2], sys.argv[1]], check=True)
    print(json.dumps([loader.transport, loader.daemon_memory().budget]))
"""
    result = run("run", "--memory", "123MiB", "--", sys.executable, "-c", script, job.path, script)
    assert [json.loads(line) for line in result.stdout.splitlines()] == [["shm", 123 * MIB]] * 2
    assert result.stderr == ""


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 37", 37), ("kill -KILL $$", 137)])
def test_the_exit_status_is_the_commands(script, status):
    assert run("run", "--", "sh", "-c", script, status=status).stderr == ""


def test_words_and_input_pass_unchanged():
    words = ["[1,2]", "", "--", "--memory", "--help", "a b", "dump"]
    result = run("run", "--", "sh", "-c", 'cat; printf "%s\n" "$@"', "sh", *words, input="typed\n")
    assert result.stdout.splitlines() == ["typed", *words]


def test_signals_are_passed_on_and_nothing_is_left(sockets):
    with running() as (process, command, daemon):
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in sockets.iterdir()} == {0}
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number:d} {process.pid}\n"
        assert process.wait(60) == 5
    assert has_ended(command) and has_ended(daemon)


def test_ctrl_c_at_a_terminal_reaches_the_command_once_and_not_the_daemon():
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", 0) as keys, running(["setsid", "--ctty"], stdin=terminal) as (process, _, daemon):
        os.close(terminal)
        keys.write(b"\x03")
        assert process.stdout.readline() == f"{signal.SIGINT:d} 0\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == f"{signal.SIGUSR1:d} {process.pid}\n"
        assert not has_ended(daemon)


def test_killed_outright_it_leaves_nothing():
    with running() as (process, command, daemon):
        process.kill()
        assert wait_until(lambda: has_ended(command) and has_ended(daemon))


def is_serving(socket):
    return subprocess.run([PATCHFEEDD, "--probe", "--listen", f"unix:{socket}"], capture_output=True).returncode == 0


def test_a_killed_daemon_is_started_again_and_its_sockets_are_removed(sockets):
    with running() as (process, _, daemon):
        os.kill(daemon, signal.SIGKILL)
        wait_until(lambda: has_ended(daemon))
        wait_until(lambda: any(is_serving(path) for path in sockets.glob("*.sock")))
        process.terminate()
        assert process.wait(60) == 5


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "put it after --"),
        (["echo", "ran"], 2, "put it after --"),
        (["--memroy", "1GiB", "--", "echo", "ran"], 2, "--memroy"),
        (["--memory", "lots", "--", "echo", "ran"], 2, "lots"),
        (["--memory", "1MiB", "--", "echo", "ran"], 1, "raise --memory"),
        (["--", "no-such-program"], 127, "no-such-program: cannot run it"),
        (["--", "/"], 126, "cannot run it"),
    ],
)
def test_faults(words, status, message):
    result = run("run", *words, status=status)
    assert message in result.stderr
    assert result.stdout == ""
