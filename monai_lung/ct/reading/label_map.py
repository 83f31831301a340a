"""Assembling a label map from segments that each cover a part of the scan."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from monai_lung.ct.grid import SAME_GRID_TOLERANCE_VOXELS, Grid, Reorientation
from monai_lung.ct.reading.dicom_stack import POSITION_TOLERANCE_MM
from monai_lung.ct.reading.limits import describe
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError


def another_grid(path: Path, grid: Grid, scan: Scan) -> InputError:
    return InputError(
        f"{path} is on another grid than {scan.info.path or 'its scan'}: the mask has {describe(grid)}, the scan "
        f"{describe(scan.grid)}{', in other directions' if describe(grid) == describe(scan.grid) else ''}. "
        "Check that they belong together, and export the mask with the scan as its reference volume."
    )


class LabelMap:
    """`labels` is axial, on the scan's grid. If `only` names any labels, other segments are passed over."""

    def __init__(self, path: Path, scan: Scan, only: Collection[int]) -> None:
        self.path, self.scan, self.only = path, scan, only
        self.labels = np.zeros(scan.grid.shape, np.uint8)

    def add(self, mask: np.ndarray, grid: Grid, label: int) -> None:
        """Mark a segment whose voxels coincide with some of the scan's, in any axis order."""
        if self.only and label not in self.only:
            return
        scan_grid = self.scan.grid
        axial = Reorientation.between(grid, scan_grid).axial_grid(grid)
        same_size = np.all(np.isclose(axial.spacing_mm, scan_grid.spacing_mm, rtol=0.01) | np.equal(axial.shape, 1))
        # A SEG's frames repeat the slices' own positions, which may be rounded.
        tolerance = np.clip(POSITION_TOLERANCE_MM / scan_grid.spacing_mm, SAME_GRID_TOLERANCE_VOXELS, 0.25)
        self.labels = self.labels.astype(np.promote_types(self.labels.dtype, np.min_scalar_type(label)), copy=False)
        for plane in np.flatnonzero(mask.any(axis=(1, 2))):  # slice by slice, to bound the memory
            indices = scan_grid.to_index(grid.to_mm(np.insert(np.argwhere(mask[plane]), 0, plane, axis=1)))
            nearest = np.rint(indices).astype(int)
            inside = np.all((nearest >= 0) & (nearest < scan_grid.shape))
            if not (same_size and inside and np.all(np.abs(indices - nearest) <= tolerance)):
                raise another_grid(self.path, axial, self.scan)
            self._mark(tuple(nearest.T), label)

    def _mark(self, voxels: tuple[np.ndarray, ...], label: int) -> None:
        if rivals := set(np.unique(self.labels[voxels]).tolist()) - {0, label}:
            raise InputError(
                f"{self.path}: segments {min(rivals)} and {label} overlap, and a voxel can have only one label. "
                "Remove the overlap, or save the segments in separate files."
            )
        self.labels[voxels] = label
