"""The benchmark's flat images: cloud-optimised GeoTIFFs, a whole slide, and PNG pairs."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from volumes import CHUNKED_SUBJECTS, SIDE

# A volume's planes, side by side.
MOSAIC = (16, 20)
MAP_SHAPE = (MOSAIC[0] * SIDE, MOSAIC[1] * SIDE)
SLIDE = "slide.svs"
SLIDE_SIDE = 50_000
SLIDE_TILE = 256
PNG_PAIRS = 100_000
PNG_SIDE = 64
PNG_KINDS = 101


def make_maps(folder: Path) -> None:
    """Writing cloud-optimised GeoTIFFs"""
    import rasterio

    for subject in range(CHUNKED_SUBJECTS):
        planes = np.rint(np.load(folder / f"{subject:02}.image.npy")).astype("i2")
        values = planes.reshape(*MOSAIC, SIDE, SIDE).swapaxes(1, 2).reshape(MAP_SHAPE)
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}
        layout = {"height": MAP_SHAPE[0], "width": MAP_SHAPE[1], "count": 1, "dtype": "int16", "compress": "deflate"}
        with rasterio.open(folder / f"{subject:02}.cog.tif", "w", "COG", **place, **layout) as file:
            file.write(values, 1)


def tissue_crops(side: int, count: int) -> list[np.ndarray]:
    """Squares of scikit-image's stained colon."""
    from skimage.data import immunohistochemistry

    picture = immunohistochemistry()
    corners = np.random.default_rng(0).integers(0, len(picture) - side, (count, 2))
    return [np.ascontiguousarray(picture[y : y + side, x : x + side]) for y, x in corners]


def make_slide(folder: Path) -> None:
    """Writing a JPEG slide"""
    import imagecodecs
    import tifffile

    def on_tissue(count: int) -> np.ndarray:
        """A disc over half of the glass, on a grid of that many cells a side."""
        middles = (np.arange(count) + 0.5) / count - 0.5
        return np.asarray(np.hypot(middles[:, None], middles) < 0.4)

    crops = tissue_crops(SLIDE_TILE, 64)
    glass, *tissue = (imagecodecs.jpeg8_encode(crop, 80) for crop in [np.full_like(crops[0], 242), *crops])

    def tiles() -> Iterator[bytes]:
        for index, stained in enumerate(on_tissue(-(-SLIDE_SIDE // SLIDE_TILE)).flat):
            yield bytes(tissue[index % len(tissue)] if stained else glass)

    coarse = np.where(on_tissue(SLIDE_SIDE // 25)[..., None], crops[0].mean((0, 1)), 242).astype("u1")
    description = f"Aperio Image Library\n{SLIDE_SIDE}x{SLIDE_SIDE} JPEG/RGB Q=80|AppMag = 40|MPP = 0.25"
    with tifffile.TiffWriter(folder / SLIDE, bigtiff=True) as file:
        for data, shape in [(tiles(), (SLIDE_SIDE, SLIDE_SIDE, 3)), (coarse, coarse.shape)]:
            layout = {"shape": shape, "dtype": "u1", "tile": (SLIDE_TILE, SLIDE_TILE), "compression": "jpeg"}
            file.write(data, **layout, description=description, metadata=None)


def png_kinds() -> list[tuple[np.ndarray, np.ndarray]]:
    """Pair n holds the pixels of kind n % PNG_KINDS."""
    return [(crop, (crop[..., 2] < 140).astype("u1")) for crop in tissue_crops(PNG_SIDE, PNG_KINDS)]


def make_pngs(folder: Path) -> None:
    """Writing PNG pairs"""
    from PIL import Image

    def encoded(values: np.ndarray) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(values).save(buffer, "PNG")
        return buffer.getvalue()

    for name, kinds in zip(["images", "masks"], zip(*png_kinds(), strict=True), strict=True):
        (folder / "png" / name).mkdir(parents=True, exist_ok=True)
        contents = list(map(encoded, kinds))
        # They are no hard links, which a cache might see to be one file.
        for number in range(PNG_PAIRS):
            (folder / "png" / name / f"{number:06}.png").write_bytes(contents[number % PNG_KINDS])
