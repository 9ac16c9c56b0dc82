"""RECORD: the list of a wheel's files with their hashes and sizes."""

import binascii
import csv
import hashlib
import io
import os
from collections.abc import Iterable
from pathlib import Path

SIGNATURES = ("RECORD.jws", "RECORD.p7s")
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


def digest(chunks: Iterable[bytes], algorithm: str = "sha256") -> str:
    """A hash as RECORD spells it."""
    state = hashlib.sha256() if algorithm == "sha256" else hashlib.new(algorithm)
    for chunk in chunks:
        state.update(chunk)
    return algorithm + "=" + binascii.b2a_base64(state.digest()).translate(_URL_SAFE, b"=\n").decode()


def digest_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        size = min(os.fstat(file.fileno()).st_size + 1, 1 << 20)
        return digest(iter(lambda: file.read(size), b""))


def in_hex(spelt: str) -> str:
    algorithm, _, value = spelt.partition("=")
    return f"{algorithm}={binascii.a2b_base64(value.replace('-', '+').replace('_', '/') + '==').hex()}"


def parse(data: bytes) -> dict[str, tuple[str, str]]:
    """Each path's hash and size, as written. Rows that are not three CSV fields are left out."""
    rows = csv.reader(io.StringIO(data.decode("utf-8-sig", "replace"), newline=""))
    try:
        return {row[0]: (row[1], row[2]) for row in rows if len(row) == 3}
    except csv.Error:
        return {}


def render(rows: Iterable[tuple[str, str, int | str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
