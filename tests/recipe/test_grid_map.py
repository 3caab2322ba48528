"""A subject's grid map leads back to its file, whatever the spec's geometry."""

import sys

import nibabel
import numpy as np
import pytest
from programs import BUILD

sys.path.insert(0, str(BUILD / "python"))

import patchfeed  # noqa: E402


@pytest.mark.parametrize("spacing", [None, {"z": 0.6, "y": 1.3, "x": 0.85}])
def test_stitching_the_identity_undoes_orientation_spacing_and_transpose(recipe, spacing):
    # Linear interpolation keeps a ramp, away from the edges.
    ramp = np.tensordot([1, 20, 300], np.indices((19, 24, 21)), 1).astype("f4")
    affine = np.array([[0, -0.5, 0, 1], [0, 0, 2, 2], [-1, 0, 0, 3], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(ramp, affine), recipe.folder / "x.nii")
    recipe.sources = {"x": {"path": "x.nii"}}
    fields = {"x": {"source": "x", "size": [8, 8, 8]}}
    spec = recipe.spec({"kind": "grid", "overlap": 2}, fields, orientation="RAS", spacing=spacing, transpose=[1, 2, 0])
    with patchfeed.Loader(spec) as loader, patchfeed.Stitcher(loader, recipe.folder / "out.nii") as stitcher:
        for batch in loader:
            stitcher.add(batch, batch["x"])
    stitched = nibabel.load(recipe.folder / "out.nii")
    np.testing.assert_array_equal(stitched.affine, affine)
    inner = (slice(1, -1) if spacing else slice(None),) * 3
    np.testing.assert_allclose(stitched.get_fdata()[inner], ramp[inner], atol=5e-3)
