"""Sees which of the project's files a build reads, and who reads them."""

import os
import posixpath
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from wheelyard.build.job import Job

if sys.platform == "linux":
    from inotify_simple import INotify, flags


class Reads(msgspec.Struct, frozen=True):
    """Files and folders by their path in the source; the top folder is the empty path."""

    packed: set[str]
    """Opened by the backend's own code for finding and copying files."""
    by_python: set[str]
    """Opened by any other Python code."""
    by_others: set[str]
    """Opened by compilers, CMake, shells or anything else; or moved, linked or deleted."""
    copies: set[str]
    """Python files elsewhere in the job's folder that were run or read, like those in build/lib."""


class Watch:
    """The kernel counts every open, and Python's audit hook (startup.py) says which of them were the backend's."""

    def __init__(self, job: Job, *, is_on: bool) -> None:
        self._job = job
        self._is_on = is_on
        self._opens: Counter[str] = Counter()
        self._folders: dict[int, str] = {}
        self._is_complete = False
        self._inotify: Any = None
        self._done = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        # Past the kernel's limits on watches, every file counts as read.
        with suppress(OSError):
            if sys.platform == "linux" and self._is_on:
                self._inotify = INotify()
                changes = flags.MOVED_FROM | flags.ATTRIB | flags.DELETE
                # With closes between them, two opens of one file are not merged into one event.
                self._watch_folders(flags.OPEN | flags.CLOSE_NOWRITE | changes)
                self._thread = threading.Thread(target=self._follow, args=(flags, changes))
                self._thread.start()
        return self

    def _watch_folders(self, mask: int) -> None:
        sources = self._job.run.sources.listing
        for folder in {*sources.folders, *((checkout / ".git").as_posix() for checkout in sources.checkouts)}:
            path = self._job.source_copy / folder
            if path.is_dir():
                self._folders[self._inotify.add_watch(path, mask)] = folder
        self._is_complete = True

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread:
            self._thread.join()
        if self._inotify:
            self._inotify.close()

    def _follow(self, flags: Any, changes: int) -> None:
        while True:
            is_last = self._done.is_set()
            events = self._inotify.read(timeout=0 if is_last else 20)
            for event in events:
                folder = self._folders.get(event.wd, "")
                if event.mask & flags.Q_OVERFLOW:
                    self._is_complete = False
                elif event.mask & changes or (
                    event.mask & flags.OPEN and not (event.name and event.mask & flags.ISDIR)
                ):
                    self._opens[posixpath.join(folder, event.name) if event.name else folder] += 1
            if is_last and not events:
                return

    def reads(self) -> Reads:
        job, sources = self._job, self._job.run.sources.listing
        source, folder = f"{job.source_copy}/", f"{job.folder}/"
        packed, by_python, copies = Counter[str](), Counter[str](), set()
        for entry in _entries(job.folder / "trace"):
            kind, path = entry[0], entry[1:]
            if f"{path}/".startswith(source):
                (packed if kind == "P" else by_python)[path[len(source) :]] += 1
            if kind != "P" and path.startswith(folder) and path.endswith(".py"):
                copies.add(path)
        by_others = set(self._opens - packed - by_python)
        # A count that is too high for one file may hide another program's read of the next.
        excess = (packed + by_python - self._opens).keys() & set(sources.files)
        if not self._is_complete or any(not (job.source_copy / name).is_symlink() for name in excess):
            by_others = {*sources.files, *sources.folders, ".git"}
        return Reads(set(packed), set(by_python), by_others, copies)


def _entries(log: Path) -> list[str]:
    return list(filter(None, os.fsdecode(log.read_bytes()).split("\0"))) if log.is_file() else []
