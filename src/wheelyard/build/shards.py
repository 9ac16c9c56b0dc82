"""Compiles one machine's share of a variant into the compiler cache."""

import re
from collections import Counter
from functools import partial

import msgspec

from wheelyard.build.compile import Workshop
from wheelyard.build.history import CacheStats, Compile, read_journal
from wheelyard.build.job import Job, Run, Share, run_job
from wheelyard.build.tools import Tools
from wheelyard.check.findings import plural
from wheelyard.errors import FaultError, InputError, listing
from wheelyard.matrix.variant import Variant

# A guess is enough: it must only be the same on every machine.
_CPP_FILES_FOR_AN_ARCHITECTURE = 3


class Shard(msgspec.Struct, frozen=True):
    number: int
    """From 1."""
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise InputError(f"{text!r} is not a shard", "Write I/N with I from 1 to N, like 2/4.")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def sources_of(self, compiles: list[Compile]) -> list[str]:
        """The heaviest first, each to the shard that has least so far."""
        weights: Counter[str] = Counter()
        for one in compiles:
            weights[one.source] += _weight(one)
        loads, own = [0] * self.count, []
        for place, source in enumerate(sorted(weights, key=lambda source: (-weights[source], source))):
            # Generated names go in cycles, like forward and backward, so each round starts at another shard.
            first = place // self.count
            lightest = min(((first + step) % self.count for step in range(self.count)), key=loads.__getitem__)
            loads[lightest] += weights[source]
            if lightest + 1 == self.number:
                own.append(source)
        return own


class _Pass(msgspec.Struct, frozen=True):
    compiles: list[Compile]
    error: FaultError | None

    def with_outcome(self, *outcomes: str) -> list[Compile]:
        return [one for one in self.compiles if one.outcome in outcomes]


def compile_shard(run: Run, variant: Variant, tools: Tools, shard: Shard, jobs: int) -> None:
    """The backend runs twice, with empty objects for the files of others: to list the files, and to compile a share."""
    if not tools.ccache or variant.platform.system == "windows":
        raise InputError(f"{variant.name}: a shard compiles into the compiler cache, and this build has none")

    def run_backend(title: str, share: Share) -> _Pass:
        return run_job(run, variant, tools, partial(_run_backend, title=title, share=share, jobs=jobs))

    listings = {".*": run_backend("Listing the files", Share([], ".*"))}
    # It may run a program that it has just built.
    if listings[".*"].error and tools.toolkit:
        listings[r".*\.(cu|hip)"] = run_backend("Listing the kernels", Share([], r".*\.(cu|hip)"))
    defers = max(listings, key=lambda pattern: sum(map(_weight, listings[pattern].with_outcome("deferred"))))
    listed = listings[defers]
    if listed.error and not listed.with_outcome("deferred"):
        raise listed.error
    if listed.error:
        run.progress.note(
            variant.name, "the build stops early with empty objects; later files are left to the final build"
        )
    own = shard.sources_of(listed.with_outcome("deferred"))
    done = run_backend(f"Compiling shard {shard}", Share(own, defers)) if own else _Pass([], None)
    compiled = [one for one in done.with_outcome("hit", "miss", "uncached") if one.source in own]
    if done.error and (done.with_outcome("failed") or {one.source for one in compiled} != set(own)):
        raise done.error
    every = plural(len({one.source for one in listed.with_outcome("deferred")}), "file")
    run.progress.note(variant.name, f"shard {shard} has {len(own)} of {every}; cache hits: {CacheStats.of(compiled)}")
    if unseen := set(own) - {one.source for one in compiled}:
        run.progress.note(variant.name, f"the second run did not compile {listing(sorted(unseen))}")
    for one in done.with_outcome("uncached"):
        run.progress.note(variant.name, f"the final build must compile {one.source} again: {one.reason}")


def _weight(one: Compile) -> int:
    return 1 + _CPP_FILES_FOR_AN_ARCHITECTURE * len(one.architectures)


def _run_backend(job: Job, title: str, share: Share, jobs: int) -> _Pass:
    job.share, error = share, None
    with job.step(title):
        job.copy_project()
        workshop = Workshop(job)
        try:
            workshop.build(jobs)
        except FaultError as failure:
            job.require_complete_copy()
            error = failure
    return _Pass(read_journal(job.folder), error)
