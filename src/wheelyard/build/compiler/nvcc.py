"""Reads the steps that nvcc would run."""

import os
import re
import shlex
import subprocess
from typing import NamedTuple

from wheelyard.build.compiler.arguments import (
    place_in_tree,
    sources_of,
    value_of,
    with_relative_inputs,
    without_options,
    without_outputs,
    without_threads,
)
from wheelyard.build.compiler.call import Call
from wheelyard.build.compiler.inputs import Plan, PreprocessorError, digest_of, neutral

_ASSIGNMENT = re.compile(r"(\w+)=(.*)")
_VARIABLE = re.compile(r"\$(\w+)")
_ARCHITECTURE_OPTIONS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
_FOLLOW_THE_VARIANT = ("-ccbin", "-I", "-isystem", "-std", "--std")
_FROM_TORCH = re.compile(r"-I|-isystem|-D(PYBIND11_|_GLIBCXX_USE_CXX11_ABI|TORCH_API_INCLUDE_EXTENSION_H|__CUDA_NO_)")
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
# The stubs that nvcc generates include these of its own, after the preprocessor's passes.
_STUB_HEADERS = ("crt/host_runtime.h", "fatbinary_section.h")
_RELOCATABLE = re.compile(r"(?<!\S)(-dc|--device-c|-rdc|--relocatable-device-code)\b")
_PYTHON_IN_NAME = re.compile(r"(cpython-|cp)3\d+t?")
_BEYOND_THE_STEPS = re.compile(
    # Intermediate files and reports. CMake reads `-v` to learn about the compiler.
    r"(?<!\S)--?(keep|save-temps|time|verbose|dryrun|output-directory|objdir-as|MP|fdevice-time-trace)"
    r"|(?<!\S)(?<!-Xptxas )(?<!--ptxas-options )-v(?!\S)"
    # What could be taken for an output, and options that lie in a file.
    r"|(?<!\S)-o\S|optf|options-file"
    # What the host's compiler would name after the intermediate object.
    r"|(-Xcompiler|--compiler-options)[ =]\S*-M|-fprofile-|--coverage"
)
_DEVICE_TOOLS = ("cicc", "ptxas")


class Steps(NamedTuple):
    """A compile of one source, in the order in which it can be run. Intermediate files lie in `folder`."""

    folder: str
    preprocess: list[list[str]]
    front_end: list[str]
    """cudafe++, which splits off the host's code."""
    architectures: list[list[list[str]]]
    """For each virtual architecture: cicc, and then ptxas for each real one."""
    fatbinary: list[str]
    host: list[str]


class DryRun(NamedTuple):
    commands: list[list[str]]
    variables: dict[str, str]
    folder: str

    def plan(self, source: str) -> Plan:
        passes = [without_outputs(command) for command in self.commands if "-E" in command and source in command]
        if not passes:
            raise PreprocessorError
        return Plan(source, passes, "\n".join(map(" ".join, self.commands)), self.variables)

    def steps(self, source: str) -> Steps | None:
        """None if there is a step that is not known, or if they do not fit together as expected."""
        *rest, host = self.commands
        by_tool: dict[str, list[list[str]]] = {}
        for command in rest:
            tool = "-E" if "-E" in command and source in command else os.path.basename(command[0])
            by_tool.setdefault(tool, []).append(command)
        counts = [len(by_tool.get(tool, ())) for tool in ("cudafe++", "fatbinary")]
        if by_tool.keys() - {"-E", "cudafe++", "fatbinary", *_DEVICE_TOOLS} or counts != [1, 1] or "-c" not in host:
            return None
        if "--gen_module_id_file" not in by_tool["cudafe++"][0] or _hides_stub_headers(host, self.variables):
            return None
        architectures = [
            [cicc, *(ptxas for ptxas in by_tool.get("ptxas", ()) if value_of(cicc, "-o") in ptxas)]
            for cicc in by_tool.get("cicc", ())
        ]
        if sum(map(len, architectures)) != sum(len(by_tool.get(tool, ())) for tool in _DEVICE_TOOLS):
            return None
        return Steps(self.folder, by_tool["-E"], by_tool["cudafe++"][0], architectures, by_tool["fatbinary"][0], host)


def flags_of_variables(variables: dict[str, str]) -> list[str]:
    return [word for name in _FLAG_VARIABLES for word in variables.get(name, "").split()]


def variables_without_threads(variables: dict[str, str]) -> dict[str, str]:
    named = [name for name in _FLAG_VARIABLES if name in variables]
    return variables | {name: " ".join(without_threads(variables[name].split(" "))) for name in named}


def _all_flags(call: Call) -> str:
    return " ".join([*call.arguments, *flags_of_variables(call.variables)])


def needs_nvcc_itself(call: Call) -> bool:
    return bool(_BEYOND_THE_STEPS.search(_all_flags(call))) or not value_of(call.arguments, "-o")


def with_defaults(call: Call) -> Call:
    """With the flags that this toolkit gets unless the project chose."""
    chosen, settings = _all_flags(call), call.settings
    # The choice may lie in an options file that was not read.
    if call.program != settings.nvcc or re.search("optf|options-file", chosen):
        return call
    added = []
    if settings.nvcc_version >= [13] and "compress" not in chosen:
        added.append("--compress-mode=size")
    if settings.nvcc_version >= [12, 9] and "frandom-seed" not in chosen:
        # Names that must differ between objects derive from it. Another architecture leaves it as it is.
        added.append(f"--frandom-seed={int(identity(call)[:7], 16)}")
    return call._replace(arguments=[*call.arguments, *added])


def identity(call: Call) -> str:
    """Tells one compile of a build from the others, and is the same in every checkout, for every Python and torch."""
    words = without_options(without_architectures(without_outputs(call.arguments)), _FOLLOW_THE_VARIANT)
    words = [word for word in words if not _FROM_TORCH.match(word)]
    words += [place_in_tree(source, call.settings) for source in sources_of(call.arguments)]
    if _RELOCATABLE.search(_all_flags(call)):
        # Two objects of one source may be linked together, and then their modules' names must differ.
        output = value_of(call.arguments, "-o")
        words.append(_PYTHON_IN_NAME.sub("", place_in_tree(output, call.settings) or output))
    return digest_of(*(neutral(os.fsencode(word), call.settings) for word in words))


def without_architectures(arguments: list[str]) -> list[str]:
    return without_options(arguments, _ARCHITECTURE_OPTIONS)


def architectures_of(arguments: list[str]) -> list[str]:
    """The virtual ones, each of which is compiled by itself."""
    return sorted(set(re.findall(r"(?:arch|architecture)[= ](?:compute|sm)_(\w+)", " ".join(arguments))))


def dry_run(call: Call, arguments: list[str]) -> DryRun:
    """`arguments` name one source and no output."""
    settings, variables = call.settings, call.variables
    [folder] = with_relative_inputs([os.path.join(settings.job, "nvcc", identity(call)[:16])], settings)
    command = [call.program, *arguments, "--dryrun", "--keep", "--keep-dir", folder, "-o", f"{folder}/object.o"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    variables, commands = dict(variables), []
    for line in (line.removeprefix("#$ ") for line in done.stderr.splitlines() if line.startswith("#$ ")):
        if assignment := _ASSIGNMENT.fullmatch(line):
            variables[assignment[1]] = assignment[2].strip()
            continue
        tool, *words = shlex.split(line)
        # nvcc leaves the rest to a shell, which would expand or redirect.
        if re.search(r"[$`]", " ".join(words)) or not {">", "<", "|", "&&", ";"}.isdisjoint(words):
            raise PreprocessorError
        tool = _VARIABLE.sub(lambda name: variables.get(name[1], ""), tool)
        commands.append([tool, *with_relative_inputs(words, settings)])
    if done.returncode or not commands:
        raise PreprocessorError
    return DryRun(commands, variables, folder)


def _hides_stub_headers(host: list[str], variables: dict[str, str]) -> bool:
    """Whether a folder that is searched first has another file under one of those names."""
    named = [word.removeprefix("-I") for word in host if word.startswith("-I")]
    for header in _STUB_HEADERS:
        found = [path for folder in named if os.path.exists(path := os.path.join(folder, header))]
        if found and not os.path.realpath(found[0]).startswith(os.path.realpath(variables.get("TOP", "/none"))):
            return True
    return False
