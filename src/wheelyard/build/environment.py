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
from wheelyard.wheel.requirements import applying, project_of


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
            wanted = [self._from_its_source(what, line) for line in wanted]
            # uv would take a folder's earlier build for current, whatever its code has become.
            fresh = [f"--refresh-package={project_of(line)}" for line in wanted if re.search(r"@\s*file:", line)]
            self._job.call(f"installing {what}", self._install_command(*fresh, "--", *wanted), self._uv_variables)
            if torch and self.torch() != torch:
                raise self._job.failure(f"installing {what} replaced torch {torch} by {self.torch()}")

    def _from_its_source(self, what: str, line: str) -> str:
        """The requirement as `tool.uv.sources` has it. One that is tied to an index is installed from there now."""
        job, project = self._job, project_of(line)
        if project == "torch" and job.variant.torch:
            return line
        listed = job.project.uv_settings.sources.get(project, [])
        machine, python = self._platform.machine, job.variant.python.version
        for source in listed if isinstance(listed, list) else [listed]:
            if source.extra or source.group or not applying([f"{project};{source.marker}"], machine, python):
                continue
            if source.index:
                command = self._install_command("--no-deps", "--", line)
                job.call(f"installing {what}", command, uv_variables(self._indexes.only(source.index)))
                return line
            if source.path:
                url = job.copy_of(Path(source.path)).as_uri()
            elif source.git:
                revision = source.rev or source.tag or source.branch
                url = f"git+{source.git}@{revision}" if revision else f"git+{source.git}"
            elif not (url := source.url):
                raise job.project.mistake("tool.uv.sources", f"the source of {project} was not found")
            url += f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
            name, _, marker = line.partition(";")
            extras = "".join(re.findall(r"\[.*\]", name))
            return f"{project}{extras} @ {url} ; {marker}" if marker else f"{project}{extras} @ {url}"
        return line

    def follow_build_settings(self) -> None:
        """Those that `uv build` applies to build requirements."""
        settings, constraints = self._job.project.uv_settings, self.root / "constraints.txt"
        lines = [line for line in settings.build_constraint_dependencies if project_of(line) != "torch"]
        constraints.write_text("\n".join(lines), "utf-8")
        files = [Path(name).absolute() for name in os.environ.get("UV_BUILD_CONSTRAINT", "").split()]
        for file in [constraints, *files] if lines else files:
            self._flags += ["--constraints", file]
        # A date would also rule out the torch and the toolkit that the config chose.
        if settings.exclude_newer and not self._job.variant.accelerator and "UV_EXCLUDE_NEWER" not in os.environ:
            self._flags += ["--exclude-newer", str(settings.exclude_newer)]

    def install_wheel(self, wheel: Path) -> None:
        # Without the cache, where every build would otherwise stay for good.
        command = self._install_command("--no-deps", "--no-index", "--no-cache", wheel)
        self._job.call("installing the wheel", command, self._uv_variables | {"UV_LINK_MODE": "copy"})

    def torch(self) -> TorchBuild | None:
        return TorchBuild.installed_in(self.torch_site)

    def _install_command(self, *arguments: str | Path) -> process.Command:
        return uv_pip_install(self._indexes, "--python", self.python, *self._flags, *arguments)
