"""Where each of the user's paths lies in a copy."""

import os
from pathlib import Path

# Each folder above the tree has this name and there are always this many, so that no path in a build tells where
# the user's checkout is, and compiled objects serve every checkout.
_ABOVE = "up-"
_LEVELS = 8


class Layout:
    """The copy is a sparse mirror of the file system, so that every relative path leads where it did."""

    def __init__(self, root: Path, root_copy: Path) -> None:
        self.root = root
        self.root_copy = root_copy

    @classmethod
    def neutral(cls, root: Path, folder: Path) -> "Layout":
        return cls(root, folder.joinpath(*[_ABOVE] * max(_LEVELS, len(root.parents) - 1), root.name))

    @classmethod
    def with_whole_paths(cls, root: Path, folder: Path) -> "Layout":
        return cls(root, folder.joinpath(*root.parts[1:]))

    def place(self, path: Path) -> Path:
        """`path` is absolute, and has no `..` in it."""
        return Path(os.path.normpath(self.root_copy / os.path.relpath(path, self.root)))
