"""An output folder: one subfolder and one JSON record per scan, and tables that are rebuilt from all the records."""

import hashlib
import json
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from monai_lung import __version__
from monai_lung.ct.parallel import map_on_threads
from monai_lung.ct.reading import ScanSource
from monai_lung.errors import InputError
from monai_lung.files import sha256_of
from monai_lung.reports.nodule_table import NODULE_COLUMNS
from monai_lung.reports.table import write_table
from monai_lung.results.own_files import OwnFiles

Record = dict[str, Any]
OK, FAILED = "ok", "failed"
OUTDATED = "outdated-"
LIBRARIES = ("numpy", "scipy", "SimpleITK", "pydicom", "highdicom", "onnxruntime")


@dataclass(frozen=True)
class Layout:
    """The names that one kind of job writes."""

    record: str
    files: tuple[str, ...]
    scan_table: str
    scan_columns: tuple[str, ...]
    nodule_table: str | None = None


class ResultsFolder:
    def __init__(self, root: Path, layout: Layout) -> None:
        self.root, self.layout = root, layout
        self.tables = [name for name in (layout.nodule_table, layout.scan_table) if name]
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file. Give a folder for the output.")
        with self.lock(""):
            OwnFiles(root).refuse_to_overwrite(self.tables)

    def lock(self, scan_id: str) -> FileLock:
        """Held while one scan's folder changes, or, for no id, the tables."""
        folder = self.root / ".monai-lung-locks"
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / f"{scan_id}.lock")

    def files_of(self, scan_id: str) -> OwnFiles:
        return OwnFiles(self.root / scan_id)

    def record_of(self, scan_id: str) -> Record | None:
        if self.layout.record in self.files_of(scan_id).ledger():
            with suppress(FileNotFoundError, KeyError, ValueError):
                record = json.loads((self.root / scan_id / self.layout.record).read_bytes())
                if record["scan"]["seriesuid"] == scan_id:  # else it is a user's copy of the folder
                    return record
        return None

    def records(self) -> Iterator[Record]:
        return filter(None, (self.record_of(folder.name) for folder in sorted(self.root.iterdir())))

    def is_intact(self, record: Record, input_sha256: str | None) -> bool:
        """Whether a record is a result for this very input, and every file of it is still as it was."""
        folder = self.root / record["scan"]["seriesuid"]
        return (
            record["scan"]["status"] == OK
            and record["input_sha256"] == input_sha256
            and all((folder / name).is_file() and sha256_of(folder / name) == h for name, h in record["files"].items())
        )

    def refuse_to_displace(self, source: ScanSource, input_sha256: str | None) -> None:
        """Two runs can each bring a different scan with the same id, such as a/ct.nii.gz and b/ct.nii.gz."""
        old = self.record_of(source.id)
        if old and old["scan"]["status"] == OK and old["input_sha256"] != input_sha256:
            earlier = old["scan"]["path"]
            if earlier != str(source.path.resolve()):
                raise InputError(
                    source.problem
                    or f"{source.path} has the same id as {earlier}, whose results are in {self.root / source.id}. "
                    "Choose another output folder, or delete that one."
                )

    def store(
        self, source: ScanSource, input_sha256: str, write: Callable[[Path], Record], keep: Sequence[str] = ()
    ) -> Record:
        """Replace a scan's results by what `write` puts in a folder and returns. The files in `keep` stay."""
        files = self.files_of(source.id)
        names = [name for name in self.layout.files if name not in keep]
        files.refuse_to_overwrite([*names, self.layout.record])
        with files.replacing([*names, *(OUTDATED + name for name in self.layout.files), self.layout.record]) as staging:
            record = write(staging)
            paths = [staging / name for name in names] + [files.folder / name for name in keep]
            record["files"] = {path.name: sha256_of(path) for path in paths if path.exists()}
            record = _write_record(staging / self.layout.record, source, {"input_sha256": input_sha256, **record})
            files.refuse_to_overwrite(record["files"].keys() - keep)
            files.remove(self.layout.record)  # a kill from here on leaves no record, rather than the wrong one
        return record

    def with_path(self, record: Record, source: ScanSource) -> Record:
        """The record of an unchanged scan, brought up to date if the scan has moved."""
        path = str(source.path.resolve())
        if record["scan"]["path"] != path:
            record["scan"]["path"] = path
            with self.files_of(source.id).replacing([self.layout.record]) as staging:
                (staging / self.layout.record).write_text(json.dumps(record, indent=2), encoding="utf-8")
        return record

    def store_no_result(self, source: ScanSource, status: str, message: str) -> None:
        """Earlier results are renamed, so that they are neither lost nor taken for this run's."""
        files, old = self.files_of(source.id), self.record_of(source.id) or {}
        record = {key: old.get(key) for key in ("input_sha256", "settings")}  # those of the outdated files
        record["scan"] = {"status": status, "message": message}
        self.retire(source.id)
        with (
            suppress(InputError, FileExistsError, NotADirectoryError),
            files.replacing([self.layout.record]) as staging,
        ):
            _write_record(staging / self.layout.record, source, record)

    def retire(self, scan_id: str) -> None:
        files = self.files_of(scan_id)
        files.remove(self.layout.record)
        for name in self.layout.files:
            files.rename(name, OUTDATED + name)
        with suppress(OSError):
            files.folder.rmdir()  # only if empty

    def write_tables(self) -> None:
        with self.lock(""), OwnFiles(self.root).replacing(self.tables) as staging:
            parts = [(record["scan"], record.get("nodules", [])) for record in self.records()]
            write_table(staging / self.layout.scan_table, self.layout.scan_columns, (scan for scan, _ in parts))
            if self.layout.nodule_table:
                rows = (row for _, nodules in parts for row in nodules)
                write_table(staging / self.layout.nodule_table, NODULE_COLUMNS, rows)


def sha256_of_input(source: ScanSource) -> str:
    """Of the content alone: a copied scan is the same scan, and one edited within a second is not."""
    return hashlib.sha256("".join(sorted(map_on_threads(sha256_of, source.files))).encode()).hexdigest()


def _write_record(path: Path, source: ScanSource, content: Record) -> Record:
    versions = {"monai_lung": __version__, "python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    scan = {"seriesuid": source.id, "path": str(source.path.resolve()), "status": OK, "message": "", **content["scan"]}
    record = {"format_version": 1, "versions": versions, **content, "scan": scan}
    path.write_text(json.dumps(record, indent=2), encoding="utf-8")
    return record
