"""The place and the log of one variant's build."""

import datetime
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, TypeVar

import msgspec
from packaging.version import Version

from wheelyard import process
from wheelyard.build.diagnosis import first_error
from wheelyard.build.history import History, Setting, read_journal
from wheelyard.build.source.neighbours import Neighbours
from wheelyard.build.source.workcopy import WorkCopy
from wheelyard.build.tools import Tools
from wheelyard.build.workfolder import JOB_VARIABLE, forget_bytecode, work_folder
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources
from wheelyard.errors import FaultError, InputError, WheelyardError, listing
from wheelyard.matrix.variant import Channel, Variant
from wheelyard.progress import Progress

_OFFLINE = re.compile(r"error sending request for url \((\S+)\)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_MOST_STARTS = 10
Result = TypeVar("Result")


class IncompleteCopyError(FaultError):
    """The build reached for something that its copy lacks, so its result does not count."""


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """What all variants of one run share."""

    project: Project
    sources: Sources
    neighbours: Neighbours
    wheel_dir: Path
    channel: Channel
    build_tag: str
    label: str
    today: datetime.date
    progress: Progress
    log_dir: Path
    children: process.Children
    history: History
    job_server: str = ""
    """The socket at which compilers wait for their turn."""
    probing: frozenset[str] = frozenset()
    """The variants whose device code another torch of the matrix could share."""


class Share(msgspec.Struct, frozen=True):
    """What one shard compiles."""

    sources: list[str]
    defers: str
    """A pattern for the sources that are shared out."""


class Job:
    def __init__(self, run: Run, variant: Variant, tools: Tools, folder: Path, log: TextIO) -> None:
        self.run = run
        self.project = run.project
        self.variant = variant
        self.settings = variant.settings
        self.tools = tools
        self.folder = folder
        self.copy = WorkCopy(run.sources, run.neighbours, folder)
        self.source_copy = self.copy.root
        self.project_copy = self.copy.project
        self.keep_log = False
        self.share: Share | None = None
        self.seconds: dict[str, float] = {}
        """What each step took."""
        self.miss_reasons: dict[str, str] = {}
        self._log = log

    def version_for(self, own: Version) -> Version:
        version = self.variant.version(own, self.run.channel, self.run.today)
        if self.run.label in (version.local or ""):
            return version
        return Version(f"{version}{'.' if version.local else '+'}{self.run.label}")

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        self._log.write(f"\n== {title}\n")
        started = time.monotonic()
        with self.run.progress.step(self.variant.name, title):
            yield
        self.seconds[title.lower()] = round(self.seconds.get(title.lower(), 0) + time.monotonic() - started, 1)

    def remember_compiles(self) -> None:
        torch = f"{self.variant.torch}+{self.variant.accelerator}"
        setting = Setting(str(self.variant.python), torch, self.tools.toolchain)
        self.miss_reasons = self.run.history.add(read_journal(self.folder), setting)

    def note(self, text: str) -> None:
        self._log.write(f"note: {text}\n")
        self.run.progress.note(self.variant.name, text)

    def try_call(self, command: process.Command, env: Mapping[str, str], cwd: Path | None = None) -> str:
        """For a caller that has its own answer to a failure."""
        cwd = cwd or self.folder
        env = {**env, JOB_VARIABLE: str(self.folder), "PWD": str(cwd)}
        return process.run(command, cwd=cwd, env=env, log=self._record, children=self.run.children)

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

    def copy_project(self) -> None:
        for name in ("source", "tmp"):
            forget_bytecode(self.folder / name)
        self.copy.make(self.variant.python.tag)

    def copy_of(self, path: Path) -> Path:
        """One of the user's paths, in the copy. Installing a folder builds it there."""
        if not self.source_copy.exists():
            self.copy_project()
        return self.copy.place(path)

    def require_complete_copy(self) -> None:
        if self.copy.reached_for():
            raise IncompleteCopyError(f"{self.variant.name}: the build keeps reaching for more beside the project")

    def _record(self, line: str) -> None:
        line = _COLOUR.sub("", line)
        self._log.write(line + "\n")
        self.run.progress.output(self.variant.name, line)


def run_job(run: Run, variant: Variant, tools: Tools, work: Callable[[Job], Result]) -> Result:
    """Do `work` in a new job, and again in a fuller copy if it reached for something beside the project."""
    starts = 0
    while True:
        starts += 1
        with open_job(run, variant, tools) as job:
            try:
                return work(job)
            except WheelyardError:
                reached = job.copy.reached_for()
                if not reached or starts == _MOST_STARTS:
                    raise
                job.keep_log = False
                names = listing(os.path.relpath(path, run.project.root) for path in reached)
                job.note(f"the build reached for {names}; starting again with a copy of that")
                run.neighbours.add(reached)


@contextmanager
def open_job(run: Run, variant: Variant, tools: Tools) -> Iterator[Job]:
    run.log_dir.mkdir(parents=True, exist_ok=True)
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    log_path = run.log_dir / f"{run.project.root.name}-{variant.name}-{stamp}.log"
    with (
        work_folder(variant.name) as folder,
        log_path.open("w", encoding="utf-8", errors="replace", buffering=1) as log,
    ):
        job = Job(run, variant, tools, folder, log)
        try:
            yield job
        finally:
            job.copy.close()
            # Windows deletes no file that is open.
            log.close()
            if not job.keep_log:
                log_path.unlink(missing_ok=True)
