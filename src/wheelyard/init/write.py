"""Chooses a first config, and adds it to the project."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from wheelyard.catalog.releases import NEWEST_RELEASED_PYTHON, series_of
from wheelyard.config.model import Config
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources
from wheelyard.errors import InputError
from wheelyard.files import rewrite_file
from wheelyard.init import survey
from wheelyard.init.cibuildwheel import Cibuildwheel
from wheelyard.matrix.axes import Python
from wheelyard.matrix.defaults import default_torch

_PATCH = "patches/force-cuda.patch"


class Initialised(msgspec.Struct, frozen=True):
    file: Path
    text: str
    """What was added to it."""
    notes: list[str]


def init_config(project: Path | str = ".", *, dry_run: bool = False) -> Initialised:
    """Add a config to pyproject.toml, whose other bytes stay; or write wheelyard.toml where there is none."""
    loaded = Project(project)
    loaded.require_build_files()
    if loaded.config != Config() or loaded.config_file.name != "pyproject.toml":
        raise InputError(
            f"{loaded.config_file} holds a config already", "Edit it; `wheelyard matrix` shows its effect."
        )
    values, comments, notes = _choose(loaded)
    if "cu" in "".join(values.get("accelerators", ())) and (patch := survey.force_cuda_patch(loaded)):
        values["patches"] = [_PATCH]
        notes.append(f"{_PATCH} lets setup.py compile its kernels on a builder with no GPU")
        if not dry_run and not (loaded.root / _PATCH).exists():
            rewrite_file(loaded.root / _PATCH, patch.encode())
    body = _render(values, comments)
    if any(name.startswith("cu") for name in values.get("accelerators", ())):
        body += '# gpu-archs = ["9.0"]  # each one is compiled for; the default is all that torch serves\n'
    file, before, text = loaded.config_file.with_name("wheelyard.toml"), b"", body
    if loaded.config_file.is_file() and _can_append(existing := loaded.config_file.read_bytes()):
        file, before, text = loaded.config_file, existing, f"[tool.wheelyard]\n{body}"
    if not dry_run:
        gap = "\n" * (2 - before.endswith(b"\n")) if before else ""
        rewrite_file(file, before + (gap + text).replace("\n", "\r\n" if b"\r\n" in before else "\n").encode())
    return Initialised(file, text, notes)


def _choose(project: Project) -> tuple[dict[str, Any], dict[str, str], list[str]]:
    catalog, theirs = project.catalog, Cibuildwheel(project)
    torch = default_torch(project, [])
    release = catalog.torch[series_of(torch or catalog.released[-1])]
    known = sorted(p for p in map(Python.parse, release.python) if p and p.minor <= NEWEST_RELEASED_PYTHON)
    possible = survey.allowed_pythons(project, known) or [Python.running()]
    usual = [python for python in possible if not python.free_threaded and theirs.builds(python)] or possible
    # A torch build takes minutes, so its first config has one Python.
    few = [Python.running() if Python.running() in usual else usual[0]] if torch else usual
    pythons = theirs.pythons(possible) or few
    values: dict[str, Any] = {"python": [str(python) for python in pythons]}
    comments = (
        {"python": f"also possible: {', '.join(others)}"}
        if (others := [str(p) for p in possible if p not in pythons])
        else {}
    )
    has_kernels = bool(Sources(project).with_suffix(".cu"))
    if torch:
        values["torch"] = [series_of(torch)]
    if torch or has_kernels:
        needs_cuda = has_kernels and (not torch or "CppExtension" not in project.text_of("setup.py"))
        values["accelerators"] = ["cpu"] * (not needs_cuda) + [release.pypi] * has_kernels
        comments["accelerators"] = (
            f"also possible: {', '.join(a for a in release.accelerators if a not in values['accelerators'])}"
        )
    if floor := survey.abi3_floor(project):
        values["abi3"] = str(floor)
    values["manylinux"] = "2_28"
    values |= theirs.settings()
    return values, comments, [f"the backend is {project.backend}", *theirs.notes]


def _render(values: dict[str, Any], comments: dict[str, str]) -> str:
    lines = []
    for key, value in values.items():
        item = tomlkit.item(value)
        if isinstance(value, dict):
            item = tomlkit.inline_table()
            item.update(value)
        lines.append(f"{key} = {item.as_string()}" + (f"  # {comments[key]}" if key in comments else ""))
    return "".join(f"{line}\n" for line in lines)


def _can_append(pyproject: bytes) -> bool:
    """Not if `tool` is an inline table, or an empty [tool.wheelyard] is there."""
    try:
        tomllib.loads(pyproject.decode("utf-8-sig") + "\n[tool.wheelyard]")
    except tomllib.TOMLDecodeError:
        return False
    return True
