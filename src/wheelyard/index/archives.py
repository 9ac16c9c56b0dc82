"""C++ archives in an index: under `archives/CHANNEL/NAME/`, with a `latest` name for each kind of nightly."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from wheelyard.catalog.accelerator import Accelerator
from wheelyard.files import copy_whole
from wheelyard.index import pages, records, state
from wheelyard.index.entries import timestamp
from wheelyard.index.state import ARCHIVES, Entry, Listing
from wheelyard.index.stores import NewFile, Store, sha256_of
from wheelyard.wheel.archivename import ArchiveName
from wheelyard.wheel.name import build_rank
from wheelyard.wheel.zipreader import ZipReader

_LISTING = "archives.json"


def stage_archive(original: Path, folder: Path) -> tuple[Path, Entry]:
    """A private copy in `folder`, and its entry."""
    name = ArchiveName.of(original)
    with ZipReader(original):
        path = copy_whole(original, folder / os.urandom(4).hex() / original.name)
    with ZipReader(path) as archive:
        return path, Entry(
            file=path.name,
            version=str(name.version),
            sha256=sha256_of(path.open("rb")),
            size=archive.size,
            metadata_sha256="",
            uploaded=timestamp(),
            accelerator=str(Accelerator.in_label(name.version.local) or ""),
        )


class Shelf:
    """One name's archives in one channel."""

    def __init__(self, store: Store, channel: str, name: str) -> None:
        self._store, self._name, self._has_latest = store, name, channel == "nightly"
        self.folder = f"{ARCHIVES}/{channel}/{name}/"

    @classmethod
    def all_in(cls, store: Store, channel: str = "") -> Iterator["Shelf"]:
        keys = (key.split("/") for key in store.keys(f"{ARCHIVES}/{channel}".rstrip("/") + "/"))
        return (cls(store, parts[1], parts[2]) for parts in keys if parts[3:] == [_LISTING])

    def listing(self) -> Listing:
        return state.load(self._store, self.folder + _LISTING, Listing)[0]

    def add(self, entries: list[Entry], put: Callable[[str, Entry], str]) -> list[str]:
        """`put` stores an entry's file under a key, and returns the hash of what is there. Returns the new names."""
        before = self.listing()
        for entry in entries:
            records.refuse_other_bytes(before, entry)
        new = {entry.file: entry for entry in entries if entry.file not in before.entries}
        for entry in entries:
            records.refuse_other_bytes(before, entry, put(self.folder + entry.file, entry))

        def change(listing: Listing) -> bool:
            listing.entries = new | listing.entries
            return bool(new)

        self._change(change)
        return sorted(new)

    def remove(self, names: Iterable[str]) -> None:
        listing = self._change(partial(records.mark_pruned, names=list(names)))
        kept = self._latest(listing)
        for name in listing.pruned:
            self._store.delete(self.folder + name)
            if (alias := ArchiveName.of(Path(name)).latest) not in kept:
                self._store.delete(self.folder + alias)

    def _latest(self, listing: Listing) -> dict[str, Entry]:
        return _newest_by_alias(listing) if self._has_latest else {}

    def newest(self, listing: Listing) -> set[str]:
        """The newest archive of each label and platform."""
        return {entry.file for entry in _newest_by_alias(listing).values()}

    def _change(self, change: Callable[[Listing], bool]) -> Listing:
        listing = state.update(self._store, self.folder + _LISTING, Listing, change)
        # A slower publisher may set an older one last, so each goes on until it has seen the newest listing.
        while True:
            for alias, entry in self._latest(listing).items():
                self._store.alias(self.folder + entry.file, self.folder + alias, entry.sha256)
            if (now := self.listing()).generation == listing.generation:
                break
            listing = now
        links = [f'<a href="{alias.replace("+", "%2B")}">{alias}</a><br>\n' for alias in sorted(self._latest(listing))]
        links += [
            f'<a href="{pages.link_to(e, "")}#sha256={e.sha256}">{e.file}</a><br>\n'
            for _, e in sorted(listing.entries.items())
        ]
        pages.write_page(
            self._store,
            f"{self.folder}index.html",
            listing.generation,
            partial(pages.html_page, self._name, listing.generation, links),
        )
        return listing

    def faults(self) -> Iterator[str]:
        listing = self.listing()
        for name, entry in (listing.entries | self._latest(listing)).items():
            if not (file := self._store.open(self.folder + name)) or sha256_of(file) != entry.sha256:
                yield f"{self.folder}{name} {'does not match its hash' if file else 'is missing'}"


def _newest_by_alias(listing: Listing) -> dict[str, Entry]:
    names = sorted(
        (ArchiveName.of(Path(file)) for file in listing.entries), key=lambda n: (n.version, build_rank(n.build))
    )
    return {name.latest: listing.entries[str(name)] for name in names}


def add_archives(store: Store, channel: str, described: dict[Path, Entry]) -> list[str]:
    files = {entry.file: path for path, entry in described.items()}
    by_name: dict[str, list[Entry]] = {}
    for path, entry in described.items():
        by_name.setdefault(ArchiveName.of(path).name, []).append(entry)

    def put(key: str, entry: Entry) -> str:
        return store.take_files([NewFile(key, str(files[entry.file]), entry.sha256)])[0]

    return [file for name, entries in by_name.items() for file in Shelf(store, channel, name).add(entries, put)]
