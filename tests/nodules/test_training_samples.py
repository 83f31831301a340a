import numpy as np
import pytest

from monai_lung.ct.grid import Grid
from monai_lung.errors import InputError
from monai_lung.nodules.labels import box_of
from monai_lung.nodules.slabs import FindSettings
from monai_lung.nodules.slabs_training import PatchSampler, prepare_volume
from monai_lung.nodules.views import OutlineSettings
from monai_lung.nodules.views_training import cut_nodule, random_view
from tests.bundle_runs import ball

GRID = Grid.axial((9, 100, 120), (2.0, 0.9, 0.7))
NODULE = ball((4, 45, 70), 5, GRID)
BOX = box_of(NODULE)
HU = np.where(NODULE, 50, -850).astype(np.int16)


def test_a_views_target_covers_what_is_bright_in_it():
    nodule, rng = cut_nodule(HU, GRID.spacing_mm, BOX, NODULE[BOX], NODULE, None), np.random.default_rng(0)
    views, targets = map(np.stack, zip(*(random_view(nodule, OutlineSettings(), rng) for _ in range(300)), strict=True))
    assert views.shape == (300, 4, 40, 40)
    assert (views[:, :1][targets > 0.9] > 0.45).mean() > 0.99
    assert (views[:, :1][targets < 0.1] < 0.45).mean() > 0.995
    assert 0.2 < (targets.max(axis=(1, 2, 3)) == 0).mean() < 0.7


def test_a_crop_that_ends_with_its_nodule_still_yields_views_past_the_end():
    mask = NODULE[BOX[0]]
    nodule = cut_nodule(HU[BOX[0]], GRID.spacing_mm, box_of(mask), NODULE[BOX], mask, None)
    rng = np.random.default_rng(0)
    drawn = [random_view(nodule, OutlineSettings(), rng) for _ in range(300)]
    assert sum(not target.any() and view[2].max() > 0.6 for view, target in drawn) > 10


def test_single_outlines_soften_the_target():
    votes = (NODULE.astype(np.float32) + ball((4, 45, 70), 7, GRID) + ball((4, 15, 20), 3, GRID)) / 2
    nodule = cut_nodule(HU, GRID.spacing_mm, BOX, NODULE[BOX], NODULE, votes)
    assert np.unique(nodule.target).tolist() == [0, 64, 255]
    assert not nodule.target[:, :25].any()  # another nodule's outline


def finder_volume(hu=HU, marked=NODULE, all_labelled=True):
    return prepare_volume(hu, GRID.spacing_mm, [(BOX, NODULE[BOX])], marked, all_labelled, None, FindSettings())


def test_patches_weigh_the_nodule_as_nodule_and_another_as_nothing():
    other = ball((4, 60, 50), 4, GRID)
    sampler, rng = (
        PatchSampler([finder_volume(HU + 900 * other, NODULE | other)], FindSettings(), 32),
        np.random.default_rng(0),
    )
    patches, weights = map(np.stack, zip(*(sampler.draw(rng) for _ in range(300)), strict=True))
    assert (patches[:, 0][weights[:, 0] > 0.3] > 0.4).mean() > 0.99
    assert patches[:, 0][weights[:, 1] > 0.9].max() < 0.4


def test_mining_dwells_on_the_false_alarm():
    vessel = ball((4, 80, 20), 2, GRID)
    sampler, rng = PatchSampler([finder_volume(HU + 900 * vessel)], FindSettings(), 32), np.random.default_rng(0)
    sampler.mine(lambda slabs: slabs[:, 0], rng, 1e6)
    [(places, _)] = sampler.mistakes
    assert [bool(vessel[tuple(voxel)]) for _, voxel in places] == [True]


def test_unlabelled_lung_is_not_taken_for_background():
    with pytest.raises(InputError, match="all_nodules_labelled"):
        PatchSampler([finder_volume(all_labelled=False)], FindSettings(), 32)
