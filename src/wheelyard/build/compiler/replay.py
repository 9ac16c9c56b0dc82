"""Runs nvcc's steps in its place, each only if the cache lacks its result. docs/reuse.md says why that is safe."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from wheelyard.build.compiler.arguments import is_inside, path_maps
from wheelyard.build.compiler.inputs import digest_of, read_file
from wheelyard.build.compiler.nvcc import Steps, value_of
from wheelyard.build.compiler.settings import LauncherSettings
from wheelyard.build.compiler.store import Result, Store

_OBJECT = "object.o"
_OWN_NAME = "\0"
_SOURCE_NAME = re.compile(rb'^(\s*\.file\s+\d+ ")([^"]*)', re.M)
_OUTPUT_OPTIONS = ("-o", "-olto", "--gen_c_file_name", "--stub_file_name", "--gen_device_file_name")


class StepFailed(Exception):
    def __init__(self, status: int, messages: bytes) -> None:
        self.status, self.messages = status, messages


class NotReplayable(Exception):
    """A step wrote something that nvcc would have put beside the object."""


class Replay:
    def __init__(self, steps: Steps, variables: dict[str, str], settings: LauncherSettings, *, has_key: bool) -> None:
        """Without `has_key`, the source reads something unseen, and no step is cached."""
        self._steps, self._variables, self._settings = steps, variables, settings
        self._store = Store(settings if has_key else settings._replace(ccache=""))
        self._toolchain = os.fsencode(settings.toolchain) + b"\0" + _tools_identity(steps, variables)
        if any("-generate-line-info" in commands[0] for commands in steps.architectures):
            self._toolchain += self._neutral_path(os.fsencode(value_of(steps.front_end, "--orig_src_file_name")))
        if "--device-c" in steps.front_end:
            # Such an object's module has a name of its own, even if another's code is the same.
            self._toolchain += os.fsencode(os.path.basename(steps.folder))
        self._is_portable = True
        """False once a result holds one of this job's paths."""

    def object_for(self, key: str, threads: int) -> tuple[Result, bool]:
        """The object, and whether it came from the cache whole."""
        key = digest_of(self._toolchain, key.encode())
        if found := self._store.get(key):
            return found, True
        with self._own_folder():
            result = self._compile(threads)
        if self._is_portable:
            self._store.put(key, result)
        return result, False

    def _compile(self, threads: int) -> Result:
        from concurrent.futures import ThreadPoolExecutor

        steps = self._steps
        with ThreadPoolExecutor(threads) as pool:
            messages = [*pool.map(self._run, steps.preprocess), self._cached(steps.front_end)]
            messages += pool.map(lambda commands: b"".join(map(self._cached, commands)), steps.architectures)
        messages.append(self._run(steps.fatbinary))
        before = set(os.listdir(steps.folder))
        program, *arguments = steps.host
        maps = path_maps(self._settings) if self._maps_paths(program) else []
        messages.append(self._run([program, *maps, *arguments]))
        if set(os.listdir(steps.folder)) != before | {_OBJECT}:
            raise NotReplayable
        data = read_file(os.path.join(steps.folder, _OBJECT))
        self._is_portable = self._is_portable and os.fsencode(self._settings.job) not in data
        return Result({_OBJECT: data}, b"".join(messages))

    def _maps_paths(self, compiler: str) -> bool:
        found = shutil.which(compiler, path=self._variables.get("PATH")) or compiler
        return os.path.realpath(found) in map(os.path.realpath, self._settings.maps_paths)

    def _cached(self, command: list[str]) -> bytes:
        """The key has the contents of the step's inputs, and not their names, which follow the architectures."""
        outputs = self._outputs_of(command)
        words = [self._toolchain, os.fsencode(os.path.basename(command[0]))]
        for word in command[1:]:
            if word in outputs:
                words.append(b"output")
            elif word.startswith(f"{self._steps.folder}/"):
                words.append(digest_of(read_file(word)).encode())
            else:
                words.append(os.fsencode(word))
        # Debug data and LTO code can hold this job's folder in forms that a search for it does not find.
        is_opaque = "-g" in command or ("-olto" in command and "-generate-line-info" in command)
        self._is_portable = self._is_portable and not is_opaque
        anywhere, here = digest_of(*words), digest_of(*words, os.fsencode(" ".join([os.getcwd(), *command])))
        for key in (here,) if is_opaque else (anywhere, here):
            if found := self._store.get(key):
                self._is_portable = self._is_portable and key == anywhere
                for place, data in found.files.items():
                    path = outputs[int(place)]
                    _write(path, _with_marker(path, data, _OWN_NAME, path))
                return found.messages
        messages = self._run(command)
        files = {str(place): self._finished(path) for place, path in enumerate(outputs) if os.path.exists(path)}
        own_paths = (os.fsencode(self._settings.job), os.fsencode(self._steps.folder))
        is_local = is_opaque or any(path in data for data in files.values() for path in own_paths)
        self._is_portable = self._is_portable and not is_local
        self._store.put(here if is_local else anywhere, Result(files, messages))
        return messages

    def _outputs_of(self, command: list[str]) -> list[str]:
        options = [*_OUTPUT_OPTIONS, *(["--module_id_file_name"] if "--gen_module_id_file" in command else [])]
        return [path for option in options if (path := value_of(command, option)).startswith(self._steps.folder)]

    def _finished(self, path: str) -> bytes:
        """With -lineinfo, PTX names its sources by their whole paths, and cicc has no option to map them."""
        data = read_file(path)
        if path.endswith(".ptx") and b".file" in data:
            _write(path, data := _SOURCE_NAME.sub(lambda line: line[1] + self._neutral_path(line[2]), data))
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

    def _run(self, command: list[str]) -> bytes:
        done = subprocess.run(
            command, env=self._variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
        if done.returncode < 0:
            # As gcc words it, so that a kill for want of memory is recognised.
            raise StepFailed(1, done.stdout + os.fsencode(f"nvcc error : Killed signal ended {command[0]}\n"))
        if done.returncode:
            raise StepFailed(done.returncode, done.stdout)
        return done.stdout

    @contextmanager
    def _own_folder(self) -> Iterator[None]:
        """Its name follows from the command, since it can end up in the object. Equal commands take turns."""
        folder = self._steps.folder
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        with open(f"{folder}.lock", "wb") as lock:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(folder, ignore_errors=True)
            os.mkdir(folder)
            try:
                yield
            finally:
                shutil.rmtree(folder, ignore_errors=True)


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


def _write(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def write_object(result: Result, output: str, dependencies: str, target: str, files: list[str]) -> None:
    """And the list of the files that it depends on, if `dependencies` names a place for that."""
    _write(output, result.files[_OBJECT])
    if dependencies:
        names = [re.sub(r"([ #])", r"\\\1", name).replace("$", "$$") for name in files]
        _write(dependencies, os.fsencode(f"{target} : " + " \\\n    ".join(names) + "\n"))
    sys.stderr.buffer.write(result.messages)
