"""Small CT series for tests, written tag by tag so that they owe nothing to the reader."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from monai_lung.ct.grid import Grid

SHAPE = (7, 36, 40)
SPACING_MM = (2.5, 0.8, 0.6)
ORIGIN_MM = (11.0, -52.0, -130.0)
GRID = Grid.axial(SHAPE, SPACING_MM, ORIGIN_MM)
MARKER = (2, 9, 27)
MARKER_HU = 700
MARKER_MM = (11.0 + 27 * 0.6, -52.0 + 9 * 0.8, -130.0 + 2 * 2.5)


def marked_hu(seed=0):
    """Noisy lung beside soft tissue, with one bright voxel off every axis of symmetry."""
    hu = np.full(SHAPE, -850.0)
    hu[:, 24:] = 40
    hu = np.rint(hu + np.random.default_rng(seed).normal(0, 20, SHAPE)).astype(np.int16)
    hu[MARKER] = MARKER_HU
    return hu


def marker_mm(scan):
    return scan.grid.to_mm(np.unravel_index(scan.hu.argmax(), scan.hu.shape))


def decimals(values, places=7):
    return [f"{value:.{places}f}" for value in values]


def make_slices(hu=None, grid=GRID, *, slope=1, intercept=-1024, signed=True, **tags):
    """One data set for each slice of `hu`. `tags` are set on all of them; a patient has one study unless told."""
    hu = marked_hu() if hu is None else hu
    patient = tags.get("PatientID", "P1")
    study = uid.generate_uid(entropy_srcs=[patient])
    series, space = uid.generate_uid(), uid.generate_uid()
    cosines = grid.affine[:3, :3] / grid.spacing_mm
    slices = []
    for index, plane in enumerate(hu):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.update(
            {
                "SOPClassUID": uid.CTImageStorage,
                "SOPInstanceUID": uid.generate_uid(),
                "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
                "Modality": "CT",
                "PatientName": "Secret^Name",
                "PatientID": patient,
                "PatientBirthDate": "19500102",
                "PatientSex": "O",
                "AccessionNumber": "",
                "StudyID": "1",
                "StudyDate": "20200101",
                "StudyTime": "120000",
                "StudyInstanceUID": study,
                "SeriesInstanceUID": series,
                "FrameOfReferenceUID": space,
                "InstanceNumber": index + 1,
                "ConvolutionKernel": "LUNG",
                "SliceThickness": f"{grid.spacing_mm[0]:.4f}",
                "PixelSpacing": decimals(grid.spacing_mm[1:]),
                "ImagePositionPatient": decimals(grid.to_mm((index, 0, 0))),
                "ImageOrientationPatient": decimals([*cosines[:, 2], *cosines[:, 1]]),
                "SamplesPerPixel": 1,
                "PhotometricInterpretation": "MONOCHROME2",
                "Rows": plane.shape[0],
                "Columns": plane.shape[1],
                "BitsAllocated": 16,
                "BitsStored": 16,
                "HighBit": 15,
                "PixelRepresentation": int(signed),
                "RescaleSlope": slope,
                "RescaleIntercept": intercept,
                "PixelData": np.rint((plane.astype(float) - intercept) / slope)
                .astype("<i2" if signed else "<u2")
                .tobytes(),
            }
            | tags
        )
        dataset["PixelData"].VR = "OW"
        slices.append(dataset)
    return slices


def save_slices(slices, folder: Path, name="{:03d}.dcm"):
    """Returns the files, in the order of `slices`."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name.format(index) for index in range(len(slices))]
    for dataset, path in zip(slices, paths, strict=True):
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return paths


def write_series(folder: Path, hu=None, grid=GRID, *, name="{:03d}.dcm", **options):
    return save_slices(make_slices(hu, grid, **options), folder, name)


def as_enhanced(slices):
    """The slices as one multi-frame file, each frame with its own position and rescale."""

    def groups(source, **sequences):
        item = Dataset()
        for sequence, keywords in sequences.items():
            inner = Dataset()
            inner.update({keyword: source.get(keyword) for keyword in keywords})
            setattr(item, sequence, [inner])
        return item

    shared = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
        "CTReconstructionSequence": ["ConvolutionKernel"],
    }
    own = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    }
    moved = {keyword for keywords in (shared | own).values() for keyword in keywords}
    dataset = Dataset()
    dataset.file_meta = slices[0].file_meta
    dataset.update({element.keyword: element.value for element in slices[0] if element.keyword not in moved})
    dataset.SOPClassUID = uid.EnhancedCTImageStorage
    dataset.NumberOfFrames = len(slices)
    dataset.SharedFunctionalGroupsSequence = [groups(slices[0], **shared)]
    dataset.PerFrameFunctionalGroupsSequence = [groups(one, **own) for one in slices]
    dataset.PixelData = b"".join(one.PixelData for one in slices)
    return dataset


def stored_as(hu, grid, order, flips):
    """The same voxels at the same places, stored with the axes in `order` and those in `flips` reversed."""
    array, affine = hu.transpose(order), grid.affine[:, [*order, 3]].copy()
    for axis in flips:
        array = np.flip(array, axis)
        affine[:3, 3] += affine[:3, axis] * (array.shape[axis] - 1)
        affine[:3, axis] *= -1
    return np.ascontiguousarray(array), Grid(array.shape, affine)


def random_storage(rng, hu=None):
    """`hu` on a random, perhaps oblique grid, in any of the 48 axis orders and flips. Gives the axial grid too."""
    from scipy.spatial.transform import Rotation

    affine = np.eye(4)
    turn = Rotation.from_rotvec(rng.uniform(-20, 20, 3) * rng.integers(2), degrees=True).as_matrix()
    affine[:3, :3] = turn @ np.diag(rng.uniform(0.4, 3, 3))[::-1]
    affine[:3, 3] = rng.uniform(-400, 400, 3)
    axial = Grid(SHAPE, affine)
    hu = marked_hu() if hu is None else hu
    return (*stored_as(hu, axial, rng.permutation(3), np.flatnonzero(rng.integers(2, size=3))), axial)


# Tags to add as (VR, value), and bytes to replace in the saved file.
DEPARTURES = {
    "spare bytes": ({}, None),
    "spare rows of zeros": ({}, None),
    "implicit VR declared explicit": ({}, None),
    "spacing as text": ({"PixelSpacing": ("UT", "0.8\\0.6")}, None),
    "spacing as doubles": ({"PixelSpacing": ("FD", [0.8, 0.6])}, None),
    "comma in the spacing": ({}, (b"0.8000000\\0.6000000", b"0,8000000\\0,6000000")),
    "comma in the thickness": ({}, (b"2.5000", b"2,5000")),
    "word for the thickness": ({}, (b"2.5000", b"normal")),
    "word for a number": ({"AcquisitionNumber": ("IS", "7777")}, (b"IS\4\x007777", b"IS\4\0none")),
    "value too short for its VR": ({"PixelPaddingValue": ("SS", 0)}, (b"\x20\x01SS", b"\x20\x01SL")),
}


def write_with_departure(folder, departure):
    tags, replacement = DEPARTURES[departure]
    folder.mkdir(exist_ok=True)
    for index, one in enumerate(make_slices()):
        one.PixelData += {"spare bytes": b"\1\2\3\4", "spare rows of zeros": bytes(400)}.get(departure, b"")
        for keyword, (vr, value) in tags.items():
            one.add_new(keyword, vr, value)
        (path,) = save_slices([one], folder, name=f"{index}.dcm")
        if departure.startswith("implicit"):
            pydicom.dcmread(path).save_as(path, implicit_vr=True, little_endian=True, force_encoding=True)
        if replacement:
            assert replacement[0] in path.read_bytes()
            path.write_bytes(path.read_bytes().replace(*replacement, 1))


def irregular_slices(heights_mm, degrees=0.0, values=None, shape=SHAPE[1:]):
    """Slices at these table positions from a tilted gantry, and every pixel's place. `values` maps places to HU."""
    angle = np.radians(degrees)
    affine = GRID.affine.copy()
    affine[:3, 1] = SPACING_MM[1] * np.array([0, np.cos(angle), np.sin(angle)])
    affine[:3, 0] = (0, 0, 1)
    indices = np.stack(np.meshgrid(heights_mm, *map(np.arange, shape), indexing="ij"), -1)
    places_mm = Grid(SHAPE, affine).to_mm(indices)
    hu = values(places_mm) if values else np.resize(marked_hu(), places_mm.shape[:3])
    slices = make_slices(hu, Grid(hu.shape, affine))
    for one, plane in zip(slices, places_mm, strict=True):
        one.ImagePositionPatient = decimals(plane[0, 0])
    return slices, places_mm


def zipped(folder, keep=False):
    archive = Path(shutil.make_archive(folder, "zip", folder))
    if not keep:
        shutil.rmtree(folder)
    return archive


def contours_around(box, grid=GRID, margin=0.5):
    """A rectangle in each slice, `margin` pixels beyond the centres of the box's outer voxels."""
    (top, bottom), (left, right) = ((part.start - margin, part.stop - 1 + margin) for part in box[1:])
    corners = [(top, left), (top, right), (bottom, right), (bottom, left)]
    return [grid.to_mm([(index, *corner) for corner in corners]) for index in range(box[0].start, box[0].stop)]


def write_rtstruct(path, slices, structures, first_number=1):
    """`structures` has each name's contours, as points in millimetres."""

    def item(**tags):
        dataset = Dataset()
        dataset.update(tags)
        return dataset

    def contour(points_mm):
        kind = "CLOSED_PLANAR" if len(points_mm) > 1 else "POINT"
        return item(ContourGeometricType=kind, ContourData=decimals(points_mm.ravel(), 3))

    ct, numbered = slices[0], dict(enumerate(structures, first_number))
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=ct.SeriesInstanceUID)])
    dataset = item(
        SpecificCharacterSet="ISO_IR 100",
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=ct.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[item(ROINumber=number, ROIName=name) for number, name in numbered.items()],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=list(map(contour, structures[name])))
            for number, name in reversed(numbered.items())
        ],
    )
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path
