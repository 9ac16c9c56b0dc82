"""Random access to the bytes of a binary, wherever they are."""

from struct import Struct
from typing import Any, BinaryIO, Protocol

MOST_TABLE_BYTES = 256 << 20


class DamagedBinaryError(Exception):
    """The bytes do not follow their format. Callers know the file's name and report it."""


class Source(Protocol):
    size: int

    def read(self, offset: int, size: int) -> bytes: ...


class BytesSource:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size = len(data)

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]


class FileSource:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, 2)

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


def read_exactly(source: Source, offset: int, size: int, what: str) -> bytes:
    if offset < 0 or size < 0 or offset + size > source.size:
        raise DamagedBinaryError(f"{what} lies past the end of the file")
    if size > MOST_TABLE_BYTES:
        raise DamagedBinaryError(f"{what} is larger than the limit of {MOST_TABLE_BYTES >> 20} MiB")
    return source.read(offset, size)


def read_record(source: Source, offset: int, layout: Struct, what: str) -> tuple[Any, ...]:
    return layout.unpack(read_exactly(source, offset, layout.size, what))


def within_limit(count: int, most: int, what: str) -> int:
    if count > most:
        raise DamagedBinaryError(f"it has more than the limit of {most:,} {what}")
    return count
