"""Resolves each install line as an installer would, to show that it gives the intended wheels and torch."""

from collections.abc import Iterator
from contextlib import closing
from urllib.parse import urlsplit

from wheelyard.errors import listing
from wheelyard.index import records
from wheelyard.index.dependencies import Dependencies, borrowed_page
from wheelyard.index.entries import all_folders, public_version
from wheelyard.index.jobs import Job, jobs_in
from wheelyard.index.offers import MissingPageError, OwnOffers, PublishedOffers
from wheelyard.index.remote import GoneError, Remote, UnreachableError
from wheelyard.index.resolve import NoSolutionError, Solution, resolve
from wheelyard.index.solver import Solver
from wheelyard.index.state import FORMAT, TORCH_FAMILY, Outcome, Registry, Resolution
from wheelyard.index.stores import Store
from wheelyard.index.targets import Target, targets_of
from wheelyard.index.torchsource import pinned_torch
from wheelyard.index.upstream import in_folder
from wheelyard.index.verify import page_faults
from wheelyard.index.view import IndexView
from wheelyard.progress import Progress


class Proof:
    def __init__(self, store: Store, registry: Registry, progress: Progress) -> None:
        self._store, self._registry, self._progress = store, registry, progress
        self._view, self._remote = IndexView(store, registry, {}), Remote()
        self._setup = records.load_setup(store, registry)
        self._solver = Solver(self._view, self._setup, self._remote, may_ask_upstream=False)
        self._hosts: set[str] = set()
        self._unknown: dict[str, list[Job]] = {}

    def faults(self) -> list[str]:
        with closing(self._remote):
            faults = list(self._page_faults())
            if self._registry.format < FORMAT:
                Dependencies(self._view, self._setup, self._remote, may_ask_upstream=False).resolve(())
            for channel, current in self._registry.channels.items():
                jobs = jobs_in(channel, current)
                faults += self._wheels_without_lines(jobs, current.resolutions)
                faults += [fault for job in jobs if (fault := self._line_fault(job, current.resolutions.get(job.key)))]
        for cause, jobs in self._unknown.items():
            self._progress.note("not verified", f"the lines of {listing(map(str, jobs), 3)} need the network: {cause}")
        return faults

    def _page_faults(self) -> Iterator[str]:
        for channel, current in self._registry.channels.items():
            for folder in sorted(all_folders(current.projects.values())):
                accelerator = folder.partition("/")[0]
                for project in current.borrowed.get(accelerator, ()):
                    page = borrowed_page(self._view, channel, folder, project)
                    key = f"{channel}/{folder}/{project}/index.html"
                    yield from page_faults(self._store, key, lambda _: page)  # noqa: B023
                for project in current.dependencies.get(accelerator, ()):
                    yield from self._dependency_faults(channel, folder, project)
        if self._registry.has_inherited_pages:
            self._progress.note(
                "not verified",
                f"wheelyard 0.1.0 made pages that link to {listing(sorted(self._hosts), 20)}. "
                "If one of those is private, run `wheelyard index rebuild`.",
            )

    def _dependency_faults(self, channel: str, folder: str, project: str) -> Iterator[str]:
        view, accelerator = self._view, folder.partition("/")[0]
        links = view.dependency_page(channel, folder, project)
        self._hosts |= {urlsplit(link.url).netloc for link in links or () if "//" in link.url}
        whole = view.dependency_page(channel, accelerator, project) or []
        if project in view.own_names:
            if links and not view.has_own_page(channel, accelerator, project):
                yield f"{channel}/{folder}/{project}/ leads to another's project of that name"
        elif links != in_folder(project, whole, folder) and not self._registry.has_inherited_pages:
            yield f"{channel}/{folder}/{project}/index.html does not list the right files and hashes"

    def _wheels_without_lines(self, jobs: list[Job], resolutions: dict[str, Resolution]) -> Iterator[str]:
        """That is no fault of an old nightly whose torch is gone, or of a wheel whose sibling was yanked."""
        served = {(job.project, job.cell) for job in jobs if resolutions.get(job.key, Resolution()).outcomes}
        for job in {(job.project, job.cell): job for job in reversed(jobs)}.values():
            if (job.project, job.cell) in served:
                continue
            resolution = resolutions.get(job.key, Resolution(problem="it has not been resolved"))
            cell, siblings = job.cell, self._registry.channels[job.channel].projects[job.project].cells
            rivals = [
                c
                for c in siblings
                if (c.accelerator, c.python, c.platform) == (cell.accelerator, cell.python, cell.platform)
            ]
            is_newest = public_version(cell.version) == max(public_version(rival.version) for rival in rivals)
            if is_newest and not resolution.lacks_own:
                yield f"{job} cannot be installed: {resolution.problem}"
            else:
                self._progress.note("no install line", f"{job}: {resolution.problem}")

    def _line_fault(self, job: Job, resolution: Resolution | None) -> str:
        outcomes = {name: outcome for outcome, names in resolution.outcomes for name in names} if resolution else {}
        for target in targets_of(job.cell):
            if not (outcome := outcomes.get(str(target))):
                continue
            try:
                self._prove(job, target, outcome)
            except MissingPageError as error:
                return f"the line of {job} fails: there is no page for {error}"
            except (NoSolutionError, GoneError) as error:
                return f"the line of {job} fails: {error}"
            except UnreachableError as error:
                self._unknown.setdefault(str(error), []).append(job)
                break
        return ""

    def _prove(self, job: Job, target: Target, outcome: Outcome) -> None:
        offers: OwnOffers
        pins: list[str] = []
        if outcome.has_pages:
            offers = PublishedOffers(self._view, job.channel, job.folder, self._remote)
        else:
            offers = self._solver.upstream_offers(job, target, outcome)
            # What the first steps install must stay.
            first = resolve(list(outcome.torch), target, offers).chosen
            pins = [*outcome.own, *(f"{name}=={first[name].version}" for name in first.keys() & set(TORCH_FAMILY))]
        solution = self._solver.resolve_with_torch(job, target, offers, pins)
        if solution.set_aside:
            raise UnreachableError(f"{solution.set_aside[0].name} is required by URL")
        self._remote.require_present(candidate.link for candidate in solution.chosen.values() if candidate.link.url)
        if not outcome.has_pages:
            self._refuse_unnamed(job, solution, outcome)

    def _refuse_unnamed(self, job: Job, solution: Solution, outcome: Outcome) -> None:
        """A line of several steps protects only what it names, and another package may bring in more."""
        named = {job.project, *(pin.partition("==")[0] for pin in outcome.own)}
        if outcome.torch or pinned_torch(job.cell.torch, ()):
            named |= {"torch", *(name for name in TORCH_FAMILY if any(line.startswith(name) for line in outcome.torch))}
        protected = self._view.own_names | (set(TORCH_FAMILY) if job.cell.accelerator else set())
        if exposed := sorted(solution.chosen.keys() & protected - named):
            raise NoSolutionError(f"a dependency brings in {listing(exposed)}, which would come from another index")
