"""Where an index keeps its files."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from wheelyard.errors import InputError
from wheelyard.files import atomic_write, copy_whole, locked

JSON_PAGE = "application/vnd.pypi.simple.v1+json"


class Store(Protocol):
    """Keys are paths with forward slashes. A revision tells one state of a key from the next."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Surrounds a whole change. A store with conditional writes needs no lock."""

    def read(self, key: str, most: int = -1) -> tuple[bytes, str] | None:
        """The contents, or their start, and the revision."""

    def write(self, key: str, data: bytes, revision: str | None) -> bool:
        """False if the key is no longer at that revision; None stands for absent."""

    def names_of_page(self, key: str) -> tuple[str, ...]:
        """All the keys that must hold it."""

    def add_file(self, key: str, source: Path, sha256: str) -> str:
        """Unless the key exists. Returns the hash of what is there afterwards."""

    def copy(self, key: str, new_key: str, sha256: str) -> str:
        """Like `add_file`, from within the store."""

    def alias(self, key: str, other_key: str, sha256: str) -> None:
        """Give a file a second name, which may have been another's."""

    def open(self, key: str) -> BinaryIO | None: ...

    def list(self, prefix: str) -> Iterator[tuple[str, float]]:
        """Keys, with the times of their last change."""

    def delete(self, key: str) -> None: ...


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

    def add_file(self, key: str, source: Path, sha256: str) -> str:
        if existing := self.open(key):
            return sha256_of(existing)
        copy_whole(source, self._root / key)
        return sha256

    def copy(self, key: str, new_key: str, sha256: str) -> str:
        (self._root / new_key).parent.mkdir(parents=True, exist_ok=True)
        # Published files never change, so both channels can share one.
        with suppress(OSError):
            os.link(self._root / key, self._root / new_key)
        return self.add_file(new_key, self._root / key, sha256)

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

    def list(self, prefix: str) -> Iterator[tuple[str, float]]:
        for path in sorted((self._root / prefix).rglob("*")):
            if path.is_file():
                yield path.relative_to(self._root).as_posix(), path.stat().st_mtime

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)
