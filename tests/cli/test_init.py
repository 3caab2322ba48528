import json

import h5py
import numpy as np
import pytest
import yaml
from oracle.slicer import cut
from programs import bench, dump, run
from scans import affine, flipped, nnunet, pair, run_json, save

IDS = ["01", "02", "10"]


def files(*images, label=None, extra=()):
    """A layout in which each subject has these files."""

    def make(folder):
        for number, name in enumerate(IDS):
            image, labels = pair(number)
            for channel, pattern in enumerate(images):
                save(folder / pattern.format(name), image + 1000 * channel)
            if label:
                save(folder / label.format(name), labels)
            for pattern in extra:
                save(folder / pattern.format(name), image[:, ::2])
        return len(images), label is not None

    return make


def nnunet_raw(folder):
    nnunet(folder / "Dataset004_Brain", [f"brain_{name}" for name in IDS], channels=["T1", "T2"])
    return 2, True


def decathlon(folder):
    for number, name in enumerate(IDS):
        image, label = pair(number)
        save(folder / f"imagesTr/BRATS_{name}.nii.gz", np.stack([image, image + 1000]))
        save(folder / f"labelsTr/BRATS_{name}.nii.gz", label.astype("f4"))
        (folder / f"imagesTr/._BRATS_{name}.nii.gz").write_text("macOS")
    described = {"modality": {"0": "FLAIR", "1": "T1w"}, "labels": {"0": "background", "1": "edema", "2": "tumour"}}
    (folder / "dataset.json").write_text(json.dumps(described))
    return 2, True


def containers(folder):
    (folder / "train").mkdir()
    for number, name in enumerate(IDS):
        with h5py.File(folder / f"train/ovule_{name}.h5", "w") as file:
            file["volumes/raw"], file["volumes/labels/neuron_ids"] = pair(number)
            file["annotations_count"] = [1, 2]
            file["volumes/labels/eroded_neuron_ids"] = 0 * pair()[1]
    return 1, True


def colour_slices(folder):
    for kind in ("images", "masks"):
        (folder / kind).mkdir()
    for number, name in enumerate(IDS):
        image, label = pair(number, (34, 40))
        np.save(folder / f"images/{name}.npy", np.stack([image, image + 1000, image + 2000], -1))
        np.save(folder / f"masks/{name}.npy", label)
    return 3, True


BIDS = "sub-{0}/ses-1/anat/sub-{0}_ses-1_"
LAYOUTS = {
    "nnU-Net": nnunet_raw,
    "nnU-Net, no JSON": files("imagesTr/c{}_0000.nii", "imagesTr/c{}_0001.nii", label="labelsTr/c{}.nii"),
    "Decathlon": decathlon,
    "BIDS": files(
        BIDS + "T1w.nii.gz",
        BIDS + "T2w.nii.gz",
        label="derivatives/manual/" + BIDS + "dseg.nii.gz",
        extra=["sub-{0}/ses-1/func/sub-{0}_ses-1_bold.nii.gz", BIDS + "FLAIR.nii.gz"],
    ),
    "BIDS, no labels": files("sub-{0}/anat/sub-{0}_T1w.nii.gz"),
    "pairs": files("images/{}.nii.gz", label="labels/{}.nii"),
    "pairs with prefixes": files("img/img00{}.nii.gz", label="label/label00{}.nii.gz"),
    "one folder": files("volume-{}.nii", label="segmentation-{}.nii"),
    "one folder with suffixes": files("p{}.nii", label="p{}_seg.nii"),
    "a project named like a label": files("cellseg_{}_raw.nii", label="cellseg_{}_label.nii"),
    "cases": files("case_{}/imaging.nii.gz", label="case_{}/segmentation.nii.gz"),
    "cases by name": files("B_{0}/B_{0}_t1.nii", "B_{0}/B_{0}_t2.nii", label="B_{0}/B_{0}_seg.nii"),
    "images alone": files("scan{}.nii"),
    "HDF5": containers,
    "colour slices": colour_slices,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_a_spec_that_runs(tmp_path, layout):
    folder = tmp_path / "my: data #1"
    folder.mkdir()
    channels, labelled = LAYOUTS[layout](folder)
    spec = tmp_path / "job.yaml"
    spec.write_text(run("init", folder.name, cwd=tmp_path).stdout)
    assert run_json("check", spec) == {"subjects": 3, "errors": 0, "warnings": 0, "problems": []}

    # As JSON it is the same spec. Without its transforms, the values show that the right files were paired.
    plain = run_json("init", folder)
    assert json.loads(json.dumps(yaml.safe_load(spec.read_text()))) == plain
    del plain["augment"], plain["fields"]["image"]["normalize"]
    spec.write_text(json.dumps(plain))
    batch = dump(spec, "--batches", 2)
    assert batch["image"].shape[1] == channels and ("label" in batch) == labelled
    for channel in range(channels):
        assert (batch["image"][:, channel] // 1000 == channel).all()
    if labelled:
        np.testing.assert_array_equal(batch["image"][:, :1] // 200, batch["label"])


def test_from_a_mixed_folder_to_a_benchmark_with_no_editing(tmp_path):
    folder = nnunet(tmp_path / "Dataset001", ["a", "b", "c"])
    for path, array in zip(["imagesTr/a_0000.nii.gz", "labelsTr/a.nii.gz"], pair(), strict=True):
        save(folder / path, *flipped(array, affine((1.6, 1.6, 2))))
    spec = tmp_path / "job.yaml"
    run("init", folder, "--out", spec)
    written = yaml.safe_load(spec.read_text())
    assert (written["orientation"], written["spacing"]) == ("RAS", [2, 0.8, 0.8])
    assert written["sampler"]["classes"] == {1: 1, 2: 1}
    assert written["fields"]["image"] == {
        "source": "image",
        "size": [16, 32, 32],
        "normalize": {"kind": "ct", "mask": "label"},
    }
    assert run("check", spec).stdout == "3 subjects: no problems\n"
    assert len(run_json("preview", spec, "--out", tmp_path / "sheet.png")["samples"]) == 8
    assert bench(spec, "--seconds", 0.05)["samples_per_second"] > 0
    assert "--force" in run("init", folder, "--out", spec, status=1).stderr


@pytest.mark.parametrize("pinned", [False, True])
def test_five_subjects_get_both_parts(tmp_path, pinned):
    ids = ["007", "1e3", "=x", "a", "yes"]
    folder = nnunet(tmp_path / "Dataset001", ids)
    spec = tmp_path / "job.yaml"
    if pinned:
        run("init", folder, "--out", spec)
    else:
        spec.write_text(run("init", folder).stdout)
        assert json.loads(json.dumps(yaml.safe_load(spec.read_text()))) == run_json("init", folder)
    assert (tmp_path / "job.folds.csv").exists() == pinned
    assert run("check", spec).stdout == "5 subjects: no problems\n"
    assert run_json("plan", spec, "--samples", 1)["subjects"] == 4
    val = dump(spec, "--part", "val", "--world", 2)
    assert not val["subject"].any() and val["valid"].all()
    for center, patch in zip(val["center"], val["label"], strict=True):
        np.testing.assert_array_equal(patch, cut(pair()[1][None], center, patch.shape[1:]))


def test_writing_the_spec_again_moves_no_subject(tmp_path):
    spec, pins = tmp_path / "job.yaml", tmp_path / "job.folds.csv"
    run("init", nnunet(tmp_path / "data", "bcdefg"), "--out", spec)
    before = set(pins.read_text().splitlines())
    run("init", nnunet(tmp_path / "data", "abcdefg"), "--out", spec, "--force")
    assert before < set(pins.read_text().splitlines())


def test_only_usable_subjects_count_for_a_split(tmp_path):
    nnunet(tmp_path, ["007", "b", "c", "d", "e", "f"])
    (tmp_path / "labelsTr/007.nii.gz").unlink()
    spec = tmp_path / "job.yaml"
    spec.write_text(run("init", tmp_path).stdout.replace("#   exclude:", "  exclude:"))
    assert run("check", spec).stdout == "5 subjects: no problems\n"
    run("init", tmp_path, "--out", spec, "--force")
    assert [(one["subject"], one["kind"]) for one in run_json("check", spec, status=1)["problems"]] == [
        ("007", "unpaired")
    ]
    (tmp_path / "imagesTr/b_0000.nii.gz").write_text("")
    unsplit = run_json("init", tmp_path)
    assert "subjects" not in unsplit and list(unsplit["parts"]) == ["predict"]


def test_faults_are_left_for_check(tmp_path):
    nnunet(tmp_path, ["a", "b", "c", "d"])
    (tmp_path / "labelsTr/b.nii.gz").unlink()
    (tmp_path / "imagesTr/a_0000.nii.gz").write_text("")
    result = run("init", tmp_path)
    assert "lack a file" in result.stderr
    spec = tmp_path / "job.yaml"
    spec.write_text(result.stdout)
    assert [one["subject"] for one in run_json("check", spec, status=1)["problems"]] == ["a", "b"]
    spec.write_text(result.stdout.replace("# subjects:", "subjects:"))
    assert [one["subject"] for one in run_json("check", spec, status=1)["problems"]] == ["a"]


def test_dataset_json_as_editors_save_it(tmp_path):
    path = nnunet(tmp_path, ["a"]) / "dataset.json"
    text, wanted = path.read_text(), run("init", tmp_path).stdout
    for variant in ["\ufeff" + text, text.replace("\n", "\r\n"), text.replace(": 1", ': "1"'), "// note\n" + text]:
        path.write_bytes(variant.encode())
        assert run("init", tmp_path).stdout == wanted
    path.write_bytes(text.encode("utf-16"))
    assert run("init", tmp_path).stdout == wanted
    path.write_text(text.replace('.gz"', '.gz",'))
    assert "dataset.json: not valid JSON" in run("init", tmp_path, status=1).stderr


def test_what_it_cannot_use_is_named(tmp_path):
    assert "found no scans" in run("init", tmp_path, status=1).stderr
    assert "check the path" in run("init", tmp_path / "absent", status=1).stderr
    for name in ("Dataset001", "Dataset002"):
        nnunet(tmp_path / name, ["a"])
    assert "name one of Dataset001, Dataset002" in run("init", tmp_path, status=1).stderr
