"""SEG-Y against segyio."""

import numpy as np
import patchfeed
import pytest
import segyio
from formats.conformance import assert_refused, conforms, describe, sample
from segyio import TraceField

SHAPE = (5, 40, 1000)  # two chunks to a line
DTYPES = {1: "f4", 2: "i4", 3: "i2", 5: "f4", 6: "f8", 8: "i1", 9: "i8", 10: "u4", 11: "u2", 12: "u8", 16: "u1"}


def position(line, place):
    return 500_000 + 20 * line + 7.5 * place, 6_000_000 - 15 * line + 10 * place


def write(path, cube, places=None, *, code=5, endian="big", dead=(), fields=(189, 193)):
    """Lines are numbered 100, 102, ..., and the places along them 90, 89, ..."""
    places = list(np.ndindex(cube.shape[:2])) if places is None else places
    spec = segyio.spec()
    spec.format, spec.endian, spec.tracecount, spec.samples = code, endian, len(places), np.arange(cube.shape[2]) * 4.0
    with segyio.create(path, spec) as file:
        for number, (line, place) in enumerate(places):
            x, y = position(line, place)
            file.trace[number] = cube[line, place].copy()
            file.header[number] = {
                fields[0]: 100 + 2 * line,
                fields[1]: 90 - place,
                TraceField.TraceIdentificationCode: 2 if (line, place) in dead else 1,
                TraceField.SourceGroupScalar: -10,
                TraceField.CDP_X: round(10 * x),
                TraceField.CDP_Y: round(10 * y),
                TraceField.DelayRecordingTime: 12,
            }
    return path


def assert_placed(path):
    info = describe(path)[0]
    np.testing.assert_allclose(np.array(info["affine"])[:3] @ [10, 7, 3, 1], [*position(3, 7), -52], rtol=0, atol=1e-3)
    np.testing.assert_allclose(info["spacing"], [25, 12.5, 4])


@pytest.mark.parametrize(("code", "endian"), [*((code, "big") for code in DTYPES), (1, "little"), (3, "little")])
def test_cube(tmp_path, code, endian):
    path = write(tmp_path / "a.sgy", sample(SHAPE, DTYPES[code]), code=code, endian=endian)
    with segyio.open(path, endian=endian) as file:
        conforms(path, segyio.tools.cube(file))
    assert_placed(path)


def test_a_cube_sorted_by_crossline_keeps_its_order(tmp_path):
    path = write(tmp_path / "a.sgy", sample(SHAPE, "f4"), fields=(193, 189))
    conforms(path, segyio.tools.cube(path))


@pytest.mark.parametrize("code", [5, 3])
def test_dead_and_lacking_traces_are_outside(tmp_path, code):
    cube = sample(SHAPE, DTYPES[code])
    present = np.random.default_rng(0).random(SHAPE[:2]) < 0.8
    present[0, 1:], present[0, 0], present[1], present[2], present[4, :9] = False, True, False, True, False
    path = write(tmp_path / "a.sgy", cube, [tuple(p) for p in np.argwhere(present).tolist()], code=code, dead={(2, 5)})
    conforms(path, cube * present[..., None])
    assert_placed(path)
    present[2, 5] = False
    spec = {
        "sources": {"a": {"path": str(path)}},
        "sampler": {"kind": "grid"},
        "fields": {"a": {"source": "a", "size": list(SHAPE), "fill": 7}},
    }
    with patchfeed.Loader(spec) as loader:
        served = np.from_dlpack(next(iter(loader))["a"])[0, 0]
        assert served.dtype == cube.dtype
        np.testing.assert_array_equal(served, np.where(present[..., None], cube, 7))


def test_numbers_at_other_bytes_and_sections(tmp_path):
    cube = sample(SHAPE, "f4")
    path = write(tmp_path / "a.sgy", cube, fields=(9, 21))
    assert_refused(path, "a.sgy:/9/21", "a.sgy:/traces")
    conforms(f"{path}:/9/21", cube)
    conforms(f"{path}:/traces", cube.reshape(-1, SHAPE[2]))
    assert_refused(f"{path}:/9/400", "name the bytes")


def test_traces_out_of_order_are_never_misplaced(tmp_path):
    places = list(np.ndindex(SHAPE[:2]))
    places[50], places[53] = places[53], places[50]
    assert_refused(write(tmp_path / "a.sgy", sample(SHAPE, "f4"), places), "a.sgy", "out of order", shape=SHAPE)
    gathers = [place for place in np.ndindex(SHAPE[:2]) for _ in range(2)]
    assert_refused(write(tmp_path / "b.sgy", sample(SHAPE, "f4"), gathers), "b.sgy", "one trace in each place")


def test_a_file_that_is_cut_off(tmp_path):
    path = write(tmp_path / "a.sgy", sample(SHAPE, "f4"))
    path.write_bytes(path.read_bytes()[:-10])
    assert_refused(path, "a.sgy", "cut off")
