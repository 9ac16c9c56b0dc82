"""Finds out what a compile really sees, by asking the compiler's own preprocessor."""

import hashlib
import marshal
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from wheelyard.build.compiler import lookups, text
from wheelyard.build.compiler.origins import Origin, Origins
from wheelyard.build.compiler.settings import LauncherSettings

_READS_FILES_LATER = re.compile(rb"\.(?:incbin|include)(?:\s|\\t)*(?:\\?\"|$)", re.M | re.I)
_USES_MODULES = re.compile(rb"^(?:export )?(?:import|module)\b[^\n(=]*;", re.M)
_END_OF_LIST = b"End of search list.\n"
_VERBOSE_LINE = re.compile(rb"^(?:COMPILER_PATH|LIBRARY_PATH|COLLECT_GCC_OPTIONS)=.*\n", re.M)
_ABSENT, _FOLDER = b"", b"/"
_PRECOMPILED = (".gch", ".pch")
# Those of several Pythons and branches share one command.
_RECORDS_FOR_A_COMMAND = 16


class Plan(NamedTuple):
    """What the compiler's driver would do for one source."""

    source: str
    passes: list[list[str]]
    """The commands that preprocess it. nvcc has one for the host and one for each GPU architecture."""
    description: str
    """All else that decides the object."""
    variables: dict[str, str]


class Inputs(NamedTuple):
    digest: str
    """Of all that the compile depends on. Empty if that cannot be told."""
    files: list[str]
    is_plain: bool = False
    """Whether the preprocessor's output can be taken apart, and compiled in the source's place."""
    digest_without_python: str = ""
    """Of all that it depends on once Python's headers are left out. Empty if they cannot be."""


class PreprocessorError(Exception):
    """The compile will fail too, with its own message."""


class Preprocessed:
    """One source's passes, which run at most once."""

    def __init__(self, plan: Plan, settings: LauncherSettings) -> None:
        self.plan, self.origins = plan, Origins(settings)

    @cached_property
    def passes(self) -> list[subprocess.CompletedProcess[bytes]]:
        return [_preprocess([*command, "-v", "-dI"], self.plan.variables) for command in self.plan.passes]

    @cached_property
    def without_python(self) -> list[bytes]:
        """The text of each pass; none unless each can do without."""
        from wheelyard.build.compiler.pythonless import without_python

        texts = []
        for done in self.passes:
            if not (kept := without_python(text.read_unit(done.stdout), self.origins)):
                return []
            texts.append(text.joined(self.plan.source, kept))
        return texts

    def whole(self) -> list[bytes]:
        return [text.without_includes(done.stdout) for done in self.passes]

    def warnings(self) -> bytes:
        return b"".join(_VERBOSE_LINE.sub(b"", done.stderr.partition(_END_OF_LIST)[2]) for done in self.passes)


def inputs_of(preprocessed: Preprocessed, settings: LauncherSettings) -> Inputs:
    plan = preprocessed.plan
    driver = _preprocess(_on_no_source(plan), plan.variables).stderr
    folders = lookups.search_list(os.fsdecode(driver))
    command = os.fsencode("\0".join([settings.toolchain, plan.description, *plan.passes[0]])) + driver
    contents = _Contents()
    key = digest_of(neutral(command, settings), contents.digest(plan.source))
    records = _Records(settings, key, contents)
    if known := records.find():
        return known
    includes, is_known, is_listed = lookups.Includes(set(), set(), set()), True, bool(folders)
    for done in preprocessed.passes:
        for ours, theirs in zip(includes, lookups.read_includes(done.stdout, plan.source), strict=True):
            ours.update(theirs)
        is_known = is_known and b'# 1 "' in done.stdout and not _reads_more(done.stdout)
        is_listed = is_listed and lookups.search_list(os.fsdecode(done.stderr)) == folders
    if not is_known or any(os.path.exists(file + suffix) for file in includes.files for suffix in _PRECOMPILED):
        return Inputs("", sorted(includes.files))
    inputs = _digested(key, sorted(includes.files), preprocessed, settings)
    if folders and is_listed and not lookups.reaches_beyond_files(command):
        with suppress(lookups.UnknownLookup, OSError):
            texts = [read_file(file) for file in includes.files]
            precompiled = {file + suffix for file in includes.files for suffix in _PRECOMPILED}
            records.add(inputs, lookups.paths_tried(includes, folders, texts) | precompiled)
    return inputs


def _digested(key: str, files: list[str], preprocessed: Preprocessed, settings: LauncherSettings) -> Inputs:
    def digest(texts: list[bytes]) -> str:
        return digest_of(key.encode(), *(digest_of(neutral(one, settings)).encode() for one in texts))

    whole = [done.stdout for done in preprocessed.passes]
    inputs = Inputs(digest(whole), files, all(map(text.is_plain, whole)))
    has_both = {Origin.TORCH, Origin.PYTHON} <= set(map(preprocessed.origins.of, files))
    if inputs.is_plain and has_both and preprocessed.without_python:
        return inputs._replace(digest_without_python=digest(preprocessed.without_python))
    return inputs


def with_files(digest: str, paths: list[str]) -> str:
    return digest_of(digest.encode(), *(hashlib.sha256(read_file(path)).digest() for path in paths))


def _reads_more(preprocessed: bytes) -> bool:
    """Whether the compiler or the assembler goes on to read files that the preprocessor did not."""
    return bool(_READS_FILES_LATER.search(preprocessed) or _USES_MODULES.search(preprocessed))


def neutral(data: bytes, settings: LauncherSettings) -> bytes:
    """The same in every job. A stand-in starts with a NUL, so that no text of the user's can equal it."""
    data = data.replace(os.fsencode(os.getcwd()), b"\0cwd").replace(os.fsencode(settings.tree), b"\0tree")
    for folder, name in reversed(settings.neutral_names.items()):
        data = data.replace(os.fsencode(folder), b"\0" + name.encode())
    return data


def _on_no_source(plan: Plan) -> list[str]:
    """The command that shows the flags and the search list which the compiler has now, wrappers and all."""
    language = "c" if plan.source.endswith((".c", ".S", ".m")) else "c++"
    command = []
    rest = iter(plan.passes[0])
    for argument in rest:
        if argument == "-include":
            next(rest, None)
        elif argument != plan.source:
            command.append(argument)
        else:
            command += [os.devnull] if "-x" in command else ["-x", language, os.devnull]
    return [*command, "-v"]


def _preprocess(command: list[str], variables: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    # gcc translates the lines around its search list.
    env = variables | {"LANGUAGE": "C"}
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise PreprocessorError
    return done


def digest_of(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def write_file(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


@contextmanager
def locked(path: str) -> Iterator[None]:
    with open(path, "wb") as lock:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class _Contents:
    """What is at each path, read once."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}
        self._real_folders: dict[str, str] = {}

    def real_path(self, path: str) -> str:
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.realpath(path) if os.path.islink(path) else os.path.join(self._real_folders[folder], name)

    def digest(self, path: str) -> bytes:
        if path not in self._digests:
            try:
                self._digests[path] = hashlib.sha256(read_file(path)).digest()
            except OSError:
                self._digests[path] = _FOLDER if os.path.isdir(path) else _ABSENT
        return self._digests[path]


class _Records:
    """What the preprocessor gave for one command, each time with what was at the paths that it tried."""

    def __init__(self, settings: LauncherSettings, key: str, contents: _Contents) -> None:
        self._folder = os.path.join(settings.records, key)
        self._job, self._contents = settings.job, contents

    def find(self) -> Inputs | None:
        for path in self._newest_first():
            with suppress(OSError, EOFError, ValueError, TypeError):
                job, fields, present, absent, links = marshal.loads(read_file(path))
                if any(self._contents.digest(self._here(name, job)) != was for name, was in present):
                    continue
                if any(self._contents.real_path(self._here(name, job)) != self._here(was, job) for name, was in links):
                    continue
                if not any(os.access(self._here(name, job), os.F_OK) for name in absent):
                    os.utime(path)
                    inputs = Inputs(*fields)
                    return inputs._replace(files=[self._here(name, job) for name in inputs.files])
        return None

    def add(self, inputs: Inputs, tried: set[str]) -> None:
        absent = {path for path in tried if not os.access(path, os.F_OK)}
        present = [(path, self._contents.digest(path)) for path in sorted(tried - absent)]
        # gcc names a system header by its real path if that is shorter, and looks for its neighbours there.
        read = set(inputs.files)
        links = [(path, real) for path in tried - absent - read if (real := self._contents.real_path(path)) in read]
        os.makedirs(self._folder, exist_ok=True)
        staged = os.path.join(self._folder, f".{os.urandom(8).hex()}")
        with open(staged, "wb") as file:
            marshal.dump((self._job, tuple(inputs), present, sorted(absent), links), file)
        os.replace(staged, os.path.join(self._folder, inputs.digest))
        for old in self._newest_first()[_RECORDS_FOR_A_COMMAND:]:
            os.unlink(old)

    def _here(self, path: str, job: str) -> str:
        return self._job + path[len(job) :] if path.startswith(job) else path

    def _newest_first(self) -> list[str]:
        with suppress(OSError):
            entries = [entry for entry in os.scandir(self._folder) if not entry.name.startswith(".")]
            return [entry.path for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns)]
        return []
