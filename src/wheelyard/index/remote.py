"""Asks other indexes what they offer, and what each file requires. No code of a package is run."""

import os
import re
import sys
import tarfile
import tomllib
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlsplit

import msgspec

from wheelyard import process
from wheelyard.provision.uv import uv_command
from wheelyard.support.remotefile import open_remote
from wheelyard.support.simple import Link, fetch_links
from wheelyard.web import open_url
from wheelyard.wheel import requirements
from wheelyard.wheel.headers import Headers

Answer = TypeVar("Answer")
# A bucket answers 403 for a missing key to readers who may not list it, and PyTorch's index is one.
_NO_SUCH_PAGE = (403, 404, 410)
_MOST_METADATA_BYTES = 16 << 20
_SDIST_FILES = re.compile(r"[^/]+/(PKG-INFO|pyproject\.toml|(?:src/)?[^/]+\.egg-info/requires\.txt)")


class UnreachableError(Exception):
    """Nothing is known about what was asked. The text says why."""


class GoneError(UnreachableError):
    """The host answered that the file is not there."""


class Needs(msgspec.Struct, frozen=True):
    lines: list[str]
    to_build: list[str] = []
    """For a source archive."""


class Remote:
    """Each question is asked once."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(8)
        self._answers: dict[object, Future[Any]] = {}
        self._dead_hosts: dict[str, str] = {}

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    @cached_property
    def pypi(self) -> str:
        """The index that uv uses when nothing is set."""
        flags = ["--no-config", "--no-cache", "--offline", "--no-header", "--emit-index-url", "--quiet"]
        command = uv_command("pip", "compile", "-", "--python", sys.executable, *flags)
        bare = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "PIP_"))}
        return process.run(command, env=bare).split()[1]

    def links(self, index: str, project: str) -> list[Link]:
        """Empty if the index has no such project. With no project, the links are to all of them."""
        links: list[Link] = self._page(index, project).result()
        return links

    def prefetch(self, index: str, projects: Iterable[str]) -> None:
        for project in projects:
            self._page(index, project)

    def needs(self, link: Link, key: object) -> Future[Needs]:
        """Files with the same `key` are taken to require the same, as installers take them to."""
        return self._ask(key, link.url, lambda: _needs_of(link))

    def require_present(self, links: Iterable[Link]) -> None:
        for answer in [self._ask(("present", link.url), link.url, partial(_touch, link.url)) for link in links]:
            answer.result()

    def _page(self, index: str, project: str) -> Future[Any]:
        page = f"{index.rstrip('/')}/{project}".rstrip("/") + "/"
        return self._ask(page, page, lambda: _links_on(page))

    def _ask(self, key: object, url: str, question: Callable[[], Answer]) -> Future[Any]:
        def answer() -> Answer:
            host = urlsplit(url).netloc
            if host in self._dead_hosts:
                raise UnreachableError(self._dead_hosts[host])
            try:
                return question()
            except HTTPError as error:
                kind = GoneError if error.code in _NO_SUCH_PAGE else UnreachableError
                raise kind(f"{url} cannot be fetched: {error}") from None
            except OSError as error:
                self._dead_hosts[host] = f"{url} cannot be reached: {error}"
                raise UnreachableError(self._dead_hosts[host]) from None
            except (ValueError, zipfile.BadZipFile, tarfile.TarError) as error:
                raise UnreachableError(f"{url} cannot be read: {error}") from None

        if key not in self._answers:
            self._answers[key] = self._pool.submit(answer)
        return self._answers[key]


def _touch(url: str) -> None:
    with open_url(url, {"Range": "bytes=0-0"}) as response:
        response.read(2)


def _links_on(page: str) -> list[Link]:
    try:
        links = fetch_links(page)
    except HTTPError as error:
        if error.code in _NO_SUCH_PAGE:
            return []
        raise
    if any("@" in urlsplit(link.url).netloc for link in links):
        raise ValueError("its links hold credentials")
    return links


def _needs_of(link: Link) -> Needs:
    if not link.file.endswith(".whl"):
        return _needs_of_sdist(link)
    if not link.metadata:
        return Needs(requirements_in_wheel(link.url))
    with open_url(f"{link.url}.metadata") as response:
        return Needs(Headers(response.read(_MOST_METADATA_BYTES)).all(requirements.FIELD))


def requirements_in_wheel(url: str) -> list[str]:
    with open_remote(url) as file:
        try:
            archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile as error:
            raise ValueError(str(error)) from None
        names = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if not names:
            raise ValueError("it has no METADATA")
        with archive.open(names[0]) as metadata:
            return Headers(metadata.read(_MOST_METADATA_BYTES)).all(requirements.FIELD)


def _needs_of_sdist(link: Link) -> Needs:
    """As its author's machine wrote them down."""
    found: dict[str, bytes] = {}
    with open_url(link.url) as response, tarfile.open(fileobj=response, mode="r|gz") as archive:
        for member in archive:
            if _SDIST_FILES.fullmatch(member.name) and (file := archive.extractfile(member)):
                found[member.name.rpartition("/")[2]] = file.read(_MOST_METADATA_BYTES)
    lines = Headers(found.get("PKG-INFO", b"")).all(requirements.FIELD)
    system = tomllib.loads(found.get("pyproject.toml", b"").decode()).get("build-system", {})
    # Older pips also want `wheel`, and so do older setuptools.
    to_build = [*system.get("requires", ["setuptools"]), "wheel"]
    return Needs(lines or _egg_requirements(found.get("requires.txt", b"").decode()), to_build)


def _egg_requirements(text: str) -> list[str]:
    """Each section's title is `[extra:marker]`, and either part may be missing."""
    lines, markers = [], ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            markers = " and ".join(filter(None, [extra and f'extra == "{extra}"', marker and f"({marker})"]))
        else:
            lines.append(f"{line}; {markers}" if markers else line)
    return lines
