"""HU windowing."""

import numpy as np

LUNG_WINDOW_HU = (-1000.0, 400.0)


def apply_window(hu: np.ndarray, window_hu: tuple[float, float] = LUNG_WINDOW_HU) -> np.ndarray:
    """Map the window onto 0..1 as float32, clipping what lies outside it."""
    low, high = window_hu
    windowed = hu.astype(np.float32)
    windowed -= np.float32(low)
    windowed /= np.float32(high - low)
    return np.clip(windowed, 0, 1, out=windowed)
