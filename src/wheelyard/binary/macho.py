"""The load commands of Mach-O files, as <mach-o/loader.h> and <mach-o/fat.h> lay them out."""

from struct import Struct, error, unpack_from

from wheelyard.binary.othersystems import OtherBinary
from wheelyard.binary.source import DamagedBinaryError, Source, read_exactly, read_record, within_limit

_HEADER_SIZES = {b"\xcf\xfa\xed\xfe": 32, b"\xce\xfa\xed\xfe": 28}
_FAT_ENTRIES = {b"\xca\xfe\xba\xbe": Struct(">8xI8x"), b"\xca\xfe\xba\xbf": Struct(">8xQ16x")}
MAGICS = (*_HEADER_SIZES, *_FAT_ENTRIES)

_HEADER, _COUNT = Struct("<4xI4xIII"), Struct(">I")
_MACHINES = {7: "i386", 0x1000007: "x86_64", 0x100000C: "arm64"}
_EXECUTE, _DYLIB, _BUNDLE = 2, 6, 8
_ID, _RPATH, _BUILD_VERSION = 0xD, 0x8000001C, 0x32
_NEEDS = (0xC, 0x8000001F, 0x80000023)
_MAY_NEED = (0x80000018, 0x20)
_VERSION_MINIMUMS = {0x24: "macos", 0x25: "ios"}
_SYSTEMS = {1: "macos", 2: "ios", 7: "ios-simulator"}
# A Java class starts like a fat file, and has its version, from 45, in place of the count.
_MOST_SLICES = 30
_MOST_COMMANDS, _MOST_COMMAND_BYTES = 4096, 1_000_000


def read_macho(source: Source) -> tuple[OtherBinary, ...]:
    """Empty for what no loader opens, like object files and static libraries."""
    offsets = [0]
    if entry := _FAT_ENTRIES.get(source.read(0, 4)):
        [count] = read_record(source, 4, _COUNT, "the fat header")
        count *= count <= _MOST_SLICES
        offsets = [read_record(source, 8 + n * entry.size, entry, "the fat header")[0] for n in range(count)]
    try:
        return tuple(filter(None, (_read_slice(source, offset) for offset in offsets)))
    except error:
        raise DamagedBinaryError("a load command is cut short") from None


def _read_slice(source: Source, offset: int) -> OtherBinary | None:
    header_size = _HEADER_SIZES.get(read_exactly(source, offset, 4, "a slice"))
    if not header_size:
        return None
    machine, kind, count, size = read_record(source, offset, _HEADER, "the Mach-O header")
    if kind not in (_EXECUTE, _DYLIB, _BUNDLE):
        return None
    within_limit(count, _MOST_COMMANDS, "load commands")
    within_limit(size, _MOST_COMMAND_BYTES, "bytes of load commands")
    table, position = read_exactly(source, offset + header_size, size, "a load command"), 0
    texts: list[tuple[int, str]] = []
    versions: dict[str, int] = {}
    for _ in range(count):
        command, length = unpack_from("<II", table, position)
        if length < 8 or position + length > size:
            raise DamagedBinaryError("a load command is damaged")
        body, position = table[position : position + length], position + length
        if command in (_ID, _RPATH, *_NEEDS, *_MAY_NEED):
            texts.append((command, body[unpack_from("<I", body, 8)[0] :].partition(b"\0")[0].decode(errors="replace")))
        elif command == _BUILD_VERSION:
            system, version = unpack_from("<II", body, 8)
            versions[_SYSTEMS.get(system, f"Apple's platform {system}")] = version
        elif command in _VERSION_MINIMUMS:
            [versions[_VERSION_MINIMUMS[command]]] = unpack_from("<I", body, 8)

    def named_by(*commands: int) -> tuple[str, ...]:
        return tuple(text for command, text in texts if command in commands)

    # A library for macOS may also be marked for Catalyst.
    name = "macos" if "macos" in versions else next(iter(versions), "macos")
    return OtherBinary(
        system=name,
        machine=_MACHINES.get(machine, f"Mach-O machine {machine}"),
        kind="program" if kind == _EXECUTE else "library",
        name="".join(named_by(_ID)[:1]),
        needed=named_by(*_NEEDS),
        optional=named_by(*_MAY_NEED),
        rpath=named_by(_RPATH),
        minimum=(versions.get(name, 0) >> 16, versions.get(name, 0) >> 8 & 0xFF),
    )
