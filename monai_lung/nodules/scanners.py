"""Making windowed slices look as another scanner, or another depth of breath, would show them.

Whole training scans are few. Without this the finder takes the bright, crisp vessels of a sharp kernel for nodules.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

TISSUE = 0.74  # soft tissue in the lung window


@dataclass(frozen=True)
class Look:
    sharpening: float  # negative blurs
    darkening: float  # of lung, while soft tissue keeps its value
    gain: float
    noise: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Look":
        sharpening = rng.uniform(0.3, 2.0) if rng.random() < 0.4 else rng.uniform(-0.4, 0.2)
        noise = rng.uniform(0, 0.04) if rng.random() < 0.5 else 0.0
        return cls(sharpening, rng.uniform(-0.04, 0.09), rng.uniform(0.9, 1.15), noise)

    def __call__(self, planes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Planes (..., row, column) in 0..1. One that is all zero lies beyond the scan, and stays so."""
        blurred = planes
        for axis in (-1, -2):
            blurred = ndimage.correlate1d(blurred, (0.25, 0.5, 0.25), axis, mode="nearest")
        changed = planes + self.sharpening * (planes - blurred)
        changed = self.gain * (changed - self.darkening * (1 - changed / TISSUE))
        if self.noise:
            changed += self.noise * rng.standard_normal(planes.shape, np.float32)
        return (np.clip(changed, 0, 1) * planes.any(axis=(-2, -1), keepdims=True)).astype(np.float32)
