"""Promotes and yanks what is published."""

import shutil
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
from packaging.version import Version

from wheelyard.errors import InputError, suggest
from wheelyard.files import atomic_write
from wheelyard.index import publish, records
from wheelyard.index.archives import Shelf
from wheelyard.index.entries import platform_of, public_version, timestamp
from wheelyard.index.publish import Published
from wheelyard.index.records import existing_index
from wheelyard.index.state import Entry, Listing, checked_channel, file_key
from wheelyard.index.stores import Store, sha256_of
from wheelyard.progress import SILENT, Progress
from wheelyard.wheel.archivename import NAME, ArchiveName
from wheelyard.wheel.name import WheelName, build_rank, normalize, parse_version


def entries_of(store: Store, channel: str, project: str, version: str) -> list[Entry]:
    """Exactly this version: with every label, unless it names one."""
    wanted = parse_version(version, "the version")
    entries = records.load_listing(store, checked_channel(channel), normalize(project)).entries.values()
    found = [e for e in entries if (Version if wanted.local else public_version)(e.version) == wanted]
    if not found:
        versions = sorted({entry.version.partition("+")[0] for entry in entries}, key=Version)
        raise InputError(
            f"the channel {channel} has no {project} {version}", suggest(version, versions) if versions else ""
        )
    return found


def candidates(store: Store, channel: str, project: str, version: str) -> list[Entry]:
    """For each variant, the wheels with the highest build tag that are not yanked. They may differ in their floors."""
    by_variant: dict[object, dict[tuple[int, str], list[Entry]]] = {}
    for entry in (entry for entry in entries_of(store, channel, project, version) if entry.yanked is None):
        name = WheelName.of(Path(entry.file))
        variant = (name.version, name.python_tags, name.abi_tags, platform_of(name.platform_tags[0]))
        by_variant.setdefault(variant, {}).setdefault(build_rank(name.build), []).append(entry)
    if not by_variant:
        raise InputError(f"every wheel of {project} {version} in {channel} is yanked")
    return [entry for builds in by_variant.values() for entry in builds[max(builds)]]


def open_wheel(store: Store, channel: str, project: str, entry: Entry) -> BinaryIO | None:
    if not entry.url:
        return store.open(file_key(channel, project, entry.file))
    from wheelyard.web import open_url

    return open_url(entry.url)


def download(file: BinaryIO | None, path: Path, sha256: str | None = None) -> Path:
    if not file:
        raise InputError(f"{path.name} is missing from the index", "Run `wheelyard index verify`.")
    with file, atomic_write(path) as copy:
        shutil.copyfileobj(file, copy)
    if sha256 not in (None, sha256_of(path.open("rb"))):
        raise InputError(f"{path.name} does not match its hash in the index", "Run `wheelyard index verify`.")
    return path


def index_promote(
    destination: Path | str, project: str, version: str, *, source: str = "test", target: str = "release"
) -> Published:
    """Publish a version's wheels in another channel, with the same names and bytes."""
    store, _ = existing_index(destination)
    if (
        NAME.fullmatch(project)
        and (shelf := Shelf(store, checked_channel(source), project)).listing().entries
        and not records.load_listing(store, source, normalize(project)).entries
    ):
        return _promote_archives(store, shelf, Shelf(store, checked_channel(target), project), version)
    project, now = normalize(project), timestamp()
    with store.exclusive():
        entries = [
            msgspec.structs.replace(entry, uploaded=now) for entry in candidates(store, source, project, version)
        ]
        key, lines = (checked_channel(target), project), records.load_listing(store, source, project).requirements
        add = partial(records.add_entries, entries=entries, lines=lines)
        planned = records.load_listing(store, *key)
        new = [entry for entry in entries if entry.file not in planned.entries]
        add(planned)
        publish.refuse_lacking(store, {key: planned}, {key: entries})
        for entry in (entry for entry in new if not entry.url):
            for suffix, digest in (("", entry.sha256), (".metadata", entry.metadata_sha256)):
                old, copy = (file_key(channel, project, entry.file + suffix) for channel in (source, target))
                if store.copy(old, copy, digest) != digest:
                    raise InputError(f"{copy} does not match its hash", "Run `wheelyard index verify`.")
        warnings = publish.publish_pages(store, {key: records.change_listing(store, *key, add)}, {key: entries})
    added = {entry.file for entry in new}
    return Published(sorted(added), sorted({entry.file for entry in entries} - added), warnings)


def _promote_archives(store: Store, source: Shelf, target: Shelf, version: str) -> Published:
    wanted = parse_version(version, "the version")
    names = sorted(
        map(ArchiveName.of, map(Path, entries := source.listing().entries)), key=lambda n: build_rank(n.build)
    )
    best = {n.latest: entries[str(n)] for n in names if wanted in (n.version, public_version(str(n.version)))}
    if not best:
        raise InputError(f"{source.folder} has no version {version}")
    with store.exclusive():
        added = target.add(list(best.values()), lambda key, e: store.copy(source.folder + e.file, key, e.sha256))
    return Published(added, sorted({entry.file for entry in best.values()} - set(added)), [])


def index_yank(
    destination: Path | str,
    project: str,
    version: str,
    *,
    channel: str = "release",
    reason: str | None = "",
    progress: Progress = SILENT,
) -> list[str]:
    """Have installers pass a version over unless it is pinned exactly. A reason of None undoes that."""
    store, _ = existing_index(destination)
    project = normalize(project)
    with store.exclusive():
        names = [entry.file for entry in entries_of(store, channel, project, version)]

        def change(listing: Listing) -> bool:
            listing.entries |= {
                n: msgspec.structs.replace(listing.entries[n], yanked=reason) for n in names if n in listing.entries
            }
            return True

        listings = {(channel, project): records.change_listing(store, channel, project, change)}
        for warning in publish.publish_pages(store, listings):
            progress.note("warning", warning)
    return names
