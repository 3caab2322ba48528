import json

import h5py
import numpy as np
import pytest
from programs import dump, run, sparse_npy, write_spec
from scans import SHAPE, affine, flipped, measured, nnunet, nnunet_spec, pair, run_json, save

IMAGE, LABEL = pair()


def with_value(array, value, dtype):
    array = array.astype(dtype)
    array[5, 6, 7] = value
    return array


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-200])


def both(image, label, arrays=(IMAGE, LABEL), matrix=None):
    save(image, arrays[0], matrix)
    save(label, arrays[1], matrix)


def turned(image, label):
    save(image, *flipped(IMAGE, affine()))
    save(label, *flipped(LABEL, affine()))


# By subject: what is done to its image and label; then the report's kind and severity, and which of them it names.
FAULTS = {
    "a_channels": (lambda image, _: save(image, np.stack([IMAGE, IMAGE])), "axes", "error", 0),
    "blank": (lambda image, _: save(image, 0 * IMAGE), "empty", "warning", 0),
    "coarse": (lambda *paths: both(*paths, matrix=affine((0.8, 0.8, 5))), "spacing", "warning", 0),
    "empty": (lambda _, label: save(label, 0 * LABEL), "empty", "warning", 1),
    "flipped": (lambda _, label: save(label, LABEL, affine((-0.8, 0.8, 2))), "alignment", "error", 1),
    "fraction": (lambda _, label: save(label, with_value(LABEL, 0.5, "f4")), "fractional", "error", 1),
    "garbage": (lambda _, label: label.write_text("hello"), "unreadable", "error", 1),
    "huge": (lambda image, _: save(image, with_value(IMAGE, 1e6, "f4")), "range", "warning", 0),
    "nan": (lambda image, _: save(image, with_value(IMAGE, np.nan, "f4")), "nan", "error", 0),
    "no_image": (lambda image, _: image.unlink(), "unpaired", "error", 0),
    "no_label": (lambda _, label: label.unlink(), "unpaired", "error", 1),
    "overflow": (lambda _, label: save(label, with_value(LABEL, 300, "i2")), "range", "error", 1),
    "shifted": (lambda _, label: save(label, LABEL, affine(origin=(-15.5, 20.25, 13))), "alignment", "error", 1),
    "short": (lambda _, label: save(label, LABEL[1:]), "coverage", "error", 1),
    "small": (lambda *paths: both(*paths, (IMAGE[:10], LABEL[:10])), "small", "warning", 0),
    "truncated": (lambda image, _: cut_short(image), "unreadable", "error", 0),
    "turned": (turned, "orientation", "warning", 0),
}
IN_HEADERS = ["a_channels", "flipped", "garbage", "no_image", "no_label", "shifted", "short"]


def paths_of(folder, subject):
    return folder / f"imagesTr/{subject}_0000.nii.gz", folder / f"labelsTr/{subject}.nii.gz"


def planted(folder, faults, **changes):
    nnunet(folder, ["0good", "good1", "good2", *faults])
    for subject in faults:
        FAULTS[subject][0](*paths_of(folder, subject))
    return write_spec(folder, nnunet_spec(**changes))


def problems(spec, status, *flags):
    return run_json("check", spec, *flags, status=status)["problems"]


def summary(found):
    return sorted((one["subject"], one["kind"], one["severity"], one["path"]) for one in found)


def expected(folder, faults):
    return sorted((name, *FAULTS[name][1:3], str(paths_of(folder, name)[FAULTS[name][3]])) for name in faults)


def test_a_clean_folder_gets_no_report(tmp_path):
    spec = planted(tmp_path, [])
    assert run_json("check", spec) == {"subjects": 3, "errors": 0, "warnings": 0, "problems": []}
    assert run("check", spec).stdout == "3 subjects: no problems\n"


def test_each_planted_fault_is_reported_once(tmp_path):
    spec = planted(tmp_path, FAULTS)
    found = problems(spec, 1)
    assert summary(found) == expected(tmp_path, FAULTS)
    assert [one["path"] for one in found] == sorted(one["path"] for one in found)
    assert all(one["message"].startswith(one["path"]) for one in found)
    messages = {one["subject"]: one["message"] for one in found}
    assert f"{2 * (SHAPE[2] - 1)}.0 voxels" in messages["flipped"] and "3.0 voxels" in messages["shifted"]
    assert "truncated" in messages["truncated"] and "spacing: [2, 0.8, 0.8]" in messages["coarse"]
    lines = run("check", spec, status=1).stdout.splitlines()
    assert lines == [f"{one['severity']}: {one['message']}" for one in found] + ["20 subjects: 11 errors, 6 warnings"]
    assert summary(problems(spec, 1, "--headers")) == expected(tmp_path, [*IN_HEADERS, "coarse", "small", "turned"])


def test_warnings_alone_pass_and_the_stream_opens(tmp_path):
    warnings = [name for name, fault in FAULTS.items() if fault[2] == "warning"]
    spec = planted(tmp_path, warnings)
    assert summary(problems(spec, 0)) == expected(tmp_path, warnings)
    assert len(dump(spec)["index"]) == 12


@pytest.mark.parametrize("fault", IN_HEADERS)
def test_a_stream_refuses_the_same_header_errors(tmp_path, fault):
    spec = planted(tmp_path, [fault])
    [problem] = problems(spec, 1)
    assert problem["message"] in run("dump", spec, "--out", tmp_path / "out", status=1).stderr


def test_faults_do_not_hide_each_other(tmp_path):
    spec = planted(tmp_path, ["no_label", "short"])
    for subject in ("no_label", "short"):
        FAULTS["nan"][0](*paths_of(tmp_path, subject))
    assert [one[:2] for one in summary(problems(spec, 1))] == [
        ("no_label", "nan"),
        ("no_label", "unpaired"),
        ("short", "coverage"),
        ("short", "nan"),
    ]


def test_the_odd_one_out_is_blamed_even_if_it_comes_first(tmp_path):
    nnunet(tmp_path, ["a", "b", "c", "d", "e"], channels=["T1", "T2", "FLAIR"])
    for channel in range(3):
        save(tmp_path / f"imagesTr/a_{channel:04}.nii.gz", np.stack([IMAGE, IMAGE]) if channel == 2 else IMAGE)
    save(tmp_path / "imagesTr/b_0000.nii.gz", IMAGE[1:], np.eye(4))
    save(tmp_path / "imagesTr/c_0000.nii.gz", IMAGE, affine(origin=(3, 3, 3)))
    spec = nnunet_spec()
    spec["sources"]["ct"]["path"] = [f"imagesTr/{{id}}_{channel:04}.nii.gz" for channel in range(3)]
    found = summary(problems(write_spec(tmp_path, spec), 1))
    assert [(kind, path.rsplit("/")[-1]) for _, kind, _, path in found] == [
        ("axes", "a_0002.nii.gz"),
        ("shape", "b_0000.nii.gz"),
        ("alignment", "c_0000.nii.gz"),
    ]


@pytest.mark.parametrize(
    ("matrix", "keys", "severity"),
    [
        (np.round(affine((0.8004, 0.7996, 2.0004)), 4) + 1e-5, {}, None),
        (affine(origin=(-15.1, 20.25, 7)), {}, "warning"),
        (np.eye(4), {}, "warning"),
        (np.diag([-1.0, -1, 1, 1]), {}, "warning"),
        (affine(origin=(0, 0, 0)), {}, "warning"),
        (flipped(LABEL, affine())[1], {"aligned": True}, None),
    ],
    ids=["rounding", "half a voxel", "nibabel's", "ITK's", "no origin", "aligned"],
)
def test_headers_that_prove_nothing_still_open(tmp_path, matrix, keys, severity):
    spec = nnunet_spec()
    spec["sources"]["seg"] |= keys
    planted(tmp_path, [])
    path = write_spec(tmp_path, spec)
    before = dump(path)
    matrix[3] = [0, 0, 0, 1]
    save(paths_of(tmp_path, "good1")[1], LABEL, matrix)
    assert [one["severity"] for one in problems(path, 0)] == ([severity] if severity else [])
    assert ("displaces" in run("dump", path, "--out", tmp_path / "out").stderr) == bool(severity)
    for name, tensor in before.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"out/{name}.npy"), tensor)


@pytest.mark.parametrize("keys", [{"kind": "image"}, {"path": "labelsTr/good1.nii.gz"}], ids=["two images", "an atlas"])
def test_equal_shapes_in_different_places_need_a_word(tmp_path, keys):
    spec = nnunet_spec(subjects={"ids": ["good1"]})
    spec["sources"]["seg"] |= keys
    planted(tmp_path, [])
    save(paths_of(tmp_path, "good1")[1], LABEL, affine(origin=(3, 3, 3)))
    assert [one["kind"] for one in problems(write_spec(tmp_path, spec), 1)] == ["alignment"]


def test_the_spec_can_settle_what_is_reported(tmp_path):
    planted(tmp_path, ["coarse", "nan", "no_label", "overflow", "turned"])
    spec = nnunet_spec(spacing=[2, 0.8, 0.8], orientation="RAS", subjects={"exclude": "no_label"})
    spec["sources"]["ct"]["nodata"] = "nan"
    spec["sources"]["seg"]["remap"] = {"300": 3}
    assert problems(write_spec(tmp_path, spec), 0) == []


def test_what_only_the_whole_job_shows(tmp_path):
    planted(tmp_path, ["no_label"])
    save(paths_of(tmp_path, "good2")[0], IMAGE.astype("f4"))
    spec = nnunet_spec()
    del spec["fields"]["image"]["dtype"]
    assert "dtype float32 differs" in problems(write_spec(tmp_path, spec), 1)[0]["message"]

    spec = nnunet_spec(subjects={"exclude": "no_label"})
    spec["sampler"]["classes"] = {"1": 1, "7": 1}
    assert [one["message"][-12:] for one in problems(write_spec(tmp_path, spec), 0)] == ["a voxel of 7"]
    [problem] = problems(write_spec(tmp_path, nnunet_spec(btach=2)), 1)
    assert (problem["kind"], "the nearest is 'batch'" in problem["message"]) == ("spec", True)


@pytest.mark.parametrize("typed", ["OSLO", "Oslo."])
def test_a_row_that_nearly_matches_is_not_dropped_silently(tmp_path, typed):
    spec = planted(tmp_path, [], subjects={"manifest": "cases.csv", "where": {"site": "Oslo"}})
    (tmp_path / "cases.csv").write_text(f"id,site\n0good,Oslo\ngood1,{typed}\ngood2,Bergen\n", encoding="utf-8")
    [problem] = problems(spec, 0)
    assert f"cases.csv:3: has '{typed}'" in problem["message"] and "(1)" in problem["message"]
    assert problem["message"] in run("dump", spec, "--out", tmp_path / "out").stderr


def test_an_odd_name_is_no_problem_beside_a_real_one(tmp_path):
    spec = planted(tmp_path, ["short"])
    both(*paths_of(tmp_path, "caf\udce9"))
    assert summary(problems(spec, 1)) == expected(tmp_path, ["short"])


def test_a_damaged_container_or_chunk_is_one_problem(tmp_path):
    for name in "abc":
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["label"] = LABEL
            chunk = file.create_dataset("raw", data=IMAGE, chunks=(5, 17, 20), compression="gzip").id.get_chunk_info(3)
    cut_short(tmp_path / "a.h5")
    with open(tmp_path / "c.h5", "r+b") as file:
        file.seek(chunk.byte_offset + 20)
        file.write(b"\xff" * 40)
    sources = {"ct": {"path": "{id}.h5:/raw"}, "seg": {"path": "{id}.h5:/label", "kind": "label"}}
    found = problems(write_spec(tmp_path, nnunet_spec(sources=sources)), 1)
    assert [(one["subject"], one["kind"]) for one in found] == [("a", "unreadable"), ("c", "unreadable")]


def test_a_volume_far_beyond_the_budget(tmp_path):
    sparse_npy(tmp_path / "v.npy", (256, 512, 512), "f4")
    np.load(tmp_path / "v.npy", mmap_mode="r+")[-1, -1, -2:] = [1, np.inf]
    spec = {"sources": {"v": {"path": "v.npy"}}, "sampler": {"kind": "grid"}}
    path = write_spec(tmp_path, spec | {"fields": {"x": {"source": "v", "size": [8, 8, 8]}}})
    output, peak = measured("check", path, "--memory", "64MiB", "--json")
    assert "0 NaN and 1 infinite" in json.loads(output)["problems"][0]["message"]
    assert peak < 64 * 2**20
