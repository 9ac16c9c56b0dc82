"""Installs a finished wheel in a clean environment, away from the source, and loads it."""

import os
import posixpath
import re
import shlex
from pathlib import Path
from typing import Any

import msgspec

from wheelyard import process
from wheelyard.build.environment import Environment
from wheelyard.build.job import Job
from wheelyard.build.oldsystem import on_oldest_system
from wheelyard.build.source.patches import apply_patches
from wheelyard.build.workfolder import forget_bytecode
from wheelyard.catalog.libraries import known_libraries
from wheelyard.doctor.machine import find_gpus
from wheelyard.linkage.installed import Installed, install_path
from wheelyard.linkage.loader import Loader
from wheelyard.linkage.othersystems import OtherInstalled
from wheelyard.linkage.scan import Contents
from wheelyard.provision.uv import inherited_variables
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel

_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")
_NO_GPU = re.compile(r"no NVIDIA driver|No CUDA GPUs are available|No HIP GPUs are available", re.IGNORECASE)
_NEWER_HOST_LIBRARY = re.compile(r"not found \(required by (/usr)?/lib")


class SmokeResult(msgspec.Struct, frozen=True):
    loaded: tuple[str, ...]
    not_run: dict[str, str]
    """Each binary or step that could not be tried here, and why."""
    glibc: str
    """The version that it ran on."""


class _Probed(msgspec.Struct):
    failures: dict[str, str]
    absent: list[str]
    openmp: list[str]
    gpu: dict[str, Any]
    version: str
    torch: str | None
    cuda: str | None
    glibc: str


class SmokeTest:
    def __init__(self, job: Job, wheel: Wheel) -> None:
        """Makes the environment, with the wheel's requirements in it and not yet the wheel."""
        self._job, self._wheel = job, wheel
        self.environment = Environment(job, "test-env", for_target=True)
        needs = requirements.without_extras(wheel.metadata)
        if job.variant.torch and any(requirements.project_of(line) == "torch" for line in needs):
            self.environment.install_torch(job.variant.torch)
        self.environment.install("the wheel's requirements", needs)
        # A library path that only this machine has would hide a broken search path.
        dropped = () if job.variant.torch_environment else _LOADER_VARIABLES
        self._variables = self.environment.activated(
            {k: v for k, v in inherited_variables().items() if k not in dropped}
        )
        self._elsewhere = job.folder / "test"
        self._elsewhere.mkdir()
        self._wants_gpu = job.variant.accelerator is not None and job.variant.accelerator.kind != "cpu"
        self._has_gpu = self._wants_gpu and not job.tools.target_python and bool(find_gpus()[0])

    def run(self, contents: Contents) -> SmokeResult:
        job, environment, wheel = self._job, self.environment, self._wheel
        environment.install_wheel(wheel.path)
        for top in {name.partition("/")[0] for name in wheel.members if name.endswith(".py")}:
            forget_bytecode(environment.site / top if top in wheel.top_folders else environment.site)
        installed = Installed.of(wheel, contents.binaries, environment.site.as_posix())
        trees = {
            installed.members[t.root.path]: t
            for t in installed.trees(Loader(installed.locate))
            if t.root.elf.kind == "library"
        }
        loads = {member: {installed.members[item.path] for item in tree.objects} for member, tree in trees.items()}
        others = OtherInstalled.of(wheel, contents)
        linked = {need.file.lower() for need in others.needs}
        for member, slices in others.binaries.items():
            if slices[0].kind == "library" and posixpath.basename(member).lower() not in linked:
                loads[member] = {member}
        modules = {*installed.python_modules, *(m for m in others.binaries if _is_named_as_module(m))}
        with on_oldest_system(job, environment):
            probed = self._probe(installed, list(loads), modules)
        loaded, not_run = self._judge_loading(installed, loads, probed)
        self._judge_environment(installed, probed)
        commands = [*job.settings.smoke, *(job.settings.gpu_smoke if self._has_gpu else ())]
        if self._wants_gpu and not self._has_gpu:
            not_run["the GPU steps"] = "this machine has no GPU"
        if commands:
            self._run_commands(commands)
        return SmokeResult(tuple(sorted(loaded)), not_run, probed.glibc)

    def _probe(self, installed: Installed, members: list[str], importable: set[str]) -> _Probed:
        job, libraries = self._job, known_libraries()
        paths = {member: install_path(member, self._wheel.data, installed.site) for member in (*members, *importable)}
        modules = {member: _module_name(paths[member], installed.site) for member in importable}
        packages = {_module_name(paths[member], installed.site).partition(".")[0] for member in members}
        request = {
            "project": self._wheel.metadata.get("Name"),
            "torch": self.environment.torch() is not None,
            "modules": sorted(filter(None, {*packages, *modules.values()})),
            "drivers": sorted({*filter(libraries.is_driver, installed.outside_names), "libcuda.so.1"}),
            "targets": [{"member": m, "path": str(Path(paths[m])), "module": modules.get(m, "")} for m in members],
            "openmp": any("omp" in name for name in installed.carried),
            "gpu": self._has_gpu,
        }
        request_file, result_file = job.folder / "probe-request.json", job.folder / "probe-result.json"
        request_file.write_bytes(msgspec.json.encode(request))
        command: process.Command = [
            self.environment.python,
            "-I",
            Path(__file__).with_name("probe.py"),
            request_file,
            result_file,
        ]
        job.call("starting Python with the wheel installed", command, self._variables, self._elsewhere)
        return msgspec.json.decode(result_file.read_bytes(), type=_Probed)

    def _judge_loading(
        self, installed: Installed, loads: dict[str, set[str]], probed: _Probed
    ) -> tuple[set[str], dict[str, str]]:
        loaded, not_run, faults = set(), {}, []
        for member, brought in loads.items():
            failure = probed.failures[member]
            absent = [driver for driver in probed.absent if driver in failure or _NO_GPU.search(failure)]
            if not failure:
                loaded |= brought
            elif absent:
                not_run[member] = f"it needs the GPU driver ({absent[0]}), which this machine lacks"
            elif self._job.tools.floor and _NEWER_HOST_LIBRARY.search(failure):
                not_run[member] = f"it needs a system library, and this machine's is too new for glibc {probed.glibc}"
            else:
                faults.append(f"\n  {member}: {failure.replace(installed.site + '/', '')}")
        if faults:
            raise self._job.failure(f"the wheel installs, but does not load:{''.join(faults[:10])}")
        return loaded, not_run

    def _judge_environment(self, installed: Installed, probed: _Probed) -> None:
        job, variant = self._job, self._job.variant
        cuda = variant.accelerator.version if variant.accelerator and variant.accelerator.kind == "cuda" else None
        torch = self.environment.torch()
        runtimes = [path for path in probed.openmp if path in installed.members or "/torch/lib/" in path]
        if probed.version != str(self._wheel.name.version):
            raise job.failure(f"the installed version is {probed.version}, not {self._wheel.name.version}")
        if variant.torch and torch and ((probed.torch or "").partition("+")[0], probed.cuda) != (torch.version, cuda):
            raise job.failure(f"the torch that it imports is {probed.torch} for CUDA {probed.cuda}, not {torch}")
        if len(runtimes) > 1:
            names = ", ".join(posixpath.relpath(path, installed.site) for path in runtimes)
            raise job.failure(f"more than one OpenMP runtime loads: {names}", "Link the one that torch uses, libgomp.")
        if "failure" in probed.gpu:
            raise job.failure(f"torch cannot use this machine's GPU: {probed.gpu['failure']}")

    def _run_commands(self, commands: list[str]) -> None:
        job = self._job
        if not job.source_copy.exists() and any("{project}" in command for command in commands):
            job.copy_project()
            apply_patches(job)
        if job.settings.test_requires:
            self.environment.install("`test-requires`", job.settings.test_requires)
        with on_oldest_system(job, self.environment):
            for command in commands:
                script = command.replace(
                    "{project}", f'"{job.project_copy}"' if os.name == "nt" else shlex.quote(str(job.project_copy))
                )
                job.call(f"the smoke test `{command}`", process.shell(script), self._variables, self._elsewhere)


def _is_named_as_module(member: str) -> bool:
    """An operator library may be named `_C.pyd` and have no entry for Python, so a plain name says nothing."""
    return bool(re.search(r"\.(cp3\d+t?-win\w+\.pyd|cpython-3\d+t?-darwin\.so)$", member))


def _module_name(path: str, site: str) -> str:
    """Empty if the path cannot be imported."""
    *packages, file = posixpath.relpath(path, site).split("/")
    parts = [*packages, file.partition(".")[0]]
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    return ".".join(parts) if all(part.isidentifier() for part in parts) else ""
