"""Reading a mask onto its scan's grid. Nothing is ever resampled."""

from collections.abc import Collection
from itertools import count
from pathlib import Path

import numpy as np

from monai_lung.ct.grid import Reorientation
from monai_lung.ct.reading.dicom_seg import read_seg
from monai_lung.ct.reading.label_map import LabelMap, another_grid
from monai_lung.ct.reading.names import VOLUME_SUFFIXES, has_suffix
from monai_lung.ct.reading.volume_files import VolumeHeader, read_volume, read_volume_header
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError

# A writer that scales whole numbers to fill int16 leaves them slightly off.
WHOLE_TOLERANCE = 1e-3


def read_mask(path: Path | str, scan: Scan, only: Collection[int] = ()) -> np.ndarray:
    """A NIfTI, NRRD, MetaImage or DICOM SEG mask as an axial array of unsigned labels on `scan.grid`.

    If `only` names any labels, the others become background, and their segments may overlap these.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not has_suffix(path, VOLUME_SUFFIXES):
        return read_seg(path, scan, only)
    header = read_volume_header(path)
    if any(key.startswith(("Segment0_", "Segmentation_")) for key in header.fields):
        return _slicer_segmentation(_as_labels(read_volume(path)[0], path), header, LabelMap(path, scan, only))
    if header.layers > 1:
        raise InputError(f"{path} has {header.layers} values a voxel. Save it as a label map with one.")
    turn = Reorientation.between(header.grid, scan.grid)
    if not turn.axial_grid(header.grid).matches(scan.grid):
        raise another_grid(path, turn.axial_grid(header.grid), scan)
    labels = _as_labels(read_volume(path)[0], path)
    if only:
        labels = labels * np.isin(labels, list(only))
    return np.ascontiguousarray(turn.to_axial(labels))


def _as_labels(values: np.ndarray, path: Path) -> np.ndarray:
    if values.dtype.kind == "u":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    low, high = values.min(), values.max()
    # Marks too faint to round to 1 would leave the mask empty.
    in_range = low > -WHOLE_TOLERANCE and (low == high == 0 or 0.5 < high < 2**32)
    if not in_range or (
        values.dtype.kind == "f" and any(np.abs(plane - np.rint(plane)).max() > WHOLE_TOLERANCE for plane in values)
    ):
        raise InputError(
            f"{path} is not a mask: its values run from {low:g} to {high:g}, and labels are whole numbers from 0. "
            "If it holds probabilities, threshold it; if it is the scan, the two paths are swapped."
        )
    rounded = values if values.dtype.kind == "i" else np.rint(values, out=values)
    return rounded.astype(np.min_scalar_type(round(float(high))))


def _slicer_segmentation(labels: np.ndarray, header: VolumeHeader, label_map: LabelMap) -> np.ndarray:
    """3D Slicer may crop to the segments, and may keep them in layers that each number theirs from 1."""
    layers = np.moveaxis(labels.reshape(*header.grid.shape, header.layers), -1, 0)
    values = [sorted(set(np.unique(layer).tolist()) - {0}) for layer in layers]
    spare_labels = count(int(labels.max()) + 1)
    for index, layer in enumerate(layers):
        for value in values[index]:
            taken = any(value in earlier for earlier in values[:index])
            label_map.add(layer == value, header.grid, next(spare_labels) if taken else value)
    return label_map.labels
