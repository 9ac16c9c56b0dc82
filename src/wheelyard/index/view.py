"""An index as installers see it, with the changes that have not been written yet."""

from wheelyard.index import records
from wheelyard.index.entries import belongs_in, folders_of
from wheelyard.index.state import Entry, Listing, Registry
from wheelyard.index.stores import Store
from wheelyard.support.simple import Link, html_links

# A channel may take a project that it lacks from these, the first first. No release takes from a candidate.
_LENDERS = {"release": (), "test": ("release",)}
_USUAL_LENDERS = ("release", "test")


class IndexView:
    def __init__(self, store: Store, registry: Registry, listings: dict[tuple[str, str], Listing]) -> None:
        """`listings` are those at hand, by channel and project."""
        self.registry = registry
        self.own_names = {project for channel in registry.channels.values() for project in channel.projects}
        self._store, self._listings = store, dict(listings)
        self._own_links: dict[tuple[str, str, str], list[Link]] = {}
        self._pages: dict[tuple[str, str, str], list[Link] | None] = {}

    def listing(self, channel: str, project: str) -> Listing:
        if (channel, project) not in self._listings:
            self._listings[channel, project] = records.load_listing(self._store, channel, project)
        return self._listings[channel, project]

    def has_own_page(self, channel: str, accelerator: str, project: str) -> bool:
        current = self.registry.channels.get(channel)
        summary = current.projects.get(project) if current else None
        return bool(summary and folders_of(summary.folders, [accelerator]))

    def supplier(self, channel: str, accelerator: str, project: str) -> str | None:
        """The channel whose wheels of one of the index's own projects serve here."""
        candidates = (channel, *_LENDERS.get(channel, _USUAL_LENDERS))
        return next((other for other in candidates if self.has_own_page(other, accelerator, project)), None)

    def entries(self, channel: str, folder: str, project: str) -> list[Entry]:
        supplier = self.supplier(channel, folder.partition("/")[0], project)
        entries = self.listing(supplier, project).entries if supplier else {}
        return [entry for _, entry in sorted(entries.items()) if belongs_in(entry, folder)]

    def own_links(self, channel: str, folder: str, project: str) -> list[Link]:
        if (channel, folder, project) not in self._own_links:
            self._own_links[channel, folder, project] = [
                Link(file=entry.file, requires_python=entry.requires_python, yanked=entry.yanked)
                for entry in self.entries(channel, folder, project)
            ]
        return self._own_links[channel, folder, project]

    def own_requirements(self, channel: str, accelerator: str, project: str, file: str) -> list[str]:
        listing = self.listing(self.supplier(channel, accelerator, project) or channel, project)
        return listing.requirements.get(listing.entries[file].needs, [])

    def dependency_page(self, channel: str, folder: str, project: str) -> list[Link] | None:
        """None if there is none."""
        key = (channel, folder, project)
        if key not in self._pages:
            is_listed = project in self.registry.channels[channel].dependencies.get(folder.partition("/")[0], {})
            found = self._store.read(f"{channel}/{folder}/{project}/index.html") if is_listed else None
            self._pages[key] = html_links(found[0], "") if found else None
        return self._pages[key]

    def set_dependency_page(self, channel: str, accelerator: str, project: str, links: list[Link] | None) -> None:
        self._pages[channel, accelerator, project] = links
