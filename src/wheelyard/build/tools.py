"""Finds or fetches all that a variant is built with, before anything is compiled."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.build import systems
from wheelyard.build.compiler.ccache import find_ccache
from wheelyard.build.toolkits import Toolkit, find_toolkit
from wheelyard.catalog.releases import Floor
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources
from wheelyard.errors import InputError
from wheelyard.interpreter import Interpreter, ask_interpreter
from wheelyard.matrix.axes import Platform
from wheelyard.matrix.values import manylinux_floor
from wheelyard.matrix.variant import Variant
from wheelyard.progress import Progress
from wheelyard.provision.conda import installed_builds
from wheelyard.provision.gcc import Gcc, fetch_gcc
from wheelyard.provision.libraries import fetch_libraries
from wheelyard.provision.pythons import fetch_python, find_python
from wheelyard.provision.uv import inherited_variables

_DEFAULT_FLOOR = "2_28"
_LANGUAGES = {
    "CC": ("C", ("cc", "gcc", "clang"), (".c", ".pyx")),
    "CXX": ("C++", ("c++", "g++", "clang++"), (".cc", ".cpp", ".cxx", ".cu")),
}


class CompilerTraits(msgspec.Struct, frozen=True):
    maps_paths: bool
    """Whether it knows `-ffile-prefix-map`."""
    assembler: str
    """The version of the one that it calls."""
    is_gcc: bool


class Tools(msgspec.Struct, frozen=True, kw_only=True):
    python: Interpreter
    """Runs the backend."""
    compilers: dict[str, list[str]]
    """The commands for CC and CXX."""
    traits: dict[str, CompilerTraits] = {}
    toolkit: Toolkit | None
    ccache: Path | None
    floor: Floor | None = None
    gcc: Gcc | None = None
    libraries: Path | None = None
    """The prefix with the config's conda-forge packages."""
    target_python: Path | None = None
    """The interpreter of the other machine, when cross-compiling."""
    variables: dict[str, str] = {}
    """What the system's toolchain needs."""
    versions: dict[str, str] = {}
    """For the manifest and the reuse key."""

    @property
    def toolchain(self) -> str:
        """What all objects depend on."""
        versions = {name: version for name, version in self.versions.items() if name != "python"}
        return ascii([versions, [traits.assembler for traits in self.traits.values()]])


def can_build_here(variant: Variant) -> bool:
    here = Platform.running()
    is_cross = (str(here), str(variant.platform)) == ("linux-x86_64", "linux-aarch64")
    return variant.platform == here or (is_cross and not variant.torch_environment)


def gather_tools(project: Project, variant: Variant, sources: Sources, progress: Progress) -> Tools:
    settings, machine = variant.settings, variant.platform.machine
    variables = inherited_variables() | settings.env
    is_cross = variant.platform != Platform.running()
    toolkit = find_toolkit(variant, variables, progress)
    if variant.platform.system != "linux":
        return _systems_own_tools(variant, sources, variables, toolkit, progress)
    known = project.catalog.cuda.get(toolkit.series) if toolkit and toolkit.kind == "cuda" else None
    newest_gcc = known.newest_gcc if known else 99
    level = manylinux_floor(settings.manylinux) if settings.manylinux else _DEFAULT_FLOOR * is_cross
    compilers = {} if level else _host_compilers(sources, variables)
    if not level and "CXX" not in variables and _gcc_major(compilers.get("CXX")) > newest_gcc:
        progress.note(variant.name, f"nvcc accepts gcc {newest_gcc} at most, so conda-forge's is used")
        level = _DEFAULT_FLOOR
    floor = project.catalog.manylinux[level] if level else None
    gcc = libraries = None
    if floor:
        if machine not in floor.gcc:
            raise project.mistake(
                "manylinux", f"no toolchain is known for {machine}", "Leave it out for that platform."
            )
        fortran = bool(sources.with_suffix(".f90", ".F90", ".f"))
        gcc = fetch_gcc(floor, machine, min(floor.gcc[machine], newest_gcc), progress, fortran=fortran)
        compilers = {name: [str(gcc.tools / file), *floor.flags] for name, file in (("CC", "gcc"), ("CXX", "g++"))}
    glibc = floor.sysroot if floor else "2.28"
    if settings.conda_packages:
        libraries = fetch_libraries(settings.conda_packages, machine, progress, glibc)
    python = ask_interpreter(
        variant.torch_environment
        or (
            fetch_python(variant.python, Platform.running().machine, progress, glibc)
            if floor
            else find_python(variant.python, progress)
        )
    )
    if not Path(python.include, "Python.h").is_file() and not variant.torch_environment:
        python = ask_interpreter(fetch_python(variant.python, machine, progress))
    versions = _versions(compilers, python, toolkit)
    versions |= {"sysroot": glibc} if floor else {}
    versions |= {"conda-forge": " ".join(installed_builds(libraries))} if libraries else {}
    return Tools(
        python=python,
        compilers=compilers,
        traits=_traits(compilers),
        toolkit=toolkit,
        ccache=find_ccache(variant.name, progress) if settings.compiler_cache and compilers else None,
        floor=floor,
        gcc=gcc,
        libraries=libraries,
        target_python=fetch_python(variant.python, machine, progress, glibc) if is_cross else None,
        versions=versions,
    )


def _systems_own_tools(
    variant: Variant, sources: Sources, variables: Mapping[str, str], toolkit: Toolkit | None, progress: Progress
) -> Tools:
    python = ask_interpreter(variant.torch_environment or find_python(variant.python, progress))
    if variant.platform.system == "macos":
        compilers, added = _host_compilers(sources, variables), systems.macos_variables(variant, variables)
        versions = {}
    else:
        is_needed = any(sources.with_suffix(*suffixes) for _, _, suffixes in _LANGUAGES.values())
        compilers, added = {}, systems.msvc_variables(variant, variables, is_needed=is_needed)
        versions = {"msvc": version} if (version := {**variables, **added}.get("VCTOOLSVERSION")) else {}
    versions |= _versions(compilers, python, toolkit)
    ccache = find_ccache(variant.name, progress) if variant.settings.compiler_cache and compilers else None
    return Tools(
        python=python,
        compilers=compilers,
        traits=_traits(compilers),
        toolkit=toolkit,
        ccache=ccache,
        variables=added,
        versions=versions,
    )


def _versions(compilers: dict[str, list[str]], python: Interpreter, toolkit: Toolkit | None) -> dict[str, str]:
    versions = {name.lower(): _version_line(command) for name, command in compilers.items()}
    return versions | {"python": python.build.partition(" ")[0]} | ({toolkit.kind: toolkit.version} if toolkit else {})


def _host_compilers(sources: Sources, variables: Mapping[str, str]) -> dict[str, list[str]]:
    """One that the sources need and the machine lacks is an error."""
    compilers: dict[str, list[str]] = {}
    for variable, (language, usual, suffixes) in _LANGUAGES.items():
        words = shlex.split(variables.get(variable, ""))
        words = words[1:] if words[1:] and Path(words[0]).name in ("ccache", "sccache") else words
        for name, *flags in [words] if words else [[name] for name in usual]:
            if program := shutil.which(name, path=variables.get("PATH")):
                compilers.setdefault(variable, [str(Path(program).absolute()), *flags])
        if variable not in compilers and (files := sources.with_suffix(*suffixes)):
            looked = f"{variable} is {variables[variable]}" if words else f"tried {', '.join(usual)}"
            raise InputError(
                f"{files[0]} needs a {language} compiler, and none was found ({looked})",
                f'Install one, set {variable}, or set manylinux = "2_28" to have one fetched.',
            )
    return compilers


def _traits(compilers: dict[str, list[str]]) -> dict[str, CompilerTraits]:
    traits = {}
    for name, command in compilers.items():
        on_nothing = ["-c", "-x", "assembler", os.devnull, "-o", os.devnull]
        maps_paths = _first_line([*command, "-ffile-prefix-map=a=b", "-###", *on_nothing]) is not None
        assembler = _first_line([*command, "-Wa,--version", *on_nothing]) or ""
        # clang and the compilers that are made from it have no specs.
        traits[name] = CompilerTraits(maps_paths, assembler, _first_line([*command, "-dumpspecs"]) is not None)
    return traits


def _first_line(command: list[str]) -> str | None:
    """Of what it prints; None if it fails."""
    with suppress(process.CommandError):
        return process.run(command).partition("\n")[0]
    return None


def _version_line(compiler: list[str]) -> str:
    return _first_line([*compiler, "--version"]) or "unknown"


def _gcc_major(compiler: list[str] | None) -> int:
    line = _version_line(compiler) if compiler else ""
    match = re.search(r"\) (\d+)\.\d+\.\d+", line)
    return int(match[1]) if match and "clang" not in line else 0
