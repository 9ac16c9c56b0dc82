"""Changes to what is published: promote, yank, prune and rebuild."""

import datetime
import hashlib
import re
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
from packaging.version import Version

from wheelyard.errors import InputError, suggest
from wheelyard.files import atomic_write, scratch_dir
from wheelyard.index import pages, publish, state
from wheelyard.index.add import Published, with_dependencies
from wheelyard.index.archives import Shelf
from wheelyard.index.entries import describe, public_version, timestamp
from wheelyard.index.state import FILES, LISTING, REGISTRY, Entry, Listing, Registry, checked_channel, file_key
from wheelyard.index.stores import Store, open_store, sha256_of
from wheelyard.wheel.archivename import NAME, ArchiveName
from wheelyard.wheel.name import WheelName, build_rank, normalize, parse_version


def existing_index(destination: Path | str) -> tuple[Store, Registry]:
    store = open_store(destination)
    registry, revision = state.load(store, REGISTRY, Registry)
    if revision is None:
        raise InputError(f"{destination}: there is no index here", "`wheelyard index add` makes one.")
    return store, registry


def entries_of(store: Store, channel: str, project: str, version: str) -> list[Entry]:
    """Exactly this version: with every label, unless it names one."""
    wanted = parse_version(version, "the version")
    entries = publish.load_listing(store, checked_channel(channel), normalize(project)).entries.values()
    found = [e for e in entries if (Version if wanted.local else public_version)(e.version) == wanted]
    if not found:
        versions = sorted({entry.version.partition("+")[0] for entry in entries}, key=Version)
        raise InputError(
            f"the channel {channel} has no {project} {version}", suggest(version, versions) if versions else ""
        )
    return found


def candidates(store: Store, channel: str, project: str, version: str) -> list[Entry]:
    """For each variant, the wheel with the highest build tag that is not yanked."""
    best: dict[object, tuple[tuple[int, str], Entry]] = {}
    for entry in (entry for entry in entries_of(store, channel, project, version) if entry.yanked is None):
        name = WheelName.of(Path(entry.file))
        rank = build_rank(name.build)
        machine = re.sub(r"^(many)?linux(\d+|_\d+_\d+)?|_\d+_\d+", "", name.platform_tags[0])
        variant = (name.version, name.python_tags, name.abi_tags, machine)
        if variant not in best or rank > best[variant][0]:
            best[variant] = (rank, entry)
    if not best:
        raise InputError(f"every wheel of {project} {version} in {channel} is yanked")
    return [entry for _, entry in best.values()]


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
        and not publish.load_listing(store, source, normalize(project)).entries
    ):
        return _promote_archives(store, shelf, Shelf(store, checked_channel(target), project), version)
    project, now = normalize(project), timestamp()
    with store.exclusive():
        entries = [
            msgspec.structs.replace(entry, uploaded=now) for entry in candidates(store, source, project, version)
        ]
        before = publish.load_listing(store, checked_channel(target), project)
        for entry in entries:
            publish.refuse_other_bytes(before, entry)
        requires: set[str] = set(publish.load_listing(store, source, project).requires)
        for entry in (entry for entry in entries if not entry.url and entry.file not in before.entries):
            for suffix, digest in (("", entry.sha256), (".metadata", entry.metadata_sha256)):
                old, new = (file_key(channel, project, entry.file + suffix) for channel in (source, target))
                if store.copy(old, new, digest) != digest:
                    raise InputError(f"{new} does not match its hash", "Run `wheelyard index verify`.")
        listings = {project: publish.add_entries(store, target, project, entries, requires)}
        warnings = with_dependencies(store, target, publish.write_pages(store, target, listings), listings)
    names = {entry.file for entry in entries}
    return Published(sorted(names - before.entries.keys()), sorted(names & before.entries.keys()), warnings)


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
    destination: Path | str, project: str, version: str, *, channel: str = "release", reason: str | None = ""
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

        publish.write_pages(store, channel, {project: publish.change_listing(store, channel, project, change)})
    return names


def index_prune(
    destination: Path | str,
    *,
    channel: str = "nightly",
    keep: int | None = None,
    older_than_days: int | None = None,
    dry_run: bool = True,
) -> list[str]:
    """Remove the wheels that are beyond the newest `keep` versions of their label, and past the age, if given."""
    if keep is None and older_than_days is None:
        raise InputError("there is no rule to prune by", "Give a count to keep, an age, or both.")
    store, registry = existing_index(destination)
    if channel not in registry.channels:
        raise InputError(f"{destination} has no channel {channel}", suggest(channel, registry.channels))
    removed = []
    with store.exclusive():
        for project in registry.channels[channel].projects:
            listing = publish.load_listing(store, channel, project)
            doomed = list(_beyond(listing, keep, older_than_days))
            removed += doomed
            if not dry_run and (doomed or listing.pruned):
                _remove(store, channel, project, doomed)
        for shelf in Shelf.all_in(store, channel):
            removed += (doomed := list(_beyond(shelf.listing(), keep, older_than_days)))
            if not dry_run:
                shelf.remove(doomed)
    return removed


def _beyond(listing: Listing, keep: int | None, days: int | None) -> Iterator[str]:
    by_label: dict[tuple[str, str], list[Entry]] = {}
    for entry in listing.entries.values():
        by_label.setdefault((entry.accelerator, entry.torch[:4]), []).append(entry)
    cutoff = f"{datetime.datetime.now(datetime.UTC) - datetime.timedelta(days or 0):%Y%m%d}"
    for entries in by_label.values():
        kept = sorted({public_version(entry.version) for entry in entries}, reverse=True)[: keep or 0]
        for entry in entries:
            nightly = re.search(r"\.dev(\d{8})\b", entry.version)
            day = nightly[1] if nightly else entry.uploaded[:10].replace("-", "")
            if public_version(entry.version) not in kept and (days is None or day < cutoff):
                yield entry.file


def _remove(store: Store, channel: str, project: str, names: list[str]) -> None:
    listing = publish.change_listing(store, channel, project, partial(publish.mark_pruned, names=names))
    publish.write_pages(store, channel, {project: listing})
    # Also what an earlier run was stopped before deleting.
    for key, _ in list(store.list(file_key(channel, project, ""))):
        if key.rpartition("/")[2].removesuffix(".metadata") in listing.pruned:
            store.delete(key)


def index_rebuild(destination: Path | str, *, pass_through: bool = True) -> Published:
    """Make every listing, sidecar and page again from the wheels. Times and yanks stay where their listing does."""
    store, added, warnings = open_store(destination), [], []
    with store.exclusive():
        found: dict[str, dict[str, dict[str, float]]] = {}
        newest_page = 0
        for key, changed in store.list(""):
            if (parts := key.split("/"))[0] == FILES and len(parts) == 4 and parts[3].endswith((".whl", LISTING)):
                found.setdefault(parts[1], {}).setdefault(parts[2], {})[parts[3]] = changed
            elif parts[-1] in ("index.html", "index.json"):
                newest_page = max(newest_page, pages.page_generation(store, key))
        if not found:
            raise InputError(f"{destination}: there is no index here")

        def outrank_pages(stored: Listing | Registry) -> bool:
            stored.generation = max(stored.generation, newest_page)
            return True

        for channel, projects in found.items():
            listings = {}
            for project, files in projects.items():
                added += _recover(store, channel, project, files)
                listings[project] = publish.change_listing(store, channel, project, outrank_pages)
            registry = publish.write_pages(store, channel, listings, outrank_pages, again=True)
            warnings += with_dependencies(store, channel, registry, listings, refresh=True) if pass_through else []
    return Published(added, [], warnings)


def _recover(store: Store, channel: str, project: str, files: dict[str, float]) -> list[str]:
    listing, uploads = publish.load_listing(store, channel, project), []
    for name in files.keys() - {LISTING} - listing.pruned.keys():
        key = file_key(channel, project, name)
        sidecar, known = store.read(f"{key}.metadata"), listing.entries.get(name)
        if not (known and sidecar and hashlib.sha256(sidecar[0]).hexdigest() == known.metadata_sha256):
            with scratch_dir() as folder:
                uploads.append(
                    describe(
                        download(store.open(key), folder / name, known.sha256 if known else None),
                        timestamp(files[name]),
                    )
                )
            store.write(f"{key}.metadata", uploads[-1].metadata, sidecar[1] if sidecar else None)
    latest = max((Version(upload.entry.version).public for upload in uploads), key=Version, default="")
    requires = [
        line for upload in uploads if Version(upload.entry.version).public == latest for line in upload.requires
    ]
    publish.add_entries(store, channel, project, [upload.entry for upload in uploads], [*listing.requires, *requires])
    return sorted(upload.entry.file for upload in uploads if upload.entry.file not in listing.entries)
