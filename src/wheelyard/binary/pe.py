"""The import tables of PE files. Only their few pages are read: a CUDA DLL can pass a gigabyte."""

from collections.abc import Iterator
from struct import Struct

from wheelyard.binary.fatbin import read_fatbins
from wheelyard.binary.othersystems import OtherBinary
from wheelyard.binary.source import DamagedBinaryError, Source, read_record

MAGIC = b"MZ"

_WORD, _DIRECTORY = Struct("<I"), Struct("<II")
_HEADER = Struct("<4xHH12xHHH")
_SECTION = Struct("<8sIIII16x")
_MACHINES = {0x14C: "x86", 0x8664: "amd64", 0xAA64: "arm64"}
_IS_DLL = 0x2000
# By the optional header's magic: where in it the count of directories lies.
_DIRECTORY_COUNTS = {0x10B: 92, 0x20B: 108}
_IMPORTS, _DELAYED_IMPORTS, _DOT_NET = 1, 13, 14
_DESCRIPTORS = {_IMPORTS: Struct("<12xI4x"), _DELAYED_IMPORTS: Struct("<4xI24x")}
_MOST_SECTIONS, _MOST_IMPORTS = 1024, 4096
_FATBIN_SECTION = b".nv_fatb"


def read_pe(source: Source) -> tuple[OtherBinary, ...]:
    """Empty for a .NET assembly, which serves any machine, and for what merely starts with the same two letters."""
    start = _WORD.unpack(source.read(60, 4))[0] if source.size >= 64 else 0
    if source.read(start, 4) != b"PE\0\0":
        return ()
    machine, count, optional_size, flags, magic = read_record(source, start, _HEADER, "the PE header")
    if magic not in _DIRECTORY_COUNTS or count > _MOST_SECTIONS:
        raise DamagedBinaryError("its PE header is damaged")
    table, directories = start + 24 + optional_size, start + 24 + _DIRECTORY_COUNTS[magic]
    sections = [read_record(source, table + n * _SECTION.size, _SECTION, "a section header") for n in range(count)]
    if any(stored and offset + stored > source.size + 511 for _, _, _, stored, offset in sections):
        raise DamagedBinaryError("a section lies past the end of the file")

    def address_of(number: int) -> int:
        is_listed = number < read_record(source, directories, _WORD, "the PE header")[0]
        return (
            int(read_record(source, directories + 4 + 8 * number, _DIRECTORY, "the PE header")[0]) if is_listed else 0
        )

    def offset_of(address: int) -> int:
        for _, _, base, stored, offset in sections:
            if base <= address < base + stored:
                return int(offset + address - base)
        raise DamagedBinaryError("an import lies in no section")

    def imported(number: int) -> Iterator[str]:
        layout, address = _DESCRIPTORS[number], address_of(number)
        for index in range(_MOST_IMPORTS) if address else ():
            if not (name := read_record(source, offset_of(address) + index * layout.size, layout, "an import")[0]):
                return
            yield source.read(offset_of(name), 260).partition(b"\0")[0].decode(errors="replace")

    if address_of(_DOT_NET) and _MACHINES.get(machine) != "amd64":
        return ()
    holders = [(offset, min(size, stored)) for name, size, _, stored, offset in sections if name == _FATBIN_SECTION]
    binary = OtherBinary(
        system="windows",
        machine=_MACHINES.get(machine, f"PE machine {machine:#x}"),
        kind="library" if flags & _IS_DLL else "program",
        needed=tuple(dict.fromkeys(imported(_IMPORTS))),
        optional=tuple(dict.fromkeys(imported(_DELAYED_IMPORTS))),
        fatbins=tuple(unit for place in holders[:1] for unit in read_fatbins(source, *place)),
    )
    return (binary,)
