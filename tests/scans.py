"""Small datasets as users have them, for the tests of the command line."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import nibabel as nib
import nrrd
import numpy as np
from programs import PATCHFEED, run

SHAPE = (20, 34, 40)  # z, y, x


def affine(spacing=(0.8, 0.8, 2.0), origin=(-15.5, 20.25, 7.0)):
    matrix = np.diag([*spacing, 1.0])
    matrix[:3, 3] = origin
    return matrix


def pair(seed=0, shape=SHAPE):
    """An image that is bright under its two labels, which lie off the middle."""
    label = np.zeros(shape, "u1")
    label[..., 4:12, 5:15] = 1
    label[..., 14:18, 6:10] = 2
    if len(shape) > 2:
        label[:3] = 0
    return np.random.default_rng(seed).integers(0, 100, shape, "i2") + 200 * label.astype("i2"), label


def save(path, array, matrix=None):
    """`array` is slowest axis first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(array.T, affine() if matrix is None else matrix, dtype=array.dtype).to_filename(path)
    return path


def save_segments(path, array, segments=()):
    """As 3D Slicer does. A segment is (name, layer, value), and layers are the array's last axis."""
    header = {"space": "left-posterior-superior", "space origin": np.array([-90.0, -80, 30]), "kinds": ["domain"] * 3}
    header["space directions"] = np.diag([0.8, 0.8, 2])
    if array.ndim == 4:
        header["kinds"].insert(0, "list")
        header["space directions"] = np.vstack([[np.nan] * 3, header["space directions"]])
    for number, values in enumerate(segments):
        for key, value in zip(["Name", "Layer", "LabelValue"], values, strict=True):
            header[f"Segment{number}_{key}"] = str(value)
    path.parent.mkdir(parents=True, exist_ok=True)
    nrrd.write(str(path), array, header, index_order="C")


def flipped(array, matrix):
    """The same scan, stored with x reversed."""
    mirror = np.eye(4)
    mirror[0] = [-1, 0, 0, array.shape[-1] - 1]
    return array[..., ::-1], matrix @ mirror


def nnunet(folder, ids, channels=("CT",)):
    for number, name in enumerate(ids):
        image, label = pair(number)
        for channel in range(len(channels)):
            save(folder / f"imagesTr/{name}_{channel:04}.nii.gz", image + 1000 * channel)
        save(folder / f"labelsTr/{name}.nii.gz", label)
    described = {
        "channel_names": {str(number): name for number, name in enumerate(channels)},
        "labels": {"background": 0, "liver": 1, "tumour": 2},
        "file_ending": ".nii.gz",
    }
    (folder / "dataset.json").write_text(json.dumps(described, indent=1))
    return folder


def nnunet_spec(**changes):
    size = [16, 24, 24]
    return {
        "sources": {
            "ct": {"path": "imagesTr/{id}_0000.nii.gz"},
            "seg": {"path": "labelsTr/{id}.nii.gz", "kind": "label"},
        },
        "sampler": {"kind": "label", "source": "seg", "samples": 12, "foreground": 0.5},
        "fields": {
            "image": {"source": "ct", "size": size, "dtype": "float16"},
            "label": {"source": "seg", "size": size, "dtype": "uint8"},
        },
        "batch": 3,
        **changes,
    }


def run_json(*words, **options):
    return json.loads(run(*words, "--json", **options).stdout)


def on_a_terminal(*words, **variables):
    """All that the command writes to a terminal."""
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"} | variables
    command = subprocess.Popen([PATCHFEED, *map(str, words)], stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    # Linux says with an error that the other side has closed.
    with command, open(ours, "rb", 0) as screen, contextlib.suppress(OSError):
        while more := screen.read(65536):
            shown += more
    return shown


def measured(*words):
    """The command's output and its peak resident set. A small parent starts it, since a child inherits the peak."""
    parent = (
        "import os, sys; child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ);"
        "print(os.wait4(child, 0)[2].ru_maxrss, file=sys.stderr)"
    )
    result = run("-S", "-c", parent, PATCHFEED, *words, program=sys.executable)
    return result.stdout, int(result.stderr.split()[-1]) * 1024
