"""Runs in every Python process of the build environment, on any supported Python, from a .pth file."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib.util
import json
import os
import re
import sys
import sysconfig
from typing import Any

_COPIES_FILES = re.compile(
    r"/(_?distutils/(file_util|dir_util)|setuptools/(__init__|command/(build_py|bdist_wheel))|wheel/wheelfile"
    r"|scikit_build_core/build/\w+|mesonpy/\w+|hatchling/builders/[\w/]+|flit_core/wheel|pdm/backend/(base|wheel)"
    r"|masonry/builders/\w+)\.py$"
)
# A launcher that waits holds about 20 MB.
_WAITING_FOR_A_JOB = 24
_MOST_WAITING = 128
_FINDS_FILES = re.compile(r"/(_?distutils|setuptools(_scm)?|vcs_versioning|scikit_build_core|hatchling|flit_core)/")


# In a virtual environment, `site` runs each .pth file twice, and a second hook would count each open again.
@functools.cache
def start(settings_file: str) -> None:
    with open(settings_file, "rb") as file:  # noqa: PTH123
        settings = json.load(file)
    # Importing torch makes many objects and little garbage.
    gc.set_threshold(200_000)
    sysconfig.get_config_vars().update(settings["config"])
    _compile_in_place()
    if "programs" in settings or "ninja" in settings:
        _watch_commands(settings.get("programs", {}), settings.get("ninja"))
    if importlib.util.find_spec("hatchling") and importlib.util.find_spec("pathspec"):
        _match_as_the_users_folder(settings["project"], settings["original"])
    if sys.platform == "linux":
        _trace(settings["trace"], settings["source"], settings["own"])


def _watch_commands(programs: dict[str, str], ninja: dict[str, str] | None) -> None:
    import subprocess

    # A project that asks ninja for fewer jobs than these has its reasons.
    usual, jobs = subprocess.Popen.__init__, os.environ.get("MAX_JOBS", "")

    def start_wrapper(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        words = [str(word) for word in args] if isinstance(args, (list, tuple)) else []
        # Without ninja, torch starts nvcc by its own path, and no variable can put a wrapper before it.
        if words and words[0] in programs:
            args = [programs[words[0]], *args[1:]]
        # As torch calls it. With all its files waiting at once, the job server can choose the longest.
        is_torchs = words == ["ninja", "-v", "-j", jobs] and jobs.isdecimal() and options.get("env")
        if ninja and is_torchs and _has_only_launchers(options.get("cwd") or ".", ninja["launchers"]):
            args = [*words[:-1], str(int(jobs) + min(int(jobs) * _WAITING_FOR_A_JOB, _MOST_WAITING))]
            options["env"] = {**options["env"], ninja["variable"]: f"{ninja['folder']}/{os.urandom(8).hex()}"}
        usual(self, args, *rest, **options)

    subprocess.Popen.__init__ = start_wrapper  # type: ignore[method-assign]


def _has_only_launchers(build_folder: str, launchers: str) -> bool:
    """A compiler that setup.py has chosen by its own path would not wait for its turn."""
    with contextlib.suppress(OSError), open(f"{build_folder}/build.ninja", "rb") as file:  # noqa: PTH123
        plan = os.fsdecode(file.read())
        compilers = re.findall(r"^(?:cxx|nvcc) = '?(.*)", plan, re.M)
        programs = set(re.findall(r"^ +command = (\S*)", plan, re.M))
        suffixes = set(re.findall(r"^build .*\.(\w+)$", plan, re.M))
        is_usual = programs <= {"$cxx", "$nvcc"} and suffixes <= {"c", "cc", "cpp", "cxx", "cu", "o"}
        return is_usual and all(compiler.startswith(launchers) for compiler in compilers)
    return False


def _compile_in_place() -> None:
    """Imports keep their bytecode in wheelyard's cache. What a build compiles on purpose belongs in `__pycache__`."""
    usual = importlib.util.cache_from_source

    def cache_from_source(*arguments: Any, **options: Any) -> str:
        prefix, sys.pycache_prefix = sys.pycache_prefix, None
        try:
            return usual(*arguments, **options)
        finally:
            sys.pycache_prefix = prefix

    importlib.util.cache_from_source = cache_from_source


def _match_as_the_users_folder(copy: str, original: str) -> None:
    """hatchling drops all of .gitignore if a pattern matches the project's whole path, as `.cache` does the copy's."""
    spec = importlib.import_module("pathspec").PathSpec
    usual = spec.match_file

    def match_file(self: Any, file: Any, *arguments: Any, **options: Any) -> Any:
        return usual(self, original if file == copy else file, *arguments, **options)

    spec.match_file = match_file


def _trace(log_file: str, source: str, own: list[str]) -> None:
    """Logs each file or folder that is opened, by a backend's packing code (P) or by other code (T)."""
    log = os.open(log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    identity = os.fstat(log).st_ino
    library, not_traced = os.path.dirname(os.__file__), (*own, sys.base_prefix + "/lib/python", "/proc/", "/dev/")  # noqa: PTH120

    def record(path: str, packer: re.Pattern[str]) -> None:
        if path.startswith(not_traced) or path.endswith("/_in_process.py"):
            return
        frame = sys._getframe()
        while frame.f_back and _is_passed_over(frame.f_code.co_filename, library):
            # It opens names relative to a descriptor, which the event does not show.
            if frame.f_code.co_name.startswith("_rmtree"):
                return
            frame = frame.f_back
        caller = frame.f_code.co_filename
        is_project = caller.startswith(source) or not caller.startswith("/")
        kind = "P" if packer.search(caller) and not is_project else "T"
        # A daemonising child closes every descriptor, and another file may then get this one.
        if os.fstat(log).st_ino == identity:
            os.write(log, os.fsencode(f"{kind}{path}\0"))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            with contextlib.suppress(OSError, TypeError):
                path = os.path.abspath(os.fsdecode(arguments[0] or "."))  # noqa: PTH100
                record(path, _COPIES_FILES if event == "open" else _FINDS_FILES)

    sys.addaudithook(hook)


def _is_passed_over(file: str, library: str) -> bool:
    """The standard library acts for whoever called it."""
    return file == __file__ or (file.startswith(("<frozen", library)) and "-packages/" not in file)
