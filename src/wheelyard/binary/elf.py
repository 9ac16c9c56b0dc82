"""The facts about one ELF file that decide whether it loads."""

from pathlib import Path
from typing import Literal

import msgspec

from wheelyard.binary import dynamic, fatbin, hip, layout
from wheelyard.binary.dynamic import NO_SYMBOLS, Dynamic, Import, Symbols
from wheelyard.binary.gpucode import Fatbin
from wheelyard.binary.layout import Layout, Section, Segment
from wheelyard.binary.source import DamagedBinaryError, FileSource, Source, read_exactly, within_limit

# (e_machine, bits, little-endian) as wheel tags spell it.
_MACHINES = {
    (3, 32, True): "i686",
    (21, 64, False): "ppc64",
    (21, 64, True): "ppc64le",
    (22, 64, False): "s390x",
    (40, 32, True): "armv7l",
    (62, 64, True): "x86_64",
    (183, 64, True): "aarch64",
    (243, 64, True): "riscv64",
    (258, 64, True): "loongarch64",
}
HOST_MACHINES = frozenset(_MACHINES.values())
LARGE_PAGE = 64 << 10

_GPU_MACHINES = {190: "cuda", 205: "intelgt", 224: "amdgpu"}

_MOST_PLACES = 2048
_ET_EXEC, _ET_DYN = 2, 3
_DF_1_PIE = 0x08000000
_NT_GNU_PROPERTY, _X86_ISA_NEEDED = 5, 0xC0008002


class Elf(msgspec.Struct, frozen=True, eq=False):
    machine: str
    kind: Literal["library", "program", "gpu", "inert"]
    """`inert` is what no loader opens: object files, core dumps and split debug data."""
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    interpreter: str = ""
    needed_versions: tuple[tuple[str, str], ...] = ()
    """(library, version) pairs."""
    defined_versions: frozenset[str] = frozenset()
    imports: tuple[Import, ...] = ()
    symbols: Symbols = NO_SYMBOLS
    loads: tuple[Segment, ...] = ()
    stack: Literal["plain", "executable", "unstated"] = "plain"
    isa_level: int = 1
    """The x86-64 level, 1 to 4, that the file's property note demands."""
    sections: tuple[Section, ...] = ()
    fatbins: tuple[Fatbin, ...] = ()

    @property
    def search_path(self) -> tuple[str, ...]:
        return self.runpath or self.rpath

    @property
    def misaligned_loads(self) -> list[Segment]:
        return [load for load in self.loads if (load.offset - load.address) % max(load.alignment, 1)]

    def fits_pages_of(self, page_size: int) -> bool:
        return not any((load.offset - load.address) % page_size or load.alignment % page_size for load in self.loads)

    def defines(self, symbol: str) -> bool:
        """A quick test for one symbol, which does not build the set of exports."""
        return self.symbols.may_name(symbol) and all(symbol != undefined.name for undefined in self.imports)


def read_elf_file(path: Path, *, gpu_code: bool = True) -> Elf:
    with path.open("rb") as file:
        return read_elf(FileSource(file), gpu_code=gpu_code)


def read_elf(source: Source, *, gpu_code: bool = True) -> Elf:
    file = Layout(source)
    if file.machine in _GPU_MACHINES:
        return Elf(_GPU_MACHINES[file.machine], "gpu")
    machine = _MACHINES.get((file.machine, file.bits, file.little_endian), f"ELF machine {file.machine}")
    sections = file.sections() if file.file_type in (_ET_EXEC, _ET_DYN) else None
    if sections is None or any(s.name in (".text", ".dynamic") and s.kind == layout.SHT_NOBITS for s in sections):
        return Elf(machine, "inert")
    segments = file.segments()
    loads = [segment for segment in segments if segment.kind == layout.PT_LOAD]
    if not loads:
        raise DamagedBinaryError("it has no loadable segment")
    if any(load.size and load.offset + load.size > source.size for load in loads):
        raise DamagedBinaryError("a loadable segment lies past the end of the file")
    by_kind = {segment.kind: segment for segment in segments}
    stack, interpreter = by_kind.get(layout.PT_GNU_STACK), by_kind.get(layout.PT_INTERP)
    facts = Elf(
        machine,
        "program",
        interpreter=_text(source, interpreter) if interpreter else "",
        loads=tuple(loads),
        stack="unstated" if stack is None else "executable" if stack.flags & 1 else "plain",
        isa_level=_isa_level(file, segments) if machine == "x86_64" else 1,
        sections=tuple(sections),
    )
    if layout.PT_DYNAMIC in by_kind:
        facts = _with_dynamic_facts(facts, file, Dynamic(file, by_kind[layout.PT_DYNAMIC], loads), sections)
    elif file.file_type == _ET_DYN:
        raise DamagedBinaryError("it is a shared object with no dynamic section")
    return msgspec.structs.replace(facts, fatbins=_gpu_code(source, sections)) if gpu_code else facts


def _with_dynamic_facts(facts: Elf, file: Layout, tables: Dynamic, sections: list[Section]) -> Elf:
    soname = "".join(tables.strings(dynamic.DT_SONAME)[-1:])
    versions = tables.needed_versions()
    symbols, imports = tables.symbols(sections, versions)
    is_program = (
        file.file_type == _ET_EXEC
        or tables.values.get(dynamic.DT_FLAGS_1, 0) & _DF_1_PIE
        or (facts.interpreter and not soname)
    )
    rpath, runpath = (
        tuple(entry for path in tables.strings(tag)[-1:] if path for entry in path.split(":", _MOST_PLACES))
        for tag in (dynamic.DT_RPATH, dynamic.DT_RUNPATH)
    )
    needed = tables.strings(dynamic.DT_NEEDED)
    within_limit(max(len(needed), len(rpath), len(runpath)), _MOST_PLACES, "needed libraries or search paths")
    return msgspec.structs.replace(
        facts,
        kind="program" if is_program else "library",
        soname=soname,
        needed=needed,
        rpath=rpath,
        runpath=runpath,
        needed_versions=tuple(versions.values()),
        defined_versions=tables.defined_versions(),
        imports=imports,
        symbols=symbols,
    )


def _gpu_code(source: Source, sections: list[Section]) -> tuple[Fatbin, ...]:
    readers = {fatbin.SECTION: fatbin.read_fatbins, hip.SECTION: hip.read_bundles}
    holders = {
        section.name: section for section in sections if section.name in readers and section.kind != layout.SHT_NOBITS
    }
    return tuple(
        unit for name, section in holders.items() for unit in readers[name](source, section.offset, section.size)
    )


def _text(source: Source, segment: Segment) -> str:
    data = read_exactly(source, segment.offset, min(segment.size, 4096), "the interpreter's name")
    return data.partition(b"\0")[0].decode(errors="replace")


def _isa_level(file: Layout, segments: list[Segment]) -> int:
    header, field = file.struct("III"), file.struct("II")
    for segment in [segment for segment in segments if segment.kind == layout.PT_NOTE][:16]:
        # patchelf leaves stale note segments behind, which the loader passes over as well.
        notes = file.source.read(min(segment.offset, file.source.size), min(segment.size, 1 << 16))
        mask = 7 if segment.alignment == 8 else 3
        position = 0
        while position + header.size <= len(notes):
            name_size, size, kind = header.unpack_from(notes, position)
            name = notes[position + header.size : position + header.size + name_size]
            start = position + header.size + name_size + mask & ~mask
            position = start + size + mask & ~mask
            while (kind, name) == (_NT_GNU_PROPERTY, b"GNU\0") and start + 12 <= min(position, len(notes)):
                property_kind, property_size = field.unpack_from(notes, start)
                if property_kind == _X86_ISA_NEEDED:
                    return max(1, (notes[start + field.size] & 0xF).bit_length())
                start += field.size + (property_size + 7 & ~7)
    return 1
