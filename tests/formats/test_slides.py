"""Whole slides, against OpenSlide."""

import io
import json
import os
import shutil
import signal
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import patchfeed
import pytest
import tifffile
from formats.conformance import assert_reads, assert_refused, conforms, describe, random_boxes, read_boxes
from formats.streamed import streamed
from PIL import Image
from programs import BUILD, run

TILE = 64
PATIENT = "Doe^Jane"


def tissue(height=300, width=421):
    y, x, c = np.indices((height, width, 3))
    return (128 + 70 * np.sin(x / 9 + c) + 50 * np.cos(y / 13 * (c + 1))).astype("u1")


def tiles_of(image):
    padded = np.pad(image, [(0, -image.shape[0] % TILE), (0, -image.shape[1] % TILE), (0, 0)], "edge")
    for y in range(0, image.shape[0], TILE):
        for x in range(0, image.shape[1], TILE):
            yield np.ascontiguousarray(padded[y : y + TILE, x : x + TILE])


CODECS = {
    "JPEG of RGB": (7, lambda tile: imagecodecs.jpeg8_encode(tile, colorspace="rgb", outcolorspace="rgb")),
    "JPEG 2000 of RGB": (33005, lambda tile: imagecodecs.jpeg2k_encode(tile, level=45, codecformat="j2k")),
    "JPEG 2000 of YCbCr": (33003, lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=False)),
}


def write_svs(path, codec="JPEG of RGB", change=lambda _number, tile: tile):
    """The pages are those of a scanner: the image, a thumbnail, a level and a label."""
    compression, encode = CODECS[codec]
    header = "Aperio Image Library v12.0.15\r\n"
    image = tissue()
    with tifffile.TiffWriter(path) as file:

        def write_level(level, description):
            tiles = (change(number, encode(tile)) for number, tile in enumerate(tiles_of(level)))
            layout = {"shape": level.shape, "dtype": "u1", "tile": (TILE, TILE), "photometric": "rgb"}
            file.write(tiles, **layout, compression=33005, description=description, metadata=None)

        write_level(image, f"{header}421x300 (64x64)|AppMag = 20|MPP = 0.4990|Patient = {PATIENT}")
        file.write(image[::3, ::3], description=f"{header}421x300 -> 141x100", metadata=None)
        write_level(image[::4, :-1:4], f"{header}421x300 -> 105x75")
        file.write(image[:40, :56], description=f"{header}label 56x40", subfiletype=1, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for page in (file.pages[0], file.pages[2]):
            page.tags["Compression"].overwrite(compression)
    return path


def level_of(slide, level, size=None):
    """On the slide's background, as viewers show it."""
    region = slide.read_region((0, 0), level, size or slide.level_dimensions[level])
    background = Image.new("RGBA", region.size, "#" + slide.properties.get("openslide.background-color", "ffffff"))
    return np.asarray(Image.alpha_composite(background, region).convert("RGB"))


def matches_openslide(path, vendor, **facts):
    with openslide.OpenSlide(path) as slide:
        assert slide.properties["openslide.vendor"] == vendor
        # OpenSlide reads the other vendors' slides, and only from a file system.
        conforms(path, level_of(slide, 0), over_urls=vendor in ("aperio", "generic-tiff"), channel_axis=2, **facts)
        info = describe(path)[0]
        assert [tuple(level["shape"][1::-1]) for level in info["levels"]] == list(slide.level_dimensions[1:])
        if "openslide.mpp-x" in slide.properties:
            microns = [float(slide.properties[f"openslide.mpp-{axis}"]) for axis in "yx"]
            np.testing.assert_allclose(info["spacing"][:2], microns)
            assert info["unit"] == "um"
        for number, level in enumerate(info["levels"], 1):
            assert_reads(level["path"], level_of(slide, number))
            np.testing.assert_allclose(level["scale"][:2], slide.level_downsamples[number], rtol=0.01)


@pytest.mark.parametrize("codec", CODECS)
def test_aperio(tmp_path, codec):
    matches_openslide(write_svs(tmp_path / "a.svs", codec), "aperio", format="Aperio SVS")


def test_a_tile_that_the_scanner_left_out_is_white(tmp_path):
    path = write_svs(tmp_path / "a.svs", change=lambda number, tile: b"" if number == 8 else tile)
    with openslide.OpenSlide(path) as slide:
        assert_reads(path, level_of(slide, 0))
    assert (streamed(path, (128, 128))[:, 64:, 64:] == 255).all()


@pytest.mark.parametrize("codec", ["JPEG of RGB", "JPEG 2000 of RGB"])
@pytest.mark.parametrize("damage", ["cut short", "another size", "no picture"])
def test_a_damaged_tile_is_named(tmp_path, codec, damage):
    def change(number, tile):
        other = CODECS[codec][1](tissue(128, 128))
        damaged = {"cut short": tile[: len(tile) * 3 // 4], "another size": other, "no picture": b"\1" * 99}
        return damaged[damage] if number == 8 else tile

    assert_refused(write_svs(tmp_path / "a.svs", codec, change), "a.svs", "tile 8", "damaged", shape=(300, 421, 3))


@pytest.mark.parametrize("subsampling", [(1, 1), (2, 1), (2, 2)])
def test_a_generic_pyramid_in_ycbcr(tmp_path, subsampling):
    options = {"tile": (TILE, TILE), "compression": "jpeg", "subsampling": subsampling, "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.tif", bigtiff=True, byteorder=">") as file:
        file.write(tissue(), resolution=(40000, 20000), resolutionunit="CENTIMETER", **options)
        file.write(tissue()[::2, ::2], subfiletype=1, **options)
    matches_openslide(tmp_path / "a.tif", "generic-tiff", spacing=[0.5, 0.25, 0], unit="um")


@pytest.mark.parametrize("subsampling", [(1, 1), (2, 1), (2, 2)])
def test_patches_of_a_large_slide_decode_parts_of_tiles(tmp_path, subsampling):
    noise = np.random.default_rng(0).integers(0, 256, (3, 256, 256, 3), "u1")
    tiles = [imagecodecs.jpeg8_encode(tile, level=10, subsampling=subsampling) for tile in noise]
    tiles += [b"", tiles[0][:900]]
    layout = {"shape": (20000, 20000, 3), "dtype": "u1", "tile": (256, 256), "subsampling": subsampling}
    stored = (tiles[4 if n == 40 else n % 4] if n < 79 * 4 else b"" for n in range(79 * 79))
    path = tmp_path / "a.svs"
    tifffile.imwrite(path, stored, compression="jpeg", description="Aperio Image Library", metadata=None, **layout)
    with openslide.OpenSlide(path) as slide:
        wanted = level_of(slide, 0, (1024, 1024))
    edges = [0, 1, 2, 15, 16, 17, 159, 160, 161, 254, 255]
    boxes = [np.s_[y : y + 97, x : x + 97, 0:3] for y in edges for x in edges] + random_boxes(wanted.shape, 40)
    assert_reads(path, wanted, boxes, cache=tmp_path / "cache", cache_size="1GiB")
    assert sum(file.stat().st_size for file in (tmp_path / "cache").rglob("*") if file.is_file()) < 100_000
    assert b"tile 40" in read_boxes([path], [(0, np.s_[0:256, 10200:10456, 0:3])]).stderr


def test_shared_jpeg_tables_and_a_short_last_strip(tmp_path):
    Image.fromarray(tissue()).save(tmp_path / "a.tif", compression="jpeg", strip_size=30000)
    with tifffile.TiffFile(tmp_path / "a.tif") as file, Image.open(tmp_path / "a.tif") as picture:
        assert file.pages[0].jpegtables
        conforms(tmp_path / "a.tif", np.asarray(picture), spacing=None)


def test_no_patient_tag_is_shown_or_written(tmp_path):
    path = write_svs(tmp_path / "a.svs")
    shown = [run("inspect", path), run("inspect", "--json", path), run("convert", path, tmp_path / "out.tif")]
    assert len(describe(path)) == 1
    assert not any(PATIENT in result.stdout + result.stderr for result in shown)
    assert PATIENT.encode() not in (tmp_path / "out.tif").read_bytes()


def write_trestle(path):
    """Its tiles overlap, so its pages as they are stored are not the slide."""
    options = {"tile": (TILE, TILE), "compression": "jpeg", "software": "MedScan 3.4", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        description = f"OverlapsXY=8 4 4 2;Background Color=F0E0D0;Patient={PATIENT}"
        file.write(tissue(320, 448), description=description, resolution=(0.5, 0.5), **options)
        file.write(tissue(320, 448)[::2, ::2], **options)
    return path


def write_vms(path, image_file="a.jpg"):
    image = Image.fromarray(tissue(512, 512))
    image.save(path.parent / "a.jpg", subsampling=0, restart_marker_blocks=8)
    image.reduce(16).save(path.parent / "map.jpg", subsampling=0, restart_marker_rows=1)
    keys = {"NoLayers": 1, "NoJpegColumns": 1, "NoJpegRows": 1, "ImageFile": image_file, "MapFile": "map.jpg"}
    keys |= {"PhysicalWidth": 128000, "PhysicalHeight": 128000}
    path.write_text("[Virtual Microscope Specimen]\r\n" + "".join(f"{key}={value}\r\n" for key, value in keys.items()))
    return path


def write_mirax(path, data_file="Data0000.dat"):
    """One level of 2 x 2 pictures, of which the last was not scanned."""
    folder = path.with_suffix("")
    folder.mkdir(exist_ok=True)
    Image.fromarray(tissue(8, 8)).save(path, "JPEG")
    data, records = io.BytesIO(), []
    for number, tile in enumerate(list(tiles_of(tissue(128, 128)))[:3]):
        start = data.tell()
        Image.fromarray(tile).save(data, "JPEG")
        records += [number, start, data.tell() - start, 0]
    (folder / "Data0000.dat").write_bytes(data.getvalue())
    words = [17, 0, 21, 0, 29, 3, 0, *records]
    (folder / "Index.dat").write_bytes(b"01.02slid" + struct.pack(f"<{len(words)}i", *words))
    (folder / "Slidedat.ini").write_text(
        "[GENERAL]\nSLIDE_VERSION=1.9\nSLIDE_ID=slid\nIMAGENUMBER_X=2\nIMAGENUMBER_Y=2\nOBJECTIVE_MAGNIFICATION=20\n"
        "[HIERARCHICAL]\nHIER_COUNT=1\nNONHIER_COUNT=0\nINDEXFILE=Index.dat\nHIER_0_NAME=Slide zoom level\n"
        f"HIER_0_COUNT=1\nHIER_0_VAL_0_SECTION=LEVEL\n[DATAFILE]\nFILE_COUNT=1\nFILE_0={data_file}\n"
        "[LEVEL]\nOVERLAP_X=0\nOVERLAP_Y=0\nMICROMETER_PER_PIXEL_X=0.25\nMICROMETER_PER_PIXEL_Y=0.24\nIMAGE_FORMAT=JPEG\n"
        "IMAGE_FILL_COLOR_BGR=14737663\nDIGITIZER_WIDTH=64\nDIGITIZER_HEIGHT=64\nIMAGE_CONCAT_FACTOR=0\n"
    )
    return path


def test_trestle(tmp_path):
    path = write_trestle(tmp_path / "a.tif")
    matches_openslide(path, "trestle", format="Trestle slide")
    assert_reads(f"{path}:/0", tifffile.imread(path, key=0))
    assert_refused(f"{path}:/level/2", "it has 2 levels")
    assert PATIENT not in json.dumps(describe(path))
    with openslide.OpenSlide(path) as slide:
        np.testing.assert_array_equal(streamed(path, (64, 80)), np.moveaxis(level_of(slide, 0)[:64, :80], -1, 0))


def test_hamamatsu(tmp_path):
    matches_openslide(write_vms(tmp_path / "a.vms"), "hamamatsu", format="Hamamatsu slide")


def test_philips(tmp_path):
    """Its levels are padded to whole tiles, and only its XML says how much they are shrunk."""

    def attribute(name, content):
        return f'<Attribute Name="{name}">{content}</Attribute>'

    def objects(name, kind, *contents):
        listed = "".join(f'<DataObject ObjectType="{kind}">{content}</DataObject>' for content in contents)
        return attribute(name, f"<Array>{listed}</Array>")

    spacings = [attribute("DICOM_PIXEL_SPACING", f'"{mm}" "{mm}"') for mm in (0.00025, 0.0005)]
    levels = objects("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", *spacings)
    scan = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0] + levels
    images = attribute("DICOM_PATIENT_NAME", PATIENT) + objects("PIM_DP_SCANNED_IMAGES", "DPScannedImage", scan)
    options = {"tile": (TILE, TILE), "compression": "jpeg", "software": "Philips DP v1.0", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        xml = f'<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">{images}</DataObject>'
        file.write(tissue(192, 320), description=xml, **options)
        file.write(tissue(128, 192), subfiletype=1, **options)
    matches_openslide(tmp_path / "a.tif", "philips", format="Philips slide", spacing=[0.25, 0.25, 0])
    assert PATIENT not in run("inspect", tmp_path / "a.tif").stdout


def test_ventana_starts_with_its_label(tmp_path):
    xml = b'<iScan Magnification="40" ScanRes="0.25"/>'
    options = {"tile": (TILE, TILE), "compression": "jpeg", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.bif") as file:
        file.write(tissue(40, 56), description="Label_Image", extratags=[(700, "B", len(xml), xml)], metadata=None)
        file.write(tissue(128, 256), description="level=0 mag=40 quality=90", **options)
        file.write(tissue(64, 128), description="level=1 mag=20 quality=90", **options)
    matches_openslide(tmp_path / "a.bif", "ventana", format="Ventana slide", spacing=[0.25, 0.25, 0])


def test_mirax(tmp_path):
    path = write_mirax(tmp_path / "a.mrxs")
    matches_openslide(path, "mirax", format="MIRAX slide")
    (tmp_path / "a" / "Data0000.dat").write_bytes(b"\0" * 9000)
    for store in ("local", "remote"):
        assert_refused(path, "a.mrxs", "OpenSlide cannot read it", shape=(128, 128, 3), store=store)
    shutil.rmtree(tmp_path / "a")
    assert_refused(path, "Slidedat.ini is missing")


def test_openslide_reads_nothing_outside_the_roots(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    assert_refused(write_vms(root / "a.vms", "../a.jpg"), "ImageFile", "same folder", root=root)
    assert_refused(write_mirax(root / "b.mrxs", "../../Data0000.dat"), "FILE_0", "same folder", root=root)
    for slide, part in [
        (write_vms(root / "a.vms"), root / "a.jpg"),
        (write_mirax(root / "b.mrxs"), root / "b" / "Data0000.dat"),
        (write_trestle(root / "c.tif"), shutil.copy(root / "map.jpg", root / "c.Full")),
    ]:
        assert read_boxes([slide], [], root=root).returncode == 0
        part.symlink_to(part.rename(tmp_path / part.name))
        assert_refused(slide, part.name, "root", root=root)


def test_openslide_keeps_to_the_budget(tmp_path):
    side = 3072
    tile = imagecodecs.jpeg8_encode(tissue(256, 256))
    layout = {"shape": (side, side, 3), "dtype": "u1", "tile": (256, 256), "compression": "jpeg", "metadata": None}
    paths = [tmp_path / f"{number}.tif" for number in range(3)]
    for path in paths:
        tifffile.imwrite(path, iter([tile] * 144), software="MedScan", description="Objective Power=10", **layout)
    corners = [np.s_[y : y + 1, x : x + 1, 0:3] for y in range(0, side, 256) for x in range(0, side, 256)]
    result = read_boxes(paths, [(number, box) for number in range(3) for box in corners], memory="100MiB")
    assert result.returncode == 0, result.stderr.decode()
    assert int(result.stderr.split()[-1]) < 100 << 20
    refused = read_boxes(paths[:1], [(0, random_boxes((8, 8, 3))[0])], memory="48MiB")
    assert b"0.tif: OpenSlide" in refused.stderr


def test_a_slide_that_crashes_openslide_is_named(tmp_path):
    """The stand-in greets as the real program does, and then dies of its first request."""
    path = write_trestle(tmp_path / "a.tif")
    program = shutil.copy(BUILD / "bin" / "patchfeed", tmp_path)
    result = run("convert", path, tmp_path / "o.npy", program=program, status=1)
    assert f"needs {tmp_path}/patchfeed-slide" in result.stderr
    stand_in = tmp_path / "patchfeed-slide"
    stand_in.write_text("#!/bin/sh\nprintf '\\1\\0\\0\\0\\0\\0\\0\\0' >&0\nhead -c 1\nkill -KILL $$\n")
    stand_in.chmod(0o755)
    result = run("convert", path, tmp_path / "o.npy", program=program, status=1)
    assert "a.tif: OpenSlide crashes on it" in result.stderr


def test_reading_goes_on_after_a_fork_and_after_openslide_is_killed(tmp_path):
    def helpers():
        children = " ".join(one.read_text() for one in Path("/proc/self/task").glob("*/children")).split()
        return {int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "patchfeed-slide\n"}

    path = write_trestle(tmp_path / "a.tif")
    with openslide.OpenSlide(path) as slide:
        expected = level_of(slide, 0)
    others = helpers()
    array = patchfeed.open(path)
    (helper,) = helpers() - others
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if np.array_equal(array[...], expected) and len(helpers()) == 1 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(array[:9, :9], expected[:9, :9])
    assert helper in helpers()
    os.kill(helper, signal.SIGKILL)
    np.testing.assert_array_equal(array[...], expected)
