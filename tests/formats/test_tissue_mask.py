"""The mask that a slide gives by itself, against Pillow's saturation."""

import numpy as np
import pytest
import tifffile
from formats.conformance import assert_reads, assert_refused, conforms
from PIL import Image
from programs import dump, write_spec

GLASS, PINK, PALE, BLACK, GREY = (243, 241, 245), (225, 130, 190), (235, 205, 225), (3, 0, 9), (120, 121, 118)


def slide(path):
    """Returns the level of a quarter of its size, which is the coarsest with 1024 pixels on a side."""
    kinds = np.random.default_rng(0).integers(5, size=(12, 206))
    coarse = np.uint8([GLASS, PINK, PALE, BLACK, GREY])[kinds].repeat(3, 0).repeat(5, 1)
    options = {"tile": (64, 64), "photometric": "rgb", "compression": "zlib"}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(
            np.full((144, 4120, 3), GLASS, "u1"),
            subifds=2,
            metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5},
            **options,
        )
        file.write(coarse, subfiletype=1, **options)
        file.write(np.full((18, 515, 3), PINK, "u1"), subfiletype=1, **options)
    return coarse


def tissue(coarse, least=20):
    _, saturation, value = np.moveaxis(np.asarray(Image.fromarray(coarse).convert("HSV")), 2, 0)
    return np.uint8((saturation > least) & (value >= 32)).repeat(4, 0).repeat(4, 1)


def test_tissue_is_what_has_colour_on_a_coarse_level(tmp_path):
    coarse = slide(tmp_path / "a.tif")
    conforms(f"{tmp_path}/a.tif:/@tissue", tissue(coarse), spacing=[0.5, 0.5])
    assert tissue(coarse, 60).sum() < tissue(coarse).sum()
    assert_reads(f"{tmp_path}/a.tif:/@tissue=60", tissue(coarse, 60))


def test_a_sampler_keeps_to_it(tmp_path):
    expected = tissue(slide(tmp_path / "a.tif"))
    spec = {
        "sources": {"slide": {"path": "{id}.tif"}, "tissue": {"path": "{id}.tif:/@tissue"}},
        "sampler": {"kind": "uniform", "samples": 50, "mask": "tissue"},
        "fields": {"image": {"source": "slide", "size": [16, 16]}},
    }
    assert expected[tuple(dump(write_spec(tmp_path, spec))["center"].T)].all()


@pytest.mark.parametrize("dtype", [">u2", "f4"])
def test_other_images_need_a_threshold(tmp_path, dtype):
    values = np.random.default_rng(0).integers(0, 900, (3, 20, 30)).astype(dtype)
    np.save(tmp_path / "a.npy", values)
    assert_reads(f"{tmp_path}/a.npy:/@tissue=450", np.uint8(values > 450))
    assert_refused(f"{tmp_path}/a.npy:/@tissue", "a.npy", "@tissue=20")
