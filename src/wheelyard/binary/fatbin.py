"""The headers of CUDA fatbins. NVIDIA does not document them; the tests hold this reader to cuobjdump."""

from struct import Struct
from typing import Literal

from wheelyard.binary.gpucode import Fatbin, Image
from wheelyard.binary.source import DamagedBinaryError, Source, read_exactly, read_record, within_limit

SECTION = ".nv_fatbin"
MAGIC = b"\x50\xed\x55\xba"
MOST_IMAGES = 1_000_000

_HEADER = Struct("<4sHHQ")
_ENTRY = Struct("<HHIQIIHHIIIQQQ")
_KINDS: dict[int, Literal["machine", "ptx", "lto"]] = {1: "ptx", 2: "machine", 8: "lto"}
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x2000, 0x8000, 0x100000, 0x200000


def read_fatbins(source: Source, offset: int, size: int) -> list[Fatbin]:
    """The fatbins that lie one after another in this range."""
    fatbins = []
    images = 0
    end = offset + size
    while (offset := skip_padding(source, offset, end)) < end:
        magic, _, header_size, content_size = read_record(source, offset, _HEADER, "a CUDA fatbin")
        start = offset + header_size
        offset = start + content_size
        if magic != MAGIC or header_size < _HEADER.size or offset > end:
            raise DamagedBinaryError("a CUDA fatbin's header is damaged")
        fatbins.append(_read_entries(source, start, offset, MOST_IMAGES - images))
        images += len(fatbins[-1].images) + 1
        within_limit(images, MOST_IMAGES, "GPU images")
    return fatbins


def skip_padding(source: Source, offset: int, end: int) -> int:
    step = 64
    while offset < end:
        data = read_exactly(source, offset, min(step, end - offset), "the GPU code")
        rest = data.lstrip(b"\0")
        offset += len(data) - len(rest)
        if rest:
            break
        step = min(step * 64, 1 << 20)
    return offset


def _read_entries(source: Source, offset: int, end: int, most: int) -> Fatbin:
    images = []
    source_name = ""
    for _ in range(most):
        if offset >= end:
            break
        (
            kind, _, header_size, padded_size, packed_size, _, minor, major, arch,
            name_offset, name_size, flags, _, expanded_size,
        ) = read_record(source, offset, _ENTRY, "a CUDA fatbin's entry")  # fmt: skip
        start = offset + header_size
        if header_size < _ENTRY.size or start + padded_size > end or packed_size > padded_size:
            raise DamagedBinaryError("a CUDA fatbin's entry is damaged")
        if name_size and not source_name and name_offset + name_size <= header_size:
            source_name = source.read(offset + name_offset, min(name_size, 512)).decode(errors="replace").strip()
        if kind in _KINDS:
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
            images.append(
                Image(
                    _KINDS[kind],
                    f"{arch // 10}.{arch % 10}{suffix}",
                    start,
                    packed_size or padded_size,
                    "zstd" if flags & _ZSTD else "lz4" if flags & _LZ4 else "",
                    expanded_size,
                    f"{major}.{minor}",
                )
            )
        offset = start + padded_size
    return Fatbin("cuda", tuple(images), source_name)
