"""Tells whether two torch versions give cicc the same program. docs/reuse.md says why that is safe.

It reads two things that a probe, a run of cicc that hardly optimises, writes: PTX, and the device code as plain C.
"""

import os
import re
import string
from typing import NamedTuple

from wheelyard.build.compiler import text
from wheelyard.build.compiler.inputs import digest_of

PROBE_FLAG = "--Ofast-compile=max"
_SUFFIX = re.compile(rb"\$(\d+)\b")
_COUNTER = re.compile(rb"__(?:cuda_local_var_\d+_\d+|\d+_\d+_\d+|[TC]\d+)")
_MARKER = re.compile(rb"\n# \d[^\n]*")
_FILE = re.compile(rb'\n# \d+ "([^\n]*)"')
_FIRST_BODY = re.compile(rb"\)\s*\{")
_BEFORE_A_FUNCTION = re.compile(rb"\n(?=___device__\(|__global__ )")
_DEVICE_FUNCTION = re.compile(rb"___device__\([^\n]*?\b(_Z\w+)\(")
_FUNCTION_IN_PTX = re.compile(rb"\.func\s+(?:\([^)]*\)\s*)?(\w+)")
_TYPE = re.compile(rb"\n(?:(?:struct|union) (\w+) \{[^{}]*\}|typedef )[^;]*;")
_ANNOTATION = re.compile(
    rb"\[\[(.*?)\]\]|__attribute__\s*\(\(((?:[^()]|\([^()]*\))*)|#pragma\s+(?:GCC\s+|clang\s+)?(\w*)", re.S
)
_ARGUMENTS = re.compile(rb"\(.*?\)|\w+::", re.S)
_SAY_NOTHING_TO_THE_OPTIMISER = {
    *(b"nodiscard", b"warn_unused_result", b"unused", b"maybe_unused", b"deprecated", b"fallthrough", b"visibility"),
    *(
        b"diagnostic",
        b"nv_diagnostic",
        b"nv_diag_suppress",
        b"nv_diag_default",
        b"nv_exec_check_disable",
        b"hd_warning_disable",
    ),
    # The probe shows these.
    *(b"device", b"host", b"global", b"shared", b"device_builtin", b"always_inline", b"nothrow", b"noreturn"),
    *(b"aligned", b"no_unique_address", b"unroll"),
}
_AROUND_AN_ANNOTATION = 120
_ALL_BUT_WORDS = bytes(code if chr(code) in f"{string.ascii_letters}{string.digits}_" else 32 for code in range(256))


class Program:
    def __init__(self, ptx: bytes, plain_c: bytes, preprocessed: bytes, *, has_lines: bool) -> None:
        # The suffixes of local names count all that the front end has seen, the host's code too.
        self._ordinals = {suffix: b"%d" % place for place, suffix in enumerate(dict.fromkeys(_SUFFIX.findall(ptx)))}
        first = _FIRST_BODY.search(plain_c)
        start = plain_c.rfind(b";\n", 0, first.start()) + 1 if first else len(plain_c)
        functions = _functions_in_use(plain_c[start:], ptx)
        bodies = b"".join(functions.definitions)
        files = set(_FILE.findall(bodies))
        if not has_lines:
            bodies = _MARKER.sub(b"", bodies)
        self.digest = digest_of(
            _renumbered(ptx, self._ordinals),
            without_counters(bodies),
            without_counters(_annotated_types(_MARKER.sub(b"", plain_c[:start]), functions.words)),
            *_annotations(preprocessed, files),
        )

    def in_general(self, ptx: bytes) -> bytes | None:
        """Optimised PTX in a form that serves each program with this digest. None if it has none."""
        return _renumbered(ptx, self._ordinals) if self._ordinals.keys() >= set(_SUFFIX.findall(ptx)) else None

    def in_particular(self, ptx: bytes) -> bytes:
        return _renumbered(ptx, {ordinal: suffix for suffix, ordinal in self._ordinals.items()})


def without_counters(code: bytes) -> bytes:
    return _COUNTER.sub(b"__", code)


def _renumbered(ptx: bytes, numbers: dict[bytes, bytes]) -> bytes:
    return _SUFFIX.sub(lambda suffix: b"$" + numbers[suffix[1]], ptx)


def _words(code: bytes) -> set[bytes]:
    return set(code.translate(_ALL_BUT_WORDS).split())


class _Reached(NamedTuple):
    definitions: list[bytes]
    """In their own order."""
    words: set[bytes]


def _reached(definitions: dict[bytes, bytes], roots: set[bytes]) -> _Reached:
    """The definitions that the roots name, those that these name, and so on."""
    words, new = set(roots), roots & definitions.keys()
    while new:
        found = _words(b" ".join(definitions[name] for name in new)) - words
        words |= found
        new = found & definitions.keys()
    return _Reached([code for name, code in definitions.items() if name in words], words)


def _functions_in_use(bodies: bytes, ptx: bytes) -> _Reached:
    """The plain C also has the host's constexpr functions, with torch's error handling in them."""
    definitions, roots = {}, set(_FUNCTION_IN_PTX.findall(ptx))
    for place, part in enumerate(_BEFORE_A_FUNCTION.split(bodies)):
        # What follows its end belongs to the next function.
        code = part[: part.rfind(b"}") + 1] + b"\n"
        named = _DEVICE_FUNCTION.match(code)
        if named and code.count(b"){") == 1 and named[1] not in definitions:
            definitions[named[1]] = code
        else:
            definitions[name := b"#%d" % place] = code
            roots.add(name)
    return _reached(definitions, roots)


def _annotated_types(declarations: bytes, words: set[bytes]) -> bytes:
    """Those that device code can reach, and that promise something, like an alignment."""
    definitions = {}
    for found in _TYPE.finditer(declarations):
        last_word = found[0].partition(b" __attribute__")[0].partition(b"[")[0].translate(_ALL_BUT_WORDS).split()[-1]
        definitions[found[1] or last_word] = found[0]
    reached = _reached(definitions, words).definitions
    return b"".join(code for code in reached if b"__attribute__" in code or b"__restrict" in code)


def _annotations(preprocessed: bytes, files: set[bytes]) -> list[bytes]:
    """Some, like `[[likely]]`, show in neither of the probe's outputs. Each comes with the code around it."""
    by_file: dict[str, list[bytes]] = {}
    for piece in text.read_unit(preprocessed).pieces:
        by_file.setdefault(piece.file, []).append(piece.text)
    found = []
    for file in sorted(by_file):
        if os.fsencode(file) not in files:
            continue
        code = re.sub(rb"[ \t]+", b" ", re.sub(rb"\s*\n\s*", b"\n", b"\n".join(by_file[file])))
        for annotation in _ANNOTATION.finditer(code):
            names = _words(_ARGUMENTS.sub(b" ", b" ".join(annotation.groups(b""))))
            if not {name.strip(b"_") for name in names} <= _SAY_NOTHING_TO_THE_OPTIMISER:
                start, end = annotation.span()
                found.append(code[max(0, start - _AROUND_AN_ANNOTATION) : end + _AROUND_AN_ANNOTATION])
    return found
