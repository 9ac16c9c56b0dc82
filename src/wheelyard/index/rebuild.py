"""Makes an index's listings, sidecars and pages again from its wheels."""

import hashlib
from functools import partial
from pathlib import Path

from wheelyard.errors import InputError
from wheelyard.files import scratch_dir
from wheelyard.index import pages, publish, records
from wheelyard.index.add import refuse_unfit_urls
from wheelyard.index.entries import describe, timestamp
from wheelyard.index.manage import download
from wheelyard.index.publish import Published, Rebuild
from wheelyard.index.state import FILES, LISTING, Listing, file_key
from wheelyard.index.stores import Store, open_store, sha256_of
from wheelyard.wheel.archive import Wheel


def index_rebuild(
    destination: Path | str, *, pass_through: bool = True, torch_index: str = "", dependency_index: str = ""
) -> Published:
    """Times and yanks stay where their listing does. Without `pass_through`, the pages of dependencies stay too."""
    refuse_unfit_urls(torch_index, dependency_index)
    store, added = open_store(destination), []
    with store.exclusive():
        found: dict[tuple[str, str], list[str]] = {}
        newest_page = 0
        for key in store.keys(""):
            if (parts := key.split("/"))[0] == FILES and len(parts) == 4 and parts[3].endswith((".whl", LISTING)):
                found.setdefault((parts[1], parts[2]), []).append(parts[3])
            elif parts[-1] in ("index.html", "index.json", "install.html"):
                newest_page = max(newest_page, pages.page_generation(store, key))
        if not found:
            raise InputError(f"{destination}: there is no index here")

        def outrank_pages(listing: Listing) -> bool:
            listing.generation = max(listing.generation, newest_page)
            return True

        records.change_setup(store, torch_index=torch_index, dependency_index=dependency_index, pass_through=None)
        listings = {}
        for (channel, project), files in found.items():
            added += _recover(store, channel, project, files)
            listings[channel, project] = records.change_listing(store, channel, project, outrank_pages)
        warnings = publish.publish_pages(store, listings, rebuild=Rebuild(newest_page, pass_through))
    return Published(added, [], warnings)


def _recover(store: Store, channel: str, project: str, files: list[str]) -> list[str]:
    listing, uploads = records.load_listing(store, channel, project), []
    for name in sorted(set(files) - {LISTING} - listing.pruned.keys()):
        key = file_key(channel, project, name)
        sidecar, known = store.read(f"{key}.metadata"), listing.entries.get(name)
        if known and sidecar and hashlib.sha256(sidecar[0]).hexdigest() == known.metadata_sha256:
            continue
        with scratch_dir() as folder:
            path = download(store.open(key), folder / name, known.sha256 if known else None)
            with Wheel(path) as wheel:
                uploads.append(describe(wheel, sha256_of(path.open("rb")), timestamp(store.changed_at(key))))
                store.write(f"{key}.metadata", wheel.info("METADATA"), sidecar[1] if sidecar else None)
    entries, lines = [upload.entry for upload in uploads], {u.entry.needs: u.requirements for u in uploads}
    records.change_listing(store, channel, project, partial(records.add_entries, entries=entries, lines=lines))
    return [entry.file for entry in entries if entry.file not in listing.entries]
