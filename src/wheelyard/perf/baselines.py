"""Timings that are kept for each commit and kind of machine."""

import platform
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from wheelyard.ci.repository import commit_of, require_repository
from wheelyard.config.project import Project
from wheelyard.errors import InputError
from wheelyard.index.stores import open_store
from wheelyard.parallel import usable_cpus
from wheelyard.perf.timings import Timings, parse_timings
from wheelyard.support.git import git


def _this_machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.is_file() else None
    return f"{platform.system()}-{model[1] if model else platform.machine()}-{usable_cpus()}"


class Baselines:
    def __init__(self, project: Project) -> None:
        self.repository, settings = require_repository(project), project.config.perf
        self.machine = re.sub(r"[\W_]+", "-", (settings.machine or _this_machine()).lower()).strip("-")
        self._prefix = f"{project.name}/{self.machine}/"
        own = self.repository / git(self.repository, "rev-parse", "--git-common-dir").strip() / "wheelyard-perf"
        place = settings.store if "://" in settings.store else project.root / settings.store if settings.store else own
        self._store = open_store(place)

    def resolve(self, name: str) -> str:
        if not (commit := commit_of(self.repository, name)):
            raise InputError(f"{name} is neither a file nor a commit", "In a shallow clone, fetch more history.")
        return commit

    def _key(self, commit: str, dirty: bool) -> str:
        return f"{self._prefix}{commit}{'-dirty' * dirty}.json"

    def load(self, commit: str, *, dirty: bool = False) -> Timings | None:
        found = self._store.read(self._key(commit, dirty))
        return parse_timings(found[0], self._key(commit, dirty)) if found else None

    def is_as_left(self, commit: str, state: str) -> bool:
        """Whether the tree differs from the commit only by what timing that commit left in it."""
        return (earlier := self.load(commit)) is not None and earlier.tree == state

    def save(self, timings: Timings) -> None:
        """A commit's other workloads stay. Those of other uncommitted changes do not."""
        key = self._key(timings.commit, timings.dirty)
        with self._store.exclusive():
            while True:
                found = self._store.read(key)
                others = parse_timings(found[0], key).workloads if found and not timings.dirty else {}
                sound = {name: workload for name, workload in timings.workloads.items() if not workload.failed}
                merged = msgspec.structs.replace(timings, workloads=timings.workloads | others | sound)
                if self._store.write(key, msgspec.json.encode(merged), found[1] if found else None):
                    return

    def along(self, commit: str, *, first_parent: bool = False) -> Iterator[Timings]:
        """Of the commit and its ancestors, nearest first."""
        stored = {key.removeprefix(self._prefix).removesuffix(".json") for key in self._store.keys(self._prefix)}
        order = "--first-parent" if first_parent else "--date-order"
        for ancestor in git(self.repository, "rev-list", order, commit, "--").split() if stored else ():
            if ancestor in stored and (timings := self.load(ancestor)):
                yield timings
