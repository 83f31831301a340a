"""The parts of a lung that are solid through and through, as a mass, a consolidation or a collapsed lobe is."""

import numpy as np

from monai_lung.ct.lungs.coarse import EDGE_BELOW_HU, Coarse
from monai_lung.ct.lungs.morphology import dilate, erode
from monai_lung.ct.resample import resample
from monai_lung.ct.scan import Scan

THINNEST_RADIUS_MM = 9.0  # more than any vessel within the lung mask
MASS_REACH_MM = 35.0  # the lung mask may hold only the edge of a mass


def solid_cores(hu: np.ndarray, lungs: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The voxels of the lungs that have only soft tissue around them."""
    return erode((lungs > 0) & (hu > EDGE_BELOW_HU), THINNEST_RADIUS_MM, spacing_mm)


def possible_masses(scan: Scan, lungs: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Where a mass may lie that is not `marked`."""
    coarse = Coarse.of(scan)
    unmarked = resample(np.where(marked, 0, lungs), scan.grid, coarse.grid, nearest=True)
    around = dilate(solid_cores(coarse.hu, unmarked, coarse.spacing_mm), MASS_REACH_MM, coarse.spacing_mm)
    return resample(around, coarse.grid, scan.grid, nearest=True)
