"""A private, patched copy of the project, so that no build step touches the user's tree."""

import glob
import os
import shutil
import time
from pathlib import Path
from textwrap import indent

from wheelyard import process
from wheelyard.build.job import Job
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources, git
from wheelyard.errors import FaultError


def copy_project(job: Job) -> None:
    job.forget_bytecode(job.source_copy)
    copy_sources(job.run.sources, job.source_copy, ["--shared"])


def apply_patches(job: Job) -> None:
    for patch in find_patches(job.project, job.settings.patches):
        _apply_patch(job, patch, job.project_copy)


def copy_sources(sources: Sources, destination: Path, clone_flags: list[str]) -> None:
    """The flags say how the copy gets its history: `--shared` borrows it."""
    for checkout in sources.checkouts:
        _copy_history(sources.root / checkout, destination / checkout, clone_flags)
    for folder in {Path(name).parent for name in sources.files} | {sources.project}:
        (destination / folder).mkdir(parents=True, exist_ok=True)
    for name in sources.files:
        original, copy = sources.root / name, destination / name
        if original.is_symlink():
            target = original.resolve()
            inside = target.is_relative_to(sources.root)
            copy.symlink_to(os.path.relpath(target, original.parent) if inside else target)
        else:
            shutil.copy2(original, copy)
    # Otherwise the first `git status` of the build reads every file.
    for checkout in sources.checkouts:
        git(destination / checkout, "update-index", "-q", "--unmerged", "--ignore-missing", "--refresh")
        # git distrusts an entry whose file is as new as the index.
        later = time.time() + 2
        os.utime(destination / checkout / ".git/index", (later, later))


def _copy_history(original: Path, copy: Path, clone_flags: list[str]) -> None:
    """Backends ask git for versions and file lists. This repository writes nothing back."""
    copy.mkdir(parents=True, exist_ok=True)
    git(copy, "clone", "--quiet", *clone_flags, "--no-checkout", original, ".")
    listing = copy / ".git" / "entries"
    listing.write_bytes(git(original, "ls-files", "--stage", "-z").encode(errors="surrogateescape"))
    git(copy, "update-index", "-z", "--index-info", stdin=listing)


def find_patches(project: Project, patterns: tuple[str, ...]) -> list[Path]:
    patches: list[Path] = []
    for pattern in patterns:
        for base in (project.config_file.resolve().parent, project.root):
            if names := sorted(glob.glob(pattern, root_dir=base, recursive=True)):  # noqa: PTH207
                patches += [base / name for name in names]
                break
        else:
            raise project.mistake("patches", f"no file matches {pattern}", "Paths start at the config file's folder.")
    return list(dict.fromkeys(patches))


def patch_text(patch: Path) -> bytes:
    text = patch.read_bytes().removeprefix(b"\xef\xbb\xbf")
    text += b"" if text.endswith(b"\n") else b"\n"
    # A header that ends in CRLF means that an editor or a checkout converted the whole file.
    return text.replace(b"\r\n", b"\n") if text.partition(b"\n")[0].endswith(b"\r") else text


def _apply_patch(job: Job, patch: Path, project_copy: Path) -> None:
    # With no repository above it in sight, git takes the patch's paths as relative to the project.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_CEILING_DIRECTORIES"] = str(project_copy.parent)
    staged = job.folder / "next.patch"
    staged.write_bytes(patch_text(patch))
    try:
        job.try_call(["git", "apply", "--ignore-whitespace", "--whitespace=nowarn", staged], env, project_copy)
    except process.CommandError as error:
        raise FaultError(
            f"{patch} does not apply:\n{indent(error.output.strip(), '  ')}",
            "Make it again with `git diff --relative` in the project's folder.",
        ) from None
