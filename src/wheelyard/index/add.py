"""Publishes wheels."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from wheelyard.errors import FaultError, InputError
from wheelyard.index import publish
from wheelyard.index.archives import add_archives, describe_archive
from wheelyard.index.entries import Upload, describe, timestamp
from wheelyard.index.state import Listing, Registry, checked_channel, file_key
from wheelyard.index.stores import FolderStore, Store, open_store
from wheelyard.parallel import map_all
from wheelyard.wheel.archive import wheels_in

# Below this, threads cost more than they gain.
_PARALLEL_FROM = 1 << 17


class Published(msgspec.Struct, frozen=True):
    added: list[str]
    unchanged: list[str]
    warnings: list[str]


def index_add(
    destination: Path | str,
    wheels: Iterable[Path | str],
    channel: str,
    *,
    force: bool = False,
    files_url: str = "",
    torch_index: str = "",
    pass_through: bool = True,
) -> Published:
    """Add wheels, folders of them, or archives. With `files_url` the wheels stay there, and pages link to them."""
    checked_channel(channel)
    for url in filter(None, (files_url, torch_index)):
        _refuse_unfit_url(url)
    store, given, now = open_store(destination), list(map(Path, wheels)), timestamp()
    archives = {path: describe_archive(path) for path in given if path.suffix == ".zip"}
    given = [path for path in given if path not in archives]
    paths = [path for place in given for path in wheels_in(place)]
    if not force:
        _refuse_failing(given)
    is_large = sum(path.stat().st_size for path in paths) > _PARALLEL_FROM * len(paths)
    each: Callable[..., Iterable[Any]] = map_all if is_large or not isinstance(store, FolderStore) else map
    uploads: list[Upload] = list(each(lambda path: describe(path, now), paths))
    by_project: dict[str, list[Upload]] = {}
    for upload in uploads:
        if files_url:
            entry = msgspec.structs.replace(upload.entry, url=f"{files_url.rstrip('/')}/{quote(upload.entry.file)}")
            upload = msgspec.structs.replace(upload, entry=entry)
        by_project.setdefault(upload.project, []).append(upload)

    def adjust(registry: Registry) -> bool:
        earlier, registry.torch_index = registry.torch_index, torch_index or registry.torch_index
        current = registry.channels[channel]
        # The landing page may call a folder an only index just while its dependencies' pages are whole.
        is_outdated = bool(current.resolved) and (not pass_through or earlier != registry.torch_index)
        if is_outdated:
            current.resolved = {}
        return is_outdated or earlier != registry.torch_index or bool(archives)

    with store.exclusive():
        before = {project: publish.load_listing(store, channel, project) for project in by_project}
        new = _new_uploads(before, by_project)
        shelved = add_archives(store, channel, archives)
        list(each(lambda upload: _store_files(store, channel, upload), new))
        listings = {
            project: publish.add_entries(
                store, channel, project, [u.entry for u in own], [line for u in own for line in u.requires]
            )
            for project, own in by_project.items()
        }
        registry = publish.write_pages(store, channel, listings, adjust)
        warnings = with_dependencies(store, channel, registry, listings) if pass_through else []
    added = {*shelved, *(upload.entry.file for upload in new)}
    return Published(
        sorted(added), sorted({path.name for path in archives}.union(u.entry.file for u in uploads) - added), warnings
    )


def with_dependencies(
    store: Store, channel: str, registry: Registry, listings: dict[str, Listing], *, refresh: bool = False
) -> list[str]:
    needs = {project: listing.requires for project, listing in listings.items()}
    if not (any(needs.values()) or registry.channels[channel].passed_through):
        return []
    from wheelyard.index.passthrough import pass_through

    return pass_through(store, channel, registry, needs, refresh=refresh)


def _refuse_unfit_url(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or "@" in parts.netloc or url != quote(url, safe=":/{}%+~=?"):
        raise InputError("a URL for the index's pages must be a plain http or https one, with no password in it")


def _refuse_failing(paths: list[Path]) -> None:
    from wheelyard.check.wheels import check_wheels

    if failing := [verdict for verdict in check_wheels(paths) if verdict.errors]:
        lines = "".join(f"\n  {v.file}: {v.errors[0].rule}: {v.errors[0].brief}" for v in failing[:10])
        raise FaultError(
            f"nothing was published, because wheels fail their check:{lines}",
            "Run `wheelyard check` on them, or pass --force.",
        )


def _new_uploads(before: dict[str, Listing], by_project: dict[str, list[Upload]]) -> list[Upload]:
    """All are judged before the first is stored."""
    new: dict[str, Upload] = {}
    for project, uploads in by_project.items():
        for upload in uploads:
            entry = upload.entry
            publish.refuse_other_bytes(
                before[project], entry, new[entry.file].entry.sha256 if entry.file in new else None
            )
            if entry.file not in before[project].entries:
                new[entry.file] = upload
    return list(new.values())


def _store_files(store: Store, channel: str, upload: Upload) -> None:
    if not upload.entry.url:
        key = file_key(channel, upload.project, upload.entry.file)
        publish.refuse_other_bytes(Listing(), upload.entry, store.add_file(key, upload.path, upload.entry.sha256))
        store.write(f"{key}.metadata", upload.metadata, None)
