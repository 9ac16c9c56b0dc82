"""Reads and merges the TOML files that people write."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from wheelyard.config.coerce import Number
from wheelyard.errors import InputError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text, parse_float=Number)
    except RecursionError:
        raise InputError(f"{path}: its tables or lists are nested too deeply") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8", "Save it as UTF-8, which TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        culprit = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
        fix = "" if culprit.isascii() else f"There is a {unicodedata.name(culprit, 'character').lower()} there."
        raise InputError(f"{path}: the file is not valid TOML: {error}", fix) from None


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; any other value replaces the old one."""
    return base | {
        key: merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }
