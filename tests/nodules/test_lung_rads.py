import pytest

from monai_lung.nodules.describe.lung_rads import NEW, Earlier, has_grown, lung_rads
from monai_lung.nodules.nodule import GROUND_GLASS, PART_SOLID, SOLID, Nodule


def nodule(kind, mean_mm, solid_mm=None, calcified=False):
    return Nodule(1, (0, 0, 0), type=kind, calcified=calcified, mean_diameter_mm=mean_mm, solid_diameter_mm=solid_mm)


@pytest.mark.parametrize(
    ("kind", "before", "categories"),
    [
        (SOLID, None, {5.94: "2", 5.96: "3", 7.9: "3", 8: "4A", 14.9: "4A", 15: "4B"}),
        (SOLID, NEW, {3.9: "2", 4: "3", 5.9: "3", 6: "4A", 7.9: "4A", 8: "4B"}),
        (SOLID, Earlier(4.1, 4.1, 365), {3: "2", 5.6: "2", 5.7: "4A", 7.9: "4A", 8: "4B"}),
        (SOLID, Earlier(7.5, 7.5, 90), {7.9: "3", 8: "4A", 9: "4A", 9.1: "4B"}),
        (GROUND_GLASS, None, {29.9: "2", 30: "3"}),
        (GROUND_GLASS, NEW, {29.9: "2", 30: "3"}),
        (GROUND_GLASS, Earlier(20, 0, 365), {29.9: "2", 30: "3"}),
        (GROUND_GLASS, Earlier(29.9, 0, 365), {30: "3"}),
        (GROUND_GLASS, Earlier(30, 0, 365), {31.5: "2", 31.6: "3"}),
    ],
)
def test_each_boundary_of_size(kind, before, categories):
    assert {mm: lung_rads(nodule(kind, mm), before) for mm in categories} == categories


@pytest.mark.parametrize(
    ("before", "categories"),
    [
        (None, {(5.9, 5): "2", (6, 0): "3", (20, 5.9): "3", (20, 6): "4A", (20, 7.9): "4A", (20, 8): "4B"}),
        (NEW, {(5.9, 4): "3", (6, 3.9): "4A", (6, 4): "4B"}),
        (Earlier(12, 0, 365), {(12, 0): "3", (12, 1): "4A", (12, 3.9): "4A", (12, 4): "4B"}),
        (Earlier(12, 2, 365), {(15, 3.5): "3", (12, 3.6): "4A", (12, 4): "4B"}),
    ],
)
def test_each_boundary_of_a_solid_part(before, categories):
    assert {sizes: lung_rads(nodule(PART_SOLID, *sizes), before) for sizes in categories} == categories


def test_growth_is_over_one_and_a_half_millimetres_a_year():
    assert [has_grown(6.8, mm, 30) for mm in (8.3, 8.4)] == [False, True]
    assert [has_grown(6, 7.6, days) for days in (366, 380, 400)] == [True, True, False]
    assert [has_grown(6, mm, 732) for mm in (9, 9.1)] == [False, True]


def test_a_calcified_nodule_is_not_graded_by_size_and_an_undescribed_one_not_at_all():
    assert lung_rads(nodule(SOLID, 20, calcified=True), NEW) == "1"
    assert lung_rads(nodule(None, 20)) is None
