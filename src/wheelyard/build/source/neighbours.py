"""What a build needs from outside its project's tree: the targets of links, and what it reaches for with `..`."""

import os
import re
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.config.sources import Listing, Sources, TooLargeError, list_folder
from wheelyard.errors import InputError
from wheelyard.files import cache_root
from wheelyard.support.git import git_list

# Of a larger folder, only the entries that the build asks for are copied.
_MOST_FILES, _MOST_BYTES = 20_000, 10**9
_MOST_BYTES_IN_ALL = 10 * 10**9
_MOST_LINKS_IN_A_PATH = 40
_MOST_WITHOUT_A_SEARCH = 4
BUILD_SCRIPTS = (
    *("setup.py", "setup.cfg", "pyproject.toml", "wheelyard.toml", "hatch_build.py", "MANIFEST.in"),
    *("CMakeLists.txt", ".cmake", "meson.build", "Makefile", "Cargo.toml"),
)
_JOINED_STRINGS = re.compile(r"""["']\s*[,/]\s*["'](?=[\w.])""")
_UPWARD_PATH = re.compile(r"(?<![\w.])(?:\.\./)+[\w./+-]+")


class Outside(msgspec.Struct):
    """What is copied from outside the tree."""

    listings: list[Listing] = []
    files: set[Path] = set()
    """With the links."""
    folders: set[Path] = set()
    """Those that hold only what was asked for."""
    checkouts: set[Path] = set()
    """Repositories that the project lies in without being tracked."""
    asked: set[Path] = set()


class Neighbours:
    """Grows as the variants of a run reach for more. The build scripts' own `../name` are known from the start."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._lock = threading.Lock()
        self._cache = cache_root().resolve()
        self._outside = Outside(folders=set(sources.root.parents))
        self._size = 0
        self._follow_links(sources.listing)
        for name in sources.listing.files:
            if name.endswith(BUILD_SCRIPTS):
                self._follow_script(sources.root / name)
        self.foreseen = self.current()
        self.grew = False

    def current(self) -> Outside:
        with self._lock:
            now = self._outside
            return Outside(list(now.listings), set(now.files), set(now.folders), set(now.checkouts), set(now.asked))

    def add(self, paths: list[Path]) -> None:
        with self._lock:
            self.grew = True
            counts = Counter(path.parent for path in paths)
            for path in paths:
                self._outside.asked.add(path)
                if (
                    counts[path.parent] > _MOST_WITHOUT_A_SEARCH
                    and path.is_dir()
                    and not path.is_symlink()
                    and path.name != ".git"
                ):
                    # A search, as by `../*/name`. The next start shows what it wants from each.
                    self._outside.folders.add(path)
                else:
                    self._reach(path)

    def _follow_links(self, listing: Listing) -> None:
        for name in listing.links:
            link = listing.root / name
            with suppress(OSError):
                self._reach(link.parent / link.readlink())

    def _follow_script(self, script: Path) -> None:
        root = self._sources.root
        with suppress(OSError):
            text = _JOINED_STRINGS.sub("/", script.read_text("utf-8", "replace"))
            for path in sorted(set(_UPWARD_PATH.findall(text))):
                target = Path(os.path.normpath(script.parent / path))
                if not target.is_relative_to(root):
                    # The whole neighbour, since a file that is named often needs others beside it.
                    self._reach(next((up for up in target.parents[::-1] if up not in root.parents), target))

    def _reach(self, path: Path) -> None:
        """Add all that the system passes through to open `path`, and what it ends at."""
        here, rest, links = Path(path.anchor), list(path.parts[1:]), 0
        while rest and here.anchor == self._sources.root.anchor and links < _MOST_LINKS_IN_A_PATH:
            part = rest.pop(0)
            here = here.parent if part == ".." else here / part
            if not os.path.lexists(here) or (here.is_relative_to(self._cache) and not self._is_present(here)):
                return
            if here.is_symlink():
                if not self._is_present(here):
                    self._outside.files.add(here)
                target = here.parent / here.readlink()
                here, rest, links = Path(target.anchor), [*target.parts[1:], *rest], links + 1
            elif self._is_present(here):
                continue
            elif here.name == ".git":
                self._add_checkout(here.parent)
                return
            elif rest:
                self._outside.folders.add(here)
            elif here.is_dir():
                self._add_folder(here)
            elif here.is_file():
                self._add_file(here)

    def _is_present(self, path: Path) -> bool:
        if path in self._sources.root.parents:
            return True
        for listing in (self._sources.listing, *self._outside.listings):
            if path == listing.root or (path.is_relative_to(listing.root) and listing.holds(path)):
                return True
        return False

    def _add_file(self, file: Path) -> None:
        if file not in self._outside.files and os.access(file, os.R_OK):
            self._count(file, file.stat().st_size)
            self._outside.files.add(file)

    def _add_folder(self, folder: Path) -> None:
        with suppress(TooLargeError, PermissionError):
            listing = list_folder(folder, self._sources.outputs, _MOST_FILES)
            size = sum((folder / name).lstat().st_size for name in listing.files)
            if size <= _MOST_BYTES:
                self._count(folder, size)
                self._outside.listings.append(listing)
                self._follow_links(listing)
                return
        self._outside.folders.add(folder)

    def _add_checkout(self, top: Path) -> None:
        """With its tracked files, or git would call them deleted."""
        if (top / ".git").is_file() or (top / ".git/HEAD").exists():
            with suppress(process.CommandError):
                names = git_list(top, "ls-files")
                self._outside.checkouts.add(top)
                for name in names:
                    self._reach(top / name)

    def _count(self, path: Path, size: int) -> None:
        self._size += size
        if self._size > _MOST_BYTES_IN_ALL:
            raise InputError(
                f"the build reaches for more than 10 GB outside {self._sources.root}, lastly for {path}",
                "Name such data by an absolute path, which is not copied.",
            )
