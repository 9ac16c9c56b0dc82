"""Which package installed a library on this machine, and where its licence is."""

import os
import platform
import re
import shutil
from pathlib import Path
from urllib.parse import quote

import msgspec

from wheelyard import process
from wheelyard.parallel import map_all

_LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice|eula).*", re.IGNORECASE)
_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/opt/")


class Owner(msgspec.Struct, frozen=True):
    name: str
    version: str = ""
    purl: str = ""
    """Empty if no package manager knows the file."""
    licences: tuple[Path, ...] = ()


def owners_of(libraries: list[Path]) -> list[Owner]:
    return map_all(_owner_of, libraries)


def _owner_of(library: Path) -> Owner:
    if owner := _ask_conda(library.resolve()):
        return owner
    if str(library).startswith(_SYSTEM_FOLDERS):
        for program, ask in (("dpkg-query", _ask_dpkg), ("rpm", _ask_rpm), ("apk", _ask_apk)):
            if shutil.which(program) and (owner := ask(library)):
                return owner
    return Owner(library.name.partition(".")[0], licences=_licences_beside(library))


class _CondaRecord(msgspec.Struct):
    name: str
    version: str
    build: str
    subdir: str = ""
    files: list[str] = []
    extracted_package_dir: str | None = None


def _ask_conda(library: Path) -> Owner | None:
    prefix = next((folder for folder in library.parents if (folder / "conda-meta").is_dir()), None)
    for file in sorted(prefix.glob("conda-meta/*.json")) if prefix else ():
        data, path = file.read_bytes(), library.relative_to(file.parents[1]).as_posix()
        if os.fsencode(path) not in data or path not in (record := msgspec.json.decode(data, type=_CondaRecord)).files:
            continue
        folders = [file.with_name("licenses") / file.stem]
        if record.extracted_package_dir:
            folders.append(Path(record.extracted_package_dir, "info/licenses"))
        found = (tuple(sorted(filter(Path.is_file, folder.rglob("*")))) for folder in folders)
        # With no channel, whose name may be that of a private mirror.
        purl = (
            f"pkg:conda/{quote(record.name)}@{quote(record.version)}?build={quote(record.build)}&subdir={record.subdir}"
        )
        return Owner(record.name, record.version, purl, next(filter(None, found), ()))
    return None


def _query(*command: str | Path) -> str:
    """The output, even of a query that found only some of what it was asked for."""
    try:
        return process.run(command, env={**os.environ, "LC_ALL": "C"})
    except process.CommandError as error:
        return error.output


def _ask_dpkg(library: Path) -> Owner | None:
    # With a merged /usr, the database may hold either spelling.
    spellings = dict.fromkeys([str(library), str(library).removeprefix("/usr")])
    match = re.search(r"^([a-z0-9][\w.+-]*)(:\w+)?: /", _query("dpkg-query", "--search", *spellings), re.MULTILINE)
    if not match:
        return None
    name = match[1]
    version = _query("dpkg-query", "--show", "--showformat=${Version}", name + (match[2] or ""))
    licence = Path("/usr/share/doc", name, "copyright")
    return Owner(name, version, _purl("deb", name, version), (licence,) if licence.is_file() else ())


def _ask_rpm(library: Path) -> Owner | None:
    match = re.match(
        r"@(\S+) (\S+)", _query("rpm", "-qf", "--queryformat", "@%{NAME} %{VERSION}-%{RELEASE}\\n", library)
    )
    if not match:
        return None
    licences = (Path(line) for line in _query("rpm", "-qf", "--licensefiles", library).splitlines())
    return Owner(match[1], match[2], _purl("rpm", match[1], match[2]), tuple(filter(Path.is_file, licences)))


def _ask_apk(library: Path) -> Owner | None:
    match = re.search(r"is owned by (\S+)-([^-\s]+-r\d+)", _query("apk", "info", "--who-owns", library))
    if not match:
        return None
    return Owner(
        match[1], match[2], _purl("apk", match[1], match[2]), _licences_in(Path("/usr/share/licenses", match[1]))
    )


def _purl(kind: str, name: str, version: str) -> str:
    return f"pkg:{kind}/{platform.freedesktop_os_release()['ID']}/{quote(name)}@{quote(version)}"


def _licences_beside(library: Path) -> tuple[Path, ...]:
    """For a library that was built or unpacked into a prefix of its own."""
    stem = library.name.partition(".")[0]
    prefix = library.parent.parent if library.parent.name in ("lib", "lib64", "build") else library.parent
    shared = [
        prefix / "share" / kind / name for kind in ("licenses", "doc") for name in (stem, stem.removeprefix("lib"))
    ]
    own = [] if prefix in (Path("/"), Path("/usr"), Path("/usr/local")) else [library.parent, prefix]
    return next(filter(None, map(_licences_in, [*shared, *own])), ())


def _licences_in(folder: Path) -> tuple[Path, ...]:
    return tuple(file for file in sorted(folder.glob("*")) if _LICENCE_FILE.fullmatch(file.name) and file.is_file())
