"""Writing files whole, and recognising them again."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import sleep
from typing import Any, TypeVar

from monai_lung.zips import open_file

T = TypeVar("T")

WAITS_S = (0.01, 0.03, 0.1, 0.3, 0.6)
LONGEST_KEPT_NAME = 50  # letters, of up to four bytes each; with more added, a name could pass the disk's limit


def patiently(action: Callable[..., T], *arguments: Any) -> T:
    """Windows refuses to replace a file while it is read, as by a virus scanner or another of our processes."""
    for wait_s in WAITS_S if sys.platform == "win32" else ():
        try:
            return action(*arguments)
        except PermissionError:
            sleep(wait_s)
    return action(*arguments)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` on success, so that a killed run leaves no half file.

    The temporary name is hidden and keeps the extension, from which writers take the format.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    name = path.name
    if len(name) > LONGEST_KEPT_NAME:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()[:16] + name[-16:]
    temporary = path.with_name(f".partial-{os.getpid()}-{name}")
    try:
        yield temporary
        patiently(temporary.replace, path)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk's error names no file
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
