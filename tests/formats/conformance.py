"""The one check that every format passes: random boxes equal what the reference library holds."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock
from urllib.parse import quote

import numpy as np
from buckets import Bucket, Server, folder_on_the_web, shared_s3_server
from programs import BUILD, run

READ_BOXES = BUILD / "tests" / "read_boxes"
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
DTYPES = ["?", *INTEGERS, "f2", "f4", "f8"]
PUBLISHED = set()


def sample(shape=(13, 37, 29), dtype="i2", seed=0):
    """Values that use every byte of the dtype, in runs so that compressors find something to do."""
    random = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    count = int(np.prod(shape))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = random.integers(limits.min, limits.max, count, dtype.newbyteorder("="), endpoint=True)
    else:
        values = random.random(count) < 0.5 if dtype.kind == "b" else random.normal(0, 100, count)
    return np.repeat(values, 3)[:count].astype(dtype).reshape(shape)


def random_boxes(shape, count=12, seed=0):
    """The whole array, then `count` parts of it."""
    random = np.random.default_rng(seed)
    boxes = [tuple(slice(0, n) for n in shape)]
    for _ in range(count):
        starts = [int(random.integers(n)) for n in shape]
        boxes.append(tuple(slice(s, int(random.integers(s, n)) + 1) for s, n in zip(starts, shape, strict=True)))
    return boxes


def read_boxes(
    arrays, boxes, *, store="local", root="/", memory="256MiB", cache="/dev/null", cache_size="0", **run_options
):
    """`boxes` are pairs of an array's number and slices."""
    lines = [[number, *(s.start for s in box), *(s.stop - s.start for s in box)] for number, box in boxes]
    text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    command = [READ_BOXES, store, root, memory, cache, cache_size, *arrays]
    return subprocess.run(command, input=text.encode(), capture_output=True, timeout=300, check=False, **run_options)


def assert_reads(array, expected, boxes=None, **options):
    boxes = boxes or random_boxes(expected.shape)
    result = read_boxes([array], [(0, box) for box in boxes], **options)
    assert result.returncode == 0, result.stderr.decode()
    native = expected.dtype.newbyteorder("=")
    wanted = np.concatenate([np.asarray(expected[box], native).ravel() for box in boxes])
    np.testing.assert_array_equal(np.frombuffer(result.stdout, native), wanted)


def describe(path):
    return json.loads(run("inspect", "--json", path).stdout)["arrays"]


def published(array):
    """Yields the array's URL on a web server and in a bucket, with its folder around it.

    To save time, it does so only for a test file's first array with each file ending, unless CONFORM_OVER_URLS is set.
    """
    kind = (os.environ["PYTEST_CURRENT_TEST"].partition("::")[0], *Path(str(array).partition(":/")[0]).suffixes)
    if kind in PUBLISHED and not os.environ.get("CONFORM_OVER_URLS"):
        return
    PUBLISHED.add(kind)
    file, colon, inner = str(array).partition(":/")
    folder = Path(file).parent
    name = Path(file).name + colon + inner
    with Server(folder_on_the_web(folder.parent)) as server:
        yield f"{server.url}/{quote(folder.name)}/{quote(Path(file).name)}{colon}{inner}"
    bucket = Bucket(shared_s3_server())
    with mock.patch.dict(os.environ, bucket.variables):
        # Around a test's own folder lie those of all other tests.
        if Path(file).is_dir() and name.startswith("test_"):
            yield bucket.upload(file, "data") + colon + inner
        else:
            yield f"{bucket.upload(folder, 'data')}/{name}"


def conforms(array, expected, over_urls=True, **facts):
    """Checks the header, then reads as from a remote store and from URLs, and with the disk cache off, cold and warm.

    `facts` are keys of `inspect --json`.
    """
    info = describe(array)[0]
    assert (info["shape"], info["dtype"]) == (list(expected.shape), expected.dtype.name)
    for key, value in facts.items():
        if key in ("spacing", "affine") and value is not None:
            np.testing.assert_allclose(info[key], value, rtol=1e-5, atol=1e-5)
        else:
            assert info[key] == value, key
    assert_reads(array, expected)
    assert_reads(array, expected, store="remote")
    for url in published(array) if over_urls else []:
        assert_reads(url, expected, random_boxes(expected.shape, 2), store="remote", root=url.partition("//")[0] + "//")
    if info["access"] != "mapped":
        with tempfile.TemporaryDirectory() as cache:
            for _ in ("cold", "warm"):
                assert_reads(array, expected, cache=cache, cache_size="1GiB")


def assert_refused(array, *phrases, shape=None, **options):
    """Opening fails, or reading all of `shape` does, with every phrase in the message."""
    boxes = [(0, random_boxes(shape, 0)[0])] if shape else []
    result = read_boxes([array], boxes, **options)
    message = result.stderr.decode()
    assert (result.returncode, result.stdout) == (1, b""), message
    for phrase in phrases:
        assert phrase in message


def flip_byte(path, offset):
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 0x55
    Path(path).write_bytes(content)
