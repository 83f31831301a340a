"""The search around the network, with a stand-in whose probability is the slice's brightness."""

import numpy as np
import pytest

from monai_lung.ct.grid import Grid
from monai_lung.ct.interpolation import interpolate, sample
from monai_lung.ct.scan import Scan
from monai_lung.nodules.find import FindSettings, find_candidates, rough_labels
from monai_lung.nodules.find.peaks import peaks
from monai_lung.scoring.overlap import dice
from tests.bundle_runs import ball


def brightness(slabs):
    return slabs[:, 0]


@pytest.mark.parametrize("seed", range(8))
def test_candidates_lie_on_their_nodules_at_any_spacing(seed):
    rng = np.random.default_rng(seed)
    spacing_mm = np.array([rng.choice((0.5, 1, 1.25, 2.5, 3)), *rng.uniform(0.5, 1.2, 2)])
    grid = Grid.axial(tuple((90 / spacing_mm).astype(int)), spacing_mm, rng.uniform(-200, 200, 3))
    centres = (np.array([(30, 25, 60), (60, 62, 30)]) + rng.uniform(-3, 3, (2, 3))) / spacing_mm
    dim, vivid = (ball(centre, 6, grid) for centre in centres)
    scan = Scan.from_stored(-900 + 900 * dim + 1200 * vivid, grid)
    lungs = np.pad(np.ones(np.array(grid.shape) - 12, np.uint8), 6)

    candidates = find_candidates(scan, lungs, brightness, FindSettings())

    assert [each.probability for each in candidates] == pytest.approx([13 / 14, 10 / 14], abs=0.01)
    for label, (centre, truth) in enumerate(zip(centres[::-1], (vivid, dim), strict=True), 1):
        assert np.linalg.norm(candidates[label - 1].point_mm - grid.to_mm(centre)) < 2
        assert dice(rough_labels(candidates, grid) == label, truth) > 0.75
    assert len(find_candidates(scan, lungs, brightness, FindSettings(threshold=0.8))) == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_scale_model_finds_a_mass_in_its_place_though_the_lung_mask_leaves_it_out(seed):
    rng = np.random.default_rng(seed)
    spacing_mm, scale = np.array([rng.choice((1.25, 3, 5)), *rng.uniform(1, 2, 2)]), rng.choice((2.5, 5.5))
    grid = Grid.axial(tuple((170 / spacing_mm).astype(int)), spacing_mm, rng.uniform(-200, 200, 3))
    centre = rng.uniform(70, 100, 3) / spacing_mm
    mass = ball(centre, 7 * scale, grid)
    scan, lungs = Scan.from_stored(-900 + 1000 * mass, grid), (~mass).astype(np.uint8)
    (candidate,) = find_candidates(scan, lungs, brightness, FindSettings(scales=(1, scale)))
    assert candidate.scale == scale
    assert np.linalg.norm(candidate.point_mm - grid.to_mm(centre)) < 2 * scale
    assert dice(rough_labels([candidate], grid) > 0, mass) > 0.7


def test_what_lies_outside_the_lungs_is_no_candidate():
    grid = Grid.axial((20, 60, 60), (2, 1, 1))
    scan = Scan.from_stored(-900 + 1000 * (ball((10, 30, 15), 3, grid) | ball((10, 30, 39), 3, grid)), grid)
    lungs = np.zeros(grid.shape, np.uint8)
    lungs[:, :, :30] = 1
    assert [each.point_mm for each in find_candidates(scan, lungs, brightness, FindSettings())] == [(15, 30, 20)]
    assert len(find_candidates(scan, None, brightness, FindSettings())) == 2


def test_neighbours_lie_at_fixed_distances_and_are_zero_beyond_the_scan():
    seen = []
    grid = Grid.axial((6, 8, 8), (2.5, 1, 1))
    scan = Scan.from_stored(np.broadcast_to(np.arange(1, 7)[:, None, None] * 140 - 1000, grid.shape), grid)
    find_candidates(scan, None, lambda slabs: seen.extend(slabs[:, :, 0, 0]) or 0 * slabs[:, 0], FindSettings())
    assert np.round(seen[1], 1).tolist() == pytest.approx([0.2, 0.1, 0.3, 0, 0.4])
    assert FindSettings().channel_offsets(0.5).tolist() == [0, -4, 4, -9, 9]


@pytest.mark.parametrize("seed", range(4))
def test_the_search_resamples_as_training_does(seed):
    rng = np.random.default_rng(seed)
    planes = rng.integers(0, 256, (3, *rng.integers(1, 30, 2)), np.uint8)
    rows, columns = (np.arange(-2, rng.integers(5, 40)) * rng.uniform(0.5, 2) for _ in range(2))
    expected = sample(planes, np.stack(np.meshgrid(rows, columns, indexing="ij")))
    np.testing.assert_allclose(
        interpolate(interpolate(planes, columns, 2), rows, 1), expected, rtol=0, atol=1e-3, strict=True
    )


def test_a_ridge_joins_two_peaks_and_a_valley_parts_them():
    def line(between):
        return np.array([0, 0.9, *[between] * 8, 0.8, 0])[None, None]

    assert [peak.probability for peak in peaks(line(0.7), np.ones(3), 0.3)] == [0.9]
    assert [peak.probability for peak in peaks(line(0.4), np.ones(3), 0.3)] == [0.9, 0.8]


def test_a_higher_threshold_keeps_the_same_first_peaks():
    probability = np.random.default_rng(0).random((6, 30, 30)) ** 6
    low, high = ([tuple(peak.centre) for peak in peaks(probability, np.full(3, 2.0), at)] for at in (0.2, 0.8))
    assert 0 < len(high) < len(low)
    assert low[: len(high)] == high
