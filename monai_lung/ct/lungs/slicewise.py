"""Lung in a crop or a single slice, where too little of the chest is seen to tell one lung from the other."""

import numpy as np
from scipy import ndimage

from monai_lung.ct.lungs.coarse import AERATED_BELOW_HU
from monai_lung.ct.lungs.morphology import close, numbered_parts
from monai_lung.ct.scan import Scan

SMALLEST_SPACE_MM2 = 100.0  # summed over its slices; less is noise
CLOSING_MM = 20.0  # takes in most of a nodule on the pleura
WHOLE_BODY_MM = 250.0  # in a narrower slice, the air in a corner may be lung
_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def lung_in_slices(scan: Scan) -> np.ndarray:
    """An axial uint8 mask of the air, with the tissue that it encloses in a slice, or nearly encloses."""
    spacing_mm = scan.grid.spacing_mm
    spaces = numbered_parts(scan.hu < AERATED_BELOW_HU, SMALLEST_SPACE_MM2 / spacing_mm[1:].prod())
    room = spaces[:, [0, 0, -1, -1], [0, -1, 0, -1]] if (spacing_mm * spaces.shape)[1:].min() > WHOLE_BODY_MM else ()
    lung = np.zeros(spaces.shape, bool)
    for space in np.setdiff1d(np.arange(1, spaces.max() + 1), room):  # one by one, or the chest wall would be bridged
        lung |= close(spaces == space, CLOSING_MM, spacing_mm * (np.inf, 1, 1))
    return ndimage.binary_fill_holes(lung, _IN_PLANE).view(np.uint8)
