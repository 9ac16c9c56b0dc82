"""Can the systems that the tag names map and run these binaries?"""

import posixpath
import re
from collections.abc import Iterator

from wheelyard.binary.elf import LARGE_PAGE
from wheelyard.check.findings import Problem, rule
from wheelyard.check.subject import Subject
from wheelyard.errors import listing
from wheelyard.linkage.installed import is_python_module
from wheelyard.linkage.policy import Violation, describe, libc_of

_LIBRARY = re.compile(r"\.(so|dylib|dll|pyd)(\.[^/]*)?$", re.IGNORECASE)
_FIRST_GLIBC_TO_REFUSE_EXECUTABLE_STACKS = (2, 41)


def _violations(subject: Subject, *kinds: str) -> Iterator[tuple[str, list[Violation]]]:
    for member, elf in subject.installed.binaries.items() if subject.policies else ():
        if found := [v for v in subject.policies[0].violations(elf, subject.installed.carried) if v.kind in kinds]:
            yield member, found


@rule("error")
def platform_floor(subject: Subject) -> Iterator[Problem]:
    """A binary needs a newer glibc, libstdc++ or other system library, or a newer macOS, than the tag
    promises."""
    for member, found in _violations(subject, "version", "library", "symbol"):
        honest = subject.installed.oldest_policy()
        yield Problem(
            member,
            f"needs more than {subject.policies[0].tag} has: {listing(map(describe, reversed(found)), 4)}",
            "Build with an older toolchain" + (f", or let `wheelyard repair` tag it {honest.tag}." if honest else "."),
        )


@rule("error")
def isa_level(subject: Subject) -> Iterator[Problem]:
    """A binary is marked as needing x86-64-v2 or newer, which no manylinux tag promises."""
    for member, [violation] in _violations(subject, "isa"):
        yield Problem(member, f"needs {describe(violation)}", "Build with -march=x86-64, on a baseline distribution.")


@rule("error", "both")
def wrong_machine(subject: Subject) -> Iterator[Problem]:
    """A binary is for another processor, C library or system than the tag. It is a warning for a spare one,
    which is not a Python module and lies beside binaries that do fit."""
    installed, tags = subject.installed, ".".join(subject.name.platform_tags)
    expected = subject.machine.machine if subject.machine else tags
    misfits = installed.foreign if installed.tags or subject.machine else installed.foreign | installed.binaries
    needed = {name for elf in installed.binaries.values() for name in elf.needed} - installed.carried.keys()
    modules = {member.partition(".")[0] for member in installed.python_modules if member not in misfits}
    for member, elf in misfits.items():
        is_lone_module = is_python_module(installed.paths[member], elf) and member.partition(".")[0] not in modules
        has_company = (
            len(misfits) < len(installed.foreign) + len(installed.binaries) + len(subject.others.binaries)
            or tags == "any"
        )
        is_spare = has_company and not is_lone_module and posixpath.basename(member) not in needed
        system = f"Linux on {elf.machine}" + " with musl" * (libc_of(elf) == "musl")
        yield Problem(
            member, f"is for {system}, not {expected}", "Build for the tag's platform, or correct the tag.", is_spare
        )
    if installed.binaries and len({tag.machine for tag in installed.tags}) > 1 and not installed.foreign:
        yield Problem(
            None, f"the tags name several machines, and the binaries are for {installed.machine}", "Correct the tags."
        )
    if not installed.tags and not subject.others.tags and tags != "any" and not subject.machine:
        subject.cannot_verify("its binaries: only those for Linux, macOS and Windows are read")


@rule("error", "both")
def executable_stack(subject: Subject) -> Iterator[Problem]:
    """A library asks for an executable stack, or on x86 does not say. glibc 2.41 and later refuse to open it."""
    if subject.machine and subject.machine.glibc < _FIRST_GLIBC_TO_REFUSE_EXECUTABLE_STACKS:
        return
    for member, elf in subject.installed.binaries.items():
        is_executable = elf.stack == "executable" or (elf.stack == "unstated" and elf.machine in ("x86_64", "i686"))
        if is_executable and elf.kind == "library" and subject.installed.libc == "glibc":
            fix = (
                "Link it with -Wl,-z,noexecstack. The usual cause is an assembly file with no .note.GNU-stack section."
            )
            yield Problem(member, "asks for an executable stack, which glibc 2.41 and later refuse", fix)


@rule("error", "both")
def segment_alignment(subject: Subject) -> Iterator[Problem]:
    """A segment's file offset and address disagree, so it cannot be mapped; or, on aarch64, it cannot on a
    kernel with 64 KiB pages."""
    for member, elf in subject.installed.binaries.items():
        largest = subject.machine.page_size if subject.machine else LARGE_PAGE if elf.machine == "aarch64" else 4096
        if any((load.offset - load.address) % 4096 for load in elf.loads):
            yield Problem(member, "has a segment that is not aligned", "Strip a binary before patching it, not after.")
        elif largest > 4096 and not elf.fits_pages_of(largest):
            message = f"cannot load on a kernel with {largest >> 10} KiB pages"
            yield Problem(member, message, "Link it with -Wl,-z,max-page-size=65536.")


@rule("error", "both")
def damaged_binary(subject: Subject) -> Iterator[Problem]:
    """A file starts like a binary, and cannot be read as one; or it is named like an extension
    module, and is no binary. It is a warning unless the name is a library's."""
    for member, cause in subject.contents.damaged_binaries.items():
        yield Problem(member, f"is damaged: {cause}", "Build it again.", not _LIBRARY.search(member))
    known = {*subject.contents.binaries, *subject.contents.damaged_binaries, *subject.contents.unreadable}
    for name in subject.files.names if subject.installed.tags else ():
        if name.endswith((".abi3.so", "-linux-gnu.so", "-linux-musl.so")) and name not in known:
            yield Problem(name, "is not an ELF binary", "Build it again.")
