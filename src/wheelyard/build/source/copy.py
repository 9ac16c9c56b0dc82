"""Copies a project's tree and its neighbours, so that no build step can write to the user's files."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from wheelyard.build.source.layout import Layout
from wheelyard.build.source.neighbours import Outside
from wheelyard.build.source.repository import copy_repository, hide_changed_links
from wheelyard.config.sources import Listing

_COMPILED = (".so", ".pyd", ".dylib", ".dll", ".o", ".obj", ".a", ".lib", ".gch", ".pch")
# In 1980, the earliest that a wheel can hold.
_LONG_AGO = 315619200
_MODULE_TAG = re.compile(r"\.(?:cpython-|cp)(\d+t?)-[\w-]+\.(?:so|pyd)$")


def copy_tree(listing: Listing, outside: Outside, layout: Layout, *, standalone: bool = False) -> None:
    """A `standalone` copy is for another machine."""
    links = []
    for folder in sorted(outside.folders):
        layout.place(folder).mkdir(parents=True, exist_ok=True)
    for each in (listing, *outside.listings):
        _copy_files(each, layout.place(each.root))
        links += [each.root / name for name in each.links]
    for file in sorted(outside.files):
        if file.is_symlink():
            links.append(file)
        else:
            shutil.copy2(file, layout.place(file))
    changed = [link for link in dict.fromkeys(links) if _copy_link(link, layout)]
    checkouts = {each.root / path for each in (listing, *outside.listings) for path in each.checkouts}
    for checkout in sorted(checkouts | outside.checkouts):
        copy_repository(checkout, layout, standalone=standalone)
        if inside := [link for link in changed if link.is_relative_to(checkout)]:
            hide_changed_links(checkout, layout.place(checkout), inside)
    for folder in layout.root.parents[:-1]:
        # A path may go up and come down again by the folder's real name.
        if (place := layout.place(folder)).name != folder.name:
            with suppress(OSError):
                place.with_name(folder.name).symlink_to(place.name, target_is_directory=True)


def _copy_files(listing: Listing, destination: Path) -> None:
    for folder in sorted(listing.folders):
        (destination / folder).mkdir(parents=True, exist_ok=True)
    links = set(listing.links)
    for name in listing.files:
        if name in links:
            continue
        original, copy = f"{listing.root}/{name}", f"{destination}/{name}"
        try:
            status = os.stat(original)  # noqa: PTH116
            shutil.copyfile(original, copy)
        except FileNotFoundError:
            # Editors and other tools delete their scratch files at any time.
            if name in listing.tracked:
                raise
            continue
        os.chmod(copy, status.st_mode)  # noqa: PTH101
        # An earlier build may have made it. Once it is older than every source, a rule that can make it again does.
        if name.endswith(_COMPILED) and name not in listing.tracked:
            os.utime(copy, (_LONG_AGO, _LONG_AGO))
        else:
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_link(link: Path, layout: Layout) -> bool:
    """Keeps the target as it is written, unless that would lead out of the copy. Says whether it had to change."""
    written = os.readlink(link)  # noqa: PTH115
    target, place = written, layout.place(link)
    is_device = link.exists() and not link.is_file() and not link.is_dir()
    climbs = Path(written).parts.count("..")
    if not is_device and (Path(written).is_absolute() or climbs >= len(link.parents)):
        real = Path(os.path.realpath(link))
        if real.anchor == link.anchor:
            target = os.path.relpath(layout.place(real), place.parent)
    place.symlink_to(target, target_is_directory=link.is_dir())
    return target != written


def drop_other_pythons_modules(listing: Listing, destination: Path, python_tag: str) -> list[str]:
    """Delete what an in-place build for another Python left, and return the names."""
    dropped = []
    for name in listing.files:
        module = name.endswith(_COMPILED) and name not in listing.tracked and _MODULE_TAG.search(name)
        if module and f"cp{module[1]}" != python_tag:
            (destination / name).unlink(missing_ok=True)
            dropped.append(name)
    return dropped


def absent_entries(outside: Outside, layout: Layout) -> dict[Path, Path]:
    """What the folders around the tree hold and their copies lack, each with its place in the copy."""
    absent = {}
    for folder in outside.folders:
        if folder.is_relative_to(layout.root):
            continue
        place = layout.place(folder)
        with suppress(OSError):
            for name in set(os.listdir(folder)) - set(os.listdir(place)):  # noqa: PTH208
                if folder / name not in outside.asked:
                    absent[folder / name] = place / name
            # The copy of a submodule makes a part of its superproject's `.git`.
            head = Path(".git/HEAD")
            if (place / ".git").is_dir() and not (place / head).exists() and folder / head not in outside.asked:
                absent[folder / head] = place / head
    return absent
