"""Streams that a corrected default has changed since the first release, and the state that it saved for them.

Run with that release's package, this rewrites released_states.json.
"""

import json
import tempfile
from pathlib import Path

import h5py
import mrcfile
import nibabel
import numpy as np
import patchfeed
import tifffile

STATES = Path(__file__).with_name("released_states.json")
IMARIS = "/DataSet/ResolutionLevel 0/TimePoint 0/Channel 0"
SHAPES = {"a": (5, 12, 20), "b": (7, 15, 18), "c": (3, 20, 9), "d": (6, 10, 27)}


def write_imaris(path, array):
    def texts(**values):
        return {key: np.frombuffer(str(value).encode(), "S1") for key, value in values.items()}

    z, y, x = array.shape
    with h5py.File(path, "w") as file:
        file[f"{IMARIS}/Data"] = np.pad(array, [(0, -length % 16) for length in array.shape])
        file[IMARIS].attrs.update(texts(ImageSizeZ=z, ImageSizeY=y, ImageSizeX=x))
        extents = texts(ExtMin0=0, ExtMin1=0, ExtMin2=0, ExtMax0=x / 2, ExtMax1=y / 2, ExtMax2=z * 2)
        file.create_group("DataSetInfo/Image").attrs.update(extents)


def write_data(folder):
    for name, shape in SHAPES.items():
        z, y, x = np.indices(shape)
        image, label = (z * 7 + y * 3 + x).astype("u2"), ((z + y + x) % 5 == 0).astype("u1")
        write_imaris(folder / f"image_{name}.ims", image)
        write_imaris(folder / f"label_{name}.ims", label)
        np.save(folder / f"plain_{name}.npy", image)
        tifffile.imwrite(folder / f"photo_{name}.tif", image[:3].astype("u1").transpose(1, 2, 0), photometric="rgb")
        for kind, affine in {"first": np.diag([1, 1, 1, 1]), "second": np.diag([-1, 1, 2, 1])}.items():
            nibabel.save(nibabel.Nifti1Image(image.T, affine), folder / f"{kind}_{name}.nii")
        with mrcfile.new(folder / f"bytes_{name}.mrc", (label.astype("i2") - 128).astype("i1")) as file:
            file.voxel_size = 1
            # IMOD's stamp, and its flag for signed bytes.
            file.header.extra2 = bytes(40) + np.array([1146047817, 1], "<i4").tobytes() + bytes(36)
    (folder / "points.csv").write_text("id,z,y,x\n" + "".join(f"{'abcd'[i % 4]},1,{i},{i % 7}\n" for i in range(9)))


def streams(folder):
    """By name, each one's spec and its loader's options."""

    def job(sampler, size=(2, 4, 4), **keys):
        image, label = ({"path": f"{folder}/{kind}_{{id}}.ims:{IMARIS}/Data"} for kind in ["image", "label"])
        sources = {"image": image, "label": label | {"kind": "label"}}
        field = {"source": "image"} | ({"size": size} if size else {})
        return {"sources": sources, "sampler": sampler, "fields": {"image": field}, "batch": 2} | keys

    def only(path, **keys):
        return {"image": {"path": f"{folder}/{path}", **keys}}

    uniform, label = {"kind": "uniform", "samples": 8}, {"kind": "label", "samples": 8, "foreground": 0.5}
    dense, grid = {"kind": "dense", "stride": 3}, {"kind": "grid"}
    specs = {
        "uniform": job(uniform),
        "uniform under spacing": job(uniform, spacing=[3, 0.7, 0], sources=only(f"image_{{id}}.ims:{IMARIS}/Data")),
        "uniform in an open region": job(uniform | {"region": [[1, None], None, [2, 19]]}),
        "uniform transposed": job(uniform, transpose=[2, 0, 1]),
        "uniform in a mask": job(uniform | {"mask": "label"}),
        "label": job(label | {"source": "label"}),
        "weighted": job({"kind": "weighted", "source": "image", "samples": 8}),
        "label in signed bytes": job(label | {"source": "image"}, sources=only("bytes_{id}.mrc", kind="label")),
        "points": job({"kind": "points", "path": f"{folder}/points.csv"}),
        "whole": job({"kind": "whole"}, None),
        "grid in a closed region": job(grid | {"mask": "label", "region": [[0, 3], [0, 10], [0, 9]]}),
        "dense in a closed region": job(dense | {"region": [[0, 3], [0, 10], [0, 9]]}),
        "grid": job(grid),
        "grid under spacing": job(grid, spacing=[3, 0.7, 0.7]),
        "dense": job(dense),
        "dense in a mask": job(dense | {"mask": "label"}),
        "groups": job({"kind": "whole", "max_voxels": 16384}, None),
        "groups of photos": job({"kind": "whole", "max_voxels": 900}, None, sources=only("photo_{id}.tif")),
        "dense on a plain array": job(dense, sources=only("plain_{id}.npy")),
        "label in a fold": job(label | {"source": "label"}, subjects={"folds": 2, "fold": 0, "part": "train"}),
    }
    companion = {"other": specs["whole"]["sources"]["label"] | {"companion": True}}
    specs["whole with a companion"] = job({"kind": "whole"}, None, sources=only("plain_{id}.npy") | companion)
    scans = only("first_{id}.nii", aligned=True) | {"other": {"path": f"{folder}/second_{{id}}.nii"}}
    specs["grid by an aligned source"] = job(grid, sources=scans, orientation="RAS")
    specs["uniform by an aligned source"] = job(uniform, sources=scans, spacing=[1, 1, 1])
    blocks = job(grid | {"shard": "block"}, sources=only("plain_c.npy"))
    return {name: (spec, {}) for name, spec in specs.items()} | {"blocks": (blocks, {"rank": 3, "world": 4})}


def rest_of_epoch(loader, key):
    return [row for batch in loader for row in batch[key].tolist()]


def record(spec, options):
    """The state after the first batch of epoch 2, and how that epoch went on."""
    with patchfeed.Loader(spec, **options) as loader:
        loader.set_epoch(2)
        next(iter(loader))
        state = loader.state_dict()
        loader.load_state_dict(state)
        return {"state": state, "subjects": rest_of_epoch(loader, "subject")[:8]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_data(Path(scratch))
        lines = [f"{json.dumps(name)}: {json.dumps(record(*one))}" for name, one in streams(scratch).items()]
    STATES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
