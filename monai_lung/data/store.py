"""A data set's folder, with the records by which a later run knows what is finished and which files are its own."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_lung import __version__
from monai_lung.ct.writing import write_volume
from monai_lung.data.labelled import Sample
from monai_lung.errors import InputError
from monai_lung.files import sha256_of, written_whole

DATALIST = "datalist.json"
RECORDS = "records"

Item = dict[str, Any]


def fingerprint(files: Iterable[Path], settings: object) -> str:
    """Changes when a file is added, replaced or touched, or a setting or the release differs."""
    states = sorted((str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    return hashlib.sha256(json.dumps([__version__, repr(settings), states]).encode()).hexdigest()


def _write_json(path: Path, content: object) -> None:
    with written_whole(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


@dataclass(frozen=True)
class Record:
    """What was written for one scan, or for the datalist: each file with its SHA-256, or null until it is done."""

    folder: Path
    name: str

    @property
    def path(self) -> Path:
        return self.folder / RECORDS / f"{self.name}.json"

    def finished_items(self, inputs: str) -> list[Item] | None:
        """The datalist items, if they were made from inputs with this fingerprint and are all still there."""
        record = self._read()
        if record.get("fingerprint") == inputs and all((self.folder / file).is_file() for file in record["files"]):
            return record["items"]
        return None

    def write_samples(self, samples: Sequence[Sample], inputs: str) -> list[Item]:
        names = [{key: f"{key}/{self.name}{sample.suffix}.nii.gz" for key in sample.volumes} for sample in samples]
        files = [file for by_key in names for file in by_key.values()]
        self._claim(files)
        for sample, by_key in zip(samples, names, strict=True):
            for key, file in by_key.items():
                write_volume(self.folder / file, sample.volumes[key], sample.grid)
        items = [by_key | sample.facts for sample, by_key in zip(samples, names, strict=True)]
        self._finish(files, fingerprint=inputs, items=items)
        return items

    def write_json(self, file: str, content: object) -> None:
        self._claim([file])
        _write_json(self.folder / file, content)
        self._finish([file])

    def make_room(self, files: Sequence[str]) -> None:
        """Delete what this record wrote before, to write `files`, unless someone else's work would be lost."""
        own = self._read()["files"]
        present = [file for file in {*own, *files} if (self.folder / file).exists()]
        for file in sorted(present):
            path = self.folder / file
            if file not in own or own[file] not in (None, sha256_of(path)):
                cause = "was edited after it was prepared" if file in own else "was not written by this command"
                raise InputError(f"{path} {cause}, so it is not replaced. Move it, or choose another output folder.")
        for file in present:
            (self.folder / file).unlink()

    def _claim(self, files: Sequence[str]) -> None:
        self.make_room(files)
        _write_json(self.path, {"format_version": 1, "files": dict.fromkeys(files)})

    def _finish(self, files: Sequence[str], **details: object) -> None:
        hashes = {file: sha256_of(self.folder / file) for file in files}
        _write_json(self.path, {"format_version": 1, "files": hashes, **details})

    def _read(self) -> dict[str, Any]:
        if not self.path.exists():
            return {"files": {}}
        try:
            record = json.loads(self.path.read_bytes())
            inside = all(not Path(file).is_absolute() and ".." not in Path(file).parts for file in record["files"])
            if record["format_version"] == 1 and inside:
                return record
        except (ValueError, KeyError, TypeError):
            pass
        raise InputError(f"{self.path} is not a record that this release can read. Choose another output folder.")
