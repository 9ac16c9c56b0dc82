"""Resolves one wheel for each of its targets, and makes the pages that it lacks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from packaging.requirements import Requirement

from wheelyard.index.jobs import Job
from wheelyard.index.offers import MissingPageError, OwnOffers, PublishedOffers, UpstreamOffers
from wheelyard.index.remote import GoneError, Remote, UnreachableError
from wheelyard.index.resolve import NoSolutionError, Solution, resolve
from wheelyard.index.state import TORCH_FAMILY, Outcome, Resolution, Setup
from wheelyard.index.targets import Target, older_system, rarer_targets, targets_of
from wheelyard.index.torchsource import torch_source
from wheelyard.index.upstream import Upstream
from wheelyard.index.view import IndexView
from wheelyard.wheel.name import normalize

# It goes into install lines, and after `===` a specifier may hold any text.
_PLAIN_SPECIFIER = re.compile(r"[\w.,<>=!~*+]*")


class Solver:
    def __init__(self, view: IndexView, setup: Setup, remote: Remote, *, may_ask_upstream: bool) -> None:
        self._view, self._setup, self._remote = view, setup, remote
        self.upstream = Upstream(setup, remote)
        self._may_ask_upstream = may_ask_upstream
        self.changed_pages: set[tuple[str, str, str]] = set()
        """By channel, accelerator and project."""

    def solve(self, job: Job, earlier: Resolution | None = None) -> Resolution:
        """What `earlier` found outside the index is kept, where the index's own versions are still the same."""
        known = {target: outcome for outcome, targets in earlier.outcomes for target in targets} if earlier else {}
        outcomes: dict[Outcome, list[str]] = defaultdict(list)
        asked_for: set[str] = set()
        problems: list[str] = []
        lacks_own = False
        for target in targets_of(job.cell):
            own, alone = OwnOffers(self._view, job.channel, job.folder), None
            try:
                alone = self.resolve(job, target, own)
                outcome, problem = self._complete(job, target, alone, asked_for, known.get(str(target)))
                outcomes[outcome].append(str(target))
                # The cause of missing pages matters more than that of a target which no wheel serves.
                problems[:0] = [problem] if problem else []
            except NoSolutionError as error:
                problems.append(str(error))
                lacks_own = lacks_own or alone is None
            asked_for |= own.asked_for
        served = {name: outcome for outcome, names in outcomes.items() for name in names if outcome.has_pages}
        usual = [target for target in targets_of(job.cell) if str(target) in served]
        if self._setup.pass_through and any(outcome != known.get(name) for name, outcome in served.items()):
            for target in rarer_targets(job.cell, usual):
                self._add_pages_for(job, target, served.get(str(target)) or next(iter(served.values())), asked_for)
        return Resolution(
            outcomes=tuple((outcome, tuple(targets)) for outcome, targets in outcomes.items()),
            problem=problems[0] if problems else "",
            lacks_own=lacks_own,
            basis={project: self._view.registry.basis_of(project) for project in sorted(asked_for - {job.project})},
        )

    def _complete(
        self, job: Job, target: Target, alone: Solution, asked_for: set[str], earlier: Outcome | None
    ) -> tuple[Outcome, str]:
        """From the solution among the index's own projects: the outcome, and why it has no pages if it should."""
        outcome = Outcome(own=self._own_pins(job, alone), torch=torch_requirements(alone.set_aside))
        if not alone.set_aside:
            return msgspec.structs.replace(outcome, has_pages=True, prereleases=self._prereleases(job, alone)), ""
        if not self._setup.pass_through:
            return self._for_steps(job, target, outcome, alone, asked_for), ""
        if earlier and earlier.has_pages and (earlier.own, earlier.torch) == (outcome.own, outcome.torch):
            return earlier, ""
        try:
            whole = self._with_pages(job, target, outcome, asked_for)
            if whole.set_aside:
                raise UnreachableError(f"{whole.set_aside[0].name} is required by URL, so its own needs are not known")
        except UnreachableError as error:
            return outcome, str(error)
        self._add_pages_for(job, older_system(target, _files(whole)), outcome, asked_for)
        own_pins, prereleases = self._own_pins(job, whole), self._prereleases(job, whole)
        return Outcome(has_pages=True, own=own_pins, torch=outcome.torch, prereleases=prereleases), ""

    def _for_steps(self, job: Job, target: Target, outcome: Outcome, alone: Solution, asked_for: set[str]) -> Outcome:
        """The last step must find torch and our projects installed, in versions that the outside packages accept."""
        has_others = any(normalize(line.name) not in TORCH_FAMILY for line in alone.set_aside)
        is_exposed = job.cell.accelerator or outcome.torch or len(self._view.own_names) > 1
        if not (has_others and is_exposed and self._may_ask_upstream):
            return outcome
        offers = self.upstream_offers(job, target, outcome)
        try:
            chosen = self.resolve_with_torch(job, target, offers)
        except (UnreachableError, NoSolutionError):
            # Users may have an index of their own. `verify` tells.
            return outcome
        finally:
            asked_for |= offers.asked_for
        family = sorted(chosen.chosen.keys() & set(TORCH_FAMILY) - self._view.own_names)
        torch = tuple(f"{name}=={chosen.chosen[name].version.public}" for name in family)
        return Outcome(own=self._own_pins(job, chosen), torch=torch)

    def _add_pages_for(self, job: Job, target: Target | None, outcome: Outcome, asked_for: set[str]) -> None:
        """As far as the wheel can be installed there, and on each older system that gets other versions."""
        with suppress(NoSolutionError, UnreachableError):
            while target:
                target = older_system(target, _files(self._with_pages(job, target, outcome, asked_for)))

    def _with_pages(self, job: Job, target: Target, outcome: Outcome, asked_for: set[str]) -> Solution:
        """Pages that serve are left as they are."""
        offers: OwnOffers = PublishedOffers(self._view, job.channel, job.folder, self._remote)
        try:
            with suppress(MissingPageError, NoSolutionError, GoneError):
                return self.resolve_with_torch(job, target, offers)
            if not self._may_ask_upstream:
                raise UnreachableError("its dependencies have no pages yet")
            offers = self.upstream_offers(job, target, outcome)
            solution = self.resolve_with_torch(job, target, offers)
            self._keep_pages(job, offers)
            return solution
        finally:
            asked_for |= offers.asked_for & self._view.own_names

    def upstream_offers(self, job: Job, target: Target, outcome: Outcome) -> UpstreamOffers:
        catalog = self.upstream.catalog
        index = torch_source(
            self._setup, catalog, job.accelerator, target.platform, job.cell.torch, list(outcome.torch)
        )
        return UpstreamOffers(self._view, job.channel, job.folder, self._remote, self.upstream, index)

    def resolve(self, job: Job, target: Target, offers: OwnOffers, pins: Sequence[str] = ()) -> Solution:
        lines = [*self._view.listing(job.channel, job.project).requirements[job.cell.needs], *pins]
        while True:
            try:
                solution = resolve(lines, target, offers, {job.project: job.cell.version})
                if _is_settled(offers):
                    return solution
            except NoSolutionError:
                if _is_settled(offers):
                    raise

    def resolve_with_torch(self, job: Job, target: Target, offers: OwnOffers, pins: Sequence[str] = ()) -> Solution:
        """Also requires that torch is the accelerator's, and that each source archive can be built."""
        solution = self.resolve(job, target, offers, pins)
        torch = solution.chosen.get("torch")
        if torch and torch.link.url and not self.upstream.is_build_for(torch.link, job.accelerator, target.platform):
            raise NoSolutionError(f"it would get {torch.link.file}, which is no build for {job.accelerator}")
        for candidate in solution.chosen.values():
            if not candidate.link.file.endswith(".whl") and isinstance(offers, PublishedOffers | UpstreamOffers):
                for line in offers.needs(candidate.project, candidate.link).to_build:
                    with suppress(NoSolutionError):
                        resolve([line], target, offers)
                if isinstance(offers, UpstreamOffers) and offers.is_from_torch_index(candidate.project, candidate.link):
                    self._add_relatives(candidate.project, offers)
        return solution

    def _add_relatives(self, project: str, offers: UpstreamOffers) -> None:
        """A source archive like `rocm` chooses its requirements while it is built, among names that start with its."""
        for link in self._remote.links(offers.torch_index, ""):
            if (relative := normalize(link.file)).startswith(f"{project}-") and re.fullmatch(r"[a-z\d-]+", relative):
                offers.take_from_torch_index(relative)
                offers.links(relative)

    def _keep_pages(self, job: Job, offers: UpstreamOffers) -> None:
        listed = self._view.registry.channels[job.channel].dependencies.setdefault(job.accelerator, {})
        for project, links in offers.pages.items():
            if self._view.dependency_page(job.channel, job.accelerator, project) != links:
                self._view.set_dependency_page(job.channel, job.accelerator, project, links)
                self.changed_pages.add((job.channel, job.accelerator, project))
            listed[project] = sorted(offers.suppliers[project])

    def _own_pins(self, job: Job, solution: Solution) -> tuple[str, ...]:
        names = sorted(solution.chosen.keys() & self._view.own_names - {job.project})
        return tuple(f"{name}=={solution.chosen[name].version}" for name in names)

    def _prereleases(self, job: Job, solution: Solution) -> tuple[str, ...]:
        chosen = sorted(solution.chosen.items())
        return tuple(
            f"{name}=={own.version}" for name, own in chosen if own.version.is_prerelease and name != job.project
        )


def _files(solution: Solution) -> list[str]:
    return [candidate.link.file for candidate in solution.chosen.values()]


def _is_settled(offers: OwnOffers) -> bool:
    """If not, the resolution must run again."""
    if isinstance(offers, UpstreamOffers) and not offers.is_settled:
        offers.is_settled = True
        return False
    return True


def torch_requirements(requirements: list[Requirement]) -> tuple[str, ...]:
    lines = set()
    for requirement in requirements:
        if (name := normalize(requirement.name)) in TORCH_FAMILY:
            specifier = str(requirement.specifier)
            lines.add(name + specifier if _PLAIN_SPECIFIER.fullmatch(specifier) else name)
    return tuple(sorted(lines))
