"""An array as a stream serves it, which differs from its stored values where some are missing."""

import patchfeed


def streamed(array, size, source=None, **field):
    """The first window, with its channels first. `source` and `field` are further keys of the spec."""
    spec = {
        "sources": {"a": {"path": str(array), **(source or {})}},
        "sampler": {"kind": "grid"},
        "fields": {"a": {"source": "a", "size": list(size), **field}},
    }
    with patchfeed.Loader(spec, memory="256MiB") as loader:
        return next(iter(loader))["a"][0].copy()
