"""The pages that installers read: PEP 503 and 691, with the fields of PEP 592, 658, 700 and 714."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from wheelyard.errors import InputError
from wheelyard.index.lines import offered_by
from wheelyard.index.state import Entry, Registry
from wheelyard.index.stores import Store

if TYPE_CHECKING:
    from wheelyard.support.simple import Link

_GENERATION = re.compile(rb'generation"(?::| content=")(\d+)')
_HEAD_BYTES = 300

_MEND = "Move it away, or have `wheelyard index rebuild` replace it."

_escaped = cache(escape)


class ForeignPageError(InputError):
    pass


def write_page(store: Store, key: str, generation: int, render: Callable[[], bytes], *, again: bool = False) -> None:
    """Never over a page of a later generation; over one of the same only if `again`."""
    once = cache(render)
    for name in store.names_of_page(key):
        _write_one(store, name, generation, once, again)


def _write_one(store: Store, key: str, generation: int, render: Callable[[], bytes], again: bool) -> None:
    while True:
        found = store.read(key, _HEAD_BYTES)
        stated = generation_in(found[0]) if found else None
        # Only a rebuild may take a file without the mark for a damaged page of its own.
        if found and found[0] and stated is None and not (again and generation):
            raise ForeignPageError(f"{key} is in the way: wheelyard did not write it, or it is damaged", _MEND)
        if stated is not None and stated >= generation + again:
            return
        if store.write(key, render(), found[1] if found else None):
            return


def page_generation(store: Store, key: str) -> int:
    found = store.read(key, _HEAD_BYTES)
    return (generation_in(found[0]) or 0) if found else 0


def generation_in(page: bytes) -> int | None:
    stated = _GENERATION.search(page, 0, _HEAD_BYTES)
    return int(stated[1]) if stated else None


def path_to_top(folder: str) -> str:
    """From the page of a project in that folder."""
    return "../" * (3 + folder.count("/"))


def html_page(title: str, generation: int, links: Iterable[str]) -> bytes:
    return (
        f'<!DOCTYPE html>\n<html><head><meta name="wheelyard:generation" content="{generation}">'
        '<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="1.1"><title>{escape(title)}</title></head><body>\n'
        f"{''.join(links)}</body></html>\n"
    ).encode()


def _json_page(generation: int, **fields: Any) -> bytes:
    return msgspec.json.encode({"meta": {"api-version": "1.1", "_generation": generation}, **fields})


def link_to(entry: Entry, files: str) -> str:
    # A wheel's name holds no other character that a URL must escape. S3 reads a bare plus as a space.
    return entry.url or files + entry.file.replace("+", "%2B").replace("!", "%21")


def project_html(project: str, generation: int, entries: list[Entry], files: str) -> bytes:
    def anchor(entry: Entry) -> str:
        more = f' data-requires-python="{_escaped(entry.requires_python)}"' if entry.requires_python else ""
        if not entry.url:
            digest = entry.metadata_sha256
            more += f' data-core-metadata="sha256={digest}" data-dist-info-metadata="sha256={digest}"'
        if entry.yanked is not None:
            more += f' data-yanked="{_escaped(entry.yanked)}"'
        link = escape(entry.url) if entry.url else link_to(entry, files)
        return (
            f'<a href="{link}#sha256={entry.sha256}" data-upload-time="{entry.uploaded}"{more}>{entry.file}</a><br>\n'
        )

    return html_page(project, generation, map(anchor, entries))


def project_json(project: str, generation: int, entries: list[Entry], files: str) -> bytes:
    listed = [
        {
            "filename": entry.file,
            "url": link_to(entry, files),
            "hashes": {"sha256": entry.sha256},
            "requires-python": entry.requires_python or None,
            "core-metadata": not entry.url and {"sha256": entry.metadata_sha256},
            "yanked": entry.yanked is not None and (entry.yanked or True),
            "size": entry.size,
            "upload-time": entry.uploaded,
        }
        for entry in entries
    ]
    return _json_page(generation, name=project, versions=list({entry.version: None for entry in entries}), files=listed)


PROJECT_PAGES = {"index.json": project_json, "index.html": project_html}


def root_html(folder: str, generation: int, projects: list[str]) -> bytes:
    return html_page(folder, generation, (f'<a href="{project}/">{project}</a><br>\n' for project in projects))


def root_json(generation: int, projects: list[str]) -> bytes:
    return _json_page(generation, projects=[{"name": project} for project in projects])


def dependency_html(project: str, links: "list[Link]") -> bytes:
    """The anchors are made anew, so that nothing else of the other page comes along."""
    anchors = []
    for link in links:
        attributes = {
            "href": f"{link.url}#{link.hash}" if link.hash else link.url,
            "data-requires-python": link.requires_python or None,
            "data-core-metadata": link.metadata or None,
            "data-dist-info-metadata": link.metadata or None,
            "data-upload-time": link.uploaded or None,
            "data-yanked": link.yanked,
        }
        text = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items() if value is not None)
        anchors.append(f"<a{text}>{escape(link.file)}</a><br>\n")
    return html_page(project, 0, anchors)


def landing_html(registry: Registry) -> bytes:
    template = Path(__file__).with_name("landing.html").read_bytes()
    # With no `<` in it, the data cannot end its script element.
    data = msgspec.json.encode(offered_by(registry)).replace(b"<", b"\\u003c")
    return template.replace(b"@GENERATION@", b"%d" % registry.generation).replace(b"@DATA@", data)
