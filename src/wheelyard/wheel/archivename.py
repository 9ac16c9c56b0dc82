"""The file names of archives."""

import re
from pathlib import Path

import msgspec
from packaging.version import Version

from wheelyard.errors import InputError
from wheelyard.wheel.name import parse_version

NAME = re.compile(r"[A-Za-z]\w*(?:-[A-Za-z]\w*)*", re.ASCII)
_FILE_NAME = re.compile(rf"({NAME.pattern})-(\d[^-]*)(?:-(\d[\w.]*))?-([a-z]\w*)\.zip", re.ASCII)


class ArchiveName(msgspec.Struct, frozen=True):
    name: str
    version: Version
    build: str
    platform: str

    @classmethod
    def of(cls, path: Path) -> "ArchiveName":
        if not (match := _FILE_NAME.fullmatch(path.name)):
            raise InputError(
                f"{path}: this is not an archive's name", "It is like libtorch-2.14.1+cpu-linux_x86_64.zip."
            )
        return cls(match[1], parse_version(match[2], str(path)), match[3] or "", match[4])

    @property
    def latest(self) -> str:
        label = f"+{self.version.local}" if self.version.local else ""
        return f"{self.name}-latest{label}-{self.platform}.zip"

    def __str__(self) -> str:
        return "-".join(filter(None, (self.name, str(self.version), self.build, self.platform))) + ".zip"
