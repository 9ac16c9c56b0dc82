"""Writes a C++ library archive. Members that need no change are copied still compressed."""

import posixpath
import stat
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from wheelyard.archive.layout import Layout
from wheelyard.binary.elf import Elf, read_elf_file
from wheelyard.binary.patch import ElfEdit, apply_edit, is_strippable, strip_program
from wheelyard.catalog.libraries import known_libraries
from wheelyard.errors import InputError
from wheelyard.files import atomic_write, scratch_dir
from wheelyard.linkage.installed import Installed
from wheelyard.linkage.othersystems import OtherInstalled, OtherTag
from wheelyard.parallel import map_all
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.archivename import NAME, ArchiveName
from wheelyard.wheel.zipformat import UNIX
from wheelyard.wheel.zipwriter import ZipWriter


class ArchiveOptions(msgspec.Struct, frozen=True, kw_only=True):
    package: str = ""
    """The folder in the wheel that holds lib/ and include/. Default: the one that does."""
    bundle: bool = False
    bundle_from: Sequence[Path | str] = ()
    """Wheels and folders to search before the system."""
    split_debug: bool = False
    podspec: str = ""
    """The URL of the folder where the archive will lie."""


class Archived(msgspec.Struct, frozen=True):
    archive: Path
    others: list[Path]
    """The debug data and the podspec."""
    changed: list[str]
    outside: list[str]
    """Libraries that it needs and does not hold, beyond the system's."""


def archive_wheels(
    wheels: Sequence[Path | str], name: str, wheel_dir: Path | str = "wheelhouse", options: ArchiveOptions | None = None
) -> Archived:
    """Of one wheel; or of several for Apple's systems, whose libraries are joined into fat ones."""
    options = options or ArchiveOptions()
    if not NAME.fullmatch(name) or not wheels:
        raise InputError(f"{name!r} cannot name an archive", "Use letters, digits and hyphens, as in libtorch.")
    with ExitStack() as cleanup:
        layouts = [Layout(cleanup.enter_context(Wheel(Path(wheel))), options.package) for wheel in wheels]
        return _Cutter(layouts, name, options, cleanup.enter_context(scratch_dir())).write(Path(wheel_dir))


class _Cutter:
    def __init__(self, layouts: list[Layout], name: str, options: ArchiveOptions, scratch: Path) -> None:
        self._layouts, self._options, self._scratch = layouts, options, scratch
        self._first, self._wheel = layouts[0], layouts[0].wheel
        self._elves = {m: elf for m, elf in sorted(self._first.contents.binaries.items()) if m in self._first.places}
        self._installed = Installed.of(self._wheel, self._elves)
        self._version, self._commit = self._first.identity()
        self._name = ArchiveName(name, Version(self._version), self._wheel.name.build, self._platform())
        for asked, fits, what in (
            (
                options.bundle or options.bundle_from or options.split_debug,
                self._installed.tags,
                "--bundle and --split-debug are for Linux",
            ),
            (options.podspec, self._name.platform.startswith(("macos", "ios")), "--podspec is for Apple's systems"),
        ):
            if asked and not fits:
                raise InputError(f"{self._wheel.path}: {what}")

    def _platform(self) -> str:
        if linux := self._installed.tags:
            return f"{'musl' * (linux[0].libc == 'musl')}linux_{linux[0].machine}"
        tags = [tag for layout in self._layouts for tag in layout.wheel.name.platform_tags]
        if others := OtherTag.all_in(tuple(tags)):
            return f"{others[0].system}_{'universal2' if others[1:] else others[0].machine}"
        return "ios" if tags[0].startswith("ios_") else tags[0]

    def write(self, folder: Path) -> Archived:
        new: dict[str, bytes | Path] = {**self._changed_libraries()}
        outside = self._outside()
        if self._options.bundle or self._options.bundle_from:
            new |= self._bundled(outside)
            outside = list(filter(known_libraries().is_driver, outside))
        changed = sorted(new)
        new |= {"build-version": f"{self._version}\n".encode(), "build-hash": f"{self._commit}\n".encode()}
        path, wheel, top = folder / str(self._name), self._wheel, self._name.name
        plain = replace(wheel.members[f"{wheel.dist_info}/METADATA"], system=UNIX)
        licences = {
            m: m.removeprefix(f"{wheel.dist_info}/")
            for m in wheel.members
            if m.startswith(f"{wheel.dist_info}/licenses/")
        }
        with atomic_write(path) as file, ZipWriter(file, wheel) as writer:
            for member, place in (self._first.places | licences).items():
                if place not in new:
                    writer.copy(replace(wheel.members[member], name=f"{top}/{place}"), wheel.members[member])
            for place, contents in new.items():
                mode = stat.S_IFREG | (0o755 if place.startswith("lib/") else 0o644)
                writer.add(replace(plain, name=f"{top}/{place}", attributes=mode << 16), contents)
        return Archived(path, self._write_companions(path), changed, outside)

    def _outside(self) -> list[str]:
        if self._elves:
            return [name for name in self._first.unmet() if not self._installed.always_has(name)]
        others = {
            member: slices for member, slices in self._first.contents.others.items() if member in self._first.places
        }
        return OtherInstalled(self._wheel.name, others, self._wheel.data).outside_names

    def _edit_for(self, place: str, elf: Elf, *, is_own: bool) -> ElfEdit:
        to_lib = (
            "$ORIGIN"
            if posixpath.dirname(place) == "lib"
            else f"$ORIGIN/{posixpath.relpath('lib', posixpath.dirname(place))}"
        )
        wanted = tuple(dict.fromkeys(("$ORIGIN", to_lib)))
        has = {entry.replace("${ORIGIN}", "$ORIGIN").removesuffix("/.").rstrip("/") for entry in elf.search_path}
        is_right = has == set(wanted) or (not has and all(map(self._installed.always_has, elf.needed)))
        strips = is_own and self._options.split_debug and is_strippable(elf)
        return ElfEdit(strip=strip_program(elf.machine) if strips else None, rpath=None if is_right else wanted)

    def _changed_libraries(self) -> dict[str, Path]:
        def patched(member: str) -> Path | None:
            elf, place = self._elves[member], self._first.places[member]
            if elf.kind != "library" or not (edit := self._edit_for(place, elf, is_own=True)):
                return None
            apply_edit(file := self._extracted(0, member), elf, edit, f"{self._wheel.path.name}: {member}")
            return file

        if self._name.platform.startswith(("macos", "ios")) or self._layouts[1:]:
            return self._for_apple()
        files = zip(self._elves, map_all(patched, self._elves), strict=True)
        return {self._first.places[member]: file for member, file in files if file}

    def _extracted(self, number: int, member: str) -> Path:
        file = self._scratch / str(number) / self._layouts[number].places[member]
        file.parent.mkdir(parents=True, exist_ok=True)
        self._layouts[number].wheel.extract(member, file)
        return file

    def _for_apple(self) -> dict[str, Path]:
        from wheelyard.archive import apple

        joined, files = apple.places_to_join(self._layouts), dict[str, list[Path]]()
        for number, layout in enumerate(self._layouts):
            carried = {posixpath.basename(member) for member in layout.binaries()}
            for member, place in layout.places.items():
                slices = layout.contents.others.get(member)
                if (arguments := apple.relocation(slices, carried) if slices else []) or place in joined:
                    files.setdefault(place, []).append(self._extracted(number, member))
                    if arguments:
                        apple.relocate(files[place][-1], arguments)
        return {
            place: apple.join(parts, parts[0].with_suffix(".fat")) if place in joined else parts[0]
            for place, parts in files.items()
        }

    def _bundled(self, names: list[str]) -> dict[str, Path]:
        from wheelyard.archive.bundle import gather

        (self._scratch / "bundled").mkdir()
        sources = [Path(source) for source in self._options.bundle_from]
        files = gather(names, self._installed, set(self._installed.carried), sources, self._scratch / "bundled")
        for file in files:
            elf = read_elf_file(file)
            if edit := self._edit_for(f"lib/{file.name}", elf, is_own=False):
                apply_edit(file, elf, edit, file.name)
        return {f"lib/{file.name}": file for file in files}

    def _write_companions(self, archive: Path) -> list[Path]:
        written = []
        if self._options.split_debug:
            from wheelyard.linkage.debuginfo import save_debug_info

            written.append(archive.with_suffix(".debug.zip"))
            tools = strip_program(self._installed.machine).removesuffix("strip")
            save_debug_info(self._wheel, self._elves, written[-1], tools)
        if self._options.podspec:
            from wheelyard.archive.apple import podspec

            written.append(archive.with_name(f"{self._name.name}.podspec"))
            with atomic_write(written[-1]) as file:
                file.write(podspec(self._layouts, self._name, archive, self._options.podspec).encode())
        return written
