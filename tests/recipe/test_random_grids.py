"""Two sources on random grids give what SimpleITK and rasterio resample, in fields, samplers, masks and statistics."""

import itertools

import nibabel as nib
import numpy as np
import pytest
import rasterio
import SimpleITK as sitk
from grids import moved, nifti, placed
from programs import MIB, Daemon, dump, sparse_npy
from rasterio.warp import Resampling, reproject
from scipy.spatial.transform import Rotation

OUTSIDE = 255
CHANGES = ["flipped", "swapped", "oblique", "shifted", "coarser", "cropped", "other units"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with Daemon(tmp_path_factory.getbasetemp()) as daemon:
        yield daemon.address


def random_grids(rng, changes):
    """The reference's shape and affine, and another's, with shapes in the order x, y, z."""
    shape = rng.integers(12, 20, 3)
    turn = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() if rng.random() < 0.5 else np.eye(3)
    affine = nib.affines.from_matvec(turn * rng.uniform(0.6, 2, 3), rng.uniform(-40, 40, 3))
    own, step = shape.copy(), np.eye(4)  # from the other's indices to the reference's
    if "cropped" in changes:
        step[:3, 3] = rng.integers(-2, 5, 3)
        own -= rng.integers(1, 5, 3)
    if "coarser" in changes:
        factors = rng.uniform(1.2, 3, 3)
        step = step @ nib.affines.from_matvec(np.diag(factors), (factors - 1) / 2)
        own = np.ceil(own / factors).astype(int)
    if "shifted" in changes:
        step[:3, 3] += rng.uniform(-2, 2, 3)
    if "flipped" in changes:
        signs = rng.permutation([-1, 1, rng.choice([-1, 1])])
        step = step @ nib.affines.from_matvec(np.diag(signs), (own - 1) * (signs < 0))
    if "swapped" in changes:
        order = [[1, 0, 2], [2, 1, 0], [1, 2, 0]][rng.integers(3)]
        step, own = step[:, [*order, 3]], own[order]
    other = affine @ step
    if "oblique" in changes:
        middle = nib.affines.apply_affine(affine, (shape - 1) / 2)
        tilt = Rotation.from_rotvec(rng.normal(size=3) * 0.4).as_matrix()
        other = nib.affines.from_matvec(tilt, middle - tilt @ middle) @ other
    return (shape, affine), (own, other)


def in_itk(array, affine):
    image = sitk.GetImageFromArray(array)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing)
    image.SetDirection((affine[:3, :3] / spacing).ravel())
    image.SetOrigin(affine[:3, 3])
    return image


def resampled(array, affine, shape, onto, interpolator, outside):
    grid = in_itk(np.zeros(shape[::-1], "u1"), onto)
    return sitk.GetArrayFromImage(sitk.Resample(in_itk(array, affine), grid, sitk.Transform(), interpolator, outside))


class Scene:
    """A reference `ref`, and an image `x` and a label `y` on another grid."""

    def __init__(self, recipe, seed):
        self.rng = rng = np.random.default_rng(seed)
        alone = seed < len(CHANGES)
        changes = [CHANGES[seed]] if alone else [change for change in CHANGES if rng.random() < 0.6]
        (self.shape, self.affine), (self.own, self.other) = random_grids(rng, changes)
        self.reference = rng.random(self.shape[::-1], "f4")
        self.x = rng.random(self.own[::-1], "f4")
        self.y = rng.integers(0, 4, self.own[::-1], "u1")
        factor, unit = (1000, "micron") if "other units" in changes else (1, "mm")
        stored = np.diag([factor, factor, factor, 1]) @ self.other
        recipe.sources = {
            "ref": {"path": nifti(recipe.folder / "ref.nii", self.reference, self.affine)},
            "x": {"path": nifti(recipe.folder / "x.nii", self.x, stored, unit), "aligned": False},
            "y": {"path": nifti(recipe.folder / "y.nii", self.y, stored, unit), "aligned": False, "kind": "label"},
        }

    def label_on_reference(self, outside):
        return resampled(self.y, self.other, self.shape, self.affine, sitk.sitkNearestNeighbor, outside)


@pytest.mark.parametrize("seed", range(24))
def test_fields_agree_with_simpleitk(recipe, address, seed):
    scene = Scene(recipe, seed)
    shape, onto, keys = scene.shape, scene.affine, {}
    if seed % 3 == 2:
        spacing = scene.rng.uniform(0.8, 1.6, 3)
        shape = np.round(shape * np.linalg.norm(onto[:3, :3], axis=0) / spacing).astype(int)
        density = scene.shape / shape
        onto = onto @ nib.affines.from_matvec(np.diag(density), (density - 1) / 2)
        keys = {"spacing": dict(zip("xyz", spacing, strict=True)), "unit": "mm"}
    order = scene.rng.permutation(3).tolist()
    size = shape[::-1][order].tolist()
    fields = {
        "x": {"source": "x", "size": size, "fill": -1, "interpolation": "linear", "inside": True, "geometry": True},
        "y": {"source": "y", "size": size, "fill": OUTSIDE, "interpolation": "nearest"},
    }
    tensors = recipe.dump({"kind": "grid"}, fields, "--address", address, reference="ref", transpose=order, **keys)
    # A voxel that lies on a boundary may go either way, so each must agree on some side of it.
    images, labels = [], []
    for nudge in itertools.product([-2e-4, 2e-4], repeat=3):
        near = moved(onto, *nudge)
        images.append(resampled(scene.x, scene.other, shape, near, sitk.sitkLinear, -1).transpose(order))
        labels.append(resampled(scene.y, scene.other, shape, near, sitk.sitkNearestNeighbor, OUTSIDE).transpose(order))
    assert (tensors["y"] != OUTSIDE).any() and (tensors["y"][0] == labels).any(axis=0).all()
    assert np.abs(tensors["x"][0] - images).min(axis=0).max() < 2e-3
    np.testing.assert_array_equal(tensors["x_inside"], tensors["x"] != -1)
    np.testing.assert_allclose(tensors["x_affine"][0], onto[:, [*(2 - np.array(order)), 3]], atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_samplers_and_masks_agree_with_simpleitk(recipe, address, seed):
    scene = Scene(recipe, seed)
    label = scene.label_on_reference(0)
    fields = {"ref": {"source": "ref", "size": [1, 1, 1]}}
    options = {"reference": "ref", "batch": 4096}
    centers = recipe.dump({"kind": "dense", "mask": "y"}, fields, "--address", address, **options)["center"]
    found = np.zeros(label.shape, int)
    np.add.at(found, tuple(centers.T), 1)
    assert (found != (label > 0)).mean() < 2e-3
    sampler = {"kind": "label", "source": "y", "classes": {2: 1}, "samples": 200}
    centers = recipe.dump(sampler, fields, "--address", address, **options)["center"]
    assert (label[tuple(centers.T)] == 2).mean() > 0.99
    centers = recipe.dump({"kind": "dense", "within": "y"}, fields, "--address", address, **options)["center"]
    covered = scene.label_on_reference(OUTSIDE) != OUTSIDE
    assert covered[tuple(centers.T)].all() and len(centers) > covered.sum() / 8


@pytest.mark.parametrize("seed", [2, 4, 5, 8, 9, 10])
def test_statistics_take_a_mask_from_another_grid(recipe, address, seed):
    scene = Scene(recipe, seed)
    marks = (scene.reference > 0.5).astype("u1")
    recipe.sources["marks"] = {"path": nifti(recipe.folder / "marks.nii", marks, scene.affine), "kind": "label"}
    size = scene.shape[::-1].tolist()
    fields = {
        "ref": {"source": "ref", "size": size, "normalize": {"kind": "zscore", "mask": "y"}},
        "masked": {"source": "x", "size": size, "normalize": {"kind": "zscore", "mask": "marks"}},
        "plain": {"source": "x", "size": size, "normalize": "zscore"},
        "x": {"source": "x", "size": size, "inside": True},
    }
    tensors = recipe.dump({"kind": "grid"}, fields, "--address", address, reference="ref")
    kept = scene.reference[scene.label_on_reference(0) > 0]
    np.testing.assert_allclose(tensors["ref"][0, 0], (scene.reference - kept.mean()) / kept.std(), atol=5e-3)
    marks_on_x = resampled(marks, scene.affine, scene.own, scene.other, sitk.sitkNearestNeighbor, OUTSIDE)
    inside = tensors["x_inside"]
    kept = scene.x[marks_on_x == 1]
    np.testing.assert_allclose(tensors["masked"][inside], (tensors["x"][inside] - kept.mean()) / kept.std(), atol=5e-3)
    # Stored voxels that straddle the reference's edge may count too.
    kept = scene.x[marks_on_x != OUTSIDE]
    np.testing.assert_allclose(tensors["plain"][inside], (tensors["x"][inside] - kept.mean()) / kept.std(), atol=0.2)


@pytest.mark.parametrize("seed", range(8))
def test_rasters_agree_with_rasterio(recipe, address, seed):
    rng = np.random.default_rng(seed)
    grid = rasterio.Affine(10, 0, 500000, 0, -10, 4100000)
    other = grid @ rasterio.Affine.translation(*rng.uniform(-4, 12, 2))
    other @= rasterio.Affine.rotation(rng.uniform(-30, 30) * (seed % 2)) @ rasterio.Affine.scale(*rng.uniform(1, 4, 2))
    if seed % 4 >= 2:
        other @= rasterio.Affine(1, 0, 0, 0, -1, 14)  # south up
    arrays = {"a": rng.random((40, 50), "f4"), "b": rng.random((14, 17), "f4"), "y": rng.integers(0, 9, (14, 17), "u1")}
    for name, array in arrays.items():
        place = {"crs": "EPSG:32633", "transform": grid if name == "a" else other}
        with rasterio.open(
            recipe.folder / f"{name}.tif", "w", "GTiff", *array.shape[::-1], 1, dtype=array.dtype, **place
        ) as file:
            file.write(array, 1)
    recipe.sources = {"bands": {"path": ["b.tif", "a.tif"]}, "y": {"path": "y.tif", "kind": "label"}}
    fields = {
        "bands": {"source": "bands", "size": [40, 50], "fill": -1},
        "y": {"source": "y", "size": [40, 50], "fill": OUTSIDE},
    }
    tensors = recipe.dump({"kind": "grid"}, fields, "--address", address)

    def warped(name, resampling, outside):
        out = np.full((40, 50), outside, arrays[name].dtype)
        places = {"src_transform": other, "dst_transform": grid, "src_crs": "EPSG:32633", "dst_crs": "EPSG:32633"}
        return reproject(arrays[name], out, resampling=resampling, dst_nodata=outside, XSCALE=1, YSCALE=1, **places)[0]

    np.testing.assert_array_equal(tensors["bands"][0, 1], arrays["a"])
    np.testing.assert_array_equal(tensors["y"][0, 0], warped("y", Resampling.nearest, OUTSIDE))
    np.testing.assert_allclose(tensors["bands"][0, 0], warped("b", Resampling.bilinear, -1), atol=1e-3)


def test_threads_transport_batch_and_ranks_change_no_byte(recipe):
    Scene(recipe, 2)
    sampler = {"kind": "label", "source": "y", "samples": 12, "foreground": 0.5}
    fields = {
        "x": {"source": "x", "size": [8, 9, 10], "normalize": {"kind": "zscore", "mask": "y"}},
        "y": {"source": "y", "size": [8, 9, 10], "fill": OUTSIDE},
    }
    keys = {"reference": "ref", "augment": ["nnunet", {"elastic": {"p": 0.5}}]}
    expected = recipe.dump(sampler, fields, **keys)
    for threads, io, transport in [(1, "mmap", "grpc"), (5, "pread", "shm")]:
        with Daemon(recipe.folder, "--threads", threads, "--io", io, "--cache-size", 0) as daemon:
            flags = ["--address", daemon.address, "--transport", transport, "--rank", 1, "--world", 2]
            tensors = dump(recipe.spec(sampler, fields, batch=2, **keys), *flags)
        for name, tensor in tensors.items():
            assert tensor.tobytes() == expected[name][tensors["index"]].tobytes(), name


def test_a_coarse_mask_of_a_vast_image_needs_no_list_and_little_memory(recipe, rng):
    sparse_npy(recipe.folder / "x.npy", (200_000, 160_000), "u1")
    tissue = rng.random((100, 80)) < 0.3
    np.save(recipe.folder / "tissue.npy", tissue)
    recipe.sources = {
        "x": {"path": "x.npy", "spacing": [1, 1]},
        "tissue": {"path": "tissue.npy", "kind": "label", "spacing": [2000, 2000], "offset": [999.5, 999.5]},
    }
    spec = recipe.spec({"kind": "uniform", "mask": "tissue", "samples": 300}, {"x": {"source": "x", "size": [2, 2]}})
    with Daemon(recipe.folder, "--memory", "80MiB", "--cache-dir", recipe.folder / "cache") as daemon:
        centers = dump(spec, "--address", daemon.address)["center"]
        assert daemon.peak_rss() <= 80 * MIB
    assert tissue[tuple(centers.T // 2000)].all() and len(np.unique(centers % 2000)) > 400
    assert sum(path.stat().st_size for path in (recipe.folder / "cache").rglob("*.mask")) < 100_000


def test_whole_voxels_apart_stays_a_copy(recipe, address):
    """No float32 holds these."""
    ids = 2**60 + np.arange(4 * 5 * 6).reshape(4, 5, 6)
    recipe.sources = {
        "a": {"path": nifti(recipe.folder / "a.nii", np.zeros((6, 7, 8), "u1"), placed())},
        "b": {"path": nifti(recipe.folder / "b.nii", ids[..., ::-1], placed((-0.8, 0.8, 2), (-9 + 0.8 * 7, -7.2, 28)))},
    }
    fields = {name: {"source": name, "size": [6, 7, 8]} for name in "ab"}
    expected = np.zeros((6, 7, 8), "i8")
    expected[:3, 1:6, 2:] = ids[1:]
    np.testing.assert_array_equal(recipe.dump({"kind": "grid"}, fields, "--address", address)["b"][0, 0], expected)
