"""A nodule's category in Lung-RADS v2022 (Christensen et al. 2024, Chest 165:738), by its type, size and growth."""

from dataclasses import dataclass
from typing import Final, Literal

from monai_lung.nodules.nodule import GROUND_GLASS, SOLID, Nodule

NEW: Final = "new"
GROWTH_MM = 1.5  # a greater rise of a mean diameter within a year is growth
YEAR_DAYS = 366


@dataclass(frozen=True)
class Earlier:
    """The same nodule's columns in a scan taken `days` before."""

    mean_diameter_mm: float
    solid_diameter_mm: float
    days: float


def has_grown(earlier_mm: float, later_mm: float, days: float) -> bool:
    """Scans that lie more than a year apart must show that rise for each year."""
    return round(_reported(later_mm) - _reported(earlier_mm), 1) > GROWTH_MM * max(1, days / YEAR_DAYS)


def lung_rads(nodule: Nodule, before: Earlier | Literal["new"] | None = None) -> str | None:
    """One of 1, 2, 3, 4A and 4B, or None for an undescribed nodule. With nothing `before`, the scan is a baseline."""
    if nodule.type is None or nodule.mean_diameter_mm is None:
        return None
    mean_mm = _reported(nodule.mean_diameter_mm)
    if nodule.type == SOLID:
        return "1" if nodule.calcified else _solid(mean_mm, before)
    if nodule.type == GROUND_GLASS:
        return _ground_glass(mean_mm, before)
    return _part_solid(mean_mm, _reported(nodule.solid_diameter_mm or 0), before)


def _solid(mean_mm: float, before: Earlier | str | None) -> str:
    if before == NEW:
        return _by_size(mean_mm, "2", {4: "3", 6: "4A", 8: "4B"})
    if isinstance(before, Earlier) and has_grown(before.mean_diameter_mm, mean_mm, before.days):
        return _by_size(mean_mm, "4A", {8: "4B"})
    return _by_size(mean_mm, "2", {6: "3", 8: "4A", 15: "4B"})


def _part_solid(mean_mm: float, solid_mm: float, before: Earlier | str | None) -> str:
    if before == NEW and mean_mm < 6:
        return "3"
    more_solid = isinstance(before, Earlier) and (
        solid_mm > 0 == before.solid_diameter_mm or has_grown(before.solid_diameter_mm, solid_mm, before.days)
    )
    if before == NEW or more_solid:
        return _by_size(solid_mm, "4A", {4: "4B"})
    return "2" if mean_mm < 6 else _by_size(solid_mm, "3", {6: "4A", 8: "4B"})


def _ground_glass(mean_mm: float, before: Earlier | str | None) -> str:
    large_and_stable = (
        isinstance(before, Earlier)
        and _reported(before.mean_diameter_mm) >= 30
        and not has_grown(before.mean_diameter_mm, mean_mm, before.days)
    )
    return "2" if mean_mm < 30 or large_and_stable else "3"


def _by_size(size_mm: float, smallest: str, from_mm: dict[int, str]) -> str:
    return [smallest, *(category for lowest_mm, category in from_mm.items() if size_mm >= lowest_mm)][-1]


def _reported(size_mm: float) -> float:
    """The system states diameters to one decimal."""
    return round(size_mm, 1)
