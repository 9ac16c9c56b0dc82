"""Wheel file names."""

import re
from itertools import product
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from wheelyard.errors import InputError

_FILE_NAME = re.compile(
    r"(?P<project>[\w.]+)-(?P<version>[^-]+)(?:-(?P<build>\d[\w.]*))?"
    r"-(?P<python>[\w.]+)-(?P<abi>[\w.]+)-(?P<platform>[\w.]+)\.whl",
    re.ASCII | re.IGNORECASE,
)


def normalize(project: str) -> str:
    """The name by which projects are compared. (Importing `packaging.utils` costs a tenth of an edit.)"""
    return re.sub(r"[-_.]+", "-", project).lower()


def parse_version(text: str, where: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise InputError(f"{where}: {text!r} is not a valid version", "Write one like 1.2.0 or 1.2.0+cu130.") from None


def checked_build_tag(text: str) -> str:
    if not re.fullmatch(r"([0-9][A-Za-z0-9_.]*)?", text):
        raise InputError(f"{text!r} is not a build tag", "A build tag starts with a digit, as in 2 or 2rc.")
    return text


def build_rank(tag: str) -> tuple[int, str]:
    """As installers order build tags."""
    number = re.match(r"\d+", tag)
    return int(number[0]) if number else -1, tag


class WheelName(msgspec.Struct, frozen=True):
    """The parts of a file name. As a string, it is the normalised file name."""

    project: str
    version: Version
    build: str
    python_tags: tuple[str, ...]
    abi_tags: tuple[str, ...]
    platform_tags: tuple[str, ...]

    @classmethod
    def of(cls, path: Path) -> "WheelName":
        # Files saved from an index's links keep the escaped plus sign.
        match = _FILE_NAME.fullmatch(re.sub("%2[Bb]", "+", path.name))
        if not match:
            raise InputError(
                f"{path}: this is not a wheel's file name",
                "A wheel is named like project-1.0-cp312-cp312-linux_x86_64.whl.",
            )
        python, abi, platform = (tuple(match[part].lower().split(".")) for part in ("python", "abi", "platform"))
        version = parse_version(match["version"], str(path))
        return cls(match["project"], version, match["build"] or "", python, abi, platform)

    @property
    def package(self) -> str:
        """The project as file and folder names spell it."""
        return normalize(self.project).replace("-", "_")

    @property
    def stem(self) -> str:
        """What the file name, the .dist-info folder and the .data folder start with."""
        return f"{self.package}-{self.version}"

    @property
    def tags(self) -> list[str]:
        return ["-".join(parts) for parts in product(self.python_tags, self.abi_tags, self.platform_tags)]

    @property
    def only_python(self) -> str | None:
        """`3.12`, if the wheel serves just that version."""
        match = re.fullmatch(r"cp(3)(\d+)", ".".join(self.python_tags))
        return f"{match[1]}.{match[2]}" if match and not self.abi_tags[0].startswith("abi3") else None

    def __str__(self) -> str:
        tags = (".".join(part) for part in (self.python_tags, self.abi_tags, self.platform_tags))
        return "-".join(filter(None, (self.stem, self.build, *tags))) + ".whl"
