"""One spec for training and validation."""

import json

import numpy as np
import pytest
from oracle import deal
from oracle.slicer import cut
from programs import dump, run

SIZE = [6, 6]
UNIFORM = {"kind": "uniform", "samples": 24}
GRID = {"kind": "grid"}
FOLDS = {"folds": 3, "fold": 0}
VAL = [s for s in range(12) if deal.fold_by_key(b"%02d" % s, 3) == 0]
TRAIN = [s for s in range(12) if s not in VAL]


@pytest.fixture(autouse=True)
def images(recipe, rng):
    recipe.source("y", rng.integers(0, 2, (12, 10, 12), "u1"), kind="label")
    return np.array(recipe.source("x", [rng.integers(0, 50 + 40 * s, (10, 12), "i2") for s in range(12)]))


def field(normalize=None):
    return {"x": {"source": "x", "size": SIZE, "normalize": normalize}}


def windows(volumes, tensors):
    return [cut(volumes[s][None], c, SIZE) for s, c in zip(tensors["subject"], tensors["center"], strict=True)]


def test_a_part_replaces_keys_and_train_is_the_default(recipe, images):
    parts = {"val": {"sampler": GRID, "batch": 1, "transpose": []}}
    spec = recipe.spec(UNIFORM, field(), subjects=FOLDS, augment="nnunet", transpose=[1, 0], parts=parts)
    plans = [json.loads(run("plan", spec, "--json", *flags).stdout) for flags in [[], ["--part", "val"]]]
    assert [(plan["subjects"], plan["steps"]) for plan in plans] == [(len(TRAIN), 3), (len(VAL), 4 * len(VAL))]
    val = dump(spec, "--part", "val")
    np.testing.assert_array_equal(val["x"], windows(images[VAL], val))
    train = dump(spec)
    plain = recipe.dump(UNIFORM, field(), subjects=FOLDS | {"part": "train"}, augment="nnunet", transpose=[1, 0])
    np.testing.assert_array_equal(train["x"], plain["x"])


@pytest.mark.parametrize("own", [None, [{"noise": {"sigma": 5}}]])
def test_held_out_parts_repeat_and_have_only_their_own_augmentation(recipe, images, own):
    spec = recipe.spec(UNIFORM, field(), subjects=FOLDS, augment="nnunet", parts={"val": {"augment": own}})
    first, later = (dump(spec, "--part", "val", "--epoch", epoch) for epoch in [0, 3])
    np.testing.assert_array_equal(first["x"], later["x"])
    assert np.array_equal(first["x"], windows(images[VAL], first)) == (own is None)
    assert not np.array_equal(dump(spec)["center"], dump(spec, "--epoch", 3)["center"])


def test_every_command_takes_a_part(recipe):
    spec = recipe.spec(UNIFORM, field(), subjects=FOLDS)
    assert json.loads(run("check", spec, "--json").stdout)["subjects"] == 12
    assert json.loads(run("check", spec, "--json", "--part", "val").stdout)["subjects"] == len(VAL)
    shown = json.loads(run("preview", spec, "--part", "val", "--out", recipe.folder / "a.png", "--json").stdout)
    assert {int(sample["subject"]) for sample in shown["samples"]} == set(VAL)
    assert "no part 'vall'; give one of train, val" in run("bench", spec, "--part", "vall", status=1).stderr


@pytest.mark.parametrize("how", ["--part", "subjects.part"])
def test_statistics_over_the_dataset_are_the_training_parts(recipe, images, how):
    normalize = field({"kind": "zscore", "over": "dataset"})
    if how == "--part":
        val = recipe.dump(
            UNIFORM | {"region": [[2, None], None]},
            normalize,
            "--part",
            "val",
            subjects=FOLDS,
            parts={"val": {"sampler": GRID}},
        )
    else:
        val = recipe.dump(GRID, normalize, subjects=FOLDS | {"part": "val"})
    measured = images[TRAIN][:, 2 if how == "--part" else 0 :]
    np.testing.assert_allclose(val["x"], windows((images[VAL] - measured.mean()) / measured.std(), val), 1e-5, 1e-6)


def test_a_part_of_unlabelled_scans_has_the_training_parts_foreground(recipe, images):
    (recipe.folder / "new").mkdir()
    np.save(recipe.folder / "new" / "a.npy", images[VAL[0]])
    parts = {
        "val": {"sampler": GRID},
        "test": {"sources": {"x": {"path": "new/{id}.npy"}}, "subjects": {}, "sampler": GRID},
    }
    spec = recipe.spec(UNIFORM, field({"kind": "ct", "mask": "y"}), subjects=FOLDS, parts=parts)
    np.testing.assert_array_equal(dump(spec, "--part", "test")["x"], dump(spec, "--part", "val")["x"][:4])


@pytest.mark.parametrize(
    ("sampler", "subjects"), [(GRID, {}), (GRID, {"ids": "01"}), (UNIFORM, {"split": {"a": 1, "b": 1}, "part": "a"})]
)
def test_without_a_training_part_there_are_no_statistics_but_those_of_stats(recipe, sampler, subjects):
    normalize = field({"kind": "ct", "mask": "y"})
    assert "patchfeed stats" in recipe.messages(sampler, normalize, subjects=subjects)
    run("stats", recipe.spec(sampler, normalize, subjects=subjects), "--out", recipe.folder / "stats.json")
    assert recipe.dump(sampler, field({"from": "stats.json"}), subjects=subjects)["x"].any()


@pytest.mark.parametrize(
    "normalize",
    [
        "zscore",
        {"kind": "percentiles", "percentiles": [5, 90], "mask": "y"},
        {"kind": "zscore", "over": "patch"},
        {"kind": "ct", "mask": "y"},
        {"kind": "window", "low": 10, "high": 90},
        {"kind": "clip", "high": 30},
        {"kind": "zscore", "mean": 3, "std": 7},
    ],
    ids=str,
)
def test_stats_and_from_give_what_the_field_gave(recipe, normalize):
    subjects = FOLDS | {"part": "val"}
    expected = recipe.dump(GRID, field(normalize), subjects=subjects)["x"]
    path = recipe.folder / "stats.json"
    # The second time, the spec names the file itself.
    for recorded in [normalize, {"from": "stats.json"}]:
        run("stats", recipe.spec(GRID, field(recorded), subjects=subjects), "--out", path)
        inference = recipe.dump(GRID, field({"from": "stats.json"}), subjects={"ids": [f"{s:02}" for s in VAL]})
        np.testing.assert_array_equal(inference["x"], expected)


def test_a_file_also_holds_the_datasets_numbers(recipe, images):
    run("stats", recipe.spec(GRID, field("zscore")), "--out", recipe.folder / "stats.json")
    tensors = recipe.dump(GRID, field({"from": "stats.json", "over": "dataset"}))
    np.testing.assert_allclose(tensors["x"], windows((images - images.mean()) / images.std(), tensors), 1e-5, 1e-6)


def test_a_released_file_still_gives_its_numbers(recipe, images):
    channel = {"count": 9, "mean": 4, "std": 2, "low": 0, "high": 9}
    entry = {"source": "x", "kind": "zscore", "percentiles": [0.5, 99.5], "channels": [channel]}
    (recipe.folder / "stats.json").write_text(json.dumps({"patchfeed_statistics": 1, "fields": {"x": entry}}))
    tensors = recipe.dump(GRID, field({"from": "stats.json"}))
    np.testing.assert_array_equal(tensors["x"], windows((images - 4) / 2, tensors))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "has no part 'val', since it does not split"),
        ({"parts": {"val": {"sampler": GRID}}}, "in the part train too: 00"),
        ({"parts": {"val": {"subjects": {"ids": "03"}}}}, "in the part train too: 03"),
        ({"subjects": FOLDS, "parts": {"val": {"subjects": FOLDS | {"seed": 1}}}}, "in the part train too"),
        ({"subjects": FOLDS, "parts": {"vall": {"batch": 1}}}, "parts.vall: the split has no part 'vall'"),
        ({"subjects": FOLDS, "parts": {"val": {"parts": {}}}}, "parts.val.parts: unknown key"),
    ],
)
def test_a_part_that_would_leak_or_do_nothing_is_refused(recipe, keys, message):
    spec = recipe.spec(UNIFORM, field(), **keys)
    assert message in run("dump", spec, "--part", "val", "--out", recipe.folder / "out", status=1).stderr
    assert message in run("check", spec, "--part", "val", status=1).stdout


def test_parts_may_be_lists_or_regions(recipe):
    parts = {"val": {"subjects": {"ids": "03"}}}
    assert not recipe.dump(UNIFORM, field(), "--part", "val", subjects={"exclude": "03"}, parts=parts)["subject"].any()
    parts = {"val": {"sampler": GRID | {"region": [None, [6, None]]}}}
    val = recipe.dump(UNIFORM | {"region": [None, [0, 6]]}, field(), "--part", "val", parts=parts)
    assert set(val["center"][:, 1]) == {9}


@pytest.mark.parametrize(
    ("sampler", "normalize"),
    [
        ({"kind": "label", "source": "y", "samples": 8, "foreground": 1}, None),
        (UNIFORM | {"mask": "y"}, None),
        (UNIFORM, {"kind": "zscore", "mask": "y"}),
    ],
)
def test_check_reports_an_empty_label_once_though_opening_warns_of_it_too(recipe, sampler, normalize):
    labels = np.ones((12, 10, 12), "u1")
    labels[VAL[0]] = 0
    recipe.source("y", labels, kind="label")
    spec = recipe.spec(UNIFORM, field(normalize), subjects=FOLDS, parts={"val": {"sampler": sampler}})
    assert f": {VAL[0]:02}" in run("dump", spec, "--part", "val", "--out", recipe.folder / "out").stderr
    [problem] = json.loads(run("check", spec, "--json").stdout)["problems"]
    assert (problem["kind"], problem["subject"]) == ("empty", f"{VAL[0]:02}")


@pytest.mark.parametrize(
    ("sampler", "normalize"),
    [
        ({"kind": "label", "source": "y", "samples": 8, "classes": {1: 1}}, None),
        ({"kind": "dense", "mask": "y", "stride": 2}, None),
        ({"kind": "points", "path": "points.csv"}, None),
        (UNIFORM, {"kind": "zscore", "mask": "y"}),
    ],
    ids=["no class", "no centre", "points of no file", "nothing to measure"],
)
def test_check_reports_what_opening_any_part_warns_of(recipe, images, sampler, normalize):
    labels = np.ones((12, 10, 12), "u1")
    labels[VAL[0]] = 0
    labels[VAL[0], 1, 1] = 2
    images[:, 1, 1] = -1
    recipe.source("y", labels, kind="label")
    recipe.source("x", images, nodata=-1)
    (recipe.folder / "points.csv").write_text("id,a,b\n" + "".join(f"{s:02},4,4\n" for s in range(13)))
    spec = recipe.spec(
        UNIFORM, field(), subjects=FOLDS, parts={"val": {"sampler": sampler, "fields": field(normalize)}}
    )
    [problem] = json.loads(run("check", spec, "--json").stdout)["problems"]
    assert problem["message"] in run("dump", spec, "--part", "val", "--out", recipe.folder / "out").stderr
