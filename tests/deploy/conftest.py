"""The check_ files here are run by tests/deploy/run, which installs their tools."""

import shutil

import pytest
from deploy.cluster import Cluster
from deploy.support import make_credentials

from deploy.debian import new_root


@pytest.fixture(scope="session")
def credentials(tmp_path_factory):
    return make_credentials(tmp_path_factory.mktemp("credentials"))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, credentials):
    with Cluster(tmp_path_factory.mktemp("cluster"), credentials) as started:
        yield started


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A minimal Debian of the host's release."""
    folder = tmp_path_factory.mktemp("debian")
    yield new_root(folder / "root")
    shutil.rmtree(folder)
