"""Tells whose a header is."""

import os
from enum import Enum, auto

from wheelyard.build.compiler.arguments import is_inside
from wheelyard.build.compiler.settings import LauncherSettings


class Origin(Enum):
    PROJECT = auto()
    PYTHON = auto()
    PYBIND11 = auto()
    TORCH = auto()
    TOOLKIT = auto()
    OTHER = auto()
    """The compiler's own, and those of other packages."""


class Origins:
    def __init__(self, settings: LauncherSettings) -> None:
        torch = os.path.join(settings.site, "torch", "include")
        folders = [
            (os.path.join(settings.job, "python"), Origin.PYTHON),
            (os.path.join(torch, "pybind11"), Origin.PYBIND11),
            (os.path.join(settings.site, "pybind11"), Origin.PYBIND11),
            (torch, Origin.TORCH),
            (os.path.join(settings.site, "nvidia"), Origin.TOOLKIT),
            *((folder, Origin.TOOLKIT) for folder in settings.toolkits),
            (settings.site, Origin.OTHER),
            # With what its build generates.
            (settings.job, Origin.PROJECT),
        ]
        self._folders = [(os.path.realpath(folder), origin) for folder, origin in folders]
        self._known: dict[str, Origin] = {}

    def of(self, file: str) -> Origin:
        folder = file.rpartition("/")[0]
        if folder not in self._known:
            real = os.path.realpath(folder)
            self._known[folder] = next((origin for top, origin in self._folders if is_inside(real, top)), Origin.OTHER)
        return self._known[folder]
