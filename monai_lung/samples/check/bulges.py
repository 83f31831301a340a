"""Where healthy tissue bulges into a lung as a mass would: the aorta, the hilum, the heart and the diaphragm.

A finder knows these by heart in the chests that trained it, so its mistakes there do not show them.
"""

import numpy as np
from scipy import ndimage

from monai_lung.samples.finder.volumes import AERATED_BELOW, FinderVolume

INNER_MM, OUTER_MM = 2.5, 7.0  # in the scale model
SOFT_TISSUE = 180  # of 255
BULGES_PER_MODEL = 200


def bulges_in(model: FinderVolume, rng: np.random.Generator) -> np.ndarray:
    """Voxels of known background, drawn the more often the more that they stand out."""
    body = ndimage.binary_fill_holes(model.slabs > AERATED_BELOW, np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0))))
    # Bone and the air around the patient count as soft tissue, so that only what lung surrounds stands out.
    slabs = np.where(body, np.minimum(model.slabs, SOFT_TISSUE), SOFT_TISSUE).astype(np.float32)
    inner, outer = (ndimage.gaussian_filter(slabs, size_mm / model.spacing_mm) for size_mm in (INNER_MM, OUTER_MM))
    voxels = np.argwhere((inner > np.maximum(outer, AERATED_BELOW)) & (model.weights[1] > 0) & (model.lungs != 0))
    odds = (inner - outer)[tuple(voxels.T)].astype(float) ** 4
    return rng.choice(voxels, BULGES_PER_MODEL, p=odds / odds.sum()) if len(voxels) else voxels
