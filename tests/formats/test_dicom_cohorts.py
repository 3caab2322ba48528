"""A star in a path must not pass over a patient whose files are damaged."""

import dicoms
import h5py
import pytest
from programs import run, write_spec
from scans import pair, run_json

IMAGE, LABEL = (array[:6] for array in pair())


def problems(folder, **sources):
    fields = {name: {"source": name, "size": [2, 8, 8]} for name in sources}
    spec = write_spec(folder, {"sources": sources, "sampler": {"kind": "grid"}, "fields": fields})
    found = [one for one in run_json("check", spec, status=1)["problems"] if one["severity"] == "error"]
    return found, run("bench", spec, "--seconds", 0.1, status=1).stderr


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize("damage", ["header", "pixels", "empty", "gap"])
def test_a_damaged_series_is_named(tmp_path, damage, optional):
    slices = dicoms.slices(IMAGE)
    for case in "ab":
        dicoms.save_series(
            tmp_path / f"{case}/study/ct", slices[:2] + slices[3:] if (case, damage) == ("b", "gap") else slices
        )
        dicoms.save_series(tmp_path / f"{case}/study/seg", [dicoms.segmentation(slices, LABEL, ["liver", "mass"])])
        dicoms.save_series(tmp_path / f"{case}/study/mr", dicoms.slices(IMAGE, modality="MR"))
    victim = sorted((tmp_path / "b/study/ct").iterdir())[2]
    if damage != "gap":
        victim.write_bytes(victim.read_bytes()[: {"header": 400, "pixels": -100, "empty": 0}[damage]])
    sources = {"ct": {"path": f"{tmp_path}/{{id}}/*/*:/CT", "optional": optional}}
    if optional:
        sources["mr"] = {"path": f"{tmp_path}/{{id}}/*/*:/MR"}
        sources["seg"] = {"path": f"{tmp_path}/{{id}}/*/*:/SEG"}
    (problem,), refusal = problems(tmp_path, **sources)
    assert (problem["subject"], problem["kind"]) == ("b", "unreadable")
    for message in problem["message"], refusal:
        assert ("a slice is missing" if damage == "gap" else str(victim)) in message


def test_a_damaged_container_is_named(tmp_path):
    for case in "ab":
        (tmp_path / case).mkdir()
        with h5py.File(tmp_path / case / "scan.h5", "w") as file:
            file["raw"] = IMAGE
    victim = tmp_path / "b/scan.h5"
    victim.write_bytes(victim.read_bytes()[:600])
    (problem,), refusal = problems(tmp_path, raw={"path": f"{tmp_path}/{{id}}/*.h5:/raw"})
    assert problem["subject"] == "b" and str(victim) in refusal
