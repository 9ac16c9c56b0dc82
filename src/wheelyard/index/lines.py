"""Works out the install lines. The landing page and `serve` only show them.

Each command names one index. With two, pip would let either win, and uv would stop at a host that answers 403.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import msgspec

from wheelyard.catalog.releases import Catalog
from wheelyard.index.entries import ANY
from wheelyard.index.jobs import Job, accelerators_of
from wheelyard.index.state import Cell, Outcome, Registry, Resolution, Setup
from wheelyard.index.torchsource import FROM_DEPENDENCY_INDEX, pinned_torch, torch_source
from wheelyard.wheel.requirements import project_of

TOP, WANTED = "@TOP@", "@WANTED@"
"""Stand for the index's URL, which only the reader knows, and for the row's own requirement."""
_NEEDS_NOTHING = Outcome(has_pages=True)


class Lines(msgspec.Struct, frozen=True, array_like=True):
    pip: str
    uv: str
    pyproject: str


class Row(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One choice that the index offers."""

    project: str
    channel: str
    platform: str
    python: str
    torch: str
    accelerator: str
    version: str
    wanted: str
    lines: int
    """A place in the list of lines, which many rows share."""


class Offered(msgspec.Struct):
    rows: list[Row] = []
    lines: list[Lines] = []

    def pip_line(self, row: Row, top: str) -> str:
        return self.lines[row.lines].pip.replace(WANTED, row.wanted).replace(TOP, top)


def offered_by(registry: Registry) -> Offered:
    writer, offered = _Writer(registry.resolved_with), Offered()
    for channel, current in registry.channels.items():
        accelerators = accelerators_of(current)
        for project, summary in current.projects.items():
            has_labels = any("+" in cell.version for cell in summary.cells)
            for cell in summary.cells:
                # `==1.0` would also take `1.0+cpu`.
                wanted = f"{project}{'===' if has_labels and '+' not in cell.version else '=='}{cell.version}"
                torch = cell.torch.replace(ANY, "any") or "none"
                for job, accelerator in _jobs_shown(channel, project, cell, accelerators, current.resolutions):
                    for platform, python, lines in writer.choices(job, current.resolutions):
                        row = Row(project, channel, platform, python, torch, accelerator, cell.version, wanted, lines)
                        offered.rows.append(row)
    offered.lines = list(writer.places)
    return offered


def _jobs_shown(
    channel: str, project: str, cell: Cell, accelerators: list[str], resolutions: dict[str, Resolution]
) -> list[tuple[Job, str]]:
    """An unlabelled wheel is offered for each accelerator if that decides what it brings in."""
    if cell.accelerator or not cell.needs:
        return [(Job(channel, project, cell, cell.accelerator or "cpu"), cell.accelerator or "any")]
    jobs = [Job(channel, project, cell, accelerator) for accelerator in accelerators]
    found = [resolutions.get(job.key, Resolution()).outcomes for job in jobs]
    if len(set(found)) == 1 and not any(outcome.torch for outcome, _ in found[0]):
        return [(Job(channel, project, cell, "cpu"), "any")]
    return [(job, job.accelerator) for job in jobs]


class _Writer:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.places: dict[Lines, int] = {}
        self._known: dict[object, int] = {}

    @cached_property
    def _catalog(self) -> Catalog:
        from wheelyard.config.catalogfile import load_catalog

        return load_catalog()

    def choices(self, job: Job, resolutions: dict[str, Resolution]) -> Iterator[tuple[str, str, int]]:
        """Platforms and Pythons, each with its lines. They are named one by one only where they differ."""
        cell = job.cell
        if not cell.needs:
            yield cell.platform, _python_name(cell), self._place(job, cell.platform, _NEEDS_NOTHING)
            return
        from wheelyard.index.targets import targets_of

        targets = targets_of(cell)
        by_platform: dict[str, dict[str, int]] = defaultdict(dict)
        for outcome, served in resolutions.get(job.key, Resolution()).outcomes:
            for platform, python in map(str.split, served):
                by_platform[platform][python] = self._place(job, platform, outcome)
        first = next(iter(by_platform.values()), {})
        if all(by_platform.get(target.platform) == first for target in targets):
            by_platform = {cell.platform: first}
        for platform, by_python in by_platform.items():
            if len(set(by_python.values())) == 1 and by_python.keys() == {target.python for target in targets}:
                by_python = {_python_name(cell): next(iter(by_python.values()))}
            yield from ((platform, python, place) for python, place in by_python.items())

    def _place(self, job: Job, platform: str, outcome: Outcome) -> int:
        key = (job.channel, job.accelerator, job.cell.accelerator, job.cell.torch, platform, outcome)
        if key not in self._known:
            url = f"{TOP}{job.channel}/{job.folder}/"
            lines = (
                self._in_one_step(url, outcome) if outcome.has_pages else self._in_steps(url, job, platform, outcome)
            )
            self._known[key] = self.places.setdefault(lines, len(self.places))
        return self._known[key]

    def _in_one_step(self, url: str, outcome: Outcome) -> Lines:
        wanted = [WANTED, *outcome.prereleases]
        return Lines(
            f"pip install {' '.join(wanted)} --index-url {url}",
            f"uv pip install {' '.join(wanted)} --default-index {url}",
            self._pyproject(url, wanted),
        )

    def _in_steps(self, url: str, job: Job, platform: str, outcome: Outcome) -> Lines:
        """torch from its index, then this index's wheels, then the rest. What is installed by then stays."""
        torch, index = self._torch(job, platform, outcome)
        own = [WANTED, *outcome.own]
        steps = [(torch, index)] if index else []
        steps += [(["--no-deps", *own], url), ([*own, *torch], self._setup.dependency_index)]

        def line(tool: str, flag: str) -> str:
            commands = []
            for words, only in steps:
                quoted = [f'"{word}"' if re.search(r"[<>*,!]", word) else word for word in words]
                commands.append(" ".join([tool, "install", *quoted, *([flag, only] if only else [])]))
            return " && ".join(commands)

        is_usual = re.fullmatch(r"cpu|cu\d+", job.accelerator) and "dev" not in " ".join(torch)
        pyproject = self._pyproject(url, [*own, *torch], index, list(map(project_of, torch)) if is_usual else [])
        return Lines(line("pip", "--index-url"), line("uv pip", "--default-index"), pyproject)

    def _torch(self, job: Job, platform: str, outcome: Outcome) -> tuple[list[str], str]:
        """The requirements on torch's family, and the index to take them from first, if any."""
        asked, version = list(outcome.torch), pinned_torch(job.cell.torch, outcome.torch)
        if not asked and not version:
            return [], FROM_DEPENDENCY_INDEX
        index = torch_source(self._setup, self._catalog, job.accelerator, platform, job.cell.torch, asked)
        others = [line for line in asked if project_of(line) != "torch"]
        if version.count(".") > 1:
            # A wheel's metadata cannot name torch's accelerator, so the line does. Not every CPU build has a label.
            label = f"+{job.accelerator}" if index and job.accelerator != "cpu" else ""
            return [f"torch=={version}{label}", *others], index
        ranges = [line for line in asked if line not in others]
        return [*(ranges or [f"torch=={version}.*" if version else "torch"]), *others], index

    def _pyproject(self, url: str, wanted: list[str], torch_index: str = "", tied: list[str] | None = None) -> str:
        """uv takes a project from the first index that has a page for it. Only `tied` ones come from torch's."""
        parts = [f"[project]\ndependencies = {json.dumps(wanted)}", _index_table("wheelyard", url)]
        if torch_index and tied:
            sources = "".join(f'\n{name} = {{ index = "torch" }}' for name in dict.fromkeys(tied))
            parts += [_index_table("torch", torch_index) + "\nexplicit = true", f"[tool.uv.sources]{sources}"]
        elif torch_index:
            parts.append(_index_table("torch", torch_index))
        if self._setup.dependency_index:
            parts.append(_index_table("dependencies", self._setup.dependency_index) + "\ndefault = true")
        return "\n\n".join(parts)


def _index_table(name: str, url: str) -> str:
    return f'[[tool.uv.index]]\nname = "{name}"\nurl = {json.dumps(url)}\nignore-error-codes = [403]'


def _python_name(cell: Cell) -> str:
    if not (match := re.match(r"cp3(\d+)(.*)", cell.python)):
        floor = re.search(r"[>~]=\s*(3\.\d\d)", cell.requires_python)
        return f"{floor[1]} and later" if floor else "any"
    return f"3.{match[1]} and later" if "abi3" in match[2] else f"3.{match[1]}{'t' if match[2] == 't' else ''}"
