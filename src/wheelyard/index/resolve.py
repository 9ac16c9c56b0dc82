"""Works out what an installer would take for a wheel, with the resolver that pip uses."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Protocol

import msgspec
import resolvelib
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelyard.errors import listing
from wheelyard.index.targets import Target
from wheelyard.support.simple import Link
from wheelyard.wheel.name import build_rank, normalize

_MOST_ROUNDS = 5000
_WHEEL = re.compile(r"[^-]+-([^-]+)(?:-(\d[^-]*))?-[^-]+-[^-]+-[^-]+\.whl")
_SDIST = re.compile(r".+?-(\d[^-]*)\.tar\.gz")


class Offers(Protocol):
    """The pages that an installer would see."""

    def is_covered(self, project: str) -> bool:
        """If not, requirements on it are set aside."""

    def links(self, project: str) -> list[Link]: ...

    def requirements(self, project: str, link: Link) -> list[str]: ...

    def expect(self, project: str, link: Link) -> None:
        """Its requirements will probably be asked for."""


class NoSolutionError(Exception):
    """The text says why. `lacking` are the projects of which the target can install no file at all."""

    def __init__(self, cause: str, lacking: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.lacking = lacking


class Candidate(msgspec.Struct, frozen=True):
    project: str
    extra: str
    version: Version
    link: Link


class _Need(msgspec.Struct, frozen=True):
    project: str
    extra: str
    specifier: SpecifierSet


class Solution(msgspec.Struct):
    chosen: dict[str, Candidate]
    set_aside: list[Requirement]
    """What the chosen ones ask of projects that are not covered, or by URL."""


def resolve(lines: list[str], target: Target, offers: Offers, fixed: Mapping[str, str] | None = None) -> Solution:
    """`fixed` has the versions that some projects must have, should they be required."""
    provider = _Provider(target, offers, fixed or {})
    roots = applying(lines, target, "")
    try:
        result = resolvelib.Resolver(provider, resolvelib.BaseReporter()).resolve(provider.needs(roots), _MOST_ROUNDS)
    except resolvelib.ResolutionImpossible as error:
        raise provider.explanation(error.causes) from None
    except resolvelib.ResolutionTooDeep:
        raise NoSolutionError(f"no set of versions was found in {_MOST_ROUNDS:,} tries") from None
    found = list(result.mapping.values())
    asked = [*roots, *(line for candidate in found for line in provider.requirements_of(candidate))]
    set_aside = [line for line in asked if line.url or not offers.is_covered(normalize(line.name))]
    return Solution({candidate.project: candidate for candidate in found}, set_aside)


def applying(lines: list[str], target: Target, extra: str) -> list[Requirement]:
    return [requirement for line in lines if (requirement := _if_it_applies(line, target, extra))]


@cache
def _if_it_applies(line: str, target: Target, extra: str) -> Requirement | None:
    try:
        requirement = Requirement(line)
        applies = not requirement.marker or requirement.marker.evaluate(target.markers() | {"extra": extra})
    except (InvalidRequirement, ValueError):
        raise NoSolutionError(f"installers refuse the requirement {line!r}") from None
    return requirement if applies else None


@cache
def version_of(file: str) -> Version | None:
    """None for a file that is neither a wheel nor a source archive."""
    match = _WHEEL.fullmatch(file) or _SDIST.fullmatch(file)
    try:
        return Version(match[1]) if match else None
    except InvalidVersion:
        return None


def _preference(link: Link) -> tuple[bool, tuple[int, str]]:
    wheel = _WHEEL.fullmatch(link.file)
    return bool(wheel), build_rank((wheel and wheel[2]) or "")


class _Provider(resolvelib.AbstractProvider[_Need, Candidate, tuple[str, str]]):
    """A project with an extra counts as another project, which requires the plain one."""

    def __init__(self, target: Target, offers: Offers, fixed: Mapping[str, str]) -> None:
        self._target, self._offers, self._fixed = target, offers, fixed
        self._usable: dict[str, dict[Version, Link]] = {}

    def needs(self, requirements: list[Requirement]) -> list[_Need]:
        return [
            _Need(project, extra, requirement.specifier)
            for requirement in requirements
            if not requirement.url and self._offers.is_covered(project := normalize(requirement.name))
            for extra in ("", *sorted(map(normalize, requirement.extras)))
        ]

    def requirements_of(self, candidate: Candidate) -> list[Requirement]:
        return applying(self._offers.requirements(candidate.project, candidate.link), self._target, candidate.extra)

    def usable(self, project: str) -> dict[Version, Link]:
        """The best file of each version that the target can install."""
        if project not in self._usable:
            best: dict[Version, Link] = {}
            for link in self._offers.links(project):
                if link.yanked is not None or (link.file.endswith(".whl") and link.file.count("-") < 4):
                    continue
                if link.file.endswith(".whl") and not self._target.can_install(link.file):
                    continue
                version = version_of(link.file)
                if version and self._target.admitted_by(link.requires_python):
                    best[version] = max(best.get(version, link), link, key=_preference)
            self._usable[project] = best
        return self._usable[project]

    def identify(self, requirement_or_candidate: _Need | Candidate) -> tuple[str, str]:
        return requirement_or_candidate.project, requirement_or_candidate.extra

    def get_preference(self, identifier: tuple[str, str], *_: Any, **known: Any) -> Any:
        """Exact pins first, since they narrow the rest."""
        needs = [information.requirement for information in known["information"][identifier]]
        is_pinned = any(part.operator in ("==", "===") for need in needs for part in need.specifier)
        is_blamed = any(cause.requirement.project == identifier[0] for cause in known["backtrack_causes"])
        return not is_pinned, not is_blamed, identifier

    def find_matches(
        self,
        identifier: tuple[str, str],
        requirements: Mapping[tuple[str, str], Iterator[_Need]],
        incompatibilities: Mapping[tuple[str, str], Iterator[Candidate]],
    ) -> list[Candidate]:
        project, extra = identifier
        specifier = SpecifierSet(f"=={self._fixed[project]}" if project in self._fixed else "")
        for need in (*requirements[identifier], *(requirements.get((project, ""), ()) if extra else ())):
            specifier &= need.specifier
        usable = self.usable(project)
        versions = set(specifier.filter(usable)) - {candidate.version for candidate in incompatibilities[identifier]}
        if versions:
            self._offers.expect(project, usable[max(versions)])
        return [Candidate(project, extra, version, usable[version]) for version in sorted(versions, reverse=True)]

    def is_satisfied_by(self, requirement: _Need, candidate: Candidate) -> bool:
        return requirement.specifier.contains(candidate.version, prereleases=True)

    def get_dependencies(self, candidate: Candidate) -> list[_Need]:
        needs = self.needs(self.requirements_of(candidate))
        if candidate.extra:
            needs.append(_Need(candidate.project, "", SpecifierSet(f"==={candidate.version}")))
        return needs

    def explanation(self, causes: Iterable[Any]) -> NoSolutionError:
        demands, projects = [], []
        for need, parent in causes:
            who = f"{parent.project} {parent.version}" if parent else "it"
            demands.append(f"{who} requires {need.project}{need.specifier}")
            projects.append(need.project)
        offered = []
        for project in dict.fromkeys(projects):
            versions = listing(map(str, sorted(self.usable(project), reverse=True)))
            offered.append(f"{project} {versions}" if versions else f"no {project}")
        where = f"Python {self._target.python} on {self._target.platform}"
        cause = f"{listing(dict.fromkeys(demands), 8)}; for {where} there is {' and '.join(offered)}"
        return NoSolutionError(cause, [project for project in projects if not self.usable(project)])
