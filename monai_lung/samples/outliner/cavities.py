"""Hollowing out a nodule in a training view.

Few labelled nodules have cavities. Without these, the network takes a piece of the wall for the nodule.
"""

import numpy as np
from scipy import ndimage


def with_cavities(
    hu: np.ndarray,
    inside: np.ndarray,
    offsets_mm: np.ndarray,
    heights_mm: np.ndarray,
    width_mm: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The planes `hu`, which lie at `heights_mm`, with pockets of air within `inside`. A wall always remains."""
    core = ndimage.minimum_filter(inside, (1, *[rng.choice((3, 3, 5))] * 2))
    places = np.argwhere(core)
    if not len(places):
        return hu
    air = np.zeros(hu.shape, bool)
    pockets = rng.choice((1, 1, 2, 4))
    for plane, row, column in rng.choice(places, pockets):
        radii_mm = width_mm * rng.uniform(0.15, 0.55) / pockets**0.7 * np.exp(rng.normal(0, 0.25, 3))
        across = (((offsets_mm - offsets_mm[:, row, column, None, None]) / radii_mm[1:, None, None]) ** 2).sum(axis=0)
        air |= across + ((heights_mm - heights_mm[plane]) / radii_mm[0])[:, None, None] ** 2 < 1
    share = ndimage.gaussian_filter((air & core).astype(np.float32), (0, *[rng.uniform(0.3, 0.8)] * 2))
    return hu + share * np.minimum(rng.normal(rng.uniform(-1000, -850), 20, hu.shape) - hu, 0)
