"""Builds a project's variants, several at a time within one budget."""

import datetime
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.build.cache import using_cache
from wheelyard.build.job import Run, run_job
from wheelyard.build.jobs import Budget, measure_resources
from wheelyard.build.pipeline import Built, Turn, build_variant
from wheelyard.build.reuse.reuser import Reuser
from wheelyard.build.source.neighbours import Neighbours
from wheelyard.build.source.patches import find_patches
from wheelyard.build.tools import Tools, can_build_here, gather_tools
from wheelyard.check.verdict import validate_settings
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources
from wheelyard.errors import FaultError, InputError, WheelyardError, listing
from wheelyard.files import cache_dir
from wheelyard.matrix.axes import Platform
from wheelyard.matrix.expand import expand
from wheelyard.matrix.variant import Channel, Variant
from wheelyard.progress import SILENT, Progress
from wheelyard.wheel.name import checked_build_tag

# Each has environments and a copy of the project on disk.
_MOST_AT_ONCE = 8
TIME_LIMIT = "time limit"
_FEWEST_JOBS_FOR_A_FIRST_BUILD = 8


class BuildFailed(FaultError):
    """Some variants failed. `built` holds the others, whose wheels are in place."""

    def __init__(self, failures: dict[str, WheelyardError], built: list[Built], unfinished: Sequence[str] = ()) -> None:
        first, *rest = failures.values()
        super().__init__(first.problem, first.fix)
        self.exit_status = max(error.exit_status for error in (first, *rest))
        self.failures = failures
        self.built = built
        self.unfinished = list(unfinished)
        """The variants that were stopped, or never started."""


def time_is_up() -> FaultError:
    return FaultError("the time limit was reached", "Run it again: it resumes from the compiled objects.")


class BuildOptions(msgspec.Struct, frozen=True, kw_only=True):
    config: Path | str | None = None
    only: Sequence[str] = ()
    pull_request: bool = False
    channel: Channel = "local"
    build_tag: str = ""
    jobs: int | None = None
    """Compilers at once, in all variants together. Default: what the cores and the free memory allow."""
    keep_going: bool = False
    reuse: bool | None = None
    """Whether an earlier wheel may serve. Default: if `reuse_from` or the config's `reuse` is set."""
    reuse_from: Sequence[str] = ()
    """More earlier wheels: files, folders or the URLs of indexes."""
    time_limit: float | None = None
    """In seconds."""
    date: datetime.date | None = None
    """Of a nightly. Default: today, in UTC."""
    label: str = ""
    """To add to each version's label."""
    log_dir: Path | str | None = None
    """For the logs of failed builds. Default: in the cache."""


def build_wheels(
    project: Path | str = ".",
    wheel_dir: Path | str = "wheelhouse",
    options: BuildOptions | None = None,
    *,
    progress: Progress = SILENT,
) -> list[Built]:
    """Build, repair, check and smoke-test each variant that this machine can make."""
    options = options or BuildOptions()
    loaded = Project(project, options.config)
    loaded.require_build_files()
    variants = variants_for_here(loaded, options, progress)
    with using_cache(progress):
        return _Schedule(start_run(loaded, Path(wheel_dir), options, progress), variants, options).build_all()


def start_run(project: Project, wheel_dir: Path, options: BuildOptions, progress: Progress) -> Run:
    log_dir = Path(options.log_dir or cache_dir("logs")).absolute()
    sources = Sources(project, (wheel_dir, log_dir))
    return Run(
        project=project,
        sources=sources,
        neighbours=Neighbours(sources),
        wheel_dir=wheel_dir,
        channel=options.channel,
        build_tag=checked_build_tag(options.build_tag),
        label=options.label,
        today=options.date or datetime.datetime.now(datetime.UTC).date(),
        progress=progress,
        log_dir=log_dir,
        children=process.Children(),
    )


def variants_for_here(project: Project, options: BuildOptions, progress: Progress) -> list[Variant]:
    matrix = expand(project, options.only, pull_request=options.pull_request)
    here = [variant for variant in matrix.variants if can_build_here(variant)]
    elsewhere = listing(variant.name for variant in matrix.variants if not can_build_here(variant))
    if not here:
        raise InputError(
            f"this machine is {Platform.running()}, and cannot build {elsewhere}",
            "Build on that system, or name one with --on.",
        )
    for warning in [*matrix.warnings, *[f"left to other machines: {elsewhere}"] * bool(elsewhere)]:
        progress.note("matrix", warning)
    for variant in here:
        validate_settings(variant.settings.check, str(project.config_file))
        find_patches(project, variant.settings.patches)
    return here


class _Schedule:
    def __init__(self, run: Run, variants: list[Variant], options: BuildOptions) -> None:
        self._run, self._variants, self._options = run, variants, options
        self._failures: dict[str, WheelyardError] = {}
        self._built: dict[str, Built] = {}
        self._reuser = Reuser(run, options.reuse, options.reuse_from)
        resources = measure_resources()
        self._budget = Budget(options.jobs or min(resources.jobs_for(variant) for variant in variants))

    def build_all(self) -> list[Built]:
        tools = self._gather_tools()
        turns = self._turns([variant for variant in self._variants if variant.name in tools])
        with ThreadPoolExecutor(min(self._budget.total, _MOST_AT_ONCE)) as pool:
            futures = [pool.submit(self._build, variant, tools[variant.name], turn) for variant, turn in turns]
            try:
                if wait(futures, self._options.time_limit).not_done:
                    self._failures[TIME_LIMIT] = time_is_up()
            finally:
                self._run.children.stop()
        for future in futures:
            future.result()
        built = [self._built[variant.name] for variant in self._variants if variant.name in self._built]
        if self._failures:
            settled = self._built.keys() | self._failures.keys()
            raise BuildFailed(self._failures, built, [v.name for v in self._variants if v.name not in settled])
        return built

    def _gather_tools(self) -> dict[str, Tools]:
        """For every variant, so that nothing turns out to be missing after hours of compiling."""
        tools = {}
        for variant in self._variants:
            try:
                tools[variant.name] = gather_tools(self._run.project, variant, self._run.sources, self._run.progress)
            except WheelyardError as error:
                if not self._options.keep_going:
                    raise
                self._failures[variant.name] = error
        return tools

    def _turns(self, variants: list[Variant]) -> list[tuple[Variant, Turn]]:
        """Variants that differ only in Python share their objects: the first compiles, and the rest wait for it."""
        groups: dict[str, list[Variant]] = {}
        for variant in variants:
            groups.setdefault(variant.family, []).append(variant)
        total = self._budget.total
        side_by_side = max(1, min(len(groups), total // _FEWEST_JOBS_FOR_A_FIRST_BUILD))
        firsts, rest = [], []
        for first, *others in groups.values():
            compiled = threading.Event()
            firsts.append((first, Turn(self._budget, total // side_by_side, None, compiled)))
            share = max(1, total // max(1, min(len(variants) - len(groups), _MOST_AT_ONCE)))
            rest += [(other, Turn(self._budget, share, compiled, threading.Event())) for other in others]
        return firsts + rest

    def _build(self, variant: Variant, tools: Tools, turn: Turn) -> None:
        children = self._run.children
        try:
            if not children.stopped:
                build = partial(build_variant, turn=turn, reuser=self._reuser)
                self._built[variant.name] = run_job(self._run, variant, tools, build)
        except process.StoppedError:
            pass
        except WheelyardError as error:
            self._failures[variant.name] = error
            if not self._options.keep_going:
                children.stop()
        except BaseException:
            children.stop()
            raise
        finally:
            turn.compiled.set()
