import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def own_environment(tmp_path_factory):
    """Keeps the tests away from the user's cache and daemon."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in list(os.environ):
            if name.startswith("PATCHFEED_") and name != "PATCHFEED_BUILD":
                patch.delenv(name)
        yield
