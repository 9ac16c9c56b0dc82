"""The variant's GPU toolkit: CUDA, which can be fetched, or an installed ROCm or oneAPI."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.catalog.releases import series_of
from wheelyard.errors import InputError
from wheelyard.files import write_script
from wheelyard.matrix.axes import Platform
from wheelyard.matrix.variant import Variant
from wheelyard.progress import Progress
from wheelyard.provision.conda import conda_prefix

CUDA_LOCATIONS = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_BIN_PATH", "CUDA_TOOLKIT_ROOT_DIR")

_FIRST_ON_PYPI, _FIRST_ON_CONDA = 13, 12


class Toolkit(msgspec.Struct, frozen=True):
    kind: str
    version: str
    home: Path | None = None
    """None if `requirement` brings it into the build environment."""
    requirement: str = ""
    stubs: Path | None = None
    """A folder with a libcuda.so to link against."""
    variables: dict[str, str] = {}

    @property
    def series(self) -> str:
        return series_of(self.version)


def find_toolkit(variant: Variant, variables: Mapping[str, str], progress: Progress) -> Toolkit | None:
    match variant.accelerator:
        case None:
            return None
        case accelerator if accelerator.kind == "cuda":
            return _cuda(variant, accelerator.version, variables, progress)
        case accelerator if accelerator.kind == "rocm":
            return _rocm(accelerator.version, variables)
        case accelerator:
            return _oneapi(variables) if accelerator.kind == "xpu" else None


def _cuda(variant: Variant, version: str, variables: Mapping[str, str], progress: Progress) -> Toolkit:
    machine, major = variant.platform.machine, int(version.partition(".")[0])
    is_cross = variant.platform != Platform.running()
    # NVIDIA's installer for Windows sets one for each version.
    own_location = f"CUDA_PATH_V{version.replace('.', '_')}"
    folders = [f"{home}/bin" for home in map(variables.get, (own_location, *CUDA_LOCATIONS)) if home]
    # A portable build takes the host's toolkit only if told to, so that it is the same on every machine.
    if not variant.manylinux or major < _FIRST_ON_CONDA:
        folders += [f"/usr/local/cuda-{version}/bin", "/usr/local/cuda/bin", variables.get("PATH", "")]
    installed = [] if is_cross else list(_installed_cuda(folders))
    if fitting := [toolkit for toolkit in installed if toolkit.series == version]:
        return fitting[0]
    if major < _FIRST_ON_CONDA or (is_cross and major < _FIRST_ON_PYPI) or variant.platform.system != "linux":
        others = ", ".join(dict.fromkeys(f"{toolkit.version} in {toolkit.home}" for toolkit in installed))
        raise InputError(
            f"{variant.name}: nvcc {version} for {machine} cannot be fetched, and was not found"
            + f" (found {others})" * bool(others),
            f"Build on {machine} with the CUDA {version} toolkit installed, and CUDA_HOME or CUDA_PATH set.",
        )
    if major >= _FIRST_ON_PYPI:
        stubs = None
        # Only projects that call the driver directly need its stub.
        with suppress(InputError):
            prefix = conda_prefix("cuda-stub", [f"cuda-driver-dev {major}.0.*"], machine, progress)
            stubs = next(prefix.glob("targets/*/lib/stubs"))
        return Toolkit("cuda", version, None, f"cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]=={version}.*", stubs)
    parts = ["cuda-nvcc-impl", "cuda-cudart-dev", "cuda-driver-dev", f"cuda-version {version}.*"]
    home = next(conda_prefix("cuda", parts, machine, progress, finish=_make_home, recipe="1").glob("targets/*-linux"))
    return Toolkit("cuda", _nvcc_version(home / "bin/nvcc") or version, home, stubs=home / "lib/stubs")


def _make_home(prefix: Path) -> None:
    """Started through conda's link, nvcc does not find its own settings."""
    home = next(prefix.glob("targets/*-linux"))
    write_script(home / "bin/nvcc", f'exec {shlex.quote(str(prefix / "bin/nvcc"))} "$@"')
    (home / "lib64").symlink_to("lib")


def _nvcc_version(nvcc: Path | str) -> str | None:
    with suppress(process.CommandError):
        release = re.search(r"\bV(\d+\.\d+\.\d+)", process.run([nvcc, "--version"]))
        return release[1] if release else None
    return None


def _installed_cuda(search_paths: list[str]) -> Iterator[Toolkit]:
    for nvcc in dict.fromkeys(filter(None, (shutil.which("nvcc", path=path) for path in search_paths))):
        if nvcc.lower().endswith(".exe") and (version := _nvcc_version(nvcc)):
            yield Toolkit("cuda", version, Path(nvcc).parents[1])
            continue
        with suppress(process.CommandError):
            # What is on PATH may be a wrapper script; nvcc itself knows where it lives.
            steps = process.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], log=lambda _: None)
            top = re.search(r"^#\$ TOP=(.*)$", steps, re.MULTILINE)
            home = Path(top[1] if top else f"{nvcc}/../..").resolve()
            if version := _nvcc_version(nvcc):
                yield Toolkit("cuda", version, home, stubs=next(home.glob("lib*/stubs"), None))


def _rocm(version: str, variables: Mapping[str, str]) -> Toolkit:
    hipcc = shutil.which("hipcc", path=variables.get("PATH"))
    homes = [
        *(Path(home) for home in map(variables.get, ("ROCM_HOME", "ROCM_PATH")) if home),
        *([Path(hipcc).resolve().parents[1]] if hipcc else []),
        *sorted(Path("/opt").glob("rocm*")),
    ]
    found = {home: (home / ".info/version").read_text().strip() for home in homes if (home / ".info/version").is_file()}
    for home, installed in found.items():
        if series_of(installed) == series_of(version):
            return Toolkit("rocm", installed, home)
    others = ", ".join(f"{installed} in {home}" for home, installed in found.items())
    raise InputError(
        f"ROCm {version} was not found" + f" (found {others})" * bool(others), "Install it, or set ROCM_PATH."
    )


def _oneapi(variables: Mapping[str, str]) -> Toolkit:
    script = Path(variables.get("ONEAPI_ROOT", "/opt/intel/oneapi"), "setvars.sh")
    added: dict[str, str] = {}
    if not shutil.which("icpx", path=variables.get("PATH")) and script.is_file():
        listed = process.run(["bash", "-c", 'file=$0; . "$file" >&2 && env -0', script], env=variables)
        after = dict(entry.partition("=")[::2] for entry in listed.split("\0") if entry)
        added = {
            name: value
            for name, value in after.items()
            if variables.get(name) != value and name not in ("_", "SHLVL", "PWD")
        }
    icpx = shutil.which("icpx", path=added.get("PATH", variables.get("PATH")))
    if not icpx:
        raise InputError("oneAPI's compiler, icpx, was not found", "Install it, and set ONEAPI_ROOT or put it on PATH.")
    version = re.search(r"\d{4}\.[\d.]+", process.run([icpx, "--version"], env={**variables, **added}))
    return Toolkit("xpu", version[0] if version else "unknown", Path(icpx).resolve().parents[1], variables=added)
