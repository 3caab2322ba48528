"""Large headers stay within the budget: they stream where they fit, and are refused by name where they do not."""

import io
import json
import os
import shutil
import struct
import subprocess
import zipfile

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from programs import MIB, PATCHFEED, Daemon, write_spec

SUBJECTS = 8
DATA = np.full((4, 8, 8), 7, "u1")


def zarr_attributes(path, version):
    zarr.create_array(path / "0" if version == 2 else path, data=DATA, zarr_format=version)
    attributes = {"objects": [[number % 10, []] for number in range(1_400_000)]}
    if version == 2:
        (path / ".zgroup").write_text('{"zarr_format": 2}')
        (path / ".zattrs").write_text(json.dumps(attributes | {"multiscales": [{"datasets": [{"path": "0"}]}]}))
    else:
        document = json.loads((path / "zarr.json").read_text())
        (path / "zarr.json").write_text(json.dumps(document | {"attributes": attributes}))


def tiff_description(path):
    options = {"compression": "zlib", "metadata": None, "photometric": "minisblack"}
    tifffile.imwrite(path, DATA, description="x" * 30_000_000, **options)


def ome_xml(path):
    pixels = '<Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="8" SizeY="8" SizeZ="4" SizeC="1" SizeT="1">'
    notes = '<M K="key">value</M>' * 1_000_000
    xml = f"<OME><Image>{pixels}<TiffData/></Pixels></Image>{notes}</OME>"
    tifffile.imwrite(path, DATA, description=xml, metadata=None, photometric="minisblack", compression="zlib")


def tiff_pages(path, pages=50_000):
    tags = [(256, 8), (257, 8), (258, 8), (262, 1), (273, 8), (279, 64)]
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags)
    starts = [72 + page * (len(directory) + 4) for page in range(1, pages)]
    chain = b"".join(directory + struct.pack("<I", start) for start in [*starts, 0])
    path.write_bytes(b"II*\0" + struct.pack("<I", 72) + DATA[0].tobytes() + chain)


def tiff_slices(path):
    path.mkdir()
    tifffile.imwrite(path / "0.tif", DATA[0], description="x" * 100_000, metadata=None)
    for number in range(1, 3000):
        os.link(path / "0.tif", path / f"{number}.tif")


def npz_members(path):
    array = io.BytesIO()
    np.save(array, DATA)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.npy", array.getvalue())
        for number in range(15_000):
            archive.writestr(f"{number:01000}", b"")


def nrrd_list(path):
    (path.parent.parent / "z").write_bytes(DATA[0].tobytes())
    fields = "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 8 8 8000\nencoding: raw\ndata file: LIST\n"
    path.write_text(fields + "../z\n" * 8000)


def hdf5_attributes(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("a", data=DATA, chunks=DATA.shape, compression="gzip")
        for number in range(300):
            dataset.attrs[f"table{number}"] = np.zeros(60_000, "u1")


def hdf5_links(path):
    with h5py.File(path, "w") as file:
        file["a"] = DATA
        for number in range(200):
            file[f"{number:060000}"] = h5py.SoftLink("/a")


def hdf5_virtual(path, axis):
    sources = path.parent.parent / "sources"
    sources.mkdir()
    shape = [8, 8, 8]
    shape[axis] = 2000
    layout = h5py.VirtualLayout(tuple(shape), "u1")
    with h5py.File(sources / "0.h5", "w") as file:
        file["a"] = DATA[0]
    for number in range(2000):
        if number > 0:
            os.link(sources / "0.h5", sources / f"{number}.h5")
        layout[(slice(None),) * axis + (number,)] = h5py.VirtualSource(sources / f"{number}.h5", "a", (8, 8))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("a", layout)


# The writer, and the array within its file.
CASES = {
    "zarr2": (lambda path: zarr_attributes(path, 2), ""),
    "zarr3": (lambda path: zarr_attributes(path, 3), ""),
    "tiff_description": (tiff_description, ""),
    "ome_xml": (ome_xml, ""),
    "tiff_pages": (tiff_pages, ""),
    "tiff_slices": (tiff_slices, ""),
    "npz_members": (npz_members, ":/a"),
    "nrrd_list": (nrrd_list, ""),
    "hdf5_attributes": (hdf5_attributes, ":/a"),
    "hdf5_links": (hdf5_links, ":/a"),
    "virtual_stack": (lambda path: hdf5_virtual(path, 0), ":/a"),
    "virtual_last_axis": (lambda path: hdf5_virtual(path, 2), ":/a"),
}


@pytest.mark.parametrize("name", CASES)
def test_eight_large_headers_at_once(tmp_path, name):
    write, inner = CASES[name]
    first = tmp_path / "data/0"
    first.parent.mkdir()
    write(first)
    for subject in range(1, SUBJECTS):
        other = first.with_name(str(subject))
        shutil.copytree(first, other, copy_function=os.link) if first.is_dir() else os.link(first, other)
    fields = {"x": {"source": "a", "size": [1, 1, 1]}}
    sampler = {"kind": "uniform", "samples": 8}
    spec = write_spec(tmp_path, {"sources": {"a": {"path": "data/{id}" + inner}}, "sampler": sampler, "fields": fields})
    for budget in [256, 64]:
        with Daemon(tmp_path, "--memory", budget * MIB, "--threads", 8, "--cache-dir", tmp_path / "cache") as daemon:
            words = [PATCHFEED, "dump", spec, "--address", daemon.address, "--out", tmp_path / "out"]
            result = subprocess.run(words, capture_output=True, text=True)
            assert daemon.peak_rss() < budget * MIB
        if budget == 256 or result.returncode == 0:
            assert result.returncode == 0, result.stderr
            assert (np.load(tmp_path / "out/x.npy") == 7).all()
            shutil.rmtree(tmp_path / "out")
        else:
            assert "--memory" in result.stderr
