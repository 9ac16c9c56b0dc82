"""Fedora's `sources` file: the SHA-512 sum of each archive."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from wheelyard.errors import InputError

_LINE = re.compile(r"SHA512 \((.+)\) = ([0-9a-fA-F]{128})")


def read_sums(path: Path) -> dict[str, str]:
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    lines = [_LINE.fullmatch(line.strip()) for line in text.splitlines() if line.strip()]
    if not all(lines):
        raise InputError(f"{path} has a line that is not like `SHA512 (name) = sum`", "Mend it, or move it away.")
    return {line[1]: line[2].lower() for line in lines if line}


def render_sums(sums: dict[str, str]) -> str:
    return "".join(f"SHA512 ({name}) = {digest}\n" for name, digest in sums.items())


def measure(name: str, places: Iterable[Path]) -> str | None:
    """`places` are folders that may hold the archive, or the archive itself."""
    for path in (place if place.name == name else place / name for place in places):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha512").hexdigest()
    return None
