"""The CT's own headers, made fit for a SEG and an SR to refer to."""

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds

from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError

# A derived object must have these, if only empty; anonymisers often remove them.
PRESENT_IF_EMPTY = ("PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName")
DATES_AND_TIMES = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
IDENTIFIERS = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")


def source_planes(scan: Scan, labels: np.ndarray) -> tuple[list[Dataset], np.ndarray]:
    """The headers of the images that an axial label map marks, and its planes as those images store their pixels."""
    stored = scan.to_stored(labels)
    files = scan.info.dicom_files
    marked = np.flatnonzero(stored.any(axis=(1, 2)))
    paths = files if len(files) == 1 else [files[index] for index in marked]
    headers: list[Dataset] = [pydicom.dcmread(path, stop_before_pixels=True, force=True) for path in paths]
    for header in headers:
        _mend_identity(header, headers[0])

    if "PerFrameFunctionalGroupsSequence" in headers[0]:
        frames = headers[0].PerFrameFunctionalGroupsSequence
        shared = _share_geometry(headers[0])
        _mend_slice_spacing(shared.PixelMeasuresSequence[0], scan)
        placed = [frame if "PlanePositionSequence" in frame else shared for frame in frames]
        positions_mm = [frame.PlanePositionSequence[0].ImagePositionPatient for frame in placed]
    else:
        for header in headers:
            _mend_slice_spacing(header, scan)
            header.ImageOrientationPatient = headers[0].ImageOrientationPatient  # scanners round it slice by slice
        positions_mm = [header.ImagePositionPatient for header in headers]
    return headers, stored[np.rint(scan.stored_grid.to_index(positions_mm)[:, 0]).astype(int)]


def _mend_identity(header: Dataset, first: Dataset) -> None:
    for keyword in IDENTIFIERS:
        if not header.get(keyword):
            raise InputError(f"the CT has no {keyword} to refer to")
    if header is first:  # the only one whose text is copied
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


def _share_geometry(header: Dataset) -> Dataset:
    """highdicom looks for orientation and pixel size among the shared groups; some scanners repeat them per frame."""
    if not header.get("SharedFunctionalGroupsSequence"):
        header.SharedFunctionalGroupsSequence = [Dataset()]
    shared = header.SharedFunctionalGroupsSequence[0]
    for keyword in ("PlaneOrientationSequence", "PixelMeasuresSequence"):
        if keyword not in shared:
            shared.add(header.PerFrameFunctionalGroupsSequence[0][keyword])
    return shared


def _mend_slice_spacing(measures: Dataset, scan: Scan) -> None:
    """Readers rebuild the volume from this spacing, which the source may lack, or give wrongly."""
    grid = scan.stored_grid
    spacing_mm = grid.voxel_mm3 / np.linalg.norm(np.cross(grid.affine[:3, 1], grid.affine[:3, 2]))
    measures.SpacingBetweenSlices = format_number_as_ds(round(float(spacing_mm), 6))
    if not measures.get("SliceThickness"):
        measures.SliceThickness = measures.SpacingBetweenSlices
