"""The systems and components that container images are made of."""

from functools import cache
from typing import Literal

import msgspec

from wheelyard.catalog.datafile import read_data
from wheelyard.catalog.releases import Entry


class System(Entry, frozen=True, kw_only=True):
    base: str
    rocm_base: str = ""
    release: str
    """How VERSION_ID in /etc/os-release starts."""
    manager: Literal["apt", "dnf"]
    glibc: str
    gcc: str
    python: str
    packages: tuple[str, ...]


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: str = ""
    accelerator: str = ""
    machines: tuple[str, ...] = ()
    systems: dict[str, tuple[str, ...]] = {}
    """The only ones that it serves, each with the versions that it has there; none stands for all."""
    packages: dict[str, tuple[str, ...]] = {}
    """By package manager."""
    prefix: str = ""
    arguments: dict[str, str] = {}
    script: tuple[str, ...] = ()
    paths: dict[str, str] = {}
    env: dict[str, str] = {}
    check: str

    def fits(self, system: str, machine: str, accelerator: str, version: str) -> bool:
        versions = self.systems.get(system)
        on_system = not self.systems or (versions is not None and (not versions or version in versions))
        return on_system and machine in (self.machines or [machine]) and self.accelerator in ("", accelerator)


class Components(Entry, frozen=True, kw_only=True):
    usual: dict[str, tuple[str, ...]]
    pytorch: tuple[str, ...]
    oneapi: dict[str, str]
    """By torch."""
    systems: dict[str, System]
    components: dict[str, list[Recipe]]


@cache
def known_components() -> Components:
    data = read_data("images.toml")
    shared = data.pop("shared")
    for recipes in data["components"].values():
        recipes[:] = [shared.get(recipe.pop("like", ""), {}) | recipe for recipe in recipes]
    return msgspec.convert(data, Components)
