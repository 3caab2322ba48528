"""Sources of every kind, and where each format's own library says that a file lies."""

import h5py
import mrcfile
import nibabel
import numpy as np
import ome_zarr.format
import ome_zarr.io
import ome_zarr.reader
import ome_zarr.writer
import rasterio
import SimpleITK as sitk
import zarr

METRES = {"angstrom": 1e-10, "nanometer": 1e-9, "micrometer": 1e-6, "micron": 1e-6, "um": 1e-6, "millimeter": 1e-3}
METRES |= {"mm": 1e-3, "meter": 1, "m": 1, "unknown": 1, None: 1}


def matrix_of(steps, origin):
    """From (i, j, k, 1), fastest axis first, to the world."""
    return np.c_[np.asarray(steps, float), origin]


def itk_matrix(path):
    image = sitk.ReadImage(path)
    rank = image.GetDimension()
    return matrix_of(np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing(), image.GetOrigin())


def ome_nodes(path):
    return list(ome_zarr.reader.Reader(ome_zarr.io.parse_url(path))())


def ome_place(node):
    axes, transforms = node.metadata["axes"], node.metadata["coordinateTransformations"][0]
    numbers = {one["type"]: one[one["type"]] for one in transforms}
    space = [number for number, axis in enumerate(axes) if axis["type"] == "space"][::-1]
    matrix = np.zeros((len(space), len(space) + 1))
    for column, number in enumerate(space):
        row = "xyz".index(axes[number]["name"])
        matrix[row, [column, -1]] = numbers["scale"][number], numbers.get("translation", [0] * 5)[number]
    return matrix * METRES[axes[-1].get("unit")]


def place_of(path, rank, is_patient, itk_unit=1e-3):
    """The values, and the matrix in metres; RAS+ for a patient."""
    name = path.name
    if name.endswith((".nii", ".nii.gz")):
        image = nibabel.load(path)
        matrix = image.affine[:rank, [*range(rank), 3]] * METRES[image.header.get_xyzt_units()[0]]
        return np.asarray(image.dataobj).T, matrix
    if name.endswith((".nrrd", ".mha")):
        signs = np.array([-1, -1, 1] if is_patient else [1, 1, 1])[:rank, None]
        return sitk.GetArrayFromImage(sitk.ReadImage(path)), itk_matrix(path) * signs * itk_unit
    if name.endswith(".mrc"):
        with mrcfile.open(path) as file:
            world = [int(file.header[key]) - 1 for key in ("mapc", "mapr", "maps")]
            origin = np.array(file.header.origin.item())
            matrix = matrix_of(np.diag(file.voxel_size.item())[:, world], origin) * 1e-10
            return file.data.copy(), matrix[:rank, [*range(rank), 3]]
    if name.endswith(".zarr"):
        node = ome_nodes(path)[0]
        return np.asarray(node.data[0]), ome_place(node)
    if name.endswith(".h5"):
        with h5py.File(path) as file:
            attributes = file["data"].attrs
            return file["data"][...], attributes["affine"][:rank, [*range(rank), 3]] * METRES[attributes["unit"]]
    with rasterio.open(path) as file:
        return file.read(1), matrix_of(np.reshape(file.transform, (3, 3))[:2, :2], file.xy(0, 0))


def write_itk(path, values, direction):
    image = sitk.GetImageFromArray(values)
    image.SetSpacing([0.8, 1.1, 2.5][: values.ndim])
    image.SetOrigin([-90, 12.5, 7][: values.ndim])
    image.SetDirection(np.ravel(direction).astype(float))
    sitk.WriteImage(image, path)


def write_mrc(path, values, order=(1, 2, 3)):
    with mrcfile.new(path, values) as file:
        file.header.mapc, file.header.mapr, file.header.maps = order
        file.voxel_size = (1.5, 2.5, 4)
        file.header.origin = (30, -45, 60)


def write_ome(path, values, axes="zyx", version="0.5", levels=1):
    """Each level has every second row and column of the last."""
    form = {"0.4": ome_zarr.format.FormatV04, "0.5": ome_zarr.format.FormatV05}[version]()
    steps = {"t": 30, "c": 1, "z": 2, "y": 0.25, "x": 0.5}
    origin = {"t": 0, "c": 0, "z": -8, "y": 100, "x": 12.5}
    kinds = {"t": {"type": "time"}, "c": {"type": "channel"}}
    group = zarr.open_group(path, mode="w", zarr_format=form.zarr_format)
    datasets = []
    for level in range(levels):
        names = {"dimension_names": list(axes)} if version == "0.5" else {}
        group.create_array(str(level), data=values[..., :: 2**level, :: 2**level], **names)
        transforms = [
            {"type": "scale", "scale": [steps[axis] * (2**level if axis in "yx" else 1) for axis in axes]},
            {"type": "translation", "translation": [origin[axis] for axis in axes]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    described = [{"name": axis} | kinds.get(axis, {"type": "space", "unit": "micrometer"}) for axis in axes]
    ome_zarr.writer.write_multiscales_metadata(group, datasets, form, described)
    return path


NORTH_UP = rasterio.Affine(30, 0, 500000, 0, -20, 4100000)


def write_geotiff(path, values, transform=NORTH_UP, crs="EPSG:32633", mask=None, tags=None, **options):
    bands = values.reshape(-1, *values.shape[-2:])
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(path, "w", "GTiff", dtype=values.dtype, transform=transform, crs=crs, **shape, **options) as file,
    ):
        file.update_tags(**(tags or {}))
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


def voted(label):
    """The commonest value of each 2 x 2 on the last axes, and the first of those. A repeated edge changes no vote."""
    even = np.pad(label, [(0, 0)] * (label.ndim - 2) + [(0, n % 2) for n in label.shape[-2:]], "edge")
    votes = np.stack([even[..., y::2, x::2] for y in (0, 1) for x in (0, 1)])
    return np.take_along_axis(votes, (votes[:, None] == votes).sum(1).argmax(0)[None], 0)[0]
