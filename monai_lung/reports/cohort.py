"""The list of a folder's scans: index.html, and the first page of a review."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_lung.nodules.nodule import UNDECIDED
from monai_lung.reports.html import TEMPLATES
from monai_lung.reports.names import readable_names
from monai_lung.reports.nodule_table import CAUTIONS
from monai_lung.reports.progress import DONE, Progress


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
    names = readable_names([(entry.id, Path(entry.row["path"])) for entry in entries])
    for entry, name in zip(entries, names, strict=True):
        entry.name = name
    return sorted(sorted(entries, key=lambda entry: entry.name.casefold()), key=lambda e: e.urgency, reverse=True)


def cohort_page(cohort: list[Entry], live: bool = False) -> str:
    """A `live` page leads to each scan's review, and the other to its report."""
    return TEMPLATES.get_template("index.html").render(cohort=cohort, live=live)
