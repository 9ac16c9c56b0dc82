"""What part each source file played in a build."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase

import msgspec

from wheelyard.build.job import Job
from wheelyard.build.reuse.record import LIGHT_SUFFIXES, SourceFile
from wheelyard.build.reuse.watch import Reads
from wheelyard.build.source.patches import find_patches
from wheelyard.wheel import record
from wheelyard.wheel.archive import Wheel


class Roles(msgspec.Struct):
    inputs: list[str] = []
    shipped: dict[str, str] = {}
    unread: list[str] = []
    rest: list[str] = []
    readme: str = ""


def forces_rebuild(job: Job, name: str) -> bool:
    relative = posixpath.relpath(name, job.run.sources.project.as_posix())
    globs = (
        spelling
        for glob in (
            posixpath.normpath(glob.strip().replace("\\", "/")).lstrip("/") for glob in job.settings.rebuild_on
        )
        for spelling in (glob, glob.replace("**/", ""), f"{glob}/*".removeprefix("./"))
    )
    return any(fnmatchcase(relative, glob) for glob in globs)


def assign_roles(
    job: Job, files: Mapping[str, SourceFile], reads: Reads, wheel: Wheel, digests: Mapping[str, str]
) -> Roles:
    root = job.run.sources.root
    patches = "".join(path.read_text(errors="replace") for path in find_patches(job.project, job.settings.patches))
    linked = [(root / name).resolve() for name, file in files.items() if file.is_link]
    copied = {
        name: member for name in files if name in reads.packed and (member := _member_of(name, files[name], digests))
    }
    # The same bytes under a name that no source explains: a file that was copied twice, or renamed.
    explained = Counter(copied.values())
    unexplained = {
        digest for member, digest in digests.items() if member not in explained and wheel.members[member].size
    }
    ran = {tail for path in reads.copies for tail in _tails(path)}
    roles = Roles()
    for name, file in files.items():
        is_light = name.endswith(LIGHT_SUFFIXES)
        is_used = (
            name in reads.by_others
            or file.is_link
            or (name in copied and (copied[name] in ran or explained[copied[name]] > 1))
            or file.digest in unexplained
            or (linked and any((root / name).is_relative_to(target) for target in linked))
            or (patches and f"/{posixpath.relpath(name, job.run.sources.project.as_posix())}" in patches)
            or forces_rebuild(job, name)
        )
        if (
            not is_used
            and name not in copied
            and (name in reads.by_python or name in reads.packed)
            and _is_description(name, file, wheel)
        ):
            roles.readme = name
        elif is_used or name in reads.by_python or (name in reads.packed and not (is_light and name in copied)):
            roles.inputs.append(name)
        elif name in copied:
            roles.shipped[name] = copied[name]
        else:
            (roles.unread if is_light else roles.rest).append(name)
    return roles


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _member_of(name: str, file: SourceFile, digests: Mapping[str, str]) -> str | None:
    """The member with the same bytes whose name the source's path ends in."""
    return next((tail for tail in _tails(name) if digests.get(tail) == file.digest), None)


def _is_description(name: str, file: SourceFile, wheel: Wheel) -> bool:
    is_readme = posixpath.basename(name).lower().startswith("readme")
    return is_readme and record.digest([wheel.metadata.body.removeprefix(b"\n")]) == file.digest
