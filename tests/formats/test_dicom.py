"""DICOM images, against pydicom and SimpleITK."""

import io
import shutil

import dicoms
import imagecodecs
import jpeg_ls
import numpy as np
import pydicom
import pytest
import SimpleITK
from dicoms import AXIAL, LPS_TO_RAS, OBLIQUE, PATIENT, affine, image, item, positions, save, save_series, slices
from formats.conformance import assert_reads, assert_refused, conforms, describe, read_boxes, sample
from PIL import Image
from programs import BUILD, Daemon, dump, run, write_spec
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_color_lut, apply_modality_lut

SHAPE = (5, 18, 21)
VOLUME = sample(SHAPE, "i2")


def itk_series(folder):
    """The values and the affine."""
    loaded = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    matrix = np.eye(4)
    matrix[:3] = np.c_[np.reshape(loaded.GetDirection(), (3, 3)) * loaded.GetSpacing(), loaded.GetOrigin()]
    return SimpleITK.GetArrayFromImage(loaded), LPS_TO_RAS @ matrix


def compress(dataset, syntax, frames, **options):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([bytes(frame) for frame in frames], **options)
    dataset["PixelData"].VR = "OB"
    dataset["PixelData"].is_undefined_length = True
    return dataset


def recode(dataset, syntax):
    pixels = dataset.pixel_array
    unsigned = pixels.view(f"u{pixels.itemsize}")
    encoders = {
        uid.JPEGLosslessSV1: lambda: imagecodecs.jpeg8_encode(
            unsigned, lossless=True, bitspersample=8 * pixels.itemsize
        ),
        uid.JPEG2000Lossless: lambda: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True),
        uid.HTJ2KLossless: lambda: imagecodecs.htj2k_encode(pixels, reversible=True),
        uid.JPEGLSLossless: lambda: imagecodecs.jpegls_encode(unsigned),
    }
    if syntax in encoders:
        return compress(dataset, syntax, [encoders[syntax]()], fragments_per_frame=2)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    if syntax == uid.ExplicitVRBigEndian:
        dataset.PixelData = pixels.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


@pytest.mark.parametrize("orientation", [AXIAL, OBLIQUE, (0, 1, 0, 0, 0, -1)])
def test_a_folder_is_a_series_in_the_order_of_position(tmp_path, orientation):
    save_series(tmp_path, slices(VOLUME, orientation, -2.5, RescaleSlope=1, RescaleIntercept=-1024))
    values, matrix = itk_series(tmp_path)
    (tmp_path / "README").write_text("notes")
    (tmp_path / "thumbnails").mkdir()
    save(tmp_path / "report", dicoms.instance(uid.BasicTextSRStorage, "SR", 7))
    conforms(tmp_path, values.astype("f4"), affine=matrix[:3], spacing=[2.5, 0.75, 0.5], access="mapped")


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
        uid.HTJ2KLossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes(tmp_path, syntax):
    datasets = slices(VOLUME)
    save_series(tmp_path / "a", [datasets[0], *(recode(dataset, syntax) for dataset in datasets[1:])])
    conforms(tmp_path / "a", VOLUME, affine=affine()[:3])
    colours = sample((17, 21, 3), "u1")
    if syntax not in (uid.JPEGLosslessSV1, uid.ExplicitVRBigEndian):
        assert_reads(save(tmp_path / "b.dcm", recode(image(colours, "RGB"), syntax)), colours)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_a_large_frame_of_noise_fits_the_helpers_memory(tmp_path, syntax):
    noise = np.random.default_rng(0).integers(0, 2**14, (1100, 1300), "u2")
    assert_reads(save(tmp_path / "a.dcm", recode(image(noise), syntax)), noise, [np.s_[0:1100, 0:1300]])


def test_wide_colours_in_rle_and_odd_bytes_in_big_endian_words(tmp_path):
    colours = sample((5, 7, 3), "u2")
    assert_reads(save(tmp_path / "a.dcm", recode(image(colours, "RGB"), uid.RLELossless)), colours)
    film = sample((3, 5, 7), "u1")
    dataset = image(film)
    dataset.add_new("PixelData", "OW", np.frombuffer(dataset.PixelData, "u2").byteswap().tobytes())
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    assert_reads(save(tmp_path / "b.dcm", dataset), film)


def test_codestreams_in_planes_or_narrower_than_the_file_says(tmp_path):
    colours, narrow = sample((15, 17, 3), "u1"), sample((15, 17), "u1")
    planes = jpeg_ls.encode_array(np.ascontiguousarray(colours.transpose(2, 0, 1)), interleave_mode=0)
    assert_reads(save(tmp_path / "a.dcm", compress(image(colours, "RGB"), uid.JPEGLSLossless, [planes])), colours)
    for syntax in [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]:
        dataset = recode(image(narrow), syntax)
        dataset.BitsAllocated = 16
        assert_reads(save(tmp_path / "b.dcm", dataset), np.uint16(narrow))


def test_a_file_with_no_preamble(tmp_path):
    dataset = slices(VOLUME[:1])[0]
    del dataset.file_meta
    pydicom.dcmwrite(tmp_path / "a", dataset, implicit_vr=True, little_endian=True)
    conforms(tmp_path / "a", VOLUME[:1], affine=affine()[:3])


def test_a_header_may_be_long_and_a_preamble_may_be_a_tiffs(tmp_path):
    datasets = slices(VOLUME)
    for dataset, length in zip(datasets, [0, 20_000, 3_000_000, 16_000, 70_000], strict=True):
        dataset.preamble = b"II*\0".ljust(128, b"\0")
        dataset.private_block(0x0029, "VENDOR", create=True).add_new(0x10, "OB", bytes(length))
    paths = save_series(tmp_path, datasets)
    assert_reads(tmp_path, VOLUME)
    assert_reads(paths[2], VOLUME[2:3])


@pytest.mark.parametrize("dtype", ["i2", "u2", "u1", "i1"])
def test_unused_bits_are_cleared(tmp_path, dtype):
    volume = sample(SHAPE, dtype)
    paths = save_series(tmp_path, slices(volume, bits=8 * volume.itemsize - 4))
    expected = np.stack([pydicom.dcmread(path).pixel_array for path in paths])
    assert (expected != volume).any()
    conforms(tmp_path, expected)


def test_each_slice_has_its_own_rescale_and_sign(tmp_path):
    datasets = slices(VOLUME, modality="PT")
    for number, dataset in enumerate(datasets):
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.37 * (number + 1), -number
    datasets[1].PixelRepresentation = 0
    save_series(tmp_path, datasets)
    conforms(tmp_path, np.float32([apply_modality_lut(dataset.pixel_array, dataset) for dataset in datasets]))


def test_a_tilted_gantry_shears_the_affine(tmp_path):
    tilted = (1, 0, 0, 0, np.cos(0.3), -np.sin(0.3))
    datasets = slices(VOLUME, tilted, (0, 0, 2.5))
    save_series(tmp_path, datasets)
    assert_reads(tmp_path, VOLUME)
    matrix = LPS_TO_RAS[:3, :3] @ describe(tmp_path)[0]["affine"]
    for number, dataset in enumerate(datasets):
        corner = np.float64(dataset.ImagePositionPatient) + 17 * 0.75 * np.float64(dataset.ImageOrientationPatient[3:])
        np.testing.assert_allclose(matrix @ [0, 17, number, 1], corner, atol=1e-4)


@pytest.mark.parametrize("table", [True, False])
def test_enhanced_frames_are_sorted_and_rescaled(tmp_path, table):
    order = [3, 0, 4, 1, 2]
    slopes = [0.5, 1, 2, 4, 8]
    dataset = dicoms.enhanced(VOLUME[order], positions(5, OBLIQUE)[order], OBLIQUE, [slopes[i] for i in order])
    expected = np.float32(VOLUME * np.reshape(slopes, (5, 1, 1)) - 3)
    assert_reads(save(tmp_path / "plain.dcm", dataset), expected)
    frames = [imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True) for frame in VOLUME[order]]
    compress(dataset, uid.JPEG2000Lossless, frames, fragments_per_frame=3, has_bot=table)
    conforms(save(tmp_path / "packed.dcm", dataset), expected, affine=affine(OBLIQUE)[:3])


def test_volumes_at_the_same_positions_get_an_axis(tmp_path):
    film = sample((3, *SHAPE), "i2")
    order = np.random.default_rng(0).permutation(15)
    dataset = dicoms.enhanced(film.reshape(15, 18, 21)[order], positions(5)[order % 5], times=1 + order // 5)
    conforms(save(tmp_path / "film.dcm", dataset), film, affine=affine()[:3])
    save_series(tmp_path / "echoes", [each for n in range(3) for each in slices(film[n], EchoTime=10 * n + 5)])
    conforms(tmp_path / "echoes", film, channel_axis=0)


def test_a_dose_has_offsets_and_a_scaling(tmp_path):
    dose = sample(SHAPE, "u2")
    place = {"ImagePositionPatient": list(dicoms.ORIGIN), "ImageOrientationPatient": list(AXIAL)}
    dataset = image(dose, modality="RTDOSE", sop_class=uid.RTDoseStorage, PixelSpacing=list(dicoms.SPACING), **place)
    dataset.GridFrameOffsetVector, dataset.DoseGridScaling = [0, 2.5, 5, 7.5, 10], 0.25
    conforms(save(tmp_path / "dose.dcm", dataset), np.float32(dose / 4), affine=affine()[:3])


@pytest.mark.parametrize(("dtype", "bits"), [("u2", 12), ("u1", 8), ("i2", 16)])
def test_monochrome1_is_inverted_as_by_itk(tmp_path, dtype, bits):
    pixels = sample(SHAPE[1:], dtype) >> (8 * np.dtype(dtype).itemsize - bits)
    dataset = image(
        pixels, "MONOCHROME1", bits, "CR", uid.ComputedRadiographyImageStorage, ImagerPixelSpacing=[0.2, 0.1]
    )
    path = save(tmp_path / "a.dcm", dataset)
    conforms(path, SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))[0], spacing=[0.2, 0.1], affine=None)


def test_colours_become_rgb(tmp_path):
    colours = sample((18, 22, 3), "u1")
    planar = image(colours, "RGB")
    planar.PlanarConfiguration, planar.PixelData = 1, colours.transpose(2, 0, 1).tobytes()
    halved = image(colours, "YBR_FULL")
    halved.PhotometricInterpretation, halved.PixelData = "YBR_FULL_422", colours.tobytes()[: 18 * 22 * 2]
    picture = io.BytesIO()
    Image.fromarray(colours).save(picture, "JPEG", subsampling=0)
    lossy = compress(image(colours, "YBR_FULL"), uid.JPEGBaseline8Bit, [picture.getvalue()])
    for dataset, error in [(planar, 0), (image(colours, "YBR_FULL"), 1), (halved, 1), (lossy, 2)]:
        path = save(tmp_path / "a.dcm", dataset)
        served = np.frombuffer(read_boxes([path], [(0, np.s_[0:18, 0:22, 0:3])]).stdout, "u1")
        np.testing.assert_allclose(served, pydicom.dcmread(path).pixel_array.ravel().astype(int), atol=error)


def test_palettes_and_tables_are_applied(tmp_path):
    pixels, entries = sample(SHAPE[1:], "u1"), sample((3, 600), "u2")[:, ::3]
    palette = image(pixels, "PALETTE COLOR")
    for colour, own in zip(["Red", "Green", "Blue"], entries, strict=True):
        palette.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [200, 10, 16])
        palette.add_new(f"{colour}PaletteColorLookupTableData", "OW", own.tobytes())
    conforms(save(tmp_path / "a.dcm", palette), np.uint8(apply_color_lut(pixels, palette) >> 8), channel_axis=2)
    table = item()
    table.add_new("LUTDescriptor", "US", [200, 10, 16])
    table.add_new("LUTData", "US", entries[0].tolist())
    grey = image(pixels, ModalityLUTSequence=[table])
    assert_reads(save(tmp_path / "b.dcm", grey), apply_modality_lut(pixels, grey))


def test_several_series_are_named(tmp_path):
    first, second = slices(VOLUME, series=3, modality="MR"), slices(~VOLUME, series=4, modality="MR")
    for dataset in second:
        dataset.SeriesDescription = "T2 of Quixote"
    scout = slices(VOLUME[:1], OBLIQUE, series=3, modality="MR", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save_series(tmp_path, first + scout)
    assert_reads(tmp_path, VOLUME)
    save_series(tmp_path, second, "other{}.dcm")
    assert_refused(tmp_path, "2 series", "/MR-3 with 5 files", "/MR-4", f"{tmp_path}:/MR-3")
    assert_refused(f"{tmp_path}:/CT", "no series /CT", "/LOCALIZER")
    assert len(describe(tmp_path)) == 3
    assert "Quixote" not in run("inspect", tmp_path).stdout
    for name, expected in [("MR-3", VOLUME), ("3", VOLUME), ("t2 of quixote", ~VOLUME), ("1.2.3.4", ~VOLUME)]:
        assert_reads(f"{tmp_path}:/{name}", expected)


def test_slices_are_never_closed_up(tmp_path):
    def refused(name, datasets, *phrases):
        paths = save_series(tmp_path / name, datasets)
        assert_refused(tmp_path / name, *(paths[p].name if isinstance(p, int) else p for p in phrases))

    sound = slices(VOLUME)
    refused("missing", sound[:2] + sound[3:], "a slice is missing", 1, 2, "5 mm", "2.5 mm")
    refused("copied", [*sound, sound[2]], "a slice is repeated", 2, 5)
    refused("twice", sound + sound, "a slice is repeated")
    refused("again", [*sound, slices(VOLUME, AcquisitionNumber=2)[2]], "repeated or missing", 2, 5)
    refused("uneven", sound[:4] + slices(VOLUME, step=2.7)[4:], "unevenly spaced", 3, 4)
    refused("aside", sound[:4] + slices(VOLUME, step=(1, 0, 2.5))[4:], "one line")
    refused("turned", sound[:4] + slices(VOLUME, OBLIQUE)[4:], "orientation", 4)
    refused("smaller", sound[:4] + slices(VOLUME[:, 1:])[4:], "size", 4)
    refused("unplaced", [image(plane) for plane in VOLUME], "no positions")


def test_rounded_positions_are_even_enough(tmp_path):
    datasets = slices(VOLUME, step=0.625)
    for dataset in datasets:
        dataset.ImagePositionPatient = [f"{value:.2f}" for value in dataset.ImagePositionPatient]
    save_series(tmp_path, datasets)
    conforms(tmp_path, VOLUME, affine=affine(step=0.625)[:3])


def test_an_end_slice_that_is_cut_off_anywhere_is_an_error(tmp_path):
    last = save_series(tmp_path, slices(VOLUME))[-1]
    whole = last.read_bytes()
    for length in [
        0,
        100,
        132,
        *range(141, len(whole) - VOLUME[0].nbytes, 61),
        whole.index(b"\xe0\x7f"),
        len(whole) - 1,
    ]:
        last.write_bytes(whole[:length])
        assert_refused(tmp_path, last.name, "damaged or truncated")


def test_what_is_not_read_is_named(tmp_path):
    plane = VOLUME[0]
    for dataset, phrase in [
        (compress(image(plane), uid.MPEG4HP41, [b"film"]), uid.MPEG4HP41),
        (image(plane, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]), "mosaic"),
        (image(plane, TotalPixelMatrixColumns=99), "whole slide"),
        (dicoms.instance(uid.BasicTextSRStorage, "SR"), "no DICOM image"),
    ]:
        assert_refused(save(tmp_path / "a.dcm", dataset), "a.dcm", phrase)


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless])
def test_a_frame_of_another_size_or_cut_off_is_an_error(tmp_path, syntax):
    dataset = recode(image(VOLUME[0]), syntax)
    path = save(tmp_path / "a.dcm", dataset)
    path.write_bytes(path.read_bytes()[:-40])
    assert_refused(path, "a.dcm", "truncated", shape=(18, 21))
    dataset.Rows = 30
    assert_refused(save(path, dataset), "a.dcm", "cannot decode", shape=(30, 21))


def whole(path, **keys):
    fields = {"image": {"source": "ct", "size": list(SHAPE)}}
    return {"sources": {"ct": {"path": str(path)}}, "sampler": {"kind": "grid"}, "fields": fields, **keys}


def test_damaged_files_fail_their_streams_and_not_the_daemon(tmp_path):
    save_series(tmp_path / "good", [recode(dataset, uid.JPEGLosslessSV1) for dataset in slices(VOLUME)])
    victim = shutil.copytree(tmp_path / "good", tmp_path / "bad") / "IM002"
    sound = victim.read_bytes()
    damages = [
        sound[:200],  # GDCM asserts
        sound.replace(b"\x10\x00\x10\x00PN", b"\x10\x00\x10\x00OB"),  # and allocates what the name's letters claim
        sound.replace(b"\xff\xc3", b"\xff\xfe"),
    ]
    with Daemon(tmp_path, "--memory", "128MiB") as daemon:
        for damaged in damages:
            victim.write_bytes(damaged)
            spec = write_spec(tmp_path, whole(victim.parent))
            message = run("dump", spec, "--out", tmp_path / "out", "--address", daemon.address, status=1).stderr
            assert "IM002" in message
            assert "Quixote" not in message + daemon.log.read_text()
        served = dump(write_spec(tmp_path, whole(tmp_path / "good")), "--address", daemon.address)
        np.testing.assert_array_equal(served["image"][0, 0], VOLUME)


def test_nothing_about_the_patient_is_printed_or_written(tmp_path):
    save_series(tmp_path / "in" / "a", [recode(dataset, uid.RLELossless) for dataset in slices(VOLUME)])
    out = tmp_path / "out"
    out.mkdir()
    spec = write_spec(tmp_path, whole("in/{id}"))
    commands = [
        ["inspect", tmp_path / "in/a"],
        ["inspect", "--json", tmp_path / "in/a"],
        ["check", spec],
        ["convert", tmp_path / "in/a", out / "a.nii"],
        ["dump", spec, "--out", out / "batch", "--cache-dir", out / "cache"],
    ]
    shown = "".join((result := run(*words)).stdout + result.stderr for words in commands).encode()
    shown += b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert [secret for secret in PATIENT.values() if secret[:7].encode() in shown] == []


def test_the_python_package_finds_the_helper(tmp_path):
    import patchfeed

    save_series(tmp_path, slices(VOLUME))
    np.testing.assert_array_equal(patchfeed.open(tmp_path)[...], VOLUME)


def test_a_missing_helper_is_named(tmp_path):
    path = save(tmp_path / "a.dcm", image(VOLUME[0]))
    (tmp_path / "alone").mkdir()
    program = shutil.copy(BUILD / "bin" / "patchfeed", tmp_path / "alone")
    result = run("inspect", path, program=program, status=1)
    assert "alone/patchfeed-dicom" in result.stderr + result.stdout
