"""Telling the files that we wrote from a user's, so that only ours are ever replaced or removed."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from monai_lung.errors import InputError
from monai_lung.files import sha256_of, written_whole

LEDGER = ".monai-lung.json"
STAGING = ".monai-lung-partial"


class OwnFiles:
    """A folder with a ledger of hashes. A file that was edited after we wrote it is the user's from then on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_ours(self, name: str) -> bool:
        path, hashes = self.folder / name, self.ledger().get(name)
        return hashes is not None and path.is_file() and sha256_of(path) in hashes

    def is_users(self, name: str) -> bool:
        return (self.folder / name).exists() and not self.is_ours(name)

    def refuse_to_overwrite(self, names: Iterable[str]) -> None:
        for name in filter(self.is_users, names):
            history = (
                "was edited after monai-lung wrote it" if name in self.ledger() else "was not written by monai-lung"
            )
            advice = " `monai-lung measure` reports a corrected mask." if name == "nodules.nii.gz" else ""
            raise InputError(
                f"{self.folder / name} {history}, and will not be overwritten. "
                f"Move it, or choose another output folder.{advice}"
            )

    @contextmanager
    def replacing(self, names: Sequence[str]) -> Iterator[Path]:
        """Yield an empty folder to write in. Its files then replace `names`, in order; our others among them go."""
        staging = self.folder / STAGING
        shutil.rmtree(staging, ignore_errors=True)  # left by a killed run
        staging.mkdir(parents=True)
        try:
            yield staging
            new = {name: sha256_of(staging / name) for name in names if (staging / name).exists()}
            self.refuse_to_overwrite(new)
            self._expect(new)
            for name in names:
                if name in new:
                    (staging / name).replace(self.folder / name)
                else:
                    self.remove(name)
            self._save(self.ledger() | {name: [digest] for name, digest in new.items()})
        finally:
            shutil.rmtree(staging)

    def remove(self, name: str) -> None:
        if self.is_ours(name):
            (self.folder / name).unlink()
            self._save(self.ledger())

    def rename(self, name: str, new_name: str) -> None:
        if self.is_ours(name) and not self.is_users(new_name):
            self._expect({new_name: sha256_of(self.folder / name)})
            (self.folder / name).replace(self.folder / new_name)

    def ledger(self) -> dict[str, list[str]]:
        try:
            return json.loads((self.folder / LEDGER).read_bytes())["sha256"]
        except (FileNotFoundError, NotADirectoryError, KeyError, ValueError):
            return {}

    def _expect(self, new: dict[str, str]) -> None:
        """Own both the old and the new content, so that a run killed between them disowns neither."""
        ledger = self.ledger()
        self._write(ledger | {name: [*ledger.get(name, []), digest] for name, digest in new.items()})

    def _save(self, ledger: dict[str, list[str]]) -> None:
        if present := {name: hashes for name, hashes in ledger.items() if (self.folder / name).exists()}:
            self._write(present)
        else:
            (self.folder / LEDGER).unlink(missing_ok=True)

    def _write(self, ledger: dict[str, list[str]]) -> None:
        with written_whole(self.folder / LEDGER) as temporary:
            temporary.write_text(json.dumps({"format_version": 1, "sha256": ledger}, indent=1), encoding="utf-8")
