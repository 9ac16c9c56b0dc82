"""`wheelyard-reuse.json`: what a wheel was made from.

It names no source file and no variable's value: both appear only as short hashes.
"""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

import msgspec

from wheelyard.wheel import record

LIGHT_SUFFIXES = (".py", ".pyi", ".md", ".rst")
"""Python files and docs: the only ones that can change without the backend."""


class ReuseRecord(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    conditions: dict[str, str]
    """A hash of each thing beside the sources that the wheel depends on."""
    requirements: list[str]
    outside: list[str]
    uses_git: bool
    own_version: str
    own_build_tag: str
    inputs: dict[str, str]
    """The files that the build used, with their contents' hashes."""
    shipped: dict[str, str]
    """The light files that it only copied, with their member names."""
    unread: dict[str, str]
    """The light files that it never opened, with their folders."""
    rest: str
    """One hash of all other files."""
    readme: str
    """The file that is the description in METADATA, and serves for nothing else."""
    listed: list[str]
    """The folders whose list of files may matter to more than packing."""


def short_hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


class SourceFile(msgspec.Struct, frozen=True):
    digest: str
    """As RECORD spells it."""
    is_executable: bool
    is_link: bool

    @classmethod
    def of(cls, path: Path) -> "SourceFile":
        try:
            status = path.lstat()
            status = path.stat() if (is_link := stat.S_ISLNK(status.st_mode)) else status
        except OSError:
            status = None
        if not status or not stat.S_ISREG(status.st_mode):
            return cls(short_hash(path.readlink() if path.is_symlink() else None), False, True)
        with path.open("rb", buffering=0) as file:
            digest = record.digest(iter(lambda: file.read(min(status.st_size + 1, 1 << 20)), b""))
        return cls(digest, bool(status.st_mode & 0o100), is_link)

    @property
    def state(self) -> str:
        return short_hash(self.digest, self.is_executable)


def fingerprint(paths: Iterable[str]) -> str:
    """Of files and folders outside the project, by size and time, because they can be huge."""
    facts = []
    for top in (Path(path).expanduser() for path in sorted(paths)):
        names = [Path(folder, file) for folder, _, files in os.walk(top) for file in files] if top.is_dir() else [top]
        for path in sorted(names):
            if path.exists() and path.suffix != ".pyc":
                facts.append((path.name, (status := path.stat()).st_size, status.st_mtime_ns))
    return short_hash(facts)
