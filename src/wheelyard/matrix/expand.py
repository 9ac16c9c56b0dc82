"""The variants that a config asks for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import msgspec

from wheelyard.catalog.releases import numbers, series_of
from wheelyard.config.project import Project, selects
from wheelyard.errors import InputError, listing, suggest
from wheelyard.matrix.shipping import Axes, why_not_shipped
from wheelyard.matrix.values import Values
from wheelyard.matrix.variant import Cell, Variant

_CONFIG_KEYS = {"python": "python", "torch": "torch", "accelerator": "accelerators", "platform": "platforms"}


class Matrix(msgspec.Struct, frozen=True):
    variants: list[Variant]
    left_out: dict[str, str]
    """The name of each combination that is not built, and why."""
    warnings: list[str]


def list_variants(
    project: Path | str = ".", *, config: Path | str | None = None, only: Sequence[str] = (), pull_request: bool = False
) -> Matrix:
    """The project's build matrix."""
    return expand(Project(project, config), only, pull_request=pull_request)


def expand(project: Project, only: Sequence[str] = (), *, pull_request: bool = False) -> Matrix:
    expansion = _Expansion(project)
    only = [glob for entry in only for glob in entry.split(",")]
    variants, left_out, config = expansion.variants(), expansion.left_out, project.config

    def drop(reason: str, wanted: list[Variant]) -> list[Variant]:
        kept = {variant.name for variant in wanted}
        left_out.update((variant.name, reason) for variant in variants if variant.name not in kept)
        return wanted

    if not variants:
        raise project.mistake("skip", "it leaves no variant")
    if pull_request:
        chosen = (
            [v for v in variants if selects(config.pull_request, v.name)] if config.pull_request else _reduced(variants)
        )
        if not (variants := drop("pull requests do not build it", chosen)):
            raise project.mistake("pull-request", "it matches no variant")
    for glob in only:
        if not any(selects((glob,), variant.name) for variant in variants):
            reason = next((f": {why}" for name, why in left_out.items() if selects((glob,), name)), "")
            raise InputError(
                f"no variant matches {glob}{reason}", suggest(glob, (variant.name for variant in variants))
            )
    if only:
        variants = drop("--only does not select it", [v for v in variants if selects(tuple(only), v.name)])
    return Matrix(variants, left_out, list(expansion.idle_globs()))


def _reduced(variants: list[Variant]) -> list[Variant]:
    """For each platform and kind of accelerator: the newest torch and toolkit, on the oldest Python."""

    def preference(variant: Variant) -> tuple[object, ...]:
        toolkit = numbers(variant.accelerator.version) if variant.accelerator else ()
        torch = () if "dev" in (variant.torch or "") else numbers(variant.torch or "")
        return torch, toolkit, not variant.python.free_threaded, -variant.python.minor

    best = {(v.platform, v.accelerator and v.accelerator.kind): v.name for v in sorted(variants, key=preference)}
    return [variant for variant in variants if variant.name in best.values()]


class _Expansion:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._values = Values(project)
        self._axes: Axes = self._values.axes()
        self._allows = cache(self._values.is_allowed)
        self._names: set[str] = set()
        self.left_out: dict[str, str] = {}

    def variants(self) -> list[Variant]:
        project, values = self._project, self._values
        reasons = {cell: self._why_not(cell) for cell in self._axes.cells()}
        self._refuse_idle_values(reasons)
        groups: dict[str, list[Cell]] = {}
        for cell, reason in reasons.items():
            own_name, name = cell.name_with(cell.python.tag, cell.torch), self._name_of(cell)
            self._names |= {own_name, name}
            if (
                reason
                or selects(project.config.skip, name)
                or (name != own_name and selects(project.config.skip, own_name))
            ):
                self.left_out[own_name] = reason or "`skip` names it"
            else:
                groups.setdefault(name, []).append(cell)
                if name != own_name:
                    self.left_out[own_name] = f"{name} serves it"
        siblings = Counter(name.partition("-")[2] for name in groups)
        archs: dict[object, tuple[str, ...]] = {}
        variants = []
        for name, cells in groups.items():
            cell, settings = self._cell_to_build(cells), project.settings_for(name)
            if (key := (cell.torch, cell.accelerator, cell.platform, id(settings))) not in archs:
                archs[key] = values.gpu_archs(cell, settings)
                values.check(settings)
            variant = Variant(
                *msgspec.structs.astuple(cell),
                name=name,
                abi3=values.abi3 if self._is_abi3(cell) else None,
                stable_torch=series_of(values.stable_torch or "") if self._is_stable(cell) else None,
                torch_environment=values.torch_environment,
                needs_own_python_tag=siblings[name.partition("-")[2]] > 1,
                gpu_archs=archs[key],
                settings=settings,
            )
            if cell.accelerator and cell.accelerator.kind == "cuda" and not variant.gpu_archs:
                self.left_out[name] = "the catalog does not know its GPU architectures; set `gpu-archs` to build it"
            else:
                variants.append(variant)
        if groups and not variants:
            raise project.mistake("gpu-archs", f"{name}: {self.left_out[name]}")
        self._refuse_shared_file_names(variants)
        return variants

    def idle_globs(self) -> Iterator[str]:
        config = self._project.config
        globs = [("skip", glob) for glob in config.skip] + [("select", g) for o in config.overrides for g in o.select]
        for key, glob in globs:
            if not glob.strip():
                raise self._project.mistake(key, "it is empty", "Write a glob on the variants' names, like *-cu13*.")
            if not any(selects((glob,), name) for name in self._names):
                yield f"{self._project.config_file}: `{key}`: {glob} matches no variant"

    def _why_not(self, cell: Cell) -> str | None:
        if not self._allows(cell.python):
            return f"the project's requires-python excludes {cell.python}"
        return None if self._values.torch_environment else why_not_shipped(cell, self._project.catalog)

    def _refuse_idle_values(self, reasons: dict[Cell, str | None]) -> None:
        shipped = [cell for cell, reason in reasons.items() if not reason]
        idle = []
        for axis, key in _CONFIG_KEYS.items():
            used = {getattr(cell, axis) for cell in shipped}
            for value in (value for value in getattr(self._axes, axis) if value and value not in used):
                why = dict.fromkeys(
                    filter(None, (reason for cell, reason in reasons.items() if getattr(cell, axis) == value))
                )
                idle.append((key, value, listing(why, 3)))
        if idle:
            # When nothing ships, every value is idle; the one to blame is the one that the reason names.
            key, value, why_text = max(idle, key=lambda entry: entry[0] != "torch" and str(entry[1]) in entry[2])
            raise self._project.mistake(
                key, f"{value} yields no variant: {why_text}", "Remove it, or add what it goes with."
            )

    def _is_abi3(self, cell: Cell) -> bool:
        floor = self._values.abi3
        return floor is not None and cell.python >= floor and not cell.python.free_threaded

    def _is_stable(self, cell: Cell) -> bool:
        floor = self._values.stable_torch
        return bool(floor and cell.torch and numbers(series_of(cell.torch)) >= numbers(series_of(floor)))

    def _name_of(self, cell: Cell) -> str:
        abi3 = self._values.abi3
        python = f"{abi3.tag}.abi3" if abi3 and self._is_abi3(cell) else cell.python.tag
        return cell.name_with(python, None if self._is_stable(cell) else cell.torch)

    def _cell_to_build(self, cells: list[Cell]) -> Cell:
        """The oldest that a variant serves: building there proves the most."""
        cell = cells[0] if len(cells) == 1 else min(cells, key=lambda c: (numbers(series_of(c.torch or "")), c.python))
        if self._is_stable(cell) and not self._values.torch_environment:
            at_floor = msgspec.structs.replace(cell, torch=self._values.stable_torch)
            return cell if why_not_shipped(at_floor, self._project.catalog) else at_floor
        return cell

    def _refuse_shared_file_names(self, variants: list[Variant]) -> None:
        seen: dict[object, Variant] = {}
        for variant in variants:
            other = seen.setdefault((variant.name.partition("-")[0], variant.label, variant.platform), variant)
            if other is not variant:
                problem = f"{other.name} and {variant.name} would get one file name"
                raise self._project.mistake("version-label", problem, "Put {accelerator} and {torch} in the label.")
