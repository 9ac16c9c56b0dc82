"""Reads and rewrites the command line of gcc, clang or nvcc."""

import os
import re

from wheelyard.build.compiler.settings import LauncherSettings

# gcc first collects its garbage at twice this many kilobytes. Until then, torch's headers leave little of it.
LATE_COLLECTION = "--param=ggc-min-heapsize=1048576"
_SOURCE = re.compile(r".*\.(c|cc|cp|cpp|cxx|c\+\+|C|CPP|cu|m|mm|S)", re.DOTALL)
_OUTPUT_OPTIONS = ("-o", "--output-file", "-MF", "-MT", "-MQ", "-MJ", "--dependency-output", "--dependency-target-name")
_JOINED_TO_AN_OUTPUT = ("-o", "-MF", "-MT", "-MQ", "-Wp,-M")
_DEPENDENCY_FLAGS = {"-MD", "-MMD", "-MP", "--generate-dependencies-with-compile"}
_COMPILE_FLAGS = {"-c", "--compile", "-dc", "--device-c"}
_TAKES_A_VALUE = {"-include", "-imacros", "-D", "-U", "-x", "-Xcompiler", "-Xlinker", "-Xclang", "--pre-include"}
_JOINED_TO_A_FOLDER = ("-I", "-isystem=", "-isystem", "-iquote", "-idirafter", "")
_FOR_THE_PREPROCESSOR = (
    *("-I", "-i", "-D", "-U", "-L", "-Wl,", "-Wp,", "-Xlinker", "--sysroot", "--include", "--pre-include"),
    *("-ccbin", "--compiler-bindir", "-std", "--std"),
)
_FOR_ANOTHER_TOOL = re.compile(r"-X\w+|--\w+-options")
_SHORT_FOR_NVCC = {
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--output-file": "-o",
}
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def sources_of(arguments: list[str]) -> list[str]:
    return [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if _SOURCE.fullmatch(argument)
        and not argument.startswith("-")
        and before not in _OUTPUT_OPTIONS
        and before not in _TAKES_A_VALUE
    ]


def makes_one_object(arguments: list[str]) -> bool:
    """From a lasting source: nvcc's own intermediate files have new names each time."""
    sources = sources_of(arguments)
    compiles_only = not _COMPILE_FLAGS.isdisjoint(arguments) and {"-E", "-S", "-M", "-MM"}.isdisjoint(arguments)
    return compiles_only and len(sources) == 1 and "tmpxft_" not in sources[0]


def writes_dependencies(arguments: list[str]) -> bool:
    return any(argument in ("-MD", "-MMD") or argument.startswith("-Wp,-M") for argument in arguments)


def without_outputs(arguments: list[str]) -> list[str]:
    kept = without_options(arguments, _OUTPUT_OPTIONS)
    return [
        word
        for before, word in zip(["", *kept], kept, strict=False)
        if _FOR_ANOTHER_TOOL.fullmatch(before)
        or not (word in _DEPENDENCY_FLAGS or word.startswith(_JOINED_TO_AN_OUTPUT))
    ]


def without_options(arguments: list[str], options: tuple[str, ...]) -> list[str]:
    """Each of `options` has a value, in the next word or after `=`."""
    kept = []
    rest = iter(arguments)
    for argument in rest:
        if argument in options:
            next(rest, None)
        elif _FOR_ANOTHER_TOOL.fullmatch(argument):
            kept += [argument, next(rest, "")]
        elif argument.partition("=")[0] not in options:
            kept.append(argument)
    return kept


def without_threads(arguments: list[str]) -> list[str]:
    """nvcc's own threads would be outside the budget."""
    return [word for word in without_options(arguments, ("--threads", "-t")) if not re.fullmatch(r"-t\d+", word)]


def with_link_jobs(arguments: list[str], most: int) -> list[str]:
    """gcc's link-time optimiser would take every core. Its result is the same with any number."""
    if sources_of(arguments):
        return arguments
    rewritten = []
    for word in arguments:
        asked = re.fullmatch(r"-flto=(auto|\d+)", word)
        rewritten.append(f"-flto={most}" if asked and (asked[1] == "auto" or int(asked[1]) > most) else word)
    return rewritten


def value_of(command: list[str], option: str) -> str:
    return command[command.index(option) + 1] if option in command[:-1] else ""


def for_nvcc(arguments: list[str], settings: LauncherSettings) -> list[str]:
    """In the short spellings, and with the real host compiler in place of its wrapper."""
    rewritten: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option, equals, value = argument.rpartition("=")
        if _FOR_ANOTHER_TOOL.fullmatch(before):
            rewritten.append(argument)
        elif value in settings.compilers and option in ("", "-ccbin", "--compiler-bindir"):
            program, *flags = settings.compilers[value]
            rewritten += [option + equals + program, *(f"-Xcompiler={flag}" for flag in flags)]
        elif (name := argument.partition("=")[0]) in _OUTPUT_OPTIONS and equals:
            rewritten += [_SHORT_FOR_NVCC.get(name, name), argument.removeprefix(f"{name}=")]
        else:
            rewritten.append(_SHORT_FOR_NVCC.get(argument, argument))
    return without_threads(rewritten)


def with_targets_libraries(arguments: list[str], settings: LauncherSettings) -> list[str]:
    """When cross-compiling, the backend imports this machine's torch, and the linker needs the target's."""
    if not settings.target_site:
        return arguments
    own = f"(?:{re.escape(settings.site)}|{re.escape(settings.job)}/site)(?=/torch/lib|/nvidia/[^/]+/lib)"
    return [re.sub(own, lambda _: settings.target_site, argument) for argument in arguments]


def with_relative_inputs(arguments: list[str], settings: LauncherSettings) -> list[str]:
    """The paths of inputs end up in objects, and these are the same in every job."""
    rewritten = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option = next((option for option in _JOINED_TO_A_FOLDER if argument.startswith(f"{option}/")), None)
        if option is None or before in _OUTPUT_OPTIONS:
            rewritten.append(argument)
        else:
            rewritten.append(option + relative_path(argument.removeprefix(option), settings))
    return rewritten


def relative_search_variables(settings: LauncherSettings) -> dict[str, str]:
    return {
        name: os.pathsep.join(relative_path(entry, settings) for entry in os.environ[name].split(os.pathsep))
        for name in _SEARCH_VARIABLES
        if name in os.environ
    }


def relative_path(path: str, settings: LauncherSettings) -> str:
    """Only its start is replaced, since `..` after a link does not undo it."""
    here = os.getcwd()
    if not is_inside(here, settings.job):
        return path
    for folder, link in settings.links.items():
        if is_inside(path, folder) and not is_inside(here, folder):
            path = link + path.removeprefix(folder)
            break
    if not is_inside(path, settings.job):
        return path
    steps = []
    while not is_inside(path, here):
        here = os.path.dirname(here)
        steps.append("..")
    relative = "/".join(filter(None, [*steps, path.removeprefix(here).lstrip("/")])) or "."
    return f"./{relative}" if relative.startswith(("-", "@")) else relative


def place_in_tree(path: str, settings: LauncherSettings) -> str:
    """Empty for a path outside the project's tree."""
    whole, tree = os.path.realpath(path), os.path.realpath(settings.tree)
    return whole.removeprefix(f"{tree}/") if is_inside(whole, tree) else ""


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def with_files_expanded(arguments: list[str]) -> list[str]:
    """With the contents of each response file in its place."""
    expanded: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_nvccs = before in ("--options-file", "-optf")
        path = argument if is_nvccs else argument.removeprefix("@")
        if not (is_nvccs or argument.startswith("@")) or not os.path.isfile(path):
            expanded.append(argument)
            continue
        import shlex

        with open(path, "rb") as file:
            text = os.fsdecode(file.read())
        if is_nvccs and ("'" in text or "\\" in text):
            raise ValueError("nvcc has its own rules for these characters")
        if is_nvccs:
            expanded.pop()
        expanded += with_files_expanded(shlex.split(text))
    return expanded


def other_paths(arguments: list[str]) -> list[str]:
    """The files and folders that options name for a later stage, like a plug-in or the assembler's response file."""
    paths = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if before in _FOR_THE_PREPROCESSOR or argument.startswith(_FOR_THE_PREPROCESSOR) or "-prefix-map=" in argument:
            continue
        words = {*re.split(r"[=,@]", argument), *re.split(r"[=,@\s]", argument)}
        if argument.startswith("-") or _FOR_ANOTHER_TOOL.fullmatch(before):
            paths += [word for word in sorted(words) if word and os.path.exists(word)]
    return paths


def path_maps(settings: LauncherSettings) -> list[str]:
    """The flags that keep the builder's folders out of an object."""
    maps = [f"-ffile-prefix-map={folder}={name}" for folder, name in settings.neutral_names.items()]
    return [*maps, f"-fdebug-prefix-map={os.getcwd()}=."]
