"""3D Slicer's point lists, which say whether they are in LPS or RAS."""

import csv
import json
import math
import re
from pathlib import Path

from monai_lung.ct.grid import Point
from monai_lung.ct.tables import Row, read_text
from monai_lung.errors import InputError

MARKUPS_SUFFIXES = (".json", ".fcsv")
_SIGNS = {"RAS": -1, "LPS": 1, "0": -1, "1": 1}  # of x and y; older .fcsv files give a number
_STATUS_CELL, _NOT_PLACED = 14, ("0", "1", "3")


def read_markups(path: Path) -> list[Point]:
    """The points that were placed, in LPS."""
    read = _from_fcsv if path.suffix.lower() == ".fcsv" else _from_json
    if not (points := read(read_text(path), path)):
        raise InputError(f"{path} holds no point that was placed.")
    return points


def _from_json(text: str, path: Path) -> list[Point]:
    points = []
    try:
        for markup in json.loads(text)["markups"]:
            if (kind := markup.get("type", "Fiducial")) != "Fiducial":
                raise InputError(
                    f"{path} holds a markup of type {kind}. Give a point list, with a point in each nodule."
                )
            units = markup.get("coordinateUnits", "mm")  # a word, or a DICOM code that begins with one
            if (unit := units if isinstance(units, str) else units[0]) != "mm":
                raise InputError(f"{path} gives its points in {unit}. Save them in millimetres.")
            sign = _sign(markup.get("coordinateSystem", "LPS"), path)
            for point in markup.get("controlPoints", ()):
                if point.get("positionStatus", "defined") == "defined":
                    x, y, z = map(float, point["position"])
                    if not math.isfinite(x + y + z):
                        raise ValueError("a position is not a number")
                    points.append((sign * x, sign * y, z))
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is no point list of 3D Slicer ({error!r}). Save it again.") from error
    return points


def _from_fcsv(text: str, path: Path) -> list[Point]:
    system = re.search(r"^\W*CoordinateSystem\s*=\s*(\w+)", text, re.MULTILINE | re.IGNORECASE)
    sign, points = _sign(system[1] if system else "missing", path), []
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip() for cell in next(csv.reader([line[:10_000]]))] + [""] * (_STATUS_CELL + 1)
        if any(cells) and not cells[0].startswith("#") and cells[_STATUS_CELL] not in _NOT_PLACED:
            x, y, z = map(Row(dict(zip("xyz", cells[1:], strict=False)), path, number, {"."}).number, "xyz")
            points.append((sign * x, sign * y, z))
    return points


def _sign(system: str, path: Path) -> int:
    if system.upper() not in _SIGNS:
        raise InputError(f"{path} must give its coordinate system as LPS or RAS, but it is {system}. Save it again.")
    return _SIGNS[system.upper()]
