"""The platforms and Pythons that a wheel is resolved for."""

import re
from functools import cache

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelyard.catalog.releases import NEWEST_RELEASED_PYTHON
from wheelyard.index.entries import platform_of
from wheelyard.index.state import Cell

_OLDEST_PYTHON = 10
_USUAL_PLATFORMS = ("linux-x86_64", "linux-aarch64", "macos-arm64", "windows-amd64")
_SYSTEMS = {"macos": ("darwin", "Darwin"), "windows": ("win32", "Windows")}
# Requirements rule out early patch releases, and never late ones.
_PATCH = 99


class Target(msgspec.Struct, frozen=True, order=True):
    platform: str
    """Like `linux-x86_64`."""
    minor: int
    is_free_threaded: bool = False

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
            "python_full_version": f"3.{self.minor}.{_PATCH}",
            "implementation_version": f"3.{self.minor}.{_PATCH}",
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
        }

    def admitted_by(self, requires_python: str) -> bool:
        return _admits(requires_python, self.minor)

    def can_install(self, wheel: str) -> bool:
        *_, pythons, abis, platforms = wheel.removesuffix(".whl").split("-")
        return _fits_platform(platforms, self.platform) and _fits_python(
            pythons, abis, self.minor, self.is_free_threaded
        )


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
        return SpecifierSet(requires_python).contains(f"3.{minor}.{_PATCH}")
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
