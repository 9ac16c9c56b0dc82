"""Renders generated files, compares them with those on disk, and never overwrites a person's work."""

import difflib
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2
import msgspec

from wheelyard.config.project import Project
from wheelyard.errors import InputError
from wheelyard.files import cache_dir, rewrite_file

_MARK = re.compile(r"(?:#|//) Written by `wheelyard generate (\w+)`; change the config, not this\. ([0-9a-f]{12})\n")


class Generated(msgspec.Struct, frozen=True):
    files: list[Path]
    changed: list[Path]
    """Written or deleted; when only checking, those that would be."""
    diff: str
    warnings: list[str] = []


Changes = dict[Path, tuple[str | None, str | None]]
"""Each file's old and new text; None for no file."""


@cache
def _environment() -> jinja2.Environment:
    # GitHub's expressions, shell and rpm all use braces and percent signs.
    environment = jinja2.Environment(
        "<@",
        "@>",
        "<<=",
        ">>",
        "<#",
        "#>",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    )
    with suppress(OSError):
        if os.access(compiled := cache_dir("templates"), os.W_OK):
            environment.bytecode_cache = jinja2.FileSystemBytecodeCache(str(compiled))
    environment.filters["json"] = lambda value: msgspec.json.encode(value).decode()
    return environment


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)


def refuse_unsafe_text(project: Project, key: str, text: str, expands: str) -> None:
    """`expands` starts what the file's reader would evaluate, even between quotes."""
    if expands in text or not text.isprintable():
        raise project.mistake(key, f"it holds `{expands}` or a control character, which would not stay text")
    if re.search(r"https?://[^/\s]+@", text):
        raise project.mistake(key, "it holds credentials, which the generated file would publish", "Remove them.")


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]


def marked(generator: str, path: Path, body: str) -> str:
    """Its first line shows later whether anyone has edited the rest."""
    comment = "//" if path.suffix == ".json" else "#"
    notice = f"Written by `wheelyard generate {generator}`; change the config, not this."
    return f"{comment} {notice} {fingerprint(body)}\n{body}"


def unified_diff(name: str, old: str | None, new: str | None) -> str:
    before, after = ((text or "").splitlines(keepends=True) for text in (old, new))
    lines = difflib.unified_diff(
        before, after, "/dev/null" if old is None else f"a/{name}", "/dev/null" if new is None else f"b/{name}"
    )
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def settle(
    generator: str, root: Path, bodies: Mapping[Path, str], earlier: Iterable[Path], *, check: bool, force: bool
) -> Generated:
    """Make the disk agree with `bodies`. Those of the `earlier` files that this generator wrote go away."""
    return apply_changes(
        root, list(bodies), plan_changes(generator, bodies, earlier, check=check, force=force), check=check
    )


def plan_changes(
    generator: str, bodies: Mapping[Path, str], earlier: Iterable[Path], *, check: bool, force: bool
) -> Changes:
    wanted, changes = {path: marked(generator, path, body) for path, body in bodies.items()}, {}
    for path in sorted({*wanted, *filter(Path.is_file, earlier)}):
        old = path.read_bytes().decode("utf-8-sig", "surrogateescape") if path.exists() else None
        # A checkout on Windows converts every line, the first included.
        old = old.replace("\r\n", "\n") if old and old.partition("\n")[0].endswith("\r") else old
        mark = _MARK.match(old or "")
        if old == wanted.get(path) or (path not in wanted and not (mark and mark[1] == generator)):
            continue
        changes[path] = (old, wanted.get(path))
        if check or old is None:
            continue
        if not mark:
            raise InputError(f"{path} is in the way, and wheelyard did not write it", "Move it, and run this again.")
        if mark[2] != fingerprint(old[mark.end() :]) and not force:
            raise InputError(f"{path} was edited by hand", "--check shows the edits, and --force discards them.")
    return changes


def apply_changes(root: Path, files: list[Path], changes: Changes, *, check: bool) -> Generated:
    for path, (_, new) in () if check else changes.items():
        if new is None:
            path.unlink()
        else:
            rewrite_file(path, new.encode(errors="surrogateescape"))
    diff = "".join(
        unified_diff(Path(os.path.relpath(path, root)).as_posix(), *texts) for path, texts in changes.items()
    )
    return Generated(files, list(changes), diff)
