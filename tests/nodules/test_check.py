"""The check and its place in the pipeline, with stand-ins for the networks."""

import numpy as np
import pytest

from monai_lung.ct.grid import Grid
from monai_lung.ct.scan import Scan
from monai_lung.nodules.check import CheckSettings, check_candidates
from monai_lung.nodules.check.cubes import cut_cube
from monai_lung.nodules.model import Model
from monai_lung.nodules.nodule import Candidate
from monai_lung.nodules.pipeline import Pipeline
from tests.bundle_runs import ball

GRID = Grid.axial((40, 80, 80), (2.0, 1.0, 1.0))


def ends_above_and_below(cubes):
    return 1.0 * (cubes[:, 0, [2, -3], 10, 10].max(axis=1) < 0.3)


@pytest.mark.parametrize("seed", range(6))
def test_a_cube_is_centred_on_its_candidate_and_shows_millimetres_of_its_scale(seed):
    rng, seen, settings = np.random.default_rng(seed), [], CheckSettings()
    spacing_mm, scale = np.array([rng.uniform(1, 2.5), *rng.uniform(0.6, 1.1, 2)]), (1, 2.5)[seed % 2]
    grid = Grid.axial(tuple((110 / spacing_mm).astype(int)), spacing_mm, rng.uniform(-200, 200, 3))
    centre = rng.uniform(50, 60, 3) / spacing_mm
    scan = Scan.from_stored(-1000 + 1400 * ball(centre, 8 * scale, grid), grid)
    candidate = Candidate(tuple(grid.to_mm(centre)), 0.9, scale)
    check_candidates(scan, [candidate], lambda cubes: seen.extend(cubes) or np.ones(len(cubes)), settings)
    distance_mm = np.linalg.norm(settings.offsets_mm, axis=-1)
    assert seen[0][0][distance_mm < 7].min() > 0.5 > seen[0][0][distance_mm > 9].max()
    assert seen[0][1] == pytest.approx(np.log(scale) / 2)


def test_the_check_rescues_a_faint_nodule_and_drops_a_bright_vessel():
    nodule, vessel = ball((20, 20, 20), 4, GRID), np.broadcast_to(ball((20, 60, 60), 3, GRID)[20], GRID.shape)
    scan = Scan.from_stored(-850 + 500 * nodule + 1100 * vessel, GRID)
    finder = Model(lambda slabs: slabs[:, 0], {"threshold": 0.7}, "", "", "", [{"name": "alone"}])
    alone = Pipeline({"finder": finder})
    checked = Pipeline({"finder": finder, "check": Model(ends_above_and_below, {"threshold": 0.6}, "", "", "", [])})

    assert {round(each.point_mm[0]) for each in alone(scan).candidates} == {60}
    result = checked(scan)
    (candidate,) = result.candidates
    assert candidate.point_mm == pytest.approx((20, 20, 40), abs=1)
    assert candidate.probability == pytest.approx(np.sqrt(650 / 1400), abs=0.01)
    assert result.models["finder"]["figures"] == []  # they say nothing of the pair
    assert checked.threshold == 0.6 and not checked.at_threshold(0.75)(scan).candidates


def test_a_cube_does_not_show_how_near_a_crops_sides_are():
    offsets = CheckSettings().offsets_mm
    cube = cut_cube(np.full((30, 12, 12), 51, np.uint8), np.array([25, 3, 6]), offsets)
    assert np.array_equal(cube > 0, offsets[..., 0] <= 4.5) and cube[cube > 0] == pytest.approx(0.2)
