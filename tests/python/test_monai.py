"""patchfeed.monai, with MONAI's own transforms on whole volumes as the oracle."""

import subprocess
import sys

import nibabel as nib
import nrrd
import numpy as np
import patchfeed.monai
import pytest
import torch
from monai import transforms as T  # noqa: N812
from monai.data import DataLoader, Dataset, MetaTensor, decollate_batch
from PIL import Image
from scipy.spatial.transform import Rotation

KEYS = ["image", "label"]
SIZE = (8, 8, 8)
# Each subject has its own spacing and direction of axes, and the last is tilted too.
GRIDS = [
    ((31, 29, 12), np.diag([-0.83, -0.79, 3.7])),
    ((27, 14, 33), np.array([[0, 0, 0.91], [-1.07, 0, 0], [0, 2.3, 0]])),
    ((30, 26, 19), Rotation.from_rotvec([0.1, -0.2, 0.15]).as_matrix() @ np.diag([0.67, -0.97, 1.7])),
]


def save(path, array, steps):
    affine = np.eye(4)
    affine[:3] = np.c_[steps, [-11.5, 20.25, 7]]
    nib.Nifti1Image(array, affine).to_filename(path)
    return str(path)


def body_of(shape):
    return tuple(slice(1 + axis % 2, length - 1 - axis // 2) for axis, length in enumerate(shape))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """CTs whose body lies within air, and has a pocket of it. The list is in no order of names."""
    folder, random, entries = tmp_path_factory.mktemp("ct, scans"), np.random.default_rng(0), []
    for name, (shape, steps) in zip("cab", GRIDS, strict=True):
        image, label = np.full(shape, -1000, "i2"), np.zeros(shape, "u1")
        image[body_of(shape)] = random.integers(-300, 400, image[body_of(shape)].shape)
        image[3:12, 3:10, 3:8] = -1000
        label[14:20, 5:11, 4:9] = random.integers(1, 3, (6, 6, 5))
        paths = [save(folder / f"{name}{end}.nii.gz", one, steps) for end, one in [("", image), ("_seg", label)]]
        entries.append({**dict(zip(KEYS, paths, strict=True)), "site": name})
    return entries


@pytest.fixture(scope="module")
def brains(tmp_path_factory):
    """Four channels in one file and in four, 0 around the head."""
    folder, random, entries = tmp_path_factory.mktemp("brats"), np.random.default_rng(1), []
    for name in "ab":
        shape, steps = (20, 22, 13), np.diag([-1.0, -1, 1])
        image, label = np.zeros((*shape, 4), "f4"), np.zeros(shape, "u1")
        image[5:15, 4:19, 1:12] = random.uniform(1, 200, (10, 15, 11, 4)) * [1, 2, 3, 4]
        label[7:13, 7:14, 3:9] = random.integers(0, 5, (6, 7, 6))
        entries.append(
            {
                "image": save(folder / f"{name}.nii.gz", image, steps),
                "label": save(folder / f"{name}_seg.nii.gz", label, steps),
                "files": [save(folder / f"{name}_{i}.nii.gz", image[..., i], steps) for i in range(4)],
            }
        )
    return entries


def load():
    return [T.LoadImaged(KEYS), T.EnsureChannelFirstd(KEYS)]


def ras():
    return T.Orientationd(KEYS, "RAS")


def spacing(pixdim=(1.5, 1.5, 2.0)):
    return T.Spacingd(KEYS, pixdim, mode=("bilinear", "nearest"))


def window(low=-57, high=164, b_min=0.0):
    return T.ScaleIntensityRanged(["image"], low, high, b_min, 1.0, clip=True)


def foreground(**options):
    return T.CropForegroundd(KEYS, source_key="image", **{"allow_smaller": True} | options)


def pos_neg(size=SIZE, **options):
    return T.RandCropByPosNegLabeld(KEYS, "label", size, **{"num_samples": 4, "image_key": "image"} | options)


def rows_of(data, transforms, **options):
    with patchfeed.monai.Loader(data, T.Compose(transforms), **options) as loader:
        return [row for batch in loader for row in decollate_batch(batch)], loader


def in_python(loader):
    return [step.name for step in loader.plan if step.place == "python"]


def under(patch, volume):
    """The voxels of `volume` that lie where the patch's affine says."""
    grid = np.indices(patch.shape[1:]).reshape(patch.ndim - 1, -1)
    onto = np.linalg.solve(volume.affine.numpy(), patch.affine.numpy())
    places = onto[: len(grid), : len(grid)] @ grid + onto[: len(grid), 3:]
    np.testing.assert_allclose(places, places.round(), atol=2e-3)
    assert places.min() > -0.5
    return volume.as_tensor()[(slice(None), *places.round().astype(int))].reshape(-1, *patch.shape[1:])


def assert_close(got, wanted):
    got, wanted = torch.as_tensor(got.numpy()), torch.as_tensor(wanted.numpy())
    torch.testing.assert_close(got, wanted, rtol=0, atol=2e-4 + 1e-5 * wanted.float().abs().max().item())


def assert_whole(data, transforms, keys=KEYS, **options):
    rows, loader = rows_of(data, transforms, **options)
    assert len(rows) == len(data)
    for row, entry in zip(rows, data, strict=True):
        wanted = T.Compose(transforms)(entry)
        for key in keys:
            assert_close(row[key], wanted[key])
            np.testing.assert_allclose(row[key].affine, wanted[key].affine, atol=1e-4)
            assert row[key].meta["filename_or_obj"] == wanted[key].meta["filename_or_obj"]
    return loader


def assert_patches(data, before, crop, after=(), then=None, **options):
    """Returns each row with what MONAI has under it. `then` is the deterministic part of `after`."""
    rows, loader = rows_of(data, [*before, crop, *after], **options)
    volumes = [T.Compose(before)(entry) for entry in data]
    pairs = []
    for row in rows:
        wanted = {key: under(row[key], volumes[row["subject"]][key]) for key in KEYS}
        pairs.append((row, T.Compose(then or [])(wanted)))
        for key in KEYS if then is not None or not after else ["label"]:
            assert_close(row[key], pairs[-1][1][key])
    assert rows
    return pairs, loader


def spleen():
    return [*load(), window(), foreground(), ras(), spacing()]


def btcv():
    return [*load(), ras(), spacing(), window(-175, 250), foreground()]


def test_the_spleen_tutorial_runs_in_the_daemon(scans):
    assert in_python(assert_whole(scans, spleen())) == []
    pairs, loader = assert_patches(scans, spleen(), pos_neg(), batch_size=2)
    assert (in_python(loader), len(loader), len(pairs)) == ([], 2, 12)
    for row, _ in pairs:
        assert row["site"] == scans[row["subject"]]["site"]
        wanted = T.Compose(spleen())(scans[row["subject"]])
        np.testing.assert_array_equal(row["foreground_end_coord"], wanted["foreground_end_coord"])


def test_the_btcv_tutorials_run_in_the_daemon(scans):
    assert_whole(scans, btcv())
    after = [T.RandFlipd(KEYS, 0.5, [axis]) for axis in range(3)]
    after += [T.RandRotate90d(KEYS, 0.5, 3), T.RandShiftIntensityd(["image"], 0.1, prob=0.5)]
    before = [*btcv(), T.EnsureTyped(KEYS, device=torch.device("cpu"))]
    pairs, loader = assert_patches(scans, before, pos_neg(num_samples=12), after)
    assert in_python(loader) == []
    shifts = [row["image"].as_tensor() - wanted["image"] for row, wanted in pairs]
    assert all(shift.std() < 1e-3 and shift.abs().max() < 0.101 for shift in shifts)
    assert 8 < sum(shift.abs().mean() > 1e-3 for shift in shifts) < 28
    assert len({tuple(row["image"].affine[:3, :3].sign().flatten().tolist()) for row, _ in pairs}) > 8


class ConvertToMultiChannelBasedOnBratsClassesd(T.MapTransform):
    """As in the tutorial, a class of the user's own under the name of one of MONAI's, with other regions."""

    def __call__(self, data):
        data = dict(data)
        for key in self.keys:
            core = torch.logical_or(data[key] == 2, data[key] == 3)
            data[key] = torch.stack([core, torch.logical_or(core, data[key] == 1), data[key] == 2], axis=0).float()
        return data


def assert_brats(data, before, size):
    normalize = T.NormalizeIntensityd("image", nonzero=True, channel_wise=True)
    after = [*(T.RandFlipd(KEYS, 0.5, axis) for axis in range(3)), normalize]
    assert_patches(data, before, T.RandSpatialCropd(KEYS, size), after, then=[normalize])
    after += [T.RandScaleIntensityd("image", 0.1, prob=1.0), T.RandShiftIntensityd("image", 0.1, prob=1.0)]
    pairs, loader = assert_patches(data, before, T.RandSpatialCropd(KEYS, size), after)
    for row, wanted in pairs:
        plain, got = normalize(wanted)["image"].numpy().ravel(), row["image"].numpy().ravel()
        factor, offset = np.polyfit(plain, got, 1)
        np.testing.assert_allclose(got, factor * plain + offset, atol=1e-4)
        assert 1e-4 < abs(factor - 1) <= 0.1
        assert 1e-4 < abs(offset) <= 0.1
    return loader


def test_the_brats_tutorial_converts(brains):
    before = [T.LoadImaged(KEYS), T.EnsureChannelFirstd("image"), T.EnsureTyped(KEYS)]
    before += [ConvertToMultiChannelBasedOnBratsClassesd("label"), ras(), spacing((1.0, 1.0, 1.0))]
    assert in_python(assert_brats(brains, before, [16, 16, 9])) == ["ConvertToMultiChannelBasedOnBratsClassesd"]
    assert_whole(brains, [*before, T.NormalizeIntensityd("image", nonzero=True, channel_wise=True)])


def test_the_swin_brats_tutorial_runs_in_the_daemon_though_its_crop_pads(brains):
    data = [{"image": entry["files"], "label": entry["label"]} for entry in brains]
    before = [T.LoadImaged(KEYS), T.ConvertToMultiChannelBasedOnBratsClassesd("label")]
    assert in_python(assert_brats(data, [*before, foreground(k_divisible=[14] * 3)], [14] * 3)) == []
    assert_whole(data, [*before, T.NormalizeIntensityd("image", nonzero=True, channel_wise=True)])


BEFORE_THE_CROP = {
    "spacing, then orientation": lambda: [window(), spacing((1.3, 1.9, 2.2)), T.Orientationd(KEYS, "PIL")],
    "a crop, spacing, a crop and orientation": lambda: [
        *(window(), foreground(margin=(1, 0, 2)), spacing((1.3, 1.1, 1.9))),
        *(T.CenterSpatialCropd(KEYS, (11, 13, -1)), ras()),
    ],
    "a box after interpolated clipped values": lambda: [window(), spacing(), foreground()],
    "one's own foreground": lambda: [ras(), foreground(select_fn=lambda x: x > 390, margin=4, allow_smaller=False)],
    "padding, then scaling": lambda: [spacing(), T.BorderPadd(KEYS, [1, 2, 0]), window(b_min=-1.0)],
    # At 0, MONAI's own rounding errors of 1e-16 would count as foreground.
    "a crop, then padding": lambda: [
        *(window(), ras(), spacing(), foreground(select_fn=lambda x: x > 1e-9)),
        T.SpatialPadd(KEYS, (25, 9, 24)),
    ],
    "padding after one-hot": lambda: [T.AsDiscreted("label", to_onehot=3), T.ResizeWithPadOrCropd(KEYS, (9, 33, 9))],
    "statistics of stored voxels": lambda: [T.NormalizeIntensityd("image"), ras(), spacing()],
    "statistics of resampled ones": lambda: [spacing(), T.NormalizeIntensityd("image"), T.DivisiblePadd(KEYS, 8)],
    "statistics before a crop": lambda: [T.ScaleIntensityd("image"), foreground(), spacing()],
    "the range": lambda: [T.ScaleIntensityd("image")],
    "percentiles": lambda: [T.ScaleIntensityRangePercentilesd("image", 40, 90, -1, 1, clip=True)],
    "fixed numbers": lambda: [window(), T.NormalizeIntensityd("image", 0.4, 0.2), spacing(), window(-1, 1)],
    "labels": lambda: [T.MapLabelValued("label", [1, 2], [2, 7]), spacing(), T.CastToTyped("label", torch.int64)],
    "a function": lambda: [T.Lambdad("label", lambda x: (x > 1).float()), T.SpatialCropd(KEYS, (9, 9, 9), (12, 9, 8))],
}


@pytest.mark.parametrize("name", BEFORE_THE_CROP)
def test_patches_are_those_of_monais_volume(scans, name):
    before = [*load(), *BEFORE_THE_CROP[name]()]
    shapes = np.array([T.Compose(before)(entry)["image"].shape[1:] for entry in scans])
    # As large as can be, so that they reach every edge.
    assert_patches(scans, before, T.RandSpatialCropSamplesd(KEYS, shapes.min(0).tolist(), 6))


@pytest.mark.parametrize("name", ["spacing, then orientation", "statistics before a crop", "padding, then scaling"])
def test_whole_subjects_are_monais(scans, name):
    assert_whole(scans, [*load(), *BEFORE_THE_CROP[name]()])


def test_whole_subjects_take_any_transform_and_share_a_batch(scans):
    transforms = [*load(), ras(), T.HistogramNormalized("image"), T.Resized(KEYS, SIZE, mode=("trilinear", "nearest"))]
    assert in_python(assert_whole(scans, transforms, batch_size=2)) == ["HistogramNormalized", "Resized"]


@pytest.mark.parametrize("scale", [window(), T.NormalizeIntensityd("image"), T.ScaleIntensityd("image")])
def test_centres_are_on_labels_or_else_above_the_threshold(scans, scale):
    crop = pos_neg((1, 1, 1), pos=1, neg=3, num_samples=300, image_threshold=0.6)
    with patchfeed.monai.Loader(scans, T.Compose([*load(), scale, crop]), batch_size=3) as loader:
        (batch,) = loader
    is_positive = batch["label"].flatten() > 0
    negatives = batch["image"].flatten()[~is_positive]
    assert 0.2 < is_positive.float().mean() < 0.3
    assert 0.6 < negatives.min() < 0.62
    assert batch["image"].flatten()[is_positive].min() < 0.6


def test_classes_are_drawn_by_their_ratios(scans):
    crop = T.RandCropByLabelClassesd(KEYS, "label", (1, 1, 1), [1, 0, 3], 3, 300, image_key="image")
    with patchfeed.monai.Loader(scans, T.Compose([*load(), crop]), batch_size=3) as loader:
        (batch,) = loader
    np.testing.assert_allclose(np.bincount(batch["label"].long().flatten()) / 900, [0.25, 0, 0.75], atol=0.05)
    assert batch["image"].min() > 0


def test_a_small_subject_is_refused_unless_it_is_padded(scans):
    size = (8, 27, 8)
    with pytest.raises(patchfeed.DataError, match=r"a\.nii\.gz: .*\[27, 14, 33\].*SpatialPadd"):
        rows_of(scans, [*load(), pos_neg(size)])
    rows, loader = rows_of(scans, [*load(), window(), pos_neg(size, allow_smaller=True), T.SpatialPadd(KEYS, size)])
    assert in_python(loader) == []
    for row in rows:
        volume = T.Compose([*load(), window(), T.SpatialPadd(KEYS, size)])(scans[row["subject"]])
        assert_close(row["image"], under(row["image"], volume["image"]))


def test_steps_on_the_patch_are_named_keep_the_affine_true_and_resume(scans, capsys):
    after = [T.RandFlipd(KEYS, 0.5), T.RandAxisFlipd(KEYS, 1.0), T.RandFlipd(KEYS, 0.5, 0)]
    _, loader = assert_patches(scans, spleen(), pos_neg(), after, then=[])
    assert in_python(loader) == ["RandFlipd", "RandAxisFlipd", "RandFlipd"]
    assert "RandAxisFlipd runs on each patch" in capsys.readouterr().err

    transform = T.Compose([*spleen(), pos_neg(), T.RandAffined(KEYS, prob=1, rotate_range=1)])
    with patchfeed.monai.Loader(scans, transform) as first, patchfeed.monai.Loader(scans, transform) as second:
        first.set_epoch(3)
        batches = iter(first)
        next(batches)
        second.load_state_dict(first.state_dict())
        for ours, theirs in zip(batches, second, strict=True):
            assert torch.equal(ours["image"], theirs["image"])


def test_an_approximate_warp_says_so_and_has_a_true_affine(tmp_path, capsys):
    ramp = np.indices((40, 40, 40)).astype("f4").transpose(1, 2, 3, 0)
    data = [{"image": save(tmp_path / "ramp.nii", ramp, np.eye(3))}]
    warp = T.RandAffined("image", prob=1, rotate_range=(0, 0, 0.5), scale_range=[0.2] * 3)
    transforms = [T.LoadImaged("image", ensure_channel_first=True), T.RandSpatialCropSamplesd("image", SIZE, 20), warp]
    rows, loader = rows_of(data, transforms, approximate=True)
    assert in_python(loader) == []
    assert "RandAffined runs in the daemon, approximately" in capsys.readouterr().err
    steps = np.array([row["image"].affine[:3, :3] for row in rows])
    assert 0.2 < np.abs(steps[:, 0, 1]).max() < 0.6
    assert not steps[:, 2, :2].any()
    assert 0.8 <= steps[:, 2, 2].min() < 0.9 < 1.1 < steps[:, 2, 2].max() <= 1.2
    for row in rows:
        place = row["image"].affine.numpy() @ [4, 3, 4, 1]
        np.testing.assert_allclose(row["image"][:, 4, 3, 4], place[:3] - [-11.5, 20.25, 7], atol=1e-3)


def test_save_image_puts_a_patch_in_its_place(scans, tmp_path):
    rows, _ = rows_of(scans, [*load(), ras(), pos_neg(), T.RandFlipd(KEYS, 0.5, 1), T.RandRotate90d(KEYS, 0.5)])
    for row in rows:
        T.SaveImage(tmp_path, print_log=False)(row["image"])
    saved = list(tmp_path.glob("*/*.nii.gz"))
    assert len(saved) == len(rows)
    for path in saved:
        (entry,) = (entry for entry in scans if entry["site"] == path.parent.name)
        patch, volume = (T.LoadImage(ensure_channel_first=True)(one) for one in (path, entry["image"]))
        assert_close(patch, under(patch, volume))


def test_batches_are_collated_as_monais(scans):
    transform = T.Compose([*load(), pos_neg()])
    wanted = next(iter(DataLoader(Dataset(scans, transform), batch_size=2)))
    with patchfeed.monai.Loader(scans, transform, batch_size=2) as loader:
        batch = next(iter(loader))
    assert set(batch) == {*wanted, "subject", "valid"}
    for key in KEYS:
        assert isinstance(batch[key], MetaTensor)
        assert (batch[key].shape, batch[key].dtype, batch[key].is_batch) == (wanted[key].shape, wanted[key].dtype, True)
        assert batch[key][1].affine.shape == (4, 4)
        assert batch[key][1].meta["filename_or_obj"] == scans[batch["subject"][1]][key]


def test_invertd_undoes_an_invertible_loader(scans):
    transform = T.Compose([*load(), T.Orientationd("image", "RAS"), T.Spacingd("image", 1.5), window()])
    with patchfeed.monai.Loader(scans, transform, invertible=True) as loader:
        for batch, entry in zip(loader, scans, strict=True):
            rows = [*decollate_batch(batch), transform(entry)]
            ours, theirs = (T.Invertd("pred", transform, "image")(row | {"pred": row["image"]}) for row in rows)
            assert ours["pred"].shape == ours["label"].shape
            assert_close(ours["pred"], theirs["pred"])


def test_pictures_and_nrrd_come_as_monai_reads_them(tmp_path):
    random = np.random.default_rng(2)
    Image.fromarray(random.integers(0, 255, (9, 14, 3), "u1")).save(tmp_path / "a.png")
    Image.fromarray(random.integers(0, 3, (9, 14), "u1")).save(tmp_path / "b.png")
    data = [{"image": tmp_path / "a.png", "label": tmp_path / "b.png"}]
    assert_whole(data, [T.LoadImaged(KEYS)])
    assert_patches(data, [*load(), T.ScaleIntensityd("image")], pos_neg((6, 4)), [T.RandFlipd(KEYS, 0.5, 0)], then=[])
    header = {"space": "left-posterior-superior", "space directions": GRIDS[1][1].T, "space origin": [3.0, 4, 5]}
    nrrd.write(str(tmp_path / "a.nrrd"), random.integers(0, 99, (7, 8, 9), "i2"), header)
    assert_whole([dict.fromkeys(KEYS, tmp_path / "a.nrrd")], [*load(), ras()])


def with_label(function):
    return lambda data: data | {"label": function(data["label"])}


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ([T.HistogramNormalized("image")], "transform 2, HistogramNormalized: .*move it behind the crop"),
        ([T.GaussianSmoothd("image", 1)], "GaussianSmoothd"),
        ([T.RandAffined(KEYS, prob=1, rotate_range=1)], "RandAffined"),
        ([T.Spacingd("image", 2)], "Spacingd: .*one grid"),
        ([T.Spacingd(KEYS, 2, padding_mode="zeros")], "Spacingd: .*border"),
        ([T.ThresholdIntensityd("image", 0), spacing()], "Spacingd: it interpolates 'image'"),
        ([T.NormalizeIntensityd("image", nonzero=True), spacing()], "Spacingd: it interpolates 'image'"),
        ([T.RandShiftIntensityd("image", 9), foreground()], "CropForegroundd: .*random"),
        ([T.BorderPadd(KEYS, 2, mode="reflect")], "BorderPadd: .*zeros"),
        ([T.Lambdad("label", lambda x: x > 1)], "RandCropByPosNegLabeld: it draws from 'label'"),
        ([with_label(lambda x: x / x.max())], "Voxelwise"),
        ([with_label(lambda x: x.flip(1))], "Voxelwise"),
        ([with_label(lambda x: x[:, :64])], "Voxelwise"),
        ([with_label(lambda x: x * (x.shape[1] > 20))], "Voxelwise"),
        ([with_label(lambda x: x.flip(1) if torch.rand(()) < 0.01 else x)], "Voxelwise"),
    ],
)
def test_what_would_change_its_meaning_is_refused_by_name(scans, before, message):
    with pytest.raises(patchfeed.SpecError, match=message):
        rows_of(scans, [*load(), *before, pos_neg()])


def test_a_transform_that_is_vouched_for_runs_on_the_patch(scans):
    own = patchfeed.monai.Voxelwise(with_label(lambda x: MetaTensor(np.isin(x.numpy(), [2]), meta=x.meta)))
    assert_patches(scans, [*load(), own, ras()], T.RandSpatialCropd(KEYS, SIZE))


def test_boxes_are_measured_once_and_again_when_a_file_changes(tmp_path, monkeypatch):
    image = np.zeros((12, 12, 12), "i2")
    transforms = [*load(), foreground(), spacing(1.0)]
    for end in (7, 9):
        image[2:end, 3:8, 4:9] = 5
        data = [dict.fromkeys(KEYS, save(tmp_path / "a.nii", image, np.eye(3)))]
        assert rows_of(data, transforms)[0][0]["image"].shape == (1, end - 2, 5, 5)
    monkeypatch.delattr(T.CropForeground, "compute_bounding_box")
    assert rows_of(data, transforms)[0][0]["image"].shape == (1, 7, 5, 5)


def test_a_sheared_file_is_not_resampled(tmp_path):
    path = save(tmp_path / "tilted.nii", np.zeros((9, 9, 9), "u1"), [[1, 0, 0], [0, 1, 0.3], [0, 0, 1]])
    with pytest.raises(patchfeed.SpecError, match=r"shear of .*tilted\.nii"):
        rows_of([dict.fromkeys(KEYS, path)], [*load(), spacing(), pos_neg((2, 2, 2))])


def test_without_monai_the_import_says_what_to_install():
    script = "import sys; sys.modules.update(monai=None, torch=None); import patchfeed; import patchfeed.monai"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "patchfeed.monai needs MONAI; pip install" in result.stderr
