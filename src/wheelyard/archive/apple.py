"""Fat libraries, search paths and podspecs for Apple's systems."""

import hashlib
import os
import shutil
from pathlib import Path

from wheelyard import process
from wheelyard.archive.layout import Layout
from wheelyard.binary.othersystems import OtherBinary
from wheelyard.errors import InputError, listing
from wheelyard.generate.output import render
from wheelyard.linkage.othersystems import is_build_path
from wheelyard.wheel.archivename import ArchiveName
from wheelyard.wheel.facts import ProjectFacts

_JOINED = (".a", ".dylib")


def _tool(*names: str) -> str:
    """Debian gives LLVM's programs a version after their names."""
    folders = [os.environ.get("PATH", ""), *map(str, sorted(Path("/usr/lib").glob("llvm-*/bin"), reverse=True))]
    for name in names:
        if found := shutil.which(name, path=os.pathsep.join(folders)):
            return found
    raise InputError(f"{names[0]} was not found", "Install LLVM, or Xcode's command-line tools.")


def relocation(slices: tuple[OtherBinary, ...], carried: set[str]) -> list[str]:
    """The arguments that make a library find its siblings beside it; none if it does already."""
    changes = [
        ("-change", name, f"@loader_path/{file}")
        for name in dict.fromkeys(name for one in slices for name in one.needed)
        if (file := name.rpartition("/")[2]) in carried
        and name != f"@loader_path/{file}"
        and not (name == f"@rpath/{file}" and {"@loader_path", "@loader_path/"} & set(slices[0].rpath))
    ]
    dropped = [("-delete_rpath", entry) for entry in dict.fromkeys(slices[0].rpath) if is_build_path(entry)]
    own = (
        [("-id", f"@rpath/{name.rpartition('/')[2]}")]
        if (name := slices[0].name) and not name.startswith("@rpath/")
        else []
    )
    return [word for group in (*changes, *dropped, *own) for word in group]


def relocate(file: Path, arguments: list[str]) -> None:
    process.run([_tool("llvm-install-name-tool", "install_name_tool"), *arguments, file])


def join(parts: list[Path], fat: Path) -> Path:
    process.run([_tool("llvm-lipo", "lipo"), "-create", *parts, "-output", fat])
    return fat


def _marks(layout: Layout) -> dict[str, tuple[int, int]]:
    members = layout.wheel.members
    return {place: (members[member].crc, members[member].size) for member, place in layout.places.items()}


def places_to_join(layouts: list[Layout]) -> list[str]:
    """Everything else must be the same in all."""
    first = layouts[0].wheel
    marks = [_marks(layout) for layout in layouts]
    for layout, own in zip(layouts[1:], marks[1:], strict=True):
        other = layout.wheel
        if (
            not all(w.name.platform_tags[0].startswith(("macosx_", "ios_")) for w in (first, other))
            or other.name.stem != first.name.stem
        ):
            raise InputError("only one version's wheels for Apple's systems can be joined", "Cut each archive alone.")
        places = (p for p in sorted({*own, *marks[0]}) if not (p.endswith(_JOINED) and p in own and p in marks[0]))
        if differing := [place for place in places if own.get(place) != marks[0].get(place)]:
            raise InputError(
                f"{first.path.name} and {other.path.name} differ in {listing(differing)}",
                "One archive can hold only one of each.",
            )
    return [place for place in marks[0] if place.endswith(_JOINED)] if layouts[1:] else []


def podspec(layouts: list[Layout], name: ArchiveName, archive: Path, url: str) -> str:
    tags = [layout.wheel.name.platform_tags[0].split("_") for layout in layouts]
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    libraries = [f"{name.name}/{place}" for place in sorted(layouts[0].places.values()) if place.endswith(_JOINED)]
    return render(
        "podspec.j2",
        ruby=lambda text: "'" + " ".join(str(text).split()).replace("\\", "\\\\").replace("'", "\\'") + "'",
        name=name.name,
        # CocoaPods orders versions as RubyGems does, where a letter marks a pre-release.
        version=name.version.public,
        facts=ProjectFacts.of_metadata(layouts[0].wheel.metadata),
        url=f"{url.rstrip('/')}/{str(name).replace('+', '%2B')}",
        digest=digest,
        system="osx" if tags[0][0] == "macosx" else "ios",
        target="{}.{}".format(*min((int(tag[1]), int(tag[2])) for tag in tags)),
        libraries=libraries,
    )
