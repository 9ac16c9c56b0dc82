"""Hands the run's jobs to the compilers' launchers: by memory as well as cores, and the longest file first."""

import selectors
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from wheelyard.build.history import History

_MARGIN = 1.2
_TO_PREPROCESS = 300 * 10**6


class Limits(msgspec.Struct, frozen=True):
    jobs: int
    memory: float
    memory_if_unknown: int
    """For one job on a file that was never compiled here."""
    least_memory: int = 0
    """For any job, if the config says so."""


class _Request(msgspec.Struct):
    source: str
    started: float
    is_light: bool


class _Claim(msgspec.Struct, frozen=True, order=True):
    """The least is served first."""

    negative_seconds: float
    started: float
    memory: float


class JobServer:
    def __init__(self, limits: Limits, history: History) -> None:
        self._limits, self._history = limits, history
        self._waiting: dict[socket.socket, _Claim] = {}
        self._running: dict[socket.socket, _Claim] = {}
        self._selector = selectors.DefaultSelector()

    @contextmanager
    def serving(self) -> Iterator[str]:
        """The socket's path. Empty on Windows, where compilers have no launcher."""
        if sys.platform == "win32":
            yield ""
            return
        # The path of a socket is limited to about a hundred bytes.
        parent = tempfile.gettempdir() if len(bytes(Path(tempfile.gettempdir()))) < 70 else "/tmp"
        stop, stopped = socket.socketpair()
        with tempfile.TemporaryDirectory(dir=parent) as folder, socket.socket(socket.AF_UNIX) as listener, stopped:
            listener.bind(path := str(Path(folder, "jobs")))
            listener.listen(1024)
            thread = threading.Thread(target=self._serve, args=(listener, stopped), daemon=True)
            thread.start()
            try:
                yield path
            finally:
                stop.close()
                thread.join()

    def _serve(self, listener: socket.socket, stopped: socket.socket) -> None:
        with self._selector, listener:
            for source in (listener, stopped):
                self._selector.register(source, selectors.EVENT_READ, source)
            try:
                while stopped not in (ready := [key.data for key, _ in self._selector.select()]):
                    for connection in ready:
                        if connection is listener:
                            accepted = listener.accept()[0]
                            self._selector.register(accepted, selectors.EVENT_READ, accepted)
                        else:
                            self._read(connection)
                    self._admit()
            finally:
                for connection in [*self._waiting, *self._running]:
                    connection.close()

    def _read(self, connection: socket.socket) -> None:
        """A launcher sends one short request, and hangs up when it is done."""
        with suppress(OSError, msgspec.DecodeError):
            self._waiting[connection] = self._claim(msgspec.json.decode(connection.recv(1 << 16), type=_Request))
            return
        self._waiting.pop(connection, None)
        self._running.pop(connection, None)
        self._selector.unregister(connection)
        connection.close()

    def _claim(self, request: _Request) -> _Claim:
        limits, seconds = self._limits, self._history.seconds(request.source)
        if request.is_light:
            memory: float = _TO_PREPROCESS
        elif peak := self._history.memory(request.source):
            memory = max(peak * _MARGIN, limits.least_memory)
        else:
            memory = limits.memory_if_unknown
        # A new file may be the longest.
        return _Claim(-float("inf") if seconds is None else -seconds, request.started, memory)

    def _admit(self) -> None:
        """None overtakes the first in line, so that a large job never starves. One job runs whatever it needs."""
        while self._waiting and len(self._running) < self._limits.jobs:
            connection = min(self._waiting, key=self._waiting.__getitem__)
            needed = sum(claim.memory for claim in [self._waiting[connection], *self._running.values()])
            if self._running and needed > self._limits.memory:
                return
            self._running[connection] = self._waiting.pop(connection)
            with suppress(OSError):
                connection.send(b"+")
