"""The groups of nodules that figures are broken down by."""

from collections.abc import Callable, Iterator

from monai_lung.nodules.describe import PART_SOLID_FROM, SOLID_FROM
from monai_lung.scoring.bootstrap import Rows

# The column, and which of its values each group holds. Groups may overlap.
BREAKDOWNS: dict[str, tuple[str, dict[str, Callable[[float], bool]]]] = {
    "size": (
        "reference_diameter_mm",
        {
            "up to 6 mm": lambda mm: mm <= 6,
            "6 to 10 mm": lambda mm: 6 < mm <= 10,
            "10 to 20 mm": lambda mm: 10 < mm <= 20,
            "over 20 mm": lambda mm: mm > 20,
            "over 30 mm": lambda mm: mm > 30,
        },
    ),
    "slice_thickness": (
        "slice_spacing_mm",
        {
            "up to 1.5 mm": lambda mm: mm <= 1.5,
            "1.5 to 2.5 mm": lambda mm: 1.5 < mm <= 2.5,
            "over 2.5 mm": lambda mm: mm > 2.5,
        },
    ),
    "texture": (
        "texture",
        {
            "ground glass": lambda rating: rating < PART_SOLID_FROM,
            "part solid": lambda rating: PART_SOLID_FROM <= rating < SOLID_FROM,
            "sub-solid": lambda rating: rating < SOLID_FROM,
            "solid": lambda rating: rating >= SOLID_FROM,
        },
    ),
    "calcification": (
        "calcified",
        {"calcified": lambda share: share >= 0.5, "not calcified": lambda share: share < 0.5},
    ),
}


def having(rows: Rows, key: str) -> Rows:
    return [row for row in rows if isinstance(row.get(key), int | float)]


def groups_of(rows: Rows, *breakdowns: str) -> Iterator[tuple[str, Rows]]:
    """All the rows, and then each group that has any, with the ending that it gives a figure's name."""
    if rows:
        yield "", rows
    for breakdown in breakdowns:
        key, groups = BREAKDOWNS[breakdown]
        for name, holds in groups.items():
            if group := [row for row in having(rows, key) if holds(row[key])]:
                yield f"_by_{breakdown}/{name}", group
