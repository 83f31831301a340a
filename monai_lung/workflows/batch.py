"""Running one job over many scans: skipping what is done, going on past a bad scan, and sharing among processes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from monai_lung import __version__
from monai_lung.ct.reading import ScanSource, find_scans
from monai_lung.errors import InputError
from monai_lung.results.folder import FAILED, OK, Layout, Record, ResultsFolder, sha256_of_input
from monai_lung.results.own_files import OwnFiles


class NothingToDo(Exception):
    """A scan that the job passes over. The arguments are its status and the reason."""


class Job(Protocol):
    @property
    def layout(self) -> Layout: ...

    def settings_for(self, source: ScanSource) -> dict[str, Any]:
        """All that decides the result besides the scan itself, as JSON values."""

    def write(self, source: ScanSource, folder: Path) -> Record:
        """Write the scan's files. Return its row of the scan table as "scan", and any "nodules"."""


@dataclass(frozen=True)
class Outcome:
    """What a run did with one scan. `row` is its row of the scan table."""

    source: ScanSource
    status: str
    message: str = ""
    row: dict[str, Any] = field(default_factory=dict)
    unchanged: bool = False

    @classmethod
    def of(cls, source: ScanSource, record: Record, unchanged: bool = False) -> "Outcome":
        return cls(source, OK, record["scan"]["message"], record["scan"], unchanged)

    @property
    def failed(self) -> bool:
        return self.status == FAILED


Progress = Callable[[int, int, Outcome], None]  # scans done, scans in all, and the last one's outcome


def scans_in(paths: Sequence[Path | str], series: str | None) -> list[ScanSource]:
    """The scans under `paths`, without the masks that an earlier run left among them."""
    given = [Path(path) for path in paths]
    sources = [source for source in find_scans(given, series) if source.path in given or not _is_output(source.path)]
    if not sources:
        raise InputError(f"{', '.join(map(str, given))} holds results of monai-lung, but no CT scan.")
    return sources


def _is_output(path: Path) -> bool:
    """One of ours, or one that was renamed with a prefix."""
    return any(path.name == name or path.name.endswith(f"-{name}") for name in OwnFiles(path.parent).ledger())


def run_batch(
    job: Job,
    sources: Sequence[ScanSource],
    output: Path,
    share: tuple[int, int] = (0, 1),
    progress: Progress | None = None,
) -> list[Outcome]:
    """Run `job` on this process's `share` of the scans, which is its rank and the number of ranks."""
    rank, ranks = share
    results = ResultsFolder(output, job.layout)
    _retire_superseded(results, sources)
    mine, outcomes = sources[rank::ranks], []
    for source in mine:
        outcomes.append(_run_scan(job, source, results))
        if progress:
            progress(len(outcomes), len(mine), outcomes[-1])
    if any(outcome.failed for outcome in outcomes):
        # torchrun kills every rank once one exits with an error, so first see the others' scans to their end.
        for index in reversed(range(len(sources))):
            if index % ranks != rank:
                _run_scan(job, sources[index], results)
    results.write_tables()
    return outcomes


def _run_scan(job: Job, source: ScanSource, results: ResultsFolder) -> Outcome:
    with results.lock(source.id):
        outcome = _update_scan(job, source, results)
    if not outcome.unchanged:
        results.write_tables()  # after every scan, so that a killed run's tables match its folders
    return outcome


def _update_scan(job: Job, source: ScanSource, results: ResultsFolder) -> Outcome:
    old = results.record_of(source.id)
    may_retire = False  # not another scan's results, nor those of a mask that the user corrected
    try:
        input_sha256 = _readable_input_sha256(source)
        results.refuse_to_displace(source, input_sha256)
        intact = old is not None and results.is_intact(old, input_sha256)
        may_retire = not (intact and old and old.get("corrected_in_place"))
        if source.problem:
            raise InputError(source.problem)
        settings = json.loads(json.dumps({"version": __version__, **job.settings_for(source)}))
        if old and intact and (old["settings"] == settings or _corrects(old, settings)):
            return Outcome.of(source, results.with_path(old, source), unchanged=True)
        record = results.store(source, input_sha256, lambda folder: {"settings": settings} | job.write(source, folder))
        return Outcome.of(source, record)
    except NothingToDo as reason:
        status, message = reason.args
    except (InputError, OSError) as error:
        status, message = FAILED, str(error)
    except Exception as error:
        status, message = FAILED, f"Unexpected {type(error).__name__} on {source.path}: {error}"
    if may_retire:
        results.store_no_result(source, status, message)
    return Outcome(source, status, message)


def _corrects(record: Record, settings: dict[str, Any]) -> bool:
    """Whether the record holds a user's correction of this job's outlines, which no other weights or version outdo."""
    if "mask_sha256" not in record or not record["settings"] or "points_mm" not in settings:
        return False
    return record["settings"].get("points_mm") == settings["points_mm"]


def _readable_input_sha256(source: ScanSource) -> str:
    try:
        return sha256_of_input(source)
    except OSError:
        return ""  # reading the scan will name the cause


def _retire_superseded(results: ResultsFolder, sources: Sequence[ScanSource]) -> None:
    """Drop rows under ids that this run's inputs no longer have: ids change as inputs are mended or names collide."""
    ids = {source.id for source in sources}
    paths = {source.path.resolve() for source in sources}
    folders = {folder for path in paths for folder in path.parents}
    for record in results.records():
        scan_id, path = record["scan"]["seriesuid"], Path(record["scan"]["path"])
        if record["scan"]["status"] == FAILED:
            superseded = path in paths or path in folders or not path.exists()
        else:
            superseded = path in paths and path.is_file() and not record.get("corrected_in_place")
        if superseded and scan_id not in ids:
            with results.lock(scan_id):
                results.retire(scan_id)
