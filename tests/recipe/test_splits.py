"""Dealing subjects into folds and parts, by id or as `patchfeed split` pins them."""

import collections
import csv
import json
import sys

import numpy as np
import pytest
from oracle import deal
from programs import BUILD, run

sys.path.insert(0, str(BUILD / "python"))

import patchfeed  # noqa: E402

WHOLE = {"kind": "whole", "shuffle": False}
NUMBER = {"x": {"source": "x"}}
IDS = [f"{s:02}" for s in range(30)]
FOLDS = {"folds": 3, "fold": 1}
SPLIT = {"train": 0.6, "val": 0.25, "test": 0.15}


@pytest.fixture(autouse=True)
def thirty_subjects(recipe):
    recipe.source("x", [np.full(1, s) for s in range(30)])


def chosen(recipe, part, **subjects):
    return [f"{s:02}" for s in recipe.dump(WHOLE, NUMBER, "--part", part, subjects=subjects)["x"].ravel()]


def manifest(recipe, header, rows):
    (recipe.folder / "cases.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return {"manifest": "cases.csv"}


def split(recipe, subjects, *flags, out="deal.csv", status=0):
    result = run(
        "split", recipe.spec(WHOLE, NUMBER, subjects=subjects), "--out", recipe.folder / out, *flags, status=status
    )
    if status != 0:
        return result.stderr
    lines = (recipe.folder / out).read_text(encoding="utf-8").splitlines()
    return {row[0]: row[-1] for row in csv.reader(lines[1:], delimiter=";" if ";" in lines[0] else ",")}


def test_the_deal_by_id_is_the_documented_one(recipe):
    val = [s for s in IDS if deal.fold_by_key(s.encode(), 3, 4) == 1]
    assert chosen(recipe, "val", **FOLDS, seed=4) == val
    assert chosen(recipe, "train", **FOLDS, seed=4) == [s for s in IDS if s not in val]
    for part in SPLIT:
        assert chosen(recipe, part, split=SPLIT) == [s for s in IDS if deal.part_by_key(s.encode(), SPLIT) == part]


@pytest.mark.parametrize("shares", [FOLDS, {"split": SPLIT}], ids=str)
def test_adding_excluding_or_filtering_moves_no_other(recipe, shares):
    val = chosen(recipe, "val", **shares)
    rows = manifest(recipe, "id,site", [f"{s},{'ab'[int(s) < 7]}" for s in IDS])
    for narrower in [{"exclude": IDS[:7]}, {"ids": IDS[7:]}, rows | {"where": {"site": "a"}}]:
        assert chosen(recipe, "val", **shares, **narrower) == [s for s in val if s >= "07"]
    recipe.source("x", [np.full(1, s) for s in range(50)])
    assert chosen(recipe, "val", **shares)[: len(val)] == val


def test_spellings_of_a_group_are_one_group(recipe):
    spellings = {
        "p1": ["P_1", "p. 1", "P-01", "p\u00a01", "p1"],
        "7": ["7", "007", "7.0", "7,0", "+7"],
        "1000": ["1000", "1e3", "1 000", "1,000", "1.0E+03"],
        "müller": ["Müller", "MÜLLER", "mu\u0308ller", "Mül ler", "müLLer"],
        "1.5": ["1.5", "1,5", "1.50", "01.5", "+1.5"],
        "12345678901234567891": ["12345678901234567891", "012345678901234567891", "12345678901234567891.0"] * 2,
    }
    groups = [(key, text) for key, texts in spellings.items() for text in texts[:5]]
    rows = manifest(recipe, "id;patient", [f"{s};{text}" for s, (_, text) in zip(IDS, groups, strict=True)])
    for seed in range(3):
        folds = split(
            recipe, rows | {"group": "patient", "folds": 30, "fold": 0, "seed": seed}, "--by-id", out=f"{seed}.csv"
        )
        assert list(map(int, folds.values())) == [deal.fold_by_key(key, 30, seed) for key, _ in groups]
    val = [s for s, (key, _) in zip(IDS, groups, strict=True) if deal.fold_by_key(key, 2) == 0]
    assert chosen(recipe, "val", **rows, group="patient", folds=2, fold=0) == val


@pytest.mark.parametrize("key", ["exclude", "ids"])
@pytest.mark.parametrize("others", [{}, {"manifest": "cases.csv"}, {"ids": IDS}], ids=["folder", "manifest", "list"])
def test_an_id_that_matches_nothing_is_an_error_in_every_part(recipe, key, others):
    manifest(recipe, "id", IDS)
    subjects = FOLDS | others | {key: [*IDS, "7"] if key == "ids" else ["7"]}
    for part in ["train", "val"]:
        message = recipe.messages(WHOLE, NUMBER, subjects=subjects | {"part": part})
        assert any(words in message for words in ["no subject '7'", "no subject 7", "x/7.npy"])


def test_a_subject_that_is_left_out_anyway_may_be_excluded(recipe):
    rows = manifest(recipe, "id,site", ["00,a", "01,b"])
    assert chosen(recipe, "train", **rows, where={"site": "a"}, exclude=["01", "02"]) == ["00"]


def test_an_empty_part_names_split(recipe):
    subjects = {"ids": "01", "split": {"a": 1e6, "b": 1}, "part": "b"}
    assert "patchfeed split" in recipe.messages(WHOLE, NUMBER, subjects=subjects)


def test_split_pins_the_balanced_deal(recipe):
    kept = IDS[1:]
    folds = split(recipe, FOLDS | {"seed": 4, "exclude": "00"})
    assert {s: int(folds[s]) for s in kept} == deal.balanced_folds(kept, 3, 4)
    assert sorted(collections.Counter(folds.values()).values()) == [10, 10, 10]
    for keys in [FOLDS, {"fold": 1}]:
        assert chosen(recipe, "val", **keys, manifest="deal.csv", deal="fold") == [s for s in IDS if folds[s] == "1"]

    parts = split(recipe, {"split": SPLIT}, out="parts.csv")
    assert parts == deal.balanced_parts(IDS, SPLIT)
    assert chosen(recipe, "test", manifest="parts.csv", deal="part") == [s for s in IDS if parts[s] == "test"]


@pytest.mark.parametrize("pinned", [{}, {"manifest": "deal.csv", "deal": "fold"}], ids=["unpinned", "pinned"])
def test_split_extends_a_deal_without_moving_anybody(recipe, pinned):
    before = split(recipe, FOLDS)
    recipe.source("x", [np.full(1, s) for s in range(39)])
    after = split(recipe, FOLDS | pinned)
    assert before.items() < after.items()
    assert set(collections.Counter(after.values()).values()) == {13}


def test_scans_that_a_pinned_deal_lacks_are_reported(recipe):
    split(recipe, FOLDS)
    recipe.source("x", [np.full(1, s) for s in range(32)])
    subjects = FOLDS | {"manifest": "deal.csv", "deal": "fold", "part": "train", "exclude": "31"}
    assert "in no part: 30; deal them with patchfeed split" in recipe.messages(WHOLE, NUMBER, 0, subjects=subjects)


def test_split_keeps_a_manifests_cells_and_groups(recipe):
    rows = [f'{s};P{int(s) // 2};1,{s}0;"a;""b"' for s in IDS]
    subjects = FOLDS | manifest(recipe, "id;patient;age;note", rows[:21]) | {"group": "patient"}
    path = recipe.folder / "cases.csv"
    run("split", recipe.spec(WHOLE, NUMBER, subjects=subjects), "--out", path)
    before = list(csv.reader(path.read_text().splitlines(), delimiter=";"))
    assert [row[:4] for row in before[1:]] == list(csv.reader(rows[:21], delimiter=";"))
    assert {row[1]: int(row[4]) for row in before[1:]} == deal.balanced_folds({row[1] for row in before[1:]}, 3)

    path.write_text(path.read_text() + "\n".join(rows[21:]).lower())
    subjects |= {"deal": "fold", "part": "val"}
    assert "subject 21 has no fold; fill it in, or run patchfeed split" in recipe.messages(
        WHOLE, NUMBER, subjects=subjects
    )
    run("split", recipe.spec(WHOLE, NUMBER, subjects=subjects), "--out", path)
    after = list(csv.reader(path.read_text().splitlines(), delimiter=";"))
    assert after[:22] == before
    assert [row[4] for row in after[1::2]] == [row[4] for row in after[2::2]]


def test_a_stratified_deal_spreads_each_value(recipe):
    sites = dict(zip(IDS, ["a"] * 18 + ["b"] * 6 + ["B"] * 3 + ["c", "d", "e"], strict=True))
    folds = split(recipe, FOLDS | manifest(recipe, "id,site", map(",".join, sites.items())), "--stratify", "site")
    counts = collections.Counter((sites[s].lower(), folds[s]) for s in IDS)
    assert [counts[site, fold] for site in "ab" for fold in "012"] == [6, 6, 6, 3, 3, 3]
    assert set(collections.Counter(folds.values()).values()) == {10}


def test_ids_stay_text_in_a_deal(recipe):
    odd = ["007", "7", "1e3", "=x", "yes", 'a,"b"', "NA"]
    for name in odd:
        np.save(recipe.folder / "x" / f"{name}.npy", np.zeros(1, "i8"))
    assert sorted(split(recipe, FOLDS)) == sorted(IDS + odd)
    spec = recipe.spec(WHOLE, NUMBER, subjects=FOLDS | {"manifest": "deal.csv", "deal": "fold"})
    assert json.loads(run("check", spec, "--json").stdout)["subjects"] == 37


def test_split_replaces_no_other_file(recipe):
    manifest(recipe, "id,age", ["00,4"])
    for name in ["cases.csv", "x/00.npy"]:
        before = (recipe.folder / name).read_bytes()
        assert name in split(recipe, FOLDS, out=name, status=1)
        assert (recipe.folder / name).read_bytes() == before
    titled = manifest(recipe, "Spring cohort\nid,age", [f"{s},4" for s in IDS])
    assert "would lose a title" in split(recipe, FOLDS | titled, out="cases.csv", status=1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["00,p1,0", "01,P1,1"], "cases.csv:3: patient 'P1' has fold 1 here and 0 in an earlier row"),
        (["00,p1,3"], "fold is '3', which is no fold"),
        (["00,p1,val"], "fold is 'val', which is no fold"),
    ],
)
def test_faults_of_a_pinned_deal_are_named(recipe, rows, message):
    subjects = FOLDS | manifest(recipe, "id,patient,fold", rows) | {"group": "patient", "deal": "fold", "part": "val"}
    assert message in recipe.messages(WHOLE, NUMBER, subjects=subjects)


def test_folds_or_shares_that_were_edited_after_pinning_are_noticed(recipe):
    pinned = {"manifest": "deal.csv", "deal": "fold", "part": "val"}
    split(recipe, FOLDS)
    message = recipe.messages(WHOLE, NUMBER, subjects=FOLDS | pinned | {"folds": 5})
    assert "its column fold pins 3 folds, but subjects.folds is 5" in message

    pinned = {"manifest": "parts.csv", "deal": "part", "part": "val"}
    split(recipe, {"split": SPLIT}, out="parts.csv")
    for shares, is_reported in [(SPLIT, False), (SPLIT | {"train": 0.8, "val": 0.05}, True)]:
        message = recipe.messages(WHOLE, NUMBER, status=0, subjects=pinned | {"split": shares})
        assert ("pins 18 of 30 subjects in train" in message) == is_reported


def test_the_unicode_form_of_an_id_moves_nobody(recipe):
    for number in IDS:
        (recipe.folder / "x" / f"{number}.npy").rename(recipe.folder / "x" / f"e\u0301{number}.npy")
    assert chosen(recipe, "val", **FOLDS) == [s for s in IDS if deal.fold_by_key(f"\u00e9{s}".encode(), 3) == 1]


def test_a_manifest_of_names_without_a_header_is_refused(recipe):
    for name in ["ann", "bob"]:
        np.save(recipe.folder / "x" / f"{name}.npy", np.zeros(1))
    assert "has no header" in recipe.messages(WHOLE, NUMBER, subjects=manifest(recipe, "ann", ["bob"]))


# What the first release saved after one batch of the spec below, and the subjects that it went on with.
RELEASED_STATE = {
    "consumed": 8,
    "digests": {
        "fields": "ef933cc466d46b04f56c4e0bed32c91c",
        "sampler": "fa004eaf151e522ff4434cee2c389afa",
        "seed": "610222482ee5702967a9d51b2ecb6ffb",
        "subjects": "6a1f1632cb1c84ee1d90ca93b5e4edb6",
        "transforms": "00000000000000000000000000000000",
    },
    "epoch": 0,
    "version": 1,
}
RELEASED_REST = [20, 21, 17, 0, 6, 3, 27, 4, 13, 8, 12, 5]


def test_released_state_of_unpinned_folds_loads_once_they_are_pinned(recipe):
    subjects = FOLDS | {"part": "train"}
    with patchfeed.Loader(recipe.spec({"kind": "whole"}, NUMBER, subjects=subjects)) as loader:
        with pytest.raises(patchfeed.Error, match="patchfeed split"):
            loader.load_state_dict(RELEASED_STATE)
        loader.load_state_dict(loader.state_dict())
    split(recipe, subjects)
    pinned = subjects | {"manifest": "deal.csv", "deal": "fold"}
    with patchfeed.Loader(recipe.spec({"kind": "whole"}, NUMBER, subjects=pinned)) as loader:
        loader.load_state_dict(RELEASED_STATE)
        assert [int(x) for batch in loader for x in batch["x"].ravel()] == RELEASED_REST


def test_state_of_a_deal_by_id_loads_once_that_is_pinned(recipe):
    subjects = FOLDS | {"part": "train"}
    with patchfeed.Loader(recipe.spec(WHOLE, NUMBER, subjects=subjects)) as loader:
        state, before = loader.state_dict(), list(loader.subjects)
    split(recipe, subjects, "--by-id")
    with patchfeed.Loader(
        recipe.spec(WHOLE, NUMBER, subjects=subjects | {"manifest": "deal.csv", "deal": "fold"})
    ) as loader:
        loader.load_state_dict(state)
        assert list(loader.subjects) == before
