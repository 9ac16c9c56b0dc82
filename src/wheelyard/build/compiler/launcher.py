"""Stands before every compiler of a build. Usage: SETTINGS COMPILER ARGUMENTS...

It makes the command the same in every job, and hands the compiles of sources to `compiling`.
"""

import os
import sys
from contextlib import suppress
from typing import NoReturn

from wheelyard.build.compiler import arguments as command_line
from wheelyard.build.compiler.call import Call
from wheelyard.build.compiler.settings import INSIDE_LAUNCHER, LauncherSettings


def main(settings_file: str, compiler: str, *given: str) -> NoReturn:
    settings = LauncherSettings.load(settings_file)
    program, *arguments = [*settings.compilers.get(compiler, [compiler]), *given]
    call = Call(program, arguments, dict(os.environ), settings)
    # A file that cannot be read as the compiler would read it is left to the compiler.
    with suppress(ValueError, RecursionError):
        # A link's response file may be too long for a command line.
        if command_line.sources_of(expanded := command_line.with_files_expanded(arguments)):
            arguments = expanded
    if call.is_nvcc:
        arguments = command_line.for_nvcc(arguments, settings)
    call = call._replace(arguments=command_line.with_targets_libraries(arguments, settings))
    if program in settings.gnu and (jobs := call.variables.get("MAX_JOBS", "")).isdecimal():
        call = call._replace(arguments=command_line.with_link_jobs(call.arguments, int(jobs)))
    if not command_line.sources_of(arguments) or INSIDE_LAUNCHER in call.variables:
        _become(call)
    from wheelyard.build.compiler.compiling import compile_sources

    sys.exit(compile_sources(_as_in_every_job(call)))


def _as_in_every_job(call: Call) -> Call:
    settings, arguments = call.settings, call.arguments
    # Without PWD, gcc takes the name of its folder from the caller's, links and all.
    variables = call.variables | {INSIDE_LAUNCHER: "1", "PWD": os.getcwd()}
    if command_line.makes_one_object(arguments):
        arguments = command_line.with_relative_inputs(arguments, settings)
        variables |= command_line.relative_search_variables(settings)
    if call.program in settings.maps_paths:
        arguments = [*command_line.path_maps(settings), *arguments]
    return call._replace(arguments=arguments, variables=variables)


def _become(call: Call) -> NoReturn:
    import signal

    if sys.platform != "win32":
        # Python ignores this signal, and a program that it becomes would too.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(call.program, call.command, call.variables)
