"""Guesses, with no preprocessor, which sources start with the same headers. A wrong guess costs only time."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelyard.build.compiler.inputs import read_file
from wheelyard.build.compiler.pythonless import NAMES_PYTHON

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(?:<(.*?)>|"(.*?)")', re.M)
_TORCHS = ("torch/", "ATen/", "c10/")


class Opening(NamedTuple):
    includes: list[str]
    """Those that do not lie beside the source, as far as the first of torch's."""
    uses_python: bool


def opening_of(source: str) -> Opening:
    includes = []
    for name in _includes(source, set()):
        includes.append(name)
        if name.startswith(_TORCHS):
            break
    return Opening(includes, bool(NAMES_PYTHON.search(_code(source))))


def _includes(file: str, seen: set[str]) -> Iterator[str]:
    for angled, quoted in _INCLUDE.findall(_code(file)):
        nearby = os.path.realpath(os.path.join(os.path.dirname(file), os.fsdecode(quoted)))
        if not os.path.isfile(nearby):
            yield os.fsdecode(angled or quoted)
        elif nearby not in seen:
            seen.add(nearby)
            yield from _includes(nearby, seen)


def _code(file: str) -> bytes:
    return read_file(file) if os.path.isfile(file) else b""
