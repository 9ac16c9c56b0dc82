"""Text for terminals, pipes and GitHub Actions. Results go to stdout, and all else to stderr."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, TextIO

import msgspec

from wheelyard.errors import WheelyardError

Style = Literal["bold", "dim", "red", "green", "yellow", "cyan"]

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Styled(msgspec.Struct, frozen=True):
    text: str
    style: Style | None = None


Text = str | Styled


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def is_interactive(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def say(*parts: Text, stream: TextIO | None = None) -> None:
    """Print one line. Text that came from a wheel can steer neither the terminal nor a CI runner."""
    stream = stream or sys.stdout
    colour = is_interactive(stream) and not os.environ.get("NO_COLOR")
    line = ""
    for part in map(_styled, parts):
        text = _CONTROL.sub("?", part.text)
        line += f"\x1b[{_CODES[part.style]}m{text}\x1b[0m" if colour and part.style else text
    if on_github():
        line = re.sub(r"(?m)^(\s*):(?=:)|(#)(?=#\[)", r"\g<0> ", line)
    _write(stream, line.rstrip(" "))


def tell(*parts: Text) -> None:
    say(*parts, stream=sys.stderr)


def warn(*warnings: str) -> None:
    for warning in warnings:
        tell(Styled("warning: ", "yellow"), warning)
        github_command("warning", warning)


def _write(stream: TextIO, line: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")


def _styled(part: Text) -> Styled:
    return part if isinstance(part, Styled) else Styled(part)


def print_json(value: object, *, one_line: bool = False) -> None:
    try:
        data = msgspec.json.encode(value, enc_hook=str)
        data = data if one_line else msgspec.json.format(data)
    except UnicodeEncodeError:
        # A file's name or text that is not UTF-8 can only be escaped.
        import json

        data = json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=None if one_line else 2).encode()
    sys.stdout.flush()
    sys.stdout.buffer.write(data + b"\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Text]], indent: str = "") -> None:
    """A header that starts with `>` aligns its column to the right."""
    lines = [[Styled(title.lstrip(">"), "dim") for title in header], *([*map(_styled, row)] for row in rows)]
    widths = [max(len(line[column].text) for line in lines) for column in range(len(header))]
    for line in lines if any(title.lstrip(">") for title in header) else lines[1:]:
        cells = (
            Styled((cell.text.rjust(width) if title.startswith(">") else cell.text.ljust(width)) + "  ", cell.style)
            for cell, width, title in zip(line, widths, header, strict=True)
        )
        say(indent, *cells)


def print_diff(diff: str) -> None:
    styles: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}
    for line in diff.removesuffix("\n").split("\n"):
        say(Styled(line.removesuffix("\r"), styles.get(line[:1])))


def size_text(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(size) >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def seconds_text(seconds: float) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= s), ("ns", 1e-9))
    return f"{seconds / scale:,.2f} {unit}"


def report_error(error: WheelyardError) -> None:
    tell(Styled("error: ", "red"), error.problem)
    if error.fix:
        tell(Styled(error.fix, "cyan"))
    github_command("error", str(error))


def github_command(command: str, text: str = "") -> None:
    if on_github():
        _write(sys.stderr, f"::{command}::" + text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def github_outputs(values: dict[str, object]) -> None:
    """Each on one line, so that no value can set another output. Any but text and booleans becomes JSON."""
    texts = {
        name: str(value) if isinstance(value, str | bool) else msgspec.json.encode(value).decode()
        for name, value in values.items()
    }
    lines = [f"{name}=" + re.sub(r"[\r\n]", " ", text) for name, text in texts.items()]
    if file := os.environ.get("GITHUB_OUTPUT"):
        with Path(file).open("a", encoding="utf-8") as outputs:
            outputs.writelines(f"{line}\n" for line in lines)


def github_summary(title: str, header: Sequence[str], rows: Iterable[Sequence[Text]]) -> None:
    if on_github() and (file := os.environ.get("GITHUB_STEP_SUMMARY")):

        def line(cells: Iterable[Text]) -> str:
            escaped = (re.sub(r"[^\w .,/+-]|_", lambda m: f"&#{ord(m[0])};", _styled(cell).text) for cell in cells)
            return f"| {' | '.join(escaped)} |\n"

        table = [line(title.lstrip(">") for title in header), "|---" * len(header) + "|\n", *map(line, rows)]
        with Path(file).open("a", encoding="utf-8") as summary:
            summary.write(f"### {title}\n\n{''.join(table)}\n")
