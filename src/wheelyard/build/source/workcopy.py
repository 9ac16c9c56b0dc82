"""One job's copy of the project, and what it can tell about the build that ran there."""

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from wheelyard.build.source.copy import absent_entries, copy_tree, drop_other_pythons_modules
from wheelyard.build.source.layout import Layout
from wheelyard.build.source.neighbours import Neighbours
from wheelyard.build.source.tripwires import Tripwires
from wheelyard.config.sources import Sources
from wheelyard.errors import listing
from wheelyard.wheel import record
from wheelyard.wheel.archive import Wheel

_THE_USERS_OWN = ("HOME", "WHEELYARD_CACHE_DIR", "XDG_CACHE_HOME")


class WorkCopy:
    def __init__(self, sources: Sources, neighbours: Neighbours, folder: Path) -> None:
        self._sources, self._neighbours, self._folder = sources, neighbours, folder
        self._layout = Layout.neutral(sources.root, folder / "source")
        self._tripwires: Tripwires | None = None
        self._left_out: list[str] = []
        self.root = self._layout.root_copy
        self.project = self.root / sources.project

    def make(self, python_tag: str) -> None:
        own, outside = self._sources.listing, self._neighbours.current()
        copy_tree(own, outside, self._layout)
        self._left_out = [*own.left_out, *drop_other_pythons_modules(own, self.root, python_tag)]
        for other in outside.listings:
            self._left_out += [os.path.relpath(other.root / name, own.root) for name in other.left_out]
        self._tripwires = Tripwires(self._folder)
        if self._tripwires.work:
            self._tripwires.lay(absent_entries(outside, self._layout))

    def led_into_copy(self, variables: Mapping[str, str]) -> dict[str, str]:
        """A variable like GITHUB_WORKSPACE names the user's tree, and a build may read and write through it."""
        own = self._sources.listing
        path = re.compile(rf"(?<![\w./~-])(-[IL])?{re.escape(str(own.root))}(?![\w.+-])([^\s:;,'\"]*)")

        def in_copy(match: re.Match[str]) -> str:
            original = Path(os.path.normpath(f"{own.root}{match[2]}"))
            if original.is_relative_to(own.root) and not own.holds(original):
                return match[0]
            return f"{match[1] or ''}{self.root}{match[2]}"

        return {
            name: value if name in _THE_USERS_OWN else path.sub(in_copy, value) for name, value in variables.items()
        }

    def place(self, path: Path) -> Path:
        return self._layout.place(path)

    def close(self) -> None:
        if self._tripwires:
            self._tripwires.remove()

    def reached_for(self) -> list[Path]:
        """What the build looked for beside the tree, and would have found in the user's folder."""
        if not self._tripwires:
            return []
        tripped = self._tripwires.tripped()
        searched = self._searched_to_the_root()
        return [path for path in tripped if path.parent not in searched or path.name == ".git"]

    def _searched_to_the_root(self) -> set[Path]:
        """The folders of which a tool looked at every entry on its way up, as setuptools-scm does outside git."""
        searched = self._tripwires.folders_all_tripped() if self._tripwires else set()
        return searched if self._sources.root.parents[-1] in searched else set()

    def what_is_missing(self) -> str:
        """For the message of a failed build."""
        lines = []
        if self._left_out:
            names = listing(sorted(self._left_out), 20)
            lines.append(f"The build ran in a copy without these environments, leftovers and `leave-out`: {names}.")
        if self._tripwires and (not self._tripwires.work or self._searched_to_the_root()):
            lines.append("Of what lies beside the project, the copy has only what links and build scripts name.")
        return "\n".join(lines)

    def ignored_files_in(self, wheel: Wheel, digests: Mapping[str, str]) -> list[str]:
        """The user's files that git ignores and the wheel holds, under any name."""
        own = self._sources.listing
        sizes = {member.size for member in wheel.members.values()}
        packed = set(digests.values())
        found = []
        for name in sorted(own.ignored):
            path = own.root / name
            if not path.is_file() or (size := path.stat().st_size) not in sizes:
                continue
            if size:
                is_packed = record.digest_file(path) in packed
            else:
                is_packed = any(f"/{name}".endswith(f"/{member}") for member in digests if posixpath.dirname(member))
            if is_packed:
                found.append(name)
        return found
