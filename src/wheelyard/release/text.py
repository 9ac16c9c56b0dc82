"""The textual edits of a branch cut."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from wheelyard.config.model import ReleaseEdit

# A quote opens text only at the start of a value or word, so that "don't" does not.
_COMMENT = re.compile(
    r"""(?<![^\s=:(\[{,])(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*')|((?<!\S)\#[^\n]*|\{\#.*?\#\})""", re.DOTALL
)
_PROSE = (".md", ".rst")


def matching(files: Iterable[str], glob: str) -> list[str]:
    """`*` stays within a folder, and `**` does not."""
    wanted = glob.replace("\\", "/").removeprefix("./").split("/")

    def fits(parts: list[str], patterns: list[str]) -> bool:
        if not patterns or not parts:
            return not patterns and not parts
        if patterns[0] == "**":
            return len(patterns) == 1 or fits(parts, patterns[1:]) or fits(parts[1:], patterns)
        return fnmatchcase(parts[0], patterns[0]) and fits(parts[1:], patterns[1:])

    return [file for file in files if fits(file.split("/"), wanted)]


def with_references_moved(name: str, text: str, repository: str, branch: str) -> str:
    """`owner/name@main` and `owner/name/path@main`, outside comments."""
    reference = re.compile(
        rf"(?:(?<![\w./-])|(?<=github\.com/))(?i:{re.escape(repository)})(?:\.git|/[\w./-]+)?@(main)(?![\w/-]|\.\w)"
    )
    if name.lower().endswith(_PROSE) or not reference.search(text):
        return text
    comments = [match.span(1) for match in _COMMENT.finditer(text) if match[1]]

    def moved(match: re.Match[str]) -> str:
        in_comment = any(start <= match.start() < end for start, end in comments)
        return match[0] if in_comment else match[0].removesuffix("main") + branch

    return reference.sub(moved, text)


def with_edit(text: str, edit: ReleaseEdit, version: str, *, is_config: bool) -> tuple[str, int]:
    """The new text, and how often the edit matched. Raises `re.error` if it is not a regular expression."""
    is_crlf = "\r\n" in text and "\n" not in text.replace("\r\n", "")
    text, count = text.replace("\r\n", "\n") if is_crlf else text, 0
    find = edit.find.replace("{version}", re.escape(version) if edit.regex else version)

    def replaced(match: re.Match[str]) -> str:
        nonlocal count
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        # The config holds the edit's own words.
        if is_config and re.search(r"\b(find|replace)\s*=", line):
            return match[0]
        count += 1
        return (match.expand(edit.replace) if edit.regex else edit.replace).replace("{version}", version)

    text = re.sub(find if edit.regex else re.escape(find), replaced, text, flags=re.MULTILINE)
    return text.replace("\n", "\r\n") if is_crlf else text, count
