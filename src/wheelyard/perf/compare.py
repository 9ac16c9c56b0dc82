"""The gate: is the new code slower?"""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from wheelyard.errors import InputError
from wheelyard.perf.estimate import ratio_with_interval, typical
from wheelyard.perf.timings import Timings, Workload, parse_timings

if TYPE_CHECKING:
    from wheelyard.config.project import Project

FEWEST_RUNS = 5
# That any workload's interval misses its true change. A false alarm needs a miss on one side.
_RISK = 0.02


class Change(msgspec.Struct, frozen=True):
    workload: str
    verdict: Literal["regression", "faster", "within", "noisy", "not judged"]
    reason: str = ""
    old_seconds: float | None = None
    new_seconds: float | None = None
    change: float | None = None
    """0.12 is 12% slower."""
    low: float | None = None
    high: float | None = None
    one_sided: bool = False


class Comparison(msgspec.Struct, frozen=True):
    base: str
    new: str
    threshold: float
    changes: list[Change]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "regression"]

    @property
    def not_judged(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "not judged"]


def parse_threshold(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(%?)", text.strip())
    if not match or (not match[2] and 0 < float(match[1]) < 1):
        raise InputError(f"{text!r} is not a threshold", "Write it with its percent sign, like 5% or 0.5%.")
    return float(match[1]) / 100


def compare_timings(base: Timings, new: Timings, threshold: float = 0.05) -> Comparison:
    """A regression is a slowdown beyond the threshold whose interval leaves out zero."""
    if base.machine and new.machine and base.machine != new.machine:
        raise InputError(
            f"one side is from {base.machine}, and the other from {new.machine}",
            "If they are alike, set `perf.machine`.",
        )
    old = base.workloads
    # hyperfine names a workload by its command, which differs between an old and a new program.
    if len(old) == len(new.workloads) == 1 and not (base.commit or new.commit or "::" in next(iter(old))):
        old = dict(zip(new.workloads, old.values(), strict=True))
    names = list({**new.workloads, **old})
    if not names:
        raise InputError("neither side has any timings")
    changes = [_judge(name, old.get(name), new.workloads.get(name), threshold, _RISK / len(names)) for name in names]
    return Comparison(_title(base), _title(new), threshold, changes)


def _title(timings: Timings) -> str:
    return timings.commit[:12] + " with changes" * timings.dirty


def _judge(name: str, old: Workload | None, new: Workload | None, threshold: float, risk: float) -> Change:
    if not old or not new or (old.failed and not new.failed):
        return Change(
            name,
            "not judged",
            "it has no baseline" + ", for it failed there" * bool(old) if new else "it was not run",
            one_sided=True,
        )
    if old.command and new.command and old.command != new.command:
        return Change(name, "not judged", "its command has changed; time both with `perf run --base`")
    for side, workload in (("the baseline", old), ("the new side", new)):
        if workload.failed:
            return Change(name, "not judged", f"it failed on {side}")
        if not all(0 < value < math.inf for value in workload.seconds):
            return Change(name, "not judged", f"{side} has a time that is NaN, infinite or not above zero")
        if len(workload.seconds) < FEWEST_RUNS:
            return Change(name, "not judged", f"{side} has {len(workload.seconds)} runs, and needs {FEWEST_RUNS}")
    change, low, high = (ratio - 1 for ratio in ratio_with_interval(old.seconds, new.seconds, risk))
    measures = (typical(old.seconds), typical(new.seconds), change, low, high)
    if change > threshold and low > 0:
        return Change(name, "regression", "", *measures)
    if change > threshold:
        return Change(name, "noisy", "more runs would tell", *measures)
    return Change(name, "faster" if change < -threshold and high < 0 else "within", "", *measures)


def perf_compare(
    base: Path | str | None = None,
    new: Path | str | None = None,
    *,
    project: Path | str = ".",
    config: Path | str | None = None,
    threshold: str = "",
) -> Comparison:
    """Each side is a file or a commit. For `base`, the nearest ancestor that has timings stands in.

    By default `new` is the working tree, and `base` the commit before it.
    """
    from wheelyard.config.project import Project

    loaded = Project(project, config)
    limit = parse_threshold(threshold or loaded.config.perf.threshold)
    old, fresh = (parse_timings(Path(s).read_bytes(), str(s)) if s and Path(s).is_file() else None for s in (base, new))
    if not old or not fresh:
        old, fresh = _with_stored(loaded, old or base, fresh or new)
    result = compare_timings(old, fresh, limit)
    return msgspec.structs.replace(result, base=result.base or str(base), new=result.new or str(new))


def _with_stored(
    project: "Project", base: Timings | Path | str | None, new: Timings | Path | str | None
) -> tuple[Timings, Timings]:
    from wheelyard.perf.baselines import Baselines
    from wheelyard.perf.tree import tree_state

    if missing := [side for side in (base, new) if isinstance(side, Path | str) and str(side).endswith(".json")]:
        raise InputError(f"{missing[0]}: there is no such file")
    baselines = Baselines(project)
    fix = f"Timings are kept by machine; this one is {baselines.machine}. Run `wheelyard perf run --base COMMIT`."
    if not isinstance(new, Timings):
        commit = baselines.resolve(str(new or "HEAD"))
        state = "" if new else tree_state(baselines.repository)
        dirty = bool(state) and not baselines.is_as_left(commit, state)
        if not (new := baselines.load(commit, dirty=dirty)) or (dirty and new.tree != state):
            raise InputError(f"there are no timings of {commit[:12]}{' with its changes' * dirty}", fix)
    if isinstance(base, Timings):
        return base, new
    start = baselines.resolve(str(base or new.commit or "HEAD"))
    for timings in baselines.along(start):
        if new.dirty or timings.commit != new.commit:
            return timings, new
    raise InputError(f"there is no baseline at {start[:12]} or any ancestor", fix)
