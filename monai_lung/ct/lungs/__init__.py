"""The right and left lung, found by rules in HU and millimetres, with no trained model."""

import numpy as np

from monai_lung.ct.lungs.aerated import sort_air
from monai_lung.ct.lungs.coarse import Coarse
from monai_lung.ct.lungs.dense import complete_lung
from monai_lung.ct.lungs.sides import LEFT, RIGHT, split_sides
from monai_lung.ct.parallel import map_on_threads
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError

__all__ = ["LEFT", "RIGHT", "NoLungsError", "segment_lungs"]


class NoLungsError(InputError):
    """The scan shows no lungs."""


def segment_lungs(scan: Scan) -> np.ndarray:
    """An axial uint8 mask on `scan.grid`: 1 is the patient's right lung and 2 the left.

    Vessels, nodules and dense tissue within a lung are kept; the trachea, bowel gas, table and room are not.
    """
    coarse = Coarse.of(scan)
    air = sort_air(coarse)
    if not air.lung.any():
        raise NoLungsError(
            f"No lungs were found in {scan.info.path or 'the scan'}. It shows another part of the body, or too little "
            "of the chest to recognise a lung. Give a CT of the chest."
        )
    sides = split_sides(air, coarse)

    def lung_and_barred(side: int) -> tuple[np.ndarray, np.ndarray]:
        foreign = (sides == (LEFT if side == RIGHT else RIGHT)) | air.padding
        lung = complete_lung(sides == side, air.other_spaces, coarse) & ~foreign
        return lung, ((air.other_spaces > 0) | foreign) & ~lung

    present = [side for side in (RIGHT, LEFT) if (sides == side).any()]
    mask = np.zeros(scan.hu.shape, np.uint8)
    for side, (lung, barred) in zip(present, map_on_threads(lung_and_barred, present), strict=True):
        coarse.refine(lung, barred, scan.hu, mask, side)
    return mask
