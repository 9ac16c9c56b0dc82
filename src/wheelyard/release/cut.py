"""Creates a release branch. All is prepared in a scratch clone, and the repository changes only at the very end."""

import re
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.ci.pins import read_pins
from wheelyard.ci.repository import changed_files, check_out, commit_of, require_repository
from wheelyard.config.project import Project
from wheelyard.errors import InputError, WheelyardError, listing
from wheelyard.files import scratch_dir
from wheelyard.release.changes import Changes, bump_version
from wheelyard.support.git import git
from wheelyard.wheel.name import parse_version


class Cut(msgspec.Struct, frozen=True):
    branch: str
    commit: str
    """Empty after a dry run, or if the branch was cut already."""
    diff: str
    bump_commit: str
    bump_diff: str
    was_cut: bool
    warnings: list[str]


def cut_release(
    version: str,
    project: Path | str = ".",
    *,
    config: Path | str | None = None,
    bump: bool = False,
    dry_run: bool = False,
) -> Cut:
    """From HEAD, which stays checked out. With `bump`, the current branch gets the next version. Nothing is pushed."""
    if not (match := re.fullmatch(r"(?:release/|v)?(\d+\.\d+)", version.strip(), re.ASCII)):
        raise InputError(f"{version!r} is not a release like 2.15")
    loaded = Project(project, config)
    cutter = _Cutter(loaded, Path(config).resolve() if config else None, match[1])
    with scratch_dir() as scratch:
        clone = scratch.resolve() / loaded.repository.name
        try:
            return cutter.cut(clone, bump, dry_run)
        except WheelyardError as error:
            problem, fix = (text.replace(str(clone), str(loaded.repository)) for text in (error.problem, error.fix))
            raise InputError(problem, fix) from None


class _Cutter:
    def __init__(self, project: Project, config: Path | None, version: str) -> None:
        self._project, self._config, self._version = project, config, version
        self._top, self._branch = require_repository(project), f"release/{version}"
        self._title = f"[RELEASE-ONLY CHANGES] Branch Cut for Release {version}"
        self._title += f" of {project.name}" * (project.root != self._top)
        self._current = git(self._top, "branch", "--show-current").strip()
        if changed := changed_files(self._top):
            raise InputError(f"there are uncommitted changes to {listing(changed)}", "Commit or stash them.")
        file = project.config_file.resolve()
        if file.exists() and not (file.is_relative_to(self._top) and git(self._top, "ls-files", "--", file)):
            raise InputError(f"{file} is not committed, so the branch would lack it", "Commit it.")

    def cut(self, clone: Path, bump: bool, dry_run: bool) -> Cut:
        top, ref = self._top, f"refs/heads/{self._branch}"
        head, tip = commit_of(top, "HEAD"), commit_of(top, ref)
        if not head:
            raise InputError(f"{top} has no commit yet")
        if not tip and (
            remote := git(top, "for-each-ref", "--format=%(refname:short)", f"refs/remotes/*/{self._branch}")
        ):
            raise InputError(
                f"{remote.split()[0]} exists already", f"Run `git branch {self._branch} {remote.split()[0]}` first."
            )
        if bump and self._current in ("", self._branch):
            raise InputError("there is no main branch to bump", "Check it out first.")
        was_cut = (
            bool(tip)
            and self._title in git(top, "log", "--format=%s", "-F", f"--grep={self._title}", ref, "--").splitlines()
        )
        commit = diff = bumped = bump_diff = ""
        warnings: list[str] = []
        if not was_cut or bump:
            check_out(top, head, clone)
            _refuse_links_out(clone, self._inside(clone))
        if bump:
            bump_version(self._inside(clone), self._version)
            bumped, bump_diff = self._commit(
                clone, [], f"Bump the version after the {self._version} branch cut", dry_run
            )
        if not was_cut:
            git(clone, "checkout", "--quiet", "--force", "--detach", tip or head)
            changes = Changes(
                self._checked_version(self._inside(clone)), self._project, self._config_in(clone), self._version
            )
            changes.make()
            commit, diff = self._commit(clone, changes.created, self._title, dry_run)
            warnings = changes.warnings
            warnings += [f"only the backend knows the version; see that it is one of {self._version}"] * (
                not self._project.stated_version
            )
        bumped = bumped if bump_diff else ""
        if commit or bumped:
            self._land(clone, ref, tip, commit, bumped)
        return Cut(self._branch, commit, diff, bumped, bump_diff, was_cut, warnings)

    def _config_in(self, clone: Path) -> Path | None:
        return clone / self._config.relative_to(self._top) if self._config else None

    def _inside(self, clone: Path) -> Project:
        return Project(clone / self._project.root.relative_to(self._top), self._config_in(clone))

    def _checked_version(self, project: Project) -> Project:
        own = parse_version(stated := project.stated_version or self._version, str(project.root))
        if f"{own.major}.{own.minor}" != self._version:
            raise InputError(f"the project's version is {stated}, not one of {self._version}", "Change one of them.")
        return project

    def _commit(self, clone: Path, created: list[Path], title: str, dry_run: bool) -> tuple[str, str]:
        git(clone, "add", "--update")
        git(clone, "--literal-pathspecs", "add", "--force", "--", *created)
        diff = git(clone, "diff", "--cached", "--no-color", "--no-ext-diff")
        if dry_run:
            return "", diff
        identity: dict[str, str] = {}
        for role in ("AUTHOR", "COMMITTER"):
            try:
                name, _, address = git(self._top, "var", f"GIT_{role}_IDENT").partition(">")[0].partition(" <")
            except process.CommandError:
                raise InputError("git does not know who you are", "Set user.name and user.email.") from None
            identity |= {f"GIT_{role}_NAME": name, f"GIT_{role}_EMAIL": address}
        return git(
            clone, "commit-tree", "-p", "HEAD", "-m", title, git(clone, "write-tree").strip(), more=identity
        ).strip(), diff

    def _land(self, clone: Path, ref: str, tip: str | None, commit: str, bumped: str) -> None:
        top, wanted = self._top, [name for name in (commit, bumped) if name]
        for name in wanted:
            git(clone, "update-ref", f"refs/cut/{name}", name)
        flags = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
        git(top, "fetch", *flags, clone, *(f"refs/cut/{name}" for name in wanted))
        is_here = self._current == self._branch
        # Unlike update-ref, this refuses a branch that another worktree has checked out.
        if commit and not is_here:
            git(top, "branch", "--no-track", *["--force"] * bool(tip), self._branch, commit)
        try:
            if forward := commit if is_here else bumped:
                git(top, "merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--no-verify-signatures", forward)
        except BaseException:
            if commit and not is_here:
                git(top, "update-ref", *([ref, tip] if tip else ["-d", ref]))
            raise


def _refuse_links_out(clone: Path, project: Project) -> None:
    """A change to such a file would not be in the commit, and would reach the user's own file at once."""
    pins = [pin.file for pin in read_pins(project)]
    for file in (project.root / "pyproject.toml", project.root / "version.txt", project.config_file, *pins):
        if file.is_symlink() and not file.resolve().is_relative_to(clone):
            raise InputError(f"{file} links out of the repository", "Make it a file, or a relative link within.")
