"""Virtual environments, made and filled by uv."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from wheelyard import process
from wheelyard.build.job import Job
from wheelyard.build.workfolder import bytecode_folder
from wheelyard.catalog.accelerator import CPU
from wheelyard.catalog.torchbuild import TorchBuild
from wheelyard.matrix.axes import Platform
from wheelyard.provision.torch import TorchRequest, install_torch
from wheelyard.provision.uv import uv_command, uv_pip_install, uv_variables
from wheelyard.wheel.name import normalize
from wheelyard.wheel.requirements import project_of


class Environment:
    def __init__(self, job: Job, name: str, *, for_target: bool = False) -> None:
        """`for_target` chooses packages for the variant's machine and glibc, and not for this one's."""
        self._job = job
        self._platform = job.variant.platform if for_target else Platform.running()
        self._indexes = job.project.indexes
        self._uv_variables = uv_variables(self._indexes)
        self._flags: list[str | Path] = []
        self.root = job.folder / name
        is_windows = job.variant.platform.system == "windows"
        self.python = self.root / ("Scripts/python.exe" if is_windows else "bin/python")
        self.site = self.torch_site = (
            self.root / ("Lib" if is_windows else f"lib/python{job.variant.python}") / "site-packages"
        )
        command = uv_command("venv", "--no-project", "--python", job.tools.python.executable, self.root)
        job.call("making an environment", command, self._uv_variables)
        self.run_at_startup(
            f"import sys; sys.pycache_prefix = {str(bytecode_folder())!r}; sys.dont_write_bytecode = False"
        )
        if for_target and job.tools.floor:
            self._flags += [
                "--python-platform",
                f"{self._platform.machine}-manylinux_{job.tools.floor.sysroot.replace('.', '_')}",
            ]
        if job.variant.torch_environment:
            self._borrow_packages()

    def _borrow_packages(self) -> None:
        sites = [Path(path) for path in self._job.tools.python.paths]
        self.torch_site = next(path for path in sites if TorchBuild.installed_in(path))
        # Where the wheel's search paths expect it.
        if self._platform.system != "windows":
            (self.site / "torch").symlink_to(self.torch_site / "torch")
        self.run_at_startup(
            *(f"import site; site.addsitedir({str(path)!r})" for path in sites if path.name.endswith("-packages"))
        )
        (self.root / "borrowed.txt").write_text("torch\n")
        self._flags += ["--excludes", self.root / "borrowed.txt"]

    def run_at_startup(self, *lines: str) -> None:
        with (self.site / "_wheelyard.pth").open("a", encoding="ascii", errors="backslashreplace") as file:
            file.writelines(f"{line}\n" for line in lines)

    def activated(self, variables: Mapping[str, str]) -> dict[str, str]:
        path = os.pathsep.join(filter(None, [str(self.python.parent), variables.get("PATH")]))
        return {**variables, "PATH": path, "VIRTUAL_ENV": str(self.root)}

    def install_torch(self, version: str) -> None:
        job, variant = self._job, self._job.variant
        if variant.torch_environment:
            return

        def install(arguments: Sequence[str], variables: Mapping[str, str]) -> TorchBuild | None:
            job.try_call(self._install_command(*arguments), variables)
            return self.torch()

        build = TorchBuild(version, variant.accelerator or CPU)
        catalog, index = job.project.catalog, job.settings.torch_index
        install_torch(TorchRequest(build, variant.python, self._platform, catalog, self._indexes, index), install)

    def install(self, what: str, requirements: Iterable[str]) -> None:
        """Whatever the requirements ask for, the torch that is here stays, and gets its dependencies."""
        pins = [f"torch==={path.stem.partition('-')[2]}" for path in self.site.glob("torch-*.dist-info")]
        if wanted := sorted({*requirements, *pins}):
            torch = self.torch()
            for project, index in self._indexes.pinned.items():
                if tied := [line for line in wanted if project_of(line) == normalize(project) != "torch"]:
                    command = self._install_command("--no-deps", "--", *tied)
                    self._job.call(f"installing {what}", command, uv_variables(self._indexes.only(index)))
            # uv would take a folder's earlier build for current, whatever its code has become.
            fresh = [f"--refresh-package={project_of(line)}" for line in wanted if re.search(r"@\s*file:", line)]
            self._job.call(f"installing {what}", self._install_command(*fresh, "--", *wanted), self._uv_variables)
            if torch and self.torch() != torch:
                raise self._job.failure(f"installing {what} replaced torch {torch} by {self.torch()}")

    def install_wheel(self, wheel: Path) -> None:
        # Without the cache, where every build would otherwise stay for good.
        command = self._install_command("--no-deps", "--no-index", "--no-cache", wheel)
        self._job.call("installing the wheel", command, self._uv_variables | {"UV_LINK_MODE": "copy"})

    def torch(self) -> TorchBuild | None:
        return TorchBuild.installed_in(self.torch_site)

    def _install_command(self, *arguments: str | Path) -> process.Command:
        return uv_pip_install(self._indexes, "--python", self.python, *self._flags, *arguments)
