"""The pages that installers read: PEP 503 and 691, with the fields of PEP 592, 658, 700 and 714."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import msgspec

from wheelyard.errors import InputError
from wheelyard.index.state import BUILT_WITH_TORCH, Entry, Registry
from wheelyard.index.stores import Store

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
        stated = _GENERATION.search(found[0]) if found else None
        # Only a rebuild may take a file without the mark for a damaged page of its own.
        if found and found[0] and not stated and not (again and generation):
            raise ForeignPageError(f"{key} is in the way: wheelyard did not write it, or it is damaged", _MEND)
        if stated and int(stated[1]) >= generation + again:
            return
        if store.write(key, render(), found[1] if found else None):
            return


def page_generation(store: Store, key: str) -> int:
    found = store.read(key, _HEAD_BYTES)
    return int(stated[1]) if found and (stated := _GENERATION.search(found[0])) else 0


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


def root_html(folder: str, generation: int, projects: list[str]) -> bytes:
    return html_page(folder, generation, (f'<a href="{project}/">{project}</a><br>\n' for project in projects))


def root_json(generation: int, projects: list[str]) -> bytes:
    return _json_page(generation, projects=[{"name": project} for project in projects])


def landing_html(registry: Registry) -> bytes:
    from wheelyard.config.catalogfile import load_catalog

    catalog = load_catalog()
    data = {
        "channels": {
            name: {
                "projects": {p: s.cells for p, s in channel.projects.items() if s.cells},
                "besideTorch": {
                    p: names
                    for p, s in channel.projects.items()
                    if (names := [n for n in s.requires if n in BUILT_WITH_TORCH])
                },
                "needsOthers": [p for p in channel.projects if not channel.is_self_contained(p)],
                "complete": list(channel.resolved),
            }
            for name, channel in registry.channels.items()
        },
        "torchIndex": registry.torch_index or f"{catalog.torch_index['release']}/{{accelerator}}",
        "nightlyIndex": registry.torch_index or f"{catalog.torch_index['nightly']}/{{accelerator}}",
        "onPypi": {} if registry.torch_index else {series: release.pypi for series, release in catalog.torch.items()},
    }
    template = (
        Path(__file__).with_name("landing.html").read_bytes().replace(b"@GENERATION@", b"%d" % registry.generation)
    )
    # With no `<` in it, the data cannot end its script element.
    return template.replace(b"@DATA@", msgspec.json.encode(data).replace(b"<", b"\\u003c"))
