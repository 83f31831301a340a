"""Reading a mask onto its scan's grid. Nothing is ever resampled."""

import re
from pathlib import Path

import numpy as np

from monai_lung.ct.grid import Reorientation
from monai_lung.ct.reading.dicom_seg import read_seg
from monai_lung.ct.reading.label_map import LabelMap, another_grid
from monai_lung.ct.reading.names import VOLUME_SUFFIXES, has_suffix
from monai_lung.ct.reading.volume_files import VolumeHeader, read_volume
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError


def read_mask(path: Path | str, scan: Scan) -> np.ndarray:
    """A NIfTI, NRRD, MetaImage or DICOM SEG mask as an axial array of unsigned labels on `scan.grid`."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not has_suffix(path, VOLUME_SUFFIXES):
        return read_seg(path, scan)
    values, header = read_volume(path)
    labels = _as_labels(values, path)
    if any(key.startswith(("Segment0_", "Segmentation_")) for key in header.fields):
        return _slicer_segmentation(labels, header, path, scan)
    if header.layers > 1:
        raise InputError(f"{path} has {header.layers} values a voxel. Save it as a label map with one.")
    turn = Reorientation.between(header.grid, scan.grid)
    if not turn.axial_grid(header.grid).matches(scan.grid):
        raise another_grid(path, turn.axial_grid(header.grid), scan)
    return np.ascontiguousarray(turn.to_axial(labels))


def _as_labels(values: np.ndarray, path: Path) -> np.ndarray:
    if values.dtype.kind == "u":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    low, high = values.min(), values.max()
    # A writer that scales whole numbers to fill int16 leaves them slightly off.
    whole = values.dtype.kind == "i" or all(np.abs(plane - np.rint(plane)).max() < 1e-3 for plane in values)
    if not (low > -1e-3 and high < 2**32 and whole):
        raise InputError(
            f"{path} is not a mask: its values run from {low:g} to {high:g}, and labels are whole numbers from 0. "
            "If it holds probabilities, threshold it; if it is the scan, the two paths are swapped."
        )
    rounded = values if values.dtype.kind == "i" else np.rint(values, out=values)
    return rounded.astype(np.min_scalar_type(round(float(high))))


def _slicer_segmentation(labels: np.ndarray, header: VolumeHeader, path: Path, scan: Scan) -> np.ndarray:
    """3D Slicer may crop to the segments, and may keep them in layers that each number theirs from 1."""
    layers = np.moveaxis(labels.reshape(*header.grid.shape, header.layers), -1, 0)
    label_map = LabelMap(path, scan)
    for layer, value, label in _slicer_segments(header.fields):
        if layer >= header.layers:
            raise InputError(f"{path} lists a segment in a layer that it does not hold. Save it again from Slicer.")
        label_map.add(layers[layer] == value, header.grid, label)
    return label_map.labels


def _slicer_segments(fields: dict[str, str]) -> list[tuple[int, int, int]]:
    """Each segment's layer, its value there, and its label: that value, or a new one if another layer has it."""
    numbers = sorted(int(found[1]) for key in fields if (found := re.fullmatch(r"Segment(\d+)_ID", key)))
    # Before Slicer 4.11 every segment had a layer to itself, and neither field.
    stored = [(int(fields.get(f"Segment{n}_Layer", n)), int(fields.get(f"Segment{n}_LabelValue", 1))) for n in numbers]
    segments: list[tuple[int, int, int]] = []
    highest = max((value for _, value in stored), default=0)
    for layer, value in sorted(stored):
        taken = any(value == label for _, _, label in segments)
        highest += taken
        segments.append((layer, value, highest if taken else value))
    return segments
