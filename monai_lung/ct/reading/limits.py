"""What a header may claim. Checked before any memory is taken for voxels."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_lung.ct.grid import Grid
from monai_lung.errors import InputError

MAX_SIDES = (2048, 2048, 5000)  # in any axis order
MAX_VOXELS = 2_000_000_000
SPACING_RANGE_MM = (0.01, 50.0)
# Cosines rounded to three decimals stay within this; a gantry tilts in steps of half a degree, which is 0.009.
MAX_SHEAR = 2e-3


def check_size(shape: Sequence[int], path: Path) -> None:
    sides = " x ".join(f"{side:,}" for side in shape[::-1])
    if min(shape) < 1:
        raise InputError(f"{path} claims {sides} voxels, so its header is damaged. Export it again.")
    if math.prod(shape) > MAX_VOXELS or any(np.greater(sorted([1, 1, *shape])[-3:], MAX_SIDES)):
        raise InputError(
            f"{path} claims {sides} voxels, past the limit of {' x '.join(f'{side:,}' for side in MAX_SIDES)} "
            f"and {MAX_VOXELS:,} in all. If its header is not damaged, crop it to the chest."
        )


def check_grid(grid: Grid, path: Path) -> None:
    check_size(grid.shape, path)
    low_mm, high_mm = SPACING_RANGE_MM
    if not np.isfinite(grid.affine).all() or grid.spacing_mm.min() < low_mm or grid.spacing_mm.max() > high_mm:
        raise InputError(
            f"{path} has no usable geometry: it gives {describe(grid)}. "
            f"Export it again with its true position and a voxel size of {low_mm:g} to {high_mm:g} mm."
        )
    cosines = grid.affine[:3, :3] / grid.spacing_mm
    shear = np.abs(cosines.T @ cosines - np.eye(3)).max()
    if shear > MAX_SHEAR:
        raise InputError(
            f"{path} has axes sheared by {np.degrees(np.arcsin(min(shear, 1))):.1f} degrees, as gantry tilt leaves "
            "them. Resample it onto a rectangular grid first."
        )


def describe(grid: Grid) -> str:
    """A grid as viewers show it: columns, rows, slices."""
    shape = " x ".join(str(side) for side in grid.shape[::-1])
    spacing = " x ".join(f"{step:.4g}" for step in grid.spacing_mm[::-1])
    return f"{shape} voxels of {spacing} mm from ({', '.join(f'{value:.2f}' for value in grid.affine[:3, 3])})"
