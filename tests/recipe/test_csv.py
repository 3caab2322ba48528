"""Which row of a table is its header, what its numbers mean, and which axes its points go to."""

import itertools
import shutil

import nibabel
import numpy as np
import pytest

WHOLE = {"kind": "whole", "shuffle": False}
NUMBER = {"x": {"source": "x"}}
MANIFEST = {"manifest": "cases.csv"}
POINTS = {"kind": "points", "path": "points.csv", "shuffle": False}


@pytest.fixture
def table(recipe):
    """Saves a manifest for subjects whose one voxel is their number: 00 to 02, also named ann, bob and cy."""
    recipe.source("x", [np.full(1, s) for s in range(3)])
    for number, name in enumerate(["ann", "bob", "cy"]):
        for alias in [name, f"c{number}"]:
            np.save(recipe.folder / "x" / f"{alias}.npy", np.full(1, number))
    return (recipe.folder / "cases.csv").write_text


@pytest.mark.parametrize(
    "content",
    [
        "patient,group,age\nc0,control,61\nc1,case,55\nc2,control,40\n",
        "patient,group\nann,Case\nbob,control\ncy,control\n",
        "patient,role\n\nann,parent\n\nbob,subject\n\ncy,parent\n",
        "patient,state\nc0,TX\nc1,ID\nc2,NY\n",
        "patient,group,\nc0,case,moved\nc1,control\nc2,control\n",
        "patient;note\nann;new, case\nbob;old, control\ncy;old, control\n",
        "Our cohort\npatient,group\nann,case\nbob,control\ncy,case\n",
        "Cohort, spring\nid,site\nann,Oslo\nbob,Rome\ncy,Oslo\n",
        "Cohort, spring\nsite,case,sex\nOslo,ann,f\nRome,bob,m\nOslo,cy,m\n",
        "Exported,2024-05-01,\npatient,group,age\nann,case,61\nbob,control,55\ncy,case,40\n",
        "Subject\nid,site\nann,Oslo\nbob,Rome\ncy,Oslo\n",
        "Lungs, left, spring\nID\nann\nbob\ncy\n",
        "a, b\nc, d\nid;size, mm\nann;1,5\nbob;2,5\ncy;3,5\n",
        "id,2023,2024\n00,1,2\n01,1,2\n02,1,2\n",
        "smoker,id\nsmoker,ann\nnever,bob\nsmoker,cy\n",
        ",patient,group\n0,ann,case\n1,bob,control\n2,cy,control\n",
    ],
)
def test_every_row_below_the_header_is_a_subject(recipe, table, content):
    table(content)
    assert recipe.dump(WHOLE, NUMBER, subjects=MANIFEST)["x"].ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("c0\nc1\nc2\n", "cases.csv:1: has no header"),
        ("c0,control\nc1,case\nc2,control\n", "cases.csv:1: has no header"),
        ("c0,case\nc1,control\nc2,control\n", "cases.csv:1: has no header"),
        ("Cohort\nann,case,61\nbob,control,55\n", "cases.csv:2: has no header"),
        ("c0,Oslo\nid,site\nc1,Rome\n", "cases.csv:1: either this line or line 2 could be the header"),
        ("patient,state\nann,ID\nbob,TX\n", "either this line or line 2 could be the header"),
    ],
)
def test_a_row_of_data_is_not_taken_for_the_header(recipe, table, content, message):
    table(content)
    assert message in recipe.messages(WHOLE, NUMBER, subjects=MANIFEST)


@pytest.mark.parametrize("where", [{}, {"where": {"site": "a"}}], ids=["all", "where"])
@pytest.mark.parametrize("step", [1, -1], ids=["before", "after"])
@pytest.mark.parametrize(
    ("delimiter", "cell", "other_dose", "other_age", "expected"),
    [
        (";", "1.234", "2.5", "7", 1.234),
        (";", "1.234", "2", "7.5", 1.234),
        ("\t", "1,234", "2,5", "7", 1.234),
        (";", "1,234", "2", "7", 1.234),
        (";", "1,234", "2,5", "7.5", 1.234),
        (";", "1,234", "2.5", "7", None),
        (";", "1,234", "2.5", "7,5", None),
        (";", "1,234", "2", "7,000,000", None),
        ("\t", "1.234", "2", "7,5", None),
        (";", "1.234", "2", "7", None),
    ],
)
def test_a_file_has_one_decimal_rule(recipe, table, where, step, delimiter, cell, other_dose, other_age, expected):
    rows = [["b", "01", other_dose, other_age], ["a", "00", cell, "7"]][::step]
    table("\n".join(delimiter.join(row) for row in [["site", "id", "dose", "age"], *rows]))
    job = (WHOLE, NUMBER | {"dose": {"column": "dose"}})
    if expected is None:
        assert "may mean thousands or a fraction" in recipe.messages(*job, subjects=MANIFEST | where)
    else:
        assert recipe.dump(*job, subjects=MANIFEST | where)["dose"][0] == expected


def point(recipe, header, row, shape=(5, 6, 7), sampler=None, source=None, **keys):
    """The stored index of the voxel that the one point gives, and its further numbers."""
    recipe.source("x", [np.arange(np.prod(shape)).reshape(shape)], **source or {})
    (recipe.folder / "points.csv").write_text(f"{header}\n{row}\n")
    tensors = recipe.dump(POINTS | (sampler or {}), {"v": {"source": "x", "size": [1] * len(shape)}}, **keys)
    further = {name: tensors[name].item() for name in set(tensors) - {"v", "subject", "center", "index", "valid"}}
    return np.unravel_index(tensors["v"].item(), shape), further


@pytest.mark.parametrize("transpose", [[0, 1, 2], [2, 1, 0], [1, 2, 0]])
@pytest.mark.parametrize("order", list(itertools.permutations("xyz")))
def test_points_go_to_the_axes_of_their_names(recipe, order, transpose):
    row = ",".join(str({"z": 1, "y": 2, "x": 6}[axis]) for axis in order)
    assert point(recipe, "id," + ",".join(order), "00," + row, transpose=transpose) == ((1, 2, 6), {})


@pytest.mark.parametrize(
    ("header", "row", "further"),
    [
        ("ID,X,Y,Z", "00,3,2,1", {}),
        ("id,size,x,y,z", "00,4,3,2,1", {"size": 4}),
        ("x,y,z,id", "3,2,1,00", {}),
        ("id,coordX,coordY,coordZ", "00,3,2,1", {}),
        ("id,class,X (px),Y (px),Z (px)", "00,4,3,2,1", {"class": 4}),
        ("id,x,y,slice", "00,3,2,1", {}),
        ("id,slice,row,col,y", "00,1,2,3,4", {"y": 4}),
        ("id,k,j,i,dx,dy,dz", "00,1,2,3,4,4,4", {"dx": 4, "dy": 4, "dz": 4}),
    ],
)
def test_headings_of_coordinates(recipe, header, row, further):
    assert point(recipe, header, row) == ((1, 2, 3), further)


def test_points_that_may_not_be_indices_in_our_order_are_refused(recipe):
    values = np.arange(4 * 5 * 6, dtype="i2").reshape(4, 5, 6)
    nibabel.Nifti1Image(values, np.eye(4)).to_filename(recipe.folder / "a.nii")
    recipe.sources["x"] = {"path": "{id}.nii"}
    fields = {"v": {"source": "x", "size": [1, 1, 1]}}
    (recipe.folder / "points.csv").write_text("id,x (mm),y (mm),z (mm)\na,1,2,3\n")
    assert "x (mm) is a length" in recipe.messages(POINTS, fields)
    (recipe.folder / "points.csv").write_text("id,i,j,k\na,1,2,3\n")
    assert "[k, j, i]" in recipe.messages(POINTS, fields)
    assert recipe.dump(POINTS | {"coordinates": ["k", "j", "i"]}, fields)["v"].item() == values[1, 2, 3]


def test_points_of_other_ranks_and_stated_axes(recipe):
    assert point(recipe, "id,x,y", "00,6,2", (6, 7))[0] == (2, 6)
    assert point(recipe, "id,x,y,z,t", "00,3,2,1,0", (4, 4, 4, 4))[0] == (0, 1, 2, 3)
    assert point(recipe, "id,x,y,z", "00,3,2,1", sampler={"coordinates": ["x", "y", "z"]})[0] == (3, 2, 1)
    assert point(recipe, "id,z,y,x", "00,1,2,3", source={"axes": "xyz"})[0] == (3, 2, 1)


def test_points_of_other_subjects_are_reported_only_if_no_file_has_their_id(recipe):
    recipe.source("x", np.zeros((3, 4)))
    job = (POINTS, {"v": {"source": "x", "size": [1]}})
    (recipe.folder / "points.csv").write_text("id,x\n00,1\n01,1\n02,1\n")
    assert "left out" not in recipe.messages(*job, status=0, subjects={"ids": "00"})
    (recipe.folder / "points.csv").write_text("id,x\n00,1\n01,1\n0,2\n0,3\n")
    shutil.rmtree(recipe.folder / "out")
    assert "2 rows have ids that no file has" in recipe.messages(*job, status=0, subjects={"ids": "00"})
