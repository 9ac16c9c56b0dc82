"""Follows every link of an index, compares each hash, and proves each install line."""

import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from wheelyard.index import pages, records
from wheelyard.index.archives import Shelf
from wheelyard.index.entries import all_folders, belongs_in, folders_of
from wheelyard.index.jobs import jobs_in
from wheelyard.index.manage import open_wheel
from wheelyard.index.state import FILES, Entry, Listing, Registry, file_key
from wheelyard.index.stores import Store, sha256_of
from wheelyard.parallel import map_all
from wheelyard.progress import SILENT, Progress
from wheelyard.support.simple import html_links


def index_verify(destination: Path | str, *, progress: Progress = SILENT) -> list[str]:
    """What is wrong; empty if nothing is. What could not be verified is a note to `progress`."""
    store, registry = records.existing_index(destination)
    faults: list[str] = []
    listed = set()
    for channel, current in registry.channels.items():
        folders = all_folders(current.projects.values())
        for project, summary in current.projects.items():
            listing = records.load_listing(store, channel, project)
            listed |= {file_key(channel, project, name) for name in (*listing.entries, *listing.pruned)}
            for found in map_all(partial(_file_faults, store, channel, project), listing.entries.values()):
                faults += found
            for folder in folders_of(summary.folders, folders):
                faults += _project_faults(store, channel, folder, project, listing)
        for folder in sorted(folders):
            faults += _root_faults(store, f"{channel}/{folder}")
    faults += [fault for shelf in Shelf.all_in(store) for fault in shelf.faults()]
    faults += [f"{key} is on no page" for key in store.keys(f"{FILES}/") if key.endswith(".whl") and key not in listed]
    return faults + _dependency_faults(store, registry, progress)


def _file_faults(store: Store, channel: str, project: str, entry: Entry) -> list[str]:
    key = entry.url or file_key(channel, project, entry.file)
    try:
        files = [(key, open_wheel(store, channel, project, entry), entry.sha256)]
    except OSError as error:
        return [f"{key} cannot be fetched: {error}"]
    if not entry.url:
        files.append((f"{key}.metadata", store.open(f"{key}.metadata"), entry.metadata_sha256))
    return [
        f"{name} {'does not match its hash' if file else 'is missing'}"
        for name, file, digest in files
        if not file or sha256_of(file) != digest
    ]


def _project_faults(store: Store, channel: str, folder: str, project: str, listing: Listing) -> Iterator[str]:
    entries = [entry for _, entry in sorted(listing.entries.items()) if belongs_in(entry, folder)]
    files = pages.path_to_top(folder) + file_key(channel, project, "")
    for name, render in pages.PROJECT_PAGES.items():
        expected = partial(render, project, entries=entries, files=files)
        yield from page_faults(store, f"{channel}/{folder}/{project}/{name}", expected)


def page_faults(store: Store, page: str, render: Callable[[int], bytes]) -> Iterator[str]:
    """`render` gives what the page should be, for the generation that it has."""
    for key in store.names_of_page(page):
        found = store.read(key)
        if not found or not found[0]:
            yield f"{key} is missing"
        elif found[0] != render(pages.generation_in(found[0]) or 0):
            yield f"{key} does not list the right files and hashes"


def _root_faults(store: Store, folder: str) -> list[str]:
    root = store.read(f"{folder}/index.html")
    names = [link.file for link in html_links(root[0], "")] if root else [""]
    keys = (key for name in names for key in store.names_of_page(posixpath.join(folder, name, "index.html")))
    return [f"{key} is missing" for key in keys if not store.read(key, 1)]


def _dependency_faults(store: Store, registry: Registry, progress: Progress) -> list[str]:
    channels = registry.channels.items()
    if not any(current.dependencies or current.borrowed or jobs_in(name, current) for name, current in channels):
        return []
    from wheelyard.index.proof import Proof

    return Proof(store, registry, progress).faults()
