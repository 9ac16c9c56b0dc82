"""Who supplies a shared library that a wheel does not carry."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta

from wheelyard.catalog.datafile import read_data

OPENMP = "libgomp.so.1"

_VENDORING_HASH = re.compile(r"[-.][0-9a-f]{8}(?=[-.])")


class Provider(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True, omit_defaults=True):
    """A package that installs shared libraries."""

    folder: Annotated[str, Meta(description="Where it puts them, relative to site-packages.")]
    libraries: Annotated[tuple[str, ...], Meta(description="Their SONAMEs, as globs.")]
    versions: Annotated[str, Meta(description="The versions to require, like `>=10,<11`.")] = ""
    cuda: Annotated[int | None, Meta(description="The CUDA major version that it belongs to.")] = None
    toolkit_extra: Annotated[str, Meta(description="The extra of the cuda-toolkit package that installs it.")] = ""
    with_torch: Annotated[bool, Meta(description="Whether torch requires it already.")] = False
    dlopens: Annotated[tuple[str, ...], Meta(description="What its libraries open by name, as globs.")] = ()


def original_name(file_name: str) -> str:
    """A vendored library's name without the hash that a repair gave it."""
    return _VENDORING_HASH.sub("", file_name)


def matches(name: str, globs: Iterable[str]) -> bool:
    # The prefix test spares compiling a hundred patterns in every run.
    return any(name.startswith(_literal_prefix(glob)) and fnmatchcase(name, glob) for glob in globs)


@cache
def _literal_prefix(glob: str) -> str:
    return glob.partition("*")[0].partition("?")[0].partition("[")[0]


class OtherSystems(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    drivers: tuple[str, ...]
    redistributable: tuple[str, ...]
    """Microsoft's C++ runtime, which Python does not bring."""
    with_torch: tuple[str, ...]


class Libraries(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    drivers: tuple[str, ...]
    rocm_libraries: tuple[str, ...]
    other_gpu_libraries: tuple[str, ...]
    other_systems: OtherSystems
    providers: dict[str, Provider]

    def is_driver(self, name: str) -> bool:
        return matches(name, self.drivers)

    def is_rocm(self, name: str) -> bool:
        return matches(name, self.rocm_libraries)

    def is_torch(self, name: str) -> bool:
        return name in self.providers["torch"].libraries

    def suppliers_of(self, name: str, *, has_torch: bool) -> dict[str, Provider]:
        """Beside torch, OpenMP and ROCm are torch's own copies."""
        if has_torch and (name == OPENMP or self.is_rocm(name)):
            return {"torch": self.providers["torch"]}
        return self.providers_of(name)

    def providers_of(self, name: str) -> dict[str, Provider]:
        """More than one when CUDA 12 and 13 share the SONAME."""
        return {package: entry for package, entry in self.providers.items() if matches(name, entry.libraries)}

    def is_gpu_library(self, name: str) -> bool:
        """True for every version of a known family, even a version that has no provider."""
        families = (
            library.partition(".so")[0] + ".so*"
            for provider in self.providers.values()
            if provider.cuda
            for library in provider.libraries
        )
        return matches(name, (*families, *self.other_gpu_libraries, "libsycl*.so*"))

    def cuda_majors(self, names: Iterable[str]) -> set[int]:
        """The CUDA major versions that these libraries can only come from."""
        candidates = ({provider.cuda for provider in self.providers_of(name).values()} for name in names)
        return {major for majors in candidates if len(majors) == 1 for major in majors if major}

    def extended(self, declared: Mapping[str, Provider]) -> "Libraries":
        """With the user's providers, which take the libraries that they name from the catalog's."""
        if not declared:
            return self
        claimed = [glob for provider in declared.values() for glob in provider.libraries]
        providers = {
            package: msgspec.structs.replace(
                provider, libraries=tuple(name for name in provider.libraries if not matches(name, claimed))
            )
            for package, provider in self.providers.items()
        }
        return msgspec.structs.replace(self, providers=providers | dict(declared))


@cache
def known_libraries() -> Libraries:
    return msgspec.convert(read_data("libraries.toml"), Libraries)
