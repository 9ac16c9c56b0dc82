"""Writes the plain zip layout that PyPI and uv both accept.

No data descriptors, comments, gaps or inherited extra fields; zip64 only where a value needs it.
"""

import io
import mmap
import os
import struct
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from msgspec.structs import replace
from zlib_ng import zlib_ng

from wheelyard.files import write_at
from wheelyard.wheel import deflating, zipformat
from wheelyard.wheel.zipformat import CENTRAL_HEADER, DEFLATED, LOCAL_HEADER, STORED, ZIP64_SENTINEL, Member
from wheelyard.wheel.zipreader import ZipReader

ZIP64_FROM = ZIP64_SENTINEL
ZIP64_COUNT_FROM = 0xFFFF

_BUFFER = 1 << 20
_SMALLEST_KERNEL_COPY = 128 << 10
_RUN = 8 << 20


class ZipWriter:
    """Members go in by `copy` and `add`; leaving the `with` block writes the directory.

    Neighbouring members whose local headers are already right form one run, which a second thread has
    the kernel copy while this one goes on.
    """

    def __init__(self, file: BinaryIO, source: ZipReader, level: int = deflating.DEFAULT_LEVEL) -> None:
        self._descriptor = file.fileno()
        self._source = source
        self._level = level
        self._directory: list[bytes] = []
        self._position = 0
        # What precedes `_position` and is not yet written: the buffer, and then the run.
        self._buffer = bytearray()
        self._run_start = self._run_end = 0
        self._copier = ThreadPoolExecutor(1)
        self._copies: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._finish()
        finally:
            self._copier.shutdown(cancel_futures=True)

    def copy(self, member: Member, original: Member) -> None:
        """Write `member` with the compressed bytes that `original` has in the source."""
        header, entry = _headers(member, self._position)
        self._directory.append(entry)
        start = original.offset
        if member is original and self._source.read(start, len(header)) == header:
            end = start + len(header) + member.compressed_size
            if end > self._source.directory_offset:
                raise self._source.damaged(f"the data of {member.name} is truncated")
        else:
            self._write(header)
            start = self._source.data_offset(original)
            end = start + member.compressed_size
        if start != self._run_end or self._run_end - self._run_start > _RUN:
            self._end_run()
            self._run_start = start
        self._run_end = end
        self._position += end - start

    def add(self, like: Member, contents: bytes | Path) -> None:
        """Write new contents under the name, time and mode of `like`."""
        with contents.open("rb") if isinstance(contents, Path) else io.BytesIO(contents) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            # The header's length must be settled first, and deflate can grow data a little.
            wide = size + size // 1024 + 64 >= ZIP64_FROM
            member = replace(like, method=DEFLATED if size and self._level else STORED, size=size)
            offset = self._position
            self._write(_headers(replace(member, compressed_size=0), offset, wide)[0])
            start = self._position
            crc = self._write_contents(file, member)
        member = replace(member, crc=crc, compressed_size=self._position - start)
        header, entry = _headers(member, offset, wide)
        self._directory.append(entry)
        self._flush()
        _write_at(self._descriptor, header, offset)

    def _write_contents(self, file: BinaryIO, member: Member) -> int:
        crc = 0

        def next_chunk() -> bytes:
            nonlocal crc
            chunk = file.read(deflating.CHUNK)
            crc = zlib_ng.crc32(chunk, crc)
            return chunk

        pieces = iter(next_chunk, b"")
        if member.method == DEFLATED and member.size <= deflating.CHUNK:
            pieces = iter([deflating.deflate_whole(next_chunk(), self._level)])
        elif member.method == DEFLATED:
            pieces = deflating.deflate_chunks(pieces, self._level)
        for piece in pieces:
            self._write(piece)
        return crc

    def _write(self, data: bytes) -> None:
        self._end_run()
        self._buffer += data
        self._position += len(data)
        if len(self._buffer) >= _BUFFER:
            self._flush()

    def _flush(self, held_back: int = 0) -> None:
        _write_at(self._descriptor, self._buffer, self._position - held_back - len(self._buffer))
        self._buffer.clear()

    def _end_run(self) -> None:
        start, size = self._run_start, self._run_end - self._run_start
        self._run_start = self._run_end
        if size >= _SMALLEST_KERNEL_COPY:
            self._flush(held_back=size)
            self._copies.append(self._copier.submit(self._copy_range, start, size, self._position - size))
        elif size:
            self._buffer += self._source.read(start, size)
            if len(self._buffer) >= _BUFFER:
                self._flush()

    def _copy_range(self, start: int, size: int, destination: int) -> None:
        done = _kernel_copy(self._source.descriptor, self._descriptor, start, size, destination)
        for position in range(done, size, _BUFFER):
            data = self._source.read(start + position, min(_BUFFER, size - position))
            _write_at(self._descriptor, data, destination + position)

    def _finish(self) -> None:
        count, offset = len(self._directory), self._position
        self._write(b"".join(self._directory))
        size = self._position - offset
        if count >= ZIP64_COUNT_FROM or max(size, offset) >= ZIP64_FROM:
            self._write(
                zipformat.END64.pack(zipformat.END64_MAGIC, 44, 45, 45, 0, 0, count, count, size, offset)
                + zipformat.END64_LOCATOR.pack(zipformat.END64_LOCATOR_MAGIC, 0, offset + size, 1)
            )
        count = 0xFFFF if count >= ZIP64_COUNT_FROM else count
        self._write(zipformat.END.pack(zipformat.END_MAGIC, 0, 0, count, count, _narrow(size), _narrow(offset), 0))
        self._flush()
        for copy in self._copies:
            copy.result()


def _kernel_copy(source: int, target: int, start: int, size: int, destination: int) -> int:
    """How much it copied. Not every pair of file systems can do this; a real fault shows again with the rest."""
    done = 0
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fallocate(target, destination, size)
        with suppress(AttributeError, OSError):
            # Unless the pages line up, the kernel can share no blocks and is slower than read and write.
            while done < size and (start - destination) % mmap.PAGESIZE == 0:
                if not (copied := os.copy_file_range(source, target, size - done, start + done, destination + done)):
                    break
                done += copied
    return done


def _write_at(descriptor: int, data: bytes | bytearray, offset: int) -> None:
    done = 0
    while done < len(data):
        done += write_at(descriptor, data[done:] if done else data, offset + done)


def _narrow(value: int) -> int:
    return ZIP64_SENTINEL if value >= ZIP64_FROM else value


def _zip64_field(values: list[int]) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", zipformat.ZIP64_FIELD, 8 * len(values), *values) if values else b""


def _headers(member: Member, offset: int, wide: bool = False) -> tuple[bytes, bytes]:
    """The local header and the directory entry. Only the entry may hold a zip64 offset."""
    name = member.name.encode()
    flags = 0 if member.name.isascii() else zipformat.UTF8_FLAG
    size, packed = member.size, member.compressed_size
    version, local_extra, central_extra = 20, b"", b""
    if wide or size >= ZIP64_FROM or packed >= ZIP64_FROM or offset >= ZIP64_FROM:
        sizes = [size, packed] if wide or max(size, packed) >= ZIP64_FROM else []
        version = 45
        local_extra = _zip64_field(sizes)
        central_extra = _zip64_field([*sizes, offset] if offset >= ZIP64_FROM else sizes)
        offset = _narrow(offset)
        if sizes:
            size = packed = ZIP64_SENTINEL
    method, timestamp, crc = member.method, member.timestamp, member.crc
    local = LOCAL_HEADER.pack(
        zipformat.LOCAL_MAGIC, version, flags, method, timestamp, crc, packed, size, len(name), len(local_extra)
    )
    central = CENTRAL_HEADER.pack(
        zipformat.CENTRAL_MAGIC, member.system << 8 | version, version, flags, method, timestamp, crc, packed,
        size, len(name), len(central_extra), 0, 0, 0, member.attributes, offset,
    )  # fmt: skip
    return local + name + local_extra, central + name + central_extra
