"""What the cache folder holds, and how it is kept within bounds."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import msgspec

from wheelyard.build.workfolder import clear_abandoned
from wheelyard.errors import FaultError
from wheelyard.files import cache_dir, cache_root, command_cache_root, locked, parse_size, remove_tree
from wheelyard.progress import Progress

DEFAULT_MAX_SIZE = "50GB"
DEFAULT_DAYS = 30
_DAY = 24 * 3600


class _Part(msgspec.Struct, frozen=True):
    holds: str
    entries: str
    """A glob for the pieces that can be removed alone. Empty if the part stays or goes whole."""


# A file with hard links in several parts counts for the first.
_PARTS = {
    "toolchains": _Part("compilers, Pythons and libraries from conda-forge", "*"),
    "conda": _Part("conda-forge's packages and lists", ""),
    "uv": _Part("downloaded Python packages", ""),
    "python": _Part("Pythons that uv fetched", ""),
    "torch": _Part("builds of torch to check against", "*"),
    "ccache": _Part("compiled objects", "[0-9a-f]/[0-9a-f]/*"),
    "headers": _Part("what the preprocessor saw", "*"),
    "history": _Part("what earlier compiles took", "*"),
    "bytecode": _Part("Python bytecode", ""),
    "wheels": _Part("earlier wheels, for reuse", "*/*/*"),
    "containers": _Part("the caches of container builds", "*"),
    "pins": _Part("clones of companion repositories", "*"),
    "templates": _Part("compiled templates", ""),
    "logs": _Part("logs of failed builds", "*.log"),
    "work": _Part("the folders of running builds", "*"),
}


class CachePart(msgspec.Struct, frozen=True):
    name: str
    holds: str
    size: int


class CacheReport(msgspec.Struct, frozen=True):
    folder: Path
    parts: list[CachePart]
    size: int
    max_size: int


class _Entry(msgspec.Struct, frozen=True):
    part: str
    path: Path
    size: int
    last_used: float


def cache_info() -> CacheReport:
    return _report(_entries(), _max_size(None))


def cache_prune(
    *, max_size: str | None = None, older_than_days: float = DEFAULT_DAYS, dry_run: bool = False
) -> CacheReport:
    """Remove what has not been used for so long, then the least recently used until the rest fits.

    The report is of what was removed.
    """
    limit = _max_size(max_size)
    with locked(cache_dir("runs")):
        if _is_in_use():
            raise FaultError(f"a build is using {cache_root()}", "Prune it when that has ended.")
        return _report(_prune(limit, older_than_days, dry_run=dry_run), limit)


@contextmanager
def using_cache(progress: Progress) -> Iterator[None]:
    """Nothing is pruned during the block. After it, the cache is pruned if that is due and nobody else uses it."""
    runs, limit = cache_dir("runs"), _max_size(None)
    own = filelock.FileLock(runs / f"{os.urandom(8).hex()}.lock")
    with locked(runs):
        own.acquire()
    try:
        yield
    finally:
        own.release()
        Path(own.lock_file).unlink(missing_ok=True)
    with locked(runs):
        # Measuring the cache takes seconds.
        stamp = runs / f"pruned-to-{limit}"
        is_due = time.time() - stamp.stat().st_mtime > _DAY if stamp.exists() else any(runs.glob("pruned-to-*"))
        if is_due and _is_in_use():
            return
        if is_due and (removed := _prune(limit, DEFAULT_DAYS, dry_run=False)):
            progress.note("cache", f"removed {sum(entry.size for entry in removed) / 1e9:.1f} GB, least recently used")
        if is_due or not stamp.exists():
            stamp.touch()


def _max_size(given: str | None) -> int:
    return parse_size(given or os.environ.get("WHEELYARD_CACHE_MAX_SIZE") or DEFAULT_MAX_SIZE)


def _is_in_use() -> bool:
    for file in cache_dir("runs").glob("*.lock"):
        try:
            with filelock.FileLock(file, blocking=False):
                pass
        except filelock.Timeout:
            return True
        file.unlink(missing_ok=True)
    return False


def _prune(limit: int, days: float, *, dry_run: bool) -> list[_Entry]:
    entries = sorted(_entries(), key=lambda entry: entry.last_used)
    size, removed = sum(entry.size for entry in entries), []
    for entry in entries:
        is_old = time.time() - entry.last_used > days * _DAY
        # The mark of a retired work folder weighs nothing, and must outlive the processes that it guards against.
        if entry.path.suffix == ".used" and time.time() - entry.last_used < DEFAULT_DAYS * _DAY:
            continue
        if is_old or size > limit or entry.part == "work":
            size -= entry.size
            removed.append(entry)
    for entry in () if dry_run else removed:
        if entry.part == "work" and entry.path.is_dir():
            clear_abandoned(entry.path)
        elif entry.path.is_dir() and not entry.path.is_symlink():
            # Under another name, so that no later run takes half of it for the whole.
            remove_tree(entry.path.rename(entry.path.with_name(f"removed-{os.urandom(8).hex()}")))
        else:
            entry.path.unlink(missing_ok=True)
    if not dry_run:
        for unfinished in cache_root().glob("removed-*"):
            remove_tree(unfinished)
    return removed


def _entries() -> list[_Entry]:
    entries, seen = [], set[int]()
    for name, part in _PARTS.items():
        for folder in dict.fromkeys(root / name for root in (cache_root().resolve(), command_cache_root())):
            paths = folder.glob(part.entries) if part.entries else [folder]
            entries += [_measure(name, path, seen) for path in paths if path.exists() and path.suffix != ".lock"]
    return entries


def _measure(part: str, top: Path, seen: set[int]) -> _Entry:
    """Using a file, or linking it into an environment, changes one of its times."""
    size, last_used, pending = 0, 0.0, [str(top)]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            status = os.lstat(path)
            if status.st_ino not in seen:
                size += status.st_size
            if status.st_nlink > 1:
                seen.add(status.st_ino)
            last_used = max(last_used, status.st_mtime, status.st_ctime if part == "uv" else 0)
            if os.path.isdir(path) and not os.path.islink(path):  # noqa: PTH112, PTH114
                pending += [entry.path for entry in os.scandir(path)]
    return _Entry(part, top, size, last_used)


def _report(entries: list[_Entry], limit: int) -> CacheReport:
    sizes = dict.fromkeys(_PARTS, 0)
    for entry in entries:
        sizes[entry.part] += entry.size
    parts = [CachePart(name, _PARTS[name].holds, size) for name, size in sizes.items() if size]
    return CacheReport(cache_root(), parts, sum(sizes.values()), limit)
