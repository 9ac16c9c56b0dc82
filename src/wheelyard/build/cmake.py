"""Hands a variant's settings to CMake, whoever runs it."""

import re
import shlex
import shutil
from pathlib import Path

from wheelyard.build import cross
from wheelyard.build.job import Job
from wheelyard.build.source.neighbours import BUILD_SCRIPTS
from wheelyard.files import write_script
from wheelyard.linkage.host import prepend

_FORWARDED = re.compile(r"(USE|BUILD|CMAKE)_\w+")
# CMake or the backend reads these from the environment, some in another syntax.
_READ_AS_THEY_ARE = re.compile(
    r"CMAKE_(ARGS|GENERATOR\w*|\w+_PATH|BUILD_PARALLEL_LEVEL|TOOLCHAIN_FILE|EXECUTABLE|\w+_LAUNCHER)"
)
_HOST_PREFIXES = ("/", "/usr", "/usr/local")
_NAMES_A_TOOLCHAIN_FILE = re.compile(r"CMAKE_TOOLCHAIN_FILE|toolchain-file|--toolchain\b")


def forward_to_cmake(variables: dict[str, str], job: Job) -> None:
    """Through a toolchain file, which every CMake from 3.21 takes from the environment."""
    names = sorted(name for name in variables if _FORWARDED.fullmatch(name) and not _READ_AS_THEY_ARE.fullmatch(name))
    settings = {name: variables[name] for name in names}
    lines = [f'set({name} {_text(value)} CACHE STRING "" FORCE)' for name, value in (_floor(job) | settings).items()]
    _write(job.folder / "settings.cmake", lines)
    if job.tools.target_python:
        lines += [f"set({name} {_text(value)})" for name, value in cross.cmake_settings(job).items()]
    if theirs := variables.get("CMAKE_TOOLCHAIN_FILE"):
        lines.append(f"include({_text(str(job.project_copy / theirs))})")
    variables["CMAKE_TOOLCHAIN_FILE"] = str(_write(job.folder / "toolchain.cmake", lines))


def _floor(job: Job) -> dict[str, str]:
    """CMake's `find_` commands look in the sysroot, and not among the host's headers and libraries."""
    if not job.tools.gcc:
        return {}
    folders = [Path(prefix, name) for prefix in _HOST_PREFIXES for name in ("include", "lib", "lib64")]
    folders += [inner for folder in folders for inner in folder.glob("*-linux-gnu")]
    return {
        "CMAKE_IGNORE_PREFIX_PATH": ";".join(_HOST_PREFIXES),
        "CMAKE_IGNORE_PATH": ";".join(map(str, folders)),
        "CMAKE_SYSTEM_INCLUDE_PATH": str(job.tools.gcc.sysroot / "usr/include"),
        "CMAKE_SYSTEM_LIBRARY_PATH": str(job.tools.gcc.sysroot / "usr/lib64"),
    }


def reach_past_own_toolchain_file(variables: dict[str, str], job: Job) -> None:
    """A toolchain file on the command line replaces ours. A wrapper then passes the settings as an initial cache."""
    cmake = shutil.which(variables.get("CMAKE_EXECUTABLE", "cmake"), path=variables["PATH"])
    if cmake and job.variant.platform.system != "windows" and _names_a_toolchain_file(variables, job):
        program, settings = shlex.quote(cmake), shlex.quote(str(job.folder / "settings.cmake"))
        body = (
            f'case " $* " in *" -P "* | *" -E "*) ;; *CMAKE_TOOLCHAIN_FILE* | *" --toolchain"* | *" -C"*) '
            f'exec {program} -C {settings} "$@" ;; esac\nexec {program} "$@"'
        )
        wrapper = write_script(job.folder / "bin/cmake/cmake", body)
        variables["CMAKE_EXECUTABLE"] = str(wrapper)
        prepend(variables, "PATH", wrapper.parent)


def _names_a_toolchain_file(variables: dict[str, str], job: Job) -> bool:
    # Meson always passes one.
    if job.project.backend == "mesonpy":
        return True
    texts = [str(job.settings.config_settings), *(value for name, value in variables.items() if "CMAKE" in name)]
    for name in job.run.sources.listing.files:
        if name.endswith((*BUILD_SCRIPTS, ".sh")) and (script := job.source_copy / name).is_file():
            texts.append(script.read_text("utf-8", "replace"))
    return any(map(_NAMES_A_TOOLCHAIN_FILE.search, texts))


def _write(file: Path, lines: list[str]) -> Path:
    file.write_text("\n".join(lines) + "\n", "utf-8", "surrogateescape")
    return file


def _text(value: str) -> str:
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", value) + '"'
