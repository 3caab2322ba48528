"""Files that say where they lie, for the tests of sources on different grids."""

import nibabel as nib
import numpy as np
import tifffile
import zarr


def placed(spacing=(0.8, 0.8, 2.0), origin=(-9.0, -8.0, 30.0)):
    """An affine from a spacing and an origin, both in the order x, y, z."""
    return nib.affines.from_matvec(np.diag(spacing), origin)


def moved(affine, x=0, y=0, z=0):
    """The affine of a crop that starts at this voxel."""
    return affine @ nib.affines.from_matvec(np.eye(3), [x, y, z])


def nifti(path, array, affine, unit="mm", qform=None):
    """`array` is slowest axis first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(array.T, affine, dtype=array.dtype)
    image.header.set_xyzt_units(unit)
    if qform is not None:
        image.set_qform(qform, 1)
    image.to_filename(path)
    return str(path)


def ome(path, array, axes, scale=None, translation=None, unit="micrometer", levels=()):
    """Each of `levels` is half as fine as the one before on the last two axes."""
    group = zarr.open_group(path, mode="w", zarr_format=2)
    kinds = {"t": {"type": "time"}, "c": {"type": "channel"}}
    scale = np.array(scale or [1.0] * array.ndim, float)
    datasets = []
    for number, level in enumerate([array, *levels]):
        group.create_array(str(number), data=level)
        own = scale * ([1] * (array.ndim - 2) + [2**number] * 2)
        first = np.add(translation or 0, (own - scale) / 2)
        moves = [{"type": "scale", "scale": own.tolist()}, {"type": "translation", "translation": first.tolist()}]
        datasets.append({"path": str(number), "coordinateTransformations": moves})
    named = [{"name": name} | kinds.get(name, {"type": "space", "unit": unit}) for name in axes]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": named, "datasets": datasets}]
    return str(path)


def geotiff(path, array, metres=10, east=500000, epsg=32633):
    tags = [
        (33550, "d", 3, (metres, metres, 0)),
        (33922, "d", 6, (0, 0, 0, east, 4100000, 0)),
        (34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, epsg)),
    ]
    tifffile.imwrite(path, array, extratags=tags, metadata=None)
    return str(path)
