"""A stand-in for a container engine: namespaces, mounts, users and variables, but no cgroup and no seccomp."""

import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess

from deploy.support import DEPLOY, call
from programs import BUILD, wait_until

from deploy.debian import enter, shell


@dataclasses.dataclass
class Container:
    root: os.PathLike
    entrypoint: list = None
    probe: list = None
    user: str = "0:0"
    groups: list = ()
    environment: dict = dataclasses.field(default_factory=dict)
    mounts: list = ()
    is_read_only: bool = False
    network: str = None

    def changed(self, environment=None, mounts=(), **others):
        environment = self.environment | (environment or {})
        return dataclasses.replace(self, environment=environment, mounts=[*self.mounts, *mounts], **others)

    def command(self, *words):
        user, group = self.user.split(":")
        outer = ["ip", "netns", "exec", self.network, *enter(self.root, self.mounts, self.environment), "--as-pid-1"]
        outer += ["--remount-ro", "/"] if self.is_read_only else []
        outer += ["setpriv", "--reuid", user, "--regid", group, "--groups", ",".join(map(str, [group, *self.groups]))]
        return list(map(str, [*outer, "--bounding-set=-all", "--inh-caps=-all", *words]))

    def is_healthy(self):
        return subprocess.run(self.command(*self.probe), capture_output=True).returncode == 0

    @contextlib.contextmanager
    def started(self, *words):
        with subprocess.Popen(self.command(*words)) as process:
            try:
                yield process
            finally:
                while process.poll() is None:
                    signal_inside(process, signal.SIGKILL)

    @contextlib.contextmanager
    def running(self, ending=signal.SIGTERM):
        """From its first good probe until the signal."""
        assert not self.is_healthy()
        with self.started(*self.entrypoint) as process:
            wait_until(lambda: process.poll() is not None or self.is_healthy())
            assert process.poll() is None
            yield
            signal_inside(process, ending)
            assert process.wait(30) == (0 if ending == signal.SIGTERM else 128 + ending)


def signal_inside(bwrap, number):
    """bwrap passes no signal on, and a child under another user outlives it."""
    for child in subprocess.run(["pgrep", "--parent", str(bwrap.pid)], capture_output=True).stdout.split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(child), number)


def build_image(root):
    """Carries out the Dockerfile's last stage on root, with build/ in place of the first."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
    image = Container(root)
    for verb, rest in re.findall(r"^([A-Z]+) +(.*)", text.rpartition("\nFROM ")[2], re.MULTILINE):
        if verb == "RUN":
            mount = re.match(r"--mount=type=bind,from=build,source=/src/build,target=(\S+)", rest)
            shell(root, rest[mount.end() :] if mount else rest, [(BUILD, mount[1], True)] if mount else [])
        elif verb == "ENV":
            image.environment |= dict(pair.split("=", 1) for pair in rest.split())
        elif verb == "USER":
            image.user = rest
        elif verb == "HEALTHCHECK":
            image.probe = json.loads(rest.partition(" CMD ")[2])
        elif verb == "ENTRYPOINT":
            image.entrypoint = json.loads(rest)
        else:
            assert verb == "EXPOSE"
    return image


@contextlib.contextmanager
def networks(peers):
    """The names of a network namespace and of its peers, which it reaches at 192.0.2.1 and on. None has a way out."""
    names = [f"patchfeed-{os.getpid()}-{number}" for number in range(peers + 1)]
    with contextlib.ExitStack() as stack:
        for name in names:
            call("ip", "netns", "add", name)
            stack.callback(call, "ip", "netns", "delete", name)
            call("ip", "-n", name, "link", "set", "lo", "up")
        for number, peer in enumerate(names[1:], start=1):
            link, near, far = f"eth{number}", "192.0.2.100", f"192.0.2.{number}"
            call("ip", "-n", names[0], "link", "add", link, "type", "veth", "peer", "name", link, "netns", peer)
            for name, own, other in [(names[0], near, far), (peer, far, near)]:
                call("ip", "-n", name, "address", "add", own, "peer", other, "dev", link)
                call("ip", "-n", name, "link", "set", link, "up")
        yield names
