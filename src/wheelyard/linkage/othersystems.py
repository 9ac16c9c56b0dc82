"""What the tags of macOS and Windows promise, and where their loaders look."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal

import msgspec

from wheelyard.binary.othersystems import OtherBinary
from wheelyard.catalog.libraries import known_libraries, matches
from wheelyard.linkage.installed import install_path, site_packages
from wheelyard.linkage.scan import Contents
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.name import WheelName

Slices = tuple[OtherBinary, ...]
_MAC_TAG = re.compile(r"macosx_(\d+)_(\d+)_(\w+)")
_MAC_MACHINES = {"universal2": ("arm64", "x86_64"), "intel": ("x86_64",)}
_WINDOWS_TAGS = {"win32": "x86", "win_amd64": "amd64", "win_arm64": "arm64"}
_FIRST_MACOS_FOR_ARM = (11, 0)
_WITH_PYTHON = (
    "api-ms-*",
    "ext-ms-*",
    "ucrtbase.dll",
    "combase.dll",
    "vcruntime140.dll",
    "vcruntime140_1.dll",
    "python3*.dll",
)


class OtherTag(msgspec.Struct, frozen=True):
    system: Literal["macos", "windows"]
    machine: str
    oldest: tuple[int, int] = (0, 0)

    @classmethod
    def all_in(cls, platform_tags: tuple[str, ...]) -> list["OtherTag"]:
        """One for each machine, with the oldest system that any tag claims for it."""
        found = [cls("windows", _WINDOWS_TAGS[tag]) for tag in platform_tags if tag in _WINDOWS_TAGS]
        for match in filter(None, map(_MAC_TAG.fullmatch, platform_tags)):
            for machine in _MAC_MACHINES.get(match[3], (match[3],)):
                floor = _FIRST_MACOS_FOR_ARM if machine == "arm64" else (0, 0)
                found.append(cls("macos", machine, max((int(match[1]), int(match[2])), floor)))
        return list(
            {(tag.system, tag.machine): tag for tag in sorted(found, key=lambda t: t.oldest, reverse=True)}.values()
        )


class Need(msgspec.Struct, frozen=True):
    member: str
    name: str
    """As the binary spells it."""
    found: Literal["system", "wheel", "off-path", "outside"]
    """`off-path` is in the wheel, where the loader does not look by itself."""
    searched: tuple[str, ...] = ()
    """The places outside the wheel and in the environment where it looks, relative to site-packages."""

    @property
    def file(self) -> str:
        return re.split(r"[/\\]", self.name)[-1]


def file_of(name: str, system: str) -> str:
    file = re.split(r"[/\\]", name)[-1]
    return file.lower() if system == "windows" else file


def is_torch_library(file: str) -> bool:
    stem, _, suffix = file.lower().rpartition(".")
    return suffix in ("dll", "dylib") and known_libraries().is_torch(f"lib{stem.removeprefix('lib')}.so")


def is_build_path(entry: str) -> bool:
    return not entry.startswith(("@loader_path", "@executable_path", "@rpath", "/usr/lib", "/System/"))


class OtherInstalled:
    """A macOS or Windows wheel's binaries, as they lie once it is installed."""

    def __init__(self, name: WheelName, others: Mapping[str, Slices], data_folder: str) -> None:
        self.tags = OtherTag.all_in(name.platform_tags)
        self.site = site_packages(name)
        self.all = others if self.tags else {}
        wanted = {(tag.system, tag.machine) for tag in self.tags}
        fitting = {
            member: tuple(s for s in slices if (s.system, s.machine) in wanted) for member, slices in self.all.items()
        }
        self.binaries = {member: slices for member, slices in fitting.items() if slices}
        self.system = self.tags[0].system if self.tags else ""
        # Both systems' disks ignore case.
        self._paths = {member: install_path(member, data_folder, self.site).lower() for member in self.binaries}
        self._members = {path: member for member, path in self._paths.items()}

    @classmethod
    def of(cls, wheel: Wheel, contents: Contents) -> "OtherInstalled":
        return cls(wheel.name, contents.others, wheel.data)

    def too_new(self) -> Iterator[tuple[str, OtherBinary, OtherTag]]:
        for tag in self.tags:
            for member, slices in self.binaries.items():
                yield from ((member, s, tag) for s in slices if s.machine == tag.machine and s.minimum > tag.oldest)

    def build_paths(self, member: str) -> list[str]:
        slices = self.binaries[member]
        paths = [entry for one in slices for entry in one.rpath]
        paths += [name for one in slices for name in (*one.needed, *one.optional) if re.search(r"[/\\]", name)]
        return list(dict.fromkeys(filter(is_build_path, paths)))

    @cached_property
    def needs(self) -> list[Need]:
        carried = {posixpath.basename(path) for path in self._members}
        names = {(member, name): None for member, slices in self.binaries.items() for s in slices for name in s.needed}
        needs = []
        for member, name in names:
            places = self._places(member, name)
            if any(place in self._members for place in places):
                needs.append(Need(member, name, "wheel"))
            elif self._is_systems(name):
                needs.append(Need(member, name, "system"))
            else:
                searched = tuple(posixpath.relpath(place, self.site.lower()) for place in places)
                needs.append(
                    Need(member, name, "off-path" if file_of(name, "windows") in carried else "outside", searched)
                )
        return needs

    @property
    def outside_names(self) -> list[str]:
        return sorted({file_of(need.name, self.system) for need in self.needs if need.found == "outside"})

    def _is_systems(self, name: str) -> bool:
        if self.system == "macos":
            return name.startswith(("/usr/lib/", "/System/"))
        from delvewheel import _dll_list as known

        names = {"x86": known.ignore_names_x86, "amd64": known.ignore_names_x64, "arm64": known.ignore_names_arm64}
        return name.lower() in names[self.tags[0].machine] or matches(name.lower(), _WITH_PYTHON)

    def _places(self, member: str, name: str) -> list[str]:
        if self.system == "windows":
            return [f"{posixpath.dirname(self._paths[member])}/{name.lower()}"]
        if name.startswith("@rpath/"):
            return [posixpath.normpath(folder + name[6:].lower()) for folder in self._rpaths[member]]
        return list(self._expanded(member, name))

    def _expanded(self, member: str, entry: str) -> Iterator[str]:
        head, slash, rest = entry.lower().partition("/")
        if head == "@loader_path" or (head == "@executable_path" and self.binaries[member][0].kind == "program"):
            yield posixpath.normpath(posixpath.dirname(self._paths[member]) + slash + rest)

    @cached_property
    def _rpaths(self) -> dict[str, set[str]]:
        """A binary's own, and those of every binary that loads it."""
        folders = {
            member: {path for s in slices for entry in s.rpath for path in self._expanded(member, entry)}
            for member, slices in self.binaries.items()
        }
        pending = list(folders)
        while pending:
            member = pending.pop()
            for name in {name for s in self.binaries[member] for name in s.needed}:
                by_rpath = (
                    posixpath.normpath(f + name[6:].lower()) for f in folders[member] if name.startswith("@rpath/")
                )
                for target in filter(None, map(self._members.get, [*by_rpath, *self._expanded(member, name)])):
                    if not folders[member] <= folders[target]:
                        folders[target] |= folders[member]
                        pending.append(target)
        return folders

    @property
    def platform_tag(self) -> str | None:
        """The oldest that the binaries allow."""
        slices = [one for member in self.binaries.values() for one in member]
        if not slices or self.system == "windows":
            return next(
                (tag for tag, machine in _WINDOWS_TAGS.items() if slices and machine == slices[0].machine), None
            )
        machines = {one.machine for one in slices}
        # Every arm64 Mac has 11.0, so up to there that slice sets no floor for a wheel that also serves x86_64.
        floors = [
            s.minimum for s in slices if len(machines) == 1 or s.machine != "arm64" or s.minimum > _FIRST_MACOS_FOR_ARM
        ]
        major, minor = max([*floors, _FIRST_MACOS_FOR_ARM if machines == {"arm64"} else (10, 4)])
        return f"macosx_{major}_{minor * (major < 11)}_{'universal2' if len(machines) > 1 else machines.pop()}"
