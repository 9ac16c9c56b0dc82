"""The few questions that CI asks of a git repository."""

from contextlib import suppress
from pathlib import Path

from wheelyard import process
from wheelyard.config.project import Project
from wheelyard.errors import InputError, listing
from wheelyard.support.git import git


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
    if "promisor=true" in git(repository, "config", "--local", "--list"):
        # A partial clone fetches a commit's files in one go when a diff needs them.
        git(
            repository,
            "diff",
            "--shortstat",
            git(repository, "hash-object", "-t", "tree", "--stdin").strip(),
            commit,
            "--",
        )
    git(folder.parent, "clone", "--quiet", "--shared", "--no-checkout", "--template=", repository, folder)
    git(folder, "checkout", "--quiet", "--detach", commit)
    if lacking := git(folder, "ls-files", "--deleted").splitlines():
        raise InputError(
            f"{repository} lacks the contents of {listing(lacking)} at {commit[:12]}", "Fetch that commit whole."
        )
