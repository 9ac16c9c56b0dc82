"""Which members of a wheel go into its archive, and where."""

import posixpath
import re
from collections.abc import Iterator

from wheelyard.binary.source import DamagedBinaryError
from wheelyard.catalog.torchbuild import VERSION_FILE, TorchBuild
from wheelyard.errors import InputError, listing
from wheelyard.linkage.scan import Contents, open_binary, read_binary
from wheelyard.parallel import map_all
from wheelyard.wheel import record
from wheelyard.wheel.archive import Wheel

_FOLDERS = {"lib/": "lib/", "lib64/": "lib/", "include/": "include/", "share/cmake/": "share/cmake/"}
_LIBRARY = re.compile(r"\.(so(\.[\d.]+)?|dylib|dll|pyd)$", re.IGNORECASE)
_BINDING = re.compile(r"_python\.\w+$|\.(py|pyi|pyc|pyd)$|\.(cpython-[\w-]+|abi3t?)\.so$")


class Layout:
    def __init__(self, wheel: Wheel, package: str = "") -> None:
        self.wheel, self.contents = wheel, Contents()
        top = f"{package.strip('/')}/" if package else self._find_package()
        self.places = {
            top + folder + rest: place + rest
            for member in wheel.members
            for folder, place in _FOLDERS.items()
            if member.startswith(top + folder) and (rest := member[len(top + folder) :])
        }
        """Each member's path below the archive's top folder."""
        if not self.places:
            raise InputError(
                f"{wheel.path}: {top} has no lib, include or share/cmake folder", "Name another with --package."
            )
        self.places = {
            m: place for m, place in self.places.items() if not (place.startswith("lib/") and _BINDING.search(m))
        }
        self._read(
            [member for member, place in self.places.items() if place.startswith("lib/") and _LIBRARY.search(member)]
        )
        self._drop_bindings()
        self._add_vendored()

    def _find_package(self) -> str:
        tops = sorted(
            {
                m.partition("/")[0]
                for m in self.wheel.members
                if m.partition("/")[2].startswith(("lib/", "lib64/", "include/"))
            }
        )
        if len(tops) != 1 and self.wheel.name.package not in tops:
            problem = (
                f"several packages have libraries: {listing(tops)}"
                if tops
                else "no package has a lib or include folder"
            )
            raise InputError(f"{self.wheel.path}: {problem}", "Name the folder that holds them with --package.")
        return f"{tops[0] if len(tops) == 1 else self.wheel.name.package}/"

    def _read(self, members: list[str]) -> None:
        def read(member: str) -> None:
            try:
                read_binary(open_binary(self.wheel, member), member, self.contents)
            except DamagedBinaryError as error:
                raise InputError(f"{self.wheel.path}: {member} is damaged: {error}") from None

        map_all(read, sorted(members, key=lambda member: -self.wheel.members[member].size))

    def needed_by(self, member: str) -> Iterator[str]:
        """File names."""
        elf, slices = self.contents.binaries.get(member), self.contents.others.get(member, ())
        return map(posixpath.basename, elf.needed if elf else (name for one in slices for name in one.needed))

    def _drop_bindings(self) -> None:
        """What calls Python, and whatever needs that."""
        dropped = {posixpath.basename(member) for member in self.wheel.members if _BINDING.search(member)}

        def is_binding(member: str) -> bool:
            elf = self.contents.binaries.get(member)
            calls = elf and any(not s.weak and re.match(r"_?Py[A-Z_][a-zA-Z]*_?[A-Z]", s.name) for s in elf.imports)
            return bool(calls) or any(
                name in dropped or re.match(r"(lib)?python3", name) for name in self.needed_by(member)
            )

        while found := [member for member in self.binaries() if is_binding(member)]:
            dropped |= set(map(posixpath.basename, found))
            self.places = {member: place for member, place in self.places.items() if member not in found}

    def _add_vendored(self) -> None:
        """Libraries from elsewhere in the wheel, like those that a repair put there."""
        elsewhere = {
            posixpath.basename(m).lower(): m for m in self.wheel.members if _LIBRARY.search(m) and m not in self.places
        }
        while found := [elsewhere.pop(name.lower()) for name in self.unmet() if name.lower() in elsewhere]:
            self.places |= {member: f"lib/{posixpath.basename(member)}" for member in found}
            self._read(found)

    def binaries(self) -> list[str]:
        return sorted(member for member in (*self.contents.binaries, *self.contents.others) if member in self.places)

    def unmet(self) -> list[str]:
        """Needed, and not in the archive."""
        members = self.binaries()
        carried = {posixpath.basename(member).lower() for member in members}
        return sorted({name for member in members for name in self.needed_by(member) if name.lower() not in carried})

    def identity(self) -> tuple[str, str]:
        """The version, and the commit; where the wheel names none, a hash of its RECORD."""
        wheel = self.wheel
        stated = wheel.contents(VERSION_FILE) if VERSION_FILE in wheel.members else b""
        version = str(wheel.name.version)
        if stated and not wheel.name.version.local and TorchBuild.parse(stated).accelerator.kind != "cpu":
            version += f"+{TorchBuild.parse(stated).accelerator}"
        own = f"{wheel.name.package}/version.py"
        text = (wheel.contents(own) if own in wheel.members else stated).decode(errors="replace")
        commit = re.search(r"""git_version\b.*?['"]([0-9a-f]{7,})""", text) or re.search(
            r"[+.]g(?:it)?([0-9a-f]{7,})", version
        )
        return version, commit[1] if commit else record.digest([wheel.info("RECORD")])
