"""The folder of one job, which no process of an earlier job can write to.

Its path is the same from run to run, since paths end up in objects. But a path is used again only after a job that
ended in order and left no process behind. Otherwise it is retired, because an orphan may still hold it.
"""

import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from wheelyard.errors import WheelyardError
from wheelyard.files import cache_dir, command_cache_dir, remove_tree

JOB_VARIABLE = "WHEELYARD_JOB"
"""Marks the processes of a job, with its folder."""


@contextmanager
def work_folder(name: str) -> Iterator[Path]:
    """In the cache, so that uv can link packages from there and need not copy them."""
    folder, lock = _claim(name)
    ended_in_order = False
    try:
        with _watchdog(folder):
            try:
                yield folder
                ended_in_order = True
            except WheelyardError:
                ended_in_order = True
                raise
    finally:
        had_survivors = end_processes(folder)
        remove_tree(folder)
        if ended_in_order and not had_survivors and not folder.exists():
            _in_use_mark(folder).unlink(missing_ok=True)
        lock.release()


def _claim(name: str) -> tuple[Path, filelock.BaseFileLock]:
    for number in itertools.count():
        folder = command_cache_dir("work") / f"{name}-{number}"
        lock = filelock.FileLock(f"{folder}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            continue
        if not _in_use_mark(folder).exists() and not folder.exists():
            break
        clear_abandoned(folder)
        lock.release()
    _in_use_mark(folder).touch()
    folder.mkdir()
    return folder, lock


def _in_use_mark(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.used")


def clear_abandoned(folder: Path) -> None:
    """End and delete what a killed job left. Its path stays retired."""
    if folder.exists():
        _in_use_mark(folder).touch()
        end_processes(folder)
        remove_tree(folder)
    forget_bytecode(folder)


def bytecode_folder() -> Path:
    """Environments are new each time, at paths that are not; so torch's modules compile only once."""
    return cache_dir("bytecode")


def forget_bytecode(folder: Path) -> None:
    """Python tells a changed file by its size and its second, and a quick edit can keep both."""
    shutil.rmtree(bytecode_folder() / folder.relative_to(folder.anchor), ignore_errors=True)


def end_processes(folder: Path) -> bool:
    """Kill the job's processes. Says whether any process, the job's or not, still had to do with the folder."""
    import psutil

    found = False
    for other in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if other.pid != os.getpid() and other.environ().get(JOB_VARIABLE) == str(folder):
                found = True
                other.kill()
            elif any(f"{folder}{os.sep}" in f"{text}{os.sep}" for text in (other.cwd(), *other.cmdline())):
                found = found or other.pid != os.getpid()
    return found


@contextmanager
def _watchdog(folder: Path) -> Iterator[None]:
    """A shell that ends the job's processes if this one is killed, so that they do not compile on for hours."""
    if os.name != "posix":
        yield
        return
    code = (
        f"import pathlib, sys; sys.path[:0] = {[str(Path(__file__).parents[2])]!a}; "
        f"from {__name__} import end_processes; end_processes(pathlib.Path(sys.argv[1]))"
    )
    command = ["/bin/sh", "-c", 'read -r _ || exec "$@"', "watchdog", sys.executable, "-I", "-c", code, str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as shell:
        try:
            yield
        finally:
            shell.communicate(b"\n")
