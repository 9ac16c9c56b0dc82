"""The one way to call git."""

import os
from collections.abc import Mapping
from pathlib import Path

from wheelyard import process

REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
"""Inside a git hook, these point every call of git at the user's own repository."""


def git(folder: Path, *arguments: str | Path, stdin: Path | None = None, more: Mapping[str, str] | None = None) -> str:
    """Run git in `folder`, with the variables in `more` added."""
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    return process.run(
        ["git", "-C", folder, *arguments],
        env=env | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **(more or {})},
        stdin=stdin,
    )


def git_list(folder: Path, command: str, *arguments: str) -> list[str]:
    """The entries that a git command prints with `-z`."""
    return git(folder, command, "-z", *arguments).split("\0")[:-1]


def index_entries(folder: Path) -> dict[str, tuple[str, str]]:
    """The mode and the object of each entry in git's index."""
    entries = (entry.partition("\t") for entry in git_list(folder, "ls-files", "--stage"))
    return {name: (facts.split()[0], facts.split()[1]) for facts, _, name in entries}
