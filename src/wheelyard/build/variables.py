"""The environment variables that a variant's build runs with."""

from pathlib import Path

from wheelyard.build import accelerators, cross
from wheelyard.build.compiler.wrappers import add_compilers
from wheelyard.build.environment import Environment
from wheelyard.build.job import Job
from wheelyard.catalog.accelerator import CPU
from wheelyard.catalog.datafile import read_data
from wheelyard.linkage.host import prepend
from wheelyard.provision.uv import inherited_variables

_JOB_COUNTS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS", "NPY_NUM_BUILD_JOBS")


def build_variables(job: Job, environment: Environment, target: Environment | None) -> dict[str, str]:
    """`target` holds the other machine's libraries, when cross-compiling."""
    variant, folder = job.variant, job.folder
    (folder / "tmp").mkdir()
    variables = job.copy.led_into_copy(inherited_variables()) | {
        "GIT_CEILING_DIRECTORIES": str(folder),
        "TMPDIR": str(folder / "tmp"),
    }
    variables |= job.tools.variables
    variables = accelerators.with_accelerator(variables, job, environment.site, (target or environment).site)
    variables |= _what_projects_expect(job, environment)
    if variant.torch:
        prepend(variables, "CMAKE_PREFIX_PATH", environment.torch_site / "torch/share/cmake")
    if variant.abi3:
        variables["SKBUILD_WHEEL_PY_API"] = variant.abi3.tag
    variables |= job.copy.led_into_copy(job.settings.env)
    _add_libraries(variables, job)
    if variant.platform.system != "windows":
        add_compilers(variables, job, environment, target)
    return environment.activated(variables | (cross.variables(job) if target else {}))


def job_variables(count: int, nvcc_threads: int) -> dict[str, str]:
    jobs = max(1, count // nvcc_threads)
    # vLLM divides MAX_JOBS by NVCC_THREADS itself; flash-attn does not, and takes 4 threads unless told.
    return dict.fromkeys(_JOB_COUNTS, str(jobs)) | {"NVCC_THREADS": str(nvcc_threads), "MAKEFLAGS": f"-j{jobs}"}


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
    """Every usual way of finding a library must lead to `conda-packages` first."""
    if gcc := job.tools.gcc:
        # The host's .pc files lead to libraries that were built for the host's glibc.
        variables["PKG_CONFIG_LIBDIR"] = job.settings.env.get("PKG_CONFIG_LIBDIR", f"{gcc.sysroot}/usr/lib64/pkgconfig")
        for name in {"CONDA_PREFIX", "BUILD_PREFIX"} - job.settings.env.keys():
            variables.pop(name, None)
    if prefix := job.tools.libraries:
        variables["CONDA_PREFIX"] = job.settings.env.get("CONDA_PREFIX", str(prefix))
        prepend(variables, "CPATH", prefix / "include")
        prepend(variables, "LIBRARY_PATH", prefix / "lib")
        prepend(variables, "CMAKE_PREFIX_PATH", prefix)
        prepend(variables, "PKG_CONFIG_PATH", prefix / "lib/pkgconfig", prefix / "share/pkgconfig")
        prepend(variables, "PATH", _config_scripts(prefix, job) if job.tools.target_python else prefix / "bin")


def _config_scripts(prefix: Path, job: Job) -> Path:
    """Of another machine's programs, only scripts like `libpng-config` can run here."""
    folder = job.folder / "bin/config-scripts"
    folder.mkdir(parents=True)
    for program in prefix.glob("bin/*-config"):
        if program.read_bytes().startswith(b"#!"):
            (folder / program.name).symlink_to(program)
    return folder
