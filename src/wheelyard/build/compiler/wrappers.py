"""Puts the launcher before a job's compilers."""

import re
import shlex
import sys
from pathlib import Path

import wheelyard
from wheelyard.build import cross
from wheelyard.build.compiler.ccache import cache_variables
from wheelyard.build.compiler.settings import HOST_HEADERS_LOG, LauncherSettings
from wheelyard.build.compiler.store import STAND_IN, STAND_IN_PATH
from wheelyard.build.environment import Environment
from wheelyard.build.job import Job
from wheelyard.catalog.releases import numbers
from wheelyard.errors import listing
from wheelyard.files import cache_dir, cache_root, command_cache_root, write_script
from wheelyard.linkage.host import prepend, split_path

_NOT_BUILT = re.compile(r"(^|/)(third[_-]?party|3rdparty|external|vendor|cutlass|tests?|examples?|benchmarks?|docs)/")
_OTHER_NAMES = {"CC": ("cc", "gcc"), "CXX": ("c++", "g++")}


def add_compilers(variables: dict[str, str], job: Job, environment: Environment, target: Environment | None) -> None:
    tools, folder = job.tools, job.folder
    commands: dict[str, list[str]] = {}

    def wrapper(role: str, name: str, command: list[str]) -> str:
        script = folder / "bin" / role / name
        commands[str(script)] = command
        return str(write_script(script, f'exec {_launcher(job)} {shlex.quote(str(script))} "$@"'))

    # A cross gcc does not read LIBRARY_PATH.
    link_flags = [f"-L{entry}" for entry in split_path(variables.get("LIBRARY_PATH")) if target]
    for variable, command in tools.compilers.items():
        variables[variable] = wrapper(variable.lower(), Path(command[0]).name, [*command, *link_flags])
        for name in _OTHER_NAMES[variable] if tools.gcc else ():
            wrapper("path", name, [*command, *link_flags])
    if tools.gcc:
        prepend(variables, "PATH", folder / "bin/path", tools.gcc.tools)
        variables |= {name.upper(): str(tools.gcc.tools / name) for name in ("ar", "nm", "ranlib", "strip")}
        if (tools.gcc.tools / "gfortran").exists():
            variables["FC"] = str(tools.gcc.tools / "gfortran")
    if "CUDACXX" in variables and tools.toolkit and tools.toolkit.kind == "cuda":
        variables["PYTORCH_NVCC"] = wrapper("nvcc", "nvcc", [variables["CUDACXX"]])
        launch = write_script(folder / "bin/launch", f'exec {_launcher(job)} "$@"')
        variables["CMAKE_CUDA_COMPILER_LAUNCHER"] = str(launch)
        variables |= dict.fromkeys(("NVCC_CCBIN", "CUDAHOSTCXX"), tools.compilers.get("CXX", [""])[0])
    variables["TORCH_NO_COMPILER_WRAPPER"] = "1"
    if tools.ccache:
        variables |= cache_variables(folder, job.settings.remote_cache)
        write_script(folder / STAND_IN_PATH, STAND_IN)
        variables.setdefault("CCACHE_MAXSIZE", "20G")
    _write_settings(job, commands, commands.get(variables.get("PYTORCH_NVCC", ""), [""])[0], environment, target)


def _launcher(job: Job) -> str:
    start = (
        f"import sys; sys.path.append({str(Path(wheelyard.__file__).parents[1])!a}); "
        "from wheelyard.build.compiler.launcher import main; main(*sys.argv[1:])"
    )
    bytecode = f"pycache_prefix={cache_dir('bytecode')}"
    return shlex.join([sys.executable, "-I", "-S", "-X", bytecode, "-c", start, str(job.folder / "launcher.json")])


def _write_settings(
    job: Job, commands: dict[str, list[str]], nvcc: str, environment: Environment, target: Environment | None
) -> None:
    tools, folder = job.tools, job.folder
    (folder / "keys").mkdir()
    (folder / "python").symlink_to(cross.python_include(job) if target else tools.python.include)
    (folder / "tree").symlink_to(job.source_copy)
    LauncherSettings(
        job=str(folder),
        tree=str(job.source_copy),
        original=str(job.run.sources.root),
        links={
            tools.python.include: str(folder / "python"),
            str(environment.site): str(folder / "site"),
            str(job.source_copy): str(folder / "tree"),
        },
        site=str(environment.site),
        target_site=str(target.site) if target else "",
        compilers=commands,
        neutral_names={str(command_cache_root()): "/wheelyard", str(folder): "/wheelyard/job"},
        maps_paths=[command[0] for name, command in tools.compilers.items() if tools.traits[name].maps_paths],
        gnu=[command[0] for name, command in tools.compilers.items() if tools.traits[name].is_gcc],
        nvcc=nvcc,
        nvcc_version=list(numbers(tools.toolkit.series)) if tools.toolkit else [],
        toolchain=tools.toolchain,
        ccache=str(tools.ccache or ""),
        records=str(cache_dir("headers")),
        host_allowed=_allowed_on_the_host(job) if tools.gcc else None,
        toolkits=[str(tools.toolkit.home)] if tools.toolkit and tools.toolkit.home else [],
        queue=job.run.job_server,
        probes=bool(tools.ccache) and job.variant.name in job.run.probing,
        cpp_files=[name for name in job.run.sources.with_suffix(".cc", ".cpp", ".cxx") if not _NOT_BUILT.search(name)],
        share=job.share.sources if job.share else None,
        defers=job.share.defers if job.share else "",
    ).save(str(folder / "launcher.json"))


def _allowed_on_the_host(job: Job) -> list[str]:
    """What the user chose to build with may lie under /usr too."""
    tools = job.tools
    folders = [cache_root(), command_cache_root(), Path(tools.python.include), *map(Path, tools.python.paths)]
    if tools.toolkit and tools.toolkit.home:
        folders.append(tools.toolkit.home)
    return [f"{folder.resolve()}/" for folder in folders]


def host_headers_refused(job: Job) -> str:
    """A sentence about the compiles that failed for reading the host's headers; empty if none did."""
    log = job.folder / HOST_HEADERS_LOG
    if not log.is_file():
        return ""
    headers = listing(sorted(set(log.read_text(errors="replace").splitlines())))
    return (
        f"With a manylinux floor, this machine's headers are out of reach: {headers}. "
        "Add the library to `conda-packages`, or leave `manylinux` out."
    )
