from contextlib import contextmanager
from unittest.mock import patch

import pytest


@contextmanager
def file_size_limit(size):
    """As on a full disk, a write past `size` bytes is cut short. Python would keep bytecode that was cut so."""
    resource = pytest.importorskip("resource")  # Windows has no such limit
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with patch("sys.dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
