"""Settings of the whole process, which a command may change and a library must not."""

import atexit
import ctypes
import gc
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGE_BYTES = 4 * 2**20


def tune_memory() -> None:
    # The libraries' modules and tables last to the end, and searching them for cycles is slow, most of all at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Left alone, glibc takes ever larger arrays from each thread's heap, where the next scan cannot use them again.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, LARGE_BYTES)
        mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BYTES)
