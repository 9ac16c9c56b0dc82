"""The budgets, members and symbols that the config asks for."""

import re
from collections.abc import Collection, Iterator
from fnmatch import filter as matching
from fnmatch import translate

from wheelyard.binary.demangle import demangled
from wheelyard.check.findings import Problem, rule
from wheelyard.check.subject import Subject
from wheelyard.errors import listing
from wheelyard.files import parse_size


@rule("error")
def size_budget(subject: Subject) -> Iterator[Problem]:
    """The wheel is larger than `check.max-size`."""
    budget, wheel = subject.settings.max_size, subject.wheel
    if budget and wheel.size > parse_size(budget):
        largest = max(wheel.members.values(), key=lambda member: member.compressed_size)
        message = f"it has {wheel.size:,} bytes, over the budget of {budget}; the largest member is {largest.name}"
        yield Problem(None, message, "`wheelyard inspect` shows the size by file and by GPU architecture.")


@rule("error")
def member_policy(subject: Subject) -> Iterator[Problem]:
    """A glob of `check.required-members` matches nothing, or one of `check.forbidden-members` matches."""
    for glob in subject.settings.required_members:
        if not matching(subject.files.names, glob):
            yield Problem(None, f"no member matches {glob}, which is required", "See whether the build skipped a part.")
    for glob in subject.settings.forbidden_members:
        if found := matching(subject.files.names, glob):
            yield Problem(
                found[0],
                f"is forbidden by {glob}" + f", like {len(found) - 1} more" * (len(found) > 1),
                "Leave it out.",
            )


@rule("error")
def symbol_policy(subject: Subject) -> Iterator[Problem]:
    """A binary does not export a symbol of `check.required-symbols`, or exports or uses one of
    `check.forbidden-symbols`. Globs match the mangled or the demangled name."""
    binaries = subject.installed.binaries
    for members, globs in subject.settings.required_symbols.items():
        if not matching(binaries, members):
            yield Problem(
                None, f"no binary matches {members}, whose symbols are required", "See whether the build skipped it."
            )
        for member in matching(binaries, members):
            if absent := [glob for glob in globs if not _symbols_matching(binaries[member].symbols.exports, glob)]:
                yield Problem(
                    member, f"exports no {listing(absent)}", "See whether the build skipped a part, or hid the symbol."
                )
    for members, globs in subject.settings.forbidden_symbols.items():
        for member in matching(binaries, members):
            names = binaries[member].symbols.exports | {symbol.name for symbol in binaries[member].imports}
            if found := sorted({name for glob in globs for name in _symbols_matching(names, glob)}):
                yield Problem(
                    member,
                    f"has the forbidden {listing(found, 5, demangled)}",
                    "Hide them, or do not link their library in.",
                )


def _symbols_matching(names: Collection[str], glob: str) -> list[str]:
    match = re.compile(translate(glob)).match
    return [
        name for name in names if match(name) or match(readable := demangled(name)) or match(readable.partition("(")[0])
    ]
