"""Compiles a C++ source that includes torch from its preprocessed text, so that torch's part can be precompiled."""

import os
import re
import tempfile
from contextlib import suppress

from wheelyard.build.compiler import arguments as command_line
from wheelyard.build.compiler.call import Call
from wheelyard.build.compiler.inputs import read_file, write_file
from wheelyard.build.compiler.inspection import Inspection
from wheelyard.build.compiler.meter import Meter, StepFailed
from wheelyard.build.compiler.origins import Origin
from wheelyard.build.compiler.precompiled import SharedHeaders
from wheelyard.build.compiler.settings import NINJA_FAILED
from wheelyard.build.compiler.store import OBJECT, Result

# Flags that mean the same for preprocessed text, and ask for nothing but the object.
_UNDERSTOOD = re.compile(
    r"-[IDUOBLlm].*|-W(?![pa],|error$|error=(?:all|misleading)).*|-(?:isystem|iquote|idirafter|std=|-std=|-sysroot).*|-(?:c|w|pthread|pipe|pedantic|include)"
    r"|-g[012]?|-f(?!profile|test-cov|stack-usage|dump|opt-info|callgraph|save-|plugin|module|pch|directives"
    r"|input-charset|record-gcc|compare-debug|syntax-only|time-|lto|preprocessed|diagnostics-format).*|[^-].*"
)
_DEPENDS_ON_PRECOMPILING = re.compile(rb"\.z?debug_line\0|\.gnu\.lto_")
_FOR_THE_PREPROCESSOR = ("-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include")


class TorchCxx:
    identity = b"text"

    def __init__(self, call: Call, seen: Inspection, meter: Meter) -> None:
        self._call, self._seen, self._meter = call, seen, meter
        self.is_portable = True
        self._source = seen.preprocessed.plan.source
        flags = command_line.without_options(command_line.without_outputs(call.arguments), _FOR_THE_PREPROCESSOR)
        flags = [word for word in flags if word != self._source and not word.startswith(_FOR_THE_PREPROCESSOR)]
        self._compiler = [call.program, command_line.LATE_COLLECTION, *flags]
        self._headers = SharedHeaders(call, seen, meter, self._compiler)
        # Debug data is ordered differently after a precompiled header.
        has_debug_data = any(word.startswith("-g") and word != "-g0" for word in flags)
        self._may_precompile = bool(call.settings.ccache) and not has_debug_data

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
            shortened = self._headers.shortened(whole) if self._may_precompile else b""
            # Waiting leaves a core idle, unless ninja has started all its files.
            if not shortened or self._headers.is_ready or NINJA_FAILED not in self._call.variables:
                return self._compile(whole, shortened)
        self._headers.wait()
        with self._meter.job():
            return self._compile(whole, shortened)

    def _compile(self, whole: bytes, shortened: bytes) -> Result:
        if shortened and self._headers.is_ready:
            with suppress(StepFailed):
                result = self._run(shortened, "-fpch-preprocess")
                # A wrapper of the compiler may have added -g or -flto.
                if not _DEPENDS_ON_PRECOMPILING.search(result.files[OBJECT]):
                    self._meter.facts["is_precompiled"] = True
                    return result._replace(messages=self._headers.warnings + result.messages)
        return self._run(whole)

    def _run(self, unit: bytes, *more: str) -> Result:
        with tempfile.TemporaryDirectory(dir=os.path.join(self._call.settings.job, "keys")) as folder:
            source, output = os.path.join(folder, "unit.ii"), os.path.join(folder, OBJECT)
            write_file(source, unit)
            command = [*self._compiler, *more, source, "-o", output]
            messages = self._meter.run("compiler", command, self._call.variables)
            data = read_file(output)
        self.is_portable = os.fsencode(self._call.settings.job) not in data
        return Result({OBJECT: data}, messages)
