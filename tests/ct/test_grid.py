import numpy as np
import pytest

from monai_lung.ct.grid import Grid, Reorientation
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError
from tests.dicom_series import GRID, MARKER, MARKER_MM, SHAPE, marked_hu, random_storage


def test_axial_grid_maps_slice_row_column_to_z_y_x():
    assert GRID.to_mm(MARKER) == pytest.approx(MARKER_MM)
    assert GRID.to_index(MARKER_MM) == pytest.approx(MARKER)
    assert GRID.spacing_mm == pytest.approx((2.5, 0.8, 0.6))
    assert GRID.voxel_mm3 == pytest.approx(1.2)


@pytest.mark.parametrize("seed", range(60))
def test_any_storage_becomes_axial_and_goes_back(seed):
    stored, grid, axial = random_storage(np.random.default_rng(seed))
    scan = Scan.from_stored(stored, grid)
    assert np.array_equal(scan.hu, marked_hu())
    assert np.allclose(scan.grid.affine, axial.affine)
    assert np.array_equal(scan.to_stored(scan.hu), stored)
    assert np.array_equal(scan.to_axial(stored), scan.hu)
    assert tuple(scan.voxel_at(grid.to_mm(np.unravel_index(stored.argmax(), stored.shape)))) == MARKER


@pytest.mark.parametrize("seed", range(20))
def test_cropped_voxels_keep_their_places(seed):
    rng = np.random.default_rng(seed)
    stored, grid, _ = random_storage(rng)
    box = tuple(slice(rng.integers(1, 6), None, rng.choice([1, 2, -1])) for _ in range(3))
    indices = np.moveaxis(np.indices(grid.shape), 0, -1)[box]
    cropped = grid.crop(box)
    assert cropped.shape == stored[box].shape
    assert np.allclose(cropped.to_mm(np.moveaxis(np.indices(cropped.shape), 0, -1)), grid.to_mm(indices))


def test_grids_match_through_rounding_but_not_through_a_shift_or_a_stretch():
    origin = GRID.affine[:3, 3]
    assert GRID.matches(Grid.axial(SHAPE, (2.5001, 0.8, 0.6), origin + 0.005))
    assert not GRID.matches(Grid.axial(SHAPE, GRID.spacing_mm, origin + 0.3))
    assert not GRID.matches(Grid.axial(SHAPE, (2.5, 0.81, 0.6), origin))
    assert not GRID.matches(Grid.axial((8, 36, 40), GRID.spacing_mm, origin))


def test_copies_of_a_grid_either_side_of_45_degrees_still_align():
    def turned(degrees):
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        return Grid(SHAPE, np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]) @ GRID.affine)

    scan, copy = Scan.from_stored(marked_hu(), turned(44.9999)), turned(45.0001)
    assert Reorientation.between(copy, scan.grid).axial_grid(copy).matches(scan.grid)


@pytest.mark.parametrize(
    ("point", "advice"),
    [(np.multiply(MARKER_MM, (-1, -1, 1)), "looks like RAS"), (MARKER, "not voxel indices"), ((np.nan, 0, 0), "LPS")],
)
def test_point_outside_the_scan(point, advice):
    with pytest.raises(InputError, match=f"outside.*{advice}"):
        Scan.from_stored(marked_hu(), GRID).voxel_at(point)
