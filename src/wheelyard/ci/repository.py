"""The few questions that CI asks of a git repository."""

from contextlib import suppress
from pathlib import Path

from wheelyard import process
from wheelyard.config.project import Project
from wheelyard.config.sources import git
from wheelyard.errors import InputError


def require_repository(project: Project) -> Path:
    if not (project.repository / ".git").exists():
        raise InputError(f"{project.root} is not in a git repository")
    return project.repository


def commit_of(repository: Path, name: str) -> str | None:
    with suppress(process.CommandError):
        return git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}").strip()
    return None


def changed_files(repository: Path) -> list[str]:
    """Tracked ones that differ from HEAD."""
    listed = git(repository, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    return [entry[3:] for entry in listed.split("\0") if entry]


def check_out(repository: Path, commit: str, folder: Path) -> None:
    """Into a clone that borrows the objects, so that the repository itself is left as it is."""
    git(folder.parent, "clone", "--quiet", "--shared", "--no-checkout", "--template=", repository, folder)
    git(folder, "checkout", "--quiet", "--detach", commit)
