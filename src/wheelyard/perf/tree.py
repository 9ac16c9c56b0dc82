"""Tells whether timings belong to the working tree as it now is."""

import hashlib
from pathlib import Path

from wheelyard.config.sources import list_folder
from wheelyard.support.git import git

# What timing itself leaves about.
_RESULTS = (".json", ".svg", ".lock")


def tree_state(repository: Path) -> str:
    """Empty for a commit as it stands; or else a hash of its changes and its untracked files."""
    listed = git(repository, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
    new = {name for name in listed if name and not name.endswith(_RESULTS)}
    marks = [
        (name, (status := (repository / name).lstat()).st_size, status.st_mtime_ns)
        for name in (sorted(new.intersection(list_folder(repository).files)) if new else ())
    ]
    changes = git(repository, "diff", "--no-ext-diff", "--no-textconv", "--binary", "--submodule=diff", "HEAD", "--")
    return hashlib.sha256(ascii((changes, marks)).encode()).hexdigest()[:16] if changes or marks else ""
