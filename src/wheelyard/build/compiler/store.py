"""Keeps objects and the results of steps in ccache, so that its size limit and its remote storage serve them too.

ccache stores only what a compiler makes. So the key is handed to it as a source file, and a stand-in compiler
hands back the result as its object. To look a result up, the stand-in fails.
"""

import marshal
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from wheelyard.build.compiler.settings import LauncherSettings

STAND_IN = 'test -e result && mv result object.o && echo "object.o: key.c" > object.d'
STAND_IN_PATH = "bin/store/gcc"
OBJECT = "object.o"


class NotReplayable(Exception):
    """The compiler itself must run after all."""


class Result(NamedTuple):
    files: dict[str, bytes]
    messages: bytes
    """The warnings that it printed."""


class Store:
    def __init__(self, settings: LauncherSettings) -> None:
        self._settings = settings

    def get(self, key: str) -> Result | None:
        if not self._settings.ccache:
            return None
        with self._folder(key) as folder:
            if not self._run_ccache(folder):
                return None
            with open(os.path.join(folder, "object.o"), "rb") as file:
                return Result(*marshal.load(file))

    def put(self, key: str, result: Result) -> None:
        if not self._settings.ccache:
            return
        with self._folder(key) as folder:
            with open(os.path.join(folder, "result"), "wb") as file:
                # Every Python reads this version.
                marshal.dump(tuple(result), file, 2)
            self._run_ccache(folder)

    @contextmanager
    def _folder(self, key: str) -> Iterator[str]:
        folder = tempfile.mkdtemp(dir=os.path.join(self._settings.job, "keys"))
        try:
            with open(os.path.join(folder, "key.c"), "w", encoding="ascii") as file:
                file.write(f"{key}\n")
            yield folder
        finally:
            shutil.rmtree(folder)

    def _run_ccache(self, folder: str) -> bool:
        compiler = os.path.join(self._settings.job, STAND_IN_PATH)
        command = [self._settings.ccache, compiler, "-MD", "-MF", "object.d", "-c", "key.c", "-o", "object.o"]
        # ccache would hash search paths, which name the job.
        env = {name: value for name, value in os.environ.items() if not name.endswith(("_PATH", "CPATH"))}
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, check=False).returncode == 0
