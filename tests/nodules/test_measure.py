import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from monai_lung.ct.boxes import bounding_box
from monai_lung.ct.grid import Grid
from monai_lung.ct.lungs.thinned import CoarseLungs
from monai_lung.ct.scan import Scan
from monai_lung.nodules.measure import measure_nodule
from tests.threshold_models import LEFT_MM, RIGHT_MM, chest_scan, crop_scan

SPACINGS_MM = [(0.6, 0.6, 0.6), (1.25, 0.55, 0.8), (2.5, 0.7, 0.7)]


def measured(mask, grid, hu=None):
    scan = Scan.from_stored(np.zeros(mask.shape) if hu is None else hu, grid)
    box = bounding_box(scan.to_axial(mask))
    return measure_nodule(scan, 1, box, scan.to_axial(mask)[box])


def errors(rng, spacing_mm, sphere, oblique=False):
    """Measured less true values, for an ellipsoid of 6 to 25 mm at a random angle and offset from the voxels."""
    diameters_mm = rng.uniform(10, 25) * (np.ones(3) if sphere else rng.uniform(0.6, 1, 3))
    shape = tuple(int(diameters_mm.max() / spacing) + 5 for spacing in spacing_mm)
    affine = Grid.axial(shape, spacing_mm, rng.uniform(-200, 200, 3)).affine
    tilt = Rotation.from_rotvec(rng.uniform(-20, 20, 3) * oblique, degrees=True).as_matrix()
    affine[:3, :3] = tilt @ affine[:3, :3]
    grid = Grid(shape, affine)
    centre_mm = grid.to_mm(np.array(shape) / 2 - rng.uniform(0, 1, 3))
    turn = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    form = turn @ np.diag((2 / diameters_mm) ** 2) @ turn.T
    offsets_mm = grid.to_mm(np.moveaxis(np.indices(shape), 0, -1)) - centre_mm
    nodule = measured(np.einsum("...i,ij,...j", offsets_mm, form, offsets_mm) <= 1, grid)
    long_mm, short_mm = 2 / np.sqrt(np.linalg.eigvalsh((tilt.T @ form @ tilt)[:2, :2]))
    return {
        "volume_percent": 100 * (nodule.volume_mm3 / (np.pi / 6 * diameters_mm.prod()) - 1),
        "diameter_mm": nodule.diameter_mm - np.cbrt(diameters_mm.prod()),
        "long_mm": nodule.long_axis_mm - long_mm,
        "short_mm": nodule.short_axis_mm - short_mm,
        "mean_axial_mm": nodule.mean_axial_diameter_mm - (long_mm + short_mm) / 2,
        "longest_mm": nodule.longest_3d_diameter_mm - diameters_mm.max(),
        "centre_mm": np.linalg.norm(nodule.centre_mm - centre_mm),
    }


@pytest.mark.parametrize("oblique", [False, True])
@pytest.mark.parametrize("sphere", [True, False])
@pytest.mark.parametrize("spacing_mm", SPACINGS_MM)
def test_shapes_of_known_size(spacing_mm, sphere, oblique):
    rng = np.random.default_rng(0)
    trials = [errors(rng, spacing_mm, sphere, oblique) for _ in range(12)]
    error = {name: np.array([trial[name] for trial in trials]) for name in trials[0]}
    assert np.abs(error["volume_percent"]).max() < 5
    assert np.abs(error["diameter_mm"]).max() < 0.2
    assert error["centre_mm"].max() < 0.3
    for name in ("long_mm", "short_mm", "mean_axial_mm"):
        assert np.abs(error[name]).max() < max(spacing_mm[1:])
        assert abs(error[name].mean()) < 0.25
    assert np.abs(error["longest_mm"]).max() < 0.6 * max(spacing_mm) + 0.1


def test_a_rod_along_the_body_is_long_only_in_3d():
    mask = np.zeros((30, 20, 20), bool)
    mask[2:27, 8:12, 8:12] = True
    nodule = measured(mask, Grid.axial(mask.shape, (2, 1, 1)))
    assert nodule.volume_mm3 == pytest.approx(800)
    assert nodule.long_axis_mm < 6
    assert nodule.longest_3d_diameter_mm == pytest.approx(50, abs=1)


def test_one_voxel_has_a_size():
    mask = np.zeros((3, 3, 3), bool)
    mask[1, 1, 1] = True
    nodule = measured(mask, Grid.axial(mask.shape, (2, 1, 0.5), (10, 20, 30)))
    assert nodule.centre_mm == (10.5, 21, 32)
    assert 0 < nodule.short_axis_mm <= nodule.long_axis_mm <= nodule.longest_3d_diameter_mm


def test_density_counts_only_the_nodule():
    hu = np.full((4, 6, 6), 3000, np.int16)
    hu[1:3, 1:5, 1:5], hu[1:3, 1:5, 1] = -600, -300
    nodule = measured(hu < 0, Grid.axial(hu.shape, (1, 1, 1)), hu)
    assert (nodule.mean_hu, nodule.solid_fraction, nodule.cut_by_edge) == (-525, 0.25, False)


@pytest.mark.parametrize("shift", [-2, 2])
@pytest.mark.parametrize("axis", range(3))
def test_a_nodule_at_any_face_is_cut(axis, shift):
    mask = np.zeros((7, 7, 7), bool)
    mask[2:5, 2:5, 2:5] = True
    grid = Grid.axial(mask.shape, (1, 1, 1))
    assert measured(np.roll(mask, shift, axis), grid).cut_by_edge
    assert not measured(np.roll(mask, shift // 2, axis), grid).cut_by_edge


def test_side_is_the_nearest_lung_and_is_never_guessed():
    lungs = CoarseLungs.of(chest_scan())
    assert [lungs.side_of(point, 5) for point in (RIGHT_MM, LEFT_MM, (113, 0, 0))] == ["right", "left", "left"]
    assert lungs.side_of((0, 90, 60), 5) is None
    assert CoarseLungs.of(crop_scan()) is None


def test_the_axes_come_from_the_largest_slice_and_not_from_a_sliver():
    grid = Grid.axial((4, 60, 60), (2, 1, 1))
    mask = np.zeros(grid.shape, bool)
    mask[1] = np.hypot(*(np.indices((60, 60)) - 30)) <= 15
    mask[2, 29:32, 10:50] = True
    nodule = measured(mask, grid)
    assert (nodule.long_axis_mm, nodule.short_axis_mm) == pytest.approx((30, 30), abs=1)
