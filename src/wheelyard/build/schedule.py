"""Builds a project's variants, several at a time within one budget."""

import datetime
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.build.cache import using_cache
from wheelyard.build.history import History
from wheelyard.build.job import Run, run_job
from wheelyard.build.jobs import Budget, measure_resources
from wheelyard.build.jobserver import JobServer
from wheelyard.build.pipeline import Built, Turn, build_variant
from wheelyard.build.reuse.reuser import Reuser
from wheelyard.build.shards import Shard, compile_shard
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
    shard: str = ""
    """Like `2/4`: compile only that share of each variant into the compiler cache, and make no wheel."""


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
    run, resources = start_run(loaded, Path(wheel_dir), options, progress), measure_resources()
    budget = Budget(options.jobs or min(resources.jobs_for(variant) for variant in variants))
    server = JobServer(resources.limits_for(variants, options.jobs), run.history)
    with using_cache(progress), server.serving() as socket:
        run = msgspec.structs.replace(run, job_server=socket, probing=_worth_probing(loaded, variants, options))
        return _Schedule(run, variants, options, budget).build_all()


def _worth_probing(project: Project, variants: list[Variant], options: BuildOptions) -> frozenset[str]:
    """By the whole matrix, since its other variants may be built in other runs."""
    with_cuda = [variant for variant in variants if variant.accelerator and variant.accelerator.kind == "cuda"]
    if not with_cuda:
        return frozenset()
    matrix = expand(project, (), pull_request=options.pull_request).variants
    torches = Counter(toolkit for toolkit, _ in {(_toolkit_of(variant), variant.torch) for variant in matrix})
    return frozenset(variant.name for variant in with_cuda if torches[_toolkit_of(variant)] > 1)


def _toolkit_of(variant: Variant) -> str:
    return f"{variant.accelerator}-{variant.platform}"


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
        history=History(project.root),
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
    def __init__(self, run: Run, variants: list[Variant], options: BuildOptions, budget: Budget) -> None:
        self._run, self._variants, self._options, self._budget = run, variants, options, budget
        self._shard = Shard.parse(options.shard) if options.shard else None
        self._failures: dict[str, WheelyardError] = {}
        self._built: dict[str, Built] = {}
        self._reuser = Reuser(run, options.reuse, options.reuse_from)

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
        """A variant waits for the one whose objects or kernels it can take: that of the first Python, or torch."""
        firsts: dict[str, Variant] = {}
        waits_for: dict[str, Variant] = {}
        new_toolkits, new_torches, new_pythons = [], [], []
        for variant in variants:
            if variant.family in firsts:
                waits_for[variant.name] = firsts[variant.family]
                new_pythons.append(variant)
            elif variant.name in self._run.probing and _toolkit_of(variant) in firsts:
                waits_for[variant.name] = firsts[_toolkit_of(variant)]
                new_torches.append(variant)
            else:
                new_toolkits.append(variant)
            firsts.setdefault(variant.family, variant)
            firsts.setdefault(_toolkit_of(variant), variant)
        total, compiled = self._budget.total, {variant.name: threading.Event() for variant in variants}
        turns = []
        for group in (new_toolkits, new_torches, new_pythons):
            most_at_once = _MOST_AT_ONCE if group is new_pythons else total // _FEWEST_JOBS_FOR_A_FIRST_BUILD
            jobs = max(1, total // max(1, min(len(group), most_at_once)))
            for variant in group:
                after = compiled[waits_for[variant.name].name] if variant.name in waits_for else None
                turns.append((variant, Turn(self._budget, jobs, after, compiled[variant.name])))
        return turns

    def _build(self, variant: Variant, tools: Tools, turn: Turn) -> None:
        children = self._run.children
        try:
            if children.stopped:
                return
            if self._shard:
                with turn.waiting():
                    compile_shard(self._run, variant, tools, self._shard, turn.jobs)
            else:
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
