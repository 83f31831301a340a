import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import grid_points_in_poly

from monai_lung.ct.polygons import filled, traced

SHAPE = (30, 40)


def square(low, high):
    return np.array([(low, low), (low, high), (high, high), (high, low)], float)


def block(low, high):
    mask = np.zeros(SHAPE, bool)
    mask[low : high + 1, low : high + 1] = True
    return mask


@pytest.mark.parametrize("seed", range(20))
def test_centres_inside_or_on_a_contour_as_scikit_image_finds_them(seed):
    polygon = np.random.default_rng(seed).integers(-3, 44, (7, 2)).astype(float)
    expected = grid_points_in_poly(SHAPE, polygon)
    for start, end in zip(polygon, np.roll(polygon, 1, axis=0), strict=True):  # it misses some points on edges
        to_start, to_end = (
            np.moveaxis(np.indices(SHAPE), 0, -1) @ (1, 1j) - corner @ (1, 1j) for corner in (start, end)
        )
        product = to_start * to_end.conj()
        expected |= (product.imag == 0) & (product.real <= 0)
    assert np.array_equal(filled([polygon], SHAPE), expected)


def test_a_contour_through_centres_includes_them_even_when_rounded():
    assert np.array_equal(filled([square(3.007, 8.993)], SHAPE, 0.01), block(3, 9))
    assert np.array_equal(filled([square(3.02, 8.98)], SHAPE, 0.01), block(4, 8))


def test_holes_islands_copies_and_overlaps():
    nested = [square(10.5, 12.5), square(1.5, 20.5), square(6, 16), square(1.5, 20.5)]
    assert np.array_equal(filled(nested, SHAPE), block(2, 20) & ~block(7, 15) | block(11, 12))
    overlapping = [square(1.5, 10.5), square(7.5, 14.5)]
    assert np.array_equal(filled(overlapping, SHAPE), block(2, 10) | block(8, 14))
    assert np.array_equal(filled(overlapping, SHAPE, xor=True), block(2, 10) ^ block(8, 14))


@pytest.mark.parametrize("seed", range(30))
def test_any_mask_comes_back_from_its_contours(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(0.05, 1, SHAPE), seed % 3 * 0.7) > 0
    polygons = list(traced(mask))
    assert np.array_equal(filled(polygons, SHAPE), mask)
    assert np.array_equal(np.any([grid_points_in_poly(SHAPE, each) for each in polygons], axis=0), mask)
