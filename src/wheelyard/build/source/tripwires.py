"""Notices when a build reaches for something beside the project that was not copied.

Each such entry is a link to nowhere in the copy. Following a link sets its access time, whichever program does it
and however the path was put together, and nothing can be read or written through it.
"""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wheelyard.files import remove_tree

_NOWHERE = "/dev/null/not-copied"
# For a cache on a file system that keeps no access times.
_IN_MEMORY = Path("/dev/shm")


class Tripwires:
    def __init__(self, folder: Path) -> None:
        """`folder` is on the file system of the copy."""
        self._wires: dict[Path, Path] = {}
        self._relay: Path | None = None
        self.work = _keeps_access_times(folder)
        if not self.work and _keeps_access_times(_IN_MEMORY):
            self._relay = Path(tempfile.mkdtemp(prefix="wheelyard-", dir=_IN_MEMORY))
            self.work = True

    def lay(self, places: Mapping[Path, Path]) -> None:
        """`places` has, for each of the user's paths, its place in the copy."""
        for original, place in places.items():
            wire = place
            if self._relay:
                wire = self._relay / str(len(self._wires))
                place.symlink_to(wire)
            _arm(wire)
            self._wires[original] = wire

    def tripped(self) -> list[Path]:
        """The user's paths that were reached for."""
        return sorted(original for original, wire in self._wires.items() if _was_touched(wire))

    def folders_all_tripped(self) -> set[Path]:
        untouched = self._wires.keys() - self.tripped()
        return {path.parent for path in self._wires} - {path.parent for path in untouched}

    def remove(self) -> None:
        if self._relay:
            remove_tree(self._relay)


def _arm(wire: Path) -> None:
    wire.symlink_to(_NOWHERE)
    os.utime(wire, (0, 0), follow_symlinks=False)


def _was_touched(wire: Path) -> bool:
    try:
        return wire.lstat().st_atime != 0
    except FileNotFoundError:
        return True


def _keeps_access_times(folder: Path) -> bool:
    with suppress(OSError, NotImplementedError), tempfile.TemporaryDirectory(dir=folder) as scratch:
        _arm(wire := Path(scratch, "wire"))
        wire.exists()
        return _was_touched(wire)
    return False
