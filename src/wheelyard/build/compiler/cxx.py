"""Compiles a C++ source that includes torch from its preprocessed text, so that torch's part can be precompiled."""

import os
import re
import tempfile
from contextlib import suppress

from wheelyard.build.compiler import arguments as command_line
from wheelyard.build.compiler import text
from wheelyard.build.compiler.call import Call
from wheelyard.build.compiler.inputs import digest_of, read_file, write_file
from wheelyard.build.compiler.inspection import Inspection
from wheelyard.build.compiler.meter import Meter, StepFailed
from wheelyard.build.compiler.origins import Origin
from wheelyard.build.compiler.store import OBJECT, Result

# Flags that mean the same for preprocessed text, and ask for nothing but the object.
_UNDERSTOOD = re.compile(
    r"-[IDUOBLlm].*|-W(?![pa],|error$|error=(?:all|misleading)).*|-(?:isystem|iquote|idirafter|std=|-std=|-sysroot).*|-(?:c|w|pthread|pipe|pedantic|include)"
    r"|-g[012]?|-f(?!profile|test-cov|stack-usage|dump|opt-info|callgraph|save-|plugin|module|pch|directives"
    r"|input-charset|record-gcc|compare-debug|syntax-only|time-|lto|preprocessed|diagnostics-format).*|[^-].*"
)
_FOR_THE_PREPROCESSOR = ("-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include")
_PRAGMA = re.compile(rb"\n#pragma\s+(.*)")
_PASSING_PRAGMA = re.compile(
    rb"(?:GCC\s+)?(?:diagnostic|unroll|ivdep|system_header|once|message|warning|clang|omp\s+(?!decl|beg|req))"
)
# A precompiled header costs about three compiles of its text, and saves each later file most of one.
_FEWEST_LATER_FILES = 4
_SMALLEST_HEADER = 1 << 20


class TorchCxx:
    identity = b"text"

    def __init__(self, call: Call, seen: Inspection, meter: Meter) -> None:
        self._call, self._seen, self._meter = call, seen, meter
        self.is_portable = True
        self._source = seen.preprocessed.plan.source
        flags = command_line.without_options(command_line.without_outputs(call.arguments), _FOR_THE_PREPROCESSOR)
        self._flags = [word for word in flags if word != self._source and not word.startswith(_FOR_THE_PREPROCESSOR)]
        self._folder = os.path.join(call.settings.job, "precompiled")
        os.makedirs(os.path.join(self._folder, "started"), exist_ok=True)
        write_file(os.path.join(self._folder, "started", digest_of(os.fsencode(self._source))), b"")

    @classmethod
    def for_call(cls, call: Call, seen: Inspection, meter: Meter) -> "TorchCxx | None":
        """None unless gcc is asked for a C++ object, with flags that are all understood."""
        words = command_line.without_options(call.arguments, ("-o", "-MF", "-MT"))
        is_understood = all(word in ("-MD", "-MMD") or _UNDERSTOOD.fullmatch(word) for word in words)
        is_cxx = seen.preprocessed.plan.source.endswith((".cc", ".cpp", ".cxx"))
        if call.program not in call.settings.gnu or not is_cxx or not is_understood or "-o" not in call.arguments:
            return None
        # The preprocessor keeps lines, and not columns.
        own = b"".join(read_file(file) for file in seen.files_of(Origin.PROJECT) if os.path.isfile(file))
        return None if b"source_location" in own and b"column" in own else cls(call, seen, meter)

    def compile(self, texts: list[bytes]) -> Result:
        [whole] = texts
        with self._meter.job():
            if shortened := self._with_precompiled_header(whole):
                with suppress(StepFailed):
                    return self._run(shortened, "-fpch-preprocess")
            return self._run(whole)

    def _run(self, unit: bytes, *more: str) -> Result:
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            source, output = os.path.join(folder, "unit.ii"), os.path.join(folder, OBJECT)
            write_file(source, unit)
            command = [self._call.program, *self._flags, *more, source, "-o", output]
            messages = self._meter.run("compiler", command, self._call.variables)
            data = read_file(output)
        self.is_portable = os.fsencode(self._call.settings.job) not in data
        return Result({OBJECT: data}, messages)

    def _with_precompiled_header(self, whole: bytes) -> bytes:
        """Empty if there is none yet, and making one would not pay."""
        # Debug data is ordered differently after a precompiled header.
        if not self._call.settings.ccache or any(word.startswith("-g") and word != "-g0" for word in self._flags):
            return b""
        pieces = text.read_unit(whole).pieces
        count = self._length_of_header(pieces)
        if not count:
            return b""
        header = text.joined("torch", pieces[:count])
        path = os.path.join(self._folder, digest_of(header, os.fsencode("\0".join([self._call.program, *self._flags]))))
        if not os.path.exists(f"{path}.gch") and not self._precompile(header, path):
            return b""
        self._meter.facts["is_precompiled"] = True
        start = text.first_line(self._source) + b'#pragma GCC pch_preprocess "%s.gch"\n' % os.fsencode(path)
        return start + text.joined(self._source, pieces[count:])

    def _length_of_header(self, pieces: list[text.Piece]) -> int:
        """The pieces as far as the end of the first large stretch of torch's headers. 0 if the source begins before."""
        origins, length, size, size_then = self._seen.preprocessed.origins, 0, 0, 0
        for number, piece in enumerate(pieces, 1):
            origin = origins.of(piece.file)
            if piece.file == self._source or (origin is Origin.PROJECT and size_then >= _SMALLEST_HEADER):
                break
            size += len(piece.text)
            if origin is Origin.TORCH:
                length, size_then = number, size
        return length if size_then >= _SMALLEST_HEADER else 0

    def _pays(self, path: str) -> bool:
        """True for one file only: the second to need this header, if enough are still to come."""
        later = self._call.settings.cpp_files - len(os.listdir(os.path.join(self._folder, "started")))
        return not _is_first(f"{path}.seen") and later >= _FEWEST_LATER_FILES and _is_first(f"{path}.begun")

    def _precompile(self, header: bytes, path: str) -> bool:
        if _leaves_a_pragma_in_force(header) or not self._pays(path):
            return False
        write_file(f"{path}.h", header)
        command = [self._call.program, *self._flags, "-fpreprocessed", "-x", "c++-header", f"{path}.h"]
        try:
            self._meter.run("precompiling", [*command, "-o", f"{path}.new"], self._call.variables)
        except StepFailed:
            return False
        os.rename(f"{path}.new", f"{path}.gch")
        return True


def _leaves_a_pragma_in_force(header: bytes) -> bool:
    """gcc forgets those at the end of a precompiled header."""
    depths = {b"visibility": 0, b"pack": 0, b"options": 0}
    for pragma in _PRAGMA.findall(header):
        if _PASSING_PRAGMA.match(pragma):
            continue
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
