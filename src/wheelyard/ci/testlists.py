"""Reads earlier timings, and the list of disabled tests."""

import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from xml.parsers import expat

import msgspec

from wheelyard.errors import InputError
from wheelyard.process import without_credentials

_PLATFORM_NAMES = {"mac": "macos", "darwin": "macos", "win": "windows"}


class DisabledTest(msgspec.Struct, frozen=True):
    pattern: str
    platforms: tuple[str, ...]
    """None stands for all."""
    issue: str


def read_timings(places: Iterable[Path]) -> dict[str, float]:
    """Each test's mean, from JUnit files or folders of them. A skipped test says nothing about its time."""
    samples: dict[str, list[float]] = {}
    name = ""

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal name
        if tag == "testcase":
            name = f"{attributes.get('classname', '')}.{attributes.get('name', '')}"
            seconds = float(attributes.get("time") or 0)
            if not 0 <= seconds < math.inf:
                raise ValueError(f"{name} took {seconds} seconds")
            samples.setdefault(name, []).append(seconds)
        elif tag == "skipped" and samples.get(name):
            samples[name].pop()
            name = ""

    for place in places:
        for file in sorted(f for f in place.rglob("*") if f.suffix.lower() == ".xml") if place.is_dir() else [place]:
            parser = expat.ParserCreate()
            parser.StartElementHandler = start
            try:
                with file.open("rb") as stream:
                    parser.ParseFile(stream)
            except (expat.ExpatError, ValueError, LookupError) as error:
                raise InputError(f"{file} is not a JUnit file: {error}") from None
    return {test: math.fsum(times) / len(times) for test, times in samples.items() if times}


def decode_text(data: bytes, place: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{without_credentials(place)}: the file is not UTF-8", "Save it as UTF-8.")
    return text


def parse_disabled_tests(data: bytes, place: str) -> list[DisabledTest]:
    """PyTorch's JSON, or lines like `tests/test_a.py::test_b @ linux, rocm  # 123`."""
    text = decode_text(data, place)
    if not text.lstrip().startswith(("{", "[", "<")):
        lines = (
            re.fullmatch(r"(.*?)(?:\s+@\s*([\w\s,;.-]*?))?(?:(?:^|\s+)(#.*))?", line.strip())
            for line in text.splitlines()
        )
        return [
            DisabledTest(_with_slashes(line[1]), tuple(re.findall(r"[\w.-]+", line[2] or "")), _issue_in(line[3] or ""))
            for line in lines
            if line and line[1]
        ]
    try:
        entries = msgspec.json.decode(text, type=dict[str, tuple[str | int, str, tuple[str, ...]]])
    except msgspec.DecodeError as error:
        fix = "It must map each test to its issue, that issue's URL, and a list of platforms."
        raise InputError(f"{without_credentials(place)} cannot be read: {error}", fix) from None
    return [
        DisabledTest(re.sub(r" \([\w.]*\.", " (", name), on, str(issue)) for name, (issue, _, on) in entries.items()
    ]


def _issue_in(comment: str) -> str:
    found = re.search(r"(?:^#\s*(?=\d+$)|#|\bissues?[ /]#?)(\d+)\b", comment, re.IGNORECASE)
    return found[1] if found else ""


def _with_slashes(pattern: str) -> str:
    file, colons, rest = pattern.partition("::")
    return file.replace("\\", "/").removeprefix("./").rstrip("/") + colons + rest


def disabled_here(tests: list[DisabledTest], platforms: Iterable[str], reenabled: Collection[str]) -> list[str]:
    def spelt(names: Iterable[str]) -> set[str]:
        return {_PLATFORM_NAMES.get(name.lower(), name.lower()) for name in names}

    here = spelt(platforms)
    return [t.pattern for t in tests if (not t.platforms or spelt(t.platforms) & here) and t.issue not in reenabled]
