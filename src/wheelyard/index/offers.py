"""The three sets of pages that a wheel is resolved against: the index's own, those published, and upstream's."""

from concurrent.futures import Future

from wheelyard.index.entries import platform_of
from wheelyard.index.remote import Needs, Remote
from wheelyard.index.resolve import version_of
from wheelyard.index.state import TORCH_FAMILY
from wheelyard.index.torchsource import FROM_DEPENDENCY_INDEX
from wheelyard.index.upstream import Upstream, in_folder
from wheelyard.index.view import IndexView
from wheelyard.support.simple import Link
from wheelyard.wheel.requirements import is_optional, project_of


class MissingPageError(Exception):
    """An installer would ask for the page of this project, and a host that answers 403 would stop uv."""


class OwnOffers:
    """Only the index's own projects, which needs no network. A name that it ever published is never another's."""

    def __init__(self, view: IndexView, channel: str, folder: str) -> None:
        self._view, self._channel, self._folder = view, channel, folder
        self._accelerator = folder.partition("/")[0]
        self.asked_for: set[str] = set()

    def is_covered(self, project: str) -> bool:
        self.asked_for.add(project)
        return project in self._view.own_names

    def links(self, project: str) -> list[Link]:
        return self._view.own_links(self._channel, self._folder, project)

    def requirements(self, project: str, link: Link) -> list[str]:
        return self._view.own_requirements(self._channel, self._accelerator, project, link.file)

    def expect(self, project: str, link: Link) -> None:
        pass


class _WithDependencies(OwnOffers):
    def __init__(self, view: IndexView, channel: str, folder: str, remote: Remote) -> None:
        super().__init__(view, channel, folder)
        self._remote = remote

    def is_covered(self, project: str) -> bool:
        self.asked_for.add(project)
        return True

    def links(self, project: str) -> list[Link]:
        if project in self._view.own_names:
            return super().links(project)
        return in_folder(project, self._page(project), self._folder)

    def requirements(self, project: str, link: Link) -> list[str]:
        return self.needs(project, link).lines if link.url else super().requirements(project, link)

    def needs(self, project: str, link: Link) -> Needs:
        return self._ask_for_needs(project, link).result()

    def expect(self, project: str, link: Link) -> None:
        if link.url and link.file.endswith(".whl"):
            self._ask_for_needs(project, link)

    def _ask_for_needs(self, project: str, link: Link) -> Future[Needs]:
        platform = platform_of(link.file.rpartition("-")[2].removesuffix(".whl"))
        return self._remote.needs(link, (link.url.split("/")[2], project, version_of(link.file), platform))

    def _page(self, project: str) -> list[Link]:
        raise NotImplementedError


class PublishedOffers(_WithDependencies):
    """What a user's installer finds in the folder."""

    def _page(self, project: str) -> list[Link]:
        page = self._view.dependency_page(self._channel, self._accelerator, project)
        if page is None:
            raise MissingPageError(project)
        return page


class UpstreamOffers(_WithDependencies):
    """What the pages would list if they were made now."""

    def __init__(
        self, view: IndexView, channel: str, folder: str, remote: Remote, upstream: Upstream, torch_index: str
    ) -> None:
        super().__init__(view, channel, folder, remote)
        self._upstream, self.torch_index = upstream, torch_index
        known = view.registry.channels[channel].dependencies.get(self._accelerator, {})
        self.suppliers = {project: set(indexes) for project, indexes in known.items()}
        self.pages: dict[str, list[Link]] = {}
        self.is_settled = True
        """False once a page changed after the resolver had read it."""

    def _page(self, project: str) -> list[Link]:
        if project not in self.pages:
            suppliers = self.suppliers.setdefault(project, set())
            if project in TORCH_FAMILY:
                suppliers.add(self.torch_index)
            self.pages[project] = self._upstream.page(project, self._accelerator, sorted(suppliers))
            if not self.pages[project] and not self.asked_for.isdisjoint(TORCH_FAMILY):
                self.take_from_torch_index(project)
                return self._page(project)
        return self.pages[project]

    def requirements(self, project: str, link: Link) -> list[str]:
        lines = super().requirements(project, link)
        if self.is_from_torch_index(project, link):
            # What torch pins, like triton, is built with it. PyPI may have another's package under that name.
            for line in lines:
                is_pinned = "==" in line.partition(";")[0] or not link.file.endswith(".whl")
                if is_pinned and (project not in TORCH_FAMILY or not is_optional(line)):
                    self.take_from_torch_index(project_of(line))
        wanted = (
            {project_of(line) for line in lines if not is_optional(line)} - self._view.own_names - set(TORCH_FAMILY)
        )
        self._remote.prefetch(self._upstream.dependency_index, sorted(wanted))
        return lines

    def is_from_torch_index(self, project: str, link: Link) -> bool:
        is_supplier = self.torch_index != FROM_DEPENDENCY_INDEX and self.torch_index in self.suppliers.get(project, ())
        return is_supplier and link in self._remote.links(self.torch_index, project)

    def take_from_torch_index(self, project: str) -> None:
        suppliers = self.suppliers.setdefault(project, set())
        if self.torch_index in (FROM_DEPENDENCY_INDEX, *suppliers) or project in self._view.own_names:
            return
        if self._remote.links(self.torch_index, project):
            suppliers.add(self.torch_index)
            if self.pages.pop(project, None):
                self.is_settled = False
