"""The environment variables that a variant's build runs with."""

import os
import re
import shlex
from pathlib import Path

from wheelyard.build import accelerators, cross
from wheelyard.build.ccache import cache_variables
from wheelyard.build.environment import Environment
from wheelyard.build.job import Job
from wheelyard.catalog.accelerator import CPU
from wheelyard.catalog.datafile import read_data
from wheelyard.files import write_script
from wheelyard.linkage.host import prepend
from wheelyard.provision.uv import inherited_variables

_FORWARDED_TO_CMAKE = re.compile(r"(USE|BUILD|CMAKE)_\w+")
# CMake or the backend reads these from the environment, some in another syntax.
_READ_AS_THEY_ARE = re.compile(
    r"CMAKE_(ARGS|GENERATOR\w*|\w+_PATH|BUILD_PARALLEL_LEVEL|TOOLCHAIN_FILE|EXECUTABLE|\w+_LAUNCHER)"
)
_JOB_COUNTS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS", "NPY_NUM_BUILD_JOBS")


def build_variables(job: Job, environment: Environment, target: Environment | None) -> dict[str, str]:
    """`target` holds the other machine's libraries, when cross-compiling."""
    variant, folder = job.variant, job.folder
    (folder / "tmp").mkdir()
    variables = inherited_variables() | {"GIT_CEILING_DIRECTORIES": str(folder), "TMPDIR": str(folder / "tmp")}
    variables |= job.tools.variables
    variables = accelerators.with_accelerator(variables, job, environment.site, (target or environment).site)
    variables |= _what_projects_expect(job, environment)
    if variant.torch:
        prepend(variables, "CMAKE_PREFIX_PATH", environment.torch_site / "torch/share/cmake")
    if variant.abi3:
        variables["SKBUILD_WHEEL_PY_API"] = variant.abi3.tag
    variables |= job.settings.env
    _add_libraries(variables, job)
    if variant.platform.system != "windows":
        _add_compilers(variables, job, environment, target)
    return environment.activated(variables | (cross.variables(job) if target else {}))


def job_variables(count: int, nvcc_threads: int) -> dict[str, str]:
    jobs = max(1, count // nvcc_threads)
    # vLLM divides MAX_JOBS by NVCC_THREADS itself; flash-attn does not, and takes 4 threads unless told.
    return dict.fromkeys(_JOB_COUNTS, str(jobs)) | {"NVCC_THREADS": str(nvcc_threads), "MAKEFLAGS": f"-j{jobs}"}


def forward_to_cmake(variables: dict[str, str], job: Job) -> None:
    """Through a toolchain file, which every CMake from 3.21 takes from the environment, whoever runs it."""
    names = sorted(n for n in variables if _FORWARDED_TO_CMAKE.fullmatch(n) and not _READ_AS_THEY_ARE.fullmatch(n))
    lines = [f'set({name} {_cmake_text(variables[name])} CACHE STRING "" FORCE)' for name in names]
    if job.tools.target_python:
        lines += [f"set({name} {_cmake_text(value)})" for name, value in cross.cmake_settings(job).items()]
    if theirs := variables.get("CMAKE_TOOLCHAIN_FILE"):
        lines.append(f"include({_cmake_text(str(job.project_copy / theirs))})")
    (job.folder / "toolchain.cmake").write_text("\n".join(lines) + "\n", "utf-8", "surrogateescape")
    variables["CMAKE_TOOLCHAIN_FILE"] = str(job.folder / "toolchain.cmake")


def _cmake_text(value: str) -> str:
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", value) + '"'


def _what_projects_expect(job: Job, environment: Environment) -> dict[str, str]:
    variant, accelerator = job.variant, job.variant.accelerator or CPU
    if job.project.table("project").get("name") == "torch":
        official = read_data("pytorch-build.toml")
        return {
            **official["all"],
            **official[accelerator.kind],
            **official.get(f"{accelerator.kind}-{variant.platform.machine}", {}),
            "DESIRED_PYTHON": str(variant.python),
            "DESIRED_CUDA": str(accelerator),
            "GPU_ARCH_TYPE": accelerator.kind,
            "GPU_ARCH_VERSION": accelerator.version,
        }
    torch = environment.torch()
    return {"CU_VERSION": str(accelerator), "PYTORCH_VERSION": torch.version} if torch and variant.torch else {}


def _add_libraries(variables: dict[str, str], job: Job) -> None:
    if job.tools.gcc:
        # The host's .pc files lead to libraries that were built for the host's glibc.
        variables.setdefault("PKG_CONFIG_LIBDIR", str(job.tools.gcc.sysroot / "usr/lib64/pkgconfig"))
    if prefix := job.tools.libraries:
        prepend(variables, "CPATH", prefix / "include")
        prepend(variables, "LIBRARY_PATH", prefix / "lib")
        prepend(variables, "CMAKE_PREFIX_PATH", prefix)
        prepend(variables, "PKG_CONFIG_PATH", prefix / "lib/pkgconfig", prefix / "share/pkgconfig")
        if not job.tools.target_python:
            variables["PATH"] += os.pathsep + str(prefix / "bin")


def _add_compilers(variables: dict[str, str], job: Job, environment: Environment, target: Environment | None) -> None:
    tools, folder = job.tools, job.folder
    (folder / "python").symlink_to(cross.python_include(job) if target else tools.python.include)
    launcher = write_script(folder / "bin/launch", Path(__file__).with_name("launcher.sh").read_text())
    variables |= {
        "WHEELYARD_JOB": str(folder),
        "WHEELYARD_PYTHON_INCLUDE": tools.python.include,
        "WHEELYARD_SITE": str(environment.site),
        "WHEELYARD_TARGET_SITE": str(target.site) if target else "",
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }
    if tools.ccache:
        toolchain = [
            {name: version for name, version in tools.versions.items() if name != "python"},
            [command[1:] for command in tools.compilers.values()],
            [variables.get(name) for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")],
        ]
        variables |= cache_variables(tools.ccache, folder, job.run.sources, job.settings.remote_cache, toolchain)
        variables.setdefault("CCACHE_MAXSIZE", "20G")

    def wrapper(role: str, command: list[str]) -> str:
        # The paths are left to variables, so that the script is the same in every job: ccache hashes it.
        variables[f"WHEELYARD_{role}"] = shlex.join(command)
        body = f'eval "set -- $WHEELYARD_{role}" \'"$@"\'\nexec "$WHEELYARD_JOB/bin/launch" "$@"'
        return str(write_script(folder / "bin" / role.lower() / Path(command[0]).name, body))

    # A cross gcc does not read LIBRARY_PATH.
    link_flags = [f"-L{entry}" for entry in variables.get("LIBRARY_PATH", "").split(os.pathsep) if entry and target]
    for variable, command in tools.compilers.items():
        variables[variable] = wrapper(variable, [*command, *link_flags])
    if tools.gcc:
        prepend(variables, "PATH", tools.gcc.tools)
        variables |= {name.upper(): str(tools.gcc.tools / name) for name in ("ar", "nm", "ranlib", "strip")}
        variables |= {"FC": str(tools.gcc.tools / "gfortran")} if (tools.gcc.tools / "gfortran").exists() else {}
    if "CUDACXX" in variables and tools.toolkit and tools.toolkit.kind == "cuda":
        host_compiler = tools.compilers.get("CXX", [""])[0]
        variables |= {
            "PYTORCH_NVCC": wrapper("NVCC", [variables["CUDACXX"]]),
            "CMAKE_CUDA_COMPILER_LAUNCHER": str(launcher),
        }
        variables |= {"NVCC_CCBIN": host_compiler, "CUDAHOSTCXX": host_compiler}
