"""Loads and changes an index's records. Those of format 1 are upgraded as they are read."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import msgspec

from wheelyard.errors import InputError
from wheelyard.index import state
from wheelyard.index.entries import needs_key, summarise
from wheelyard.index.state import LISTING, REGISTRY, SETUP, Entry, Listing, Registry, Setup, file_key
from wheelyard.index.stores import Store, open_store
from wheelyard.parallel import map_all
from wheelyard.wheel import requirements
from wheelyard.wheel.headers import Headers


def existing_index(destination: Path | str) -> tuple[Store, Registry]:
    store = open_store(destination)
    registry, revision = state.load(store, REGISTRY, Registry, partial(_upgrade_registry, store))
    if revision is None:
        raise InputError(f"{destination}: there is no index here", "`wheelyard index add` makes one.")
    return store, registry


def load_registry(store: Store) -> Registry:
    return state.load(store, REGISTRY, Registry, partial(_upgrade_registry, store))[0]


def change_registry(store: Store, change: Callable[[Registry], bool]) -> Registry:
    return state.update(store, REGISTRY, Registry, change, partial(_upgrade_registry, store, save=True))


def load_listing(store: Store, channel: str, project: str) -> Listing:
    key = file_key(channel, project, LISTING)
    return state.load(store, key, Listing, partial(_upgrade_listing, store, channel, project))[0]


def change_listing(store: Store, channel: str, project: str, change: Callable[[Listing], bool]) -> Listing:
    key = file_key(channel, project, LISTING)
    return state.update(store, key, Listing, change, partial(_upgrade_listing, store, channel, project))


def load_setup(store: Store, registry: Registry) -> Setup:
    """It has a file of its own so that it outlives the registry, which also holds it."""
    setup, revision = state.load(store, SETUP, Setup)
    return registry.resolved_with if revision is None else msgspec.structs.replace(setup, generation=0)


def change_setup(store: Store, *, torch_index: str = "", dependency_index: str = "", pass_through: bool | None) -> None:
    """What is not given stays as it was."""

    def change(setup: Setup) -> bool:
        before = msgspec.structs.astuple(setup)
        if not setup.generation:
            earlier = load_registry(store).resolved_with
            setup.torch_index, setup.dependency_index = earlier.torch_index, earlier.dependency_index
            setup.pass_through = earlier.pass_through
        setup.torch_index = torch_index or setup.torch_index
        setup.dependency_index = dependency_index or setup.dependency_index
        setup.pass_through = setup.pass_through if pass_through is None else pass_through
        return msgspec.structs.astuple(setup) != before or not setup.generation

    if torch_index or dependency_index or pass_through is not None:
        state.update(store, SETUP, Setup, change)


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


def add_entries(listing: Listing, entries: Iterable[Entry], lines: Mapping[str, list[str]]) -> bool:
    """`lines` has the requirements that the entries name by key."""
    is_changed = False
    for entry in entries:
        refuse_other_bytes(listing, entry)
        if entry.file not in listing.entries:
            listing.entries[entry.file], is_changed = entry, True
            if entry.needs:
                listing.requirements[entry.needs] = lines[entry.needs]
    return is_changed


def mark_pruned(listing: Listing, names: list[str]) -> bool:
    listing.pruned |= {name: listing.entries.pop(name).sha256 for name in names if name in listing.entries}
    used = {entry.needs for entry in listing.entries.values()}
    listing.requirements = {key: lines for key, lines in listing.requirements.items() if key in used}
    return bool(names)


class _Listing1(msgspec.Struct):
    requires: list[str] = []
    """Of the wheels that were added last."""


class _Channel1(msgspec.Struct, rename="kebab"):
    passed_through: dict[str, list[str]] = {}


class _Registry1(msgspec.Struct, rename="kebab"):
    channels: dict[str, _Channel1] = {}
    torch_index: str = ""


def _upgrade_listing(store: Store, channel: str, project: str, listing: Listing, data: bytes) -> None:
    """Each wheel's own requirements are in its sidecar, or else in the wheel."""
    of_the_last = msgspec.json.decode(data, type=_Listing1).requires

    def lines_of(entry: Entry) -> list[str]:
        if sidecar := store.read(file_key(channel, project, f"{entry.file}.metadata")):
            return Headers(sidecar[0]).all(requirements.FIELD)
        from wheelyard.index.remote import requirements_in_wheel

        try:
            return requirements_in_wheel(entry.url) if entry.url else of_the_last
        except (OSError, ValueError):
            return of_the_last

    entries = list(listing.entries.values())
    for entry, lines in zip(entries, map_all(lines_of, entries), strict=True):
        if lines:
            listing.requirements[key := needs_key(lines)] = lines
            listing.entries[entry.file] = msgspec.structs.replace(entry, needs=key)


def _upgrade_registry(store: Store, registry: Registry, data: bytes, *, save: bool = False) -> None:
    old = msgspec.json.decode(data, type=_Registry1)
    registry.resolved_with = Setup(torch_index=old.torch_index)
    for channel, current in registry.channels.items():
        for project, summary in current.projects.items():
            if save:
                listing = change_listing(store, channel, project, lambda _: False)
            else:
                listing = load_listing(store, channel, project)
            current.projects[project] = summarise(listing, summary)
        for folder, names in old.channels[channel].passed_through.items():
            current.dependency_folders.append(folder)
            current.dependencies.setdefault(folder.partition("/")[0], {}).update({name: [] for name in names})
            registry.has_inherited_pages = True
