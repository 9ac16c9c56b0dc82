"""An ELF file's header, segments and sections (System V ABI, chapters 4 and 5)."""

import sys
from array import array
from collections.abc import Sequence
from functools import cache
from struct import Struct

import msgspec

from wheelyard.binary.source import DamagedBinaryError, Source, read_exactly, read_record

MAGIC = b"\x7fELF"
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
PT_GNU_STACK = 0x6474E551
SHT_NOBITS, SHT_DYNSYM = 8, 11

_MOST_STRING_BYTES = 1 << 28


class Segment(msgspec.Struct, frozen=True, gc=False):
    kind: int
    flags: int
    offset: int
    address: int
    size: int
    memory_size: int
    alignment: int


class Section(msgspec.Struct, frozen=True, gc=False):
    name: str
    kind: int
    address: int
    offset: int
    size: int


class Strings:
    """A string table. Its budget stops a damaged file that points every name at one long string."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._budget = min(_MOST_STRING_BYTES, 64 * len(data) + (1 << 20))

    def __getitem__(self, offset: int) -> str:
        end = self.data.find(0, offset)
        self._budget -= end - offset
        if end < 0 or self._budget < 0:
            raise DamagedBinaryError("a name lies outside its string table")
        return self.data[offset:end].decode(errors="replace")


@cache
def _struct(spelling: str) -> Struct:
    return Struct(spelling)


class Layout:
    def __init__(self, source: Source) -> None:
        self.source = source
        identity = read_exactly(source, 0, 16, "the ELF header")
        if identity[:4] != MAGIC or identity[4] not in (1, 2) or identity[5] not in (1, 2):
            raise DamagedBinaryError("the ELF header names no known class or byte order")
        self.bits = 32 * identity[4]
        self.little_endian = identity[5] == 1
        (
            self.file_type, self.machine, _, _, self._segments_at, self._sections_at, self.flags,
            _, _, self._segment_count, _, self._section_count, self._names_index,
        ) = read_record(source, 16, self.struct("HHIWWWIHHHHHH"), "the ELF header")  # fmt: skip

    def struct(self, fields: str) -> Struct:
        """A record in the file's byte order; `W` is a word of the file's class."""
        return _struct(("<" if self.little_endian else ">") + fields.replace("W", "Q" if self.bits == 64 else "I"))

    def table(self, offset: int, count: int, fields: str, what: str) -> list[tuple[int, ...]]:
        record = self.struct(fields)
        return list(record.iter_unpack(read_exactly(self.source, offset, count * record.size, what)))

    def column(self, table: bytes, field: str, offset: int, record_size: int) -> Sequence[int]:
        """One field of every record, with no Python object for each."""
        values = array(field, table)
        values = values[offset // values.itemsize :: record_size // values.itemsize]
        if self.little_endian != (sys.byteorder == "little"):
            values.byteswap()
        return values

    def segments(self) -> list[Segment]:
        fields = "IIQQQQQQ" if self.bits == 64 else "IIIIIIII"
        rows = self.table(self._segments_at, self._segment_count, fields, "the program header table")
        if self.bits == 32:
            rows = [(row[0], row[6], *row[1:6], row[7]) for row in rows]
        return [Segment(*row[:4], *row[5:]) for row in rows]

    def sections(self) -> list[Section]:
        """Empty if the table is stripped or unreadable: the loader does not need it."""
        if not self._sections_at:
            return []
        fields, what = "IIWWWWIIWW", "the section header table"
        try:
            # Counts too large for the header move into the first section's record.
            first = self.table(self._sections_at, 1, fields, what)[0]
            rows = self.table(self._sections_at, min(self._section_count or first[5], 1 << 20), fields, what)
            names_row = rows[first[6] if self._names_index == 0xFFFF else self._names_index]
            names = Strings(read_exactly(self.source, names_row[4], names_row[5], what))
            return [Section(names[row[0]], row[1], *row[3:6]) for row in rows]
        except (DamagedBinaryError, IndexError):
            return []
