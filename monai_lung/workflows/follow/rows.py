"""The rows of growth.csv: one for a nodule and each two successive scans."""

from collections.abc import Iterator
from typing import Any

from monai_lung.nodules.describe.lung_rads import YEAR_DAYS, Earlier, lung_rads
from monai_lung.nodules.follow.growth import GONE, NEW, Growth, growth_of
from monai_lung.nodules.measure.sizes import THIN_MM
from monai_lung.nodules.provenance import slice_mm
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
        row["change"] = growth.change
    elif not (earlier.doubt or later.doubt or (earlier.nodule and later.nodule)):
        row["change"] = NEW if later.nodule else GONE
    first = next(each for each in track if each.nodule)
    if first is not later and (overall := _growth(first, later)):
        row["change_since_first"] = overall.change
    row |= {"lung_rads": _lung_rads(track), "message": " ".join(_remarks(earlier, later, growth))}
    return {key: round(value, 2) + 0.0 if isinstance(value, float) else value for key, value in row.items()}


def _days(earlier: Sighting, later: Sighting) -> int | None:
    return None if earlier.study.day is None or later.study.day is None else later.study.day - earlier.study.day


def _growth(earlier: Sighting, later: Sighting) -> Growth | None:
    if not (earlier.nodule and later.nodule):
        return None
    return growth_of(earlier.nodule, earlier.study.scan, later.nodule, later.study.scan)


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
            mean_mm = then.nodule.mean_diameter_mm
            if any(round(slice_mm(each.study.scan), 1) > THIN_MM for each in (then, now)):
                # Thick slices are measured only axially, and a change of plane is no growth.
                rise_mm = (now.nodule.mean_axial_diameter_mm or 0) - (then.nodule.mean_axial_diameter_mm or 0)
                mean_mm = (now.nodule.mean_diameter_mm or 0) - rise_mm
            categories.append(lung_rads(now.nodule, Earlier(mean_mm, then.nodule.solid_diameter_mm or 0, days)))
    return max(filter(None, categories), default=lung_rads(now.nodule))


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
    if growth and growth.widened_for:
        yield f"The interval is widened for {', and for '.join(growth.widened_for)}."
    if (days := _days(earlier, later)) is None:
        yield "For a doubling time and Lung-RADS, give --days."
    elif growth and not days:
        yield "The scans are of one day, so there is no doubling time."
