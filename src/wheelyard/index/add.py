"""Publishes wheels."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

import msgspec

from wheelyard.errors import InputError
from wheelyard.index import publish, records
from wheelyard.index.archives import add_archives, stage_archive
from wheelyard.index.entries import Upload, timestamp
from wheelyard.index.publish import Published
from wheelyard.index.staging import stage_wheels, staging_folder
from wheelyard.index.state import Entry, Listing, checked_channel, file_key
from wheelyard.index.stores import NewFile, Store, open_store


def index_add(
    destination: Path | str,
    wheels: Iterable[Path | str],
    channel: str,
    *,
    force: bool = False,
    files_url: str = "",
    torch_index: str = "",
    dependency_index: str = "",
    pass_through: bool | None = None,
) -> Published:
    """Add wheels, folders of them, or archives. With `files_url` the wheels stay there, and pages link to them.

    The index remembers `torch_index`, `dependency_index` and `pass_through`.
    """
    checked_channel(channel)
    refuse_unfit_urls(files_url, torch_index, dependency_index)
    store, given = open_store(destination), list(map(Path, wheels))
    with staging_folder(store.folder) as folder:
        archives = dict(stage_archive(path, folder) for path in given if path.suffix == ".zip")
        places = [path for path in given if path.suffix != ".zip"]
        uploads = stage_wheels(places, None if files_url else folder, timestamp(), check=not force)
        if files_url:
            uploads = [_at_url(upload, files_url) for upload in uploads]
        entries: dict[tuple[str, str], list[Entry]] = {}
        for upload in uploads:
            entries.setdefault((channel, upload.project), []).append(upload.entry)
        lines = {upload.entry.needs: upload.requirements for upload in uploads}
        new = _new_uploads(store, channel, uploads, entries, lines, force=force)
        with store.exclusive():
            records.change_setup(
                store, torch_index=torch_index, dependency_index=dependency_index, pass_through=pass_through
            )
            shelved = add_archives(store, channel, archives)
            _store_files(store, channel, new)
            listings = {
                key: records.change_listing(store, *key, partial(records.add_entries, entries=own, lines=lines))
                for key, own in entries.items()
            }
            warnings = publish.publish_pages(store, listings, entries, channel=channel)
    added = {*shelved, *(upload.entry.file for upload in new)}
    names = {*(entry.file for entry in archives.values()), *(upload.entry.file for upload in uploads)}
    return Published(sorted(added), sorted(names - added), warnings)


def refuse_unfit_urls(*urls: str) -> None:
    for url in filter(None, urls):
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or "@" in parts.netloc or url != quote(url, safe=":/{}%+~=?"):
            raise InputError("a URL for the index's pages must be a plain http or https one, with no password in it")


def _at_url(upload: Upload, files_url: str) -> Upload:
    entry = msgspec.structs.replace(upload.entry, url=f"{files_url.rstrip('/')}/{quote(upload.entry.file)}")
    return msgspec.structs.replace(upload, entry=entry)


def _new_uploads(
    store: Store,
    channel: str,
    uploads: list[Upload],
    entries: dict[tuple[str, str], list[Entry]],
    lines: dict[str, list[str]],
    *,
    force: bool,
) -> list[Upload]:
    """All are judged before the first is stored."""
    listings = {key: records.load_listing(store, *key) for key in entries}
    new = {u.entry.file: u for u in uploads if u.entry.file not in listings[channel, u.project].entries}
    for key, own in entries.items():
        records.add_entries(listings[key], own, lines)
    if not force:
        publish.refuse_lacking(store, listings, entries)
    return list(new.values())


def _store_files(store: Store, channel: str, uploads: list[Upload]) -> None:
    """Each wheel goes before its sidecar, so that the sidecar is always that of the wheel which got the name."""
    stored = [upload for upload in uploads if not upload.entry.url]
    wheels = [NewFile(file_key(channel, u.project, u.entry.file), str(u.path), u.entry.sha256) for u in stored]
    for upload, found in zip(stored, store.take_files(wheels), strict=True):
        records.refuse_other_bytes(Listing(), upload.entry, found)
    store.take_files(
        [
            NewFile(f"{wheel.key}.metadata", f"{wheel.source}.metadata", upload.entry.metadata_sha256)
            for wheel, upload in zip(wheels, stored, strict=True)
        ]
    )
