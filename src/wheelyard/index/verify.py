"""Follows every link of an index, and compares each hash."""

import html
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import msgspec

from wheelyard.index.archives import Shelf
from wheelyard.index.entries import all_folders, belongs_in, folders_of
from wheelyard.index.manage import existing_index, open_wheel
from wheelyard.index.publish import load_listing
from wheelyard.index.state import FILES, Entry, Listing, file_key
from wheelyard.index.stores import Store, sha256_of
from wheelyard.parallel import map_all


class _File(msgspec.Struct):
    url: str
    hashes: dict[str, str]


class _Page(msgspec.Struct):
    files: list[_File]


def index_verify(destination: Path | str) -> list[str]:
    """What is wrong; empty if nothing is."""
    store, registry = existing_index(destination)
    faults: list[str] = []
    listed = set()
    for channel, current in registry.channels.items():
        folders = all_folders(current.projects.values())
        for project, summary in current.projects.items():
            listing = load_listing(store, channel, project)
            listed |= {file_key(channel, project, name) for name in (*listing.entries, *listing.pruned)}
            jobs = [(store, channel, project, entry) for entry in listing.entries.values()]
            faults += [fault for found in map_all(lambda job: list(_file_faults(*job)), jobs) for fault in found]
            for folder in folders_of(summary.folders, folders):
                faults += _page_faults(store, channel, folder, project, listing)
        for folder in sorted(folders):
            root = store.read(f"{channel}/{folder}/index.html")
            names = re.findall(r'href="([^"]+)/"', root[0].decode(errors="replace")) if root else [""]
            keys = (
                key
                for name in names
                for key in store.names_of_page(posixpath.join(channel, folder, name, "index.html"))
            )
            faults += [f"{key} is missing" for key in keys if not store.read(key, 1)]
    faults += [fault for shelf in Shelf.all_in(store) for fault in shelf.faults()]
    return faults + [
        f"{key} is on no page" for key, _ in store.list(f"{FILES}/") if key.endswith(".whl") and key not in listed
    ]


def _file_faults(store: Store, channel: str, project: str, entry: Entry) -> Iterator[str]:
    key = entry.url or file_key(channel, project, entry.file)
    try:
        files = [(key, open_wheel(store, channel, project, entry), entry.sha256)]
    except OSError as error:
        yield f"{key} cannot be fetched: {error}"
        return
    files += [] if entry.url else [(f"{key}.metadata", store.open(f"{key}.metadata"), entry.metadata_sha256)]
    for name, file, digest in files:
        if not file or sha256_of(file) != digest:
            yield f"{name} {'does not match its hash' if file else 'is missing'}"


def _page_faults(store: Store, channel: str, folder: str, project: str, listing: Listing) -> Iterator[str]:
    base = f"{channel}/{folder}/{project}"
    entries = (entry for entry in listing.entries.values() if belongs_in(entry, folder))
    expected = {(entry.url or file_key(channel, project, entry.file), entry.sha256) for entry in entries}
    for key in (*store.names_of_page(f"{base}/index.html"), f"{base}/index.json"):
        page = (store.read(key) or (b"",))[0]
        try:
            if not key.endswith(".json"):
                links = re.findall(r'href="([^"#]*)(?:#sha256=(\w*))?"', html.unescape(page.decode()))
            else:
                links = [(file.url, file.hashes.get("sha256")) for file in msgspec.json.decode(page, type=_Page).files]
        except (UnicodeDecodeError, msgspec.DecodeError):
            page, links = b"", []
        found = {
            (url if "://" in url else posixpath.normpath(f"{base}/{unquote(url)}"), digest) for url, digest in links
        }
        if not page or found != expected:
            yield f"{key} " + ("does not list the right files and hashes" if page else "is missing or unreadable")
