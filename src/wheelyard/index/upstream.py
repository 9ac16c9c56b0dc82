"""Which files of other indexes the page of a dependency lists. What pip or uv is set to plays no part."""

from collections.abc import Collection
from functools import cached_property

from wheelyard.catalog.accelerator import Accelerator
from wheelyard.catalog.releases import Catalog, series_of
from wheelyard.config.catalogfile import load_catalog
from wheelyard.index.entries import platform_of
from wheelyard.index.remote import Remote
from wheelyard.index.resolve import version_of
from wheelyard.index.state import TORCH_FAMILY, Setup
from wheelyard.index.torchsource import FROM_DEPENDENCY_INDEX, PYPI_PLATFORM, is_on_pypi
from wheelyard.support.simple import Link


class Upstream:
    def __init__(self, setup: Setup, remote: Remote) -> None:
        self._setup, self._remote = setup, remote

    @cached_property
    def catalog(self) -> Catalog:
        return load_catalog()

    @property
    def dependency_index(self) -> str:
        return self._setup.dependency_index or self._remote.pypi

    def page(self, project: str, accelerator: str, torch_indexes: Collection[str]) -> list[Link]:
        """`torch_indexes` are those that supply it beside, or for torch's family in place of, the dependency index."""
        links = [
            link
            for index in torch_indexes
            if index != FROM_DEPENDENCY_INDEX
            for link in self._remote.links(index, project)
            if version_of(link.file)
        ]
        if project in TORCH_FAMILY:
            return self._torch_page(project, accelerator, links, FROM_DEPENDENCY_INDEX in torch_indexes)
        # Another's file of a version that torch pins could win over torch's own.
        taken = {version.public for link in links if (version := version_of(link.file))}
        for link in self._remote.links(self.dependency_index, project):
            if (version := version_of(link.file)) and version.public not in taken:
                links.append(link)
        return list({link.file: link for link in links}.values())

    def _torch_page(self, project: str, accelerator: str, links: list[Link], with_pypis: bool) -> list[Link]:
        has_labels = any(_label(link) for link in links)
        page = []
        for link in links:
            # The CPU builds for macOS, and older ones for aarch64, have no label.
            is_plain_cpu_build = accelerator == "cpu" and _platform(link) not in (PYPI_PLATFORM, "any")
            if _label(link) == accelerator or (not _label(link) and (is_plain_cpu_build or not has_labels)):
                is_pypis = with_pypis and project == "torch" and _platform(link) == PYPI_PLATFORM
                if not (is_pypis and is_on_pypi(self.catalog, _series(link), accelerator)):
                    page.append(link)
        for link in self._remote.links(self.dependency_index, project) if with_pypis else ():
            is_this_build = project != "torch" or is_on_pypi(self.catalog, _series(link), accelerator)
            if is_this_build and _platform(link) in (PYPI_PLATFORM, "any"):
                page.append(link)
        return list({link.file: link for link in page if link.file.endswith(".whl")}.values())

    def is_build_for(self, torch: Link, accelerator: str, platform: str) -> bool:
        """A label says so. Without one, it is known only of PyPI's builds and of the CPU's."""
        if _label(torch):
            return _label(torch) == accelerator
        if self._setup.torch_index:
            return True
        if platform == PYPI_PLATFORM:
            return is_on_pypi(self.catalog, _series(torch), accelerator)
        return accelerator == "cpu"


def in_folder(project: str, links: list[Link], folder: str) -> list[Link]:
    """A folder for one torch offers no other."""
    series = folder.partition("/torch")[2]
    return [link for link in links if _series(link) == series] if series and project == "torch" else links


def _label(link: Link) -> str:
    version = version_of(link.file)
    return str(Accelerator.in_label(version.local if version else None) or "")


def _series(link: Link) -> str:
    version = version_of(link.file)
    return series_of(version.public) if version else ""


def _platform(link: Link) -> str:
    return platform_of(link.file.removesuffix(".whl").rpartition("-")[2]) if link.file.endswith(".whl") else ""
