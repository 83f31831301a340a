"""The passes around the network, with a stand-in that calls everything bright a nodule."""

import itertools

import numpy as np
import pytest
from scipy import ndimage

from monai_lung.ct.grid import Grid
from monai_lung.ct.interpolation import sample
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError
from monai_lung.nodules.labels import inner_point, split_nodules
from monai_lung.nodules.outline import OutlineSettings, outline_points
from monai_lung.nodules.outline.passes import Outline, outline_nodule
from monai_lung.nodules.outline.views import shown_slices
from monai_lung.scoring.overlap import dice
from tests.bundle_runs import ball

SETTINGS = OutlineSettings()
GRID = Grid.axial((40, 90, 110), (2.0, 0.9, 0.7), (-30, 12, 100))
WIDE_GRID = Grid.axial((40, 80, 90), (3, 2, 2))


def bright(views):
    return np.clip((views[:, 0] - 0.1) / 0.65, 0, 1)


def scan_of(mask, grid=GRID):
    return Scan.from_stored(np.where(mask, 50, -860).astype(np.int16), grid)


def outlined(scan, point_mm, predict=bright):
    outline = outline_nodule(scan, point_mm, predict, SETTINGS)
    whole = np.zeros(scan.hu.shape, bool)
    whole[outline.box] = outline.mask
    return whole


@pytest.mark.parametrize("seed", range(8))
def test_a_ball_is_outlined_from_any_voxel_inside_it(seed):
    rng = np.random.default_rng(seed)
    grid = Grid.axial((50, 90, 90), (rng.uniform(0.7, 3), *rng.uniform(0.6, 1, 2)), rng.uniform(-200, 200, 3))
    truth = ball(rng.uniform((20, 35, 35), (30, 55, 55)), rng.uniform(3, 13), grid)
    assert dice(outlined(scan_of(truth, grid), grid.to_mm(rng.choice(np.argwhere(truth)))), truth) > 0.95


def test_a_mass_wider_than_the_first_view_is_followed_to_its_edge():
    grid = Grid.axial((50, 150, 150), (3, 1, 1))
    truth = ball((25, 70, 80), 55, grid)
    assert dice(outlined(scan_of(truth, grid), grid.to_mm((20, 40, 60))), truth) > 0.97


def outlined_by_script(monkeypatch, tissue, point, answer_for):
    """`answer_for(field_mm)` gives a pass's mask and its probability."""

    def one_pass(hu, spacing_mm, centre, field_mm, *_):
        mask, probability = answer_for(field_mm)
        return Outline(tuple(slice(0, size) for size in hu.shape), mask, mask * probability)

    monkeypatch.setattr("monai_lung.nodules.outline.passes._outline_once", one_pass)
    return outlined(scan_of(tissue, WIDE_GRID), WIDE_GRID.to_mm(point))


@pytest.mark.parametrize(("of_lobe", "of_all", "whole"), [(0.7, 0.79, True), (0.7, 0.6, False), (0.9, 0.95, False)])
def test_an_unsure_part_of_a_mass_gives_way_to_a_surer_outline(monkeypatch, of_lobe, of_all, whole):
    lobe = ball((20, 40, 62), 21, WIDE_GRID)
    mass = lobe | ball((20, 40, 38), 35, WIDE_GRID)
    mask = outlined_by_script(
        monkeypatch, mass, (20, 40, 62), lambda field_mm: (mass, of_all) if field_mm > 120 else (lobe, of_lobe)
    )
    assert np.array_equal(mask, mass if whole else lobe)


@pytest.mark.parametrize(
    ("first", "later", "replaced"),
    [
        ((6, 0.66), (8, 0.665), False),  # no surer than its size accounts for
        ((6, 0.66), (8, 0.69), True),
        ((4, 0.6), (15, 0.74), False),  # a weak leak
        ((4, 0.6), (15, 0.77), True),
        ((12, 0.55), (3, 0.65), False),  # a weak speck
        ((12, 0.55), (3, 0.8), True),
    ],
)
def test_a_later_start_must_earn_its_place(monkeypatch, first, later, replaced):
    """Each start gives a ball, as (radius in mm, probability)."""

    def settled(hu, spacing_mm, point, field_mm, *_):
        radius_mm, probability = first if field_mm == SETTINGS.first_field_mm else later
        mask = ball(point, radius_mm, GRID)
        return Outline(tuple(slice(0, size) for size in hu.shape), mask, mask * probability)

    monkeypatch.setattr("monai_lung.nodules.outline.passes._settled", settled)
    mask = outlined(scan_of(ball((20, 40, 50), 4, GRID)), GRID.to_mm((20, 40, 50)))
    assert np.array_equal(mask, ball((20, 40, 50), (later if replaced else first)[0], GRID))


def test_a_surer_neighbour_does_not_take_the_place_of_the_nodule_at_the_point(monkeypatch):
    nodule, neighbour = ball((20, 40, 40), 4, WIDE_GRID), ball((20, 40, 51), 20, WIDE_GRID)
    point = np.argwhere(ndimage.binary_dilation(neighbour) & ~neighbour & nodule)[0]
    mask = outlined_by_script(
        monkeypatch, nodule | neighbour, point, lambda field_mm: (neighbour, 0.85) if field_mm > 45 else (nodule, 0.7)
    )
    assert np.array_equal(mask, nodule)


@pytest.mark.parametrize(("radius_mm", "kept"), [(30, False), (12, True)])
def test_a_mass_that_a_wider_view_takes_for_an_organ_is_nothing(monkeypatch, radius_mm, kept):
    dome, passes = ball((20, 40, 40), radius_mm, WIDE_GRID), []

    def only_first_passes_see_it(field_mm):
        passes.append(field_mm)
        return dome & (field_mm in (32, 72)), 0.9

    assert outlined_by_script(monkeypatch, dome, (20, 40, 40), only_first_passes_see_it).any() == kept
    assert max(passes) < 162


def test_an_outline_that_stays_below_the_threshold_is_nothing():
    truth = ball((20, 40, 50), 6, GRID)
    for height, expected in ((0.45, False), (0.6, True)):
        assert outlined(scan_of(truth), GRID.to_mm((20, 40, 50)), lambda v, h=height: h * bright(v)).any() == expected


def test_the_outline_stops_where_the_nodule_ends():
    lower, upper = ball((15, 40, 50), 6, GRID), ball((22, 40, 50), 5, GRID)
    assert dice(outlined(scan_of(lower | upper), GRID.to_mm((15, 40, 50))), lower) > 0.97


def test_a_nodule_in_the_corner_of_the_image_is_outlined():
    truth = ball((0, 1, 108), 6, GRID)
    assert dice(outlined(scan_of(truth), GRID.to_mm((0, 1, 108))), truth) > 0.95


def test_a_faint_first_answer_gets_a_second_look():
    truth, calls = ball((20, 40, 50), 6, GRID), []

    def unsure_at_first(views):
        calls.append(views)
        return bright(views) * (0.3 if len(calls) == 1 else 1)

    assert dice(outlined(scan_of(truth), GRID.to_mm((20, 40, 50)), unsure_at_first), truth) > 0.95
    assert not outlined(scan_of(truth), GRID.to_mm((20, 40, 50)), lambda views: 0.3 * bright(views)).any()


@pytest.mark.parametrize("everywhere_hu", [-860, 50], ids=["clear lung", "chest wall"])
def test_a_willing_network_outlines_nothing_where_nothing_is(everywhere_hu):
    scan = Scan.from_stored(np.full(GRID.shape, everywhere_hu), GRID)
    assert not outlined(scan, GRID.to_mm((20, 40, 50)), lambda views: 1.0 * (views[:, 3] > 0.6)).any()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_storage_order_does_not_change_the_outline(order):
    truth = ball((20, 40, 50), 6, GRID) | ball((21, 44, 55), 4, GRID)
    axial, flip = scan_of(truth), (slice(None, None, -1), slice(None), slice(None, None, -1))
    grid = Grid(tuple(GRID.shape[axis] for axis in order), GRID.affine[:, [*order, 3]]).crop(flip)
    stored, point = Scan.from_stored(axial.hu.transpose(order)[flip], grid), GRID.to_mm((20, 41, 52))
    assert np.array_equal(stored.to_stored(outlined(stored, point)), outlined(axial, point).transpose(order)[flip])


def test_every_point_keeps_its_place_and_says_what_became_of_it():
    first, second = ball((10, 30, 30), 5, GRID), ball((28, 60, 80), 4, GRID)
    points = GRID.to_mm([(10, 30, 30), (20, 70, 20), (11, 32, 31), (28, 60, 80)])
    outlines = outline_points(scan_of(first | second), points, bright, SETTINGS)
    statuses = [nodule.status for nodule in outlines.nodules]
    assert statuses == ["ok", "nothing at this point", "same nodule as label 1", "ok"]
    assert np.unique(outlines.labels).tolist() == [0, 1, 4]
    assert dice(outlines.labels == 4, second) > 0.95


def test_a_point_outside_the_scan_is_refused():
    with pytest.raises(InputError, match="outside"):
        outline_points(scan_of(np.zeros(GRID.shape)), [(0, 0, 0)], bright, SETTINGS)


def test_a_view_shows_no_slice_further_out_than_its_own():
    for index, slice_mm in itertools.product(range(21), (0.5, 1.25, 5)):
        assert all(min(index, 10) <= shown <= max(index, 10) for shown in shown_slices(index, 10, slice_mm))


def test_sampling_is_linear_and_repeats_the_edge():
    ramp = (3 * np.arange(5)[:, None] + np.arange(7))[None]
    positions = np.array([[[1.5, -2, 4]], [[2.25, 3, 9]]])
    assert sample(ramp, positions).tolist() == [[[6.75, 3, 18]]]


def test_a_binary_label_is_split_into_parts_and_any_other_by_value():
    first, second = ball((10, 30, 30), 5, GRID), ball((28, 60, 80), 4, GRID)
    assert [mask.sum() for _, _, mask in split_nodules(255 * (first | second))] == [first.sum(), second.sum()]
    assert [value for value, _, _ in split_nodules(7 * first + 3 * second)] == [3, 7]


def test_inner_points_lie_in_the_deeper_half():
    mask, rng = ball((20, 40, 50), 10, GRID), np.random.default_rng(0)
    radii = [
        np.linalg.norm((inner_point(mask, GRID.spacing_mm, rng) - (20, 40, 50)) * GRID.spacing_mm) for _ in range(50)
    ]
    assert 6 < max(radii) < 10 * 0.5 ** (1 / 3) + 0.7


def test_an_outline_that_runs_away_is_nothing():
    grid = Grid.axial((30, 150, 150), (8, 2, 2))
    assert not outlined(scan_of(ball((15, 75, 75), 100, grid), grid), grid.to_mm((15, 75, 30))).any()


def test_an_outline_taller_than_the_view_says_so():
    rod = np.broadcast_to(ball((20, 40, 50), 4, GRID)[20], GRID.shape)
    for mask, expected in ((rod, True), (ball((20, 40, 50), 4, GRID), False)):
        assert outline_nodule(scan_of(mask), GRID.to_mm((20, 40, 50)), bright, SETTINGS).reaches_limit is expected
