"""Where wheelyard keeps files, and how they appear whole or not at all."""

import errno
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wheelyard.errors import InputError


def cache_root() -> Path:
    root = os.environ.get("WHEELYARD_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("wheelyard")
    return Path(root).expanduser().absolute()


def cache_dir(*parts: str) -> Path:
    """A folder in the cache, created on demand."""
    folder = cache_root().joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def command_cache_root() -> Path:
    """Where work folders and toolchains lie: the cache, unless its path would break a makefile or a shell line."""
    root = cache_root().resolve()
    if sys.platform == "win32" or all(
        letter.isascii() and (letter.isalnum() or letter in "/._+-") for letter in str(root)
    ):
        return root
    import hashlib

    parent = Path("/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp").resolve()
    plain = parent / f"wheelyard-{os.getuid()}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"
    plain.mkdir(mode=0o700, exist_ok=True)
    if plain.is_symlink() or plain.stat().st_uid != os.getuid():
        raise InputError(f"{plain} belongs to another user", "Set WHEELYARD_CACHE_DIR to a path with no space in it.")
    return plain


def command_cache_dir(name: str) -> Path:
    folder = command_cache_root() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


@contextmanager
def scratch_dir() -> Iterator[Path]:
    """A temporary folder, under TMPDIR if that is set."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="wheelyard-") as folder:
        yield Path(folder)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the name `path` only once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{os.urandom(8).hex()}.part")
    nameless = _open_nameless(path.parent)
    try:
        with naming_a_full_disk(path), nameless or staged.open("xb") as file:
            yield file
            if nameless:
                file.flush()
                _give_name(file, staged)
        staged.replace(path)
    finally:
        with suppress(OSError):
            staged.unlink()


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """A failed write does not say which file it was for."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT) and not error.filename:
            error.filename = os.fspath(path)
        raise


def rewrite_file(path: Path, data: bytes) -> None:
    """Give one of the user's own files new contents. It keeps its mode, and a link to it stays a link."""
    path = path.resolve()
    mode = path.stat().st_mode if path.exists() else None
    with atomic_write(path) as file:
        file.write(data)
    if mode is not None:
        path.chmod(mode)


def _open_nameless(folder: Path) -> BinaryIO | None:
    """Where the file system offers one: a file that vanishes even if the process is killed."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _give_name(file: BinaryIO, name: Path) -> None:
    # Python follows the /proc link only when it is also given a directory descriptor.
    os.link(f"/proc/self/fd/{file.fileno()}", name, src_dir_fd=file.fileno(), follow_symlinks=True)


if sys.platform == "win32":
    _SEEKING = threading.Lock()

    def read_at(descriptor: int, size: int, offset: int) -> bytes:
        with _SEEKING:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)

    def write_at(descriptor: int, data: bytes | bytearray, offset: int) -> int:
        with _SEEKING:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.write(descriptor, data)
else:
    read_at, write_at = os.pread, os.pwrite


def parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(i?)b?", text.strip().lower())):
        raise InputError(f"{text!r} is not a size", "Write one like 850MB or 2GiB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def source_date() -> int | None:
    text = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    if text and not text.isdecimal():
        raise InputError(f"SOURCE_DATE_EPOCH is {text!r}", "Set it to a count of seconds since 1970.")
    return int(text) if text else None


def remove_tree(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Windows deletes no read-only file, and git's are.
        for path in folder.rglob("*"):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def locked(path: Path) -> AbstractContextManager[object]:
    """Waits until no other thread or process holds the lock that goes with `path`."""
    import filelock

    return filelock.FileLock(path.with_name(f"{path.name}.lock"))


def write_script(path: Path, body: str) -> Path:
    with atomic_write(path) as file:
        file.write(os.fsencode(f"#!/bin/sh\n{body}\n"))
    path.chmod(0o755)
    return path


def copy_whole(source: Path, destination: Path) -> Path:
    import shutil

    with source.open("rb") as original, atomic_write(destination) as copy:
        shutil.copyfileobj(original, copy, 1 << 20)
    return destination
