"""DICOM SEG against highdicom, and RTSTRUCT against Shapely."""

import highdicom
import numpy as np
import pytest
import shapely
from dicoms import AXIAL, LPS_TO_RAS, OBLIQUE, affine, save, save_series, segmentation, slices, structure_set
from formats.conformance import assert_reads, assert_refused, conforms, describe, sample
from programs import dump, run, write_spec
from pydicom import uid
from scans import save as save_nifti

SHAPE = (8, 19, 23)  # a frame is no whole number of bytes
VOLUME = sample(SHAPE, "i2")
NAMES = ["liver", "tumour"]
LABEL = np.random.default_rng(0).integers(0, 3, SHAPE, "u1")
LABEL[[0, 3, 4, 7]] = 0


def spec_for(folder, label, image="ct", shape=SHAPE, **keys):
    sources = {"ct": {"path": image}, "seg": {"path": label, **keys}}
    fields = {name: {"source": name, "size": list(shape)} for name in sources}
    return write_spec(folder, {"sources": sources, "sampler": {"kind": "grid"}, "fields": fields})


def served(*arguments, **keys):
    return dump(spec_for(*arguments, **keys))["seg"][0, 0]


def refusal(folder, *arguments, **keys):
    return run("dump", spec_for(folder, *arguments, **keys), "--out", folder / "out", status=1).stderr


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ExplicitVRLittleEndian),
        ("BINARY", uid.DeflatedExplicitVRLittleEndian),
        ("FRACTIONAL", uid.RLELossless),
        ("LABELMAP", uid.ImplicitVRLittleEndian),
    ],
)
def test_a_seg_is_read_and_placed_as_by_highdicom(tmp_path, kind, syntax):
    sources = slices(VOLUME, OBLIQUE)
    save_series(tmp_path / "ct", sources)
    is_deflated = syntax == uid.DeflatedExplicitVRLittleEndian
    dataset = segmentation(sources, LABEL, NAMES, kind, **{} if is_deflated else {"transfer_syntax_uid": syntax})
    dataset.file_meta.TransferSyntaxUID = syntax
    path = save(tmp_path / "ct" / "seg.dcm", dataset)
    expected = highdicom.seg.segread(path).get_volume(combine_segments=True)
    if np.dot(expected.affine[:3, 0], affine(OBLIQUE)[:3, 2] * [-1, -1, 1]) < 0:
        expected = expected.flip_spatial(0)
    conforms(path, np.uint8(expected.array), affine=LPS_TO_RAS[:3] @ expected.affine[:, [2, 1, 0, 3]])
    np.testing.assert_array_equal(served(tmp_path, "ct:/SEG"), LABEL)


def test_segments_that_overlap_are_layers(tmp_path):
    sources = slices(VOLUME)
    save_series(tmp_path / "ct", sources)
    masks = np.stack([LABEL > 0, LABEL == 2], -1)
    path = save(tmp_path / "seg.dcm", segmentation(sources, masks, NAMES))
    conforms(path, np.uint8([masks[1:7, ..., 0], 2 * masks[1:7, ..., 1]]), channel_axis=0)
    np.testing.assert_array_equal(served(tmp_path, "seg.dcm"), LABEL)
    np.testing.assert_array_equal(served(tmp_path, "seg.dcm", classes={"liver": 5, "*": 0}), 5 * (LABEL > 0))


def test_a_fraction_counts_from_a_half(tmp_path):
    fractions = np.random.default_rng(0).integers(0, 256, (*SHAPE, 1)) / 255
    path = save(tmp_path / "seg.dcm", segmentation(slices(VOLUME), fractions, ["lesion"], "FRACTIONAL"))
    assert_reads(path, np.uint8(fractions[..., 0] >= 0.5))


@pytest.mark.parametrize("step", [2.5, (0, 0.9, 2.5)], ids=["upright", "tilted"])
@pytest.mark.parametrize("kept", [[2], [1, 3, 5], [0, 2, 5]], ids=str)
def test_a_seg_that_states_no_spacing_takes_the_slices_of_the_reference(tmp_path, kept, step):
    sources = slices(VOLUME, AXIAL, step)
    save_series(tmp_path / "ct", sources)
    label = np.zeros(SHAPE, "u1")
    label[kept] = LABEL[1]
    dataset = segmentation(sources, label, NAMES)
    measures = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SpacingBetweenSlices = measures.SliceThickness = None
    save(tmp_path / "seg.dcm", dataset)
    np.testing.assert_array_equal(served(tmp_path, "seg.dcm"), label)


def test_a_seg_is_placed_on_a_converted_scan(tmp_path):
    save(tmp_path / "seg.dcm", segmentation(slices(VOLUME), LABEL, NAMES))
    mirror = np.array([[1, 0, 0, 0], [0, -1, 0, SHAPE[1] - 1], [0, 0, -1, SHAPE[0] - 1], [0, 0, 0, 1]])
    save_nifti(tmp_path / "ct.nii", VOLUME[::-1, ::-1], affine() @ mirror)
    np.testing.assert_array_equal(served(tmp_path, "seg.dcm", "ct.nii"), LABEL[::-1, ::-1])


def star(seed, radius, middle=(11, 9)):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    radii = radius * np.random.default_rng(seed).uniform(0.7, 1, 90)
    return middle + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]


REGIONS = {
    "Körper": [(z, star(z, radius)) for z in range(1, 6) for radius in (13, 2.5)],
    "GTV": [(2, star(7, 4, (15, 9))), (4, star(8, 3, (5, 5))), (4, star(9, 3, (16, 12)))],
    "marker": [(3, np.array([[4.0, 4.0]]))],
}


def drawn(contours):
    mask = np.zeros(SHAPE, bool)
    rows, columns = np.indices(SHAPE[1:])
    for plane, points in contours:
        mask[plane] ^= shapely.contains_xy(shapely.Polygon(points), columns, rows)
    return mask


CONTOURED = np.maximum(drawn(REGIONS["Körper"]), 2 * drawn(REGIONS["GTV"]))


@pytest.mark.parametrize(("orientation", "step"), [(AXIAL, 2.5), (OBLIQUE, 2.5), (AXIAL, (0, 0.9, 2.5))])
def test_contours_are_drawn_on_the_reference(tmp_path, orientation, step):
    save_series(tmp_path / "ct", slices(VOLUME, orientation, step))
    dataset = structure_set(REGIONS, affine(orientation, step))
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    path = save(tmp_path / "ct" / "RS.dcm", dataset)
    np.testing.assert_array_equal(served(tmp_path, "ct:/RTSTRUCT"), CONTOURED)
    body = served(tmp_path, "ct/RS.dcm", classes={"Körper": 1, "*": 0})
    np.testing.assert_array_equal(body, drawn(REGIONS["Körper"]))
    assert describe(path)[0]["format"] == "DICOM RTSTRUCT"
    assert_refused(path, "RS.dcm", "no grid of its own", shape=(3, 1, 1, 1))


def test_contours_follow_a_reference_that_is_stored_otherwise(tmp_path):
    save(tmp_path / "RS.dcm", structure_set(REGIONS, affine(), images=8))
    save_nifti(tmp_path / "turned.nii", VOLUME.T, affine()[:, [2, 1, 0, 3]])
    np.testing.assert_array_equal(served(tmp_path, "RS.dcm", "turned.nii", SHAPE[::-1]), CONTOURED.T)
    thirds = np.eye(4)
    thirds[2, 2:] = 1 / 3, -1 / 3
    save_nifti(tmp_path / "fine.nii", VOLUME.repeat(3, 0), affine() @ thirds)
    np.testing.assert_array_equal(served(tmp_path, "RS.dcm", "fine.nii", (24, 19, 23)), CONTOURED.repeat(3, 0))


def test_contours_that_do_not_fit_the_reference_are_refused(tmp_path):
    save_series(tmp_path / "ct", slices(VOLUME))
    np.save(tmp_path / "bare.npy", VOLUME)
    far = affine()
    far[2, 3] += 500
    for matrix, image, phrase in [
        (affine(OBLIQUE), "ct", "not parallel"),
        (far, "ct", "none of its contours"),
        (affine(), "bare.npy", "does not say where it lies"),
    ]:
        save(tmp_path / "RS.dcm", structure_set(REGIONS, matrix))
        assert phrase in refusal(tmp_path, "RS.dcm", image)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("has_lengths", [True, False])
def test_a_structure_set_that_is_cut_off_is_refused(tmp_path, syntax, has_lengths):
    dataset = structure_set(REGIONS, affine())
    dataset.file_meta.TransferSyntaxUID = syntax
    for element in dataset.iterall():
        element.is_undefined_length = element.VR == "SQ" and not has_lengths
    path = save(tmp_path / "RS.dcm", dataset)
    assert describe(path)[0]["format"] == "DICOM RTSTRUCT"
    whole = path.read_bytes()
    ends = [whole.index(b"\x06\x30\x20\x00"), whole.index(b"\x06\x30\x39\x00"), *range(len(whole) - 30, 1500, -7999)]
    for length in ends:
        path.write_bytes(whole[:length])
        assert_refused(path, "RS.dcm", "damaged or truncated")


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
def test_another_patients_label_is_refused(tmp_path, kind):
    def label_in(frame, series):
        if kind == "SEG":
            return segmentation(slices(VOLUME, FrameOfReferenceUID=frame, series=series), LABEL, NAMES)
        square = np.array([[1.5, 1.5], [9.5, 1.5], [9.5, 9.5], [1.5, 9.5]])
        dataset = structure_set({"a": [(1, square)], "b": [(2, square)]}, affine(AXIAL), drawn_on=f"1.2.3.{series}")
        for roi in dataset.StructureSetROISequence:
            roi.ReferencedFrameOfReferenceUID = frame
        return dataset

    save_series(tmp_path / "ct", slices(VOLUME))
    save(tmp_path / "own.dcm", label_in("1.2.4", series=2))
    save(tmp_path / "other.dcm", label_in("1.2.777", series=2))
    save(tmp_path / "made_up.dcm", label_in("1.2.777", series=1))
    expected = served(tmp_path, "own.dcm")
    assert expected.any()
    message = refusal(tmp_path, "other.dcm")
    assert "other.dcm: its DICOM frame of reference differs" in message and "1.2.777" not in message
    np.testing.assert_array_equal(served(tmp_path, "other.dcm", aligned=False), expected)
    # Early rt-utils names the right series in a frame of reference of its own making.
    np.testing.assert_array_equal(served(tmp_path, "made_up.dcm"), expected)


def test_an_image_from_another_session_is_warned_of(tmp_path):
    save_series(tmp_path / "ct", slices(VOLUME))
    save_series(tmp_path / "later", slices(VOLUME, FrameOfReferenceUID="1.2.777"))
    result = run("dump", spec_for(tmp_path, "later"), "--out", tmp_path / "out")
    assert "frame of reference differs" in result.stderr
