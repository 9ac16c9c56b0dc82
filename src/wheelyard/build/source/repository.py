"""Copies a git repository, so that it gives the same answers as the user's and writes nothing back."""

import os
import shutil
from pathlib import Path

from wheelyard import process
from wheelyard.build.source.layout import Layout
from wheelyard.support.git import git, git_list

# Submodules and worktrees are copied one by one.
_NOT_COPIED = {"objects", "lfs", "annex", "modules", "worktrees"}
# The copies have other inodes and change times, and git would read every file again.
_COPY_SETTINGS = "\n[core]\n\tcheckStat = minimal\n\ttrustctime = false\n\tfsmonitor = false\n[gc]\n\tauto = 0\n"
_PRIVATE_SECTIONS = ("http.", "credential.", "url.", "include.", "includeif.")


def copy_repository(checkout: Path, layout: Layout, *, standalone: bool) -> None:
    """The files of `checkout` must be in place. A `standalone` copy has its own objects, and no credentials."""
    answer = git(checkout, "rev-parse", "--git-dir", "--git-common-dir")
    own, common = ((checkout / line).resolve() for line in answer.splitlines())
    work_tree = layout.place(checkout)
    if not (layout.place(common) / "objects").exists():
        _copy_git_folder(common, layout.place(common))
        _supply_objects(checkout, common, layout.place(common), standalone=standalone)
        if not standalone:
            _copy_submodule_folders(checkout, common / "modules", layout)
    if own != common:
        _copy_git_folder(own, layout.place(own))
        (layout.place(own) / "commondir").write_bytes(os.fsencode(os.path.relpath(common, own)))
        (layout.place(own) / "gitdir").write_bytes(os.fsencode(work_tree / ".git"))
    if own != checkout / ".git":
        relative = Path(os.path.relpath(layout.place(own), work_tree)).as_posix()
        (work_tree / ".git").write_bytes(os.fsencode(f"gitdir: {relative}\n"))
    _adapt_config(checkout, layout.place(own), layout.place(common), work_tree, standalone=standalone)
    _keep_changes_visible(checkout, work_tree)


def _copy_git_folder(original: Path, copy: Path) -> None:
    def skipped(folder: str, names: list[str]) -> list[str]:
        paths = {name: Path(folder, name) for name in names}
        is_top = Path(folder) == original
        return [
            name
            for name, path in paths.items()
            if (is_top and name in _NOT_COPIED) or name.endswith(".lock") or not (path.is_file() or path.is_dir())
        ]

    shutil.copytree(original, copy, ignore=skipped, dirs_exist_ok=True)


def _copy_submodule_folders(checkout: Path, folder: Path, layout: Layout) -> None:
    """Also of submodules that are not checked out, which a build may check out with no network."""
    for inner in sorted(filter(Path.is_dir, folder.glob("*"))):
        if not (inner / "HEAD").is_file():
            _copy_submodule_folders(checkout, inner, layout)
        elif not (copy := layout.place(inner)).exists():
            _copy_git_folder(inner, copy)
            _supply_objects(checkout, inner, copy, standalone=False)
            _copy_submodule_folders(checkout, inner / "modules", layout)


def _supply_objects(checkout: Path, common: Path, copy: Path, *, standalone: bool) -> None:
    for name in ("info", "pack"):
        (copy / "objects" / name).mkdir(parents=True)
    if standalone:
        wanted = ["--all", "--indexed-objects", "--missing=allow-promisor"]
        git(checkout, "pack-objects", "--quiet", *wanted, copy / "objects/pack/pack")
    else:
        (copy / "objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")


def _adapt_config(checkout: Path, own: Path, common: Path, work_tree: Path, *, standalone: bool) -> None:
    config = common / "config"
    settings = git_list(checkout, "config", "--list")
    keys = {setting.partition("\n")[0] for setting in settings}
    if "core.worktree" in keys:
        for file in (own / "config", own / "config.worktree"):
            if file.exists():
                git(work_tree.parents[-1], "config", "--file", file, "core.worktree", os.path.relpath(work_tree, own))
    if standalone or any(key.startswith(("include.", "includeif.")) for key in keys):
        _restate(settings, work_tree, config, standalone=standalone)
    with config.open("a", encoding="utf-8") as stream:
        stream.write(_COPY_SETTINGS)


def _restate(settings: list[str], work_tree: Path, config: Path, *, standalone: bool) -> None:
    """Write down the settings that the copy would not get: those included by path, or from this machine's files."""
    values = {key: value or "true" for key, _, value in (setting.partition("\n") for setting in settings)}
    if standalone:
        local = {setting.partition("\n")[0] for setting in git_list(work_tree, "config", "--list", "--local")}
        for key in local:
            if key.startswith(_PRIVATE_SECTIONS) or process.without_credentials(values.get(key, "")) != values.get(key):
                git(work_tree, "config", "--file", config, "--unset-all", key)
        wanted = {key: values[key] for key in values.keys() & {"core.autocrlf", "core.eol", "core.abbrev"}}
    else:
        seen = {
            key: value or "true" for key, _, value in (s.partition("\n") for s in git_list(work_tree, "config", "-l"))
        }
        wanted = {key: value for key, value in values.items() if seen.get(key) != value and key != "core.worktree"}
    for key, value in wanted.items():
        git(work_tree, "config", "--file", config, "--replace-all", "--", key, value)


def _keep_changes_visible(checkout: Path, work_tree: Path) -> None:
    """In the copy, git tells a change by the size and the second alone, and an edit can keep both."""
    for name in git_list(checkout, "diff-files", "--name-only", "--ignore-submodules"):
        file = work_tree / name
        if file.is_file() and not file.is_symlink():
            os.utime(file, (later := file.stat().st_mtime + 1, later))


def hide_changed_links(checkout: Path, work_tree: Path, links: list[Path]) -> None:
    """These links were led into the copy, which git must not take for an edit."""
    names = [link.relative_to(checkout).as_posix() for link in links]
    tracked = set(git_list(checkout, "ls-files"))
    changed = set(git_list(checkout, "diff", "--name-only", "--ignore-submodules"))
    if unchanged := [name for name in names if name in tracked and name not in changed]:
        git(work_tree, "update-index", "--assume-unchanged", "--", *unchanged)
