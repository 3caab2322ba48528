"""Points in the world land on the voxels that SimpleITK finds for them."""

import numpy as np
import pytest
import SimpleITK
from scipy.spatial.transform import Rotation

NUMBERS = np.arange(9 * 14 * 12, dtype="i2").reshape(9, 14, 12)
VOXEL = {"x": {"source": "x", "size": [1, 1, 1], "squeeze": True}}


def scans(recipe, rng, ending, numbers=NUMBERS):
    """Writes two scans. Gives rows of id and x, y and z in LPS, and the value at each."""
    rows, values = [], []
    rank = numbers.ndim
    for name in ("1.3.6.1", "1.3.6.2"):
        image = SimpleITK.GetImageFromArray(numbers)
        image.SetSpacing([0.7, 0.8, 2.5][:rank])
        image.SetOrigin(rng.uniform(-200, 200, rank).tolist())
        if rank == 3:
            image.SetDirection(Rotation.from_euler("xyz", rng.uniform(-0.4, 0.4, 3)).as_matrix().ravel().tolist())
        SimpleITK.WriteImage(image, recipe.folder / f"{name}{ending}")
        for index in rng.integers(0, image.GetSize(), (20, rank)) + rng.uniform(-0.45, 0.45, (20, rank)):
            point = image.TransformContinuousIndexToPhysicalPoint(index.tolist())
            rows.append((name, np.array(point)))
            values.append(image[image.TransformPhysicalPointToIndex(point)])
    recipe.sources["x"] = {"path": "{id}" + ending}
    return rows, values


def points(recipe, header, rows, **keys):
    lines = [header, *(",".join([name, *map(str, numbers)]) for name, numbers in rows)]
    (recipe.folder / "points.csv").write_text("\n".join(lines))
    return {"kind": "points", "path": "points.csv", "shuffle": False, **keys}


@pytest.mark.parametrize("keys", [{}, {"orientation": "RAS", "transpose": [2, 0, 1]}], ids=str)
def test_as_luna_gives_them(recipe, rng, keys):
    rows, values = scans(recipe, rng, ".mhd")
    rows = [(name, [*point, 6.5]) for name, point in rows]
    sampler = points(recipe, "seriesuid,coordX,coordY,coordZ,diameter_mm", rows, space="world")
    tensors = recipe.dump(sampler, VOXEL, **keys)
    assert tensors["x"].tolist() == values
    assert set(tensors["diameter_mm"].tolist()) == {6.5}
    assert "sampler.space: world" in recipe.messages(sampler | {"space": None}, VOXEL)


def test_under_spacing_the_centre_is_the_nearest_voxel(recipe, rng):
    rows, _ = scans(recipe, rng, ".mha")
    fields = {"x": VOXEL["x"] | {"geometry": True}}
    tensors = recipe.dump(points(recipe, "id,x,y,z", rows, space="world"), fields, spacing=[0.5, 0.4, 0.35])
    ras = np.array([[-x, -y, z, 1] for _, (x, y, z) in rows])
    assert np.abs(np.linalg.solve(tensors["x_affine"], ras[..., None])[:, :3]).max() <= 0.5


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd"])
def test_where_tools_differ_the_space_must_be_named(recipe, rng, ending):
    rows, values = scans(recipe, rng, ending)
    sampler = points(recipe, "id,x,y,z", rows)
    assert "write space: LPS" in recipe.messages(sampler | {"space": "world"}, VOXEL)
    assert "whether sampler.space is LPS or RAS" in recipe.messages(sampler | {"space": "RAS"}, VOXEL)
    assert recipe.dump(sampler | {"space": "LPS"}, VOXEL)["x"].tolist() == values
    sampler = points(recipe, "id,r,a,s", [(name, point * [-1, -1, 1]) for name, point in rows], space="RAS")
    assert recipe.dump(sampler, VOXEL)["x"].tolist() == values


def test_headings_give_axes_and_units(recipe, rng):
    rows, values = scans(recipe, rng, ".mha")
    header = ["z (cm)", "y (cm)", "x (cm)"]
    sampler = points(recipe, ",".join(["id", *header]), [(name, p[::-1] / 10) for name, p in rows], space="world")
    assert recipe.dump(sampler, VOXEL)["x"].tolist() == values
    assert recipe.dump(sampler | {"coordinates": header}, VOXEL, unit="mm")["x"].tolist() == values


def test_a_plane(recipe, rng):
    rows, values = scans(recipe, rng, ".mha", NUMBERS[0])
    fields = {"x": {"source": "x", "size": [1, 1], "squeeze": True}}
    assert recipe.dump(points(recipe, "id,x,y", rows, space="world"), fields)["x"].tolist() == values


def test_an_array_with_no_header_needs_a_stated_place(recipe):
    recipe.source("x", [NUMBERS])
    sampler = points(recipe, "id,x,y,z", [("00", [106, 52, 8])], space="world")
    assert "does not say where it lies" in recipe.messages(sampler, VOXEL)
    for offset, center in [([0, 50, 100], [2, 2, 3]), ([4, 50, 96], [1, 2, 5])]:
        recipe.source("x", [NUMBERS], spacing=[4, 1, 2], offset=offset)
        assert recipe.dump(sampler, VOXEL)["center"].tolist() == [center]
    assert "no left or right" in recipe.messages(sampler | {"space": "LPS"}, VOXEL)
