"""What the checking network sees: a cube about a candidate, sharp in the middle and coarser outwards.

So one small input shows both a nodule of a few millimetres, and the vessel or the rib that it may be part of.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lung.ct.window import LUNG_WINDOW_HU


@dataclass(frozen=True)
class CheckSettings:
    """How a network was trained to see candidates, and how its answer is read."""

    window_hu: tuple[float, float] = LUNG_WINDOW_HU
    slab_mm: float = 2.2  # thinner slices are blurred to this thickness
    cube_px: int = 20
    finest_mm: float = 1.1  # the step in the cube's middle
    reach_mm: float = 21.0  # from the middle to a face
    lowest_proposal: float = 0.3  # the finder's threshold when the check follows it
    threshold: float = 0.5

    def __post_init__(self) -> None:
        for name in ("lowest_proposal", "threshold"):
            if not 0 < getattr(self, name) < 1:
                raise ValueError(f"{name} must lie between 0 and 1, got {getattr(self, name)}.")

    @property
    def offsets_mm(self) -> np.ndarray:
        """Where each of the cube's voxels lies from its middle."""
        half = (self.cube_px - 1) / 2
        share = np.linspace(-1, 1, self.cube_px)
        steps_mm = share * self.finest_mm * half + share**3 * (self.reach_mm - self.finest_mm * half)
        return np.stack(np.meshgrid(steps_mm, steps_mm, steps_mm, indexing="ij"), axis=-1)


def cut_cube(slabs: np.ndarray, centre: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Values from 0 to 1, and 0 beyond the first and last slice. `offsets` are in voxels, with their three axes last.

    Within a slice the image is mirrored at its edge, or a crop's edges would show that its nodule is in the middle.
    """
    places = np.moveaxis(centre + offsets, -1, 0)
    within = np.abs(places[0] - (len(slabs) - 1) / 2) <= len(slabs) / 2
    return ndimage.map_coordinates(slabs, places, np.float32, order=1, mode="reflect") * within / np.float32(255)


def with_scale(cubes: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The network's input. The second channel tells it whether to expect vessels and ribs, or the heart and liver."""
    told = np.broadcast_to(np.log(scales)[:, None, None, None] / 2, cubes.shape)
    return np.stack([cubes, told], axis=1, dtype=np.float32)
