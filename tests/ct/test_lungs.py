import numpy as np
import pytest
from scipy import ndimage

from monai_lung.ct.grid import Grid
from monai_lung.ct.lungs import LEFT, RIGHT, NoLungsError, segment_lungs
from monai_lung.ct.lungs.morphology import dilate, flood
from monai_lung.ct.scan import Scan
from monai_lung.data.phantom import make_phantom
from tests.lung_masks import assert_same_lungs, cropped, in_circle, with_hu


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(0, (101, 173, 229))


def coordinates_mm(scan):
    """z, y and x, ready to broadcast."""
    origin = scan.grid.to_mm((0, 0, 0))[::-1]
    return np.ix_(*(origin[axis] + np.arange(scan.hu.shape[axis]) * scan.grid.spacing_mm[axis] for axis in range(3)))


def test_the_lungs_and_their_nodules_are_in_and_all_other_air_is_out(phantom):
    mask = segment_lungs(phantom.scan)
    assert mask.dtype == np.uint8
    assert_same_lungs(mask, phantom.lungs, 0.97)
    assert phantom.scan.grid.to_mm(np.argwhere(mask == RIGHT))[:, 0].max() < 0
    for label in range(1, 5):
        assert (mask[phantom.nodules == label] > 0).mean() >= 0.95
    other_air = (phantom.scan.hu < -900) & ~ndimage.binary_dilation(phantom.lungs, iterations=2)
    assert not mask[other_air].any()


@pytest.mark.parametrize("diameter_mm", [8, 16, 30, 44])
def test_a_nodule_half_buried_in_the_chest_wall_is_kept(phantom, diameter_mm):
    z, y, x = coordinates_mm(phantom.scan)
    wall_mm = x.ravel()[np.flatnonzero(phantom.lungs[50, 86])[-1]]
    nodule = (z**2 + y**2 + (x - wall_mm) ** 2 <= (diameter_mm / 2) ** 2) & (phantom.lungs > 0)
    assert (segment_lungs(with_hu(phantom.scan, nodule, 30))[nodule] == LEFT).mean() >= 0.9


def test_a_bulla_with_a_wall_is_kept(phantom):
    z, y, x = coordinates_mm(phantom.scan)
    distance_mm = np.sqrt(z**2 + (y - 10) ** 2 + (x - 80) ** 2)
    scan = with_hu(with_hu(phantom.scan, distance_mm < 23, 30), distance_mm < 20, -1000)
    assert (segment_lungs(scan)[distance_mm < 23] == LEFT).all()


def test_lungs_that_touch_with_no_wall_between_are_parted(phantom):
    z, y, x = coordinates_mm(phantom.scan)
    bridge = (np.abs(z - 35) < 15) & (np.abs(y + 50) < 8) & (np.abs(x) < 25)
    assert_same_lungs(segment_lungs(with_hu(phantom.scan, bridge, -860)), phantom.lungs, 0.96)


@pytest.mark.parametrize("lost", [RIGHT, LEFT])
def test_a_single_lung_has_its_own_side(phantom, lost):
    gone = phantom.lungs == lost
    assert_same_lungs(segment_lungs(with_hu(phantom.scan, gone, 30)), phantom.lungs * ~gone, 0.97)


@pytest.mark.parametrize(
    "box",
    [np.s_[75:, :, :], np.s_[:35, :, :], np.s_[:, :, 45:185], np.s_[:, :, :90], np.s_[:, :, 140:], np.s_[:, 50:, :]],
    ids=["apices", "bases", "both walls cut", "right lung only", "left lung only", "front cut"],
)
def test_part_of_the_chest(phantom, box):
    assert_same_lungs(segment_lungs(cropped(phantom.scan, box)), phantom.lungs[box], 0.94)


def test_a_field_of_view_that_cuts_the_lungs(phantom):
    scan, seen = in_circle(phantom.scan, (86, 114), 70)
    assert_same_lungs(segment_lungs(scan), phantom.lungs * seen, 0.95)


@pytest.mark.parametrize("shift_hu", [-115, 300], ids=["emphysema", "ground glass"])
def test_dark_and_dense_lungs(phantom, shift_hu):
    hu = phantom.scan.hu
    scan = with_hu(phantom.scan, (phantom.lungs > 0) & (hu < -600), hu + shift_hu)
    assert_same_lungs(segment_lungs(scan), phantom.lungs, 0.96)


@pytest.mark.parametrize(
    ("shape", "noise_hu"), [((56, 200, 260), 10), ((230, 200, 260), 120), ((24, 48, 64), 20)], ids=str
)
def test_thick_noisy_and_tiny_scans(shape, noise_hu):
    other = make_phantom(1, shape, noise_hu=noise_hu)
    assert_same_lungs(segment_lungs(other.scan), other.lungs, 0.94)


def test_sides_follow_the_patient_however_the_scan_is_stored(phantom):
    flips = np.s_[::-1, ::-1, ::-1]
    stored = Scan.from_stored(phantom.scan.hu[flips].astype(np.float32), phantom.scan.grid.crop(flips))
    assert_same_lungs(stored.to_stored(segment_lungs(stored)), phantom.lungs[flips], 0.97)


def test_sides_follow_the_patient_on_an_oblique_grid(phantom):
    angle = np.radians(25)
    turn = np.eye(4)
    turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    grid = Grid(phantom.scan.grid.shape, turn @ phantom.scan.grid.affine)
    to_source = np.linalg.inv(phantom.scan.grid.affine) @ grid.affine
    hu = ndimage.affine_transform(phantom.scan.hu, to_source, order=0, cval=-1000)
    truth = ndimage.affine_transform(phantom.lungs, to_source, order=0)
    assert_same_lungs(segment_lungs(Scan.from_stored(hu, grid)), truth, 0.96)


def head(phantom):
    z, y, x = coordinates_mm(phantom.scan)
    hu = np.where(y > 100, phantom.scan.hu, -1000)
    hu[z**2 + (y * 1.1) ** 2 + (x * 1.3) ** 2 < 105**2] = 40
    hu[(z + 20) ** 2 + (y + 55) ** 2 + (np.abs(x) - 22) ** 2 < 20**2] = -1000
    return with_hu(phantom.scan, True, hu)


def abdomen(phantom):
    z, y, x = coordinates_mm(phantom.scan)
    stomach = (z / 60) ** 2 + ((y + 30) / 40) ** 2 + ((x - 50) / 55) ** 2 < 1
    gas = np.random.default_rng(0).normal(-980, 20, stomach.shape)
    return with_hu(with_hu(phantom.scan, phantom.lungs > 0, 30), stomach, gas)


@pytest.mark.parametrize(
    "make",
    [
        head,
        abdomen,
        pytest.param(lambda phantom: cropped(phantom.scan, np.s_[98:, :, :]), id="neck"),
        pytest.param(lambda phantom: with_hu(phantom.scan, coordinates_mm(phantom.scan)[1] < 108, -1000), id="table"),
        pytest.param(lambda phantom: with_hu(phantom.scan, True, -1000), id="air"),
        pytest.param(lambda phantom: with_hu(phantom.scan, True, 0), id="water"),
        pytest.param(lambda phantom: cropped(phantom.scan, np.s_[50:51, 86:87, 60:61]), id="one voxel"),
    ],
)
def test_a_scan_without_lungs_is_refused(phantom, make):
    with pytest.raises(NoLungsError, match="No lungs were found"):
        segment_lungs(make(phantom))


@pytest.mark.parametrize("seed", range(10))
def test_dilation_agrees_with_the_distance_transform(seed):
    rng = np.random.default_rng(seed)
    mask, spacing_mm, radius_mm = rng.random((9, 20, 25)) < 0.005, rng.uniform(0.6, 5, 3), rng.uniform(2, 15)
    distance_mm = ndimage.distance_transform_edt(~mask, spacing_mm)
    clear = np.abs(distance_mm / radius_mm - 1) > 0.01
    assert np.array_equal(dilate(mask, radius_mm, spacing_mm)[clear], (distance_mm <= radius_mm)[clear])


def test_floods_meet_on_the_wall_and_stop_at_tissue():
    hu = np.array([[[-950, -650, -950, -950, -950, -950, -950, 0, -950]]], np.int16)
    markers = np.array([[[1, 0, 0, 0, 0, 0, 2, 0, 0]]], np.uint8)
    assert np.delete(flood(markers, hu, (-900, -400)), 1).tolist() == [1, 2, 2, 2, 2, 2, 0, 0]
