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
from wheelyard.linkage.policy import LinuxTag
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.name import WheelName, build_rank, normalize

ANY = "*"
_EXACT_TORCH = re.compile(r"===?\s*(\d+\.\d+[\da-z.]*?)(?:\.\*|\+[\w.]+)?\s*(?:[);]|$)|~=\s*(\d+\.\d+)\.\d")


class Upload(msgspec.Struct, frozen=True):
    path: Path
    project: str
    entry: Entry
    requirements: list[str]


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC) if seconds else datetime.datetime.now(datetime.UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%S.%fZ}"


def published_name(path: Path) -> str:
    """Files saved from an index's links keep the escaped plus sign."""
    return path.name.replace("%2B", "+").replace("%2b", "+")


def needs_key(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16] if lines else ""


def describe(wheel: Wheel, sha256: str, uploaded: str) -> Upload:
    name, lines = wheel.name, wheel.metadata.all(requirements.FIELD)
    accelerator = Accelerator.in_label(name.version.local)
    recorded = manifest.Manifest.parse(wheel.info(manifest.FILE), str(wheel.path))
    on_torch = "".join(requirements.mandatory(wheel.metadata, "torch")[:1])
    pin, label = _EXACT_TORCH.search(on_torch), re.search(r"torch(\d+\.\d+)", name.version.local or "")
    torch = (pin and (pin[1] or pin[2])) or (label and label[1]) or ""
    entry = Entry(
        file=published_name(wheel.path),
        version=str(name.version),
        sha256=sha256,
        size=wheel.size,
        metadata_sha256=hashlib.sha256(wheel.info("METADATA")).hexdigest(),
        uploaded=uploaded,
        requires_python=wheel.metadata.get("Requires-Python"),
        needs=needs_key(lines),
        accelerator=str(accelerator or Accelerator.parse(recorded.accelerator or "") or ""),
        torch=torch,
        torch_range=_plain_range(on_torch) if on_torch and not torch else "",
    )
    return Upload(wheel.path, normalize(name.project), entry, lines)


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


def place_of(entry: Entry) -> tuple[str, str, str, str]:
    """Its accelerator, torch, Python and platform."""
    _, python, abi, platform = entry.file[: -len(".whl")].rsplit("-", 3)
    python = abi if abi.startswith("cp") else f"{python}-{abi}"
    return entry.accelerator, entry.torch or entry.torch_range, python, platform_of(platform)


def cell_of(entry: Entry) -> Cell:
    return Cell(*place_of(entry), entry.version, entry.needs, entry.requires_python)


def cells_of(entries: Iterable[Entry]) -> set[Cell]:
    """One for each set of requirements in each place, of the entries that are not yanked."""
    return set({(place_of(e), e.needs, e.requires_python): cell_of(e) for e in entries if e.yanked is None}.values())


def installable(listing: Listing) -> list[Entry]:
    """Without the yanked ones, and those that installers pass over for a higher build tag."""
    best: dict[object, Entry] = {}
    for entry in listing.entries.values():
        if entry.yanked is None:
            parts = entry.file.split("-")
            key = (parts[1], *parts[-3:], series_of(entry.torch))
            best[key] = max(best[key], entry, key=_build_of) if key in best else entry
    return list(best.values())


def _build_of(entry: Entry) -> tuple[int, str]:
    return build_rank(WheelName.of(Path(entry.file)).build)


def summarise(listing: Listing, earlier: Summary | None) -> Summary:
    """A folder stays once it has been used, so that its page is emptied and not left stale."""
    by_place: dict[tuple[str, str, str, str], list[Entry]] = {}
    for entry in installable(listing):
        by_place.setdefault(place_of(entry), []).append(entry)
    homes = {home_of(entry) for entry in {(e.accelerator, e.torch): e for e in listing.entries.values()}.values()}
    return Summary(
        generation=listing.generation,
        folders=tuple(sorted(homes.union(earlier.folders if earlier else ()))),
        cells=tuple(cell_of(_newest(entries)) for _, entries in sorted(by_place.items())),
    )


def _newest(entries: list[Entry]) -> Entry:
    """The one that an installer takes."""
    version = max(public_version(entry.version) for entry in entries)
    newest = [entry for entry in entries if public_version(entry.version) == version]
    return max(newest, key=lambda entry: (Version(entry.version), _build_of(entry)))


def public_version(text: str) -> Version:
    return _parsed(text.partition("+")[0])


_parsed = cache(Version)


@cache
def platform_of(tags: str) -> str:
    """Like `linux-x86_64`, whatever the floor."""
    tag = tags.partition(".")[0]
    if linux := LinuxTag.parse(tag):
        return f"{'musl' * (linux.libc == 'musl')}linux-{linux.machine}"
    return re.sub(r"^macosx_\d+_\d+_", "macos-", tag.replace("win_", "windows-"))
