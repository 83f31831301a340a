"""Calling SimpleITK, whose codecs report trouble by printing it and often carry on with wrong voxels."""

import locale
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_lung.errors import InputError

_STDERR = 2
_DAMAGE = re.compile(r"corrupt JPEG|premature end|uncompress failed|not read completely", re.IGNORECASE)
_one_at_a_time = threading.Lock()


def itk_name(path: Path) -> str:
    """The path for SimpleITK, which aborts the process on a name that is not UTF-8, as old zip files leave them."""
    if re.search(r"[\ud800-\udfff]", str(path)):
        raise InputError(f"The path {str(path)!a} is not UTF-8 text. Rename the file or folder with the odd letters.")
    if sys.platform == "win32" and not str(path).isascii():
        # SimpleITK passes names on as UTF-8, which Windows' C library takes for its code page unless told.
        locale.setlocale(locale.LC_CTYPE, "en_US.UTF-8")
    return str(path)


@contextmanager
def checked_itk() -> Iterator[None]:
    """Keep what the C++ code prints off the terminal, and raise RuntimeError if it speaks of damaged data."""
    with _one_at_a_time, tempfile.TemporaryFile() as printed:
        terminal = os.dup(_STDERR)
        os.dup2(printed.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(terminal, _STDERR)
            os.close(terminal)
        printed.seek(0)
        complaint = printed.read().decode(errors="replace")
    if _DAMAGE.search(complaint):
        raise RuntimeError(complaint)
