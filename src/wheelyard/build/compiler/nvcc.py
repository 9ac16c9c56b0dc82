"""Reads the steps that nvcc would run."""

import re
import shlex
import subprocess

from wheelyard.build.compiler.arguments import without_outputs
from wheelyard.build.compiler.inputs import Plan, PreprocessorError

_ASSIGNMENT = re.compile(r"(\w+)=(.*)")
_TEMPORARY_NAME = re.compile(r"tmpxft_[\da-f]+_[\da-f]+")


def plan_of(command: list[str], source: str, variables: dict[str, str]) -> Plan:
    done = subprocess.run(
        [*_without_threads(command), "--dryrun"], env=variables, capture_output=True, text=True, check=False
    )
    variables, steps, passes = dict(variables), [], []
    for line in (line.removeprefix("#$ ") for line in done.stderr.splitlines() if line.startswith("#$ ")):
        if assignment := _ASSIGNMENT.fullmatch(line):
            variables[assignment[1]] = assignment[2].strip()
            continue
        steps.append(_TEMPORARY_NAME.sub("tmpxft", line))
        if " -E " in line and source in (words := shlex.split(line)):
            passes.append(without_outputs(words))
    if done.returncode or not passes:
        raise PreprocessorError
    return Plan(source, passes, "\n".join(steps), variables)


def _without_threads(command: list[str]) -> list[str]:
    """With threads, nvcc lists each step with a redirection. They do not change the object."""
    kept = []
    rest = iter(command)
    for argument in rest:
        if argument in ("--threads", "-t"):
            next(rest, None)
        elif not re.fullmatch(r"(--threads=|-t=?)\d+", argument):
            kept.append(argument)
    return kept
