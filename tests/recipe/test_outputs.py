"""Targets, smaller copies, boxes of labels and views, beside naive ones made from the augmented labels."""

import numpy as np
import pytest
from oracle import outputs
from programs import run

STEPS = [{name: {"p": 0.5}} for name in ["flip", "rotate", "scale", "shear", "translate", "elastic"]]
UNIFORM = {"kind": "uniform", "samples": 8}
equal = np.testing.assert_array_equal


def blocks(rng, labels, shape, dtype):
    """Labels that come in blocks of two voxels a side."""
    coarse = rng.choice(np.array(labels, dtype), [(length + 1) // 2 for length in shape])
    return coarse[np.ix_(*(np.arange(length) // 2 for length in shape))]


def fields_of(size, common=None, **each):
    return {name: {"source": "y", "size": size} | (common or {}) | keys for name, keys in each.items()}


@pytest.mark.parametrize(
    ("dtypes", "size"), [(["u1"], [5, 6, 7]), (["i2"], [11, 12]), (["f4"], [9]), (["u1", "i4"], [2, 3, 4, 5])], ids=str
)
def test_one_hot_and_regions(recipe, rng, dtypes, size):
    recipe.source("y", [blocks(rng, range(5), np.add(size, 2), dtype) for dtype in dtypes], kind="label")
    fields = fields_of(
        size,
        {"fill": -1, "swap": {1: 2}},
        y={"dtype": "int64"},
        hot={"one_hot": 4, "ignore": 4, "dtype": "float32"},
        regions={"regions": [[1, 2, 3], [2, 3], 3, 300], "ignore": 4},
    )
    tensors = recipe.dump(UNIFORM, fields, augment=STEPS if len(size) > 1 else STEPS[:1])
    y = tensors["y"][:, 0]
    assert (tensors["hot"].dtype, tensors["regions"].dtype) == (np.float32, bool)
    equal(tensors["hot"], np.stack([y == label for label in range(5)], 1))
    equal(tensors["regions"], np.stack([np.isin(y, labels) for labels in [[1, 2, 3], [2, 3], 3, 300, 4]], 1))


@pytest.mark.parametrize(
    ("dtype", "labels", "size", "fill"),
    [
        ("u1", [0, 0, 3, 9, 7, 200], [5, 6, 7], 255),
        ("i2", [0, -300, -2, 7, 5, 3000], [1, 9, 10], 0),
        ("u8", [0, 7, 2**40, 2**40 + 1, 2**62], [8, 9], 0),
        ("f4", [0, 1, 7, 70000], [8, 9], -1),
    ],
)
def test_targets_of_instances(recipe, rng, dtype, labels, size, fill):
    recipe.source("y", [blocks(rng, labels, np.add(size, 2), dtype)], kind="label")
    offsets = [[0] * (len(size) - 2) + offset for offset in [[0, -1], [1, 0], [-3, 2]]]
    fields = fields_of(
        size,
        {"fill": fill, "ignore": 7},
        y={"boxes": {"max": 9}},
        thick={"boundaries": "thick"},
        inner={"boundaries": "inner", "dtype": "float16"},
        near={"affinities": offsets},
        numbers={"renumber": True, "boxes": {}},
    )
    fields["plain"] = {"source": "y", "size": size, "fill": fill}
    tensors = recipe.dump(UNIFORM, fields, augment=STEPS)
    equal(tensors["y"], tensors["plain"], strict=True)
    unlabelled = [7, fill] if fill else [7]
    for row, y in enumerate(tensors["y"][:, 0]):
        equal(tensors["thick"][row, 0], outputs.boundaries(y, False, unlabelled))
        equal(tensors["inner"][row, 0], outputs.boundaries(y, True, unlabelled))
        equal([tensors["near"][row], tensors["near_mask"][row]], outputs.affinities(y, offsets, unlabelled))
        equal(tensors["numbers"][row, 0], outputs.renumbered(y, unlabelled), strict=True)
        present = outputs.instances(y, unlabelled)
        count = len(present)
        assert tensors["y_boxes_count"][row] == tensors["numbers_boxes_count"][row] == count
        assert tensors["y_boxes_label"][row].tolist() == present + [0] * (9 - count)
        equal(tensors["numbers_boxes_label"][row, :count], np.arange(count) + 1)
        assert tensors["y_boxes"][row, :count].tolist() == [outputs.box_around(y == one).tolist() for one in present]
        assert not tensors["y_boxes"][row, count:].any()


def test_downsampling_has_the_bytes_of_torchs_nearest_exact(recipe, rng):
    torch = pytest.importorskip("torch", reason="its interpolation is the oracle")
    recipe.source("y", [rng.integers(0, 4, (14, 20, 24), "i2")], kind="label")
    size, levels = [10, 16, 20], [[1, 2, 2], 2, [4, 8, 8]]
    fields = fields_of(size, {"downsample": levels}, y={}, regions={"regions": [[1, 2], 2], "ignore": 3})
    tensors = recipe.dump(UNIFORM, fields, augment=STEPS)
    for name in fields:
        for level, factors in enumerate(levels, 1):
            shape = [round(length) for length in np.divide(size, factors).tolist()]
            expected = torch.nn.functional.interpolate(torch.tensor(tensors[name]).float(), shape, mode="nearest-exact")
            equal(tensors[f"{name}_{level}"], expected.numpy().astype(tensors[name].dtype), strict=True)


def test_squeeze_drops_the_same_axes_from_every_tensor(recipe, rng):
    recipe.source("y", [blocks(rng, range(3), (4, 9, 9), "u1")], kind="label")
    keys = {"y": {"downsample": [[1, 2, 8]], "boxes": {"max": 2}}, "near": {"affinities": [[0, 0, 1], [0, 1, 0]]}}
    full = recipe.dump(UNIFORM, fields_of([1, 8, 8], **keys))
    flat = recipe.dump(UNIFORM, fields_of([1, 8, 8], {"squeeze": True}, **keys))
    equal(flat["y_1"], full["y_1"][:, 0, 0], strict=True)
    equal(flat["near_mask"], full["near_mask"][:, :, 0], strict=True)
    equal(flat["y_boxes"], full["y_boxes"][..., [1, 2, 4, 5]], strict=True)


@pytest.mark.parametrize("collate", ["pad", "packed"])
def test_targets_of_whole_subjects(recipe, rng, collate):
    arrays = recipe.source("y", [blocks(rng, range(3), shape, "u1") for shape in [(4, 9), (7, 5)]], kind="label")
    fields = {"hot": {"source": "y", "one_hot": 3, "boxes": {}}}
    tensors = recipe.dump({"kind": "whole", "shuffle": False, "collate": collate}, fields)
    hot = [np.stack([y == label for label in range(3)]) for y in arrays]
    if collate == "packed":
        equal(tensors["hot"], np.concatenate([one.ravel() for one in hot]))
        equal(tensors["hot_offsets"], [0, hot[0].size, hot[0].size + hot[1].size])
    else:
        equal(tensors["hot"], [np.pad(one, [(0, 0), (0, 7 - one.shape[1]), (0, 9 - one.shape[2])]) for one in hot])
    equal(tensors["hot_boxes"][:, 0], [outputs.box_around(y == 1) for y in arrays])


def test_views_share_a_centre_and_draw_their_own_augmentation(recipe, rng):
    labels = rng.integers(0, 200, (30, 30), "u1")
    recipe.source("y", [labels], kind="label")
    recipe.source("x", [labels.astype("f4")])
    size = {"size": [7, 7], "geometry": True}
    fields = {f"{name}{view}": {"source": name, "view": view} | size for name in "xy" for view in range(2)}
    sampler, steps = UNIFORM | {"samples": 400}, [{"flip": {}}, {"shift": {"p": 1, "offset": 0.4}}]
    tensors = recipe.dump(sampler, fields, augment=steps, batch=200)
    alone = recipe.dump(sampler, {"x0": fields["x0"]}, augment=steps, batch=200)
    equal(tensors["x0"], alone["x0"])
    flips, shifts = [], []
    for view in range(2):
        x, y, affine = (tensors[f"{name}{view}{end}"] for name, end in [("x", ""), ("y", ""), ("y", "_affine")])
        equal(np.rint(x), y)
        corner = affine[:, :2, 2].astype(int)
        equal(y[:, 0, 0, 0], labels[corner[:, 1], corner[:, 0]])
        equal(y[:, 0, 3, 3], labels[tuple(tensors["center"].T)])
        flips.append(affine[:, 0, 1])
        shifts.append((x - y)[:, 0, 0, 0])
    assert abs(np.corrcoef(*flips)[0, 1]) < 0.15
    assert abs(np.corrcoef(*shifts)[0, 1]) < 0.15


def test_the_tools_show_the_tensors(recipe, rng):
    recipe.source("y", [blocks(rng, range(3), (9, 9, 9), "u1")], kind="label")
    recipe.source("x", [rng.random((9, 9, 9), "f4")])
    fields = fields_of([8, 8, 8], x={"source": "x"}, y={"one_hot": 3, "downsample": 2, "boxes": {}, "dtype": "bool"})
    spec = recipe.spec(UNIFORM, fields)
    assert "y_boxes_count" in run("plan", spec).stdout
    run("check", spec)
    run("preview", spec, "--out", recipe.folder / "sheet.png")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"one_hot": 2}, "00.npy: holds the label 2, but fields.y.one_hot has the classes 0 to 1"),
        ({"one_hot": 3, "ignore": 1}, "ignore: is one of the classes"),
        ({"one_hot": 3, "renumber": True}, "has both one_hot and renumber"),
        ({"regions": [[]]}, "has a region with no label"),
        ({"regions": []}, "is empty"),
        ({"affinities": [0, 1]}, "a number for each of 2 axes"),
        ({"affinities": [[0, 8]]}, "leaves the patch"),
        ({"downsample": [0]}, "give a number from 1"),
        ({"ignore": 2}, "is for a target"),
        ({"renumber": True, "fill": 9, "dtype": "uint8"}, "use a signed dtype"),
        ({"renumber": True, "dtype": "bool"}, "a patch has 2 instances"),
        ({"boxes": {"max": 1}}, "fields.y.boxes.max: is 1, but a patch of subject 00 has at least 2"),
        ({"source": "x", "one_hot": 3}, "give sources.x kind: label"),
        ({"source": "x", "boxes": {}}, "give it the path of a table"),
        ({"view": -1}, "give a number from 0"),
    ],
    ids=str,
)
def test_faults_are_named(recipe, keys, message):
    recipe.source("y", [np.arange(64, dtype="u1").reshape(8, 8) % 3], kind="label")
    recipe.source("x", [np.zeros((8, 8), "f4")])
    assert message in recipe.messages(UNIFORM, fields_of([8, 8], y=keys))
