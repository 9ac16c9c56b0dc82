"""Finds the config's patches, and applies them to a job's copy."""

import glob
import os
from pathlib import Path
from textwrap import indent

from wheelyard import process
from wheelyard.build.job import Job
from wheelyard.config.project import Project
from wheelyard.errors import FaultError


def apply_patches(job: Job) -> None:
    for patch in find_patches(job.project, job.settings.patches):
        _apply_patch(job, patch, job.project_copy)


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
