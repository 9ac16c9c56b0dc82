"""Chooses how one call of a compiler is served: by a cache, from its preprocessed text, or as it was asked for."""

import os
import re
import sys
from typing import Protocol

from wheelyard.build.compiler import arguments as command_line
from wheelyard.build.compiler import nvcc
from wheelyard.build.compiler.call import Call
from wheelyard.build.compiler.inputs import PreprocessorError, digest_of, neutral, read_file, write_file
from wheelyard.build.compiler.inspection import Inspection, inspect, name_of
from wheelyard.build.compiler.meter import Meter, StepFailed
from wheelyard.build.compiler.origins import Origin
from wheelyard.build.compiler.settings import NINJA_FAILED
from wheelyard.build.compiler.store import OBJECT, NotReplayable, Result, Store

_CONFIGURES = re.compile(r"CMakeFiles/(CMake|\d)|CMakeTmp|CMakeScratch|cmTC_|meson-private|conftest")
_LARGEST_CHECK = 2000


class TextCompiler(Protocol):
    identity: bytes
    """What decides the object, beyond the digest of the inputs."""
    is_portable: bool

    def compile(self, texts: list[bytes]) -> Result: ...


def compile_sources(call: Call) -> int:
    """The exit status."""
    source = command_line.sources_of(call.arguments)[0]
    name = name_of(source, call.settings)
    meter, is_one_object = Meter(name, call.settings), command_line.makes_one_object(call.arguments)
    is_the_projects = is_one_object and not _CONFIGURES.search(" ".join([os.path.abspath(source), *call.arguments]))
    if call.is_nvcc:
        call = call._replace(variables=nvcc.variables_without_threads(call.variables))
        meter.facts["architectures"] = nvcc.architectures_of(call.arguments)
    outcome = "failed"
    try:
        if is_the_projects and _is_anothers(source, name, call, meter):
            outcome = _stand_in(call, meter)
        elif is_one_object:
            outcome = _one_object(source, nvcc.with_defaults(call) if call.is_nvcc else call, meter)
        else:
            _inspect_each(call, meter)
            meter.run_as_asked("compiler", call.command, call.variables)
    except StepFailed as failure:
        sys.stderr.buffer.write(failure.messages)
        if NINJA_FAILED in call.variables:
            write_file(call.variables[NINJA_FAILED], b"")
        return failure.status
    except OSError as error:
        sys.stderr.write(f"{source}:1: error: {error}\n")
        return 1
    finally:
        if is_the_projects:
            meter.write(outcome)
    return 0


def _inspect_each(call: Call, meter: Meter) -> None:
    if call.settings.host_allowed is not None:
        with meter.job(is_light=True):
            for source in command_line.sources_of(call.arguments):
                inspect(source, call)


def _is_anothers(source: str, name: str, call: Call, meter: Meter) -> bool:
    """Whether this shard leaves it to another."""
    settings = call.settings
    if settings.share is None or name in settings.share or not re.fullmatch(settings.defers, name):
        return False
    return "-o" in call.arguments and not _may_be_a_check(source, call, meter)


def _may_be_a_check(source: str, call: Call, meter: Meter) -> bool:
    """A build that tries a flag, a header or a function out must get the true answer."""
    if not os.path.isfile(source):
        return True
    code = read_file(source)
    if re.search(rb"\bmain\s*\(", code):
        return True
    if len(code) > _LARGEST_CHECK:
        return False
    with meter.job(is_light=True):
        seen = inspect(source, call)
        if not seen or call.is_nvcc or seen.files_of(Origin.TORCH):
            return not seen
        try:
            meter.run("compiler", [*command_line.without_outputs(call.command), "-fsyntax-only"], call.variables)
        except StepFailed:
            return True
    return False


def _stand_in(call: Call, meter: Meter) -> str:
    """An empty object lets the build go on to its other files."""
    compiler = [call.variables["NVCC_CCBIN"]] if call.is_nvcc else [call.program]
    output = os.path.join(call.settings.job, "keys", f"{os.getpid()}.o")
    meter.run("compiler", [*compiler, "-c", "-x", "c", os.devnull, "-o", output], call.variables)
    _write_object(Result({OBJECT: read_file(output)}, b""), call, command_line.sources_of(call.arguments))
    return "deferred"


def _one_object(source: str, call: Call, meter: Meter) -> str:
    """The outcome. With no cache the same route is taken, so that the object is the same either way."""
    with meter.job(is_light=True), meter.timing("preprocessing"):
        seen = inspect(source, call) if _needs_inspecting(call) else None
        compiler = _text_compiler(source, call, seen, meter) if seen else None
        if seen and compiler and (found := _stored(seen, compiler, call)):
            _write_object(found, call, seen.inputs.files)
            return "hit"
    if seen and compiler:
        try:
            _write_object(_from_text(seen, compiler, call, meter), call, seen.inputs.files)
            return _missed(seen, call, meter)
        except StepFailed as failure:
            # gcc holds some warnings back inside macros, and explains errors better, if it sees the source.
            if call.is_nvcc or not failure.is_the_codes:
                raise
        except (NotReplayable, PreprocessorError):
            pass
    if seen and seen.inputs.digest and call.settings.ccache and not call.is_nvcc:
        return "hit" if _through_ccache(call, seen.inputs.digest, meter) else _missed(seen, call, meter)
    meter.run_as_asked("nvcc" if call.is_nvcc else "compiler", call.command, call.variables)
    if seen and not seen.inputs.digest:
        return _missed(seen, call, meter)
    meter.facts["reason"] = "wheelyard cannot follow its command, so the compiler ran as asked"
    return "uncached"


def _needs_inspecting(call: Call) -> bool:
    settings = call.settings
    has_torch = os.path.isdir(os.path.join(settings.site, "torch"))
    return bool(settings.ccache or call.is_nvcc or has_torch or settings.host_allowed is not None)


def _text_compiler(source: str, call: Call, seen: Inspection, meter: Meter) -> TextCompiler | None:
    if seen.dry_run:
        from wheelyard.build.compiler.replay import Replay

        steps = None if nvcc.needs_nvcc_itself(call) else seen.dry_run.steps(source)
        return Replay(steps, seen, call._replace(variables=seen.dry_run.variables), meter) if steps else None
    if seen.inputs.is_plain and seen.files_of(Origin.TORCH):
        from wheelyard.build.compiler.cxx import TorchCxx

        return TorchCxx.for_call(call, seen, meter)
    return None


def _key(digest: str, compiler: TextCompiler) -> str:
    return digest_of(compiler.identity, digest.encode())


def _stored(seen: Inspection, compiler: TextCompiler, call: Call) -> Result | None:
    for digest in filter(None, (seen.inputs.digest_without_python, seen.inputs.digest)):
        if found := Store(call.settings).get(_key(digest, compiler)):
            return found
    return None


def _from_text(seen: Inspection, compiler: TextCompiler, call: Call, meter: Meter) -> Result:
    """Without Python's headers if that compiles, and otherwise whole."""
    inputs, preprocessed, result, texts = seen.inputs, seen.preprocessed, None, []
    digest = inputs.digest_without_python
    if inputs.is_plain:
        with meter.job(is_light=True), meter.timing("preprocessing"):
            texts = preprocessed.without_python if digest else preprocessed.whole()
    if digest:
        try:
            result = compiler.compile(texts)
        except StepFailed as failure:
            if not failure.is_the_codes:
                raise
            texts = preprocessed.whole()
    meter.facts["uses_python"] = not result and bool(seen.files_of(Origin.PYTHON))
    if not result:
        digest, result = inputs.digest, compiler.compile(texts)
    if inputs.is_plain:
        result = result._replace(messages=preprocessed.warnings() + result.messages)
    if digest and compiler.is_portable:
        Store(call.settings).put(_key(digest, compiler), result)
    elif digest:
        meter.facts["reason"] = "its object holds this build's paths, as with -G"
    return result


def _missed(seen: Inspection, call: Call, meter: Meter) -> str:
    """Records what a later miss can be compared with."""
    if not seen.inputs.digest:
        meter.facts["reason"] = "it reads what no preprocessor shows, like .incbin, a module or an options file"
        return "uncached"
    flags = nvcc.without_architectures(command_line.without_outputs(call.arguments))
    meter.facts["flags"] = digest_of(neutral(os.fsencode(" ".join(flags)), call.settings))[:16]
    meter.facts["files"] = seen.own_digests(call.settings)
    meter.facts.setdefault("uses_python", bool(seen.files_of(Origin.PYTHON)))
    meter.facts["uses_torch"] = bool(seen.files_of(Origin.TORCH))
    return "miss"


def _through_ccache(call: Call, key: str, meter: Meter) -> bool:
    """Whether it was a hit."""
    key_file, command = os.path.join(call.settings.job, "keys", str(os.getpid())), call.command
    write_file(key_file, key.encode())
    write_file(f"{key_file}.log", b"")
    if not command_line.writes_dependencies(command):
        # With the list of files, ccache hashes them whole and does not preprocess again.
        command = [*command, "-MD", "-MF", f"{key_file}.d"]
    variables = call.variables | {"CCACHE_EXTRAFILES": key_file, "CCACHE_STATSLOG": f"{key_file}.log"}
    meter.run_as_asked("compiler", [call.settings.ccache, *command], variables)
    return b"_cache_hit\n" in read_file(f"{key_file}.log")


def _write_object(result: Result, call: Call, files: list[str]) -> None:
    """And the list of the files that it depends on, if the call asks for that."""
    output = command_line.value_of(call.arguments, "-o")
    write_file(output, result.files[OBJECT])
    if command_line.writes_dependencies(call.arguments):
        place = command_line.value_of(call.arguments, "-MF") or f"{os.path.splitext(output)[0]}.d"
        target = command_line.value_of(call.arguments, "-MT") or _for_make(output)
        write_file(place, os.fsencode(f"{target} : " + " \\\n    ".join(map(_for_make, files)) + "\n"))
    sys.stderr.buffer.write(result.messages)


def _for_make(path: str) -> str:
    return re.sub(r"([ #])", r"\\\1", path).replace("$", "$$")
