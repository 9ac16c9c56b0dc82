"""Sets keys in a TOML file that people keep, and leaves the rest as they wrote it."""

import codecs
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from wheelyard.errors import InputError
from wheelyard.files import rewrite_file


def set_keys(path: Path, values: Mapping[tuple[str, ...], str], *, in_config: bool = True) -> None:
    """With `in_config` the keys are wheelyard's, wherever the file keeps those."""
    data = path.read_bytes()
    text = data.decode("utf-8-sig").replace("\r\n", "\n")
    for keys, value in values.items():
        expected = tomllib.loads(text)
        is_embedded = in_config and (path.name == "pyproject.toml" or "tool" in expected)
        spelt = _set(expected, ("tool", "wheelyard", *keys) if is_embedded else keys, value)
        text = _edited(text, spelt, value, expected) or ""
        if not text:
            raise InputError(f"{path}: `{'.'.join(keys)}` cannot be set in this layout", "Give that key by hand.")
    if b"\r\n" in data:
        text = text.replace("\n", "\r\n")
    rewrite_file(path, text.encode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"))


def _set(table: dict[str, Any], keys: tuple[str, ...], value: str) -> list[str]:
    """Returns the keys as the file spells them."""
    key = next((own for own in table if own.lower().replace("_", "-") == keys[0]), keys[0])
    if not keys[1:]:
        table[key] = value
        return [key]
    return [key, *_set(table.setdefault(key, {}), keys[1:], value)]


def _edited(text: str, keys: list[str], value: str, expected: dict[str, Any]) -> str | None:
    """tomlkit can misplace a key among dotted and inline tables, so its result is read back."""
    try:
        table: Any = (document := tomlkit.parse(text))
        while keys[1:] and keys[0] in table:
            table, keys = table[keys[0]], keys[1:]
        if keys[1:] and not isinstance(table, InlineTable) and hasattr(table, "append") and not _is_implicit(table):
            table.append(tomlkit.key(keys), value)
        else:
            item: Any = value
            for key in keys[:0:-1]:
                inner, item = item, tomlkit.inline_table()
                item[key] = inner
            table[keys[0]] = item
        new = tomlkit.dumps(document)
        return new if tomllib.loads(new) == expected else None
    except (TOMLKitError, tomllib.TOMLDecodeError):
        return None


def _is_implicit(table: Any) -> bool:
    return bool(getattr(table, "is_super_table", bool)())
