"""`patchfeed init` on datasets as they are published or saved."""

import json

import dicoms
import nibabel
import numpy as np
import patchfeed
import pytest
import tifffile
import yaml
import zarr
from PIL import Image
from programs import run, write_spec
from scans import SHAPE, affine, nnunet, pair, run_json, save, save_segments

IMAGE, LABEL = pair()
FLAT_IMAGE, FLAT_LABEL = pair(shape=(48, 64))
RGB = np.random.default_rng(0).integers(0, 150, (48, 64, 3), "u1")


def at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def init(folder, *flags):
    """The spec, which must pass check unedited, and what init said."""
    result = run("init", folder, *flags)
    path = folder.parent / "job.yaml"
    path.write_text(result.stdout)
    assert run_json("check", path)["errors"] == 0
    return yaml.safe_load(result.stdout), result.stderr


def whole(spec, shape=SHAPE):
    """By subject, each source as one window."""
    plain = {"sources": spec["sources"], "sampler": {"kind": "grid"}}
    plain["subjects"] = {key: value for key, value in spec.get("subjects", {}).items() if key == "exclude"}
    plain["fields"] = {name: {"source": name, "size": list(shape)} for name in spec["sources"]}
    with patchfeed.Loader(plain) as loader:
        return {loader.subjects[b["subject"][0]]: {name: b[name][0].copy() for name in plain["fields"]} for b in loader}


def assert_labelled(spec, ids, label=LABEL, channels=1):
    subjects = whole(spec, label.shape)
    assert list(subjects) == ids
    for one in subjects.values():
        assert one["image"].shape == (channels, *label.shape)
        np.testing.assert_array_equal(one["label"][0], label)


def stitched(spec, path):
    """Writes the one subject's image, as it is stored, through the part predict."""
    for fields in spec["fields"], spec["parts"]["predict"].get("fields", spec["fields"]):
        fields["image"].pop("normalize", None)
    with patchfeed.Loader(spec, part="predict") as loader, patchfeed.Stitcher(loader, path) as stitcher:
        for batch in loader:
            stitcher.add(batch, batch["image"])
    return path


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def test_brats_2018(data):
    for group, case in ("HGG", "Brats18_2013_2_1"), ("HGG", "Brats18_CBICA_AAB_1"), ("LGG", "Brats18_2013_0_1"):
        for name, array in ("flair", IMAGE), ("t1", IMAGE), ("t1ce", IMAGE), ("seg", LABEL):
            save(data / group / case / f"{case}_{name}.nii.gz", array)
    (data / "survival_data.csv").write_text("BraTS18ID,Age\n")
    assert_labelled(init(data)[0], ["Brats18_2013_0_1", "Brats18_2013_2_1", "Brats18_CBICA_AAB_1"], channels=3)


def test_groups_in_a_bucket(tmp_path, data, bucket):
    for case in "HGG/a", "HGG/b", "LGG/c":
        save(data / case / "t1.nii.gz", IMAGE), save(data / case / "seg.nii.gz", LABEL)
    spec = run_json("init", bucket.upload(data, "brats"))
    assert spec["sources"]["image"]["path"] == f"{bucket.url}/brats/*/{{id}}/t1.nii.gz"
    assert run("check", write_spec(tmp_path, spec)).stdout == "3 subjects: no problems\n"


@pytest.mark.parametrize("labelled", [2, 5])
def test_kits19_says_which_cases_have_no_label(data, labelled):
    for case in range(7):
        save(data / f"case_{case}/imaging.nii.gz", IMAGE)
        if case < labelled:
            save(data / f"case_{case}/segmentation.nii.gz", LABEL)
    spec, said = init(data)
    assert_labelled(spec, [f"case_{case}" for case in range(labelled)])
    assert "case_5, case_6" in said
    run("init", data, "--out", data.parent / "pinned.yaml")
    assert run("check", data.parent / "pinned.yaml").stdout == f"{labelled} subjects: no problems\n"


def test_acdc_keeps_both_frames_of_a_patient_in_one_part(data):
    ids = []
    for number in range(6):
        case = data / f"database/training/patient{number:03}"
        save(case / f"{case.name}_4d.nii.gz", np.stack([IMAGE] * 3))
        for frame in 1, 9 + number:
            save(case / f"{case.name}_frame{frame:02}.nii.gz", IMAGE)
            save(case / f"{case.name}_frame{frame:02}_gt.nii.gz", LABEL)
            ids.append(f"{case.name}_{frame:02}")
    spec, said = init(data)
    assert_labelled(spec, ids)
    assert "patient000_4d.nii.gz" in said
    run("init", data, "--out", data.parent / "pinned.yaml")
    with patchfeed.Loader(data.parent / "pinned.yaml", part="val") as loader:
        assert len(loader.subjects) == 2 * len({name[:10] for name in loader.subjects})


def test_frames_without_labels_are_no_channels(data):
    for name in "a/a_frame01", "a/a_frame12", "b/b_frame01", "b/b_frame12":
        save(data / f"{name}.nii", IMAGE)
    assert list(whole(init(data)[0])) == ["a_01", "a_12", "b_01", "b_12"]


def test_labels_alone_are_no_input_but_a_few_measurements_are(data):
    save(data / "classes/a.nii", LABEL), save(data / "heights/a.nii", 2720 + 32 * LABEL.astype("u2"))
    assert list(init(data / "classes")[0]["sources"]) == ["label"]
    assert list(init(data / "heights")[0]["sources"]) == ["image"]


def test_totalsegmentator_nests_its_classes_and_keeps_their_sides(data):
    masks = {"kidney_left": LABEL == 1, "kidney_right": LABEL == 2, "cyst": (LABEL == 1) & (np.arange(40) < 8)}
    for case in "s0001", "s0002":
        save(data / case / "ct.nii.gz", IMAGE)
        for name, mask in masks.items():
            save(data / case / f"segmentations/{name}.nii.gz", mask.astype("u1"))
    spec, _ = init(data)
    assert spec["sources"]["label"]["classes"] == {"kidney_left": 1, "kidney_right": 2, "cyst": 3}
    assert_labelled(spec, ["s0001", "s0002"], np.where(masks["cyst"], 3, LABEL))
    assert spec["fields"]["image"]["normalize"]["kind"] == "ct"
    assert not {"flip", "rot90", "preset"} & {key for step in spec["augment"] for key in step}


def test_bids_with_sessions(data):
    ids = ["sub-01_ses-1", "sub-01_ses-2", "sub-02_ses-1"]
    for name in ids:
        folder = name.replace("_", "/")
        for kind in "T1w", "FLAIR":
            save(data / folder / f"anat/{name}_{kind}.nii.gz", IMAGE)
        save(data / "derivatives/manual" / folder / f"anat/{name}_label-lesion_mask.nii.gz", LABEL)
    assert_labelled(init(data)[0], ids, channels=2)


def test_a_patients_dated_studies_are_sessions(data):
    for folder in "ann/20200101", "ann/20210505", "bob/20200707":
        save(data / folder / "t1.nii", IMAGE), save(data / folder / "seg.nii", LABEL)
    assert_labelled(init(data)[0], ["ann_20200101", "ann_20210505", "bob_20200707"])


@pytest.mark.parametrize("pattern", ["{0}/{1}.nii.gz", "{0}_{1}.nii.gz", "{1}/{0}.nii.gz"])
def test_ground_truth_is_never_an_input(data, pattern):
    for case in "case1", "case2":
        save(data / pattern.format(case, "image"), IMAGE), save(data / pattern.format(case, "tumor"), LABEL)
    assert_labelled(init(data)[0], ["case1", "case2"])
    for case in "case1", "case2":
        save(data / pattern.format(case, "brain_mask"), (LABEL > 0).astype("u1"))
    question = run("init", data, status=1).stderr
    assert "tumor" in question and "brain_mask" in question and "--label" in question
    assert_labelled(init(data, "--label", "tumor")[0], ["case1", "case2"])
    assert list(init(data, "--label", "none")[0]["sources"]) == ["image"]


def test_two_raters_are_not_chosen_between(data):
    for case in "ab":
        for name, array in ("t1", IMAGE), ("labels/rater1", LABEL // 2), ("labels/rater2", LABEL // 2):
            save(data / case / f"{name}.nii", array)
    assert "rater1.nii, {id}/labels/rater2.nii?" in run("init", data, status=1).stderr


def test_all_of_dataset_json(data):
    nnunet(data, "ab", channels=["CT", "SUV"])
    labels = {"background": 0, "whole": [1, 3], "core": [3], "ignore": 2}
    (data / "dataset.json").write_text(json.dumps({"channel_names": {"0": "CT", "1": "SUV"}, "labels": labels}))
    spec, _ = init(data)
    assert spec["sampler"]["classes"] == {1: 1, 3: 1} and spec["fields"]["label"]["fill"] == 2
    assert spec["fields"]["image"]["normalize"] == [{"kind": "ct", "mask": "label"}, "zscore"]
    assert whole(spec)["a"]["image"][1].min() >= 1000
    assert "whole is the labels [1,3]" in " ".join((data.parent / "job.yaml").read_text().replace("#", "").split())


def test_spacing_files_beside_tiffs(data):
    for case, depth in ("a", 2), ("b", 2), ("c", 4):
        tifffile.imwrite(at(data / f"imagesTr/{case}_0000.tif"), IMAGE)
        tifffile.imwrite(at(data / f"labelsTr/{case}.tif"), LABEL)
        (data / f"imagesTr/{case}.json").write_text(json.dumps({"spacing": [depth, 0.5, 0.5]}))
    spec, _ = init(data)
    assert spec["spacing"] == [2, 0.5, 0.5]
    fields = {"y": {"source": "label"}}
    plain = {"sources": spec["sources"], "spacing": spec["spacing"], "sampler": {"kind": "whole"}, "fields": fields}
    with patchfeed.Loader(plain) as loader:
        assert sorted(batch["y"].shape[2] for batch in loader) == [20, 20, 40]


def test_slicer_segments_are_numbered_alike(data):
    for case in "abc":
        save_segments(data / f"{case}.nrrd", IMAGE)
    save_segments(data / "a.seg.nrrd", np.uint8([0, 2, 1])[LABEL], [("tumor", 0, 1), ("liver", 0, 2)])
    save_segments(data / "b.seg.nrrd", LABEL, [("liver", 0, 1), ("tumor", 0, 2)])
    layers = np.stack([LABEL == 2, LABEL > 0], -1).astype("u1")
    save_segments(data / "c.seg.nrrd", layers, [("tumor", 0, 1), ("liver", 1, 1)])
    assert_labelled(init(data)[0], ["a", "b", "c"])


@pytest.mark.parametrize("mask", ["indices", "colours", "white", "jpeg"])
def test_a_set_of_pictures(data, mask):
    label = FLAT_LABEL if mask in ("indices", "colours") else np.minimum(FLAT_LABEL, 1)
    saved = np.uint8([[255] * 3, [0, 0, 255], [0, 255, 255]])[label] if mask == "colours" else label
    saved = saved * 255 if mask in ("white", "jpeg") else saved
    for case, ending in ("a", "png"), ("b", "png"), ("c", "jpg"):
        Image.fromarray(RGB).save(at(data / f"images/{case}.{ending}"))
        Image.fromarray(saved).save(at(data / f"masks/{case}_mask.{'jpg' if mask == 'jpeg' else 'png'}"))
    assert_labelled(init(data)[0], ["a", "b", "c"], label, channels=3)


def test_imagej_slices_that_are_called_channels(data):
    tifffile.imwrite(at(data / "images/a.tif"), IMAGE.astype("u2"), imagej=True)
    tifffile.imwrite(at(data / "labels/a.tif"), LABEL, imagej=True)
    assert_labelled(init(data)[0], ["a"])
    assert len(init(data / "images")[0]["fields"]["image"]["size"]) == 3


def test_flat_images_with_three_axes(data):
    image, label = pair(shape=(700, 800))
    save(data / "imagesTr/a_0000.nii", image[None]), save(data / "labelsTr/a.nii", label[None])
    assert init(data)[0]["fields"]["image"]["size"] == [512, 512]


def test_a_modality_on_another_grid_is_kept(data):
    for case in "ab":
        save(data / case / "t2.nii", IMAGE), save(data / case / "seg.nii", LABEL)
        save(data / case / "adc.nii", IMAGE[:, ::2, ::2].copy(), affine((1.6, 1.6, 2), (-15.1, 20.65, 7)))
        Image.fromarray(RGB).save(data / case / "preview.png")
    spec, said = init(data)
    assert_labelled(spec, ["a", "b"], channels=2)
    assert "preview.png: left out" in said


def test_a_patients_cropped_label_leaves_the_whole_scan_to_be_predicted(data):
    save(data / "images/a.nii", IMAGE)
    save(data / "labels/a.nii", LABEL[2:18, :16, :24].copy(), affine(origin=(-15.5, 20.25, 11)))
    spec, said = init(data)
    assert "within" not in json.dumps(spec) and spec["fields"]["label"]["fill"] == 0
    assert "labels cover a part" in said


def test_a_labelled_crop_of_a_large_volume_confines_the_windows(data):
    for folder, values, offset in ("images", IMAGE, [0, 0, 0]), ("labels", LABEL[2:18, :16, :24], [8, 0, 0]):
        attributes = {"resolution": [4, 4, 4], "offset": offset}
        zarr.create_array(data / folder / "a.zarr", data=values.copy(), attributes=attributes)
    spec, said = init(data)
    assert (spec["sampler"]["within"], spec["fields"]["label"]["size"]) == ("label", [16, 16, 24])
    assert "windows keep to it" in said
    np.testing.assert_array_equal(np.load(stitched(spec, data.parent / "a.npy")).squeeze(), IMAGE)


def ome(path, array, names, scale, unit="micrometer"):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    kinds = {"t": {"type": "time"}, "c": {"type": "channel"}}
    axes = [{"name": name} | kinds.get(name, {"type": "space", "unit": unit}) for name in names]
    datasets = []
    for level in range(2):
        group.create_array(str(level), data=array[..., :: 2**level, :: 2**level])
        steps = [*scale[:-2], *(step * 2**level for step in scale[-2:])]
        datasets.append({"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": steps}]})
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    return group


def test_ome_zarr_with_labels_time_and_mixed_units(data):
    for case, unit, step in ("a", "micrometer", 0.5), ("b", "nanometer", 500), ("c", "micrometer", 1):
        scale = [4 * step, step, step]
        ome(data / f"{case}.zarr", np.stack([[IMAGE] * 2] * 3), "tczyx", [1, 1, *scale], unit)
        zarr.open_group(data / f"{case}.zarr/labels", mode="w", zarr_format=2).attrs["labels"] = ["cells"]
        cells = ome(data / f"{case}.zarr/labels/cells", np.stack([LABEL] * 3), "tzyx", [1, *scale], unit)
        cells.attrs["image-label"] = {"version": "0.4"}
    spec, _ = init(data)
    assert (spec["spacing"], spec["unit"]) == ([0, 2, 0.5, 0.5], "um")
    with patchfeed.Loader(spec) as loader:
        batch = next(iter(loader))
        assert (batch["image"].shape, batch["label"].shape) == ((2, 2, 1, 16, 32, 32), (2, 1, 1, 16, 32, 32))


def test_a_datalist(data):
    entries = [{"image": f"im/{case}.nii", "label": f"gt/{case}.nii"} for case in "abc"]
    for entry in entries:
        save(data / entry["image"], IMAGE), save(data / entry["label"], LABEL)
    (data / "list.json").write_text(json.dumps({"training": entries[:2], "validation": entries[2:]}))
    path = write_spec(data, run_json("init", data / "list.json"))
    assert run("check", path).stdout == "3 subjects: no problems\n"
    with patchfeed.Loader(path, part="val") as loader:
        assert list(loader.subjects) == ["c"]


@pytest.mark.parametrize(
    ("series", "label"),
    [
        ("{0}/CT", "{0}/seg.dcm"),
        ("{0}", "{0}/seg.dcm"),
        (
            "{0}/01-0{1}-2001-chest-4{1}77/{1}.000000-{2}-9{1}",
            "{0}/01-0{1}-2001-chest-4{1}77/300.0-Segmentation-{1}/1.dcm",
        ),
        ("{0}/1.2.84.{1}/1.2.84.{1}.7", "{0}/1.2.84.{1}/1.2.84.{1}.8/1.dcm"),
        ("images/{0}", "labels/{0}.dcm"),
    ],
)
def test_a_dicom_cohort_with_its_segmentations(data, series, label):
    ids = ["LUNG-1", "LUNG-2", "LUNG-3"]
    for number, (case, protocol) in enumerate(zip(ids, ["thin", "soft", "venous"], strict=True)):
        slices = dicoms.slices(IMAGE[:6])
        dicoms.save_series(data / series.format(case, number, protocol), slices)
        names, values = (["liver", "mass"], [0, 1, 2]) if number else (["mass", "liver"], [0, 2, 1])
        dicoms.save(
            at(data / label.format(case, number)), dicoms.segmentation(slices, np.uint8(values)[LABEL[:6]], names)
        )
    spec, _ = init(data)
    classes = spec["sources"]["label"]["classes"]
    assert_labelled(spec, ids, np.uint8([0, classes["liver"], classes["mass"]])[LABEL[:6]])
    assert spec["fields"]["image"]["normalize"]["kind"] == "ct"


@pytest.mark.parametrize("polygons", ["slides/{}.geojson", "annotations/{}.json"])
def test_slides_with_polygons(data, polygons):
    slide = np.full((512, 640, 3), 245, "u1")
    slide[64:448, 64:512] = np.random.default_rng(0).integers(0, 60, (384, 448, 3)) + [150, 60, 140]
    for case, names in ("a", ["Stroma", "Tumor"]), ("b", ["Tumor"]):
        with tifffile.TiffWriter(at(data / f"slides/{case}.tif")) as file:
            file.write(slide, tile=(128, 128), subifds=1, metadata=None)
            file.write(slide[::4, ::4], tile=(128, 128), subfiletype=1, metadata=None)
        features = []
        for name in names:
            x = 100 if name == "Tumor" else 300
            geometry = {
                "type": "Polygon",
                "coordinates": [[[x, 100], [x + 99, 100], [x + 99, 200], [x, 200], [x, 100]]],
            }
            features.append({"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}})
        at(data / polygons.format(case)).write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    spec, _ = init(data)
    assert spec["sampler"]["mask"] == "tissue"
    assert [name for step in spec["augment"] for name in step] == ["flip", "rot90", "stain"]
    tumor = spec["sources"]["label"]["classes"]["Tumor"]
    assert [one["label"][0, 150, 150] for one in whole(spec, (512, 640)).values()] == [tumor, tumor]


def test_qupaths_region_is_no_class_and_its_ignore_hides_the_others(data):
    def square(name, low, high):
        geometry = {
            "type": "Polygon",
            "coordinates": [[[low, low], [high, low], [high, high], [low, high], [low, low]]],
        }
        return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}}

    shapes = [square("Region*", 0, 44), square("Tumor", 4, 20), square("Ignore*", 16, 40)]
    Image.fromarray(RGB).save(at(data / "images/a.png"))
    at(data / "annotations/a.geojson").write_text(json.dumps(shapes))
    spec, _ = init(data)
    assert spec["sources"]["label"]["classes"] == {"Region*": 0, "Tumor": 1, "Ignore*": 2}
    assert spec["sampler"]["classes"] == {1: 1} and spec["fields"]["label"]["fill"] == 2
    assert whole(spec, (48, 64))["a"]["label"][0].diagonal()[[2, 10, 18, 30, 42]].tolist() == [0, 1, 2, 2, 0]


def test_one_subject_is_stitched_and_its_spec_grows_into_folds(data):
    save(data / "images/0.nii", IMAGE), save(data / "labels/0.nii", LABEL)
    spec, _ = init(data)
    assert "give one of train, predict" in run("bench", data.parent / "job.yaml", "--part", "val", status=1).stderr
    written = nibabel.load(stitched(spec, data.parent / "out.nii"))
    np.testing.assert_allclose(written.get_fdata().T, IMAGE, atol=1e-3)
    np.testing.assert_allclose(written.affine, nibabel.load(data / "images/0.nii").affine)

    for case in range(1, 20):
        save(data / f"images/{case}.nii", IMAGE), save(data / f"labels/{case}.nii", LABEL)
    spec |= {"subjects": {"folds": 5, "fold": 0}, "parts": {"val": spec["parts"]["predict"]}}
    with patchfeed.Loader(spec, part="val") as val, patchfeed.Loader(spec, part="train") as train:
        assert sorted([*val.subjects, *train.subjects], key=int) == [str(case) for case in range(20)]


def test_one_ct_is_predicted_with_its_own_statistics(data):
    save(data / "a/ct.nii", IMAGE), save(data / "a/seg.nii", LABEL)
    spec, _ = init(data)
    assert spec["fields"]["image"]["normalize"]["kind"] == "ct"
    with patchfeed.Loader(spec, part="predict") as loader:
        assert np.isfinite(next(iter(loader))["image"]).all()


@pytest.mark.parametrize(("values", "is_ct"), [("hounsfield", True), ("phase", False), ("magnitude", False)])
def test_a_ct_is_known_by_its_values(data, values, is_ct):
    random = np.random.default_rng(0)
    image = {
        "hounsfield": random.normal(np.where(np.arange(SHAPE[2]) < 10, -1000, 40), 20, SHAPE),
        "phase": random.uniform(-3142, 3142, SHAPE),
        "magnitude": random.uniform(0, 1500, SHAPE),
    }[values]
    for case in "ab":
        save(data / case / "imaging.nii.gz", image.astype("f4")), save(data / case / "segmentation.nii.gz", LABEL)
    assert init(data)[0]["fields"]["image"]["normalize"] == ({"kind": "ct", "mask": "label"} if is_ct else "zscore")


def test_sided_classes_turn_in_plane_where_the_slices_are_the_last_axis(data):
    image, label = pair(shape=(48, 48, 8))
    for name, array in ("ct", image), ("labels/hip_left", label == 1), ("labels/hip_right", label == 2):
        save(data / f"a/{name}.nii", array.astype("i2"), affine((5, 1, 1)))
    assert init(data)[0]["augment"][0]["rotate"]["axes"] == [0, 1]


def test_bids_takes_the_anatomy_though_only_one_session_has_it(data):
    for subject in "sub-01", "sub-02":
        save(data / subject / f"ses-1/anat/{subject}_ses-1_T1w.nii.gz", IMAGE)
        for session in "ses-1", "ses-2":
            save(data / subject / session / f"fmap/{subject}_{session}_magnitude1.nii.gz", IMAGE[:, ::2].copy())
    spec, said = init(data)
    assert spec["sources"]["image"]["path"].endswith("T1w.nii.gz") and "sub-01_ses-2_magnitude1" in said
    assert list(whole(spec)) == ["sub-01_ses-1", "sub-02_ses-1"]


def test_bids_takes_the_scans_that_the_labels_are_filed_with(data):
    for subject in "sub-01", "sub-02":
        save(data / subject / f"anat/{subject}_T1w.nii.gz", IMAGE)
        save(data / subject / f"dwi/{subject}_adc.nii.gz", IMAGE)
        save(data / "derivatives/manual" / subject / f"dwi/{subject}_label-lesion_mask.nii.gz", LABEL)
    assert init(data)[0]["sources"]["image"]["path"].endswith("_adc.nii.gz")


@pytest.mark.parametrize("modes", ["L RGB RGBA RGB", "RGBA RGB RGB L"])
def test_photographs_in_grey_or_with_alpha(data, modes):
    for case, mode in enumerate(modes.split()):
        Image.fromarray(RGB).convert(mode).save(at(data / f"images/{case}.png"))
        Image.fromarray(FLAT_LABEL).save(at(data / f"masks/{case}.png"))
    spec, said = init(data)
    grey = str(modes.split().index("L"))
    assert spec["subjects"]["exclude"] == [grey] and f"grey among colour: {grey}" in said
    assert spec["fields"]["image"]["normalize"]["kind"] == "window"
    subjects = whole(spec, RGB.shape[:2])
    assert len(subjects) == 3
    for one in subjects.values():
        np.testing.assert_array_equal(one["image"], RGB.transpose(2, 0, 1))


def test_a_patient_who_was_not_looked_at_may_name_a_study_otherwise(data):
    # Of 48 patients, init looks at every second.
    for number in range(48):
        study = f"01-{number:02}-2008-{'Thorax' if number == 1 else 'StudyID'}"
        dicoms.save_series(data / f"p{number:02}/{study}/{number:02}.000-NA", dicoms.slices(IMAGE[:2]))
    assert len(whole(init(data)[0], (2, *SHAPE[1:]))) == 48


def test_a_case_that_was_not_looked_at_and_matches_no_path_is_named(data):
    # Of 201 cases, init passes over the last.
    for number in range(201):
        np.save(at(data / f"case{number:03}/{'scan' if number == 200 else 'image'}.npy"), IMAGE[0])
    assert "the paths find no scan: case200\n" in init(data)[1]
