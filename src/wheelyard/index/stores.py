"""Where an index keeps its files."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

import msgspec

from wheelyard.errors import InputError
from wheelyard.files import atomic_write, copy_whole, locked
from wheelyard.parallel import map_waiting


class NewFile(msgspec.Struct, frozen=True, gc=False):
    key: str
    source: str
    """A private copy, which the store may move."""
    sha256: str


class Store(Protocol):
    """Keys are paths with forward slashes. A revision tells one state of a key from the next."""

    folder: Path | None
    """Where it lies, if on this machine."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Surrounds a whole change. A store with conditional writes needs no lock."""

    def read(self, key: str, most: int = -1) -> tuple[bytes, str] | None:
        """The contents, or their start, and the revision."""

    def write(self, key: str, data: bytes, revision: str | None) -> bool:
        """False if the key is no longer at that revision; None stands for absent."""

    def names_of_page(self, key: str) -> tuple[str, ...]:
        """All the keys that must hold it."""

    def take_files(self, files: list[NewFile]) -> list[str]:
        """Store each, unless its key exists. Returns the hashes of what is there afterwards."""

    def copy(self, key: str, new_key: str, sha256: str) -> str:
        """Like `take_files`, from within the store."""

    def alias(self, key: str, other_key: str, sha256: str) -> None:
        """Give a file a second name, which may have been another's."""

    def open(self, key: str) -> BinaryIO | None: ...

    def keys(self, prefix: str) -> Iterator[str]: ...

    def changed_at(self, key: str) -> float: ...

    def delete(self, *keys: str) -> None: ...


def open_store(destination: Path | str) -> Store:
    if str(destination).startswith("s3://"):
        from wheelyard.index.s3 import S3Store

        return S3Store(str(destination))
    if "://" in str(destination):
        raise InputError(f"{destination}: an index is kept in a folder or at s3://BUCKET/PREFIX")
    return FolderStore(Path(destination))


def sha256_of(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    with file:
        while chunk := file.read(1 << 17):
            digest.update(chunk)
    return digest.hexdigest()


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.folder: Path | None = root

    def exclusive(self) -> AbstractContextManager[object]:
        return locked(self._root / ".wheelyard")

    def read(self, key: str, most: int = -1) -> tuple[bytes, str] | None:
        if not (file := self.open(key)):
            return None
        with file:
            return file.read(most), ""

    def write(self, key: str, data: bytes, revision: str | None) -> bool:
        with atomic_write(self._root / key) as file:
            file.write(data)
        return True

    def names_of_page(self, key: str) -> tuple[str, ...]:
        return (key,)

    def take_files(self, files: list[NewFile]) -> list[str]:
        for folder in {file.key.rpartition("/")[0] for file in files}:
            (self._root / folder).mkdir(parents=True, exist_ok=True)
        return [self._take(file) for file in files]

    def _take(self, file: NewFile) -> str:
        path = f"{self._root}/{file.key}"
        if os.access(path, os.F_OK):
            return sha256_of(Path(path).open("rb"))
        shutil.move(file.source, path)
        return file.sha256

    def copy(self, key: str, new_key: str, sha256: str) -> str:
        (self._root / new_key).parent.mkdir(parents=True, exist_ok=True)
        # Published files never change, so both channels can share one.
        with suppress(OSError):
            os.link(self._root / key, self._root / new_key)
        if not (self._root / new_key).exists():
            copy_whole(self._root / key, self._root / new_key)
        return sha256_of((self._root / new_key).open("rb"))

    def alias(self, key: str, other_key: str, sha256: str) -> None:
        staged = f"{other_key}.part"
        if not ((self._root / other_key).exists() and (self._root / other_key).samefile(self._root / key)):
            self.delete(staged)
            self.copy(key, staged, sha256)
            (self._root / staged).replace(self._root / other_key)

    def open(self, key: str) -> BinaryIO | None:
        try:
            return (self._root / key).open("rb")
        except FileNotFoundError:
            return None

    def keys(self, prefix: str) -> Iterator[str]:
        for folder, inner, names in os.walk(self._root / prefix):
            inner.sort()
            start = f"{Path(folder).relative_to(self._root).as_posix()}/".removeprefix("./")
            yield from (start + name for name in sorted(names))

    def changed_at(self, key: str) -> float:
        return (self._root / key).stat().st_mtime

    def delete(self, *keys: str) -> None:
        map_waiting(self._delete, keys)

    def _delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._root}/{key}")  # noqa: PTH108
