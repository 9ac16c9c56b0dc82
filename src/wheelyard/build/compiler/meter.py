"""Takes a compile's jobs from the run's budget, and records what it spent."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wheelyard.build.compiler.settings import NINJA_FAILED, LauncherSettings

JOURNAL = "compiles"
_SIGNS_OF_A_SHORTAGE = (b"Killed signal", b"out of memory", b"allocate memory", b"No space left")


class StepFailed(Exception):
    def __init__(self, status: int, messages: bytes) -> None:
        self.status, self.messages = status, messages

    @property
    def is_the_codes(self) -> bool:
        """False if the machine ran out of something, or the build is stopping."""
        return bool(self.messages) and not any(sign in self.messages for sign in _SIGNS_OF_A_SHORTAGE)


class Meter:
    def __init__(self, source: str, settings: LauncherSettings) -> None:
        self._source, self._settings = source, settings
        self._started = time.time()
        self._seconds: list[tuple[str, float]] = []
        self.facts: dict[str, Any] = {}
        """The other fields of `history.Compile`."""

    @contextmanager
    def job(self, *, is_light: bool = False) -> Iterator[None]:
        """Waits for its turn. The job is held for as long as the connection is open, so a killed compile frees it."""
        if not self._settings.queue or sys.platform == "win32":
            yield
            return
        import socket

        with socket.socket(socket.AF_UNIX) as queue:
            queue.connect(self._settings.queue)
            request = {"source": self._source, "started": self._started, "is_light": is_light}
            queue.sendall(json.dumps(request).encode() + b"\n")
            if not queue.recv(1) or os.path.exists(os.environ.get(NINJA_FAILED, "")):
                raise StepFailed(1, b"")
            yield

    @contextmanager
    def timing(self, what: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._seconds.append((what, time.monotonic() - started))

    def run(self, what: str, command: list[str], variables: dict[str, str]) -> bytes:
        """What the command printed."""
        with self.timing(what):
            done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        _raise_if_failed(done.returncode, command[0], done.stdout)
        return done.stdout

    def run_as_asked(self, what: str, command: list[str], variables: dict[str, str]) -> None:
        """With the caller's streams, and the pipes of make's job server."""
        with self.job(), self.timing(what):
            _raise_if_failed(subprocess.call(command, env=variables, close_fds=False), command[0], b"")

    def seconds(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for what, spent in self._seconds:
            totals[what] = totals.get(what, 0) + spent
        return totals

    def write(self, outcome: str) -> None:
        seconds = self.seconds()
        entry = {"source": self._source, "outcome": outcome, "seconds": seconds, "memory": _peak_memory(), **self.facts}
        with open(os.path.join(self._settings.job, JOURNAL), "ab", buffering=0) as journal:
            journal.write(json.dumps(entry).encode() + b"\n")


def _raise_if_failed(status: int, program: str, messages: bytes) -> None:
    if status < 0:
        # As gcc words it, so that a kill for want of memory is recognised.
        how = "Killed signal" if status == -9 else f"signal {-status}"
        raise StepFailed(1, messages + os.fsencode(f"error: {how} ended {program}\n"))
    if status:
        raise StepFailed(status, messages)


def _peak_memory() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
