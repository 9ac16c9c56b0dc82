"""A wheel's requirements, as they are resolved for one accelerator."""

from collections.abc import Iterable, Iterator

import msgspec

from wheelyard.catalog.releases import series_of
from wheelyard.index.entries import all_folders
from wheelyard.index.state import Cell, ChannelState


class Job(msgspec.Struct, frozen=True):
    channel: str
    project: str
    cell: Cell
    accelerator: str
    """The wheel's own. An unlabelled wheel has a job for each."""

    @property
    def folder(self) -> str:
        is_pinned = self.cell.torch[:1].isdecimal()
        return f"{self.accelerator}/torch{series_of(self.cell.torch)}" if is_pinned else self.accelerator

    @property
    def key(self) -> str:
        """Without the version, since most versions have the same requirements."""
        cell = self.cell
        parts = [
            self.project,
            self.accelerator,
            cell.torch,
            cell.python,
            cell.platform,
            cell.needs,
            cell.requires_python,
        ]
        return " ".join(parts)

    def __str__(self) -> str:
        cell = self.cell
        return f"{self.project} {cell.version} ({cell.python}, {cell.platform}) in {self.channel}/{self.folder}"


def accelerators_of(current: ChannelState) -> list[str]:
    return sorted(folder for folder in all_folders(current.projects.values()) if "/" not in folder)


def jobs_for(channel: str, project: str, cells: Iterable[Cell], accelerators: list[str]) -> Iterator[Job]:
    for cell in cells:
        for accelerator in ([cell.accelerator] if cell.accelerator else accelerators) if cell.needs else ():
            yield Job(channel, project, cell, accelerator)


def jobs_in(channel: str, current: ChannelState) -> list[Job]:
    """Those of the wheels that get install lines."""
    accelerators = accelerators_of(current)
    return [job for name, own in current.projects.items() for job in jobs_for(channel, name, own.cells, accelerators)]
