"""Fields of sources on other grids, of pyramids, and their affines, against SimpleITK and SciPy."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import zarr
from oracle import augment
from programs import Daemon, dump
from scipy import ndimage
from scipy.spatial.transform import Rotation

WARPS = [{"rotate": {"degrees": [-40, 40]}}, {"scale": {"factor": [0.7, 1.4]}}, {"flip": {}}]
ELASTIC = {"elastic": {"magnitude": 2, "spacing": 6}}


def save(recipe, name, zyx, turn, voxel, middle, **keys):
    """Returns the affine from its indices, slowest first, to the world."""
    matrix = turn * voxel
    affine = nibabel.affines.from_matvec(matrix, middle - matrix @ (np.array(zyx.shape[::-1]) - 1) / 2)
    nibabel.save(nibabel.Nifti1Image(zyx.T, affine), recipe.folder / f"{name}.nii")
    recipe.sources[name] = {"path": f"{name}.nii", **keys}
    return nibabel.load(recipe.folder / f"{name}.nii").affine[:, [2, 1, 0, 3]]


def random_turn(rng, kind):
    swapped = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    angles = {"straight": [0, 0, 0], "in plane": [0, 0, 0.4], "oblique": rng.uniform(-0.5, 0.5, 3)}[kind]
    return Rotation.from_rotvec(angles).as_matrix() @ swapped


def apply(affine, positions):
    return np.moveaxis(nibabel.affines.apply_affine(affine, np.moveaxis(positions, 0, -1)), -1, 0)


def ome(path, levels, kind="image"):
    """`levels` has each array with its factor."""
    datasets = []
    for number, (array, factor) in enumerate(levels):
        zarr.create_array(path / str(number), data=array, chunks=(32, 32), compressors=None)
        moves = [
            {"type": "scale", "scale": [factor] * 2},
            {"type": "translation", "translation": [(factor - 1) / 2] * 2},
        ]
        datasets.append({"path": str(number), "coordinateTransformations": moves})
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    zarr.open_group(path).attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}
    return {"path": path.name, "kind": kind}


@pytest.mark.parametrize("kind", ["straight", "in plane", "oblique"])
@pytest.mark.parametrize("seed", range(2))
def test_placed_fields_equal_simpleitk(recipe, kind, seed):
    rng = np.random.default_rng(seed)
    save(recipe, "ref", np.zeros((14, 17, 19), "f4"), np.eye(3), [1, 1.1, 1.2], np.zeros(3))
    where = random_turn(rng, kind), rng.uniform(1.3, 2.5, 3), rng.uniform(-4, 4, 3)
    save(recipe, "x", rng.random((9, 10, 11), "f4"), *where)
    save(recipe, "y", rng.integers(1, 4, (9, 10, 11), "u1"), *where, kind="label")
    ways = {
        "linear": ("x", "auto", sitk.sitkLinear),
        "cubic": ("x", "cubic", sitk.sitkBSpline),
        "nearest": ("y", "auto", sitk.sitkNearestNeighbor),
        "vote": ("y", "vote", sitk.sitkLabelLinear),
    }
    fields = {name: {"source": way[0], "interpolation": way[1], "fill": 9} for name, way in ways.items()}
    tensors = recipe.dump({"kind": "whole"}, fields, reference="ref")
    reference = sitk.ReadImage(recipe.folder / "ref.nii")
    for name, (source, _, interpolator) in ways.items():
        moving = sitk.ReadImage(recipe.folder / f"{source}.nii")
        expected = sitk.GetArrayFromImage(sitk.Resample(moving, reference, sitk.Transform(), interpolator, 9))
        agrees = np.isclose(tensors[name][0, 0], expected, atol=3e-4)
        if name == "cubic":
            # ITK mirrors the outermost half voxel, and here it is constant.
            agrees = agrees[ndimage.binary_erosion(expected != 9, np.ones((5, 5, 5)))]
        assert (expected != 9).mean() > 0.1 and agrees.mean() > 0.998, name


@pytest.mark.parametrize("pad", ["constant", "edge", "reflect"])
@pytest.mark.parametrize("steps", [WARPS, [*WARPS, ELASTIC]], ids=["affine", "elastic"])
@pytest.mark.parametrize("kind", ["straight", "in plane", "oblique"])
def test_placing_and_augmentation_are_one_resample(recipe, rng, kind, steps, pad):
    shape, size = np.array([12, 15, 40]), [10, 12, 30]
    reference = save(recipe, "ref", np.zeros(shape, "f4"), np.eye(3), [1, 1, 2], np.zeros(3))
    image = rng.random((33, 34, 35), "f4")
    own = save(recipe, "x", image, random_turn(rng, kind), [2.1, 2.2, 2.3], rng.uniform(-2, 2, 3))
    field = {"source": "x", "size": size, "pad": pad, "inside": True}
    tensors = recipe.dump({"kind": "uniform", "samples": 3}, {"x": field}, reference="ref", augment=steps)
    for row, center in enumerate(tensors["center"]):
        positions = augment.Draws(steps, 0, 0, row).positions(center, size, size, voxel=[2, 1, 1])
        _, inside, doubtful = augment.resample(np.zeros(shape), positions, 0)
        top = (shape - 1).reshape(3, 1, 1, 1)
        padded = {
            "constant": positions,
            "edge": positions.clip(0, top),
            "reflect": top - abs(top - positions % (2 * top)),
        }
        expected = ndimage.map_coordinates(image, apply(np.linalg.solve(own, reference), padded[pad]), order=1)
        expected = np.where(inside | (pad != "constant"), expected, 0)
        np.testing.assert_allclose(tensors["x"][row, 0][~doubtful], expected[~doubtful], atol=3e-4)
        np.testing.assert_array_equal(tensors["x_inside"][row, 0][~doubtful], inside[~doubtful])


@pytest.mark.parametrize("kind", ["straight", "oblique"])
def test_a_finer_source_skips_no_voxel(recipe, rng, kind):
    save(recipe, "ref", np.zeros((8, 8, 8), "f4"), np.eye(3), [4, 4, 4], np.zeros(3))
    turn = random_turn(rng, kind)
    noise = rng.standard_normal((70, 70, 70), "f4")
    own = save(recipe, "x", noise, turn, [1, 1, 1], np.zeros(3))
    save(recipe, "x", apply(own, np.indices(noise.shape))[0].astype("f4") + noise, turn, [1, 1, 1], np.zeros(3))
    [[patch]] = recipe.dump({"kind": "whole"}, {"x": {"source": "x"}}, reference="ref")["x"]
    assert np.sqrt(np.mean((patch - 4 * (np.arange(8) - 3.5)) ** 2)) < 0.15


@pytest.mark.parametrize(("scale", "level"), [(1, 1), (1.9, 1), (2, 2), ([8, 3], 2), (7, 4), (8, 8), (40, 8)], ids=str)
def test_a_field_reads_the_coarsest_level_that_is_fine_enough(recipe, scale, level):
    levels = [(np.full((203 // factor, 207 // factor), factor, "u1"), factor) for factor in (1, 2, 4, 8)]
    recipe.sources = {"x": ome(recipe.folder / "x.zarr", levels), "y": ome(recipe.folder / "y.zarr", levels, "label")}
    fields = {name: {"source": name, "size": [6, 6], "scale": scale, "inside": True} for name in "xy"}
    tensors = recipe.dump({"kind": "dense", "stride": 20, "size": [1, 1]}, fields)
    step = np.broadcast_to(scale, 2)[:, None]
    for row, center in enumerate(tensors["center"]):
        places = center[:, None] - 0.5 + step * (np.arange(6) - 2.5)
        inside = np.outer(*(places >= -0.5) & (places < [[202.5], [206.5]]))
        for name in "xy":
            np.testing.assert_array_equal(tensors[name][row, 0], level * inside)
            np.testing.assert_array_equal(tensors[name + "_inside"][row, 0], inside)


def test_a_wide_view_of_a_pyramid_is_in_place_and_reads_little_more(recipe):
    y, x = np.indices((1536, 1536), "f4")
    ramp = y + 2 * x
    levels = [(ramp.reshape(-1, n, 1536 // n, n).mean((1, 3)), n) for n in (1, 2, 4, 8)]
    recipe.sources = {"x": ome(recipe.folder / "x.zarr", levels)}
    sampler = {"kind": "uniform", "samples": 1, "size": [600, 600]}

    def bytes_read(scale):
        with Daemon(recipe.folder, "--io", "pread", "--threads", 1) as daemon:
            spec = recipe.spec(sampler, {"x": {"source": "x", "size": [64, 64], "scale": scale}})
            with open(f"/proc/{daemon.process.pid}/io") as before, open(f"/proc/{daemon.process.pid}/io") as after:
                first = int(before.readline().split()[1])
                tensors = dump(spec, "--address", daemon.address)
                last = int(after.readline().split()[1])
        y, x = tensors["center"][0, :, None] - 0.5 + scale * (np.arange(64) - 31.5)
        np.testing.assert_allclose(tensors["x"][0, 0], y[:, None] + 2 * x, 1e-5)
        return last - first

    assert 64 * 64 * 4 < bytes_read(8) < 2 * bytes_read(1)


STEPS = [
    {"flip": {}},
    {"rot90": {}},
    {"rotate": {}},
    {"scale": {}},
    {"shear": {}},
    {"translate": {"voxels": 3}},
    {"elastic": {"magnitude": 0.5, "spacing": 8}},
]


@pytest.mark.parametrize("seed", range(16))
def test_an_affine_says_where_each_voxel_came_from(recipe, seed):
    """Each voxel holds its own place in the world, which linear interpolation keeps."""
    rng = np.random.default_rng(seed)
    where = random_turn(rng, "oblique"), rng.uniform(0.7, 2, 3), rng.uniform(-50, 50, 3)
    shape = (30, 31, 32)
    world = apply(save(recipe, "x", np.zeros(shape, "f4"), *where), np.indices(shape)).astype("f4")
    for name, values in zip("xyz", world, strict=True):
        save(recipe, name, values, *where)
    recipe.sources = {"x": {"path": ["x.nii", "y.nii", "z.nii"]}}
    steps = STEPS[seed : seed + 1] if seed < 8 else [STEPS[k] for k in rng.permutation(6)]
    keys = {"transpose": rng.permutation(3).tolist()} | [
        {},
        {"orientation": "LPS"},
        {"spacing": {"z": 1.1, "y": 1.2, "x": 1.3}},
    ][seed % 3]
    field = {"source": "x", "size": [5, 6, 6], "geometry": True}
    fields = {"x": field, "wide": field | {"size": [3, 1, 4], "scale": [1.5, 1, 0.5]}}
    sampler = [{"kind": "uniform", "samples": 4}, {"kind": "dense", "stride": 9}][seed % 2]
    margin = 12 if "spacing" in keys else 26
    tensors = recipe.dump(sampler | {"size": [margin] * 3}, fields, augment=steps, **keys)
    last = np.array(shape)[:, None, None, None] - 1.0
    own = np.linalg.inv(nibabel.load(recipe.folder / "x.nii").affine[:, [2, 1, 0, 3]])
    for name in fields:
        checked = 0
        assert tensors[name + "_affine"].dtype == "f8" and (tensors[name + "_affine"][:, 3] == [0, 0, 0, 1]).all()
        for patch, affine in zip(tensors[name], tensors[name + "_affine"], strict=True):
            expected = apply(affine, np.indices(patch.shape[1:]))
            indices = apply(own, expected)
            within = ((indices > 1) & (indices < last - 1)).all(0)
            checked += within.sum()
            np.testing.assert_allclose(patch[:, within], expected[:, within], atol=2 if seed == 6 else 1e-3)
        assert checked > 20


def test_time_is_left_alone_unless_asked(recipe):
    frames = np.broadcast_to(np.arange(5, dtype="f4")[:, None, None], (5, 9, 9))
    recipe.source("x", [frames], axes="tyx")
    field = {"x": {"source": "x", "size": [5, 3, 3]}}
    sampler = {"kind": "uniform", "samples": 8, "size": [5, 9, 9]}
    steps = [{"flip": {"p": 1}}, {"rotate": {}}, {"scale": {}}, {"rot90": {}}, {"shear": {}}, STEPS[-1]]
    np.testing.assert_allclose(recipe.dump(sampler, field, augment=steps)["x"] - frames[:, :3, :3], 0, atol=1e-5)
    backwards = recipe.dump(sampler, field, augment=[{"flip": {"p": 1, "axes": 0}}])["x"]
    assert (backwards == frames[::-1, :3, :3]).all()
