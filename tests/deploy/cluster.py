"""A kube-apiserver and its etcd on loopback. There is no node, so nothing is scheduled."""

import contextlib
import json
import os
import subprocess

from deploy.support import DEPLOY, call, free_port
from programs import wait_until

CHART = DEPLOY / "helm/patchfeed"
NAMESPACE = "training"

COMMON = {
    "image": {"repository": "registry.example/patchfeed"},
    "roots": {"data": {"persistentVolumeClaim": {"claimName": "scans", "readOnly": True}}},
}
SHAPES = {
    "sidecar": {**COMMON, "trainer": {"image": "registry.example/trainer:1"}},
    "pool-token": {**COMMON, "shape": "pool", "pool": {"tlsSecret": "feed-tls", "tokenSecret": "feed-token"}},
    "pool-client-ca": {**COMMON, "shape": "pool", "pool": {"tlsSecret": "feed-tls", "clientCaSecret": "feed-ca"}},
    "pool-insecure": {**COMMON, "shape": "pool", "pool": {"insecure": True, "autoscaling": {"enabled": False}}},
}


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, credentials):
        super().__init__()
        self.folder = folder
        self.credentials = credentials
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "config")}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _serve(self, program, flags):
        words = [program, *(f"--{name}={value}" for name, value in flags.items())]
        with open(self.folder / f"{program}.log", "w") as log:
            process = self.enter_context(subprocess.Popen(words, stdout=log, stderr=log, env=self.environment))
        self.callback(process.kill)
        return process

    def _start(self):
        store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        self._serve(
            "etcd",
            {
                "data-dir": self.folder / "etcd",
                "listen-client-urls": store,
                "advertise-client-urls": store,
                "listen-peer-urls": peers,
                "initial-advertise-peer-urls": peers,
                "initial-cluster": f"default={peers}",
            },
        )
        token = (self.credentials / "token").read_text()
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = self._serve(
            "kube-apiserver",
            {
                "etcd-servers": store,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "secure-port": port,
                "endpoint-reconciler-type": "none",
                "tls-cert-file": self.credentials / "tls.crt",
                "tls-private-key-file": self.credentials / "tls.key",
                "token-auth-file": self.folder / "tokens",
                "authorization-mode": "RBAC",
                "service-account-issuer": "patchfeed-test",
                "service-account-key-file": self.credentials / "tls.key",
                "service-account-signing-key-file": self.credentials / "tls.key",
                "service-cluster-ip-range": "192.0.2.0/24",
            },
        )
        address = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(self.credentials / "ca.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": address}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}],
            "current-context": "test",
        }
        (self.folder / "config").write_text(json.dumps(config))

        def is_ready():
            assert server.poll() is None, (self.folder / "kube-apiserver.log").read_text()
            words = ["kubectl", "get", "--raw=/readyz"]
            return subprocess.run(words, capture_output=True, env=self.environment).returncode == 0

        wait_until(is_ready, 180)
        self.kubectl("create", "namespace", NAMESPACE)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ["enforce", "warn"]]
        self.kubectl("label", "namespace", NAMESPACE, *levels)
        self.kubectl("create", "serviceaccount", "default")

    def kubectl(self, *words, **options):
        return call("kubectl", "--warnings-as-errors", *words, env=self.environment, **options)

    def helm(self, *words, values, **options):
        return call("helm", *words, "--values=-", input=json.dumps(values), env=self.environment, **options)

    def submit(self, manifest, **options):
        """The objects as the server would store them, or its refusal."""
        words = ["create", "--dry-run=server", "--validate=strict", "--output=json", "--filename=-"]
        return self.kubectl(*words, input=manifest, **options)

    @contextlib.contextmanager
    def release(self, values):
        """Installs the chart, and gives Helm's notes and the stored objects by kind."""
        notes = self.helm("install", "feed", CHART, values=values)
        try:
            kinds = "jobs,deployments,services,horizontalpodautoscalers,poddisruptionbudgets"
            yield notes, {item["kind"]: item for item in json.loads(self.kubectl("get", kinds, "-ojson"))["items"]}
        finally:
            call("helm", "uninstall", "feed", env=self.environment)


def pod_of(objects):
    template = (objects.get("Job") or objects["Deployment"])["spec"]["template"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "feed"}, "spec": template["spec"]}
