"""Builds a companion's wheels at its pin."""

from pathlib import Path

import msgspec
import tomlkit

from wheelyard.build.pipeline import Built
from wheelyard.build.schedule import BuildOptions, build_wheels
from wheelyard.ci.pins import location_of, read_pins, settings_of, verified
from wheelyard.config.model import Config
from wheelyard.config.project import Project
from wheelyard.errors import FaultError
from wheelyard.files import scratch_dir
from wheelyard.matrix.defaults import torch_requirements
from wheelyard.progress import SILENT, Progress
from wheelyard.support.git import git

_ALWAYS_SHARED = ("python", "platforms", "manylinux")
_SHARED_WITH_TORCH = ("torch", "accelerators", "gpu-archs", "torch-index", "skip")


def build_pin(
    project: Path | str,
    name: str,
    wheel_dir: Path | str = "wheelhouse",
    options: BuildOptions | None = None,
    *,
    progress: Progress = SILENT,
) -> list[Built]:
    """Its version gets the label `git` and the commit's first 8 digits. `options.config` is the pinning project's."""
    options = options or BuildOptions()
    loaded = Project(project, options.config)
    [pin] = read_pins(loaded, [name])
    settings, pin = settings_of(loaded, pin), verified(loaded, pin)
    if pin.fault:
        raise FaultError(f"{pin.file}: {pin.fault}")
    with scratch_dir() as scratch:
        source, location = scratch / name, location_of(loaded, pin)
        with progress.step(name, f"Fetching {pin.commit[:8]}"):
            git(scratch, "clone", "--quiet", "--no-checkout", "--", location, source)
            git(source, "checkout", "--quiet", "--detach", pin.commit)
            git(source, "submodule", "update", "--quiet", "--init", "--recursive")
        folder = source / settings.subdirectory
        config = (
            loaded.config_file.parent / settings.config if settings.config else _shared_config(loaded, folder, scratch)
        )
        options = msgspec.structs.replace(options, config=config, label=f"git{pin.commit[:8]}")
        return build_wheels(folder, wheel_dir, options, progress=progress)


def _shared_config(project: Project, folder: Path, scratch: Path) -> Path | None:
    """None if the companion has a config of its own."""
    companion = Project(folder)
    if companion.config != Config():
        return None
    keys = _ALWAYS_SHARED + _SHARED_WITH_TORCH * (torch_requirements(companion) is not None)
    table = {key: value for key, value in msgspec.to_builtins(project.config).items() if key in keys}
    table["catalog"] = [str((project.config_file.parent / name).resolve()) for name in project.config.catalog]
    (scratch / "shared.toml").write_text(tomlkit.dumps(table), encoding="utf-8")
    return scratch / "shared.toml"
