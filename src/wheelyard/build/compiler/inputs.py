"""Finds out what a compile really sees, by asking the compiler's own preprocessor."""

import hashlib
import marshal
import os
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

from wheelyard.build.compiler import lookups
from wheelyard.build.compiler.settings import LauncherSettings

_READS_FILES_LATER = re.compile(rb"\.(?:incbin|include)(?:\s|\\t)*(?:\\?\"|$)", re.M | re.I)
_USES_MODULES = re.compile(rb"^(?:export )?(?:import|module)\b[^\n(=]*;", re.M)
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


class PreprocessorError(Exception):
    """The compile will fail too, with its own message."""


def inputs_of(plan: Plan, settings: LauncherSettings) -> Inputs:
    driver = _preprocess(_on_no_source(plan), plan.variables).stderr
    folders = lookups.search_list(os.fsdecode(driver))
    command = os.fsencode("\0".join([settings.toolchain, plan.description, *plan.passes[0]])) + driver
    contents = _Contents()
    key = digest_of(neutral(command, settings), contents.digest(plan.source))
    records = _Records(settings, key, contents)
    if known := records.find():
        return known
    digests, includes, is_known, is_listed = [key.encode()], lookups.Includes(set(), set(), set()), True, bool(folders)
    for command_line in plan.passes:
        done = _preprocess([*command_line, "-v", "-dI"], plan.variables)
        digests.append(digest_of(neutral(done.stdout, settings)).encode())
        for ours, theirs in zip(includes, lookups.read_includes(done.stdout, plan.source), strict=True):
            ours.update(theirs)
        is_known = is_known and b'# 1 "' in done.stdout and not _reads_more(done.stdout)
        is_listed = is_listed and lookups.search_list(os.fsdecode(done.stderr)) == folders
    if not is_known or any(os.path.exists(file + suffix) for file in includes.files for suffix in _PRECOMPILED):
        return Inputs("", sorted(includes.files))
    inputs = Inputs(digest_of(*digests), sorted(includes.files))
    if folders and is_listed and b"__has_include" not in command:
        with suppress(lookups.UnknownLookup, OSError):
            texts = [command, *(read_file(file) for file in includes.files)]
            precompiled = {file + suffix for file in includes.files for suffix in _PRECOMPILED}
            records.add(inputs, lookups.paths_tried(includes, folders, texts) | precompiled)
    return inputs


def with_files(digest: str, paths: list[str]) -> str:
    return digest_of(digest.encode(), *(hashlib.sha256(read_file(path)).digest() for path in paths))


def _reads_more(preprocessed: bytes) -> bool:
    """Whether the compiler or the assembler goes on to read files that the preprocessor did not."""
    return bool(_READS_FILES_LATER.search(preprocessed) or _USES_MODULES.search(preprocessed))


def neutral(text: bytes, settings: LauncherSettings) -> bytes:
    """The same in every job. ccache also hashes each file that was read, as it is."""
    text = text.replace(os.fsencode(os.getcwd()), b".").replace(os.fsencode(settings.tree), b"tree")
    for folder, name in reversed(settings.neutral_names.items()):
        text = text.replace(os.fsencode(folder), name.encode())
    return text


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


class _Contents:
    """What is at each path, read once."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}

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
                job, digest, files, present, absent = marshal.loads(read_file(path))
                if any(self._contents.digest(self._here(name, job)) != was for name, was in present):
                    continue
                if not any(os.access(self._here(name, job), os.F_OK) for name in absent):
                    os.utime(path)
                    return Inputs(digest, [self._here(name, job) for name in files])
        return None

    def add(self, inputs: Inputs, tried: set[str]) -> None:
        absent = {path for path in tried if not os.access(path, os.F_OK)}
        present = [(path, self._contents.digest(path)) for path in sorted(tried - absent)]
        os.makedirs(self._folder, exist_ok=True)
        staged = os.path.join(self._folder, f".{os.urandom(8).hex()}")
        with open(staged, "wb") as file:
            marshal.dump((self._job, inputs.digest, inputs.files, present, sorted(absent)), file)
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
