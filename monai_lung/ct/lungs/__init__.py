"""The right and left lung, from thresholds and morphology."""

import numpy as np
from scipy import ndimage

from monai_lung.ct.lungs.morphology import close
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError

RIGHT, LEFT = 1, 2


class NoLungsError(InputError):
    """The scan shows no lungs."""


def segment_lungs(scan: Scan) -> np.ndarray:
    """An axial uint8 mask on `scan.grid`: 1 is the patient's right lung and 2 the left."""
    factors = np.maximum(np.rint(2 / scan.grid.spacing_mm), 1).astype(int)
    air = scan.hu[:: factors[0], :: factors[1], :: factors[2]] < -500
    spacing_mm = scan.grid.spacing_mm * factors
    parts, _ = ndimage.label(air)
    volumes_ml = np.bincount(parts.ravel()) * spacing_mm.prod() / 1000
    volumes_ml[[0, *np.unique(parts[:, [0, -1]]), *np.unique(parts[:, :, [0, -1]])]] = 0
    lungs = (volumes_ml > max(20, volumes_ml.max() / 5))[parts]
    if not lungs.any():
        raise NoLungsError(f"No lungs were found in {scan.info.path or 'the scan'}. Give a CT of the chest.")
    right = np.arange(air.shape[2]) < np.nonzero(~air)[2].mean()
    mask = np.zeros(air.shape, np.uint8)
    mask[close(lungs & right, 12, spacing_mm)] = RIGHT
    mask[close(lungs & ~right, 12, spacing_mm)] = LEFT
    return mask[np.ix_(*(np.arange(size) // factor for size, factor in zip(scan.hu.shape, factors, strict=True)))]
