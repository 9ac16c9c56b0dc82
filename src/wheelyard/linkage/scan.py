"""One pass over a wheel: every member's hash, and the facts of each binary."""

import re
from collections.abc import Iterator

import msgspec

from wheelyard.binary import macho, pe
from wheelyard.binary.elf import Elf, read_elf
from wheelyard.binary.gpucode import Fatbin
from wheelyard.binary.layout import MAGIC
from wheelyard.binary.othersystems import OtherBinary
from wheelyard.binary.source import BytesSource, DamagedBinaryError, Source
from wheelyard.parallel import map_all
from wheelyard.wheel import record
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.inflate import MemberStream, read_member
from wheelyard.wheel.zipformat import Member
from wheelyard.wheel.zipreader import DamagedArchiveError

_OWN_TASK_FROM = 256 << 10
_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize \d+\s*"
)
_OTHER_MAGICS = (pe.MAGIC, *macho.MAGICS)


class Contents(msgspec.Struct):
    digests: dict[str, str] = {}
    binaries: dict[str, Elf] = {}
    damaged_binaries: dict[str, str] = {}
    unreadable: dict[str, DamagedArchiveError] = {}
    others: dict[str, tuple[OtherBinary, ...]] = {}
    """The binaries for macOS and Windows."""
    lfs_pointers: list[str] = []

    @property
    def fatbins(self) -> dict[str, tuple[Fatbin, ...]]:
        found = {member: elf.fatbins for member, elf in self.binaries.items() if elf.fatbins}
        return found | {member: slices[0].fatbins for member, slices in self.others.items() if slices[0].fatbins}

    def raise_if_unreadable(self) -> "Contents":
        for error in self.unreadable.values():
            raise error
        return self


def scan(wheel: Wheel) -> Contents:
    contents = Contents()

    def scan_all(members: list[Member]) -> None:
        for member in members:
            try:
                _scan_member(wheel, member, contents)
            except DamagedArchiveError as error:
                contents.unreadable[member.name] = error
            except DamagedBinaryError as error:
                contents.damaged_binaries[member.name] = str(error)

    map_all(scan_all, _tasks(wheel))
    return Contents(
        contents.digests,
        dict(sorted(contents.binaries.items())),
        dict(sorted(contents.damaged_binaries.items())),
        dict(sorted(contents.unreadable.items())),
        dict(sorted(contents.others.items())),
        sorted(contents.lfs_pointers),
    )


def open_binary(wheel: Wheel, name: str) -> Source:
    """Random access to a member, for a second look at a few of its bytes."""
    stream = MemberStream(wheel, wheel.members[name])
    for _ in stream:
        pass
    return stream


def _tasks(wheel: Wheel) -> Iterator[list[Member]]:
    """Largest first. Small members share one task, because they need the GIL more than a core."""
    large = sorted((m for m in wheel.members.values() if m.size >= _OWN_TASK_FROM), key=lambda m: -m.size)
    yield from ([member] for member in large[:1])
    yield [member for member in wheel.members.values() if member.size < _OWN_TASK_FROM]
    yield from ([member] for member in large[1:])


def _scan_member(wheel: Wheel, member: Member, contents: Contents) -> None:
    source: Source
    if member.size < _OWN_TASK_FROM:
        data = read_member(wheel, member)
        contents.digests[member.name] = record.digest([data])
        source = BytesSource(data)
        if _LFS_POINTER.fullmatch(data):
            contents.lfs_pointers.append(member.name)
    else:
        source = MemberStream(wheel, member)
        contents.digests[member.name] = record.digest(source)
    read_binary(source, member.name, contents)


def read_binary(source: Source, name: str, contents: Contents) -> None:
    if (head := source.read(0, 4)) == MAGIC:
        contents.binaries[name] = read_elf(source)
    elif head.startswith(_OTHER_MAGICS) and (
        found := (pe.read_pe if head[:2] == pe.MAGIC else macho.read_macho)(source)
    ):
        contents.others[name] = found
