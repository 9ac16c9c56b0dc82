"""What each compile of a build spent, and how it differed from the earlier compiles of its source."""

import hashlib
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from wheelyard.build.compiler.meter import JOURNAL
from wheelyard.errors import listing
from wheelyard.files import atomic_write, cache_dir

_KEPT_FOR_A_SOURCE = 12


class Setting(msgspec.Struct, frozen=True):
    """What a variant gives all its compiles."""

    python: str = ""
    torch: str = ""
    toolchain: str = ""


class Compile(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of the launcher's journal."""

    source: str
    outcome: str
    """`hit`, `miss`, `uncached`, `failed`, or `deferred` to another shard."""
    seconds: dict[str, float] = {}
    memory: int = 0
    reason: str = ""
    """Why it cannot be cached."""
    architectures: list[str] = []
    flags: str = ""
    files: dict[str, str] = {}
    """The digests of the project's files that it read."""
    uses_python: bool = False
    uses_torch: bool = False
    shares_kernels: bool = False
    """Whether it took device code that another torch had left."""
    is_precompiled: bool = False
    setting: Setting = Setting()


class CacheStats(msgspec.Struct, frozen=True):
    hits: int = 0
    misses: int = 0

    @classmethod
    def of(cls, compiles: list[Compile]) -> "CacheStats":
        hits = sum(one.outcome == "hit" for one in compiles)
        return cls(hits, len(compiles) - hits)

    def __str__(self) -> str:
        total = self.hits + self.misses
        return f"{self.hits / total:.0%} of {total}" if total else "-"


def read_journal(folder: Path) -> list[Compile]:
    journal = folder / JOURNAL
    return msgspec.json.Decoder(Compile).decode_lines(journal.read_bytes()) if journal.is_file() else []


def seconds_by_tool(compiles: list[Compile]) -> dict[str, float]:
    return _totals(item for one in compiles for item in one.seconds.items())


def seconds_by_source(compiles: list[Compile]) -> dict[str, float]:
    return _totals((one.source, sum(one.seconds.values())) for one in compiles)


def _totals(timings: Iterable[tuple[str, float]]) -> dict[str, float]:
    """The largest first."""
    totals: dict[str, float] = {}
    for name, seconds in timings:
        totals[name] = totals.get(name, 0) + seconds
    return {name: round(totals[name], 1) for name in sorted(totals, key=lambda name: -totals[name])}


class History:
    """A project's latest misses. It only orders and explains the work, so nothing is lost with it."""

    def __init__(self, project: Path) -> None:
        self._file = cache_dir("history") / hashlib.sha256(bytes(project)).hexdigest()[:16]
        self._lock = threading.Lock()
        self._by_source: dict[str, list[Compile]] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._by_source = msgspec.json.decode(self._file.read_bytes(), type=dict[str, list[Compile]])

    def seconds(self, source: str) -> float | None:
        return max((sum(one.seconds.values()) for one in self._by_source.get(source, ())), default=None)

    def memory(self, source: str) -> int | None:
        return max((one.memory for one in self._by_source.get(source, ())), default=None)

    def add(self, compiles: list[Compile], setting: Setting) -> dict[str, str]:
        """Why each source that missed the cache did."""
        missed = [
            msgspec.structs.replace(one, setting=setting) for one in compiles if one.outcome in ("miss", "uncached")
        ]
        with self._lock:
            reasons = {one.source: _reason(one, self._by_source.get(one.source, [])) for one in missed}
            for one in missed:
                self._by_source[one.source] = [one, *self._by_source.get(one.source, ())][:_KEPT_FOR_A_SOURCE]
            if missed:
                with atomic_write(self._file) as file:
                    file.write(msgspec.json.encode(self._by_source))
        return dict(sorted(reasons.items()))


def _reason(miss: Compile, earlier: list[Compile]) -> str:
    if miss.reason:
        return miss.reason
    comparisons = [_differences(miss, other) for other in earlier if other.outcome == "miss"]
    if not comparisons:
        return "first compile"
    fewest = min(comparisons, key=len)
    reason = "; ".join(fewest) or "a library's header changed, or the object left the cache"
    return f"{reason} (its kernels came from the cache)" if miss.shares_kernels else reason


def _differences(miss: Compile, other: Compile) -> list[str]:
    found = []
    changed = sorted(name for name, _ in miss.files.items() - other.files.items())
    if miss.source in changed:
        found.append("it was edited")
    elif changed:
        found.append(f"{listing(changed, 3)} changed")
    is_another_torch = miss.uses_torch and miss.setting.torch != other.setting.torch
    if is_another_torch:
        found.append("another torch")
    if miss.uses_python and miss.setting.python != other.setting.python:
        found.append("it uses Python's headers")
    if miss.setting.toolchain != other.setting.toolchain:
        found.append("another compiler or toolkit")
    if miss.architectures != other.architectures:
        found.append("other GPU architectures")
    # Each torch brings flags of its own.
    if miss.flags != other.flags and not is_another_torch:
        found.append("other flags")
    return found
