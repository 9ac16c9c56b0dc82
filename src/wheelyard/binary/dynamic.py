"""What the dynamic loader reads: the dynamic section, symbols and symbol versions."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec

from wheelyard.binary.layout import SHT_DYNSYM, Layout, Section, Segment, Strings
from wheelyard.binary.source import DamagedBinaryError, read_exactly, read_record, within_limit

DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SONAME, DT_RPATH, DT_RUNPATH = (1, 4, 5, 6, 10, 14, 15, 29)
DT_GNU_HASH, DT_VERSYM, DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB
DT_VERDEF, DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE

_WEAK = 2
_MOST_ENTRIES = 1 << 15
_MOST_SYMBOLS, _MOST_IMPORTS, _MOST_VERSIONS = 4_000_000, 500_000, 4096


class Import(msgspec.Struct, frozen=True, gc=False):
    """An undefined symbol. `library` and `version` are empty unless it is versioned."""

    name: str
    weak: bool
    library: str
    version: str


class Symbols:
    """The dynamic symbol table, kept raw: most callers never ask for its many exports."""

    def __init__(self, names: Sequence[int], sections: Sequence[int], strings: bytes) -> None:
        self._names = names
        self._sections = sections
        self._strings = strings

    def may_name(self, name: str) -> bool:
        """False only if no symbol has this name."""
        return name.encode() + b"\0" in self._strings

    def lacking(self, names: set[str]) -> set[str]:
        """Those that it does not export."""
        return names - self.exports

    @cached_property
    def exports(self) -> frozenset[str]:
        strings = Strings(self._strings)
        try:
            return frozenset(
                strings[name] for name, section in zip(self._names, self._sections, strict=True) if section
            )
        except DamagedBinaryError:
            return frozenset()


NO_SYMBOLS = Symbols([], [], b"")


class Dynamic:
    def __init__(self, layout: Layout, segment: Segment, loads: list[Segment]) -> None:
        self._layout = layout
        self._loads = loads
        count = min(segment.size // (layout.bits // 4), _MOST_ENTRIES)
        entries = layout.table(segment.offset, count, "WW", "the dynamic section")
        self._entries = entries[: next((index for index, entry in enumerate(entries) if not entry[0]), count)]
        self.values = {tag: value for tag, value in self._entries}  # noqa: C416
        size = self.values.get(DT_STRSZ, 0)
        self._strings = Strings(
            read_exactly(layout.source, self._offset(DT_STRTAB), size, "the dynamic string table") if size else b""
        )

    def strings(self, tag: int) -> tuple[str, ...]:
        return tuple(self._strings[value] for kind, value in self._entries if kind == tag)

    def needed_versions(self) -> dict[int, tuple[str, str]]:
        """Each version index with its library and version name."""
        versions, count = {}, 0
        for offset, (_, _, library, first, _) in self._chain(self._offset(DT_VERNEED), "HHIII"):
            for _, (_, _, index, name, _) in self._chain(offset + first, "IHHII"):
                versions[index & 0x7FFF] = (self._strings[library], self._strings[name])
                within_limit(count := count + 1, _MOST_VERSIONS, "symbol versions")
        return versions

    def defined_versions(self) -> frozenset[str]:
        word = self._layout.struct("I")
        return frozenset(
            self._strings[read_record(self._layout.source, offset + record[5], word, "a symbol version")[0]]
            for offset, record in self._chain(self._offset(DT_VERDEF), "HHHHIII")
        )

    def symbols(
        self, sections: list[Section], versions: dict[int, tuple[str, str]]
    ) -> tuple[Symbols, tuple[Import, ...]]:
        if DT_SYMTAB not in self.values:
            return NO_SYMBOLS, ()
        layout = self._layout
        record_size, info_at, section_at = (24, 4, 6) if layout.bits == 64 else (16, 12, 14)
        count = within_limit(self._symbol_count(sections, record_size), _MOST_SYMBOLS, "symbols")
        table = read_exactly(layout.source, self._offset(DT_SYMTAB), count * record_size, "the symbol table")
        names = layout.column(table, "I", 0, record_size)
        defined_in = layout.column(table, "H", section_at, record_size)
        within_limit(defined_in.count(0), _MOST_IMPORTS, "imported symbols")
        version_of = None
        if versions and DT_VERSYM in self.values:
            indexes = read_exactly(layout.source, self._offset(DT_VERSYM), count * 2, "the symbol version table")
            version_of = layout.column(indexes, "H", 0, 2)
        strings, unversioned = self._strings, ("", "")
        imports = tuple(
            Import(
                strings[names[index]],
                table[index * record_size + info_at] >> 4 == _WEAK,
                *(versions.get(version_of[index] & 0x7FFF, unversioned) if version_of else unversioned),
            )
            for index, section in enumerate(defined_in)
            if not section and names[index]
        )
        return Symbols(names, defined_in, strings.data), imports

    def _offset(self, tag: int) -> int:
        """The file offset of the table that `tag` points to; 0 if there is none."""
        if tag not in self.values:
            return 0
        address = self.values[tag]
        for load in reversed(self._loads):
            if load.address <= address < load.address + load.size:
                return address - load.address + load.offset
        raise DamagedBinaryError("the dynamic section points outside the loaded segments")

    def _chain(self, offset: int, fields: str) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Records whose last field is the distance to the next."""
        layout = self._layout.struct(fields)
        for _ in range(4096 if offset else 0):
            record = read_record(self._layout.source, offset, layout, "the symbol version table")
            yield offset, record
            if not record[-1]:
                return
            offset += record[-1]

    def _symbol_count(self, sections: list[Section], record_size: int) -> int:
        """ELF has no field for it: take it from the section, or else from a hash table."""
        for section in sections:
            if section.kind == SHT_DYNSYM and section.address == self.values[DT_SYMTAB]:
                return section.size // record_size
        layout, what = self._layout, "the symbol hash table"
        if DT_GNU_HASH not in self.values:
            return layout.table(self._offset(DT_HASH), 1, "II", what)[0][1] if DT_HASH in self.values else 0
        offset = self._offset(DT_GNU_HASH)
        [(bucket_count, first_hashed, filter_words, _)] = layout.table(offset, 1, "IIII", what)
        offset += 16 + filter_words * layout.bits // 8
        last = max(layout.column(read_exactly(layout.source, offset, 4 * bucket_count, what), "I", 0, 4), default=0)
        if last < first_hashed:
            return first_hashed
        offset += 4 * (bucket_count + last - first_hashed)
        chain = layout.table(offset, min(4096, max(0, layout.source.size - offset) // 4), "I", what)
        return last + 1 + next((step for step, (word,) in enumerate(chain) if word & 1), 0)
