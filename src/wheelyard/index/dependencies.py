"""Keeps each wheel's resolution current, and with it the pages of dependencies and of other channels' projects."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial

from wheelyard.errors import FaultError, InputError
from wheelyard.index import pages
from wheelyard.index.entries import all_folders
from wheelyard.index.jobs import Job, jobs_in
from wheelyard.index.offers import OwnOffers
from wheelyard.index.remote import Remote
from wheelyard.index.resolve import NoSolutionError, resolve, version_of
from wheelyard.index.solver import Solver
from wheelyard.index.state import ChannelState, Resolution, Setup, file_key
from wheelyard.index.stores import Store
from wheelyard.index.targets import targets_of
from wheelyard.index.upstream import in_folder
from wheelyard.index.view import IndexView


class Dependencies:
    """Changes the view's registry. Nothing is written until `write_pages`."""

    def __init__(self, view: IndexView, setup: Setup, remote: Remote, *, may_ask_upstream: bool = True) -> None:
        self._view, self._registry, self._setup = view, view.registry, setup
        self._solver = Solver(view, setup, remote, may_ask_upstream=may_ask_upstream)
        self._dropped: set[tuple[str, str, str]] = set()
        self._paged_before: dict[tuple[str, str], set[str]] = {}
        self._solved: dict[Job, Resolution] = {}

    def start_afresh(self, *, may_lose_pages: bool) -> None:
        """Forget all pages of dependencies. Those that are not made again are deleted."""
        for channel, current in self._registry.channels.items():
            if not may_lose_pages:
                self._paged_before |= {(channel, key): _paged(old) for key, old in current.resolutions.items()}
            for accelerator, listed in current.dependencies.items():
                self._dropped |= {(channel, accelerator, project) for project in listed}
            current.dependencies, current.resolutions = {}, {}
        self._registry.has_inherited_pages = False

    def resolve(self, new: Collection[Job]) -> None:
        """`new` are the jobs of wheels that are being published, whether or not they are the newest."""
        self._reclaim_own_names()
        shown = [job for channel, current in self._registry.channels.items() for job in jobs_in(channel, current)]
        for job in {(job.channel, job.key): job for job in (*new, *shown)}.values():
            earlier = self._state(job).resolutions.get(job.key)
            if not earlier or not is_current(earlier, self._view) or (job in new and earlier.problem):
                self._solve(job, earlier)
        self._reserve_own_names([*new, *shown])
        checked: set[tuple[str, str, str]] = set()
        # A page that was made anew for one wheel may offer another wheel a version with other needs.
        while changed := {page[:2] for page in self._solver.changed_pages - checked}:
            checked |= self._solver.changed_pages
            for job in self._worth_checking([job for job in shown if (job.channel, job.accelerator) in changed]):
                self._solve(job, None)
        for channel, current in self._registry.channels.items():
            keys = {job.key for job in shown if job.channel == channel}
            current.resolutions = {key: value for key, value in current.resolutions.items() if key in keys}

    def _state(self, job: Job) -> ChannelState:
        return self._registry.channels[job.channel]

    def _solve(self, job: Job, earlier: Resolution | None) -> None:
        current = self._state(job)
        self._solved[job] = current.resolutions[job.key] = self._solver.solve(job, earlier)
        in_steps = {name for outcome, names in self._solved[job].outcomes for name in names if not outcome.has_pages}
        if self._setup.pass_through and in_steps & self._paged_before.get((job.channel, job.key), set()):
            raise InputError(
                f"the pages of dependencies were left as they are: {self._solved[job].problem}",
                "Run it again later, or pass --no-pass-through to rebuild the rest.",
            )

    def _reserve_own_names(self, jobs: list[Job]) -> None:
        """Each gets a page wherever a wheel has requirements. At a missing page, uv would go on to PyPI."""
        for channel, accelerator in {(job.channel, job.accelerator) for job in jobs}:
            borrowed = self._registry.channels[channel].borrowed.setdefault(accelerator, {})
            for project in self._view.own_names - borrowed.keys():
                if not self._view.has_own_page(channel, accelerator, project):
                    borrowed[project] = 0

    def _reclaim_own_names(self) -> None:
        """A name that is published now may have had a page that led to another's project."""
        for current in self._registry.channels.values():
            for accelerator, listed in current.dependencies.items():
                for project in listed.keys() & self._view.own_names:
                    del listed[project]
                    current.borrowed.setdefault(accelerator, {})[project] = 0
                    current.resolutions = {}

    def _worth_checking(self, jobs: list[Job]) -> list[Job]:
        """Without the older nightlies, which are many, as long as their torch is still on offer."""
        nightlies = [job for job in jobs if "dev" in job.cell.torch]
        newest = {}
        for job in sorted(nightlies, key=lambda job: job.cell.torch):
            newest[job.channel, job.project, job.folder, job.cell.python, job.cell.platform] = job
        older = set(nightlies) - set(newest.values())
        return [job for job in jobs if job not in older or not self._offers_its_torch(job)]

    def _offers_its_torch(self, job: Job) -> bool:
        links = self._view.dependency_page(job.channel, job.accelerator, "torch") or []
        return any((version := version_of(link.file)) and version.public == job.cell.torch for link in links)

    def warnings(self) -> list[str]:
        """About what was resolved in this run: one for each cause."""
        served = {(job.channel, job.project, job.cell) for job, result in self._solved.items() if result.outcomes}
        by_cause: dict[str, str] = {}
        for job, result in self._solved.items():
            if (job.channel, job.project, job.cell) not in served:
                by_cause.setdefault(result.problem, f"{job} cannot be installed, so it gets no install line")
            elif self._setup.pass_through and not all(outcome.has_pages for outcome, _ in result.outcomes):
                by_cause.setdefault(
                    result.problem, f"{job} has no pages for its dependencies, so its line has several steps"
                )
        return [f"{what}: {cause}" for cause, what in by_cause.items()]

    def write_pages(self, store: Store, *, again: bool) -> None:
        for channel, current in self._registry.channels.items():
            folders = sorted(all_folders(current.projects.values()))
            for folder in folders:
                is_new = again or folder not in current.dependency_folders
                self._write_dependencies(store, channel, folder, is_new=is_new)
                self._write_borrowed(store, channel, folder, is_new=is_new)
            current.dependency_folders = folders
            for accelerator, listed in current.borrowed.items():
                current.borrowed[accelerator] = {
                    project: self._registry.basis_of(project)
                    for project in listed
                    if not self._view.has_own_page(channel, accelerator, project)
                }

    def _write_dependencies(self, store: Store, channel: str, folder: str, *, is_new: bool) -> None:
        accelerator = folder.partition("/")[0]
        for project in self._registry.channels[channel].dependencies.get(accelerator, {}):
            if is_new or (channel, accelerator, project) in self._solver.changed_pages:
                links = in_folder(project, self._view.dependency_page(channel, accelerator, project) or [], folder)
                _write_guest(store, f"{channel}/{folder}/{project}", partial(pages.dependency_html, project, links))

    def _write_borrowed(self, store: Store, channel: str, folder: str, *, is_new: bool) -> None:
        accelerator = folder.partition("/")[0]
        for project, basis in self._registry.channels[channel].borrowed.get(accelerator, {}).items():
            is_due = is_new or basis != self._registry.basis_of(project)
            if is_due and not self._view.has_own_page(channel, accelerator, project):
                _write_guest(
                    store, f"{channel}/{folder}/{project}", partial(borrowed_page, self._view, channel, folder, project)
                )

    def abandoned_pages(self) -> list[str]:
        """To delete, once no page above links to them."""
        keys = []
        for channel, accelerator, project in sorted(self._dropped):
            current = self._registry.channels[channel]
            is_listed = project in current.dependencies.get(accelerator, {}) | current.borrowed.get(accelerator, {})
            if not is_listed and not self._view.has_own_page(channel, accelerator, project):
                folders = [name for name in current.dependency_folders if name.partition("/")[0] == accelerator]
                keys += [f"{channel}/{folder}/{project}/index.html" for folder in folders]
        return keys


def _paged(resolution: Resolution) -> set[str]:
    return {target for outcome, targets in resolution.outcomes for target in targets if outcome.has_pages}


def is_current(resolution: Resolution, view: IndexView) -> bool:
    return all(view.registry.basis_of(project) == basis for project, basis in resolution.basis.items())


def borrowed_page(view: IndexView, channel: str, folder: str, project: str) -> bytes:
    supplier = view.supplier(channel, folder.partition("/")[0], project) or channel
    files = pages.path_to_top(folder) + file_key(supplier, project, "")
    return pages.project_html(project, 0, view.entries(channel, folder, project), files)


def _write_guest(store: Store, place: str, render: partial[bytes]) -> None:
    # Generation 0: a wheel of this name that is published here later takes the page over.
    pages.write_page(store, f"{place}/index.html", 0, render, again=True)


def refuse_lacking(view: IndexView, jobs: Iterable[Job]) -> None:
    """Refuse wheels that need one of the index's own projects which their channel cannot offer."""
    solver = Solver(view, Setup(), Remote(), may_ask_upstream=False)
    lacks: dict[tuple[str, object], tuple[Job, str] | None] = {}
    for job in {job.key: job for job in jobs}.values():
        for target in targets_of(job.cell):
            try:
                solver.resolve(job, target, OwnOffers(view, job.channel, job.folder))
                lacks[job.project, job.cell] = None
                break
            except NoSolutionError as error:
                if error.lacking:
                    lacks.setdefault((job.project, job.cell), (job, error.lacking[0]))
    for job, project in filter(None, lacks.values()):
        holders = [name for name, channel in view.registry.channels.items() if project in channel.projects]
        raise FaultError(
            f"nothing was published: {job} needs {project}, which has no wheel there",
            f"This index publishes {project} (in {', '.join(holders)}), so it is never taken from elsewhere. "
            f"Add or promote it to {job.channel} first.",
        )


def own_files_needed(view: IndexView, jobs: Iterable[Job]) -> Iterator[tuple[str, str, str]]:
    """The channel, project and name of each of the index's own files that these wheels get."""
    solver = Solver(view, Setup(), Remote(), may_ask_upstream=False)
    for job in {(job.channel, job.key): job for job in jobs}.values():
        recorded = view.registry.channels[job.channel].resolutions.get(job.key, Resolution())
        pins = {target: outcome.own for outcome, targets in recorded.outcomes for target in targets}
        for target in targets_of(job.cell):
            offers = OwnOffers(view, job.channel, job.folder)
            with suppress(NoSolutionError):
                # The recorded ones include what an outside package brings in.
                own = pins.get(str(target))
                solution = resolve(list(own), target, offers) if own else solver.resolve(job, target, offers)
                for project, candidate in solution.chosen.items():
                    yield view.supplier(job.channel, job.accelerator, project) or "", project, candidate.link.file
