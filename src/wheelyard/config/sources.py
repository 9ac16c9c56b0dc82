"""Which files make up a project's source: all of its tree, but for environments and earlier builds' leftovers."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.config.project import BUILD_FILES, Project
from wheelyard.files import cache_root
from wheelyard.support.git import git, git_list

_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_BUILD_FOLDER_MARKS = {"CACHEDIR.TAG", "CMakeCache.txt", "meson-private"}
# Paths from a folder that holds a Python project.
_SETUPTOOLS_LEFTOVER = re.compile(r"build/(lib|(lib|temp|bdist)\.[^/]+|scripts-[\d.]+)|\.eggs|_skbuild")
_OUTPUT_FOLDERS = ("wheelhouse", "dist")
_OUTPUT_SUFFIXES = (".whl", ".tar.gz", ".debug.zip")


class Listing(msgspec.Struct):
    """What a copy of a folder holds. Names are relative to `root`, with forward slashes."""

    root: Path
    files: list[str] = []
    """With the links."""
    links: list[str] = []
    folders: set[str] = set()
    """The root is the empty name."""
    checkouts: list[Path] = []
    """Each git repository and submodule, relative to the root."""
    tracked: set[str] = set()
    """What git tracks, and the folders above that."""
    ignored: set[str] = set()
    left_out: list[str] = []

    def holds(self, path: Path) -> bool:
        """Whether a path under the root is in the copy, if it exists."""
        name = path.relative_to(self.root).as_posix()
        return not any(name == gone or name.startswith(f"{gone}/") for gone in self.left_out)


class TooLargeError(Exception):
    """A folder has more files than its listing was allowed."""


class Sources:
    """A project's tree: the whole repository that tracks it, or else its own folder."""

    def __init__(self, project: Project, outputs: Collection[Path] = ()) -> None:
        """`outputs` are the folders that this run writes wheels and logs to."""
        self.root = _checkout_of(project.root) or project.root
        self.project = project.root.relative_to(self.root)
        self.outputs = {folder.resolve() for folder in outputs}
        self._prefix = f"{self.project.as_posix()}/".removeprefix("./")
        self._leave_out = [
            os.path.normpath(self._prefix + glob.strip().replace("\\", "/").lstrip("/")).replace(os.sep, "/")
            for glob in project.config.leave_out
        ]

    @cached_property
    def listing(self) -> Listing:
        return _Lister(self.root, self.outputs, self._leave_out, self._prefix.rstrip("/")).list()

    def with_suffix(self, *suffixes: str) -> list[str]:
        """The project's own files that end so, without those that git ignores."""
        listing = self.listing
        return [
            file
            for file in listing.files
            if file.endswith(suffixes) and file.startswith(self._prefix) and file not in listing.ignored
        ]


def list_folder(folder: Path, outputs: Collection[Path] = (), most_files: int | None = None) -> Listing:
    return _Lister(folder, outputs, most_files=most_files).list()


class _Lister:
    def __init__(
        self,
        root: Path,
        outputs: Collection[Path],
        leave_out: Collection[str] = (),
        project: str = "",
        most_files: int | None = None,
    ) -> None:
        self._listing = Listing(root)
        self._outputs, self._leave_out, self._most_files = outputs, leave_out, most_files
        self._cache = cache_root().resolve()
        self._needed = {project, *_folders_above(project)}
        self._known_to_git: set[str] = set()

    def list(self) -> Listing:
        listing = self._listing
        self._add_folder("", only_tracked=False)
        listing.files.sort()
        for checkout in listing.checkouts:
            prefix = f"{checkout.as_posix()}/".removeprefix("./")
            listing.ignored |= {n for n in listing.files if n.startswith(prefix) and n not in self._known_to_git}
        return listing

    def _add_folder(self, folder: str, *, only_tracked: bool) -> None:
        listing, path = self._listing, self._listing.root / folder
        prefix = f"{folder}/" if folder else ""
        with os.scandir(path) as found:
            entries = {entry.name: entry for entry in found}
        if is_checkout := ".git" in entries and self._add_checkout(path, prefix):
            del entries[".git"]
        is_needed = is_checkout or folder in self._needed or folder in listing.tracked
        marks = {mark for mark in entries if prefix + mark not in listing.tracked}
        if folder not in self._needed and (path == self._cache or _is_environment_or_build_folder(marks, entries)):
            listing.left_out.append(folder)
            only_tracked = True
            if not is_needed:
                return
        count = len(listing.files) + len(listing.folders)
        for base, entry in sorted(entries.items()):
            name = prefix + base
            is_unwanted = only_tracked or self._is_unwanted(name, path, entries.keys())
            if is_unwanted and name not in listing.tracked and name not in self._needed:
                if not only_tracked and base != "__pycache__":
                    listing.left_out.append(name)
            else:
                self._add_entry(name, entry, only_tracked=is_unwanted and name not in self._needed)
        # setuptools would take an emptied `wheelhouse` for a package.
        is_emptied = count == len(listing.files) + len(listing.folders) and (entries or path in self._outputs)
        if is_needed or not is_emptied:
            listing.folders.add(folder)
        if self._most_files is not None and len(listing.files) > self._most_files:
            raise TooLargeError

    def _add_entry(self, name: str, entry: os.DirEntry[str], *, only_tracked: bool) -> None:
        listing = self._listing
        if entry.is_symlink():
            listing.links.append(name)
            listing.files.append(name)
        elif name not in listing.tracked and not os.access(entry.path, os.R_OK):
            listing.left_out.append(name)
        elif entry.is_dir():
            self._add_folder(name, only_tracked=only_tracked)
        elif entry.is_file():
            listing.files.append(name)

    def _add_checkout(self, folder: Path, prefix: str) -> bool:
        """False if git cannot work there. The build then finds the same `.git`, and cannot either."""
        if not shutil.which("git"):
            return False
        try:
            # Above a `.git` that is broken, git would find another repository.
            ceiling = {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
            listed = git(folder, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard", more=ceiling)
        except process.CommandError as error:
            # git would refuse the user's own folder, and accept a copy that is ours.
            if not prefix and self._most_files is None and "dubious ownership" in error.output:
                raise
            return False
        self._listing.checkouts.append(Path(prefix))
        for line in listed.split("\0")[:-1]:
            name = prefix + line[2:]
            self._known_to_git.add(name)
            while line[0] != "?" and name and name not in self._listing.tracked:
                self._listing.tracked.add(name)
                name = name.rpartition("/")[0]
        return True

    def _is_unwanted(self, name: str, folder: Path, neighbours: Collection[str]) -> bool:
        base = name.rpartition("/")[2]
        if base == "__pycache__" or any(fnmatchcase(name, glob) for glob in self._leave_out):
            return True
        if base in ("CMakeCache.txt", "CMakeFiles"):
            return True
        if base.endswith(".egg-info"):
            # An sdist's own list of files stands in for git's.
            return not any((place / "PKG-INFO").is_file() for place in (folder, folder.parent))
        if folder in self._outputs and base.endswith((*_OUTPUT_SUFFIXES, ".log")):
            return base.endswith(".whl") or not _is_python_project(folder)
        if base.endswith(_OUTPUT_SUFFIXES) and folder.name in _OUTPUT_FOLDERS:
            return _is_python_project(folder.parent) or folder.parent == self._listing.root
        if folder.name == "build":
            return bool(_SETUPTOOLS_LEFTOVER.fullmatch(f"build/{base}")) and _is_python_project(folder.parent)
        return bool(_SETUPTOOLS_LEFTOVER.fullmatch(base)) and any(file in neighbours for file in BUILD_FILES)


def _is_environment_or_build_folder(untracked: set[str], entries: Collection[str]) -> bool:
    if "CMakeLists.txt" in entries:
        # CMake was run among the sources.
        untracked = untracked - {"CMakeCache.txt"}
    return not untracked.isdisjoint(_ENVIRONMENT_MARKS | _BUILD_FOLDER_MARKS)


def _is_python_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in BUILD_FILES)


def _folders_above(name: str) -> Iterator[str]:
    while name:
        name = name.rpartition("/")[0]
        yield name


def _checkout_of(project: Path) -> Path | None:
    """None also for a folder that merely lies inside someone's checkout, like an unpacked sdist."""
    top = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), None)
    if top is None or top == project or not shutil.which("git"):
        return None
    with suppress(process.CommandError):
        if git_list(project, "ls-files"):
            return top
    return None
