"""The steps of one variant's build, in order."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from wheelyard.build.compile import Workshop
from wheelyard.build.finish import finish, plan_for, vendor_for
from wheelyard.build.history import CacheStats, read_journal, seconds_by_source, seconds_by_tool
from wheelyard.build.job import Job
from wheelyard.build.jobs import Budget
from wheelyard.build.reuse.reuser import Reuser
from wheelyard.build.reuse.watch import Watch
from wheelyard.build.smoke import SmokeResult, SmokeTest
from wheelyard.build.verify import verify
from wheelyard.check.verdict import Verdict
from wheelyard.errors import listing
from wheelyard.files import copy_whole
from wheelyard.linkage.scan import scan
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.draft import Draft


class Built(msgspec.Struct, frozen=True):
    variant: str
    wheel: Path
    size: int
    seconds: float
    how: str
    """`built`, `reused` as it was, or `edited` from an earlier wheel."""
    cache: CacheStats
    smoke: SmokeResult
    check: Verdict
    step_seconds: dict[str, float] = {}
    compile_seconds: dict[str, float] = {}
    """By tool, summed over all jobs."""
    source_seconds: dict[str, float] = {}
    miss_reasons: dict[str, str] = {}
    """For each source that was compiled."""


class Turn(msgspec.Struct, frozen=True):
    """A variant's place among the others."""

    budget: Budget
    jobs: int
    after: threading.Event | None
    """Set once the objects that this variant shares are in the compiler cache."""
    compiled: threading.Event

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For its time to compile, and then for its jobs."""
        if self.after:
            self.after.wait()
        with self.budget.taking(self.jobs):
            yield


def build_variant(job: Job, turn: Turn, reuser: Reuser) -> Built:
    with turn.budget.taking(1):
        started = time.monotonic()
        finished, how = reuser.attempt(job)
    seconds = time.monotonic() - started
    if not finished:
        finished, compiling = _build(job, turn, reuser)
        seconds += compiling
    turn.compiled.set()
    with turn.budget.taking(1), job.step("Checking"), Wheel(finished) as wheel:
        started = time.monotonic()
        contents, test = scan(wheel), SmokeTest(job, wheel)
        verdict = verify(job, wheel, contents, test.environment)
        smoke = test.run(contents)
    reuser.keep(job, finished)
    for companion in finished.parent.glob("*.debug.zip"):
        copy_whole(companion, job.run.wheel_dir / companion.name)
    destination = copy_whole(finished, job.run.wheel_dir / finished.name)
    seconds = round(seconds + time.monotonic() - started, 1)
    verdict = msgspec.structs.replace(verdict, file=str(destination))
    compiles = [one for one in read_journal(job.folder) if one.outcome != "failed"]
    return Built(
        variant=job.variant.name,
        wheel=destination,
        size=wheel.size,
        seconds=seconds,
        how=how,
        cache=CacheStats.of(compiles if job.tools.ccache else []),
        smoke=smoke,
        check=verdict,
        step_seconds=job.seconds,
        compile_seconds=seconds_by_tool(compiles),
        source_seconds=seconds_by_source(compiles),
        miss_reasons=job.miss_reasons if job.tools.ccache else {},
    )


def _build(job: Job, turn: Turn, reuser: Reuser) -> tuple[Path, float]:
    with turn.waiting():
        started = time.monotonic()
        with job.step("Preparing"):
            job.copy_project()
            before = reuser.snapshot(job)
            workshop = Workshop(job)
        with job.step("Building"), Watch(job, is_on=before is not None) as watch:
            built = workshop.build(turn.jobs)
    turn.compiled.set()
    with turn.budget.taking(1), job.step("Repairing"), Wheel(vendor_for(job, workshop, built)) as wheel:
        contents = scan(wheel).raise_if_unreadable()
        plan, draft = plan_for(job, workshop, wheel, contents), Draft(wheel)
        if ignored := job.copy.ignored_files_in(wheel, contents.digests):
            job.note(f"the wheel holds files that git ignores: {listing(ignored, 100)}")
        key = reuser.record(job, draft, contents, before, watch) if before else ""
        return finish(job, workshop, draft, contents, plan, key), time.monotonic() - started
