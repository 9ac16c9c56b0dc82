"""Removes old wheels, but never the last that can be installed somewhere."""

import datetime
import heapq
import re
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

from wheelyard.catalog.releases import series_of
from wheelyard.errors import InputError, suggest
from wheelyard.index import publish, records
from wheelyard.index.archives import Shelf
from wheelyard.index.entries import cell_of, installable, public_version
from wheelyard.index.jobs import accelerators_of, jobs_for, jobs_in
from wheelyard.index.state import Entry, Listing, Registry, file_key
from wheelyard.index.stores import Store
from wheelyard.index.targets import floor_of, targets_of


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
        versions = [(public_version(entry.version), entry) for entry in entries]
        # A yanked version takes none of the places, and goes once it is older than all that stay.
        offered = {version for version, entry in versions if entry.yanked is None} or {
            version for version, _ in versions
        }
        oldest_kept = min(heapq.nlargest(keep or 0, offered), default=None)
        for version, entry in versions:
            is_beyond = oldest_kept is None or version < oldest_kept
            if is_beyond and (days is None or _day_of(entry) < cutoff):
                given_up.add(entry.file)
    return given_up


def _day_of(entry: Entry) -> str:
    nightly = re.search(r"\.dev(\d{8})\b", entry.version)
    return nightly[1] if nightly else entry.uploaded[:10].replace("-", "")


def _last_installable(registry: Registry, channel: str, project: str, listing: Listing) -> set[str]:
    """Each wheel that serves a system, Python, torch or accelerator which no newer wheel does."""
    newest_alike: dict[object, Entry] = {}
    for entry in installable(listing):
        tags = entry.file.rsplit("-", 3)[1:]
        alike = (entry.accelerator, entry.torch, entry.torch_range, entry.needs, entry.requires_python, *tags)
        if alike not in newest_alike or public_version(entry.version) > public_version(newest_alike[alike].version):
            newest_alike[alike] = entry
    current, kept = registry.channels[channel], set()
    accelerators = accelerators_of(current)
    lowest_floors: dict[object, int] = {}
    for entry in sorted(newest_alike.values(), key=lambda entry: public_version(entry.version), reverse=True):
        cell, floor = cell_of(entry), floor_of(entry.file)
        targets = {str(target) for target in targets_of(cell)} or {f"{cell.platform} {cell.python}"}
        results = [current.resolutions.get(job.key) for job in jobs_for(channel, project, [cell], accelerators)]
        if results and None not in results:
            targets = {name for result in results if result for _, names in result.outcomes for name in names}
        # All nightlies of a series count as one torch.
        torch = f"{series_of(cell.torch)}.dev" if "dev" in cell.torch else cell.torch
        for target in targets:
            if floor < lowest_floors.get(place := (cell.accelerator, torch, target), floor + 1):
                lowest_floors[place] = floor
                kept.add(entry.file)
    return kept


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
