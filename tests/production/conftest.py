import subprocess

import pytest
from production.scans import Scans


@pytest.fixture
def scans(tmp_path):
    return Scans(tmp_path / "data").write()


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A folder with a CA, a daemon's and a client's certificates from it, a stranger's, and two tokens."""
    folder = tmp_path_factory.mktemp("keys")

    def make(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
        words = ["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN={name}", *options]
        subprocess.run(words, cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("ca")
    make("stranger")
    make("client", *signed)
    make("daemon", *signed, "-addext", "subjectAltName=DNS:pool.test,IP:127.0.0.1")
    (folder / "token").write_text("0123456789abcdef0123\n")
    (folder / "wrong").write_text("0123456789abcdef0124\n")
    return folder
