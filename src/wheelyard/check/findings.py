"""Rules and what they find."""

from collections.abc import Callable, Iterable
from functools import wraps
from itertools import chain
from typing import Any, Literal

import msgspec

Severity = Literal["error", "warning"]
Scope = Literal["wheel", "both", "release"]


class Problem(msgspec.Struct, frozen=True):
    """What a rule yields."""

    member: str | None
    message: str
    fix: str
    lesser: bool = False
    """It is only a warning in this case."""
    brief: str = ""
    """A few words for `doctor`'s one sentence, where the message is too long for it."""
    severity: Severity | None = None
    """Where this case is graver than its rule."""


Finder = Callable[[Any], Iterable[Problem]]
"""It takes a `Subject`, or in the release scope a `Place`."""


class Finding(msgspec.Struct, frozen=True):
    rule: str
    severity: Severity
    member: str | None
    message: str
    fix: str
    brief: str


class Rule(msgspec.Struct, frozen=True):
    name: str
    severity: Severity
    scope: Scope
    description: str
    find: Finder

    def finding(self, problem: Problem) -> Finding:
        severity: Severity = "warning" if problem.lesser else problem.severity or self.severity
        brief = problem.brief or " ".join(filter(None, [problem.member, problem.message]))
        return Finding(self.name, severity, problem.member, problem.message, problem.fix, brief)


RULES: dict[str, Rule] = {}


def rule(severity: Severity, scope: Scope = "wheel") -> Callable[[Finder], Rule]:
    """Register a function as a rule. Its name is the rule's, and its docstring the entry in the manual."""

    def register(find: Finder) -> Rule:
        name = find.__name__.replace("_", "-")
        RULES[name] = Rule(name, severity, scope, " ".join((find.__doc__ or "").split()), find)
        return RULES[name]

    return register


def also(name: str) -> Callable[[Finder], None]:
    """Have a function find more cases of a rule."""

    def register(more: Finder) -> None:
        first = RULES[name].find
        find = wraps(first)(lambda subject: chain(first(subject), more(subject)))
        RULES[name] = msgspec.structs.replace(RULES[name], find=find)

    return register


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
