"""Batches for tuning a trained check, from cubes just as it sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from monai_lung.nodules.check.cubes import CheckSettings, with_scale
from monai_lung.samples.scanners import TISSUE, Look

BLOB_SHARE = 0.6
BLOB_RADII_MM = (1.5, 10.0)


@dataclass(frozen=True, eq=False)
class Cube:
    values: np.ndarray
    scale: float


def varied(cubes: Sequence[Cube], rng: np.random.Generator) -> np.ndarray:
    """The network's inputs: each cube mirrored or turned, and as another scanner would show it."""
    turned = []
    for cube in cubes:
        # A scale model stays upright, since the heart and the liver are known by where they lie.
        axes = [axis for axis in ((0, 1, 2) if cube.scale == 1 else (2,)) if rng.random() < 0.5]
        values = np.flip(cube.values, tuple(axes))
        turned.append(values.swapaxes(1, 2) if cube.scale == 1 and rng.random() < 0.5 else values)
    stacked = np.stack(turned)
    seen = Look.random(rng, len(cubes))(stacked, rng) * (stacked > 0)
    return with_scale(seen, np.array([cube.scale for cube in cubes]))


def perhaps_with_blob(cube: Cube, settings: CheckSettings, rng: np.random.Generator) -> Cube:
    """Made-up nodules, from ground glass to solid, stand in for the kinds that a user's own scans lack."""
    if rng.random() >= BLOB_SHARE:
        return cube
    radius_mm = np.exp(rng.uniform(*np.log(BLOB_RADII_MM)))
    distance_mm = np.linalg.norm(settings.offsets_mm @ rng.normal(np.eye(3), 0.12), axis=-1)
    share = expit((radius_mm - distance_mm) / rng.uniform(0.4, 1)) * (cube.values > 0)
    denser = share * np.maximum(min(rng.uniform(0.25, 1), TISSUE) - cube.values, 0)
    return Cube((cube.values + denser).astype(np.float32), cube.scale)
