"""The facts about one wheel, as plain data."""

from collections import Counter
from pathlib import Path

import msgspec

from wheelyard import manifest
from wheelyard.binary.elf import Elf
from wheelyard.binary.gpucode import Fatbin
from wheelyard.binary.othersystems import OtherBinary
from wheelyard.linkage.floors import Floor, floors, platform_tag
from wheelyard.linkage.installed import Installed
from wheelyard.linkage.othersystems import OtherInstalled
from wheelyard.linkage.scan import Contents, scan
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel


class MemberReport(msgspec.Struct, frozen=True):
    name: str
    size: int
    compressed_size: int
    mode: int
    hash: str


class BinaryReport(msgspec.Struct, frozen=True):
    member: str
    kind: str
    """`module`, `library` or `program`."""
    machine: str
    soname: str
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    runpath: tuple[str, ...]
    floors: dict[str, Floor]
    isa_level: int
    """Always 1 outside Linux."""
    gpu_archs: dict[str, int]
    """The bytes of code for each architecture, like `sm_90` or `compute_90` (PTX)."""


class WheelReport(msgspec.Struct, frozen=True):
    file: str
    name: str
    version: str
    build_tag: str
    tags: list[str]
    platform_tag: str | None
    """The oldest tag that the binaries allow."""
    symbol_tag: str | None
    """The oldest tag that their symbols allow, whether or not their libraries are found."""
    requires_python: str
    requires: list[str]
    size: int
    unpacked_size: int
    outside_libraries: list[str]
    """Needed, and neither in the wheel nor promised by any platform tag."""
    gpu_archs: dict[str, int]
    manifest: manifest.Manifest | None
    binaries: list[BinaryReport]
    damaged_binaries: dict[str, str]
    members: list[MemberReport]
    """Largest first."""


def inspect_wheel(path: Path | str) -> WheelReport:
    with Wheel(Path(path)) as wheel:
        return describe_wheel(wheel, scan(wheel).raise_if_unreadable())


def describe_wheel(wheel: Wheel, contents: Contents) -> WheelReport:
    installed = Installed.of(wheel, contents.binaries)
    modules = set(installed.python_modules)
    loadable = sorted((installed.binaries | installed.foreign).items())
    binaries = [_describe_binary(member, elf, member in modules) for member, elf in loadable]
    others = OtherInstalled.of(wheel, contents)
    binaries += [_describe_other(member, slices) for member, slices in contents.others.items()]
    recorded = wheel.info(manifest.FILE)
    return WheelReport(
        file=str(wheel.path),
        name=wheel.metadata.get("Name"),
        version=wheel.metadata.get("Version"),
        build_tag=wheel.name.build,
        tags=wheel.name.tags,
        platform_tag=others.platform_tag or platform_tag(installed),
        symbol_tag=policy.tag if installed.binaries and (policy := installed.oldest_policy()) else None,
        requires_python=wheel.metadata.get("Requires-Python"),
        requires=wheel.metadata.all(requirements.FIELD),
        size=wheel.size,
        unpacked_size=sum(member.size for member in wheel.members.values()),
        outside_libraries=installed.unpromised_names + others.outside_names,
        gpu_archs=_by_arch(sum((Counter(binary.gpu_archs) for binary in binaries), Counter())),
        manifest=manifest.Manifest.parse(recorded, str(wheel.path)) if recorded else None,
        binaries=binaries,
        damaged_binaries=contents.damaged_binaries,
        members=[
            MemberReport(member.name, member.size, member.compressed_size, member.mode, contents.digests[member.name])
            for member in sorted(wheel.members.values(), key=lambda member: -member.compressed_size)
        ],
    )


def _describe_binary(member: str, elf: Elf, is_module: bool) -> BinaryReport:
    kind = "module" if is_module else elf.kind
    return BinaryReport(
        member,
        kind,
        elf.machine,
        elf.soname,
        elf.needed,
        elf.rpath,
        elf.runpath,
        floors(elf),
        elf.isa_level,
        _code_sizes(elf.fatbins),
    )


def _describe_other(member: str, slices: tuple[OtherBinary, ...]) -> BinaryReport:
    first = slices[0]
    return BinaryReport(
        member,
        "module" if member.endswith((".pyd", ".so")) else first.kind,
        " ".join(one.machine for one in slices),
        first.name,
        tuple(dict.fromkeys(name for one in slices for name in one.needed)),
        tuple(dict.fromkeys(entry for one in slices for entry in one.rpath)),
        (),
        {f"{s.system} on {s.machine}": Floor("{}.{}".format(*s.minimum), ()) for s in slices if any(s.minimum)},
        1,
        _code_sizes(first.fatbins),
    )


def _code_sizes(fatbins: tuple[Fatbin, ...]) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for unit in fatbins:
        for image in unit.images:
            sizes[image.label] += image.size // image.sharers
    return _by_arch(sizes)


def _by_arch(sizes: Counter[str]) -> dict[str, int]:
    """Machine code before PTX, each from the oldest architecture to the newest."""
    return dict(sorted(sizes.items(), key=lambda item: (item[0][0] == "c", len(item[0].rstrip("af")), item[0])))
