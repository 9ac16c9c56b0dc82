"""What the index needs to know of a wheel, and where that places it."""

import datetime
import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec
from packaging.version import Version

from wheelyard import manifest
from wheelyard.catalog.accelerator import Accelerator
from wheelyard.catalog.releases import series_of
from wheelyard.index.state import Cell, Entry, Listing, Summary
from wheelyard.index.stores import sha256_of
from wheelyard.linkage.policy import LinuxTag
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.name import normalize

ANY = "*"
_EXACT_TORCH = re.compile(r"===?\s*(\d+\.\d+[\da-z.]*?)(?:\.\*|\+[\w.]+)?\s*(?:[);]|$)|~=\s*(\d+\.\d+)\.\d")


class Upload(msgspec.Struct, frozen=True):
    path: Path
    project: str
    entry: Entry
    metadata: bytes
    requires: list[str]


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC) if seconds else datetime.datetime.now(datetime.UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%S.%fZ}"


def describe(path: Path, uploaded: str) -> Upload:
    with Wheel(path) as wheel:
        name, metadata = wheel.name, wheel.info("METADATA")
        recorded = manifest.Manifest.parse(wheel.info(manifest.FILE), str(path))
        needs = requirements.without_extras(wheel.metadata)
        on_torch = "".join(requirements.mandatory(wheel.metadata, "torch")[:1])
        pin, label = _EXACT_TORCH.search(on_torch), re.search(r"torch(\d+\.\d+)", name.version.local or "")
        torch = (pin and (pin[1] or pin[2])) or (label and label[1]) or ""
        entry = Entry(
            file=re.sub("%2[Bb]", "+", path.name),
            version=str(name.version),
            sha256=sha256_of(path.open("rb")),
            size=wheel.size,
            metadata_sha256=hashlib.sha256(metadata).hexdigest(),
            uploaded=uploaded,
            requires_python=wheel.metadata.get("Requires-Python"),
            accelerator=str(
                Accelerator.in_label(name.version.local) or Accelerator.parse(recorded.accelerator or "") or ""
            ),
            torch=torch,
            torch_range=_plain_range(on_torch) if on_torch and not torch else "",
        )
    return Upload(path, normalize(name.project), entry, metadata, needs)


def _plain_range(requirement: str) -> str:
    """It goes into install lines, and after `===` a specifier may hold any text."""
    specifier = str(requirements.parse(requirement).specifier)
    return specifier if re.fullmatch(r"[\w.,<>=!~*+]+", specifier) else ANY


def home_of(entry: Entry) -> str:
    return (entry.accelerator or ANY) + (f"/torch{series_of(entry.torch)}" if entry.torch else "")


def belongs_in(entry: Entry, folder: str) -> bool:
    return _fits(entry.accelerator, entry.torch, entry.torch_range, folder)


@cache
def _fits(accelerator: str, torch: str, torch_range: str, folder: str) -> bool:
    own, _, series = folder.partition("/torch")
    if accelerator not in ("", own) or (series and torch and series_of(torch) != series):
        return False
    if not series or torch_range in ("", ANY):
        return True
    from packaging.specifiers import SpecifierSet

    return any(SpecifierSet(torch_range).contains(f"{series}.{patch}") for patch in (0, 99))


def all_folders(summaries: Iterable[Summary]) -> set[str]:
    """Every accelerator and torch that some wheel has. `cpu` is always one."""
    homes = {folder for summary in summaries for folder in summary.folders}
    accelerators = {"cpu", *(home.partition("/")[0] for home in homes)} - {ANY}
    return accelerators | {home.replace(ANY, accelerator) for home in homes for accelerator in accelerators}


def folders_of(homes: Iterable[str], folders: Iterable[str]) -> list[str]:
    """Those in which a project with these homes has a page."""
    accelerators = {home.partition("/")[0] for home in homes}
    return sorted(folder for folder in folders if ANY in accelerators or folder.partition("/")[0] in accelerators)


def summarise(listing: Listing, earlier: Summary | None) -> Summary:
    """A folder stays once it has been used, so that its page is emptied and not left stale."""
    versions: dict[tuple[str, str, str, str], set[str]] = {}
    for entry in listing.entries.values():
        if entry.yanked is None:
            *_, python, abi, platform = entry.file.removesuffix(".whl").split("-")
            key = (
                entry.accelerator,
                entry.torch or entry.torch_range,
                abi if abi[:2] == "cp" else f"{python}-{abi}",
                _platform(platform),
            )
            versions.setdefault(key, set()).add(entry.version)
    cells: list[Cell] = [(*key, max(sorted(own), key=public_version)) for key, own in sorted(versions.items())]
    homes = {home_of(entry) for entry in {(e.accelerator, e.torch): e for e in listing.entries.values()}.values()}
    return Summary(
        generation=listing.generation,
        folders=tuple(sorted(homes.union(earlier.folders if earlier else ()))),
        cells=tuple(cells),
        requires=tuple(sorted(set(map(requirements.project_of, listing.requires)))),
    )


def public_version(text: str) -> Version:
    return Version(text.partition("+")[0])


@cache
def _platform(tags: str) -> str:
    tag = tags.partition(".")[0]
    if linux := LinuxTag.parse(tag):
        return f"{'musl' * (linux.libc == 'musl')}linux-{linux.machine}"
    return re.sub(r"^macosx_\d+_\d+_", "macos-", tag.replace("win_", "windows-"))
