"""Runs the backend on a patched copy of the project, in the variant's environment."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.version import Version

from wheelyard import process
from wheelyard.build import cross
from wheelyard.build.backend import Backend
from wheelyard.build.cmake import forward_to_cmake, reach_past_own_toolchain_file
from wheelyard.build.compiler.settings import NINJA_FAILED
from wheelyard.build.compiler.wrappers import host_headers_refused
from wheelyard.build.environment import Environment
from wheelyard.build.job import Job
from wheelyard.build.source.patches import apply_patches
from wheelyard.build.variables import build_variables, job_variables
from wheelyard.build.workfolder import bytecode_folder
from wheelyard.errors import FaultError
from wheelyard.wheel.name import parse_version


class Workshop:
    """Everything that the backend needs, set up."""

    def __init__(self, job: Job, *, patched: bool = True) -> None:
        self._job = job
        variant, toolkit = job.variant, job.tools.toolkit
        if patched:
            apply_patches(job)
        self.environment = Environment(job, "build-env")
        self.target = Environment(job, "target-env", for_target=True) if job.tools.target_python else None
        self.backend = Backend(job, self.environment)
        for environment in filter(None, (self.environment, self.target)):
            if variant.torch:
                environment.install_torch(variant.torch)
        self.environment.follow_build_settings()
        compiler = [toolkit.requirement] if toolkit and toolkit.requirement else []
        # Without ninja, torch compiles one file at a time.
        ninja = ["ninja"] if variant.torch and not shutil.which("ninja") else []
        self.backend.install_declared_requirements([*job.settings.build_requires, *ninja, *compiler])
        if self.target:
            self.target.install(
                "the target's libraries", [line.replace("nvcc,cccl,crt,nvvm,", "") for line in compiler]
            )
        if job.tools.compilers or variant.platform.system == "linux":
            (job.folder / "site").symlink_to(self.environment.site)
        self.variables = self.backend.variables = build_variables(job, self.environment, self.target)
        self._install_startup()

    def build(self, jobs: int) -> Path:
        try:
            with self._explaining_failures():
                return self._build_wheel(jobs)
        finally:
            self._job.remember_compiles()

    def build_sdist(self) -> Path:
        with self._explaining_failures():
            self.backend.install_requested_requirements("sdist")
            return self.backend.build("sdist")

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        job = self._job
        try:
            yield
        except FaultError as error:
            error.fix = "\n".join(filter(None, [host_headers_refused(job), job.copy.what_is_missing(), error.fix]))
            raise
        job.require_complete_copy()
        if refusal := host_headers_refused(job):
            job.note(f"the build went on without a compile that failed. {refusal}")

    def _build_wheel(self, jobs: int) -> Path:
        job, variables, backend = self._job, self.variables, self.backend
        threads = variables.get("NVCC_THREADS", "")
        variables |= job_variables(jobs, int(threads) if threads.isdecimal() and int(threads) else 1) | {
            name: value for name, value in job.settings.env.items() if name in ("MAX_JOBS", "MAKEFLAGS")
        }
        if job.project.backend == "mesonpy":
            backend.add_setting("compile-args", f"-j{variables['MAX_JOBS']}")
            if self.target:
                backend.add_setting(
                    "setup-args", f"--cross-file={cross.meson_cross_file(job, variables, self.environment.python)}"
                )
        if own := variables.get("BUILD_VERSION") or job.project.stated_version:
            self._announce(parse_version(own, str(job.project.root)))
        forward_to_cmake(variables, job)
        for command in job.settings.before_build:
            job.call(f"`before-build` ({command})", process.shell(command), variables, job.project_copy)
        backend.install_requested_requirements()
        reach_past_own_toolchain_file(variables, job)
        if not own and "BUILD_VERSION" in job.project.text_of("setup.py") and (own := backend.version()):
            self._announce(Version(own))
        return backend.build()

    def _announce(self, own: Version) -> None:
        names = (
            ["BUILD_VERSION", "PYTORCH_BUILD_VERSION"]
            if "PYTORCH_BUILD_NUMBER" in self.variables
            else ["BUILD_VERSION"]
        )
        self.variables |= dict.fromkeys(names, str(self._job.version_for(own)))

    def _install_startup(self) -> None:
        job, folder = self._job, self._job.folder
        config = cross.python_config(job) if self.target else {}
        if job.variant.platform.system == "linux" and not job.variant.torch_environment:
            # Each Python's own flags differ a little, which would make every object a cache miss.
            config["CFLAGS"] = "-DNDEBUG -O3 -Wall -fwrapv" + " -g" * (job.settings.debug_info == "split")
            config |= {
                name: f"{self.variables[cc]} -shared"
                for name, cc in (("LDSHARED", "CC"), ("LDCXXSHARED", "CXX"))
                if cc in job.tools.compilers
            }
            config |= {name: self.variables[name] for name in job.tools.compilers} | {"LDFLAGS": ""}
        own = [f"{path}/" for path in (self.environment.root, folder / "site", bytecode_folder())]
        settings = {"config": config, "trace": str(folder / "trace"), "source": str(job.source_copy), "own": own}
        settings |= {"project": str(job.project_copy), "original": str(job.project.root)}
        if "PYTORCH_NVCC" in self.variables and "CUDACXX" in self.variables:
            settings["programs"] = {self.variables["CUDACXX"]: self.variables["PYTORCH_NVCC"]}
        # Only compilers with a launcher wait for their turn.
        has_launchers = bool(job.run.job_server) and (not job.tools.toolkit or job.tools.toolkit.kind == "cuda")
        if has_launchers and "MAX_JOBS" not in job.settings.env:
            settings["ninja"] = {
                "variable": NINJA_FAILED,
                "folder": str(folder / "keys"),
                "launchers": f"{folder}/bin/",
            }
        (folder / "startup.json").write_text(json.dumps(settings), "ascii")
        shutil.copyfile(Path(__file__).with_name("startup.py"), self.environment.site / "_wheelyard_startup.py")
        self.environment.run_at_startup(f"import _wheelyard_startup as s; s.start({str(folder / 'startup.json')!a})")
