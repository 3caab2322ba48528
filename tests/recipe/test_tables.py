"""Choosing subjects, manifests, and the `points` sampler."""

import numpy as np
import pytest
from oracle import targets

WHOLE = {"kind": "whole", "shuffle": False}
NUMBER = {"x": {"source": "x"}}
POINTS = {"kind": "points", "path": "points.csv", "shuffle": False}
VOXEL = {"x": {"source": "x", "size": [1, 1], "squeeze": True}}


def chosen(recipe, subjects, **keys):
    """Each subject's one voxel is its id."""
    return recipe.dump(WHOLE, NUMBER, subjects=subjects, **keys)["x"].ravel().tolist()


@pytest.fixture(autouse=True)
def eleven_subjects(recipe):
    recipe.source("x", [np.full(1, s) for s in range(11)])


def test_lists_leave_unpaired_files_aside(recipe):
    recipe.source("y", [np.zeros(1)] * 10)
    assert chosen(recipe, {"ids": ["07", "02"]}) == [2, 7]
    assert chosen(recipe, {"exclude": ["10", "03"]}) == [0, 1, 2, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    "content",
    [
        b"id,age,note\n05,61.5,x\n01,7,y\n",
        b"\xef\xbb\xbfID;Age;Note\r\n\r\n05;61,5;a, b\r\n;;\r\n01;7;\r\n",
        b'note,Case ID, AGE \r"two\nlines, ""quoted""","05","61.5"\r,01 , 7',
        b"sep=;\nCohort, spring\n\nid;age;;\n05;6.15e1;;\n01;+7;;\n",
        "Subject\tAge\tNöte\r\n05\t61.5\t😀\r\n01\t7\r\n".encode("utf-16"),
        b"scan|age\n05|61.5\n01|7\n",
    ],
    ids=["plain", "excel", "quotes", "title", "utf16", "bars"],
)
def test_manifests_as_spreadsheets_save_them(recipe, content):
    (recipe.folder / "cases.csv").write_bytes(content)
    tensors = recipe.dump(
        WHOLE, NUMBER | {"age": {"column": "age", "dtype": "float32"}}, subjects={"manifest": "cases.csv"}
    )
    assert tensors["x"].ravel().tolist() == [1, 5]
    assert (tensors["age"].tolist(), tensors["age"].dtype) == ([7, 61.5], "f4")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,age\n01,1\n01,2\n", "cases.csv:3: subject 01 has an earlier row"),
        ("id,age\n01,7 years\n", "cases.csv:2: age is '7 years', not a number"),
        ('id,age\n01,"1,234"\n', "may mean thousands or a fraction"),
        ("id,age\n01,1,5\n", "has more cells than the header's 2"),
        ('id,age\n01,"3\n', "a quote is never closed"),
        ("id,age\n01,\n", "subject 01 has no value in column age"),
        ("id,years\n01,3\n", "has no column 'age'"),
        ("01,3\n02,4\n", "has no header"),
        ("id,age\n1,3\n", "x/1.npy"),
        ("id,age\n../01,3\n", "cannot stand for {id}"),
        ("", "holds no table"),
    ],
)
def test_faults_of_a_manifest_are_named(recipe, content, message):
    (recipe.folder / "cases.csv").write_text(content)
    fields = NUMBER | {"age": {"column": "age", "dtype": "int64"}}
    assert message in recipe.messages(WHOLE, fields, subjects={"manifest": "cases.csv"})


@pytest.mark.parametrize(
    ("subjects", "message"),
    [
        ({"ids": []}, "subjects.ids: is empty"),
        ({"exclude": "99"}, "there is no subject '99'"),
        ({"folds": 5, "fold": 5, "part": "val"}, "from 0 to 4"),
        ({"part": "val"}, "need folds or split"),
        ({"ids": "01", "split": {"a": 9, "b": 1}, "part": "b"}, "leaves no subject"),
    ],
)
def test_faults_of_a_choice_are_named(recipe, subjects, message):
    assert message in recipe.messages(WHOLE, NUMBER, subjects=subjects)


def test_points_with_their_numbers(recipe, rng):
    volumes = np.array(recipe.source("x", rng.integers(0, 3, (11, 6, 7))))
    points = rng.integers(0, [11, 6, 7], (3000, 3))
    rows = [f"{s:02},{y},{x},{i % 4},spot,{i / 8}" for i, (s, y, x) in enumerate(points)]
    (recipe.folder / "points.csv").write_text("\n".join(["id,row,col,Class,note,Size (mm)", *rows]))
    tensors = recipe.dump(POINTS | {"shuffle": True}, VOXEL | {"y": {"column": "class", "dtype": "int64"}}, batch=500)
    shuffled = np.array(targets.rows(3000, 0, 0))
    assert set(tensors) == {"x", "y", "size_mm", "subject", "center", "index", "valid"}
    np.testing.assert_array_equal(tensors["x"], volumes[tuple(points[shuffled].T)])
    np.testing.assert_array_equal(np.c_[tensors["subject"], tensors["center"]], points[shuffled])
    np.testing.assert_array_equal([tensors["y"], tensors["size_mm"]], [shuffled % 4, shuffled / 8])

    sampler = POINTS | {"mask": "x", "region": [[2, None], None], "coordinates": ["row", "col"]}
    kept = (volumes[tuple(points.T)] != 0) & (points[:, 1] >= 2) & (points[:, 0] != 4)
    tensors = recipe.dump(sampler, VOXEL, subjects={"exclude": "04"}, batch=500)
    np.testing.assert_array_equal(tensors["size_mm"], np.flatnonzero(kept) / 8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,a,b\n00,6,0\n", "points.csv:2: a is '6', no voxel on axis 0"),
        ("id,a,b\n00,1,0.5\n", "b is '0.5', no voxel on axis 1"),
        ("id,a,b\n0,1,1\n", "there is no subject '0'"),
        ("id,a\n00,1\n", "has no 2 coordinates"),
        ("id,a,b,index\n00,1,1,1\n", "two tensors would be named 'index'"),
        ("id,a,b,w\n00,1,1,#REF!\n00,1,1,2\n", "points.csv:2: w is '#REF!', not a number"),
        ("case0,1,1\n00,1,1\n", "has no header"),
        ("id,a,b\n", "has no point"),
    ],
)
def test_faults_of_points_are_named(recipe, content, message):
    recipe.source("x", np.zeros((11, 6, 7)))
    (recipe.folder / "points.csv").write_text(content)
    assert message in recipe.messages(POINTS, VOXEL)
