"""DICOM Segmentation objects as label maps."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from monai_lung.ct.grid import Grid
from monai_lung.ct.reading.dicom_headers import (
    DamagedDicom,
    OtherDicom,
    frame_groups,
    frame_of,
    look_up,
    quiet_pydicom,
    read_dicom_header,
)
from monai_lung.ct.reading.dicom_stack import axes_of, has_sound_geometry
from monai_lung.ct.reading.label_map import LabelMap
from monai_lung.ct.reading.limits import check_size
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError


def read_seg(path: Path, scan: Scan) -> np.ndarray:
    """The segment numbers on the scan's grid. `path` is the file, or a folder that holds it alone."""
    import pydicom

    if path.is_dir() and len(inside := list(path.glob("[!.]*"))) == 1:
        path = inside[0]
    header = read_dicom_header(path) if path.is_file() else None
    if not isinstance(header, DamagedDicom) and not (isinstance(header, OtherDicom) and header.kind == "SEG"):
        found = f" but DICOM {header.kind if isinstance(header, OtherDicom) else 'CT'}" if header else ""
        raise InputError(f"{path} is not a mask file{found}. Give a NIfTI, NRRD, MetaImage or DICOM SEG file.")
    label_map = LabelMap(path, scan)
    try:
        with quiet_pydicom():
            dataset = pydicom.dcmread(path, force=True)
            _check_drawn_on(dataset, path, scan)
            for mask, grid, label in _segments(dataset, path):
                label_map.add(mask, grid, label)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom raises a dozen types for a damaged file
        raise InputError(f"{path} is truncated or unreadable. Copy or export it again.") from error
    return label_map.labels


def _check_drawn_on(dataset: Any, path: Path, scan: Scan) -> None:
    """A SEG covers only some slices, so by position alone it could fit another patient's scan."""
    import pydicom

    if not scan.info.dicom_files:
        return
    ct = pydicom.dcmread(scan.info.dicom_files[0], stop_before_pixels=True, force=True)
    series = {item.get("SeriesInstanceUID") for item in dataset.get("ReferencedSeriesSequence") or ()}
    spaces = {dataset.get("FrameOfReferenceUID"), ct.get("FrameOfReferenceUID")}
    if ct.get("SeriesInstanceUID") not in series and all(spaces) and len(spaces) > 1:
        raise InputError(
            f"{path} was drawn on another scan than {scan.info.path}: it refers to neither its series nor its "
            "frame of reference. Give the scan that it was drawn on."
        )


def _segments(dataset: Any, path: Path) -> Iterator[tuple[np.ndarray, Grid, int]]:
    """Each frame's part of each segment, as a volume one slice thick."""
    from pydicom.pixels import iter_pixels

    shape = (1, int(dataset.Rows), int(dataset.Columns))
    check_size(shape, path)
    for groups, pixels in zip(frame_groups(dataset), iter_pixels(dataset), strict=True):
        frame = frame_of(groups)
        if not has_sound_geometry(frame):
            raise InputError(f"{path} has no geometry: a frame lacks its position or pixel size. Export it again.")
        affine = np.eye(4)
        affine[:3, :3] = axes_of(frame) * (frame.thickness_mm or 1, *frame.pixel_mm)
        affine[:3, 3] = frame.position_mm
        grid, plane = Grid(shape, affine), pixels.reshape(shape)
        if dataset.SegmentationType == "LABELMAP":
            for label in set(np.unique(plane).tolist()) - {0, dataset.get("PixelPaddingValue")}:
                yield plane == label, grid, label
        else:
            full = dataset.MaximumFractionalValue if dataset.SegmentationType == "FRACTIONAL" else 1
            yield plane >= full / 2, grid, int(look_up(groups, "ReferencedSegmentNumber"))
