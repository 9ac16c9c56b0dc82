"""Reads a zip file's directory and its members' raw bytes."""

import os
import struct
from pathlib import Path
from typing import Self

from wheelyard.errors import InputError
from wheelyard.files import read_at
from wheelyard.wheel import zipformat
from wheelyard.wheel.zipformat import CENTRAL_HEADER, END, END64, END64_LOCATOR, LOCAL_HEADER, Member

MOST_MEMBERS = 1_000_000
MOST_DIRECTORY_BYTES = 256 << 20
MOST_EXPANDED_BYTES = 256 << 30

_AGAIN = "Download or build the file again."


class DamagedArchiveError(InputError):
    """The file is a whole zip archive, but it or one of its members is unsound."""

    def __init__(self, path: Path, cause: str, fix: str = _AGAIN) -> None:
        super().__init__(f"{path}: {cause}", fix)
        self.cause = cause


class ZipReader:
    """An open zip file. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        self.descriptor = self._file.fileno()
        try:
            self.size = os.fstat(self.descriptor).st_size
            count, self.directory_offset, directory_size = self._find_directory()
            self.entries = self._read_directory(self.read(self.directory_offset, directory_size), count)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def damaged(self, cause: str) -> DamagedArchiveError:
        return DamagedArchiveError(self.path, cause)

    def read(self, offset: int, size: int) -> bytes:
        data = read_at(self.descriptor, size, offset) if 0 <= offset <= self.size - size else b""
        if len(data) != size:
            raise self.damaged("the archive is truncated")
        return data

    def data_offset(self, member: Member) -> int:
        """Where the member's compressed bytes start."""
        name = member.name.encode()
        header = self.read(member.offset, LOCAL_HEADER.size + len(name))
        magic, *_, name_length, extra_length = LOCAL_HEADER.unpack_from(header)
        if magic != zipformat.LOCAL_MAGIC or name_length != len(name) or not header.endswith(name):
            raise self.damaged(f"the directory does not lead to the data of {member.name}")
        start: int = member.offset + len(header) + extra_length
        if start + member.compressed_size > self.directory_offset:
            raise self.damaged(f"the data of {member.name} is truncated")
        return start

    def _find_directory(self) -> tuple[int, int, int]:
        tail_offset = max(0, self.size - END.size - 0xFFFF)
        tail = self.read(tail_offset, self.size - tail_offset)
        found = tail.rfind(zipformat.END_MAGIC, 0, max(0, len(tail) - END.size + 4))
        if found < 0:
            is_zip = self.size >= 4 and self.read(0, 4) == zipformat.LOCAL_MAGIC
            cause = "the archive is truncated" if is_zip else "this is not a zip archive"
            raise InputError(f"{self.path}: {cause}", _AGAIN)
        *_, count, size, offset, _ = END.unpack_from(tail, found)
        self.end_offset = end = tail_offset + found
        if end >= END64.size + END64_LOCATOR.size:
            magic, _, end64, _ = END64_LOCATOR.unpack(self.read(end - END64_LOCATOR.size, END64_LOCATOR.size))
            if magic == zipformat.END64_LOCATOR_MAGIC:
                *_, count, size, offset = END64.unpack(self.read(end64, END64.size))
                end = end64
        if offset + size != end:
            raise self.damaged("the archive's directory is not where its end record says")
        if count > MOST_MEMBERS or size > MOST_DIRECTORY_BYTES:
            raise InputError(
                f"{self.path}: the archive lists {count:,} members in {size:,} bytes",
                f"The limits are {MOST_MEMBERS:,} members and {MOST_DIRECTORY_BYTES >> 20} MiB of directory.",
            )
        return count, offset, size

    def _read_directory(self, directory: bytes, count: int) -> list[Member]:
        try:
            members = self._parse_directory(directory)
        except (struct.error, IndexError):
            raise self.damaged("the archive's directory is damaged") from None
        except UnicodeDecodeError as error:
            raise self.damaged(f"the member name {error.object!r} is not UTF-8") from None
        # Old writers let the 16-bit count wrap around.
        if count not in (len(members), len(members) & 0xFFFF, 0xFFFF):
            raise self.damaged(f"the archive claims {count} members and lists {len(members)}")
        if sum(member.compressed_size for member in members) > self.directory_offset:
            raise self.damaged("the archive's members overlap")
        if sum(member.size for member in members) > MOST_EXPANDED_BYTES:
            raise InputError(
                f"{self.path}: the archive is too large once unpacked", f"The limit is {MOST_EXPANDED_BYTES >> 30} GiB."
            )
        return members

    def _parse_directory(self, directory: bytes) -> list[Member]:
        # One pass with local names: this loop is a sixth of the time that an edit of torch takes.
        members = []
        unpack, position, end = CENTRAL_HEADER.unpack_from, 0, len(directory)
        while position < end:
            (
                magic, made_by, _, flags, method, timestamp, crc, packed, size,
                name_length, extra_length, comment_length, _, _, attributes, offset,
            ) = unpack(directory, position)  # fmt: skip
            if magic != zipformat.CENTRAL_MAGIC:
                raise struct.error
            name_end = position + 46 + name_length
            name = directory[position + 46 : name_end].decode()
            if extra_length:
                size, packed, offset = _widen([size, packed, offset], directory[name_end : name_end + extra_length])
            if flags & zipformat.ENCRYPTED_FLAG or method not in (zipformat.STORED, zipformat.DEFLATED):
                raise DamagedArchiveError(
                    self.path,
                    f"{name} is encrypted, or compressed by a method other than deflate",
                    "PyPI refuses such wheels too. Pack it again with `wheel pack`.",
                )
            members.append(Member(name, method, timestamp, crc, packed, size, offset, made_by >> 8, attributes))
            position = name_end + extra_length + comment_length
        return members


def _widen(values: list[int], extra: bytes) -> list[int]:
    """Replace each sentinel by the next value of the zip64 field."""
    field = dict(zipformat.extra_fields(extra)).get(zipformat.ZIP64_FIELD, b"")
    wide = list(struct.unpack_from(f"<{len(field) // 8}Q", field))
    return [wide.pop(0) if value == zipformat.ZIP64_SENTINEL else value for value in values]
