"""Times the project's workloads."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from wheelyard import process
from wheelyard.ci.repository import changed_files, check_out
from wheelyard.config.project import Project
from wheelyard.config.sources import git
from wheelyard.errors import FaultError, InputError, suggest
from wheelyard.files import scratch_dir
from wheelyard.perf.baselines import Baselines
from wheelyard.perf.compare import FEWEST_RUNS
from wheelyard.perf.timings import Timings, Workload
from wheelyard.progress import SILENT, Progress


def perf_run(
    project: Path | str = ".",
    *,
    config: Path | str | None = None,
    base: str = "",
    only: Sequence[str] = (),
    runs: int | None = None,
    progress: Progress = SILENT,
) -> list[Timings]:
    """The working tree's timings, after those of the commit `base` if there is one. Each is stored."""
    loaded = Project(project, config)
    settings = loaded.config.perf
    if not settings.workloads:
        raise loaded.mistake(
            "perf.workloads", "there is none", 'Add one like perf.workloads.train = "python train.py".'
        )
    for name in (name for name in only if name not in settings.workloads):
        raise InputError(f"there is no workload {name!r}", suggest(name, settings.workloads))
    if (runs := runs or settings.runs) < FEWEST_RUNS:
        raise InputError(f"{runs} runs are too few to compare", f"Use at least {FEWEST_RUNS}.")
    baselines = Baselines(loaded)
    sides = [(loaded.root, baselines.resolve("HEAD"), bool(changed_files(baselines.repository)))]
    with scratch_dir() as scratch:
        if base:
            commit = baselines.resolve(base)
            check_out(baselines.repository, commit, scratch / "base")
            _fill_submodules(baselines.repository, scratch / "base")
            sides.insert(0, (scratch / "base" / loaded.root.relative_to(baselines.repository), commit, False))
        folders = [folder for folder, _, _ in sides]
        for folder, commit, _ in sides if settings.setup else ():
            with progress.step(commit[:8], "Setting up"):
                for command in settings.setup:
                    _timed(command, folder, commit)
        measured = {}
        for name in only or settings.workloads:
            samples: list[list[float]] = [[] for _ in sides]
            with progress.step(name, f"Timing {runs} runs"):
                for round in range(-settings.warmup, runs):
                    # Each goes first in turn, so that a drift of the machine falls on both alike.
                    for side in range(len(sides))[:: 1 if round % 2 else -1]:
                        samples[side].append(_timed(settings.workloads[name], folders[side], sides[side][1]))
            measured[name] = [Workload(command=settings.workloads[name], seconds=s[settings.warmup :]) for s in samples]
    results = [
        Timings(
            commit=commit, dirty=dirty, machine=baselines.machine, workloads={n: w[side] for n, w in measured.items()}
        )
        for side, (_, commit, dirty) in enumerate(sides)
    ]
    for timings in results:
        baselines.save(timings)
    return results


def _fill_submodules(original: Path, clone: Path) -> None:
    """From the working tree's own, which need no network."""
    for line in git(clone, "ls-files", "--stage", "-z").split("\0"):
        if line.startswith("160000 ") and (original / (name := line.partition("\t")[2]) / ".git").exists():
            check_out(original / name, line.split()[1], clone / name)
            _fill_submodules(original / name, clone / name)


def _timed(command: str, folder: Path, commit: str) -> float:
    variables = os.environ | {"WHEELYARD_PERF_COMMIT": commit}
    started = time.perf_counter()
    try:
        process.run(process.shell(command), cwd=folder, env=variables, stdout=Path(os.devnull))
    except process.CommandError as error:
        raise FaultError(f"at {commit[:8]}, {error.problem}") from None
    return time.perf_counter() - started
