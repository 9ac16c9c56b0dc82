"""A project on disk, with its config."""

import re
from fnmatch import translate
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import inspect

from wheelyard.catalog.releases import Catalog
from wheelyard.config.catalogfile import load_catalog
from wheelyard.config.coerce import Coercer
from wheelyard.config.indexes import Indexes, read_indexes
from wheelyard.config.model import Config, Settings
from wheelyard.config.tomlfile import merge, read_toml
from wheelyard.errors import InputError

if TYPE_CHECKING:
    from wheelyard.config.uvbuild import UvBuildSettings

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def selects(globs: tuple[str, ...], variant: str) -> bool:
    return bool(globs) and _pattern(globs).match(variant) is not None


@cache
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    # A platform is typed `linux-x86_64` as a value, and is `linux_x86_64` in a name.
    spelt = (re.sub(r"(linux|windows|macos)-", r"\1_", glob.strip().lower()) for glob in globs)
    return re.compile("|".join(map(translate, spelt)))


class Project:
    def __init__(self, root: Path | str = ".", config_file: Path | str | None = None) -> None:
        self.root = Path(root).resolve()
        if not self.root.is_dir():
            raise InputError(f"{root}: there is no such folder", "Name the folder that holds the project.")
        pyproject = Path(root, "pyproject.toml")
        self.pyproject = read_toml(pyproject) if pyproject.is_file() else {}
        self.config_file, table = self._find_config(pyproject, config_file)
        self._table: dict[str, Any] = Coercer(str(self.config_file)).coerce(table, inspect.type_info(Config), "")
        self.config = msgspec.convert(self._table, Config)
        self._settings: dict[tuple[int, ...], Settings] = {}

    def _find_config(self, pyproject: Path, given: Path | str | None) -> tuple[Path, Any]:
        embedded = _tool_table(self.pyproject)
        separate = Path(given) if given else pyproject.with_name("wheelyard.toml")
        if not given and not separate.is_file():
            return pyproject, embedded or {}
        if not given and embedded:
            raise InputError(f"{separate} and {pyproject} both hold a config", "Keep one, or choose with --config.")
        document = read_toml(separate)
        embedded = _tool_table(document)
        return separate, embedded or ({} if separate.name == pyproject.name or embedded == {} else document)

    def settings_for(self, variant: str) -> Settings:
        chosen = tuple(i for i, override in enumerate(self.config.overrides) if selects(override.select, variant))
        if chosen not in self._settings:
            table = self._table
            for index in chosen:
                table = merge(table, self._table["overrides"][index])
            self._settings[chosen] = msgspec.convert(table, Settings)
        return self._settings[chosen]

    @cached_property
    def catalog(self) -> Catalog:
        return load_catalog(*(self.config_file.parent / name for name in self.config.catalog))

    @cached_property
    def indexes(self) -> Indexes:
        return read_indexes(self.root)

    @cached_property
    def uv_settings(self) -> "UvBuildSettings":
        from wheelyard.config.uvbuild import read_uv_build_settings

        return read_uv_build_settings(self.root)

    def require_build_files(self) -> None:
        if not any((self.root / name).is_file() for name in BUILD_FILES):
            raise InputError(
                f"{self.root}: there is no pyproject.toml or setup.py", "Name the folder that holds the project."
            )

    def mistake(self, key: str, problem: str, fix: str = "") -> InputError:
        return InputError(f"{self.config_file}: `{key}`: {problem}", fix)

    def table(self, name: str) -> dict[str, Any]:
        """A top-level table of pyproject.toml; empty if it has none."""
        table = self.pyproject.get(name, {})
        if not isinstance(table, dict):
            raise InputError(f"{self.root / 'pyproject.toml'}: `{name}` must be a table")
        return table

    def text_of(self, file: str) -> str:
        path = self.root / file
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""

    @cached_property
    def stated_name(self) -> str | None:
        """Normalised; None if only the backend knows it."""
        from wheelyard.config import identity

        name = (
            identity.name_in_pyproject(self.pyproject)
            or identity.name_in_setup_py(self.text_of("setup.py"))
            or identity.name_in_setup_cfg(self.text_of("setup.cfg"))
        )
        return slug(name or "") or None

    @property
    def name(self) -> str:
        """The same in every clone, whatever its folder is called."""
        inside = slug(self.root.relative_to(self.repository).as_posix())
        return self.stated_name or inside or "project"

    @property
    def backend(self) -> str:
        return str(self.table("build-system").get("build-backend", "setuptools"))

    @cached_property
    def repository(self) -> Path:
        """The top of the git checkout, or else the project's own folder."""
        return next((folder for folder in (self.root, *self.root.parents) if (folder / ".git").exists()), self.root)

    @property
    def stated_version(self) -> str | None:
        """The version, if it can be read without running the backend."""
        return str(self.table("project").get("version", "")) or self.text_of("version.txt").strip() or None


def _tool_table(document: dict[str, Any]) -> Any:
    tools = document.get("tool")
    return (
        next((t for name, t in tools.items() if name.lower() == "wheelyard"), None) if isinstance(tools, dict) else None
    )


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
