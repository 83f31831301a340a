"""The one writer of CSV tables."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from monai_lung.files import written_whole

# How a cell begins that a spreadsheet would run as a formula. A plain negative number is not one.
FORMULA = re.compile(r"(?!-\d+(\.\d*)?([eE][-+]?\d+)?\Z)\s*[-=+@]")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write `columns` of each row as UTF-8. None or an absent key is an empty cell; round numbers beforehand."""
    with (
        written_whole(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_as_cell(row.get(column)) for column in columns] for row in rows)


def _as_cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str | Path) and FORMULA.match(str(value)) else value
