"""Changes an index in the order that leaves no dead link: files, listings, project pages, and the pages above."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from wheelyard.index import pages, records
from wheelyard.index.entries import ANY, all_folders, belongs_in, cells_of, folders_of, summarise
from wheelyard.index.jobs import Job, accelerators_of, jobs_for, jobs_in
from wheelyard.index.state import ChannelState, Entry, Listing, Registry, Setup, file_key
from wheelyard.index.stores import Store

if TYPE_CHECKING:
    from wheelyard.index.dependencies import Dependencies
    from wheelyard.index.remote import Remote

Listings = Mapping[tuple[str, str], Listing]
"""By channel and project."""
NewEntries = Mapping[tuple[str, str], Collection[Entry]]


class Published(msgspec.Struct, frozen=True):
    added: list[str]
    unchanged: list[str]
    warnings: list[str]


class Rebuild(msgspec.Struct, frozen=True):
    """Asks for every page to be written again."""

    newest_page: int
    """The highest generation that a page has."""
    with_dependencies: bool


def publish_pages(
    store: Store,
    listings: Listings,
    new: NewEntries | None = None,
    rebuild: Rebuild | None = None,
    *,
    channel: str = "",
) -> list[str]:
    """Write the pages of these projects, and all that their change brings with it. Returns warnings.

    A `channel` is made to exist, even if it has no project.
    """
    with ExitStack() as stack:
        return _Publisher(store, listings, new or {}, rebuild, stack).publish(channel)


def refuse_lacking(store: Store, listings: Listings, new: NewEntries) -> None:
    """Before anything is written. The listings hold the `new` entries already."""
    if any(entry.needs for entries in new.values() for entry in entries):
        from wheelyard.index import dependencies
        from wheelyard.index.view import IndexView

        registry = records.load_registry(store)
        for (channel, project), listing in listings.items():
            projects = registry.channels.setdefault(channel, ChannelState()).projects
            projects[project] = summarise(listing, projects.get(project))
        dependencies.refuse_lacking(IndexView(store, registry, dict(listings)), _jobs_of(registry, new))


def _jobs_of(registry: Registry, new: NewEntries) -> set[Job]:
    accelerators = {channel: accelerators_of(registry.channels[channel]) for channel in {key[0] for key in new}}
    return {
        job
        for (channel, project), entries in new.items()
        for job in jobs_for(
            channel, project, cells_of(entry for entry in entries if entry.needs), accelerators[channel]
        )
    }


class _Publisher:
    def __init__(
        self, store: Store, listings: Listings, new: NewEntries, rebuild: Rebuild | None, stack: ExitStack
    ) -> None:
        self._store, self._listings, self._new, self._rebuild = store, listings, new, rebuild
        self._stack = stack
        self._remote: Remote | None = None
        self._dependencies: Dependencies | None = None
        self._channels = {channel for channel, _ in listings}

    def publish(self, channel: str) -> list[str]:
        if channel:
            self._channels.add(channel)
        registry = records.change_registry(self._store, self._change)
        again = self._rebuild is not None
        for name in sorted(self._channels):
            _write_roots(self._store, name, registry, again)
        landing = partial(pages.landing_html, registry)
        try:
            pages.write_page(self._store, "index.html", registry.generation, landing)
        except pages.ForeignPageError:
            pages.write_page(self._store, "install.html", registry.generation, landing, again=again)
        if not self._dependencies:
            return []
        for page in self._dependencies.abandoned_pages():
            self._store.delete(*self._store.names_of_page(page))
        return self._dependencies.warnings()

    def _change(self, registry: Registry) -> bool:
        """All pages are written before the registry lists them, because any publisher may then link to them."""
        is_changed = not registry.channels.keys() >= self._channels
        for channel in self._channels:
            is_changed |= self._write_projects(registry, channel)
        if self._rebuild:
            registry.generation, is_changed = max(registry.generation, self._rebuild.newest_page), True
        return self._write_dependencies(registry, records.load_setup(self._store, registry)) or is_changed

    def _write_projects(self, registry: Registry, channel: str) -> bool:
        store, again = self._store, self._rebuild is not None
        listings = {project: listing for (own, project), listing in self._listings.items() if own == channel}
        projects = registry.channels.setdefault(channel, ChannelState()).projects
        before, is_changed = all_folders(projects.values()), False
        for project, listing in listings.items():
            if project not in projects or projects[project].generation < listing.generation or again:
                projects[project], is_changed = summarise(listing, projects.get(project)), True
        folders = all_folders(projects.values())
        for project, listing in listings.items():
            _write_project(store, channel, project, listing, folders_of(projects[project].folders, folders), again)
        for project, summary in projects.items() if folders != before else ():
            if project not in listings and (new := folders_of(summary.folders, folders - before)):
                _write_project(store, channel, project, records.load_listing(store, channel, project), new, again)
        return is_changed

    def _write_dependencies(self, registry: Registry, setup: Setup) -> bool:
        earlier, registry.resolved_with = registry.resolved_with, setup
        new = _jobs_of(registry, self._new)
        has_needs = any(
            current.dependencies or current.borrowed or jobs_in(channel, current)
            for channel, current in registry.channels.items()
        )
        if not new and not has_needs:
            return earlier != setup
        # The resolver takes longer to import than a wheel without requirements takes to publish.
        from wheelyard.index.dependencies import Dependencies
        from wheelyard.index.remote import Remote
        from wheelyard.index.view import IndexView

        if not self._remote:
            self._remote = Remote()
            self._stack.callback(self._remote.close)
        before = {channel: msgspec.json.encode(current) for channel, current in registry.channels.items()}
        view = IndexView(self._store, registry, self._current(registry))
        may_ask = not self._rebuild or self._rebuild.with_dependencies
        self._dependencies = Dependencies(view, setup, self._remote, may_ask_upstream=may_ask)
        has_moved = (earlier.torch_index, earlier.dependency_index) != (setup.torch_index, setup.dependency_index)
        if has_moved or (self._rebuild and self._rebuild.with_dependencies):
            self._dependencies.start_afresh(may_lose_pages=has_moved or registry.has_inherited_pages)
            everything = {
                (c, p): view.listing(c, p).entries.values()
                for c, own in registry.channels.items()
                for p in own.projects
            }
            new = _jobs_of(registry, everything)
        elif earlier != setup:
            for current in registry.channels.values():
                current.resolutions = {}
        self._dependencies.resolve(new)
        self._dependencies.write_pages(self._store, again=self._rebuild is not None)
        changed = {name for name, current in registry.channels.items() if msgspec.json.encode(current) != before[name]}
        self._channels |= changed
        return bool(changed) or earlier != setup

    def _current(self, registry: Registry) -> dict[tuple[str, str], Listing]:
        """Those of the listings at hand that no other publisher has changed since."""
        return {
            (channel, project): listing
            for (channel, project), listing in self._listings.items()
            if listing.generation >= registry.channels[channel].projects[project].generation
        }


def _write_project(
    store: Store, channel: str, project: str, listing: Listing, folders: Iterable[str], again: bool
) -> None:
    ordered = [entry for _, entry in sorted(listing.entries.items())]
    for folder in folders:
        entries = [entry for entry in ordered if belongs_in(entry, folder)]
        files = pages.path_to_top(folder) + file_key(channel, project, "")
        for name, render in pages.PROJECT_PAGES.items():
            page = partial(render, project, listing.generation, entries, files)
            pages.write_page(store, f"{channel}/{folder}/{project}/{name}", listing.generation, page, again=again)


def _write_roots(store: Store, channel: str, registry: Registry, again: bool) -> None:
    current, generation = registry.channels[channel], registry.generation
    by_accelerator: dict[str, set[str]] = {ANY: set()}
    for project, summary in current.projects.items():
        for home in summary.folders:
            by_accelerator.setdefault(home.partition("/")[0], set()).add(project)
    for folder in sorted(all_folders(current.projects.values())):
        accelerator = folder.partition("/")[0]
        others = [*current.dependencies.get(accelerator, ()), *current.borrowed.get(accelerator, ())]
        names = sorted(by_accelerator[ANY].union(by_accelerator.get(accelerator, ()), others))
        roots = {
            "index.json": partial(pages.root_json, generation, names),
            "index.html": partial(pages.root_html, folder, generation, names),
        }
        for name, render in roots.items():
            pages.write_page(store, f"{channel}/{folder}/{name}", generation, render, again=again)
