"""Works out every path that the preprocessor may have tried, whether or not a file was there.

Its output depends on its command, and on what is at those paths. So while they are as they were, it need not run
again. A header that appears, or hides another, is at one of them.
"""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import NamedTuple

# With -dI the preprocessor repeats each #include, with its macros expanded. A marker with the flag 1 enters a file,
# and one with 2 returns from it.
_EVENT = re.compile(rb'\n#(?: \d+ "(.*)" ([12])\b|(?:include|include_next|import) (?:<(.*?)>|"(.*?)"))')
_SEARCH_LIST = re.compile(r'^#include "\.\.\." search starts here:$(.*?)^End of search list\.$', re.M | re.S)
_COMMENT_OR_LITERAL = re.compile(
    rb"""(R"([^\s()\\"]{0,16})\(.*?\)\2"|"(?:\\.|[^"\\\n])*"|'\\?"')|/\*.*?\*/|//[^\r\n]*""", re.S
)
_DEFINITION = re.compile(rb"\s*#\s*define\s+(\w+)(?:\(([^)]*)\))?(.*)")
_TEST_OF_A_NAME = re.compile(rb"\bdefined\s*(?:\(\s*\w+\s*\)|\w+)")
_OPERAND = rb'\s*(?:(\()\s*(?:<([^>]+)>|"([^"]+)"|(\w+))?\s*(\))?)?'
_NOT_FROM_FILES = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__|__has_embed|#\s*embed\b")


class UnknownLookup(Exception):
    """The preprocessor used something that cannot be listed, like the clock, or a name that macros put together."""


class Includes(NamedTuple):
    files: set[str]
    """Those that were read."""
    names: set[str]
    """As written, to be tried in every folder of the search list."""
    nearby: set[str]
    """Paths that were tried beside the file that includes them."""


def search_list(verbose_output: str) -> list[str] | None:
    """From what `cc -E -v` prints. None if it cannot be understood."""
    found = _SEARCH_LIST.search(verbose_output)
    folders = [line[1:] for line in found[1].splitlines() if line.startswith(" ")] if found else None
    return folders if folders and all(map(os.path.isdir, folders)) else None


def read_includes(preprocessed: bytes, source: str) -> Includes:
    includes = Includes({source}, set(), set())
    stack, was_announced = [source], False
    for file, flag, angled, quoted in _EVENT.findall(preprocessed):
        if flag == b"2":
            stack = stack[:-1] or [source]
        elif flag:
            path = os.fsdecode(file.decode("unicode_escape").encode("latin-1") if b"\\" in file else file)
            stack.append(path)
            if not path.startswith("<"):
                includes.files.add(path)
                if not was_announced:
                    # The command line asked for it, by a name that its path ends in.
                    tails = [path, *(path[at + 1 :] for at, letter in enumerate(path) if letter == "/")]
                    includes.names.update(tails)
                    includes.nearby.update(tails)
        else:
            includes.names.add(name := os.fsdecode(angled or quoted))
            if quoted:
                includes.nearby.add(os.path.join(os.path.dirname(stack[-1]), name))
        was_announced = not flag
    return includes


def reaches_beyond_files(command: bytes) -> bool:
    """Through a macro that it defines."""
    return b"__has_include" in command or bool(_NOT_FROM_FILES.search(command))


def paths_tried(includes: Includes, folders: Iterable[str], texts: list[bytes]) -> set[str]:
    """`texts` are those of the files that were read. A missing folder stands for all that would be in it."""
    suspects = [text for text in texts if b"__DATE__" in text or b"__TIME" in text or b"embed" in text]
    if any(_NOT_FROM_FILES.search(_without_comments(text)) for text in suspects if _NOT_FROM_FILES.search(text)):
        raise UnknownLookup
    names, paths = set(includes.names), includes.files | includes.nearby
    for name, is_quoted in _probed_names(texts):
        names.add(name)
        if is_quoted:
            paths |= {os.path.join(os.path.dirname(file), name) for file in includes.files}
    tried = set()
    for folder, wanted in [("", _by_folder(paths)), *zip(folders, repeat(_by_folder(names)))]:
        for inner, leaves in wanted.items():
            path = os.path.join(folder, inner)
            if _is_folder(path):
                start = os.path.join(path, "")
                tried.update([start + leaf for leaf in leaves])
                continue
            while not _is_folder(os.path.dirname(path)):
                path = os.path.dirname(path)
            tried.add(path.rstrip("/"))
    return tried


def _by_folder(paths: set[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for folder, leaf in map(os.path.split, paths):
        grouped.setdefault(folder, []).append(leaf)
    return grouped


def _is_folder(path: str) -> bool:
    return os.path.isdir(path or ".")


def _probed_names(texts: list[bytes]) -> set[tuple[str, bool]]:
    """The operands of `__has_include`, and of the macros that pass theirs on to it. Each says if it is in quotes."""
    probes, seen, found = [b"__has_include", b"__has_include_next"], set(), set()
    while probes:
        seen.add(probe := probes.pop())
        for line in _lines_with(probe, texts):
            definition = _DEFINITION.fullmatch(line)
            if not definition and not re.search(rb"\b" + probe + rb"\s*\(|#\s*(?:el)?if\b", line):
                continue
            parameters = set(re.findall(rb"\w+", definition[2] or b"")) if definition else set()
            parameters |= {b"__VA_ARGS__"}
            body = _TEST_OF_A_NAME.sub(b"", definition[3] if definition else line)
            for opens, angled, quoted, word, closes in re.findall(rb"\b" + probe + rb"\b" + _OPERAND, body):
                if closes and (quoted or (angled and parameters.isdisjoint(re.findall(rb"\w+", angled)))):
                    found.add((os.fsdecode(angled or quoted), bool(quoted)))
                elif definition and (not opens or (closes and word in parameters)):
                    probes += {definition[1]} - seen
                else:
                    raise UnknownLookup
    return found


def _lines_with(word: bytes, texts: list[bytes]) -> Iterator[bytes]:
    for text in texts:
        if word in text:
            yield from (line for line in _without_comments(text).splitlines() if word in line)


def _without_comments(text: bytes) -> bytes:
    joined = text.removeprefix(codecs.BOM_UTF8).replace(b"\\\r\n", b"").replace(b"\\\n", b"")
    return _COMMENT_OR_LITERAL.sub(lambda match: match[1] or b" ", joined)
