"""Removes old wheels, but never the last that can be installed somewhere."""

import datetime
import re
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

from packaging.version import Version

from wheelyard.catalog.releases import series_of
from wheelyard.errors import InputError, suggest
from wheelyard.index import publish, records
from wheelyard.index.archives import Shelf
from wheelyard.index.entries import cell_of, place_of, public_version
from wheelyard.index.jobs import accelerators_of, jobs_for, jobs_in
from wheelyard.index.state import Entry, Listing, Registry, file_key
from wheelyard.index.stores import Store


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
    store, registry = records.existing_index(destination)
    if channel not in registry.channels:
        raise InputError(f"{destination} has no channel {channel}", suggest(channel, registry.channels))
    with store.exclusive():
        registry = records.load_registry(store)
        listings = {name: records.load_listing(store, channel, name) for name in registry.channels[channel].projects}
        doomed = {
            project: _given_up(listing, keep, older_than_days) - _last_installable(registry, channel, project, listing)
            for project, listing in listings.items()
        }
        if any(cell.needs for own in registry.channels.values() for s in own.projects.values() for cell in s.cells):
            _spare_what_others_need(store, registry, channel, listings, doomed)
        removed = [name for names in doomed.values() for name in sorted(names)]
        if not dry_run:
            _remove(
                store,
                channel,
                {project: names for project, names in doomed.items() if names or listings[project].pruned},
            )
        for shelf in Shelf.all_in(store, channel):
            listing = shelf.listing()
            names = sorted(_given_up(listing, keep, older_than_days) - shelf.newest(listing))
            removed += names
            if not dry_run:
                shelf.remove(names)
    return removed


def _given_up(listing: Listing, keep: int | None, days: int | None) -> set[str]:
    by_label: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in listing.entries.values():
        by_label[entry.accelerator, series_of(entry.torch)].append(entry)
    cutoff = f"{datetime.datetime.now(datetime.UTC) - datetime.timedelta(days or 0):%Y%m%d}"
    given_up = set()
    for entries in by_label.values():
        versions = {public_version(entry.version) for entry in entries if entry.yanked is None}
        kept = set(sorted(versions, reverse=True)[: keep or 0])
        # A yanked version takes none of the places, and goes once it is older than all that stay.
        oldest_kept = min(kept, default=None)
        for entry in entries:
            if oldest_kept is None and keep and not versions:
                continue
            if oldest_kept is not None and public_version(entry.version) >= oldest_kept:
                continue
            if days is None or _day_of(entry) < cutoff:
                given_up.add(entry.file)
    return given_up


def _day_of(entry: Entry) -> str:
    nightly = re.search(r"\.dev(\d{8})\b", entry.version)
    return nightly[1] if nightly else entry.uploaded[:10].replace("-", "")


def _last_installable(registry: Registry, channel: str, project: str, listing: Listing) -> set[str]:
    """The newest of each platform, Python, torch and accelerator. A series' nightlies count as one torch."""
    current = registry.channels[channel]
    accelerators = accelerators_of(current)
    newest: dict[object, tuple[tuple[bool, Version], list[str]]] = {}
    for entry in listing.entries.values():
        if entry.yanked is not None:
            continue
        accelerator, torch, python, platform = place_of(entry)
        jobs = jobs_for(channel, project, [cell_of(entry)], accelerators) if entry.needs else ()
        results = [current.resolutions.get(job.key) for job in jobs]
        is_broken = bool(results) and all(result and not result.outcomes for result in results)
        place = (accelerator, f"{series_of(torch)}.dev" if "dev" in torch else torch, python, platform)
        rank = (not is_broken, public_version(entry.version))
        if place not in newest or rank > newest[place][0]:
            newest[place] = (rank, [entry.file])
        elif rank == newest[place][0]:
            newest[place][1].append(entry.file)
    return {name for _, names in newest.values() for name in names}


def _spare_what_others_need(
    store: Store, registry: Registry, channel: str, listings: dict[str, Listing], doomed: dict[str, set[str]]
) -> None:
    """Every wheel that stays keeps the versions of the index's other projects that it gets."""
    from wheelyard.index.dependencies import own_files_needed
    from wheelyard.index.view import IndexView

    view = IndexView(store, registry, {(channel, project): listing for project, listing in listings.items()})
    jobs = [job for name, current in registry.channels.items() if name != channel for job in jobs_in(name, current)]
    accelerators = accelerators_of(registry.channels[channel])
    for project, listing in listings.items():
        staying = (entry for name, entry in listing.entries.items() if entry.needs and name not in doomed[project])
        jobs += jobs_for(channel, project, map(cell_of, staying), accelerators)
    for supplier, project, file in own_files_needed(view, jobs):
        if supplier == channel:
            doomed[project].discard(file)


def _remove(store: Store, channel: str, doomed: dict[str, set[str]]) -> None:
    listings = {
        (channel, project): records.change_listing(
            store, channel, project, partial(records.mark_pruned, names=list(names))
        )
        for project, names in doomed.items()
    }
    publish.publish_pages(store, listings, channel=channel)
    # Also what an earlier run was stopped before deleting.
    store.delete(
        *(
            key
            for (_, project), listing in listings.items()
            for key in _pruned_keys(store, channel, project, listing.pruned)
        )
    )


def _pruned_keys(store: Store, channel: str, project: str, pruned: Collection[str]) -> list[str]:
    keys = store.keys(file_key(channel, project, ""))
    return [key for key in keys if key.rpartition("/")[2].removesuffix(".metadata") in pruned]
