"""`wheelyard-reuse.json`: what a wheel was made from.

It names nothing of the builder's: source files and conditions appear only as short hashes.
"""

import hashlib
import stat
from pathlib import Path

import msgspec

from wheelyard.wheel import record

LIGHT_SUFFIXES = (".py", ".pyi", ".md", ".rst")
"""Python files and docs: the only ones that can change without the backend."""


class ReuseRecord(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    project: str
    """A hash of its name and its place in the tree."""
    conditions: dict[str, str]
    """A hash of each thing beside the sources that the wheel depends on."""
    embeds_version: bool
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
        return cls(record.digest_file(path), bool(status.st_mode & 0o100), is_link)

    @property
    def state(self) -> str:
        return short_hash(self.digest, self.is_executable)
