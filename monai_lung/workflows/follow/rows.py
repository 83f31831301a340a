"""The rows of growth.csv: one for a nodule and each two successive scans."""

from collections.abc import Iterator
from typing import Any

from monai_lung.nodules.describe.lung_rads import YEAR_DAYS, Earlier, lung_rads
from monai_lung.nodules.follow.growth import GONE, NEW, STABLE, Growth, growth_of
from monai_lung.nodules.measure.sizes import guideline_sizes, is_thin
from monai_lung.nodules.nodule import PART_SOLID
from monai_lung.reports.nodule_table import cautions_of
from monai_lung.workflows.follow.tracks import Sighting, Track, was_looked_for

Row = dict[str, Any]
SIZES = ("volume_mm3", "diameter_mm", "mean_diameter_mm")
INTERVALS = {"volume_change": "percent", "diameter_change": "mm", "doubling_time": "days"}


def _interval_columns(name: str) -> list[str]:
    return [f"{name}{end}_{INTERVALS[name]}" for end in ("", "_low", "_high")]


COLUMNS = (
    *("seriesuid", "coordX", "coordY", "coordZ", "nodule", "change", "days"),
    *(f"{when}_{size}" for size in SIZES for when in ("earlier", "later")),
    *(column for name in INTERVALS for column in _interval_columns(name)),
    *("change_since_first", "lung_rads", "earlier_seriesuid", "earlier_label", "later_label", "message"),
)


def row_of(number: int, track: Track) -> Row:
    """For the last two sightings of `track`."""
    *_, earlier, later = track
    days, growth = _days(earlier, later), _growth(earlier, later)
    row: Row = dict.fromkeys(COLUMNS) | dict(zip(COLUMNS[1:4], later.place_mm, strict=True))
    row |= {"seriesuid": later.study.id, "earlier_seriesuid": earlier.study.id, "nodule": number, "days": days}
    for when, nodule in (("earlier", earlier.nodule), ("later", later.nodule)):
        row |= {f"{when}_{name}": getattr(nodule, name, None) for name in (*SIZES, "label")}
    if growth:
        ratios = growth.ratio, growth.low, growth.high
        figures = {
            "volume_change": [100 * (ratio - 1) for ratio in ratios],
            "diameter_change": [row["earlier_diameter_mm"] * (ratio ** (1 / 3) - 1) for ratio in ratios],
            "doubling_time": growth.doubling_days(days) if days else (),
        }
        row |= {
            key: value for name in figures for key, value in zip(_interval_columns(name), figures[name], strict=False)
        }
    row["change"] = _verdict(earlier, later)
    if later.nodule and (first := next(each for each in track if each.nodule)) is not later:
        row["change_since_first"] = _verdict(first, later)
    row |= {"lung_rads": _lung_rads(track), "message": " ".join(_remarks(earlier, later, growth))}
    return {key: round(value, 2) + 0.0 if isinstance(value, float) else value for key, value in row.items()}


def _days(earlier: Sighting, later: Sighting) -> int | None:
    return None if earlier.study.day is None or later.study.day is None else later.study.day - earlier.study.day


def _growth(earlier: Sighting, later: Sighting) -> Growth | None:
    if not (earlier.nodule and later.nodule):
        return None
    return growth_of(earlier.nodule, earlier.study.scan, later.nodule, later.study.scan)


def _verdict(earlier: Sighting, later: Sighting) -> str | None:
    """Nothing changes within a day, and scans whose dates were anonymised alike may be in either order."""
    if growth := _growth(earlier, later):
        change = growth.change
    elif earlier.doubt or later.doubt or (earlier.nodule and later.nodule):
        return None
    else:
        change = NEW if later.nodule else GONE
    return change if change == STABLE or _days(earlier, later) != 0 else None


def _lung_rads(track: Track) -> str | None:
    """The highest against the last scan of an earlier day, and against any other within a year."""
    now = track[-1]
    if not now.nodule or _days(track[0], now) is None:
        return None
    past = [(each, days) for each in track if (days := _days(each, now))]
    categories = []
    for then, days in past[-1:] + [(each, days) for each, days in past[:-1] if each.nodule and days <= YEAR_DAYS]:
        if not then.nodule and not then.doubt:
            categories.append(lung_rads(now.nodule, "new"))
        elif then.nodule and then.nodule.mean_diameter_mm and not then.nodule.cut_by_edge:
            categories.append(lung_rads(now.nodule, _measured_alike(then, now, days)))
    return max(filter(None, categories), default=lung_rads(now.nodule))


def _measured_alike(then: Sighting, now: Sighting, days: int) -> Earlier:
    """Another plane is no growth, and nor is another type for the same dense voxels, unless the user gave the first."""
    old, new = then.nodule, now.nodule
    assert old and new
    mean_mm, dense_mm = old.mean_diameter_mm or 0, old.dense_diameter_mm or 0
    if is_thin(then.study.scan) != is_thin(now.study.scan):  # thick slices are measured only axially
        mean_mm = (old.mean_axial_diameter_mm or 0) + ((new.mean_diameter_mm or 0) - (new.mean_axial_diameter_mm or 0))
        if dense_mm:
            dense_mm = _axial_dense_mm(then) + ((new.dense_diameter_mm or 0) - _axial_dense_mm(now))
    is_given = old.type_overruled and old.type != PART_SOLID
    return Earlier(mean_mm, (old.solid_diameter_mm or 0) if is_given else dense_mm, days)


def _axial_dense_mm(each: Sighting) -> float:
    assert each.nodule
    outline = each.study.findings.outlines[each.nodule.label]
    return guideline_sizes(each.study.scan, outline.box, outline.mask, only_axial=True)["dense_diameter_mm"]


def _remarks(earlier: Sighting, later: Sighting, growth: Growth | None) -> Iterator[str]:
    for scan, each in (("the earlier scan", earlier), ("the later scan", later)):
        if each.doubt:
            yield f"{each.doubt.format(scan=scan)}, so it is not compared."
        if each.nodule and was_looked_for(each.nodule):
            yield f"In {scan} it was found only by looking at its place."
        if each.nodule and (cautions := cautions_of(each.nodule)):
            yield f"In {scan}: {', '.join(cautions)}."
    if earlier.nodule and later.nodule and not growth:
        yield "The size of a nodule that is cut off is only a lower bound, so it is not compared."
    if earlier.nodule and later.nodule and earlier.nodule.type != later.nodule.type:
        yield f"It was {earlier.nodule.type}, and is now {later.nodule.type}."
    if growth and growth.widened_for:
        yield f"The interval is widened for {', and for '.join(growth.widened_for)}."
    if (days := _days(earlier, later)) is None:
        yield "For a doubling time and Lung-RADS, give --days."
    elif not days:
        yield "The scans are of one day, so no change counts. If their dates were anonymised, give the true ones."
