"""Prepared training items on disk, mapped into memory a few at a time."""

import io
import json
import mmap
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from monai_lung.errors import InputError
from monai_lung.files import written_whole

Record = TypeVar("Record")

MAPPED_FILES = 4  # each holds a file descriptor, and the pages that were read from it
REMEMBERED_LAYOUTS = 4096
ALIGNMENT_BYTES = 64


class DiskCache(Generic[Record]):
    """`cache[index]` is `make(index)`: a list of `kind`, a dataclass of arrays, lists of arrays, numbers and None.

    An entry that is missing or cut short is made again. The folder must be for one `make` alone, which
    `TrainingRun.cache_dir` is. The arrays are read-only.
    """

    def __init__(self, folder: Path | str, kind: type[Record], make: Callable[[int], list[Record]]) -> None:
        self.folder = Path(folder).absolute()
        self.kind: Any = kind
        self.make = make

    def __getitem__(self, index: int) -> list[Record]:
        path = f"{self.folder}/{index}.arrays"
        try:
            return _read(path, self.kind)
        except (OSError, TypeError, ValueError):  # NumPy raises TypeError for a buffer that is too small
            _write(Path(path), [vars(record) for record in self.make(index)])
            return _read(path, self.kind)


def close_caches() -> None:
    """A mapped file keeps its space on the disk, and Windows cannot delete it."""
    _read.cache_clear()


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT_BYTES


def _write(path: Path, records: list[dict[str, Any]]) -> None:
    """One line of JSON, in which each array is its type, shape and offset; then the arrays. Nothing is pickled."""
    arrays: list[np.ndarray] = []

    def describe(array: np.ndarray) -> dict[str, Any]:
        offset = sum(_aligned(earlier.nbytes) for earlier in arrays)
        arrays.append(np.ascontiguousarray(array))
        return {"array": [array.dtype.str, array.shape, offset]}

    header = json.dumps(records, default=describe).encode() + b"\n"
    try:
        with written_whole(path) as temporary, temporary.open("wb") as file:
            for part in (header, *arrays):
                file.write(bytes(-file.tell() % ALIGNMENT_BYTES))
                file.write(part)  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(f"Cannot write the cache in {path.parent}: {error.strerror}. Try --cache_dir.") from error


@lru_cache(MAPPED_FILES)
def _read(path: str, kind: Any) -> list[Any]:
    with io.FileIO(path) as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    layout = _layout(content.readline())
    return [kind(**{name: _restored(value, content) for name, value in fields.items()}) for fields in layout]


def _restored(value: Any, content: mmap.mmap) -> Any:
    if isinstance(value, tuple):
        return np.ndarray(value[0], value[1], content, value[2])
    return [_restored(part, content) for part in value] if isinstance(value, list) else value


@lru_cache(REMEMBERED_LAYOUTS)
def _layout(header: bytes) -> list[dict[str, Any]]:
    """The records, with each array as (shape, type, offset in the file)."""

    def located(fields: dict[str, Any]) -> Any:
        if "array" not in fields:
            return fields
        dtype, shape, offset = fields["array"]
        return shape, np.dtype(dtype), _aligned(len(header)) + offset

    return json.loads(header, object_hook=located)
