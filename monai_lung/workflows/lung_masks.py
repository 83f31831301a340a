"""Which of a user's lung masks belongs to which scan."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_lung.ct.lungs.given import GivenLungs
from monai_lung.ct.reading import ScanSource, read_mask
from monai_lung.ct.reading.names import VOLUME_SUFFIXES, has_suffix, safe_name, without_extension
from monai_lung.ct.reading.volume_files import volume_files
from monai_lung.ct.scan import Scan
from monai_lung.errors import InputError
from monai_lung.files import sha256_of
from monai_lung.results.layouts import LUNG_MASK


@dataclass(frozen=True)
class LungMask:
    path: Path
    structures: Sequence[str]

    def sha256(self) -> str:
        content = [*map(sha256_of, volume_files(self.path)), self.structures]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def read(self, scan: Scan) -> GivenLungs:
        return GivenLungs.of(scan, read_mask(self.path, scan, structures=self.structures), self.path)


class LungMasks:
    """One file for one scan, or a folder with a mask for each."""

    def __init__(self, path: Path, structures: Sequence[str], sources: Sequence[ScanSource]) -> None:
        self.path, self.structures = path, structures
        self._namesakes = Counter(_name_of(source.path) for source in sources)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        if path.is_dir():
            for entry in sorted(path.glob("[!.]*")):
                if has_suffix(file := entry / LUNG_MASK if entry.is_dir() else entry, (*VOLUME_SUFFIXES, ".dcm")):
                    self._by_name[_name_of(entry)] += [file] if file.is_file() else []
        elif not path.is_file():
            raise InputError(f"{path} does not exist. Check the path.")
        elif (count := sum(not source.unread for source in sources)) > 1:
            raise InputError(
                f"A lung mask belongs to one scan, but {count} were given. Give a folder of masks, named as the scans."
            )

    def of(self, source: ScanSource) -> LungMask:
        if not self.path.is_dir():
            return LungMask(self.path, self.structures)
        name = _name_of(source.path)
        files = self._by_name[source.id.casefold()] or (self._by_name[name] if self._namesakes[name] == 1 else [])
        files = [file for file in files if not file.samefile(source.path)]
        if len(files) != 1:
            raise InputError(
                f"{self.path} has {len(files) or 'no'} lung masks for this scan. "
                f"Give it one, as {source.id}.nii.gz or {source.id}/{LUNG_MASK}."
            )
        return LungMask(files[0], self.structures)


def _name_of(path: Path) -> str:
    """As an id would be made of it."""
    name = path.stem if has_suffix(path, (".dcm", ".zip")) else without_extension(path.name)
    return safe_name(name.removesuffix(".seg")).casefold()
