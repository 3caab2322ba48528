"""With every transform on, a sample still depends on nothing but its index, and memory stays in its budget."""

from pathlib import Path

import h5py
import numpy as np
import patchfeed
import pytest
from programs import MIB, Daemon, dump, sparse_npy

SIZE = [24, 28, 28]
SAMPLER = {
    "kind": "label",
    "source": "y",
    "samples": 24,
    "foreground": 0.5,
    "size": SIZE,
    "region": [[2, None], None, None],
}
FIELDS = {
    "x": {"source": "x", "size": SIZE, "normalize": {"kind": "ct", "mask": "y"}, "inside": True},
    "wide": {"source": "x", "size": [8, 9, 9], "scale": 4, "dtype": "float16", "normalize": "zscore", "pad": "reflect"},
    "y": {"source": "y", "size": SIZE, "fill": 255, "perturb": True},
    "masked": {"source": "x", "size": SIZE, "crop": [26, 26, 30], "fill_first": True, "mask": "y"},
    "cubic": {"source": "x", "size": [9, 10, 11], "interpolation": "cubic", "geometry": True},
    "voted": {"source": "y", "size": [8, 9, 9], "scale": 3, "swap": {1: 2}},
    "regions": {"source": "y", "size": SIZE, "regions": [[1, 2], 2], "ignore": 255, "downsample": [2, [2, 4, 4]]},
    "hot": {"source": "y", "size": [8, 9, 9], "one_hot": 3, "dtype": "float16", "view": 1},
    "edges": {"source": "y", "size": [8, 9, 9], "boundaries": "inner"},
    "near": {"source": "y", "size": [8, 9, 9], "affinities": [[0, 0, -1], [-2, 0, 0]]},
    "numbers": {"source": "y", "size": [8, 9, 9], "renumber": True, "boxes": {"max": 4}},
    "other": {
        "source": "x",
        "size": SIZE,
        "view": 1,
        "normalize": [{"kind": "zscore", "nonzero": True}],
        "boxes": {"path": "lesions.csv", "space": "stored"},
        "landmarks": {"path": "lesions.csv", "space": "stored"},
    },
}
STEPS = [{step: {"p": 0.5}} for step in ["elastic", "rot90", "morphology", "drop_component"]]
KEYS = {"spacing": [1.2, 0.7, 0.8], "augment": ["nnunet", *STEPS], "seed": 9}


def assert_same(actual, expected, rows=slice(None)):
    for name, tensor in expected.items():
        assert actual[name].tobytes() == tensor[rows].tobytes(), name


@pytest.fixture
def reference(recipe, rng):
    shapes = [(40, 50, 45), (33, 20, 60)]
    recipe.source("x", [rng.integers(-50, 900, shape, "i2") for shape in shapes], spacing=[1, 1, 1], nodata=-7)
    recipe.source("y", [rng.integers(0, 4, shape, "u1") for shape in shapes], kind="label", remap={3: 0})
    rows = [f"0{row % 2},{z},{y},{x},7" for row, (z, y, x) in enumerate(rng.uniform(0, [32, 19, 44], (10, 3)))]
    (recipe.folder / "lesions.csv").write_text("\n".join(["id,z,y,x,diameter", *rows]))
    tensors = recipe.dump(SAMPLER, FIELDS, **KEYS)
    assert tensors["other_landmarks_count"].any()
    return tensors


def test_threads_transport_batch_ranks_and_cache_change_no_byte(recipe, reference):
    for threads, io, transport in [(1, "mmap", "grpc"), (5, "pread", "shm")]:
        flags = ["--threads", threads, "--io", io, "--cache-dir", recipe.folder / "cache", "--cache-size", 0]
        with Daemon(recipe.folder, *flags) as daemon:
            spec = recipe.spec(SAMPLER, FIELDS, batch=1, **KEYS)
            assert_same(dump(spec, "--address", daemon.address, "--transport", transport), reference)
    tensors = recipe.dump(SAMPLER, FIELDS, "--rank", 1, "--world", 3, "--start", 1, batch=2, **KEYS)
    assert_same(tensors, reference, tensors["index"])
    assert recipe.dump(SAMPLER, FIELDS, "--epoch", 1, **KEYS)["x"].tobytes() != reference["x"].tobytes()


def test_held_batches_keep_their_bytes(recipe, reference):
    spec = recipe.spec(SAMPLER, FIELDS, batch=1, **KEYS)
    with Daemon(recipe.folder) as daemon, patchfeed.Loader(spec, address=daemon.address, prefetch=1) as loader:
        held = list(loader)
        assert sum(1 for _ in loader) == len(held) > 3
        assert_same({name: np.concatenate([batch[name] for batch in held]) for name in reference}, reference)


def test_format_and_chunking_change_no_byte(recipe, reference):
    for subject in ["00", "01"]:
        with h5py.File(recipe.folder / f"{subject}.h5", "w") as file:
            for name in "xy":
                data = np.load(recipe.folder / name / f"{subject}.npy")
                file.create_dataset(
                    name, data=data, dtype=data.dtype.newbyteorder(">"), chunks=(7, 9, 16), compression="gzip"
                )
                recipe.sources[name]["path"] = f"{{id}}.h5:/{name}"
    assert_same(recipe.dump(SAMPLER, FIELDS, **KEYS), reference)


def test_fields_that_workers_share_have_the_same_bytes(recipe, rng):
    recipe.source("x", [rng.integers(0, 256, (3, 1500, 1500), "u1")])
    recipe.source("y", [np.repeat(rng.integers(0, 4, (1500, 150), "u1"), 10, axis=1)], kind="label")
    near, wide = {"size": [600, 600]}, {"size": [200, 200], "scale": 8}
    fields = {
        "cubic": {"source": "x", "dtype": "float32", "interpolation": "cubic", **near},
        "mean": {"source": "x", "dtype": "float32", **wide},
        "mode": {"source": "y", **wide},
        "vote": {"source": "y", "interpolation": "vote", **near},
    }
    steps = [{name: {}} for name in ["rotate", "hue", "saturation", "stain", "bias_field"]]
    spec = recipe.spec({"kind": "uniform", "samples": 1, "size": [600, 600]}, fields, augment=steps)
    with Daemon(recipe.folder, "--threads", 1) as alone, Daemon(recipe.folder, "--threads", 12) as crew:
        assert_same(dump(spec, "--address", crew.address), dump(spec, "--address", alone.address))


def test_indexing_measuring_and_augmenting_stay_in_the_budget(recipe):
    for name, dtype in [("x", "i2"), ("y", "u1")]:
        sparse_npy(recipe.folder / f"{name}.npy", (300, 512, 512), dtype)
        np.load(recipe.folder / f"{name}.npy", mmap_mode="r+")[100:104] = np.arange(512) % 3
    recipe.sources = {"x": {"path": "x.npy", "spacing": [1, 1, 1]}, "y": {"path": "y.npy", "kind": "label"}}
    size = [96, 96, 96]
    fields = {name: FIELDS[name] | {"size": size} for name in "xy"}
    (recipe.folder / "lesions.csv").write_text("id,z,y,x,diameter\nx,100,200,200,90")
    fields["x"] |= {key: FIELDS["other"][key] for key in ["boxes", "landmarks"]}
    fields["y"] |= {"renumber": True, "dtype": "int8", "boxes": {}, "downsample": [2, 4], "view": 1}
    spec = recipe.spec(SAMPLER | {"size": size, "samples": 8}, fields, batch=1, **KEYS | {"spacing": [1, 1.1, 1]})
    for threads in [2, 16]:
        with Daemon(recipe.folder, "--memory", "80MiB", "--threads", threads) as daemon:
            assert dump(spec, "--address", daemon.address)["y"].any()
            assert daemon.peak_rss() <= 80 * MIB


def test_a_slanted_window_is_the_same_through_pread_and_a_transposed_file_is_not_read_again_and_again(recipe, rng):
    volume = rng.random((150, 150, 150), "f4")
    sampler = {"kind": "uniform", "samples": 6, "size": [40, 40, 40]}
    fields = {"x": {"source": "x", "size": [64, 64, 64]}}
    augment = [{"rotate": {"p": 1, "degrees": 45}}]

    def through(io, array):
        recipe.source("x", [array])
        with Daemon(recipe.folder, "--io", io) as daemon:
            tensors = dump(recipe.spec(sampler, fields, augment=augment), "--address", daemon.address)
            return tensors, int(Path(f"/proc/{daemon.process.pid}/io").read_text().split()[1])

    mapped, _ = through("mmap", volume)
    plain, plain_bytes = through("pread", volume)
    transposed, transposed_bytes = through("pread", np.asfortranarray(volume))
    assert_same(plain, mapped)
    assert_same(transposed, mapped)
    assert plain_bytes < transposed_bytes < 3 * plain_bytes
