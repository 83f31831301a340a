from pathlib import Path

import numpy as np
import pytest

from monai_lung.ct.reading.hounsfield import as_hu
from monai_lung.errors import InputError
from tests.dicom_series import SHAPE, marked_hu

HU = marked_hu().astype(np.float32)
NOISE = np.random.default_rng(1).normal(size=SHAPE)
CORNER = np.indices(SHAPE)[1] < 6


@pytest.mark.parametrize(
    "values",
    [HU, HU + 120 * NOISE, HU[:, :24], HU[:, 24:], HU.clip(-1000, 400), np.where(CORNER, 9000, HU), HU[:1]],
    ids=["clean", "low dose", "all lung", "inside a mass", "lung window", "metal", "one slice"],
)
def test_hu_passes_unchanged(values):
    assert np.array_equal(as_hu(values.copy(), Path("ct")), values.astype(np.float32))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (((HU + 1000) / 1400 * 255).clip(0, 255).astype(np.uint8), "8-bit"),
        ((HU + 1000) / 2000, r"scaled to 0\.\.1"),
        ((HU - HU.mean()) / HU.std(), "normalised"),
        (HU + 1024, "shifted by 1024"),
        (HU + 1024 + 120 * NOISE, "shifted by 1024"),
        (HU[:, :24] + 1024, "shifted by 1024"),
        (np.where(CORNER, -2048, HU) + 1024, "shifted by 1024"),
        (np.where(CORNER, -2000, HU + 1024), "shifted by 1024"),
        (HU - 1024, "subtracted twice"),
        (HU.clip(-160, 240), "clipped to a window"),
        (np.abs(np.where(HU > -500, 400, 0) + 15 * NOISE), "MR"),
        (np.where(HU > -500, 280, 3) + 15 * NOISE, "MR"),
        ((HU > -500).astype(np.uint8), "like a mask"),
        (HU.astype(np.int16).view(np.uint16), "denser than any bone"),
        (np.where(CORNER, np.inf, HU), "NaN or infinite"),
        (0 * HU, "blank"),
    ],
)
def test_other_scales_are_refused_by_cause(values, cause):
    with pytest.raises(InputError, match=cause):
        as_hu(values.copy(), Path("ct"))
