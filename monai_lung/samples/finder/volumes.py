"""A labelled crop or whole scan, as the finder's training patches are cut from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.boxes import corner_of
from monai_lung.ct.grid import Box
from monai_lung.nodules.find.slabs import FindSettings, to_slabs

SMALL_AREA_MM2 = 20.0
AERATED_BELOW = 90  # of 255, about -500 HU
PLACES_PER_MM3 = 0.01


@dataclass(frozen=True, eq=False)
class FinderVolume:
    """A crop or a whole scan, ready to draw patches from."""

    slabs: np.ndarray
    spacing_mm: np.ndarray
    weights: np.ndarray  # (2, slice, row, column), 0..255: a voxel's worth as nodule, and as background
    nodules: list[np.ndarray]  # each nodule's centres in its main slices
    places: np.ndarray  # voxels of aerated lung that are known to be background
    lungs: np.ndarray | None  # a whole scan has them


def prepare_volume(
    hu: np.ndarray,
    spacing_mm: np.ndarray,
    nodules: Sequence[tuple[Box, np.ndarray]],
    marked: np.ndarray,
    all_labelled: bool,
    lungs: np.ndarray | None,
    settings: FindSettings,
) -> FinderVolume:
    """`marked` is every voxel that anyone outlined. The rest is background only if `all_labelled`."""
    slabs = to_slabs(hu, spacing_mm[0], settings)
    weights = np.zeros((2, *hu.shape), np.uint8)
    centres = []
    for box, mask in nodules:
        areas_mm2 = mask.sum(axis=(1, 2)) * spacing_mm[1] * spacing_mm[2]
        # Small nodules are the hard ones, and end slices too faint to insist on.
        worth = areas_mm2 / areas_mm2.max() * min(np.sqrt(SMALL_AREA_MM2 / areas_mm2.max()), 1)
        weights[0][box] = np.maximum(weights[0][box], mask * 255 * worth[:, None, None])
        main = np.flatnonzero(areas_mm2 >= 0.5 * areas_mm2.max())
        centres.append(np.array([(index, *ndimage.center_of_mass(mask[index])) for index in main]) + corner_of(box))
    if all_labelled:
        blur = 2 * max(round(settings.slab_mm / spacing_mm[0]), 1) + 1
        weights[1] = ~ndimage.maximum_filter(marked, (blur, 5, 5)) * np.uint8(255)

    rng = np.random.default_rng(0)
    places = rng.integers(hu.shape, size=(int(hu.size * spacing_mm.prod() * PLACES_PER_MM3) + 10, 3))
    at = tuple(places.T)
    usable = (weights[1][at] > 0) & (slabs[at] < AERATED_BELOW) & (True if lungs is None else lungs[at] > 0)
    return FinderVolume(slabs, spacing_mm, weights, centres, places[usable].astype(np.int16), lungs)
