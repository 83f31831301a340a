import numpy as np
import pytest

from monai_lung.scoring.repeatability import rescan, summarise_repeats
from tests.threshold_models import BALL_MM, crop_scan


@pytest.mark.parametrize(("seed", "slice_mm"), [(0, 1.25), (1, 2.5), (2, 2.5)])
def test_a_simulated_scan_keeps_a_balls_volume_and_place(seed, slice_mm):
    offset_mm = np.array([3.0, -2.0, 1.0])
    scan = rescan(crop_scan(), BALL_MM - offset_mm, slice_mm, np.random.default_rng(seed))
    voxels_mm = scan.grid.to_mm(np.argwhere(scan.hu > -410))
    ball_mm = voxels_mm[np.linalg.norm(voxels_mm, axis=1) < 14]
    assert len(ball_mm) * scan.grid.voxel_mm3 == pytest.approx(np.pi / 6 * 12**3, rel=0.08)
    assert ball_mm.mean(axis=0) == pytest.approx(offset_mm, abs=0.7)
    assert scan.hu[0].std() == pytest.approx(25, rel=0.05)


def test_two_empty_outlines_are_left_out_and_one_is_not():
    names = [f"{scan}_at_{mm}_mm_volume_mm3" for mm in (1.25, 2.5) for scan in ("first", "second")]
    rows = [dict(zip(names, volumes, strict=True), patient="a") for volumes in ((95, 105, 0, 200), (0, 0, 0, 0))]
    assert {name: figure["value"] for name, figure in summarise_repeats(rows).items()} == pytest.approx(
        {"limit_percent_at_1.25_mm": 19.6, "limit_percent_at_2.5_mm": 392, "thick_against_thin_percent": 0}
    )
