"""Points files: tables with LUNA16's columns in LPS millimetres, or 3D Slicer's point lists."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from monai_lung.ct.grid import Point
from monai_lung.ct.markups import MARKUPS_SUFFIXES, read_markups
from monai_lung.ct.reading.names import has_suffix, safe_name, without_extension
from monai_lung.ct.tables import Row, read_table
from monai_lung.errors import InputError

logger = logging.getLogger(__name__)

COLUMNS = ("seriesuid", "coordX", "coordY", "coordZ")
MOST_NAMES_LISTED = 5


def points_for(
    path: Path, scan_ids: Sequence[str], notify: Callable[[str], None] = logger.warning
) -> dict[str, list[Point]]:
    """The points of those scans that have any. A scan may also be named by its file, extension included.

    `notify` is given one line about all the rows that name no scan.
    """
    if has_suffix(path, MARKUPS_SUFFIXES):
        if len(scan_ids) > 1:
            raise InputError(f"{path} does not say which of the {len(scan_ids)} scans it is for. Give that scan alone.")
        return {scan_ids[0]: read_markups(path)}
    rows = read_table(path, COLUMNS)
    named = ids_named_in(rows, scan_ids)
    points: dict[str, list[Point]] = {}
    for row in rows:
        if scan_id := named[row["seriesuid"]]:
            points.setdefault(scan_id, []).append(_point(row))
    if not points:
        holds = f"its first seriesuid is {rows[0]['seriesuid']!r}" if rows else "it has no rows"
        raise InputError(
            f"{path} has no point for any of the scans: {holds}. The seriesuid column must hold a scan's id, "
            f"its SeriesInstanceUID or else its file name, here {', '.join(scan_ids[:3])}."
        )
    if unused := [row["seriesuid"] for row in rows if not named[row["seriesuid"]]]:
        names = list(dict.fromkeys(unused))
        more = f" and {len(names) - MOST_NAMES_LISTED} more" if len(names) > MOST_NAMES_LISTED else ""
        notify(
            f"{len(unused)} of the {len(rows)} rows in {path} were not used, since no such scan was given: "
            f"{', '.join(map(repr, names[:MOST_NAMES_LISTED]))}{more}."
        )
    return points


def ids_named_in(rows: Sequence[Row], scan_ids: Sequence[str]) -> dict[str, str | None]:
    """The scan that each seriesuid in a table stands for, if any."""
    id_of = scan_lookup(scan_ids)
    return {name: id_of(name) for name in {_scan_name(row) for row in rows}}


def scan_lookup(scan_ids: Sequence[str], ids_by_name: Mapping[str, str] | None = None) -> Callable[[str], str | None]:
    """From a table's cell to a scan's id. An id beats another scan's name."""
    # Ids differ by more than letter case, so ignoring it cannot confuse two scans.
    ids = {name.casefold(): scan_id for name, scan_id in (ids_by_name or {}).items()}
    # Our tables write a ' before what looks like a formula.
    ids |= {f"{mark}{scan_id}".casefold(): scan_id for mark in ("'", "") for scan_id in scan_ids}

    def id_of(cell: str) -> str | None:
        spaced = cell.replace("\N{NO-BREAK SPACE}", " ")
        names = (name.casefold() for name in (cell, spaced, safe_name(without_extension(spaced))))
        return next((ids[name] for name in names if name in ids), None) if cell else None

    return id_of


def _scan_name(row: Row) -> str:
    if not row["seriesuid"]:
        raise InputError(f"{row.where}: seriesuid is empty. Name the scan in every row.")
    return row["seriesuid"]


def _point(row: Row) -> Point:
    return row.number("coordX"), row.number("coordY"), row.number("coordZ")
