import nibabel as nib
import numpy as np
import pytest

from monai_lung.ct.reading import read_scan
from monai_lung.errors import InputError
from tests.dicom_series import GRID, decimals, irregular_slices, make_slices, marked_hu, save_slices, stored_as

EVEN = np.arange(16) * 2.0
SERIES = {
    "a gantry tilt of 15.0 degrees": (EVEN, 15, 2 * np.cos(np.radians(15))),
    "a gantry tilt of 30.0 degrees and a missing slice": (np.delete(EVEN, 3), -30, 2 * np.cos(np.radians(30))),
    "3 missing slices, with up to 6 mm": (np.delete(EVEN, [2, 7, 8]), 0, 2),
    "uneven slice gaps, from 1 to 5 mm": ([0, 5, 10, 15, 16, 17, 18, 23, 28, 33], 0, 1),
    "uneven slice gaps, from 2 to 3 mm": ([0, 3, 6, 9, 11, 13, 15, 17, 19, 21], 0, 2),
    "uneven slice gaps, from 0.5 to 2 mm": ([0, 2, 2.5, *(EVEN + 4.5)], 0, 2),
}


def ramp(places_mm):
    """Linear interpolation gives a ramp back exactly, so any wrong place shows."""
    return (places_mm - GRID.affine[:3, 3]) @ (3, 7, 11) - 900


def places_of(grid):
    return grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1))


@pytest.mark.parametrize("cause", SERIES)
def test_every_value_lies_at_its_true_position(tmp_path, cause):
    heights_mm, degrees, spacing_mm = SERIES[cause]
    slices, places_mm = irregular_slices(heights_mm, degrees, ramp)
    save_slices(slices[::-1], tmp_path)
    scan = read_scan(tmp_path)
    assert scan.info.resampled and f"has {cause}" in scan.info.notes[0]
    assert scan.grid.spacing_mm == pytest.approx((spacing_mm, 0.8, 0.6))
    assert scan.grid.voxel_mm3 == pytest.approx(np.prod(scan.grid.spacing_mm))
    assert all(map(scan.grid.contains, places_mm[:, ::35, ::39].reshape(-1, 3)))
    row_and_height = np.linalg.solve(
        np.array([places_mm[0, 1, 0] - places_mm[0, 0, 0], (0, 0, 1)])[:, 1:].T,
        (places_of(scan.grid) - places_mm[0, 0, 0])[..., 1:, None],
    )[..., 0]
    scanned = np.all((row_and_height > (4, -0.01)) & (row_and_height < (31, heights_mm[-1] + 0.01)), axis=-1)
    assert scanned.mean() > 0.4
    assert np.abs(scan.hu - ramp(places_of(scan.grid)))[scanned].max() <= 1.01


@pytest.mark.parametrize("seed", range(8))
def test_slices_beside_missing_ones_keep_their_values_in_any_storage(tmp_path, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(3)
    save_slices(make_slices(*stored_as(marked_hu(), GRID, order, [seed % 3])), tmp_path)[3].unlink()
    scan = read_scan(tmp_path)
    assert scan.grid.matches(GRID)
    (lost,) = np.flatnonzero(np.moveaxis(scan.hu != marked_hu(), order[0], 0).any(axis=(1, 2)))

    def gap_mm_at(index):
        return scan.gap_mm_at(tuple(slice(index, index + 1) if axis == order[0] else slice(2, 4) for axis in range(3)))

    wide_mm = pytest.approx(2 * GRID.spacing_mm[order[0]])
    assert [gap_mm_at(lost + step) for step in range(-2, 3)] == [None, wide_mm, wide_mm, wide_mm, None]


def test_rounded_positions_with_missing_slices_stay_on_their_grid(tmp_path):
    save_slices(irregular_slices(np.delete(np.arange(60) * 0.625, [9, 30]).round(1))[0], tmp_path)
    scan = read_scan(tmp_path)
    assert len(scan.hu) == 60 and "2 missing slices" in scan.info.notes[0]


def test_a_slice_shifted_sideways_is_put_in_its_place(tmp_path):
    slices = make_slices()
    slices[2].ImagePositionPatient = decimals(GRID.to_mm((2, 0, -3)))
    save_slices(slices, tmp_path)
    scan = read_scan(tmp_path)
    assert "shifted sideways by up to 1.8 mm" in scan.info.notes[0]
    assert np.array_equal(scan.hu[2, :, :-3], marked_hu()[2]) and np.array_equal(scan.hu[3, :, 3:], marked_hu()[3])
    assert scan.grid.to_mm((0, 0, 3)) == pytest.approx(GRID.to_mm((0, 0, 0)))


def test_a_tilted_nifti_equals_its_dicom(tmp_path):
    slices, places_mm = irregular_slices(EVEN, 15, ramp)
    save_slices(slices, tmp_path / "dicom")
    origin = places_mm[0, 0, 0]
    steps = np.array([places_mm[0, 0, 1], places_mm[0, 1, 0], places_mm[1, 0, 0]]) - origin
    affine = np.diag([-1, -1, 1, 1]) @ nib.affines.from_matvec(steps.T, origin)
    nib.save(nib.Nifti1Image(np.rint(ramp(places_mm)).T, affine), tmp_path / "ct.nii")
    scan, dicom = read_scan(tmp_path / "ct.nii"), read_scan(tmp_path / "dicom")
    assert scan.grid.matches(dicom.grid) and scan.info.notes == dicom.info.notes
    assert np.abs(scan.hu - dicom.hu).max() <= 1


def test_a_stray_slice_far_from_the_rest_is_passed_over(tmp_path):
    save_slices(irregular_slices([-40, *EVEN])[0], tmp_path)
    scan = read_scan(tmp_path)
    assert len(scan.hu) == len(scan.info.dicom_files) == len(EVEN) and not scan.info.resampled
    assert "1 slice(s)" in scan.info.notes[0]


def test_acquisitions_may_follow_each_other_but_are_never_blended(tmp_path):
    slices = irregular_slices([0, 2, 4, 6, 4.5, 6.5, 8.5, 10.5])[0]
    for index, one in enumerate(slices):
        one.AcquisitionNumber = index // 4
    paths = save_slices(slices, tmp_path)
    with pytest.raises(InputError, match="acquisitions that overlap"):
        read_scan(tmp_path)
    paths[4].unlink()
    assert read_scan(tmp_path).info.resampled


def test_a_label_between_two_source_slices_is_not_lost(tmp_path):
    save_slices(irregular_slices(np.delete(EVEN, [5, 6]))[0], tmp_path)
    scan = read_scan(tmp_path)
    labels = np.zeros(scan.hu.shape, np.uint8)
    labels[6, 3, 4], labels[4:6, 9, 9] = 1, 2
    on_source = scan.source_slices.labels_from_grid(labels)
    assert [np.argwhere(on_source == label).tolist() for label in (1, 2)] == [[[5, 3, 4]], [[4, 9, 9]]]
