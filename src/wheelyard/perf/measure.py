"""Times the project's workloads."""

import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from wheelyard import process
from wheelyard.ci.repository import check_out
from wheelyard.config.project import Project
from wheelyard.errors import FaultError, InputError, suggest
from wheelyard.files import scratch_dir
from wheelyard.perf.baselines import Baselines
from wheelyard.perf.compare import FEWEST_RUNS
from wheelyard.perf.timings import Timings, Workload
from wheelyard.perf.tree import tree_state
from wheelyard.progress import SILENT, Progress
from wheelyard.support.git import git, index_entries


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
    head, state = baselines.resolve("HEAD"), tree_state(baselines.repository)
    dirty = bool(state) and not baselines.is_as_left(head, state)
    if dirty:
        progress.note("perf", "there are changes or untracked files, so these timings are kept apart from the commit's")
    sides = [(loaded.root, head, dirty)]
    with scratch_dir() as scratch:
        if base:
            commit = baselines.resolve(base)
            check_out(baselines.repository, commit, scratch / "base")
            _fill_submodules(baselines.repository, scratch / "base")
            sides.insert(0, (scratch / "base" / loaded.root.relative_to(baselines.repository), commit, False))
        if not sides[0][0].is_dir():
            raise InputError(f"the project's folder does not exist at {base}")
        for folder, commit, _ in sides if settings.setup else ():
            with progress.step(commit[:8], "Setting up"):
                for command in settings.setup:
                    _timed(command, folder, commit)
        measured = {}
        for name in only or settings.workloads:
            with progress.step(name, f"Timing {runs} runs"):
                measured[name] = _in_turns(
                    settings.workloads[name], sides, settings.warmup, runs, partial(progress.note, name)
                )
    results = [
        Timings(
            commit=commit,
            dirty=dirty,
            tree=tree_state(baselines.repository) if folder == loaded.root else "",
            machine=baselines.machine,
            workloads={name: each[side] for name, each in measured.items()},
        )
        for side, (folder, commit, dirty) in enumerate(sides)
    ]
    for timings in results:
        baselines.save(timings)
    return results


def _in_turns(
    command: str, sides: list[tuple[Path, str, bool]], warmup: int, runs: int, complain: Callable[[str], None]
) -> list[Workload]:
    samples: list[list[float]] = [[] for _ in sides]
    working = list(range(len(sides)))
    for round in range(-warmup, runs):
        # Each goes first in turn, so that a drift of the machine falls on both alike.
        for side in working[:: 1 if round % 2 else -1]:
            try:
                samples[side].append(_timed(command, *sides[side][:2]))
            except FaultError as error:
                complain(error.problem)
                working.remove(side)
    return [Workload(command=command, seconds=s[warmup:], failed=side not in working) for side, s in enumerate(samples)]


def _fill_submodules(original: Path, clone: Path) -> None:
    """From the repositories that git keeps of them, which need no network."""
    if not (clone / ".gitmodules").is_file():
        return
    listed = git(clone, "config", "--file=.gitmodules", "--list", "-z")
    names = {path: name for name, path in re.findall(r"submodule\.([^\n]+)\.path\n([^\0]+)", listed)}
    for path, (mode, commit) in index_entries(clone).items():
        if mode == "160000" and path in names:
            kept = original / git(original, "rev-parse", "--git-path", f"modules/{names[path]}").strip()
            if source := next((p for p in (kept, original / path / ".git") if p.is_dir()), None):
                check_out(source, commit, clone / path)
                _fill_submodules(source, clone / path)


def _timed(command: str, folder: Path, commit: str) -> float:
    variables = os.environ | {"WHEELYARD_PERF_COMMIT": commit}
    started = time.perf_counter()
    try:
        process.run(process.shell(command), cwd=folder, env=variables, stdout=Path(os.devnull))
    except process.CommandError as error:
        raise FaultError(f"at {commit[:8]}, {error.problem}") from None
    return time.perf_counter() - started
