"""What the rules on loading and platforms mean for macOS and Windows wheels."""

import posixpath
import re
from collections.abc import Iterator

from wheelyard.catalog.libraries import matches
from wheelyard.check.findings import Problem, also
from wheelyard.check.subject import Subject, per_subject
from wheelyard.errors import listing
from wheelyard.linkage.othersystems import Need, is_torch_library
from wheelyard.wheel import requirements

_REPAIR = "Run `wheelyard repair`"
_MODULES = (".pyd", ".so")


def _is_entry(subject: Subject, member: str) -> bool:
    """The package cannot do without it: a module, an operator library, a command, or what any of those needs."""
    return member in _entries(subject)


@per_subject
def _entries(subject: Subject) -> set[str]:
    others = subject.others
    found = {member for member in others.all if member.endswith(_MODULES) or ".data/scripts/" in member}
    found |= {need.member for need in others.needs if is_torch_library(need.file) and need.found == "outside"}
    by_file = {posixpath.basename(member).lower(): member for member in others.all}
    pending = list(found)
    while pending:
        for name in (name for one in others.all[pending.pop()] for name in one.needed):
            if (member := by_file.get(posixpath.basename(name).lower())) and member not in found:
                found.add(member)
                pending.append(member)
    return found


@per_subject
def _unmet(subject: Subject) -> dict[str, dict[str, list[Need]]]:
    """By what is wrong, and then by member."""
    unmet: dict[str, dict[str, list[Need]]] = {}
    for need in subject.others.needs:
        if trouble := _trouble(subject, need):
            unmet.setdefault(trouble, {}).setdefault(need.member, []).append(need)
    if subject.others.binaries:
        subject.cannot_verify("the symbols that its binaries import: only Linux ones are resolved")
    return unmet


def _trouble(subject: Subject, need: Need) -> str | None:
    file, known, is_windows = need.file.lower(), subject.libraries.other_systems, subject.others.system == "windows"
    is_absolute = need.name != need.file and not need.name.startswith("@")
    if need.found in ("system", "wheel") or matches(
        file, (*known.drivers, *(g.lower() for g in subject.manifest.excluded))
    ):
        return None
    if need.found == "off-path":
        return None if is_windows and subject.python_names("add_dll_directory") else "off-path"
    if subject.has_torch and not is_absolute and (is_torch_library(file) or matches(file, known.with_torch)):
        # torch's own import adds its folder on Windows, and no wheel can do that another way.
        return None if is_windows or f"torch/lib/{file}" in need.searched else "after-torch"
    if matches(file, known.redistributable):
        return None if subject.has_torch else "redistributable"
    needed = {requirements.project_of(line).replace("-", "_") for line in subject.metadata.all(requirements.FIELD)}
    is_nvidias = matches(file, known.with_torch) and any(name.startswith(("nvidia_", "cuda_")) for name in needed)
    is_searched = any(place.partition("/")[0] in needed for place in need.searched)
    # A DLL that a dependency has loaded serves all that come after it.
    if is_nvidias or is_searched or any(len(name) > 3 and name in file for name in needed if not is_absolute):
        subject.cannot_verify(f"that a dependency provides {need.file}")
        return None
    return "missing"


def _names(needs: list[Need]) -> str:
    return listing(need.name.removeprefix("@rpath/") for need in needs)


@also("missing-library")
def _missing(subject: Subject) -> Iterator[Problem]:
    for member, needs in _unmet(subject).get("missing", {}).items():
        message = f"needs {_names(needs)}, which nothing provides"
        is_preloaded = all(subject.python_names(need.file) for need in needs)
        yield Problem(member, message, f"{_REPAIR} to vendor it.", is_preloaded or not _is_entry(subject, member))
    if users := _unmet(subject).get("redistributable"):
        names = listing(sorted({need.file.lower() for needs in users.values() for need in needs}))
        message = f"needs {names}, which is there only if the Visual C++ Redistributable is installed"
        yield Problem(next(iter(users)), message, f"{_REPAIR} to vendor it.", lesser=True)


@also("unreachable-library")
def _unreachable(subject: Subject) -> Iterator[Problem]:
    reached = {need.file.lower() for need in subject.others.needs if need.found == "wheel"}
    for member, needs in _unmet(subject).get("off-path", {}).items():
        may_be_loaded = subject.loads_by_hand or all(need.file.lower() in reached for need in needs)
        lesser = may_be_loaded or not _is_entry(subject, member)
        yield Problem(member, f"has no search path to {_names(needs)}", f"{_REPAIR}.", lesser)


@also("torch-import-order")
def _after_torch(subject: Subject) -> Iterator[Problem]:
    for member, needs in _unmet(subject).get("after-torch", {}).items():
        fix = "Link it with a search path to torch/lib that starts at @loader_path."
        yield Problem(member, f"finds {_names(needs)} only once torch is imported", fix)


@also("build-path")
def _build_paths(subject: Subject) -> Iterator[Problem]:
    for member in subject.others.binaries:
        if entries := subject.others.build_paths(member):
            yield Problem(member, f"searches {listing(entries)}", f"{_REPAIR}, which removes such entries.")


@also("wrong-machine")
def _machines(subject: Subject) -> Iterator[Problem]:
    tags = subject.others.tags
    for member, slices in subject.others.all.items():
        has = {(one.system, one.machine) for one in slices}
        if any((tag.system, tag.machine) not in has for tag in tags):
            message = f"is for {listing(f'{system} on {machine}' for system, machine in sorted(has))}, not "
            is_spare = not _is_entry(subject, member) and bool(subject.others.binaries)
            fix = "Build for the tag's platform, or correct the tag."
            yield Problem(member, message + ".".join(subject.name.platform_tags), fix, is_spare)


@also("platform-floor")
def _floors(subject: Subject) -> Iterator[Problem]:
    for member, one, tag in subject.others.too_new():
        needs, claims = (f"{major}.{minor}" for major, minor in (one.minimum, tag.oldest))
        fix = f"Build with MACOSX_DEPLOYMENT_TARGET={claims}, or tag it {subject.others.platform_tag}."
        # From macOS 11, a tag cannot name a minor version.
        lesser = one.minimum[0] == tag.oldest[0] >= 11
        yield Problem(member, f"needs macOS {needs} on {one.machine}, and the tag claims {claims}", fix, lesser)


@also("python-abi")
def _python_dlls(subject: Subject) -> Iterator[Problem]:
    for need in subject.others.needs:
        wanted = re.fullmatch(r"python(3\d+t?)\.dll", need.name.lower())
        # A module whose name has a Python in it is passed over by the others.
        is_for_all = need.member.endswith(".pyd") and not re.search(r"\.cp3\d+t?-", need.member)
        if wanted and is_for_all and need.found == "system" and subject.name.abi_tags != (f"cp{wanted[1]}",):
            is_only = subject.name.abi_tags == ("none",) and subject.name.python_tags == (f"cp{wanted[1]}",)
            if not is_only:
                message = f"links {need.name}, and the tags claim {subject.name.tags[0].rpartition('-')[0]}"
                yield Problem(need.member, message, "Tag it for that Python, or build it for the limited API.")


@also("damaged-binary")
def _damaged(subject: Subject) -> Iterator[Problem]:
    known = {
        *subject.others.all,
        *subject.contents.binaries,
        *subject.contents.damaged_binaries,
        *subject.contents.unreadable,
    }
    for name in subject.files.names if subject.others.tags else ():
        if name.endswith((".pyd", "-darwin.so", ".abi3.so")) and name not in known:
            yield Problem(name, "is not a binary", "Build it again.")
