"""All that a wheel depends on beside the project's files."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

import wheelyard
from wheelyard import process
from wheelyard.build.checkout import find_patches
from wheelyard.build.job import Job
from wheelyard.build.reuse.record import SourceFile, fingerprint, short_hash
from wheelyard.config.sources import git
from wheelyard.linkage.host import split_path
from wheelyard.matrix.findlinks import local_torches
from wheelyard.provision.uv import inherited_variables, uv_command, uv_variables

_AFFECTS_BUILDS = re.compile(
    r"(C|CXX|CPP|F|LD|RUST|NVCC\w*_|CUDA)FLAGS|CC|CXX|FC|AR|LD\w*|\w*(INCLUDE|LIBRARY)_PATH|CPATH|SOURCE_DATE_EPOCH|DEBUG"
    r"|(USE|BUILD|CMAKE|SKBUILD|SETUPTOOLS|MESON|CARGO|PKG_CONFIG|TORCH|PYTORCH|NVCC|HIP|ROCM|CYTHON|MATURIN|HATCH)_\w+|CUDA\w+|\w+_ROOT"
)
_NEVER_COUNTS = re.compile(
    r"(WHEELYARD|CCACHE|UV|PIP|PYTEST)_\w+"
    r"|PATH|HOME|PWD|OLDPWD|SHLVL|TERM|TMPDIR|MAX_JOBS|NVCC_THREADS|CMAKE_BUILD_PARALLEL_LEVEL|CUDA_VISIBLE_DEVICES|_"
)
_SCRIPTS = (".py", ".cmake", "CMakeLists.txt", ".toml", ".cfg", "meson.build", "Makefile", ".mk", ".sh", ".rs", ".in")
_WITHOUT_EFFECT = (
    "smoke",
    "gpu_smoke",
    "test_requires",
    "runner",
    "gpu_runner",
    "remote_cache",
    "compiler_cache",
    "memory_per_job",
)
_SYSTEM = ("/var/lib/dpkg/status", "/var/lib/rpm", "/lib/apk/db/installed", "/usr/local/include")
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


def outside_inputs(job: Job, named: Iterable[str]) -> list[str]:
    """The system's folders are represented by its package database."""
    variables = inherited_variables() | job.settings.env
    paths = {*named, *(entry for name in _SEARCH_PATHS for entry in split_path(variables.get(name)) if entry[0] == "/")}
    system = (
        "/usr/include",
        "/usr/lib",
        "/usr/bin",
        "/usr/share",
        "/lib",
        "/etc",
        "/sys",
        "/dev",
        "/tmp/cc",
        str(job.folder.parents[1]),
    )
    paths = {path for path in paths if not path.startswith(system) and path.count("/") > 1 and Path(path).exists()}
    paths.discard(str(Path(job.tools.python.include).parents[1] / "lib"))
    paths |= set() if job.tools.gcc else {path for path in _SYSTEM if Path(path).exists()}
    if job.variant.torch_environment:
        paths |= {f"{site}/torch/lib" for site in job.tools.python.paths if Path(site, "torch/lib").is_dir()}
    home = f"{Path.home()}/"
    return sorted(f"~/{path.removeprefix(home)}" if path.startswith(home) else path for path in paths)


def conditions(
    job: Job, used_files: Iterable[str], requirements: list[str], outside: list[str], git_read: list[object] | None
) -> dict[str, str]:
    """Each one's name completes "... changed". `used_files` are those that the build read."""
    variant, settings, root = job.variant, job.settings, job.run.sources.root
    words = {word for name in used_files if name.endswith(_SCRIPTS) for word in _words_in(root / name)}
    words |= set(re.findall(r"\w+", " ".join(settings.before_build)))
    patches = find_patches(job.project, settings.patches)
    words |= {word for patch in patches for word in _words_in(patch)}
    config = {key: value for key, value in msgspec.structs.asdict(settings).items() if key not in _WITHOUT_EFFECT}
    config["env"] = {name: value for name, value in sorted(settings.env.items()) if _counts(name) or name == "PATH"}
    at_hand = local_torches(variant.python, variant.platform) if variant.torch else []
    found = {
        "wheelyard's version": wheelyard.__version__,
        "the variant": (
            variant.name,
            variant.python,
            variant.torch,
            variant.gpu_archs,
            variant.needs_own_python_tag,
            variant.stable_torch,
        ),
        "the config": process.without_credentials(ascii(config)),
        "a patch": [SourceFile.of(patch).digest for patch in patches],
        "the toolchain": (job.tools.versions, [command[1:] for command in job.tools.compilers.values()]),
        "torch's wheel": [
            torch.path.stat().st_size
            for torch in at_hand
            if (torch.build.version, torch.build.accelerator) == (variant.torch, variant.accelerator)
        ],
        "a build requirement": _resolved(job, requirements),
        "something outside the project": fingerprint(outside),
    }
    prefixes = tuple(word for word in words if len(word) > 3 and word.endswith("_") and word.isupper())
    for name, value in inherited_variables().items():
        if (_AFFECTS_BUILDS.fullmatch(name) or name in words or name.startswith(prefixes)) and _counts(name):
            found[f"the variable {name}"] = process.without_credentials(value)
    if any(word.endswith("BUILD_VERSION") for word in words):
        found["the version that the build embeds"] = (
            job.run.channel,
            job.run.today if job.run.channel == "nightly" else None,
        )
    if git_read is not None:
        found["the git state that the build reads"] = git_read
    return {name: short_hash(value) for name, value in found.items()}


def _counts(variable: str) -> bool:
    return not _NEVER_COUNTS.fullmatch(variable) and not process.is_secret(variable)


def _words_in(path: Path) -> set[str]:
    return _words_of(path, path.stat().st_mtime_ns) if path.is_file() else set()


@cache
def _words_of(path: Path, _time: int) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w+", path.read_text(encoding="utf-8", errors="replace"), re.ASCII))


def _resolved(job: Job, requirements: list[str]) -> object:
    """What the requirements mean today. If that cannot be told, a value that equals no other."""
    listing = job.folder / "requirements.in"
    listing.write_text("\n".join(requirements))
    command = uv_command(
        "pip", "compile", "--quiet", "--no-header", "--no-annotate", "--python", job.tools.python.executable, listing
    )
    with suppress(process.CommandError):
        if "file:" not in (resolved := process.run(command, cwd=job.folder, env=uv_variables())):
            return process.without_credentials(resolved)
    return os.urandom(8)


def git_state(job: Job) -> list[object]:
    state: list[object] = []
    for checkout in (job.run.sources.root / path for path in job.run.sources.checkouts):
        changes = git(checkout, "status", "--porcelain", "--untracked-files=no")
        # Version tools add the date to a tree with changes.
        state += [changes, job.run.today if changes else None]
        with suppress(process.CommandError):
            state += [
                git(checkout, "log", "-1", "--format=%H %D"),
                git(checkout, "describe", "--tags", "--long", "--always"),
            ]
    return state
