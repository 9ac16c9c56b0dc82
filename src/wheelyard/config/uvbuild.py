"""What a project's settings for uv say about its build requirements, beyond the indexes."""

import os
from pathlib import Path
from typing import Any

import msgspec

from wheelyard.config.indexes import index_location, tool_uv, uv_tables, workspace_root
from wheelyard.config.tomlfile import read_toml
from wheelyard.errors import InputError
from wheelyard.wheel.name import normalize


class Source(msgspec.Struct, frozen=True):
    """An entry of `tool.uv.sources`, with its index or its path made whole."""

    index: str = ""
    path: str = ""
    workspace: bool = False
    url: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    marker: str = ""
    extra: str = ""
    group: str = ""


class UvBuildSettings(msgspec.Struct, rename="kebab"):
    build_constraint_dependencies: list[str] = []
    exclude_newer: Any = None
    config_settings: dict[str, str | list[str]] = {}
    sources: dict[str, Source | list[Source]] = {}


def read_uv_build_settings(folder: Path) -> UvBuildSettings:
    """Sources come from the project's own pyproject.toml and its workspace's, whatever uv.toml there is."""
    root = workspace_root(folder)
    pyprojects = [file for place in dict.fromkeys([folder, root]) if (file := place / "pyproject.toml").is_file()]
    own = [(file, tool_uv(file) or {}) for file in pyprojects]
    named: dict[str, str] = {}
    merged = UvBuildSettings()
    for file, table in reversed([*own, *uv_tables(folder)]):
        try:
            settings = msgspec.convert(table, UvBuildSettings)
            indexes = [index for index in table.get("index", ()) if "name" in index]
            named |= {
                index["name"]: f"{index['name']}={index_location(index['url'], file.parent)}" for index in indexes
            }
        except (msgspec.ValidationError, KeyError, TypeError) as error:
            raise InputError(f"{file}: uv's settings cannot be read: {error}") from None
        merged.build_constraint_dependencies += settings.build_constraint_dependencies
        merged.exclude_newer = settings.exclude_newer or merged.exclude_newer
        merged.config_settings |= settings.config_settings
        for project, sources in settings.sources.items():
            listed = sources if isinstance(sources, list) else [sources]
            merged.sources[normalize(project)] = [
                _whole(source, project, file.parent, root, named) for source in listed
            ]
    return merged


def _whole(source: Source, project: str, base: Path, root: Path, indexes: dict[str, str]) -> Source:
    path = _member(project, root) if source.workspace else source.path and os.path.normpath(base / source.path)
    return msgspec.structs.replace(source, index=indexes.get(source.index, source.index), path=path)


def _member(project: str, root: Path) -> str:
    members = (tool_uv(root / "pyproject.toml") or {}).get("workspace", {}).get("members", [])
    for file in [root / "pyproject.toml", *(file for glob in members for file in root.glob(f"{glob}/pyproject.toml"))]:
        if normalize(str(read_toml(file).get("project", {}).get("name"))) == normalize(project):
            return str(file.parent)
    return ""
