"""torch's releases, the platforms that they ship for, and the toolkits that they were built with."""

from collections.abc import Iterator

import msgspec

from wheelyard.catalog.accelerator import Accelerator, CudaArch

NIGHTLY = "nightly"
NEWEST_RELEASED_PYTHON = 14
"""Its minor. torch may list a later one, whose ABI is not final."""

ArchLists = dict[str, tuple[str, ...]]
"""By machine. Windows takes x86_64's."""


class Entry(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    pass


class TorchRelease(Entry, frozen=True, kw_only=True):
    versions: tuple[str, ...]
    """Oldest first."""
    python: tuple[str, ...]
    preview_python: tuple[str, ...] = ()
    accelerators: tuple[str, ...]
    pypi: str = ""
    cxx_standard: int = 20
    old_string_abi: tuple[str, ...] = ()
    gpu_archs: dict[str, ArchLists] = {}
    """By accelerator, where they differ from the toolkit's. An empty list is one that is not established."""


class PlatformSupport(Entry, frozen=True, kw_only=True):
    runner: str
    accelerators: tuple[str, ...]
    """Kinds, like `cuda`."""
    without: tuple[str, ...] = ()
    python: tuple[str, ...] = ()


class CudaToolkit(Entry, frozen=True, kw_only=True):
    runfile: dict[str, str] = {}
    oldest_gcc: int | None = None
    newest_gcc: int
    compiles: tuple[str, ...]
    gpu_archs: ArchLists
    components: dict[str, str] = {}
    packages: dict[str, str] = {}


class Drivers(Entry, frozen=True, kw_only=True):
    """The oldest branch of NVIDIA's driver that each thing needs."""

    cuda: dict[str, int]
    ptx: dict[str, int]
    zstd: int

    def for_ptx(self, version: str) -> int | None:
        """None for PTX that is newer than any that the catalog knows."""
        known = {numbers(text): branch for text, branch in self.ptx.items()}
        if numbers(version) > max(known):
            return None
        return max((branch for older, branch in known.items() if older <= numbers(version)), default=0)


class Floor(Entry, frozen=True, kw_only=True):
    """The conda-forge packages that build for one manylinux level."""

    sysroot: str
    gcc: dict[str, int]
    """By target machine: the newest to use."""
    flags: tuple[str, ...] = ()
    runtime: dict[str, str] = {}
    """By machine: a libstdc++ and libgcc as old as the level's, to test on."""


class Catalog(Entry, frozen=True, kw_only=True):
    torch_index: dict[str, str]
    platforms: dict[str, PlatformSupport]
    torch: dict[str, TorchRelease]
    cuda: dict[str, CudaToolkit]
    drivers: Drivers
    manylinux: dict[str, Floor]

    @property
    def released(self) -> list[str]:
        """Every version but the nightly, oldest first."""
        versions = (v for series, release in self.torch.items() if series != NIGHTLY for v in release.versions)
        return sorted(versions, key=numbers)

    def release_of(self, version: str) -> TorchRelease | None:
        return self.torch.get(NIGHTLY if "dev" in version else series_of(version))

    def gpu_archs(self, release: TorchRelease | None, accelerator: Accelerator, machine: str) -> tuple[str, ...]:
        if accelerator.kind != "cuda" or accelerator.version not in self.cuda:
            return ()
        own = release.gpu_archs.get(str(accelerator), {}) if release else {}
        return (self.cuda[accelerator.version].gpu_archs | own).get(machine.replace("amd64", "x86_64"), ())

    def faults(self) -> Iterator[tuple[str, str]]:
        """The keys whose values contradict the rest, each with what is wrong."""
        for series, release in self.torch.items():
            key = f'torch."{series}"'
            if not release.versions or not all(
                len(numbers(version)) == 3 and series in (NIGHTLY, series_of(version)) for version in release.versions
            ):
                yield f"{key}.versions", f"must list versions like {series}.0"
            if release.pypi and release.pypi not in release.accelerators:
                yield f"{key}.pypi", "must be one of the release's accelerators"
            for python in (*release.python, *release.preview_python):
                if len(numbers(python.removesuffix("t"))) != 2:
                    yield f"{key}.python", f"{python!r} is not like 3.12 or 3.14t"
            for name in release.accelerators:
                accelerator = Accelerator.parse(name)
                if str(accelerator) != name:
                    yield f"{key}.accelerators", f"{name!r} is not like cpu, cu130, rocm7.2 or xpu"
                elif accelerator and accelerator.kind == "cuda" and accelerator.version not in self.cuda:
                    yield f"{key}.accelerators", f'{name} needs a table [cuda."{accelerator.version}"]'
        for version, toolkit in self.cuda.items():
            for text in (text for archs in toolkit.gpu_archs.values() for text in archs):
                if not (arch := CudaArch.parse(text)) or arch.target not in toolkit.compiles:
                    yield f'cuda."{version}".gpu-archs', f"{text!r} is not among those that it `compiles`"
        for version in self.drivers.ptx:
            if len(numbers(version)) != 2:
                yield "drivers.ptx", f"{version!r} is not like 9.0"


def series_of(version: str) -> str:
    """`2.14` for `2.14.1`."""
    return ".".join(version.split(".")[:2])


def numbers(version: str) -> tuple[int, ...]:
    """Empty unless it is only numbers and dots."""
    parts = version.split(".")
    return tuple(map(int, parts)) if all(part.isdecimal() for part in parts) else ()
