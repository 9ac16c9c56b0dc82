"""The platforms and Pythons that a wheel is resolved for."""

import re
from collections.abc import Iterable
from functools import cache

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelyard.catalog.releases import NEWEST_RELEASED_PYTHON
from wheelyard.index.entries import platform_of
from wheelyard.index.state import Cell

_OLDEST_PYTHON = 10
_USUAL_PLATFORMS = ("linux-x86_64", "linux-aarch64", "macos-arm64", "windows-amd64")
_RARER_PLATFORMS = ("macos-x86_64", "windows-arm64", "musllinux-x86_64")
_SYSTEMS = {"macos": ("darwin", "Darwin"), "windows": ("win32", "Windows")}
_LATE_PATCH = 99
_FLOOR = re.compile(r"(?:manylinux_2|macosx)_(\d+)_")
_OLDEST_FLOORS = {"linux": 28, "macos": 14}
"""The glibc 2.X and the macOS of the oldest systems that pages are made for."""


class Target(msgspec.Struct, frozen=True, order=True):
    platform: str
    """Like `linux-x86_64`."""
    minor: int
    is_free_threaded: bool = False
    patch: int = _LATE_PATCH
    system_version: int | None = None
    """Its glibc 2.X or its macOS. By default, the newest."""

    @property
    def python(self) -> str:
        return f"3.{self.minor}" + ("t" if self.is_free_threaded else "")

    def __str__(self) -> str:
        return f"{self.platform} {self.python}"

    def markers(self) -> dict[str, str]:
        system, _, machine = self.platform.partition("-")
        sys_platform, platform_system = _SYSTEMS.get(system, ("linux", "Linux"))
        return {
            "os_name": "nt" if system == "windows" else "posix",
            "sys_platform": sys_platform,
            "platform_system": platform_system,
            "platform_machine": machine.upper() if system == "windows" else machine,
            "python_version": f"3.{self.minor}",
            "python_full_version": f"3.{self.minor}.{self.patch}",
            "implementation_version": f"3.{self.minor}.{self.patch}",
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
        }

    def admitted_by(self, requires_python: str) -> bool:
        return _admits(requires_python, self.minor)

    def can_install(self, wheel: str) -> bool:
        *_, pythons, abis, platforms = wheel.removesuffix(".whl").split("-")
        if self.system_version is not None and floor_of(wheel) > self.system_version:
            return False
        return _fits_platform(platforms, self.platform) and _fits_python(
            pythons, abis, self.minor, self.is_free_threaded
        )


def floor_of(wheel: str) -> int:
    """The oldest glibc 2.X or macOS that it serves; 0 if it has no such limit, or one older than any in use."""
    floors = [_FLOOR.match(tag) for tag in wheel.rpartition("-")[2].split(".")[:-1]]
    return min((int(floor[1]) if floor else 0 for floor in floors), default=0)


def older_system(target: Target, files: Iterable[str]) -> Target | None:
    """The newest system that cannot install one of these files, and so gets other versions."""
    floor = max(map(floor_of, files), default=0)
    if floor > _OLDEST_FLOORS.get(target.platform.partition("-")[0], floor):
        return msgspec.structs.replace(target, system_version=floor - 1)
    return None


def rarer_targets(cell: Cell, usual: list[Target]) -> list[Target]:
    """Those that a line is shown for as well. They may need pages that the usual ones do not."""
    rarer = [msgspec.structs.replace(target, patch=0) for target in usual]
    tags, _, abi = cell.python.partition("-")
    older = _OLDEST_PYTHON - 1
    if _fits_python(tags, abi, older, False) and _admits(cell.requires_python, older):
        rarer += [Target(platform, older) for platform in dict.fromkeys(target.platform for target in usual)]
    if cell.platform == "any":
        rarer += [Target(platform, max(target.minor for target in usual)) for platform in _RARER_PLATFORMS if usual]
    return rarer


def targets_of(cell: Cell) -> list[Target]:
    """A wheel for any platform or Python is resolved for each of the usual ones."""
    platforms = {"any": _USUAL_PLATFORMS, "macos-universal2": ("macos-arm64", "macos-x86_64")}.get(cell.platform)
    if exact := re.fullmatch(r"cp3(\d+)(t?)m?", cell.python):
        pythons = [(int(exact[1]), bool(exact[2]))]
    else:
        tags, _, abi = cell.python.partition("-")
        fitting = [
            n
            for n in range(_OLDEST_PYTHON, 40)
            if _fits_python(tags, abi, n, False) and _admits(cell.requires_python, n)
        ]
        pythons = [(n, False) for n in [n for n in fitting if n <= NEWEST_RELEASED_PYTHON] or fitting[:1]]
    return [Target(platform, *python) for platform in platforms or [cell.platform] for python in pythons]


@cache
def _admits(requires_python: str, minor: int) -> bool:
    try:
        return SpecifierSet(requires_python).contains(f"3.{minor}.{_LATE_PATCH}")
    except InvalidSpecifier:
        return True


@cache
def _fits_platform(tags: str, platform: str) -> bool:
    served = set(map(platform_of, tags.split(".")))
    return bool(served & {"any", platform}) or (platform.startswith("macos") and "macos-universal2" in served)


@cache
def _fits_python(pythons: str, abis: str, minor: int, is_free_threaded: bool) -> bool:
    own = f"cp3{minor}"
    for python in pythons.split("."):
        floor = re.fullmatch(r"(cp|py)3(\d*)", python)
        is_old_enough = floor is not None and int(floor[2] or 0) <= minor
        for abi in abis.split("."):
            if abi == "none" and (python == own or (python.startswith("py") and is_old_enough)):
                return True
            if abi == ("abi3t" if is_free_threaded else "abi3") and is_old_enough:
                return True
            if python == own and abi.removesuffix("m") == own + ("t" if is_free_threaded else ""):
                return True
    return False
