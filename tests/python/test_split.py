import itertools

import numpy as np
import patchfeed
import pytest


@pytest.mark.parametrize("total", [1, 2, 7, 16, 127])
def test_parts_are_views_that_hold_each_row_once(job, total):
    with patchfeed.Loader(job.spec(batch=total)) as loader:
        batch = next(iter(loader))
    for count in (1, 2, 3, 8, 200):
        by_parts, by_rows = patchfeed.split(batch, count), patchfeed.split(batch, rows=count)
        for name, whole in batch.items():
            for pieces, expected in [
                (by_parts, np.array_split(whole, count)),
                (by_rows, np.split(whole, range(count, total, count))),
            ]:
                for piece, wanted in zip(pieces, expected, strict=True):
                    np.testing.assert_array_equal(piece[name], wanted, strict=True)
                    assert len(wanted) == 0 or np.shares_memory(piece[name], whole)


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, "give one"), ({"parts": 2, "rows": 2}, "give one"), ({"parts": 0}, "parts=0"), ({"rows": 1.5}, "rows=1.5")],
)
def test_wrong_counts(options, words):
    with pytest.raises(patchfeed.UsageError, match=words):
        patchfeed.split({"valid": np.ones(4, bool)}, **options)


def test_tensors_of_other_lengths_are_refused():
    with pytest.raises(patchfeed.UsageError, match="extra"):
        patchfeed.split({"valid": np.ones(4, bool), "extra": np.ones(3)}, 2)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_packed_fields_are_cut_at_their_offsets(count):
    rows = [np.arange(length) + 10 * length for length in (3, 1, 4)]
    values = np.concatenate(rows)
    batch = {"x": values, "x_inside": values % 2 == 0, "x_offsets": np.array([0, 3, 4, 8]), "valid": np.ones(3, bool)}
    found = []
    for part in patchfeed.split(batch, count):
        assert part["x_offsets"][[0, -1]].tolist() == [0, len(part["x"])]
        assert part["x_inside"].tolist() == (part["x"] % 2 == 0).tolist()
        found += [part["x"][start:stop].tolist() for start, stop in itertools.pairwise(part["x_offsets"])]
    assert found == [row.tolist() for row in rows]
