"""What an index stores beside its wheels. docs/index.md describes the format."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from wheelyard.errors import InputError
from wheelyard.index.stores import Store

FORMAT = 2
REGISTRY = "wheelyard-index.json"
SETUP = "wheelyard-setup.json"
FILES = "files"
ARCHIVES = "archives"
LISTING = "wheels.json"
# Each build of the others works only with the torch beside it.
TORCH_FAMILY = ("torch", "torchvision", "torchaudio")


class Stored(msgspec.Struct, kw_only=True, rename="kebab"):
    format: int = FORMAT
    generation: int = 0
    """Rises with each change. A page is never replaced by one made from an earlier generation."""


class Setup(Stored, kw_only=True):
    """What the publisher chose. Every command acts on it."""

    torch_index: str = ""
    dependency_index: str = ""
    pass_through: bool = True


class Entry(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True, gc=False):
    file: str
    version: str
    sha256: str
    size: int
    metadata_sha256: str
    uploaded: str
    requires_python: str = ""
    needs: str = ""
    """The key of its requirements in the listing. Empty if it has none."""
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
    requirements: dict[str, list[str]] = {}
    """Each set of Requires-Dist lines once, since most wheels share theirs."""
    pruned: dict[str, str] = {}
    """The names and hashes of removed files, which are never published again."""


class Cell(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The newest wheel for one accelerator, torch, Python and platform. Each gets install lines."""

    accelerator: str
    torch: str
    python: str
    platform: str
    version: str
    needs: str = ""
    requires_python: str = ""


class Summary(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", gc=False):
    generation: int
    folders: tuple[str, ...]
    """Like `cu130` and `cu130/torch2.14`; an unlabelled wheel has `*` for its accelerator."""
    cells: tuple[Cell, ...]


class Outcome(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True):
    """How a wheel installs on one platform and Python."""

    has_pages: bool = False
    """Whether its folder has a page for all that it needs, and so serves as the only index."""
    own: tuple[str, ...] = ()
    """The index's other projects that it brings in, like `core==1.0`."""
    torch: tuple[str, ...] = ()
    """What those and the wheel ask of torch, torchvision and torchaudio."""
    prereleases: tuple[str, ...] = ()
    """What an installer may take only if the command names it."""


class Resolution(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True):
    outcomes: tuple[tuple[Outcome, tuple[str, ...]], ...] = ()
    """Each with the targets that it holds for, like `linux-x86_64 3.12`. On any other, the wheel does not install."""
    problem: str = ""
    """Why some target has no outcome, or no pages."""
    lacks_own: bool = False
    """Whether the cause lies among the index's own projects, as it does once one was yanked."""
    basis: dict[str, int] = {}
    """The projects that it looked at, each with the sum of its generations then."""


class ChannelState(msgspec.Struct, kw_only=True, rename="kebab"):
    projects: dict[str, Summary] = {}
    dependencies: dict[str, dict[str, list[str]]] = {}
    """For each accelerator, the outside projects that have pages, each with those of torch's indexes that supply it."""
    borrowed: dict[str, dict[str, int]] = {}
    """For each accelerator, the index's projects that it lacks and has a page for, like `basis`."""
    dependency_folders: list[str] = []
    """The folders that have those pages."""
    resolutions: dict[str, Resolution] = {}


class Registry(Stored, kw_only=True):
    channels: dict[str, ChannelState] = {}
    resolved_with: Setup = msgspec.field(default_factory=Setup)
    has_inherited_pages: bool = False
    """Whether pages of dependencies remain from format 1, which copied whatever index pip or uv was set to."""

    def basis_of(self, project: str) -> int:
        """It rises whenever the project changes in any channel, and is 0 for one that was never published here."""
        return sum(own.projects[project].generation for own in self.channels.values() if project in own.projects)


State = TypeVar("State", bound=Stored)
Upgrade = Callable[[State, bytes], None]
"""Completes a state that was read from the given bytes of format 1."""


def checked_channel(channel: str) -> str:
    if channel in (FILES, ARCHIVES) or not re.fullmatch(r"[a-z0-9][a-z0-9-]*", channel):
        raise InputError(f"{channel!r} cannot name a channel", "The usual ones are nightly, test and release.")
    return channel


def file_key(channel: str, project: str, name: str) -> str:
    return f"{FILES}/{channel}/{project}/{name}"


def load(store: Store, key: str, kind: type[State], upgrade: Upgrade[State] | None = None) -> tuple[State, str | None]:
    if not (found := store.read(key)):
        return kind(), None
    try:
        version = msgspec.json.decode(found[0], type=Stored).format
        if version > FORMAT:
            raise InputError(f"{key} has format {version}", "Upgrade wheelyard to change this index.")
        state = msgspec.json.decode(found[0], type=kind)
        if version < FORMAT and upgrade:
            upgrade(state, found[0])
        return state, found[1]
    except msgspec.DecodeError as error:
        raise InputError(f"{key} cannot be read: {error}", "Delete it, and run `wheelyard index rebuild`.") from None


def update(
    store: Store, key: str, kind: type[State], change: Callable[[State], bool], upgrade: Upgrade[State] | None = None
) -> State:
    """`change` says whether it changed anything. It runs again whenever another publisher got in between."""
    while True:
        state, revision = load(store, key, kind, upgrade)
        if not change(state) and state.format == FORMAT:
            return state
        state.generation += 1
        state.format = FORMAT
        if store.write(key, msgspec.json.encode(state), revision):
            return state
