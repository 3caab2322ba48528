import os

import pytest
from buckets import bucket, closed_port, keep_away_from_clouds, s3_server, web  # noqa: F401


@pytest.fixture(autouse=True, scope="session")
def own_environment(tmp_path_factory):
    """Keeps the tests away from the user's cache and daemon, and from every cloud."""
    with pytest.MonkeyPatch.context() as patch, closed_port() as closed:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in list(os.environ):
            if name.startswith("PATCHFEED_") and name != "PATCHFEED_BUILD":
                patch.delenv(name)
        keep_away_from_clouds(patch, closed)
        yield
