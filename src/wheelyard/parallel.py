"""Threads for the work that releases the GIL: inflating, deflating, hashing and child processes."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker holds some megabytes, and the GIL leaves nothing to gain beyond this many.
_MOST_WORKERS = 16


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_all(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on all cores."""
    if len(items := list(items)) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(min(usable_cpus(), _MOST_WORKERS)) as pool:
        return list(pool.map(function, items))


def map_streaming(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on all cores that holds only a few items and results at a time."""
    workers = min(usable_cpus(), _MOST_WORKERS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
