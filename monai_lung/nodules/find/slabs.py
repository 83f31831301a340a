"""What the finding network sees: an axial slice with its neighbours at fixed distances above and below.

A vessel looks like a nodule in one slice, but carries on through the others. Where the scan ends, a channel is zero.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.window import LUNG_WINDOW_HU, apply_window

FWHM_PER_SIGMA = 2.355


@dataclass(frozen=True)
class FindSettings:
    """How a network was trained to see slices, and how its answer is read."""

    window_hu: tuple[float, float] = LUNG_WINDOW_HU
    pixel_mm: float = 1.0
    slab_mm: float = 1.8  # thinner slices are blurred to this thickness, and searched at this step
    neighbours_mm: tuple[float, ...] = (2.2, 4.6)
    threshold: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise ValueError(f"threshold must lie between 0 and 1, got {self.threshold}.")

    def channel_offsets(self, slice_mm: float | np.ndarray) -> np.ndarray:
        """Each channel's distance in slices: the slice itself, then the neighbours below and above, nearest first.

        A column of spacings gives a row for each.
        """
        sides = np.array([0, *(-1, 1) * len(self.neighbours_mm)])
        return sides * np.maximum(np.round(np.repeat([0, *self.neighbours_mm], 2)[1:] / slice_mm), 1).astype(int)


def to_slabs(hu: np.ndarray, slice_mm: float, settings: FindSettings) -> np.ndarray:
    """The windowed image as 0..255, with thin slices blurred to the slab's thickness."""
    slabs = np.empty(hu.shape, np.uint8)
    sigma = np.sqrt(max(settings.slab_mm**2 - slice_mm**2, 0)) / FWHM_PER_SIGMA / slice_mm
    for row in range(0, hu.shape[1], 16):  # in strips, which keeps the floats small and in cache
        strip = apply_window(hu[:, row : row + 16], settings.window_hu)
        if sigma > 0.3:
            strip = ndimage.gaussian_filter1d(strip, sigma, axis=0, mode="nearest", truncate=2.5)
        slabs[:, row : row + 16] = strip * 255 + 0.5
    return slabs


def channels_at(volume: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`volume[indices]`, with zeros for slices that it does not have."""
    planes = volume[np.clip(indices, 0, len(volume) - 1)]
    planes[(indices < 0) | (indices >= len(volume))] = 0
    return planes


def resample_planes(planes: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What `interpolation.sample` gives on the grid of these fractional rows and columns, but one axis at a time."""
    for axis, positions in ((2, columns), (1, rows)):
        last = planes.shape[axis] - 1
        positions = np.clip(positions, 0, last)
        low = positions.astype(int)
        share = (positions - low).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        planes = planes.take(low, axis) * (1 - share) + planes.take(np.minimum(low + 1, last), axis) * share
    return planes
