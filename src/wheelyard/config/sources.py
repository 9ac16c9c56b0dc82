"""Which files make up a project's source."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from wheelyard import process
from wheelyard.config.project import BUILD_FILES

# What earlier builds leave behind. A backend would pick up stale objects from these.
_LEFTOVER = re.compile(r"(^|/)(__pycache__|\.git|build/(lib|(lib|temp|bdist)\.[^/]+))(/|$)")
_OUTPUT_FOLDER_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "meson-private", "conda-meta")


class Sources:
    """In a git checkout: all that git tracks or would add, in the whole repository. Elsewhere: the folder."""

    def __init__(self, project: Path, leave_out: tuple[Path, ...] = ()) -> None:
        self._leave_out = {folder.resolve() for folder in leave_out} - {project, *project.parents}
        checkout = _checkout_of(project)
        self.root = checkout or project
        self.project = project.relative_to(self.root)
        self.checkouts: list[Path] = []
        """The repository and its submodules, relative to the root."""
        self._is_output: dict[Path, bool] = {self.root: False, project: False}
        self.files = sorted(set(self._listed_by_git(self.root) if checkout else self._found_in(self.root)))
        """Relative to the root, with forward slashes."""

    @cached_property
    def folders(self) -> set[str]:
        """All that hold a file, and those above them. The root is the empty path."""
        found = {""}
        for folder in {file.rpartition("/")[0] for file in self.files}:
            while folder not in found:
                found.add(folder)
                folder = folder.rpartition("/")[0]
        return found

    def with_suffix(self, *suffixes: str) -> list[str]:
        """The project's own files that end so."""
        prefix = f"{self.project.as_posix()}/".removeprefix("./")
        return [file for file in self.files if file.endswith(suffixes) and file.startswith(prefix)]

    def _listed_by_git(self, checkout: Path) -> Iterator[str]:
        self.checkouts.append(checkout.relative_to(self.root))
        prefix = f"{self.checkouts[-1].as_posix()}/".removeprefix("./")
        for line in git(checkout, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard").split("\0")[
            :-1
        ]:
            name = line[2:]
            path = checkout / name
            if line[0] == "?" and (_LEFTOVER.search(name) or self._is_output_folder(path.parent)):
                continue
            if path.is_symlink() or path.is_file():
                yield prefix + name
            elif (path / ".git").exists():
                yield from self._listed_by_git(path)
            elif path.is_dir():
                yield from self._found_in(path)

    def _found_in(self, folder: Path) -> Iterator[str]:
        for entry in os.scandir(folder):
            path = Path(entry.path)
            name = path.relative_to(self.root).as_posix()
            if _LEFTOVER.search(name):
                continue
            if entry.is_symlink() or entry.is_file():
                yield name
            elif entry.is_dir() and not self._is_output_folder(path):
                yield from self._found_in(path)

    def _is_output_folder(self, folder: Path) -> bool:
        if folder not in self._is_output:
            self._is_output[folder] = (
                folder in self._leave_out
                or folder.name == "wheelhouse"
                or any((folder / mark).exists() for mark in _OUTPUT_FOLDER_MARKS)
                or self._is_output_folder(folder.parent)
            )
        return self._is_output[folder]


def git(folder: Path, *arguments: str | Path, stdin: Path | None = None, more: Mapping[str, str] | None = None) -> str:
    """`more` adds to its variables."""
    # Inside a git hook these variables would point every call at the user's own repository.
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    return process.run(
        ["git", "-C", folder, *arguments],
        env=env | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **(more or {})},
        stdin=stdin,
    )


def _checkout_of(project: Path) -> Path | None:
    """None also for a folder that merely lies inside someone's checkout, like an unpacked sdist."""
    top = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), None)
    if top is None or not shutil.which("git"):
        return None
    return top if top == project or git(project, "ls-files", "--", *BUILD_FILES) else None


def index_entries(folder: Path) -> dict[str, tuple[str, str]]:
    """The mode and the object of each entry in git's index."""
    entries = (entry.partition("\t") for entry in git(folder, "ls-files", "--stage", "-z").split("\0") if entry)
    return {name: (facts.split()[0], facts.split()[1]) for facts, _, name in entries}
