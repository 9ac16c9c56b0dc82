"""An open wheel."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelyard.errors import InputError
from wheelyard.wheel import record
from wheelyard.wheel.headers import Headers
from wheelyard.wheel.inflate import MemberStream, read_member
from wheelyard.wheel.name import WheelName, normalize
from wheelyard.wheel.zipformat import Member
from wheelyard.wheel.zipreader import MOST_MEMBERS, DamagedArchiveError, ZipReader

MOST_TEXT_BYTES = 256 << 20
_MOST_LINES = 2 * MOST_MEMBERS
_LONGEST_NAME = 4096

# For names joined by NUL, so that one search covers a whole wheel.
_ESCAPE = re.compile(r"\0(?:[/\\\0]|[A-Za-z]:)|[\0/\\]\.\.[\0/\\]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


def wheels_in(path: Path) -> list[Path]:
    """The wheel itself, or those under the folder."""
    wheels = sorted(path.rglob("*.whl")) if path.is_dir() else [path]
    if not wheels:
        raise InputError(f"{path}: there is no wheel in this folder")
    return wheels


def unsafe_name(names: list[str]) -> str | None:
    """The first name that would not land inside the folder that the wheel is installed to."""

    def any_unsafe(some: list[str]) -> bool:
        return bool(_ESCAPE.search("\0".join(["", *some, ""])) or _CONTROL_CHARACTER.search("".join(some)))

    return next((name for name in names if any_unsafe([name])), None) if any_unsafe(names) else None


def _project_of(folder: str) -> str:
    return normalize(folder.rpartition(".")[0].rpartition("-")[0])


class Wheel(ZipReader):
    """A zip file with a wheel's name and a .dist-info folder. `members` holds its files, not its folders."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder, not a wheel", f"Name its wheels: {path / '*.whl'}")
        super().__init__(path)
        try:
            self.name = WheelName.of(path)
            self.members = self._index_files()
            self.dist_info = self._find_dist_info()
        except BaseException:
            self.__exit__()
            raise

    def contents(self, name: str) -> bytes:
        """A member that is small enough to hold in memory."""
        member = self.members[name]
        if member.size > MOST_TEXT_BYTES:
            raise InputError(f"{self.path}: {name} is too large", f"The limit is {MOST_TEXT_BYTES >> 20} MiB.")
        return read_member(self, member)

    def chunks(self, name: str) -> Iterable[bytes]:
        member = self.members[name]
        return [read_member(self, member)] if member.size < 1 << 20 else MemberStream(self, member)

    def extract(self, name: str, destination: Path) -> None:
        with destination.open("wb") as file:
            file.writelines(self.chunks(name))

    def info(self, file: str) -> bytes:
        """A file of the .dist-info folder; empty if there is none."""
        name = f"{self.dist_info}/{file}"
        data = self.contents(name) if name in self.members else b""
        if len(data) > _MOST_LINES and max(data.count(b"\n"), data.count(b"\r")) > _MOST_LINES:
            raise InputError(f"{self.path}: {name} has too many lines", f"The limit is {_MOST_LINES:,}.")
        return data

    @cached_property
    def metadata(self) -> Headers:
        return Headers(self.info("METADATA"))

    @cached_property
    def stated_version(self) -> Version | None:
        """METADATA's version, if it is a valid one."""
        try:
            return Version(self.metadata.get("Version"))
        except InvalidVersion:
            return None

    @cached_property
    def record(self) -> dict[str, tuple[str, str]]:
        return record.parse(self.info("RECORD"))

    @cached_property
    def top_folders(self) -> set[str]:
        return {name.partition("/")[0] for name in self.members if "/" in name}

    @cached_property
    def data(self) -> str:
        """The name that the .data folder has, or would have."""
        expected = self.dist_info.removesuffix("dist-info") + "data"
        project = normalize(self.name.project)
        respelt = (top for top in sorted(self.top_folders) if top.endswith(".data") and _project_of(top) == project)
        return expected if expected in self.top_folders else next(respelt, expected)

    def _index_files(self) -> dict[str, Member]:
        names = [entry.name for entry in self.entries]
        if max(map(len, names), default=0) > _LONGEST_NAME:
            raise InputError(f"{self.path}: a member's path is too long", f"The limit is {_LONGEST_NAME:,} characters.")
        if (name := unsafe_name(names)) is not None:
            raise DamagedArchiveError(
                self.path,
                f"the member {name!r} is not a plain path inside the wheel",
                "Do not install this file. Build the wheel again with a standard backend.",
            )
        files = [entry for entry in self.entries if entry.name[-1] != "/"]
        members = {entry.name: entry for entry in files}
        if len(members) < len(files):
            for entry in files:
                if (entry.crc, entry.size) != (members[entry.name].crc, members[entry.name].size):
                    raise self.damaged(f"two different files are both named {entry.name}")
        return members

    def _find_dist_info(self) -> str:
        folders = sorted(
            folder
            for folder in self.top_folders
            if folder.endswith(".dist-info")
            and all(f"{folder}/{file}" in self.members for file in ("METADATA", "WHEEL"))
        )
        if len(folders) > 1:
            project = normalize(self.name.project)
            folders = [folder for folder in folders if _project_of(folder) == project]
        if len(folders) != 1:
            raise InputError(
                f"{self.path}: this zip file is not a wheel",
                "A wheel has one .dist-info folder of its own, with METADATA and WHEEL in it.",
            )
        return folders[0]
