"""The place and the log of one variant's build."""

import datetime
import itertools
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TextIO

import filelock
import msgspec
from packaging.version import Version

from wheelyard import process
from wheelyard.build.diagnosis import first_error
from wheelyard.build.tools import Tools
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources
from wheelyard.errors import FaultError, InputError
from wheelyard.files import cache_dir, remove_tree
from wheelyard.matrix.variant import Channel, Variant
from wheelyard.progress import Progress

_OFFLINE = re.compile(r"error sending request for url \((\S+)\)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """What all variants of one run share."""

    project: Project
    sources: Sources
    wheel_dir: Path
    channel: Channel
    build_tag: str
    label: str
    today: datetime.date
    progress: Progress
    log_dir: Path
    children: process.Children


class Job:
    def __init__(self, run: Run, variant: Variant, tools: Tools, folder: Path, log: TextIO) -> None:
        self.run = run
        self.project = run.project
        self.variant = variant
        self.settings = variant.settings
        self.tools = tools
        self.folder = folder
        self.source_copy = folder / "source"
        self.project_copy = self.source_copy / run.sources.project
        self.keep_log = False
        self._log = log

    def version_for(self, own: Version) -> Version:
        version = self.variant.version(own, self.run.channel, self.run.today)
        if self.run.label in (version.local or ""):
            return version
        return Version(f"{version}{'.' if version.local else '+'}{self.run.label}")

    def step(self, title: str) -> AbstractContextManager[None]:
        self._log.write(f"\n== {title}\n")
        return self.run.progress.step(self.variant.name, title)

    def note(self, text: str) -> None:
        self._log.write(f"note: {text}\n")
        self.run.progress.note(self.variant.name, text)

    def try_call(self, command: process.Command, env: Mapping[str, str], cwd: Path | None = None) -> str:
        """For a caller that has its own answer to a failure."""
        return process.run(command, cwd=cwd or self.folder, env=env, log=self._record, children=self.run.children)

    def call(self, what: str, command: process.Command, env: Mapping[str, str], cwd: Path | None = None) -> str:
        try:
            return self.try_call(command, env, cwd)
        except process.CommandError as error:
            output = _COLOUR.sub("", error.output)
            starved = "Killed signal" in output or "cannot allocate memory" in output.lower() or error.status == -9
            fix = "A process was killed, probably for want of memory: raise `memory-per-job`." * starved
            shown = first_error(output).replace(f"{self.project_copy}/", "")
            if offline := _OFFLINE.search(output):
                problem = f"{self.variant.name}: {what} failed: {offline[1]} cannot be reached"
                raise InputError(
                    problem, "Check the network, or name packages on disk with PIP_FIND_LINKS and PIP_NO_INDEX=1."
                ) from None
            raise self.failure(f"{what} failed:\n{shown or error.problem}", fix) from None

    def failure(self, problem: str, fix: str = "") -> FaultError:
        self.keep_log = True
        return FaultError(f"{self.variant.name}: {problem}", f"{fix}\nThe whole log is in {self._log.name}".lstrip())

    def forget_bytecode(self, folder: Path) -> None:
        """Python tells a changed file by its size and its second, and a quick edit can keep both."""
        shutil.rmtree(bytecode_folder() / folder.relative_to(folder.anchor), ignore_errors=True)

    def _record(self, line: str) -> None:
        line = _COLOUR.sub("", line)
        self._log.write(line + "\n")
        self.run.progress.output(self.variant.name, line)


def bytecode_folder() -> Path:
    """Environments are new each time, at paths that are not; so torch's modules compile only once."""
    return cache_dir("bytecode")


@contextmanager
def open_job(run: Run, variant: Variant, tools: Tools) -> Iterator[Job]:
    run.log_dir.mkdir(parents=True, exist_ok=True)
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    log_path = run.log_dir / f"{run.project.root.name}-{variant.name}-{stamp}.log"
    with _work_folder(variant) as folder, log_path.open("w", encoding="utf-8", errors="replace", buffering=1) as log:
        job = Job(run, variant, tools, folder, log)
        try:
            yield job
        finally:
            # Windows deletes no file that is open.
            log.close()
            if not job.keep_log:
                log_path.unlink(missing_ok=True)


@contextmanager
def _work_folder(variant: Variant) -> Iterator[Path]:
    """In the cache, so that uv can link packages from there and need not copy them."""
    for number in itertools.count():
        folder = cache_dir("work").resolve() / f"{variant.name}-{number}"
        lock = filelock.FileLock(f"{folder}.lock")
        with suppress(filelock.Timeout):
            lock.acquire(blocking=False)
            break
    try:
        # A run that was killed may have left it.
        remove_tree(folder)
        folder.mkdir()
        yield folder
    finally:
        remove_tree(folder)
        lock.release()
