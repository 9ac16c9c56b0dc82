"""Where earlier wheels are found: the cache, the output folder, CI artifacts and indexes."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from wheelyard import process
from wheelyard.build.job import Job
from wheelyard.build.reuse.conditions import project_identity
from wheelyard.errors import InputError
from wheelyard.files import atomic_write, cache_dir, copy_whole
from wheelyard.support.simple import Link, fetch_links
from wheelyard.wheel.name import WheelName, build_rank

_KEPT = 3


def _store(job: Job) -> Path:
    return cache_dir("wheels", f"{job.project.name}-{project_identity(job)[:8]}", job.variant.name)


def keep(job: Job, wheel: Path, identity: str) -> None:
    """The newest few stay, so that going back to another branch costs nothing."""
    copy_whole(wheel, _store(job) / identity / wheel.name)
    with suppress(FileNotFoundError):
        for old in _newest_first(_store(job))[_KEPT:]:
            old.unlink()
            with suppress(OSError):
                old.parent.rmdir()


def earlier_wheels(job: Job, places: Sequence[str]) -> Iterator[Path]:
    with suppress(FileNotFoundError):
        yield from _newest_first(_store(job))
    for place in (str(job.run.wheel_dir), *places):
        if "://" in place:
            yield from _from_index(job, place)
        else:
            yield from (path for path in _newest_first(Path(place)) if _could_be(job, path))


def _newest_first(place: Path) -> list[Path]:
    return [place] if place.is_file() else sorted(place.rglob("*.whl"), key=lambda path: -path.stat().st_mtime_ns)


def _could_be(job: Job, path: Path) -> bool:
    variant = job.variant
    try:
        name = WheelName.of(path)
    except InputError:
        return False
    fits_python = variant.python.tag in name.abi_tags or name.abi_tags[0] in ("abi3", "none")
    fits_machine = name.platform_tags[0].endswith((variant.platform.machine, "any"))
    return fits_python and fits_machine and (name.version.local or "").startswith(variant.label)


def _from_index(job: Job, index: str) -> Iterator[Path]:
    """The newest wheel that fits, from a PEP 503 index. One that cannot be reached only means a full build."""
    page = f"{index.rstrip('/')}/{job.project.stated_name or job.project.root.name}/"
    try:
        host = urlsplit(page).netloc
        # The index's own files need its credentials too.
        plain, private = (f"{urlsplit(page).scheme}://{name}/" for name in (host.rpartition("@")[2], host))
        files = {
            Path(link.file): replace(link, url=re.sub(f"^{re.escape(plain)}", lambda _: private, link.url))
            for link in fetch_links(page)
            if "/" not in link.file
        }
        fitting = [path for path in files if _could_be(job, path)]
        for path in sorted(fitting, key=lambda path: ((name := WheelName.of(path)).version, build_rank(name.build)))[
            -1:
        ]:
            _download(files[path], job.folder / "earlier" / path)
            yield job.folder / "earlier" / path
    except (OSError, ValueError) as error:
        job.note(process.without_credentials(f"no earlier wheel from {page}: {error}"))


def _download(link: Link, destination: Path) -> None:
    from wheelyard.web import open_url

    digest = hashlib.sha256()
    with open_url(link.url) as response, atomic_write(destination) as file:
        while chunk := response.read(1 << 20):
            digest.update(chunk)
            file.write(chunk)
        if link.hash.startswith("sha256=") and link.hash != f"sha256={digest.hexdigest()}":
            raise ValueError(f"{destination.name} does not match its hash")
