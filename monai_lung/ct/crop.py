"""Regions of interest: a box around a point or a label. No voxel is interpolated."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from monai_lung.ct.grid import Grid, Reorientation
from monai_lung.ct.resample import centred_grid, nearest_index, positions_in
from monai_lung.ct.scan import AIR_HU

WHOLE_AXIS = -1
# Lung and air lie below this in HU; a windowed or standardised image stays above it.
_HU_EVIDENT_BELOW = -200


def air_value(image: np.ndarray) -> float:
    """Air in the image's own units: -1000 if they are HU, and otherwise its lowest value."""
    lowest = float(image.min())
    return AIR_HU if lowest < _HU_EVIDENT_BELOW else lowest


def grid_around(grid: Grid, centre_mm: ArrayLike, size: ArrayLike, in_mm: bool) -> Grid:
    """The box of whole voxels that is best centred on a point. It may reach beyond `grid`.

    `size` is one number or (x, y, z) along the patient's axes, in millimetres or voxels. -1 keeps a whole axis.
    """
    sizes = np.empty(3)
    sizes[list(Reorientation.of(grid).order)] = np.broadcast_to(size, 3)[::-1]
    whole = sizes == WHOLE_AXIS
    if in_mm:
        sizes = np.maximum(np.ceil(np.round(sizes / grid.spacing_mm, 3)), 1)
    shape = np.where(whole, grid.shape, sizes)
    first = np.where(whole, 0, grid.to_index(centre_mm) - (shape - 1) / 2)
    first = np.array([nearest_index(position, grid, axis) for axis, position in enumerate(first)])
    return centred_grid(grid, first + (shape - 1) / 2, shape)


def crop(array: np.ndarray, source: Grid, target: Grid, fill: float) -> np.ndarray:
    """The array on `target`, a box of the same voxels, with `fill` wherever `source` does not reach."""
    first = np.rint([along[0] for along in positions_in(source, target)]).astype(int)
    low = np.maximum(first, 0)
    high = np.maximum(np.minimum(first + target.shape, source.shape), low)
    result = np.full(target.shape, fill, array.dtype)
    result[tuple(map(slice, low - first, high - first))] = array[tuple(map(slice, low, high))]
    return result


def centre_of_largest_part(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """The middle, in LPS millimetres, of the box around the largest connected part of a mask that is not empty."""
    [box] = ndimage.find_objects(mask.view(np.uint8))
    parts, _ = ndimage.label(mask[box], np.ones((3, 3, 3)))
    largest = ndimage.find_objects(parts)[np.bincount(parts[parts > 0]).argmax() - 1]
    return grid.crop(box).to_mm([(part.start + part.stop - 1) / 2 for part in largest])
