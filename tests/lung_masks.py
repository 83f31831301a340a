"""Editing scans into hard cases for the lung mask, and comparing masks."""

import numpy as np

from monai_lung.ct.lungs import LEFT, RIGHT
from monai_lung.ct.scan import AIR_HU, Scan


def dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def assert_same_lungs(mask, truth, least_dice):
    for side in (RIGHT, LEFT):
        if (truth == side).any():
            assert dice(mask == side, truth == side) >= least_dice
        else:
            assert not (mask == side).any()


def cropped(scan, box):
    return Scan.from_stored(scan.hu[box], scan.grid.crop(box))


def with_hu(scan, where, hu):
    return Scan.from_stored(np.where(where, hu, scan.hu).astype(np.int16), scan.grid)


def in_circle(scan, centre, radius):
    """The scan as if only a circle had been reconstructed, and that circle."""
    rows, columns = np.ogrid[: scan.hu.shape[1], : scan.hu.shape[2]]
    seen = np.hypot(rows - centre[0], columns - centre[1]) <= radius
    return with_hu(scan, ~seen, AIR_HU), seen
