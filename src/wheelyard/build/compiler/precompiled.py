"""Precompiles the stretch of torch's headers that C++ sources start with. docs/reuse.md says why that is safe."""

import os
import re

from wheelyard.build.compiler import text
from wheelyard.build.compiler.call import Call
from wheelyard.build.compiler.inputs import digest_of, locked, read_file, write_file
from wheelyard.build.compiler.inspection import Inspection, name_of
from wheelyard.build.compiler.meter import Meter, StepFailed
from wheelyard.build.compiler.openings import opening_of
from wheelyard.build.compiler.origins import Origin, Origins

_PRAGMA = re.compile(rb"\n#pragma\s+(.*)")
_ONLY_PRAGMAS = re.compile(rb"(?:\s*#pragma .*$)+\s*", re.M)
_PASSING_PRAGMA = re.compile(
    rb"(?:GCC\s+)?(?:diagnostic\s+(?:push|pop|ignored)|unroll|ivdep|system_header|once|message|warning|clang|omp\s+(?!decl|beg|req))"
)
_PLAIN_PACK = re.compile(rb"pack\s*\(\s*(?:pop|push|(?:push\s*,\s*)?(?:1|2|4|8|16))?\s*\)\s*")
_DIAGNOSTIC = re.compile(rb"\n(#pragma\s+GCC\s+diagnostic\s+(\w+).*)")
# A precompiled header costs about two compiles of its text, and saves each file half of one.
_FEWEST_LATER_FILES = 4
_SMALLEST_HEADER = 1 << 20


class SharedHeaders:
    """Those of one variant's build, as one source sees them."""

    def __init__(self, call: Call, seen: Inspection, meter: Meter, compiler: list[str]) -> None:
        self._call, self._meter, self._compiler = call, meter, compiler
        self._source, self._origins = seen.preprocessed.plan.source, seen.preprocessed.origins
        self._folder = os.path.join(call.settings.job, "precompiled")
        self._path = ""
        os.makedirs(self._folder, exist_ok=True)
        write_file(self._mark_of(name_of(self._source, call.settings)), b"")

    def shortened(self, whole: bytes) -> bytes:
        """The text with a precompiled header in place of its start. Empty if there is none yet, and none would pay."""
        pieces = text.read_unit(whole).pieces
        count = _length_of_header(pieces, self._source, self._origins)
        if not count:
            return b""
        header = text.joined("torch", list(map(_however_reached, pieces[:count])))
        self._path = os.path.join(self._folder, digest_of(header, os.fsencode("\0".join(self._compiler))))
        if not os.path.exists(f"{self._path}.begun") and not _leaves_a_pragma_in_force(header) and self._pays():
            self._precompile(header)
        if not os.path.exists(f"{self._path}.begun"):
            return b""
        start = text.first_line(self._source) + b'#pragma GCC pch_preprocess "%s.gch"\n' % os.fsencode(self._path)
        return start + text.joined(self._source, [_silenced_by(header), *pieces[count:]])

    @property
    def is_ready(self) -> bool:
        return os.path.exists(f"{self._path}.gch")

    @property
    def warnings(self) -> bytes:
        return read_file(f"{self._path}.warnings")

    def wait(self) -> None:
        """Until the source that is making this one's header has ended, one way or another."""
        with locked(f"{self._path}.lock"):
            pass

    def _mark_of(self, name: str) -> str:
        return os.path.join(self._folder, f"{digest_of(os.fsencode(name))}.started")

    def _pays(self) -> bool:
        """If enough sources that open like this one are to come. Where one of them led astray, it takes a second."""
        settings, opening = self._call.settings, opening_of(self._source)
        later = [name for name in settings.cpp_files if not os.path.exists(self._mark_of(name))]
        alike = sum(opening_of(os.path.join(settings.original, name)) == opening for name in later)
        # With cores to spare, the sources are done sooner side by side.
        jobs = self._call.variables.get("MAX_JOBS", "")
        if alike < max(_FEWEST_LATER_FILES, 2 * int(jobs) if jobs.isdecimal() else 0):
            return False
        is_first_alike = _is_first(os.path.join(self._folder, digest_of(ascii(opening).encode())))
        return not _is_first(f"{self._path}.seen") or is_first_alike

    def _precompile(self, header: bytes) -> None:
        path = self._path
        if not _is_first(f"{path}.claimed"):
            return
        with locked(f"{path}.lock"):
            write_file(f"{path}.begun", header)
            command = [*self._compiler, "-fpreprocessed", "-x", "c++-header", f"{path}.begun", "-o", f"{path}.new"]
            try:
                write_file(f"{path}.warnings", self._meter.run("precompiling", command, self._call.variables))
            except StepFailed:
                return
            os.rename(f"{path}.new", f"{path}.gch")


def _length_of_header(pieces: list[text.Piece], source: str, origins: Origins) -> int:
    """The pieces as far as the end of the first large stretch of torch's headers. 0 if the source begins before."""
    length, size, size_then = 0, 0, 0
    for number, piece in enumerate(pieces, 1):
        origin = origins.of(piece.file)
        if piece.file == source or (origin is Origin.PROJECT and size_then >= _SMALLEST_HEADER):
            break
        size += len(piece.text)
        if origin is Origin.TORCH:
            length, size_then = number, size
    return length if size_then >= _SMALLEST_HEADER else 0


def _however_reached(piece: text.Piece) -> text.Piece:
    """Code can ask for its file's name, like `a/../b.h`, but a pragma cannot."""
    if "./" in piece.file and _ONLY_PRAGMAS.fullmatch(piece.text):
        return piece._replace(file=os.path.normpath(piece.file))
    return piece


def _silenced_by(header: bytes) -> text.Piece:
    """The pragmas that silence warnings after it, which gcc would forget."""
    levels: list[list[bytes]] = [[]]
    for line, action in _DIAGNOSTIC.findall(header):
        if action == b"push":
            levels.append([line])
        elif action == b"pop":
            levels = levels[:-1] or [[]]
        else:
            levels[-1].append(line)
    return text.Piece("<built-in>", 1, True, b"\n".join(line for level in levels for line in level))


def _leaves_a_pragma_in_force(header: bytes) -> bool:
    """gcc forgets those at the end of a precompiled header."""
    depths = {b"visibility": 0, b"pack": 0, b"options": 0}
    for pragma in _PRAGMA.findall(header):
        if _PASSING_PRAGMA.match(pragma):
            continue
        if pragma.startswith(b"pack") and not _PLAIN_PACK.fullmatch(pragma):
            return True
        words = re.findall(rb"[a-z]+", pragma.partition(b'"')[0])
        stack = next((name for name in depths if name in words), b"options")
        if b"push" in words:
            depths[stack] += 1
        elif b"pop" in words:
            depths[stack] -= 1
        elif not depths[stack] or not re.match(rb"pack|GCC\s+(?:target|optimize)", pragma):
            return True
    return any(depths.values())


def _is_first(path: str) -> bool:
    try:
        os.mkdir(path)
    except FileExistsError:
        return False
    return True
