"""What the checks share: credentials, and the reference job with its oracle."""

import json
import secrets
import socket
import subprocess
from pathlib import Path

import nibabel
import numpy as np
from programs import REPO

DEPLOY = REPO / "deploy"
REFERENCE_JOB = REPO / "examples/reference.yaml"
TEMPLATES = Path("/usr/share/mricron/templates")
POOL_NAME = "feed-patchfeed.training.svc"


def call(*words, status=0, **options):
    """Its stdout, or its stderr if it was to fail."""
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=1200, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stderr if status else result.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def make_credentials(folder):
    """ca.crt, a token, and tls.crt and tls.key, which serve as both a server's and a client's."""
    new = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-days", "2"]
    call(*new, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.crt", cwd=folder)
    names = f"subjectAltName=DNS:{POOL_NAME},DNS:localhost,IP:127.0.0.1"
    leaf = ["-subj", "/CN=leaf", "-addext", names, "-addext", "basicConstraints=CA:FALSE"]
    call(*new, *leaf, "-CA", "ca.crt", "-CAkey", "ca.key", "-keyout", "tls.key", "-out", "tls.crt", cwd=folder)
    (folder / "token").write_text(secrets.token_hex(32))
    # As Kubernetes mounts a Secret.
    folder.chmod(0o755)
    for path in folder.iterdir():
        path.chmod(0o644)
    return folder


def write_rooted_job(path):
    """The reference job, for a daemon that has its files in the root named data."""
    path.write_text(REFERENCE_JOB.read_text().replace(str(TEMPLATES), "root://data"))
    path.chmod(0o644)
    return path


def assert_reference_dump(folder, batches):
    scan, atlas = (np.asarray(nibabel.load(TEMPLATES / name).dataobj).T for name in ["ch2.nii.gz", "aal.nii.gz"])
    scan = np.pad(scan, [(0, 0), (37, 37), (37, 37)]).astype(np.float32)
    dumped = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    np.testing.assert_array_equal(dumped["index"], np.arange(128 * batches))
    for (z, y, x), patch, target in zip(dumped["center"], dumped["patch75"], dumped["target"], strict=True):
        np.testing.assert_array_equal(patch[0, 0], scan[z, y : y + 75, x : x + 75], strict=True)
        assert target.item() == atlas[z, y, x] != 0


def compose_services(spec):
    """The Compose file's services, as Compose understands them."""
    words = ["env", f"DATA={TEMPLATES}", f"SPEC={spec}", "docker-compose", "--file", DEPLOY / "compose.yaml"]
    return json.loads(call(*words, "config", "--format", "json"))["services"]
