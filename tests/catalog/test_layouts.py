"""Paths with stars and further keys, manifests of paths, optional sources, and weights for subjects."""

import json
from collections import Counter

import h5py
import numpy as np
import patchfeed
import pytest
from oracle import order
from programs import run, write_spec


def put(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.full((2, 3), value, "i2"))
    return path


def spec_of(folder, subjects=None, **paths):
    sources = {name: one if isinstance(one, dict) else {"path": one} for name, one in paths.items()}
    return {
        "sources": {name: one | {"path": f"{folder}/{one['path']}"} for name, one in sources.items()},
        "subjects": subjects or {},
        "sampler": {"kind": "grid"},
        "fields": {name: {"source": name, "size": [2, 3]} for name in paths},
        "batch": 4,
    }


def served(spec, *names, **options):
    """Each subject's first value of these tensors."""
    with patchfeed.Loader(spec, **options) as loader:
        return {
            loader.subjects[subject]: tuple(batch[name][row].flat[0].item() for name in names or spec["fields"])
            for batch in loader
            for row, subject in enumerate(batch["subject"])
        }


def test_a_star_stands_for_what_differs_besides_the_id(tmp_path):
    for number, (site, case) in enumerate([("HGG", "a"), ("HGG", "c"), ("LGG", "b")]):
        put(tmp_path / f"{site}/{case}/scan_202{number}.npy", number)
        put(tmp_path / f"{site}/{case}/scan_202{number}_seg.npy", 10 + number)
    (tmp_path / "notes.txt").write_text("no folder")
    spec = spec_of(tmp_path, x="*/{id}/scan_*.npy", y="*/{id}/scan_*_seg.npy")
    assert served(spec) == {"a": (0, 10), "b": (2, 12), "c": (1, 11)}
    assert served(spec | {"subjects": {"ids": ["b"]}}) == {"b": (2, 12)}
    (tmp_path / "cases.csv").write_text("id\nc\nb\n")
    assert list(served(spec | {"subjects": {"manifest": str(tmp_path / "cases.csv")}})) == ["b", "c"]
    assert served(spec_of(tmp_path, x="LGG/*/*_seg.npy")).popitem()[1] == (12,)

    put(tmp_path / "LGG/a/scan_1999.npy", 5)
    with pytest.raises(patchfeed.DataError, match=r"HGG/a/scan_2020.npy and .*LGG/a/scan_1999.npy.*matches both"):
        served(spec)
    assert list(served(spec | {"subjects": {"exclude": ["a"]}})) == ["b", "c"]


@pytest.fixture
def sessions(tmp_path):
    for patient in range(12):
        put(tmp_path / f"p{patient:02}/mask.npy", -patient)
        for visit in range(1 + patient % 3):
            put(tmp_path / f"p{patient:02}/ses-{visit}/p{patient:02}_ses-{visit}.npy", 10 * patient + visit)
    return spec_of(tmp_path, x="{id}/ses-{session}/{id}_ses-{session}.npy", m="{id}/mask.npy")


def test_each_session_is_a_subject(tmp_path, sessions):
    wanted = {f"p{p:02}_{v}": (10 * p + v, -p) for p in range(12) for v in range(1 + p % 3)}
    assert served(sessions) == wanted
    assert list(served(sessions | {"subjects": {"ids": ["p01", "p02_1"]}})) == ["p01_0", "p01_1", "p02_1"]
    rest = served(sessions | {"subjects": {"exclude": ["p01", "p02_1", "p00_0"]}})
    assert set(wanted) - set(rest) == {"p00_0", "p01_0", "p01_1", "p02_1"}
    (tmp_path / "p04/mask.npy").unlink()
    with pytest.raises(patchfeed.DataError, match=r"p04/mask.npy: missing.*p04_0, p04_1"):
        served(sessions)


@pytest.mark.parametrize("pinned", [False, True])
def test_a_patients_sessions_stay_in_one_part(tmp_path, sessions, pinned):
    spec = sessions | {"subjects": {"folds": 2, "fold": 0}}
    if pinned:
        run("split", write_spec(tmp_path, spec), "--out", tmp_path / "folds.csv")
        spec["subjects"] |= {"manifest": str(tmp_path / "folds.csv"), "deal": "fold"}
    train, val = (served(spec, part=part) for part in ("train", "val"))
    assert len(train) + len(val) == 24
    assert not {name[:3] for name in train} & {name[:3] for name in val}


def test_paths_from_a_manifests_columns(tmp_path):
    elsewhere = put(tmp_path / "other/scan b.npy", 2)
    put(tmp_path / "data/im/a.npy", 1), put(tmp_path / "data/gt/1.npy", 11)
    with h5py.File(tmp_path / "data/all.h5", "w") as file:
        file["b/gt"] = np.full((2, 3), 12, "i2")
    table = tmp_path / "cases.csv"
    spec = spec_of(tmp_path / "data", {"manifest": str(table)}, x="{image}", y="{label}")
    table.write_text(f"Image,Label\n./im/a.npy,gt/1.npy\n{elsewhere},all.h5:/b/gt\n")
    assert served(spec) == {"a": (1, 11), "scan b": (2, 12)}
    table.write_text(f"id,image,label\nu,im/a.npy,gt/1.npy\nv,{elsewhere},\n")
    with pytest.raises(patchfeed.DataError, match="subject v has no label"):
        served(spec)
    spec["sources"]["y"]["optional"] = True
    assert served(spec, "x", "y", "y_present") == {"u": (1, 11, True), "v": (2, 0, False)}
    table.write_text("id,image,labels\nu,im/a.npy,gt/1.npy\n")
    with pytest.raises(patchfeed.DataError, match="has no column 'label'"):
        served(spec)


def test_a_manifest_with_a_row_for_each_session(tmp_path, sessions):
    (tmp_path / "visits.csv").write_text("id,session,age\np01,1,41\np01,0,40\np02,2,70\n")
    sessions["subjects"] = {"manifest": str(tmp_path / "visits.csv")}
    sessions["fields"]["age"] = {"column": "age"}
    assert served(sessions) == {"p01_0": (10, -1, 40), "p01_1": (11, -1, 41), "p02_2": (22, -2, 70)}


def test_a_monai_datalist_keeps_its_sections_apart(tmp_path):
    def entry(number):
        for name, value in ("t1", number), ("seg", 10 + number):
            put(tmp_path / f"c{number}/{name}.npy", value)
        return {"image": f"c{number}/t1.npy", "label": f"c{number}/seg.npy"}

    listed = {"modality": ["MR"], "training": [entry(0), entry(1)], "validation": [entry(2)]}
    listed["test"] = [entry(3)["image"]]
    path = tmp_path / "list.json"
    path.write_text(json.dumps(listed))
    spec = spec_of(tmp_path, {"manifest": str(path)}, x="{image}", y="{label}")
    with pytest.raises(patchfeed.DataError, match="has the sections training, validation, test"):
        served(spec)
    wanted = {"c0_t1": (0, 10), "c1_t1": (1, 11)}
    assert served(spec | {"subjects": {"manifest": str(path), "where": {"section": "training"}}}) == wanted
    spec["subjects"]["deal"] = "part"
    assert (served(spec, part="train"), served(spec, part="val")) == (wanted, {"c2_t1": (2, 12)})
    spec["sources"]["y"]["optional"] = True
    assert served(spec, "x", "y_present", part="test") == {"c3_t1": (3, False)}


@pytest.mark.parametrize("subjects", [{}, {"ids": ["a"]}, {"ids": ["a", "b"]}])
@pytest.mark.parametrize("inner", [False, True])
def test_an_absent_optional_source_is_its_fill(tmp_path, subjects, inner):
    for name, value in ("a", 1), ("b", 2):
        put(tmp_path / f"{name}/x.npy", value)
        np.savez(tmp_path / f"{name}/all.npz", x=[[1]], **({"y": np.full((2, 2, 3), 7, "u1")} if name == "b" else {}))
    np.save(tmp_path / "b/y.npy", np.full((2, 2, 3), 7, "u1"))
    label = {"path": "{id}/all.npz:/y" if inner else "{id}/y.npy", "kind": "label", "optional": True}
    spec = spec_of(tmp_path, subjects, x="{id}/x.npy", y=label)
    spec["fields"]["y"]["fill"] = 255
    with patchfeed.Loader(spec) as loader:
        batch = next(iter(loader))
        rows = len(loader.subjects)
        assert batch["y_present"].tolist() == [False, True][:rows]
        assert batch["y"].dtype == np.uint8 and batch["y"].shape[1] == 2
        assert [np.unique(row).tolist() for row in batch["y"]] == [[255], [7]][:rows]
    assert "absent" not in run("check", write_spec(tmp_path, spec)).stdout.replace(str(tmp_path), "")


def test_a_file_that_appears_is_served_by_the_next_stream(tmp_path):
    put(tmp_path / "a/x.npy", 1), put(tmp_path / "b/x.npy", 2), put(tmp_path / "b/y.npy", 12)
    spec = spec_of(tmp_path, x="{id}/x.npy", y={"path": "{id}/y.npy", "optional": True})
    assert served(spec)["a"] == (1, 0)
    put(tmp_path / "a/y.npy", 11)
    assert served(spec)["a"] == (1, 11)


@pytest.fixture
def mixed(tmp_path):
    rows = [("a", "big", 1), ("b", "big", 0), ("c", "big", 2.5), ("d", "big", 1), ("e", "small", 5.5)]
    for name, _, _ in rows:
        put(tmp_path / f"{name}.npy", 1)
    (tmp_path / "cases.csv").write_text("id,set,weight\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    return spec_of(tmp_path, {"manifest": str(tmp_path / "cases.csv")}, x="{id}.npy") | {"batch": 10}


def drawn(loader):
    return [int(subject) for batch in loader for subject in batch["subject"]]


@pytest.mark.parametrize("sampler", [{"kind": "uniform"}, {"kind": "label", "source": "x", "foreground": 0.5}])
def test_weights_follow_the_documented_order_and_resume(mixed, sampler):
    mixed["sampler"] = sampler | {"samples": 200, "subject_weights": "weight"}
    wanted = order.weighted_visits([1, 0, 2.5, 1, 5.5], 0, 0, 200)
    with patchfeed.Loader(mixed) as loader:
        batches = iter(loader)
        first = [int(subject) for _ in range(3) for subject in next(batches)["subject"]]
        state = loader.state_dict()
    with patchfeed.Loader(mixed) as loader:
        loader.load_state_dict(state)
        assert first + drawn(loader) == wanted
    del mixed["sampler"]["subject_weights"]
    with patchfeed.Loader(mixed) as loader, pytest.raises(patchfeed.Error, match="subjects"):
        loader.load_state_dict(state)


def test_datasets_mix_in_their_shares(mixed):
    weights = {"column": "set", "shares": {"big": 2, "small": 3}}
    mixed["sampler"] = {"kind": "uniform", "samples": 1000, "subject_weights": weights}
    with patchfeed.Loader(mixed) as loader:
        counts = Counter(drawn(loader))
    assert counts[4] == 600 and all(70 < counts[subject] < 130 for subject in range(4))
    for shares, fault in ({"big": 1}, "'small', which is none of big"), (weights["shares"] | {"tiny": 1}, "'tiny'"):
        mixed["sampler"]["subject_weights"] = {"column": "set", "shares": shares}
        with pytest.raises(patchfeed.DataError, match=fault):
            served(mixed)
