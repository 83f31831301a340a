"""The list of a folder's scans: index.html, and the first page of a review."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from monai_lung.nodules.nodule import UNDECIDED
from monai_lung.reports.html import TEMPLATES
from monai_lung.reports.nodule_table import CAUTIONS
from monai_lung.reports.progress import DONE, Progress

UID = re.compile(r"\d+\.\d+\.\d+")
ARCHIVE_NAME = re.compile(r"\d+(\.\d|-\d+-\d)")  # how a UID, a series number or a date begins
UID_END = 8  # characters


@dataclass
class Entry:
    """A scan's rows of the two tables. It has `progress` only if it has findings to review."""

    row: dict[str, Any]
    nodules: list[dict[str, Any]]
    progress: Progress | None = None
    has_report: bool = False
    search_warned: bool = False  # as of a mass that may be hidden, which no row shows
    name: str = ""

    @property
    def id(self) -> str:
        return self.row["seriesuid"]

    @property
    def failed(self) -> bool:
        return self.row["status"] == "failed"

    @property
    def is_done(self) -> bool:
        return self.progress is not None and self.progress.state == DONE

    @property
    def largest_mm(self) -> float | None:
        return max(filter(None, (row["mean_axial_diameter_mm"] for row in self.nodules)), default=None)

    @property
    def urgency(self) -> tuple[bool, ...]:
        waiting = [row for row in self.nodules if row["decision"] == UNDECIDED and row["volume_mm3"]]
        doubtful = any(row.get(column) for row in waiting for column in CAUTIONS)
        return self.failed, not self.is_done, self.search_warned, doubtful, bool(waiting)


def cohort_of(entries: list[Entry]) -> list[Entry]:
    """Named for people, with those first that need attention."""
    rivals: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        entry.name = entry.id
        if UID.search(entry.id):
            rivals[_telling_part(Path(entry.row["path"])).name].append(entry)
    for name, group in rivals.items():
        paths = [Path(entry.row["path"]) for entry in group]
        levels, counts = zip(*(path.parts for path in paths), strict=False), Counter(paths)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        for entry, path in zip(group, paths, strict=True):
            start = min(shared, len(_telling_part(path).parts) - 1)
            entry.name = "/".join(path.parts[start:]) if len(counts) > 1 else name
            entry.name += f" (…{entry.id[-UID_END:]})" if counts[path] > 1 else ""
    return sorted(sorted(entries, key=lambda entry: entry.name.casefold()), key=lambda e: e.urgency, reverse=True)


def cohort_page(cohort: list[Entry], live: bool = False) -> str:
    """A `live` page leads to each scan's review, and the other to its report."""
    return TEMPLATES.get_template("index.html").render(cohort=cohort, live=live)


def _telling_part(path: Path) -> Path:
    """Archives file a series below the patient's folder, in folders that are named by numbers."""
    return next((each for each in (path, *path.parents) if each.name and not ARCHIVE_NAME.match(each.name)), path)
