"""Choosing among the CT series of one study."""

from collections.abc import Sequence

import numpy as np

from monai_lung.ct.reading.dicom_pixels import read_slices
from monai_lung.ct.reading.dicom_stack import stack_slices
from monai_lung.ct.reading.series import Series
from monai_lung.errors import InputError

THINNEST, ALL = "thinnest", "all"
RULES = (None, THINNEST, ALL)
SAMPLE_SLICES = 8
SAMPLE_MM = 4.0
LUNG_HU, TISSUE_ABOVE_HU = (-960, -500), -200
LEAST_LUNG_SHARE = 0.5  # of the best series': a neck or an abdomen shows the ends of the lungs


def named_by(text: str, study: Sequence[Series]) -> list[Series]:
    """Those with this UID, or else this very kernel or description, or else the text in either, in any letter case."""
    wanted = text.strip().casefold()
    words = [
        (series, (series.images[0].kernel.casefold(), series.images[0].description.casefold())) for series in study
    ]
    return (
        [series for series in study if series.uid == text]
        or [series for series, own in words if wanted in own]
        or [series for series, own in words if any(wanted in each for each in own)]
    )


def thinnest_with_lungs(study: Sequence[Series]) -> list[Series]:
    """One series, or several that are equally thin."""
    if len(study) > 1:
        # By area, so that a short slab of chest counts, and by volume, so that a scan of the whole body does.
        amounts = np.array([_lung_area_and_volume(series) for series in study])
        too_little = (amounts < LEAST_LUNG_SHARE * np.nan_to_num(amounts).max(axis=0)).all(axis=1)
        study = [series for series, passed_over in zip(study, too_little, strict=True) if not passed_over]
    finest = min(series.coarseness for series in study)
    return [series for series in study if series.coarseness == finest]


def _lung_area_and_volume(series: Series) -> tuple[float, float]:
    """Roughly, from a few slices. NaN for a series that cannot be read, which so stays to be named if it is chosen."""
    try:
        stack = stack_slices(series.images, series.images[0].path)
        step = max(len(stack.slices) // SAMPLE_SLICES, 1)
        hu = read_slices(stack.slices[step // 2 :: step])
    except InputError:
        return np.nan, np.nan
    pixel_mm = stack.source.grid.spacing_mm[1:]
    block = np.clip((SAMPLE_MM / pixel_mm).astype(int), 1, hu.shape[1:])
    rows, columns = hu.shape[1:] // block
    # Means, since noise would make the room's air pass for lung.
    hu = hu[:, : rows * block[0], : columns * block[1]].reshape(-1, rows, block[0], columns, block[1]).mean(axis=(2, 4))
    lung, tissue = (hu > LUNG_HU[0]) & (hu < LUNG_HU[1]), hu > TISSUE_ABOVE_HU
    for axis in (1, 2):  # with tissue on all four sides, unlike the table's foam
        before = tissue.cumsum(axis)
        lung &= (before > 0) & (before < tissue.sum(axis, keepdims=True))
    area_mm2 = float(lung.sum() / len(hu) * np.prod(block * pixel_mm))
    return area_mm2, area_mm2 * float(np.ptp(series.positions_mm))
