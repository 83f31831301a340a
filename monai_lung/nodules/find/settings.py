"""What the finding network sees: an axial slice with its neighbours at fixed distances above and below.

A vessel looks like a nodule in one slice, but carries on through the others. Where the scan ends, a channel is zero.
"""

from dataclasses import dataclass

import numpy as np

from monai_lung.ct.window import LUNG_WINDOW_HU


@dataclass(frozen=True)
class FindSettings:
    """How a network was trained to see slices, and how its answer is read."""

    window_hu: tuple[float, float] = LUNG_WINDOW_HU
    pixel_mm: float = 1.0
    slab_mm: float = 1.8  # thinner slices are blurred to this thickness, and searched at this step
    neighbours_mm: tuple[float, ...] = (2.2, 4.6)
    scales: tuple[float, ...] = (1.0,)  # how many times smaller the scan is shown; each takes a range of sizes
    threshold: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise ValueError(f"threshold must lie between 0 and 1, got {self.threshold}.")
        if not len(self.scales) or min(self.scales) < 1:
            raise ValueError(f"scales must be one or more numbers from 1 up, such as [1, 2.5], got {self.scales}.")

    def channel_offsets(self, slice_mm: float | np.ndarray) -> np.ndarray:
        """Each channel's distance in slices: the slice itself, then the neighbours below and above, nearest first.

        A column of spacings gives a row for each.
        """
        sides = np.array([0, *(-1, 1) * len(self.neighbours_mm)])
        return sides * np.maximum(np.round(np.repeat([0, *self.neighbours_mm], 2)[1:] / slice_mm), 1).astype(int)
