"""Runs nvcc's steps in its place, each only if the cache lacks its result. docs/reuse.md says why that is safe."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from wheelyard.build.compiler.arguments import LATE_COLLECTION, is_inside, path_maps, value_of, without_options
from wheelyard.build.compiler.call import Call
from wheelyard.build.compiler.device_code import PROBE_FLAG, Program, without_counters
from wheelyard.build.compiler.inputs import digest_of, locked, read_file, write_file
from wheelyard.build.compiler.inspection import Inspection
from wheelyard.build.compiler.meter import Meter, StepFailed
from wheelyard.build.compiler.nvcc import Steps
from wheelyard.build.compiler.origins import Origin
from wheelyard.build.compiler.store import OBJECT, NotReplayable, Result, Store

_OWN_NAME = "\0"
_SOURCE_NAME = re.compile(rb'^(\s*\.file\s+\d+ ")([^"]*)', re.M)
_PTX, _STUB, _PLAIN_C = "-o", "--stub_file_name", "--gen_device_file_name"
_OUTPUT_OPTIONS = (_PTX, _STUB, _PLAIN_C, "-olto", "--gen_c_file_name")
_BEYOND_A_PROBE = ("g", "olto", "lto", "device-c", "O0", "Ofast-compile", "emit-optix-ir")
_LANGUAGE_VERSION = re.compile(r"--c\+\+\d+")
_SECONDS_THAT_DO_NOT_MATTER = 3
# cicc frees many small blocks at a time, and is quicker if malloc keeps them at hand.
_FOR_CICC = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=2000:glibc.malloc.mxfast=160:glibc.malloc.top_pad=16777216"}


class _Probe(NamedTuple):
    program: Program
    stub: bytes
    messages: bytes


class Replay:
    def __init__(self, steps: Steps, seen: Inspection, call: Call, meter: Meter) -> None:
        self._steps, self._seen, self._meter = steps, seen, meter
        self._variables, self._settings = call.variables, call.settings
        # Without a digest, the source reads something unseen.
        self._store = Store(call.settings if seen.inputs.digest else call.settings._replace(ccache=""))
        self._has_lines = any("-generate-line-info" in commands[0] for commands in steps.architectures)
        self.identity = os.fsencode(call.settings.toolchain) + b"\0" + _tools_identity(steps, call.variables)
        if self._has_lines:
            self.identity += self._neutral_path(os.fsencode(value_of(steps.front_end, "--orig_src_file_name")))
        if "--device-c" in steps.front_end:
            # Such an object's module has a name of its own, even if another's code is the same.
            self.identity += os.fsencode(os.path.basename(steps.folder))
        self.is_portable = True
        """False once a result holds one of this job's paths."""

    def compile(self, texts: list[bytes]) -> Result:
        """`texts` are those of the preprocessor's passes. If there are none, these are run."""
        from concurrent.futures import ThreadPoolExecutor

        steps, messages = self._steps, []
        with self._own_folder():
            with self._meter.job():
                for place, command in enumerate(steps.preprocess):
                    if texts:
                        write_file(value_of(command, "-o"), texts[place])
                    else:
                        messages.append(self._run(command, "preprocessing"))
                messages.append(self._cached(steps.front_end))
            with ThreadPoolExecutor(max(1, len(steps.architectures))) as pool:
                messages += pool.map(self._architecture, steps.architectures)
            with self._meter.job():
                messages += [self._run(steps.fatbinary, "compiler"), self._host()]
            data = read_file(os.path.join(steps.folder, OBJECT))
        self.is_portable = self.is_portable and os.fsencode(self._settings.job) not in data
        return Result({OBJECT: data}, b"".join(messages))

    def _architecture(self, commands: list[list[str]]) -> bytes:
        with self._meter.job():
            return b"".join(map(self._cached, commands))

    def _host(self) -> bytes:
        before = set(os.listdir(self._steps.folder))
        program, *arguments = self._steps.host
        compiler = os.path.realpath(shutil.which(program, path=self._variables.get("PATH")) or program)
        maps = path_maps(self._settings) if compiler in map(os.path.realpath, self._settings.maps_paths) else []
        tuning = [LATE_COLLECTION] if compiler in map(os.path.realpath, self._settings.gnu) else []
        messages = self._run([program, *maps, *tuning, *arguments], "compiler")
        # nvcc would have put anything else beside the object.
        if set(os.listdir(self._steps.folder)) != before | {OBJECT}:
            raise NotReplayable
        return messages

    def _words_of(self, command: list[str]) -> list[bytes]:
        """With the contents of the step's inputs, and not their names, which follow the architectures."""
        outputs = self._outputs_of(command)
        words = [self.identity, os.fsencode(os.path.basename(command[0]))]
        for word in command[1:]:
            if word in outputs:
                words.append(b"output")
            elif word.startswith(f"{self._steps.folder}/"):
                words.append(digest_of(read_file(word)).encode())
            else:
                words.append(os.fsencode(word))
        return words

    def _cached(self, command: list[str]) -> bytes:
        outputs, words = self._outputs_of(command), self._words_of(command)
        # Debug data and LTO code can hold this job's folder in forms that a search for it does not find.
        is_opaque = "-g" in command or ("-olto" in command and "-generate-line-info" in command)
        self.is_portable = self.is_portable and not is_opaque
        anywhere, here = digest_of(*words), digest_of(*words, os.fsencode(" ".join([os.getcwd(), *command])))
        for key in (here,) if is_opaque else (anywhere, here):
            if found := self._store.get(key):
                self.is_portable = self.is_portable and key == anywhere
                for place, data in found.files.items():
                    path = outputs[int(place)]
                    write_file(path, _with_marker(path, data, _OWN_NAME, path))
                return found.messages
        messages = self._across_torches(command) if self._may_probe(command) else self._run_step(command)
        files = {str(place): self._finished(path) for place, path in enumerate(outputs) if os.path.exists(path)}
        is_local = is_opaque or any(map(self._holds_own_path, files.values()))
        self.is_portable = self.is_portable and not is_local
        self._store.put(here if is_local else anywhere, Result(files, messages))
        return messages

    def _holds_own_path(self, data: bytes) -> bool:
        return os.fsencode(self._settings.job) in data or os.fsencode(self._steps.folder) in data

    def _may_probe(self, command: list[str]) -> bool:
        is_known = os.path.basename(command[0]) == "cicc" and {_PTX, _STUB, _PLAIN_C} <= set(command)
        is_known = is_known and not any(word.partition("=")[0].lstrip("-") in _BEYOND_A_PROBE for word in command)
        return (
            is_known
            and self._settings.probes
            and self._seen.inputs.is_plain
            and bool(self._seen.files_of(Origin.TORCH))
        )

    def _across_torches(self, cicc: list[str]) -> bytes:
        """Takes the PTX that another torch left, if a probe shows that it is of the same program."""
        words = self._words_of(
            [word for word in cicc if not word.endswith(".ii") and not _LANGUAGE_VERSION.fullmatch(word)]
        )
        # It has an entry once some torch has left PTX for these files of the project.
        own_key = digest_of(b"probe", *words, ascii(sorted(self._seen.own_digests(self._settings).items())).encode())
        ptx, stub, probe = value_of(cicc, _PTX), value_of(cicc, _STUB), None
        was_left = bool(self._store.get(own_key))
        if was_left and (probe := self._probe(cicc)) and (found := self._store.get(own_key + probe.program.digest)):
            write_file(ptx, probe.program.in_particular(found.files["ptx"]))
            write_file(stub, _with_marker(stub, probe.stub, _OWN_NAME, stub))
            self._meter.facts["shares_kernels"] = True
            return probe.messages
        started = time.monotonic()
        messages = self._run_step(cicc)
        if not was_left and _pays_to_probe(time.monotonic() - started, self._meter.seconds().get("cudafe++", 0)):
            probe = self._probe(cicc)
        if probe and without_counters(probe.stub) == without_counters(self._finished(stub)):
            general = probe.program.in_general(self._finished(ptx))
            if general and not self._holds_own_path(general):
                self._store.put(own_key + probe.program.digest, Result({"ptx": general}, b""))
                self._store.put(own_key, Result({}, b""))
        return messages

    def _probe(self, cicc: list[str]) -> _Probe | None:
        """None if it fails, as it does with a cicc that lacks the option."""
        aside = {
            path: os.path.join(self._steps.folder, f"probe-{os.path.basename(path)}") for path in self._outputs_of(cicc)
        }
        ptx, stub, plain_c = (aside[value_of(cicc, option)] for option in (_PTX, _STUB, _PLAIN_C))
        [source] = [word for word in cicc if word.endswith(".ii")]
        try:
            messages = self._run([*(aside.get(word, word) for word in cicc), PROBE_FLAG], "probing")
            with self._meter.timing("probing"):
                program = Program(self._finished(ptx), read_file(plain_c), read_file(source), has_lines=self._has_lines)
            return _Probe(program, self._finished(stub), messages)
        except StepFailed:
            return None
        finally:
            for path in filter(os.path.exists, aside.values()):
                os.unlink(path)

    def _outputs_of(self, command: list[str]) -> list[str]:
        options = [*_OUTPUT_OPTIONS, *(["--module_id_file_name"] if "--gen_module_id_file" in command else [])]
        return [path for option in options if (path := value_of(command, option)).startswith(self._steps.folder)]

    def _finished(self, path: str) -> bytes:
        """With -lineinfo, PTX names its sources by their whole paths, and cicc has no option to map them."""
        data = read_file(path)
        if path.endswith(".ptx") and b".file" in data:
            write_file(path, data := _SOURCE_NAME.sub(lambda line: line[1] + self._neutral_path(line[2]), data))
        return _with_marker(path, data, path, _OWN_NAME)

    def _neutral_path(self, path: bytes) -> bytes:
        """One at which there is no file, or ptxas would record that file's time."""
        settings, whole = self._settings, os.path.abspath(os.fsdecode(path))
        names = {
            settings.tree: "/wheelyard/source",
            f"{settings.job}/tree": "/wheelyard/source",
            os.getcwd(): "/wheelyard/build",
        }
        for folder, name in [*names.items(), *reversed(settings.neutral_names.items())]:
            if is_inside(whole, folder):
                return os.fsencode(name + whole.removeprefix(folder))
        return os.fsencode(whole)

    def _run_step(self, command: list[str]) -> bytes:
        """No later step reads cicc's plain C, which can be a hundred megabytes."""
        return self._run(without_options(command, (_PLAIN_C,)))

    def _run(self, command: list[str], what: str = "") -> bytes:
        tool = os.path.basename(command[0])
        return self._meter.run(what or tool, command, (_FOR_CICC if tool == "cicc" else {}) | self._variables)

    @contextmanager
    def _own_folder(self) -> Iterator[None]:
        """Its name follows from the command, since it can end up in the object. Equal commands take turns."""
        folder = self._steps.folder
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        with locked(f"{folder}.lock"):
            shutil.rmtree(folder, ignore_errors=True)
            os.mkdir(folder)
            try:
                yield
            finally:
                shutil.rmtree(folder, ignore_errors=True)


def _pays_to_probe(cicc_seconds: float, header_seconds: float) -> bool:
    """A probe reads the headers too, which takes it as long as it took cudafe++."""
    return cicc_seconds < _SECONDS_THAT_DO_NOT_MATTER or cicc_seconds > 2 * header_seconds


def _tools_identity(steps: Steps, variables: dict[str, str]) -> bytes:
    """The commands name nvcc's own version. Its tools have packages of their own, and are known by size and start."""
    commands = [steps.front_end, steps.fatbinary, *(command for group in steps.architectures for command in group)]
    parts = []
    for tool in sorted({command[0] for command in commands}):
        with open(shutil.which(tool, path=variables.get("PATH")) or tool, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            # A program's build ID lies near its start.
            parts += [str(size).encode(), file.read(1 << 16)]
    return digest_of(*parts).encode()


def _with_marker(path: str, data: bytes, old: str, new: str) -> bytes:
    """A stub names itself in its line markers, and its name follows the list of architectures."""
    if not path.endswith(".stub.c"):
        return data
    return data.replace(os.fsencode(f' "{old}"\n'), os.fsencode(f' "{new}"\n'))
