"""Puts a project's words into a spec so that they stay words."""

import datetime
import re
import shlex
import textwrap

from packaging.version import Version

from wheelyard.errors import InputError
from wheelyard.files import source_date

_DEPENDENCY = re.compile(r"[\w/][\w.+/-]*(\([\w.+/ -]+\))?( (<|<=|=|>=|>) [\w.+~^:-]+)?", re.ASCII)


def line(text: str) -> str:
    """For a tag's value. A backslash at its end would join the next line to it."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split()).rstrip("\\ ").replace("%", "%%")


def paragraph(text: str) -> str:
    """rpm takes a line for a section or a comment by its first letter, even after it has unescaped that."""
    glued = re.sub(r" (?=[%#])", "\0", line(text))
    lines = textwrap.wrap(
        f"({glued})" if glued.startswith(("%", "#")) else glued, 78, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(one.rstrip("\\") for one in lines).replace("\0", " ")


def word(text: str) -> str:
    """For a shell, inside a spec."""
    if not text.isprintable():
        raise InputError(f"{text!r} has a line break or a control character, which a spec cannot keep as text")
    return shlex.quote(text).replace("%", "%%")


def checked(text: str, pattern: str, what: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise InputError(f"{text!r} cannot be {what} in a spec")
    return text


def dependency(text: str) -> str:
    spaced = re.sub(r"\s*(<=|>=|<|>|==?)\s*", lambda match: f" {match[1].replace('==', '=')} ", text.strip())
    return checked(spaced, _DEPENDENCY.pattern, "a requirement")


def rpm_version(version: Version) -> str:
    """It sorts as PEP 440 does: `~` comes before the release, and `^` after it."""
    pre = f"~{version.pre[0]}{version.pre[1]}" if version.pre else ""
    post = "" if version.post is None else f"^post{version.post}"
    dev = "" if version.dev is None else f"{'~' if pre or post else '~~'}dev{version.dev}"
    return ".".join(map(str, version.release)) + pre + post + dev


def dist_version(version: Version) -> str:
    """As Fedora's generators write it in `python3dist`: without the zeros at the end of the release."""
    return re.sub(r"(\.0)+(?=$|[~^])", "", rpm_version(version))


def changelog_date() -> datetime.date:
    stamp = source_date()
    return (
        datetime.datetime.fromtimestamp(stamp, datetime.UTC) if stamp else datetime.datetime.now(datetime.UTC)
    ).date()


def date_text(day: datetime.date) -> str:
    """In English, whatever the locale."""
    weekday, month, number, _, year = day.ctime().split()
    return f"{weekday} {month} {int(number):02} {year}"
