"""The CT's own headers, made fit for a SEG, an SR and an RTSTRUCT to refer to."""

from statistics import median_low

import numpy as np
from pydicom import Dataset
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds

from monai_lung.ct.reading.dicom_headers import frame_groups, frame_of, read_dataset
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError

# A derived object must have these, if only empty; anonymisers often remove them.
PRESENT_IF_EMPTY = ("PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName")
DATES_AND_TIMES = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
IDENTIFIERS = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")


def source_planes(scan: Scan, labels: np.ndarray) -> tuple[list[Dataset], np.ndarray]:
    """The headers of the images that an axial label map marks, and its planes as those images store their pixels."""
    stored = scan.source_slices.labels_from_grid(scan.to_stored(labels))
    files = scan.info.dicom_files
    marked = np.flatnonzero(stored.any(axis=(1, 2)))
    paths = [files[index] for index in marked] if len(files) == len(stored) else files
    headers: list[Dataset] = [read_dataset(path, stop_before_pixels=True) for path in paths]
    headers = [header for header in headers if np.isin(_slices_of(header, scan), marked).any()]
    spacing_mm = _spacing_mm(scan, marked)
    for header in headers:
        _mend_identity(header, headers[0])
        if "PerFrameFunctionalGroupsSequence" in header:
            _mend_slice_spacing(_share_geometry(header).PixelMeasuresSequence[0], spacing_mm)
        else:
            _mend_geometry(header)
            _mend_slice_spacing(header, spacing_mm)
            header.ImageOrientationPatient = headers[0].ImageOrientationPatient  # scanners round it slice by slice
    if len({(header.StudyInstanceUID, header.SeriesInstanceUID) for header in headers}) > 1:
        raise InputError("the CT's slices do not share one series and study UID to refer to")
    if len(headers) > 1 and "PerFrameFunctionalGroupsSequence" in headers[0]:
        raise InputError("the outlines lie in more than one multi-frame file")
    return headers, stored[np.concatenate([_slices_of(header, scan) for header in headers])]


def _slices_of(header: Dataset, scan: Scan) -> np.ndarray:
    """Each frame's index among the source slices."""
    return scan.source_slices.locate([frame_of(groups).position_mm for groups in frame_groups(header)])[0]


def _spacing_mm(scan: Scan, marked: np.ndarray) -> float:
    """The usual gap beside the marked slices, since a series may have several."""
    if not len(gaps_mm := scan.source_slices.gaps_mm):
        return float(scan.stored_grid.spacing_mm[0])
    return median_low(gaps_mm[np.clip([marked - 1, marked], 0, len(gaps_mm) - 1)].ravel().tolist())


def _mend_geometry(header: Dataset) -> None:
    """As the reader understood it, whatever VR or decimal mark the file has."""
    frame = frame_of([header])
    for keyword, numbers in {
        "ImagePositionPatient": frame.position_mm,
        "ImageOrientationPatient": frame.cosines,
        "PixelSpacing": frame.pixel_mm,
        "SliceThickness": [frame.thickness_mm] if frame.thickness_mm else [],
    }.items():
        header.add_new(keyword, "DS", [format_number_as_ds(number) for number in numbers])


def _mend_identity(header: Dataset, first: Dataset) -> None:
    for keyword in IDENTIFIERS:
        if not header.get(keyword):
            raise InputError(f"the CT has no {keyword} to refer to")
    if header is first:  # the only one whose text is copied
        _drop_undecodable(header)
        header.decode()
    header.SpecificCharacterSet = "ISO_IR 192"
    header.FrameOfReferenceUID = first.get("FrameOfReferenceUID") or generate_uid(
        entropy_srcs=[header.SeriesInstanceUID]
    )
    for keyword in PRESENT_IF_EMPTY:
        setattr(header, keyword, header.get(keyword) or "")
    if header.get("PatientSex") not in ("F", "M", "O"):
        header.PatientSex = ""
    if header.get("PatientIdentityRemoved") == "YES" and not header.get("DeidentificationMethodCodeSequence"):
        header.DeidentificationMethod = header.get("DeidentificationMethod") or "Not stated in the source images"
    for keyword, parse in DATES_AND_TIMES.items():
        try:
            parse(header[keyword].value)
        except (KeyError, ValueError):
            setattr(header, keyword, "")


def _drop_undecodable(header: Dataset) -> None:
    for tag in list(header.keys()):
        try:
            header[tag]
        except Exception:  # pydicom raises a dozen types for a bad value
            del header[tag]


def _share_geometry(header: Dataset) -> Dataset:
    """highdicom looks for orientation and pixel size among the shared groups; some scanners repeat them per frame."""
    if not header.get("SharedFunctionalGroupsSequence"):
        header.SharedFunctionalGroupsSequence = [Dataset()]
    shared = header.SharedFunctionalGroupsSequence[0]
    for keyword in ("PlaneOrientationSequence", "PixelMeasuresSequence"):
        if keyword not in shared:
            shared.add(header.PerFrameFunctionalGroupsSequence[0][keyword])
    return shared


def _mend_slice_spacing(measures: Dataset, spacing_mm: float) -> None:
    """Readers rebuild the volume from this spacing, which the source may lack, or give wrongly."""
    measures.add_new("SpacingBetweenSlices", "DS", format_number_as_ds(round(spacing_mm, 6)))
    if not measures.get("SliceThickness"):
        measures.SliceThickness = measures.SpacingBetweenSlices
