"""Where the user has told pip or uv to get packages, in variables or in config files."""

import configparser
import os
import posixpath
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from wheelyard.config.tomlfile import read_toml
from wheelyard.errors import InputError


class Indexes(msgspec.Struct, frozen=True, kw_only=True):
    """An index may be written `name=URL`, as uv takes it."""

    default: str = ""
    """In place of PyPI."""
    extra: tuple[str, ...] = ()
    strategy: str = ""
    """uv's rule for a project that several indexes have."""
    find_links: tuple[str, ...] = ()
    """URLs and absolute paths."""
    are_off: bool = False
    insecure_hosts: tuple[str, ...] = ()

    def only(self, index: str) -> "Indexes":
        return msgspec.structs.replace(self, default=index, extra=(index,), strategy="first-index")


def read_indexes(folder: Path) -> Indexes:
    """Variables win over files. pip's files add indexes only where nothing else has been told of any."""
    pip_variables = {name[4:].lower(): value for name, value in os.environ.items() if name.startswith("PIP_")}
    uv_places = [_from_uv_variables(), *(_from_uv_table(table, file) for file, table in uv_tables(folder))]
    from_files = {name: value for name, value in _pip_settings().items() if name not in pip_variables}
    if any(place.default or place.extra for place in uv_places):
        from_files.pop("extra_index_url", None)
    places = [uv_places[0], _from_pip(pip_variables), *uv_places[1:], _from_pip(from_files)]
    # pip takes the best version of all its indexes, and uv that of the first.
    usual_strategy = "unsafe-best-match" if places[-1].extra else ""
    return Indexes(
        default=next((place.default for place in places if place.default), ""),
        extra=tuple(dict.fromkeys(index for place in places for index in place.extra)),
        strategy=next((place.strategy for place in places if place.strategy), usual_strategy),
        find_links=tuple(dict.fromkeys(link for place in places for link in place.find_links)),
        are_off=any(place.are_off for place in places),
        insecure_hosts=tuple(dict.fromkeys(host for place in places for host in place.insecure_hosts)),
    )


def _from_uv_variables() -> Indexes:
    get = os.environ.get
    return Indexes(
        default=get("UV_DEFAULT_INDEX") or get("UV_INDEX_URL", ""),
        extra=(*get("UV_INDEX", "").split(), *get("UV_EXTRA_INDEX_URL", "").split()),
        strategy=get("UV_INDEX_STRATEGY", ""),
        find_links=_existing(get("UV_FIND_LINKS", "").split(","), Path()),
        insecure_hosts=tuple(get("UV_INSECURE_HOST", "").split()),
    )


def _from_pip(settings: dict[str, str]) -> Indexes:
    links = settings.get("find_links", "").strip()
    return Indexes(
        default=settings.get("index_url", "").strip(),
        extra=tuple(settings.get("extra_index_url", "").split()),
        find_links=_existing([links] if os.path.exists(links) else links.split(), Path()),  # noqa: PTH110
        are_off=settings.get("no_index", "").strip().lower() in ("1", "true", "yes", "on"),
        insecure_hosts=tuple(settings.get("trusted_host", "").split()),
    )


def _pip_settings() -> dict[str, str]:
    """Those of `pip install`."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            # The parser's own message would quote the line, which may hold a password.
            raise InputError(f"{file}: pip's config cannot be read ({type(error).__name__})", "Mend it.") from None
        for name in sections.keys() & parser.sections():
            sections[name] |= {key.removeprefix("--").replace("-", "_"): value for key, value in parser.items(name)}
    return sections["global"] | sections["install"]


def _pip_files() -> Iterator[Path]:
    """Later ones win."""
    import platformdirs

    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return
    is_windows = sys.platform == "win32"
    name = "pip.ini" if is_windows else "pip.conf"
    system = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    yield from (Path(folder, name) for folder in (*system, "/etc"))
    if not (named and Path(named).exists()):
        yield Path.home() / ("pip" if is_windows else ".pip") / name
        if sys.platform == "darwin":
            yield Path.home() / ".config/pip" / name
        yield platformdirs.user_config_path("pip", appauthor=False, roaming=True) / name
    yield Path(os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix, name)
    if named:
        yield Path(named)


def _from_uv_table(table: dict[str, Any], file: Path) -> Indexes:
    try:
        settings = msgspec.convert(table.get("pip", {}) | table, _UvSettings)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{file}: uv's settings cannot be read: {error}") from None
    defaults, extra, links = [], [], list(settings.find_links)
    for index in settings.index:
        spelt = url = index_location(index.url, file.parent)
        if index.name:
            spelt = f"{index.name}={url}"
        if index.format == "flat":
            links.append(url)
        elif index.default:
            defaults.append(spelt)
        elif not index.explicit:
            extra.append(spelt)
    if settings.index_url:
        defaults.append(index_location(settings.index_url, file.parent))
    return Indexes(
        default=next(iter(defaults), ""),
        extra=(*extra, *(index_location(url, file.parent) for url in settings.extra_index_url)),
        strategy=settings.index_strategy,
        find_links=_existing(links, file.parent),
        are_off=settings.no_index,
        insecure_hosts=tuple(settings.allow_insecure_host),
    )


class _UvIndex(msgspec.Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class _UvSettings(msgspec.Struct, rename="kebab"):
    index: list[_UvIndex] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool = False
    index_strategy: str = ""
    allow_insecure_host: list[str] = []


def uv_tables(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The project's, the user's and the system's. Earlier ones win."""
    get = os.environ.get
    if named := get("UV_CONFIG_FILE"):
        yield Path(named).absolute(), read_toml(Path(named))
        return
    if get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return
    start = workspace_root(folder)
    for above in (start, *start.parents):
        if (file := above / "uv.toml").is_file():
            yield file, read_toml(file)
            break
        if (file := above / "pyproject.toml").is_file() and (table := tool_uv(file)) is not None:
            yield file, table
            break
    if sys.platform == "win32":
        user, system = get("APPDATA", ""), [get("SYSTEMDRIVE", "C:") + "/ProgramData"]
    else:
        user = get("XDG_CONFIG_HOME") or str(Path.home() / ".config")
        system = [*(get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    for places in ([user], system):
        if found := next(filter(Path.is_file, (Path(place, "uv/uv.toml") for place in places)), None):
            yield found, read_toml(found)


def workspace_root(folder: Path) -> Path:
    """Of the uv workspace that the project is a member of; or else the project's own folder."""
    for above in folder.parents:
        if (file := above / "pyproject.toml").is_file():
            workspace = (tool_uv(file) or {}).get("workspace", {})
            members = workspace.get("members", []) if isinstance(workspace, dict) else []
            path = folder.relative_to(above).as_posix()
            return above if any(fnmatchcase(path, posixpath.normpath(str(glob))) for glob in members) else folder
    return folder


def tool_uv(pyproject: Path) -> dict[str, Any] | None:
    try:
        tools = read_toml(pyproject).get("tool")
    except InputError:
        # uv passes over it too: it may be another project's.
        return None
    return tools["uv"] if isinstance(tools, dict) and isinstance(tools.get("uv"), dict) else None


def index_location(text: str, base: Path) -> str:
    return text if "://" in text else (base / text).resolve().as_uri()


def _existing(entries: list[str], base: Path) -> tuple[str, ...]:
    links = []
    for entry in filter(None, map(str.strip, entries)):
        path = unquote(urlsplit(entry).path) if entry.startswith("file:") else entry
        if "://" in path:
            links.append(entry)
        elif (base / Path(path).expanduser()).exists():
            links.append(str((base / Path(path).expanduser()).absolute()))
    return tuple(links)
