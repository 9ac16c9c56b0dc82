"""Drives the project's PEP 517 backend."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import build
from pyproject_hooks import BuildBackendWarning

from wheelyard.build.environment import Environment
from wheelyard.build.job import Job
from wheelyard.errors import InputError, WheelyardError
from wheelyard.process import StoppedError
from wheelyard.wheel.headers import Headers
from wheelyard.wheel.requirements import project_of

Kind = Literal["wheel", "sdist"]


class Backend:
    def __init__(self, job: Job, environment: Environment) -> None:
        self._job = job
        self._environment = environment
        settings = {**job.project.uv_settings.config_settings, **job.settings.config_settings}
        self._settings = {key: value if isinstance(value, str) else list(value) for key, value in settings.items()}
        self.variables: dict[str, str] = {}
        self.requirements: set[str] = set()
        """All that was installed for it, but torch."""
        # The backend's own warnings would be raised again here, in the middle of the progress display.
        warnings.filterwarnings("ignore", category=BuildBackendWarning)
        with self._translated_errors():
            self._builder = build.ProjectBuilder(job.project_copy, str(environment.python), self._run_hook)

    def install_declared_requirements(self, more: Iterable[str]) -> None:
        self._install({*self._builder.build_system_requires, *more})

    def install_requested_requirements(self, kind: Kind = "wheel") -> None:
        with self._translated_errors():
            self._install(self._builder.get_requires_for_build(kind, self._settings))

    def add_setting(self, key: str, value: str) -> None:
        """Before the user's own values, which therefore win."""
        theirs = self._settings.get(key, [])
        self._settings[key] = [value, *([theirs] if isinstance(theirs, str) else theirs)]

    def version(self) -> str | None:
        """None if the backend can tell only by building."""
        with self._translated_errors():
            folder = self._builder.prepare("wheel", self._job.folder / "metadata", self._settings)
        return Headers(Path(folder, "METADATA").read_bytes()).get("Version") if folder else None

    def build(self, kind: Kind = "wheel") -> Path:
        with self._translated_errors():
            return Path(self._builder.build(kind, self._job.folder / "built", self._settings))

    def _install(self, requirements: set[str]) -> None:
        torch = self._job.variant.torch and self._environment.torch()
        replaced = {line for line in requirements if torch and project_of(line) == "torch"}
        for line in sorted(replaced):
            self._job.note(f"torch {torch} replaces the build requirement `{line}`")
        if new := requirements - replaced - self.requirements:
            self.requirements |= new
            self._environment.install("the build requirements", self.requirements)

    def _run_hook(
        self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        self._job.call("the build", cmd, {**self.variables, **(extra_environ or {})}, Path(cwd) if cwd else None)

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except build.BuildBackendException as error:
            if isinstance(error.exception, WheelyardError | StoppedError):
                raise error.exception from None
            raise self._job.failure(
                f"the build backend failed: {error}", "Check `build-system` in pyproject.toml."
            ) from None
        except build.BuildException as error:
            raise InputError(f"{self._job.project.root}: {error}") from None
