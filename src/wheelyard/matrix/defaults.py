"""The axes that fit this machine and this project, where the config names none."""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from wheelyard.catalog.accelerator import CPU, Accelerator
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources
from wheelyard.matrix.axes import Platform, Python
from wheelyard.matrix.findlinks import local_torches
from wheelyard.wheel.requirements import project_of

_IMPORTS_TORCH = re.compile(r"^\s*(import|from) torch\b", re.MULTILINE)


def torch_requirements(project: Project) -> list[str] | None:
    """What the build asks of torch; None if it does not use torch."""
    lines = [*project.table("build-system").get("requires", []), *project.config.build_requires]
    found = [line for line in lines if isinstance(line, str) and project_of(line) == "torch"]
    is_torch_itself = project.table("project").get("name") == "torch"
    return found if found or (_IMPORTS_TORCH.search(project.text_of("setup.py")) and not is_torch_itself) else None


def default_torch(project: Project, accelerators: list[Accelerator]) -> str | None:
    """A version that is already on this machine if there is one, or else the newest that the project allows."""
    lines = torch_requirements(project)
    if lines is None:
        return None
    known = project.catalog.released[::-1]
    try:
        allowed = [v for v in known if all(Requirement(line).specifier.contains(v) for line in lines)]
    except InvalidRequirement as error:
        raise project.mistake("build-system.requires", str(error)) from None
    if not allowed:
        raise project.mistake(
            "torch", f"no known torch meets the build requirement {lines[0]}", 'Name one, as in torch = "2.14".'
        )
    local = local_torches(Python.running(), Platform.running(), project.indexes)
    at_hand = {torch.build.version for torch in local if not accelerators or torch.build.accelerator in accelerators}
    return next((version for version in allowed if version in at_hand), allowed[0])


def default_accelerator(project: Project, torch: str) -> Accelerator:
    release = project.catalog.release_of(torch)
    if release and Path("/proc/driver/nvidia/version").exists() and Sources(project).with_suffix(".cu"):
        return Accelerator.parse(release.pypi) or CPU
    return CPU
