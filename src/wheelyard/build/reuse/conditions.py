"""What an earlier wheel must share with this build, beside the project's files. All else is taken on trust."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

import wheelyard
from wheelyard import process
from wheelyard.build.job import Job
from wheelyard.build.reuse.record import SourceFile, short_hash
from wheelyard.build.source.patches import find_patches
from wheelyard.matrix.findlinks import local_torches
from wheelyard.provision.uv import inherited_variables
from wheelyard.support.git import git
from wheelyard.wheel.archive import Wheel

_COMPILERS_READ = re.compile(r"(C|CXX|CPP|F|LD|RUST|CUDA|NVCC_\w+_)FLAGS|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH")
_WITHOUT_EFFECT = (
    *("smoke", "gpu_smoke", "test_requires", "runner", "gpu_runner"),
    *("remote_cache", "compiler_cache", "memory_per_job", "reuse"),
)


def project_identity(job: Job) -> str:
    """The same in every clone, and different for each project of a repository."""
    return short_hash(job.project.stated_name, job.run.sources.project.as_posix())


def conditions(job: Job, neighbours: str, git_read: list[object] | None, *, embeds_version: bool) -> dict[str, str]:
    """A hash of each condition, under a name that completes the sentence "... changed"."""
    variant, settings = job.variant, job.settings
    config = {key: value for key, value in msgspec.structs.asdict(settings).items() if key not in _WITHOUT_EFFECT}
    found: dict[str, object] = {
        "wheelyard's version": wheelyard.__version__,
        "the variant": (
            variant.name,
            variant.python,
            variant.torch,
            variant.gpu_archs,
            variant.needs_own_python_tag,
            variant.stable_torch,
        ),
        "the config": ascii(config),
        "a patch": [SourceFile.of(patch).digest for patch in find_patches(job.project, settings.patches)],
        "the toolchain": (job.tools.versions, [command[1:] for command in job.tools.compilers.values()]),
        "a compiler's variable": sorted(
            item for item in inherited_variables().items() if _COMPILERS_READ.fullmatch(item[0])
        ),
        "torch's wheel": _torch_at_hand(job),
        "a file beside the project": neighbours,
    }
    if embeds_version:
        date = job.run.today if job.run.channel == "nightly" else None
        found["the version that the build embeds"] = (job.run.channel, date, job.run.label)
    if git_read is not None:
        found["the git state that the build reads"] = git_read
    return {name: short_hash(value) for name, value in found.items()}


def reads_build_version(job: Job, inputs: Iterable[str]) -> bool:
    """Whether something that the build read names the variable that holds the wheel's version."""
    paths = [*(job.run.sources.root / name for name in inputs), *find_patches(job.project, job.settings.patches)]
    if "BUILD_VERSION" in " ".join(job.settings.before_build):
        return True
    return any(
        path.is_file() and path.stat().st_size < 1 << 20 and b"BUILD_VERSION" in path.read_bytes() for path in paths
    )


def _torch_at_hand(job: Job) -> list[str]:
    """A wheel on disk or an installed torch can be built again under the same version. Its RECORD tells."""
    variant, records = job.variant, []
    if variant.torch_environment:
        sites = map(Path, job.tools.python.paths)
        records = [file.read_bytes() for site in sites for file in site.glob("torch-*.dist-info/RECORD")]
    elif variant.torch:
        for torch in local_torches(variant.python, variant.platform, job.project.indexes):
            if (torch.build.version, torch.build.accelerator) == (variant.torch, variant.accelerator):
                with Wheel(torch.path) as wheel:
                    records.append(wheel.info("RECORD"))
    return [short_hash(record) for record in records]


def neighbours_state(job: Job) -> str:
    outside = job.run.neighbours.foreseen
    files = {*outside.files, *(listing.root / name for listing in outside.listings for name in listing.files)}
    return short_hash([(file.name, SourceFile.of(file).state) for file in sorted(files)])


def git_state(job: Job) -> list[object]:
    state: list[object] = []
    for checkout in (job.run.sources.root / path for path in job.run.sources.listing.checkouts):
        changes = git(checkout, "status", "--porcelain", "--untracked-files=no")
        # Version tools add the date to a tree with changes.
        state += [changes, job.run.today if changes else None]
        with suppress(process.CommandError):
            state += [
                git(checkout, "log", "-1", "--format=%H %D"),
                git(checkout, "describe", "--tags", "--long", "--always"),
            ]
    return state
