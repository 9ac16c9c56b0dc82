"""Repeats the smoke test of finished wheels, on a machine other than the one that built them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from wheelyard import manifest
from wheelyard.build.cache import using_cache
from wheelyard.build.job import Job, run_job
from wheelyard.build.schedule import BuildOptions, start_run
from wheelyard.build.smoke import SmokeResult, SmokeTest
from wheelyard.build.tools import Tools
from wheelyard.config.project import Project
from wheelyard.doctor.machine import find_gpus
from wheelyard.errors import FaultError, InputError, listing
from wheelyard.interpreter import ask_interpreter
from wheelyard.linkage.scan import scan
from wheelyard.matrix.axes import Platform
from wheelyard.matrix.expand import expand
from wheelyard.progress import SILENT, Progress
from wheelyard.provision.pythons import find_python
from wheelyard.wheel.archive import Wheel, wheels_in


def smoke_wheels(
    project: Path | str = ".",
    wheel_dir: Path | str = "wheelhouse",
    *,
    config: Path | str | None = None,
    only: Sequence[str] = (),
    need_gpu: bool = False,
    progress: Progress = SILENT,
) -> dict[Path, SmokeResult]:
    """Test each wheel in the folder that is one of the project's variants for this machine."""
    loaded = Project(project, config)
    variants = {v.name: v for v in expand(loaded, only).variants if v.platform == Platform.running()}
    wheels = {
        path: name for path in wheels_in(Path(wheel_dir)) if (name := manifest.of_wheel(path).variant) in variants
    }
    missing = variants.keys() - set(wheels.values())
    if not wheels or (only and missing):
        raise InputError(f"{wheel_dir} has no wheel of {listing(sorted(missing)) or 'a variant for this machine'}")
    if need_gpu and not find_gpus()[0]:
        raise FaultError("this machine has no GPU", "Check its driver, or the `gpu-runner` that was chosen.")
    run, results = start_run(loaded, Path(wheel_dir), BuildOptions(), progress), {}
    with using_cache(progress):
        for path, name in wheels.items():
            variant = variants[name]
            python = ask_interpreter(variant.torch_environment or find_python(variant.python, progress))
            tools = Tools(python=python, compilers={}, toolkit=None, ccache=None)
            results[path] = run_job(run, variant, tools, partial(_test, path=path))
    return results


def _test(job: Job, path: Path) -> SmokeResult:
    with job.step("Testing"), Wheel(path.absolute()) as wheel:
        return SmokeTest(job, wheel).run(scan(wheel).raise_if_unreadable())
