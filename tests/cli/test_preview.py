import imagecodecs
import numpy as np
import pytest
from programs import Daemon, dump, run, write_spec
from scans import affine, nnunet, nnunet_spec, pair, run_json, save

MAGENTA = (255, 0, 255)


def preview(spec, *flags):
    facts = run_json("preview", spec, "--out", spec.parent / "sheet.png", *flags)
    sheet = imagecodecs.png_decode((spec.parent / "sheet.png").read_bytes())
    assert sheet.shape == (facts["height"], facts["width"], 3)
    return facts["samples"], sheet


def pixels(sheet, plane, shape):
    """One pixel for each voxel of the plane."""
    x, y, width, height = plane["box"]
    rows, columns = (
        ((np.arange(count) + 0.5) * length / count).astype(int)
        for count, length in zip(shape, (height, width), strict=True)
    )
    return sheet[np.ix_(y + rows, x + columns)].astype(int)


def assert_shows(shown, image, label=None):
    tinted = np.ptp(shown, axis=-1) > 0
    np.testing.assert_array_equal(tinted, np.zeros(image.shape) if label is None else label != 0)
    # Grey never falls where the value rises, and it tells values apart.
    greys = shown[~tinted][np.argsort(image[~tinted]), 0]
    assert (np.diff(greys) >= 0).all() and len(set(greys)) > 10


def test_the_sheet_shows_the_streams_own_samples(tmp_path):
    nnunet(tmp_path, ["a", "b"])
    spec = write_spec(tmp_path, nnunet_spec(augment=[{"flip": {}}, {"rotate": {}}, {"noise": {"sigma": 5}}]))
    batch = dump(spec, "--epoch", 2, "--start", 3, "--batches", 1)
    with Daemon(tmp_path) as daemon:
        samples, sheet = preview(spec, "--epoch", 2, "--start", 3, "--size", 192, "--address", daemon.address)
    assert [sample["index"] for sample in samples] == [9, 10, 11]
    for row, sample in enumerate(samples):
        assert (sample["subject"], sample["center"]) == ("ab"[batch["subject"][row]], list(batch["center"][row]))
        assert [plane["axis"] for plane in sample["planes"]] == [0, 1, 2]
        for plane in sample["planes"]:
            image, label = (batch[name][row, 0].take(plane["position"], plane["axis"]) for name in ("image", "label"))
            assert label.any() == batch["label"][row].any()
            assert_shows(pixels(sheet, plane, image.shape), image, label)


def test_captions_name_the_subject(tmp_path):
    sheets = []
    for name in ("liver_7", "liver_8"):
        samples, sheet = preview(write_spec(nnunet(tmp_path / name, [name]), nnunet_spec()), "--samples", 1)
        sheets.append(sheet)
    rows = np.nonzero((sheets[0] != sheets[1]).any(axis=(1, 2)))[0]
    assert len(rows) > 0 and rows.max() < min(plane["box"][1] for plane in samples[0]["planes"])


@pytest.mark.parametrize("collate", ["pad", "packed"])
def test_whole_subjects_stand_upright(tmp_path, collate):
    arrays = [pair(0, (20, 30, 40))[0], pair(1, (10, 40, 20))[0]]
    for number, array in enumerate(arrays):
        save(tmp_path / f"{number}.nii", array)
    spec = {
        "sources": {"v": {"path": "{id}.nii"}},
        "orientation": "RAS",
        "sampler": {"kind": "whole", "collate": collate, "shuffle": False},
        "fields": {"x": {"source": "v"}},
        "batch": 2,
    }
    samples, sheet = preview(write_spec(tmp_path, spec), "--size", 160)
    for sample, array in zip(samples, arrays, strict=True):
        for plane in sample["planes"]:
            assert plane["position"] == array.shape[plane["axis"]] // 2
            upright = array.take(plane["position"], plane["axis"])[::-1]
            assert_shows(pixels(sheet, plane, upright.shape), upright)


def test_slices_channels_and_what_is_not_finite(tmp_path):
    image = np.stack([pair(seed, (32, 32))[0] for seed in (0, 1)]).astype("f4")
    image[1, 3, 20] = np.nan
    np.save(tmp_path / "v.npy", image)
    fields = {"x": {"source": "v", "size": [32, 32]}, "small": {"source": "v", "size": [8, 8], "squeeze": True}}
    spec = {"sources": {"v": {"path": "v.npy"}}, "sampler": {"kind": "grid", "size": [32, 32]}, "fields": fields}
    [sample], sheet = preview(write_spec(tmp_path, spec), "--size", 32, "--field", "x")
    assert [(plane["field"], plane["channel"], plane["axis"]) for plane in sample["planes"]] == [
        ("x", 0, None),
        ("x", 1, None),
    ]
    assert_shows(pixels(sheet, sample["planes"][0], (32, 32)), image[0])
    assert np.argwhere((pixels(sheet, sample["planes"][1], (32, 32)) == MAGENTA).all(-1)).tolist() == [[3, 20]]


def test_only_an_earlier_preview_is_replaced(tmp_path):
    spec = write_spec(nnunet(tmp_path, ["a"]), nnunet_spec())
    assert [len(preview(spec, "--samples", count)[0]) for count in (1, 5)] == [1, 5]
    photo = imagecodecs.png_encode(np.zeros((4, 4), "u1"))
    (tmp_path / "photo.png").write_bytes(photo)
    assert "--force" in run("preview", spec, "--out", tmp_path / "photo.png", status=1).stderr
    assert (tmp_path / "photo.png").read_bytes() == photo
    assert "4 steps" in run("preview", spec, "--out", tmp_path / "late.png", "--start", 4, status=2).stderr


@pytest.mark.parametrize("flips", [False, True])
def test_proportions_and_sides_are_the_patients(tmp_path, flips):
    image = pair(0, (8, 32, 16))[0]
    image[-2:, -8:, -4:] = 900  # superior, anterior and left
    save(tmp_path / "v.nii", image, affine((-1, 0.5, 4)))
    spec = {
        "sources": {"v": {"path": "v.nii"}},
        "sampler": {"kind": "grid"},
        "fields": {"x": {"source": "v", "size": list(image.shape)}},
        "augment": [{"flip": {"all": True}}] * flips,
    }
    samples, sheet = preview(write_spec(tmp_path, spec), "--size", 64)
    assert len(samples) == (8 if flips else 1)
    for sample in samples:
        assert [plane["box"][2:] for plane in sample["planes"]] == [[32, 32], [32, 64], [32, 64]]
        x, y, width, height = sample["planes"][0]["box"]
        assert sheet[y : y + height, x - 9 : x].max() > 200 and sheet[y - 9 : y, x : x + width].max() > 200
    batch = dump(write_spec(tmp_path, spec))
    for sample, patch in zip(samples, batch["x"][:, 0], strict=True):
        # Each index is 0 where the bright corner is at the axis's start.
        z, y, x = (
            int(where.mean() > length / 2) for where, length in zip(np.nonzero(patch == 900), patch.shape, strict=True)
        )
        axial, coronal, _ = (plane["sides"] for plane in sample["planes"])
        assert (axial[x], axial[2 + y], coronal[2 + z]) == ("L", "A", "S")
        assert (axial[1 - x], axial[3 - y], coronal[3 - z]) == ("R", "P", "I")


def test_the_legend_has_the_classes_that_are_drawn(tmp_path):
    image, label = pair(0, (32, 32))
    np.save(tmp_path / "v.npy", image)
    for number, name in ((1, "liver"), (2, "tumour")):
        np.save(tmp_path / f"{name}.npy", (label == number).astype("u1"))
    classes = {"path": "{class}.npy", "kind": "label", "classes": {"liver": 1, "tumour": 7}}
    spec = {
        "sources": {"v": {"path": "v.npy"}, "seg": classes},
        "sampler": {"kind": "grid"},
        "fields": {name: {"source": name, "size": [32, 32]} for name in ("v", "seg")},
    }
    facts = run_json("preview", write_spec(tmp_path, spec), "--out", tmp_path / "o.png")
    assert [(one["label"], one["name"]) for one in facts["classes"]] == [(1, "liver"), (7, "tumour")]
    [plane] = facts["samples"][0]["planes"]
    assert plane["sides"] == [""] * 4
    below = imagecodecs.png_decode((tmp_path / "o.png").read_bytes())[plane["box"][1] + plane["box"][3] :]
    assert all((below == one["color"]).all(-1).sum() == 81 for one in facts["classes"])


@pytest.mark.parametrize("keys", [{}, {"normalize": {"kind": "window", "low": 0, "high": 255}}])
def test_rgb_is_one_picture_in_its_own_colours(tmp_path, keys):
    picture = np.random.default_rng(0).integers(40, 200, (24, 32, 3), "u1")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(picture))
    np.save(tmp_path / "planes.npy", picture.transpose(2, 0, 1))
    spec = {
        "sources": {"a": {"path": "a.png"}, "b": {"path": "planes.npy"}},
        "sampler": {"kind": "grid"},
        "fields": {name: {"source": name, "size": [24, 32], **keys} for name in "ab"},
    }
    (sample,), sheet = preview(write_spec(tmp_path, spec))
    assert [(plane["field"], plane["rgb"]) for plane in sample["planes"]] == [("a", True), *[("b", False)] * 3]
    np.testing.assert_array_equal(pixels(sheet, sample["planes"][0], (24, 32)), picture)
