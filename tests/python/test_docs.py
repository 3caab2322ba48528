"""Runs the tutorial, and both columns of docs/from-dataloader.md."""

import os
import re
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from programs import BUILD, REPO
from python import tutorial

PAGE = (REPO / "docs/from-dataloader.md").read_text()


@pytest.mark.parametrize("script", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), ids=["DataLoader", "patchfeed"])
def test_either_column_gives_paired_crops_in_nibabels_order(tmp_path, monkeypatch, script):
    monkeypatch.chdir(tmp_path)
    # A voxel's value is its place, so a crop says where it was cut.
    scans = np.arange(2 * 34 * 36 * 38, dtype=np.int32).reshape(2, 34, 36, 38)
    for folder, volumes in [("scans", scans), ("labels", (scans % 7).astype(np.uint8))]:
        (tmp_path / folder).mkdir()
        for name, volume in zip("ab", volumes, strict=True):
            nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), f"{folder}/{name}.nii.gz")
    (tmp_path / "job.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])

    names = {}
    exec(script, names)
    batches = list(names.pop("loader"))
    assert [len(batch["image"]) for batch in batches] == [4] * 62 + [2]
    for batch in batches:
        for image, label in zip(batch["image"].numpy(), batch["label"].numpy(), strict=True):
            subject, x, y, z = np.unravel_index(int(image.flat[0]), scans.shape)
            crop = scans[subject, None, x : x + 32, y : y + 32, z : z + 32]
            np.testing.assert_array_equal(image, crop.astype(np.float32), strict=True)
            np.testing.assert_array_equal(label, (crop % 7).astype(np.int64), strict=True)


def test_the_tutorial_gives_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{BUILD / 'bin'}:{Path(sys.executable).parent}", prepend=os.pathsep)
    tutorial.follow(tmp_path)
    for case in ("case8", "case9"):
        made, scan = (nibabel.load(tmp_path / folder / f"{case}.nii.gz") for folder in ("predictions", "data/images"))
        np.testing.assert_array_equal(made.affine, scan.affine)
