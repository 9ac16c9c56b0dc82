"""Asks a Python environment about itself."""

import os
import sys
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.errors import InputError

_QUESTIONS = """
import sys; sys.path[:] = filter(None, sys.path)
import json, os, platform, sysconfig
print(json.dumps({
    "executable": sys.executable,
    "python": "3.%d%s" % (sys.version_info[1], "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))),
    "build": sys.version,
    "include": sysconfig.get_path("include"),
    "paths": [path for path in sys.path if os.path.isdir(path)],
    "machine": platform.machine(),
    "glibc": platform.libc_ver()[1],
}))
"""


class Interpreter(msgspec.Struct, frozen=True):
    executable: str
    python: str
    """Like `3.14t`."""
    build: str
    include: str
    paths: list[str]
    machine: str
    glibc: str


def active_python(python: Path | str | None) -> Path | str:
    """By default the active environment's, which need not be the one that wheelyard is installed in."""
    chosen = python or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.executable
    if not Path(chosen).is_dir():
        return chosen
    on_windows = (Path(chosen, name) for name in ("Scripts/python.exe", "python.exe"))
    return next(filter(Path.is_file, on_windows), Path(chosen, "bin", "python"))


def ask_interpreter(python: Path | str | None) -> Interpreter:
    executable = active_python(python)
    try:
        answer = process.run([executable, "-c", _QUESTIONS])
        return msgspec.json.decode(answer.strip().rpartition("\n")[2], type=Interpreter)
    except (process.CommandError, msgspec.DecodeError):
        raise InputError(f"{executable} does not run as a Python 3 interpreter", "Name one with --python.") from None
