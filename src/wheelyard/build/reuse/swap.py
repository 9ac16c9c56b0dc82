"""Works out whether an earlier wheel can be edited into the one that a clean build would give."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from wheelyard.build.job import Job
from wheelyard.build.reuse.record import LIGHT_SUFFIXES, ReuseRecord, SourceFile, short_hash
from wheelyard.build.reuse.roles import forces_rebuild
from wheelyard.wheel.archive import Wheel

# These pack every module of a package that they pack. Meson and others go by a list.
_PACKS_WHOLE_FOLDERS = ("setuptools", "scikit_build_core", "hatchling", "flit_core")


class NeedsBackend(Exception):
    """Its text says why."""


class Swap(msgspec.Struct):
    put: dict[str, str] = {}
    """Member names, with their source files."""
    delete: list[str] = []
    readme: str = ""
    shipped: dict[str, str] = {}
    unread: dict[str, str] = {}


def rest_hash(files: Mapping[str, SourceFile], names: list[str]) -> str:
    return short_hash([(name, files[name].state) for name in sorted(names)])


def plan_swap(job: Job, files: Mapping[str, SourceFile], earlier: ReuseRecord, wheel: Wheel) -> Swap:
    names = {short_hash(name): name for name in files}
    for key, state in earlier.inputs.items():
        if key not in names:
            raise NeedsBackend("a file that the build used is gone")
        if files[names[key]].state != state:
            why = "`rebuild-on` matches it" if forces_rebuild(job, names[key]) else "the build reads it"
            raise NeedsBackend(f"{names[key]} changed, and {why}")
    known = {*earlier.inputs, *earlier.shipped, *earlier.unread, earlier.readme}
    others = [name for key, name in names.items() if key not in known]
    if rest_hash(files, [name for name in others if not name.endswith(LIGHT_SUFFIXES)]) != earlier.rest:
        raise NeedsBackend("a file that is neither Python nor docs was added, changed or deleted")
    if earlier.readme and earlier.readme not in names:
        raise NeedsBackend("the readme is gone")
    swap = Swap(
        readme=names.get(earlier.readme, ""),
        unread={key: folder for key, folder in earlier.unread.items() if key in names},
    )
    folders = _Folders(job, earlier, names)
    for key, member in earlier.shipped.items():
        if key not in names:
            folders.allow_deleting(member)
            swap.delete.append(member)
            continue
        swap.shipped[key], file = member, files[names[key]]
        if file.is_link or file.is_executable != bool(wheel.members[member].mode & 0o100):
            raise NeedsBackend(f"{names[key]} became a link, or its mode changed")
        if file.digest != wheel.record[member][0]:
            swap.put[member] = names[key]
    if any(key not in names and folder in earlier.listed for key, folder in earlier.unread.items()):
        raise NeedsBackend("a file was deleted from a folder that the build lists")
    for name in (name for name in others if name.endswith(LIGHT_SUFFIXES)):
        member = folders.member_for_new(name, files[name])
        if member in wheel.members and member not in swap.delete:
            raise NeedsBackend(f"{name} is new, and the build makes a file of that name")
        if member:
            swap.put[member], swap.shipped[short_hash(name)] = name, member
        else:
            swap.unread[short_hash(name)] = short_hash(posixpath.dirname(name))
    return swap


class _Folders:
    """Whether the backend would pack a new file, or miss an old one, is told from its neighbours."""

    def __init__(self, job: Job, earlier: ReuseRecord, names: Mapping[str, str]) -> None:
        self._job, self._earlier = job, earlier
        self._listed = set(earlier.listed)
        self._unread = set(earlier.unread)
        self._neighbours: dict[tuple[str, str], list[str]] = {}
        for key, name in names.items():
            if key in earlier.shipped or key in self._unread or key in earlier.inputs:
                self._neighbours.setdefault((posixpath.dirname(name), posixpath.splitext(name)[1]), []).append(key)
        self._source_folders = {
            posixpath.dirname(earlier.shipped[key]): posixpath.dirname(names[key])
            for key in earlier.shipped
            if key in names
        }

    def allow_deleting(self, member: str) -> None:
        folder = self._source_folders.get(posixpath.dirname(member))
        if not folder or not member.endswith(".py") or member.endswith("__init__.py") or not self._is_plain(folder):
            raise NeedsBackend(f"{member} was deleted, and only the backend can say what follows")

    def member_for_new(self, name: str, file: SourceFile) -> str:
        """Empty if it is not packed."""
        folder, base = posixpath.split(name)
        neighbours = self._neighbours.get((folder, posixpath.splitext(name)[1]), [])
        if (
            neighbours
            and not file.is_link
            and not forces_rebuild(self._job, name)
            and short_hash(folder) not in self._listed
        ):
            is_top = folder in ("", self._job.run.sources.project.as_posix())
            if (
                self._unread.issuperset(neighbours)
                and not is_top
                and base != "__init__.py"
                and folder not in self._source_folders.values()
            ):
                return ""
            packages = {
                posixpath.dirname(self._earlier.shipped[key]) for key in neighbours if key in self._earlier.shipped
            }
            is_module = (
                base.endswith(".py") and base[:-3].isidentifier() and base != "__init__.py" and not file.is_executable
            )
            if (
                is_module
                and len(packages) == 1
                and "" not in packages
                and self._unread.isdisjoint(neighbours)
                and self._is_plain(folder, name)
            ):
                return f"{packages.pop()}/{base}"
        raise NeedsBackend(f"{name} is new, and only the backend can say whether it is packed")

    def _is_plain(self, folder: str, name: str = "") -> bool:
        project, backend = self._job.project, self._job.project.backend
        is_customised = bool(
            re.search(r"build_py|py.modules|install_lib", project.text_of("setup.py") + project.text_of("setup.cfg"))
        )
        patterns = [
            *_selecting_patterns(project.table("tool")),
            *project.text_of(".gitignore").split(),
            *project.text_of("MANIFEST.in").split(),
        ]
        base = posixpath.basename(name)
        is_singled_out = name and any(
            fnmatchcase(base, p.rstrip("/").rpartition("/")[2]) and p.rpartition("/")[2] not in ("*", "**", "*.py")
            for p in patterns
        )
        # Hatch can be given a list of files, and then packs no others.
        is_customised = is_customised or (
            backend.startswith("hatchling") and "include" in str(project.table("tool").get("hatch"))
        )
        return (
            backend.startswith(_PACKS_WHOLE_FOLDERS)
            and not is_customised
            and not is_singled_out
            and short_hash(folder) not in self._listed
        )


def _selecting_patterns(table: dict[str, Any], is_selecting: bool = False) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict) and key not in ("ruff", "mypy", "black", "wheelyard"):
            yield from _selecting_patterns(value, is_selecting or "exclude" in key)
        elif isinstance(value, list) and (is_selecting or "exclude" in key):
            yield from map(str, value)
