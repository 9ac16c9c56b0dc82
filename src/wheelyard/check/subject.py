"""What rules look at: a wheel, or a package that is installed."""

import posixpath
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from wheelyard.binary.elf import Elf
from wheelyard.binary.gpucode import Fatbin
from wheelyard.binary.source import Source
from wheelyard.catalog.accelerator import Accelerator
from wheelyard.catalog.libraries import Libraries, known_libraries, original_name
from wheelyard.check.surroundings import Surroundings
from wheelyard.config.model import CheckSettings
from wheelyard.linkage.installed import PREFIX, Installed
from wheelyard.linkage.loader import Link, Loader, Tree
from wheelyard.linkage.othersystems import OtherInstalled, is_torch_library
from wheelyard.linkage.policy import Policy, policy_for
from wheelyard.linkage.scan import Contents
from wheelyard.manifest import Manifest
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.headers import Headers

if TYPE_CHECKING:
    from wheelyard.catalog.releases import Catalog

Result = TypeVar("Result")

_LOADING_CALLS = (
    b"CDLL(",
    b"LoadLibrary(",
    b"load_library(",
    b"dlopen",
    b"load_nvidia_dynamic_lib",
    b"add_dll_directory",
)


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """The machines that the package is to serve."""

    gpus: tuple[str, ...] = ()
    driver: int | None = None
    """A branch of NVIDIA's driver."""
    pypi: bool = False


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """A real environment, for a package that is installed."""

    loader: Callable[[Callable[[str], list[str]]], Loader]
    python: str
    """Like `3.14t`."""
    glibc: tuple[int, ...]
    page_size: int
    machine: str


class Files(msgspec.Struct, frozen=True):
    names: Collection[str]
    open: Callable[[str], AbstractContextManager[Source]]


class Subject:
    def __init__(
        self,
        installed: Installed,
        metadata: Headers,
        manifest: Manifest,
        contents: Contents,
        files: Files,
        surroundings: Surroundings,
        target: Target,
        origin: Wheel | Machine,
    ) -> None:
        self.installed = installed
        self.name = installed.name
        self.outside_names = installed.unpromised_names
        self.metadata = metadata
        self.manifest = manifest
        self.settings: CheckSettings = manifest.check
        self.contents = contents
        self.files = files
        self.surroundings = surroundings
        self.target = target
        self.machine = origin if isinstance(origin, Machine) else None
        self._origin = origin
        self.not_verified: dict[str, None] = {}
        self.gpu_coverage: dict[str, str] = {}
        self.others = OtherInstalled(installed.name, contents.others, origin.data if isinstance(origin, Wheel) else "")
        self.shared: dict[object, Any] = {}

    @property
    def wheel(self) -> Wheel:
        """For rules whose scope is `wheel`."""
        assert isinstance(self._origin, Wheel)
        return self._origin

    def cannot_verify(self, what: str) -> None:
        self.not_verified[what] = None

    @cached_property
    def libraries(self) -> Libraries:
        return known_libraries().extended(self.manifest.providers)

    @cached_property
    def catalog(self) -> "Catalog":
        from wheelyard.config.catalogfile import load_catalog

        return load_catalog()

    @cached_property
    def policies(self) -> list[Policy]:
        """What the wheel's tags promise, oldest first."""
        tags = (
            tag
            for tag in self.installed.tags
            if (tag.machine, tag.libc) == (self.installed.machine, self.installed.libc)
        )
        return sorted(filter(None, map(policy_for, tags)), key=lambda policy: policy.version)

    @cached_property
    def accelerator(self) -> Accelerator | None:
        return Accelerator.in_label(self.name.version.local) or Accelerator.parse(self.manifest.accelerator or "")

    @cached_property
    def links_torch(self) -> bool:
        return any(map(self.libraries.is_torch, self.outside_names)) or any(
            map(is_torch_library, self.others.outside_names)
        )

    @cached_property
    def has_torch(self) -> bool:
        return self.links_torch or bool(self.requirements_on("torch"))

    @cached_property
    def cuda_majors(self) -> set[int]:
        """Those that the CUDA libraries that it needs from outside belong to."""
        return self.libraries.cuda_majors(self.outside_names) if self.outside_names else set()

    @cached_property
    def fatbins(self) -> dict[str, tuple[Fatbin, ...]]:
        """Of the binaries that fit its platform."""
        fitting = self.installed.binaries.keys() | self.others.binaries.keys()
        return {member: units for member, units in self.contents.fatbins.items() if member in fitting}

    def requirements_on(self, project: str) -> list[str]:
        lines = requirements.mandatory(self.metadata, project)
        return (
            lines if self.others.tags else requirements.applying(lines, self.installed.machine, self.name.only_python)
        )

    def carried(self) -> Iterator[tuple[str, str]]:
        """Each library's member name, and its file name without a vendoring hash."""
        for member, elf in self.installed.binaries.items():
            if elf.kind == "library":
                yield member, original_name(posixpath.basename(member))

    @cached_property
    def _loading_code(self) -> list[bytes]:
        """The Python files that open libraries themselves."""
        found = []
        for name in self.files.names:
            if name.endswith(".py") and name not in self.contents.unreadable:
                with self.files.open(name) as source:
                    text = source.read(0, 1 << 20)
                if any(call in text for call in _LOADING_CALLS):
                    found.append(text)
        return found

    @property
    def loads_by_hand(self) -> bool:
        """Whether search paths may not be the whole story."""
        return bool(self._loading_code)

    def python_names(self, text: str) -> bool:
        """Whether the code that opens libraries mentions this."""
        return any(text.encode() in code for code in self._loading_code)

    @cached_property
    def loader(self) -> Loader:
        return self.machine.loader(self._elsewhere) if self.machine else Loader(self._locate, elsewhere=self._elsewhere)

    @cached_property
    def trees(self) -> list[Tree]:
        return list(self.installed.trees(self.loader))

    def member_at(self, path: str) -> str | None:
        return self.installed.members.get(path)

    def is_stray(self, tree: Tree) -> bool:
        """A program that is not installed as a command."""
        return tree.root.elf.kind == "program" and not posixpath.dirname(tree.root.path).endswith(f"{PREFIX}/bin")

    def is_plugin(self, tree: Tree) -> bool:
        """A library that the package can do without: nothing links it, and the package has other ways in."""
        member = self.installed.members[tree.root.path]
        is_operator_library = any(self.libraries.is_torch(name) for name in tree.root.elf.needed)
        is_entry = tree.root.elf.kind == "program" or member in self.installed.python_modules or is_operator_library
        file = posixpath.basename(member)
        host = file.partition("_")[0] + ".so"
        is_named_after_another = "_" in file and any(name.startswith(host) for name in self.installed.carried)
        has_others = (
            self.installed.python_modules or is_named_after_another or (file[0] != "_" and self._has_a_sound_library)
        )
        return not is_entry and bool(has_others) and not self.python_names(file)

    @cached_property
    def _has_a_sound_library(self) -> bool:
        def is_met(link: Link) -> bool:
            return not link.preloaded and bool(
                link.target or self.installed.always_has(link.name) or self.libraries.providers_of(link.name)
            )

        return sum(tree.root.elf.kind == "library" for tree in self.trees) > 1 and any(
            tree.root.elf.kind == "library" and all(map(is_met, tree.links)) for tree in self.trees
        )

    def own_links(self, tree: Tree) -> Iterator[tuple[str, Link]]:
        for link in tree.links:
            if member := self.installed.members.get(link.requester.path):
                yield member, link

    def _locate(self, candidate: str) -> tuple[str, Elf] | None:
        if not candidate.startswith(PREFIX):
            return None
        found = self.installed.locate(candidate)
        if found or not (self.surroundings.sites or self.surroundings.projects):
            return found
        path = posixpath.normpath(candidate)
        relative = posixpath.relpath(path, self.installed.site)
        # An installed copy of the package itself must not make up for what this wheel lacks.
        is_own = relative.partition("/")[0] in (self.name.package, f"{self.name.package}.libs")
        elf = None if is_own else self.surroundings.library(relative)
        return (path, elf) if elf else None

    def _elsewhere(self, name: str) -> list[str]:
        if self.installed.always_has(name):
            return []
        paths = [self.installed.paths[member] for member in self.installed.carried.get(name, ())]
        if self.surroundings.sites or self.surroundings.projects:
            sites = self.surroundings.sites if self.machine else [self.installed.site]
            folders = [provider.folder for provider in self.libraries.providers_of(name).values()]
            paths += [f"{site}/{folder}/{name}" for folder in folders for site in sites]
            # torch's older builds hash the file name of a library and keep its SONAME; its ROCm builds cut it short.
            names = (file for file in self.surroundings.torch_libraries if name.startswith(original_name(file)))
            paths += [f"{site}/torch/lib/{file}" for file in names if self.has_torch for site in sites]
        return paths


def per_subject(analyse: Callable[[Subject], Result]) -> Callable[[Subject], Result]:
    """For an analysis that several rules share."""

    @wraps(analyse)
    def once(subject: Subject) -> Result:
        if analyse not in subject.shared:
            subject.shared[analyse] = analyse(subject)
        result: Result = subject.shared[analyse]
        return result

    return once
