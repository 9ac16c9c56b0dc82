"""Reads the preprocessor's output: which file each piece came from, and which file includes which."""

import os
import re
from typing import NamedTuple

# A marker names the file and line of what follows. With -dI, each #include is repeated, with its macros expanded.
_EVENT = re.compile(rb'\n#(?: (\d+) "(.*)"((?: \d)*)|(?:include|include_next|import) (?:<(.*?)>|"(.*?)").*)(?=\n)')
_DIRECTIVE = re.compile(rb"\n#(?:include|include_next|import) [<\"].*")
_RAW_STRING = re.compile(rb'R"([^\s()\\"]{0,16})\((.*?)\)\1"', re.S)
_LOOKS_LIKE_AN_EVENT = re.compile(rb"\n#(?: \d|include|import)")


class Piece(NamedTuple):
    file: str
    line: int
    is_system: bool
    text: bytes

    def with_marker(self) -> bytes:
        return b'# %d "%s"%s\n%s\n' % (self.line, os.fsencode(self.file), b" 3" if self.is_system else b"", self.text)


class Unit(NamedTuple):
    """A translation unit."""

    pieces: list[Piece]
    files: set[str]
    includes: dict[str, set[str]]
    """For each file, the names that it includes, also those that a guard then skipped."""


def is_plain(preprocessed: bytes) -> bool:
    """False if a line inside a string could be taken for one of the preprocessor's own."""
    return not any(_LOOKS_LIKE_AN_EVENT.search(body) for _, body in _RAW_STRING.findall(preprocessed))


def without_includes(preprocessed: bytes) -> bytes:
    """What the preprocessor would have given without -dI."""
    return _DIRECTIVE.sub(b"\n", preprocessed)


def read_unit(preprocessed: bytes) -> Unit:
    """Pieces that are blank are left out."""
    unit = Unit([], set(), {})
    file, line, is_system = "", 0, False
    parts = _EVENT.split(b"\n" + preprocessed)
    for at in range(1, len(parts), 6):
        number, name, flags, angled, quoted, text = parts[at : at + 6]
        if number is None:
            unit.includes.setdefault(file, set()).add(os.fsdecode(angled or quoted))
            line += 1
        else:
            file, line, is_system = os.fsdecode(name), int(number), b"3" in flags
            unit.files.add(file)
        if code := text.strip():
            # Whether blank lines or a marker stand for a gap depends on what was included in it.
            start = text.rindex(b"\n", 0, text.index(code[:1])) + 1
            unit.pieces.append(Piece(file, line + text.count(b"\n", 1, start), is_system, text[start:].rstrip()))
        line += text.count(b"\n")
    return unit


def first_line(source: str) -> bytes:
    """The compiler names an object after the first marker."""
    return b'# 0 "%s"\n' % os.fsencode(source).replace(b"\\", b"\\\\").replace(b'"', b'\\"')


def joined(source: str, pieces: list[Piece]) -> bytes:
    return first_line(source) + b"".join(piece.with_marker() for piece in pieces)
