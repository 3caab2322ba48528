"""State that the first release saved, over streams that a corrected default has changed since."""

import json

import numpy as np
import patchfeed
import pytest
from python.released import STATES, rest_of_epoch, streams, write_data, write_imaris

RECORDS = json.loads(STATES.read_text())
# Those in which a place within an epoch is lost, with a word of the cause.
CAUSES = {
    "grid": "Imaris",
    "grid under spacing": "Imaris",
    "dense": "Imaris",
    "dense in a mask": "Imaris",
    "groups": "Imaris",
    "groups of photos": "max_voxels",
    "grid by an aligned source": "aligned: true",
    "blocks": "slabs",
}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    write_data(folder)
    return folder


def open_stream(folder, name, **keys):
    spec, options = streams(folder)[name]
    return patchfeed.Loader(spec | keys, **options)


def epoch(loader, number):
    loader.set_epoch(number)
    return rest_of_epoch(loader, "center")


@pytest.mark.parametrize("name", sorted(RECORDS.keys() - CAUSES.keys() - {"label in a fold"}))
def test_it_goes_on_where_it_was(folder, name):
    state = RECORDS[name]["state"]
    with open_stream(folder, name) as loader:
        expected = epoch(loader, 2)[state["consumed"] :]
        loader.load_state_dict(state)
        assert rest_of_epoch(loader, "center") == expected
        loader.load_state_dict(state)
        assert rest_of_epoch(loader, "subject")[:8] == RECORDS[name]["subjects"]


@pytest.mark.parametrize("name", CAUSES)
def test_a_place_among_other_windows_is_refused_and_the_remedy_works(folder, name):
    state = RECORDS[name]["state"]
    with open_stream(folder, name) as loader:
        expected = epoch(loader, 2)
        with pytest.raises(patchfeed.StateError, match=rf'{CAUSES[name]}.*"consumed" to 0.*set_epoch\(3\)'):
            loader.load_state_dict(state)
        loader.load_state_dict(state | {"consumed": 0})
        assert rest_of_epoch(loader, "center") == expected


@pytest.mark.parametrize("name", CAUSES)
def test_state_that_is_saved_now_resumes_within_an_epoch(folder, name):
    with open_stream(folder, name) as loader:
        expected = epoch(loader, 2)
        loader.set_epoch(2)
        first = next(iter(loader))["center"].tolist()
        loader.load_state_dict(loader.state_dict())
        assert first + rest_of_epoch(loader, "center") == expected


@pytest.mark.parametrize("name", ["uniform", "uniform under spacing", "grid", "grid in a closed region"])
def test_it_is_refused_on_other_subjects(folder, name):
    fewer = open_stream(folder, name, subjects={"exclude": "b"})
    with fewer as loader, pytest.raises(patchfeed.StateError, match="other subjects;"):
        loader.load_state_dict(RECORDS[name]["state"] | {"consumed": 0})


def test_an_index_that_cannot_be_compared_excuses_nothing_else(folder):
    with open_stream(folder, "label", seed=1) as loader, pytest.raises(patchfeed.StateError, match="other seed;"):
        loader.load_state_dict(RECORDS["label"]["state"])
    with open_stream(folder, "label in a fold") as loader:
        with pytest.raises(patchfeed.StateError, match="patchfeed split"):
            loader.load_state_dict(RECORDS["label in a fold"]["state"])
        of_a_fold = loader.state_dict()
    with open_stream(folder, "label") as loader, pytest.raises(patchfeed.StateError, match="other subjects;"):
        loader.load_state_dict(of_a_fold)


def test_state_that_is_saved_now_knows_the_shape_within_the_padding(tmp_path):
    spec = streams(tmp_path)["grid"][0] | {"sources": {"image": {"path": f"{tmp_path}/a.ims"}}}
    write_imaris(tmp_path / "a.ims", np.ones((5, 12, 20), "u2"))
    with patchfeed.Loader(spec) as loader:
        state = loader.state_dict()
    write_imaris(tmp_path / "a.ims", np.ones((9, 12, 20), "u2"))
    with patchfeed.Loader(spec) as loader, pytest.raises(patchfeed.StateError, match="other subjects;"):
        loader.load_state_dict(state)


def test_a_place_in_a_shuffled_epoch_does_not_carry_over_to_a_held_out_part(folder):
    spec, _ = streams(folder)["dense on a plain array"]
    state = RECORDS["dense on a plain array"]["state"]
    parts = {"train": {"sources": streams(folder)["dense"][0]["sources"]}, "val": {}}
    with patchfeed.Loader(spec | {"parts": parts}, part="val") as loader:
        with pytest.raises(patchfeed.StateError, match="held-out"):
            loader.load_state_dict(state)
        loader.load_state_dict(state | {"consumed": 0})
