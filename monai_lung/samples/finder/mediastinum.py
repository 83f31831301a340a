"""Chests in which the aorta stands out as a mass does. A few real chests do not show how far it can."""

import numpy as np
from scipy import ndimage

LEAN_SHARE = 0.3
ARCH_SHARE = 0.45
LIMB_MM = 50.0


def vary_mediastinum(
    hu: np.ndarray, lungs: np.ndarray, marked: np.ndarray, spacing_mm: np.ndarray, rng: np.random.Generator
) -> None:
    """Change `hu` in place, but not where it is `marked`."""
    if rng.random() < LEAN_SHARE:
        hu[:] = hu + _fat_beside_lungs(hu, lungs, spacing_mm, rng) * ~marked * (rng.uniform(-920, -800) - hu)
    if rng.random() < ARCH_SHARE and (lungs == 2).any():
        hu[:] = hu + _arch(lungs == 2, spacing_mm, rng) * ~marked * np.maximum(rng.choice((35, 45, 140)) - hu, 0)


def _fat_beside_lungs(
    hu: np.ndarray, lungs: np.ndarray, spacing_mm: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """What a thin patient's lungs would fill, as a share of each voxel."""
    away_mm = ndimage.distance_transform_edt(lungs == 0, sampling=spacing_mm)
    between = np.maximum.accumulate(away_mm < 10, 2) & np.maximum.accumulate(away_mm[..., ::-1] < 10, 2)[..., ::-1]
    between = ndimage.minimum_filter1d(between, 2 * int(25 / spacing_mm[2]) + 1, axis=2)
    fat = ndimage.gaussian_filter(np.clip(hu, -150, 100).astype(np.float32), 1.5 / spacing_mm) < rng.uniform(-40, 15)
    filled = between & fat & (away_mm > 0) & (away_mm < rng.uniform(8, 22))
    return ndimage.gaussian_filter(filled.astype(np.float32), (0.3, 0.7, 0.7))


def _arch(left_lung: np.ndarray, spacing_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A high, wide aortic arch that turns down and back along the left lung, as a share of each voxel."""
    lung_mm = np.argwhere(left_lung) * spacing_mm
    height_mm = lung_mm[:, 0].max() - rng.uniform(30, 65)
    level_mm = lung_mm[np.abs(lung_mm[:, 0] - height_mm).argsort()[: len(lung_mm) // 30 + 1]]
    top_mm = height_mm, level_mm[:, 1].mean() + rng.normal(0, 8), np.percentile(level_mm[:, 2], 5) + rng.uniform(-6, 22)
    bend_mm, radius_mm, angle = rng.uniform(20, 42), rng.uniform(12, 20), rng.uniform(0, 0.7)
    up, back, left = np.moveaxis(np.moveaxis(np.indices(left_lung.shape), 0, -1) * spacing_mm - top_mm, -1, 0)
    along, across = back * np.cos(angle) + left * np.sin(angle), left * np.cos(angle) - back * np.sin(angle)
    across -= rng.uniform(0.1, 0.4) * up  # both limbs lean into the mediastinum
    from_axis_mm = np.hypot(np.hypot(np.maximum(up + bend_mm, 0), along) - bend_mm, across)
    # The limbs taper off, or they would fill the hilum just as a mass there does.
    from_axis_mm += radius_mm * (np.minimum(up + bend_mm, 0) / LIMB_MM) ** 2
    return np.clip(0.5 + (radius_mm - from_axis_mm) / spacing_mm[2], 0, 1)
