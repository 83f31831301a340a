"""Calling SimpleITK, whose codecs report trouble by printing it and often carry on with wrong voxels."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2
_DAMAGE = re.compile(r"corrupt JPEG|premature end|uncompress failed|not read completely", re.IGNORECASE)
_one_at_a_time = threading.Lock()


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
