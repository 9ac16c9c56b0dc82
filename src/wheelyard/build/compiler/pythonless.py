"""Leaves Python's headers out of a source that uses nothing of them. docs/reuse.md says why that is safe."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelyard.build.compiler.origins import Origin, Origins
from wheelyard.build.compiler.text import Piece, Unit

_LITERAL = re.compile(rb"""R"([^\s()\\"]{0,16})\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.\w*|[^'\\\n])'""", re.S)
NAMES_PYTHON = re.compile(rb"\b(?:_?Py[A-Z_]|THP[A-Z]|pybind11\b|py\s*::)")
_USUAL_ALIAS = re.compile(rb"\bnamespace\s+py\s*=\s*(?:::)?pybind11\s*;")
_FOR_THE_ALIAS = Piece("<built-in>", 1, True, b"namespace pybind11 {}")
_ACTS_UNCALLED = re.compile(rb"(?:__attribute__\s*\(\(|gnu::)[\w\s,]*?\b_*(?:constructor|destructor|used|global)_*\b")
_HARMLESS_PRAGMA = re.compile(rb"^\s*#pragma (?:(?:GCC|clang) diagnostic|nv_diag|diag_|once|unroll).*", re.M)
_OPENS_SCOPE = re.compile(rb'(?:inline )?namespace\b ?(\w*)|extern ""$')
_DECORATION = re.compile(
    rb"\[\[.*?\]\]|\b(?:__attribute__|alignas|decltype|noexcept|throw|__asm__) ?\(\)|__extension__"
)
_DEFINES_NOTHING = re.compile(
    rb"(?:typedef|using(?! namespace)|static_assert|namespace|template(?! ?< ?>)|extern template)\b.*|;"
    rb"|(?:struct|class|union|enum)\b[^=]*\{\} ?;|(?:enum )?(?:struct|class|union|enum) \w+(?: ?: ?[\w:]+)? ?;"
    # Declarations of variables and of functions.
    rb"|extern [^={]*;|[^={]*\(\)[^={]*(?:= ?delete ?)?;"
    rb'|(?:extern "" )?(?:static|inline|constexpr) [^={]*\(\)[^={]*\{\}'
    rb"|(?:static |inline )*const(?:expr)? [\w: ]+= ?-?\d\w*;"
)
_SPECIALISES = re.compile(rb"template.*\b(?:struct|class) [\w:]+ ?<")
_FUNCTION_NAME = re.compile(rb"(\w+) ?\(\)")
_LISTED_NAME = re.compile(rb"\b([A-Za-z_]\w*)\s*[=;{},)\[]")
_OTHER_NAME = re.compile(
    rb"\b(?:struct|class|union|enum) (\w+) ?(?:final ?)?(?:\{|:(?!:))|\b(?:using|namespace) (?:[\w:]*::)?(\w+)"
    rb"|^(?:extern|static|inline|const)[^=(]*?(\w+) ?[=;\[]"
)
_KEYWORDS = {b"void", b"int", b"char", b"long", b"double", b"class", b"sizeof", b"const"}
_GAP = b"\0"


class _Declaration(NamedTuple):
    namespace: bytes
    """The outermost. Empty at the top."""
    outline: bytes
    """Its text, with nothing between its brackets."""
    code: bytes


class _Names(NamedTuple):
    """Those that could win over another declaration."""

    any_kind: set[bytes]
    overloads: set[bytes]
    """Of functions that a template of torch's could find by its arguments, with no type of Python's among them."""


class _NotUnderstood(Exception):
    pass


def without_python(unit: Unit, origins: Origins) -> list[Piece]:
    """No pieces if leaving those headers out could change the program and yet compile."""
    dropped = _files_that_need_python(unit, origins)
    kept = [piece for piece in unit.pieces if piece.file not in dropped]
    own = _LITERAL.sub(b'""', b"\n".join(piece.text for piece in kept if _is_users(piece, origins)))
    if NAMES_PYTHON.search(_USUAL_ALIAS.sub(b"", own)):
        return []
    code = b"\n".join(piece.text if piece.file in dropped else _GAP for piece in unit.pieces)
    try:
        names = _names_declared(_HARMLESS_PRAGMA.sub(b"", _LITERAL.sub(b'""', code)))
    except _NotUnderstood:
        return []
    if not names.any_kind.isdisjoint(re.findall(rb"\w+", own)):
        return []
    rest = b"\n".join(piece.text for piece in kept)
    if any(re.search(name + rb"(?<![\w.>:]" + name + rb")\s*\(", rest) for name in names.overloads if name in rest):
        return []
    return [_FOR_THE_ALIAS, *kept]


def _is_users(piece: Piece, origins: Origins) -> bool:
    origin = origins.of(piece.file)
    return origin is Origin.PROJECT or (origin is Origin.OTHER and not piece.is_system)


def _files_that_need_python(unit: Unit, origins: Origins) -> set[str]:
    """Python's and pybind11's headers, and those of torch's that include one, directly or not."""
    found = {file for file in unit.files if origins.of(file) in (Origin.PYTHON, Origin.PYBIND11)}
    candidates = {file for file in unit.includes if origins.of(file) is Origin.TORCH}
    # Python has headers with common names, like `object.h`.
    names = {"Python.h", "frameobject.h", "structseq.h"}
    new = {file for file in found if origins.of(file) is Origin.PYBIND11}
    while True:
        names |= {
            file[at + 1 :] for file in new for at, letter in enumerate(file) if letter == "/" and "/" in file[at + 1 :]
        }
        new = {file for file in candidates - found if not names.isdisjoint(unit.includes[file])}
        if not new:
            return found
        found |= new


def _names_declared(code: bytes) -> _Names:
    """Raises if the code does anything without being called."""
    if b"#" in code or _ACTS_UNCALLED.search(code):
        raise _NotUnderstood
    names = _Names(set(), set())
    for namespace, outline, whole in _declarations(code):
        # Nothing in there can be reached without naming it.
        if namespace == b"pybind11":
            continue
        if b"operator" in outline or not _DEFINES_NOTHING.fullmatch(outline) or _SPECIALISES.match(outline):
            raise _NotUnderstood
        functions = set() if outline.startswith(b"typedef") else set(_FUNCTION_NAME.findall(outline)) - _KEYWORDS
        names.any_kind.update(functions)
        if not NAMES_PYTHON.search(whole.partition(b"{")[0]):
            names.overloads.update(functions)
        # At the top, a type or a constant hides nothing.
        if namespace and outline.startswith((b"enum", b"typedef")):
            names.any_kind.update(_LISTED_NAME.findall(whole))
        if namespace and not outline.startswith(b"namespace py "):
            names.any_kind.update(*_OTHER_NAME.findall(outline))
    return names


def _declarations(code: bytes) -> Iterator[_Declaration]:
    scopes: list[bytes] = []
    depth, outline, start, end = 0, b"", 0, 0
    for token in re.split(rb"([{}();\0])", code):
        start, end = start if outline else end, end + len(token)
        if token == _GAP:
            # A header that stays was included in the middle of something that goes.
            if depth or outline.strip() or any(scopes):
                raise _NotUnderstood
        elif depth and token not in (b"{", b"(", b"}", b")"):
            continue
        elif token == b"{" and not depth and (opened := _OPENS_SCOPE.match(_tidy(outline))):
            scopes.append(opened[1] or b"")
            outline = b""
        elif token == b"}" and not depth and scopes:
            scopes.pop()
        elif token in (b"{", b"("):
            outline += b"" if depth else token
            depth += 1
        else:
            depth -= token in (b"}", b")")
            outline += b"" if depth else token
            if not depth and (token == b";" or (token == b"}" and _is_function(_tidy(outline)))):
                yield _Declaration(next(filter(None, scopes), b""), _tidy(outline), code[start:end])
                outline = b""
    if depth or scopes or outline.strip():
        raise _NotUnderstood


def _is_function(outline: bytes) -> bool:
    """A class or a variable goes on to a semicolon."""
    return b"()" in outline and not outline.startswith((b"typedef", b"struct", b"class"))


def _tidy(outline: bytes) -> bytes:
    return b" ".join(_DECORATION.sub(b"", b" ".join(outline.split())).split())
