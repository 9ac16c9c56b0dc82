"""Carries a project's cibuildwheel settings over."""

import re
import shlex
from fnmatch import fnmatchcase
from typing import Any

from wheelyard.catalog.libraries import known_libraries, matches
from wheelyard.config.project import Project
from wheelyard.matrix.axes import Python

_MACHINES = ("x86_64", "aarch64", "s390x")
_IMAGE_KEYS = tuple(f"manylinux-{machine}-image" for machine in _MACHINES)
_CARRIED_OVER = (
    *("linux", "build", "skip", "archs", "environment", "before-build", "config-settings"),
    *("test-requires", "test-command", "repair-wheel-command", *_IMAGE_KEYS),
)
_OLD_FLOORS = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


class Cibuildwheel:
    def __init__(self, project: Project) -> None:
        table = project.table("tool").get("cibuildwheel", {})
        self._table: dict[str, Any] = table | table.get("linux", {})
        self._floors = sorted(int(level.partition("_")[2]) for level in project.catalog.manylinux)
        flags = re.findall(r"(?<!\S)--[\w-]+", " ".join(self._commands("repair-wheel-command")))
        left = [
            *(key for key in self._table if key not in _CARRIED_OVER),
            *(
                f"archs: {arch}"
                for arch in self._words("archs")
                if arch not in (*_MACHINES, "auto", "auto64", "native")
            ),
            *(f"repair-wheel-command: {flag}" for flag in flags if flag not in ("--exclude", "--wheel-dir")),
        ]
        self.notes = [f"cibuildwheel's `{what}` was not carried over" for what in left]

    def pythons(self, candidates: list[Python]) -> list[Python] | None:
        """None if it does not choose."""
        if "build" not in self._table:
            return None
        return [python for python in candidates if self.builds(python)]

    def builds(self, python: Python) -> bool:
        return any(self._selects(python, machine) for machine in self._machines() or _MACHINES[:2])

    def _selects(self, python: Python, machine: str) -> bool:
        def selected(key: str, default: str) -> bool:
            globs = (glob for word in self._words(key) or [default] for glob in _expand_braces(word))
            return any(fnmatchcase(f"{python.tag}-manylinux_{machine}", glob) for glob in globs)

        return selected("build", "*") and not selected("skip", "")

    def settings(self) -> dict[str, Any]:
        machines = self._machines()
        found = {
            "platforms": [f"linux-{machine}" for machine in machines] if machines != ["x86_64"] else [],
            "manylinux": self._floor(),
            "env": self._pairs("environment"),
            "before-build": [re.sub(r"\{(project|package)\}", ".", line) for line in self._commands("before-build")],
            "config-settings": self._pairs("config-settings"),
            "test-requires": self._words("test-requires"),
            "smoke": [line.replace("{package}", "{project}") for line in self._commands("test-command")],
            "repair": {"exclude": excluded} if (excluded := self._excluded()) else {},
        }
        return {key: value for key, value in found.items() if value}

    def _machines(self) -> list[str]:
        return [machine for machine in _MACHINES if machine in self._words("archs")]

    def _floor(self) -> str:
        """The newest level that runs wherever the wheels of each image did."""
        floors = []
        for key in filter(self._table.get, _IMAGE_KEYS):
            match = re.search(r"manylinux_?2_(\d+)|manylinux(?:2014|2010|1)", str(self._table[key]))
            minor = int(match[1] or _OLD_FLOORS[match[0]]) if match else 0
            floors += [max((floor for floor in self._floors if floor <= minor), default=self._floors[0])] * bool(match)
            if minor < self._floors[0]:
                self.notes.append(f"cibuildwheel's `{key}` names no level that wheelyard has; check `manylinux`")
        return f"2_{min(floors)}" if floors else ""

    def _words(self, key: str) -> list[str]:
        value = self._table.get(key, "")
        return [*map(str, value)] if isinstance(value, list) else str(value).split()

    def _commands(self, key: str) -> list[str]:
        value = self._table.get(key, [])
        # cibuildwheel runs a list in one shell, so a `cd` lasts.
        return [command] if (command := " && ".join(value) if isinstance(value, list) else value) else []

    def _pairs(self, key: str) -> dict[str, Any]:
        value = self._table.get(key, {})
        pairs = value if isinstance(value, dict) else dict(word.partition("=")[::2] for word in shlex.split(value))
        computed = [name for name, text in pairs.items() if "$" in str(text)]
        self.notes += [f"cibuildwheel's `{key}.{name}` uses the shell, and was not carried over" for name in computed]
        return {name: text for name, text in pairs.items() if name not in computed}

    def _excluded(self) -> list[str]:
        """Only what wheelyard does not already know to leave out."""
        known = known_libraries()
        names = [name.replace("*", "0") for provider in known.providers.values() for name in provider.libraries]
        globs = re.findall(r"""--exclude[= ]["']?([^\s"']+)""", " ".join(self._commands("repair-wheel-command")))
        return [
            glob for glob in globs if not known.is_driver(glob) and not any(matches(name, [glob]) for name in names)
        ]


def _expand_braces(glob: str) -> list[str]:
    match = re.search(r"\{([^{}]*)\}", glob)
    if not match:
        return [glob]
    bounds = re.fullmatch(r"(\d+)\.\.(\d+)", match[1])
    choices = map(str, range(int(bounds[1]), int(bounds[2]) + 1)) if bounds else match[1].split(",")
    return [whole for choice in choices for whole in _expand_braces(glob.replace(match[0], choice, 1))]
