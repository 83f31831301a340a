"""Work on several cores. Threads are enough, since NumPy, SciPy, SimpleITK and ONNX Runtime release Python's lock."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MOST_THREADS = 4  # more would queue for Python's lock between the calls


def usable_cores() -> int:
    """The cores that this process may run on, or OMP_NUM_THREADS, which torchrun and job schedulers set."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    return min(usable_cores(), MOST_THREADS)


def map_on_threads(function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """The answers in the items' order. An error is that of the first item to have one, and no call outlives it."""
    if thread_count() == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The items, of which the next is made while the caller works on the last. None of them may be None."""
    if thread_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def together(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """What each function returns. The first runs on the caller's thread, where Ctrl+C reaches it, beside the others."""
    if thread_count() == 1:
        return [function() for function in (first, *others)]
    with ThreadPoolExecutor(thread_count() - 1) as pool:
        futures = [pool.submit(function) for function in others]
        return [first(), *(future.result() for future in futures)]
