"""A wheel's pending changes, written in one pass."""

import stat
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from wheelyard.errors import InputError
from wheelyard.files import atomic_write, source_date
from wheelyard.wheel import record
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.deflating import DEFAULT_LEVEL
from wheelyard.wheel.headers import Headers
from wheelyard.wheel.zipformat import STORED, UNIX, Member
from wheelyard.wheel.zipwriter import ZipWriter

Contents = bytes | Path

_SHA256_ROW_LENGTH = len("sha256=") + 43
REUSE_FILE = "wheelyard-reuse.json"


class Draft:
    """Change `name`, `metadata` and members freely; `write` makes everything agree with them.

    Members go by their names in the source wheel, also in .dist-info and .data.
    """

    def __init__(self, source: Wheel) -> None:
        self.source = source
        self.metadata = Headers(source.info("METADATA"))
        self.wheel_file = Headers(source.info("WHEEL"))
        self.members = dict(source.members)
        self.name = source.name
        self.digests: Mapping[str, str] = {}
        """Hashes already measured from the source."""
        self.trusts_record = False
        """Whether a plausible row of the source's RECORD spares hashing a member."""
        self.version_is_chosen = False
        """Whether the user has settled a source whose file name and METADATA disagree."""
        self.departs_from_build = False
        """Whether a change leaves a wheel that its sources would not give, and that `build` must not reuse."""
        self._contents: dict[str, Contents] = {}
        stated = source.stated_version
        if stated and stated.public == str(self.name.version):
            self.name = replace(self.name, version=stated)

    def put(self, name: str, contents: Contents, *, executable: bool = False) -> None:
        """Add a member, or replace its contents and keep its mode."""
        if name not in self.members:
            timestamp = self.source.members[f"{self.source.dist_info}/METADATA"].timestamp
            mode = stat.S_IFREG | (0o755 if executable else 0o644)
            self.members[name] = Member(name, STORED, timestamp, 0, 0, 0, 0, UNIX, mode << 16)
        self._contents[name] = contents

    def put_info(self, file: str, contents: Contents) -> None:
        self.put(f"{self.source.dist_info}/{file}", contents)

    def delete(self, name: str) -> None:
        self.members.pop(name, None)
        self._contents.pop(name, None)

    def contents(self, name: str) -> Contents | None:
        """What was put under this name, if anything."""
        return self._contents.get(name)

    def write(self, folder: Path, level: int = DEFAULT_LEVEL) -> Path:
        """Write the wheel into `folder`. Untouched members are copied still compressed."""
        self._settle_identity()
        is_changed = bool(self._contents) or self.members.keys() != self.source.members.keys()
        if is_changed and self.departs_from_build:
            self.delete(f"{self.source.dist_info}/{REUSE_FILE}")
        path = folder / str(self.name)
        overwrites_source = path.exists() and path.samefile(self.source.path)
        if overwrites_source and is_changed:
            raise InputError(f"{path}: the result would replace its own input", "Choose another folder with -w.")
        if not overwrites_source:
            with atomic_write(path) as file, ZipWriter(file, self.source, level) as writer:
                self._write_members(writer)
        return path

    def _settle_identity(self) -> None:
        name = self.name
        stated, named = self.source.stated_version, self.source.name.version
        if not self.version_is_chosen and not (stated and Version(stated.public) == Version(named.public)):
            raise InputError(
                f"{self.source.path}: the file name has version {named}, but METADATA {stated or 'no valid one'}",
                "Say which is right with `wheelyard edit --version`.",
            )
        if str(name.version) != self.metadata.get("Version"):
            self.metadata.set("Version", [str(name.version)])
        if sorted(self.wheel_file.all("Tag")) != sorted(name.tags):
            self.wheel_file.set("Tag", name.tags)
        self.wheel_file.set("Build", [name.build] if name.build else [])
        if name.platform_tags != self.source.name.platform_tags and "any" not in name.platform_tags:
            self.wheel_file.set("Root-Is-Purelib", ["false"])
        for file, headers in (("METADATA", self.metadata), ("WHEEL", self.wheel_file)):
            if bytes(headers) != self.source.info(file):
                self.put_info(file, bytes(headers))

    def _write_members(self, writer: ZipWriter) -> None:
        dist_info = self.source.dist_info + "/"
        renames = {dist_info: f"{self.name.stem}.dist-info/", self.source.data + "/": f"{self.name.stem}.data/"}
        renamed = tuple(renames)
        timestamp = _source_date()
        self.put_info("RECORD", b"")
        record_member = self.members[dist_info + "RECORD"]
        # Signatures cover the old RECORD, so they cannot stay.
        left_out = {dist_info + file for file in ("RECORD", *record.SIGNATURES)}

        def final(member: Member) -> Member:
            if member.name.startswith(renamed):
                top, _, rest = member.name.partition("/")
                member = replace(member, name=renames[top + "/"] + rest)
            return replace(member, timestamp=timestamp) if timestamp else member

        rows: list[tuple[str, str, int | str]] = []
        for name in sorted(self.members, key=lambda name: name.startswith(dist_info)):
            original = self.members[name]
            if name in left_out:
                continue
            member = final(original) if timestamp or name.startswith(renamed) else original
            if name in self._contents:
                writer.add(member, self._contents[name])
                rows.append((member.name, *_measure(self._contents[name])))
            else:
                writer.copy(member, original)
                rows.append((member.name, self._digest(original, dist_info), member.size))
        record_member = final(record_member)
        writer.add(record_member, record.render([*rows, (record_member.name, "", "")]))

    def _digest(self, member: Member, dist_info: str) -> str:
        if measured := self.digests.get(member.name):
            return measured
        listed, size = self.source.record.get(member.name, ("", "")) if self.trusts_record else ("", "")
        # Scripts that edit .dist-info and forget RECORD are common, and its files are small.
        if (
            len(listed) == _SHA256_ROW_LENGTH
            and size == str(member.size)
            and listed.startswith("sha256=")
            and not member.name.startswith(dist_info)
            and not self._is_newer_than_record(member)
        ):
            return listed
        return record.digest(self.source.chunks(member.name))

    def _is_newer_than_record(self, member: Member) -> bool:
        """As a file is that another tool has changed or put into the finished wheel."""
        listing = self.source.members[f"{self.source.dist_info}/RECORD"]
        return member.timestamp > listing.timestamp


def _measure(contents: Contents) -> tuple[str, int]:
    if isinstance(contents, bytes):
        return record.digest([contents]), len(contents)
    return record.digest_file(contents), contents.stat().st_size


def _source_date() -> int | None:
    """SOURCE_DATE_EPOCH as a DOS timestamp, which spans the years 1980 to 2107."""
    if (seconds := source_date()) is None:
        return None
    year, month, day, hour, minute, second, *_ = time.gmtime(min(max(seconds, 315532800), 4354819199))
    return (year - 1980) << 25 | month << 21 | day << 16 | hour << 11 | minute << 5 | second // 2
