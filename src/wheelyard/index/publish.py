"""Changes an index in the order that leaves no dead link: files, listings, project pages, and the pages above."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

from wheelyard.errors import InputError
from wheelyard.index import pages, state
from wheelyard.index.entries import ANY, all_folders, belongs_in, folders_of, summarise
from wheelyard.index.state import LISTING, REGISTRY, ChannelState, Entry, Listing, Registry, file_key
from wheelyard.index.stores import Store


def load_listing(store: Store, channel: str, project: str) -> Listing:
    return state.load(store, file_key(channel, project, LISTING), Listing)[0]


def change_listing(store: Store, channel: str, project: str, change: Callable[[Listing], bool]) -> Listing:
    return state.update(store, file_key(channel, project, LISTING), Listing, change)


def refuse_other_bytes(listing: Listing, entry: Entry, stored: str | None = None) -> None:
    known = listing.entries.get(entry.file)
    if entry.file in listing.pruned:
        raise InputError(f"{entry.file} was published and then pruned", "Give the wheel a new version or build tag.")
    if {stored, known and known.sha256} - {None, entry.sha256}:
        raise InputError(
            f"{entry.file} is published already, with other contents",
            "Published files never change, and a second build may give other bytes. "
            "Give the wheel a higher build tag: `wheelyard edit --build-tag`.",
        )


def mark_pruned(listing: Listing, names: list[str]) -> bool:
    listing.pruned |= {name: listing.entries.pop(name).sha256 for name in names if name in listing.entries}
    return bool(names)


def add_entries(store: Store, channel: str, project: str, entries: list[Entry], requires: Collection[str]) -> Listing:
    def change(listing: Listing) -> bool:
        for entry in entries:
            refuse_other_bytes(listing, entry)
        if new := {entry.file: entry for entry in entries if entry.file not in listing.entries}:
            listing.entries |= new
            listing.requires = sorted(set(requires))
        return bool(new)

    return change_listing(store, channel, project, change)


def write_pages(
    store: Store,
    channel: str,
    listings: Mapping[str, Listing],
    adjust: Callable[[Registry], bool] = lambda _: False,
    *,
    again: bool = False,
) -> Registry:
    """For these projects, and for whatever their change brings with it. `adjust` may change the registry too."""

    def change(registry: Registry) -> bool:
        projects = registry.channels.setdefault(channel, ChannelState()).projects
        before, changed = all_folders(projects.values()), False
        for project, listing in listings.items():
            if project not in projects or projects[project].generation < listing.generation or again:
                projects[project], changed = summarise(listing, projects.get(project)), True
        folders = all_folders(projects.values())
        # Before the registry lists them, because any publisher may then link to these pages.
        for project, listing in listings.items():
            _write_project(store, channel, project, listing, folders_of(projects[project].folders, folders), again)
        for project, summary in projects.items() if folders != before else ():
            if project not in listings and (new := folders_of(summary.folders, folders - before)):
                _write_project(store, channel, project, load_listing(store, channel, project), new, again)
        return adjust(registry) or changed

    registry = state.update(store, REGISTRY, Registry, change)
    _write_roots(store, channel, registry, again)
    landing = partial(pages.landing_html, registry)
    try:
        pages.write_page(store, "index.html", registry.generation, landing)
    except pages.ForeignPageError:
        pages.write_page(store, "install.html", registry.generation, landing, again=again)
    return registry


def _write_project(store: Store, channel: str, project: str, listing: Listing, folders: list[str], again: bool) -> None:
    ordered = [entry for _, entry in sorted(listing.entries.items())]
    for folder in folders:
        entries = [entry for entry in ordered if belongs_in(entry, folder)]
        files = "../" * (3 + folder.count("/")) + file_key(channel, project, "")
        for name, render in (("index.json", pages.project_json), ("index.html", pages.project_html)):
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
        names = sorted(
            by_accelerator[ANY].union(by_accelerator.get(accelerator, ()), current.passed_through.get(folder, ()))
        )
        pages.write_page(
            store,
            f"{channel}/{folder}/index.json",
            generation,
            partial(pages.root_json, generation, names),
            again=again,
        )
        pages.write_page(
            store,
            f"{channel}/{folder}/index.html",
            generation,
            partial(pages.root_html, folder, generation, names),
            again=again,
        )
