"""Threads for the work that releases the GIL: inflating, deflating, hashing and child processes."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker holds some megabytes, and the GIL leaves nothing to gain beyond this many.
_MOST_WORKERS = 16
_FEWEST_IN_A_BATCH = 50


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


def map_waiting(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For many short calls that mostly wait for the disk, so that more threads than cores pay."""
    size = max(_FEWEST_IN_A_BATCH, -(-len(items) // _MOST_WORKERS))
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    with ThreadPoolExecutor(_MOST_WORKERS) as pool:
        return [result for done in pool.map(lambda batch: list(map(function, batch)), batches) for result in done]


def map_in_processes(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For many calls that hold the GIL. Few calls, or a process that cannot safely fork, get threads."""
    workers = min(usable_cpus(), _MOST_WORKERS, len(items) // _FEWEST_IN_A_BATCH)
    if workers < 2 or sys.platform != "linux" or threading.active_count() > 1:
        return map_all(function, items)
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if multiprocessing.current_process().daemon:
        return map_all(function, items)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(function, items, chunksize=_FEWEST_IN_A_BATCH))
