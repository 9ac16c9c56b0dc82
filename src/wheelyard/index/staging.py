"""Takes a private copy of each wheel, and hashes and checks that copy. So what is hashed is what is stored."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from wheelyard.errors import FaultError, InputError, WheelyardError
from wheelyard.files import naming_a_full_disk, scratch_dir
from wheelyard.index.entries import Upload, describe, published_name
from wheelyard.parallel import map_in_processes
from wheelyard.wheel.archive import Wheel, wheels_in
from wheelyard.wheel.zipreader import DamagedArchiveError

if TYPE_CHECKING:
    from wheelyard.check.wheels import Checked

_PREFIX = ".wheelyard-staging-"
_CHUNK = 1 << 20


class _Staged(msgspec.Struct, frozen=True):
    upload: Upload | None
    checked: "Checked | None"


@contextmanager
def staging_folder(site: Path | None) -> Iterator[Path]:
    """For an index in a folder it lies there, so that a file is published by renaming it."""
    if site is None:
        with scratch_dir() as folder:
            yield folder
        return
    import filelock

    created = [folder for folder in (site, *site.absolute().parents) if not folder.exists()]
    folder = site / f"{_PREFIX}{os.urandom(8).hex()}"
    try:
        with filelock.FileLock(f"{folder}.lock"):
            folder.mkdir()
            for abandoned in site.glob(f"{_PREFIX}{'?' * 16}"):
                with suppress(filelock.Timeout, OSError), filelock.FileLock(f"{abandoned}.lock", blocking=False):
                    _remove(abandoned)
            yield folder
    finally:
        _remove(folder)
        for empty in created:
            with suppress(OSError):
                empty.rmdir()


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    Path(f"{folder}.lock").unlink(missing_ok=True)


def stage_wheels(places: list[Path], folder: Path | None, uploaded: str, *, check: bool) -> list[Upload]:
    """With no `folder` the wheels stay where they are. Raises if one fails its check."""
    groups = [wheels_in(place) for place in places]
    paths = [path for group in groups for path in group]
    copies = _copy_paths(paths, folder) if folder else paths
    if check:
        from wheelyard.check import wheels  # noqa: F401  (once, and not in each worker)
    staged = map_in_processes(partial(_stage, uploaded=uploaded, check=check), list(zip(paths, copies, strict=True)))
    if check:
        _refuse_failing(groups, [one.checked for one in staged if one.checked])
    return [one.upload for one in staged if one.upload]


def _copy_paths(paths: list[Path], folder: Path) -> list[Path]:
    """Two wheels may have one name. Each project has a folder, since a file system locks a folder for each change."""
    copies, counts = [], dict[str, int]()
    for path in paths:
        name = published_name(path)
        counts[name] = counts.get(name, 0) + 1
        copies.append(folder / f"{name.partition('-')[0]}-{counts[name]}" / name)
    for parent in {copy.parent for copy in copies}:
        parent.mkdir()
    return copies


def _stage(pair: tuple[Path, Path], uploaded: str, check: bool) -> _Staged:
    original, copy = pair
    try:
        sha256 = _copy_and_hash(original, copy) if copy != original else None
        with naming_a_full_disk(copy), Wheel(copy) as wheel:
            upload = describe(wheel, sha256 or _hash_of(wheel), uploaded)
            if copy != original:
                Path(f"{copy}.metadata").write_bytes(wheel.info("METADATA"))
            if not check:
                return _Staged(upload, None)
            from wheelyard.check.wheels import check_open_wheel

            return _Staged(upload, check_open_wheel(wheel, str(original)))
    except WheelyardError as error:
        if check and isinstance(error, DamagedArchiveError):
            from wheelyard.check.wheels import damaged

            return _Staged(None, damaged(str(original), error))
        kind = FaultError if isinstance(error, FaultError) else InputError
        raise kind(*(text.replace(str(copy), str(original)) for text in (error.problem, error.fix))) from None


def _copy_and_hash(original: Path, copy: Path) -> str:
    digest = hashlib.sha256()
    with naming_a_full_disk(copy), original.open("rb", buffering=0) as source, copy.open("xb") as destination:
        size = min(os.fstat(source.fileno()).st_size + 1, _CHUNK)
        while chunk := source.read(size):
            digest.update(chunk)
            destination.write(chunk)
    return digest.hexdigest()


def _hash_of(wheel: Wheel) -> str:
    digest = hashlib.sha256()
    for offset in range(0, wheel.size, _CHUNK):
        digest.update(wheel.read(offset, min(_CHUNK, wheel.size - offset)))
    return digest.hexdigest()


def _refuse_failing(groups: list[list[Path]], results: "list[Checked]") -> None:
    """The wheels of each folder are also checked as releases."""
    from wheelyard.check.wheels import with_release_findings

    rest = iter(results)
    verdicts = [verdict for group in groups for verdict in with_release_findings([next(rest) for _ in group])]
    if failing := [verdict for verdict in verdicts if verdict.errors]:
        lines = "".join(f"\n  {v.file}: {v.errors[0].rule}: {v.errors[0].brief}" for v in failing[:10])
        raise FaultError(
            f"nothing was published, because wheels fail their check:{lines}",
            "Run `wheelyard check` on them, or pass --force.",
        )
