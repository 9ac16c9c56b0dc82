"""Finds out what the compile of one source would see, and refuses the host's headers."""

import os
from typing import NamedTuple

from wheelyard.build.compiler import arguments as command_line
from wheelyard.build.compiler import nvcc
from wheelyard.build.compiler.call import Call
from wheelyard.build.compiler.inputs import (
    Inputs,
    Plan,
    Preprocessed,
    PreprocessorError,
    digest_of,
    inputs_of,
    neutral,
    read_file,
    with_files,
)
from wheelyard.build.compiler.meter import StepFailed
from wheelyard.build.compiler.origins import Origin
from wheelyard.build.compiler.settings import HOST_HEADERS_LOG, LauncherSettings

_HOST_FOLDERS = ("/usr/", "/lib/", "/lib64/")
_USES_MODULES = ("-fmodule", "-fprebuilt-module", "-fcxx-modules")
_PREPROCESSES_OTHERWISE = ("-M", "-MM", "-P", "-dM", "-E")


class Inspection(NamedTuple):
    inputs: Inputs
    """With no digest if there is no safe key."""
    preprocessed: Preprocessed
    dry_run: nvcc.DryRun | None

    def files_of(self, origin: Origin) -> list[str]:
        return [file for file in self.inputs.files if self.preprocessed.origins.of(file) is origin]

    def own_digests(self, settings: LauncherSettings) -> dict[str, str]:
        """Of the source, and of the project's headers that it reads."""
        digests: dict[str, str] = {}
        for file in filter(os.path.isfile, self.files_of(Origin.PROJECT)):
            # Generated files can share a name.
            name = name_of(file, settings)
            digests[name] = digest_of(digests.get(name, "").encode(), neutral(read_file(file), settings))[:32]
        return digests


def name_of(file: str, settings: LauncherSettings) -> str:
    """The same in every job, although a build's own folders may have random names."""
    place = command_line.place_in_tree(file, settings)
    return place if place and os.path.exists(os.path.join(settings.original, place)) else os.path.basename(file)


def inspect(source: str, call: Call) -> Inspection | None:
    """None if the preprocessor fails."""
    sources, settings, dry_run = command_line.sources_of(call.arguments), call.settings, None
    own = [word for word in command_line.without_outputs(call.arguments) if word == source or word not in sources]
    try:
        if call.is_nvcc:
            dry_run = nvcc.dry_run(call, own)
            plan = dry_run.plan(source)
            own += nvcc.flags_of_variables(call.variables)
        else:
            own = [word for word in own if word not in ("-c", "-S", *_PREPROCESSES_OTHERWISE)]
            plan = Plan(source, [[call.program, *own, "-E"]], "", call.variables)
        preprocessed = Preprocessed(plan, settings)
        seen = inputs_of(preprocessed, settings)
    except (PreprocessorError, ValueError, FileNotFoundError):
        _refuse_host_headers(source, _folders_named(call.arguments), settings)
        return None
    _refuse_host_headers(source, seen.files, settings)
    later = command_line.other_paths(own)
    # A step's key has only its own command and its intermediate files.
    is_unseen = any(word.startswith(_USES_MODULES) for word in own) or (later and dry_run)
    if not seen.digest or is_unseen or not all(map(os.path.isfile, later)):
        seen = Inputs("", seen.files)
    elif later:
        seen = Inputs(with_files(seen.digest, later), seen.files)
    return Inspection(seen, preprocessed, dry_run)


def _folders_named(arguments: list[str]) -> list[str]:
    """Where the preprocessor fails, the host's headers among the sysroot's are the likely cause."""
    named = [argument.removeprefix("-I").removeprefix("-isystem").removeprefix("=") for argument in arguments]
    return [f"{path}/" for path in named if "/include" in path and os.path.isdir(path)]


def _refuse_host_headers(source: str, files: list[str], settings: LauncherSettings) -> None:
    if settings.host_allowed is None:
        return
    folders = {folder: os.path.realpath(folder) + "/" for folder in set(map(os.path.dirname, files))}
    for file in files:
        real = folders[os.path.dirname(file)] + os.path.basename(file)
        real = os.path.realpath(real) if os.path.islink(real) else real
        # CMake keeps the sources of its own probes in a `share` folder.
        is_hosts = real.startswith(_HOST_FOLDERS) and not real.startswith("/usr/src/") and "/share/" not in real
        if is_hosts and not real.startswith(tuple(settings.host_allowed)):
            with open(os.path.join(settings.job, HOST_HEADERS_LOG), "ab") as log:
                log.write(os.fsencode(real) + b"\n")
            message = f"{source}:1: error: it reads this machine's own headers ({real}), and the build has a floor\n"
            raise StepFailed(1, os.fsencode(message))
