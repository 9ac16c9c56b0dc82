"""The stored timings along a branch, and a chart of them."""

import math
from itertools import islice
from pathlib import Path

import msgspec

from wheelyard.config.project import Project
from wheelyard.errors import InputError
from wheelyard.perf.baselines import Baselines
from wheelyard.perf.estimate import typical


class Point(msgspec.Struct, frozen=True):
    commit: str
    seconds: float
    low: float
    high: float
    """The quartiles."""


def perf_history(
    project: Path | str = ".", *, config: Path | str | None = None, ref: str = "HEAD", last: int = 60
) -> dict[str, list[Point]]:
    """For each workload, oldest first."""
    baselines = Baselines(Project(project, config))
    history: dict[str, list[Point]] = {}
    for timings in reversed(list(islice(baselines.along(baselines.resolve(ref), first_parent=True), last))):
        for name, workload in timings.workloads.items():
            if runs := sorted(value for value in workload.seconds if 0 < value < math.inf):
                quarter = len(runs) // 4
                history.setdefault(name, []).append(Point(timings.commit, typical(runs), runs[quarter], runs[~quarter]))
    if not history:
        raise InputError(f"{ref} and its ancestors have no timings on {baselines.machine}", "Run `wheelyard perf run`.")
    return history


def history_svg(history: dict[str, list[Point]]) -> str:
    """A panel for each workload, whose scale starts at zero."""
    from wheelyard.generate.output import render

    panels = []
    for name, points in history.items():
        top, step = 1.1 * max(max(p.high, p.seconds) for p in points), 620 / max(1, len(points) - 1)
        dots = [
            {"point": p, "x": round(i * step, 1)}
            | {key: round(120 * (1 - getattr(p, key) / top), 1) for key in ("seconds", "low", "high")}
            for i, p in enumerate(points)
        ]
        panels.append({"name": name, "top": top, "dots": dots})
    return render("history.svg.j2", panels=panels)
