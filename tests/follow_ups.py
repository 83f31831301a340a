"""One chest at several visits, with faint vessels to register by and balls that a threshold outlines."""

from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_lung.ct.grid import Grid
from monai_lung.ct.scan import Scan

SHAPE, SPACING_MM = (56, 72, 100), (2.5, 2.5, 2.5)
PLACES_MM = {"a": (-60, 20, 25), "b": (55, -20, -20), "c": (-55, -25, -20), "d": (60, 22, 20), "e": (-62, 24, -22)}


@cache
def _vessels(patient):
    detail = ndimage.gaussian_filter(np.random.default_rng(patient).standard_normal((60, 70, 100)), 1)
    return np.clip(30 * detail / detail.std(), -40, 70)


def to_chest(points_mm, visit):
    """Each visit has its own origin, turn and breath, which moves the base of the lungs by up to 15 mm."""
    rng = np.random.default_rng(visit)
    turn = Rotation.from_rotvec(rng.uniform(-3, 3, 3), degrees=True).as_matrix()
    points_mm = (np.asarray(points_mm, float) - _middle_mm(visit)) @ turn
    points_mm[..., 2] += 15 * (visit % 2) * np.clip((60 - points_mm[..., 2]) / 120, 0, 1) ** 1.5
    return points_mm


def place_of(name, visit):
    found_mm = _middle_mm(visit)
    for _ in range(30):
        found_mm = found_mm + PLACES_MM[name] - to_chest(found_mm, visit)
    return found_mm


def chest(visit, patient=0, **diameters_mm):
    grid = Grid.axial(SHAPE, SPACING_MM, _middle_mm(visit) - (np.multiply(SHAPE, SPACING_MM) / 2)[::-1])
    voxels_mm = grid.to_mm(np.moveaxis(np.indices(SHAPE), 0, -1))
    x, y, z = np.moveaxis(to_chest(voxels_mm, visit), -1, 0)
    hu = np.where(np.hypot(x / 120, y / 85) < 1, 30.0, -1000)
    lungs = ((abs(x) - 58) / 45) ** 2 + (y / 65) ** 2 + (z / 58) ** 2 < 1
    places = np.array([z[lungs] / 2.5 + 30, y[lungs] / 2.5 + 35, x[lungs] / 2.5 + 50])
    hu[lungs] = -850 + ndimage.map_coordinates(_vessels(patient), places, order=1)
    for name, diameter_mm in diameters_mm.items():
        depth_mm = diameter_mm / 2 - np.linalg.norm(voxels_mm - place_of(name, visit), axis=-1)
        hu += (30 - hu) * np.clip(0.5 + depth_mm / 2.5, 0, 1)
    return Scan.from_stored((hu + np.random.default_rng(visit).normal(0, 8, SHAPE)).astype(np.int16), grid)


def _middle_mm(visit):
    return np.array([40.0, -70.0, 300.0]) * visit
