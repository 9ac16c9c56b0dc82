"""Stands before every compiler of a build. Usage: SETTINGS COMPILER ARGUMENTS...

It makes the command the same in every job, keeps the host's headers out, and gives ccache a key that covers all
that the compiler would see.
"""

import os
import sys
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from wheelyard.build.compiler import arguments as command_line
from wheelyard.build.compiler.settings import INSIDE_LAUNCHER, LauncherSettings

if TYPE_CHECKING:
    from wheelyard.build.compiler.nvcc import DryRun

HOST_HEADERS_LOG = "host-headers"
STATS_LOG = "ccache-stats"
_HOST_FOLDERS = ("/usr/", "/lib/", "/lib64/")
_USES_MODULES = ("-fmodule", "-fprebuilt-module", "-fcxx-modules")
_PREPROCESSES_OTHERWISE = ("-M", "-MM", "-P", "-dM", "-E")


def main(settings_file: str, compiler: str, *given: str) -> NoReturn:
    settings = LauncherSettings.load(settings_file)
    program, *arguments = [*settings.compilers.get(compiler, [compiler]), *given]
    variables = dict(os.environ)
    is_nvcc = os.path.basename(program) == "nvcc"
    try:
        # A link's response file may be too long for a command line.
        if command_line.sources_of(expanded := command_line.with_files_expanded(arguments)):
            arguments = expanded
    except (ValueError, RecursionError):
        _become([program, *arguments], variables)
    if is_nvcc:
        arguments = command_line.for_nvcc(arguments, settings)
    arguments = command_line.with_targets_libraries(arguments, settings)
    sources = command_line.sources_of(arguments)
    if not sources or INSIDE_LAUNCHER in variables:
        _become([program, *arguments], variables)
    variables[INSIDE_LAUNCHER] = "1"
    # nvcc's own intermediate files have new names each time.
    is_one_object = command_line.compiles_only(arguments) and len(sources) == 1 and "tmpxft_" not in sources[0]
    if is_one_object:
        arguments = command_line.with_relative_inputs(arguments, settings)
        variables |= command_line.relative_search_variables(settings)
    # Otherwise gcc takes the name of its folder from this, links and all.
    variables["PWD"] = os.getcwd()
    if program in settings.maps_paths:
        arguments = [*command_line.path_maps(settings), *arguments]
    if is_nvcc and is_one_object:
        _through_steps(program, arguments, variables, settings)
    is_cached = bool(is_one_object and settings.ccache)
    if is_cached or settings.host_allowed is not None:
        for source in command_line.sources_of(arguments):
            key = _inspect(source, program, arguments, variables, settings).key
        if key and is_cached:
            _through_ccache([program, *arguments], key, variables, settings)
    _become([program, *arguments], variables)


class _Inspected(NamedTuple):
    key: str
    """Empty if there is no safe one."""
    files: list[str]
    dry_run: "DryRun | None"


def _inspect(
    source: str, program: str, arguments: list[str], variables: dict[str, str], settings: LauncherSettings
) -> _Inspected:
    """Find out what the compile of one source would see, and refuse the host's headers."""
    from wheelyard.build.compiler import inputs, nvcc

    sources, dry_run = command_line.sources_of(arguments), None
    own = [word for word in command_line.without_outputs(arguments) if word == source or word not in sources]
    try:
        if os.path.basename(program) == "nvcc":
            dry_run = nvcc.dry_run(program, own, nvcc.identity(arguments, variables, settings), variables, settings)
            plan = dry_run.plan(source)
            own += nvcc.flags_of_variables(variables)
        else:
            own = [word for word in own if word not in ("-c", "-S", *_PREPROCESSES_OTHERWISE)]
            plan = inputs.Plan(source, [[program, *own, "-E"]], "", variables)
        seen = inputs.inputs_of(plan, settings)
    except (inputs.PreprocessorError, ValueError, FileNotFoundError):
        _refuse_host_headers(source, _folders_named(arguments), settings)
        return _Inspected("", [], None)
    _refuse_host_headers(source, seen.files, settings)
    later = command_line.other_paths(own)
    if not seen.digest or any(word.startswith(_USES_MODULES) for word in own) or not all(map(os.path.isfile, later)):
        return _Inspected("", seen.files, dry_run)
    # A step's key has only its own command and its intermediate files.
    return _Inspected("" if later and dry_run else inputs.with_files(seen.digest, later), seen.files, dry_run)


def _through_steps(
    program: str, arguments: list[str], variables: dict[str, str], settings: LauncherSettings
) -> NoReturn:
    """Also with no cache, so that the object is the same either way. What is not understood is left to nvcc."""
    from wheelyard.build.compiler import nvcc, replay

    [source] = command_line.sources_of(arguments)
    arguments = nvcc.with_defaults(program, arguments, variables, settings)
    key, files, dry_run = _inspect(source, program, arguments, variables, settings)
    steps, output = dry_run.steps(source) if dry_run else None, nvcc.value_of(arguments, "-o")
    if not dry_run or not steps or not output or nvcc.needs_nvcc_itself(arguments, variables):
        _become([program, *arguments], variables)
    threads = variables.get("NVCC_THREADS", "")
    try:
        steps_run = replay.Replay(steps, dry_run.variables, settings, has_key=bool(key))
        result, was_cached = steps_run.object_for(key, max(1, int(threads) if threads.isdecimal() else 1))
    except replay.NotReplayable:
        _become([program, *arguments], variables)
    except replay.StepFailed as failure:
        sys.stderr.buffer.write(failure.messages)
        sys.exit(failure.status)
    dependencies = nvcc.value_of(arguments, "-MF") or f"{os.path.splitext(output)[0]}.d"
    if not command_line.writes_dependencies(arguments):
        dependencies = ""
    replay.write_object(result, output, dependencies, nvcc.value_of(arguments, "-MT") or output, files)
    if key and settings.ccache:
        with open(os.path.join(settings.job, STATS_LOG), "ab") as log:
            log.write(os.fsencode(f"# {source}\n{'direct_cache_hit' if was_cached else 'cache_miss'}\n"))
    sys.exit(0)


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
            sys.exit(f"{source}:1: error: it reads this machine's own headers ({real}), and the build has a floor")


def _through_ccache(command: list[str], key: str, variables: dict[str, str], settings: LauncherSettings) -> NoReturn:
    key_file = os.path.join(settings.job, "keys", str(os.getpid()))
    with open(key_file, "w", encoding="ascii") as file:
        file.write(key)
    if not command_line.writes_dependencies(command):
        # With the list of files, ccache hashes them whole and does not preprocess again.
        command = [*command, "-MD", "-MF", f"{key_file}.d"]
    _become([settings.ccache, *command], variables | {"CCACHE_EXTRAFILES": key_file})


def _become(command: list[str], variables: dict[str, str]) -> NoReturn:
    import signal

    if sys.platform != "win32":
        # Python ignores this signal, and a program that it becomes would too.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(command[0], command, variables)
