"""DICOM files as scanners and planning systems write them, made with pydicom and highdicom."""

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

PATIENT = {"PatientName": "Quixote^Alonso", "PatientID": "MRN7734001", "PatientBirthDate": "19470929"}
AXIAL = (1, 0, 0, 0, 1, 0)
OBLIQUE = (0.8, 0.6, 0, -0.36, 0.48, 0.8)
ORIGIN = (-20.5, 11.25, 100.0)
SPACING = (0.75, 0.5)  # between rows, and between columns
LPS_TO_RAS = np.diag([-1, -1, 1, 1])


def item(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def decimals(values):
    return [f"{value:.8g}" for value in np.ravel(values)]


def instance(sop_class, modality, series=1, **attributes):
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        Modality=modality,
        StudyInstanceUID="1.2.3",
        SeriesInstanceUID=f"1.2.3.{series}",
        SeriesNumber=series,
        PatientSex="O",
        StudyID="1",
        StudyDate="20200101",
        StudyTime="120000",
        AccessionNumber="1",
        ReferringPhysicianName="",
        **PATIENT | {"FrameOfReferenceUID": "1.2.4"} | attributes,
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def image(pixels, photometric="MONOCHROME2", bits=None, modality="CT", sop_class=uid.CTImageStorage, **attributes):
    dataset = instance(sop_class, modality, **attributes)
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, 8 * pixels.itemsize)
    if bits:
        dataset.BitsStored, dataset.HighBit = bits, bits - 1
    return dataset


def positions(count, orientation=AXIAL, step=2.5):
    """`step` is a length along the normal, or a vector."""
    if np.isscalar(step):
        step = step * np.cross(orientation[:3], orientation[3:])
    return ORIGIN + np.outer(np.arange(count), step)


def affine(orientation=AXIAL, step=2.5):
    first, second = positions(2, orientation, step)
    matrix = np.eye(4)
    matrix[:3] = np.c_[
        np.multiply(orientation[:3], SPACING[1]), np.multiply(orientation[3:], SPACING[0]), second - first, first
    ]
    return LPS_TO_RAS @ matrix


def slices(volume, orientation=AXIAL, step=2.5, **attributes):
    """The instance numbers run against the positions."""
    return [
        image(
            plane,
            ImagePositionPatient=decimals(position),
            ImageOrientationPatient=decimals(orientation),
            PixelSpacing=list(SPACING),
            SliceThickness=2.5,
            InstanceNumber=len(volume) - number,
            **attributes,
        )
        for number, (plane, position) in enumerate(zip(volume, positions(len(volume), orientation, step), strict=True))
    ]


def save(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return path


def save_series(folder, datasets, pattern="IM{:03}"):
    """Under names in no order. Returns the paths, in the order of `datasets`."""
    numbers = np.random.default_rng(0).permutation(len(datasets))
    return [save(folder / pattern.format(number), dataset) for number, dataset in zip(numbers, datasets, strict=True)]


def enhanced(frames, places, orientation=AXIAL, slopes=None, times=None):
    groups = [item(PlanePositionSequence=[item(ImagePositionPatient=decimals(place))]) for place in places]
    for number, group in enumerate(groups):
        if slopes is not None:
            rescale = item(RescaleSlope=slopes[number], RescaleIntercept=-3, RescaleType="US")
            group.PixelValueTransformationSequence = [rescale]
        if times is not None:
            group.FrameContentSequence = [item(TemporalPositionIndex=int(times[number]))]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(orientation))],
        PixelMeasuresSequence=[item(PixelSpacing=list(SPACING), SliceThickness=2.5)],
    )
    return image(
        frames,
        modality="MR",
        sop_class=uid.EnhancedMRImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=groups,
    )


def segmentation(sources, masks, names, kind="BINARY", **options):
    """`masks` has a last axis with an entry for each name, or holds their numbers."""
    import highdicom
    from pydicom.sr.coding import Code

    tissue = Code("85756007", "SCT", "Tissue")
    segments = [highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(names, 1)]
    return highdicom.seg.Segmentation(
        sources, masks, kind, segments, "1.2.3.90", 90, uid.generate_uid(), 1, "maker", "model", "1", "1", **options
    )


def structure_set(regions, matrix, images=0, drawn_on="1.2.3.1"):
    """`regions` gives each name its contours: a slice's index, and points as (column, row) on the grid of `matrix`."""

    def contour(plane, points):
        world = np.c_[points, np.full(len(points), plane), np.ones(len(points))] @ (LPS_TO_RAS @ matrix).T
        kind = "CLOSED_PLANAR" if len(points) > 1 else "POINT"
        return item(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=decimals(world[:, :3]))

    numbers = range(20, 20 - len(regions), -1)
    series = item(ContourImageSequence=[item(ReferencedSOPInstanceUID=f"1.2.5.{n}") for n in range(images)])
    series.SeriesInstanceUID = drawn_on
    return instance(
        uid.RTStructureSetStorage,
        "RTSTRUCT",
        91,
        SpecificCharacterSet="ISO_IR 100",
        ReferencedFrameOfReferenceSequence=[
            item(RTReferencedStudySequence=[item(RTReferencedSeriesSequence=[series])])
        ],
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, name in zip(numbers, regions, strict=True)],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=[contour(*each) for each in contours])
            for n, contours in zip(numbers, regions.values(), strict=True)
        ][::-1],
    )
