"""Local contrast enhancement."""

import numpy as np
from numpy.typing import ArrayLike
from skimage.exposure import equalize_adapthist

# Smaller tiles hold too few pixels for a histogram.
MIN_TILE_PIXELS = 8


def enhance_contrast(axial: np.ndarray, spacing_mm: ArrayLike, tile_mm: float, clip_limit: float) -> np.ndarray:
    """Contrast-limited adaptive histogram equalisation (CLAHE) of each slice of a windowed image, as float32.

    A slice keeps its lowest and highest value, so that one with nothing but air is not stretched into noise.
    """
    tile = np.maximum(np.rint(tile_mm / np.asarray(spacing_mm)[1:]), MIN_TILE_PIXELS)
    tile = np.minimum(tile, axial.shape[1:]).astype(int)
    result = axial.astype(np.float32)
    for plane in result:
        low, span = plane.min(), np.ptp(plane)
        if span > 0:
            plane[:] = low + span * equalize_adapthist((plane - low) / span, tile, clip_limit)
    return result
