"""Boxes and landmarks from tables. The oracle is an image of indices, which shows where each voxel came from."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from programs import run
from scipy import ndimage

WHOLE = {"kind": "whole", "shuffle": False}
SHAPE = (30, 34, 38)
SPATIAL = {
    "flip": {},
    "rot90": {"p": 0.7},
    "rotate": {"degrees": 60},
    "scale": {"factor": [0.7, 1.4]},
    "shear": {"slope": 0.2},
    "translate": {"voxels": 3},
    "elastic": {"spacing": 12, "magnitude": 3},
}
close = np.testing.assert_allclose


def write_table(recipe, name, header, rows):
    (recipe.folder / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


def served(tensors, name, row):
    """A row's boxes or landmarks by their labels."""
    count = tensors[f"{name}_count"][row]
    assert not tensors[name][row, count:].any()
    return dict(zip(tensors[f"{name}_label"][row, :count].tolist(), tensors[name][row], strict=False))


def indexed_subjects(recipe, rng, shape):
    """Two subjects whose channels hold each voxel's indices, with boxes and landmarks in shuffled rows."""
    rank = len(shape)
    recipe.source("x", [np.indices(shape, "f4")] * 2, spacing=[1.5, 1, 1][-rank:])
    low = rng.uniform(1, np.subtract(shape, 12), (2, 12, rank))
    high = low + rng.uniform(3, 11, low.shape)
    points = rng.uniform(3, np.subtract(shape, 4), (2, 40, rank))
    axes = "zyx"[-rank:]
    for name, endings, numbers in [("b.csv", ["min", "max"], np.concatenate([low, high], 2)), ("p.csv", [""], points)]:
        rows = [[f"{subject:02}", label, *numbers[subject, label]] for subject, label in np.ndindex(numbers.shape[:2])]
        header = ",".join(["id", "label", *(axis + ending for ending in endings for axis in axes)])
        write_table(recipe, name, header, [rows[i] for i in rng.permutation(len(rows))])
    return low, high, points


def assert_on_their_voxels(tensors, low, high, points, slack):
    checked = 0
    for row, subject in enumerate(tensors["subject"]):
        origin = tensors["x"][row]
        rank = len(origin)
        size = np.array(origin.shape[1:])
        landmarks, boxes = served(tensors, "x_landmarks", row), served(tensors, "x_boxes", row)
        voxels = np.moveaxis(origin, 0, -1)
        inner = voxels[(slice(2, -2),) * rank]
        for label, point in enumerate(points[subject]):
            if label not in landmarks:
                assert not (np.abs(inner - point).max(-1) < 0.6).any()
                continue
            place = landmarks[label]
            assert np.all((place >= -0.5) & (place <= size - 0.5))
            if np.all((place >= 0) & (place <= size - 1)):
                close([ndimage.map_coordinates(one, place[:, None], order=1)[0] for one in origin], point, atol=slack)
                checked += 1
        for label, corners in enumerate(zip(low[subject], high[subject], strict=True)):
            # How far inside the box each voxel's middle lies.
            depth = np.minimum(voxels + 0.5 - corners[0], corners[1] - voxels - 0.5).min(-1)
            within = np.argwhere(depth > slack) + 0.5
            if label not in boxes:
                assert len(within) == 0
                continue
            first, last = np.split(boxes[label], 2)
            assert np.all((first >= 0) & (last <= size) & (first < last))
            assert np.all((within >= first) & (within <= last))
            # Each side of the box is held out by a voxel that is near it. Padding has no origin to tell.
            near = np.argwhere(~(depth < -1.6)) + 0.5
            assert np.all((first >= near.min(0) - 1) & (last <= near.max(0) + 1))
            checked += 1
    assert checked > 20


ANNOTATED = {"source": "x", "fill": "nan", "interpolation": "linear", "boxes": "b.csv", "landmarks": "p.csv"}


@pytest.mark.parametrize("step", SPATIAL)
def test_they_follow_each_step(recipe, rng, step):
    truth = indexed_subjects(recipe, rng, SHAPE)
    fields = {"x": ANNOTATED | {"size": [12, 16, 16]}}
    steps = [{step: {"p": 0.5 if step == "flip" else 1} | SPATIAL[step]}]
    tensors = recipe.dump({"kind": "uniform", "samples": 12}, fields, augment=steps)
    assert_on_their_voxels(tensors, *truth, slack=0.15 if step == "elastic" else 1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_they_follow_all_steps_in_any_order_on_any_grid(recipe, seed):
    rng = np.random.default_rng(seed)
    rank = 2 + seed % 2
    truth = indexed_subjects(recipe, rng, SHAPE[-rank:])
    tables = {key: {"path": ANNOTATED[key], "space": "stored"} for key in ["boxes", "landmarks"]}
    keys = {"size": [15 + seed % 2] * rank, "scale": [1, 0.8, 1.2][seed % 3], "view": seed % 3}
    # Under dense, the elastic warp leaves the centre where it is.
    sampler = {"kind": "uniform", "samples": 16} if seed < 4 else {"kind": "dense", "stride": 6}
    tensors = recipe.dump(
        sampler,
        {"x": ANNOTATED | tables | keys},
        augment=[{str(name): {"p": 0.8} | SPATIAL[name]} for name in rng.permutation(list(SPATIAL))],
        spacing=dict.fromkeys("zyx"[-rank:], 1.1),
        transpose=rng.permutation(rank).tolist(),
        seed=seed,
    )
    assert_on_their_voxels(tensors, *truth, slack=0.2)


def test_landmarks_are_found_where_the_warp_folds(recipe, rng):
    _, _, points = indexed_subjects(recipe, rng, (64, 64))
    fields = {"x": ANNOTATED | {"size": [96, 96], "scale": 0.2}}
    steps = [{"elastic": {"p": 1, "spacing": 8, "magnitude": 8}}]
    tensors = recipe.dump({"kind": "uniform", "samples": 24, "size": [40, 40]}, fields, augment=steps)
    assert tensors["x_landmarks_count"].sum() > 50
    for row, subject in enumerate(tensors["subject"]):
        for label, place in served(tensors, "x_landmarks", row).items():
            shown = [
                ndimage.map_coordinates(one, place[:, None], order=1, mode="nearest")[0] for one in tensors["x"][row]
            ]
            close(shown, points[subject, label], atol=0.3)


def test_a_tables_boxes_are_those_of_the_same_instances_under_flips_and_turns(recipe):
    labels = np.zeros(SHAPE, "u1")
    corners = [[2, 3, 4, 9, 10, 20], [12, 15, 22, 28, 30, 23], [20, 0, 0, 30, 5, 38]]
    for label, box in enumerate(corners, 1):
        labels[tuple(map(slice, box[:3], box[3:]))] = label
    recipe.source("y", [labels], kind="label")
    write_table(recipe, "b.csv", "id," + ",".join(f"bbox-{i}" for i in range(6)), [["00", *box] for box in corners])
    field = {"source": "y", "size": [16, 16, 16]}
    fields = {"a": field | {"boxes": "b.csv"}, "b": field | {"boxes": {"max": 3}}}
    steps = [{"flip": {}}, {"rot90": {}}, {"translate": {"p": 1, "voxels": 8}}]
    tensors = recipe.dump({"kind": "uniform", "samples": 64}, fields, augment=steps)
    assert tensors["a_boxes_count"].any()
    for ending in ["", "_count", "_label"]:
        np.testing.assert_array_equal(tensors["a_boxes" + ending], tensors["b_boxes" + ending], strict=True)


def one_box(recipe, text, keys=None):
    recipe.source("x", [np.zeros((20, 30), "u1")] * 2, spacing=[2, 0.5])
    (recipe.folder / "b.csv").write_bytes(text.encode())
    return {"x": {"source": "x", "boxes": {"path": "b.csv"} | (keys or {})}}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("id,xmin,ymin,xmax,ymax\n01,10,4,16,8", {}),
        ("\ufeffSpring cohort\r\n\r\nCase ID;Min Y (px);Min X (px);Max Y (px);Max X (px)\r\n01;4,0;10;8;16,0\r\n", {}),
        (",subject,x1,y1,x2,y2,class\n0,00,,,,,\n1,01,10,4,16,8,1.0", {}),
        ("id\tx0\tx1\ty0\ty1\n01\t10\t15\t4\t7", {"inclusive": True}),
        ("id,x_min,y_min,width,height,class\n01,10,4,6,4,cyst", {"classes": {"cyst": 1}}),
        ("id,cx,cy,w,h\n01,12.5,5.5,6,4", {}),
        ("id,center_x,center_y,size_x_mm,size_y_mm\n01,12.5,5.5,3,8", {}),
        (
            "id,bbox_x,bbox_y,bbox_width,bbox_height\n01,10,4,6,4",
            {"low": ["bbox_y", "bbox_x"], "size": ["bbox_height", "bbox_width"]},
        ),
        (
            "id,top,left,bottom,right,kind\n01,4,10,8,16,1",
            {"low": ["top", "left"], "high": ["bottom", "right"], "label": "kind"},
        ),
    ],
)
def test_tables_as_people_save_them(recipe, text, keys):
    tensors = recipe.dump(WHOLE, one_box(recipe, text, keys), unit="mm")
    assert tensors["x_boxes_count"].tolist() == [0, 1]
    assert tensors["x_boxes"].tolist() == [[[0, 0, 0, 0]], [[4, 10, 8, 16]]]
    assert tensors["x_boxes_label"].tolist() == [[0], [1]]


CORNERS = "id,xmin,ymin,xmax,ymax"


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("id,x,y,width,height\n01,10,4,6,4", {}, "may be a box's corner or its middle"),
        ("id,a,b,e,f\n01,10,4,6,4", {}, "do not say which columns"),
        (f"{CORNERS}\n1,10,4,16,8", {}, "b.csv:2: there is no subject '1'"),
        (f"{CORNERS}\n01,10,24,16,28", {}, "b.csv:2: falls at 25.5 on axis 0 of subject 01"),
        (f"{CORNERS}\n01,10,4,10,8", {}, "inclusive: true"),
        (f"{CORNERS}\n01,10,,16,8", {}, "ymin is ''"),
        (f"{CORNERS},class\n01,10,4,16,8,cyst", {}, "fields.x.boxes.classes"),
        ("id,x_mm,y_mm,diameter_mm\n01,1,2,3", {}, "LPS or RAS"),
        (f"{CORNERS}\n01,10,4,16,8\n01,1,1,2,2", {"max": 1}, "max: is 1, but a patch of subject 01 has at least 2"),
        (f"{CORNERS}\n01,10,4,16,8", {"low": ["ymin", "xmin"]}, "name the columns of low and high"),
    ],
)
def test_faults_are_named(recipe, text, keys, message):
    assert message in recipe.messages(WHOLE, one_box(recipe, text, keys))


def test_on_a_resampled_grid_the_spec_must_say_whose_voxels_count(recipe):
    def boxes(space):
        fields = one_box(recipe, f"{CORNERS}\n01,10,4,14,8", {"space": space})
        return recipe.dump(WHOLE, fields, spacing=[1, 1])["x_boxes"][1, 0].tolist()

    assert boxes("stored") == [8, 5, 16, 7]
    assert boxes("voxels") == [4, 10, 8, 14]
    assert "space: missing" in recipe.messages(WHOLE, one_box(recipe, f"{CORNERS}\n01,10,4,14,8"), spacing=[1, 1])


@pytest.mark.parametrize(("ending", "space"), [("mhd", "world"), ("nii", "LPS"), ("nii", "RAS")])
def test_lunas_table_lands_where_simpleitk_puts_it(recipe, ending, space):
    image = sitk.GetImageFromArray(np.zeros(SHAPE, "i2"))
    image.SetSpacing([0.5, 0.75, 2])
    image.SetOrigin([-100, 20, -300])
    image.SetDirection([-1, 0, 0, 0, 1, 0, 0, 0, 1])
    sitk.WriteImage(image, recipe.folder / f"1.3.6.{ending}")
    place = np.multiply(
        image.TransformContinuousIndexToPhysicalPoint([10.25, 20, 7.5]), [-1, -1, 1] if space == "RAS" else 1
    )
    write_table(recipe, "luna.csv", "seriesuid,coordX,coordY,coordZ,diameter_mm", [["1.3.6", *place, 6]])
    recipe.sources = {"x": {"path": f"{{id}}.{ending}"}}
    table = {"path": "luna.csv", "space": space}
    fields = {"x": {"source": "x", "boxes": table, "landmarks": table, "geometry": True}}
    tensors = recipe.dump(WHOLE, fields)
    close(tensors["x_landmarks"][0], [[7.5, 20, 10.25]], atol=1e-4)
    close(tensors["x_boxes"][0], [[6.5, 16.5, 4.75, 9.5, 24.5, 16.75]], atol=1e-4)

    # The affine leads back to the same place, whatever moved the patch.
    steps = [{name: {"p": 1}} for name in ["flip", "rotate", "scale", "shear"]] + [{"translate": {"p": 1, "voxels": 1}}]
    tensors = recipe.dump(WHOLE, fields, orientation="RAS", spacing=[1, 1, 1], augment=steps)
    assert tensors["x_landmarks_count"][0] == 1
    ras = place * ([1, 1, 1] if space == "RAS" else [-1, -1, 1])
    close(nibabel.affines.apply_affine(tensors["x_affine"][0], tensors["x_landmarks"][0, 0]), ras, atol=1e-3)


def test_left_and_right_landmarks_change_names_under_a_flip(recipe):
    recipe.source("x", [np.zeros((8, 10), "u1")])
    write_table(
        recipe, "p.csv", "id,name,x,y", [["00", "left", 2, 3], ["00", "right", 7, 3], ["00", "lost", "NA", "NA"]]
    )
    table = {"path": "p.csv", "label": "name", "classes": {"left": 1, "right": 2}, "swap": {1: 2}}
    fields = {"x": {"source": "x", "size": [8, 10], "landmarks": table}}
    tensors = recipe.dump({"kind": "uniform", "samples": 16}, fields, augment=[{"flip": {}}])
    assert set(tensors["x_landmarks_label"][:, 0]) == {1, 2}
    for row in range(16):
        assert {label: place[1] for label, place in served(tensors, "x_landmarks", row).items()} == {1: 2, 2: 7}


def test_each_of_many_landmarks_is_in_one_window_of_a_grid(recipe, rng):
    recipe.source("x", [np.zeros((64, 64), "u1")] * 2)
    points = np.sort(rng.integers(-1, 127, (1000, 2)) / 2, axis=0)
    write_table(recipe, "p.csv", "id,y,x", [["01", *point] for point in points] + [["99", 1, 1]])
    fields = {"x": {"source": "x", "size": [16, 16], "landmarks": "p.csv"}}
    keys = {"subjects": {"ids": ["00", "01"]}}
    tensors = recipe.dump({"kind": "grid"}, fields, **keys)
    found = [
        (label, *(place + center - 8))
        for row, center in enumerate(tensors["center"])
        for label, place in served(tensors, "x_landmarks", row).items()
    ]
    assert sorted(found) == [(label, *point) for label, point in enumerate(points, 1)]
    assert "1 rows have ids that no file has" in recipe.messages({"kind": "grid"}, fields, status=0, **keys)


def test_check_reports_a_faulty_table(recipe):
    spec = recipe.spec(WHOLE, one_box(recipe, f"{CORNERS}\n01,10,24,16,28"))
    result = run("check", spec, status=1)
    assert "b.csv:2: falls at" in result.stdout + result.stderr
