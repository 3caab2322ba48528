"""Several hosts on one machine: network namespaces on a bridge, with no way out. It needs root."""

import contextlib
import subprocess

from deploy.support import call

# The first process of the new namespaces. It reaps orphans until its input closes; then the kernel ends every process
# inside, and with them go the mounts, the links and the hosts. So nothing is left even if the tests are killed.
KEEPER = """
mount -t tmpfs tmpfs /run
mount --bind "$1" /etc/hosts
mount --bind "$2" /etc/host.conf
ip link add switch type bridge
ip link set switch up
echo ready
cat
"""


class Hosts(contextlib.ExitStack):
    def __init__(self, folder, names, aliases=None):
        """`aliases` gives hosts a second name, which several may share."""
        super().__init__()
        self.folder = folder
        self.addresses = {name: f"192.0.2.{number}" for number, name in enumerate(names, start=1)}
        lines = [f"{address} {name} {(aliases or {}).get(name, '')}\n" for name, address in self.addresses.items()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        (folder / "host.conf").write_text("multi on\n")
        self.processes = []

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.callback(lambda: [process.wait(60) for process in self.processes])
            words = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
            words += ["bash", "-ec", KEEPER, "keeper", self.folder / "hosts", self.folder / "host.conf"]
            self.keeper = self.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert self.keeper.stdout.readline() == b"ready\n", "cannot make namespaces; run this as root"
            for name in self.addresses:
                self.boot(name)
            on_failure.pop_all()
        return self

    def _inside(self, *words):
        spaces = {"mount": "mnt", "net": "net", "pid": "pid_for_children"}
        entering = [f"--{flag}=/proc/{self.keeper.pid}/ns/{name}" for flag, name in spaces.items()]
        return list(map(str, ["nsenter", *entering, "env", f"--chdir={self.folder}", *words]))

    def _ip(self, line):
        return call(*self._inside("ip", *line.split()))

    def boot(self, name):
        # A host that comes back has the same network card, so that its neighbours' ARP caches stay true.
        card = f"02:00:00:00:00:{list(self.addresses).index(name):02x}"
        self._ip(f"netns add {name}")
        self._ip(f"link add {name} type veth peer name eth0 address {card} netns {name}")
        self._ip(f"-n {name} address add {self.addresses[name]}/24 dev eth0")
        self._ip(f"-n {name} link set eth0 up")
        self._ip(f"-n {name} link set lo up")
        self._ip(f"link set {name} master switch up")

    def cut_off(self, name):
        """Its packets vanish both ways, and it goes on running."""
        self._ip(f"link set {name} nomaster")

    def reconnect(self, name):
        self._ip(f"link set {name} master switch")

    def lose(self, name):
        """As when its power fails: no peer is told, and it forgets its connections."""
        self._ip(f"link delete {name}")
        # These numbers count within the hosts' own PID namespace, where kill runs too.
        call(*self._inside("kill", "-KILL", *self._ip(f"netns pids {name}").split()))
        self._ip(f"netns delete {name}")

    def command(self, name, *words):
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', name]
        return self._inside("ip", "netns", "exec", name, *named, *words)

    def start(self, name, *words, log, env=None):
        """It runs until it ends, or the hosts do. Its output goes to the file `log` in the folder."""
        with open(self.folder / log, "a") as out:
            self.processes.append(subprocess.Popen(self.command(name, *words), stdout=out, stderr=out, env=env))
        return self.processes[-1]
