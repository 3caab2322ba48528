"""Streams from files that NumPy, nibabel and h5py wrote, against those libraries and the naive slicer."""

import h5py
import nibabel
import numpy as np
import pytest
from mri import TEMPLATES, needs_mri
from oracle.slicer import convert, cut
from programs import REPO, Daemon, dump, run, write_spec

SHAPE = (9, 14, 11)


def volume(dtype, shape=SHAPE, seed=0):
    return (np.random.default_rng(seed).random(shape) * 200 - (50 if np.dtype(dtype).kind != "u" else 0)).astype(dtype)


def npy(folder, values):
    np.save(folder / "v.npy", np.asfortranarray(values))
    return {"path": "v.npy"}, values


def raw(folder, values):
    (folder / "v.bin").write_bytes(b"abc" + values.tobytes())
    order = "big" if values.dtype.byteorder == ">" else "little"
    layout = {"shape": values.shape, "dtype": values.dtype.name, "byte_order": order, "offset": 3}
    return {"path": "v.bin", "raw": layout}, values


def nifti(name, kind, scaling=(None, None)):
    def write(folder, values):
        header = kind.header_class(endianness=">" if values.dtype.byteorder == ">" else "<")
        image = kind(values.T, np.eye(4), header, dtype=values.dtype)
        image.header.set_slope_inter(*scaling)
        nibabel.save(image, folder / name)
        loaded = nibabel.load(folder / name)
        return {"path": name}, loaded.get_fdata().astype("f4").T if scaling[0] else np.asarray(loaded.dataobj).T

    return write


def hdf5(**options):
    def write(folder, values):
        with h5py.File(folder / "v.h5", "w", userblock_size=512) as file:
            file.create_dataset("group/image", data=values, **options)
        return {"path": "v.h5:/group/image"}, values

    return write


WRITERS = {
    "npy": npy,
    "raw": raw,
    "nifti1": nifti("v.nii", nibabel.Nifti1Image),
    "nifti2_gz": nifti("v.nii.gz", nibabel.Nifti2Image),
    "nifti_scaled": nifti("v.nii.gz", nibabel.Nifti1Image, (0.3, -7.1)),
    "hdf5": hdf5(),
    "hdf5_chunked": hdf5(chunks=(4, 5, 3), compression="gzip", shuffle=True),
}

FIELDS = {
    "same": {"size": [4, 5, 30], "fill": 3},
    "edge": {"size": [12, 2, 7], "pad": "edge", "dtype": "float16"},
    "reflect": {"size": [3, 40, 6], "pad": "reflect", "dtype": "int8"},
    "flat": {"size": [1, 5, 5], "dtype": "float32", "squeeze": True, "fill": -0.5},
}


def assert_sliced(tensors, fields, volumes):
    """`volumes` has one array for each subject, channel axis first."""
    assert len(tensors["center"]) > 0
    for name, field in fields.items():
        converted = [convert(v, field.get("dtype", v.dtype.name)) for v in volumes]
        rows = [
            cut(converted[subject], center, field["size"], field.get("pad", "constant"), field.get("fill", 0))
            for subject, center in zip(tensors["subject"], tensors["center"], strict=True)
        ]
        expected = np.stack([row.squeeze() if field.get("squeeze") else row for row in rows])
        np.testing.assert_array_equal(tensors[name], expected, strict=True)


def spec_for(source, fields, **rest):
    fields = {name: {"source": "a", **field} for name, field in fields.items()}
    return {"sources": {"a": source}, "sampler": {"kind": "dense", "stride": 4}, "fields": fields, "batch": 7, **rest}


@pytest.mark.parametrize("dtype", ["u1", ">i2", "<f4", ">f8"])
@pytest.mark.parametrize("writer", WRITERS)
def test_fields_equal_the_reference_readers(tmp_path, writer, dtype):
    source, values = WRITERS[writer](tmp_path, volume(dtype))
    assert_sliced(dump(write_spec(tmp_path, spec_for(source, FIELDS))), FIELDS, [values[None]])


def test_transpose_gives_nibabels_order(tmp_path):
    source, _ = WRITERS["nifti1"](tmp_path, volume("f4"))
    tensors = dump(write_spec(tmp_path, spec_for(source, FIELDS, transpose=[2, 1, 0])))
    assert_sliced(tensors, FIELDS, [np.asarray(nibabel.load(tmp_path / "v.nii").dataobj)[None]])


def test_paths_stack_as_channels_and_ids_pair_up(tmp_path):
    volumes = {}
    with h5py.File(tmp_path / "all.h5", "w") as file:
        for seed, name in enumerate(["b", "B", "é 10", "a"]):
            volumes[name] = volume("f4", (3, 5 + seed, 8, 7), seed)
            (tmp_path / name).mkdir()
            np.save(tmp_path / name / f"{name}_t1.npy", volumes[name][0])
            file[f"cases/{name}/rest"] = volumes[name][1:]
    (tmp_path / "notes").mkdir()
    source = {"path": ["{id}/{id}_t1.npy", "all.h5:/cases/{id}/rest"]}
    tensors = dump(write_spec(tmp_path, spec_for(source, FIELDS)))
    assert_sliced(tensors, FIELDS, [volumes[name] for name in sorted(volumes, key=str.encode)])


def test_images_and_labels_may_share_a_folder(tmp_path):
    for name in ["x", "y"]:
        np.save(tmp_path / f"{name}.npy", volume("u1"))
        np.save(tmp_path / f"{name}_seg.npy", volume("u1"))
    (tmp_path / "._x.npy").write_text("left by macOS")
    spec = spec_for({"path": "{id}.npy"}, FIELDS)
    spec["sources"]["seg"] = {"path": "{id}_seg.npy"}
    assert set(dump(write_spec(tmp_path, spec))["subject"]) == {0, 1}


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_large_rows_shared_by_threads_over_tcp(tmp_path, io):
    source, values = npy(tmp_path, volume("i2", (130, 150, 140)))
    fields = {"big": {"size": [96, 96, 96], "dtype": "float32"}, "wide": {"size": [2, 400, 400], "pad": "reflect"}}
    spec = write_spec(tmp_path, spec_for(source, fields, sampler={"kind": "dense", "stride": [100, 100, 140]}, batch=2))
    with Daemon(tmp_path, "--threads", 9, "--io", io, listen="127.0.0.1:0") as daemon:
        over_grpc = dump(spec, "--address", daemon.address, "--transport", "grpc")
        over_shm = dump(spec, "--address", daemon.address, "--transport", "shm")
    np.testing.assert_equal(over_grpc, over_shm)
    assert_sliced(over_grpc, {"big": fields["big"]}, [values[None]])
    padded = np.pad(values, [(1, 1), (200, 200), (200, 200)], mode="reflect")
    for row, (z, y, x) in zip(over_grpc["wide"], over_grpc["center"], strict=True):
        np.testing.assert_array_equal(row[0], padded[z : z + 2, y : y + 400, x : x + 400])


@needs_mri
def test_the_reference_job_on_a_real_mri():
    t1, seg = (np.asarray(nibabel.load(TEMPLATES / name).dataobj).T for name in ["ch2.nii.gz", "aal.nii.gz"])
    tensors = dump(REPO / "examples" / "reference.yaml", "--start", 11560)
    assert tensors["index"][-1] + 1 == np.count_nonzero(seg)
    np.testing.assert_array_equal(tensors["target"].ravel(), seg[tuple(tensors["center"].T)])
    assert tensors["target"].all()
    padded = np.pad(t1.astype("f4"), 37)
    for side in [25, 51, 75]:
        for row, (z, y, x) in zip(tensors[f"patch{side}"], tensors["center"] + 37, strict=True):
            half = side // 2
            np.testing.assert_array_equal(row[0, 0], padded[z, y - half : y + half + 1, x - half : x + half + 1])


def test_a_rewritten_source_is_never_served_from_the_cache(tmp_path):
    for seed in [1, 2]:
        values = volume("u1", seed=seed) // 100
        source, _ = WRITERS["nifti2_gz"](tmp_path, values)
        spec = spec_for(source, {"x": {"size": [1, 1, 1]}}, sampler={"kind": "dense", "mask": "a", "shuffle": False})
        np.testing.assert_array_equal(dump(write_spec(tmp_path, spec))["center"], np.argwhere(values))


def test_convert_and_dump_never_replace_data(tmp_path):
    source, values = npy(tmp_path, volume(">i2"))
    run("convert", tmp_path / "v.npy", tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), values.astype("i2"), strict=True)
    assert "--force" in run("convert", tmp_path / "v.npy", tmp_path / "out.npy", status=1).stderr
    assert "is the input" in run("convert", tmp_path / "v.npy", tmp_path / "v.npy", "--force", status=2).stderr
    spec = write_spec(tmp_path, spec_for(source, {"v": {"size": [1, 1, 1]}}))
    for _ in range(2):
        run("dump", write_spec(tmp_path, spec_for(source, {"p": {"size": [1, 1, 1]}}), "p.json"), "--out", tmp_path)
    assert "v.npy" in run("dump", spec, "--out", tmp_path, status=1).stderr
    np.testing.assert_array_equal(np.load(tmp_path / "v.npy"), values)
