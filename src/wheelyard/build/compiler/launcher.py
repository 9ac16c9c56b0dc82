"""Stands before every compiler of a build. Usage: SETTINGS COMPILER ARGUMENTS...

It makes the command the same in every job, keeps the host's headers out, and gives ccache a key that covers all
that the compiler would see.
"""

import os
import sys
from typing import NoReturn

from wheelyard.build.compiler import arguments as command_line
from wheelyard.build.compiler.settings import INSIDE_LAUNCHER, LauncherSettings

HOST_HEADERS_LOG = "host-headers"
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
    if program in settings.maps_paths:
        maps = [f"-ffile-prefix-map={folder}={name}" for folder, name in settings.neutral_names.items()]
        arguments = [*maps, f"-fdebug-prefix-map={os.getcwd()}=.", *arguments]
        # Otherwise gcc takes the name of its folder from this, links and all.
        variables["PWD"] = os.getcwd()
    is_cached = bool(is_one_object and settings.ccache)
    if is_cached or settings.host_allowed is not None:
        key = _inspect(program, arguments, variables, settings, is_nvcc=is_nvcc)
        if key and is_cached:
            _through_ccache([program, *arguments], key, variables, settings)
    _become([program, *arguments], variables)


def _inspect(
    program: str, arguments: list[str], variables: dict[str, str], settings: LauncherSettings, *, is_nvcc: bool
) -> str:
    """Refuse the host's headers, and return the key of the compile: empty if there is no safe one."""
    from wheelyard.build.compiler import inputs, nvcc

    sources, key = command_line.sources_of(arguments), ""
    for source in sources:
        own = [word for word in command_line.without_outputs(arguments) if word == source or word not in sources]
        try:
            if is_nvcc:
                plan = nvcc.plan_of([program, *own], source, variables)
            else:
                own = [word for word in own if word not in ("-c", "-S", *_PREPROCESSES_OTHERWISE)]
                plan = inputs.Plan(source, [[program, *own, "-E"]], "", variables)
            seen = inputs.inputs_of(plan, settings)
        except (inputs.PreprocessorError, UnicodeDecodeError, FileNotFoundError):
            _refuse_host_headers(source, _folders_named(arguments), settings)
            return ""
        _refuse_host_headers(source, seen.files, settings)
        key = seen.digest
    later = command_line.other_paths(command_line.without_outputs(arguments))
    if any(argument.startswith(_USES_MODULES) for argument in arguments) or not all(map(os.path.isfile, later)):
        return ""
    return key and inputs.with_files(key, later)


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

    # Python ignores this signal, and a program that it becomes would too.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(command[0], command, variables)
