"""What an index stores beside its wheels. docs/index.md describes the format."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from wheelyard.errors import InputError
from wheelyard.index.stores import Store

FORMAT = 1
REGISTRY = "wheelyard-index.json"
FILES = "files"
ARCHIVES = "archives"
LISTING = "wheels.json"
# Each build of these works only with the torch beside it.
BUILT_WITH_TORCH = {"torchvision", "torchaudio"}


class Stored(msgspec.Struct, kw_only=True, rename="kebab"):
    format: int = FORMAT
    generation: int = 0
    """Rises with each change. A page is never replaced by one made from an earlier generation."""


class Entry(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True, gc=False):
    file: str
    version: str
    sha256: str
    size: int
    metadata_sha256: str
    uploaded: str
    requires_python: str = ""
    accelerator: str = ""
    torch: str = ""
    """The one version that it serves, like `2.14.1` or `2.14`."""
    torch_range: str = ""
    """Or else its requirement on torch, like `>=2.13`; `*` for any."""
    url: str = ""
    """Where the wheel is, if not in the index."""
    yanked: str | None = None


class Listing(Stored, kw_only=True):
    """One project in one channel."""

    entries: dict[str, Entry] = {}
    requires: list[str] = []
    """Of the wheels that were added last."""
    pruned: dict[str, str] = {}
    """The names and hashes of removed files, which are never published again."""


Cell = tuple[str, str, str, str, str]
"""Accelerator, torch, Python tag, platform, and the newest version that has them."""


class Summary(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", gc=False):
    generation: int
    folders: tuple[str, ...]
    """Like `cu130` and `cu130/torch2.14`; an unlabelled wheel has `*` for its accelerator."""
    cells: tuple[Cell, ...]
    requires: tuple[str, ...] = ()
    """The projects that it requires."""


class ChannelState(msgspec.Struct, kw_only=True, rename="kebab"):
    projects: dict[str, Summary] = {}
    passed_through: dict[str, list[str]] = {}
    """For each accelerator, the other projects that have pages there."""
    resolved: dict[str, list[str]] = {}
    """For each accelerator, the requirements that those pages serve."""

    def is_self_contained(self, project: str) -> bool:
        """Whether all that it can bring in is published here."""
        reached = [project]
        for name in reached:
            if name not in self.projects:
                return False
            reached += [other for other in self.projects[name].requires if other not in reached]
        return True


class Registry(Stored, kw_only=True):
    channels: dict[str, ChannelState] = {}
    torch_index: str = ""


State = TypeVar("State", bound=Stored)


def checked_channel(channel: str) -> str:
    if channel in (FILES, ARCHIVES) or not re.fullmatch(r"[a-z0-9][a-z0-9-]*", channel):
        raise InputError(f"{channel!r} cannot name a channel", "The usual ones are nightly, test and release.")
    return channel


def file_key(channel: str, project: str, name: str) -> str:
    return f"{FILES}/{channel}/{project}/{name}"


def load(store: Store, key: str, kind: type[State]) -> tuple[State, str | None]:
    if not (found := store.read(key)):
        return kind(), None
    try:
        version = msgspec.json.decode(found[0], type=Stored).format
        if version > FORMAT:
            raise InputError(f"{key} has format {version}", "Upgrade wheelyard to change this index.")
        return msgspec.json.decode(found[0], type=kind), found[1]
    except msgspec.DecodeError as error:
        raise InputError(f"{key} cannot be read: {error}", "Delete it, and run `wheelyard index rebuild`.") from None


def update(store: Store, key: str, kind: type[State], change: Callable[[State], bool]) -> State:
    """`change` says whether it changed anything. It runs again whenever another publisher got in between."""
    while True:
        state, revision = load(store, key, kind)
        if not change(state):
            return state
        state.generation += 1
        if store.write(key, msgspec.json.encode(state), revision):
            return state
